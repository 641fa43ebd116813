"""Updates of matrices that are put off, and the shortcuts of passes."""

import jax
import numpy as np
import pytest
import xarray as xr
from chex import assert_trees_all_equal

import olearn_jax as ol
from olearn_jax._core import tracing
from olearn_jax._kernel import kernel
from olearn_jax._kernel.memory import Lanes
from olearn_jax._sweep.players.arrangements import Arrangement
from tests.kernel import fuzz
from tests.kernel.test_layouts import force
from tests.sampling import sampled

RANDOM = np.random.default_rng(0)
FEATURES = np.float32(RANDOM.normal(size=(300, 37)) / 6)
FEATURES[[5, 200], 3] = 40, 3000  # These take the root's rare branch.
TABLE = ol.adversaries.Table(FEATURES[:, 4:].sum(1), features=FEATURES)
UNSOLVED = ol.comparators.Surrogate()


def newton(radius):
    rule = ol.OnlineNewtonStep(ol.sets.Ball(radius), 0.02, lipschitz=4)
    return ol.GradientTrick(rule, ol.losses.Square())


@pytest.mark.parametrize("seed", sampled(range(24), 6))
def test_a_random_program(seed):
    fuzz.check_ledgers(seed)


@pytest.mark.parametrize("seed", sampled(range(24, 36), 3))
def test_a_random_program_on_avx2(avx2, seed):
    fuzz.check_ledgers(seed)


def with_and_without(monkeypatch, play):
    """The results with those two devices and without them, and which of them the first used."""
    hot_schedule, listings = kernel.Body._hot_schedule, []

    def spy(*given):
        listings.append(str(schedule := hot_schedule(*given)))
        return schedule

    results = []
    for schedule in spy, lambda body, layouts, _: body.schedule(layouts):
        monkeypatch.setattr(tracing, "_of_library", tracing.Cache(64))
        monkeypatch.setattr(kernel.Body, "_hot_schedule", schedule)
        results.append(play())
    assert any("in turns" in x and "unless" in x for x in listings)
    return results


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the regret that was summed online")
@pytest.mark.parametrize("learner", [ol.VovkAzouryWarmuth(), newton(2.0)], ids=["ridge", "Newton"])
def test_they_change_no_bit_of_a_game(monkeypatch, learner):
    def play():
        result = ol.run(learner, TABLE, comparator=UNSOLVED)
        return jax.device_get((result.state, result.regret, result.bound.value))

    assert_trees_all_equal(*with_and_without(monkeypatch, play))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the regret that was summed online")
@pytest.mark.parametrize("make", [ol.VovkAzouryWarmuth, newton], ids=["ridge", "Newton"])
def test_they_change_no_bit_of_runs_that_take_turns(monkeypatch, make):
    def play():
        learner = make(ol.grid([0.3, 2.0, 50.0]))
        return ol.sweep(learner, TABLE, checkpoints=[7, 150, 300], comparator=UNSOLVED)

    force(monkeypatch, Arrangement(True, Lanes(3, 1)))
    xr.testing.assert_equal(*with_and_without(monkeypatch, play))
