"""A round's move, and the games that score it. A game that one family plays is in its file."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import jax
from jax import Array

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import Assumptions
from olearn_jax._core.context import Context, combined, size_of
from olearn_jax._core.logspace import mix_loss, safe_log, weighted_mean
from olearn_jax._core.module import PyTree, Record, Scalar, field, fields, unchecked_replace
from olearn_jax._core.parameters import Parameters
from olearn_jax._core.score import Score, Sum, above_least, dot_score, paid_score, regret_to_experts
from olearn_jax._core.truth import Truth
from olearn_jax.losses import Mix
from olearn_jax.losses._base import ModelLoss
from olearn_jax.sets import ConvexSet, Simplex

State = TypeVar("State")
_MIX = Mix()
BEST_ARM_OF_CONTEXT = "best arm of each context"


class Move(Record, Generic[State]):
    """What a learner decided in one round. It is made once, then scored and learnt from.

    Attributes:
        state: The learner's state when it moved.
        context: What it knew.
        weights: The weights, or the point, behind the action.
        action: What it played.
        inner: For a reduction, the inner learner's move.
        own: What else the learner's own game or update reads.
        exact_log_weights: ln of the weights up to a constant, if they may underflow.
        log_action: Likewise ln of an action of probabilities.
        paid: The dot loss of the move, if a reduction has it, as in `Context.paid`.
        is_late: Whether its outcome is learnt after other moves were made.
    """

    state: State
    context: Context
    weights: Array
    action: Array
    inner: PyTree = None
    own: PyTree = field(default=None, kw_only=True)
    exact_log_weights: Array | None = field(default=None, kw_only=True)
    log_action: Array | None = field(default=None, kw_only=True)
    paid: Array | None = field(default=None, kw_only=True)
    is_late: bool = field(default=False, static=True, kw_only=True)

    @property
    def log_weights(self) -> Array:
        """ln of the weights, up to a constant. It is exact where they underflow."""
        return safe_log(self.weights) if self.exact_log_weights is None else self.exact_log_weights

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed. New weights or a new action drop their logarithms."""
        logarithms = {"exact_log_weights": "weights", "log_action": "action"}
        stale = {name: None for name, of in logarithms.items() if of in changes}
        return unchecked_replace(self, **stale | changes)

    def with_weights(self, weights: Array, log_weights: Array | None = None) -> Self:
        """The move that plays these weights, and has them as its action."""
        return self.replace(weights=weights, action=weights, exact_log_weights=log_weights)

    def playing(self, other: "Move") -> Self:
        """This move with the weights and the action of another."""
        names = "weights", "action", "exact_log_weights", "log_action"
        return self.replace(**{name: getattr(other, name) for name in names})

    def late(self) -> Self:
        """This move and those inside it, for an outcome that is learnt in a later round."""
        inner, own = jax.tree.map(
            lambda part: part.late() if isinstance(part, Move) else part,
            (self.inner, self.own),
            is_leaf=lambda part: isinstance(part, Move),
        )
        return self.replace(inner=inner, own=own, is_late=True)


class Game(Record):
    """What a learner pays, what it is told, and what its regret is measured against.

    This class is the game of weights on experts under the dot loss. Its fields say what a fixed
    point would pay, which is all that a comparator from `ol.comparators` needs to know.

    Attributes:
        loss: The loss of an action on an outcome. None is the dot loss.
        domain: The convex set that points come from. None is the simplex over the experts.
        covers_mixtures: Whether the learner's bound holds against every point of the domain,
            and not only against single experts.
        covers_points: False if the bound is against other rivals than experts or points, such as
            the members of a pool.
        is_surrogate: Whether the theorem is about the learner's own `regret`, and reaches a fixed
            comparator only because regret against that is no larger.
        why_no_comparator: If the game allows no `comparator=`, the message that says so.
    """

    loss: Callable[[Array, Array], Array] | None = None
    domain: ConvexSet | None = None
    covers_mixtures: bool = field(default=True, static=True)
    covers_points: bool = field(default=True, static=True, kw_only=True)
    is_surrogate: bool = field(default=True, static=True)
    why_no_comparator: str | None = field(default=None, static=True)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        names = {"score", "regret", "pays_dot_or_mix"}
        writer = next(x for x in cls.__mro__ if names & vars(x).keys())
        if "pays_dot_or_mix" not in vars(writer):
            cls.pays_dot_or_mix = False  # type: ignore[assignment, method-assign]

    def score(self, move: Move, outcome: Array, /) -> Score:
        """The `Score` of a round."""
        return dot_score(move.action, outcome)

    def regret(self, totals: Sum) -> tuple[Array, Array | None]:
        """The regret, and that against each expert if there are experts.

        `totals.value` is the sum of the rounds' scores.
        """
        return regret_to_experts(totals)

    def best_point(self, totals: Sum) -> Array | None:
        """The point of a convex set that `regret` is against, if a bound may be taken there."""
        return None

    def loss_of(self, point: Array, outcome: Array, context: Context) -> Array:
        """What a fixed point pays in one round."""
        return (self.loss or weighted_mean)(combined(point, context), outcome)

    def size_of(self, outcome: Array, context: Context) -> int:
        """The size for `init` that a round implies."""
        return size_of(outcome, context)

    @property
    def point_set(self) -> ConvexSet:
        """The `domain` or, on experts, the simplex."""
        return self.domain or Simplex()

    @property
    def params(self) -> Parameters | None:
        """If the points stand for a model's parameters, the map between the two."""
        return self.loss.params if isinstance(self.loss, ModelLoss) else None

    def structured(self, point: Array) -> PyTree:
        """A point as users see it: for a model, its parameters there."""
        return point if self.params is None else self.params.at(point)

    def covers(self, point: Array) -> Assumptions:
        """What a bound against the best fixed expert or point needs, to hold against this one."""
        return {
            Assumption.OWN_DOMAIN: self.point_set.contains(point),
            Assumption.EXPERTS_ONLY: self.covers_mixtures or (point != 0).sum() == 1,
        }

    def assumes(self, outcome: Array, context: Context, truth: Truth, /) -> Assumptions:
        """What a theorem needs of a round, and a learner with partial feedback cannot check."""
        return {}

    @property
    def outcomes(self) -> str:
        """What an outcome is: the experts' "losses", a "gradient", or a loss's "outcome"."""
        return "losses"

    @property
    def comparator(self) -> str:
        """The name of what `regret` is measured against."""
        return "best expert"

    @property
    def samples(self) -> bool:
        """Whether the action is drawn from the weights."""
        return False

    @property
    def is_partial(self) -> bool:
        """Whether the learner is told only a part of the outcome, as a bandit is."""
        return False

    @property
    def needs_distribution(self) -> bool:
        """Whether a learner's weights must be checked to be a distribution."""
        return self.outcomes == "losses" and self.pays_dot_or_mix and not self.is_partial

    @property
    def curvature(self) -> tuple[str, Scalar] | None:
        """The "strong convexity" or "exp-concavity" that `regret` assumes, and its constant."""
        return None

    @property
    def pays_dot_or_mix(self) -> bool:
        """Whether a move pays its dot or mix loss, as the proofs of reductions take it to.

        A class that overrides `score` or `regret` does not inherit this.
        """
        return True

    @classmethod
    def like(cls, game: "Game", **changes: Any) -> Self:
        """A game of this class in which a comparator pays what it pays in another."""
        return cls(**{x.name: getattr(game, x.name) for x in fields(Game())} | changes)


class MixGame(Game):
    """Weights on experts under the mix loss, -(1/eta) ln sum_k w_k exp(-eta l_k)."""

    eta: Scalar = field(kw_only=True)

    pays_dot_or_mix = True

    @classmethod
    def at(cls, eta: Scalar) -> Self:
        return cls(unchecked_replace(_MIX, eta=eta), covers_mixtures=False, eta=eta)

    def score(self, move: Move, losses: Array, /) -> Score:
        return mix_score(move.log_weights, losses, self.eta)


def mix_score(log_weights: Array, losses: Array, eta: Scalar) -> Score:
    least, excess = above_least(losses)
    score = paid_score(mix_loss(log_weights, excess, eta), excess)
    return score._replace(loss=least + score.loss)
