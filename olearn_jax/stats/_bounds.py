"""Each kind of bound beside the quantity that it is about."""

import numpy as np
import xarray as xr

from olearn_jax._engine.chance_bounds import bounded, share_of_bound
from olearn_jax.stats._runs import is_regret, only_where, runs_of, variable

_BOUNDED = "regret", "pseudo_regret", "expert_regret"


def kind_of(part: xr.Dataset) -> str:
    if "bound_kind" in part.coords:
        return str(part["bound_kind"].item())
    return "mean" if np.asarray(part.variables.get("in_expectation", False)).any() else "sure"


def has_bound(study: xr.Dataset, of: str) -> bool:
    return is_regret(of) or (of.removesuffix("_curve") == "gap" and "gap_bound" in study)


def bound_on(study: xr.Dataset, of: str, suffix: str = "") -> xr.Variable:
    """The bound where it is valid and is about this variable, and otherwise NaN."""
    if not has_bound(study, of):
        return np.nan * variable(study, of.removesuffix(suffix) + suffix)
    if not is_regret(of):
        is_valid = variable(study, f"gap_valid{suffix}") == 1
        return only_where(is_valid, variable(study, f"gap_bound{suffix}"))
    applies, covers = variable(study, f"valid{suffix}"), study.variables.get("covers_regret", 1)
    if of.startswith("pseudo_regret"):
        covers = study.variables.get("covers_pseudo_regret", 0)
    return only_where(applies * covers == 1, variable(study, f"bound{suffix}"))


def shares_of_bound(part: xr.Dataset, like: xr.Variable) -> np.ndarray:
    """For each entry of `like`, what is bounded over its bound: at worst, in the mean or likely."""
    names = [x for x in (*_BOUNDED, "covers_regret", "bound_delta", "bound", "valid") if x in part]
    found, kind = {x: runs_of(variable(part, x), like) for x in names}, kind_of(part)
    delta = {"likely": found.get("bound_delta"), "sure": np.zeros_like(found["regret"])}.get(kind)
    shares = share_of_bound(bounded(found), found["bound"], delta)
    return np.where((found["valid"] == 1).all(1), shares, np.nan)
