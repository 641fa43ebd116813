"""What the reductions that hold a loss function share: the loss, the advice, and who sleeps."""

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import Context, present, require_rows, require_vector
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.learner import Learner
from olearn_jax.losses import Custom, Loss


def store_loss(owner: Learner) -> None:
    """Put a reduction's `loss` in its stored form, in which a bare function is a `Custom`."""
    if isinstance(loss := vars(owner)["loss"], type):
        raise TypeError(f"the loss must be built first: write {loss.__name__}(...)")
    if not callable(loss):
        raise TypeError(
            f"{type(owner).__name__}'s loss must come from ol.losses, "
            f"or be a function of (action, outcome), not {loss!r}"
        )
    object.__setattr__(owner, "loss", loss if isinstance(loss, Loss) else Custom(loss))


def experts_context(learner: Learner, context: Context) -> Context:
    """The context of an inner learner. If that lets experts sleep, NaN advice is asleep."""
    awake = context.awake
    if "awake" in learner.reads and context.advice is not None:
        here = present(context.advice)
        if awake is not None:
            require_vector("awake", awake, here)
        awake = here if awake is None else jnp.where(here == 0, 0, awake)
    return Context(awake=awake, hint=context.hint)


def with_advice(move: Move, owner: Learner) -> Move:
    """The move, with an awake expert's advice in place of each sleeper's, which may be NaN."""
    advice, awake = move.context.advice, move.inner.context.awake
    if advice is None:
        raise ValueError(
            f"{type(owner).__name__} needs the experts' actions: "
            "give advice= in ol.adversaries.Table or ol.Context"
        )
    require_rows("the advice", advice, move.weights)
    if awake is not None:
        is_awake = jnp.expand_dims(awake != 0, range(1, advice.ndim))
        chosen = is_awake & (jnp.cumsum(is_awake, 0) == 1)
        stand_in = jax.lax.stop_gradient(jnp.where(chosen, advice, 0).sum(0))
        advice = jnp.where(is_awake, advice, stand_in)
    return move.replace(context=move.context.replace(advice=advice, awake=awake))


def with_forecast(move: Move, action: Array) -> Move:
    """With nobody awake there is no forecast: it is NaN, not 0."""
    return move.replace(action=if_anyone(move, action, jnp.nan))


def if_anyone(move: Move, value: Array, otherwise: Array | float) -> Array:
    awake = move.context.awake
    return value if awake is None else jnp.where((awake != 0).any(), value, otherwise)


def nan_if_any_nan(values: Array, *data: Array) -> Array:
    """Comparisons and zero weights swallow a NaN, so pass it on for the engine to report."""
    return values + sum(jnp.where(jnp.isnan(x).any(), jnp.nan, 0.0) for x in data)
