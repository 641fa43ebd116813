"""Warnings about finished runs: a valid bound that was passed, and a regret that may be too low."""

import warnings
from collections.abc import Callable

import numpy as np

from olearn_jax._core.assumptions import OF_THE_REGRET, Assumption, in_words
from olearn_jax._core.ranges import arrays_for
from olearn_jax._engine.match import loss_rounding, magnitude_of
from olearn_jax._engine.result import Result

# The sums in a float64 state are not compensated, so their error grows with the rounds.
_DRIFT_IN_FLOAT64 = 1e-10


def as_report(result: Result) -> dict:
    """A result by the names of a sweep's report, on the host unless it is traced."""
    bound, totals = result.bound, result._rest.carry.totals
    found = {name: getattr(result, name) for name in ("loss", "regret", "expected_regret")}
    found |= {"bound": bound.value, "tightest_bound": bound._tighter, "valid": bound.valid}
    found |= {"failures": bound._failed, "in_expectation": bound.in_expectation}
    found |= {"bound_delta": bound.delta} if bound.kind == "likely" else {}
    xp = arrays_for((found, totals))
    with np.errstate(invalid="ignore"):
        found |= {"magnitude": magnitude_of(totals, xp), "loss_rounding": loss_rounding(totals, xp)}
    return {name: xp.asarray(x) for name, x in found.items()}


def warn_of_results(
    found: dict[str, np.ndarray], name_of: Callable[[tuple], str], is_own: bool
) -> None:
    """For arrays of one shape, by the names of a sweep's report.

    Args:
        found: The runs' results.
        name_of: From an index into those, the run's name.
        is_own: Whether the regret is the learner's own, and not that against a comparator.
    """
    for index in map(tuple, np.argwhere(found["failures"] & Assumption.FORTUNE * is_own)[:1]):
        raise ValueError(f"{name_of(index)} has no result: {Assumption.FORTUNE.failure}")
    regret, bound = found["regret"], found["tightest_bound"]
    is_sure = found["valid"] & ~found["in_expectation"] & ("bound_delta" not in found)
    with np.errstate(invalid="ignore", over="ignore"):
        eps = max(np.finfo(regret.dtype).eps, _DRIFT_IN_FLOAT64)
        size = found["magnitude"] + (0 if is_own else abs(found["loss"]))
        rounding = eps * (1024 * abs(bound) + 8 * size)
        is_passed = is_sure & (regret > bound + rounding)
    for index in map(tuple, np.argwhere(is_passed)[:1]):
        warnings.warn(
            f"a valid bound is exceeded: {name_of(index)} has regret {regret[index]:.6g}, which is "
            f"{regret[index] - bound[index]:.2g} above its bound. Either its theorem or an "
            "assumption that you vouched for is wrong, or the precision is too low",
            RuntimeWarning,
            stacklevel=5,
        )
    doubts = found["failures"] & OF_THE_REGRET if is_own else 0
    for index in map(tuple, np.argwhere(doubts)[:1]):
        warnings.warn(
            f"the regret that was summed online in {name_of(index)} does not bound the true "
            f"regret. The cause: {in_words(np.asarray(doubts)[index])}",
            RuntimeWarning,
            stacklevel=5,
        )
