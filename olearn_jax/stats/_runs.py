"""One learner's results as independent runs, and their means.

The arrays are bare variables, since labels would make each of the many small steps slow.
"""

from collections.abc import Collection, Hashable

import numpy as np
import xarray as xr

from olearn_jax._core.ranges import require_within
from olearn_jax._engine.measure import NO_REGRET
from olearn_jax._engine.records import is_own

REPEATS = "sequence", "seed"


def is_regret(name: str) -> bool:
    return "regret" in name and not is_own(name)


def variable(study: xr.Dataset, name: str) -> xr.Variable:
    """In float64. If a masked run has been averaged away, this restores its NaN.

    What is recorded at each checkpoint is its own curve, and its final value is the last one's.
    """
    if "round" in study.coords and "round" not in study.dims and f"{name}_curve" in study:
        name = f"{name}_curve"  # One round has been selected.
    final, is_curve = name.removesuffix("_curve"), name.endswith("_curve")
    is_recorded = final in study and "round" in study.variables[final].dims
    if not (is_recorded or name in study):
        remedy = "sweep with checkpoints=50, say" if final in study else f"it has {[*study]}"
        raise ValueError(f"the study has no {name}; {remedy}")
    values, bad = study.variables[final if is_recorded else name], study.variables.get("bad_round")
    is_whole_record = values.dtype.kind != "f" and is_own(name)  # It could hold no NaN.
    if bad is not None and bad.dtype.kind == "f":
        values = only_where(bad == 0, values)
    elif bad is not None and is_whole_record and "round" in study[final].coords:
        values = only_where((bad == 0) | (study.variables["round"] < bad), values)
    values = values.isel(round=-1) if is_recorded and not is_curve else values
    return xr.Variable(values.dims, values.values.astype(float))


def only_where(holds: xr.Variable, values: xr.Variable) -> xr.Variable:
    """The values, with NaN elsewhere."""
    return values * xr.Variable(holds.dims, np.where(holds.values, 1.0, np.nan))


def require_regret(study: xr.Dataset, of: str) -> None:
    """A model that has no best point has a regret of NaN, and the study says why."""
    is_true_regret = of in ("regret", "expected_regret")
    if is_true_regret and of in study and np.isnan(study.variables[of].values).all():
        for line in (x for x in study.attrs.get("reasons", "").splitlines() if NO_REGRET in x):
            raise ValueError(f'{line}. Or choose another variable, such as of="loss"')


def masked(study: xr.Dataset, along: Collection[Hashable] = REPEATS) -> xr.Variable:
    """How many runs along some axes are masked."""
    # A learner at its best setting keeps the count for all its settings.
    if (counts := study.variables.get("masked")) is None:
        counts = study.variables.get("bad_round", xr.Variable((), 0)) > 0
    return counts.reduce(np.nansum, [x for x in along if x in counts.dims])


def run_axis(values: xr.Dataset | xr.Variable) -> str | None:
    return next((x for x in REPEATS if values.sizes.get(x, 0) > 1), None)


def by_run(values: xr.Variable) -> xr.Variable:
    """With the independent runs along a last axis "run"."""
    axis, dims = run_axis(values), values.dims
    kept, averaged = [x for x in dims if x not in REPEATS], {*REPEATS} - {axis}
    means = values.values.mean(tuple(n for n, x in enumerate(dims) if x in averaged), keepdims=True)
    means = np.moveaxis(means, dims.index(axis), -1) if axis else means
    return xr.Variable([*kept, "run"], means.reshape(*(values.sizes[x] for x in kept), -1))


def runs_of(values: xr.Variable, like: xr.Variable) -> np.ndarray:
    """With a row for each entry of another array, and a column for each independent run."""
    values = by_run(values).transpose(*like.dims, "run", ...)
    return values.values.reshape(like.size, *values.shape[like.ndim :])


def mean_of(runs: np.ndarray, confidence: float) -> tuple[np.ndarray, ...]:
    """With its interval's ends, along the last axis. A NaN gives NaN, as do one run's ends."""
    from scipy.special import stdtrit  # It is slow to import, and many tables have no intervals.

    require_within("confidence", confidence, "(0, 1)")
    count = runs.shape[-1]
    with np.errstate(invalid="ignore", over="ignore"):
        mean = runs.mean(-1)
        error = runs.std(-1, ddof=1) / count**0.5 if count > 1 else np.nan
        half = error * stdtrit(count - 1, (1 + confidence) / 2)
        return mean, mean - half, mean + half


def flat(values: xr.Variable, like: xr.Variable) -> np.ndarray:
    return (values if values.dims == like.dims else values.set_dims(like.sizes)).values.ravel()
