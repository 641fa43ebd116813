"""The tightest bound, why a bound is not valid, and the warning that a valid one is passed."""

import jax
import numpy as np
import optax
import pytest

import olearn_jax as ol
from olearn_jax.adversaries import Table
from olearn_jax.comparators import BestPoint, BestSequence
from olearn_jax.losses import Square
from olearn_jax.sets import Ball

pytestmark = pytest.mark.optimised
RANDOM = np.random.default_rng(0).random((200, 3))


def test_hedges_small_loss_bound():
    game = ol.Hedge(0.5), np.tile(np.arange(10) > 0, (10_000, 1))
    bound, study = ol.run(*game).bound, ol.sweep(*game, checkpoints=2)
    assert bound.value == pytest.approx(629.6, abs=0.05)
    np.testing.assert_allclose([bound.tightest, *study["tightest_bound_curve"]], 5.852, atol=1e-3)


def test_hedges_tightest_bound_is_the_least_of_three(x64):
    def by_formula(eta, losses):
        spans, least = np.ptp(losses, axis=1), (losses.T - losses.min(1)).sum(1).min()
        cost, span = np.log(3) / eta, spans.max()
        by_loss = span * eta * (least + cost) / -np.expm1(-eta * span) - least
        return cost + eta * (spans**2).sum() / 8, by_loss

    one_wide, one_good = (
        RANDOM * np.where(np.arange(200) == 7, 30, 1)[:, None],
        RANDOM * [0.1, 1, 1],
    )
    for winner, losses in enumerate([one_wide, one_good]):
        bound, expected = ol.run(ol.Hedge(0.3), losses).bound, by_formula(0.3, losses)
        assert np.argmin(expected) == winner
        assert bound.value > bound.tightest == pytest.approx(min(expected), 1e-9)


def test_adahedges_tightest_bound_is_twice_its_mixability_gap(x64):
    losses, gap = np.random.default_rng(0).standard_cauchy((500, 3)), 0.0
    for totals, row in zip(losses.cumsum(0) - losses, losses, strict=True):
        if gap == 0:
            gap = row.mean() - row.min()
            continue
        logs = jax.nn.log_softmax(-np.log(3) / gap * totals)
        mix = -gap / np.log(3) * np.logaddexp.reduce(logs - np.log(3) / gap * row)
        gap += float(np.exp(logs) @ row - mix)
    bound = ol.run(ol.AdaHedge(), losses).bound
    assert bound.value > 2 * bound.tightest and bound.tightest == pytest.approx(2 * gap, 1e-6)


def test_a_reduction_lifts_the_tightest_bound():
    plain = ol.run(ol.Hedge(0.3), RANDOM).bound
    scaled = ol.run(ol.Rescaled(ol.Hedge(0.3), 0, 4), 4 * RANDOM).bound
    assert plain.tightest < plain.value and scaled.tightest == pytest.approx(
        4 * float(plain.tightest), 1e-5
    )


@pytest.mark.parametrize(
    ("learner", "table", "comparator"),
    [
        (ol.Squint(), RANDOM - 0.5, None),
        (ol.MLPoly(), RANDOM - 0.5, None),
        (ol.Mixable(ol.AggregatingAlgorithm(), Square(0, 1)), "wide advice", None),
        (ol.Convex(ol.Hedge(0.1), Square(0, 1)), "wide advice", None),
        (ol.Delayed(ol.Hedge(0.1), 5), RANDOM, None),
        (ol.Delayed(ol.GradientDescent(Ball(1)), 5), RANDOM - 0.4, None),
        (ol.Pool([ol.AggregatingAlgorithm(x) for x in (0.1, 1)], ol.Hedge(0.1)), RANDOM, None),
        (ol.Hedge(0.1), RANDOM, BestSequence(0)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_theorem_that_holds_is_given(learner, table, comparator):
    table = Table(RANDOM[:, 0], advice=5 * RANDOM[::-1] - 2) if isinstance(table, str) else table
    result = ol.run(learner, table, comparator=comparator)
    assert result.bound.valid and result.regret <= result.bound.tightest < np.inf


@pytest.mark.slow
def test_metagrads_bound_at_the_comparator_shows_its_fast_rate():
    learner = ol.GradientTrick(ol.MetaGrad(Ball(1), horizon=20_000), ol.losses.Absolute())
    table = Table(np.full(20_000, 0.25), features=np.ones((20_000, 1)))
    result = ol.run(learner, table, comparator=BestPoint())
    assert result.regret <= result.bound.value < learner.bound(result.state).value / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        ol.Hedge(0.2),
        ol.Hedge(3.0, prior=[0.9, 0.1]),
        ol.Hedge(),
        ol.AdaHedge(),
        ol.Delayed(ol.Hedge(0.5), 3),
        ol.Delayed(ol.Hedge(), 2),
        ol.Pool([ol.AggregatingAlgorithm(x) for x in (0.1, 3)], ol.AggregatingAlgorithm(2.0)),
    ],
    ids=repr,
)
def test_no_sequence_of_corners_passes_the_tightest_bound(learner, x64):
    choices = np.arange(3**9)[:, None] // 3 ** np.arange(9) % 3
    tables = np.array([[0, 1], [1, 0], [0.1, 0.4]])[choices]
    study = ol.sweep(learner, tables, checkpoints=9)
    assert study["valid_curve"].all()
    assert (study["regret_curve"] <= study["tightest_bound_curve"] + 1e-9).all()


@pytest.mark.parametrize(
    ("learner", "table", "words"),
    [
        (ol.Hedge(0.1), RANDOM, ""),
        (ol.Squint(), 3 * RANDOM, "more than 1 apart"),
        (ol.Rescaled(ol.Squint(), 0, 2), 3 * RANDOM, "outside the range that Rescaled was given"),
        (ol.Hedge(optax.linear_schedule(0.1, 1, 100)), RANDOM, "the learning rate rose"),
        (ol.MLPoly(scale_free=True), RANDOM, "there is no theorem"),
        (ol.CoinBetting(Ball(1), lipschitz=0.5), RANDOM[:5] - 0.4, "longer than `lipschitz`"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_result_says_which_assumption_failed(learner, table, words):
    result, study = ol.run(learner, table), ol.sweep(learner, table)
    assert bool(result.bound.valid) == (result.bound.reason == "") == (words == "")
    assert words in result.bound.reason and words in repr(result) and words in study.reasons


class Boastful(ol.Hedge):
    def bound(self, state):
        return ol.Bound(1.0)


def test_a_valid_bound_that_is_passed_gets_a_warning_and_stays_valid():
    table = np.tile([0, 1], (100, 1))
    with pytest.warns(RuntimeWarning, match="a valid bound is exceeded: this run of Boastful"):
        assert ol.run(Boastful(0.1), table).bound.valid
    with pytest.warns(RuntimeWarning, match="the run of Boastful with eta=0.1, after round 50,"):
        assert ol.sweep(Boastful(ol.grid([9, 0.1])), table, checkpoints=2)["valid"].all()


@pytest.mark.parametrize("row", [(0, 1, 1e5), (1e5, 1e5 + 1)])
def test_a_distant_expert_or_an_offset_does_not_silence_that_warning(row):
    with pytest.warns(RuntimeWarning, match="a valid bound is exceeded"):
        ol.run(Boastful(0.1, prior=[0.5, 0.5, 0][: len(row)]), np.tile(row, (100, 1)))


def test_an_attained_bound_gets_no_warning_in_float64(x64):
    table = np.repeat([[0, 0.3], [0.7, 0]], 10_000, 0)
    for learner in ol.AggregatingAlgorithm(), ol.FixedShare(1, 0, mix=True):
        assert ol.run(learner, table, record="weights").regret == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("best", "shift"),
    [(ol.Delayed(ol.Hedge(0.5), 1), 0), (ol.Squint(), -0.5)],
    ids=["delay", "span"],
)
def test_a_pools_bound_goes_through_its_best_member(best, shift):
    table, members = np.random.default_rng(0).random((50, 2)) + shift, [ol.Hedge(0.01), best]
    played = [ol.run(x, table, record="losses") for x in members]
    chosen = ol.run(ol.AdaHedge(), np.transpose([x.history["losses"] for x in played]))
    bound = ol.run(ol.Pool(members, ol.AdaHedge()), table).bound
    assert bound.valid and bound.value == pytest.approx(chosen.bound.value + played[1].bound.value)


def test_soft_bayes_has_a_smaller_bound_against_the_best_asset_alone():
    learner, market = ol.SoftBayes(0.1), np.tile([[2, 0.5], [0.5, 2]], (200, 1))
    result = ol.run(learner, market)
    np.testing.assert_allclose(result.bound.tightest, np.log(2) / 0.1)
    mixed = ol.run(learner, market, comparator=ol.comparators.BestMixture()).bound
    study = ol.sweep(learner, market, comparator=ol.comparators.BestMixture())
    found = (
        mixed.tightest,
        study["tightest_bound"],
        learner.bound_against(result.state, [0.5, 0.5]).tightest,
    )
    np.testing.assert_allclose(found, np.log(2) / 0.1 + 2 * 400 / 9, 1e-6)


def test_results_and_bounds_print_their_numbers_and_nothing_private():
    result = ol.run(ol.Squint(), np.float32([[0, 3], [3, 0]]))
    assert repr(result.bound).startswith(
        f"Bound(value={result.bound.value:.6g}, valid=False, reason='the losses"
    )
    assert repr(result).startswith("Result(loss=") and repr(result.bound) in repr(result)
    assert repr(ol.Context(hint=np.float32([0.1, 2]))) == "Context(hint=[0.1, 2])"


def test_the_tests_treat_that_warning_as_an_error():
    with pytest.raises(RuntimeWarning):
        ol.run(Boastful(0.1), np.tile([0, 1], (100, 1)))


def test_beta_is_the_factor_of_a_mistake():
    table = Table([1, 1, 0], advice=[[0, 1], [0, 1], [0, 1]])
    learner = ol.Randomised(ol.Hedge(beta=0.5), ol.losses.ZeroOne())
    result = ol.run(learner, table, record="weights")
    np.testing.assert_allclose(result.history["weights"][:, 0], [1 / 2, 1 / 3, 1 / 5], 1e-6)
    assert result.expected_regret == pytest.approx(1 / 2 + 1 / 3 + 4 / 5 - 1)
    with pytest.raises(ValueError, match="eta, or beta"):
        ol.Hedge(0.1, beta=0.5)


def test_what_a_record_holds_prints_with_six_digits_too():
    learner = ol.Hedge(1 / 3, prior=[0.25, 0.75])
    state = learner.update(learner.init(2), np.float32([0.1, 0.7]))
    text = repr(ol.Context(played=(learner, state, jax.random.key(0))))
    assert "Hedge(eta=0.333333, prior=[0.25, 0.75]), HedgeState(behind=[0, 0.6], rounds=1," in text
    assert "Array" not in text and text.endswith("<key>))")
    each = ol.Bound(np.array([2.0, 3]), per_expert=np.array([[1.0, 2, 2], [3, 3, 3]]))
    assert repr(each) == "Bound(value=[2, 3], valid=True, per_expert=[[1, 2, 2], [3, 3, 3]])"
