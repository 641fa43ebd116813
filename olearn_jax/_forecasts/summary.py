"""The record of a run so far, beside baselines and the oracles that know the outcomes."""

import functools

import jax
import numpy as np
import pandas as pd

from olearn_jax._core.context import EMPTY, Context
from olearn_jax._forecasts.probabilities import for_loss, is_on_probabilities
from olearn_jax._forecasts.run import Run
from olearn_jax._forecasts.scores import Accounts, Totals
from olearn_jax._forecasts.view import View
from olearn_jax._protocol.games import Game
from olearn_jax.comparators import BestMixture, BestPoint, BestSequence, Comparator
from olearn_jax.sets import Box

_NOTHING = np.full(3, np.nan)
Found = tuple[np.ndarray, str]  # Total scores, which are NaN for an oracle that is left out.


class Record:
    """Of the series `at` a place in the view, or of all, with those that this call lacks."""

    def __init__(self, run: Run, view: View, at: int | None = None, totals: Totals | None = None):
        self.run, self.numbers, columns = run, view.numbers[[at or 0]], view.columns
        self.is_pooled = view.series is not None and at is None
        if self.is_pooled:
            self.numbers = np.array([n for n in range(len(run.call.series)) if run.loss_of(n)])
        elif columns.nlevels == 2:
            columns = columns[columns.get_level_values(0) == columns.unique(0)[at]]
        self.by_series = totals or run.scores(self.rows)
        with np.errstate(invalid="ignore"):
            self.totals = Totals(*(x[self.numbers].sum(0) for x in self.by_series))
        labels, everyone = {str(x): x for x in columns.unique(-1)}, pd.Index(run.call.experts)
        labels |= {x: x for x in everyone[self.totals.rounds > 0] if x not in labels}
        self.experts = pd.Index(list(labels.values()), name=columns.names[-1])
        self.places = everyone.get_indexer(list(labels))  # Each one's number in the run.
        # A fixed oracle must play in every round, and so may use only these experts.
        self.without_gaps = self.places[self.totals.rows_awake[self.places] == self.totals.rows]

    @functools.cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(np.isin(self.run.rows.series, self.numbers))

    def by_expert(self) -> pd.DataFrame:
        totals, run = self.totals, self.run
        rounds = totals.rounds[self.places]
        columns = {
            "rounds": rounds,
            "mean_loss": totals.experts[self.places, 0] / np.where(rounds == 0, np.nan, rounds),
            "regret": totals.regrets[self.places],
        }
        if run.settings.is_on_probabilities and run.settings.learner is None:
            # ln K / eta for each series, where both losses are mixable up to eta = 1.
            bound = len(self.numbers) * np.log(len(run.call.experts))
            columns["bound"] = np.nan if run.was_late[self.numbers].any() else bound
        return pd.DataFrame(columns, self.experts)

    def summary(self, switches: int | None) -> pd.DataFrame:
        """Without `switches`, or for several series, it solves no oracle."""
        totals = self.totals
        if not totals.rows:
            raise ValueError(
                "no row has both a forecast and an outcome, so there is nothing to compare"
            )
        paid, mean, median = totals.baselines
        gaps = "" if (totals.rounds[self.places] == totals.rows).all() else "of the awake"
        note = f"over {totals.rows:,.0f} rows"
        note += f" of {len(self.numbers):,} series" * (len(self.numbers) > 1)
        if start := getattr(self.run.earlier, "clock", {}).get("scores_from"):
            note += f", after the first {start:,}"
        found = {"combination": (paid, note), "mean": (mean, gaps)}
        found["best expert"] = _NOTHING, (note := self._note_on_gaps())
        if (best := self.best_expert()) is not None:
            name = self.experts[self.places == best][0]
            found["best expert"] = totals.whole[best], f"{name}{', ' + note if note else ''}"
        if switches is not None and not self.is_pooled:
            found |= self._oracles(switches)
        found["median"] = median, gaps
        scores, notes = zip(*found.values(), strict=True)
        loss, square, size = np.transpose(scores)
        with np.errstate(invalid="ignore"):
            regret = np.where(loss == paid[0], 0, paid[0] - loss)
        columns = {"mean_loss": loss / totals.rows, "regret": regret, "note": notes}
        if not self.run.settings.is_on_probabilities:
            columns |= {"rmse": np.sqrt(square / totals.rows), "mae": size / totals.rows}
        return pd.DataFrame(columns, pd.Index(list(found), name="oracle"))

    def best_expert(self) -> int | None:
        return min(self.without_gaps, key=lambda k: self.totals.whole[k, 0], default=None)

    def _note_on_gaps(self) -> str:
        usable, experts = len(self.without_gaps), len(self.experts)
        if not usable:
            return "left out: no expert is awake in every row"
        return "" if usable == experts else f"among the {usable} of {experts} experts without gaps"

    def _oracles(self, switches: int) -> dict[str, Found]:
        ((loss, _),) = self.run.by_loss(self.rows)
        accounts = Accounts(loss, self.run.rows, self.run.predictions, self.rows)
        fixed: dict[str, Comparator] = {"best convex": BestMixture()}
        if not is_on_probabilities(loss):
            fixed["best linear"] = BestPoint(Box(-np.inf, np.inf))
        if len(accounts.rows) < self.totals.rows:
            note = "left out: a saved run keeps its latest rows only"
            return dict.fromkeys([*fixed, "best sequence"], (_NOTHING, note))
        found = {name: self._weights(accounts, comparator) for name, comparator in fixed.items()}
        return found | {"best sequence": _best_sequence(accounts, switches)}

    def _weights(self, accounts: Accounts, comparator: Comparator) -> Found:
        advice, note = accounts.advice[:, self.without_gaps], self._note_on_gaps()
        if not advice.size:
            return _NOTHING, note
        with jax.enable_x64(True):
            given, outcomes = map(np.asarray, for_loss(accounts.loss, advice, accounts.outcomes))
        try:
            best = comparator.solve(Game(accounts.loss), outcomes, Context().replace(advice=given))
        except ValueError as error:  # The loss is not convex, or not defined at all weights.
            return _NOTHING, f"left out: {error}"
        forecasts = np.einsum("k,tk...->t...", np.asarray(best.point), advice)
        return np.append(best.loss, accounts.scores(forecasts[:, None]).sum(0)[0, 1:]), note


def _best_sequence(accounts: Accounts, switches: int) -> Found:
    limit = f"at most {switches} switch{'es' * (switches != 1)}"
    is_awake, scores = accounts.awake > 0, accounts.of_experts()
    best = BestSequence(switches).solve(Game(), np.where(is_awake, scores[..., 0], np.inf), EMPTY)
    if best.loss == np.inf:
        return _NOTHING, f"left out: no sequence with {limit} is always awake"
    total = scores[np.arange(len(scores)), np.asarray(best.point)].sum(0)
    return total, limit if is_awake.all() else f"{limit}, always on an awake expert"
