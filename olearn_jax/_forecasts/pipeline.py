"""One call of `combine`: from the tables and an earlier run to the results."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from olearn_jax._core.storage import describe
from olearn_jax._engine import devices
from olearn_jax._engine.data_checks import matched_by_label
from olearn_jax._engine.saving import from_named_leaves, migrated, named_leaves
from olearn_jax._forecasts import resuming, steps
from olearn_jax._forecasts.combine import Combined
from olearn_jax._forecasts.forecaster import forecaster
from olearn_jax._forecasts.saved_run import SavedRun, Waiting
from olearn_jax._forecasts.steps import Packing
from olearn_jax._forecasts.tables import Forecasts, as_forecasts, as_outcomes, matched, shown
from olearn_jax._forecasts.timeline import Ledger, Played, play
from olearn_jax._protocol.learner import Learner
from olearn_jax.losses import Percentage


class Settings(NamedTuple):
    learner: Learner | None
    loss: Any
    gradient: bool
    delay: int
    seed: int


def combine_tables(
    forecasts: Any, outcomes: Any, awake: Any, given: Settings, earlier: SavedRun | None
) -> Combined:
    table = as_forecasts(
        forecasts, awake, list(given.loss) if isinstance(given.loss, Mapping) else None
    )
    with devices.placed(lambda: table.values.shape[1], given.learner):
        return _combined(table, as_outcomes(outcomes, table), given, earlier)


def _combined(
    table: Forecasts, truth: pd.DataFrame, given: Settings, earlier: SavedRun | None
) -> Combined:
    learner, loss, gradient, delay, seed = given
    rescales_pools = earlier is None or earlier.settings["rescales_pools"]
    known = [] if earlier is None else earlier.experts
    experts = list(dict.fromkeys(known + table.expert_names()))
    ordered = matched_by_label(learner, experts) if isinstance(learner, Learner) else learner
    build = functools.partial(forecaster, ordered, gradient=gradient, rescales_pools=rescales_pools)
    by_series = dict(zip(table.series_names(), _forecasters(table, build, loss), strict=True))
    losses = {name: each.game.loss for name, each in by_series.items()}
    _require_defined(truth, list(losses.values()))
    settings = {
        "learner": "default" if learner is None else describe(learner),
        "gradient": gradient,
        "delay": delay,
        "seed": seed,
        "rescales_pools": rescales_pools,
        "loss": {name: describe(each) for name, each in losses.items()},
    }
    if earlier is None:
        if table.values.empty:
            raise ValueError("forecasts has no rows")
        series, repeated = table.series_names(), 0
        truth = truth.iloc[matched("outcomes", "row", truth.index, table.values.index)]
        waiting = Waiting.none(len(series), len(experts))
    else:
        resuming.require_same_settings(earlier, settings)
        series = earlier.series
        repeated = resuming.count_repeated(earlier, table)
        table = table.rows(repeated)
        truth, late = resuming.split_outcomes(earlier, truth, table.values.index)

    inward = pd.Index(table.series_names()).get_indexer(series)
    learners = jax.tree.map(lambda *x: np.stack(x), *(by_series[name] for name in series))
    packing = Packing.of(learners, len(series), len(experts))
    if earlier is None:
        first = steps.start(learners, np.uint32(seed), series=len(series), experts=len(experts))
        states = packing.pack(jax.device_get(first), (len(series),))[None]
    else:
        waiting = resuming.with_late_outcomes(earlier.waiting, late[:, inward], len(experts))
        states = _restored(earlier, learners, packing, len(experts))
    first_round = 0 if earlier is None else earlier.rounds
    places = table.places(series, experts)
    ledger = Ledger(waiting, table, places, truth.to_numpy()[:, inward], first_round)
    _require_no_gaps(learners, ledger)
    played = play(learners, packing, states, ledger, delay)

    # Rows laid out for days to come stay new. Under a delay they cannot, having let time pass.
    seen = len(truth) if delay else max(_count_filled(table, truth), int(earlier is None))
    saved: SavedRun | str
    try:
        saved = SavedRun(
            settings,
            series,
            experts,
            first_round + seen,
            *resuming.saved_labels(earlier, table.rows(0, seen), played.kept),
            played.waiting,
            named_leaves(packing.unpack(played.states)),
        )
    except ValueError as error:  # Labels in no order matter only if the run is to continue.
        saved = str(error)
    results = _labelled(played, table, truth, np.argsort(inward))
    return Combined(*results, repeated, table, losses, saved)


def _forecasters(table: Forecasts, build: Callable, loss: Any) -> list[Learner]:
    """One for each series, in the table's order."""
    if not isinstance(loss, Mapping):
        return [build(loss)] * len(table.series_names())
    given = np.arange(len(loss))[matched("loss", "series", pd.Index(list(loss)), table.series)]
    each = [build(one) for one in loss.values()]
    if len({jax.tree.structure(one) for one in each}) > 1:
        raise ValueError("the losses of a batch may differ only in their numbers, such as tau")
    return [each[at] for at in given]


def _require_defined(truth: pd.DataFrame, losses: list) -> None:
    is_zero = (truth.to_numpy() == 0).any(1)
    if isinstance(losses[0], Percentage) and is_zero.any():
        raise ValueError(
            f"the outcome in row {shown(truth.index[is_zero.argmax()])} is 0, where the "
            "percentage loss is not defined; use another loss, or leave that outcome out"
        )


def _require_no_gaps(learners: Learner, ledger: Ledger) -> None:
    if "awake" in learners.reads:
        return
    if (ledger.places < 0).any() or (ledger.forecasts.levels() != 1).any():
        raise ValueError(
            "some experts are asleep or missing, which this learner cannot handle; give an expert "
            "learner, or one with ol.Specialists inside it"
        )


def _count_filled(table: Forecasts, truth: pd.DataFrame) -> int:
    """The number of rows up to the last that has a forecast or an outcome."""
    is_blank = np.isnan(table.values.to_numpy()).all(1) & np.isnan(truth.to_numpy()).all(1)
    return int(np.flatnonzero(~is_blank).max(initial=-1)) + 1


def _restored(earlier: SavedRun, learners: Learner, packing: Packing, experts: int) -> np.ndarray:
    like = jax.tree.unflatten(packing.structure, packing.leaves)
    states = from_named_leaves(like, migrated(earlier.states, like), resuming.EARLIER)
    if newcomers := experts - len(earlier.experts):
        states = jax.device_get(steps.admit(learners, states, count=newcomers, packing=packing))
    return packing.pack(states, (len(earlier.waiting.rounds) + 1, len(earlier.series)))


def _labelled(
    played: Played, table: Forecasts, truth: pd.DataFrame, outward: np.ndarray
) -> tuple[Any, pd.DataFrame, pd.Series, Any]:
    """The predictions, the weights, the next weights and the outcomes."""
    index, columns = table.values.index, table.values.columns
    predictions = pd.DataFrame(played.predictions[:-1, outward], index, table.series)
    truth = truth.set_axis(index)
    if table.series is None:
        predictions, truth = predictions[0].rename("prediction"), truth.iloc[:, 0]
    weights = pd.DataFrame(played.weights[:-1], index, columns, copy=False)
    return predictions, weights, pd.Series(played.weights[-1], columns, name="weight"), truth
