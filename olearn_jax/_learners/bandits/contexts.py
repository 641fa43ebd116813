"""What contextual bandits share: their game, and the two forms that features take.

Features of shape (K, d) have a row for each arm, and one model scores them all. Features of shape
(d,) describe the round alone, so each arm has a model of its own, and these are stacked.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.module import Tree
from olearn_jax._core.score import regret_to_experts
from olearn_jax._learners.bandits.base import BanditGame
from olearn_jax._protocol import Context, Sum, field
from olearn_jax._protocol.games import BEST_ARM_OF_CONTEXT

Size: TypeAlias = int | tuple[int, int]  # d for one model, or (K, d) for a model for each arm.


class ContextualGame(BanditGame):
    """A round's charge is how much more than the best arm the learner lost."""

    why_no_comparator: str | None = field(
        default=f"a contextual bandit's rival is the {BEST_ARM_OF_CONTEXT}; give no comparator",
        static=True,
    )

    comparator = BEST_ARM_OF_CONTEXT
    pays_dot_or_mix = True

    def regret(self, totals: Sum) -> tuple[Array, Array]:
        return totals.value.charge, regret_to_experts(totals)[1]

    def size_of(self, outcome: Array, context: Context) -> Size:  # type: ignore[override]
        features = _features(context)
        return features.shape[1] if features.ndim == 2 else (outcome.size, features.size)


def first_models(start: Callable[[int], Tree], size: Size) -> Tree:
    if isinstance(size, int):
        return start(size)
    arms, dimension = size
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (arms, *jnp.shape(x))), start(dimension))


def features_for(context: Context, size: tuple[int, ...]) -> Array:
    """The round's features, which must suit models that were started with this size."""
    features = _features(context)
    if features.shape[-1] != size[-1] or features.ndim + len(size) != 3:
        raise ValueError(
            f"the learner was started with the size {size[0] if len(size) == 1 else size}, which "
            f"does not suit features of shape {features.shape}. Give init d for features of shape "
            "(arms, d), or (arms, d) for features of shape (d,)"
        )
    return features


def after_playing(
    arm: Array, models: Tree, features: Array, learn: Callable[[Tree, Array], Tree]
) -> Tree:
    """The models, once the one that scores this arm has learnt from the arm's features."""
    if features.ndim == 2:
        return learn(models, features[arm])
    learnt = learn(jax.tree.map(lambda x: x[arm], models), features)
    return jax.tree.map(lambda x, own: x.at[arm].set(own), models, learnt)


def _features(context: Context) -> Array:
    if context.features is None or context.features.ndim not in (1, 2):
        raise ValueError(
            "a contextual bandit needs features: play ol.adversaries.Classification or LinearArms, "
            "or give each round features= of shape (d,) or (arms, d), in a Table or an ol.Context"
        )
    return context.features
