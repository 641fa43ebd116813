"""A continued run skips only the rows that it has forecast, as they were."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._forecasts import run
from tests.release import calls, stored_0_2
from tests.test_combine import HEDGE, NAN, table


def wide(frame, **settings):
    return ol.combine(frame.drop(columns="y"), frame["y"], learner=HEDGE, **settings)


def long(frame, **settings):
    rows = frame.assign(unique_id="s", ds=frame.index, cutoff=frame.index.shift(-1, "D"))
    return ol.combine_long(rows, learner=HEDGE, **settings)


def classes(frame, **settings):
    chances = frame.drop(columns="y") / 20
    names = (frame["y"] > 10).map({True: "high", False: "low"}).where(frame["y"].notna())
    tables = {"high": chances, "low": 1 - chances}
    return ol.combine(tables, names, loss=ol.losses.Brier(), **settings)


FRAME = pd.concat(table(100, gaps=0), axis=1)
WAITING = FRAME[:80].assign(y=FRAME["y"][:79])
LAYOUTS = pytest.mark.parametrize("layout", [wide, long, classes])


@LAYOUTS
@pytest.mark.parametrize(("kept", "past"), [(2000, 10_000), (10, 10_000), (10, 5)])
def test_earlier_rows_that_it_never_saw_are_refused(layout, kept, past, monkeypatch, tmp_path):
    monkeypatch.setattr(run, "_KEPT_ROWS", kept)
    monkeypatch.setattr(run, "_MOST_PAST", past)
    layout(FRAME[50:80], start=layout(FRAME[50:70])).save(path := tmp_path / "run")
    assert layout(FRAME[50:], start=path).repeated == 30
    with pytest.raises(ValueError, match=r"row 2024-01-01.* was never given"):
        layout(FRAME, start=path)
    with pytest.raises(ValueError, match="was never given"):
        layout(FRAME, start=layout(FRAME[:80].drop(FRAME.index[40])))


def test_a_run_of_the_last_release_refuses_them_too():
    forecasts, outcomes = (
        pd.concat([x[:1].set_axis([x.index[0] - (x.index[1] - x.index[0])]), x])
        for x in calls.forecasts_and_outcomes()
    )
    with pytest.raises(ValueError, match="was never given"):
        ol.combine(forecasts, outcomes, start=stored_0_2.FOLDER / "combination-default.npz")


@LAYOUTS
@pytest.mark.parametrize(("row", "before"), [(79, 9.0), (79, NAN), (30, 9.0)])
def test_a_changed_forecast_is_refused(layout, row, before):
    first = WAITING.copy()
    first.iloc[row, 1] = before
    with pytest.raises(ValueError, match=f"row {FRAME.index[row]:%F}.*'b' has changed"):
        layout(FRAME, start=layout(first))


@pytest.mark.parametrize("layout", [wide, long])
def test_rounding_a_filled_gap_and_a_new_experts_history_are_no_change(layout):
    first = WAITING.drop(columns="c")
    first.iloc[30, 1] = NAN
    middle = layout(FRAME[:80].round(5).assign(y=WAITING["y"]), start=layout(first))
    rest, wanted = (layout(FRAME[n:], start=middle) for n in (0, 79))
    assert rest.repeated == 80
    assert_allclose(rest.weights, wanted.weights)
