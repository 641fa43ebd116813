"""Only forecasts are experts, and every forecast is one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from tests.test_combine import HEDGE, NAN, table
from tests.test_combine_time import DAY, long_table

SHOP = pd.DataFrame({"unique_id": "shop", "ds": pd.date_range("2024-01-02", periods=3)})
SHOP = SHOP.assign(cutoff=SHOP["ds"] - DAY, y=[10, 11, 12])
Y = SHOP["y"]


def experts_of(frame, **settings):
    return list(ol.combine_long(frame, learner=HEDGE, **settings).weights)


def test_the_outcome_is_no_expert():
    forecasts, y = table()
    both, frame = forecasts.assign(y=y), long_table()
    high = 1.0 * (both > 10)
    for call in (
        lambda: ol.combine(both, both["y"]),
        lambda: ol.combine(both, y.to_numpy()),
        lambda: ol.combine(forecasts.assign(Sales=y.astype("f4")), y.rename("sales").to_frame()),
        lambda: ol.combine({1: both, 2: both}, y),
        lambda: ol.combine({1: forecasts.assign(sales=y)}, {1: y.rename("sales")}),
        lambda: ol.combine(high, y > 10, loss=ol.losses.Log()),
        lambda: ol.combine({True: high, False: 1 - high}, y > 10, loss=ol.losses.Log()),
        lambda: ol.combine(both, y, start=ol.combine(forecasts[:9], y)),
        lambda: ol.combine_long(frame, experts=["a", "y"]),
        lambda: ol.combine_long(frame.rename(columns={"y": "Y"}), frame),
    ):
        with pytest.raises(ValueError, match="is the outcome itself"):
            call()


def test_another_expert_may_be_perfect_or_have_the_name_of_the_outcome():
    forecasts, y = table(gaps=0)
    assert ol.combine(forecasts.assign(c=y), y, learner=HEDGE).next_weights.idxmax() == "c"
    assert "y" in ol.combine(forecasts.rename(columns={"c": "y"}), y, learner=HEDGE).weights


@pytest.mark.parametrize(
    ("name", "values", "fault"),
    [
        ("demand", table()[1], "equals the outcome"),
        ("y_copy", table()[1].astype("f4"), "equals the outcome"),
        ("holiday", np.arange(40) % 7 == 0, "holds only 0 and 1"),
        ("after", 1.0 * (np.arange(40) > 30), "holds only 0 and 1"),
        ("k", 1.0 + np.arange(40) % 4, "counts from 1 to 4"),
    ],
)
def test_a_copy_a_flag_or_a_horizon_is_an_expert_only_if_it_is_listed(name, values, fault):
    forecasts, y = table()
    given = forecasts.assign(**{name: values})
    frame = given.assign(y=y, unique_id="s", ds=y.index).astype({name: float})
    for call, tables in (ol.combine, (given, y)), (ol.combine_long, (frame,)):
        with pytest.raises(ValueError, match=f"'{name}' {fault}.*experts="):
            call(*tables, learner=HEDGE)
        found = call(*tables, learner=HEDGE, experts=[*"abc"])
        assert_allclose(found.predictions, ol.combine(forecasts, y, learner=HEDGE).predictions)
        assert name in call(*tables, learner=HEDGE, experts=["a", "b", name]).weights
    with pytest.raises(ValueError, match="no column 'd'"):
        ol.combine(given, y, experts=["a", "d"])


def test_constant_binary_and_naive_forecasts_are_experts():
    random, (forecasts, y) = np.random.default_rng(0), table(gaps=0)
    events, counts, days = 1.0 * (y > 11), 1.0 * random.poisson(1, 40), np.arange(40)
    for first, second, outcomes in (
        (0.0, 4.0, y),
        (events, 1.0 * (days % 2), events),
        (0.2 + 0.6 * (days % 2), 1.0 * (days == 3), 0 * events),
        (np.roll(counts, 1), counts.clip(max=1)[::-1], counts),
        (np.repeat([1.0, 2.0], 20), np.repeat([0.3, -2.1, 1.4, 0.9], 10), y),
        (2.0 + days % 7, days % 7, y / 10 + days % 7),
    ):
        given = forecasts.assign(a=first, Naive=second).drop(columns="b")
        assert ol.combine(given, outcomes, learner=HEDGE).weights.shape == (40, 3)
    with pytest.raises(ValueError, match="'actual' equals the outcome"):
        ol.combine(forecasts.assign(actual=events), events)


# From the sources of statsforecast, mlforecast, neuralforecast and nixtla.
SUFFIXES = """
    -lo-80 -HI-80 -lo-99.5 -hi-80.0 -q-10 -q-50 -q-90 _ql0.1 _ql0.5 -ql0.9 _q0.9_d1.0 -loc -scale
    -df -logits -total_count -log_mu -beta_l -beta_r -spline_knot_1 -spline_height_12
    -quantile_knot_3 -mu-1 -std-2 -weight-1 -lambda-10 -total_count-1 -probs-2 _lower _upper
""".split()  # noqa: SIM905


def test_quantiles_and_parameters_are_no_experts():
    frame = SHOP.assign(TimeGPT=Y, **{f"TimeGPT{x}": Y + 20.5 for x in SUFFIXES}, ETS=Y + 2)
    assert_allclose(ol.combine_long(frame).predictions, [11, 11, 12])
    assert_allclose(ol.combine(frame.iloc[:, 4:], Y).predictions, [11, 11, 12])


def test_a_quantile_is_an_expert_where_the_loss_aims_at_it():
    names = "NHITS-median", "NHITS-lo-80", "MLP_ql0.5", "MLP_ql0.9", "large-scale"
    frame = SHOP.assign(**dict.fromkeys(names, Y + 0.5))
    assert experts_of(frame) == ["NHITS-median", "MLP_ql0.5", "large-scale"]
    upper = SHOP.assign(**{f"{x}_ql{q}": Y + q for x in "abc" for q in (0.1, 0.9)})
    assert experts_of(upper, loss=ol.losses.Pinball(0.9)) == ["a_ql0.9", "b_ql0.9", "c_ql0.9"]
    with pytest.raises(ValueError, match="experts="):
        experts_of(upper)


def test_the_rows_of_predict_go_on_from_those_of_cross_validation():
    frame, now = long_table().drop(columns="h"), pd.Timestamp("2024-01-25")
    frame = frame[frame["cutoff"] <= now].dropna()
    frame = frame.assign(y=frame["y"].where(frame["ds"] <= now))
    coming = pd.DataFrame({"unique_id": "s0", "ds": now + DAY * pd.Index([2, 3]), "a": 9.0})
    coming = coming.assign(b=10.0, c=12.0)
    first = ol.combine_long(frame, learner=HEDGE)
    whole = ol.combine_long(pd.concat([frame, coming.assign(cutoff=now + DAY)]), learner=HEDGE)
    for given in coming, coming.assign(y=[50, NAN]):
        found = ol.combine_long(given, learner=HEDGE, start=first)
        assert_allclose(found.predictions, whole.predictions.iloc[-2:], 1e-12)
        assert_allclose(found.intervals(), whole.intervals().iloc[-2:], 1e-12)


@pytest.mark.parametrize("names", [("H", "window"), ("step", "lead"), ("horizon", "fold")])
def test_a_model_may_have_the_name_of_a_counter(names):
    frame = SHOP.assign(**dict(zip(names, (Y, Y + 4), strict=True)))
    for given in frame, frame.drop(columns="cutoff"):
        assert_allclose(ol.combine_long(given).predictions, [12, 11, 12])
    assert_allclose(ol.combine(frame[[*names]], Y).predictions, [12, 11, 12])


def test_counters_are_told_by_their_values():
    frame = long_table().rename(columns={"a": "H"}).round({"H": 0})
    frame = frame.assign(fold=frame["cutoff"].rank(method="dense") - 1, lead_time=24 * frame["h"])
    numbered = frame.assign(ds=frame["ds"].dt.day, cutoff=frame["ds"].dt.day - frame["h"])
    for given in frame[::2].reset_index(), numbered, frame.convert_dtypes(dtype_backend="pyarrow"):
        assert experts_of(given) == ["H", "b", "c"]


def test_a_column_keeps_its_part_however_few_rows_a_later_call_has():
    frame = SHOP.assign(H=[10.5, 1, 1], b=Y + 4, fold=[1, 57, 58])
    start = ol.combine_long(frame[:1], learner=HEDGE)
    for rows in frame[:0], frame[1:2], frame[2:]:
        start = ol.combine_long(rows, learner=HEDGE, start=start)
        assert list(start.weights) == ["H", "b"]


def test_an_hour_is_no_expert():
    days = pd.Index(["03/06/2025", "13/06/2025"], name="Fecha").repeat(2)
    columns = {"Hora": [22, 23] * 2, "norte": [61, 58, 70, 65], "sur": [67, 66, 74, 71]}
    frame, y = pd.DataFrame(columns, days), [62, 60, 71, 66]
    with pytest.raises(ValueError, match="'Hora' counts from 22 to 23"):
        ol.combine(frame, y)
    assert ol.combine(frame.set_index("Hora", append=True), y).predictions.iloc[0] == 64


@pytest.mark.parametrize(
    ("name", "values"),
    [("year", 2024), ("date", 20240101 + 100 * np.arange(40)), ("obs", 101 + np.arange(40))],
)
def test_a_year_or_a_running_number_is_no_expert(name, values):
    forecasts, y = table()
    with pytest.raises(ValueError, match=f"'{name}' counts from"):
        ol.combine(forecasts.assign(**{name: values}), y)


def test_a_row_for_each_model():
    frame = SHOP.assign(ets=Y, knn=Y + 4).melt(list(SHOP), var_name="model", value_name="forecast")
    for settings in {}, {"experts": ["forecast"]}:
        with pytest.raises(ValueError, match="model="):
            ol.combine_long(frame, **settings)
    found = ol.combine_long(frame, model="model")
    assert_allclose(found.predictions, [12, 11, 12])
    assert list(found.weights) == ["ets", "knn"]
    assert_allclose(ol.combine_long(frame[1:], model="model").predictions[[3, 1, 2]], [14, 13, 12])
    with pytest.raises(ValueError, match="two outcomes"):
        ol.combine_long(frame.assign(y=np.arange(6)), model="model")
    with pytest.raises(ValueError, match=r"two rows for .* model 'ets'"):
        ol.combine_long(frame.assign(model="ets"), model="model")
