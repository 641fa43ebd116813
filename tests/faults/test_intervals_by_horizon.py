"""Each horizon's intervals have their level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from tests.test_combine import HEDGE


def random_walk(cutoffs, freq):
    """Three naive forecasts for each of 12 horizons."""
    walk = np.random.default_rng(0).normal(size=cutoffs[-1] + 13).cumsum()
    times = pd.date_range("1950-01-01", periods=len(walk), freq=freq)
    then, horizons = np.repeat(cutoffs, 12), np.tile(np.arange(1, 13), len(cutoffs))
    keys = {"unique_id": "s", "cutoff": times[then], "ds": times[then + horizons], "h": horizons}
    naive = {"a": walk[then], "b": walk[then] + 0.1, "c": walk[then] - 0.1}
    return pd.DataFrame(keys | naive).assign(y=walk[then + horizons])


def assert_covers_each_horizon(frame, ends):
    hits = frame["y"].between(ends["lower"], ends["upper"])[np.isfinite(ends["lower"])]
    assert_allclose(hits.groupby(frame["h"]).mean(), [0.9] * 12, 0, 0.03)


@pytest.mark.parametrize("freq", ["D", "B", "MS"])
def test_the_horizons_of_a_long_table(freq):
    frame = random_walk(np.arange(600), freq)
    assert_covers_each_horizon(frame, ol.combine_long(frame, learner=HEDGE).intervals(0.9))


@pytest.mark.parametrize("timing", ["block", "issued"])
def test_the_rows_of_a_block(timing):
    frame = random_walk(12 * np.arange(400), "D").set_index("ds")
    given = {timing: 12 if timing == "block" else frame["cutoff"]}
    found = ol.combine(frame[[*"abc"]], frame["y"], learner=HEDGE, **given)
    assert_covers_each_horizon(frame, found.intervals(0.9))


def test_a_saved_run_keeps_them_apart_and_may_gain_horizons(tmp_path):
    frame = random_walk(np.arange(300), "D")
    frame = frame[(frame["h"] < 7) | (frame.index >= 3000)]
    ol.combine_long(frame.loc[:2990], learner=HEDGE).save(tmp_path / "run")
    middle = ol.combine_long(frame.loc[:3304], learner=HEDGE, start=tmp_path / "run")
    rest, whole = (ol.combine_long(frame, learner=HEDGE, start=x) for x in (middle, None))
    assert_allclose(rest.intervals(), whole.intervals().loc[3305:], 1e-10)


def test_rows_before_the_first_known_outcome_are_unbounded_and_the_next_miss():
    days = pd.Timestamp("2024-04-30") + pd.to_timedelta([1, 2, 3, 4, 0, 0, 2, 2], "D")
    frame = pd.DataFrame({"ds": days[:4], "cutoff": days[4:], "y": [10, 11, 50, 60]})
    ends = ol.combine_long(frame.assign(unique_id="s", a=9, b=12)).intervals(0.9)
    assert np.isinf(ends[:2]).all(axis=None)
    assert (ends["upper"][2:] < frame["y"][2:]).all()
