"""The true regret of one game, which is solved only when it is read."""

import contextlib
import weakref

import jax
import numpy as np
from jax import Array

from olearn_jax._core.context import inputs
from olearn_jax._core.module import PyTree, unchecked_replace
from olearn_jax._core.parameters import Parameters
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import holds_users_code, one_call, option, trace
from olearn_jax._engine import comparing, precision
from olearn_jax._engine.devices import round_shapes
from olearn_jax._engine.measure import UNSOLVABLE, Measure, cannot_be_had
from olearn_jax._engine.result import Regrets, Result
from olearn_jax._engine.review import Review, Setup
from olearn_jax.losses import Custom
from olearn_jax.losses._base import ModelLoss

_copies: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


class Deferred:
    """Gives a `Result` the attributes that it lacks, or the reason why they cannot be had.

    By the time of reading, the caller may have edited an array or what a function reads. So arrays
    are copied, a user's loss is traced, and what needs any other code of theirs is solved at once.
    """

    def __init__(
        self, setup: Setup, measure: Measure, played: Result, names: tuple, in_numpy: bool
    ) -> None:
        learner, adversary = jax.tree.map(_snapshot, setup[:2])
        self._game = setup._replace(learner=learner, adversary=adversary), measure, played
        self._parts, self._found = {*map(_part_of, names)}, dict[str, Regrets | Array | str]()
        self._has_64_bits, self._in_numpy = option("enable_x64"), in_numpy
        self._is_traced = not is_concrete(played.loss)
        if self._is_traced:
            return
        game, is_replayed = learner.game, measure.needs_play(adversary) or "awake" in learner.reads
        if is_replayed or type(_function_in(game.loss)) is not Custom:
            read: object = learner if is_replayed else (game.loss, game.domain)
        else:
            read = game.domain
            try:
                self._game = _with_traced_loss(self._game[0]), measure, played
            except UNSOLVABLE as error:
                self._found = dict.fromkeys(self._parts, str(error))
        if holds_users_code((read, adversary)):
            self._settle()

    def read(self, name: str) -> PyTree:
        if isinstance(found := self._part(_part_of(name)), str):
            raise ValueError(cannot_be_had(found))
        return found if name == "expert_regret" else getattr(found, name)

    def __getstate__(self) -> dict[str, object]:
        """The answers travel, and not the table or the code that they come from."""
        self._settle()
        return {"_found": self._found, "_parts": self._parts}

    def _settle(self) -> None:
        for part in self._parts:
            self._part(part)

    def _part(self, part: str) -> Regrets | Array | str:
        if part not in self._found:
            outside = contextlib.nullcontext() if self._is_traced else jax.core.eval_context()
            with outside, jax.enable_x64(self._has_64_bits), one_call():
                try:
                    found: Regrets | Array | str = self._solved(part)
                except UNSOLVABLE as error:
                    found = str(error)
            self._found[part] = precision.in_numpy(found) if self._in_numpy else found
        return self._found[part]

    def _solved(self, part: str) -> Regrets | Array:
        (learner, adversary, _, rounds, dtype, _), measure, _ = self._game
        if part == "regrets":
            comparing.require_attainable(measure, learner, adversary, rounds, dtype)
            return Review(*self._game).regrets(measure.solved)[0]
        comparing.require_experts(learner)
        return Review(*self._game).expert_regret()


def _part_of(name: str) -> str:
    """The regret against the experts needs no best point."""
    return "experts" if name == "expert_regret" else "regrets"


def _with_traced_loss(setup: Setup) -> Setup:
    """The learner's function is replaced by what it computes now, in the solver's precision."""
    (outcome, context), loss = round_shapes(setup.adversary, setup.dtype), setup.learner.game.loss
    size = setup.adversary.size or setup.learner.game.size_of(outcome, context)
    action = (size,) if (values := inputs(context)) is None else values.shape[1:]
    with jax.enable_x64(True):
        shapes = jax.ShapeDtypeStruct(action, np.float64), jax.tree.map(_widened, outcome)
        traced = trace(_paid, loss, *shapes).jaxpr
    constants = jax.tree.map(_snapshot, traced.consts)

    def as_traced(*given: Array) -> Array:
        return jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves((loss, given)))[0]

    def swapped(part: object) -> object:
        if isinstance(part, Parameters):  # The trace takes the vector, and holds the start.
            return Parameters.of(np.zeros(part.size))
        return unchecked_replace(part, fn=as_traced) if part is _function_in(loss) else part

    def is_part(part: object) -> bool:
        return isinstance(part, Custom | Parameters)

    return setup._replace(learner=jax.tree.map(swapped, setup.learner, is_leaf=is_part))


def _function_in(loss: object) -> object:
    return loss.loss if isinstance(loss, ModelLoss) else loss


def _widened(like: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(like.shape, np.float64) if like.dtype.kind == "f" else like


def _paid(loss: Custom, action: Array, outcome: Array) -> Array:
    return loss(action, outcome)


def _snapshot(leaf: object) -> object:
    """Results of one table share one copy of it."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    copy = _copies.get(id(leaf))
    if copy is None or copy.dtype != leaf.dtype or not np.array_equal(_bits(copy), _bits(leaf)):
        copy = _copies[id(leaf)] = leaf.copy()
    return copy


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{min(array.itemsize, 8)}")
