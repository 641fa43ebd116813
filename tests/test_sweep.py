"""Many games: axes, curves and refusals."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax.adversaries import Bernoulli

RATES = [0.1, 0.5, 2.0]
HEDGES = ol.Hedge(ol.grid(RATES))
TABLES = np.random.default_rng(0).random((5, 37, 3))


def test_axes_are_named_and_each_cell_is_its_own_run():
    learners = {"hedge": HEDGES, "ada": ol.AdaHedge()}
    adversary = Bernoulli(5, gap=ol.grid([0.01, 0.2]))
    study = ol.sweep(learners, adversary, rounds=50, seeds=[4, 9], checkpoints=[7, 50])
    assert dict(study["regret"].sizes) == {"learner": 2, "eta": 3, "gap": 2, "seed": 2}
    assert (study["regret"].sel(learner="ada") == study["regret"].sel(learner="ada", eta=2)).all()
    cell = study.sel(learner="hedge", eta=0.5, gap=0.2, seed=9)
    alone = ol.run(ol.Hedge(0.5), Bernoulli(5, 0.2), rounds=50, seed=9, record=("regret", "bound"))
    for name in ("regret", "bound"):
        assert_allclose(cell[f"{name}_curve"], np.asarray(alone.history[name])[[6, 49]], 1e-5)
    assert_allclose(cell["loss"], alone.loss, 1e-5)


def test_fields_that_would_collide_get_their_paths():
    learner = ol.GradientTrick(HEDGES, ol.losses.Mix(ol.grid([1, 2])))
    assert ol.sweep(learner, TABLES)["regret"].dims == ("learner.eta", "loss.eta", "sequence")


def test_moves_are_recorded_with_the_experts_names():
    frame = pd.DataFrame([[0, 1], [0, 1]], columns=["a", "b"])
    study = ol.sweep(ol.Hedge(np.log(2)), frame, record=("weights", "expert_regret"))
    assert_allclose(study["weights"].sel(expert="a"), (1 / 2, 2 / 3))
    assert_allclose(study["expert_regret"], (5 / 6, -7 / 6))


def test_a_float64_table_is_computed_in_float64():
    assert_allclose(ol.sweep(ol.Hedge(np.log(2)), [[1e8, 1e8 + 1], [0, 1]])["regret"], 5 / 6, 1e-12)
    assert not jax.config.jax_enable_x64


def test_regional_load(shared):
    losses = pd.read_csv(shared("data/regional_load_losses.csv"), index_col=0)
    expected = pd.read_csv(shared("expected/regional_hedge_sweep.csv"))
    study = ol.sweep(ol.Hedge(ol.grid(expected["eta"])), losses)
    assert_allclose(study["regret"], expected["regret"], atol=1e-8, rtol=0)


def test_a_comparator_is_solved_once_for_each_sequence():
    class Counted(ol.comparators.BestSequence):
        def solve(self, *game):
            calls.append(1)
            return super().solve(*game)

    calls = []
    study = ol.sweep(ol.FixedShare(ol.grid(RATES), 0.1), TABLES, comparator=Counted(2))
    assert len(calls) == len(TABLES)
    assert (study["valid"] & (study["regret"] <= study["bound"])).all()
    assert (study["loss"] - study["regret"] < TABLES.sum(1).min(1)).all()


def test_every_round_of_a_long_game_is_solved_only_where_that_is_quick():
    options = {"rounds": 20_001, "record": "regret", "comparator": ol.comparators.BestMixture()}
    learner = ol.Convex(ol.Hedge(0.1), ol.losses.Square(0, 1))
    with pytest.raises(ValueError, match=r"at most 20,000 .* checkpoints=50"):
        ol.sweep(learner, ol.adversaries.NoisyAdvice(3), **options)
    study = ol.sweep(ol.Hedge(0.1), Bernoulli(3), **options)
    assert study["regret_curve"].size == 20_001


@pytest.mark.slow
def test_float32_keeps_the_regret_of_ten_million_rounds():
    learner, rounds = ol.Hedge(horizon=10**7), 10**7
    single, double = (
        ol.sweep(learner, Bernoulli(2, 0.001), rounds=rounds, dtype=dtype)["regret"].item()
        for dtype in (np.float32, np.float64)
    )
    assert single == pytest.approx(double, 1e-3)


def test_a_nan_names_its_run_and_round():
    tables = TABLES.copy()
    tables[3, 20, 1] = np.nan
    with pytest.raises(ValueError, match=r"round 21: the loss at index 1 is NaN.*sequence=3"):
        ol.sweep(HEDGES, tables)


def test_a_full_history_that_would_not_fit_is_refused():
    learner = ol.Hedge(ol.grid(np.linspace(0.1, 1, 100)))
    with pytest.raises(MemoryError, match="GB"):
        ol.sweep(learner, Bernoulli(100), rounds=10**5, seeds=100, record="weights")
