"""A data set in epochs: as minibatches, or as a contextual bandit."""

import dataclasses
import math
import numbers

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.masks import unmasked
from olearn_jax._core.module import PyTree, field, is_array, remember
from olearn_jax._core.outcomes import rows_in
from olearn_jax._core.random import shuffled
from olearn_jax._core.ranges import is_concrete
from olearn_jax.adversaries._table import Shuffling, require_same_labels


class Dataset(Shuffling):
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


class Classification(Shuffling):
    """Shows a row's features. Each class is an arm, which loses 0 if it is right and otherwise 1.

    The best arm of each context loses nothing, so a contextual bandit's regret counts its mistakes.

    Args:
        X: The features, with a row for each example. They are not scaled.
        y: The rows' classes, as whole numbers or text, without the spaces around it. The arms are
            in their sorted order.
        intercept: Whether a constant 1 follows the features.
        epochs: The number of passes over the rows.
        shuffle: Whether each seed and epoch has its own random order, as in `Dataset`.

    Example:
        >>> import olearn_jax as ol
        >>> table = Classification([[0.0], [1.0]], ["cat", "dog"], epochs=50)
        >>> result = ol.run(ol.bandits.LinUCB(beta=0.5), table)
        >>> print(f"regret {result.regret:.0f} against the {result.comparator}")
        regret 2 against the best arm of each context
    """

    X: Array
    y: Array
    intercept: bool = field(default=True, static=True, kw_only=True)
    epochs: int = field(default=1, within="[1, inf)", static=True, kw_only=True)
    shuffle: bool = field(default=True, static=True, kw_only=True)
    _order: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        frames = [name for name in ("X", "y") if hasattr(getattr(self, name), "iloc")]
        require_same_labels("rows", {name: getattr(self, name).index for name in frames})
        vars(self)["y"] = arms = _arms_of(self.y)
        super().__post_init__()
        remember(self, "_arms", int(arms.max()) + 1)

    def check(self) -> None:
        if np.ndim(self.X) != 2 or len(self.X) != len(self.y):
            raise ValueError(
                f"Classification's X must have a row of features for each of the {len(self.y)} "
                f"labels, not shape {np.shape(self.X)}"
            )
        for row, column in np.argwhere(~np.isfinite(self.X))[:1] if is_concrete(self.X) else ():
            raise ValueError(
                f"Classification's X must be finite, but row {row + 1}, column {column + 1} holds "
                f"{self.X[row, column]}"
            )

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        (row,) = minibatch(self._order, t, len(self.y), batch=1)
        features, label = (jnp.take(x, row, axis=0, mode="clip") for x in (self.X, self.y))
        features = jnp.append(features, 1) if self.intercept else features
        return jnp.arange(vars(self)["_arms"]) != label, Context(features=features)

    @property
    def rounds(self) -> int:
        return self.epochs * len(self.y)

    @property
    def _goes_on(self) -> bool:
        return self.shuffle

    @property
    def _data(self) -> list[object]:
        return [self.X]


def _arms_of(y: object) -> np.ndarray:
    """Each row's place among the sorted classes."""
    labels = np.asarray(unmasked(y), object)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1:
        raise ValueError(f"Classification's y must have a class for each row, not {labels.shape}")
    labels = np.array([x.strip() if isinstance(x, str | bytes) else x for x in labels], object)
    for row, label in enumerate(labels, 1):
        is_whole = isinstance(label, numbers.Real | np.bool_) and float(label).is_integer()
        if not (is_whole or (isinstance(label, str | bytes) and label)):
            raise ValueError(
                f"a class must be a whole number or text, but row {row} of y holds "
                f"{'nothing' if isinstance(label, str | bytes) else label}"
            )
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError("Classification's y mixes numbers and text; give the classes as one kind")
    classes, arms = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"Classification needs two classes or more, but y has {len(classes)}")
    return arms.astype(np.int32)
