"""Saved runs are played again where no fingerprint shows that today's code made them."""

import dataclasses

import numpy as np

from olearn_jax._engine.records import OWN
from olearn_jax._sweep.players.runs import Report, Runs
from olearn_jax._sweep.players.tiles import TiledJob
from olearn_jax._sweep.players.xla_tiles import XlaTiles
from olearn_jax._sweep.workers.threads import play_here

# How many rounds of a job are played again, in all. A few runs side by side take as long as one.
_MOST_ROUNDS, _FEWEST_RUNS = 10**7, 8
# An unfinished run goes on for so many rounds, in which its saved state shows.
_FURTHER_ROUNDS = 100
# Engines, processors and versions of JAX round differently. A regret may differ by a share of
# itself, and by a share of the totals whose difference it is.
_TOLERANCES = {4: (1e-4, 5e-7), 8: (1e-7, 1e-10)}


def sample(runs: Runs, among: np.ndarray) -> np.ndarray:
    """All of some runs or, if they are too long, some that are spread over all the settings."""
    count = max(int(_MOST_ROUNDS / runs.done[among].mean()), _FEWEST_RUNS)
    if count >= among.sum():
        return among
    rows = _spread(np.flatnonzero(among.any(1)), count)
    chosen = np.zeros_like(among)
    for row in rows:
        chosen[row, _spread(np.flatnonzero(among[row]), count // len(rows))] = True
    return chosen


def _spread(indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).round().astype(int)]


def play_again(today: TiledJob, chosen: np.ndarray) -> bool:
    """Whether the chosen runs give their saved results when they are played from round 1.

    Rounding can change a draw or a reaction, so a run that differs is tried on the other engine.
    """
    left, done = chosen.copy(), today.runs.done
    for engine in ("xla", "auto") if isinstance(today.player, XlaTiles) else ("kernel", "xla"):
        groups = [left & (done == rounds) for rounds in np.unique(done[left])]
        pairs = [[_again(today, x, engine, goes_on) for goes_on in (True, False)] for x in groups]
        play_here(*(job for pair in pairs for job in pair))
        for group, pair in zip(groups, pairs, strict=True):
            reports = ({name: x[group] for name, x in job.runs.report.items()} for job in pair)
            left[group] = ~_agree(*reports)
    return not left.any()


def _again(today: TiledJob, group: np.ndarray, engine: str, goes_on: bool) -> TiledJob:
    """A job that plays runs which stand at one round until soon after it, from there or afresh."""
    ends, done = today.request.report_rounds, int(today.runs.done[group][0])
    ends = np.union1d(ends[ends <= done], ends[ends > done][:1].clip(max=done + _FURTHER_ROUNDS))
    job = TiledJob(today.job, today.request._replace(report_rounds=ends), engine)
    job.begin()
    if goes_on:
        made = {name: x[:, :, : len(ends)] for name, x in today.runs.report.items()}
        job.runs.take_from(dataclasses.replace(today.runs, done=done * group, report=made))
    job.runs.done[~group], job.added_in[group] = ends[-1], 1  # The group has tiles of its own size.
    return job


def _agree(saved: Report, found: Report) -> np.ndarray:
    """For each run. A later release may give a bound that was known only as the tightest."""
    tolerance, of_the_totals = _TOLERANCES[saved["loss"].itemsize]
    least = tolerance + of_the_totals * saved["magnitude"]
    bound = found["bound"].clip(saved["tightest_bound"], saved["bound"])
    checks = [
        np.isclose(found["loss"], saved["loss"], tolerance, least, equal_nan=True),
        np.isclose(found["regret"], saved["regret"], tolerance, least, equal_nan=True),
        np.isclose(found["bound"], bound, tolerance, least) | ~(saved["valid"] & found["valid"]),
    ]
    for name in (name for name in saved if name.startswith(OWN)):
        new, old = found[name][:, :-1], saved[name][:, :-1]  # The last round is not played.
        margin = least.reshape(len(least), -1)[:, -1].reshape(-1, *[1] * (old.ndim - 1))
        checks.append(np.isclose(new, old, 10 * tolerance, margin, equal_nan=True))
    return np.all([x.all(tuple(range(1, x.ndim))) for x in checks], 0)
