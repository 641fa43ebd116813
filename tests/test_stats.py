"""Summaries, exponents and the figures that show them."""

import pathlib
import warnings

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import olearn_jax as ol

RANDOM = np.random.default_rng(0)
RATES, ROUNDS = np.array([0.01, 0.1, 1.0]), np.geomspace(1, 1000, 10)
NOISE = RANDOM.normal(size=(3, 10))


def made(name, regrets, comparator="best expert", loss="Dot", **more):
    """From final regrets of shape (seeds,) or (rates, seeds), which grow as a root."""
    dims = ("eta", "seed")[-regrets.ndim :]
    found = {
        "regret": regrets,
        "bound": np.full_like(regrets, 1000),
        "valid": ~np.isnan(regrets),
    } | more
    growth = {"regret": (ROUNDS / 1000) ** 0.5, "bound": ROUNDS**0, "valid": ROUNDS > 0}
    variables = {key: (dims, x) for key, x in found.items()}
    variables |= {
        f"{k}_curve": ((*dims, "round"), found[k][..., None] * x) for k, x in growth.items()
    }
    coordinates = {"seed": np.arange(regrets.shape[-1]), "round": ROUNDS}
    coordinates["comparator"] = (), comparator, {"game": f"{name}: {loss}"}
    if regrets.ndim == 2:
        coordinates["eta"] = "eta", RATES, {"learners": name}
    return xr.Dataset(variables, coordinates)


# The first rate is best on the last five seeds, and over all, but not on the five that choose.
TUNED = NOISE + np.array([[22] * 5 + [5] * 5, [20] * 10, [30] * 10])
PLAIN = 25 + NOISE[1] + RANDOM.normal(size=10) / 10
TREE = xr.DataTree.from_dict({"a_1": made("a_1", TUNED), "b & c": made("b & c", PLAIN)})


def test_a_setting_is_chosen_on_some_seeds_and_reported_on_the_others():
    with warnings.catch_warnings(action="error"):
        table = ol.stats.summary(TREE, best="eta", confidence=0.9)
    assert_allclose(table["eta"], [0.1, np.nan])
    for name, runs in {"a_1": TUNED[1, 5:], "b & c": PLAIN[5:]}.items():
        interval = stats.ttest_1samp(runs, 0).confidence_interval(0.9)
        found = table.loc[name, ["regret", "regret_low", "regret_high"]].astype(float)
        assert_allclose(found, [runs.mean(), *interval])
    paired = stats.ttest_rel(PLAIN[5:], TUNED[1, 5:]).confidence_interval(0.9)
    assert_allclose(table[["difference_low", "difference_high"]], [(0, 0), paired])
    assert table["runs"].tolist() == [5, 5]
    other = ol.stats.summary(TREE, baseline="b & c")["difference"]
    assert_allclose(other, table["difference"] - table["difference"].iloc[1])
    assert_allclose(ol.stats.at_best(TREE)["a_1"]["regret"], TUNED[1, 5:])


def test_an_edge_and_a_single_run_are_warned_of():
    with pytest.warns(RuntimeWarning, match=r"edge of its grid for a_1 \(eta = 0.01\)"):
        table = ol.stats.summary(TREE, holdout=0)
    assert table["at_edge"].tolist() == [True, False] and table["runs"].tolist() == [10, 10]
    with pytest.warns(RuntimeWarning, match="with one run"):
        assert np.isnan(ol.stats.summary(TREE.isel(seed=0))["regret_low"]).all()
    with pytest.raises(ValueError, match=r"no learner has a grid named 'rate'.*eta"):
        ol.stats.summary(TREE, best="rate")


def test_a_real_sweep_chooses_only_each_learners_own_grids():
    learners = {"hedge": ol.Hedge(ol.grid([0, 0.3, np.inf])), "other": ol.Hedge(0.01)}
    game = learners, ol.adversaries.Bernoulli(3, ol.grid([0.1, 0.2]))
    study, tree = (play(*game, rounds=50, seeds=6) for play in (ol.sweep, ol.compare))
    table = ol.stats.summary(study)
    assert table.equals(ol.stats.summary(tree))
    assert table.index.names == ["learner", "gap"] and table.loc["other", "eta"].isna().all()
    regrets = study["regret"].sel(learner="hedge").values
    chosen = regrets[..., :3].mean(-1).argmin(0)
    assert_allclose(table.loc["hedge", "regret"], regrets[chosen, [0, 1], 3:].mean(-1), 1e-6)


def test_a_table_prints_its_intervals_and_its_bound():
    table = ol.stats.summary(TREE.copy().assign({"\x1b<b>": TREE["b & c"]}), baseline="a_1")
    half = stats.ttest_1samp(TUNED[1, 5:], 0).confidence_interval().high - TUNED[1, 5:].mean()
    row = f"a_1 eta = 0.1 {TUNED[1, 5:].mean():.2f} ± {half:.2f} 0 1000 5 best expert"
    header, _, first, _, last = (" ".join(x.split()) for x in repr(table).splitlines())
    assert header == "setting regret (95% CI) difference (95% CI) bound runs comparator"
    assert first == row and last.startswith(r"\x1b<b> --")
    assert f"± {half:.2f}</td>" in table._repr_html_() and "<b>" not in table._repr_html_()
    assert "0.5" in repr(ol.stats.growth(TREE)) and "regret_low" in repr(table.describe().T)
    assert "±" not in repr(table.describe()) + repr(table.isna())


SELECTIONS = {
    "all": lambda x: x,
    "a gap": lambda x: x.sel(gap=0.2),
    "a rate": lambda x: x.isel(eta=1),
    "a round": lambda x: x.sel(round=25),
    "an adversary": lambda x: x.sel(adversary="tied"),
    "the mean": lambda x: x.mean("seed"),
}


@pytest.fixture(scope="module")
def both_views(tmp_path_factory):
    tied = ol.grid([0.1, 0.2], name="gap")
    learners = {"hedge": ol.Hedge(ol.grid([0, 0.3, np.inf])), "other": ol.Hedge(tied)}
    adversaries = {"tied": ol.adversaries.Bernoulli(3, ol.grid([0.1, 0.2], name="gap"))}
    adversaries["plain"] = ol.adversaries.Bernoulli(3)
    folder = tmp_path_factory.mktemp("study")
    study = ol.sweep(learners, adversaries, rounds=50, seeds=6, checkpoints=2, folder=folder)
    xr.testing.assert_identical(
        ol.load_study(folder).drop_attrs(deep=False), study.drop_attrs(deep=False)
    )
    return study, ol.load_study(folder, tree=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_a_dataset_and_a_tree_give_one_table(both_views, select):
    ours, theirs = (ol.stats.summary(select(x)) for x in both_views)
    assert ours.equals(theirs)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_only_true_copies_are_left_out(both_views):
    study, _ = both_views
    table = ol.stats.summary(study, holdout=0)
    assert_allclose(
        table["regret"].iloc[-4:], study["regret"][1, :, 0].mean("seed").values.ravel(), 1e-6
    )
    renamed = ol.stats.summary(study.assign_coords(learner=["A", "B"]), holdout=0)
    assert_allclose(renamed[["eta", "regret"]], table[["eta", "regret"]])
    rows = ol.plots.regret_by_learner(study.sel(adversary="plain"), ax=Figure().subplots())
    assert [x.get_text() for x in rows.get_yticklabels()] == [
        *("hedge, eta = 0", "hedge, eta = 0.3", "hedge, eta = inf"),
        *("other, gap = 0.1", "other, gap = 0.2"),
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_learner_that_is_no_bandit_has_no_pseudo_regret_in_either_view():
    game = {"hedge": ol.Hedge(0.01), "ucb": ol.bandits.UCB1()}, ol.adversaries.Bernoulli(3)
    studies = (play(*game, rounds=50, seeds=6) for play in (ol.sweep, ol.compare))
    ours, theirs = (ol.stats.summary(x, of="pseudo_regret") for x in studies)
    assert ours.equals(theirs) and ours["share_of_bound"].isna().tolist() == [True, False]


def with_masked(row, seed):
    regrets, bad = TUNED.copy(), np.zeros((3, 10), int)
    regrets[row, seed], bad[row, seed] = np.nan, 7
    return made("a", regrets, bad_round=bad)


@pytest.mark.filterwarnings("ignore:the best setting")
def test_masked_runs_are_counted_and_never_averaged_away():
    passed_over, spoilt = (ol.stats.summary(with_masked(1, seed)).iloc[0] for seed in (0, 9))
    assert (passed_over["eta"], passed_over["masked"]) == (0.01, 1)
    assert np.isnan(spoilt["regret"]) and spoilt["masked"] == 1
    for study in (with_masked(1, 9), with_masked(1, 9).mean("seed")):
        (line, _) = ol.plots.regret_by_setting(study, ax=Figure().subplots()).lines
        assert np.isnan(line.get_ydata()).tolist() == [False, True, False]
        assert line.get_label() == "regret (1 masked) (bound 1,000)"


@pytest.mark.parametrize(
    ("other", "said"),
    [({"comparator": "best point (linearised)"}, "(linearised)"), ({"loss": "Mix"}, "Mix loss")],
)
def test_unlike_regrets_are_named_and_not_subtracted(other, said):
    tree = xr.DataTree.from_dict({"a": made("a", PLAIN), "b": made("b", PLAIN + 1, **other)})
    table = ol.stats.summary(tree, baseline="a")
    assert_allclose(table["difference"], [0, np.nan])
    assert said in table.to_latex()
    ax = ol.plots.regret_over_time(tree, ax=Figure().subplots())
    assert "unlike" in ax.get_ylabel() and said in ax.get_legend().get_texts()[1].get_text()


def test_latex_is_ready_to_paste():
    lines = ol.stats.summary(TREE).drop(columns=["bound", "runs"]).to_latex().splitlines()
    half = stats.ttest_1samp(TUNED[1, 5:], 0).confidence_interval().high - TUNED[1, 5:].mean()
    assert lines[2] == r"learner & setting & regret (95\% CI) & difference (95\% CI) \\"
    assert lines[4] == rf"a\_1 & eta = $0.1$ & ${TUNED[1, 5:].mean():.2f} \pm {half:.2f}$ & $0$ \\"
    assert lines[5].startswith(r"b \& c & -- & $2")


def test_the_exponent_and_the_coverage_of_its_interval():
    assert_allclose(ol.stats.growth(TREE)["exponent"], 0.5)
    walks = np.random.default_rng(1).normal(size=(400, 30, 10)).cumsum(-1)
    curves = ROUNDS**0.3 * (1 + walks / 10)
    study = xr.Dataset({"regret_curve": (("trial", "seed", "round"), curves)}, {"round": ROUNDS})
    table = ol.stats.growth(study, start=1)
    assert_allclose(table["exponent"], np.polyfit(np.log(ROUNDS), np.log(curves.mean(1)).T, 1)[0])
    assert 0.92 < ((table["exponent_low"] < 0.3) & (table["exponent_high"] > 0.3)).mean() < 0.98
    with pytest.warns(RuntimeWarning, match="not always positive"):
        assert ol.stats.growth(made("a", -PLAIN))["exponent"].isna().all()


def test_a_curve_has_log_time_a_confidence_band_and_room():
    figure = Figure()
    ax = ol.plots.regret_over_time(TREE, confidence=0.95, ax=figure.subplots())
    table = ol.stats.summary(TREE)
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose(
        np.unique(band[band[:, 0] == 1000, 1]),
        table.iloc[0][["regret_low", "regret_high"]].astype(float),
    )
    assert ax.get_xscale() == "log" and ax.get_ylim()[1] < 2.2 * PLAIN.max()
    assert ax.get_legend().get_texts()[0].get_text() == "a_1, eta = 0.1 (bound 1,000)"
    figure.draw_without_rendering()
    assert all(figure.bbox.contains(*x) for x in ax.get_legend().get_window_extent().corners())
    even = made("a", PLAIN).assign_coords(round=np.arange(1, 11) * 100)
    ax = ol.plots.regret_over_time(even, bounds=False, ax=Figure().subplots())
    assert (ax.get_xscale(), len(ax.lines)) == ("linear", 1)


def test_a_tree_by_setting_and_by_learner():
    tuned, level = ol.plots.regret_by_setting(TREE, bounds=False, ax=Figure().subplots()).lines
    assert_allclose([tuned.get_ydata(), level.get_ydata()], [TUNED.mean(1), [PLAIN.mean()] * 3])
    dots = ol.plots.regret_by_learner(TREE, ax=Figure().subplots()).lines[0]
    assert_allclose(dots.get_xdata(), ol.stats.summary(TREE)["regret"])


def test_a_heat_map_shows_means_the_best_and_the_masked():
    study = xr.concat(
        [with_masked(0, 0), made("a", TUNED + 1, bad_round=0 * NOISE.astype(int))],
        "alpha",
        coords="minimal",
        compat="override",
    )
    ax = ol.plots.heatmap(study.assign_coords(alpha=[2, 1]), "eta", ax=Figure().subplots())
    expected = [TUNED.mean(1) + 1, [np.nan, *TUNED.mean(1)[1:]]]
    assert_allclose(ax.collections[0].get_array().filled(np.nan), expected)
    assert ax.lines[0].get_xydata().tolist() == [[0, 0]]
    assert [(x.get_position(), x.get_text()) for x in ax.texts] == [((0, 1), "1")]
    with pytest.raises(ValueError, match="one learner"):
        ol.plots.heatmap(TREE)


def test_another_domain_or_loss_is_another_game_and_no_setting():
    def descent(radius, tau):
        rule = ol.GradientDescent(ol.sets.Ball(radius), 0.1)
        return ol.GradientTrick(rule, ol.losses.Pinball(tau))

    learners = {"a": descent(1, 0.5), "b": descent(1, 0.1), "c": descent(0.1, 0.5)}
    learners |= {"d": descent(ol.grid([0.1, 1]), 0.5), "e": descent(1, 0.5)}
    tree = ol.compare(learners, ol.adversaries.LinearRegression(2), rounds=20, seeds=2)
    table = ol.stats.summary(tree, baseline="a").reset_index()
    assert table["learner"].tolist() == list("abcdde")
    assert_allclose(table["difference"], [0, *[np.nan] * 4, 0])
    assert "Ball(radius=0.1), Pinball(tau=0.5) loss" in table["comparator"][2]
    by_loss = ol.stats.summary(tree, baseline="a", of="loss")["difference"]
    assert by_loss.isna().tolist()[:3] == [False, True, False]
    assert "unlike" in ol.plots.regret_by_setting(tree["d"], ax=Figure().subplots()).get_ylabel()


@pytest.mark.filterwarnings("ignore:the best setting")
def test_each_adversary_has_only_its_own_axes_and_runs():
    coins, tables = ol.adversaries.Bernoulli(3, ol.grid([0.1, 0.2])), RANDOM.random((4, 20, 3))
    learners = {"hedge": ol.Hedge(ol.grid([0.1, 1]))}
    options = {"rounds": 20, "seeds": 6, "checkpoints": 4}
    tree = ol.compare(learners, {"coins": coins, "stack": tables}, **options)
    table = ol.stats.summary(tree)
    assert table["runs"].tolist() == [3, 3, 2] and (table["regret_low"] < table["regret"]).all()
    assert len(ol.stats.growth(tree)) == 6
    lines = ol.plots.regret_over_time(tree, bounds=False, ax=Figure().subplots()).lines
    assert_allclose([x.get_ydata()[-1] for x in lines], table["regret"])


def test_a_selected_round_is_the_one_that_is_reported():
    table = ol.stats.summary(TREE.isel(round=3))
    assert_allclose(table["regret"], ol.stats.summary(TREE)["regret"] * 0.1)


def test_no_setting_is_named_if_none_has_a_finite_mean():
    with pytest.warns(RuntimeWarning, match="no setting with a finite mean"):
        assert ol.stats.summary(made("a", TUNED + np.inf), holdout=0)["eta"].isna().all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_study_of_the_first_release_knows_whose_its_grids_are():
    folder = pathlib.Path(__file__).parent / "fixtures/4046409/finished-study"
    table = ol.stats.summary(ol.load_study(folder))
    assert table.equals(ol.stats.summary(ol.load_study(folder, tree=True)))
    assert "eta" in table and table["eta"].isna().any() and table["eta"].notna().any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["tree", "command/study"])
def test_a_study_of_the_second_release_has_plain_attributes(name):
    study = ol.load_study(pathlib.Path(__file__).parent / "fixtures/0454aaf" / name, tree=True)
    shown = [
        y for x in study.subtree for part in (x, *x.coords.values()) for y in part.attrs.values()
    ]
    assert all(isinstance(x, str | int) and '"' not in str(x) for x in shown)
    assert ol.stats.summary(study)["eta"].notna().any()
