"""Reductions that change the domain of a learner on a convex set."""

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.module import walk, with_leaves
from olearn_jax._core.proofs import OnlyProof
from olearn_jax._learners.convex.base import LinearGame, against_points
from olearn_jax._learners.convex.geometry import deflected, first_point, in_each_coordinate, outward
from olearn_jax._learners.convex.tally import empty_sum
from olearn_jax._learners.reductions.base import Nested, Reduction
from olearn_jax._protocol import Bound, Context, Game, Learner, Move, Sum
from olearn_jax.against import Point
from olearn_jax.sets import ConvexSet
from olearn_jax.sets._base import require_set


class OnPoints(Reduction):
    """A reduction whose proof needs the inner learner's regret under the linear loss."""

    def check(self) -> None:
        super().check()
        self._require_feedback("gradient")
        if self.learner.game.curvature is not None or not self.learner.game.pays_dot_or_mix:
            raise TypeError(
                f"{type(self).__name__} needs a learner for linear losses, and "
                f"{type(self.learner).__name__} assumes a curvature or plays a game of its own"
            )


class Projected(OnPoints):
    """Keeps a learner to a convex set, at no cost in its bound.

    If the inner learner proposes z, this plays x = Proj(z). With n the unit vector along z - x, the
    inner learner is told

        g' = g - min(0, g.n) n

    Then |g'| <= |g|, and g.(x - u) <= g'.(z - u) for every u in the set. So the inner learner's
    bound at u holds unchanged.

    Args:
        learner: A learner whose own domain contains this one, such as `ol.sets.Reals()`.
        domain: The convex set.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.Projected(ol.CoinBetting(ol.sets.Reals(), lipschitz=4), ol.sets.Ball(1.0))
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 19, bound 173

    References:
        - Cutkosky and Orabona (2018). Black-Box Reductions for Parameter-free Online Learning in
          Banach Spaces. <https://proceedings.mlr.press/v75/cutkosky18a.html>
    """

    domain: ConvexSet

    def check(self) -> None:
        super().check()
        require_set(self, self.domain)

    def init_own(self, size: int, key: Array | None) -> OnlyProof[Sum]:
        """The sum of the gradients, which says where the best point is."""
        return OnlyProof(empty_sum(size))

    def reweigh(self, own: OnlyProof[Sum], weights: Array, context: Context) -> Array:
        return self.domain.project(weights)

    def translate(
        self, own: OnlyProof[Sum], move: Move, gradient: Array, /
    ) -> tuple[Array, OnlyProof[Sum]]:
        normal = outward(move.inner.weights, self.domain.project(move.inner.weights))
        return deflected(gradient, normal), OnlyProof(own.proof.add(gradient))

    def bound(self, state: Nested, point: Array | None = None) -> Bound:
        if point is not None:
            return self.learner.bound_against(state.inner, Point(point))
        best = self.domain.extreme_point(-state.own.proof.value)
        exists = jnp.isfinite(best).all()
        best = jnp.where(exists, best, first_point(self.domain, best))
        return self.bound(state, best).plus(jnp.where(exists, 0, jnp.inf))

    bound_against = against_points(bound)

    @property
    def game(self) -> Game:
        return LinearGame(domain=self.domain)


class Coordinatewise(OnPoints):
    """Runs a copy of a learner in each of the d coordinates. The regrets and the bounds add up.

    Each copy then adapts to its own coordinate's gradients and comparator, which helps if those
    are sparse or of different sizes. The copies share the learner's `wealth`, if it has one, so
    each gets eps / d. Every coordinate lies in the learner's domain, so the points form a box. For
    another set, put `Projected` outside.

    Args:
        learner: A learner on a convex set, which is run in one dimension.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.Coordinatewise(ol.FreeGrad(ol.sets.Reals()))
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 9.2, bound 27.2

    References:
        - Orabona (2019). A Modern Introduction to Online Learning.
          <https://arxiv.org/abs/1912.13213>
    """

    def check(self) -> None:
        super().check()
        if (size := self.learner.game.point_set._size()) is not None and size != 1:
            raise ValueError(
                f"Coordinatewise runs its learner in one dimension, and that one's domain has "
                f"{size}; use ol.sets.Reals() there, and put ol.Projected(..., domain) outside"
            )

    def inner_learner(self, share: Array | None = None) -> Learner:
        if share is None:
            return self.learner
        wealths = {at: share * x for at, x, _ in walk(self.learner) if at[-1:] == ("wealth",)}
        return with_leaves(self.learner, wealths)

    def init(self, size: int, key: Array | None = None) -> Nested:
        share = jnp.zeros(()) + 1 / size
        keys, copy = None if key is None else jax.random.split(key, size), self.inner_learner(share)
        return Nested(jax.vmap(lambda key: copy.init(1, key), axis_size=size)(keys), share)

    def propose(self, state: Nested, context: Context) -> Move:
        columns = jax.tree.map(lambda x: x[:, None], context)
        inner = jax.vmap(self.inner_learner(state.own).move)(state.inner, columns)
        return Move(state, context, inner.weights[:, 0], inner.action[:, 0], inner)

    def act(self, move: Move) -> Move:
        return move

    def tell(self, state: Nested, move: Move, gradient: Array, /) -> Nested:
        learn = jax.vmap(self.inner_learner(state.own).learn_from)
        return Nested(learn(state.inner, move.inner, gradient[:, None]), state.own)

    def bound(self, state: Nested, point: Array | None = None) -> Bound:
        copy = self.inner_learner(state.own)
        if point is None:
            each = jax.vmap(copy.bound)(state.inner)
        else:
            each = jax.vmap(copy.bound_against)(state.inner, Point(point[:, None]))
        total = each.replace(
            value=jnp.sum(each.value), valid=jnp.all(each.valid), _failed=each._failures.max()
        )
        return total.or_tighter(jnp.sum(each.tightest))

    bound_against = against_points(bound)

    @property
    def game(self) -> Game:
        return LinearGame(domain=in_each_coordinate(self.learner.game.point_set))
