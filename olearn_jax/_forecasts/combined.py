"""What `combine` returns."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from olearn_jax._core.ranges import require_count
from olearn_jax._core.tracing import one_call
from olearn_jax._forecasts.progress import Progress, write_progress

if TYPE_CHECKING:
    import pandas as pd

    from olearn_jax._forecasts.accounts import Accounts
    from olearn_jax._forecasts.tables import Forecasts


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
    _progress: Progress | str  # Or why the run cannot continue.

    def summary(self, *, switches: int = 5) -> pd.DataFrame:
        """The combination beside the oracles, on the rows that have a forecast and an outcome.

        The oracles are the mean of the experts, the best expert, the best convex and linear
        combinations, and the best sequence of experts with at most `switches` switches. The
        columns are `mean_loss`, the combination's total `regret` against that oracle, and a `note`
        that says how it treated gaps, or why it is left out and NaN.
        """
        from olearn_jax._forecasts.oracles import summary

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
        write_progress(path, self._to_continue())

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

    def _to_continue(self) -> Progress:
        if isinstance(self._progress, str):
            raise ValueError(self._progress)
        return self._progress

    def _accounts(self) -> Accounts:
        from olearn_jax._forecasts.accounts import Accounts

        return Accounts.of(self._forecasts, self.predictions, self.outcomes, self._losses[""])

    @one_call()
    def _by_series(self, tabulate: Any) -> pd.DataFrame:
        import pandas as pd

        if (names := self._forecasts.series) is None:
            return tabulate(self._accounts())
        return pd.concat([tabulate(self[name]._accounts()) for name in names], keys=names)
