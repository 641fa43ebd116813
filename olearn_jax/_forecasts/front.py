"""`combine`, apart from its parts, because they import pandas and `import olearn_jax` must not."""

import os
from typing import Any

import jax

from olearn_jax._core.learner import Learner
from olearn_jax._core.ranges import require_count
from olearn_jax._core.tracing import one_call
from olearn_jax._forecasts.combined import Combined
from olearn_jax._forecasts.progress import Progress, read_progress


def combine(
    forecasts: Any,
    outcomes: Any,
    *,
    learner: Learner | None = None,
    loss: Any = None,
    gradient: bool = True,
    awake: Any = None,
    delay: int = 0,
    start: Combined | str | os.PathLike | None = None,
) -> Combined:
    """Combine the experts' forecasts, each row with weights learnt from the rows before it.

    It works in float64, whatever JAX's settings, in time and memory linear in the rows.

    Args:
        forecasts: A DataFrame with a row for each round and a column for each expert. NaN means
            that the expert is asleep. For a batch of series, a dict of such tables, or one table
            with columns (series, expert).
        outcomes: A Series with the same row labels. A row with NaN gets a forecast and no update.
            For a batch, a DataFrame with a column for each series, or one Series for them all.
        learner: An expert learner. One that assumes losses in [0, 1] is rescaled from the rounds
            so far. The default is a `Pool` of scale-free `MLPoly` learners with long and short
            memories, with and without the gradient trick; it needs no rate, range or horizon.
        loss: One from `ol.losses`, or a function of (forecast, outcome); by default `Square()`.
            For a batch, it may be a dict with a loss for each series, such as quantile levels.
        gradient: Whether to use the gradient trick, and so compete with the best mixture. Without
            it the learner sees the experts' own losses, and competes with the best expert.
        awake: How awake each expert is, in [0, 1], with the labels of `forecasts`.
        delay: How many rounds later than usual an outcome may be used.
        start: An earlier result, or the file that its `save` wrote, to continue with the same
            learner, loss, gradient and delay. Experts are matched by name. Rows up to its last
            label are not forecast or learnt again, but may bring outcomes that it waits for.

    Raises:
        ValueError: If labels do not match, a cell is not a finite number or NaN, or the settings
            differ from those of `start`.
    """
    from olearn_jax._forecasts.combination import combine_tables

    delay = require_count("delay", delay, "[0, 1000000000]")
    if not isinstance(gradient, bool):
        raise TypeError(f"gradient must be True or False, not {gradient!r}")
    earlier: Progress | None
    if isinstance(start, str | os.PathLike):
        earlier = read_progress(start)
    elif start is None or isinstance(start, Combined):
        earlier = None if start is None else start._to_continue()
    else:
        raise TypeError(f"start must be a result of combine or a path, not {type(start).__name__}")
    with jax.enable_x64(True), one_call():
        return combine_tables(forecasts, outcomes, awake, learner, loss, gradient, delay, earlier)
