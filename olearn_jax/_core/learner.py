"""The learner protocol."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Bound, Movement
from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.guards import GUARDS
from olearn_jax._core.logspace import mix_loss, safe_log
from olearn_jax._core.module import Module, Scalar
from olearn_jax._core.score import (
    Game,
    Score,
    Sum,
    above_least,
    dot_score,
    paid_score,
    regret_to_experts,
)


class Learner(Module):
    """An online learner: a frozen pytree of settings, with pure methods over a state pytree.

    A subclass declares its settings as dataclass fields and writes `init`, `predict` and `update`,
    and `bound` if it has a theorem. It may leave out the `context` argument. Unless it overrides
    more, it plays weights on experts and pays their dot product with the losses. One that changes
    another learner's rule does not inherit its bound.

    `init`, `predict` and `update` are wrapped with checks of their arguments, and the last two
    are compiled; step through them under `jax.disable_jit()`.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = set(vars(cls))
        # A subclass that changes a rule must not inherit its parent's shortcuts for that rule.
        if "update" in own and "additive" not in own:
            cls.additive = False  # type: ignore[method-assign, assignment]
        if "predict" in own and "log_weights" not in own and cls.weights is Learner.weights:
            cls.log_weights = Learner.log_weights  # type: ignore[method-assign]
        # Nor may a user's variant of a rule inherit that rule's theorem.
        changed = [
            x for x in own & GUARDS.keys() if getattr(super(cls, cls), x) is not getattr(Learner, x)
        ]
        if changed and not cls.__module__.startswith("olearn_jax."):
            for name in {"bound", "tracking_bound"} - own:
                setattr(cls, name, getattr(Learner, name))
        for name in own & GUARDS.keys():
            setattr(cls, name, GUARDS[name](vars(cls)[name]))

    def init(self, size: int, key: Array | None = None) -> Any:
        """The state before round 1, for `size` experts or dimensions. Sampling needs a key."""
        raise NotImplementedError(f"{type(self).__name__} must define init(size, key=None)")

    def predict(self, state: Any, context: Context = EMPTY) -> Array:
        """The action for the coming round."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(state)")

    def update(self, state: Any, outcome: Array, /, context: Context = EMPTY) -> Any:
        """The state after a round."""
        raise NotImplementedError(f"{type(self).__name__} must define update(state, losses)")

    def bound(self, state: Any) -> Bound:
        """The guarantee for the rounds so far."""
        return NO_THEOREM

    def tracking_bound(self, state: Any, movement: Movement) -> Bound:
        """The guarantee against a comparator with `movement.switches` and `.path_length`."""
        return NO_THEOREM

    def weights(self, state: Any, context: Context = EMPTY) -> Array:
        """The weights, or the point, behind the action: all that an adversary may see."""
        return self.predict(state, context)

    def log_weights(self, state: Any, context: Context = EMPTY) -> Array:
        """ln of the weights, up to a constant. Override it where weights can underflow."""
        return safe_log(self.weights(state, context))

    @property
    def reads(self) -> tuple[str, ...]:
        """Which of a context's advice, awake, hint and features it uses. The rest are refused."""
        return ()

    @property
    def feedback(self) -> str:
        """What `update` takes: the experts' "losses", a "gradient", or a loss's "outcome"."""
        return "losses"

    @property
    def assumes_unit_losses(self) -> bool:
        """Whether its rule needs losses in [0, 1]."""
        return False

    @property
    def comparator(self) -> str:
        """The name of what `regret` is measured against."""
        return "best expert"

    @property
    def mix_rate(self) -> Scalar | None:
        """The rate of the mix loss, if that is what the learner pays."""
        return None

    def score(self, state: Any, outcome: Array, /, context: Context = EMPTY) -> Score:
        """The accounts of a round that is played from this state."""
        if self.mix_rate is None:
            return dot_score(self.predict(state, context), outcome)
        least, excess = above_least(outcome)
        score = paid_score(
            mix_loss(self.log_weights(state, context), excess, self.mix_rate), excess
        )
        return score._replace(loss=least + score.loss)

    def regret(self, totals: Sum) -> tuple[Array, Array | None]:
        """The regret, and that against each expert if there are experts, from summed scores."""
        return regret_to_experts(totals)

    @property
    def game(self) -> Game:
        """What a fixed comparator pays."""
        return Game()

    @property
    def additive(self) -> bool:
        """Whether its state is a running sum, so that it has `states_along`. No engine reads it."""
        return False

    def states_along(self, state: Any, outcomes: Array, /, context: Context = EMPTY) -> Any:
        """For an additive learner: the states before, between and after n rounds, stacked.

        They need be right only up to the first round whose loss is infinite.
        """
        raise NotImplementedError(f"{type(self).__name__} is not additive")

    def admit(self, state: Any, count: int) -> Any:
        """The state with `count` new experts after the old ones. No bound covers that."""
        raise ValueError(f"{type(self).__name__} cannot admit new experts")

    def _suited(self, eta: Scalar | None, span: Scalar | None) -> "Learner":
        """The learner with a loss's rate, or else its span, in place of settings left open."""
        return self


def size_of(outcome: Any, context: Context) -> int:
    """The number of experts or dimensions that a round implies."""
    values = next(x for x in (context.advice, context.features, outcome) if x is not None)
    if not jnp.shape(values):
        raise ValueError(
            "each round must have a loss for each expert, or come with advice or features: "
            "give a table of shape (rounds, experts), or a context"
        )
    return jnp.shape(values)[0]
