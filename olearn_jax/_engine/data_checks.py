"""What a game's concrete data shows before it is played: its labels, and likely mistakes."""

import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import Module, Path, field_labels, value_at, walk, with_leaves
from olearn_jax._core.ranges import is_concrete
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary, Sleepy, Table
from olearn_jax.losses import LogWealth

Labelled = TypeVar("Labelled", bound=Module)
_ROWS_TO_SAMPLE, _COLUMNS_TO_SAMPLE, _NUMBERS_TO_SAMPLE = 256, 512, 2**14
_MOST_LOST = 1e-3
# Beyond these, a square leaves the range of float32.
_SMALLEST, _LARGEST = 1e-15, 1e17


def experts_of(adversary: Adversary) -> tuple[str, ...] | None:
    """The names of the experts or coordinates, if the adversary holds a data frame."""
    for name in "advice", "features", "outcomes", "prices", "relatives":
        if (table := getattr(adversary, name, None)) is not None:
            return field_labels(adversary).get(name) if getattr(table, "ndim", 0) == 2 else None
    inner = getattr(adversary, "adversary", None)
    return experts_of(inner) if isinstance(inner, Adversary) else None


def labelled_values(module: Module) -> Iterator[tuple[Path, Any, tuple[str, ...]]]:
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
        is_grid = isinstance(value, Grid)
        values = np.ascontiguousarray((value.values if is_grid else value)[..., order])
        ordered[path] = dataclasses.replace(value, values=values) if is_grid else values
    return with_leaves(module, ordered) if ordered else module


def warn_of_data(learner: Learner, adversary: Adversary, dtype: Any) -> None:
    while isinstance(adversary, Sleepy):
        adversary = adversary.adversary
    if type(adversary) is not Table or not is_concrete(adversary):
        return
    if not isinstance(adversary.outcomes, np.ndarray):
        return
    has_inputs = adversary.advice is not None or adversary.features is not None
    if dtype == np.float32 and (fault := _lost_in_float32(_sample_of(adversary))):
        warnings.warn(
            f"float32 {fault}, so the regret may be wrong. Shift or rescale the data, or use "
            "float64: `with jax.enable_x64(True):` around ol.run, or dtype=float64 in ol.sweep",
            RuntimeWarning,
            stacklevel=4,
        )
    is_portfolio = learner.feedback == "outcome" and isinstance(learner.game.loss, LogWealth)
    if is_portfolio and not has_inputs and _look_like_prices(adversary.outcomes[:_ROWS_TO_SAMPLE]):
        warnings.warn(
            "this table is played as price relatives, but it looks like prices. If it is, give "
            "ol.adversaries.Market(prices=table), or --prices; if not, Market(relatives=table)",
            RuntimeWarning,
            stacklevel=4,
        )


def _sample_of(table: Table) -> np.ndarray:
    """Some rounds' outcomes beside their advice, few enough to cost nothing next to the game."""

    def step(size: int, wanted: int) -> int:
        return max(1, size // wanted) | 1  # An even step would miss half of alternating data.

    parts = [x for x in (table.outcomes, table.advice) if isinstance(x, np.ndarray)]
    parts = [x[:, None] if x.ndim == 1 else x for x in parts]
    parts = [x[:, :: step(x.shape[1], _COLUMNS_TO_SAMPLE)] for x in parts]
    rows = min(_ROWS_TO_SAMPLE, _NUMBERS_TO_SAMPLE // max(1, parts[-1].shape[1]))
    parts = [x[:: step(len(x), rows)].astype(float) for x in parts]
    return np.column_stack([x.reshape(len(x), -1) for x in parts])


def _lost_in_float32(rows: np.ndarray) -> str | None:
    """What matters is how a round's losses differ, or how its advice differs from its outcome."""
    rows = np.where(np.isfinite(rows), rows, np.nan)
    if (size := np.fmax.reduce(abs(rows), None)) > _LARGEST or 0 < size < _SMALLEST:
        return f"cannot hold the squares of numbers of size {size:.1g}"
    narrow = rows.astype(np.float32)
    if not (abs(narrow - rows) > 0).any():
        return None
    exact, rounded = (x - np.fmin.reduce(x, 1)[:, None] for x in (rows, narrow))
    # A wide row or a distant expert would hide the rest in the sum, so neighbours are counted too.
    gaps, kept = np.diff(np.sort(rows)), np.diff(np.sort(narrow))
    blurred = abs(gaps - kept) > np.maximum(0.1 * gaps, 0.01)
    is_blurred = blurred.sum() > 0.1 * (gaps > 0).sum()
    if is_blurred or np.nansum(abs(exact - rounded)) > _MOST_LOST * np.nansum(exact):
        return f"loses the differences between numbers of size {size:.1g} in this table"
    return None


def _look_like_prices(table: np.ndarray) -> bool:
    """Relatives are near 1, and do not remember their level from day to day."""
    if table.ndim != 2 or not (table > 0).all() or not np.isfinite(table).all():
        return False
    logs = np.log(table.astype(float))
    logs = logs[:, np.ptp(logs, axis=0) > 0]  # Cash is the same in prices and in relatives.
    if len(logs) >= 10 and (abs(logs).min(0) > np.ptp(logs, axis=0) + 0.3).any():
        return True
    if logs.size and len(logs) >= 30 and (np.diff(logs, axis=0).std(0) < 0.5 * logs.std(0)).all():
        return bool((np.diff(logs, axis=0) != 0).mean() > 0.5)
    return bool(np.median(table) > 3)
