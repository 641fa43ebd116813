"""The second-order learners keep their digits, and factorise only in a round that projects."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._learners.convex.vovk_azoury_warmuth import least_squares
from olearn_jax.adversaries import LinearArms, Table
from olearn_jax.sets import Ball, Box, Simplex, _simplex

ROUNDS = 2000
NOISE = np.random.default_rng(0).normal(size=(ROUNDS, 4))
OUTCOMES = np.float32(1 + NOISE @ [0.3, -0.2, 0.1, 0.4])
FEATURES = {
    "badly scaled": NOISE * [1e-3, 1, 1e4, 1e9],
    "offset": NOISE * [1, 1, 1, 0] + [300, 300, 300, 1],
    "nearly equal": NOISE[:, :1] + NOISE * [0, 1e-2, 1e-3, 1],
    "equal": 30 * NOISE[:, [0, 0, 1, 1]],
    "a date": NOISE * [0, 0, 1, 1] + [1, 1.7e9, 0, 0] + np.outer(range(ROUNDS), [0, 6e4, 0, 0]),
    "outliers": NOISE + 1e12 * np.outer(np.arange(ROUNDS) % 100 == 99, [0, 0, 0, 1]),
    "new units": NOISE * np.where(np.arange(ROUNDS)[:, None] > 100, [1, 1, 1, 1e9], 1),
}


@pytest.mark.filterwarnings("ignore:the regret that was summed online")
@pytest.mark.parametrize("kind", FEATURES)
def test_float32_forecasts_are_those_of_the_formula_on_hard_features(kind):
    table = Table(OUTCOMES, features=np.float32(FEATURES[kind]))
    matrix, b, expected = np.eye(4), np.zeros(4), []
    for z, y in zip(np.float64(table.features), np.float64(OUTCOMES), strict=True):
        matrix += np.outer(z, z)
        units = np.sqrt(matrix.diagonal())
        expected.append(z / units @ np.linalg.solve(matrix / np.outer(units, units), b / units))
        b += y * z
    options = {"record": "actions", "comparator": ol.comparators.Surrogate()}
    result = ol.run(ol.VovkAzouryWarmuth(), table, **options)
    assert_allclose(result.history["actions"], expected, atol=5e-5)


def test_of_many_least_squares_points_the_shortest_is_taken(x64):
    rows, outcomes = NOISE[:2], NOISE[2, :2]
    lengths = np.linalg.norm(rows, axis=0)
    best, hidden, rank = jax.jit(least_squares)(rows.T @ rows, outcomes @ rows)
    assert_allclose(best, np.linalg.lstsq(rows / lengths, outcomes)[0] / lengths, 1e-12)
    assert rank == 2 and hidden < 1e-14


def operations(jaxpr):
    """Those that run whatever a `cond` decides."""
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in equation.params.values():
            yield from operations(inner) if hasattr(inner, "eqns") else ()


@pytest.mark.parametrize(
    "learner",
    [
        ol.OnlineNewtonStep(Ball(1), 0.4),
        ol.OnlineNewtonStep(Simplex(), 0.4),
        ol.MetaGrad(Box(-1, 1), horizon=16),
        ol.PortfolioNewtonStep(),
    ],
    ids=repr,
)
def test_a_batch_that_needs_no_projection_factorises_nothing(learner):
    update = jax.vmap(lambda outcome: learner.update(learner.init(4), outcome))
    always = set(operations(jax.make_jaxpr(update)(NOISE[:2] ** 2)))
    assert "cond" in always and always.isdisjoint({"cholesky", "lu", "triangular_solve", "while"})


@pytest.mark.slow
@pytest.mark.oldest
@pytest.mark.parametrize(
    "learner_at",
    [
        lambda x: ol.GradientTrick(ol.OnlineNewtonStep(Ball(x), 0.1), ol.losses.Square()),
        ol.VovkAzouryWarmuth,
    ],
    ids=["radius", "ridge"],
)
def test_a_batch_of_runs_has_the_derivative_of_its_differences(time_limit, x64, learner_at):
    """The smaller ball binds, and the larger does not."""
    table = Table(np.float64(OUTCOMES[:30]) / 9, features=2 * NOISE[:30])

    def loss(setting):
        return ol.run(learner_at(setting), table, comparator=ol.comparators.Surrogate()).loss

    settings = jnp.array([[0.05], [50.0]]) + jnp.array([0, 1e-7, -1e-7])
    losses, slopes = jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(loss))))(settings)
    assert_allclose(slopes[:, 0], (losses[:, 1] - losses[:, 2]) / 2e-7, 1e-5, 1e-6)


def test_linucb_draws_its_first_arm_among_features_of_one_length():
    result = ol.run(ol.bandits.LinUCB(), LinearArms(4, 3), rounds=1, record="weights")
    assert_allclose(result.history["weights"], [[0.25] * 4])


def test_a_portfolio_of_few_assets_takes_few_factorisations_a_round(monkeypatch):
    def counted(*given):
        faces.append(None)
        return solve(*given)

    faces, solve = [], _simplex._solve_face
    monkeypatch.setattr(_simplex, "_solve_face", counted)
    market = np.exp(0.02 * np.random.default_rng(0).normal(size=(60, 30)))
    learner = ol.PortfolioNewtonStep()
    with jax.enable_x64(True):
        state = ol.run(learner, market[:50]).state
        with jax.disable_jit():
            del faces[:]
            for relatives in market[50:]:
                state = learner.update(state, relatives)
            assert 10 <= len(faces) <= 40
        matrix = np.eye(30) + state.products.value
        expected = Simplex().project_in(state.fit.coefficients / 4, matrix)
        assert (expected == 0).sum() > 5
        assert_allclose(state.weights, expected, atol=1e-10)
