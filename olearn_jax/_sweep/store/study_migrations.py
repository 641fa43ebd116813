"""How a finished study that an earlier release saved is read.

Version 1 holds a dataset, and version 2 a tree. Their coordinates' attributes are JSON, or in the
files of 0.1.0 are missing.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from olearn_jax._core.module import Path
from olearn_jax._core.storage import describe
from olearn_jax._sweep.plan.axes import SIDES
from olearn_jax._sweep.results.attributes import GAME, OWNERS, NamedGame, one_line
from olearn_jax._sweep.results.tree import data_tree, split


def old_study(
    header: dict[str, Any], root: xr.Dataset, children: list[xr.Dataset], as_tree: bool
) -> xr.Dataset | xr.DataTree:
    if children:
        parts = map(with_plain_attributes, children)
        return data_tree(dict(zip(header["children"], parts, strict=True)), root.attrs)
    study, settings = with_plain_attributes(root), header["settings"]
    for axis in () if "notes" in header else set(settings["axes"]) - {*SIDES, "seed"}:
        study[axis].attrs |= _recovered(settings, axis, study[axis].values)
    return data_tree(split(study, "learner"), root.attrs) if as_tree else study


def with_plain_attributes(study: xr.Dataset) -> xr.Dataset:
    """Also for a dataset that 0.2.0 wrote as netCDF."""
    if "comparator" not in study or "games" not in study["comparator"].attrs:
        return study
    study = study.copy()
    games = json.loads(study["comparator"].attrs.pop("games"))
    study["comparator"].attrs[GAME] = "\n".join(NamedGame(*x).line(k) for k, x in games.items())
    for attrs in (study[name].attrs for name in study.coords):
        for key in attrs.keys() & OWNERS.values():
            attrs[key] = "\n".join(map(one_line, json.loads(attrs[key])))
    return study


def _recovered(settings: dict[str, Any], axis: str, labels: np.ndarray) -> dict[str, str | int]:
    """An axis' attributes, from the description of the sweep."""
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
    owners = "\n".join(one_line(x[1]) for x in named if x[0] == side)
    changes_game = side == "learner" and any({"loss", "domain"} & {*x[2]} for x in named)
    return {OWNERS[side]: owners, **({"changes_game": 1} if changes_game else {})}


def _grids_in(described: object, path: Path) -> Iterator[tuple[Path, list]]:
    if isinstance(described, dict) and "grid" in described:
        yield path, described["grid"]
    elif isinstance(described, dict | list):
        parts = described.items() if isinstance(described, dict) else enumerate(described)
        for name, part in parts:
            yield from _grids_in(part, (*path, str(name)))
