"""Concrete float64 data is played in float64, although JAX's default is float32."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._engine import devices

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.random((10_000, 2))
TABLE[RANDOM.choice(10_000, 25, replace=False)] = 1e8, 1e8 + 3


def hedges_regret(table, eta=0.1):
    excess = table - table.min(1, keepdims=True)
    behind = excess.cumsum(0) - excess
    weights = np.exp(-eta * (behind - behind.min(1, keepdims=True)))
    return (weights / weights.sum(1, keepdims=True) * excess).sum() - excess.sum(0).min()


def test_a_few_large_rows_keep_their_differences_also_when_continued():
    learner = ol.Hedge(0.1)
    whole, half = ol.run(learner, TABLE), ol.run(learner, TABLE[:5000])
    rest = ol.run(learner, TABLE[5000:], start=half)
    assert_allclose([whole.regret, rest.regret], hedges_regret(TABLE), 1e-9)
    assert rest.bound.valid and not jax.config.jax_enable_x64


@pytest.mark.parametrize("platform", ["cpu", "gpu"], ids=["kernel", "XLA"])
def test_a_float32_game_goes_on_in_float64(platform, monkeypatch):
    monkeypatch.setattr(devices, "platform", lambda: platform)
    learner, opening = ol.Hedge(0.1), np.eye(2, dtype=np.float32)
    rest = ol.run(learner, TABLE, start=ol.run(learner, opening))
    assert_allclose(rest.regret, hedges_regret(np.vstack([opening, TABLE])), 1e-6)
    assert rest.bound.valid


def test_a_float32_game_goes_on_in_float64_under_jit(x64):
    learner, opening = ol.Hedge(0.1), np.eye(2, dtype=np.float32)
    rest = jax.jit(lambda rows: ol.run(learner, rows, start=ol.run(learner, opening)))(TABLE)
    assert_allclose(rest.regret, hedges_regret(np.vstack([opening, TABLE])), 1e-6)


def test_the_result_is_fit_for_use_without_64_bits():
    learner = ol.Hedge(0.1)
    result = ol.run(learner, TABLE[:9], record="actions")
    with warnings.catch_warnings(action="error"):
        assert_allclose(result.history["actions"].sum(1), 1, 1e-15)
        assert result.expert_regret.argmax() == TABLE[:9].sum(0).argmin()
        assert result.bound.reason == "" and result.regret <= result.bound.tightest
        assert learner.predict(learner.update(result.state, TABLE[9])).sum() == pytest.approx(1)


def test_a_users_32_bit_integers_stay_so():
    class Leader(ol.Learner):
        def init(self, size, key=None):
            return jnp.zeros(size), jnp.int32(0)

        def predict(self, state):
            return jax.nn.one_hot(state[1], state[0].size)

        def update(self, state, losses):
            return state[0] + losses, (state[0] + losses).argmin()

    table = TABLE[:20]
    leaders = np.r_[0, table.cumsum(0).argmin(1)[:-1]]
    assert_allclose(ol.run(Leader(), table).loss, table[np.arange(20), leaders].sum())


def test_tiny_advice_has_a_finite_log_loss():
    table = ol.adversaries.Table([1, 1], advice=[[(1, 1e-50)] * 2, [(0.5, 0.5)] * 2])
    learner = ol.Mixable(ol.AggregatingAlgorithm(), ol.losses.Log())
    assert_allclose(ol.run(learner, table).loss, np.log(2e50))


def test_float32_data_stays_in_float32():
    loss = ol.run(ol.Hedge(0.1), np.float32(TABLE[:9])).loss
    assert isinstance(loss, jax.Array) and loss.dtype == np.float32


def test_a_matrix_game_keeps_its_differences():
    found = ol.zero_sum(ol.Hedge(0.1), ol.Hedge(0.1), 1e8 + np.array([[0, 3], [1, 0]]), rounds=3000)
    assert_allclose([*found.row, found.value - 1e8], [0.25, 0.75, 0.75], atol=0.05)


@pytest.mark.slow
def test_tuning_sees_the_same_regret():
    assert_allclose(ol.tune(ol.Hedge(0.1), TABLE, "eta", steps=1).history[0], hedges_regret(TABLE))
