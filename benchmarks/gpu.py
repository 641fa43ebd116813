"""Check a GPU, then time it, in under ten minutes: python -m benchmarks.gpu

It runs from the root of a checkout, which need not be installed. Each part has a process of its
own, since one illegal access spoils the card for a whole process. It exits with 0 only if every
check has passed and every benchmark has ended in time.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray  # noqa: F401  A first call should not pay for this import.

import olearn_jax as ol
from benchmarks import baselines, sweeps
from benchmarks.measure import print_rows, race, row_of
from olearn_jax._core import machine

_SECONDS_FOR_CHECKS, _SECONDS_IN_ALL = 300, 560
_MOST_PROCESSES = 14


class Case(NamedTuple):
    """A sweep over 256 rates on each of some tables, or else over seeds of Bernoulli losses."""

    learner: str
    data: str
    runs: int = 65_536
    experts: int = 16
    rounds: int = 10_000


CASES = [
    *(Case(x, data) for x in ("Hedge", "Exp. gradient") for data in ("host", "card")),
    *(Case(x, "seeds") for x in ("Hedge", "AdaHedge")),
    Case("AdaHedge", "seeds", rounds=100_000),
    Case("Hedge", "card", runs=1024),
    Case("Hedge", "seeds", runs=1024),
    Case("Exp. gradient", "card", experts=4),
    Case("Exp. gradient", "card", runs=16_384, experts=64),
]


def _game(name: str, data: str, runs: int, experts: int, rounds: int) -> tuple[Callable, Callable]:
    """Our sweep and plain vmap(scan), as functions that return the mean loss."""
    zeros, options = jnp.zeros(experts), {}
    if data == "seeds":
        chances = 0.5 - 0.1 * (np.arange(experts) == 0)
        learner, step, start = (
            (ol.AdaHedge(), baselines.ada_hedge, (zeros, jnp.float32(1e-9)))
            if name == "AdaHedge"
            else (ol.Hedge(0.125), functools.partial(baselines.hedge, jnp, 0.125), zeros)
        )

        def draw(key: jax.Array, state: Any) -> jax.Array:
            return jax.random.bernoulli(key, chances).astype(jnp.float32)

        game: Any = learner, ol.adversaries.Bernoulli(experts, 0.1)
        options = {"rounds": rounds, "seeds": runs}
        plain = sweeps.plain_seeds(step, start, draw, runs, rounds)
    else:
        tables: Any = sweeps.random_tables((max(runs // len(sweeps.RATES), 1), rounds, experts))
        tables = jnp.asarray(tables).block_until_ready() if data == "card" else tables
        rule = baselines.hedge if name == "Hedge" else baselines.exponentiated_gradient
        game = sweeps.LEARNERS[name], tables

        def plain() -> Any:
            return np.mean(np.asarray(baselines.with_vmap(rule, sweeps.RATES, tables)))

    return lambda engine: sweeps.total_losses(*game, engine=engine, **options).mean(), plain


def time_case(*given: Any) -> None:
    """Print a line of JSON. The process is new, so the first calls compile all that they need."""
    case = Case(*given)
    jnp.ones(2).sum().block_until_ready()  # Neither contender pays for starting the card.
    sweep, plain = _game(*case)
    contenders = {
        "ours": functools.partial(sweep, "kernel"),
        "vmap": plain,
        "XLA engine": functools.partial(sweep, "xla"),
        "CPU kernel": functools.partial(_on_cpu, sweep, "kernel"),
    }
    timings = race(contenders, 1e-2)
    name = "{}, {}, {:,} x {} x {:,}".format(*case)
    row = row_of(name, case.runs * case.experts * case.rounds, timings)
    row |= {"MB": None, "vmap's first call, s": timings["vmap"].first}
    print(json.dumps({key: x for key, x in row.items() if x is not None}))


def _on_cpu(function: Callable, *arguments: Any) -> Any:
    with jax.default_device("cpu"):
        return function(*arguments)


def _outputs(commands: list[list[str]], deadline: float) -> list[tuple[int, str]]:
    """Run Python on each at once. One that is still running at the deadline is killed."""
    with tempfile.TemporaryDirectory() as folder:
        logs, children, found = [], [], []
        for index, command in enumerate(commands):
            logs.append(os.path.join(folder, str(index)))
            with open(logs[-1], "wb") as log:
                children.append(
                    subprocess.Popen([sys.executable, *command], stdout=log, stderr=log)
                )
        for child, name in zip(children, logs, strict=True):
            try:
                child.wait(max(deadline - time.monotonic(), 0))
                late = ""
            except subprocess.TimeoutExpired:
                child.kill()
                late = "\nIt did not end in time."
            with open(name, encoding="utf-8", errors="replace") as text:
                found.append((child.wait(), text.read() + late))
        return found


def check(deadline: float) -> bool:
    """The tests that need a card, shared among a few processes."""
    pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "-m", "gpu"]
    [(status, listing)] = _outputs([[*pytest, "--collect-only", "tests/test_gpu.py"]], deadline)
    tests = [line for line in listing.splitlines() if "::" in line]
    if status or not tests:
        print(listing)
        return False
    count = max(1, min(machine.cores() - 2, _MOST_PROCESSES))
    outputs = _outputs([[*pytest, *tests[first::count]] for first in range(count)], deadline)
    for status, output in outputs:
        print(output if status else output.splitlines()[-1], flush=True)
    return not any(status for status, _ in outputs)


def main() -> int:
    deadlines = [time.monotonic() + x for x in (_SECONDS_FOR_CHECKS, _SECONDS_IN_ALL)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="a small run that needs no GPU")
    is_rehearsal = parser.parse_args().rehearse
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax.default_backend() != "gpu" and not is_rehearsal:
        print("JAX finds no GPU here, so nothing is checked; install with pip install '.[cuda]'")
        return 1
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {machine.cores()} cores")
    print("\nBoth engines on the card, against the CPU, for every learner:", flush=True)
    has_passed = check(deadlines[0])

    cases = [Case(*x[:2], 256, 4, 200) for x in CASES[3:6:2]] if is_rehearsal else CASES
    print('\nengine="kernel", by learner, data, and runs x experts x rounds:\n', flush=True)
    os.environ["CUDA_CACHE_DISABLE"] = (
        "1"  # Or the driver would remember an earlier process's code.
    )
    rows = []
    for case in cases:
        script = f"from benchmarks.gpu import time_case; time_case(*{tuple(case)})"
        [(status, output)] = _outputs([["-c", script]], deadlines[1])
        rows += [json.loads(line) for line in output.splitlines() if line.startswith('{"case"')]
        if status:
            print(case, output)
            has_passed = False
    print_rows(rows)
    print("Passed." if has_passed else "FAILED.")
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
