"""The doubling trick."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.bound import Bound, Flag, theorem
from olearn_jax._core.context import size_of
from olearn_jax._core.module import Path, cast_floats, value_at, with_integers_of, with_leaves
from olearn_jax._core.random import as_key, subkey
from olearn_jax._core.sums import in_precision
from olearn_jax._learners.reductions.base import IF_INNER_DOES, Nested, Reduction
from olearn_jax._protocol import Assumption, Learner, Move, Scalar
from olearn_jax._protocol.defaults import fields_for


class Earlier(NamedTuple):
    """The sum of the bounds of the epochs that have ended, and whether all were valid."""

    earlier: Scalar
    was_valid: Flag


class Epoch(NamedTuple):
    horizon: Array
    played: Array
    key_data: Array
    """The key of the next epoch, for a learner that samples."""
    proof: Earlier


class Doubling(Reduction):
    """Restarts a learner in rounds 1, 2, 4, 8, ..., each time tuned for the epoch's length.

    The bound is the sum of the epochs' bounds. Around `Hedge()`, for losses in [0, 1], that is at
    most (2 + sqrt 2) sqrt(T ln K / 2).

    Args:
        learner: A learner with a `horizon` for this to set, such as `ol.Hedge()`, or a reduction
            around one. If it has a horizon already, that is the length of the first epoch.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Doubling(ol.Hedge())
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 23.7, bound 46.5

    References:
        - Cesa-Bianchi and Lugosi (2006). Prediction, Learning, and Games.
          <https://doi.org/10.1017/CBO9780511546921>
    """

    ignores_shifts = IF_INNER_DOES
    passes_on = ("span",)

    def check(self) -> None:
        super().check()
        if not (paths := self._horizons):
            name = type(self.learner).__name__
            raise (ValueError if hasattr(self.learner, "horizon") else TypeError)(
                f"Doubling sets a horizon, which {name} does not take here. If it or a learner "
                "inside it has a horizon, leave out its eta, and declare that horizon as a float"
            )
        if len(paths) > 1 and any(value_at(self.learner, at) is not None for at in paths):
            raise ValueError("Doubling sets several horizons here, so leave them all out")

    def init_own(self, size: int, key: Array | None) -> Epoch:
        following = jnp.zeros(2, jnp.uint32) if key is None else _next_key_data(key)
        zero, proof = jnp.zeros(()), Earlier(jnp.zeros(()), jnp.array(True))
        return Epoch(zero + self._first_horizon, jnp.int32(0), following, proof)

    def inner_learner(self, own: Epoch | None = None) -> Learner:
        horizon = self._first_horizon if own is None else own.horizon
        return with_leaves(self.learner, dict.fromkeys(self._horizons, horizon))

    def tell(self, state: Nested, move: Move, outcome: Array, /) -> Nested:
        epoch = state.own._replace(played=state.own.played + 1)
        going = super().tell(Nested(state.inner, epoch), move, outcome)
        going = cast_floats(going, epoch.horizon.dtype)

        def restarted() -> Nested:
            bound, key = self.bound(going), as_key(epoch.key_data)
            proof = Earlier(bound.value, jnp.asarray(bound.valid))
            after = Epoch(2 * epoch.horizon, 0 * epoch.played, _next_key_data(key), proof)
            fresh = self.inner_learner(after).init(size_of(move.weights, move.context), key)
            return with_integers_of(going, in_precision(Nested(fresh, after), epoch.horizon.dtype))

        return lax.cond(epoch.played == epoch.horizon.astype(jnp.int32), restarted, lambda: going)

    def lift_bound(self, epoch: Epoch, bound: Bound) -> Bound:
        value = epoch.proof.earlier + jnp.where(epoch.played > 0, bound.value, 0)
        return theorem(value, {Assumption.EVERY_EPOCH: epoch.proof.was_valid})

    @property
    def _horizons(self) -> list[Path]:
        return fields_for(self.learner, "horizon")

    @property
    def _first_horizon(self) -> Scalar:
        given = value_at(self.learner, self._horizons[0])
        return 1.0 if given is None else given * 1.0


def _next_key_data(key: Array) -> Array:
    return jax.random.key_data(subkey(as_key(jax.random.key_data(key)[:2])))
