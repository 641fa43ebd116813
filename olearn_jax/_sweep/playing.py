"""The steps of a study: plan its jobs, play them, and attend to their results."""

import contextlib
import dataclasses
import math
import zlib
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from olearn_jax._core.storage import describe, differences, library_versions
from olearn_jax._core.tracing import one_call, random_settings
from olearn_jax._engine import checks, devices
from olearn_jax._engine.data_checks import experts_of, matched_by_label
from olearn_jax._engine.kernel_stages import ENGINES
from olearn_jax._engine.markets import refuse_prices
from olearn_jax._engine.measure import Measure, as_played
from olearn_jax._engine.records import Records
from olearn_jax._engine.solving import Solver, require_solvable
from olearn_jax._sweep.plan import arguments
from olearn_jax._sweep.plan.arguments import Options, Request
from olearn_jax._sweep.plan.axes import Design, Job
from olearn_jax._sweep.players.tile_sizes import Tile
from olearn_jax._sweep.players.tiles import TiledJob, placed_jobs
from olearn_jax._sweep.results import bad_runs, dataset, diagnostics, true_regret
from olearn_jax._sweep.results.dataset import Results
from olearn_jax._sweep.store import code_checks
from olearn_jax._sweep.store.folder import Folder
from olearn_jax._sweep.workers.processes import Processes, together
from olearn_jax._sweep.workers.progress import ProgressLine
from olearn_jax._sweep.workers.threads import Work, local_workers
from olearn_jax.adversaries import Sleepy, Table
from olearn_jax.comparators._online import Online

Finished = TypeVar("Finished")
# Every report has these, so to record one only asks for the curves.
_CURVES = "regret", "surrogate_regret", "bound"


@contextlib.contextmanager
def playing(options: Options) -> Iterator["Study"]:
    with together() as processes, contextlib.ExitStack() as contexts:
        yield Study(options, processes, contexts)


class Study:
    """Call `plan`, `require_room`, `play` and `saved`, in this order.

    `contexts` holds the precision and the device, from `plan` until the study ends.
    """

    def __init__(self, options: Options, processes: Processes, contexts: contextlib.ExitStack):
        if options.engine not in ENGINES:
            raise ValueError(f"unknown engine {options.engine!r}; choose from {', '.join(ENGINES)}")
        if options.on_nan not in ("raise", "mask"):
            raise ValueError(f'on_nan must be "raise" or "mask", not {options.on_nan!r}')
        if options.extend and options.folder is None:
            raise ValueError("extend=True adds to a saved study; say which with folder=")
        self.options, self.processes, self.contexts = options, processes, contexts
        asked = Records.asked(options.record)
        self.records = asked.replace(names=tuple(x for x in asked.names if x not in _CURVES))
        self.comparator = as_played(options.comparator)
        self.solved = self.comparator  # The one that was given, if it is solved after the games.
        if isinstance(self.comparator, Online):
            self.records, self.solved = self.records.replace(rival=self.comparator), None
        self.wants_surrogate = "surrogate_regret" in asked.names
        self.has_curves = options.checkpoints is not None or asked.names != self.records.names
        self.store: Folder | None = None
        self._movements: dict[tuple, Any] = {}  # The comparator's, by opponent, if there is one.

    def plan(self, learner: Any, adversary: Any, seeds: Any) -> None:
        options, self.columns = self.options, getattr(adversary, "columns", None)
        sides = arguments.learners_in(learner), arguments.adversaries_in(adversary)
        self.design = Design(*sides, arguments.seeds_in(seeds))
        dataset.require_free_names(self.design, self.records)
        self.dtype = arguments.dtype_in(options.dtype, self.design)
        self.contexts.enter_context(jax.enable_x64(self.dtype == np.float64))
        self.contexts.enter_context(one_call())

        jobs = [_checked(job) for job in self.design.jobs()]
        lengths = [checks.rounds_to_play(x.sequences.at(0), options.rounds) for x in jobs]
        needs_rounds = self.has_curves or bool(self.records.of_rounds)
        self.checkpoints = arguments.checkpoints_in(options.checkpoints, lengths, needs_rounds)
        checks.require_comparator(self.comparator, *(job.settings.at(0) for job in jobs))
        self.measures = [Measure(job.settings.at(0), options.comparator) for job in jobs]
        requests = [self._request(*x) for x in zip(jobs, self.measures, lengths, strict=True)]
        self.tiled, is_on_cpu = placed_jobs(jobs, requests, options.engine, sides)
        if is_on_cpu:
            self.contexts.enter_context(jax.default_device("cpu"))

    def _ends(self, rounds: int) -> np.ndarray:
        """The rounds after which the regret is wanted."""
        return np.union1d(self.checkpoints if self.has_curves else rounds, rounds)  # type: ignore[arg-type]

    def _request(self, job: Job, measure: Measure, rounds: int) -> Request:
        if measure.corrects:
            true_regret.require_attainable(job, measure, self._ends(rounds), self.dtype)
        if self.solved is not None and job.opponent not in self._movements:
            require_solvable(job.sequences.at(0), rounds, self.dtype)
            given = job, self.solved, self._ends(rounds), self.dtype
            self._movements[job.opponent] = true_regret.movements_in(*given)
        report_rounds = dataset.report_rounds_for(self.checkpoints, rounds, self.records)
        return Request(report_rounds, self._movements.get(job.opponent), self.records, self.dtype)

    def require_room(self, is_crossed: bool) -> None:
        """In one dataset, each learner's results are repeated along the axes of the others."""
        sizes = {axis: len(labels) for axis, labels in self.design.coordinates.items()}
        crossed, apart = math.prod(sizes.values()), 0
        for label in self.design.sides["learner"]:
            axes = {"adversary", "seed", *self.design.names_for(label)}
            apart += math.prod(size for axis, size in sizes.items() if axis in axes)
        runs, remedy = (
            crossed if is_crossed else apart,
            "record less, or ask for fewer checkpoints or runs",
        )
        if runs > apart:
            remedy = (
                "ol.sweep crosses the grids of all the learners, so use ol.compare, which gives "
                f"each its own and holds {apart:,} runs"
            )
        at_once = min(len(local_workers()), apart)
        checks.require_room(
            f"the states of the {at_once} runs that are played at once",
            at_once * max(checks.bytes_in(job.player.carry_shapes) for job in self.tiled),
            f"{checks.SMALLER_GAME}, or give the process fewer cores",
            checks.COPIES_IN_PLAY,
        )
        # The tiles, the assembled reports and the dataset are held side by side.
        checks.require_room(
            f"the results of {runs:,} runs at "
            f"{len(self.tiled[0].request.report_rounds):,} rounds each",
            runs * max(checks.bytes_in(job.report_shapes) for job in self.tiled),
            remedy,
            copies=4,
        )

    def play(self) -> Results:
        design, tiled, options, settings = self.design, self.tiled, self.options, None
        for job in tiled:
            job.begin()
        if options.folder is not None or self.processes.count > 1:
            settings = self._settings()
            if options.folder is not None:
                self.store = Folder(
                    options.folder, design, settings, tiled, _prepared, options.extend
                )
        _play(design, tiled, self.processes, self.store, settings)
        self._conclude()
        given = self.checkpoints, self.has_curves, options.comparator, self.columns
        return Results(design, tiled, *given, devices.platform())

    def _conclude(self) -> None:
        options, masks = self.options, self.options.on_nan == "mask"
        for job in () if masks else self.tiled:
            bad_runs.refuse(self.design, job)
        measured, compared = list(zip(self.tiled, self.measures, strict=True)), dict[tuple, list]()
        for job, measure in measured:
            if (
                measure.solved
                or measure.corrects
                or measure.solves_after(job.runs.report["failures"])
            ):
                compared.setdefault(job.job.opponent, []).append((job, measure))
        for jobs in compared.values():
            true_regret.compare(jobs, Solver(self._ends(jobs[0][0].request.rounds), self.dtype))
        has_surrogate = self.wants_surrogate or any(x.has_surrogate for x in self.measures)
        for job, measure in measured:
            online = job.runs.report.pop("surrogate_regret", job.runs.report["regret"])
            job.runs.report |= {"surrogate_regret": online} if has_surrogate else {}
            if masks:
                bad_runs.mask(job, bad_runs.first_rounds(job, options.engine))
            is_compared = measure.solved or measure.corrects
            diagnostics.warn(
                self.design, job, self._ends(job.request.rounds) if is_compared else None
            )
        if masks:
            bad_runs.warn(self.design, self.tiled)

    def saved(self, study: Finished) -> Finished:
        if self.store is not None:
            self.store.finish(study)
        return study

    def _settings(self) -> dict[str, Any]:
        """What tells one study from another, as JSON."""
        design, sides = self.design, self.design.sides.items()
        return {side: [[str(k), describe(x)] for k, x in each.items()] for side, each in sides} | {
            "axes": list(design.coordinates),
            "axes of the grids": design.names,
            "random settings of JAX": random_settings(),
            "seeds": describe(design.seeds),
            "rounds": [job.request.rounds for job in self.tiled],
            "checkpoints": describe(self.checkpoints),
            "record": sorted([*self.records.names, *dict(self.records.functions)]),
            "comparator": describe(self.comparator),
            "dtype": self.dtype.name,
        }


def _prepared(job: Job) -> Job:
    learner = matched_by_label(job.settings.template, experts_of(job.sequences.template))
    return dataclasses.replace(job, settings=dataclasses.replace(job.settings, template=learner))


def _checked(job: Job) -> Job:
    if isinstance(job.sequences.template, Table | Sleepy):
        refuse_prices(job.settings.at(0), job.sequences.at(0))
    return _prepared(job)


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
            names = [code_checks.suspects(design, x.job, x.request) for x, a, b in codes if a != b]
        if names:
            raise ValueError(
                f"processes 0 and {index} differ in the {names[0]}; all must make one call"
            )
        if theirs["saved"] != first["saved"]:
            raise ValueError(
                f"processes 0 and {index} find different runs; all must see one folder"
            )
