"""This checkout against the release 4046409, which is taken from the git history."""

import contextlib
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator

import numpy as np

import olearn_jax as ol
from benchmarks import cases, numpy_study
from benchmarks.measure import geometric_mean
from benchmarks.sweeps import Rows

RELEASE = "4046409"
_CHECKOUT = pathlib.Path(__file__).parents[1]
_REPEATS, _SECONDS_EACH = 7, 2.0


@contextlib.contextmanager
def _environments() -> Iterator[dict[str, dict]]:
    """Arguments of a new process that imports each version, and has an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        archive, released = f"{folder}/release.zip", f"{folder}/release"
        subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=_CHECKOUT, check=True)
        subprocess.run([sys.executable, "-m", "zipfile", "-e", archive, released], check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", released], check=True)
        yield {
            name: {
                "cwd": folder,
                "env": os.environ | {"PYTHONPATH": str(path), "XDG_CACHE_HOME": f"{folder}/{name}"},
            }
            for name, path in (("ours", _CHECKOUT), ("release", released))
        }


def _seconds(*words: str, **options: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True, capture_output=True, **options)  # type: ignore[call-overload]
    return time.perf_counter() - start


def study() -> Rows:
    """`olearn sweep --study experts` in a new process: 15 learners, 5 adversaries and 16 seeds."""
    tables = np.random.default_rng(0).random((3, 200, 10))
    ours = ol.sweep(cases.EXPERT_LEARNERS, tables)["regret"]
    for name in numpy_study.RULES:
        found = numpy_study.regrets(name, tables.swapaxes(0, 1))
        np.testing.assert_allclose(found, ours.sel(learner=name), 1e-4, err_msg=name)

    script = f"import runpy; runpy.run_path({cases.__file__!r})['whole_study']()"
    lines = {
        "The command, with its table and figure": ("-m", "olearn_jax", "sweep", "--study=experts"),
        "A script that calls ol.sweep": ("-c", script),
    }
    for case, line in lines.items():
        with _environments() as versions:
            seconds = {name: _seconds(*line, **options) for name, options in versions.items()}
        loops = _seconds(numpy_study.__file__)
        row = {"case": case, "seconds": seconds["ours"], "release, s": seconds["release"]}
        ratios = {
            "x release": seconds["release"] / seconds["ours"],
            "x NumPy": loops / seconds["ours"],
        }
        yield row | {"NumPy, s": loops} | ratios


def _compared(names: Iterable[str]) -> Rows:
    """Each version has a process of its own, and they take turns."""
    with _environments() as versions, contextlib.ExitStack() as stack:
        pipes: dict = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = [
            stack.enter_context(subprocess.Popen([sys.executable, cases.__file__], **pipes, **x))
            for x in versions.values()
        ]

        def turn(name: str) -> np.ndarray:
            found = []
            for worker in workers:
                print(name, file=worker.stdin, flush=True)
                found.append(json.loads(worker.stdout.readline()))
            return np.transpose(found)

        for name in names:
            (first, results), warm = turn(name), []
            np.testing.assert_allclose(*results, 2e-3, err_msg=f"{name} disagrees")
            while len(warm) < 2 or (len(warm) < _REPEATS and np.sum(warm) < 2 * _SECONDS_EACH):
                warm.append(turn(name)[0])
            ours, theirs = np.min(warm, 0)
            row = {"case": name, "first call, s": first[0], "warm, s": ours}
            yield row | {"x release, first": first[1] / first[0], "x release": theirs / ours}


def experts() -> Rows:
    """The expert learners on 1024 seeds of Bernoulli losses, with 16 experts and 4000 rounds."""
    rows = list(_compared(cases.OVER_SEEDS))
    yield from (*rows, geometric_mean("Geometric mean", rows))


def others() -> Rows:
    """Other kinds of work, among them those that suit the kernel least."""
    yield from _compared(cases.OTHERS)
