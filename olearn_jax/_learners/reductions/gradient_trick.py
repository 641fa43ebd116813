"""The gradient trick."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.context import Context, combined, inputs
from olearn_jax._core.parameters import Parameters
from olearn_jax._core.proofs import OnlyProof
from olearn_jax._core.tracing import compiled
from olearn_jax._learners.reductions.base import InnerGame, Nested
from olearn_jax._learners.reductions.curvature_probes import ends_of_rays, extreme_actions, probe
from olearn_jax._learners.reductions.with_loss import HoldsLoss, if_anyone, nan_if_any_nan
from olearn_jax._protocol import Assumption, Bound, Game, Move, PyTree, Score, field
from olearn_jax._protocol.rounds import as_averaging
from olearn_jax.losses import Loss
from olearn_jax.losses._base import ModelLoss
from olearn_jax.sets import Simplex


class Probes(NamedTuple):
    """How many rounds were tested, and the sums of their margins, which must not be negative."""

    probed: Array
    convex_margin: Array
    curved_margin: Array


class GradientTrick(HoldsLoss):
    """Feeds the inner learner the gradient, by `jax.grad`, of a convex loss at its own weights.

    Then sum_t f_t(w_t) - f_t(u) <= sum_t g_t.(w_t - u), so the inner bound holds against every
    fixed mixture u, or every point of a convex learner's domain. `regret` is the left-hand side,
    and `surrogate_regret` the right. The price is the loss's curvature: Hedge's bound is of order
    sqrt(T) even for a mixable loss.

    With `Context(advice=...)` or `Context(features=...)` the action is the weighted sum of these,
    and f_t(w) = L(action, outcome). With neither, the action is w itself, as in a portfolio.

    In every round it tests, at some other points, the convexity of a loss that nobody has vouched
    for, and the curvature that `StronglyConvexDescent` or `OnlineNewtonStep` assumes. If that
    fails, the bound is not valid. A loss that is found not to be convex has no `regret`, since its
    best point cannot be found.

    With `params` the action is a model's parameters: the start plus the inner learner's point, in
    the start's structure. So the domain is centred on the start. A model's loss is tested for
    convexity only when its best point is solved, and until then its bound is not valid, unless you
    vouch for the loss. A loss that is not convex plays, and has neither `regret` nor a valid bound.

    Args:
        learner: An expert learner, or a learner on a convex set.
        loss: A loss from `ol.losses`, or a convex function of (action, outcome). The outcome may
            be a pytree.
        params: The start, as any pytree, such as a Flax or an Equinox model. Its arrays of floats
            are learnt, and so are Python floats outside a callable model. Other leaves stay fixed.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.GradientTrick(ol.AdaHedge(), ol.losses.Square())
        >>> adversary = ol.adversaries.NoisyAdvice(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.2f}, bound {result.bound.value:.2f}")
        regret 0.36, bound 3.01

    References:
        - Cesa-Bianchi and Lugosi (2006). Prediction, Learning, and Games.
          <https://doi.org/10.1017/CBO9780511546921>
        - Zinkevich (2003). Online Convex Programming and Generalized Infinitesimal Gradient Ascent.
          <https://dl.acm.org/doi/10.5555/3041838.3041955>
    """

    loss: Loss
    params: PyTree = field(default=None, kw_only=True)

    lifts_every_bound = True
    _inner_takes = "losses", "gradient"

    def __post_init__(self) -> None:
        if not isinstance(self.params, Parameters | None):
            vars(self)["params"] = Parameters.of(self.params)
        super().__post_init__()

    def check(self) -> None:
        super().check()
        if self.params is not None and self.learner.feedback != "gradient":
            raise TypeError(
                "params= needs a learner on a convex set, such as ol.AdaGrad(ol.sets.Ball(10)), "
                f"not {type(self.learner).__name__}"
            )

    @property
    def _loss_of_points(self) -> Loss | ModelLoss:
        return self.loss if self.params is None else ModelLoss(self.loss, self.params)

    def act(self, move: Move) -> Move:
        if self.params is not None and inputs(move.context) is not None:
            raise ValueError(
                "a model's loss finds its inputs in the outcome, and takes no advice or features: "
                "give ol.adversaries.Dataset((X, y))"
            )
        if move.context.advice is None:
            return move.replace(action=combined(move.weights, move.context))
        return super().act(move)

    def init_own(self, size: int, key: Array | None) -> OnlyProof[Probes | None]:
        if self.params is not None and size != self.params.size:
            raise ValueError(f"the size must be {self.params.size}, that of params=, not {size}")
        probes_convexity = self.params is None and not self.loss._is_known_convex
        if probes_convexity or self.inner_learner().game.curvature is not None:
            return OnlyProof(Probes(jnp.uint32(0), jnp.zeros(()), jnp.zeros(())))
        return OnlyProof(None)

    def translate(self, own: OnlyProof, move: Move, outcome: Array, /) -> tuple[Array, OnlyProof]:
        _, gradient = _loss_and_gradient(self._loss_of_points, move, outcome)
        if own.proof:
            own = OnlyProof(self._probed(own.proof, *lax.stop_gradient((move, outcome, gradient))))
        return gradient, own

    def lift_bound(self, own: OnlyProof, bound: Bound) -> Bound:
        _, convex, curved = own.proof or (0, 0, 0)
        holds = {Assumption.ABOVE_TANGENTS: convex >= 0, Assumption.CURVED: curved >= 0}
        if self.params is None:
            holds[Assumption.ABOVE_TANGENTS] &= self.loss.convex
        else:
            holds[Assumption.CONVEX] = self.loss._is_known_convex and self.loss.convex
        return bound.provided(holds)

    def average(self, state: Nested) -> PyTree:
        """The average point of the `OnlineToBatch` that it wraps, or a model's parameters there."""
        return self.game.structured(as_averaging(self.learner).average(state.inner))

    def excess_bound(self, state: Nested, point: PyTree = None) -> Bound:
        """That learner's bound on the excess loss of its average, if the loss is convex."""
        if point is not None and self.params is not None:
            point = self.params.point_of(point)
        bound = as_averaging(self.learner).excess_bound(state.inner, point)
        return self.lift_bound(state.own, bound)

    def _probed(self, own: Probes, move: Move, outcome: Array, gradient: Array) -> Probes:
        game = lax.stop_gradient(self.inner_learner()).game
        domain, loss = game.point_set, lax.stop_gradient(self._loss_of_points)
        is_strong = game.curvature is not None and game.curvature[0] == "strong convexity"
        features = move.context.features
        if features is not None and move.action.ndim == 0 and not is_strong:
            point, loss_of = move.action[None], lambda action: loss(action[0], outcome)
            gradient = jax.grad(loss_of)(point)
            ends = extreme_actions(move.weights, features, domain)
        else:
            point, loss_of = move.weights, _loss_of(loss, move, outcome)
            ends = ends_of_rays(point, gradient, domain, own.probed)
        convex, curved = probe(loss_of, point, gradient, ends, game.curvature)
        # A function of fewer numbers than the domain has dimensions is flat in some direction.
        is_flat = move.action.size < move.weights.size - isinstance(domain, Simplex)
        if is_flat and is_strong:
            curved = jnp.full_like(curved, -jnp.inf)
        convex = jnp.where(self.loss._is_known_convex, 0, convex)
        convex, curved = (if_anyone(move, x, 0) for x in (convex, curved))
        return Probes(own.probed + 1, own.convex_margin + convex, own.curved_margin + curved)

    @property
    def reads(self) -> tuple[str, ...]:
        return ("advice", "features", *self.learner.reads)

    @property
    def game(self) -> Game:
        inner = self.inner_learner().game
        return LinearisedGame.like(inner, loss=self._loss_of_points, reduction=self)


class LinearisedGame(InnerGame):
    """The learner pays the convex loss, and its regret is the inner game's on the gradients."""

    loss: Loss | ModelLoss = field()

    outcomes = "outcome"

    def score(self, move: Move, outcome: Array, /) -> Score:
        loss, gradient = _loss_and_gradient(self.loss, move, outcome)
        linear = super().score(move.replace(action=move.weights), gradient)
        return linear._replace(loss=jnp.where(jnp.isnan(linear.loss), jnp.nan, loss))

    def size_of(self, outcome: PyTree, context: Context) -> int:
        return super().size_of(outcome, context) if self.params is None else self.params.size

    @property
    def comparator(self) -> str:
        is_on_experts = self.inner.outcomes == "losses"
        return f"{'best mixture' if is_on_experts else self.inner.comparator} (linearised)"


def _without_sleepers(move: Move, outcome: Array) -> Array:
    awake, is_by_expert = move.context.awake, getattr(outcome, "shape", None) == move.weights.shape
    is_gapped = move.context.advice is None and awake is not None and is_by_expert
    return jnp.where(awake == 0, 0, outcome) if is_gapped else outcome


def _loss_of(loss: Loss | ModelLoss, move: Move, outcome: Array) -> Callable[[Array], Array]:
    """The round's loss as a function of the weights."""
    return lambda weights: loss(combined(weights, move.context), _without_sleepers(move, outcome))


@compiled
def _of_model(loss: ModelLoss, point: Array, outcome: PyTree) -> tuple[Array, Array]:
    value, pull_back = jax.vjp(lambda x: loss(x, outcome).astype(x.dtype), point)
    return value, pull_back(jnp.where(jnp.isfinite(value), jnp.ones_like(value), jnp.nan))[0]


def _loss_and_gradient(loss: Loss | ModelLoss, move: Move, outcome: PyTree) -> tuple[Array, Array]:
    """The score and the update both ask for these, and share one trace."""
    if isinstance(loss, ModelLoss):
        return _of_model(loss, move.weights, outcome)
    return _of_weights(loss, Move((), move.context, move.weights, move.weights), outcome)


@compiled
def _of_weights(loss: Loss, move: Move, outcome: PyTree) -> tuple[Array, Array]:
    value, pull_back = jax.vjp(_loss_of(loss, move, outcome), move.weights)
    value = if_anyone(move, value, 0)
    (gradient,) = pull_back(jnp.where(jnp.isfinite(value), jnp.ones_like(value), jnp.nan))
    data = _without_sleepers(move, outcome), inputs(move.context)
    return value, nan_if_any_nan(gradient, *jax.tree.leaves(data))
