"""The true regret of one game, which is solved only when it is read."""

import contextlib
import weakref
from typing import Any

import jax
import numpy as np

from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import holds_users_code, one_call, option
from olearn_jax._engine import comparing, precision
from olearn_jax._engine.measure import Measure, cannot_be_had
from olearn_jax._engine.result import Result
from olearn_jax._engine.review import Review, Setup

_copies: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


class Deferred:
    """Gives a `Result` the attributes that it lacks, or the reason why they cannot be had.

    By the time of reading, the caller may have edited an array or what a function reads. So arrays
    are copied, and what needs a user's code is solved at once.
    """

    def __init__(
        self, setup: Setup, measure: Measure, played: Result, names: tuple, in_numpy: bool
    ) -> None:
        learner, adversary = jax.tree.map(_snapshot, setup[:2])
        self._game = setup._replace(learner=learner, adversary=adversary), measure, played
        self._parts, self._found = {*map(_part_of, names)}, dict[str, Any]()
        self._has_64_bits, self._in_numpy = option("enable_x64"), in_numpy
        self._is_traced = not is_concrete(played.loss)
        is_replayed = measure.needs_play(adversary) or "awake" in learner.reads
        read = learner if is_replayed else (learner.game.loss, learner.game.domain), adversary
        if holds_users_code(read) and not self._is_traced:
            self._settle()

    def read(self, name: str) -> Any:
        if isinstance(found := self._part(_part_of(name)), str):
            raise ValueError(cannot_be_had(found))
        return found if name == "expert_regret" else getattr(found, name)

    def __getstate__(self) -> dict[str, Any]:
        """The answers travel, and not the table or the code that they come from."""
        self._settle()
        return {"_found": self._found, "_parts": self._parts}

    def _settle(self) -> None:
        for part in self._parts:
            self._part(part)

    def _part(self, part: str) -> Any:
        if part not in self._found:
            outside = contextlib.nullcontext() if self._is_traced else jax.core.eval_context()
            with outside, jax.enable_x64(self._has_64_bits), one_call():
                try:
                    found = self._solved(part)
                except (ValueError, TypeError, NotImplementedError, MemoryError) as error:
                    found = str(error)
            self._found[part] = precision.in_numpy(found) if self._in_numpy else found
        return self._found[part]

    def _solved(self, part: str) -> Any:
        (learner, adversary, _, rounds, dtype, _), measure, _ = self._game
        if part == "regrets":
            comparing.require_attainable(measure, learner, adversary, rounds, dtype)
            return Review(*self._game).regrets(measure.solved)[0]
        comparing.require_experts(learner)
        return Review(*self._game).expert_regret()


def _part_of(name: str) -> str:
    """The regret against the experts needs no best point."""
    return "experts" if name == "expert_regret" else "regrets"


def _snapshot(leaf: Any) -> Any:
    """Results of one table share one copy of it."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    copy = _copies.get(id(leaf))
    if copy is None or copy.dtype != leaf.dtype or not np.array_equal(_bits(copy), _bits(leaf)):
        copy = _copies[id(leaf)] = leaf.copy()
    return copy


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{min(array.itemsize, 8)}")
