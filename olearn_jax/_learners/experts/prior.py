"""A prior on the experts. None is the uniform one."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import safe_log


def require_prior_size(prior: Array | None, size: int) -> None:
    if prior is not None and len(prior) != size:
        raise ValueError(f"the prior has {len(prior)} weights, but there are {size} experts")


def require_no_prior(prior: Array | None) -> None:
    if prior is not None:
        raise ValueError("a learner with a prior cannot admit experts that the prior lacks")


def prior_or_uniform(prior: Array | None, like: Array) -> Array:
    return jnp.full_like(like, 1 / like.size) if prior is None else prior


def surprisal(prior: Array | None, like: Array) -> Array:
    """ln(1 / prior) for each expert."""
    return 0 - safe_log(prior_or_uniform(prior, like))
