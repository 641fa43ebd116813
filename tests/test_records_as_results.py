"""Tables and figures of what a user records, of single runs, and of several adversaries."""

import functools

import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose

import olearn_jax as ol

matplotlib.use("agg")
RATES = [0.001, 0.01, 0.1, 1.0, 10.0]
RECORD = {
    "near": lambda round: -abs(round.weights[0] - 0.7),
    "paid": ol.metrics.Total(lambda round: round.loss),
    "weight": lambda round: round.weights,
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@functools.cache
def tree():
    learners = {"Hedge": ol.Hedge(ol.grid(RATES)), "slow": ol.Hedge(0.002)}
    rivals = {
        name: ol.adversaries.Bernoulli(2, gap) for name, gap in (("easy", 0.2), ("hard", 0.1))
    }
    return ol.compare(learners, rivals, rounds=80, seeds=6, checkpoints=4, record=RECORD)


def best_rate(adversary):
    near = tree()["Hedge"]["near"].sel(adversary=adversary, round=80)
    return near, RATES[near[:, :3].values.mean(1).argmax()]


def test_a_summary_chooses_by_a_record():
    table, (near, rate) = (
        ol.stats.summary(tree(), of="near", higher_is_better=True),
        best_rate("easy"),
    )
    row = table.loc["Hedge", "easy"]
    assert row["eta"] == rate and "bound" not in table
    assert_allclose(row["near"], near.sel(eta=rate)[3:].mean(), 1e-6)
    assert row["difference"] == 0 > table.loc["slow", "easy"]["difference"]
    best = ol.stats.at_best(tree(), of="near", higher_is_better=True)
    paid, loss = (ol.stats.summary(best, of=x)[x] for x in ("paid", "loss"))
    assert_allclose(paid, loss, 1e-6)
    assert_allclose(*(ol.stats.growth(best, of=x)["exponent"] for x in ("paid", "loss")), 1e-5)
    early = ol.stats.summary(best.sel(round=20), of="paid").loc["slow", "hard"]["paid"]
    assert_allclose(early, best["slow"]["loss_curve"].sel(adversary="hard", round=20).mean(), 1e-6)


def test_several_learners_get_a_panel_for_each_adversary():
    options = {"of": "near", "higher_is_better": True}
    panels = ol.plots.regret_over_time(tree(), **options).figure.axes
    assert [(x.get_title(), x.get_ylabel()) for x in panels] == [("easy", "near"), ("hard", "near")]
    near, rate = best_rate("hard")
    assert_allclose(panels[1].lines[0].get_ydata()[-1], near.sel(eta=rate)[3:].mean(), 1e-6)
    axes = pyplot.subplots(2)[1]
    ol.plots.regret_by_setting(tree(), ax=axes, **options)
    assert_allclose(axes[1].lines[0].get_ydata(), near.mean("seed"), 1e-6)
    rows = ol.plots.regret_by_learner(tree(), ax=pyplot.subplots()[1], **options)
    assert len(rows.get_yticklabels()) == 4
    entries = ol.plots.regret_over_time(tree()["slow"].dataset, of="weight", bounds=False)
    assert len(entries.lines) == 4


def test_a_heat_map_of_a_record():
    values = np.array([[1.0, 5, 2], [3, 0, 4]])
    variables = {
        "score": (("a", "b", "round"), values[..., None] * [0, 1]),
        "regret": (("a", "b"), values),
    }
    study = xr.Dataset(variables, {"a": [1, 2], "b": [1, 2, 3], "round": [5, 10]})
    ax = ol.plots.heatmap(study, of="score", higher_is_better=True)
    assert ax.lines[0].get_xydata().tolist() == [[0, 1]]


def test_plots_of_single_runs():
    def play(eta, record):
        return ol.run(ol.Hedge(eta), ol.adversaries.Bernoulli(2, 0.1), rounds=80, record=record)

    results = {name: play(eta, ["regret", "bound", RECORD]) for name, eta in (("a", 0.1), ("b", 1))}
    regret, bound = ol.plots.regret_over_time(results["a"]).lines
    assert_allclose(regret.get_xydata().T, [np.arange(1, 81), results["a"].history["regret"]])
    assert_allclose(bound.get_ydata(), results["a"].history["bound"])
    lines = ol.plots.regret_over_time(results, of="paid", bounds=False).lines
    assert_allclose([x.get_ydata()[-1] for x in lines], [x.loss for x in results.values()], 1e-6)
    dots = ol.plots.regret_by_learner(results).lines[0]
    assert_allclose(dots.get_xdata(), [x.regret for x in results.values()])
    with pytest.raises(ValueError, match='record="regret"'):
        ol.plots.regret_over_time(play(0.1, None))


def test_a_metric_of_self_play():
    game, record = ol.payoffs.RandomZeroSum(3, 3), {"paid": RECORD["paid"]}
    study = ol.self_play([ol.Hedge(0.1)] * 2, game, rounds=50, record=record)
    assert_allclose(study["paid"], study["loss"], 1e-5)
