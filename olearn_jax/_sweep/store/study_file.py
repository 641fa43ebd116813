"""A finished study in its folder."""

import json
import numbers
import os
import pathlib
from typing import TYPE_CHECKING, Any

import numpy as np

from olearn_jax._core.storage import read_archive, write_archive
from olearn_jax._sweep.results import attributes

if TYPE_CHECKING:
    import xarray

# Version 2 added trees, and version 3 the settings that are at their defaults.
FORMAT_VERSION = 3
PLAN, STUDY = "plan.npz", "study.npz"
_REMEDY = "repeat the sweep, which writes it again from the saved runs"


class _Text(np.ndarray):
    """One string. SciPy's writer takes an array for text only if its dtype names one character."""

    dtype: Any = np.dtype("S1")


@numbers.Number.register
class _JsonAttribute(dict):
    """A dict that netCDF can hold. xarray passes on any number, which is then read as an array."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(json.dumps(self).encode()).view(_Text)


def write_study(folder: pathlib.Path, study: Any, settings: Any, libraries: Any) -> None:
    """For a dataset, or a tree with one in each child."""
    header, arrays = _stored(study, "")
    header |= {"settings": settings, "libraries": libraries}
    for index, (name, child) in enumerate(getattr(study, "children", {}).items()):
        header.setdefault("children", {})[name], more = _stored(child, f"{index}.")
        arrays |= more
    write_archive(folder / STUDY, "study", FORMAT_VERSION, header, arrays)


def _stored(study: Any, prefix: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    header = {"attributes": study.attrs, "coordinates": list(study.coords)}
    header["dimensions"] = {name: x.dims for name, x in study.variables.items()}
    header["notes"] = {name: x.attrs for name, x in study.variables.items() if x.attrs}
    values = enumerate(x.values for x in study.variables.values())
    return header, {f"{prefix}{n}": x.astype(str) if x.dtype == object else x for n, x in values}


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


def load_study(folder: str | os.PathLike) -> Any:
    """Open the finished study in a folder: the dataset of `sweep`, or the tree of `compare`.

    Its attributes also hold the "settings" of the sweep and the versions of its "libraries". Each
    is a dict, which `to_netcdf` writes as JSON text. While an extension is unfinished, this
    opens the study that it extends.
    """
    import xarray

    path = pathlib.Path(folder)
    if not (path / STUDY).exists():
        begun = (path / PLAN).exists()
        why = "is not finished; repeat the sweep to resume it" if begun else "holds no study"
        raise FileNotFoundError(f"{path} {why}")
    header, arrays = read_archive(path / STUDY, "study", FORMAT_VERSION, _REMEDY)
    study = _restored(header, arrays, "")
    study.attrs |= {key: _JsonAttribute(header[key]) for key in ("settings", "libraries")}
    for axis in () if "notes" in header else header["settings"]["axes"]:
        if axis not in ("learner", "adversary", "seed"):
            study[axis].attrs |= attributes.recovered(header["settings"], axis, study[axis].values)
    if "children" not in header:
        return study
    children = enumerate(header["children"].items())
    nodes = {name: _restored(child, arrays, f"{index}.") for index, (name, child) in children}
    return xarray.DataTree.from_dict({"/": study} | nodes)
