"""The doubling trick."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import Bound, theorem
from olearn_jax._core.context import size_of
from olearn_jax._core.module import Path, cast_floats, select, value_at, with_leaves
from olearn_jax._core.random import as_key, subkey
from olearn_jax._core.tracing import leaves_read
from olearn_jax._learners.reductions.base import Nested, Reduction
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.learner import Learner


class Epoch(NamedTuple):
    horizon: Array
    played: Array
    earlier: Array
    """The sum of the bounds of the epochs that have ended."""
    was_valid: Array
    key_data: Array | None = None
    """For a learner that samples, the key of the next epoch."""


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

    _IGNORES_SHIFTS = property(lambda self: self.learner._IGNORES_SHIFTS)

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
        following = None if key is None or not self._uses_key(size, key) else _next_key_data(key)
        rounds, zero = jnp.zeros((), jnp.int32), jnp.zeros(())
        return Epoch(zero + self._first_horizon, rounds, zero, jnp.array(True), following)

    def _inner(self, own: Epoch | None = None) -> Learner:
        horizon = self._first_horizon if own is None else own.horizon
        return with_leaves(self.learner, dict.fromkeys(self._horizons, horizon))

    def _tell(self, state: Nested, epoch: Epoch, move: Move, outcome: Array) -> Nested:
        epoch = epoch._replace(played=epoch.played + 1)
        going = super()._tell(state, epoch, move, outcome)
        bound = Reduction.bound(self, going)
        key = None if epoch.key_data is None else as_key(epoch.key_data)
        following = None if key is None else _next_key_data(key)
        after = Epoch(2 * epoch.horizon, 0 * epoch.played, bound.value, bound.valid, following)
        fresh = self._inner(after).init(size_of(move.weights, move.context), key)
        restarted = Nested(cast_floats(fresh, epoch.horizon.dtype), after)
        return select(epoch.played == epoch.horizon.astype(jnp.int32), restarted, going)

    def lift_bound(self, epoch: Epoch, bound: Bound) -> Bound:
        value = epoch.earlier + jnp.where(epoch.played > 0, bound.value, 0)
        return theorem(value, {Assumption.EVERY_EPOCH: epoch.was_valid})

    @property
    def _horizons(self) -> list[Path]:
        return self.learner._fields_for("horizon")

    @property
    def _first_horizon(self) -> Any:
        given = value_at(self.learner, self._horizons[0])
        return 1.0 if given is None else given * 1.0

    def _uses_key(self, size: int, key: Array) -> bool:
        return leaves_read(lambda key: self._inner().init(size, key), key)[0]

    def _fields_for(self, source: str) -> list[Path]:
        return super()._fields_for(source) if source == "span" else []


def _next_key_data(key: Array) -> Array:
    return jax.random.key_data(subkey(as_key(jax.random.key_data(key)[:2])))
