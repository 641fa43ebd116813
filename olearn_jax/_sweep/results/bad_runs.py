"""The runs that gave a NaN. Tiles only flag them, which costs nothing, so they are played again."""

import warnings

import numpy as np

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.module import cast_floats
from olearn_jax._engine.joint_round import nan_weights
from olearn_jax._engine.records import Records
from olearn_jax._engine.run import run
from olearn_jax._sweep.plan.axes import Design
from olearn_jax._sweep.players.tiles import TiledJob
from olearn_jax._sweep.results.diagnostics import place_of
from olearn_jax._sweep.workers.threads import play_here
from olearn_jax.comparators import Surrogate

_REMEDY = 'To keep the other runs, give on_nan="mask" (--on-nan mask)'


def refuse(design: Design, tiled: TiledJob) -> None:
    job, request = tiled.job, tiled.request
    is_bad = tiled.runs.report["is_bad"].any(-1)
    remedy = "" if is_bad.all() and is_bad.size > 1 else f". {_REMEDY}"
    for setting, sequence in np.argwhere(is_bad)[:1]:
        where = place_of(design, job, setting, sequence)
        if "gap" in tiled.runs.report:
            cause = nan_weights(
                [job.settings.template], first_rounds(tiled, "auto")[setting, sequence]
            )
            raise ValueError(f"{cause} (in the run with {where}){remedy}" if where else cause)
        sides = cast_floats((job.settings.at(setting), job.sequences.at(sequence)), request.dtype)
        seed = int(job.seed_at(sequence))
        try:
            run(*sides, rounds=request.rounds, seed=seed, comparator=Surrogate())
        except ValueError as error:
            message = f"{error} (in the run with {where}){remedy}" if where else error
            raise ValueError(message) from None
        raise ValueError(f"the run with {where} reached NaN; try dtype=float64{remedy}")


def first_rounds(tiled: TiledJob, engine: str) -> np.ndarray:
    """For each run, the first round that gave a NaN, or 0."""
    flags, request = tiled.runs.report["is_bad"], tiled.request
    seen = np.where(flags.any(-1), request.report_rounds[flags.argmax(-1)], 0).astype(np.int32)
    if not seen.any():
        return seen
    rounds = max(int(seen.max()), 1)
    watched = request._replace(report_rounds=np.array([rounds]), records=Records(finds_nan=True))
    again = TiledJob(tiled.job, watched, engine)
    again.begin()
    again.runs.done[~np.outer(seen.any(1), seen.any(0))] = rounds
    play_here(again)
    found = again.runs.report["bad_round"][..., 0]  # With other rounding, it may come later.
    return np.where((found > 0) & (found < seen), found, seen)


def mask(tiled: TiledJob, bad_round: np.ndarray) -> None:
    """A NaN need not last, and need not reach every result, so all are struck out from there on."""
    report, first = tiled.runs.report, bad_round[..., None]
    is_masked = (first > 0) & (tiled.request.report_rounds >= first)
    for values in (x for x in report.values() if x.dtype.kind == "f"):
        values[is_masked] = np.nan
    for name in report.keys() & {"valid", "gap_valid"}:
        report[name][is_masked] = False
    report["failures"][is_masked] = Assumption.NO_NAN
    report["bad_round"] = np.where(is_masked, first, 0)


def warn(design: Design, tiled: list[TiledJob]) -> None:
    rounds = [job.runs.report["bad_round"][..., -1] for job in tiled]
    for job, bad_round in zip(tiled, rounds, strict=True):
        for index in map(tuple, np.argwhere(bad_round)[:1]):
            where = place_of(design, job.job, *index)
            warnings.warn(
                f"{sum(map(np.count_nonzero, rounds)):,} of {sum(x.size for x in rounds):,} runs "
                f"gave a NaN and are masked, the first in round {bad_round[index]}"
                + (f" with {where}" if where else "")
                + ". Their results are NaN, which xarray's mean skips unless skipna=False",
                RuntimeWarning,
                stacklevel=5,
            )
            return
