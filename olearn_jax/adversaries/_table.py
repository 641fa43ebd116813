"""Outcomes that are given in advance."""

import dataclasses
import itertools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.grid import Grid
from olearn_jax._core.module import Module, field, unchecked_replace
from olearn_jax._core.random import shuffled
from olearn_jax.adversaries._base import Adversary


class Shuffling(Adversary):
    """Given rows. A subclass has the fields `shuffle` and `_order`, the key of a seed's orders."""

    def prepare(self, key: Array) -> Self:
        if not vars(self)["shuffle"]:
            return self
        return unchecked_replace(self, _order=jax.random.key_data(key))


class Table(Shuffling):
    """A fixed sequence. `run` and `sweep` wrap a bare array or data frame in one.

    Args:
        outcomes: One row for each round: the experts' losses, a gradient, or an outcome.
        advice: The experts' actions, of shape (T, K, ...).
        awake: Their awake levels, of shape (T, K).
        hint: Guesses of their losses, of shape (T, K).
        features: The objects to predict, of shape (T, d); for a bandit, also (T, K, d).
        dimension: The size of the learner's point, if neither the outcomes nor the inputs have it.
        shuffle: Whether each seed plays the rows in another random order.
        rewards: Whether the outcomes and hints are rewards. It then holds each r as the loss 1 - r.
    """

    outcomes: Any
    advice: Array | None = field(default=None, kw_only=True)
    awake: Array | None = field(default=None, within="[0, 1]", array=True, kw_only=True)
    hint: Array | None = field(default=None, kw_only=True)
    features: Array | None = field(default=None, kw_only=True)
    dimension: int | None = field(default=None, within="[1, inf)", static=True, kw_only=True)
    shuffle: bool = field(default=False, static=True, kw_only=True)
    rewards: dataclasses.InitVar[bool] = dataclasses.field(default=False, kw_only=True)
    _order: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    def __post_init__(self, rewards: bool = False) -> None:
        names = "outcomes", "advice", "awake", "hint", "features"
        frames = {x: getattr(self, x) for x in names if hasattr(getattr(self, x), "iloc")}
        require_same_labels("rows", {name: x.index for name, x in frames.items()})
        by_expert = set(names[1:4] if self.advice is not None else names[:4]) & frames.keys()
        require_same_labels(
            "columns", {x: frames[x].columns for x in sorted(by_expert) if frames[x].ndim == 2}
        )
        super().__post_init__()
        if not isinstance(rewards, bool | np.bool_):
            raise TypeError("rewards must be True or False; write Table(table, rewards=True)")
        if rewards:
            vars(self).update(outcomes=_as_losses(self.outcomes), hint=_as_losses(self.hint))

    def check(self) -> None:
        if not isinstance(self.outcomes, np.ndarray | Array) or self.outcomes.ndim == 0:
            raise TypeError(
                "the outcomes must be a table with a row for each round, or an adversary such as "
                f"ol.adversaries.Bernoulli(experts=10, gap=0.1), not {self.outcomes!r}"
            )
        if self.shuffle and self.outcomes.ndim == 3 and not self._context().given():
            raise ValueError("to shuffle each of several tables, give Table(ol.grid(tables), ...)")
        if self.outcomes.size == 0:
            raise ValueError(f"the table is empty: its shape is {self.outcomes.shape}")
        for name in self._context().given():
            if (shape := np.shape(getattr(self, name)))[:1] != (self.rounds,) or len(shape) < 2:
                raise ValueError(
                    f"{name} must have a row for each of the {self.rounds} rounds, "
                    f"and a column for each expert or feature, not shape {shape}"
                )

    def _context(self) -> Context:
        return Context(self.advice, self.awake, self.hint, self.features)

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        row = t if self._order is None else shuffled(self._order, t, self.rounds)
        rounds = self.outcomes, self._context()
        return jax.tree.map(lambda rows: jnp.take(rows, row, axis=0, mode="clip"), rounds)

    @property
    def rounds(self) -> int:
        return len(self.outcomes)

    @property
    def size(self) -> int | None:
        return self.dimension


def _as_losses(rewards: Array | Grid | None) -> Array | Grid | None:
    if isinstance(rewards, Grid):
        return dataclasses.replace(rewards, values=1.0 - rewards.values)
    return None if rewards is None else 1.0 - rewards


def require_same_labels(axis: str, labels: dict[str, Any]) -> None:
    for (first, ours), (second, theirs) in itertools.pairwise(labels.items()):
        if not ours.equals(theirs):
            raise ValueError(
                f"{first} and {second} have other {axis}, or another order of them. A table goes "
                "by position, so align them, or pass plain arrays"
            )


def as_adversary(source: Any) -> Adversary:
    if isinstance(source, Module) and not isinstance(source, Adversary):
        raise TypeError(f"expected a table or an adversary, not a {type(source).__name__}")
    if isinstance(source, tuple | dict) and len({np.shape(x) for x in jax.tree.leaves(source)}) > 1:
        raise TypeError("for several arrays, such as (X, y), give ol.adversaries.Dataset((X, y))")
    return source if isinstance(source, Adversary) else Table(source)
