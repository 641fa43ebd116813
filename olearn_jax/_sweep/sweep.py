"""Many games."""

import functools
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from olearn_jax._core.module import cast_floats
from olearn_jax._core.tracing import one_call
from olearn_jax._engine import checks
from olearn_jax._engine.comparing import against_solution, best_losses, sequence_of
from olearn_jax._engine.kernel_stages import ENGINES
from olearn_jax._engine.records import Records
from olearn_jax._engine.run import run
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep import arguments, dataset
from olearn_jax._sweep.axes import Design, Job
from olearn_jax._sweep.folder import Folder
from olearn_jax._sweep.tiles import TiledJob
from olearn_jax._sweep.workers import Report, local_workers, work_through
from olearn_jax.adversaries._base import Adversary
from olearn_jax.comparators import Comparator

if TYPE_CHECKING:
    import xarray


def sweep(
    learner: Learner | Mapping[str, Learner],
    adversary: Adversary | Any,
    *,
    rounds: int | None = None,
    seeds: int | Sequence[int] | None = None,
    checkpoints: int | Sequence[int] | None = None,
    record: str | Iterable[str] | None = None,
    comparator: Comparator | None = None,
    dtype: DTypeLike | None = None,
    folder: str | os.PathLike | None = None,
    engine: str = "auto",
) -> "xarray.Dataset":
    """Play every learner, at every setting, against every adversary and seed.

    Each `ol.grid` becomes an axis, and so do dicts and `seeds`. A learner that lacks an axis runs
    once and is broadcast along it. The runs use all cores, devices and JAX processes.

    Args:
        learner: A learner, or a dict of them by name.
        adversary: A table of shape (T, K), tables of shape (N, T, K), an adversary, or a dict of
            these by name.
        rounds: How many rounds to play; by default, all of a table.
        seeds: How many seeds, from 0, or which. Seed s gives the game of `run(..., seed=s)`.
        checkpoints: How many evenly spaced rounds, or which rounds, counted from 1, to report at.
        record: Any of "expert_regret", and the "weights" and "actions" of each checkpoint's round,
            or of every round if there are no checkpoints.
        comparator: One from `ol.comparators`, to measure regret against in place of the default.
            It is solved once for each sequence.
        dtype: float32 or float64. By default that of the tables, and otherwise JAX's default.
        folder: Where to save each finished tile. The same call then resumes from there, and
            `load_study` opens the finished study.
        engine: "kernel" plays each run in a native loop on the CPU, and "xla" in `vmap` of `scan`.
            "auto" takes XLA only for what the kernel lacks or would run more slowly. They agree
            to rounding, and a seed gives the same draws on both.

    Returns:
        A dataset with "loss", "regret", "expected_regret", "bound", "valid" and "in_expectation",
        as in `Result` and `Bound`, and the coordinate "comparator". With checkpoints, the first
        five also come as "regret_curve" and so on, along the axis "round". The attribute
        "engine" says what ran: "kernel", "xla" or "mixed".

    Raises:
        ValueError: If a run gives a NaN. The message names the run and the round.
        NotImplementedError: If the engine is "kernel", and it lacks an operation, which is named.
    """
    sides = arguments.learners_in(learner), arguments.adversaries_in(adversary)
    design = Design(*sides, arguments.seeds_in(seeds))
    names = Records.asked(record, "sweep").names
    if comparator is not None and checkpoints is not None:
        raise ValueError("a comparator is solved for the last round only, so it has no checkpoints")
    if engine not in ENGINES:
        raise ValueError(f"unknown engine {engine!r}; choose from {', '.join(ENGINES)}")
    precision = arguments.dtype_in(dtype, design)
    x64 = precision == np.float64

    with jax.enable_x64(x64), one_call():
        jobs = list(design.jobs())
        checks.require_comparator(comparator, *(x.settings.at(0) for x in jobs if comparator))
        lengths = [checks.rounds_to_play(x.sequences.at(0), rounds) for x in jobs]
        checkpoint_rounds = arguments.checkpoints_in(checkpoints, lengths, names)
        tiled = []
        for each, length in zip(jobs, lengths, strict=True):
            movement = None if comparator is None else comparator.movement(length)
            request = arguments.Request(
                dataset.report_rounds_for(checkpoint_rounds, length, names),
                movement,
                names,
                precision,
            )
            tiled.append(TiledJob(each, request, engine))
        _require_room(design, tiled)
        workers = -(-len(local_workers()) * jax.process_count() // len(tiled))
        for job in tiled:
            job.tile = job.player.choose_tile(workers)
        store = (
            None if folder is None else Folder(folder, design, tiled, checkpoint_rounds, comparator)
        )
        reports = _play(tiled, store, x64)
        for job, report in zip(tiled, reports, strict=True):
            _refuse_bad_runs(design, job, report)
            if comparator is not None:
                _compare(job.job, report, comparator, job.request.rounds, precision)

    results = [
        (
            job.job,
            dataset.variables_of(
                report, job.request.report_rounds, checkpoint_rounds, checkpoints is not None
            ),
        )
        for job, report in zip(tiled, reports, strict=True)
    ]
    own = [x.comparator for x in design.sides["learner"].values()]
    compared = [comparator.name] * len(own) if comparator else own
    extra = {
        "round": checkpoint_rounds,
        "comparator": ("learner", compared) if "learner" in design.coordinates else compared[0],
    }
    if hasattr(adversary, "columns") and set(own) == {"best expert"}:
        extra["expert"] = list(adversary.columns)
    attributes: dict[str, Any] = {"rounds": lengths[0]} if len(set(lengths)) == 1 else {}
    study = dataset.as_dataset(design, results, extra, attributes | {"engine": _engine_of(reports)})
    if store is not None:
        store.finish(study)
    return study


def _play(tiled: list[TiledJob], store: Folder | None, x64: bool) -> list[Report]:
    tasks, shapes = [], []
    for index, job in enumerate(tiled):
        job.player.prepare(job.tile)
        for tile_index in job.tile_indices():
            play = job.play if store is None else functools.partial(store.tile, index, job)
            tasks.append(functools.partial(play, tile_index))
            shapes.append(functools.partial(job.shapes_at, tile_index))
    reports = iter(work_through(tasks, x64, shapes))
    return [job.assemble(list(itertools.islice(reports, len(job.tile_indices())))) for job in tiled]


def _engine_of(reports: list[Report]) -> str:
    if all(report["on_kernel"].all() for report in reports):
        return "kernel"
    return "mixed" if any(report["on_kernel"].any() for report in reports) else "xla"


def _require_room(design: Design, tiled: list[TiledJob]) -> None:
    runs = int(np.prod([len(labels) for labels in design.coordinates.values()], dtype=object))
    each = max(checks.bytes_in(job.shapes(1, 1)) for job in tiled)
    # The tiles, the assembled reports and the dataset are held side by side.
    checks.require_room(
        f"the results of {runs:,} runs at {len(tiled[0].request.report_rounds):,} rounds each",
        runs * each,
        "record less, or ask for fewer checkpoints or runs",
        copies=4,
    )


def _refuse_bad_runs(design: Design, tiled: TiledJob, report: Report) -> None:
    """Tiles only flag a NaN, which costs nothing; a run by itself then finds the round."""
    job: Job = tiled.job
    for setting, sequence in np.argwhere(report["is_bad"].any(-1))[:1]:
        place = job.position | job.settings.position(setting) | job.sequences.position(sequence)
        where = ", ".join(
            f"{axis}={design.coordinates[axis][index]}" for axis, index in place.items()
        )
        sides = cast_floats(
            (job.settings.at(setting), job.sequences.at(sequence)), tiled.request.dtype
        )
        try:
            run(*sides, rounds=tiled.request.rounds, seed=int(job.seed_at(sequence)))
        except ValueError as error:
            raise ValueError(f"{error} (in the run with {where})" if where else error) from None
        raise ValueError(f"the run with {where} reached NaN; try dtype=float64")


def _compare(job: Job, report: Report, comparator: Comparator, rounds: int, dtype: Any) -> None:
    """Replace the report's regrets by those against a comparator."""
    learners = [job.settings.at(index) for index in range(len(job.settings))]
    if job.sequences.template.reacts:
        _replay_each(job, learners, report, comparator, rounds, dtype)
        return
    sequences = (
        sequence_of(job.sequences.at(index), job.seed_at(index), rounds, dtype)
        for index in range(len(job.sequences))
    )
    best, kept = best_losses(comparator, learners, sequences)[..., None], SimpleNamespace(**report)
    results = against_solution(comparator, learners[0], best, kept, report["valid"])
    for name, values in zip(("regret", "expected_regret", "valid"), results, strict=True):
        report[name][...] = values


def _replay_each(
    job: Job, learners: list, report: Report, comparator: Comparator, rounds: int, dtype: Any
) -> None:
    """An adversary that reacts gives each run its own sequence."""
    for setting, index in np.ndindex(len(learners), len(job.sequences)):
        sides = cast_floats((learners[setting], job.sequences.at(index)), dtype)
        result = run(*sides, rounds=rounds, seed=int(job.seed_at(index)), comparator=comparator)
        for name in ("loss", "regret", "expected_regret"):
            report[name][setting, index] = getattr(result, name)
        report["bound"][setting, index] = result.bound.value
        report["valid"][setting, index] = result.bound.valid
