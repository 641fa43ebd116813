"""Saving a combination, and continuing it."""

import pathlib
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import olearn_jax as ol
from olearn_jax._forecasts import run, schedule
from olearn_jax.losses import Pinball
from tests.test_combine import HEDGE, NAN, table

FIXTURES = pathlib.Path(__file__).parent / "fixtures"


def in_parts(forecasts, y, cuts, path, **settings):
    weights, start = [], None
    for first, stop in zip([0, *cuts], [*cuts, len(y)], strict=True):
        part = ol.combine(forecasts.iloc[first:stop], y.iloc[first:stop], start=start, **settings)
        part.save(start := path)
        weights.append(part.weights)
    return pd.concat(weights)


@pytest.mark.parametrize("delay", [0, 4])
def test_any_split_equals_one_run(tmp_path, delay):
    forecasts, y = table()
    y.iloc[[3, 20]] = NAN
    parts = in_parts(forecasts, y, [1, 2, 11, 21, 39], tmp_path / "state", delay=delay)
    assert_allclose(parts, ol.combine(forecasts, y, delay=delay).weights, 0, 1e-14)


@pytest.mark.parametrize(("name", "loss"), [("median", None), ("q90", Pinball(0.9))])
def test_flusight(shared, tmp_path, name, loss):
    forecasts = pd.read_csv(shared(f"data/flusight_us_{name}.csv"), index_col="date")
    y = forecasts.pop("y")
    whole = ol.combine(forecasts, y, loss=loss)
    assert np.isfinite(whole.predictions).all()
    parts = in_parts(forecasts, y, [1, 2, 3, 17, 40, 41, 87], tmp_path / "state", loss=loss)
    assert_allclose(parts, whole.weights, 0, 1e-14)


@pytest.mark.parametrize(
    ("lag", "delay", "whole_table"), [(0, 0, False), (2, 0, True), (1, 2, False)]
)
def test_outcomes_arrive_on_later_days(tmp_path, lag, delay, whole_table):
    forecasts, y = table(12)
    start, weights = None, []
    for day in range(12):
        known = y.iloc[: day + 1].where(np.arange(day + 1) < day - lag)
        given = forecasts.iloc[0 if whole_table else day : day + 1]
        today = ol.combine(given, known.dropna() if day else known, delay=delay, start=start)
        today.save(start := tmp_path / "state")
        weights.append(today.weights)
    unbroken = ol.combine(forecasts, y, delay=max(lag, delay))
    assert_allclose(pd.concat(weights), unbroken.weights, 0, 1e-14)


def test_repeated_rows_count_once():
    forecasts, y = table()
    first = ol.combine(forecasts[:30], y[:30])
    again = ol.combine(forecasts[5:20], y[5:20], start=first)
    assert (again.repeated, len(again.predictions)) == (15, 0)
    assert_array_equal(again.next_weights, first.next_weights)
    rest = ol.combine(forecasts, y, start=again)
    assert_allclose(rest.weights, ol.combine(forecasts, y).weights[30:], 0, 1e-14)


def test_blank_rows_for_days_to_come_stay_new():
    forecasts, y = table(gaps=0)
    first = ol.combine(forecasts[:21].reindex(y.index), y[:20].reindex(y.index))
    rest = ol.combine(forecasts, y, start=first)
    assert_allclose(rest.weights, ol.combine(forecasts, y).weights[21:], 0, 1e-14)


def test_experts_are_matched_by_name():
    forecasts, y = table()
    first = ol.combine(forecasts[:20], y[:20])
    rest = ol.combine(forecasts[20:][["c", "a"]], y[20:], start=first)
    forecasts.iloc[20:, 1] = NAN
    assert_allclose(rest.weights, ol.combine(forecasts, y).weights[20:][["c", "a"]], 0, 1e-14)


@pytest.mark.slow
def test_a_new_expert_of_the_default_starts_as_if_it_had_slept():
    forecasts, y = table()
    forecasts.iloc[:20, 0] = NAN
    first = ol.combine(forecasts[:20][["b", "c"]], y[:20], delay=2)
    rest = ol.combine(forecasts[20:], y[20:], delay=2, start=first)
    assert_allclose(rest.weights, ol.combine(forecasts, y, delay=2).weights[20:], 0, 1e-10)


def test_each_series_of_a_batch_waits_for_its_own_outcomes(tmp_path):
    (one, y), (two, z) = table(), table(seed=1)
    forecasts, outcomes = pd.concat({"y": one, "z": two}, axis=1), pd.DataFrame({"y": y, "z": z})
    settings = {"learner": HEDGE, "loss": {"y": Pinball(0.1), "z": Pinball(0.9)}}
    known = outcomes[:20].copy()
    known.iloc[-1, 1] = NAN
    ol.combine(forecasts[:20], known, **settings).save(tmp_path / "state")
    rest = ol.combine(forecasts.iloc[:, ::-1], outcomes, start=tmp_path / "state", **settings)
    whole = ol.combine(forecasts, outcomes, **settings)
    assert_allclose(rest.predictions[["y", "z"]], whole.predictions[20:], 1e-14)
    assert_allclose(rest.weights[forecasts.columns], whole.weights[20:], 0, 1e-14)


def test_the_file_stops_growing(tmp_path, monkeypatch):
    def saved(rows, unknown):
        forecasts, y = table(rows, gaps=0)
        y.iloc[-unknown:] = NAN
        ol.combine(forecasts, y, learner=HEDGE).save(tmp_path / "state")
        with np.load(tmp_path / "state", allow_pickle=False) as arrays:
            return {name: arrays[name].shape for name in arrays if name != "__header__"}

    assert saved(12_100, 2) == saved(13_000, 2)
    assert saved(10, 2)["states/state.inner.inner.behind"] == (2, 3)
    monkeypatch.setattr(schedule, "MOST_WAITING", 2500)
    assert saved(4000, 3000)["rows/advice"] == (2500, 3)


def test_format_version_1_opens():
    """The file is of the first 20 rows, with the last two outcomes unknown."""
    forecasts, y = table()
    rest = ol.combine(forecasts, y, delay=1, start=FIXTURES / "combination_v1.npz")
    assert_allclose(rest.weights, ol.combine(forecasts, y, delay=1).weights[20:], 0, 1e-10)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(40),
        pd.period_range("2024-01", periods=40, freq="M"),
        pd.date_range("2024-10-26", periods=40, freq="h", tz="Europe/Paris"),
        pd.Index([f"2024-W{week:02}" for week in range(1, 41)]),
        pd.Index(pd.date_range("2024-01-01", periods=40).date),
    ],
    ids=lambda index: str(index[0]),
)
def test_kinds_of_labels(index, tmp_path):
    forecasts, y = (part.set_axis(index) for part in table())
    known = y.iloc[:20].where(np.arange(20) < 19)
    ol.combine(forecasts.iloc[:20], known, learner=HEDGE).save(tmp_path / "state")
    rest = ol.combine(forecasts, y, learner=HEDGE, start=tmp_path / "state")
    assert_allclose(rest.weights, ol.combine(forecasts, y, learner=HEDGE).weights[20:], 0, 1e-14)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learner": ol.Hedge(0.2)}, r"learner Hedge\(eta=0.1\)"),
        ({"loss": Pinball(0.9)}, r"loss Square\(\)"),
        ({"delay": 1}, "delay 0"),
        ({"gradient": False}, "gradient True"),
        ({"outcomes": table()[1].drop("2024-01-25")}, "lacks the row 2024-01-25"),
        ({"block": 2}, "timing None"),
        ({"bias": True}, "bias False"),
        ({"outcomes": table()[1].reset_index(drop=True)}, "kind of row labels"),
        ({"forecasts": table()[0][::-1]}, "labels that rise"),
    ],
)
def test_a_run_that_cannot_continue_says_why(change, message):
    forecasts, y = table()
    first = ol.combine(forecasts[:20], y[:20], learner=HEDGE)
    with pytest.raises(ValueError, match=message):
        ol.combine(
            **{"forecasts": forecasts, "outcomes": y, "learner": HEDGE} | change, start=first
        )


def test_numbers_that_start_again_are_not_taken_for_old_rows():
    forecasts, y = (part.to_numpy() for part in table(gaps=0))
    first = ol.combine(forecasts[:20], y[:20], learner=HEDGE)
    with pytest.raises(ValueError, match="cannot be told from old"):
        ol.combine(forecasts[20:], y[20:], learner=HEDGE, start=first)


@pytest.mark.parametrize("labels", [["w9", "w10", "w11"], [1, 1, 2]])
def test_labels_in_no_order_run_but_are_not_saved(labels, tmp_path):
    combined = ol.combine(*(x.set_axis(labels) for x in table(3, gaps=0)), learner=HEDGE)
    assert list(combined.predictions.index) == labels
    with pytest.raises(ValueError, match="saved or continued needs"):
        combined.save(tmp_path / "state")


@pytest.mark.parametrize("kept", [2000, 10])
def test_the_summary_figure_and_intervals_go_on(kept, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_KEPT_ROWS", kept)
    (forecasts, y), settings = table(), {"learner": HEDGE, "delay": 2}
    forecasts["a"] = forecasts["a"].fillna(y)
    ol.combine(forecasts[:30], y[:29].reindex(y.index[:30]), **settings).save(tmp_path / "run")
    middle = ol.combine(forecasts[30:39], y, start=tmp_path / "run", **settings)
    last, whole = (ol.combine(forecasts, y, start=x, **settings) for x in (middle, None))
    assert_allclose(last.intervals(0.77), whole.intervals(0.77)[39:], 1e-12)
    assert_allclose(last.expert_regret(), whole.expert_regret(), 1e-12)
    rows = slice(None) if kept > 40 else ["combination", "mean", "median", "best expert"]
    pd.testing.assert_frame_equal(last.summary().loc[rows], whole.summary().loc[rows])
    ours, theirs = (
        ol.plots.report(x, axes=Figure().subplots(3))[2].lines[0].get_ydata() for x in (last, whole)
    )
    assert len(ours) == min(kept + 1, 40)
    assert_allclose(ours, theirs[-len(ours) :])
    with pytest.raises(ValueError, match="whole percentages"):
        last.intervals(0.771)


def test_an_outcome_is_revised_within_the_window_and_warned_of_outside(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_KEPT_ROWS", 10)
    (forecasts, y), settings = table(gaps=0), {"learner": HEDGE, "revisable": 3}

    def continued(wrong_row):
        wrong = y.where(y.index != y.index[wrong_row], 30)
        ol.combine(forecasts[:30], wrong, **settings).save(tmp_path / "run")
        return ol.combine(forecasts[30:], y, start=tmp_path / "run", **settings)

    whole = ol.combine(forecasts, y, learner=HEDGE).predictions[30:]
    for row in 27, 29:
        assert_allclose(continued(row).predictions, whole, 1e-12)
    for row in 26, 2:
        with pytest.warns(UserWarning, match=f"in place of 30 in row {y.index[row]:%F}.*revisable"):
            warned = continued(row)
        assert not np.allclose(warned.predictions, whole)
        with warnings.catch_warnings(action="error"):
            ol.combine(forecasts, y, start=warned, **settings)


def test_a_series_without_outcomes_waits_alone(tmp_path):
    def size(outcomes):
        ol.combine(dict.fromkeys(outcomes, forecasts), outcomes, learner=HEDGE).save(
            tmp_path / "run"
        )
        return (tmp_path / "run").stat().st_size

    forecasts, y = table(90)
    outcomes = pd.DataFrame(dict.fromkeys(range(200), y))
    assert size(outcomes.assign(last=NAN)) < 1.05 * size(outcomes.assign(last=y))


def test_the_series_of_a_batch_come_and_go():
    (one, y), (two, z) = table(), table(seed=1)
    outcomes, start = pd.DataFrame({"y": y, "z": z}), None
    for tables in {"y": one[:10]}, {"z": two[:20]}, {"z": two[20:], "y": one}:
        tables = {
            name: x.reindex(max(tables.values(), key=len).index) for name, x in tables.items()
        }
        start = ol.combine(tables, outcomes, learner=HEDGE, start=start)
    whole = ol.combine({"z": two, "y": one}, outcomes, learner=HEDGE)
    assert_allclose(start.predictions, whole.predictions[20:], 1e-12)
    pd.testing.assert_frame_equal(start.summary(pooled=True), whole.summary(pooled=True))
