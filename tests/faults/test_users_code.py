"""A user's classes and functions: they run as they are written, and travel to other processes."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import olearn_jax as ol

LOSSES = np.array([0.0, 1.0])
SETTINGS = {}


class Exponential(ol.Learner):
    def init(self, size, key=None):
        return jnp.zeros(size)

    def predict(self, totals):
        return jax.nn.softmax(-SETTINGS["rate"] * totals)

    def update(self, totals, losses):
        return totals + losses


class Stepping(ol.Hedge):
    def update(self, state, losses):
        return super().update(state, SETTINGS["rate"] * losses)


class Scaling(ol.Reduction):
    def translate(self, own, move, losses):
        return SETTINGS["rate"] * losses, own


class Softmax(ol.bandits.Bandit):
    def init_own(self, size, key):
        return jnp.zeros(size)

    def choose(self, totals, context):
        return jnp.exp(-totals)

    def learn(self, totals, move, arm, loss):
        return totals.at[arm].add(SETTINGS["rate"] * loss)


@pytest.mark.parametrize(
    "learner",
    [
        Exponential(),
        Stepping(1.0),
        Scaling(ol.Hedge(1.0)),
        Softmax(),
        ol.Specialists(Exponential()),
        ol.Hedge(lambda t: SETTINGS["rate"]),
        ol.GradientTrick(ol.Hedge(1.0), lambda w, losses: SETTINGS["rate"] * (w * losses).sum()),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_a_call_by_hand_sees_an_edit_to_a_global(learner):
    for rate in 1.0, 3.0:
        SETTINGS["rate"] = rate
        state = learner.init(2, jax.random.key(0))
        if isinstance(learner, Softmax):
            found = learner.weights(learner.observe(state, 1, 1.0))
        else:
            found = learner.predict(learner.update(state, LOSSES))
        assert_allclose(found, softmax(-rate * LOSSES), 1e-5)


def test_an_optimiser_made_of_a_users_learner_sees_an_edit_to_a_global():
    optimiser, start = ol.as_optax(Exponential()), jnp.full(2, 0.5)
    for rate in 1.0, 3.0:
        SETTINGS["rate"] = rate
        step, _ = optimiser.update(jnp.array(LOSSES), optimiser.init(start))
        assert_allclose(start + step, softmax(-rate * LOSSES), 1e-5)


def test_a_users_method_gets_concrete_arrays_by_hand():
    class Branching(Exponential):
        prior: jax.Array

        def predict(self, totals):
            return self.prior.at[:].set(0.5) if totals.sum() > 0 else self.prior

    learner = Branching([1.0, 0.0])
    states = learner.init(2), learner.update(learner.init(2), [0, 1])
    assert_allclose([*map(learner.predict, states)], [[1, 0], [0.5, 0.5]])


class Fixed(ol.Learner):
    played: jax.Array
    takes_late_outcomes = True

    def init(self, size, key=None):
        return jnp.zeros(size)

    def predict(self, state):
        return self.played

    def update(self, state, losses):
        return state


class Mixing(Fixed):
    mix_rate = 1.0


class Shrinking(ol.Reduction):
    def reweigh(self, own, weights, context):
        return 0.9 * weights


SHORT = Fixed([0.3, 0.3])
TABLE = np.tile(np.float32([0.25, 1]), (3, 1))
ADVISED = ol.adversaries.Table(TABLE[:, 0], advice=TABLE)
NESTED = [
    ol.Delayed(SHORT, 1),
    ol.Specialists(Mixing([0.3, 0.3])),
    ol.Randomised(SHORT),
    ol.Pool([ol.Hedge(), SHORT], ol.Hedge()),
    ol.SwapRegret(SHORT),
    ol.StronglyAdaptive(SHORT, levels=2),
    ol.bandits.ImportanceWeighted(SHORT),
    ol.Convex(SHORT, ol.losses.Absolute()),
    ol.Mixable(SHORT, ol.losses.Square(0, 1)),
    ol.GradientTrick(SHORT, ol.losses.Square()),
]


@pytest.mark.parametrize(
    "learner",
    [
        SHORT,
        Fixed([1.5, -0.5]),
        Mixing([0.3, 0.3]),
        Shrinking(ol.Hedge()),
        *(pytest.param(x, marks=pytest.mark.slow) for x in NESTED),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_weights_that_are_no_distribution_are_refused(learner):
    with pytest.raises(ValueError, match=r"round 1: (Fixed|Mixing|Shrinking) .* do not sum to 1"):
        ol.run(learner, ADVISED if learner.feedback == "outcome" else TABLE)


def test_a_sweep_refuses_weights_that_are_no_distribution():
    with pytest.raises(ValueError, match="do not sum to 1"):
        ol.sweep(Fixed(ol.grid([[0.5, 0.5], [0.5, 0.49]])), TABLE)


def test_a_matrix_game_refuses_weights_that_are_no_distribution():
    with pytest.raises(ValueError, match=r"Fixed's .* do not sum to 1"):
        ol.zero_sum(ol.Hedge(0.1), SHORT, np.eye(2), rounds=3)


def test_combine_refuses_weights_that_are_no_distribution():
    with pytest.raises(ValueError, match="do not sum to 1"):
        ol.combine(TABLE, TABLE.mean(1), learner=SHORT)


def test_a_users_own_game_may_take_any_weights():
    class Both(ol.Game):
        def score(self, move, losses):
            paid = (move.action * losses).sum()
            return ol.Score(paid, paid, losses)

    class Playing(Fixed):
        game = Both()

    assert ol.run(Playing([1.0, 1.0]), TABLE).regret == 3


def run_script(source, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", source, *arguments], capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return done.stdout


DEFINING = """
import sys, cloudpickle, jax, jax.numpy as jnp, olearn_jax as ol

class Mine(ol.Learner):
    eta: float = ol.field(default=0.5, within="(0, inf)")
    init = lambda self, size, key=None: jnp.zeros(size)
    predict = lambda self, totals: jax.nn.softmax(-self.eta * totals)
    update = lambda self, totals, losses: totals + losses

class Halved(ol.Hedge):
    def update(self, state, losses):
        return super().update(state, losses / 2)

class Half(ol.Reduction):
    def translate(self, own, move, losses):
        return losses / 2, own

class Even(ol.bandits.Bandit):
    init_own = lambda self, size, key: jnp.zeros(size)
    choose = lambda self, own, context: own + 1
    learn = lambda self, own, move, arm, loss: own

class Steady(ol.adversaries.Adversary):
    def draw(self, t, key):
        return jnp.array([0.0, 1.0])

class Linear(ol.losses.Loss):
    def __call__(self, weights, losses):
        return (weights * losses).sum()

learners = Mine(), Halved(1.0), Half(ol.Hedge(1.0)), ol.GradientTrick(Mine(), Linear()), Even()
Mine().update(Mine().init(2), [0, 1])
with open(sys.argv[1], "wb") as file:
    cloudpickle.dump((learners, Steady()), file)
"""
PLAYING = """
import pickle, sys, olearn_jax as ol

with open(sys.argv[1], "rb") as file:
    learners, adversary = pickle.load(file)
assert learners[0].replace(eta=2).eta == 2 and type(learners[0])().eta == 0.5
for learner in learners:
    result = ol.run(learner, adversary, rounds=2, record="weights")
    assert not result.bound.valid
    print(result.history["weights"][1, 1])
print(learners[0].predict(learners[0].update(learners[0].init(2), [0, 1]))[1])
"""


@pytest.mark.slow
def test_classes_from_a_script_play_in_another_process(tmp_path):
    pytest.importorskip("cloudpickle")
    run_script(DEFINING, tmp_path / "pickled")
    weight, found = softmax([0, -0.5])[1], run_script(PLAYING, tmp_path / "pickled").split()
    assert_allclose(np.array(found, float), [*[weight] * 4, 0.5, weight], 1e-5)
