"""What the reductions that hold a loss function share: the loss, the advice, and who sleeps."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import Context, present, require_rows, require_vector
from olearn_jax._core.logspace import weighted_mean
from olearn_jax._learners.reductions.dot_loss import UnderDotLoss
from olearn_jax._protocol.games import Move
from olearn_jax.losses import Custom, Loss


class HoldsLoss(UnderDotLoss):
    """A reduction with a field `loss`, in which a bare function is stored as a `Custom`."""

    _inner_takes: ClassVar[tuple[str, ...]] = ("losses",)

    def __post_init__(self) -> None:
        if isinstance(loss := vars(self)["loss"], type):
            raise TypeError(f"the loss must be built first: write {loss.__name__}(...)")
        if callable(loss):
            vars(self)["loss"] = loss if isinstance(loss, Loss) else Custom(loss)
        elif loss is not getattr(type(self), "loss", ...):  # A default of None may stay.
            raise TypeError(
                f"{type(self).__name__}'s loss must come from ol.losses, "
                f"or be a function of (action, outcome), not {loss!r}"
            )
        super().__post_init__()

    def check(self) -> None:
        super().check()
        self._require_feedback(*self._inner_takes)

    def inner_context(self, context: Context) -> Context:
        """If the inner learner lets experts sleep, NaN advice is asleep."""
        awake = context.awake
        if "awake" in self.learner.reads and context.advice is not None:
            here = present(context.advice)
            if awake is not None:
                require_vector("awake", awake, here)
            awake = here if awake is None else jnp.where(here == 0, 0, awake)
        return Context(awake=awake, hint=context.hint)

    def act(self, move: Move) -> Move:
        """A sleeper's advice may be NaN, so an awake expert's takes its place in the move."""
        advice, awake = move.context.advice, move.inner.context.awake
        if advice is None:
            raise ValueError(
                f"{type(self).__name__} needs the experts' actions: "
                "give advice= in ol.adversaries.Table or ol.Context"
            )
        require_rows("the advice", advice, move.weights)
        if awake is not None:
            is_awake = jnp.expand_dims(awake != 0, range(1, advice.ndim))
            first = jnp.where(awake != 0, jnp.arange(len(advice)), len(advice)).min()
            stand_in = jax.lax.stop_gradient(advice.at[first].get(mode="fill", fill_value=0))
            advice = jnp.where(is_awake, advice, stand_in)
        move = move.replace(context=move.context.replace(advice=advice, awake=awake))
        # With nobody awake there is no forecast: it is NaN, not 0.
        return move.replace(action=if_anyone(move, self._forecast(move, advice), jnp.nan))

    def _forecast(self, move: Move, advice: Array) -> Array:
        return weighted_mean(move.weights, advice)


def if_anyone(move: Move, value: Array, otherwise: Array | float) -> Array:
    awake = move.context.awake
    return value if awake is None else jnp.where((awake != 0).any(), value, otherwise)


def nan_if_any_nan(values: Array, *data: Array) -> Array:
    """Comparisons and zero weights swallow a NaN, so pass it on for the engine to report."""
    return values + sum(jnp.where(jnp.isnan(x).any(), jnp.nan, 0.0) for x in data)
