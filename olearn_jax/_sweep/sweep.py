"""Many games."""

import contextlib
import dataclasses
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from olearn_jax._core.storage import describe, differences, library_versions
from olearn_jax._core.tracing import one_call, random_settings
from olearn_jax._engine import checks, devices
from olearn_jax._engine.comparing import require_solvable
from olearn_jax._engine.data_checks import experts_of, matched_by_label, warn_of_data
from olearn_jax._engine.kernel_stages import ENGINES
from olearn_jax._engine.records import Records
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep import arguments, code_checks, dataset, reports
from olearn_jax._sweep.axes import Design, Job
from olearn_jax._sweep.folder import Folder
from olearn_jax._sweep.processes import Processes, together
from olearn_jax._sweep.progress import ProgressLine
from olearn_jax._sweep.runs import Report
from olearn_jax._sweep.tile_sizes import Tile
from olearn_jax._sweep.tiles import TiledJob
from olearn_jax._sweep.workers import Work, local_workers
from olearn_jax.adversaries import Adversary, Sleepy, Table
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
    extend: bool = False,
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
        folder: Where to save the work, every 30 seconds and at Ctrl-C. The same call then resumes
            from there, and `load_study` opens the finished study.
        extend: Whether this call may add learners, adversaries, settings or seeds to the study in
            `folder`. Give the old ones too; only the new runs are played.
        engine: "kernel" plays each run in a native loop, and "xla" in `vmap` of `scan`. They agree
            to rounding, and a seed gives the same draws on both. On the CPU, "auto" takes XLA only
            for what the kernel lacks or would run more slowly. On a GPU it takes XLA, and sends
            a small sweep to the CPU unless `jax.default_device` has chosen a device.

    Returns:
        A dataset with "loss", "regret", "expected_regret", "bound", "valid", "tightest_bound" and
        "in_expectation", as in `Result` and `Bound`, and the coordinate "comparator". With
        checkpoints, the first six also come as "regret_curve" and so on, along the axis "round".
        The attribute "engine" says what ran: "kernel", "xla" or "mixed", and "platform" where this
        call ran. The attribute "reasons" says, a line each, why some bounds are not valid.

    Raises:
        ValueError: If a run gives a NaN. The message names the run and the round.
        NotImplementedError: If the engine is "kernel", and it lacks an operation, which is named.
    """
    with together() as processes:
        sides = arguments.learners_in(learner), arguments.adversaries_in(adversary)
        design = Design(*sides, arguments.seeds_in(seeds))
        names = Records.asked(record, "sweep").names
        if comparator is not None and checkpoints is not None:
            raise ValueError(
                "a comparator is solved for the last round only, so it has no checkpoints"
            )
        if engine not in ENGINES:
            raise ValueError(f"unknown engine {engine!r}; choose from {', '.join(ENGINES)}")
        if extend and folder is None:
            raise ValueError("extend=True adds to a saved study; say which with folder=")
        precision = arguments.dtype_in(dtype, design)

        with jax.enable_x64(precision == np.float64), one_call():
            jobs = [_checked(job, precision) for job in design.jobs()]
            lengths = [checks.rounds_to_play(x.sequences.at(0), rounds) for x in jobs]
            checkpoint_rounds = arguments.checkpoints_in(checkpoints, lengths, names)
            requests = [
                _request(*x, checkpoint_rounds, names, comparator, precision)
                for x in zip(jobs, lengths, strict=True)
            ]
            with _placed(jobs, precision, sides) if engine == "auto" else contextlib.nullcontext():
                tiled = [TiledJob(*x, engine) for x in zip(jobs, requests, strict=True)]
                _require_room(design, tiled)
                for job in tiled:
                    job.begin()
                store, settings = None, None
                if folder is not None or processes.count > 1:
                    settings = _settings(design, requests, checkpoint_rounds, comparator)
                    if folder is not None:
                        store = Folder(folder, design, settings, tiled, _prepared, extend)
                _play(design, tiled, processes, store, settings)
                platform = devices.platform()
            played = [job.runs.report for job in tiled]
            for job, report in zip(tiled, played, strict=True):
                reports.refuse_bad_runs(design, job, report)
                if comparator is not None:
                    reports.compare(job.job, report, comparator, job.request)
                reports.warn(design, job, report, is_own=comparator is None)

        columns = getattr(adversary, "columns", None)
        curves = checkpoints is not None
        study = _study(design, tiled, checkpoint_rounds, curves, comparator, columns)
        study.attrs["platform"] = platform
        if store is not None:
            store.finish(study)
        return study


def _prepared(job: Job) -> Job:
    learner = matched_by_label(job.settings.template, experts_of(job.sequences.template))
    return dataclasses.replace(job, settings=dataclasses.replace(job.settings, template=learner))


def _checked(job: Job, dtype: Any) -> Job:
    if isinstance(job.sequences.template, Table | Sleepy):
        warn_of_data(job.settings.at(0), job.sequences.at(0), dtype)
    return _prepared(job)


def _request(
    job: Job,
    rounds: int,
    checkpoints: np.ndarray | None,
    names: tuple[str, ...],
    comparator: Comparator | None,
    dtype: np.dtype,
) -> arguments.Request:
    movement = None
    if comparator is not None:
        checks.require_comparator(comparator, job.settings.at(0))
        movement = comparator.movement(rounds)
        require_solvable(job.sequences.at(0), rounds, dtype)
    report_rounds = dataset.report_rounds_for(checkpoints, rounds, names)
    return arguments.Request(report_rounds, movement, names, dtype)


def _placed(jobs: list[Job], dtype: Any, inputs: Any) -> contextlib.AbstractContextManager:
    def numbers_in_a_round() -> int:
        each = (devices.numbers_drawn(x.sequences.at(0), dtype) for x in jobs)
        return max(n * len(x.settings) * len(x.sequences) for x, n in zip(jobs, each, strict=True))

    return devices.placed(numbers_in_a_round, inputs)


def _settings(
    design: Design,
    requests: list[arguments.Request],
    checkpoints: np.ndarray | None,
    comparator: Comparator | None,
) -> dict[str, Any]:
    """What tells one study from another, as JSON."""
    sides = design.sides.items()
    return {side: [[str(k), describe(x)] for k, x in each.items()] for side, each in sides} | {
        "axes": list(design.coordinates),
        "axes of the grids": design.names,
        "random settings of JAX": random_settings(),
        "seeds": describe(design.seeds),
        "rounds": [request.rounds for request in requests],
        "checkpoints": describe(checkpoints),
        "record": sorted(requests[0].names),
        "comparator": describe(comparator),
        "dtype": requests[0].dtype.name,
    }


def _play(
    design: Design, tiled: list[TiledJob], processes: Processes, store: Folder | None, settings: Any
) -> None:
    workers = -(-len(local_workers()) * processes.count // len(tiled))
    tiles = [job.choose_tiles(workers) for job in tiled]
    if processes.count > 1:
        _require_one_study(design, tiled, processes, settings)
        # The smallest of the processes' tiles fit them all.
        by_job = zip(*processes.gather("tiles", tiles), strict=True)
        tiles = [[Tile(*tile) for tile in np.min(job, 0).tolist()] for job in by_job]
    tasks = [task for job, own in zip(tiled, tiles, strict=True) for task in job.tasks(own)]
    total = sum(job.runs.done.size * job.request.rounds for job in tiled)
    saved = sum(int(job.runs.done.sum(dtype=np.int64)) for job in tiled)
    Work(tasks, processes, store.save if store else None).play(ProgressLine(total, saved))


def _require_one_study(
    design: Design, tiled: list[TiledJob], processes: Processes, settings: Any
) -> None:
    own = {
        "settings": settings,
        "libraries": library_versions(),
        "codes": [code_checks.fingerprint(job.job, job.request) for job in tiled],
        "saved": [zlib.crc32(job.runs.done.tobytes()) for job in tiled],
    }
    first, *others = processes.gather("study", own)
    for index, theirs in enumerate(others, 1):
        names = [name for name, *_ in differences(first["settings"], theirs["settings"])]
        if not names and theirs["libraries"] == first["libraries"]:
            codes = zip(tiled, first["codes"], theirs["codes"], strict=True)
            names = [code_checks.suspects(design, x.job) for x, a, b in codes if a != b]
        if names:
            raise ValueError(
                f"processes 0 and {index} differ in the {names[0]}; all must make one call"
            )
        if theirs["saved"] != first["saved"]:
            raise ValueError(
                f"processes 0 and {index} find different runs; all must see one folder"
            )


def _study(
    design: Design,
    tiled: list[TiledJob],
    checkpoints: np.ndarray | None,
    curves: bool,
    comparator: Comparator | None,
    columns: Any,
) -> "xarray.Dataset":
    jobs, played = [job.job for job in tiled], [job.runs.report for job in tiled]
    results = [
        (x.job, dataset.variables_of(x.runs.report, x.request.report_rounds, checkpoints, curves))
        for x in tiled
    ]
    own = [x.comparator for x in design.sides["learner"].values()]
    compared = [comparator.name] * len(own) if comparator else own
    extra = {
        "round": checkpoints,
        "comparator": ("learner", compared) if "learner" in design.coordinates else compared[0],
    }
    if columns is not None and set(own) == {"best expert"}:
        extra["expert"] = list(columns)
    lengths = {job.request.rounds for job in tiled}
    attributes: dict[str, Any] = {"rounds": lengths.pop()} if len(lengths) == 1 else {}
    attributes |= {"reasons": reports.reasons(design, jobs, played), "engine": _engine_of(played)}
    return dataset.as_dataset(design, results, extra, attributes)


def _engine_of(played: list[Report]) -> str:
    if all(report["on_kernel"].all() for report in played):
        return "kernel"
    return "mixed" if any(report["on_kernel"].any() for report in played) else "xla"


def _require_room(design: Design, tiled: list[TiledJob]) -> None:
    runs = int(np.prod([len(labels) for labels in design.coordinates.values()], dtype=object))
    each = max(checks.bytes_in(job.report_shapes) for job in tiled)
    # The tiles, the assembled reports and the dataset are held side by side.
    checks.require_room(
        f"the results of {runs:,} runs at {len(tiled[0].request.report_rounds):,} rounds each",
        runs * each,
        "record less, or ask for fewer checkpoints or runs",
        copies=4,
    )
