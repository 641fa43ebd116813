"""Results as a person wants to read them."""

import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import jax
import numpy as np

_MOST_LISTED = 12


def shown(name: str, parts: Mapping[str, object]) -> str:
    """As a call, with six digits. It leaves out what is private or None."""
    given = {key: x for key, x in parts.items() if x is not None and not key.startswith("_")}
    return f"{name}({', '.join(f'{key}={_text(x)}' for key, x in given.items())})"


def _text(value: object) -> str:
    if isinstance(value, jax.core.Tracer):
        return f"<traced, of shape {value.shape}>"
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return shown(type(value).__name__, value._asdict())
    if isinstance(value, dict):
        return f"{{{', '.join(f'{k!r}: {_text(x)}' for k, x in value.items() if x is not None)}}}"
    if type(value) is tuple:
        return f"({', '.join(map(_text, value))})"
    if is_dataclass(value) and not hasattr(value, "_IS_RECORD"):
        return shown(type(value).__name__, {x.name: getattr(value, x.name) for x in fields(value)})
    if isinstance(value, jax.Array) and not isinstance(value.dtype, np.dtype):
        return "<key>"
    if not isinstance(value, float | np.ndarray | np.generic | jax.Array):
        return repr(value)
    if (array := np.asarray(value)).size > _MOST_LISTED:
        return f"<array of shape {array.shape}>"
    formats: Any = {"float_kind": "{:.6g}".format, "bool": str, "int_kind": str}
    return " ".join(np.array2string(array, sys.maxsize, separator=", ", formatter=formats).split())
