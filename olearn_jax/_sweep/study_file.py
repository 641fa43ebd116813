"""A finished study in its folder."""

import json
import numbers
import os
import pathlib
from typing import TYPE_CHECKING, Any

import numpy as np

from olearn_jax._core.storage import read_archive, write_archive

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 1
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


def write_study(
    folder: pathlib.Path, study: "xarray.Dataset", settings: Any, libraries: Any
) -> None:
    header = {"settings": settings, "libraries": libraries}
    header |= {"attributes": study.attrs, "coordinates": list(study.coords)}
    header["dimensions"] = {name: x.dims for name, x in study.variables.items()}
    values = (x.values for x in study.variables.values())
    arrays = {str(n): x.astype(str) if x.dtype == object else x for n, x in enumerate(values)}
    write_archive(folder / STUDY, "study", FORMAT_VERSION, header, arrays)


def is_finished(folder: pathlib.Path, settings: Any) -> bool:
    """Whether the folder's finished study is the one with these settings."""
    if not (folder / STUDY).exists():
        return False
    header, _ = read_archive(folder / STUDY, "study", FORMAT_VERSION, _REMEDY)
    return header["settings"] == settings


def load_study(folder: str | os.PathLike) -> "xarray.Dataset":
    """Open the finished study that `sweep` saved in a folder.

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
    variables = {
        name: (dims, arrays[str(n)]) for n, (name, dims) in enumerate(header["dimensions"].items())
    }
    coordinates = {name: variables.pop(name) for name in header["coordinates"]}
    attributes = {key: _JsonAttribute(header[key]) for key in ("settings", "libraries")}
    return xarray.Dataset(variables, coordinates, header["attributes"] | attributes)
