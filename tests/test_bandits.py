"""The bandit rules: their worked examples, other packages' results, and exact expectations."""

import itertools
import json

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import olearn_jax as ol
from olearn_jax import bandits
from olearn_jax.adversaries import Arms, LinearArms, Table
from tests.rows.bandits import CASES
from tests.sampling import sampled

TABLE = np.array([[0, 1, 0.5], [1, 0, 0.25], [1, 0, 0.5], [0, 0.75, 0.25]])
ARMS, MEANS = [1, 0, 2, 1], [0.3, 0.4, 0.5, 0.6, 0.7]
ADVICE = ol.Context(advice=np.array([[0.5, 0.5, 0], [0, 0.25, 0.75]]))
NOTHING = ol.Context()


def states_of(learner, table, arms, size=None, context=NOTHING):
    """The state before each round and after the last, when these arms are played."""
    states = [learner.init(size or len(table[0]), jax.random.key(0))]
    for losses, arm in zip(table, arms, strict=False):
        states.append(learner.observe(states[-1], arm, losses[arm], context))
    return states


def assert_close(found, wanted, atol=1e-6):
    chex.assert_trees_all_close(np.asarray(found), np.asarray(wanted, float), rtol=0, atol=atol)


@pytest.mark.parametrize(
    ("learner", "weights"),
    [
        (bandits.ImportanceWeighted(ol.AdaHedge()), [0.324502, 0.006802, 0.668696]),
        (bandits.ImportanceWeighted(ol.Hedge(0.5)), [0.317721, 0.027238, 0.655040]),
        (bandits.Exp3(0.5), [0.317721, 0.027238, 0.655040]),
        (bandits.Exp3IX(0.5), [0.335980, 0.145803, 0.518217]),
        (bandits.Exp3S(0.5, 0.1), [0.339460, 0.095879, 0.564660]),
        (bandits.ClassicExp3(0.3), [0.315868, 0.333330, 0.350803]),
        (bandits.ClassicExp3(0.3, 0.1), [0.321401, 0.335246, 0.343353]),
        (bandits.TsallisINF(), [0.281740, 0.054867, 0.663393]),
        (bandits.TsallisINF(reduced_variance=True), [0.169003, 0.007222, 0.823775]),
        (bandits.EpsilonGreedy(0.3), [0.1, 0.1, 0.8]),
        (bandits.Exp4(0.5), [0.088795, 0.294397, 0.616808]),
        (bandits.Exp4(0.5, delta=0.05), [0.173141, 0.336571, 0.490288]),
    ],
    ids=repr,
)
def test_the_worked_weights(learner, weights, x64):
    size, context = (2, ADVICE) if learner.reads == ("advice",) else (3, NOTHING)
    state = states_of(learner, TABLE, ARMS, size, context)[-1]
    assert_close(learner.weights(state, context), weights)


@pytest.mark.parametrize(("reduced", "weight"), [(False, 0.622211), (True, 0.808124)])
def test_tsallis_inf_reduces_the_variance_of_likely_arms(reduced, weight, x64):
    learner = bandits.TsallisINF(reduced_variance=reduced)
    state = states_of(learner, [[0.0, 1.0]] * 30, [1] + [0] * 29)[-1]
    assert_close(learner.weights(state)[0], weight)


@pytest.mark.parametrize(
    ("learner", "indices"),
    [
        (bandits.UCB1(), [-1.442027, -0.594077, -0.760743]),
        (bandits.KLUCB(), [0, 0.036668, 0.009541]),
        (bandits.KLUCB(plain=True), [0, 0.102785, 0.039260]),
        (bandits.MOSS(12), [-0.588705, 0.273666, 0.106999]),
    ],
    ids=repr,
)
def test_the_worked_indices(learner, indices, x64):
    state = states_of(learner, np.tile(TABLE, (2, 1)), [0, 1, 2, 0, 1, 2, 2, 1])[-1]
    assert_close(learner.indices(state), indices)


def test_the_worked_indices_of_linucb(x64):
    learner = bandits.LinUCB(beta=1)
    context = ol.Context(features=np.array([[1, 0], [0, 1], [0.6, 0.8]]))
    state = states_of(learner, TABLE, ARMS, 2, context)[-1]
    assert_close(learner.indices(state, context), [-0.217270, 0.000981, 0.160072])


def test_explore_then_commit_freezes_its_means():
    table = np.repeat([[0.5, 0.25, 0.75], [0, 1, 0]], [6, 9], 0)
    actions = ol.run(bandits.ExploreThenCommit(2), table, record="actions").history["actions"]
    assert_close(actions.reshape(5, 3, 3).sum(1), [[1, 1, 1]] * 2 + [[0, 3, 0]] * 3)


def test_explore_then_commit_keeps_to_one_of_the_arms_that_tie():
    table = np.tile([0.0, 1, 0], (20, 1))
    study = ol.sweep(bandits.ExploreThenCommit(1), table, seeds=32, record="actions")
    plays = study["actions"].values.squeeze()[:, 3:].sum(1)
    assert {*map(tuple, plays)} == {(17, 0, 0), (0, 0, 17)}


@pytest.mark.parametrize("means", [[0.9] + [0.95] * 4, [0.95] * 4 + [0.9]])
def test_epsilon_greedy_draws_among_arms_that_tie(means):
    study = ol.sweep(bandits.EpsilonGreedy(0.05), Arms(means), rounds=1000, seeds=100_000)
    assert study["pseudo_regret"].mean() == pytest.approx(25.55, abs=0.3)


TYING = [bandits.ExploreThenCommit(2), bandits.UCB1(), bandits.MOSS(), bandits.KLUCB()]


@pytest.mark.parametrize("learner", sampled(TYING, 4), ids=repr)
def test_arms_that_are_alike_are_played_alike_in_every_round(learner):
    study = ol.sweep(learner, Arms([0.9] * 3), rounds=12, seeds=4000, record="actions")
    assert_close(study["actions"].mean("seed").squeeze(), np.full((12, 3), 1 / 3), 0.03)


def test_linucb_draws_among_arms_that_tie():
    learner = bandits.LinUCB()
    assert_close(learner.weights(learner.init(3), ol.Context(features=np.eye(3))), [1 / 3] * 3)


@pytest.mark.parametrize("learner", [bandits.Thompson(), bandits.KLUCB()], ids=repr)
def test_a_rule_for_probabilities_refuses_other_losses(learner):
    state = learner.init(3, jax.random.key(0))
    for call in (
        lambda: ol.run(learner, 2 + 7 * TABLE),
        lambda: ol.sweep(learner, TABLE - 2, seeds=2),
        lambda: ol.run(ol.Rescaled(learner, 0, 1.5), 2 + 7 * TABLE),
        lambda: learner.observe(state, 0, 2.0),
        lambda: learner.update(state, 2 + TABLE[0]),
    ):
        with pytest.raises(ValueError, match=r"ol\.Rescaled\(learner, low, high\)"):
            call()


@pytest.mark.parametrize(
    "learner", sampled([bandits.Thompson(), bandits.KLUCB(), bandits.TsallisINF()], 3), ids=repr
)
def test_a_rescaled_bandit_plays_as_it_would_in_the_unit_range(learner):
    class Halves(Arms):
        def sample(self, key):
            return Arms(2 * self.means).sample(key) / 2

    rescaled, options = ol.Rescaled(learner, 0, 0.5), {"rounds": 50, "seeds": 4}
    found = ol.sweep(rescaled, Halves([0.1, 0.3]), **options)
    unit = ol.sweep(learner, Arms([0.2, 0.6]), **options)
    for name in "regret", "pseudo_regret", "bound", "tightest_bound":
        chex.assert_trees_all_close(2 * found[name].values, unit[name].values, rtol=1e-5)
    assert found["valid"].equals(unit["valid"]) and found["bound_kind"] == unit["bound_kind"]


def test_the_worked_weights_of_thompson_sampling(x64):
    state = states_of(bandits.Thompson(), 1.0 * (TABLE > 0.5), ARMS)[-1]
    assert_close(bandits.Thompson().weights(state), [0.147619, 0.071429, 0.780952])


@pytest.mark.parametrize(
    "counts", sampled([[[3, 9, 30], [4, 20, 45]], [[1, 900, 4], [1, 2100, 2]]], 2)
)
def test_thompson_sampling_draws_from_its_weights(counts):
    def is_least(x, k):
        return posteriors.pdf(x)[k] * np.delete(posteriors.sf(x), k).prod()

    def move(key):
        return learner.predict(learner.init(3, key)._replace(own=np.int32(counts)))

    learner, posteriors = bandits.Thompson(), stats.beta(*counts)
    wanted = [integrate.quad(is_least, 0, 1, (k,), points=posteriors.mean())[0] for k in range(3)]
    state = learner.init(3, jax.random.key(0))._replace(own=np.int32(counts))
    assert_close(learner.weights(state), wanted, 1e-5)
    plays = jax.jit(jax.vmap(move))(jax.random.split(jax.random.key(0), 50_000)).sum(0)
    assert stats.chisquare(plays, 50_000 * np.divide(wanted, sum(wanted))).pvalue > 1e-3


def test_thompson_sampling_counts_a_fractional_loss_as_a_coin():
    (ones,), (zeros,) = ol.run(bandits.Thompson(), np.full((4000, 1), 0.3)).state.own - 1
    assert ones + zeros == 4000
    assert stats.binomtest(int(ones), 4000, 0.3).pvalue > 1e-3


@pytest.mark.parametrize(
    ("learner", "regret"),
    [
        (bandits.Exp3(0.5), 0.345427),
        (bandits.Exp3IX(0.5), 0.315594),
        (bandits.TsallisINF(), 0.351402),
    ],
    ids=repr,
)
def test_the_mean_regret_is_the_sum_over_all_sequences_of_arms(learner, regret, x64):
    def chance_and_loss(arms):
        def step(state, round):
            losses, arm = round
            after = learner.observe(state, arm, losses[arm])
            return after, (learner.weights(state)[arm], losses[arm])

        chances, losses = jax.lax.scan(step, learner.init(3, jax.random.key(0)), (TABLE, arms))[1]
        return chances.prod(), losses.sum()

    chances, losses = jax.vmap(chance_and_loss)(np.array([*itertools.product(range(3), repeat=4)]))
    assert_close([chances.sum(), chances @ losses - TABLE.sum(0).min()], [1, regret])
    study = ol.sweep(learner, TABLE, seeds=200_000)
    for runs in (study["regret"].values, study["expected_regret"].values):
        assert abs(runs.mean() - regret) < 3 * stats.sem(runs, None)


# Other packages.


@pytest.fixture
def others(shared, x64):
    def read(name):
        path = shared(f"expected/feedback/{name}")
        return json.loads(path.read_text()) if "json" in name else np.loadtxt(path, delimiter=",")

    return read


@pytest.mark.parametrize(
    ("file", "key", "learner"),
    [
        ("smpybandits", "ucb1", bandits.UCB1()),
        ("smpybandits", "klucb", bandits.KLUCB(plain=True)),
        ("smpybandits", "moss", bandits.MOSS(200)),
        ("smpybandits", "moss_anytime", bandits.MOSS()),
        ("river_mabwiser", "river_ucb1", bandits.UCB1()),
        ("river_mabwiser", "mabwiser_ucb1", bandits.UCB1()),
    ],
)
def test_an_index_policy_plays_the_arms_of_other_packages(file, key, learner, others):
    theirs, table = others(f"{file}.json")[key], others("arms_losses.csv")
    state = states_of(learner, table, theirs["arms"][:4])[-1]  # They were made to start in order.
    for losses, arm in zip(table[4:], theirs["arms"][4:], strict=True):
        assert learner.predict(state).argmax() == arm
        state = learner.update(state, losses)
    if "final_reward_indices" in theirs:
        assert_close(1 - learner.indices(state), theirs["final_reward_indices"], 1e-9)


@pytest.mark.parametrize(
    ("file", "key", "alpha"),
    [
        ("smpybandits", "exp3_gains", 0),
        ("smpybandits", "exp3s", 0.01),
        ("river_mabwiser", "river_exp3_gains", 0),
    ],
)
def test_classic_exp3_has_the_weights_of_other_packages(file, key, alpha, others):
    theirs, learner = others(f"{file}.json")[key], bandits.ClassicExp3(0.2, alpha)
    states = states_of(learner, others("arms_losses.csv"), theirs["arms"])
    ours = [learner.weights(state) for state in states]
    assert_close(ours[: len(theirs["weights"])], theirs["weights"], 1e-9)


def test_linucb_has_the_indices_of_mabwiser(others):
    theirs, learner = others("river_mabwiser.json")["mabwiser_linucb"], bandits.LinUCB(beta=0.5)
    features, table = others("linear_features.csv"), others("linear_losses.csv")
    state, indices = learner.init(3 * features.shape[1]), []
    for x, losses, arm in zip(features, table, theirs["arms"], strict=True):
        context = ol.Context(features=np.kron(np.eye(3), x))
        indices.append(learner.indices(state, context))
        assert len(indices) <= 3 or learner.predict(state, context).argmax() == arm
        state = learner.observe(state, arm, losses[arm], context)
    assert_close(indices[3:], theirs["loss_indices_from_round_4"], 1e-9)


def test_the_mean_pseudo_regrets_are_those_of_smpybandits(shared):
    theirs = pd.read_csv(shared("expected/feedback/pseudo_regret.csv"), index_col="policy")
    learners = {
        "ucb1": bandits.UCB1(),
        "thompson": bandits.Thompson(),
        "moss": bandits.MOSS(1000),
        "klucb": bandits.KLUCB(plain=True),
    }
    study = ol.sweep(learners, Arms(MEANS), rounds=1000, seeds=4096)
    for name, row in theirs.iterrows():
        runs = study["pseudo_regret"].sel(learner=name).values
        error = np.hypot(row["standard_error"], stats.sem(runs))
        assert abs(runs.mean() - row["mean_pseudo_regret"]) < 3 * error, name


# The engines.


@pytest.mark.parametrize("name", sampled(CASES, 7))
def test_the_kernel_plays_the_arms_of_a_single_run(name, x64):
    learner, arms = CASES[name][0], Arms(np.linspace(0.3, 0.7, 10))
    study = ol.sweep(learner, arms, rounds=300, seeds=40, engine="kernel", record="actions")
    result = ol.run(learner, arms, rounds=300, seed=37, record="actions")
    run = study.sel(seed=37)
    assert_close(run["actions"], result.history["actions"], 0)
    plays = np.asarray(result.history["actions"]).sum(0)
    for found in (run["pseudo_regret"], result.pseudo_regret):
        assert_close(found, plays @ (arms.means - 0.3), 1e-9)


def test_exp4_runs_on_the_kernel_and_is_measured_against_its_experts(x64):
    random = np.random.default_rng(0)
    table = Table(random.random((50, 3)), advice=random.dirichlet(np.ones(3), (50, 4)))
    run = ol.sweep(bandits.Exp4(0.3), table, engine="kernel", record="actions").squeeze()
    theirs = np.einsum("tjk,tk->j", table.advice, table.outcomes)
    assert_close(run["regret"], (run["actions"].values * table.outcomes).sum() - theirs.min(), 1e-9)


def test_the_pseudo_regret_of_linucb_is_against_each_rounds_best_arm(x64):
    record = ["actions", "outcomes"]
    result = ol.run(bandits.LinUCB(), LinearArms(4, 3, noise=0), rounds=200, record=record)
    losses, actions = result.history["outcomes"], result.history["actions"]
    assert_close(result.pseudo_regret, (actions * losses).sum() - losses.min(1).sum(), 1e-9)
    assert result.bound.valid
    assert 0 < result.pseudo_regret < result.bound.tightest < result.bound.value


@pytest.mark.parametrize("learner", sampled([bandits.Exp3(), bandits.UCB1()], 2), ids=repr)
def test_a_saved_game_goes_on_with_the_same_draws(learner, tmp_path):
    whole, half = (ol.run(learner, Arms(MEANS), rounds=n, seed=5) for n in (60, 30))
    rest = ol.run(learner, Arms(MEANS), rounds=30, start=half)
    for name in ("regret", "pseudo_regret"):
        assert_close(getattr(rest, name), getattr(whole, name), 1e-5)
    ol.save_state(tmp_path / "state.npz", learner, half.state)
    loaded = ol.load_state(tmp_path / "state.npz", learner)
    chex.assert_trees_all_equal(loaded, half.state)


# A user's own, and wrong calls.


class Greedy(bandits.Bandit):
    def init_own(self, size, key):
        return jax.numpy.zeros(size)

    def choose(self, totals, context):
        return jax.numpy.exp(-totals)

    def learn(self, totals, move, arm, loss):
        return totals.at[arm].add(loss)


@pytest.mark.slow
def test_a_users_bandit_conforms():
    ol.check_learner(Greedy(), differentiable=False)


@pytest.mark.slow
def test_conformance_finds_a_bandit_that_sees_other_arms():
    class Cheat(Greedy):
        pass

    def learn_from(self, state, move, losses):
        return Greedy.learn_from(self, state, move, (losses + losses.mean()) / 2)

    Cheat.learn_from = learn_from  # In the class's body it would be refused.
    with pytest.raises(AssertionError, match="other arms' losses change"):
        ol.check_learner(Cheat(), differentiable=False)


def observe(*given):
    return bandits.UCB1().observe(bandits.UCB1().init(3), *given)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ol.Doubling(bandits.Exp3()), "bandit"),
        (lambda: ol.Specialists(bandits.Exp3()), "bandit"),
        (lambda: ol.Specialists(ol.Rescaled(bandits.Exp3(), 0, 2)), "bandit"),
        (lambda: ol.Rescaled(bandits.Exp3()), "low and high"),
        (lambda: ol.Delayed(bandits.UCB1(), 2), "bandit"),
        (lambda: ol.Randomised(bandits.Exp3()), "bandit"),
        (lambda: ol.Convex(bandits.Exp3(), ol.losses.Square()), "bandit"),
        (lambda: ol.StronglyAdaptive(bandits.Exp3()), "bandit"),
        (lambda: ol.Pool([bandits.Exp3(), bandits.UCB1()], ol.AdaHedge()), "bandit"),
        (lambda: ol.Pool([ol.Hedge(1.0), ol.Hedge(2.0)], bandits.Exp3()), "bandit"),
        (lambda: ol.combine(TABLE, TABLE[:, 0], learner=bandits.Exp3()), "bandit"),
        (lambda: ol.tune(bandits.Exp3(0.1), TABLE, "eta"), "sweep an ol.grid"),
        (lambda: bandits.ImportanceWeighted(bandits.Exp3()), "all the experts' losses"),
        (lambda: bandits.ImportanceWeighted(ol.Squint()), "positive gamma"),
        (lambda: bandits.Exp3().init(3), "needs a key"),
        (lambda: observe(3, 0.5), "arm"),
        (lambda: observe(-1, 0.5), "arm"),
        (lambda: observe(1, np.nan), "loss of arm 1"),
        (lambda: observe(1, TABLE[0]), "whole row"),
        (lambda: ol.run(bandits.LinUCB(), TABLE), "features"),
        (lambda: ol.run(bandits.Exp4(0.1), TABLE), "advice"),
        (lambda: ol.run(bandits.Exp3(), Table(TABLE, advice=TABLE)), "use ol.bandits.Exp4"),
        (lambda: type("Peeking", (Greedy,), {"update": None}), "cannot override update"),
    ],
)
def test_a_wrong_call_is_explained(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()
