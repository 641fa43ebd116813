"""The loss of a model, as a function of the vector that a rule plays."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.module import PyTree, Record
from olearn_jax._core.parameters import Parameters
from olearn_jax.losses._base import Loss


class ModelLoss(Record):
    """loss(start + point, outcome), where the sum has the structure of the model's parameters."""

    loss: Loss
    params: Parameters

    def __call__(self, point: ArrayLike, outcome: PyTree) -> Array:
        return self.loss(self.params.at(jnp.asarray(point)), outcome)

    @property
    def convex(self) -> bool:
        return self.loss.convex


def is_untested(loss: object) -> bool:
    """Whether it is a model's loss whose convexity only a comparator's test can show."""
    return isinstance(loss, ModelLoss) and not loss.loss._is_known_convex
