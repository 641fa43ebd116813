"""From learning in one dimension to learning in many."""

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.module import walk, with_leaves
from olearn_jax._learners.convex.base import LinearGame, against_points
from olearn_jax._learners.reductions.base import Nested
from olearn_jax._learners.reductions.on_points import OnPoints
from olearn_jax._protocol import Bound, Context, Game, Learner, Move
from olearn_jax.against import Point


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
        return LinearGame(domain=self.learner.game.point_set._in_each_coordinate())
