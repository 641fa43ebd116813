"""Results as a person wants to read them."""

import sys
from collections.abc import Mapping

import jax
import numpy as np

_MOST_LISTED = 12


def shown(name: str, parts: Mapping[str, object]) -> str:
    """As a call, with six digits. It leaves out what is private or None."""
    given = {key: x for key, x in parts.items() if x is not None and not key.startswith("_")}
    return f"{name}({', '.join(f'{key}={_text(x)}' for key, x in given.items())})"


def _text(value: object) -> str:
    is_array = isinstance(value, float | np.ndarray | np.generic | jax.Array)
    if not is_array or isinstance(value, jax.core.Tracer):
        return repr(value)
    if (array := np.asarray(value)).size > _MOST_LISTED:
        return f"<array of shape {array.shape}>"
    text = np.array2string(
        array, sys.maxsize, separator=", ", formatter={"float_kind": "{:.6g}".format}
    )
    return " ".join(text.split())
