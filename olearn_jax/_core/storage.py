"""Files that hold arrays and a JSON header, are written atomically, and use no pickle."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import json
import os
import pathlib
import shutil
import uuid
from collections.abc import Container, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import Module, Path, fields
from olearn_jax._core.version import VERSION

PARTIAL_SUFFIX = ".partial"
BY_DEFAULT = "by default"
_HEADER = "__header__"
_MOST_LISTED = 1000


class Damaged(ValueError):
    """A file that cannot be read whole."""


@contextlib.contextmanager
def replacing(path: str | os.PathLike) -> Iterator[pathlib.Path]:
    """A draft to write, which then replaces the file at once. A link and a mode are kept."""
    path = pathlib.Path(path).resolve()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        draft.touch(0o600 if path.exists() else 0o666)
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_archive(
    path: str | os.PathLike,
    kind: str,
    version: int,
    header: Mapping[str, object],
    arrays: Mapping[str, ArrayLike],
) -> None:
    """Write a NumPy .npz file. Whatever happens, `path` holds either its old or its new content."""
    own = {"format": f"olearn_jax {kind}", "version": version, "arrays": sorted(arrays)}
    text = np.frombuffer(json.dumps({**header, **own}).encode(), np.uint8)
    with replacing(path) as draft, open(draft, "wb") as file:
        np.savez(file, allow_pickle=False, **{_HEADER: text}, **arrays)
        file.flush()
        os.fsync(file.fileno())


def read_archive(
    path: str | os.PathLike,
    kind: str,
    newest: int,
    remedy: str = "restore it from a copy, or start afresh",
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays of a file of this kind, in a format version up to `newest`."""
    damaged = Damaged(f"{path} is damaged, or is not a saved {kind}; {remedy}")
    with open(path, "rb") as file:
        try:
            archive: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
            arrays = {} if archive.zip.testzip() else dict(archive)
            header = json.loads(arrays.pop(_HEADER).tobytes())
        except MemoryError:
            raise
        except Exception:  # A damaged archive raises errors of many kinds.
            raise damaged from None
    # No checksum covers the archive's own list of its arrays.
    if header.pop("arrays", sorted(arrays)) != sorted(arrays):
        raise damaged
    if header["format"] != f"olearn_jax {kind}":
        raise ValueError(f"{path} holds an {header['format']}, not a {kind}")
    if header["version"] > newest:
        raise ValueError(
            f"{path} has format version {header['version']}, and this release reads up to "
            f"{newest}; upgrade olearn_jax"
        )
    return header, arrays


def describe(value: object) -> Any:
    """A learner, an adversary or a setting as JSON, to tell it from another.

    The fields that are at their first defaults stand apart, since the files of earlier releases
    lack them. A large array is given by its hash, and a function by its name alone.
    """
    if isinstance(value, Module):
        described: dict[str, Any] = {"type": type(value).__name__}
        for spec in fields(value):
            given = describe(getattr(value, spec.name))
            is_default = not any(differences(describe(first_default(spec)), given))
            (described.setdefault(BY_DEFAULT, {}) if is_default else described)[spec.name] = given
        return described
    if isinstance(value, Grid):
        return {"grid": describe(value.values)}
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        if array.size <= _MOST_LISTED:
            return describe(array.tolist())
        digest = hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
        return {"shape": list(array.shape), "dtype": str(array.dtype), "sha256": digest}
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    named = {"function": getattr(value, "__name__", type(value).__name__)}
    leaves = jax.tree.leaves_with_path(value, lambda x: isinstance(x, Module))
    held = {jax.tree_util.keystr(at, simple=True, separator="."): x for at, x in leaves if at}
    return named | ({"holds": {name: describe(x) for name, x in held.items()}} if held else {})


def spelt(described: object, shown_defaults: Container[str] = ()) -> str:
    """A result of `describe` as one would type it. A default is shown only if it is asked for."""
    if isinstance(described, list):
        return f"[{', '.join(spelt(x, shown_defaults) for x in described)}]"
    if not isinstance(described, dict):
        return str(described)
    if "grid" in described:
        return f"grid({spelt(described['grid'])})"
    if "sha256" in described:
        return f"array(shape={described['shape']}, sha256={described['sha256'][:16]})"
    defaults = described.get(BY_DEFAULT, {}).items()
    shown = {k: x for k, x in described.items() if k not in ("type", "function", BY_DEFAULT)}
    shown |= {name: x for name, x in defaults if name in shown_defaults and x is not None}
    settings = ", ".join(f"{name}={spelt(x, shown_defaults)}" for name, x in shown.items())
    if "function" in described:
        return described["function"] + f"({settings})" * bool(settings)
    return f"{described.get('type', '')}({settings})"


def first_default(spec: dataclasses.Field) -> object:
    """The value of a field in a file that does not name it."""
    return spec.metadata.get("first_default", spec.default)


def without_defaults(described: object) -> object:
    """What is left of a description is the same in every release."""
    if isinstance(described, dict):
        return {name: without_defaults(x) for name, x in described.items() if name != BY_DEFAULT}
    return list(map(without_defaults, described)) if isinstance(described, list) else described


def differences(saved: object, given: object, path: Path = ()) -> Iterator[Path]:
    """Where two results of `describe` differ. An old one does not say what a dict holds.

    A field that only one of them has must be at its first default there.
    """
    if isinstance(saved, dict) and isinstance(given, dict) and "sha256" not in saved:
        old, new = (x | x.get(BY_DEFAULT, {}) for x in (saved, given))
        for name in (name for name in old | new if name != BY_DEFAULT):
            place = path if name in ("holds", "grid") else (*path, name)
            if name in old and name in new:
                yield from differences(old[name], new[name], place)
            elif name in saved or (name in given and name != "holds"):
                yield place or ("",)
    elif isinstance(saved, list) and isinstance(given, list) and len(saved) == len(given):
        for index, pair in enumerate(zip(saved, given, strict=True)):
            yield from differences(*pair, (*path, str(index)))
    elif saved != given:
        yield path or ("",)


@functools.cache
def library_versions() -> dict[str, str]:
    """From the modules themselves, since a checkout that is not installed has no metadata."""
    names = "jax", "jaxlib", "numpy", "optax"
    return {"olearn-jax": VERSION} | {x: importlib.import_module(x).__version__ for x in names}


@functools.cache
def library_digest() -> str:
    """A hash of the libraries' versions and of this one's source, which a checkout may change."""
    files = sorted(pathlib.Path(__file__).parents[1].rglob("*.py"))
    parts = json.dumps(library_versions()).encode(), *(x.read_bytes() for x in files)
    return hashlib.sha256(b"".join(parts)).hexdigest()
