"""Learners without a radius, their reductions, and bounds at the comparator's point."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._engine import point_bounds
from olearn_jax._sweep.results import true_regret
from olearn_jax.adversaries import Table
from olearn_jax.comparators import BestPoint, Surrogate
from olearn_jax.sets import Ball, Box, Reals
from tests.catalogue import MAIN, build
from tests.rows.convex import FEATURES, GRADIENTS, OUTCOMES, free_grad
from tests.sampling import sampled

SQUARE, REGRESSION = ol.losses.Square(), Table(OUTCOMES, features=FEATURES)
SLOW = pytest.mark.slow


def best_of_first(rounds, outcomes=OUTCOMES):
    return np.linalg.lstsq(FEATURES[:rounds], outcomes[:rounds])[0]


@pytest.mark.parametrize(
    ("learner", "gradients", "points"),
    [
        (ol.FreeGrad(Reals()), [-1, -3, 0.5, 0], [0, 0.232041, 0.106818, 0.088095]),
        (ol.FreeGrad(Reals()), [0, -1e-30, -3e-30, 0], [0, 0, 0.232041, 0.106818]),
        (ol.FreeGrad(Reals()), [0, -1e30, -3e30, 0], [0, 0, 0.232041, 0.106818]),
        (
            ol.Projected(ol.FreeGrad(Reals(), lipschitz=1), Box(-0.3, 0.3)),
            [-1, -1, -1, 1, 0],
            [0, 0.232041, 0.275618, 0.3, 0.145742],
        ),
    ],
    ids=["clipped", "tiny", "huge", "projected"],
)
def test_worked_examples(learner, gradients, points):
    result = ol.run(learner, np.float32(gradients)[:, None], record="actions")
    assert_allclose(result.history["actions"][:, 0], points, atol=1e-6)


def test_free_grad_has_a_bound_at_every_point_and_none_for_all():
    learner = ol.FreeGrad(Reals())
    state = ol.run(learner, np.float32([[-1], [-1], [0.5], [0]]), record="actions").state
    found = [learner.bound_against(state, [u]).value for u in (0, 1)]
    assert_allclose([*found, learner.bound(state).value], [1, 8.902487, np.inf], 1e-6)


@pytest.mark.parametrize("domain", sampled([Reals(), Ball(1.0)], 2), ids=repr)
def test_a_steady_drift_does_not_overflow_in_float32(domain):
    learner, gradients = ol.FreeGrad(domain), np.repeat(np.float32([[1], [-1]]), 1000, 0)
    result = ol.run(learner, gradients, record="actions")
    points, bound = result.history["actions"], learner.bound_against(result.state, [0])
    assert -np.inf < result.loss <= bound.value and bound.valid
    assert_allclose(
        points[:150], free_grad(gradients[:150] * np.ones(1), 1, domain.project)[0], 1e-3
    )
    assert points[-1, 0] > 0.99


def test_a_projection_that_rounds_does_not_deflect_a_gradient_inside():
    class Rounding(Ball):
        def project(self, point):
            return super().project(point * (1 + 2e-7))

    rule, gradients = ol.GradientDescent(Reals(), 0.01), np.float32(GRADIENTS)
    found = ol.run(ol.Projected(rule, Rounding(1.0)), gradients).state.inner.point
    assert_allclose(found, -0.01 * GRADIENTS.sum(0), 1e-5)


def test_a_users_set_says_where_learners_start():
    class Shifted(Ball):
        def project(self, point):
            return 3 + super().project(point - 3)

    learner = ol.GradientDescent(Shifted(1.0), 0.5)
    state = learner.update(learner.init(1), [0.0])
    assert_allclose([*learner.predict(state), learner.bound(state).value], [2, 2**2 / (2 * 0.5)])


class OnlyAtPoints(ol.PointLearner):
    """Gradient descent without a projection, as a user would write it."""

    eta: float

    def init(self, size, key=None):
        return jnp.zeros(size), jnp.zeros(())

    def predict(self, state):
        return state[0]

    def update(self, state, gradient):
        return state[0] - self.eta * gradient, state[1] + gradient @ gradient

    def bound_against(self, state, rival):
        if not isinstance(rival, ol.against.Point):
            return super().bound_against(state, rival)
        return ol.Bound(rival.point @ rival.point / (2 * self.eta) + self.eta * state[1] / 2)


def descent_bounds(eta, outcomes, ends):
    x, squares = np.zeros(3), []
    for z, y in zip(FEATURES, outcomes, strict=True):
        gradient = 2 * (x @ z - y) * z
        x, squares = x - eta * gradient, [*squares, gradient @ gradient]
    reaches = np.array([(best_of_first(t, outcomes) ** 2).sum() for t in ends])
    return reaches / (2 * eta) + eta * np.cumsum(squares)[np.array(ends) - 1] / 2


@pytest.mark.parametrize(
    "rule",
    [
        OnlyAtPoints,
        *(
            pytest.param(x, marks=SLOW)
            for x in (ol.GradientDescent, ol.MirrorDescent, ol.FollowTheRegularisedLeader)
        ),
    ],
)
def test_run_and_sweep_report_the_bound_at_the_comparators_point(rule, monkeypatch):
    monkeypatch.delattr(true_regret, "play_here")  # No run is played twice.
    result = ol.run(ol.GradientTrick(rule(Reals(), 0.05), SQUARE), REGRESSION)
    assert result.bound.valid and result.regret < result.bound.tightest == result.bound.value
    assert_allclose(result.bound.value, descent_bounds(0.05, OUTCOMES, [24])[0], 1e-6)

    rates, outcomes = [0.05, 0.02], np.array([OUTCOMES, 3 * OUTCOMES[::-1]])
    learner = ol.GradientTrick(rule(Reals(), ol.grid(rates)), SQUARE)
    table = Table(ol.grid(outcomes, name="table"), features=FEATURES)
    study = ol.sweep(learner, table, checkpoints=[8, 24]).transpose("eta", "table", ...)
    expected = [[descent_bounds(eta, y, [8, 24]) for y in outcomes] for eta in rates]
    assert study["valid_curve"].all() and study.reasons == ""
    assert_allclose(study["bound_curve"], expected, 1e-6)


@SLOW
def test_runs_whose_proof_is_too_large_to_keep_are_played_again(monkeypatch):
    monkeypatch.setattr(point_bounds, "_MOST_KEPT", 0)
    learner = ol.GradientTrick(OnlyAtPoints(Reals(), 0.05), SQUARE)
    study = ol.sweep(learner, REGRESSION, checkpoints=[8, 24])
    assert_allclose(study["bound_curve"], descent_bounds(0.05, OUTCOMES, [8, 24]), 1e-6)


@SLOW
def test_a_recorded_bound_is_at_each_rounds_best_point():
    learner = ol.GradientTrick(ol.GradientDescent(Reals(), 0.05), SQUARE)
    for names in ["regret", "bound"], ["bound"]:
        found = ol.run(learner, REGRESSION, record=names).history
        assert_allclose(found["bound"][3:], descent_bounds(0.05, OUTCOMES, range(4, 25)), 1e-6)
        assert found.keys() == {*names}


@SLOW
def test_each_domain_of_a_grid_has_its_own_comparator():
    learner = ol.GradientTrick(ol.FreeGrad(Ball(ol.grid([0.05, 100]))), SQUARE)
    study = ol.sweep(learner, REGRESSION, engine="xla")
    for radius in (0.05, 100):
        alone = ol.run(learner.replace(learner=ol.FreeGrad(Ball(radius))), REGRESSION)
        assert_allclose(study["bound"].sel(radius=radius), alone.bound.value, 1e-6)
    online = ol.sweep(learner, REGRESSION, comparator=Surrogate())
    assert study["bound"][1] < online["bound"][1] / 100


def test_on_bare_gradients_the_bound_is_at_the_best_point_of_the_domain():
    result = ol.run(OnlyAtPoints(Box(-1, 2), 0.5), GRADIENTS)
    best = np.where(GRADIENTS.sum(0) > 0, -1, 2)
    assert result.bound.valid
    assert_allclose(result.bound.value, best @ best + (GRADIENTS**2).sum() / 4)


@SLOW
def test_a_comparator_outside_the_domain_gets_no_bound_at_its_point():
    learner = ol.GradientTrick(OnlyAtPoints(Ball(0.001), 0.001), SQUARE)
    assert not ol.run(learner, REGRESSION, comparator=BestPoint(Reals())).bound.valid


def test_online_to_batch_on_a_parabola():
    rule = ol.OnlineToBatch(ol.GradientDescent(Reals(), 0.5), ol.grid([0, 1]))
    record = {
        "average": lambda round: round.average[0],
        "excess": lambda round: round.learner.excess_bound(round.next_state, jnp.ones(1)).value,
    }
    learner = ol.GradientTrick(rule, lambda x, y: ((x - y) ** 2).sum() / 2)
    study = ol.sweep(learner, np.ones((3, 1)), record=record, checkpoints=3, comparator=Surrogate())
    assert_allclose(study["average"], [[0, 1 / 4, 5 / 12], [0, 1 / 4, 11 / 24]])
    squares = np.array([1 + (1 / 2) ** 2 + (1 / 4) ** 2, 1 + (3 / 4) ** 2 + (13 / 24) ** 2])
    assert_allclose(study["excess"][:, -1], (1 + squares / 4) / 3)
    assert study["valid"].values.tolist() == [True, False]


@SLOW
def test_no_exact_gradients_pass_the_bound_on_the_excess_loss(x64):
    def excess_and_bound(beta, power, centre):
        rule = ol.OnlineToBatch(ol.AdaGrad(Ball(1.0)), beta, power=power)
        learner = ol.GradientTrick(rule, lambda x, y: abs(x - y).sum())
        state = ol.run(learner, jnp.tile(centre, (30, 1))).state
        bound = learner.excess_bound(state)
        return abs(learner.average(state) - centre).sum(), bound.value, bound.valid

    beta, power, *centre = np.random.default_rng(0).random((4, 64)) * [[1], [3], [0.7], [0.7]]
    excess, bound, valid = jax.jit(jax.vmap(excess_and_bound))(beta, power, np.transpose(centre))
    assert valid.all() and (excess <= bound).all() and bound.max() < 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ol.Projected(ol.Hedge(), Ball()), "takes gradient"),
        (lambda: ol.Projected(ol.FreeGrad(Reals()), 1.0), "must be a set"),
        (lambda: ol.Projected(ol.StronglyConvexDescent(Reals(), 1), Ball()), "curvature"),
        (lambda: ol.Coordinatewise(ol.FreeGrad(Box([0, 0], 1))), "one dimension"),
        (lambda: ol.OnlineToBatch(ol.FreeGrad(Reals()), 2), "beta"),
        (lambda: ol.GradientTrick(ol.FreeGrad(Reals()), SQUARE).average(((), ())), "no average"),
        (lambda: ol.worst_case(ol.FreeGrad(Reals()), dimension=2, rounds=3), "is infinite"),
        (lambda: ol.audit(ol.FreeGrad(Reals()), experts=2, rounds=3), "needs dimension="),
        (lambda: ol.audit(ol.Hedge(), dimension=2, rounds=3), "needs experts="),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@SLOW
@pytest.mark.parametrize(
    ("learner", "dimension", "rounds", "exact"),
    [
        (ol.FollowTheRegularisedLeader(Ball(1.0)), 3, 5, 2.5202),
        (ol.FollowTheRegularisedLeader(Ball(1.0)), 3, 10, 3.7661),
        (ol.GradientDescent(Ball(1.0), 5**-0.5), 3, 5, 5**0.5),
        (ol.GradientDescent(Ball(1.0), 10**-0.5), 3, 10, 10**0.5),
    ],
)
def test_the_search_reaches_the_exact_worst_cases(learner, dimension, rounds, exact):
    """These solve the semidefinite programmes of performance estimation."""
    worst = ol.worst_case(learner, dimension=dimension, rounds=rounds)
    assert worst.losses.shape == (rounds, dimension)
    assert np.linalg.norm(worst.losses, axis=1).max() <= 1 + 1e-12
    assert worst.regret == ol.run(learner, worst.losses).regret
    assert 0.99 * exact <= worst.regret <= exact + 1e-4


@SLOW
def test_an_audit_finds_the_distance_at_which_a_claim_fails():
    def claim(run):
        return 1 + jnp.linalg.norm(run.point) * jnp.sqrt(run.rounds)

    learner = ol.FreeGrad(Reals())
    found = ol.audit(learner, claim, dimension=2, rounds=4, budget=1000)
    regret = ol.run(learner, found.losses).loss - found.losses.sum(0) @ found.point
    assert found.refuted and regret == pytest.approx(found.regret)
    assert regret > 1 + np.linalg.norm(found.point) * len(found.losses) ** 0.5


def test_an_audit_refutes_a_users_bound_at_a_point():
    class Halved(OnlyAtPoints):
        def bound_against(self, state, rival):
            return super().bound_against(state, rival).times(0.5)

    assert ol.audit(Halved(Reals(), 0.3), dimension=2, rounds=4, budget=1000).refuted


# The catalogue's rates are for long games. Here their bounds would be far above any regret.
AUDITED = [
    "GradientDescent(Ball(1))",
    "GradientDescent(Box(-1, 2), 0.5)",
    "AdaGrad(Ball(1))",
    "AdaGrad(Box(-1, 1), diagonal=True)",
    "MirrorDescent(Simplex(), 1, regulariser='entropic')",
    "FollowTheRegularisedLeader(Ball(1))",
    "OptimisticGradientDescent(Ball(1), 0.3)",
    "StronglyConvexDescent(Ball(1), 0.5)",
    "OnlineNewtonStep(Ball(1), 0.4)",
    "Ader(Ball(1), horizon=8)",
    "MetaGrad(Ball(1), horizon=8)",
    "CoinBetting(Reals())",
    "FreeGrad(Ball(1))",
    "Coordinatewise(FreeGrad(Reals()))",
    "Projected(GradientDescent(Reals(), 0.3), Ball(1))",
    "FreeGrad(Reals())",
]


def test_every_learner_with_a_bound_on_a_convex_set_is_audited():
    names = {x.partition("(")[0] for x, kind in MAIN.items() if kind == "gradients"}
    assert names - {x.partition("(")[0] for x in AUDITED} == {"FromOptax", "OnlineToBatch"}


@SLOW
@pytest.mark.parametrize("expression", AUDITED)
def test_no_audit_refutes_a_bound_on_a_convex_set(expression):
    """With this budget there is no ascent, which would take most of the time to compile."""
    found = ol.audit(build(expression), dimension=2, rounds=8, budget=80_000)
    assert not found.refuted and found.ratio > 0.3
