"""The steps of a study: plan its jobs, play them, and attend to their results."""

import contextlib
import math
import zlib
from typing import TYPE_CHECKING, Literal

import jax
import numpy as np

from olearn_jax._core.storage import differences, library_versions
from olearn_jax._core.tracing import one_call
from olearn_jax._engine import checks
from olearn_jax._engine.markets import refuse_prices
from olearn_jax._engine.measure import Measure
from olearn_jax._engine.solving import Solver
from olearn_jax._sweep.plan.arguments import Learners, Options, Plan, Request
from olearn_jax._sweep.plan.axes import Design
from olearn_jax._sweep.players.tile_sizes import Tile
from olearn_jax._sweep.players.tiles import TiledJob, placed_jobs
from olearn_jax._sweep.results import bad_runs, diagnostics, true_regret
from olearn_jax._sweep.store import code_checks
from olearn_jax._sweep.store.folder import Folder
from olearn_jax._sweep.workers.processes import Processes, together
from olearn_jax._sweep.workers.threads import local_workers, play_jobs
from olearn_jax.adversaries import Sleepy, Table

if TYPE_CHECKING:
    from olearn_jax._sweep.results.tree import StudyTree


def play_study(
    learners: Learners,
    adversary: object,
    options: Options,
    view: Literal["dataset", "tree"] | None = None,
) -> "StudyTree":
    """`view` is the one that the caller will make. A dataset needs more memory."""
    from olearn_jax._sweep.results.assembly import assembled

    with together() as processes, one_call(), contextlib.ExitStack() as contexts:
        plan = Plan(learners, adversary, options, ties_learners=view != "tree")
        contexts.enter_context(jax.enable_x64(plan.dtype == np.float64))
        tiled, measures, is_on_cpu = _jobs(plan, options.engine)
        if is_on_cpu:
            contexts.enter_context(jax.default_device("cpu"))
        _require_room(plan.design, tiled, is_crossed=view == "dataset")
        for job in tiled:
            job.begin()
        folder, settings = None, {}
        if options.folder is not None or processes.count > 1:
            settings = plan.settings()
        if options.folder is not None:
            folder = Folder(options.folder, plan.design, settings, tiled, options.extend)
        _play(plan.design, tiled, processes, folder, settings)
        _conclude(plan, dict(zip(tiled, measures, strict=True)), options)
        study = assembled(plan, tiled)
        if folder is not None:
            folder.finish(study, opens_as_tree=view == "tree")
        return study


def _jobs(plan: Plan, engine: str) -> tuple[list[TiledJob], list[Measure], bool]:
    """The jobs with their players, their kinds of regret, and whether they leave a GPU."""
    for job in plan.jobs:
        if isinstance(job.sequences.template, Table | Sleepy):
            refuse_prices(job.settings.first, job.sequences.template)
    checks.require_comparator(plan.played_against, *(job.settings.first for job in plan.jobs))
    measures = [Measure(job.settings.first, plan.comparator) for job in plan.jobs]
    requests, movements = [], {}  # The comparator's, by opponent.
    for job, measure, rounds in zip(plan.jobs, measures, plan.lengths, strict=True):
        given = job, measure, plan.ends(rounds), plan.dtype
        true_regret.require_attainable(*given)
        if job.opponent not in movements:
            movements[job.opponent] = true_regret.movements_in(*given)
        reports = plan.report_rounds(rounds)
        requests.append(Request(reports, movements[job.opponent], plan.records, plan.dtype))
    inputs = [list(side.values()) for side in plan.design.sides.values()]
    tiled, is_on_cpu = placed_jobs(plan.jobs, requests, engine, inputs)
    return tiled, measures, is_on_cpu


def _require_room(design: Design, tiled: list[TiledJob], is_crossed: bool) -> None:
    apart = sum(math.prod(design.sizes_for(label).values()) for label in design.learners)
    runs = math.prod(map(len, design.coordinates.values())) if is_crossed else apart
    remedy = "record less, or ask for fewer checkpoints or runs"
    if runs > apart:
        remedy = (
            "ol.sweep crosses the grids of all the learners, so use ol.compare, which gives "
            f"each its own and holds {apart:,} runs"
        )
    at_once = min(len(local_workers()), apart)
    checks.require_room_for_runs(
        at_once,
        at_once * max(checks.bytes_in(job.player.carry_shapes) for job in tiled),
        f"{checks.SMALLER_GAME}, or give the process fewer cores",
    )
    # The tiles, the jobs' reports, the study and its view are held side by side.
    checks.require_room(
        f"the results of {runs:,} runs at {len(tiled[0].request.report_rounds):,} rounds each",
        runs * max(checks.bytes_in(job.report_shapes) for job in tiled),
        remedy,
        copies=4,
    )


def _play(
    design: Design,
    tiled: list[TiledJob],
    processes: Processes,
    folder: Folder | None,
    settings: dict[str, object],
) -> None:
    workers = -(-len(local_workers()) * processes.count // len(tiled))
    tiles = [job.choose_tiles(workers) for job in tiled]
    if processes.count > 1:
        _require_one_study(design, tiled, processes, settings)
        # The smallest of the processes' tiles fit them all.
        by_job = zip(*processes.gather("tiles", tiles), strict=True)
        tiles = [[Tile(*tile) for tile in np.min(job, 0).tolist()] for job in by_job]
    play_jobs(dict(zip(tiled, tiles, strict=True)), processes, folder.save if folder else None)


def _conclude(plan: Plan, measured: dict[TiledJob, Measure], options: Options) -> None:
    """Refuse or mask the runs that gave a NaN, find the true regrets, and warn."""
    masks, compared = options.on_nan == "mask", dict[tuple, list]()
    for job, measure in measured.items():
        if not masks:
            bad_runs.refuse(plan.design, job)
        if measure.solved or measure.corrects or measure.solves_after(job.runs.report["failures"]):
            compared.setdefault(job.job.opponent, []).append((job, measure))
    for jobs in compared.values():
        true_regret.compare(jobs, Solver(plan.ends(jobs[0][0].request.rounds), plan.dtype))
    has_surrogate = plan.wants_surrogate or any(x.has_surrogate for x in measured.values())
    for job, measure in measured.items():
        online = job.runs.report.pop("surrogate_regret", job.runs.report["regret"])
        job.runs.report |= {"surrogate_regret": online} if has_surrogate else {}
        if masks:
            bad_runs.mask(job, bad_runs.first_rounds(job, options.engine))
        is_compared = measure.solved or measure.corrects
        diagnostics.warn(plan.design, job, plan.ends(job.request.rounds) if is_compared else None)
    if masks:
        bad_runs.warn(plan.design, list(measured))


def _require_one_study(
    design: Design, tiled: list[TiledJob], processes: Processes, settings: dict[str, object]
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
