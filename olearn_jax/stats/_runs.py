"""One learner's results as independent runs, and their means."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from olearn_jax._core.ranges import require_within

REPEATS = "sequence", "seed"


def variable(study: xr.Dataset, name: str) -> xr.DataArray:
    """In float64. If a masked run has been averaged away, this restores its NaN."""
    if "round" in study.coords and "round" not in study.dims and f"{name}_curve" in study:
        name = f"{name}_curve"  # One round has been selected.
    if name not in study:
        is_curve = name.removesuffix("_curve") in study
        remedy = "sweep with checkpoints=50, say" if is_curve else f"it has {[*study]}"
        raise ValueError(f"the study has no {name}; {remedy}")
    values = study[name].astype(float)
    is_averaged = "bad_round" in study and study["bad_round"].dtype.kind == "f"
    return values.where(study["bad_round"] == 0) if is_averaged else values


def masked(study: xr.Dataset, along: Collection[Hashable] = REPEATS) -> xr.DataArray:
    """How many runs along some axes are masked."""
    # A learner at its best setting keeps the count for all its settings.
    counts = xr.DataArray(study.get("masked", study.get("bad_round", 0) > 0))
    return counts.sum([x for x in along if x in counts.dims])


def run_axis(values: xr.Dataset | xr.DataArray) -> str | None:
    return next((x for x in REPEATS if values.sizes.get(x, 0) > 1), None)


def by_run(values: xr.DataArray) -> xr.DataArray:
    """With the independent runs along a last axis "run"."""
    axis = run_axis(values)
    values = values.mean([x for x in REPEATS if x in values.dims and x != axis], skipna=False)
    values = values.expand_dims("run") if axis is None else values.rename({axis: "run"})
    return values.transpose(..., "run")


def runs_of(values: xr.DataArray, like: xr.DataArray) -> np.ndarray:
    """With a row for each entry of another array, and a column for each independent run."""
    values = by_run(values.astype(float)).transpose(*like.dims, "run", ...)
    return values.values.reshape(like.size, *values.shape[like.ndim :])


class Mean(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def columns(self, name: str) -> dict[str, np.ndarray]:
        return dict(zip((name, f"{name}_low", f"{name}_high"), self, strict=True))


def mean_of(runs: np.ndarray, confidence: float) -> Mean:
    """Along the last axis. One NaN makes it NaN, and one run has no interval."""
    require_within("confidence", confidence, "(0, 1)")
    count = runs.shape[-1]
    with np.errstate(invalid="ignore", over="ignore"):
        mean = runs.mean(-1)
        error = runs.std(-1, ddof=1) / count**0.5 if count > 1 else np.nan
        half = error * stdtrit(count - 1, (1 + confidence) / 2)
        return Mean(mean, mean - half, mean + half)


def flat(values: xr.DataArray, like: xr.DataArray) -> np.ndarray:
    return values.variable.set_dims(dict(like.sizes)).values.ravel()
