"""How fast the regret grows."""

import itertools
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from olearn_jax.stats._parts import Study, by_adversary, by_learner, kinds_of, settings_of
from olearn_jax.stats._runs import by_run, flat, masked, mean_of, require_regret, variable
from olearn_jax.stats._table import as_table, in_order, rows_of

_EXPONENT = "exponent", "exponent_low", "exponent_high"


def growth(
    study: Study, *, start: int | None = None, confidence: float = 0.95, of: str = "regret"
) -> pd.DataFrame:
    """The exponent a in "mean regret = c T^a", for each learner, setting and adversary.

    It is the least-squares slope of the logarithm of the mean regret against that of the round.
    The interval comes from the spread among the runs, by the delta method, since the checkpoints of
    one run are not independent. It does not allow for a curve that is no power: a regret of ln T
    has an exponent near 1 / ln T. Where the mean regret is not positive, the exponent is NaN.

    Args:
        study: The result of `ol.sweep`, `ol.compare` or `at_best`, with checkpoints.
        start: The first round to fit; by default, a tenth of the last checkpoint.
        confidence: That of the interval.
        of: The variable to fit, such as "loss" or the name of an `ol.metrics.Total`.

    Returns:
        A data frame like that of `summary`, with "exponent", "exponent_low" and "exponent_high".
    """
    parts, tables = by_learner(study), []
    against = by_adversary(parts).values()
    pairs = [zip(x.items(), kinds_of(x.values(), of), strict=True) for x in against]
    for (name, part), kind in itertools.chain(*pairs):
        require_regret(part, of)
        runs = by_run(variable(part, f"{of}_curve")).transpose(..., "round", "run")
        like, curves = runs.isel(round=0, run=0), xr.DataArray(runs, {"round": part["round"].data})
        fitted = curves.sel(round=curves["round"] >= (start or curves["round"].max() / 10))
        rows = rows_of(name, part, like)
        rows.update(zip(_EXPONENT, _slopes(fitted, confidence), strict=True))
        rows.update(runs=curves.sizes["run"], masked=flat(masked(part), like), comparator=kind)
        tables.append(pd.DataFrame(rows))
    rows = in_order(tables, list(parts))
    if lacking := rows["learner"][rows["exponent"].isna()].unique().tolist():
        warnings.warn(
            f"the mean {of} of {', '.join(lacking)} is not always positive and finite, so some "
            "exponents are NaN; a later start= may help",
            RuntimeWarning,
            stacklevel=2,
        )
    settings = list(dict.fromkeys(x for part in parts.values() for x in settings_of(part)))
    columns = [*_EXPONENT, "runs", "masked", "comparator"]
    axes = [x for x in rows if x not in ("learner", *settings, *columns)]
    return as_table(rows, axes, settings, columns, confidence)


def _slopes(curves: xr.DataArray, confidence: float) -> tuple[np.ndarray, ...]:
    if curves.sizes["round"] < 2:
        raise ValueError("an exponent needs two checkpoints or more from round start= on")
    times = np.log(curves["round"].values)
    weights = (times - times.mean()) / ((times - times.mean()) ** 2).sum()
    runs = curves.values.reshape(-1, *curves.shape[-2:])
    with np.errstate(invalid="ignore"):
        means = runs.mean(-1, keepdims=True)
        means = np.where((means > 0) & (means < np.inf), means, np.nan)
        # To first order, the slope is the mean of these over the runs.
        return mean_of(weights @ (np.log(means) + runs / means), confidence)
