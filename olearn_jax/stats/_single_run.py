"""The result of `ol.run` as a study of one run, with every round a checkpoint."""

import numpy as np
import xarray as xr
from jax.typing import ArrayLike

from olearn_jax._engine.records import QUANTITIES, by_leaf, is_own
from olearn_jax._engine.result import Result
from olearn_jax.stats._parts import Study
from olearn_jax.stats._runs import is_regret

Results = Study | Result | dict[str, Result]


def as_study(results: Results, of: str, over_time: bool = False) -> Study:
    if isinstance(results, Result):
        return _dataset(results, of, over_time)
    if not isinstance(results, dict):
        return results
    return {
        name: _dataset(x, of, over_time) if isinstance(x, Result) else x
        for name, x in results.items()
    }


def _dataset(result: Result, of: str, over_time: bool) -> xr.Dataset:
    """A true regret is read only if it is wanted, since it may have to be solved."""
    if np.ndim(result.loss):
        raise ValueError("this result holds a batch of runs; for several runs, use ol.sweep")
    history = {name: np.asarray(x) for name, x in by_leaf(result.history).items()}
    if "losses" in history and len(history["losses"]) == result.rounds:
        history["loss_curve"] = history["losses"].cumsum(dtype=float)
    if (over_time or is_own(of)) and of not in history and f"{of}_curve" not in history:
        asked = f'{{"{of}": function}}' if is_own(of) else f'"{"losses" if of == "loss" else of}"'
        raise ValueError(f"this run has no record of {of}; give ol.run record={asked}")

    finals = dict[str, ArrayLike](loss=result.loss, regret=np.nan, bound=np.nan, valid=False)
    if is_regret(of):
        finals.update({of: getattr(result, of)}, bound=result.bound.value, valid=result.bound.valid)
    found = {name: xr.Variable([f"{name}_0"] * np.ndim(x), x) for name, x in finals.items()}
    for name, rows in history.items():
        is_total = name in QUANTITIES and QUANTITIES[name].is_total
        entries = [f"{name}_{n}" for n in range(rows.ndim - 1)]
        found[f"{name}_curve" if is_total else name] = xr.Variable(["round", *entries], rows)
    labels: dict[str, object] = {"comparator": result.comparator}
    for rows in list(history.values())[:1]:
        labels["round"] = np.arange(len(rows)) + 1 + int(result.rounds) - len(rows)
        found.setdefault("bound_curve", xr.Variable("round", np.full(len(rows), np.nan)))
        found["valid_curve"] = xr.Variable("round", np.full(len(rows), bool(finals["valid"])))
    return xr.Dataset(found, labels)
