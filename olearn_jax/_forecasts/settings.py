"""The settings of a call: checked, described for a saved run, and turned into rules."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from olearn_jax._core.ranges import require_count
from olearn_jax._core.storage import describe
from olearn_jax._core.tracing import holds_users_code
from olearn_jax._engine.checks import SEEDS
from olearn_jax._engine.labels import matched_by_label
from olearn_jax._engine.saving import require_same
from olearn_jax._forecasts.bias import Debiased
from olearn_jax._forecasts.forecaster import Forecaster, forecaster
from olearn_jax._forecasts.probabilities import LossFunction, is_on_probabilities
from olearn_jax._forecasts.saved_run import EARLIER
from olearn_jax._forecasts.scores import losses_of
from olearn_jax._forecasts.steps import Rule
from olearn_jax._protocol.learner import Learner

_LOSS_VALUES = "values of the loss"
# Forecasts and outcomes on either side of each other, and of several sizes.
_PAIRS = np.array([(0.3, 1), (0.8, 0), (-3, -1), (2, 7), (40, 25), (1e3, 3e4), (5e6, 2e6)])


@dataclasses.dataclass
class Settings:
    learner: Learner | None
    loss: LossFunction | Mapping[Hashable, LossFunction] | None
    gradient: bool
    bias: bool
    bounds: Sequence[float | None] | None
    seed: int
    revisable: int
    check_gap_marks: bool

    def __post_init__(self) -> None:
        for name in "gradient", "bias":
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        own = self.learner if isinstance(self.learner, Learner) else None
        loss = own.game.loss if own is not None and own.feedback == "outcome" else self.loss
        self.is_on_probabilities = is_on_probabilities(loss)
        if self.is_on_probabilities and (self.bias or self.bounds is not None):
            raise ValueError("bias and bounds are for numbers, and this loss is for probabilities")
        self.limits = (-np.inf, np.inf) if self.bounds is None else _as_limits(self.bounds)
        self.revisable = require_count("revisable", self.revisable, "[0, 1000000000]")
        self.seed = require_count("seed", self.seed, SEEDS)

    def forecasters(self, experts: list[str], rescales_pools: bool) -> dict[str | None, Forecaster]:
        """By the name of the series, or under None if all share one."""
        learner = self.learner
        ordered = matched_by_label(learner, experts) if isinstance(learner, Learner) else learner
        each = self.loss.items() if isinstance(self.loss, Mapping) else ()
        losses: dict = {str(name): loss for name, loss in each} or {None: self.loss}
        found = {
            name: Forecaster(forecaster(ordered, loss, self.gradient, rescales_pools))
            for name, loss in losses.items()
        }
        if len({jax.tree.structure(one) for one in found.values()}) > 1:
            raise ValueError("the losses of a batch may differ only in their numbers, such as tau")
        if any(is_on_probabilities(loss) for _, loss in each):
            raise ValueError("give one loss for all the classes, and not a dict")
        return found

    def rules(self, forecasters: dict, series: Sequence[str]) -> Rule | list[Rule]:
        """One for all series, or one for each. A series that is absent borrows another's loss."""
        rules = {name: Debiased(x) if self.bias else x for name, x in forecasters.items()}
        return rules.get(None) or [rules.get(name, next(iter(rules.values()))) for name in series]

    def described(self, forecasters: dict) -> dict[str, object]:
        losses = {name: describe(x.loss) for name, x in forecasters.items()}
        values = {  # A user's loss may be edited, or be another lambda, and keep its name.
            name: [f"{v + 0.0:.6g}" for v in losses_of(x.loss, _PAIRS[:, :1], _PAIRS[:, 1]).flat]
            for name, x in forecasters.items()
            if holds_users_code(x.loss) and not is_on_probabilities(x.loss)
        }
        return {
            "learner": "default" if self.learner is None else describe(self.learner),
            "loss": losses.get(None, {"by series": losses}),
            "gradient": self.gradient,
            "bias": self.bias,
            "seed": self.seed,
        } | ({_LOSS_VALUES: values.get(None, {"by series": values})} if values else {})


def agreed(saved: dict[str, Any], given: dict[str, Any], series: Sequence[str]) -> dict[str, Any]:
    """The settings of a continued run. Of those that go by series, absent series keep theirs."""
    saved = {name: x for name, x in given.items() if name == _LOSS_VALUES} | saved
    merged = dict(saved)
    for name, value in given.items():
        pair = saved[name], value
        old, new = (x.get("by series") if isinstance(x, dict) else None for x in pair)
        if old is None and new is None:
            require_same(EARLIER, name, *pair)
            continue
        for one in (x for x in series if old is None or x in old):
            before = old[one] if old else saved[name]
            require_same(EARLIER, name, before, new[one] if new else value)
        if old is not None:
            merged[name] = {"by series": (new or dict.fromkeys(series, value)) | old}
    return merged


def _as_limits(bounds: Any) -> tuple[float, float]:
    try:
        low, high = bounds
        low, high = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    except (TypeError, ValueError):
        raise TypeError(f"bounds must be (low, high), such as (0, None), not {bounds!r}") from None
    if not low < high:
        raise ValueError(f"bounds needs low < high, not {low:g} and {high:g}")
    return low, high
