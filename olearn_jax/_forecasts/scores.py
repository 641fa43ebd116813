"""The losses of the combination, of the experts, and of the oracles that know the outcomes."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.tracing import compiled, one_call
from olearn_jax._forecasts.tables import Forecasts
from olearn_jax._protocol.games import Game
from olearn_jax.comparators import BestMixture, BestPoint, BestSequence, Comparator
from olearn_jax.sets import Box

_CELLS_AT_ONCE = 2**14
Found = tuple[float, str]  # A total loss, which is NaN for an oracle that is left out, and a note.


class Accounts(NamedTuple):
    rows: np.ndarray  # Their numbers in the table.
    experts: pd.Index
    loss: Any
    advice: np.ndarray  # (T, K). 0 for a sleeper.
    awake: np.ndarray  # (T, K)
    outcomes: np.ndarray
    paid: np.ndarray  # The combination's losses.
    losses: np.ndarray  # (T, K). 0 for a sleeper.

    @classmethod
    def of(
        cls, forecasts: Forecasts, predictions: pd.Series, outcomes: pd.Series, loss: Any
    ) -> "Accounts":
        scored = (predictions.notna() & outcomes.notna()).to_numpy()
        awake, truth = forecasts.levels()[scored], outcomes.to_numpy()[scored]
        advice = np.ascontiguousarray(forecasts.values.to_numpy()[scored])
        advice[awake == 0] = 0
        losses = losses_of(loss, advice, truth)
        losses[awake == 0] = 0
        paid = losses_of(loss, predictions.to_numpy()[scored], truth)
        experts = forecasts.values.columns
        return cls(np.flatnonzero(scored), experts, loss, advice, awake, truth, paid, losses)

    def of_the_mean(self) -> np.ndarray:
        """The losses of the mean of the awake experts, weighted by their levels."""
        mean = np.einsum("tk,tk->t", self.awake, self.advice) / self.awake.sum(1)
        return losses_of(self.loss, mean, self.outcomes)

    def without_gaps(self) -> np.ndarray:
        """The experts that a fixed oracle may use, since it must play in every round."""
        return np.flatnonzero((self.awake > 0).all(0))

    def best_expert(self) -> int | None:
        usable = self.without_gaps()
        return usable[self.losses.sum(0)[usable].argmin()] if len(usable) else None

    def by_expert(self) -> pd.DataFrame:
        rounds, own = self.awake.sum(0, float), np.einsum("tk,tk->k", self.awake, self.losses)
        columns = {
            "rounds": rounds,
            "mean_loss": own / np.where(rounds == 0, np.nan, rounds),
            "regret": np.einsum("tk,t->k", self.awake, self.paid) - own,
        }
        return pd.DataFrame(columns, self.experts)


def losses_of(loss: Any, actions: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The loss of each action in each row, in pieces of one size so that it compiles once."""
    flat, losses = actions.reshape(-1), np.empty(actions.size)
    per_row = actions.shape[1] if actions.ndim == 2 else 1
    with jax.enable_x64(True), one_call():
        for first in range(0, flat.size, _CELLS_AT_ONCE):
            cells = np.minimum(first + np.arange(_CELLS_AT_ONCE), flat.size - 1)
            losses[cells] = _losses(loss, flat[cells], outcomes[cells // per_row])
    return losses.reshape(actions.shape)


@compiled
def _losses(loss: Any, actions: jax.Array, outcomes: jax.Array) -> jax.Array:
    return jax.vmap(loss)(actions, outcomes)


def summary(accounts: Accounts, switches: int) -> pd.DataFrame:
    rounds, paid = len(accounts.paid), accounts.paid.sum()
    if not rounds:
        raise ValueError(
            "no row has both a forecast and an outcome, so there is nothing to compare"
        )
    found = {
        "combination": (paid, f"over {rounds:,} rows"),
        "mean": (
            accounts.of_the_mean().sum(),
            "" if (accounts.awake == 1).all() else "of the awake",
        ),
        "best expert": _best_expert(accounts),
        "best convex": _best_weights(accounts, BestMixture()),
        "best linear": _best_weights(accounts, BestPoint(Box(-np.inf, np.inf))),
        "best sequence": _best_sequence(accounts, switches),
    }
    rows = [(total / rounds, paid - total, note) for total, note in found.values()]
    names = pd.Index(list(found), name="oracle")
    return pd.DataFrame(rows, names, ["mean_loss", "regret", "note"])


def _note_on_gaps(accounts: Accounts) -> str:
    usable, experts = len(accounts.without_gaps()), len(accounts.experts)
    if not usable:
        return "left out: no expert is awake in every row"
    return "" if usable == experts else f"among the {usable} of {experts} experts without gaps"


def _best_expert(accounts: Accounts) -> Found:
    best, note = accounts.best_expert(), _note_on_gaps(accounts)
    if best is None:
        return np.nan, note
    return accounts.losses[:, best].sum(), f"{accounts.experts[best]}{', ' + note if note else ''}"


def _best_weights(accounts: Accounts, comparator: Comparator) -> Found:
    usable, note = accounts.without_gaps(), _note_on_gaps(accounts)
    if not len(usable):
        return np.nan, note
    context = Context(advice=accounts.advice[:, usable])
    try:
        best = comparator.solve(Game(accounts.loss), accounts.outcomes, context)
    except ValueError as error:  # The loss is not convex, or not defined at all weights.
        return np.nan, f"left out: {error}"
    return float(best.loss), note


def _best_sequence(accounts: Accounts, switches: int) -> Found:
    limit = f"at most {switches} switch{'es' * (switches != 1)}"
    is_awake = accounts.awake > 0
    best = BestSequence(switches).solve(Game(), np.where(is_awake, accounts.losses, np.inf), EMPTY)
    if best.loss == np.inf:
        return np.nan, f"left out: no sequence with {limit} is always awake"
    return float(best.loss), limit if is_awake.all() else f"{limit}, always on an awake expert"
