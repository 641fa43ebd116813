"""How long whole calls take, in a new process with an empty cache."""

import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable

import numpy as np

import olearn_jax as ol
from benchmarks import cases, numpy_study
from benchmarks.sweeps import Rows

_CHECKOUT = pathlib.Path(__file__).parents[1]
_TIMED_CALLS = """
import sys, timeit
from benchmarks.cases import OTHERS, OVER_SEEDS
print(*timeit.repeat((OVER_SEEDS | OTHERS)[sys.argv[1]], number=1, repeat=4))
"""


def _printed(*words: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"PYTHONPATH": str(_CHECKOUT), "XDG_CACHE_HOME": folder}
        command = [sys.executable, *words]
        return subprocess.check_output(command, cwd=folder, env=variables, text=True)


def _seconds(*words: str) -> float:
    start = time.perf_counter()
    _printed(*words)
    return time.perf_counter() - start


def study() -> Rows:
    """`olearn sweep --study experts` in a new process: 15 learners, 5 adversaries and 16 seeds."""
    tables = np.random.default_rng(0).random((3, 200, 10))
    ours = ol.sweep(cases.EXPERT_LEARNERS, tables)["regret"]
    for name in numpy_study.RULES:
        found = numpy_study.regrets(name, tables.swapaxes(0, 1))
        np.testing.assert_allclose(found, ours.sel(learner=name), 1e-4, err_msg=name)

    script = "from benchmarks.cases import whole_study; whole_study()"
    lines = {
        "The command, with its table and figure": ("-m", "olearn_jax", "sweep", "--study=experts"),
        "A script that calls ol.sweep": ("-c", script),
    }
    loops = _seconds(numpy_study.__file__)
    for case, line in lines.items():
        seconds = _seconds(*line)
        yield {"case": case, "seconds": seconds, "NumPy, s": loops, "x NumPy": loops / seconds}


def _timed(names: Iterable[str]) -> Rows:
    for name in names:
        first, *warm = map(float, _printed("-c", _TIMED_CALLS, name).split())
        yield {"case": name, "first call, s": first, "warm, s": min(warm)}


def experts() -> Rows:
    """The expert learners on 1024 seeds of Bernoulli losses, with 16 experts and 4000 rounds."""
    return _timed(cases.OVER_SEEDS)


def others() -> Rows:
    """Other kinds of work, among them those that suit the kernel least."""
    return _timed(cases.OTHERS)
