"""The labels of a game's data, and the settings that are matched to them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from olearn_jax._core.grid import Grid, values_of
from olearn_jax._core.module import Module, Path, field_labels, value_at, walk, with_leaves
from olearn_jax.adversaries import Adversary

Labelled = TypeVar("Labelled", bound=Module)


def experts_of(adversary: Adversary) -> tuple[str, ...] | None:
    """The names of the experts or coordinates, if the adversary holds a data frame."""
    for name in "advice", "features", "outcomes", "prices", "relatives":
        if (table := getattr(adversary, name, None)) is not None:
            return field_labels(adversary).get(name) if getattr(table, "ndim", 0) == 2 else None
    inner = getattr(adversary, "adversary", None)
    return experts_of(inner) if isinstance(inner, Adversary) else None


def labelled_values(module: Module) -> Iterator[tuple[Path, np.ndarray | Grid, tuple[str, ...]]]:
    """The fields that came from pandas and are about the experts, with their paths and labels."""
    for path, value, _ in walk(module):
        owner = value_at(module, path[:-1])
        labels = field_labels(owner).get(path[-1]) if isinstance(owner, Module) else None
        if labels is not None and "chooser" not in path:
            yield path, value, labels


def matched_by_label(module: Labelled, columns: Sequence[str] | None) -> Labelled:
    """A learner or a comparator with each pandas object in it in the order of the experts."""
    ordered = {}
    for path, value, labels in labelled_values(module):
        owner, numbers = value_at(module, path[:-1]), tuple(map(str, range(len(labels))))
        experts = numbers if columns is None else tuple(columns)
        # Against columns without names, only labels that are the columns' numbers say an order.
        if labels == experts or (experts == numbers and set(labels) != set(numbers)):
            continue
        if sorted(labels) != sorted(experts) or len(set(labels)) < len(labels):
            raise ValueError(
                f"{type(owner).__name__}'s {path[-1]} has the labels {list(labels)}, but the "
                f"columns are {list(experts)}. Give the same labels, or a plain array"
            )
        order = [labels.index(name) for name in experts]
        values = np.ascontiguousarray(values_of(value)[..., order])
        ordered[path] = replace(value, values=values) if isinstance(value, Grid) else values
    return with_leaves(module, ordered) if ordered else module
