"""One game, on the small inputs that similar software gets wrong."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol

LN2, NAN, INF = np.log(2), np.nan, np.inf
HEDGE, A = ol.Hedge(LN2), np.array([[0.0, 1], [0, 1]])


def after(learner, *rows):
    state = learner.init(len(rows[0]))
    for row in rows:
        state = learner.update(state, row)
    return learner.predict(state)


def test_row_t_is_what_was_played_in_round_t():
    result = ol.run(HEDGE, A, record="actions")
    assert_allclose(result.history["actions"], [(1 / 2, 1 / 2), (2 / 3, 1 / 3)], 1e-6)
    assert_allclose([HEDGE.predict(result.state), after(HEDGE, *A)], [(0.8, 0.2)] * 2, 1e-6)
    assert_allclose(result.loss, 5 / 6, 1e-6)


def test_late_outcomes():
    result = ol.run(ol.Delayed(HEDGE, 1), [(0, 1)] * 4, record="actions")
    assert_allclose(result.history["actions"][:, 0], (1 / 2, 1 / 2, 2 / 3, 4 / 5), 1e-6)


@pytest.mark.parametrize(
    ("prior", "advice", "forecast"),
    [((0.9, 0.1), (10, 20), 11), ((1, 0), (10, 20), 10), ((0.5, 0.3, 0.2), (10, NAN, 20), 90 / 7)],
)
def test_priors_and_missing_forecasts(prior, advice, forecast):
    learner = ol.Convex(ol.Specialists(ol.Hedge(LN2, prior=prior)), ol.losses.Square())
    state = learner.init(len(prior))
    assert learner.predict(state, ol.Context(advice=advice)) == pytest.approx(forecast)
    assert np.isnan(learner.predict(state, ol.Context(advice=np.full(len(prior), NAN))))


def test_a_long_sleeper_keeps_its_mass():
    learner = ol.Specialists(ol.AggregatingAlgorithm())
    result = ol.run(learner, [(0, 1, NAN)] * 100, record="actions")
    assert not result.history["actions"][:, 2].any()
    assert learner.predict(result.state)[2] == pytest.approx(1 / 3, 1e-5)


@pytest.mark.parametrize(
    ("rows", "weights"),
    [
        ([(1000, 1001)], (0.731059, 0.268941)),
        ([(-1001, -1000)], (0.731059, 0.268941)),
        ([(0, 800), (800, 0)], (0.5, 0.5)),
    ],
)
@pytest.mark.parametrize("learner", [ol.Hedge(1.0), ol.FixedShare(1.0, 0.0)], ids=repr)
def test_weights_neither_overflow_nor_die(learner, rows, weights):
    assert_allclose(after(learner, *rows), weights, atol=1e-6)


def test_extreme_rates():
    assert_allclose(
        [ol.run(ol.Hedge(eta), A).regret for eta in (0, LN2, INF)], (1, 5 / 6, 0.5), 1e-6
    )


def test_fixed_share_shares_with_every_expert():
    learner = ol.FixedShare(LN2, 0.5)
    assert_allclose(after(learner, (0, 1)), (7 / 12, 5 / 12), 1e-6)
    assert_allclose(after(learner, (0, 1), (1, 0)), (31 / 68, 37 / 68), 1e-6)


@pytest.mark.optimised
def test_a_million_small_losses_do_not_drift():
    assert abs(jax.jit(ol.run)(HEDGE, jnp.full((10**6, 2), 0.1)).loss - 100_000) < 0.1


@pytest.mark.parametrize("first", [1, INF])
def test_a_long_run_in_blocks_equals_one_round_by_round(x64, first):
    table = np.random.default_rng(0).random((5003, 3))
    table[7] = first
    learner = ol.AggregatingAlgorithm(0.1)
    blocks, rounds = ol.run(learner, table), ol.run(learner, table, record="losses")
    assert_allclose([blocks.loss, *blocks.expert_regret], [rounds.loss, *rounds.expert_regret])
    table[4000, 1] = NAN
    with pytest.raises(ValueError, match="round 4001"):
        ol.run(learner, table)


@pytest.mark.slow
def test_gradients_are_finite_beside_sleepers_and_infinite_losses():
    def slope(build, table):
        return jax.jit(jax.grad(lambda eta: ol.run(build(eta), table).loss))(1.0)

    sleeper = np.column_stack([A, (NAN, NAN)])
    assert_allclose(slope(lambda eta: ol.Specialists(ol.Hedge(eta)), sleeper), -0.196612, atol=1e-6)
    assert_allclose(slope(ol.AggregatingAlgorithm, [(INF, 0)]), -LN2, 1e-6)
    assert_allclose(after(ol.AggregatingAlgorithm(), (INF, 0)), (0, 1))


@pytest.mark.optimised
def test_a_batch_of_means_keeps_its_digits():
    learner = ol.Convex(HEDGE, ol.losses.Square())
    advice = ol.Context(advice=jnp.full((8, 1024), 1.0003))
    assert_allclose(jax.vmap(learner.predict, (None, 0))(learner.init(1024), advice), 1.0003, 1e-5)


def test_new_rates_do_not_trace_anew():
    chex.clear_trace_counter()
    first = jax.jit(chex.assert_max_traces(lambda learner: learner.predict(learner.init(2)), n=1))
    for eta in (0.1, 1, np.float32(2), *[0.5] * 100):
        assert first(ol.Hedge(eta))[0] == 0.5


def test_a_run_continues():
    learner, adversary = ol.Randomised(ol.Hedge()), ol.adversaries.Bernoulli(3)
    half = ol.run(learner, adversary, rounds=20, seed=3)
    whole, rest = (
        ol.run(learner, adversary, rounds=40, seed=3),
        ol.run(learner, adversary, rounds=20, start=half),
    )
    chex.assert_trees_all_close(
        (rest.state, rest.regret, rest.rounds), (whole.state, whole.regret, 40)
    )


def test_continuing_at_other_settings_voids_the_bound_for_good():
    first = ol.run(HEDGE, A)
    assert ol.run(ol.Hedge(LN2), A, start=first).bound.valid
    with pytest.raises(ValueError, match="another kind of learner"):
        ol.run(ol.AggregatingAlgorithm(LN2), A, start=first)
    changed = ol.run(ol.Hedge(9), A, start=first)
    assert not changed.bound.valid
    assert not ol.run(ol.Hedge(9), A, start=changed).bound.valid


def test_labels_that_disagree_are_refused():
    frame = pd.DataFrame(A, columns=["a", "b"])
    with pytest.raises(ValueError, match="in that order"):
        ol.run(HEDGE, frame[["b", "a"]], start=ol.run(HEDGE, frame))
    with pytest.raises(ValueError, match="other columns"):
        ol.adversaries.Table(frame["a"], advice=frame, awake=frame[["b", "a"]])
    with pytest.raises(ValueError, match="other rows"):
        ol.adversaries.Table(frame["a"][::-1], advice=frame)


def test_a_variant_of_a_rule_does_not_inherit_its_theorem():
    class Slow(ol.Hedge):
        copies: int = 2

        def update(self, state, losses):
            return super().update(state, jnp.tile(losses, (self.copies, 1)).mean(0) / 100)

    assert not ol.run(Slow(0.5), A).bound.valid


@pytest.mark.parametrize(
    ("method", "body", "cause"),
    [
        ("bound", lambda self, state: 1.0, r"ol\.Bound"),
        ("update", lambda self, state, losses: None, "return the new state"),
        ("predict", lambda self, state: state.behind.argmin(), "return a vector"),
    ],
)
def test_a_slip_in_a_users_learner_is_named(method, body, cause):
    with pytest.raises(TypeError, match=cause):
        ol.run(type("Mine", (ol.Hedge,), {method: body})(0.5), A)


def test_a_nan_in_a_users_matrix_is_an_error_even_if_it_goes_away():
    class Forgetting(ol.Learner):
        def init(self, size, key=None):
            return jnp.zeros((30, 30)), jnp.zeros(())

        def predict(self, state, context=None):
            return jnp.full(2, 0.5)

        def update(self, state, losses, context=None):
            return jnp.where(state[1] == 4, NAN, jnp.zeros((30, 30))), state[1] + 1

    with pytest.raises(ValueError, match="round 5"):
        ol.run(Forgetting(), np.ones((9, 2), np.float32))


@pytest.mark.parametrize("rounds", [5, 9])
def test_a_nan_in_a_built_in_learners_matrix_is_dated(rounds):
    """The products overflow to inf in round 3, and -inf joins them in round 5."""
    features = np.ones((rounds, 20), np.float32)
    features[2, :2], features[4, :2] = (2e19, 2e19), (2e19, -2e19)
    game = ol.VovkAzouryWarmuth(1e30), ol.adversaries.Table(0 * features[:, 0], features=features)
    with pytest.raises(ValueError, match=f"round {jax.jit(ol.run)(*game).bad_round}:"):
        ol.run(*game)


def test_under_jit_bad_data_is_a_status():
    result = jax.jit(ol.run)(HEDGE, jnp.array([[0, 1], [NAN, 0]]))
    assert result.bad_round == 2
    assert not result.bound.valid


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ol.Hedge(NAN), "eta"),
        (lambda: ol.Hedge(-1), "eta"),
        (lambda: ol.Hedge([1, 2]), "ol.grid"),
        (lambda: ol.run(ol.Hedge(1, prior=(0.5, 0.25, 0.25)), A), "prior has 3"),
        (lambda: ol.run(HEDGE, [(0, 1), (NAN, 1)]), "round 2.*NaN.*Specialists"),
        (lambda: ol.run(HEDGE, [(0, 1), (-INF, 1)]), "round 2.*-inf"),
        (lambda: ol.run(HEDGE, np.zeros((0, 2))), "empty"),
        (lambda: ol.run(HEDGE, np.zeros(3)), r"shape \(rounds, experts\)"),
        (lambda: ol.run(HEDGE, [(0, 1), (0,)]), "rectangular"),
        (lambda: ol.run(HEDGE, ol.adversaries.Table(A, awake=A)), "Specialists"),
        (lambda: ol.run(HEDGE, ol.adversaries.Bernoulli(2)), "rounds="),
        (lambda: ol.run(HEDGE, A, record="action"), "choose from actions"),
        (lambda: ol.run(ol.Hedge, A), "built first"),
        (lambda: HEDGE.update(HEDGE.init(2), [1, 2, 3]), r"shape \(2,\)"),
        (lambda: ol.Doubling(HEDGE), "leave out its eta"),
        (
            lambda: ol.run(HEDGE, ol.adversaries.Bernoulli(1000), rounds=10**9, record="actions"),
            "GB",
        ),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises((ValueError, TypeError, MemoryError), match=cause):
        call()
