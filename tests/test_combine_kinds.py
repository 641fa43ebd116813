"""Bias, intervals, probabilities and quantiles."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import olearn_jax as ol
from olearn_jax.losses import Brier, Log, Pinball
from tests.sampling import sampled
from tests.test_combine import HEDGE, NAN, Poly, table


def test_the_bias_matches_a_plain_loop():
    forecasts, y = table(60, gaps=0)
    plain = ol.combine(forecasts + 3, y, learner=HEDGE)
    chooser, shifts, wanted = Poly(4), np.zeros(3), []
    for n, (forecast, outcome) in enumerate(zip(plain.predictions, y, strict=True), 1):
        weights, candidates = chooser.weights(np.ones(4)), forecast + np.append(0, shifts)
        wanted.append(weights @ candidates)
        chooser.learn(weights, candidates, np.ones(4), outcome)
        shifts += np.maximum(1 / (n + 5), [0, 0.05, 0.25]) * (outcome - forecast - shifts)
    found = ol.combine(forecasts + 3, y, learner=HEDGE, bias=True)
    assert_allclose(found.predictions, wanted, 1e-10)
    assert_array_equal(found.weights, plain.weights)
    assert abs((found.predictions - y)[30:].mean()) < 0.5

    bounded = ol.combine(forecasts + 3, y, learner=HEDGE, bias=True, bounds=(10, None))
    assert_array_equal(bounded.predictions, found.predictions.clip(10))
    assert bounded.intervals()["lower"].min() == 10


def test_the_bias_of_a_quantile_follows_its_level():
    forecasts, y = table(1500, gaps=0)
    found = ol.combine(forecasts - 3, y, learner=HEDGE, loss=Pinball(0.9), bias=True)
    assert (y <= found.predictions)[300:].mean() == pytest.approx(0.9, abs=0.03)


def test_the_stations_share_a_bias(shared):
    frame = pd.read_csv(shared("data/station_temperatures_long.csv"))
    found = ol.combine_long(frame, bias=True)
    rmse = found.summary()["rmse"]
    assert rmse["combination"] <= 0.9 * rmse["mean"]
    assert abs(frame["y"].between(*found.intervals().to_numpy().T).mean() - 0.9) < 0.015


def test_the_intervals_match_a_plain_loop_in_any_units():
    forecasts, y = table(120, gaps=0)
    y.iloc[70] = 1000
    found = ol.combine(forecasts, y, learner=ol.Hedge(0.0))
    variance, offset, widths = 0, 0, []
    for n, error in enumerate(abs(found.predictions - y)):
        widths.append(variance**0.5 * (stats.t(min(n, 50)).ppf(0.9) + offset) if n else np.inf)
        offset += 0.1 * ((error > widths[-1]) - 0.2) * (n > 0)
        variance += (min(error**2, 16 * variance or np.inf) - variance) / min(n + 1, 50)
    ends = found.predictions.to_numpy()[:, None] + np.outer(widths, [-1, 1])
    assert_allclose(found.intervals(0.8)[["lower", "upper"]], ends, 1e-9)
    tiny = ol.combine(forecasts * 1e-9, y * 1e-9, learner=ol.Hedge(0.0))
    assert_allclose(tiny.intervals(0.8), 1e-9 * ends, 1e-9)


_random = np.random.default_rng(0)
ERRORS = {
    "normal": _random.normal(size=1000),
    "heavy": _random.standard_t(2, 1000),
    "skewed": _random.lognormal(size=1000),
    "growing": _random.normal(size=1000) * np.geomspace(1, 1000, 1000),
    "in spells": _random.normal(size=1000) * np.tile([1, 10], 5).repeat(100),
    "two values": _random.choice([-1.0, 1], 1000),
}


@pytest.mark.parametrize("name", ERRORS)
@pytest.mark.parametrize("delay", [0, 6])
def test_the_coverage_of_a_thousand_rows(name, delay):
    found = ol.combine(np.zeros((1000, 3)), ERRORS[name], learner=HEDGE, delay=delay)
    for level in 0.5, 0.8, 0.9, 0.95:
        assert (
            abs(found.outcomes.between(*found.intervals(level).to_numpy().T).mean() - level) < 0.015
        )


def chances(classes=2):
    random = np.random.default_rng(0)
    advice = random.dirichlet(np.full(classes, 3), (40, 3))
    outcomes = (random.random((40, 1)) > advice[:, 0].cumsum(1)).sum(1)
    advice[:, 1:][random.random((40, 2)) < 0.3] = NAN
    return advice, outcomes


def test_the_log_loss_of_an_event_gives_bayes_rule():
    advice, outcomes = chances()
    weights, wanted = np.ones(3), []
    for row, outcome in zip(advice, outcomes, strict=True):
        awake = ~np.isnan(row[:, 0])
        wanted.append(mean := np.average(row[awake], 0, weights[awake]))
        weights[awake] *= row[awake, outcome] / mean[outcome]
    found = ol.combine(advice[..., 1], outcomes, loss=Log())
    assert_allclose(found.predictions, np.array(wanted)[:, 1], 1e-12)
    assert_allclose(
        found.expert_regret()[["regret", "bound"]].T, [np.log(weights), [np.log(3)] * 3]
    )
    assert (
        ol.combine(advice[..., 1], outcomes, loss=Log(), delay=1)
        .expert_regret()["bound"]
        .isna()
        .all()
    )


@pytest.mark.parametrize("loss", sampled([Brier(), Log()], 2), ids=repr)
def test_classes_get_a_distribution_within_the_bound(loss, tmp_path):
    advice, outcomes = chances(3)
    tables = {name: pd.DataFrame(advice[..., n]) for n, name in enumerate("HDA")}
    labels = pd.Series(np.array([*"HDA"])[outcomes])
    found = ol.combine(tables, labels, loss=loss)
    assert_allclose(found.predictions[[*"HDA"]].sum(axis=1), 1)
    paid = [loss(p, y) for p, y in zip(found.predictions.to_numpy(), outcomes, strict=True)]
    assert found.summary()["mean_loss"]["combination"] == pytest.approx(np.mean(paid), 1e-6)
    assert (found.expert_regret()["regret"] <= np.log(3)).all()

    first = {name: x[:20] for name, x in tables.items()}
    ol.combine(first, pd.get_dummies(labels)[:20], loss=loss).save(tmp_path / "run")
    rest = ol.combine(tables, labels, loss=loss, start=tmp_path / "run")
    assert_allclose(rest.predictions, found.predictions[20:], 1e-12)
    assert_allclose(rest.expert_regret(), found.expert_regret(), 1e-10)


@pytest.mark.parametrize(
    ("forecasts", "outcomes", "more", "message"),
    [
        ([[30, 40]], [1], {}, "outside"),
        ([[0.3, 0.4]], [2], {}, "outside"),
        ([[0.3, 0.4]], [1], {"bias": True}, "for numbers"),
        ({"a": pd.DataFrame([[0.5]]), "b": pd.DataFrame([[0.6]])}, ["a"], {}, "sum to 1.1"),
        ({"a": pd.DataFrame([[0.5]]), "b": pd.DataFrame([[0.5]])}, ["c"], {}, "one of the classes"),
    ],
)
def test_wrong_probabilities_are_explained(forecasts, outcomes, more, message):
    with pytest.raises(ValueError, match=message):
        ol.combine(forecasts, outcomes, loss=Log(), **more)


# Hubs.

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def hub(seed=0):
    random, weeks = np.random.default_rng(seed), pd.date_range("2024-01-06", periods=9, freq="7D")
    oracle = pd.MultiIndex.from_product(
        [weeks, ["01", "US"]], names=["target_end_date", "location"]
    )
    oracle = oracle.to_frame(False).assign(oracle_value=random.normal(10, 1, 18))
    parts = [
        pd.DataFrame({"output_type_id": LEVELS}).assign(
            model_id=f"m{model}",
            reference_date=date - pd.Timedelta(weeks=horizon),
            horizon=horizon,
            target_end_date=date,
            location=place,
            output_type="quantile",
            value=stats.norm(outcome + random.normal(0, 0.3 + model), 1 + model).ppf(LEVELS),
        )
        for date, place, outcome in oracle.to_numpy()
        for horizon in (0, 1)
        for model in range(4)
        if model == 0 or random.random() < 0.8
    ]
    return pd.concat(parts, ignore_index=True), oracle


def test_a_hub_matches_a_plain_loop():
    forecasts, oracle = hub()
    found, rows = ol.combine_quantiles(forecasts, oracle), forecasts.merge(oracle)
    errors, task = rows["oracle_value"] - rows["value"], ["target_end_date", "horizon", "location"]
    rows["wis"] = 2 * errors * (rows["output_type_id"] - (errors < 0))
    wis = rows.pivot_table("wis", task, "model_id")
    cap = 3 * wis.median(axis=1)
    assert wis.gt(cap, axis=0).any(axis=None)
    wis = wis.clip(upper=cap, axis=0)
    leads = (
        wis.rsub(wis.mean(axis=1), axis=0).fillna(0).groupby(task[:2]).mean().groupby(task[0]).sum()
    )
    assert list(found.predictions) == list(forecasts.drop(columns="model_id"))
    for _, cell in found.predictions.iterrows():
        known = leads[leads.index < cell["reference_date"]]
        weights = np.exp(known.sum() / (2 * (known**2).max(axis=1).sum() ** 0.5 or 1))
        assert_allclose(found.weights.loc[cell["reference_date"]], weights / weights.sum())
        keys = [*task, "output_type_id"]
        own = rows[(rows[keys] == cell[keys]).all(axis=1)].sort_values("value")
        ends = weights[own["model_id"]].cumsum() / weights[own["model_id"]].sum()
        middle = 0.5 + np.linspace(-0.5, 0.5, 20_000) / len(own) * (1 - 1e-9)
        assert cell["value"] == pytest.approx(
            own["value"].to_numpy()[ends.searchsorted(middle)].mean(), abs=1e-3
        )

    keys = [*task, "output_type_id"]
    median = (
        rows.groupby(keys)[["value", "oracle_value"]].median().reset_index().query("horizon == 1")
    )
    errors = median["oracle_value"] - median["value"]
    above = errors.groupby(median["output_type_id"]).apply(lambda x: (x > 0).mean())
    wanted = (
        (2 * errors * (median["output_type_id"] - (errors < 0))).mean(),
        above[0.25] - above[0.75],
    )
    assert_allclose(found.summary().loc[(1, "median"), ["wis", "coverage_50"]], wanted)


def test_the_flu_hub_beats_its_median(shared):
    forecasts = pd.read_parquet(shared("data/flu_hub_model_output.parquet"))
    oracle = pd.read_csv(shared("data/flu_hub_oracle_output.csv"))
    wis = ol.combine_quantiles(forecasts, oracle).summary()["wis"].unstack()
    assert_allclose(wis["median"], [0.406, 0.726, 0.886, 0.879], atol=5e-4)
    ratios = wis["combination"] / wis["median"]
    assert ratios.max() <= 0.98
