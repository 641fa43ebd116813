"""Saved runs are played again where no fingerprint shows that today's code made them."""

import itertools
from collections.abc import Iterator

import numpy as np

from olearn_jax._engine import devices
from olearn_jax._engine.records import OWN
from olearn_jax._sweep.runs import Report, Runs, rectangles
from olearn_jax._sweep.tile_sizes import Tile
from olearn_jax._sweep.tiles import TiledJob
from olearn_jax._sweep.xla_tiles import XlaTiles

# How many rounds of a job are played again, in all.
_MOST_ROUNDS = 10**7
# An unfinished run goes on for so many rounds, in which its saved state shows.
_FURTHER_ROUNDS = 100
# Engines, processors and versions of JAX round differently. A regret may differ by a share of
# itself, and by a share of the totals whose difference it is.
_TOLERANCES = {4: (1e-4, 5e-7), 8: (1e-7, 1e-10)}


def sample(runs: Runs, among: np.ndarray) -> np.ndarray:
    """All of some runs or, if they are too long, some that are spread over all the settings."""
    count = int(_MOST_ROUNDS / runs.done[among].mean())
    if count >= among.sum():
        return among
    rows = _spread(np.flatnonzero(among.any(1)), count)
    columns = _spread(np.flatnonzero(among.any(0)), count // max(len(rows), 1))
    chosen = np.zeros_like(among)
    chosen[np.ix_(rows, columns)] = True
    chosen.flat[np.flatnonzero(among)[[0, -1]]] = True
    return chosen & among


def _spread(indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).round().astype(int)]


def play_again(today: TiledJob, chosen: np.ndarray) -> bool:
    """Whether the chosen runs give their saved results when they are played from round 1.

    Rounding can change a draw or a reaction, so a run that differs is tried on the other engine.
    """
    left = chosen.copy()
    for engine in ("xla", "auto") if isinstance(today.player, XlaTiles) else ("kernel", "xla"):
        for done in np.unique(today.runs.done[left]).tolist():
            job = _up_to(today, done, engine)
            for tile, saved in _tiles(job, today.runs, left & (today.runs.done == done)):
                fresh = Runs.unplayed(saved.settings, saved.sequences, job.report_shapes)
                reports = (_played(job, tile, runs) for runs in (saved, fresh))
                left[np.ix_(saved.settings, saved.sequences)] = ~_agree(*reports)
    return not left.any()


def _up_to(today: TiledJob, done: int, engine: str) -> TiledJob:
    """The job with the reports that were made by some round, and one soon after it."""
    ends = today.request.report_rounds
    ends = np.union1d(ends[ends <= done], ends[ends > done][:1].clip(max=done + _FURTHER_ROUNDS))
    return TiledJob(today.job, today.request._replace(report_rounds=ends), engine)


def _tiles(job: TiledJob, runs: Runs, wanted: np.ndarray) -> Iterator[tuple[Tile, Runs]]:
    parts = [part for is_wanted, part in rectangles(wanted) if is_wanted]
    tile = job.player.choose_tile(Tile(*(max(map(len, x)) for x in zip(*parts, strict=True))), 1)
    job.player.prepare(tile)
    for part in parts:
        pieces = (np.split(x, range(n, len(x), n)) for x, n in zip(part, tile, strict=True))
        for piece in itertools.starmap(runs.part, itertools.product(*pieces)):
            made = len(job.request.report_rounds)
            piece.report = {name: x[:, :, :made] for name, x in piece.report.items()}
            yield tile, piece


def _played(job: TiledJob, tile: Tile, runs: Runs) -> Report:
    if runs.done.min() < job.request.rounds:
        for _ in job.player.play(runs, tile, devices.local()[0]):
            pass
    return runs.report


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
        new, old = found[name][:, :, :-1], saved[name][:, :, :-1]  # The last round is not played.
        margin = np.expand_dims(least[:, :, -1], tuple(range(2, old.ndim)))
        checks.append(np.isclose(new, old, 10 * tolerance, margin, equal_nan=True))
    return np.all([x.all(tuple(range(2, x.ndim))) for x in checks], 0)
