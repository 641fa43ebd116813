"""Forecasts that are probabilities: of one event, or of each of several classes."""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from olearn_jax.losses import Brier, Entropic, Log

LossFunction: TypeAlias = Callable[[Array, Array], Array]


def is_on_probabilities(loss: object) -> bool:
    return isinstance(loss, Brier | Entropic | Log)


def for_loss(loss: object, advice: ArrayLike, outcome: ArrayLike) -> tuple[Array, Array]:
    """Some forecasts of an outcome, and that outcome, in the form that the loss takes."""
    advice, outcome = jnp.asarray(advice), jnp.asarray(outcome)
    if not is_on_probabilities(loss):
        return advice, outcome
    if advice.ndim == outcome.ndim + 1:  # An event is the second of two classes.
        return jnp.stack([1 - advice, advice], -1), jnp.stack([1 - outcome, outcome], -1)
    return advice, 1.0 * (outcome[..., None] == jnp.arange(advice.shape[-1]))
