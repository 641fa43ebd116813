"""A finished study in its folder."""

import os
import pathlib
from typing import TYPE_CHECKING, Any

import numpy as np

from olearn_jax._core.storage import library_versions, read_archive, spelt, write_archive
from olearn_jax._engine.checks import require_room
from olearn_jax._sweep.plan.axes import SIDES

if TYPE_CHECKING:
    import xarray

    from olearn_jax._sweep.results.tree import StudyTree

FORMAT_VERSION = 3
PLAN, STUDY = "plan.npz", "study.npz"
_REMEDY = "repeat the sweep, which writes it again from the saved runs"


def write_study(
    folder: pathlib.Path, study: "StudyTree", settings: dict[str, object], opens_as_tree: bool
) -> None:
    children, arrays = {}, {}
    for index, child in enumerate(study.children):
        children[index] = {
            "attributes": child.attrs,
            "coordinates": list(child.coords),
            "dimensions": {name: x.dims for name, x in child.variables.items()},
            "notes": {name: x.attrs for name, x in child.variables.items() if x.attrs},
        }
        for n, x in enumerate(child.variables.values()):
            arrays[f"{index}.{n}"] = x.values.astype(str) if x.dtype == object else x.values
    header = study._asdict() | {"children": children, "opens_as_tree": opens_as_tree}
    header |= {"settings": settings, "libraries": library_versions()}
    write_archive(folder / STUDY, "study", FORMAT_VERSION, header, arrays)


def _restored(header: dict, arrays: dict[str, np.ndarray], prefix: str) -> "xarray.Dataset":
    import xarray

    variables = {
        name: (dims, arrays[f"{prefix}{n}"], header.get("notes", {}).get(name))
        for n, (name, dims) in enumerate(header["dimensions"].items())
    }
    coordinates = {name: variables.pop(name) for name in header["coordinates"]}
    return xarray.Dataset(variables, coordinates, header["attributes"])


def finished_settings(folder: pathlib.Path, remedy: str = _REMEDY) -> dict[str, Any] | None:
    """The settings of the folder's finished study, if it has one."""
    if not (folder / STUDY).exists():
        return None
    return read_archive(folder / STUDY, "study", FORMAT_VERSION, remedy)[0]["settings"]


def load_study(
    folder: str | os.PathLike, *, tree: bool = False
) -> "xarray.Dataset | xarray.DataTree":
    """Open the finished study in a folder: the tree of `compare`, and otherwise a dataset.

    Its attributes also have the "settings" of the sweep and the versions of its "libraries", as
    text. While an extension is unfinished, this opens the study that it extends.

    Args:
        folder: The `folder=` of a sweep, or `DIR/study` of the command.
        tree: Whether to open any study as a tree, which does not cross the learners' grids.
    """
    from olearn_jax._sweep.results.tree import StudyTree
    from olearn_jax._sweep.store import study_migrations

    path = pathlib.Path(folder)
    if not (path / STUDY).exists():
        begun = (path / PLAN).exists()
        why = "is not finished; repeat the sweep to resume it" if begun else "holds no study"
        raise FileNotFoundError(f"{path} {why}")
    header, arrays = read_archive(path / STUDY, "study", FORMAT_VERSION, _REMEDY)
    stored = enumerate(header.get("children", {}).values())
    children = [_restored(child, arrays, f"{index}.") for index, child in stored]
    if header["version"] < 3:
        study = study_migrations.old_study(header, _restored(header, arrays, ""), children, tree)
    else:
        whole = StudyTree(children, header["axes"], header["own_names"], header["attrs"])
        if not (tree := tree or header["opens_as_tree"]):
            remedy = "open it with load_study(folder, tree=True)"
            require_room("one dataset of all the learners' grids", whole.crossed_bytes(), remedy, 1)
        study = whole.as_tree() if tree else whole.as_dataset()
    libraries = ", ".join(f"{name} {version}" for name, version in header["libraries"].items())
    study.attrs |= {"settings": _in_words(header["settings"]), "libraries": libraries}
    return study


def _in_words(settings: dict[str, Any]) -> str:
    """A line for each learner, for each adversary and for each other setting."""
    lines = {name if name == x else f"{x} {name}": y for x in SIDES for name, y in settings[x]}
    lines |= {name: x for name, x in settings.items() if name not in SIDES}
    return "\n".join(f"{name}: {spelt(x)}" for name, x in lines.items())
