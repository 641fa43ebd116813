"""Each kind of bound is valid only where it applies, and is shown beside the right quantity."""

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import olearn_jax as ol
from olearn_jax import bandits
from olearn_jax.adversaries import Arms, ChargeHeaviest, LinearArms
from tests.sampling import sampled

ARMS = Arms([0.3, 0.4, 0.5, 0.6, 0.7])
TURNING = np.repeat([[0.5, 0.6], [1, 0]], 1000, 0)


@pytest.mark.parametrize(
    "case",
    sampled(
        [
            (bandits.UCB1(), 1155.582, 81),
            (bandits.MOSS(1000), 1379.858, 35),
            (bandits.TsallisINF(), 884.631, 56),
            (bandits.TsallisINF(reduced_variance=True), 1228.851, 45),
            (bandits.EpsilonGreedy(0.3), 636.864, 71),
            (bandits.KLUCB(), 1118, 47),
        ],
        4,
    ),
    ids=lambda case: repr(case[0]),
)
def test_the_worked_bounds_on_independent_losses(case, x64):
    learner, bound, seen = case
    state = ol.run(learner, ARMS, rounds=1000).state
    found = learner.iid_bound(state, jnp.asarray(ARMS.means))
    # The bound of KL-UCB is the least on a grid, and so a little above the least of all.
    above = 0.02 * bound if isinstance(learner, bandits.KLUCB) else 1e-3
    assert found.valid
    assert bound - 1e-3 < found.value < bound + above
    study = ol.sweep(learner, ARMS, rounds=1000, seeds=2000)
    assert study["pseudo_regret"].mean() == pytest.approx(seen, rel=0.05)
    assert study["tightest_bound"].max() <= found.value * (1 + 1e-9)
    np.testing.assert_allclose(study["lai_robbins"], 9.464795, 1e-6)


def test_explore_then_commit_nearly_attains_its_bound():
    study = ol.sweep(bandits.ExploreThenCommit(60), Arms([0.1, 0.9]), rounds=200, seeds=50)
    np.testing.assert_allclose([study["pseudo_regret"], study["bound"]], 48, 1e-5)


@pytest.mark.parametrize(
    ("learner", "adversary", "kind", "reason"),
    [
        (bandits.UCB1(), ARMS, "iid", ""),
        (bandits.UCB1(), TURNING[:50], "iid", "independent"),
        (bandits.UCB1(), ChargeHeaviest(3), "iid", "independent"),
        (bandits.MOSS(20), ARMS, "iid", "horizon"),
        (bandits.Exp3(), ChargeHeaviest(3), "mean", ""),
        (bandits.Exp3(), TURNING[:50] - 0.55, "mean", "[0, 1]"),
        (bandits.Exp3IX(), ARMS, "likely", ""),
        (bandits.LinUCB(radius=0.1), LinearArms(3, 2), "likely", "LinearArms"),
    ],
)
def test_a_bound_says_what_it_bounds_and_where(learner, adversary, kind, reason):
    bound = ol.run(learner, adversary, rounds=50).bound
    assert (bound.kind, bool(bound.valid)) == (kind, not reason)
    assert reason in bound.reason


def test_a_loss_out_of_range_voids_the_bound_even_if_it_was_not_played():
    result = ol.run(bandits.Exp3(50.0), [[0, 1.0]] * 30 + [[0, -99.0]], record="actions")
    assert result.history["actions"][-1, 0] == 1
    assert not result.bound.valid


def test_an_adversary_that_sees_an_index_policy_gives_it_linear_regret():
    result = ol.run(bandits.UCB1(), ChargeHeaviest(4), rounds=1000, record=["weights", "losses"])
    is_sure = result.history["weights"].max(1) == 1  # Only a tie hides its arm.
    assert is_sure.mean() > 0.95 and (result.history["losses"][is_sure] == 1).all()
    assert result.regret > 700


def test_single_runs_pass_a_bound_on_the_mean_without_a_warning(recwarn):
    study = ol.sweep(bandits.Exp3(horizon=2000), TURNING, seeds=2000)
    np.testing.assert_allclose(study["bound"], 74.466, 1e-4)
    assert 0.12 < (study["regret"] > study["bound"]).mean() < 0.17
    assert not recwarn
    row = ol.stats.summary(study).iloc[0]
    assert row["bound_kind"] == "mean"
    assert row["share_of_bound"] == pytest.approx(study["regret"].mean().item() / 74.466, 1e-4)


class Boastful(bandits.Exp3):
    def bound(self, state):
        return ol.Bound(state.t / 100, kind="mean")


class Confident(bandits.Exp3):
    def bound(self, state):
        return ol.Bound(state.t / 40, kind="likely", delta=0.05)


@pytest.mark.parametrize("kind", sampled([Boastful, Confident], 2))
def test_a_false_bound_is_noticed_over_the_seeds(kind):
    with pytest.warns(RuntimeWarning, match="more than chance"):
        ol.sweep(kind(horizon=2000), TURNING, seeds=500)


def test_an_iid_bound_is_not_held_against_the_regret(recwarn):
    study = ol.sweep(bandits.UCB1(), Arms([0.5, 0.5]), rounds=2500, seeds=4096, checkpoints=5)
    assert (study["bound"].max(), study["pseudo_regret"].max()) == (0, 0)
    # For any learner this is half the mean distance between the two arms' totals.
    assert study["regret"].mean() == pytest.approx((2500 / 4 / np.pi) ** 0.5, abs=1)
    assert not recwarn
    assert np.isnan(ol.stats.summary(study)["bound"].item())
    assert ol.stats.summary(study, of="pseudo_regret")["bound"].item() == 0
    ax = ol.plots.regret_over_time(study, of="regret", ax=Figure().subplots())
    assert not any("bound" in text.get_text() for text in ax.get_legend().get_texts())


def test_bandits_are_saved_and_drawn_with_the_line_of_lai_and_robbins(tmp_path):
    learners = {"ucb": bandits.UCB1(), "exp3": bandits.Exp3(), "ix": bandits.Exp3IX()}
    learners["thompson"] = bandits.Thompson()
    ol.sweep(learners, ARMS, rounds=200, seeds=32, checkpoints=4, folder=tmp_path)
    study = ol.load_study(tmp_path)
    assert study["bound_kind"].values.tolist() == ["iid", "mean", "likely", "none"]
    assert study["regret"].dtype == np.float32
    ax = ol.plots.regret_over_time(study, ax=Figure().subplots())
    lines = {line.get_label().split()[0].rstrip(","): line.get_ydata() for line in ax.get_lines()}
    assert "pseudo-regret" in ax.get_ylabel()
    np.testing.assert_allclose(lines["Lai-Robbins"], 9.464795 * np.log(study["round"]), 1e-5)
    means = study["pseudo_regret_curve"].mean("seed")
    np.testing.assert_allclose(lines["ucb"], means.sel(learner="ucb"), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        bandits.Exp3(),
        bandits.Exp3(horizon=30),
        bandits.Exp3IX(),
        bandits.Exp3S(0.3, 0.05),
        bandits.Exp3S(0.3, 0.05, delta=0.1),
        bandits.ClassicExp3(0.2),
        bandits.ClassicExp3(0.2, 0.03),
        bandits.TsallisINF(),
        bandits.ImportanceWeighted(ol.AdaHedge()),
        bandits.ImportanceWeighted(ol.AdaHedge(), 0.1, delta=0.1),
    ],
    ids=repr,
)
def test_an_audit_does_not_refute_a_bound(learner):
    found = ol.audit(learner, experts=2, rounds=30, budget=200_000)
    assert not found.refuted
    assert 0 < found.ratio < 1


@pytest.mark.slow
def test_an_audit_refutes_a_false_claim_about_the_mean():
    claim = lambda run: 0.1 * jnp.sqrt(run.rounds)  # noqa: E731
    found = ol.audit(bandits.Exp3(), claim, experts=2, rounds=30, budget=200_000)
    replayed = ol.sweep(bandits.Exp3(), found.losses, seeds=20_000)["regret"].mean().item()
    assert found.refuted
    assert found.regret == pytest.approx(replayed, rel=0.1)
    with pytest.raises(ValueError, match="independent losses"):
        ol.audit(bandits.UCB1(), experts=2, rounds=30)


@pytest.mark.parametrize(("means", "is_valid"), [([0.1, 0.9], True), ([0.9, 0.1], False)])
def test_an_iid_bound_needs_the_same_means_throughout(means, is_valid):
    learner = bandits.ExploreThenCommit(20)
    first = ol.run(learner, Arms([0.1, 0.9]), rounds=100)
    result = ol.run(learner, Arms(means), rounds=100, start=first)
    assert result.bound.valid == is_valid
    assert result.pseudo_regret == pytest.approx(16 if is_valid else 96)


@pytest.mark.parametrize("learner", sampled([bandits.UCB1(), bandits.Exp3(), ol.Hedge(0.1)], 3))
def test_a_game_goes_on_from_a_table_to_arms(learner):
    result = ol.run(learner, Arms([0.1, 0.9]), rounds=50, start=ol.run(learner, TURNING[:50]))
    assert np.isnan(result.pseudo_regret)
    assert result.bound.valid == (result.bound.kind != "iid")
    assert ol.run(learner, TURNING[:50], start=result).rounds == 150


@pytest.mark.parametrize(
    "case",
    sampled(
        [
            (ol.AggregatingAlgorithm(5.0), ARMS, None, False),
            (ol.Hedge(0.1), ARMS, None, True),
            (ol.Hedge(0.1), ARMS, ol.comparators.RankedExpert(4), False),
            (bandits.Exp3IX(), ARMS, None, False),
        ],
        3,
    ),
)
def test_which_bounds_stand_beside_the_pseudo_regret(case):
    learner, adversary, comparator, is_covered = case
    study = ol.sweep(learner, adversary, rounds=50, seeds=4, comparator=comparator)
    assert study["valid"].all()
    assert ol.stats.summary(study, of="pseudo_regret")["bound"].notna().item() == is_covered


def test_no_bound_on_a_mean_covers_an_interval_that_is_chosen_after_the_draws():
    learner, table = ol.Randomised(ol.FixedShare(1.0, 1.0)), np.tile(np.eye(2), (200, 1))
    result = ol.run(learner, table, comparator=ol.comparators.WorstInterval())
    assert result.expected_regret == 0.5 < result.regret
    assert not result.bound.valid


def test_delta_can_be_swept():
    study = ol.sweep(bandits.Exp3IX(delta=ol.grid([0.01, 0.1])), ARMS, rounds=50, seeds=4)
    np.testing.assert_allclose(study["bound_delta"].isel(seed=0), study["delta"], 1e-6)
    assert study["bound"].diff("delta").max() < 0


@pytest.mark.slow
def test_a_bound_against_sequences_is_not_held_against_one_arm():
    game, comparator = (
        (bandits.Exp3S(0.05, 0.01), ChargeHeaviest(3)),
        ol.comparators.BestSequence(5),
    )
    study = ol.sweep(*game, rounds=100, seeds=4, comparator=comparator)
    assert ol.stats.summary(study)[["bound", "share_of_bound"]].isna().all(axis=None)
