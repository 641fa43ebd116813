"""The attributes of a study's coordinates, from which statistics and plots learn what it holds.

A grid's axis has "learners" or "adversaries", which lists those who have it, as JSON. One that
changes the loss or the comparator's domain has "changes_game", and one of vectors "counts_vectors".
The coordinate "comparator" has "games", with each learner's loss and domain as JSON.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from olearn_jax._core.module import Module, Path, fields, fill_grids
from olearn_jax._core.storage import describe
from olearn_jax._core.tracing import is_users
from olearn_jax._engine.measure import as_played
from olearn_jax._sweep.plan.axes import SIDES, Design
from olearn_jax.comparators import BestPoint, Comparator
from olearn_jax.losses import Mix

_OWNERS = dict(zip(SIDES, ("learners", "adversaries"), strict=True))
# These give a built-in loss its constants, and change none of its values.
_RANGES = "low", "high", "radius"


def on_axis(design: Design, axis: str, comparator: Comparator | None) -> dict[str, Any]:
    """If the adversary changes along an axis, the axis is the adversary's."""
    marked = [x for name, x in zip(design.names, design.marked, strict=True) if name == axis]
    side = marked[-1].side
    notes: dict[str, Any] = {
        _OWNERS[side]: json.dumps([str(x.owner) for x in marked if x.side == side])
    }
    for entry in marked if side == "learner" else ():
        learner = design.sides[side][entry.owner]
        if game_of(learner, comparator) != game_of(learner, comparator, entry.path):
            notes["changes_game"] = 1
    return notes | ({"counts_vectors": 1} if marked[0].grid.values.ndim > 1 else {})


def game_of(learner: Any, comparator: Comparator | None, last: Path = ()) -> list[str]:
    """The loss and the comparator's domain in words, at each grid's first value but for one."""
    game = fill_grids(learner, lambda at, grid: grid.values[-1 if at == last else 0]).game
    loss = getattr(game.loss, "fn", game.loss)
    left_out = ("eta",) if isinstance(loss, Mix) else () if is_users(type(loss)) else _RANGES
    is_own = as_played(comparator) is None or (
        isinstance(comparator, BestPoint) and not comparator.domain
    )
    has_domain = is_own and game.domain is not None
    return [_spelt(loss, left_out) if loss else "Dot", _spelt(game.domain) if has_domain else ""]


def _spelt(value: Any, left_out: tuple[str, ...] = ()) -> str:
    if not isinstance(value, Module):
        return getattr(value, "__name__", None) or str(describe(value))
    given = [x.name for x in fields(value) if x.name in describe(value) and x.name not in left_out]
    settings = ", ".join(f"{name}={_spelt(getattr(value, name))}" for name in given)
    return type(value).__name__ + f"({settings})" * bool(settings)


def recovered(settings: dict[str, Any], axis: str, labels: np.ndarray) -> dict[str, Any]:
    """For a study that was saved without notes, from the description of its sweep."""
    found = [
        (side, owner, path)
        for side in SIDES
        for owner, described in settings[side]
        for path, values in _grids_in(described, ())
        if np.ndim(values) != 1 or values == describe(labels)
    ]
    named = [x for x in found if ".".join(["", *x[:2], *x[2]]).endswith(f".{axis}")] or found
    if not named:
        return {}
    side = named[-1][0]
    notes: dict[str, Any] = {_OWNERS[side]: json.dumps([x[1] for x in named if x[0] == side])}
    changes_game = side == "learner" and any({"loss", "domain"} & {*x[2]} for x in named)
    return notes | ({"changes_game": 1} if changes_game else {})


def _grids_in(described: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(described, dict) and "grid" in described:
        yield path, described["grid"]
    elif isinstance(described, dict | list):
        parts = described.items() if isinstance(described, dict) else enumerate(described)
        for name, part in parts:
            yield from _grids_in(part, (*path, str(name)))
