"""`combine`'s layout: a row for each round, and a column for each expert or (series, expert)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from olearn_jax._engine.saving import require_same
from olearn_jax._forecasts import frames
from olearn_jax._forecasts.columns import counters, describes_model
from olearn_jax._forecasts.frames import Table, matched, shown
from olearn_jax._forecasts.labels import keys_of, require_common_time, rising_keys
from olearn_jax._forecasts.probabilities import as_classes
from olearn_jax._forecasts.rows import NONE, Outcomes, Rows, joined
from olearn_jax._forecasts.run import Call
from olearn_jax._forecasts.saved_run import EARLIER, Clock, SavedRun
from olearn_jax._forecasts.settings import Settings
from olearn_jax._forecasts.timing import Timing
from olearn_jax._forecasts.view import View, by_series, picked


def lay_out(
    forecasts: Table,
    outcomes: Table,
    awake: Table | None,
    chosen: list,
    timing: Timing,
    settings: Settings,
    earlier: SavedRun | None,
) -> tuple[Call, View]:
    table = _experts_in(frames.as_frame("forecasts", forecasts), chosen, earlier)
    if isinstance(settings.loss, Mapping) and table.columns.nlevels == 1:
        table = pd.concat(dict.fromkeys(settings.loss, table), axis=1)
    index, columns, classes = table.index, table.columns, None
    batch = columns.unique(0) if columns.nlevels == 2 else None
    for name, each in ("loss", settings.loss), ("delay", timing.delay):
        if isinstance(each, Mapping):
            matched(name, "series", pd.Index(list(each)), index[:0] if batch is None else batch)
    experts, _ = joined(earlier.experts if earlier else [], columns.unique(-1).map(str))
    advice = by_series(table, experts, np.nan)
    has_expert = by_series(pd.DataFrame(1.0, [0], columns), experts, 0)[0] > 0
    levels = np.broadcast_to(1.0, advice.shape)
    if awake is not None:
        levels = by_series(frames.as_levels(awake, table), experts, 0)
    if settings.is_on_probabilities and batch is not None:
        advice, outcomes = as_classes(table, advice, outcomes, experts)
        classes, batch, columns = batch, None, columns.unique(1)
        levels, has_expert = levels[:, :1], has_expert[:1]
    truth = frames.as_outcomes(outcomes, index, batch)
    own = [""] if batch is None else [*map(str, batch)]
    series, numbers = joined(earlier.series if earlier else [], own)
    described = {"layout": "wide", "classes": None if classes is None else [*map(str, classes)]}

    if earlier is None:
        keys, clock, unsaved = _first_clock(index, timing)
        is_new, repeated, late = np.ones(advice.shape[:2], bool), 0, None
        is_unlabelled = index.name is None and index.equals(pd.RangeIndex(len(index)))
        places = matched("outcomes", "row", truth.index, index, allows_more=not is_unlabelled)
        values = truth.to_numpy()[places]
    else:
        for name, value in described.items():
            require_same(EARLIER, name, earlier.settings[name], value)
        if ("" in earlier.series) != (batch is None):
            require_same(EARLIER, "series", earlier.series[:3], own[:3])
        keys, clock, unsaved = _keys_like(earlier, index, rising=True), earlier.clock.copy(), ""
        is_new = earlier.are_new(numbers, time=keys[:, None])
        repeated = int((keys <= np.sort(earlier.rows.time)[-1]).sum())
        late, values = _later_outcomes(earlier, truth, numbers, index, repeated)

    # Rows laid out for days to come stay new. Under a delay they cannot, having let time pass.
    is_filled = ~np.isnan(values).all(1)
    is_filled[~is_filled] = ~np.isnan(table.to_numpy()[~is_filled]).all(1)
    filled = max(int(np.flatnonzero(is_filled).max(initial=-1)) + 1, repeated, 0 if earlier else 1)
    seen = len(index) if timing.has_delay else filled
    issued, known, deadlines = timing.of(index, repeated, seen, clock)
    delays = pd.Series(timing.delay, pd.RangeIndex(1) if batch is None else batch).to_numpy()
    cells = numbers, keys[:seen, None], issued[:seen, None], known[:seen, None] + delays
    parts = *np.broadcast_arrays(*cells), advice[:seen], levels[:seen], values[:seen]
    columns_given = outcomes.values() if isinstance(outcomes, Mapping) else [outcomes]
    called = [x.name for x in columns_given if isinstance(x, pd.Series)]
    call = Call(
        series=series,
        experts=experts,
        present=picked(has_expert, pd.Index(own).get_indexer(series), 0) > 0,
        rows=Rows(*(x.reshape(-1, *x.shape[2:]) for x in parts)),
        is_new=is_new[:seen].ravel(),
        labels=index[:seen].repeat(len(own)),
        targets=["y", *(x for x in truth if isinstance(x, str)), *called],
        sure=experts if chosen else earlier.experts if earlier else [],
        outcomes=late,
        deadlines=deadlines,
        settings=described | timing.described(index),
        clock=clock,
        unsaved=unsaved,
    )
    given = np.full(is_new.shape, NONE)
    given[:seen] = call.numbers_after(earlier).reshape(seen, len(own))
    truth = pd.DataFrame(values, index, truth.columns).iloc[repeated:]
    return call, View(given[repeated:], truth, repeated, columns, numbers, batch, classes, table)


def _experts_in(table: pd.DataFrame, chosen: list, earlier: SavedRun | None) -> pd.DataFrame:
    if earlier is None and not len(table):
        raise ValueError("forecasts has no rows")
    names = table.columns.get_level_values(-1)
    for name in (x for x in chosen if x not in names):
        raise ValueError(f"forecasts has no column {shown(name)}, which experts= lists")
    for name in [] if chosen else counters(table, earlier.experts if earlier else [])[:1]:
        raise ValueError(
            f"the column {shown(name)} holds no forecasts; leave it out (--exclude), and if rows "
            "are forecast several steps ahead, give issued= or delay="
        )
    spelt = names.map(str)
    is_kept = names.isin(chosen) if chosen else [not describes_model(x, spelt) for x in spelt]
    return frames.as_forecasts(table if all(is_kept) else table.loc[:, is_kept])


def _first_clock(index: pd.Index, timing: Timing) -> tuple[np.ndarray, Clock, str]:
    """The rows' keys, and why the run cannot be saved, which matters only if it is to continue."""
    try:
        kind, keys = rising_keys(index)
    except ValueError as error:
        keys = np.arange(len(index)) if timing.issued is None else index.factorize()[0]
        return keys, {"rounds": 0}, str(error)
    return keys, {"rounds": 0, "label_kind": kind}, ""


def _keys_like(earlier: SavedRun, index: pd.Index, *, rising: bool = False) -> np.ndarray:
    if index.empty:
        return earlier.rows.time[:0]
    kind, keys = (rising_keys if rising else keys_of)(index)
    require_same(EARLIER, "kind of row labels", earlier.clock["label_kind"], kind)
    return keys


def _later_outcomes(
    earlier: SavedRun, truth: pd.DataFrame, numbers: np.ndarray, index: pd.Index, repeated: int
) -> tuple[Outcomes, np.ndarray]:
    """All of them, and each row's. They may stop short of the new rows, but may have no hole."""
    given, wanted = _keys_like(earlier, truth.index), _keys_like(earlier, index)
    for row in np.flatnonzero(pd.Index(given).duplicated())[:1]:
        raise ValueError(f"outcomes repeats the row {shown(truth.index[row])}")
    places, values = pd.Index(given).get_indexer(wanted), truth.to_numpy()
    is_hole = (places == NONE) & (np.sort(given).searchsorted(wanted) < len(given))
    matched("outcomes", "row", index[:0], index[repeated:][is_hole[repeated:]])
    require_common_time(given, np.append(wanted, earlier.rows.time))
    rows, columns = np.nonzero(~np.isnan(values))
    known = Outcomes(numbers[columns], given[rows], values[rows, columns])
    return known, picked(values, places, np.nan)
