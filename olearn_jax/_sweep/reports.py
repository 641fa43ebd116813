"""What follows a job's play: its NaNs, its comparator, its warnings and its reasons."""

import functools
import itertools
import warnings
from typing import Any

import numpy as np

from olearn_jax._core.assumptions import in_words
from olearn_jax._core.module import cast_floats
from olearn_jax._engine.comparing import (
    against_solution,
    has_bound_at_point,
    sequence_of,
    solve_all,
    tightest_at,
)
from olearn_jax._engine.data_checks import experts_of, matched_by_label
from olearn_jax._engine.result import Result
from olearn_jax._engine.result_checks import as_report, warn_of_results
from olearn_jax._engine.run import run
from olearn_jax._sweep import arguments
from olearn_jax._sweep.axes import Design, Job
from olearn_jax._sweep.runs import Report
from olearn_jax._sweep.tiles import TiledJob
from olearn_jax.comparators import Comparator


def _place(design: Design, job: Job, setting: int, sequence: int) -> str:
    place = job.position | job.settings.position(setting) | job.sequences.position(sequence)
    return ", ".join(f"{axis}={design.coordinates[axis][index]}" for axis, index in place.items())


def _name_of_run(design: Design, tiled: TiledJob, has_curves: bool, index: tuple) -> str:
    where, name = _place(design, tiled.job, *index[:2]), type(tiled.job.settings.template).__name__
    when = f"after round {tiled.request.report_rounds[index[2] if has_curves else -1]}"
    return f"the run of {name} with {where}, {when}," if where else f"the run of {name}, {when},"


def reasons(design: Design, jobs: list[Job], reports: list[Report]) -> str:
    """A line for each learner and each way in which some of its final bounds are not valid."""
    names, lines = list(design.sides["learner"]), dict[str, None]()
    for job, report in zip(jobs, reports, strict=True):
        name = (
            names[job.position["learner"]]
            if "learner" in job.position
            else type(job.settings.template).__name__
        )
        lines |= {
            f"{name}: {in_words(x)}": None for x in np.unique(report["failures"][..., -1]) if x
        }
    return "\n".join(lines)


def refuse_bad_runs(design: Design, tiled: TiledJob, report: Report) -> None:
    """Tiles only flag a NaN, which costs nothing; a run by itself then finds the round."""
    job: Job = tiled.job
    for setting, sequence in np.argwhere(report["is_bad"].any(-1))[:1]:
        where = _place(design, job, setting, sequence)
        sides = cast_floats(
            (job.settings.at(setting), job.sequences.at(sequence)), tiled.request.dtype
        )
        try:
            run(*sides, rounds=tiled.request.rounds, seed=int(job.seed_at(sequence)))
        except ValueError as error:
            raise ValueError(f"{error} (in the run with {where})" if where else error) from None
        raise ValueError(f"the run with {where} reached NaN; try dtype=float64")


def compare(job: Job, report: Report, comparator: Comparator, request: arguments.Request) -> None:
    """Replace the report's regrets by those against a comparator."""
    comparator = matched_by_label(comparator, experts_of(job.sequences.template))
    learners = [job.settings.at(index) for index in range(len(job.settings))]
    runs = itertools.product(range(len(learners)), range(len(job.sequences)))

    def replay(setting: int, index: int, **options: Any) -> Result:
        sides = cast_floats((learners[setting], job.sequences.at(index)), request.dtype)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # The sweep warns.
            return run(*sides, rounds=request.rounds, seed=int(job.seed_at(index)), **options)

    if job.sequences.template.reacts:  # Each run has a sequence of its own.
        for place in runs:
            for name, value in as_report(replay(*place, comparator=comparator)).items():
                report[name][place] = value
        return
    sequences = (
        sequence_of(job.sequences.at(index), job.seed_at(index), request.rounds, request.dtype)
        for index in range(len(job.sequences))
    )
    games = [learner.game for learner in learners]
    solved = solve_all(comparator, games, sequences, request.dtype)
    numbers = tuple(np.array([[x.numbers for x in row] for row in solved], float).T[..., None])
    found = against_solution(comparator, games[0], request.movement, numbers, report)
    for name, values in found.items():
        report[name][...] = values
    for setting, index in runs if has_bound_at_point(learners[0], comparator) else ():
        point = solved[index][setting].solution.point
        tightest = tightest_at(learners[setting], replay(setting, index), point)
        report["tightest_bound"][setting, index] = tightest


def warn(design: Design, tiled: TiledJob, report: Report, is_own: bool) -> None:
    """A comparator's regret is known for the last round only."""
    checked = report if is_own else {name: x[:, :, -1:] for name, x in report.items()}
    warn_of_results(checked, functools.partial(_name_of_run, design, tiled, is_own), is_own)
