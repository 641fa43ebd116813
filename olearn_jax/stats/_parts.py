"""A study learner by learner, and adversary by adversary."""

from collections.abc import Collection, Mapping
from typing import TypeAlias

import numpy as np
import xarray as xr

from olearn_jax._engine.records import is_own
from olearn_jax._sweep.results.attributes import GAME, NamedGame, games_in, one_line
from olearn_jax._sweep.results.tree import split
from olearn_jax._sweep.store.study_migrations import with_plain_attributes
from olearn_jax.stats._runs import is_regret

Parts: TypeAlias = dict[str, xr.Dataset]
Study: TypeAlias = xr.Dataset | xr.DataTree | Mapping[str, xr.Dataset]


def by_learner(study: Study) -> Parts:
    """Each learner's results, without the axes along which they are mere copies."""
    if isinstance(study, xr.DataTree):
        nodes = [x for x in study.subtree if x.data_vars]
        study = {str(x.name if x is study else x.relative_to(study)): x.to_dataset() for x in nodes}
    if isinstance(study, xr.Dataset):
        study = with_plain_attributes(study)
        if "adversary" in study.coords and study["adversary"].size == 1:
            (study,) = split(study, "adversary").values()
        if "learner" in study.coords:
            return split(study, "learner")
        return {next(iter(_games(study)), "learner"): study}
    parts = list(study.values()) if isinstance(study, Mapping) else []
    if not parts or not all(isinstance(x, xr.Dataset) for x in parts):
        raise TypeError(
            "expected the dataset of ol.sweep or the tree of ol.compare, "
            f"not a {type(study).__name__}"
        )
    # As in a dataset, a learner that is no bandit has NaN for what only the bandits have.
    gaps = {x for part in parts for x in ("pseudo_regret", "pseudo_regret_curve") if x in part}
    return {
        f"{name}, {inner}" if "learner" in part.dims else str(name): own
        for name, part in study.items()
        for inner, own in by_learner(_with_nan_for(gaps, part)).items()
    }


def _with_nan_for(names: set[str], part: xr.Dataset) -> xr.Dataset:
    blanks = {x: np.nan * part[x.removeprefix("pseudo_")] for x in names if x not in part}
    return part.assign(blanks) if blanks else part


def by_adversary(parts: Parts) -> dict[str, Parts]:
    """The learners' results against each adversary, without the axes of the others."""
    found: dict[str, Parts] = {}
    for learner, part in parts.items():
        for adversary, own in split(part, "adversary").items():
            found.setdefault(adversary, {})[learner] = own
    return found


def _games(study: xr.Dataset) -> dict[str, NamedGame]:
    return games_in(study["comparator"].attrs.get(GAME, "")) if "comparator" in study else {}


def settings_of(study: xr.Dataset, of: str = "regret") -> list[str]:
    """The coordinates that are a learner's settings, and leave the meaning of a variable alone."""
    notes = {str(name): x.attrs for name, x in study.coords.items() if "learners" in x.attrs}
    return [name for name, x in notes.items() if is_own(of) or "changes_game" not in x]


def kinds_of(parts: Collection[xr.Dataset], of: str = "regret") -> list[str]:
    """What each learner's regret is against, with its loss and its domain if those differ."""

    def game_of(part: xr.Dataset) -> NamedGame:
        games = _games(part)
        label = part["learner"].item() if "learner" in part.coords else next(iter(games), "")
        return games.get(one_line(label), NamedGame())

    if is_own(of):  # A user's function means the same for every learner.
        return [""] * len(parts)
    losses, domains = zip(*map(game_of, parts), strict=True)
    kinds = [" or ".join(np.unique(x.get("comparator", ""))) * is_regret(of) for x in parts]
    if is_regret(of) and len(set(domains) - {""}) > 1:
        kinds = [f"{kind} in {x}" if x else kind for kind, x in zip(kinds, domains, strict=True)]
    if len(set(losses) - {""}) > 1:
        kinds = [f"{kind}, {x} loss".lstrip(", ") for kind, x in zip(kinds, losses, strict=True)]
    return kinds
