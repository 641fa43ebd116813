"""A long-lived process keeps only the programs that it used last."""

import gc
import pathlib
import subprocess
import sys

import numpy as np
import pytest

import olearn_jax as ol
from olearn_jax._core import tracing
from olearn_jax._kernel import kernel
from olearn_jax.adversaries import Bernoulli

MAPS = pathlib.Path("/proc/self/maps")
GROWING = {
    "kernel": lambda size: ol.sweep(ol.Hedge(0.1), Bernoulli(size), rounds=3, engine="kernel"),
    "xla": lambda size: ol.sweep(ol.Hedge(0.1), Bernoulli(size), rounds=3, engine="xla"),
    "combine": lambda size: ol.combine(np.eye(size), np.ones(size), learner=ol.Hedge(0.1)).summary,
}


@pytest.mark.slow
@pytest.mark.skipif(not MAPS.exists(), reason="only Linux lists a process's memory mappings")
@pytest.mark.parametrize("call", GROWING)
def test_compiled_programs_are_freed(call):
    """In a process of its own, where JAX has no other test's programs to evict meanwhile."""
    script = f"from tests.test_freeing import check; check({call!r})"
    subprocess.run(
        [sys.executable, "-c", script], cwd=pathlib.Path(__file__).parents[1], check=True
    )


def check(call):
    def executable_mappings(sizes):
        for size in sizes:
            GROWING[call](size)
        gc.collect()
        return sum(" r-xp " in line for line in MAPS.read_text().splitlines())

    for module, name in ((tracing, "_of_library"), (tracing, "_programs"), (kernel, "_bodies")):
        setattr(module, name, tracing.Cache(8 if call == "kernel" else 3))
    count = 10 if call == "kernel" else 4
    empty, full = executable_mappings(()), executable_mappings(range(30, 30 + count))
    # Were they all kept, twice as many shapes would add twice as many again.
    assert executable_mappings(range(40, 40 + 2 * count)) - full <= max(full - empty, 20) / 2
