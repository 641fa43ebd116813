"""`olearn sweep` and `olearn audit`, and the plots that they draw."""

import pathlib
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import olearn_jax as ol
from olearn_jax import _cli
from olearn_jax._cli.expressions import parse
from olearn_jax._cli.studies import STUDIES
from tests import test_games
from tests.sampling import sampled


@pytest.fixture
def olearn(monkeypatch, capsys, tmp_path):
    """Run the command in an empty folder. Returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_cli, "_set_up_process", lambda: None)

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["olearn", *words])
        with pytest.raises(SystemExit) as stop:
            _cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return call


@pytest.mark.slow
def test_parameter_free_learners_are_swept_and_audited(olearn):
    rule = "Projected(Coordinatewise(FreeGrad(Reals)), Ball(2))"
    status, _ = olearn(
        *("sweep", "--learner", f"GradientTrick(OnlineToBatch({rule}), Square)"),
        *("--grid", "beta=0,1", "--adversary", "LinearRegression(3)", "--rounds", "20"),
    )
    valid = pd.read_csv("results/results.csv").groupby("beta")["valid"].all()
    assert status == 0 and valid.tolist() == [True, False]
    status, printed = olearn(
        *("audit", "--learner", "FreeGrad(Reals)", "--dimension", "1", "--rounds", "4"),
        *("--bound", "1 + r * sqrt(d * T)", "--budget", "1000", "--out", "audit"),
    )
    assert status == 3 and "Refuted" in printed
    assert pd.read_csv("audit/losses.csv").columns.tolist() == ["coordinate 1"]


@pytest.mark.slow
def test_the_default_study_punishes_both_ends_of_its_grid(olearn):
    assert olearn("sweep")[0] == 0
    runs = pd.read_csv("results/results.csv").query("learner == 'Hedge' and adversary == 'Seesaw'")
    regret = runs.groupby("eta")["regret"].mean()
    assert regret.iloc[[0, -1]].min() > 5 * regret.min()


def test_a_sweep_writes_each_run_once(olearn, tmp_path):
    status, _ = olearn(
        *("sweep", "--learner", "fixed-share", "--learner", "ada=AdaHedge"),
        *("--grid", "eta=0.1:10:3", "--grid", "alpha=0,0.1", "--grid", "gap=0.1,0.2"),
        *("--adversary", "Bernoulli(3)", "--rounds", "20", "--seeds", "2", "--resume"),
    )
    runs = pd.read_csv("results/results.csv")
    assert status == 0
    assert runs["learner"].value_counts().to_dict() == {"fixed-share": 24, "ada": 4}
    chosen = runs.query("eta == 10 and alpha == 0.1 and gap == 0.2 and seed == 1")["regret"]
    saved = ol.load_study("results/study")["regret"].sel(eta=10, alpha=0.1, gap=0.2, seed=1)
    assert chosen.item() == pytest.approx(saved.sel(learner="fixed-share").item())
    assert (tmp_path / "results/regret.png").stat().st_size > 10_000


def test_a_game_may_alternate_and_weigh_its_rounds(olearn):
    words = "sweep", "--learner", "RegretMatching(plus=True)", "--rounds", "40", "--seeds", "1"
    game, coins = ("--adversary", "ZeroSum([[2, -1], [-1, 1]])"), ("--adversary", "Bernoulli(2)")
    assert olearn(*words, *game, "--alternate", "--average", "linear")[0] == 0
    rules, matrix = [test_games.matching_plus(False)] * 2, test_games.both(test_games.SMALL)
    expected = test_games.plain_loop(rules, matrix, 40, alternate=True, power=1)[0]["gap"]
    np.testing.assert_allclose(pd.read_csv("results/results.csv")["gap"], expected, atol=1e-6)
    assert "choose from uniform" in olearn(*words, *game, "--average", "last")[1]
    assert "are about games" in olearn(*words, *coins, "--alternate")[1]
    assert "only one kind" in olearn(*words, *game, *coins)[1]


def test_a_saved_sweep_is_extended_only_when_asked(olearn):
    study = "sweep", "--learner", "AdaHedge", "--adversary", "Bernoulli(3)", "--rounds", "20"
    assert olearn(*study, "--seeds", "2", "--resume")[0] == 0
    status, printed = olearn(*study, "--seeds", "3", "--resume")
    assert (status, "extend" in printed) == (1, True)
    assert olearn(*study, "--seeds", "3", "--extend")[0] == 0
    assert ol.load_study("results/study").sizes["seed"] == 3


@pytest.mark.slow
def test_the_engine_can_be_chosen(olearn):
    study = "sweep", "--learner", "AdaHedge", "--adversary", "Bernoulli(3)", "--rounds", "20"
    for engine in ("kernel", "xla"):
        assert olearn(*study, "--engine", engine.upper(), "--resume", "--out", engine)[0] == 0
        assert ol.load_study(f"{engine}/study").attrs["engine"] == engine
    status, printed = olearn(*study, "--engine", "fast")
    assert (status, "choose from auto, kernel, xla" in printed) == (1, True)


def test_a_table_sweeps_hedges_rate_and_names_stay_text(olearn, tmp_path):
    name = "=$a_^$[red]\x1b.csv"
    (tmp_path / name).write_text("Losses\ndate;a;b\n2024-01-01;0;1,0\n2024-01-02;0;1\n")
    status, printed = olearn("sweep", "--losses", name)
    runs = pd.read_csv("results/results.csv")
    assert status == 0
    assert r"=$a_^$[red]\x1b.csv" in printed
    assert (runs["adversary"] == "'" + name).all()
    np.testing.assert_allclose(runs["regret"], 0.5 + 1 / (1 + np.exp(runs["eta"].clip(0, 99))))


@pytest.mark.parametrize("name", sampled(sorted(STUDIES, key=lambda x: x != "mix-loss"), 99))
def test_every_study_plays_and_keeps_its_bounds(olearn, tmp_path, name):
    status, _ = olearn("sweep", "--study", name, "--rounds", "60", "--seeds", "2")
    runs = pd.read_csv(tmp_path / "results" / "results.csv")
    assert not status
    assert runs["learner"].nunique() == len(STUDIES[name].learners)
    assert runs["adversary"].nunique() == len(STUDIES[name].adversaries)
    sure = runs[runs["valid"] & ~runs["in_expectation"]]
    assert runs["valid"].any() and np.isfinite(runs["regret"]).all()
    assert (sure["regret"] <= sure["bound"] + 1e-4).all()


def test_an_audit_refutes_with_its_own_status(olearn):
    claim = "--bound", "eta * L + ln(K) / eta", "--budget", "20000", "--rounds", "8"
    status, printed = olearn("audit", "--learner", "Hedge(0.5)", *claim)
    assert status == 3
    assert "Refuted" in printed
    assert pd.read_csv("results/losses.csv").shape == (5, 2)


def test_a_users_class_is_found(tmp_path, monkeypatch):
    (tmp_path / "my_rules.py").write_text("import olearn_jax as ol\nclass Mine(ol.Hedge): pass\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert parse("specialists(my_rules.Mine(-0.0))", ol.Learner).learner.eta == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("sweep --learner Hegde", "did you mean Hedge?"),
        ("sweep --learner Bernoulli(3)", "is no learner"),
        ("sweep --learner Hedge(rate=1)", "rate"),
        ("sweep --learner Hedge(1+", "cannot read"),
        ("sweep --learner os.getcwd()", "not a subclass"),
        ("sweep --grid eta=-1,1", "eta must be in"),
        ("sweep --grid eta=nan", "eta must be in"),
        ("sweep --grid beta=1", "--grid beta"),
        ("sweep --grid eta=1:2", "write eta="),
        ("sweep --study rate", "choose from rates"),
        ("sweep --rounds 0", "rounds must be"),
        ("sweep --sheet 2", "--losses"),
        ("sweep --relatives", "--losses"),
        ("sweep --losses gap.csv --prices --relatives", "give one"),
        ("sweep --losses gap.csv --rows 1 --relatives", "GradientTrick(Hedge, LogWealth)"),
        ("sweep --adversary RandomMarket(3)", "GradientTrick(Hedge, LogWealth)"),
        ("sweep --colour", "--colour"),
        ("sweep --losses absent.csv", "absent.csv"),
        ("sweep --losses empty.csv", "no rows"),
        ("sweep --losses gap.csv", "'b' has no loss in round 2"),
        ("audit --learner Hedge --bound sqrt(N)", "'N'"),
    ],
)
def test_a_fault_is_one_message(olearn, tmp_path, words, cause):
    (tmp_path / "empty.csv").write_text("a,b\n")
    (tmp_path / "gap.csv").write_text("a,b\n0,1\n0,\n")
    status, printed = olearn(*words.split())
    assert status in (1, 2)
    assert cause in printed


def test_plots_draw_the_regret_and_only_a_valid_bound():
    learner = ol.ExpConcave(ol.AggregatingAlgorithm(ol.grid([0.5, 2])), ol.losses.Square(0, 1))
    study = ol.sweep(learner, ol.adversaries.NoisyAdvice(3), rounds=20, seeds=3, checkpoints=2)
    axes = Figure().subplots(3)
    regret, bound = ol.plots.regret_by_setting(study, ax=axes[0]).lines
    np.testing.assert_allclose(regret.get_ydata(), study["regret"].mean("seed"))
    np.testing.assert_allclose(bound.get_ydata(), [2 * np.log(3), np.nan], 1e-6)
    averaged = ol.plots.regret_by_setting(study.mean("seed"), ax=Figure().subplots()).lines[1]
    np.testing.assert_allclose(averaged.get_ydata(), bound.get_ydata())
    average = ol.plots.regret_over_time(study, average=True, ax=axes[1]).lines[1]
    np.testing.assert_allclose(average.get_ydata(), 2 * np.log(3) / np.array([10, 20]), 1e-6)
    labels = ol.plots.regret_by_learner(study, ax=axes[2]).get_yticklabels()
    assert [x.get_text() for x in labels] == ["eta = 0.5", "eta = 2"]


def test_prices_need_their_flag(olearn, tmp_path):
    rows = "2024-03-04,100,50", "2024-03-05,110,50", "2024-03-06,99,50", "2024-03-07,100,50"
    (tmp_path / "prices.csv").write_text("\n".join(["date,AAA,BBB", *rows]))
    words = "sweep", "--losses", "prices.csv", "--learner", "GradientTrick(Hedge(0.05), LogWealth)"
    status, printed = olearn(*words)
    assert status == 1 and "--prices or --relatives" in printed
    assert olearn(*words, "--relatives")[0] == 0
    assert pd.read_csv("results/results.csv")["loss"][0] < -4 * np.log(50)
    status, printed = olearn(*words, "--prices")
    assert status == 0 and "looks like prices" not in printed
    assert np.exp(-pd.read_csv("results/results.csv")["loss"][0]) == pytest.approx(1.002411, 1e-6)


def test_the_command_says_why_a_bound_is_not_valid(olearn, tmp_path):
    (tmp_path / "wide.csv").write_text("a,b\n0,3\n2,0\n")
    _, printed = olearn("sweep", "--losses", "wide.csv", "--learner", "Squint")
    assert "Not valid for Squint: the losses of a round were more than 1 apart" in printed


def test_the_table_is_short_and_holds_each_run_to_its_own_bound(olearn, tmp_path):
    words = "--learner", "AdaHedge", "--learner", "Hedge", "--grid", "eta=0.01:10:40"
    words += "--adversary", "coins=Bernoulli(3)", "--rounds", "20", "--format", "PDF"
    status, printed = olearn("sweep", *words)
    runs, lines = pd.read_csv("results/results.csv"), printed.splitlines()
    ada, hedge = runs.query("learner == 'AdaHedge' and seed >= 8"), runs.query("seed < 8")
    assert status == 0 and len(lines) < 10
    assert float(lines[2].split()[-2]) == pytest.approx((ada["regret"] / ada["bound"]).max(), 2e-3)
    assert f"eta={hedge.groupby('eta')['regret'].mean().idxmin():.3g}" in lines[3]
    assert (tmp_path / "results/regret.pdf").read_bytes().startswith(b"%PDF")


def test_the_regret_is_the_true_one_unless_the_surrogate_is_asked_for(olearn):
    relatives = np.exp(np.random.default_rng(0).normal(0, 0.3, (30, 2)))
    np.save("market.npy", relatives)
    words = "sweep", "--losses", "market.npy", "--learner", "GradientTrick(Hedge(0), LogWealth)"
    share = np.linspace(0, 1, 10_001)
    growth = np.log(relatives @ [share, 1 - share]).sum(0)
    linearised = (relatives / relatives.mean(1, keepdims=True) - 1).sum(0).max()

    printed, run = olearn(*words, "--resume")[1], pd.read_csv("results/results.csv").iloc[0]
    assert run["regret"] == pytest.approx(growth.max() - growth[5000], abs=1e-6)
    assert run["surrogate_regret"] == pytest.approx(linearised) and "surrogate" not in printed
    printed = olearn(*words, "--resume", "--comparator", "Surrogate")[1]
    run = pd.read_csv("results/results.csv").iloc[0]
    assert run["regret"] == pytest.approx(linearised) and "linearised" in run["comparator"]
    assert "It is the surrogate regret" in printed


def test_a_real_table_gives_the_regrets_of_a_numpy_loop(olearn, shared):
    wanted = pd.read_csv(shared("expected/regional_hedge_sweep.csv"))
    rates = "eta=" + ",".join(map(str, wanted["eta"]))
    olearn("sweep", "--losses", str(shared("data/regional_load_losses.csv")), "--grid", rates)
    np.testing.assert_allclose(pd.read_csv("results/results.csv")["regret"], wanted["regret"], 1e-8)


def test_the_best_rate_is_reported_on_seeds_that_did_not_choose_it(olearn, monkeypatch):
    drawn = {}
    monkeypatch.setattr(ol.plots, "regret_over_time", lambda parts, ax: drawn.update(parts))
    words = "--learner", "Hedge", "--grid", "eta=0.01:10:31", "--rounds", "200"
    _, printed = olearn("sweep", *words, "--adversary", "coins=Bernoulli(3, gap=0)")
    regrets = pd.read_csv("results/results.csv").pivot_table("regret", "seed", "eta")
    held_out = regrets[regrets[:8].mean().idxmin()][8:].mean()
    assert held_out > regrets[8:].mean().min() + 0.1
    assert f" {held_out:.6g} " in printed and "best setting on 8 other seeds" in printed
    assert drawn["Hedge"]["regret"].mean() == pytest.approx(held_out, 1e-6)


@pytest.mark.parametrize(
    ("learner", "seeds"),
    [
        ("Hedge(1)", 1),
        ("Randomised(Hedge(1))", 16),
        pytest.param("Exp3", 16, marks=pytest.mark.slow),
        pytest.param("UniversalPortfolio(samples=5)", 16, marks=pytest.mark.slow),
    ],
)
def test_a_learner_that_samples_plays_a_table_with_many_seeds(olearn, learner, seeds):
    np.save("losses.npy", np.random.default_rng(0).random((20, 2)))
    status, printed = olearn("sweep", "--losses", "losses.npy", "--learner", learner)
    regrets = pd.read_csv("results/results.csv")["regret"]
    assert (status, regrets.nunique()) == (0, seeds)
    assert f" {regrets.mean():.6g} " in printed


@pytest.mark.slow
@pytest.mark.parametrize(("learners", "gaps"), [(12, 3), (40, 1), (2, 40)])
def test_many_rows_fit_in_thirty_lines(olearn, learners, gaps):
    words = [x for n in range(learners) for x in ("--learner", f"h{n}=Hedge({n + 1})")]
    words += "--adversary", "Bernoulli(3)", "--grid", f"gap=0.01:0.4:{gaps}", "--rounds", "20"
    status, printed = olearn("sweep", *words)
    assert status == 0 and 12 < len(printed.splitlines()) <= 30
    assert len(pd.read_csv("results/results.csv")) == learners * gaps * 16


@pytest.mark.slow
def test_learners_with_their_own_grids_are_saved_as_a_tree(olearn):
    rates = [np.geomspace(0.1, n + 1, 13).tolist() for n in range(7)]
    words = [x for n in range(7) for x in ("--learner", f"h{n}=Hedge(grid({rates[n]}))")]
    assert (
        olearn("sweep", *words, "--adversary", "Bernoulli(3)", "--rounds", "20", "--resume")[0] == 0
    )
    with pytest.raises(MemoryError, match="tree=True"):
        ol.load_study("results/study")
    assert ol.load_study("results/study", tree=True)["h6"]["eta"].values.tolist() == rates[6]


@pytest.mark.slow
def test_masked_runs_are_counted_in_the_table(olearn):
    rule = "FromOptax(Box(-inf, inf), optax.sgd, settings={'momentum': 0.5})"
    learner = f"sgd=GradientTrick({rule}, Square)"
    words = "--learner", learner, "--grid", "eta=0.1,100", "--adversary", "DriftingRegression(3)"
    assert "--on-nan mask" in olearn("sweep", *words)[1]
    status, printed = olearn("sweep", *words, "--on-nan", "mask", "--comparator", "Moving")
    assert status == 0 and "16 runs gave a NaN and are masked" in printed
    assert (pd.read_csv("results/results.csv")["bad_round"] > 0).sum() == 16


@pytest.mark.slow
def test_a_study_with_a_comparator_and_no_checkpoints_resumes(olearn):
    game = {"AdaHedge": ol.AdaHedge()}, {"coins": ol.adversaries.Bernoulli(3)}
    ol.sweep(
        *game, rounds=20, seeds=16, comparator=ol.comparators.BestExpert(), folder="results/study"
    )
    words = "--learner", "AdaHedge", "--adversary", "coins=Bernoulli(3)", "--rounds", "20"
    assert olearn("sweep", *words, "--comparator", "BestExpert", "--resume")[0] == 0


def test_the_version_is_the_same_everywhere(olearn):
    assert olearn("--version") == (0, f"olearn {ol.__version__}\n")
    citation = pathlib.Path(__file__).parents[1] / "CITATION.cff"
    assert f"\nversion: {ol.__version__}\n" in citation.read_text()
