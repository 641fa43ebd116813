"""Inputs on which a regret or a valid bound was once silently wrong, with their right values."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import olearn_jax as ol
from olearn_jax.adversaries import Table
from olearn_jax.comparators import BestExpert, BestPoint, BestSequence
from olearn_jax.losses import Square
from olearn_jax.sets import Ball, Box
from tests.sampling import sampled

pytestmark = pytest.mark.optimised
AA = ol.AggregatingAlgorithm


def regimes(*rows_and_counts, dtype=np.float32):
    rows, counts = rows_and_counts[::2], rows_and_counts[1::2]
    return np.repeat(np.array(rows, dtype), counts, axis=0)


def regrets(learner, table, **options):
    """From `run`, and from `sweep` on each engine."""
    sweeps = (ol.sweep(learner, table, engine=x, **options) for x in ("auto", "xla"))
    return [float(ol.run(learner, table).regret), *(x["regret"].item() for x in sweeps)]


def test_a_change_of_regime_after_many_rounds():
    table = regimes((0, 0.1), 600_000, (0.9, 0.2), 400_000)
    np.testing.assert_allclose(regrets(ol.AdaHedge(), table), 0.96, atol=0.05)


@pytest.mark.parametrize("learner", [AA(), ol.Specialists(AA())], ids=["plain", "specialists"])
def test_recording_changes_no_result(learner):
    table = regimes((0, 0.3), 200_000, (0.7, 0), 200_000)
    for record in (None, "weights"):
        assert ol.run(learner, table, record=record).regret == pytest.approx(np.log(2), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_placeholder_leaks_from_hellingers_substitution(dtype):
    table = Table(np.ones(5000, dtype), advice=regimes((1, 0.9, 0.5), 5000, dtype=dtype))
    with jax.enable_x64(dtype == np.float64):
        found = regrets(ol.Mixable(AA(), ol.losses.Hellinger()), table)
    np.testing.assert_allclose(found, 0.4502, atol=2e-3)


@pytest.mark.parametrize("reduction", [ol.Mixable, ol.ExpConcave])
def test_a_probability_that_underflows_has_a_finite_log_loss(reduction):
    result = ol.run(reduction(AA(), ol.losses.Log()), surprise(128))
    np.testing.assert_allclose([result.loss, result.regret], [89.416, 0.693], atol=1e-3)


def test_a_pools_weight_that_underflows_has_a_finite_log_loss():
    learner = ol.Mixable(ol.Pool([AA(1.0), AA(1.0)], AA(1.0)), ol.losses.Log())
    assert ol.run(learner, surprise(201)).loss == pytest.approx(202 * np.log(2), 1e-4)


def surprise(rounds, dtype=np.float32):
    """The first expert is sure, and right until the last round."""
    advice = np.tile(np.array([[1, 0], [0.5, 0.5]], dtype), (rounds, 1, 1))
    return Table((np.arange(rounds) == rounds - 1).astype(dtype), advice=advice)


BAYES, AVERAGE = ol.Mixable(AA(), ol.losses.Log()), ol.ExpConcave(AA(), ol.losses.Entropic())
POOLS = {
    "plain": ol.Pool([BAYES, BAYES], BAYES),
    "sleeping": ol.Pool([BAYES.replace(learner=ol.Specialists(AA()))] * 2, AVERAGE),
    "nested": ol.Pool([ol.Pool([BAYES, AVERAGE], BAYES), BAYES], ol.Pool([BAYES], BAYES)),
}


@pytest.mark.parametrize("name", sampled(POOLS, 3))
def test_a_members_forecast_that_underflows_has_a_finite_log_loss(name):
    for table in surprise(300), surprise(1200, np.float64):
        result = ol.run(POOLS[name], table)
        assert result.loss == pytest.approx((table.rounds + 1) * np.log(2), 1e-5)
        assert result.regret == pytest.approx(0, abs=1e-3) and result.bound.valid


def test_a_probability_that_underflows_under_a_users_loss_is_refused():
    loss = ol.losses.Custom(lambda p, x: -jnp.log(p[x.astype(int)]), exp_concavity=1.0)
    assert ol.run(ol.Mixable(AA(), loss), surprise(100)).loss == pytest.approx(101 * np.log(2))
    with pytest.raises(ValueError, match=r"round 300: .* underflowed"):
        ol.run(ol.Mixable(AA(), loss), surprise(300))


def test_large_whole_numbers_do_not_wrap():
    table = regimes((3e9, 1e9), 10, dtype=np.int64)
    assert ol.run(ol.FollowTheLeader(), table).loss == pytest.approx(1.1e10)
    assert ol.sweep(ol.FollowTheLeader(), table)["loss"] == pytest.approx(1.1e10)


def test_a_grid_of_whole_numbers_is_as_one_of_floats():
    table = Table([2e4, 9e4, 5e4], advice=[[1e4, 8e4]] * 3)
    whole, real = (
        ol.sweep(ol.Mixable(AA(), Square(ol.grid([low]), ol.grid([high]))), table, dtype="float32")
        for low, high in ((0, 100_000), (0.0, 100_000.0))
    )
    for name in "regret", "bound", "valid":
        np.testing.assert_array_equal(whole[name], real[name])
    assert whole["bound"].item() == pytest.approx(np.log(2) * 1e10 / 2)


def test_differences_that_float32_would_lose_are_kept():
    table = regimes((1e8, 1e8 + 1), 60, dtype=np.float64)
    np.testing.assert_allclose(regrets(ol.Hedge(0.5), table), 1.64673, atol=1e-5)


@pytest.mark.parametrize("learner", [ol.AdaHedge(), ol.RegretMatching()], ids=repr)
def test_a_bound_whose_squares_underflow_is_not_valid(learner):
    table = jnp.tile(jnp.eye(2), (500, 1)) * 1e-20
    assert "precision" in ol.run(learner, table).bound.reason


def test_a_comparator_subtracts_no_large_totals():
    table = (1000 + np.random.default_rng(0).random((1_000_000, 2))).astype(np.float32)
    own = float(ol.run(ol.Hedge(), table).regret)
    assert ol.run(ol.Hedge(), table, comparator=BestExpert()).regret == pytest.approx(own, abs=1e-3)
    swept = ol.sweep(ol.Hedge(), table, comparator=BestExpert())
    assert swept["regret"] == pytest.approx(own, abs=0.05)


def regression(dimensions):
    features = np.random.default_rng(0).uniform(-0.5, 0.5, (300, dimensions))
    return Table(features.mean(1), features=features)


@pytest.mark.slow
@pytest.mark.parametrize(
    "inner", [ol.StronglyConvexDescent(Ball(1), 100), ol.OnlineNewtonStep(Ball(1), 100)], ids=repr
)
def test_curvature_that_the_loss_lacks_is_noticed(inner):
    result = ol.run(ol.GradientTrick(inner, Square()), regression(3))
    assert "lacks the strong convexity or exp-concavity" in result.bound.reason


def test_a_sweep_over_the_curvature_is_valid_where_the_loss_has_it():
    def distance(point, target):
        return ((point - target) ** 2).sum()

    inner = ol.StronglyConvexDescent(Ball(1), ol.grid([1, 2, 2.1, 100]))
    study = ol.sweep(ol.GradientTrick(inner, distance), regression(3).features)
    assert study["valid"].values.tolist() == [True, True, False, False]


class Steeper(Square):
    def __call__(self, action, outcome):
        return 100 * super().__call__(action, outcome)


def capped(action, outcome):
    return jnp.minimum(2 * abs(action - outcome), 1)


@pytest.mark.parametrize(
    "learner", [ol.Convex(ol.Hedge(), capped), ol.Mixable(AA(), Steeper(0, 1))], ids=["bare", "sub"]
)
def test_an_action_that_loses_more_than_was_paid_voids_the_bound(learner):
    result = ol.run(learner, Table(np.arange(1000) % 2, advice=regimes((0, 1), 1000)))
    assert result.regret > result.bound.value
    assert "lost more than the inner learner paid" in result.bound.reason


def test_a_distant_expert_or_an_offset_hides_no_broken_promise():
    loss = ol.losses.Custom(lambda a, x: (a - x) ** 2, exp_concavity=2.0)
    learner = ol.ExpConcave(AA(prior=[0.5, 0.5 - 1e-9, 1e-9]), loss)
    table = Table(np.arange(1000) % 2, advice=regimes((0, 1, 1000), 1000))
    assert ol.run(learner.replace(loss=loss.replace(exp_concavity=50.0)), table).bound.reason
    table = Table(np.arange(1000) % 2, advice=regimes((0, 1), 1000))
    assert ol.run(ol.Convex(ol.Hedge(), lambda a, x: 1e5 + capped(a, x)), table).bound.reason
    hill = ol.GradientTrick(ol.Hedge(0.1), lambda w, _: 1e5 + 1 - (2 * w[0] - 1) ** 2)
    assert not ol.run(hill, np.zeros((100, 2))).bound.valid


ROUNDING_LOSSES = {
    "log cosh": lambda a, y: optax.log_cosh(a, y),
    "logistic": lambda a, y: jnp.log(1 + jnp.exp(-a * y)),
    "pseudo-Huber": lambda a, y: jnp.sqrt(1 + (a - y) ** 2) - 1,
    "Poisson": lambda a, y: jnp.exp(a) - (2 + y) * a + (2 + y) * jnp.log(2 + y) - (2 + y),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ROUNDING_LOSSES)
def test_a_convex_function_that_rounds_coarsely_keeps_its_bound(name):
    random, loss = np.random.default_rng(0), ROUNDING_LOSSES[name]
    y, noise = np.sign(random.normal(size=2000)), random.normal(size=(2000, 3))
    advice = y[:, None] + noise * 10 ** random.uniform(-4, 0, (2000, 1))
    for learner in ol.GradientTrick(ol.Hedge(), loss), ol.Convex(ol.Hedge(1.0), loss):
        assert ol.run(learner, Table(y, advice=advice)).bound.valid
    descent = ol.GradientTrick(ol.GradientDescent(Ball(10), 0.01), loss)
    assert ol.run(descent, Table(y, features=advice / 2)).bound.valid


def test_the_gradient_trick_tests_a_bare_function_unless_it_is_vouched_for():
    def concave(point, outcome):
        return (1 - point**2).sum()

    inner, table = ol.GradientDescent(Box(-1, 1)), np.zeros((100, 1))
    result = ol.run(ol.GradientTrick(inner, concave), table)
    assert "not convex" in result.bound.reason
    with pytest.raises(ValueError, match="below its tangents"):
        _ = result.regret
    vouched = ol.losses.Custom(concave, convex=True)
    assert ol.run(ol.GradientTrick(inner, vouched), table).bound.valid


@pytest.mark.parametrize(
    "learner",
    [
        ol.Convex(ol.Hedge(), lambda a, x: abs(a - x)),
        ol.GradientTrick(ol.Hedge(), lambda a, x: jnp.maximum(a - x, (x - a) ** 2)),
    ],
    ids=["convex", "gradient trick"],
)
def test_a_bare_function_that_is_convex_keeps_its_bound(learner):
    advice = np.random.default_rng(0).random((500, 4))
    assert ol.run(learner, Table(advice[:, 0], advice=advice[:, 1:])).bound.valid


def test_a_comparator_outside_the_learners_domain_voids_the_bound():
    game = ol.SoftBayes(horizon=500), regimes((1, 1.1), 500)
    result = ol.run(*game, comparator=BestPoint(Box(0, 1)))
    assert result.regret > result.bound.value
    assert "outside the learner's domain" in result.bound.reason
    assert not ol.sweep(*game, comparator=BestPoint(Box(0, 1)))["valid"]


def test_an_offset_does_not_reach_a_pools_chooser():
    pool = ol.Pool([ol.Hedge(0), ol.Hedge(100)], ol.AdaHedge())
    for offset in 0, 1024:
        result = ol.run(pool, regimes((offset, offset + 2**-9), 20_000))
        assert result.regret == pytest.approx(0.0075, abs=1e-4)


def test_a_chooser_that_is_told_the_offset_loses_no_more_than_rounding():
    pool = ol.Pool([ol.Hedge(0), ol.Hedge(1e4)], ol.Rescaled(ol.AdaHedge(), 0, 2048))
    result = ol.run(pool, regimes((1024, 1024 + 2**-9), 20_000))
    assert result.bound.valid and result.regret < 0.01
    assert "precision" in ol.run(pool, regimes((1024, 1024 + 2**-13), 20_000)).bound.reason


def test_rescaling_keeps_small_differences():
    result = ol.run(ol.Rescaled(ol.AdaHedge(), -3000, 3000), regimes((0, 1e-4), 20_000))
    plain = ol.run(ol.AdaHedge(), regimes((0, 1e-4), 20_000))
    assert result.regret == pytest.approx(float(plain.regret), 1e-3)


@pytest.mark.slow
def test_nearly_collinear_features_give_the_true_regret():
    y = (-1.0) ** np.arange(2000)
    table = Table(y, features=np.stack([np.ones(2000), 1 + y / 2048], 1))
    narrow = ol.sweep(ol.VovkAzouryWarmuth(), table, dtype=np.float32)
    assert not narrow["valid"] and narrow["regret"] == pytest.approx(narrow["loss"].item(), 1e-5)
    study = ol.sweep(ol.VovkAzouryWarmuth(), table)
    assert study["valid"] and study["loss"] > 2000  # The best point loses nothing.
    assert study["regret"].item() == pytest.approx(study["loss"].item(), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_date_beside_a_constant_gives_the_least_squares_regret(dtype):
    t = np.arange(500)
    y = (t / 500 + np.random.default_rng(0).normal(0, 0.01, 500)).astype(dtype)
    for dates in 2460000 + t / 1440, 1.7e9 + 60 * t:
        features = np.stack([np.ones(500), dates], 1).astype(dtype)
        centred = (features - features[0])[:, 1].astype(float)
        least = np.polyfit(centred, y.astype(float), 1, full=True)[1][0]
        result = ol.run(ol.VovkAzouryWarmuth(), Table(y, features=features))
        assert result.regret == pytest.approx(float(result.loss) - least, 1e-5)


def test_an_infinite_learning_rate_under_the_mix_loss():
    result = ol.run(AA(np.inf), [[0, 2], [5, 0]])
    assert result.regret == pytest.approx(0, abs=1e-6) and result.bound.value == 0


def test_a_history_is_against_the_comparator():
    table = regimes((0, 1), 20, (1, 0), 20)
    options = {"comparator": BestSequence(1), "record": ["regret", "losses"]}
    result = ol.run(ol.FixedShare(1, 0.25), table, **options)
    assert result.regret == pytest.approx(9.204, abs=1e-3)
    np.testing.assert_allclose(result.history["regret"], result.history["losses"].cumsum(), 1e-5)


@pytest.mark.parametrize("point", [1, "the second"])
@pytest.mark.parametrize("fixed_length", [False, True])
def test_a_history_is_against_a_users_comparator_or_refused(point, fixed_length):
    class Second(ol.comparators.Comparator):
        name = "the second expert"

        def solve(self, game, outcomes, context):
            losses = outcomes[:, 1].reshape(4 if fixed_length else -1)
            return ol.comparators.Solution(losses.sum(), point, 0.0)

    game, options = (
        (ol.Hedge(0.0), regimes((0, 1), 4)),
        {"comparator": Second(), "record": "regret"},
    )
    if fixed_length:
        with pytest.raises(ValueError, match="a part"):
            ol.run(*game, **options)
    else:
        np.testing.assert_allclose(ol.run(*game, **options).history["regret"], -np.arange(1, 5) / 2)


def test_labels_that_are_numbers_and_a_comparators_labels_are_matched():
    learner, table = ol.Hedge(0.0, prior=pd.Series({1: 0.1, 0: 0.9})), regimes((0, 1), 10)
    for given in table, pd.DataFrame(table):
        assert ol.run(learner, given).loss == pytest.approx(1)
    frame = pd.DataFrame(table, columns=["a", "b"])
    rival = BestPoint(Box(pd.Series({"b": 0.25, "a": 0.75}), 1))
    found = ol.run(learner.replace(prior=None), frame, comparator=rival).regret
    swept = ol.sweep(ol.Hedge(0.0), frame, comparator=rival)["regret"]
    np.testing.assert_allclose([found, swept], 2.5, 1e-6)


def test_a_prior_is_matched_by_label():
    table = pd.DataFrame({"a": [0.0, 1.0], "b": [1.0, 0.0]})
    learner = ol.Hedge(0.1, prior=pd.Series({"b": 0.1, "a": 0.9}))
    played = ol.run(learner, table, record="weights").history["weights"]
    swept = ol.sweep(learner, table, record="weights")["weights"]
    np.testing.assert_allclose([played[0], swept[0]], [[0.9, 0.1]] * 2, 1e-6)
    with pytest.raises(ValueError, match="has the labels"):
        ol.run(learner, table.rename(columns={"a": "c"}))


def test_a_tiny_chance_of_a_loss_is_kept():
    losses = ol.adversaries.SmallLosses(2, best=7e-6)
    result = ol.run(ol.Hedge(0.0, prior=[1, 0]), losses, rounds=10_000_000)
    assert result.loss == pytest.approx(70, abs=4 * 70**0.5)


def test_two_reasons_to_sleep_are_independent():
    sleepy = ol.adversaries.Sleepy(ol.adversaries.Sleepy(ol.adversaries.Bernoulli(20), 0.5), 0.5)
    awake = {"awake": lambda round: round.context.awake.mean()}
    result = ol.run(ol.Specialists(AA()), sleepy, rounds=500, record=awake)
    assert result.history["awake"].mean() == pytest.approx(0.25, abs=0.02)


def test_a_float32_table_is_compensated_under_64_bits_too(x64):
    table = regimes((0, 0.3), 200_000, (0.7, 0), 200_000)
    result = ol.run(ol.Specialists(AA()), table)
    assert result.regret.dtype == np.float32 and result.regret == pytest.approx(np.log(2), abs=0.01)


@pytest.mark.slow
def test_features_that_repeat_exactly_give_the_true_regret():
    y = regimes(0.07, 600_000, 0.3, 400_000).astype(float)
    study = ol.sweep(ol.VovkAzouryWarmuth(), Table(y, features=regimes((0.1, 0.2, 0.7), len(y))))
    assert study["regret"] == pytest.approx(study["loss"].item() - len(y) * y.var(), abs=1e-4)
