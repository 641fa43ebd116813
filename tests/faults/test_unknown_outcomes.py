"""No forecast learns from an outcome that was not known, whatever the labels and the layout."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import olearn_jax as ol
from tests.test_combine import HEDGE, NAN, table
from tests.test_combine_time import DAY, ROUNDS, TIMINGS, hedge_by_loop

DAYS = pd.date_range("2019-12-10", periods=40)
MONTHS = pd.date_range("2019-01-01", periods=40, freq="MS")
LABELS = {
    "dates": DAYS,
    "periods": MONTHS.to_period("M"),
    "years": pd.Index(1980 + ROUNDS),
    "years as text": pd.Index(1980 + ROUNDS).astype(str),
    "weeks": pd.Index([f"week {n}" for n in ROUNDS]),
    "quarters": pd.Index([f"Q{1 + n % 4} {2001 + n // 4}" for n in ROUNDS]),
    **{x: DAYS.strftime(x) for x in ("%F", "%m/%d/%Y", "%d.%m.%y", "%d %B %Y", "%d%b%Y")},
    **{x: MONTHS.strftime(x) for x in ("%b-%y", "%Y %b", "%d/%m/%Y")},
    "two-digit years": (MONTHS - pd.DateOffset(years=21)).strftime("%b-%y"),
    "no year": DAYS.strftime("%d-%b"),
    "weeks of a season": pd.Index((ROUNDS + 39) % 52 + 1, name="week"),
    "epiweeks": pd.Index([f"EW{2022 + (n + 39) // 52}{(n + 39) % 52 + 1:02}" for n in ROUNDS]),
    "twelve hours": pd.date_range("2020", periods=40, freq="h").strftime("%m/%d/%Y %I:%M %p"),
    "day and hour": pd.MultiIndex.from_product([DAYS[:10], [0, 6, 12, 18]], names=["day", "Hora"]),
    "year and month": pd.MultiIndex.from_arrays([MONTHS.year, MONTHS.strftime("%b")]),
}
ORDERS = {
    "as it is": ROUNDS,
    "reversed": ROUNDS[::-1],
    "shuffled": np.random.default_rng(0).permutation(40),
    "one row late": np.r_[:9, 10:40, 9],
}


def combined(forecasts, y, **settings):
    return ol.combine(forecasts, y, learner=HEDGE, **settings)


@pytest.mark.parametrize("name", LABELS)
def test_labels_of_any_spelling_run_oldest_first_and_in_no_other_order(name):
    forecasts, y = (x.set_axis(LABELS[name]) for x in table())
    wanted = hedge_by_loop(forecasts.to_numpy(), y.to_numpy(), ROUNDS, ROUNDS - 1)
    assert_allclose(combined(forecasts, y).predictions, wanted, 1e-12)
    for order in [*ORDERS.values()][1:]:
        for timing in {}, {"delay": 2}, {"block": 3}, {"block": "label"}:
            with pytest.raises(ValueError, match="Sort the rows, oldest first"):
                combined(forecasts.iloc[order], y, **timing)


@pytest.mark.parametrize(
    "labels",
    [
        ["ann", "cy", "bo", "al"],
        ["x 9", "b", "c", "a"],
        [1, NAN, 2, 3],
        ORDERS["shuffled"],
        [f"user_{n}" for n in ORDERS["shuffled"]],
        ROUNDS % 24,
        pd.Index(ROUNDS % 24, name="hour"),
        pd.Index(ROUNDS % 4 * 6, name="hour"),
        [f"{9 + n % 16 // 2}:{n % 2 * 3}0" for n in ROUNDS],
        MONTHS.strftime("%B"),
        DAYS.strftime("%a"),
    ],
)
def test_labels_that_come_round_or_tell_no_time_keep_their_order(labels):
    found = combined(*(x.set_axis(labels) for x in table(len(labels))))
    assert_array_equal(found.predictions, combined(*table(len(labels))).predictions)


def test_events_and_classes_with_the_newest_row_first_are_refused():
    chances, y = table(gaps=0)[0][::-1] / 20, table()[1] > 10
    for forecasts in chances, {True: chances, False: 1 - chances}:
        with pytest.raises(ValueError, match="oldest first"):
            ol.combine(forecasts, y, loss=ol.losses.Log())


SHARED = {
    "dates": DAYS[:10].repeat(4),
    "text": DAYS[:10].repeat(4).strftime("%m/%d/%Y"),
    "numbers": pd.Index(ROUNDS // 4),
    "date and shop": pd.MultiIndex.from_product([DAYS[:10], range(4)], names=["date", "shop"]),
    "team and date": pd.MultiIndex.from_arrays([[*"wxyz"] * 10, DAYS[:10].repeat(4)]),
}


@pytest.mark.parametrize("name", SHARED)
def test_rows_that_share_a_time_are_one_block_unless_told_otherwise(name):
    forecasts, y = (x.set_axis(SHARED[name]) for x in table())
    for timing, issued in ({}, ROUNDS // 4 * 4 - 1), ({"block": 1}, ROUNDS - 1):
        wanted = hedge_by_loop(forecasts.to_numpy(), y.to_numpy(), ROUNDS, issued)
        assert_allclose(combined(forecasts, y, **timing).predictions, wanted, 1e-12)


def test_series_that_follow_one_another_in_a_wide_table_are_refused():
    index = pd.MultiIndex.from_product([[1, 2], DAYS[:20]])
    with pytest.raises(ValueError, match="combine_long"):
        combined(*(x.set_axis(index) for x in table()))


@pytest.mark.parametrize(
    "labels",
    [
        ROUNDS[::-1],
        pd.Index(ROUNDS[::-1] % 24, name="hour"),
        MONTHS[::-1].strftime("%b"),
        2000 + ROUNDS % 20,
        MONTHS[np.r_[15:24, :12]].strftime("%b-%y"),
        MONTHS[ROUNDS % 24].strftime("%b-%y"),
        DAYS[ROUNDS % 20].strftime("%m/%d/%y"),
    ],
)
def test_labels_that_run_backwards_or_go_back_to_an_earlier_date_are_refused(labels):
    with pytest.raises(ValueError, match="oldest first"):
        combined(*(x.set_axis(labels) for x in table(len(labels))))


def test_a_nowcast_does_not_know_the_outcome_that_it_forecasts():
    cutoffs = 1 + ROUNDS[:39] // 3
    forecasts, y = table(39, gaps=0)
    times = cutoffs + ROUNDS[:39] % 3 - 1
    y = y.to_numpy()[times]
    # The last forecast of a time is issued a step after it.
    wanted = hedge_by_loop(forecasts.to_numpy(), y, times + 2, cutoffs)
    found = combined(forecasts.set_axis(times), y, issued=cutoffs)
    assert_allclose(found.predictions, wanted, 1e-12)
    frame = forecasts.reset_index(drop=True).assign(unique_id="s", ds=times, cutoff=cutoffs, y=y)
    whole = ol.combine_long(frame, learner=HEDGE)
    assert_allclose(whole.predictions, wanted, 1e-12)
    later = ol.combine_long(frame, learner=HEDGE, start=ol.combine_long(frame[:18], learner=HEDGE))
    assert_allclose(later.predictions, wanted[18:], 1e-12)
    assert_allclose(later.intervals(), whole.intervals()[18:], 1e-10)


def test_a_later_call_loses_no_outcomes_to_another_hour_or_name():
    (forecasts, y), frame = table(gaps=0), four_steps_ahead().rename(columns={"y": "sales"})
    noon, settings = pd.Timedelta("12h"), {"learner": HEDGE, "target": "sales"}
    with pytest.raises(ValueError, match="hours and zones"):
        combined(forecasts[9:], y[:8].shift(freq=noon), start=combined(forecasts[:9], NAN * y))
    first = ol.combine_long(frame[:9].assign(sales=NAN), **settings)
    with pytest.raises(ValueError, match="hours and zones"):
        ol.combine_long(frame[9:], frame.assign(ds=frame["ds"] + noon)[:8], start=first, **settings)
    for given in frame, frame.rename(columns={"sales": "Y"}):
        with pytest.raises(ValueError, match="target="):
            ol.combine_long(given[9:], start=first, learner=HEDGE)


def four_steps_ahead():
    forecasts, y = table(gaps=0)
    return forecasts.assign(y=y, unique_id="s").rename_axis("ds").reset_index()


@pytest.mark.parametrize(
    ("name", "values", "settings"),
    [
        ("horizon", 4, {}),
        ("horizon", 10, {}),
        ("h", 1 + ROUNDS % 4, {}),
        ("lead_hours", 24.0 * (1 + ROUNDS % 4), {}),
        ("k", 1 + ROUNDS % 4, {}),
        ("k", 1.0 + ROUNDS % 4, {}),
        ("k", 8.0 + ROUNDS % 5, {}),
        ("k", np.array([6.0, 12, 24, 48, 168])[ROUNDS % 5], {}),
        ("k", (1 + ROUNDS % 4) / 24, {}),
        ("lead", 0.5 + ROUNDS % 4 / 2, {}),
        ("lead", 0.5 + ROUNDS % 4 / 2, {"experts": [*"abc"]}),
        ("horizon", 4, {"experts": [*"abc"]}),
        ("horizon", 4, {"series": ["unique_id", "horizon"]}),
        ("gap", 4 * DAY, {"experts": [*"abc"]}),
        ("made_on", table()[1].index - 4 * DAY, {"experts": [*"abc"]}),
        ("forecast_origin", ROUNDS + 7, {}),
        ("days ahead", 1.0 + ROUNDS % 4, {}),
        ("fh", 1 + ROUNDS % 4, {"experts": [*"abc"]}),
        ("made_on", table()[1].index[ROUNDS // 4 * 4], {"experts": [*"abc"]}),
        ("made_on", (table()[1].index - 4 * DAY).where(ROUNDS > 0), {"experts": [*"abc"]}),
        ("made_on", table()[1].index.tz_localize("UTC") - 4 * DAY, {"experts": [*"abc"]}),
        ("cutoff_date", DAYS.strftime("%m/%d/%Y"), {"experts": [*"abc"]}),
        ("made_on", DAYS[0], {"experts": [*"abc"]}),
        ("made_on", (table()[1].index - 4 * DAY).astype(str), {}),
    ],
)
def test_a_long_table_that_tells_of_horizons_needs_its_times_of_issue(name, values, settings):
    with pytest.raises(ValueError, match=f"'{name}'.*issued="):
        ol.combine_long(four_steps_ahead().assign(**{name: values}), learner=HEDGE, **settings)


def test_a_series_may_be_named_by_its_origin():
    frame = four_steps_ahead()
    found = ol.combine_long(
        frame.rename(columns={"unique_id": "origin"}), series="origin", learner=HEDGE
    )
    assert_array_equal(found.predictions, combined(*table(gaps=0)).predictions)


@pytest.mark.parametrize("name", ["cutoff", "Cutoff"])
def test_cutoffs_count_as_a_column_or_in_the_index(name):
    frame = four_steps_ahead().assign(horizon=4, **{name: lambda x: x["ds"] - 4 * DAY})
    wanted = hedge_by_loop(frame[[*"abc"]].to_numpy(), frame["y"].to_numpy(), ROUNDS, ROUNDS - 4)
    for given in frame, frame.set_index(["unique_id", name]):
        assert_allclose(ol.combine_long(given, learner=HEDGE).predictions, wanted, 1e-12)


def test_a_wide_table_that_tells_of_horizons_needs_its_times_of_issue():
    forecasts, y = table()
    cutoffs = y.index - 4 * DAY
    for given in (
        forecasts.assign(cutoff=cutoffs),
        forecasts.assign(cutoff=ROUNDS - 4),
        forecasts.assign(horizon=4),
        forecasts.set_index(cutoffs, append=True),
    ):
        with pytest.raises(ValueError, match="issued="):
            combined(given, y.to_numpy())


# Each layout takes the forecasts and outcomes of 40 rows, whose times and issues are given with it.


def wide(forecasts, y, **settings):
    found = combined(forecasts, y, bias=True, **settings)
    return found.intervals().assign(prediction=found.predictions)


def batch(forecasts, y):
    return combined({1: forecasts, 3: forecasts}, y, delay={1: 0, 3: 2}).predictions[[3]]


def event(forecasts, y):
    return ol.combine(forecasts / 20, (y > 10).where(y.notna()), loss=ol.losses.Log()).weights


def classes(forecasts, y):
    tables = {"high": forecasts / 20, "low": 1 - forecasts / 20}
    names = (y > 10).map({True: "high", False: "low"}).where(y.notna())
    return ol.combine(tables, names, loss=ol.losses.Brier()).predictions


def long(forecasts, y, cutoffs=None, is_apart=False):
    frame = forecasts.assign(y=y.to_numpy(), ds=y.index, unique_id="s").reset_index(drop=True)
    frame = frame if cutoffs is None else frame.assign(cutoff=cutoffs[y.index].to_numpy())
    tables = (frame.drop(columns="y"), frame) if is_apart else (frame,)
    found = ol.combine_long(*tables, learner=HEDGE, bias=True)
    return found.intervals().assign(prediction=found.predictions)


def row_for_each_model(forecasts, y):
    frame = forecasts.assign(y=y, ds=y.index, unique_id="s").melt(["unique_id", "ds", "y"])
    return ol.combine_long(frame, model="variable", learner=HEDGE).weights


def continued(forecasts, y):
    first = combined(forecasts[:18], y[:18], delay=3)
    return pd.concat([first.weights, combined(forecasts, y, delay=3, start=first).weights])


DATES = table()[1].index
WINDOWS = ROUNDS // 5 * 5 - 1
CUTOFFS = pd.Series(DATES[0] + WINDOWS * pd.Timedelta("1D"), DATES)
PAIRS = ROUNDS // 2
LAYOUTS = {
    "wide": (wide, {}, ROUNDS, ROUNDS - 1),
    **{name: (wide, timing, ROUNDS, issued) for name, (timing, issued) in TIMINGS.items()},
    "issued by label": (wide, {"issued": CUTOFFS}, ROUNDS, WINDOWS),
    "repeated labels": (wide, {}, PAIRS, PAIRS - 1),
    "repeated labels, late": (wide, {"delay": 2}, PAIRS, PAIRS - 2),
    "batch": (batch, {}, ROUNDS, ROUNDS - 3),
    "event": (event, {}, PAIRS, PAIRS - 1),
    "classes": (classes, {}, PAIRS, PAIRS - 1),
    "long": (long, {}, ROUNDS, ROUNDS - 1),
    "cutoffs": (long, {"cutoffs": CUTOFFS}, ROUNDS, WINDOWS),
    "two tables": (long, {"cutoffs": CUTOFFS, "is_apart": True}, ROUNDS, WINDOWS),
    "row for each model": (row_for_each_model, {}, ROUNDS, ROUNDS - 1),
    "continued": (continued, {}, ROUNDS, ROUNDS - 4),
}
IN_ANY_ORDER = "issued", "issued by label", "long", "cutoffs", "two tables", "row for each model"


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", LAYOUTS)
def test_nothing_moves_with_an_outcome_that_was_not_known(name, order):
    def results(outcomes):
        found = layout(forecasts.iloc[rows], outcomes.iloc[rows], **settings)
        return found.to_numpy()[rows.argsort()]

    (layout, settings, times, issued), rows = LAYOUTS[name], ORDERS[order]
    settings = {"issued": settings["issued"][rows]} if name == "issued" else settings
    forecasts, y = (x.set_axis(DATES[times]) for x in table(gaps=0))
    if order != "as it is" and name not in IN_ANY_ORDER:
        with pytest.raises(ValueError, match=r"oldest first|labels that rise"):
            results(y)
        return
    before, random = results(y), np.random.default_rng(1)
    for now in random.choice(times.max() * 2 // 3, 2):
        after = results(y.where(now >= times, random.choice([NAN, -50, 50], 40)))
        assert_array_equal(after[issued <= now], before[issued <= now])
        assert not np.allclose(after, before)
