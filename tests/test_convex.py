"""The learners on convex sets, and the regression adversaries. See also tests/rows/convex.py."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import olearn_jax as ol
from olearn_jax.adversaries import DriftingOptimum, LinearRegression, LogisticRegression, Table
from olearn_jax.comparators import BestPoint, Moving
from tests.sampling import sampled

BALL, BOX, SIMPLEX = ol.sets.Ball(1.0), ol.sets.Box(-1, 1), ol.sets.Simplex()
EVERYWHERE, SQUARE = ol.sets.Box(-np.inf, np.inf), ol.losses.Square()
EXAMPLE = np.array([[0.6, 0.8], [-1, 0], [0, -0.5]])


def after(learner, gradients):
    state = jax.jit(lambda: learner.init(len(gradients[0])))()
    for gradient in gradients:
        state = learner.update(state, np.asarray(gradient))
    return state


@pytest.mark.parametrize(
    ("learner", "point"),
    [
        (ol.GradientDescent(BALL), (0.713305, -0.123503)),
        (ol.FollowTheRegularisedLeader(BALL), (0.141421, -0.106066)),
        (ol.AdaGrad(BALL), (0.4, -0.328595)),
        (ol.AdaGrad(BOX, diagonal=True), (0.212678, -0.250468)),
        (ol.OnlineNewtonStep(BALL, 1.0), (0.236295, -0.305297)),
        (ol.CoinBetting(EVERYWHERE), (0.060667, -0.0455)),
        (ol.MetaGrad(BALL, horizon=4), (0.12505, -0.113379)),
        (ol.Ader(BALL, horizon=4), (0.759607, 0.521068)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_worked_example(learner, point):
    np.testing.assert_allclose(learner.predict(after(learner, EXAMPLE)), point, atol=1e-6)


def test_vovk_azoury_warmuth_example():
    table = Table([1, 1, 0], features=[[1], [1], [2]])
    result = ol.run(ol.VovkAzouryWarmuth(), table, record="actions")
    np.testing.assert_allclose(result.history["actions"], [0, 1 / 3, 4 / 7], atol=1e-6)


class Gradients(ol.adversaries.Adversary):
    """Gradients of one length that blend noise, flips, one turn, and the point played."""

    blend: jax.Array
    scale: jax.Array

    def draw(self, t, key):
        noise = jnp.sin((t + jnp.array([1.0, 2, 3])) ** 2)
        turn = jnp.where(t < 50, 1, -1) * jnp.array([1, 0.5, 0])
        return self.blend[0] * noise + self.blend[1] * (-1) ** t + self.blend[2] * turn

    def react(self, outcome, weights, context, memory):
        gradient = outcome + self.blend[3] * (weights - weights.mean())
        return self.scale * gradient / jnp.maximum(jnp.linalg.norm(gradient), 1e-9), memory


# Each with what the textbook's bound is after 150 rounds with |g| <= 1, where that is a number.
def metagrad_at_worst(rounds):
    """Its theorem on the unit ball of 3 dimensions, where V <= 4 T and sum |g|^2 <= T."""
    i = np.arange(5)
    eta, masses = 0.5**i / 10, 1 / ((i + 1) * (i + 2))
    costs = 1 / 8 + np.log(masses.sum() / masses) + 1.5 * np.log1p(8 * eta**2 * rounds / 3)
    return (4 * rounds * eta + costs / eta).min()


BOUNDED = [
    (ol.GradientDescent(BALL), 3 * 150**0.5),
    (ol.StronglyConvexDescent(BOX, 0.5), 1 + np.log(150)),
    (ol.MirrorDescent(ol.sets.Box(1, 2), 0.1), 15 + 7.5),
    (ol.FollowTheRegularisedLeader(SIMPLEX, regulariser="entropic"), 2 * (150 * np.log(3)) ** 0.5),
    (ol.AdaGrad(BALL), 2 * 300**0.5),
    (ol.OnlineNewtonStep(BOX, 1.0), 12**0.5 * (1 + 3 * np.log(1 + 150 / 12))),
    (ol.CoinBetting(BALL), (150 * np.log(1 + 24 * 150**2)) ** 0.5 + 1),
    (ol.MetaGrad(BALL, horizon=150), metagrad_at_worst(150)),
    (ol.Ader(BALL, horizon=150), 0.75 * (300 * 28) ** 0.5 + 2 * 75**0.5 * (1 + 2 * np.log(2))),
]


@pytest.mark.optimised
@pytest.mark.parametrize("x64", sampled([False, True], 2), ids=["float32", "float64"])
@pytest.mark.parametrize(("learner", "textbook"), BOUNDED, ids=lambda x: type(x).__name__)
def test_no_valid_bound_is_exceeded(learner, textbook, x64):
    random = np.random.default_rng(0)
    blends = np.vstack([np.eye(4) + np.array([1e-3, 0, 0, 0]), random.normal(size=(28, 4)) ** 3])
    scales = np.repeat([1, 0.01, 5], 32)
    with jax.enable_x64(x64):
        play = jax.jit(jax.vmap(lambda *x: ol.run(learner, Gradients(*x), rounds=150)))
        results = jax.device_get(play(np.tile(blends, (3, 1)), scales))
    needs_lipschitz = isinstance(learner, ol.OnlineNewtonStep | ol.CoinBetting | ol.MetaGrad)
    valid, bound = results.bound.valid, results.bound.value
    assumed = (scales <= 1) | (not needs_lipschitz)
    assert not valid[~assumed].any()
    # Only coin betting's wealth can outgrow the range or the digits of a float.
    assert valid[assumed].mean() >= (0.75 if isinstance(learner, ol.CoinBetting) else 1)
    assert (results.surrogate_regret <= bound + 1e-4 * scales)[valid].all()
    assert (bound <= textbook * (1 + 1e-5))[valid & (scales <= 1)].all()


def test_a_rising_schedule_voids_the_bound():
    learner = ol.GradientDescent(BALL, lambda step: jnp.where(step < 2, 1 / (step + 1), 1))
    state = after(learner, EXAMPLE[:2])
    assert learner.bound(state).valid
    assert learner.bound(state).value == pytest.approx(4 + 0.75)
    assert not learner.bound(learner.update(state, EXAMPLE[2])).valid


def test_a_late_gradient_voids_the_bound():
    learner = ol.GradientDescent(BALL)
    state = after(learner, EXAMPLE)
    assert not learner.bound(learner.update(state, EXAMPLE[0], ol.Context(played=state))).valid


def test_adagrad_ignores_units():
    learner = ol.AdaGrad(BALL)
    for unit in (1e-30, 1e30):
        state = after(learner, [[0.0, 0.0], *(unit * EXAMPLE)])
        np.testing.assert_allclose(learner.predict(state), (0.4, -0.328595), atol=1e-6)
        assert learner.bound(state).value / unit == pytest.approx(2 * 4.5**0.5)


def test_coin_betting_is_not_poisoned():
    result = ol.run(ol.CoinBetting(BALL), np.float32([[1e20], [1], [1]]))
    assert not result.bound.valid
    chex.assert_tree_all_finite(result.state)


def test_a_fortune_won_and_lost_is_refused():
    gradients = np.repeat(np.float32([[1], [-1]]), 100, axis=0)
    for play, domain in (ol.run, BALL), (ol.sweep, EVERYWHERE):
        with pytest.raises(ValueError, match="a fortune was won and lost"):
            play(ol.CoinBetting(domain), gradients)
    assert ol.run(ol.CoinBetting(BALL), gradients / 4).bound.valid


def test_coin_betting_names_the_round_of_an_overflow():
    with pytest.raises(ValueError, match=r"round 13\d: CoinBetting .* overflowed"):
        ol.run(ol.CoinBetting(BALL), np.ones((200, 1), np.float32))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_is_refused(bad):
    with pytest.raises(ValueError, match="NaN"):
        after(ol.AdaGrad(BOX, diagonal=True), [[bad, 0.0]])


def test_the_square_loss_classifier_on_phishing(shared):
    table = pd.read_csv(shared("data/phishing.csv")).to_numpy(float)
    features, labels = np.c_[table[:, :-1] - 0.5, np.ones(len(table))], 2 * table[:, -1] - 1
    learner = ol.GradientTrick(ol.GradientDescent(ol.sets.Ball(2.0), lipschitz=8.0), SQUARE)
    game = Table(labels, features=features)
    result = ol.run(learner, game, comparator=BestPoint(), record="actions")
    assert result.bound.valid
    assert 0 < result.regret <= result.bound.value
    assert (np.sign(result.history["actions"]) == labels).mean() > 0.85


def test_the_surrogate_is_exact_for_quadratics_and_void_without_curvature():
    targets = np.random.default_rng(0).normal(0.3, 0.5, (200, 2))
    learner = ol.GradientTrick(
        ol.StronglyConvexDescent(BALL, 2.0), lambda point, target: ((point - target) ** 2).sum()
    )
    result = ol.run(learner, targets, comparator=BestPoint())
    assert result.bound.valid
    assert result.regret == pytest.approx(float(ol.run(learner, targets).regret), abs=1e-3)
    boastful = learner.replace(learner=ol.StronglyConvexDescent(BALL, 20.0))
    assert not ol.run(boastful, targets, comparator=BestPoint()).bound.valid


@pytest.mark.filterwarnings("ignore:.*does not bound the true regret")
@pytest.mark.parametrize(("alpha", "is_curved"), [(0.22, True), (3.0, False)])
def test_exp_concavity_is_probed_over_the_actions_that_the_domain_allows(alpha, is_curved):
    """Errors reach 1.5, so the square loss is exp-concave up to 1 / (2 * 1.5^2)."""
    learner = ol.GradientTrick(ol.OnlineNewtonStep(BALL, alpha, lipschitz=4), ol.losses.Square())
    outcomes, features = np.float32([0.5, -0.5] * 20), np.float32([[0.6, 0.8]] * 40)
    result = ol.run(
        learner, Table(outcomes, features=features), comparator=ol.comparators.Surrogate()
    )
    assert learner.bound(result.state).valid == is_curved


@pytest.mark.parametrize("side", [1, -1])
def test_a_loss_that_bends_far_away_on_an_unbounded_domain_is_found(side):
    def loss(action, outcome):
        return (action - outcome) ** 2 - 9 * jnp.maximum(side * action - 5, 0) ** 2

    learner = ol.GradientTrick(ol.GradientDescent(ol.sets.Box(-np.inf, np.inf), 0.1), loss)
    assert learner.update(learner.init(2), 0.5, ol.Context(features=[0.6, 0.8])).own.proof[1] < 0


def test_a_function_of_optax_is_traced_once_and_a_users_own_in_every_call(monkeypatch):
    def losses(optimiser):
        return ol.run(ol.FromOptax(BALL, optimiser, eta=0.01), np.eye(2)[[0, 0, 0]]).loss

    def own(eta):
        return optax.sgd(scale * eta)

    scale = 1
    plain = losses(own)
    scale = 2
    assert losses(own) == pytest.approx(2 * plain)
    assert losses(optax.sgd) == plain
    monkeypatch.setattr(jax, "make_jaxpr", None)
    assert losses(optax.sgd) == plain


@pytest.mark.slow
def test_least_squares_finds_the_hidden_point():
    adversary = LinearRegression(3, direction=[3, 0, -4], noise=0.2)
    learner = ol.VovkAzouryWarmuth()
    result = ol.run(learner, adversary, rounds=1000, comparator=BestPoint())
    np.testing.assert_allclose(result.solution.point, [0.3, 0, -0.4], atol=0.02)
    assert result.solution.loss / 1000 == pytest.approx(0.2**2 / 3, rel=0.1)
    assert result.regret == pytest.approx(
        float(ol.run(learner, adversary, rounds=1000).regret), abs=1e-3
    )
    assert result.bound.valid
    assert result.regret <= result.bound.value


@pytest.mark.slow
def test_logistic_regression_finds_a_point_of_the_stated_length():
    learner = ol.GradientTrick(ol.AdaGrad(ol.sets.Ball(5.0)), ol.losses.Logistic())
    results = [
        ol.run(learner, LogisticRegression(3), rounds=4000, seed=seed, comparator=BestPoint())
        for seed in (0, 1)
    ]
    points = np.array([result.solution.point for result in results])
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 3, rtol=0.1)
    assert np.linalg.norm(points[0] - points[1]) > 0.5


@pytest.mark.slow
def test_ader_follows_a_drifting_optimum():
    adversary = DriftingOptimum(3, period=500)
    comparator = Moving(adversary.path(1000))
    assert comparator.path_length == pytest.approx(2 * np.pi, rel=2e-3)
    learner = ol.GradientTrick(ol.Ader(BALL, horizon=1000, lipschitz=3.2), SQUARE)
    result = ol.run(learner, adversary, rounds=1000, comparator=comparator)
    assert result.solution.loss == pytest.approx(1000 * 0.1**2 / 3, rel=0.1)
    assert result.bound.valid
    assert learner.bound(result.state).value < result.bound.value
    # The best fixed point is 0, whose regret is T radius^2 / d.
    assert 0 < result.regret < 1000 * 0.5**2 / 3 / 4


def test_an_optax_optimiser_is_a_learner():
    adam, point = optax.adam(0.1), np.zeros(2, np.float32)
    state, update = adam.init(point), jax.jit(adam.update)
    for gradient in EXAMPLE:
        step, state = update(gradient, state)
        point = np.clip(point + step, -0.09, 0.09)
    result = ol.run(ol.FromOptax(ol.sets.Box(-0.09, 0.09), adam), EXAMPLE)
    np.testing.assert_allclose(result.state.point, point, atol=1e-6)
    assert not result.bound.valid


def test_a_learner_is_an_optax_optimiser():
    optimiser, params = ol.as_optax(ol.GradientDescent(BALL)), {"a": 0.0, "b": jnp.ones(1)}
    state = optimiser.init(params)
    for first, second in EXAMPLE:
        step, state = optimiser.update({"a": first, "b": np.array([second])}, state, params)
        params = optax.apply_updates(params, step)
    np.testing.assert_allclose([params["a"], *params["b"]], (0.713305, 1 - 0.123503), atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ol.GradientDescent(0.1), "must be a set"),
        (lambda: ol.GradientDescent(EVERYWHERE), "unbounded.*or give eta"),
        (lambda: ol.GradientDescent(BALL, 0.1, lipschitz=2), "not both"),
        (lambda: ol.MetaGrad(EVERYWHERE, horizon=10), "unbounded"),
        (lambda: ol.AdaGrad(BALL, diagonal=True), "needs an ol.sets.Box"),
        (lambda: ol.MirrorDescent(BALL, 0.1, regulariser="entropic"), "Simplex"),
        (lambda: ol.MirrorDescent(BALL, 0.1, regulariser="l1"), "euclidean"),
        (lambda: ol.OnlineNewtonStep(BALL, 0.0), "exp_concavity"),
        (lambda: ol.FromOptax(BALL, optax.adam), "function and eta"),
        (lambda: ol.as_optax(ol.VovkAzouryWarmuth()), "takes gradients"),
        (lambda: ol.run(ol.VovkAzouryWarmuth(), EXAMPLE), "features"),
        (lambda: LinearRegression(3, direction=[1, 0]), r"shape \(3,\)"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
