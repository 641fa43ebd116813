"""`combine` and its result. Their parts import pandas, which `import olearn_jax` must not."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import jax

from olearn_jax._core.ranges import require_count
from olearn_jax._core.tracing import one_call
from olearn_jax._engine.checks import SEEDS
from olearn_jax._forecasts.saved_run import SavedRun, read_run, write_run
from olearn_jax._protocol.learner import Learner

if TYPE_CHECKING:
    import pandas as pd

    from olearn_jax._forecasts.scores import Accounts
    from olearn_jax._forecasts.tables import Forecasts


def combine(
    forecasts: Any,
    outcomes: Any,
    *,
    learner: Learner | None = None,
    loss: Any = None,
    gradient: bool = True,
    awake: Any = None,
    delay: int = 0,
    seed: int = 0,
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
        seed: For a learner that samples. Every series of a batch gets the same.
        start: An earlier result, or the file that its `save` wrote, to continue with the same
            learner, loss, gradient, delay and seed. Experts are matched by name. Rows up to its
            last label are not forecast or learnt again, but may bring outcomes that it waits for.

    Raises:
        ValueError: If labels do not match, a cell is not a finite number or NaN, or the settings
            differ from those of `start`.
    """
    from olearn_jax._forecasts.pipeline import Settings, combine_tables

    delay = require_count("delay", delay, "[0, 1000000000]")
    seed = require_count("seed", seed, SEEDS)
    if not isinstance(gradient, bool):
        raise TypeError(f"gradient must be True or False, not {gradient!r}")
    earlier: SavedRun | None
    if isinstance(start, str | os.PathLike):
        earlier = read_run(start)
    elif start is None or isinstance(start, Combined):
        earlier = None if start is None else start._to_continue()
    else:
        raise TypeError(f"start must be a result of combine or a path, not {type(start).__name__}")
    with jax.enable_x64(True), one_call():
        settings = Settings(learner, loss, gradient, delay, seed)
        return combine_tables(forecasts, outcomes, awake, settings, earlier)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Combined:
    """The combined forecasts of one call of `combine`. A continued run holds only its new rows.

    In a batch, `predictions` and `outcomes` have a column for each series, the weights have columns
    (series, expert), and `combined[series]` is the result of one series.

    Attributes:
        predictions: The forecast of each row; NaN where no expert was awake.
        weights: The weights behind it, with the labels of the forecasts. A sleeper's is 0.
        next_weights: The weights of the next round, if every expert is awake in it.
        outcomes: The outcomes of these rows.
        repeated: How many of the given rows an earlier run had forecast already.
    """

    predictions: pd.Series | pd.DataFrame
    weights: pd.DataFrame
    next_weights: pd.Series
    outcomes: pd.Series | pd.DataFrame
    repeated: int
    _forecasts: Forecasts
    _losses: dict[str, Any]
    _saved: SavedRun | str  # Or why the run cannot continue.

    def summary(self, *, switches: int = 5) -> pd.DataFrame:
        """The combination beside the oracles, on the rows that have a forecast and an outcome.

        The oracles are the mean of the experts, the best expert, the best convex and linear
        combinations, and the best sequence of experts with at most `switches` switches. The
        columns are `mean_loss`, the combination's total `regret` against that oracle, and a `note`
        that says how it treated gaps, or why it is left out and NaN.
        """
        from olearn_jax._forecasts.scores import summary

        switches = require_count("switches", switches, "[0, inf)")
        return self._by_series(lambda accounts: summary(accounts, switches))

    def expert_regret(self) -> pd.DataFrame:
        """For each expert, its `rounds`, its `mean_loss` and the combination's `regret` in them.

        A round counts by how awake the expert was. A positive regret means that it did better.
        """
        return self._by_series(lambda accounts: accounts.by_expert())

    def save(self, path: str | os.PathLike) -> None:
        """Write what `combine(..., start=path)` needs: atomically, and with no pickle.

        Of the rows, the file holds only those that still await an outcome.
        """
        write_run(path, self._to_continue())

    def __getitem__(self, series: Hashable) -> Combined:
        names = self._forecasts.series
        if names is None or series not in names:
            known = "it is no batch" if names is None else f"it has {list(names)}"
            raise KeyError(f"this result has no series {series!r}; {known}")
        return Combined(
            self.predictions[series].rename("prediction"),
            self.weights[series],
            self.next_weights.loc[series],
            self.outcomes[series],
            self.repeated,
            self._forecasts.of_series(series),
            {"": self._losses[str(names[names.get_loc(series)])]},
            "one series of a batch cannot be saved or continued alone; use the whole result",
        )

    def __repr__(self) -> str:
        names = self._forecasts.series
        batch = "" if names is None else f", series={len(names)}"
        experts = len(self._forecasts.expert_names())
        return f"Combined(rows={len(self.weights)}, experts={experts}{batch})"

    def _to_continue(self) -> SavedRun:
        if isinstance(self._saved, str):
            raise ValueError(self._saved)
        return self._saved

    def _accounts(self) -> Accounts:
        from olearn_jax._forecasts.scores import Accounts

        return Accounts.of(self._forecasts, self.predictions, self.outcomes, self._losses[""])

    @one_call()
    def _by_series(self, tabulate: Any) -> pd.DataFrame:
        import pandas as pd

        if (names := self._forecasts.series) is None:
            return tabulate(self._accounts())
        return pd.concat([tabulate(self[name]._accounts()) for name in names], keys=names)
