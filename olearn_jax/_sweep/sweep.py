"""Many games."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from olearn_jax._core.tracing import one_call
from olearn_jax._engine import checks
from olearn_jax._engine.data_checks import experts_of, matched_by_label, warn_of_data
from olearn_jax._engine.kernel_stages import ENGINES
from olearn_jax._engine.records import Records
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep import arguments, dataset, reports
from olearn_jax._sweep.axes import Design, Job
from olearn_jax._sweep.folder import Folder
from olearn_jax._sweep.tiles import TiledJob
from olearn_jax._sweep.workers import Report, local_workers, work_through
from olearn_jax.adversaries._base import Adversary
from olearn_jax.adversaries._table import Table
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
        A dataset with "loss", "regret", "expected_regret", "bound", "valid", "tightest_bound" and
        "in_expectation", as in `Result` and `Bound`, and the coordinate "comparator". With
        checkpoints, the first six also come as "regret_curve" and so on, along the axis "round".
        The attribute "engine" says what ran: "kernel", "xla" or "mixed". The attribute "reasons"
        says, a line each, why some learners' bounds are not valid.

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
        jobs = [_prepared(job, precision) for job in design.jobs()]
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
        played = _play(tiled, store, x64)
        for job, report in zip(tiled, played, strict=True):
            reports.refuse_bad_runs(design, job, report)
            if comparator is not None:
                reports.compare(job.job, report, comparator, job.request)
            reports.warn(design, job, report, is_own=comparator is None)

    results = [
        (
            job.job,
            dataset.variables_of(
                report, job.request.report_rounds, checkpoint_rounds, checkpoints is not None
            ),
        )
        for job, report in zip(tiled, played, strict=True)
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
    attributes["reasons"] = reports.reasons(design, jobs, played)
    study = dataset.as_dataset(design, results, extra, attributes | {"engine": _engine_of(played)})
    if store is not None:
        store.finish(study)
    return study


def _prepared(job: Job, dtype: Any) -> Job:
    adversary = job.sequences.template
    if isinstance(adversary, Table):
        warn_of_data(job.settings.at(0), job.sequences.at(0), dtype)
    learner = matched_by_label(job.settings.template, experts_of(adversary))
    return dataclasses.replace(job, settings=dataclasses.replace(job.settings, template=learner))


def _play(tiled: list[TiledJob], store: Folder | None, x64: bool) -> list[Report]:
    tasks, shapes = [], []
    for index, job in enumerate(tiled):
        job.player.prepare(job.tile)
        for tile_index in job.tile_indices():
            play = job.play if store is None else functools.partial(store.tile, index, job)
            tasks.append(functools.partial(play, tile_index))
            shapes.append(functools.partial(job.shapes_at, tile_index))
    played = iter(work_through(tasks, x64, shapes))
    return [job.assemble(list(itertools.islice(played, len(job.tile_indices())))) for job in tiled]


def _engine_of(played: list[Report]) -> str:
    if all(report["on_kernel"].all() for report in played):
        return "kernel"
    return "mixed" if any(report["on_kernel"].any() for report in played) else "xla"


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
