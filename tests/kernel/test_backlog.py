"""Updates of matrices that are put off, and the shortcuts of passes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from chex import assert_trees_all_close, assert_trees_all_equal
from jax import lax

import olearn_jax as ol
from olearn_jax._core import tracing
from olearn_jax._kernel import costs, kernel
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


@pytest.fixture(autouse=True)
def every_job_is_large(monkeypatch):
    monkeypatch.setattr(costs, "WORK_TO_HOPE", 0)


def newton(radius):
    rule = ol.OnlineNewtonStep(ol.sets.Ball(radius), 0.02, lipschitz=4)
    return ol.GradientTrick(rule, ol.losses.Square())


@pytest.mark.parametrize("seed", sampled(range(24), 5))
def test_a_random_program(seed):
    fuzz.check_backlogs(seed)


@pytest.mark.parametrize("seed", sampled(range(24, 36), 3))
def test_a_random_program_on_avx2(avx2, seed):
    fuzz.check_backlogs(seed)


class Decaying(ol.Learner):
    """Its branch depends on a setting alone."""

    eta: float = 0.5

    def init(self, size, key=None):
        return jnp.zeros((size, size))

    def predict(self, state):
        return jax.nn.softmax(-self.eta * state.mean(0))

    def update(self, state, losses):
        none, places = jnp.zeros(losses.size), jnp.arange(losses.size)
        decay = lax.cond(self.eta > 0.3, lambda: self.eta * places / 100, lambda: none)
        return state - decay[:, None] * state + jnp.outer(losses, losses)


class Gathering(Decaying):
    def update(self, state, losses):
        none = jnp.zeros_like(state)
        term = lax.cond(losses[0] > 0.5, lambda: jnp.outer(losses, losses), lambda: none)
        return state + term + term[np.roll(np.arange(losses.size), 1)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Decaying, Gathering])
def test_the_defaults_of_a_branch_may_be_read_in_any_way(kind):
    learner, table = kind(ol.grid([0.1, 0.5])), RANDOM.random((100, 12), np.float32)
    losses = [ol.sweep(learner, table, engine=x)["loss"].values for x in ("kernel", "xla")]
    assert_trees_all_close(*losses, rtol=1e-5)


def with_and_without(monkeypatch, play):
    """The results with backlogs and shortcuts, and without them."""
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
