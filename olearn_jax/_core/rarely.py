"""Work that few rounds need, and that the others must not pay for, under `vmap` too."""

from collections.abc import Callable

import jax
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from olearn_jax._core.module import Tree, select

UNUSUAL = "olearn_jax: unusual"


def rarely(is_needed: Array, work: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`work()` if it is needed. In a batch, all runs do it if any needs it, and else none does."""
    return lax.cond(
        _in_any_run(is_needed), lambda: select(is_needed, work(), otherwise), lambda: otherwise
    )


def unusual(flag: Array) -> Array:
    """A test of settings alone, which a large job on the kernel first hopes to be false."""
    return checkpoint_name(flag, UNUSUAL)


@jax.custom_batching.custom_vmap
def _in_any_run(flag: Array) -> Array:
    """One flag for a whole batch. On a flag for each run, `cond` would take both branches."""
    return flag


@_in_any_run.def_vmap
def _in_any_of(size: int, is_batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _in_any_run(flags.any()), False
