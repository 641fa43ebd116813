"""A learner's state in a file."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from olearn_jax._core.module import PyTree
from olearn_jax._core.storage import describe, differences, read_archive, spelt, write_archive
from olearn_jax._engine.checks import require_learner
from olearn_jax._engine.state_migrations import migrated_leaves
from olearn_jax._protocol.learner import Learner

_KIND, _VERSION = "learner state", 3


def save_state(path: str | os.PathLike, learner: Learner, state: PyTree) -> None:
    """Write a learner's state, for `load_state`.

    The file is a NumPy archive with a format version and no pickle. It is written atomically: after
    a crash, `path` holds the old state or the new one.
    """
    require_learner(learner)
    header: dict[str, Any] = {"learner": describe(learner), "size": _size_of(learner, state)}
    arrays, header["keys"] = named_leaves(state), {}
    for name, leaf in arrays.items():
        if jnp.issubdtype(jax.dtypes.result_type(leaf), jax.dtypes.prng_key):
            header["keys"][name] = str(jax.random.key_impl(leaf))
            arrays[name] = jax.random.key_data(leaf)
    write_archive(path, _KIND, _VERSION, header, jax.device_get(arrays))


def load_state(path: str | os.PathLike, learner: Learner) -> PyTree:
    """The state that `save_state` wrote, exactly. The file holds no code, so give the learner.

    A float64 state is in NumPy's arrays unless JAX has 64 bits enabled, as that of `run` is.

    Raises:
        ValueError: If the file is damaged, is of a newer format, or was saved for another learner
            or other settings.
    """
    require_learner(learner)
    header, arrays = read_archive(path, _KIND, _VERSION)
    require_same(path, "learner", header["learner"], describe(learner))
    with jax.enable_x64(_is_float64(arrays.values())):
        like = _first_state(learner, header["size"])
    keys: dict[str, Any] = {
        name: jax.random.wrap_key_data(jnp.asarray(arrays[name]), impl=x)
        for name, x in header["keys"].items()
    }
    leaves = migrated(arrays | keys, like, functools.partial(float64_start, learner))
    if all(jax.dtypes.canonicalize_dtype(x.dtype) == x.dtype for x in arrays.values()):
        leaves = jax.tree.map(jnp.asarray, leaves)
    return from_named_leaves(like, leaves, path)


def migrated(
    saved: Mapping[str, np.ndarray], like: PyTree, start: Callable[[int], object]
) -> dict[str, np.ndarray]:
    """The leaves of a state of any release, as those of a state like today's."""
    return migrated_leaves(saved, named_leaves(like), lambda size: named_leaves(start(size)))


def float64_start(learner: Learner, size: int) -> object:
    with jax.enable_x64(True):
        return learner.init(size, jax.random.key(0))


def named_leaves(state: PyTree, root: str = "state") -> dict[str, Any]:
    """The leaves by their paths, such as "state.inner.behind"."""
    return {root + jax.tree_util.keystr(at): x for at, x in jax.tree.leaves_with_path(state)}


def from_named_leaves(like: PyTree, leaves: Mapping[str, object], source: object) -> PyTree:
    names = named_leaves(like)
    if odd := sorted(names.keys() ^ leaves.keys()):
        raise ValueError(f"{source} does not hold this learner's state: they differ in {odd[0]}")
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[name] for name in names])


def require_same(source: object, setting: str, saved: object, given: object) -> None:
    """Compare two results of `describe`."""
    if places := list(differences(saved, given)):
        names = {place[-1] for place in places}
        old, new = (spelt(x, set() if "type" in names else names) for x in (saved, given))
        raise ValueError(
            f"{source} was made with {setting} {old}, and cannot continue with {new}; "
            f"give the same {setting}, or start afresh"
        )


def _is_float64(leaves: Iterable) -> bool:
    """A state's precision decides whether it keeps what rounding loses."""
    return any(getattr(leaf, "dtype", None) == np.float64 for leaf in leaves)


def _first_state(learner: Learner, size: int) -> PyTree:
    return jax.eval_shape(lambda: learner.init(size, jax.random.key(0)))


def _size_of(learner: Learner, state: PyTree) -> int:
    """A size at which `init` gives a state of this structure, which is all that loading needs."""
    lengths = {length for leaf in jax.tree.leaves(state) for length in np.shape(leaf)}
    for size in sorted(lengths | {1, 2}):
        try:
            with jax.enable_x64(_is_float64(jax.tree.leaves(state))):
                if named_leaves(_first_state(learner, size)).keys() == named_leaves(state).keys():
                    return size
        except (ValueError, TypeError):  # A prior or a domain fixes another size.
            continue
    raise ValueError(
        f"this is not a state of {type(learner).__name__}; give what its init or update "
        "returned, or a result's .state"
    )
