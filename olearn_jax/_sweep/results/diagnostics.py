"""What is said about a job's results: its warnings, and the attributes of a study."""

import functools
import warnings

import numpy as np

from olearn_jax._core.assumptions import in_words
from olearn_jax._engine import devices
from olearn_jax._engine.chance_bounds import bounded, is_refuted
from olearn_jax._engine.result_checks import warn_of_results
from olearn_jax._sweep.plan.axes import Design, Job
from olearn_jax._sweep.players.runs import Report
from olearn_jax._sweep.players.tiles import TiledJob


def place_of(design: Design, job: Job, setting: int, sequence: int) -> str:
    place = job.position | job.settings.position(setting) | job.sequences.position(sequence)
    labels = {axis: design.coordinates[axis][index] for axis, index in place.items()}
    own = f"{labels['learner']}." if "learner" in labels else ""
    names = [axis.rpartition(".")[2] if own and axis.startswith(own) else axis for axis in labels]
    names = names if len(set(names)) == len(names) else list(labels)
    return ", ".join(f"{name}={x}" for name, x in zip(names, labels.values(), strict=True))


def _name_of_run(design: Design, job: Job, rounds: np.ndarray, index: tuple) -> str:
    where, name = place_of(design, job, *index[:2]), type(job.settings.template).__name__
    return f"the run of {name}{f' with {where}' * bool(where)}, after round {rounds[index[2]]},"


def of_study(design: Design, tiled: list[TiledJob]) -> dict[str, str | int]:
    """The attributes of some jobs' results.

    "reasons" has a line for each learner and each way in which its final bounds are not valid,
    and for each model that has no regret.
    """
    names, reasons = list(map(design.name_of, design.learners)), dict[str, None]()
    for job in tiled:
        name = names[job.job.position.get("learner", 0)]
        failures = np.unique(job.runs.report["failures"][:, :, -1])
        reasons |= {f"{name}: {in_words(x)}": None for x in failures if x}
        if "gap" in job.runs.report and not job.runs.report["gap_valid"][..., -1].all():
            reasons[f"{name}: no theorem bounds the gap of this play"] = None
        reasons |= {f"{name}: {job.why_no_regret}": None} if job.why_no_regret else {}
    on_kernel = {bool(test(x.runs.report["on_kernel"])) for x in tiled for test in (np.any, np.all)}
    lengths = {job.request.rounds for job in tiled}
    return {
        **({"rounds": lengths.pop()} if len(lengths) == 1 else {}),
        "reasons": "\n".join(reasons),
        "engine": "mixed" if len(on_kernel) > 1 else "kernel" if True in on_kernel else "xla",
        "platform": devices.platform(),
    }


def warn(design: Design, tiled: TiledJob, compared: np.ndarray | None) -> None:
    """With a comparator, the regret is known only after the rounds that are `compared`."""
    report, rounds = tiled.runs.report, tiled.request.report_rounds
    if compared is not None:
        rows, rounds = np.searchsorted(rounds, compared), compared
        report = {name: values[:, :, rows] for name, values in report.items()}
    if "kind" in report:
        _warn_of_means(design, tiled, {name: values[:, :, -1] for name, values in report.items()})
    name_of_run = functools.partial(_name_of_run, design, tiled.job, rounds)
    warn_of_results(report, name_of_run, compared is None)


def _warn_of_means(design: Design, tiled: TiledJob, last: Report) -> None:
    """A bandit's bound is about many runs, so it is held against all the seeds together."""
    count, name = len(tiled.job.seeds), type(tiled.job.settings.template).__name__
    runs = {name: x.reshape(len(x), -1, count, *x.shape[2:]) for name, x in last.items()}
    is_passed = is_refuted(bounded(runs), runs["bound"], runs.get("bound_delta"))
    for setting, group in np.argwhere(is_passed & runs["valid"].all(-1))[:1]:
        where = place_of(design, tiled.job, setting, group * count).rpartition("seed=")[0]
        warnings.warn(
            f"a valid bound is exceeded: over {count} seeds, {name} "
            f"{f'with {where}' * bool(where)}is above it by more than chance would explain. Either "
            "its theorem or an assumption that you vouched for is wrong",
            RuntimeWarning,
            stacklevel=6,
        )
