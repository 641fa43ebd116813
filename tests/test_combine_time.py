"""The one rule for time, in wide and in long tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import olearn_jax as ol
from olearn_jax._engine import kernel_stages
from olearn_jax._forecasts import player
from tests.test_combine import HEDGE, NAN, table

DAY = pd.Timedelta("1D")


def hedge_by_loop(advice, outcomes, time, issued):
    """Hedge's regrets are a sum, so each row is played from the outcomes known at its issue."""
    predictions, regrets = np.full(len(time), NAN), np.zeros(advice.shape)
    for row in np.argsort(issued, kind="stable"):
        known, x = (time <= issued[row]) & (issued < issued[row]), advice[row]
        if not np.isnan(x).all():
            weights = np.exp(0.1 * regrets[known].sum(0)) * ~np.isnan(x)
            p = predictions[row] = np.average(np.nan_to_num(x), weights=weights)
            regrets[row] = np.nan_to_num(2 * (p - outcomes[row]) * (p - x))
    return predictions


def long_table(series=4, seed=0):
    """Ragged series with three horizons from each cutoff, in no order."""
    random, parts = np.random.default_rng(seed), []
    for number in range(series):
        forecasts, y = table(30, seed + number)
        for horizon in 1, 2, 3:
            part = (forecasts + random.normal(0, 0.2, forecasts.shape)).assign(y=y, h=horizon)
            part = part.assign(unique_id=f"s{number}", ds=y.index, cutoff=y.index - horizon * DAY)
            parts.append(part[3 * number :].sample(frac=0.8, random_state=random))
    return pd.concat(parts).sample(frac=1, random_state=random).reset_index(drop=True)


def combined(frame, **settings):
    return ol.combine_long(frame, experts=list("abc"), **{"learner": HEDGE} | settings)


ROUNDS = np.arange(40)
ISSUES = ROUNDS - np.random.default_rng(0).integers(0, 6, 40)
TIMINGS = {
    "delay": ({"delay": 3}, ROUNDS - 4),
    "rows": ({"block": 6}, ROUNDS // 6 * 6 - 1),
    "weeks": ({"block": "W"}, ROUNDS // 7 * 7 - 1),
    "fortnights": ({"block": "2W"}, (ROUNDS + 7) // 14 * 14 - 8),
    "months, late": ({"block": "M", "delay": 2}, np.where(ROUNDS < 31, -3, 28)),
    "issued": ({"issued": pd.Timestamp("2024-01-01") + ISSUES * pd.Timedelta("1D")}, ISSUES),
}


@pytest.mark.parametrize("name", TIMINGS)
def test_a_wide_table_matches_a_plain_loop(name):
    (forecasts, y), (timing, issued) = table(), TIMINGS[name]
    y.iloc[[4, 11]] = NAN
    wanted = hedge_by_loop(forecasts.to_numpy(), y.to_numpy(), ROUNDS, issued)
    assert_allclose(ol.combine(forecasts, y, learner=HEDGE, **timing).predictions, wanted, 1e-12)


@pytest.mark.parametrize("name", ["rows", "weeks", "months, late"])
def test_a_run_goes_on_in_the_middle_of_a_block(name):
    (forecasts, y), settings = table(), TIMINGS[name][0] | {"learner": HEDGE}
    parts = [None]
    for first, stop in (0, 3), (3, 4), (4, 33), (33, 34), (34, 40):
        parts.append(ol.combine(forecasts[first:stop], y[first:stop], start=parts[-1], **settings))
    whole = ol.combine(forecasts, y, **settings)
    assert_allclose(pd.concat(x.predictions for x in parts[1:]), whole.predictions, 1e-12)
    assert_allclose(pd.concat(x.intervals() for x in parts[1:]), whole.intervals(), 1e-10)


def test_times_as_text_may_span_a_change_of_the_clocks():
    index = pd.date_range("2024-03-10", periods=40, tz="Europe/Paris")
    issued = index - pd.DateOffset(days=3)
    found = ol.combine(
        *(x.set_axis(index.astype(str)) for x in table()), learner=HEDGE, issued=issued.astype(str)
    )
    assert_array_equal(found.predictions, ol.combine(*table(), learner=HEDGE, delay=2).predictions)


def test_a_day_is_that_of_the_labels_time_zone():
    index = pd.date_range("2024-03-30 10:00", periods=40, freq="h", tz="Europe/Paris")
    forecasts, y = (x.set_axis(index) for x in table(gaps=0))
    weights = ol.combine(forecasts, y, learner=HEDGE, block="1D").weights["a"]
    assert weights.groupby(weights, sort=False).size().tolist() == [14, 23, 3]


def test_each_horizon_of_a_batch_has_its_delay():
    forecasts, y = table()
    batch = ol.combine({1: forecasts, 3: forecasts}, y, learner=HEDGE, delay={3: 2, 1: 0})
    for horizon in 1, 3:
        alone = ol.combine(forecasts, y, learner=HEDGE, delay=horizon - 1)
        assert_allclose(batch.predictions[horizon], alone.predictions, 1e-12)


def test_a_day_ahead_backtest(shared):
    forecasts = pd.read_csv(shared("data/epf_de_hourly.csv"), index_col="time")
    found = ol.combine(forecasts, y := forecasts.pop("y"), block="1D")
    assert ((found.predictions - y) ** 2).mean() ** 0.5 == pytest.approx(5.887, abs=5e-4)
    for level in 0.5, 0.8, 0.9, 0.95:
        assert abs(y.between(*found.intervals(level).to_numpy().T).mean() - level) < 0.015


# Long tables.


@pytest.mark.parametrize("in_pieces", [False, "kernel", "xla"])
def test_a_long_table_matches_a_plain_loop(in_pieces, monkeypatch):
    if in_pieces == "xla":
        monkeypatch.setattr(kernel_stages, "is_slower_than_xla", lambda program: True)
    if in_pieces:
        monkeypatch.setattr(player, "_MOST_LANES", 2)
        monkeypatch.setattr(player, "_MOST_STEPS", 12)
    frame = long_table(3 if in_pieces else 4)
    found = combined(frame)
    for name, own in frame.groupby("unique_id"):
        columns = (own[x].to_numpy() for x in (list("abc"), "y", "ds", "cutoff"))
        assert_allclose(found.predictions[own.index], hedge_by_loop(*columns), 1e-12)
        assert found[name].predictions.equals(found.predictions[own.index])
    assert_allclose(
        (found.weights * frame[list("abc")]).sum(axis=1, min_count=1), found.predictions
    )
    errors = frame[list("abc")].median(axis=1) - frame["y"], found.predictions - frame["y"]
    wanted = [[(x**2).mean() ** 0.5, x.abs().mean()] for x in errors]
    assert_allclose(found.summary().loc[["median", "combination"], ["rmse", "mae"]], wanted)


@pytest.mark.parametrize("engine", ["kernel", "xla"])
@pytest.mark.parametrize("seed", range(3))
def test_short_and_long_waits_in_the_smallest_bank(engine, seed, monkeypatch):
    """Most states go round the ring. Those of the long waits, and those that are saved, cannot."""
    monkeypatch.setattr(kernel_stages, "is_slower_than_xla", lambda program: engine == "xla")
    monkeypatch.setattr(player, "_BANK_BYTES", 0)
    random, time = np.random.default_rng(seed), np.tile(np.arange(300), 5)
    waits = np.where(random.random(1500) < 0.02, random.integers(100, 300, 1500), seed + 1)
    frame = pd.DataFrame(random.normal(size=(1500, 4)), columns=list("abcy"))
    frame = frame.assign(unique_id=np.arange(5).repeat(300), ds=time, cutoff=time - waits)
    frame.loc[random.random(1500) < 0.3, "y"] = NAN
    early, whole = frame["cutoff"] < 120, combined(frame)
    first = combined(frame[early])
    parts = pd.concat([first.predictions, combined(frame[~early], start=first).predictions])
    assert_allclose(parts.sort_index(), whole.predictions, 1e-12)
    for _, own in frame.groupby("unique_id"):
        columns = (own[x].to_numpy() for x in (list("abc"), "y", "ds", "cutoff"))
        assert_allclose(whole.predictions[own.index], hedge_by_loop(*columns), 1e-10)


def test_series_come_and_go_and_outcomes_arrive_in_a_second_table(tmp_path):
    frame, parts, start = long_table(), [], None
    outcomes = frame[["unique_id", "ds", "y"]].drop_duplicates()
    for _, rows in frame.drop(columns="y").groupby(frame["cutoff"].dt.floor("3D")):
        known = outcomes[outcomes["ds"] <= rows["cutoff"].max()]
        today = combined(rows, outcomes=known, start=start)
        today.save(start := tmp_path / "run")
        parts.append(today.intervals(0.8).assign(prediction=today.predictions))
    whole = combined(frame)
    wanted = whole.intervals(0.8).assign(prediction=whole.predictions)
    assert_allclose(pd.concat(parts).sort_index(), wanted, 1e-10)
    again = combined(frame, start=start)
    assert (again.repeated + again.predictions.size, again.predictions.count()) == (len(frame), 0)
    pd.testing.assert_frame_equal(again.summary(), whole.summary())


def test_outcomes_need_no_horizon_and_may_spell_an_id_as_a_number():
    frame, settings = long_table(), {"series": ["unique_id", "h"]}
    frame["unique_id"] = frame["unique_id"].str.replace("s", "0")
    outcomes = frame[["unique_id", "ds", "y"]].drop_duplicates().astype({"unique_id": int})
    found = combined(frame.drop(columns="y"), outcomes=outcomes, **settings)
    assert_array_equal(found.predictions, combined(frame, **settings).predictions)
    with pytest.warns(UserWarning, match="series 1 has no outcomes, and those of 11 have no"):
        combined(frame, outcomes=outcomes.replace({"unique_id": {1: 11}}))
    with pytest.raises(ValueError, match="no time of outcomes"):
        combined(frame, outcomes=outcomes.assign(ds=outcomes["ds"] + DAY / 2))


def test_an_outcome_of_several_horizons_is_revised_once_in_a_call_of_its_own():
    frame, now = long_table(), pd.Timestamp("2024-01-20")
    first = frame[frame["cutoff"] <= now]
    first = first.assign(y=first["y"].where(first["ds"] <= now).mask(first["ds"] == now - DAY, 30))
    outcomes = frame.loc[frame["ds"] <= now, ["unique_id", "ds", "y"]]
    start = combined(frame[:0], outcomes=outcomes, start=combined(first, revisable=2))
    rest = combined(frame, start=start).predictions
    assert_allclose(rest, combined(frame).predictions[rest.index], 1e-12)


def test_the_layout_of_nixtla_needs_no_arguments():
    frame = long_table().query("h == 1").drop(columns="h")
    wanted = combined(frame).predictions
    for given in (
        frame.assign(**{"a-lo-90": 0.0, "horizon": 1}),
        frame.drop(columns="cutoff").set_index("unique_id"),
    ):
        assert_array_equal(ol.combine_long(given, learner=HEDGE).predictions, wanted)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop(columns="ds"), "no column 'ds'.*time="),
        (lambda x: x.drop(columns=["cutoff", "h"]), "two rows for unique_id 's0'"),
        (lambda x: x.assign(y=x["y"] + x["h"]), "two outcomes"),
        (lambda x: x.assign(ds="Monday"), "must hold dates or numbers"),
        (lambda x: x.assign(cutoff=3), "holds numbers, but the column 'ds' holds dates"),
        (lambda x: x.assign(unique_id=None), "no 'unique_id' in row 0"),
        (lambda x: x.assign(b=np.inf), "inf in row 0, column 'b'"),
    ],
)
def test_a_wrong_long_table_is_explained(change, message):
    with pytest.raises(ValueError, match=message):
        combined(change(long_table()))
