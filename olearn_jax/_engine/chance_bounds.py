"""What many runs say about a bound that holds only in the mean, or with some probability."""

from collections.abc import Mapping

import numpy as np

# With fewer runs, their spread says too little about that of their mean.
_FEWEST_RUNS, _STANDARD_ERRORS, _CHANCE = 30, 5, 1e-7


def bounded(runs: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each run, along the last axis, the quantity that its bound is about.

    Against an adversary that reacts, a bound on the mean is about the arm that is best in the mean.
    """
    other = runs.get("pseudo_regret", np.nan)
    if "expert_regret" in runs:
        each = np.nan_to_num(runs["expert_regret"], nan=-np.inf, neginf=-np.inf)
        best = each.mean(-2, keepdims=True).argmax(-1)[..., None]
        other = np.where(np.isnan(other), np.take_along_axis(each, best, -1)[..., 0], other)
    return np.where(runs.get("covers_regret", True), runs["regret"], other)


def share_of_bound(values: np.ndarray, bounds: np.ndarray, delta: np.ndarray | None) -> np.ndarray:
    """The mean over the mean bound or, with a delta, that quantile of the runs' ratios."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if delta is None:
            means = values.mean(-1), bounds.mean(-1)
            return np.where(means[0] == means[1], 1, means[0] / means[1])
        ratios = np.sort(np.where(values == bounds, 1, values / bounds))
    place = np.ceil((1 - np.nan_to_num(delta[..., :1])) * values.shape[-1]).astype(int) - 1
    return np.take_along_axis(ratios, place, -1)[..., 0]


def is_refuted(values: np.ndarray, bounds: np.ndarray, delta: np.ndarray | None) -> np.ndarray:
    """Whether the runs pass the bound by more than chance would explain."""
    from scipy.special import bdtrc

    count = values.shape[-1]
    with np.errstate(invalid="ignore"):
        excess = values.astype(float) - bounds - 1e-4 * abs(bounds)
        if delta is not None:
            return bdtrc((excess > 0).sum(-1) - 1, count, delta[..., 0]) < _CHANCE
        error = excess.std(-1) / count**0.5
        return (count >= _FEWEST_RUNS) & (excess.mean(-1) > _STANDARD_ERRORS * error)
