"""One call of `combine`: from the tables and the earlier progress to the results and the new."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from olearn_jax._core.learner import Learner
from olearn_jax._core.storage import describe
from olearn_jax._engine.saving import from_named_leaves, named_leaves, require_same
from olearn_jax._forecasts import kernel, order
from olearn_jax._forecasts.combined import Combined
from olearn_jax._forecasts.kernel import Packing
from olearn_jax._forecasts.progress import Progress, Waiting
from olearn_jax._forecasts.recipe import forecaster
from olearn_jax._forecasts.rounds import Ledger, Played, play
from olearn_jax._forecasts.tables import Forecasts, as_forecasts, as_outcomes, matched, shown
from olearn_jax.losses import Percentage

_EARLIER = "the earlier run"


def combine_tables(
    forecasts: Any,
    outcomes: Any,
    awake: Any,
    learner: Learner | None,
    loss: Any,
    gradient: bool,
    delay: int,
    earlier: Progress | None,
) -> Combined:
    table = as_forecasts(forecasts, awake, list(loss) if isinstance(loss, Mapping) else None)
    truth = as_outcomes(outcomes, table)
    by_series = dict(
        zip(table.series_names(), _forecasters(table, learner, loss, gradient), strict=True)
    )
    losses = {name: each.game.loss for name, each in by_series.items()}
    _require_defined(truth, list(losses.values()))
    settings = {
        "learner": "default" if learner is None else describe(learner),
        "gradient": gradient,
        "delay": delay,
        "loss": {name: describe(each) for name, each in losses.items()},
    }
    if earlier is None:
        if table.values.empty:
            raise ValueError("forecasts has no rows")
        series, experts, repeated = table.series_names(), table.expert_names(), 0
        truth = truth.iloc[matched("outcomes", "row", truth.index, table.values.index)]
        waiting = Waiting.none(len(series), len(experts))
    else:
        _require_same_settings(earlier, settings)
        series, known = earlier.series, set(earlier.experts)
        experts = earlier.experts + [name for name in table.expert_names() if name not in known]
        repeated = _count_repeated(earlier, table)
        table = table.rows(repeated)
        truth, late = _split_outcomes(earlier, truth, table.values.index)

    inward = pd.Index(table.series_names()).get_indexer(series)
    learners = jax.tree.map(lambda *x: np.stack(x), *(by_series[name] for name in series))
    packing = Packing.of(learners, len(experts))
    if earlier is None:
        states = packing.pack(jax.device_get(kernel.start(learners, experts=len(experts))))[None]
    else:
        waiting = _updated(earlier.waiting, late[:, inward], len(experts))
        states = _restored(earlier, learners, packing, len(experts))
    first_round = 0 if earlier is None else earlier.rounds
    places = table.places(series, experts)
    ledger = Ledger(waiting, table, places, truth.to_numpy()[:, inward], first_round)
    _require_no_gaps(learners, ledger)
    played = play(learners, packing, states, ledger, delay)

    # Rows laid out for days to come stay new. Under a delay they cannot, having let time pass.
    seen = len(truth) if delay else max(_count_filled(table, truth), int(earlier is None))
    progress: Progress | str
    try:
        progress = Progress(
            settings,
            series,
            experts,
            first_round + seen,
            *_labels(earlier, table.rows(0, seen), played.kept),
            played.waiting,
            named_leaves(packing.unpack(played.states)),
        )
    except ValueError as error:  # Labels in no order matter only if the run is to continue.
        progress = str(error)
    results = _labelled(played, table, truth, np.argsort(inward))
    return Combined(*results, repeated, table, losses, progress)


def _forecasters(table: Forecasts, learner: Any, loss: Any, gradient: bool) -> list[Learner]:
    """One for each series, in the table's order."""
    if not isinstance(loss, Mapping):
        return [forecaster(learner, loss, gradient)] * len(table.series_names())
    given = np.arange(len(loss))[matched("loss", "series", pd.Index(list(loss)), table.series)]
    each = [forecaster(learner, one, gradient) for one in loss.values()]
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


def _require_same_settings(earlier: Progress, settings: dict[str, Any]) -> None:
    require_same(_EARLIER, "series", sorted(earlier.series), sorted(settings["loss"]))
    for name in "learner", "gradient", "delay":
        require_same(_EARLIER, name, earlier.settings[name], settings[name])
    for name, loss in settings["loss"].items():
        require_same(_EARLIER, "loss", earlier.settings["loss"][name], loss)


def _keys_like(earlier: Progress, index: pd.Index, *, rising: bool = True) -> np.ndarray:
    if index.empty:
        return earlier.labels[:0]
    kind, keys = (order.rising_keys if rising else order.keys_of)(index)
    require_same(_EARLIER, "kind of row labels", earlier.label_kind, kind)
    return keys


def _count_repeated(earlier: Progress, table: Forecasts) -> int:
    keys = _keys_like(earlier, table.values.index)
    if earlier.label_kind == "numbers":
        for row in np.flatnonzero(keys == earlier.labels[0]):
            order.require_same_start(earlier.first_row, table.rows(int(row)))
    return int((keys <= earlier.labels[-1]).sum())


def _count_filled(table: Forecasts, truth: pd.DataFrame) -> int:
    """The number of rows up to the last that has a forecast or an outcome."""
    is_blank = np.isnan(table.values.to_numpy()).all(1) & np.isnan(truth.to_numpy()).all(1)
    return int(np.flatnonzero(~is_blank).max(initial=-1)) + 1


def _split_outcomes(
    earlier: Progress, truth: pd.DataFrame, new_rows: pd.Index
) -> tuple[pd.DataFrame, np.ndarray]:
    """The outcomes of the new rows, and those of the waiting rows."""
    keys = _keys_like(earlier, truth.index, rising=False)
    if (repeats := pd.Index(keys).duplicated()).any():
        raise ValueError(f"outcomes repeats the row {shown(truth.index[repeats.argmax()])}")
    late = truth.set_axis(keys).reindex(earlier.labels[1:-1]).to_numpy()
    # Outcomes may stop short of the newest rows, but may have no hole and no row of their own.
    reached = int((_keys_like(earlier, new_rows) <= np.sort(keys)[-1]).sum()) if len(keys) else 0
    truth = truth.iloc[~(keys <= earlier.labels[-1])]
    if len(truth):
        truth = truth.iloc[matched("outcomes", "row", truth.index, new_rows[:reached])]
    return truth.set_axis(new_rows[:reached]).reindex(new_rows), late


def _updated(waiting: Waiting, late: np.ndarray, experts: int) -> Waiting:
    """With the outcomes that have arrived, and with new experts asleep."""
    padding = (0, 0), (0, 0), (0, experts - waiting.advice.shape[2])
    return waiting._replace(
        advice=np.pad(waiting.advice, padding, constant_values=np.nan),
        awake=np.pad(waiting.awake, padding),
        outcomes=np.where(np.isnan(late), waiting.outcomes, late),
    )


def _restored(earlier: Progress, learners: Learner, packing: Packing, experts: int) -> np.ndarray:
    like = jax.tree.unflatten(packing.structure, packing.leaves)
    states = from_named_leaves(like, earlier.states, _EARLIER)
    if newcomers := experts - len(earlier.experts):
        states = jax.device_get(kernel.admit(learners, states, count=newcomers))
    return packing.pack(states)


def _labels(
    earlier: Progress | None, table: Forecasts, kept: np.ndarray
) -> tuple[str, dict[str, int], np.ndarray]:
    if earlier is None:
        kind, keys = order.rising_keys(table.values.index)
        first_row = order.checksums(table) if kind == "numbers" else {}
        return kind, first_row, np.concatenate([keys[:1], keys[kept], keys[-1:]])
    old, new = earlier.labels, _keys_like(earlier, table.values.index)
    waiting, last = np.concatenate([old[1:-1], new])[kept], np.concatenate([old, new])[-1:]
    return earlier.label_kind, earlier.first_row, np.concatenate([old[:1], waiting, last])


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
