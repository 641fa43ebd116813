"""A data set, in minibatches and epochs."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.module import PyTree, field, is_array, unchecked_replace
from olearn_jax._core.outcomes import rows_in
from olearn_jax._core.random import shuffled
from olearn_jax.adversaries._base import Adversary
from olearn_jax.adversaries._table import require_same_labels


class Dataset(Adversary):
    """The rows of a data set, a minibatch in each round. All runs read one copy of the data.

    Every epoch shows every row. If its last batch is short, the epoch's first rows fill it up.

    Args:
        data: An array or a data frame, or any pytree of them, such as `(X, y)`, with a row for each
            example. An outcome has the same structure, with `batch` rows. Integers in a pytree stay
            integers, and a bare array arrives as floats. The floats set the game's precision. Give
            classes as numbers, since the loss and the test data must know them by the same ones.
        batch: The number of rows in a round.
        epochs: The number of passes over the data.
        shuffle: Whether each seed and epoch has its own random order. A game that is continued
            with `start=` then goes on where it stopped.

    Example:
        >>> import numpy as np
        >>> Dataset((np.ones((100, 3)), np.arange(100)), batch=16, epochs=5).rounds
        35
    """

    data: PyTree = field(tree=True)
    batch: int = field(default=1, within="[1, inf)", static=True, kw_only=True)
    epochs: int = field(default=1, within="[1, inf)", static=True, kw_only=True)
    shuffle: bool = field(default=True, static=True, kw_only=True)
    # The key of a seed's permutations.
    _order: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        parts = jax.tree.leaves_with_path(self.data, is_array)
        frames = {f"data{jax.tree_util.keystr(at)}": x for at, x in parts if hasattr(x, "iloc")}
        require_same_labels("rows", {name: x.index for name, x in frames.items()})
        for at, part in parts:
            _refuse_text(f"data{jax.tree_util.keystr(at)}", part)
        super().__post_init__()

    def check(self) -> None:
        arrays = jax.tree.leaves(self.data)
        if not arrays or not all(isinstance(x, np.ndarray | Array) and x.ndim for x in arrays):
            raise TypeError(
                "Dataset's data must be arrays or data frames with a row for each example, such as "
                f"(X, y), not {self.data!r}"
            )
        if len({len(x) for x in arrays}) > 1:
            shapes = jax.tree.map(np.shape, self.data)
            raise ValueError(f"Dataset's arrays must have equally many rows, not shapes {shapes}")
        if self.batch > (rows := rows_in(self.data)):
            raise ValueError(f"Dataset's batch is {self.batch}, but the data has {rows} rows")
        if (shuffle := self.shuffle) not in (False, True):
            raise TypeError(f"shuffle must be True or False, not {shuffle!r}")

    def prepare(self, key: Array) -> Self:
        return unchecked_replace(self, _order=jax.random.key_data(key)) if self.shuffle else self

    def draw(self, t: Array, key: Array) -> tuple[PyTree, Context]:
        rows = minibatch(self._order, t, rows_in(self.data), self.batch)
        return jax.tree.map(lambda x: jnp.take(x, rows, axis=0, mode="clip"), self.data), EMPTY

    @property
    def rounds(self) -> int:
        return self.epochs * math.ceil(rows_in(self.data) / self.batch)

    @property
    def _goes_on(self) -> bool:
        return self.shuffle

    @property
    def _data(self) -> list[PyTree]:
        return [x for x in jax.tree.leaves(self.data) if jnp.issubdtype(x.dtype, jnp.floating)]


def _refuse_text(name: str, part: PyTree) -> None:
    for label, column in part.items() if hasattr(part, "iloc") and part.ndim == 2 else ():
        _refuse_text(f"{name}[{label!r}]", column)
    may_hold_text = getattr(getattr(part, "dtype", None), "kind", None) in ("O", "U")
    for cell in np.asarray(part).flat if may_hold_text else [part]:
        if isinstance(cell, str):
            raise TypeError(
                f"Dataset's {name} holds text, such as {str(cell)!r}. Number the classes before "
                "you split off any test data: classes, y = np.unique(y, return_inverse=True)"
            )


def minibatch(order: Array | None, t: Array, rows: int, batch: int) -> Array:
    """The rows of the round with index t. `order` is a seed's key data, or None not to shuffle."""
    t, batches = jnp.asarray(t, jnp.uint32), jnp.uint32(math.ceil(rows / batch))
    epoch, places = jax.lax.div(t, batches), jax.lax.rem(t, batches) * batch
    places += jnp.arange(batch, dtype=jnp.uint32)
    places = jnp.where(places < rows, places, places - rows) if rows % batch else places
    if order is None:
        return places.astype(jnp.int32)
    # The keys of a seed's rounds differ in their second word, so no round has an epoch's key.
    key_data = order + epoch * jnp.array([1, 0], jnp.uint32)
    return shuffled(key_data, places, rows)
