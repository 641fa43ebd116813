"""What a learner cannot be given, and the messages that say why."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.context import READERS, Context
from olearn_jax._core.module import Module, PyTree, grids
from olearn_jax._core.tracing import is_tracing
from olearn_jax._core.truth import Truth
from olearn_jax._protocol.inheritance import overrides, states
from olearn_jax.losses import LogWealth
from olearn_jax.losses._base import is_proved

if TYPE_CHECKING:
    from olearn_jax._protocol.learner import Learner

_FOR_BANDITS = {
    "advice": "use ol.bandits.Exp4",
    "awake": "no bandit learner lets arms sleep",
    "hint": "no bandit learner takes one",
    "features": "use ol.bandits.LinUCB, SquareCB or ContextualEpsilonGreedy",
}
_FOR_GAPS = "for assets that come and go, play GradientTrick(Specialists(...), LogWealth())"


def refuse_grids(*modules: object) -> None:
    for path, _, _ in grids(modules):
        raise TypeError(f"{path[-1]} is an ol.grid, which is for ol.sweep; give it one value here")


def refuse_bandit(learner: "Learner", user: str, instead: str) -> None:
    if learner.game.is_partial:
        raise TypeError(
            f"{user} needs a learner that sees all the losses, and {type(learner).__name__} is a "
            f"bandit learner; {instead}"
        )


def require_read(learner: "Learner", context: Context) -> None:
    for name in context.given():
        if name not in learner.reads:
            remedy = _FOR_BANDITS[name] if learner.game.is_partial else READERS[name]
            raise ValueError(f"{type(learner).__name__} cannot use {name}; {remedy}")


def require_late_outcomes(learner: "Learner") -> None:
    if learner.takes_late_outcomes:
        return
    name = type(next(x for x in _from_inside(learner) if not x.takes_late_outcomes)).__name__
    if learner.game.is_partial:
        raise ValueError(f"{name} cannot learn from an outcome that is late")
    raise TypeError(
        f"this outcome arrives late, and {name} does not say that its update allows for that. Set "
        "takes_late_outcomes = True in its class. If update needs the weights, as for regrets, "
        "also give it a last argument `context`, and get them from self.predict(state if "
        "context.played is None else context.played)"
    )


def has_unproved_weights(learner: "Learner") -> bool:
    """Whether its regret needs weights that sum to 1, and its class does not vouch for that."""
    return not states(learner, "sums_to_one") and learner.game.needs_distribution


def unproved_weigher(*learners: "Learner") -> str | None:
    """The name of a class, in or under these, that makes such weights itself."""
    for part in _from_inside(learners):
        makes_weights = overrides(type(part), "predict", "move", "propose", "reweigh")
        if makes_weights and has_unproved_weights(part):
            return type(part).__name__
    return None


def _from_inside(part: object) -> Iterator["Learner"]:
    """The learners inside a learner, and then itself."""
    if isinstance(part, Module | tuple):
        for inner in part if isinstance(part, tuple) else vars(part).values():
            yield from _from_inside(inner)
        if hasattr(type(part), "learn_from"):
            yield part  # type: ignore[misc]


@jax.jit
def has_nan(tree: PyTree) -> Array:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    return functools.reduce(jnp.logical_or, [jnp.isnan(x).any() for x in floats], jnp.array(False))


def refuse_nan(learner: "Learner", state: PyTree, outcome: Array, context: Context) -> None:
    if not is_tracing() and has_nan(state):
        raise ValueError(cause_of_nan(learner, outcome, context))


def cause_of_nan(learner: "Learner", outcome: Array, context: Context) -> str:
    """Why a round left a NaN, as far as its data tells."""
    name = type(learner).__name__
    awake = np.asarray(1 if context.awake is None else context.awake)
    if not ((awake >= 0) & (awake <= 1)).all():
        return "an awake level is not in [0, 1]"
    kind = "loss" if learner.feedback == "losses" else learner.feedback
    data = {kind + jax.tree_util.keystr(at): x for at, x in jax.tree.leaves_with_path(outcome)}
    data |= {field: getattr(context, field) for field in context.given()}
    is_portfolio = isinstance(learner.game.loss, LogWealth)
    for field, values in data.items():
        bad = np.isnan(values) | np.isneginf(values)
        by_expert = field != "outcome" or context.advice is None
        if "awake" in learner.reads and by_expert and bad.ndim:
            asleep = np.isnan(values) if context.awake is None or field == "advice" else False
            bad &= ~(asleep | (awake == 0).reshape(awake.shape + (1,) * (bad.ndim - awake.ndim)))
        if bad.any():
            value = np.asarray(values)[bad].flat[0]
            where = f" at index {np.argwhere(bad)[0, 0]}" if bad.ndim else ""
            may_sleep = field in ("loss", "advice") and "awake" not in learner.reads
            fix = "; if that expert is asleep, use ol.Specialists" if may_sleep else ""
            fix = f"; {_FOR_GAPS}" if is_portfolio and field == "outcome" else fix
            return f"the {field}{where} is {'NaN' + fix if np.isnan(value) else '-inf'}"
    if not learner.game.assumes(outcome, context, Truth()).get(Assumption.BANDIT_RANGE, True):
        low, high = np.min(outcome), np.max(outcome)
        given = f"a loss of {low:g}" if low == high else f"losses from {low:g} to {high:g}"
        return (
            f"{name} cannot take {given}. A bandit's losses must be in [0, 1], or in the range of "
            "ol.Rescaled(learner, low, high)"
        )
    cause = f"{name} reached NaN: the data is outside its loss's domain, or a number overflowed"
    if is_portfolio and (fallen := np.flatnonzero(np.asarray(outcome) == 0)).size:
        cause = f"{name} reached NaN when the price at index {fallen[0]} fell to 0"
    if "advice" in learner.reads and not is_proved(learner.game.loss):
        cause += ", or a probability underflowed, which ol.losses.Log allows for"
    if learner.assumes_unit_losses and not learner.game.is_partial:
        cause = (
            f"{name} reached NaN. Its rule needs losses in [0, 1]: "
            "wrap the expert learner in ol.Rescaled(learner, low, high)"
        )
    if suspect := unproved_weigher(learner):
        return (
            f"{suspect} played weights that are negative or do not sum to 1, which only an "
            f"ol.PointLearner may; or else {cause}"
        )
    return cause
