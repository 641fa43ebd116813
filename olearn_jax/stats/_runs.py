"""A study learner by learner, and its independent runs."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from olearn_jax._core.ranges import require_within
from olearn_jax._sweep.results.attributes import GAME, NamedGame, games_in, one_line
from olearn_jax._sweep.results.tree import split
from olearn_jax._sweep.store.study_migrations import with_plain_attributes

Parts: TypeAlias = dict[str, xr.Dataset]
Study: TypeAlias = xr.Dataset | xr.DataTree | Mapping[str, xr.Dataset]
REPEATS = "sequence", "seed"


def by_learner(study: Study) -> Parts:
    """Each learner's results, without the axes along which they are mere copies."""
    if isinstance(study, xr.DataTree):
        nodes = [x for x in study.subtree if x.data_vars]
        study = {str(x.name if x is study else x.relative_to(study)): x.to_dataset() for x in nodes}
    if isinstance(study, xr.Dataset):
        study = with_plain_attributes(study)
        if "learner" in study.coords:
            return split(study, "learner")
        return {next(iter(_games(study)), "learner"): study}
    parts = list(study.values()) if isinstance(study, Mapping) else []
    if not parts or not all(isinstance(x, xr.Dataset) for x in parts):
        raise TypeError(
            "expected the dataset of ol.sweep or the tree of ol.compare, "
            f"not a {type(study).__name__}"
        )
    return {
        f"{name}, {inner}" if "learner" in part.dims else str(name): own
        for name, part in study.items()
        for inner, own in by_learner(part).items()
    }


def by_adversary(parts: Parts) -> dict[str, Parts]:
    """The learners' results against each adversary, without the axes of the others."""
    found: dict[str, Parts] = {}
    for learner, part in parts.items():
        for adversary, own in split(part, "adversary").items():
            found.setdefault(adversary, {})[learner] = own
    return found


def _games(study: xr.Dataset) -> dict[str, NamedGame]:
    return games_in(study["comparator"].attrs.get(GAME, "")) if "comparator" in study else {}


def settings_of(study: xr.Dataset) -> list[str]:
    """The coordinates that are a learner's settings, and leave the meaning of its regret alone."""
    notes = {str(name): study[name].attrs for name in study.coords}
    return [name for name, x in notes.items() if "learners" in x and "changes_game" not in x]


def kinds_of(parts: Collection[xr.Dataset], of: str = "regret") -> list[str]:
    """What each learner's regret is against, with its loss and its domain if those differ."""

    def game_of(part: xr.Dataset) -> NamedGame:
        games = _games(part)
        label = part["learner"].item() if "learner" in part.coords else next(iter(games), "")
        return games.get(one_line(label), NamedGame())

    is_regret, (losses, domains) = "regret" in of, zip(*map(game_of, parts), strict=True)
    kinds = [" or ".join(np.unique(x.get("comparator", ""))) * is_regret for x in parts]
    if is_regret and len(set(domains) - {""}) > 1:
        kinds = [f"{kind} in {x}" if x else kind for kind, x in zip(kinds, domains, strict=True)]
    if len(set(losses) - {""}) > 1:
        kinds = [f"{kind}, {x} loss".lstrip(", ") for kind, x in zip(kinds, losses, strict=True)]
    return kinds


def variable(study: xr.Dataset, name: str) -> xr.DataArray:
    """In float64. If a masked run has been averaged away, this restores its NaN."""
    if "round" in study.coords and "round" not in study.dims and f"{name}_curve" in study:
        name = f"{name}_curve"  # One round has been selected.
    if name not in study:
        is_curve = name.removesuffix("_curve") in study
        remedy = "sweep with checkpoints=50, say" if is_curve else f"it has {[*study]}"
        raise ValueError(f"the study has no {name}; {remedy}")
    values = study[name].astype(float)
    is_averaged = "bad_round" in study and study["bad_round"].dtype.kind == "f"
    return values.where(study["bad_round"] == 0) if is_averaged else values


def masked(study: xr.Dataset, along: Collection[Hashable] = REPEATS) -> xr.DataArray:
    """How many runs along some axes are masked."""
    # A learner at its best setting keeps the count for all its settings.
    counts = xr.DataArray(study.get("masked", study.get("bad_round", 0) > 0))
    return counts.sum([x for x in along if x in counts.dims])


def run_axis(values: xr.Dataset | xr.DataArray) -> str | None:
    return next((x for x in REPEATS if values.sizes.get(x, 0) > 1), None)


def by_run(values: xr.DataArray) -> xr.DataArray:
    """With the independent runs along a last axis "run"."""
    axis = run_axis(values)
    values = values.mean([x for x in REPEATS if x in values.dims and x != axis], skipna=False)
    values = values.expand_dims("run") if axis is None else values.rename({axis: "run"})
    return values.transpose(..., "run")


def runs_of(values: xr.DataArray, like: xr.DataArray) -> np.ndarray:
    """With a row for each entry of another array, and a column for each independent run."""
    values = by_run(values.astype(float)).transpose(*like.dims, "run", ...)
    return values.values.reshape(like.size, *values.shape[like.ndim :])


class Mean(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def columns(self, name: str) -> dict[str, np.ndarray]:
        return dict(zip((name, f"{name}_low", f"{name}_high"), self, strict=True))


def mean_of(runs: np.ndarray, confidence: float) -> Mean:
    """Along the last axis. One NaN makes it NaN, and one run has no interval."""
    require_within("confidence", confidence, "(0, 1)")
    count = runs.shape[-1]
    with np.errstate(invalid="ignore", over="ignore"):
        mean = runs.mean(-1)
        error = runs.std(-1, ddof=1) / count**0.5 if count > 1 else np.nan
        half = error * stdtrit(count - 1, (1 + confidence) / 2)
        return Mean(mean, mean - half, mean + half)


def rows_of(name: str, part: xr.Dataset, like: xr.DataArray, chosen: Iterable = ()) -> pd.DataFrame:
    """The learner's name, and the coordinates of each entry of an array, in row-major order."""
    axes = [*{"adversary"} & set(part.coords), *like.dims, *settings_of(part), *chosen]
    return pd.DataFrame({"learner": [name] * like.size} | {x: flat(part[x], like) for x in axes})


def flat(values: xr.DataArray, like: xr.DataArray) -> np.ndarray:
    return values.variable.set_dims(dict(like.sizes)).values.ravel()
