"""Check a GPU, then time it, in under eight minutes: python -m benchmarks.gpu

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
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import olearn_jax as ol
from benchmarks import baselines, sweeps
from benchmarks.measure import print_rows, race, row_of
from olearn_jax._core import machine

_SECONDS_FOR_CHECKS, _SECONDS_IN_ALL = 260, 460
_MOST_PROCESSES = 8
# The learner, the runs and the experts. The first three have the target of 20 times vmap(scan).
CASES = [
    *((name, 65_536, 16) for name in ("Hedge", "AdaHedge", "Exp. gradient")),
    *(("Hedge, seeds", 65_536, 16), ("Hedge", 1024, 16), ("Hedge, seeds", 1024, 16)),
    *(("Exp. gradient", 65_536, 4), ("Exp. gradient", 16_384, 64)),
]


def _game(name: str, runs: int, experts: int, rounds: int) -> tuple[Callable, Callable]:
    """Our sweep and plain vmap(scan), as functions that return the mean loss."""
    zeros, options = jnp.zeros(experts), {}
    if name in ("AdaHedge", "Hedge, seeds"):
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
        tables = sweeps.random_tables((max(runs // len(sweeps.RATES), 1), rounds, experts))
        rule = baselines.hedge if name == "Hedge" else baselines.exponentiated_gradient
        game = sweeps.LEARNERS[name], tables

        def plain() -> Any:
            return baselines.with_vmap(rule, sweeps.RATES, tables).mean()

    return lambda engine: sweeps.total_losses(*game, engine=engine, **options).mean(), plain


def time_cases(rounds: int, cases: list[tuple[str, int, int]]) -> None:
    """Print a line of JSON for each case. Every contender begins with its tables on the host."""
    for name, runs, experts in cases:
        sweep, plain = _game(name, runs, experts, rounds)
        contenders = {
            "ours": functools.partial(sweep, "kernel"),
            "vmap": plain,
            "XLA engine": functools.partial(sweep, "xla"),
            "CPU kernel": functools.partial(_on_cpu, sweep, "kernel"),
        }
        case = f"{name}, {runs:,} runs, K = {experts}"
        print(json.dumps(row_of(case, runs * rounds * experts, race(contenders, 1e-2))), flush=True)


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
    count = max(1, min(machine.cores() // 2, _MOST_PROCESSES))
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

    size = (200, [(name, 256, 4) for name, *_ in CASES[1:3]]) if is_rehearsal else (10_000, CASES)
    print(f'\nengine="kernel" on the {jax.default_backend().upper()}, {size[0]:,} rounds:\n')
    script = f"from benchmarks.gpu import time_cases; time_cases(*{size})"
    [(status, output)] = _outputs([["-c", script]], deadlines[1])
    print_rows([json.loads(line) for line in output.splitlines() if line.startswith('{"case"')])
    print(output * bool(status), "Passed." if has_passed and not status else "FAILED.", sep="\n")
    return int(bool(status) or not has_passed)


if __name__ == "__main__":
    sys.exit(main())
