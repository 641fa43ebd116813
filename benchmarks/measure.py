"""Timing contenders that are first shown to agree."""

import contextlib
import pathlib
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from olearn_jax._cli.terminal import print_table

_STATUS = pathlib.Path("/proc/self/status")
_REPEATS, _SECONDS_EACH = 7, 2.0
# OpenMP's threads spin for milliseconds after a call, on a core that the next contender needs.
_SECONDS_TO_SETTLE = 0.02


class Timing(NamedTuple):
    first: float
    warm: float
    megabytes: float
    """How far resident memory rose in a warm call, where Linux can tell."""


def timed(function: Callable[[], Any]) -> tuple[float, np.ndarray]:
    time.sleep(_SECONDS_TO_SETTLE)
    start = time.perf_counter()
    result = np.asarray(function())
    return time.perf_counter() - start, result


def race(contenders: Mapping[str, Callable[[], Any]], tolerance: float = 1e-3) -> dict[str, Timing]:
    """The best of several calls each, taken in turns so that all meet the same noise."""
    first = {name: timed(function) for name, function in contenders.items()}
    _, expected = next(iter(first.values()))
    for name, (_, result) in first.items():
        # Also absolute, since a log-wealth can be near 0.
        np.testing.assert_allclose(result, expected, tolerance, 1e-3, err_msg=f"{name} disagrees")
    times: dict[str, list[float]] = {name: [] for name in contenders}
    rises = {}
    for _ in range(_REPEATS):
        for name, function in contenders.items():
            if sum(times[name]) < _SECONDS_EACH:
                before = reset_peak()
                times[name].append(timed(function)[0])
                rises[name] = peak_megabytes() - before
    return {name: Timing(first[name][0], min(times[name]), rises[name]) for name in contenders}


def peak_megabytes() -> float:
    found = re.search(r"VmHWM:\s*(\d+)", _STATUS.read_text()) if _STATUS.exists() else None
    return int(found[1]) / 1000 if found else np.nan


def reset_peak() -> float:
    with contextlib.suppress(OSError):
        _STATUS.with_name("clear_refs").write_text("5")
    return peak_megabytes()


def row_of(case: str, expert_rounds: int, timings: Mapping[str, Timing]) -> dict[str, Any]:
    """Our own figures, then how many times as fast we are as each other contender."""
    ours, others = timings["ours"], {k: x for k, x in timings.items() if k != "ours"}
    row = {"case": case, "first call, s": ours.first, "G/s": expert_rounds / ours.warm / 1e9}
    row["MB"] = round(ours.megabytes, 1)
    return row | {f"x {name}": x.warm / ours.warm for name, x in others.items()}


def geometric_mean(case: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    ratios = [key for key in rows[0] if key.startswith("x ")]
    return {"case": case} | {
        x: float(np.exp(np.log([row[x] for row in rows]).mean())) for x in ratios
    }


def print_rows(rows: list[dict[str, Any]]) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row))
    shown = [[row.get(key, "") for key in header] for row in rows]
    rounded = [[float(f"{x:.3g}") if isinstance(x, float) else x for x in row] for row in shown]
    if rows:
        print_table(header, rounded)
