"""An adversary's rounds for one seed."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from olearn_jax._core.context import EMPTY, Context, as_arrays, size_of, with_sleepers
from olearn_jax._core.module import (
    PyTree,
    Record,
    cast_floats,
    field,
    is_stated,
    select,
    with_integers_of,
)
from olearn_jax._core.outcomes import as_outcome
from olearn_jax._core.random import Seed, as_key, round_key_data, split_seed
from olearn_jax._core.tracing import holds_users_code, remembered
from olearn_jax._core.truth import Truth
from olearn_jax._engine.host_randomness import steady_shapes
from olearn_jax._engine.markets import require_portfolio
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries._base import USE_THE_KEY, Adversary

Drawn = tuple[Array, Context]
# No round has these indices, so what is drawn once is independent of the rounds.
_PREPARING, _FIRST_STATE = -1, -2


class Draws(Record):
    """An adversary that is prepared for one seed. It knows the learner only by `marks`.

    `process` is the state of a `Process`. Any other adversary has (), and its rounds can be drawn
    in any order.
    """

    adversary: Adversary
    key_data: Array
    dtype: DTypeLike = field(static=True)
    marks: tuple[str, ...] = field(default=(), static=True)

    @classmethod
    def of(
        cls, adversary: Adversary, seed: Seed, dtype: DTypeLike, marks: tuple[str, ...] = ()
    ) -> "Draws":
        if holds_users_code(adversary):
            remembered(_require_keyed, adversary, dtype=dtype)
        return cls._prepared(adversary, seed, dtype, marks)

    @classmethod
    def _prepared(
        cls, adversary: Adversary, seed: Seed, dtype: DTypeLike, marks: tuple = ()
    ) -> "Draws":
        key_data, _ = split_seed(seed)
        prepared = cast_floats(adversary, dtype).prepare(_key_at(key_data, _PREPARING))
        return cls(prepared, key_data, dtype, marks)

    def first_process(self) -> PyTree:
        state = self.adversary._first_state(_key_at(self.key_data, _FIRST_STATE))
        return cast_floats(state, self.dtype)

    def first_memory(self) -> PyTree:
        return cast_floats(self.adversary.first_memory(), self.dtype)

    def first_round(self) -> Drawn:
        return self.step(jnp.int32(0), self.first_process())[0]

    def step(self, t: Array, process: PyTree) -> tuple[Drawn, PyTree]:
        drawn, after = self.adversary._step(process, t, _key_at(self.key_data, t))
        is_pair = isinstance(drawn, tuple) and isinstance(drawn[-1], Context | None)
        outcome, context = drawn if is_pair else (drawn, EMPTY)
        outcome, context = cast_floats((as_outcome(outcome), as_arrays(context)), self.dtype)
        context = with_sleepers(context, outcome) if "sleepers" in self.marks else context
        if "truth" in self.marks:
            context = context.replace(_truth=cast_floats(self._truth(context), self.dtype))
        return (outcome, context), self._next_process(process, after)

    def block(
        self, first: Array | int, length: int, process: PyTree, count: Array | None = None
    ) -> tuple[Drawn, PyTree]:
        """So many rounds, and the state after `count` of them or after all."""
        indices = first + jnp.arange(length, dtype=jnp.int32)
        if not has_state(process):
            return jax.vmap(lambda t: self.step(t, process)[0])(indices), process

        def step(before: PyTree, t: Array) -> tuple[PyTree, Drawn]:
            drawn, after = self.step(t, before)
            return after if count is None else select(t - first < count, after, before), drawn

        return lax.scan(step, process, indices)[::-1]

    def _truth(self, context: Context) -> Truth:
        adversary = self.adversary
        is_known = is_stated(adversary, "_truth", "draw") and not adversary.reacts
        return adversary._truth(context) if is_known else Truth(reacts=adversary.reacts)

    def _next_process(self, before: PyTree, given: PyTree) -> PyTree:
        after = with_integers_of(before, cast_floats(given, self.dtype))
        old, new = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", (before, after))
        if old != new:
            raise TypeError(
                f"{type(self.adversary).__name__}.step must return a state like that of init, "
                f"which is {old}, not {new}"
            )
        return after


def _require_keyed(adversary: Adversary, dtype: DTypeLike) -> None:
    for reacts in (True, False) if adversary.reacts else (False,):
        try:
            is_frozen = steady_shapes(_opening, adversary, dtype=dtype, reacts=reacts) is None
        except Exception:  # The learner's weights have another shape, or else the game reports it.
            continue
        if is_frozen:
            name = type(adversary).__name__
            raise TypeError(f"{name} draws from NumPy's or Python's generator. {USE_THE_KEY}")
        return


def _opening(adversary: Adversary, dtype: DTypeLike, reacts: bool) -> tuple:
    """It calls every method with which an adversary plays."""
    draws = Draws._prepared(adversary, jnp.uint32(0), dtype)
    (outcome, context), process = draws.step(jnp.int32(0), draws.first_process())
    if not reacts:
        return outcome, context, process
    weights = jnp.zeros(draws.adversary.size or size_of(outcome, context), dtype)
    return draws.adversary.react(outcome, weights, context, draws.first_memory()), context, process


def marks_for(learner: Learner, adversary: Adversary) -> tuple[str, ...]:
    """What to add to a round's context: who is asleep, and the truth about its losses.

    Every loop asks this first, so it refuses a learner that would misread the rounds.
    """
    require_portfolio(learner, adversary)
    has_gaps = adversary._OFFERS_TRUTH and learner.feedback == "losses"
    wanted = {"sleepers": "awake" in learner.reads, "truth": has_gaps or learner.game.is_partial}
    return tuple(name for name, is_wanted in wanted.items() if is_wanted)


def _key_at(key_data: Array, t: Array | int) -> Array:
    return as_key(round_key_data(key_data, jnp.asarray(t, jnp.int32)))


def has_state(process: PyTree) -> bool:
    return bool(jax.tree.leaves(process))


def checksum(process: PyTree) -> Array | None:
    """One number that tells whether two engines have led a process to the same state."""
    numbers = [x for x in jax.tree.leaves(process) if jnp.issubdtype(x.dtype, jnp.number)]
    sizes = (abs(x.astype(float)).sum() for x in numbers)
    return sum(sizes, jnp.zeros(())) if has_state(process) else None
