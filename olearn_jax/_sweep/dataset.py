"""The jobs' reports as one labelled dataset."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from olearn_jax._engine.records import of_rounds
from olearn_jax._sweep.axes import Design, Job
from olearn_jax._sweep.runs import Report

if TYPE_CHECKING:
    import xarray

TOTALS = ("loss", "regret", "expected_regret", "bound", "valid", "in_expectation", "tightest_bound")
CURVES = ("loss", "regret", "expected_regret", "bound", "valid", "tightest_bound")


def report_rounds_for(
    checkpoints: np.ndarray | None, rounds: int, names: Sequence[str]
) -> np.ndarray:
    """Where the engine reports. A round's move is read at the report before that round."""
    if checkpoints is None:
        return np.array([rounds])
    before = checkpoints - 1 if of_rounds(names) else checkpoints
    return np.unique(np.concatenate([before, checkpoints, [rounds]]))


def variables_of(
    report: Report, report_rounds: np.ndarray, checkpoints: np.ndarray | None, curves: bool
) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """A job's results by name, with the dimensions that follow (settings, sequences)."""
    found: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
        name: ((), report[name][:, :, -1]) for name in TOTALS
    }
    if "expert_regret" in report:
        found["expert_regret"] = ("expert",), report["expert_regret"][:, :, -1]
    if checkpoints is None:
        return found
    for name in CURVES if curves else ():
        found[f"{name}_curve"] = (
            ("round",),
            report[name][:, :, np.searchsorted(report_rounds, checkpoints)],
        )
    for name in of_rounds(report):
        values = report[name][:, :, np.searchsorted(report_rounds, checkpoints - 1)]
        entries = (
            ("expert",)
            if name == "weights"
            else tuple(f"action_{n}" for n in range(values.ndim - 3))
        )
        found[name] = ("round", *entries), values
    return found


def as_dataset(
    design: Design,
    results: list[tuple[Job, dict]],
    extra: dict[str, Any],
    attributes: dict[str, Any],
) -> "xarray.Dataset":
    import xarray

    axes = list(design.coordinates)
    variables = {}
    for name, (dims, first) in results[0][1].items():
        parts = [found[name][1] for _, found in results]
        if len({part.ndim for part in parts}) > 1:
            raise ValueError(f"the learners' {name} have different ranks; sweep them apart")
        trailing = np.max([part.shape[2:] for part in parts], axis=0).astype(int)
        # Only a run with fewer experts than another leaves entries unfilled.
        shape = (*map(len, design.coordinates.values()), *trailing)
        whole = np.full(shape, np.nan if first.dtype.kind == "f" else 0, first.dtype)
        for (job, _), part in zip(results, parts, strict=True):
            place = tuple(job.position.get(axis, slice(None)) for axis in axes)
            whole[(*place, *map(slice, part.shape[2:]))] = _aligned(part, job, axes)
        variables[name] = (*axes, *dims), whole
    used = {dim for dims, _ in variables.values() for dim in dims}
    coordinates = design.coordinates | {
        k: v for k, v in extra.items() if k in used or k == "comparator"
    }
    return xarray.Dataset(variables, coordinates, attributes)


def _aligned(part: np.ndarray, job: Job, axes: list[str]) -> np.ndarray:
    """Split (settings, sequences) into the dataset's axes, with length 1 on those the job lacks."""
    sizes = job.settings.sizes | job.sequences.sizes
    split = part.reshape((*sizes.values(), *part.shape[2:]))
    order = [list(sizes).index(axis) for axis in axes if axis in sizes]
    shape = [sizes.get(axis, 1) for axis in axes if axis not in job.position]
    return split.transpose(*order, *range(len(sizes), split.ndim)).reshape(
        (*shape, *part.shape[2:])
    )
