"""`combine`'s layout: a row for each round, and a column for each expert or (series, expert)."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from olearn_jax._engine.saving import require_same
from olearn_jax._forecasts.classes import as_classes
from olearn_jax._forecasts.combine import Combined
from olearn_jax._forecasts.frames import Forecasts, as_forecasts, as_outcomes, matched, shown
from olearn_jax._forecasts.labels import keys_of, rising_keys, warn_of_order
from olearn_jax._forecasts.rows import NONE, Outcomes, Rows, last_of_series
from olearn_jax._forecasts.run import Call, Run
from olearn_jax._forecasts.saved_run import SavedRun
from olearn_jax._forecasts.settings import EARLIER, Settings
from olearn_jax._forecasts.timing import Timing
from olearn_jax._forecasts.view import View, picked


def combine_wide(
    forecasts: Any, outcomes: Any, awake: Any, timing: Timing, given: Settings, earlier: Any
) -> Combined:
    by_series = [x for x in (given.loss, timing.delay) if isinstance(x, Mapping)]
    table = as_forecasts(
        forecasts, awake, list(given.loss) if by_series[:1] == [given.loss] else None
    )
    for each in by_series:
        name, names = "loss" if each is given.loss else "delay", table.series
        matched(name, "series", pd.Index(list(each)), pd.Index([]) if names is None else names)
    classes, probabilities = None, None
    if given.is_on_probabilities and table.series is not None:
        classes = table.series
        table, probabilities, outcomes = as_classes(table, outcomes)
    truth, index = as_outcomes(outcomes, table), table.values.index
    if earlier is None and not len(index):
        raise ValueError("forecasts has no rows")
    series = list(dict.fromkeys((earlier.series if earlier else []) + table.series_names()))
    experts = list(dict.fromkeys((earlier.experts if earlier else []) + table.expert_names()))
    settings = {"layout": "wide", "classes": None if classes is None else [*map(str, classes)]}
    for name, value in settings.items() if earlier else ():
        require_same(EARLIER, name, earlier.settings[name], value)
    if earlier is not None and ("" in earlier.series) != (table.series is None):
        require_same(EARLIER, "series", earlier.series[:3], table.series_names()[:3])
    numbers = pd.Index(series).get_indexer(table.series_names())
    places = table.places(table.series_names(), experts)

    if earlier is None:
        warn_of_order(index, timing.is_given)
        keys, clock = _first_clock(table)
        is_new, repeated = np.ones((len(index), len(numbers)), bool), 0
        late = None
    else:
        keys, clock = _keys_like(earlier, index), earlier.clock
        _require_same_start(clock, table, keys)
        last = last_of_series(earlier.rows.series, len(series))[numbers]
        is_new = (last == NONE) | (keys[:, None] > earlier.rows.time[last])
        latest = np.sort(earlier.rows.time)[-1]
        repeated, late = int((keys <= latest).sum()), _by_time(earlier, truth, numbers)
    values = _aligned(truth, index, repeated, earlier)

    # Rows laid out for days to come stay new. Under a delay they cannot, having let time pass.
    is_filled = ~(np.isnan(table.values.to_numpy()).all(1) & np.isnan(values).all(1))
    filled = max(int(np.flatnonzero(is_filled).max(initial=-1)) + 1, repeated, 0 if earlier else 1)
    seen = len(index) if timing.has_delay else filled
    is_new[seen:] = False
    cells = np.where(is_new, is_new.cumsum().reshape(is_new.shape) - 1, NONE)
    at, column = np.nonzero(is_new)
    first = earlier.clock["rounds"] - repeated if earlier else 0
    times = timing.of(table, series, first, repeated, seen, earlier.clock if earlier else {})
    advice = table.values.to_numpy() if probabilities is None else probabilities
    levels = np.broadcast_to(1.0, (len(at), len(experts)))
    if table.awake is not None:
        levels = _by_expert(table.awake.to_numpy(), at, places[column], 0)
    rows = Rows(
        numbers[column],
        keys[at],
        times.issued[at],
        times.known[at] + times.delays[numbers[column]],
        _by_expert(advice, at, places if len(places) == 1 else places[column], np.nan),
        levels,
        values[at, column],
    )
    present = np.zeros((len(series), len(experts)), bool)
    present[numbers] = places >= 0
    clock = clock if isinstance(clock, str) else clock | times.clock | {"rounds": first + seen}
    settings |= timing.described()
    call = Call(
        series,
        experts,
        present,
        rows,
        index,
        at,
        late,
        times.horizons,
        settings,
        clock,
    )
    run = Run(call, given, earlier)
    cells = np.where(cells == NONE, NONE, cells + run.old)[repeated:]
    view = View(
        cells, index[repeated:], table.values.columns, numbers, table.series, classes, table=table
    )
    shown_outcomes = pd.DataFrame(values[repeated:], view.index, truth.columns)
    return view.combined(run, shown_outcomes, repeated)


def _by_expert(
    values: np.ndarray, rows: np.ndarray, places: np.ndarray, blank: float
) -> np.ndarray:
    """Some rows' cells in the order of the experts. A plain table is not copied."""
    if places.shape == (1, values.shape[1]) and (places == np.arange(places.size)).all():
        return picked(values, rows, blank)
    found = values[rows[:, None], places]
    found[np.broadcast_to(places < 0, found.shape[:2])] = blank
    return found


def _aligned(truth: pd.DataFrame, index: pd.Index, repeated: int, earlier: Any) -> np.ndarray:
    """The outcome of each row. Those of a continued run may stop short, but may have no hole."""
    if earlier is None:
        is_unlabelled = index.name is None and index.equals(pd.RangeIndex(len(index)))
        places = matched("outcomes", "row", truth.index, index, allows_more=not is_unlabelled)
        return truth.to_numpy()[places]
    given, wanted = (_keys_like(earlier, x, rising=False) for x in (truth.index, index))
    places = pd.Index(given).get_indexer(wanted)
    if len(given):
        lacking = (
            (places < 0) & (wanted <= np.sort(given)[-1]) & (np.arange(len(index)) >= repeated)
        )
        matched("outcomes", "row", index[:0], index[lacking])
    return picked(truth.to_numpy(), places, np.nan)


def _by_time(earlier: SavedRun, truth: pd.DataFrame, numbers: np.ndarray) -> Outcomes:
    keys, values = _keys_like(earlier, truth.index, rising=False), truth.to_numpy()
    if (repeats := pd.Index(keys).duplicated()).any():
        raise ValueError(f"outcomes repeats the row {shown(truth.index[repeats.argmax()])}")
    rows, columns = np.nonzero(~np.isnan(values))
    return Outcomes(numbers[columns], keys[rows], values[rows, columns])


def _first_clock(table: Forecasts) -> tuple[np.ndarray, dict[str, Any] | str]:
    try:
        kind, keys = rising_keys(table.values.index)
    except ValueError as error:  # Labels in no order matter only if the run is to continue.
        return np.arange(len(table.values)), str(error)
    if kind != "numbers":
        return keys, {"label_kind": kind, "first_label": None, "first_row": {}}
    return keys, {"label_kind": kind, "first_label": keys[0].item(), "first_row": _checksums(table)}


def _keys_like(earlier: SavedRun, index: pd.Index, *, rising: bool = True) -> np.ndarray:
    if index.empty:
        return earlier.rows.time[:0]
    kind, keys = (rising_keys if rising else keys_of)(index)
    require_same(EARLIER, "kind of row labels", earlier.clock["label_kind"], kind)
    return keys


def _checksums(forecasts: Forecasts) -> dict[str, int]:
    """A checksum of each forecast in the first row, to six digits, by its column."""
    first = forecasts.values.iloc[0].dropna()
    return {shown(name): zlib.crc32(f"{value:.5e}".encode()) for name, value in first.items()}


def _require_same_start(clock: dict[str, Any], table: Forecasts, keys: np.ndarray) -> None:
    """Rows that are only numbered must not be taken for old ones when the numbers start again."""
    for row in (
        np.flatnonzero(keys == clock["first_label"]) if clock["first_label"] is not None else ()
    ):
        saved, given = clock["first_row"], _checksums(table.rows(int(row)))
        common = saved.keys() & given.keys()
        if (not common and (saved or given)) or any(saved[name] != given[name] for name in common):
            raise ValueError(
                f"row {shown(table.values.index[row])} is not the row that the run began with "
                "under that number, so new rows cannot be told from old. Label the rows with "
                "dates or running numbers, or give the whole table each time"
            )
