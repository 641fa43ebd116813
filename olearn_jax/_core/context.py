"""What a learner knows before it moves."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import as_float, weighted_mean
from olearn_jax._core.module import PyTree, Record, Tree, is_array
from olearn_jax._core.truth import Truth

READERS = {
    "advice": "wrap it in ol.Convex, ol.ExpConcave, ol.Mixable or ol.GradientTrick",
    "awake": "wrap it in ol.Specialists",
    "hint": "use ol.OptimisticHedge or ol.OptimisticGradientDescent",
    "features": "wrap it in ol.GradientTrick or ol.Classifiers",
}


class Context(Record):
    """What is known before the move. For a whole table, each array has a leading axis of rounds.

    Attributes:
        advice: The experts' actions, of shape (K, ...). NaN means asleep under `Specialists`.
        awake: How awake each expert is, in [0, 1], of shape (K,).
        hint: A guess of the coming losses, of shape (K,).
        features: The features of the object to predict, of shape (d,).
        played: Only for `update`, when an outcome arrives late: the learner's state
            when it made that round's move. The outcome is then taken at that move.
        paid: Only for `update`: the move's dot loss, if a reduction has it. A rule that takes
            regrets from it gives a sleeper a regret of exactly 0, not one of rounding size.
        log_advice: ln of advice that is probabilities, if those may underflow.
    """

    advice: Array | None = None
    awake: Array | None = None
    hint: Array | None = None
    features: Array | None = None
    played: PyTree = None
    paid: Array | None = None
    log_advice: Array | None = None
    _truth: Truth | None = None  # No learner is shown this.

    def given(self) -> tuple[str, ...]:
        """The names of the arrays that are present."""
        return tuple(name for name in READERS if getattr(self, name) is not None)

    def needed(self, name: str) -> Array:
        """One of those arrays, which the round must have."""
        if (values := getattr(self, name)) is None:
            raise ValueError(f"this learner needs {name}= in ol.adversaries.Table or ol.Context")
        return values


EMPTY = Context()


def as_arrays(context: Context | None) -> Context:
    if context is None:
        return EMPTY
    if not isinstance(context, Context):
        raise TypeError(f"the context must be an ol.Context, not {type(context).__name__}")
    return context.replace(**{name: as_float(getattr(context, name)) for name in context.given()})


def played_state(state: Tree, context: Context) -> Tree:
    """The state from which the move now being learnt from was made."""
    return state if context.played is None else context.played


def inputs(context: Context) -> Array | None:
    """What weights multiply: the advice or the features, if the round has either."""
    if context.advice is not None and context.features is not None:
        raise ValueError("a round can have advice or features, but not both")
    return context.features if context.advice is None else context.advice


def combined(weights: Array, context: Context) -> Array:
    """The action of some weights: their mean of the round's inputs, or else they themselves."""
    values = inputs(context)
    if values is None:
        return weights
    require_rows("the advice" if context.features is None else "the features", values, weights)
    return weighted_mean(weights, values)


def require_rows(name: str, values: Array, weights: Array) -> None:
    if values.shape[:1] != weights.shape:
        raise ValueError(
            f"{name} must have {weights.size} entries, as the learner does, "
            f"not shape {values.shape}"
        )


def require_vector(name: str, values: Array, weights: Array) -> None:
    if values.shape != weights.shape:
        raise ValueError(f"{name} must have shape {weights.shape}, not {values.shape}")


def present(values: Array) -> Array:
    """1 for each expert whose entry holds no NaN, and 0 for the others."""
    return (~jnp.isnan(values)).reshape(len(values), -1).all(1).astype(values.dtype)


def with_sleepers(context: Context, outcome: Array) -> Context:
    """With neither levels nor inputs, a NaN in the outcome marks a sleeper."""
    is_unmarked = (
        context.awake is None and inputs(context) is None and is_array(outcome) and outcome.ndim
    )
    return context.replace(awake=present(outcome)) if is_unmarked else context


def size_of(outcome: Array, context: Context) -> int:
    """The number of experts or dimensions that a round implies."""
    values = next(x for x in (context.advice, context.features, outcome) if x is not None)
    if not is_array(values):
        raise ValueError(
            "an outcome that is a pytree is for a model: give ol.GradientTrick(rule, loss, "
            "params=start). If it is an outcome and its context, the context must be an ol.Context"
        )
    if not jnp.shape(values):
        raise ValueError(
            "each round must have a loss for each expert, or come with advice or features: "
            "give a table of shape (rounds, experts), or ol.adversaries.Table(y, advice=...) or "
            "features=...; for a point that is scored on y itself, Table(y, dimension=1)"
        )
    return jnp.shape(values)[0]
