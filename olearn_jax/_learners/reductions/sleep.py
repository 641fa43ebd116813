"""Who is awake, and the dot loss among the awake."""

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import weighted_mean
from olearn_jax._core.score import Score, dot_score, paid_score
from olearn_jax._protocol.games import Game, Move


class SleepingGame(Game):
    """The dot loss, with the regret against each expert counted in the rounds that it is awake."""

    def score(self, move: Move, losses: Array, /) -> Score:
        return dot_score_among(move.action, losses, move.context.awake)


def awake_levels(move: Move) -> Array:
    return jnp.ones_like(move.weights) if move.context.awake is None else move.context.awake


def awake_range(losses: Array, awake: Array) -> tuple[Array, Array]:
    """The least and the greatest loss of the awake experts; both 0 if there are none."""
    losses, anyone = lax.stop_gradient(losses), (awake != 0).any()
    least = jnp.where(awake != 0, losses, jnp.inf).min()
    most = jnp.where(awake != 0, losses, -jnp.inf).max()
    return jnp.where(anyone, least, 0), jnp.where(anyone, most, 0)


def awake_dot(weights: Array, losses: Array, awake: Array) -> Array:
    """w.l, which rounding cannot take outside the range of the awake experts' losses."""
    least, most = awake_range(losses, awake)
    base = jnp.where(least == jnp.inf, 0, least)
    dot = base + weighted_mean(weights, jnp.where(awake != 0, losses, base) - base)
    return jnp.where(dot > most, most, dot)


def dot_score_among(weights: Array, losses: Array, awake: Array | None) -> Score:
    if awake is None:
        return dot_score(weights, losses)
    return paid_score(awake_dot(weights, losses, awake), losses, awake)
