"""A round's move, and the games that score it. A game that one family plays is in its file."""

from collections.abc import Callable
from typing import Any, Self

import jax
from jax import Array

from olearn_jax._core.context import Context, combined
from olearn_jax._core.logspace import mix_loss, safe_log, weighted_mean
from olearn_jax._core.module import Record, Scalar, field, fields, unchecked_replace
from olearn_jax._core.score import (
    Score,
    Sum,
    above_least,
    dot_score,
    paid_score,
    regret_to_experts,
)
from olearn_jax.losses import Mix

_MIX = Mix()


class Move(Record):
    """What a learner decided in one round. It is made once, then scored and learnt from.

    Attributes:
        state: The learner's state when it moved.
        context: What it knew.
        weights: The weights, or the point, behind the action.
        action: What it played.
        inner: For a reduction, the inner learner's move.
    """

    state: Any
    context: Context
    weights: Array
    action: Array
    inner: Any = None
    _log_weights: Array | None = None
    _extra: Any = None  # What else the learner's own game or update reads.
    _paid: Array | None = None  # As `Context.paid`.
    _delay: str | None = field(default=None, static=True)  # "possible" or "certain", if any.

    @property
    def log_weights(self) -> Array:
        """ln of the weights, up to a constant. It is exact where they underflow."""
        return safe_log(self.weights) if self._log_weights is None else self._log_weights

    def _with_weights(self, weights: Array, log_weights: Array | None = None) -> "Move":
        return self.replace(weights=weights, action=weights, _log_weights=log_weights)

    def _playing(self, other: "Move") -> "Move":
        """This move with the weights and the action of another."""
        return self._with_weights(other.weights, other._log_weights).replace(action=other.action)

    def _delayed(self, delay: str) -> "Move":
        """This move and those inside it, marked as learnt from in a later round."""

        def mark(part: Any) -> Any:
            return part._delayed(delay) if isinstance(part, Move) else part

        parts = self.inner, self._extra
        inner, extra = jax.tree.map(mark, parts, is_leaf=lambda part: isinstance(part, Move))
        return self.replace(inner=inner, _extra=extra, _delay=delay)

    @property
    def _update_context(self) -> Context:
        """The context that `update` gets."""
        if self._delay is None:
            return self.context.replace(played=None, paid=self._paid)
        return self.context.replace(played=self.state, paid=self._paid, _delay=self._delay)


class Game(Record):
    """What a learner pays, what it is told, and what its regret is measured against.

    This class is the game of weights on experts under the dot loss. Its fields say what a fixed
    point would pay, which is all that a comparator from `ol.comparators` needs to know.

    Attributes:
        loss: The loss of an action on an outcome. None is the dot loss.
        domain: The convex set that points come from. None is the simplex over the experts.
        covers_mixtures: Whether the learner's bound holds against every point of the domain,
            and not only against single experts.
        is_surrogate: Whether the theorem is about the learner's own `regret`, and reaches a fixed
            comparator only because regret against that is no larger.
    """

    loss: Callable[[Array, Array], Array] | None = None
    domain: Any = None
    covers_mixtures: bool = field(default=True, static=True)
    is_surrogate: bool = field(default=True, static=True)
    _why_no_comparator: str | None = field(default=None, static=True)

    def score(self, move: Move, outcome: Array, /) -> Score:
        """The `Score` of a round."""
        return dot_score(move.action, outcome)

    def _feedback(self, move: Move, outcome: Array, /) -> Any:
        """What the learner is told of the outcome. With full information, that is all of it."""
        return outcome

    def _log_action(self, move: Move) -> Array | None:
        """ln of an action of probabilities, if the game knows it even where those underflow."""
        return None

    def _assumes(self, outcome: Array, context: Context, truth: Any, /) -> dict:
        """What a theorem needs of a round, and a learner with partial feedback cannot check."""
        return {}

    def regret(self, totals: Sum) -> tuple[Array, Array | None]:
        """The regret, and that against each expert if there are experts, from summed scores."""
        return regret_to_experts(totals)

    def loss_of(self, point: Array, outcome: Array, context: Context) -> Array:
        """What a fixed point pays in one round."""
        return (self.loss or weighted_mean)(combined(point, context), outcome)

    @property
    def outcomes(self) -> str:
        """What an outcome is: the experts' "losses", a "gradient", or a loss's "outcome"."""
        return "losses"

    @property
    def comparator(self) -> str:
        """The name of what `regret` is measured against."""
        return "best expert"

    @property
    def _samples(self) -> bool:
        """Whether the action is drawn from the weights."""
        return False

    @property
    def _is_partial(self) -> bool:
        """Whether the learner is told only a part of the outcome."""
        return False

    @property
    def _scores_any_weights(self) -> bool:
        """Whether a reduction may put other weights in a move before it is scored."""
        return self.outcomes != "outcome"

    @property
    def _curvature(self) -> tuple[str, Scalar] | None:
        """What `regret` assumes of the losses behind the gradients, beyond convexity."""
        return None

    @property
    def _pays_dot_or_mix(self) -> bool:
        """Whether a bound in this game is about the loss that a reduction's proof takes it for."""
        return type(self).score in (Game.score, MixGame.score)

    @property
    def _needs_distribution(self) -> bool:
        """Whether its regret means nothing for weights that are not probabilities."""
        return self.outcomes == "losses" and self._pays_dot_or_mix

    @classmethod
    def _like(cls, game: "Game", **changes: Any) -> Self:
        """A game of this class in which a comparator pays what it pays in another."""
        return cls(**{x.name: getattr(game, x.name) for x in fields(Game())} | changes)


class MixGame(Game):
    """Weights on experts under the mix loss, -(1/eta) ln sum_k w_k exp(-eta l_k)."""

    eta: Scalar = field(kw_only=True)

    @classmethod
    def at(cls, eta: Scalar) -> Self:
        return cls(unchecked_replace(_MIX, eta=eta), covers_mixtures=False, eta=eta)

    def score(self, move: Move, losses: Array, /) -> Score:
        return mix_score(move.log_weights, losses, self.eta)


def mix_score(log_weights: Array, losses: Array, eta: Scalar) -> Score:
    least, excess = above_least(losses)
    score = paid_score(mix_loss(log_weights, excess, eta), excess)
    return score._replace(loss=least + score.loss)
