"""A labelled table as a contextual bandit."""

import dataclasses
import numbers
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.masks import unmasked
from olearn_jax._core.module import field, remember, unchecked_replace
from olearn_jax._core.ranges import is_concrete
from olearn_jax.adversaries._base import Adversary
from olearn_jax.adversaries._dataset import minibatch
from olearn_jax.adversaries._table import require_same_labels


class Classification(Adversary):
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
    # The key of a seed's permutations.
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

    def prepare(self, key: Array) -> Self:
        return unchecked_replace(self, _order=jax.random.key_data(key)) if self.shuffle else self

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
