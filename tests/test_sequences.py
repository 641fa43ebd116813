"""Adversaries with a state, and shuffled tables."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chisquare

import olearn_jax as ol
from olearn_jax._core.random import shuffled
from olearn_jax._engine import sequences, solving
from olearn_jax.adversaries import DriftingRegression, MarkovChain, Process, Sleepy, Table
from tests.sampling import sampled, sequence_of

ENGINES = sampled(["kernel", "xla"], 2)
FLOAT32 = np.dtype("float32")


class Counter(Process):
    """x <- (a x + t) mod 11, so any round that is skipped or drawn twice shows."""

    factor: float = 3.0

    def init(self, key):
        return {"x": 1.0, "steps": 0}

    def step(self, state, t, key):
        after = {"x": (self.factor * state["x"] + t) % 11, "steps": t + 1}
        return jnp.array([state["x"] / 11, 0.4 + (state["steps"] != t)]), after


def counted(factor, rounds):
    x, rows = 1, []
    for t in range(rounds):
        rows.append([x / 11, 0.4])
        x = (factor * x + t) % 11
    return np.array(rows)


def check_a_sweep_of_counters(**options):
    ends, learner = np.array([1, 7, 128, 129, 300]), ol.Hedge(ol.grid([0.1, 1.0]))
    options |= {"rounds": 300, "checkpoints": ends, "record": "outcomes"}
    study = ol.sweep(learner, Counter(ol.grid([3, 5])), **options)
    for factor in (3, 5):
        table, found = counted(factor, 300), study.sel(factor=factor, eta=1)
        weights = np.exp(-(table.cumsum(0) - table))
        losses = (weights * table).sum(1) / weights.sum(1)
        assert_allclose(found["outcomes"], table[ends - 1], 1e-6)
        assert_allclose(found["loss_curve"], losses.cumsum()[ends - 1], 1e-5)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_process_keeps_its_state_across_blocks_and_reports(engine):
    check_a_sweep_of_counters(engine=engine)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["kernel", "xla"])
def test_a_process_on_a_simulated_card(card, engine):
    with card.as_default():
        check_a_sweep_of_counters(engine=engine)


@pytest.mark.parametrize(
    "play", sampled([ol.run, jax.jit(ol.run, static_argnames=("rounds", "record"))], 2)
)
def test_a_game_against_a_process_goes_on(play):
    first = play(ol.Hedge(0.1), Counter(), rounds=1031, record="outcomes")
    second = play(ol.Hedge(0.1), Counter(), rounds=9, record="outcomes", start=first)
    found = np.vstack([x.history["outcomes"] for x in (first, second)])
    assert_allclose(found, counted(3, 1040), 1e-6)


@pytest.mark.slow
def test_sleepy_wraps_a_process():
    result = ol.run(ol.Specialists(ol.Hedge(0.1)), Sleepy(Counter()), rounds=50, record="outcomes")
    assert_allclose(result.history["outcomes"], counted(3, 50), 1e-6)


@pytest.mark.parametrize("transitions", sampled([[[0.9, 0.1], [0.3, 0.7]], 0.2], 2))
def test_a_markov_chain_has_its_transitions_and_means(transitions):
    means = np.array([[0.1, 0.6], [0.8, 0.3]])
    given = MarkovChain(means, transitions), np.uint32(1), 40_000, FLOAT32
    states = solving.for_seed(ol.comparators.Moving(), *given).points.argmax(1)
    losses, leaving = sequence_of(*given).outcomes, np.diff(states) != 0
    assert_allclose([losses[states == n].mean(0) for n in (0, 1)], means, atol=0.02)
    expected = [0.2, 0.2] if np.ndim(transitions) == 0 else [0.1, 0.3]
    assert_allclose([leaving[states[:-1] == n].mean() for n in (0, 1)], expected, atol=0.02)


@pytest.mark.slow
def test_a_drifting_regression_walks_on_its_sphere():
    given = DriftingRegression(5, 0.01, radius=2, noise=0.3), np.uint32(1), 5000, FLOAT32
    path = solving.for_seed(ol.comparators.Moving(), *given).points
    outcomes, context, *_ = sequence_of(*given)
    assert_allclose(np.linalg.norm(path, axis=1), 2, 1e-6)
    assert_allclose((np.diff(path, axis=0) ** 2).sum(1).mean(), 0.01**2 * 4 / 5, 0.05)
    errors = outcomes - (path * context.features).sum(1)
    assert_allclose(np.quantile(errors, [0, 0.25, 0.75, 1]), [-0.3, -0.15, 0.15, 0.3], atol=0.02)


def test_wrong_processes_name_the_cause():
    class Forgets(Counter):
        def step(self, state, t, key):
            return jnp.zeros(2)

    class Grows(Counter):
        def step(self, state, t, key):
            return jnp.zeros(2), state | {"steps": 0.5}

    for kind, cause in ((Forgets, r"must return \(outcome, state\)"), (Grows, "like that of init")):
        with pytest.raises(TypeError, match=cause):
            ol.run(ol.Hedge(), kind(), rounds=3)
    with pytest.raises(ValueError, match="sum to 1"):
        MarkovChain(np.eye(2), np.ones((2, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("play", [ol.run, ol.sweep])
def test_a_process_that_is_drawn_otherwise_for_its_comparator_is_refused(monkeypatch, play):
    draw = sequences._on_kernel
    monkeypatch.setattr(sequences, "_on_kernel", lambda x, _, *rest: draw(x, Counter(4.0), *rest))
    with pytest.raises(ValueError, match="amplifies rounding"):
        play(ol.Hedge(0.1), Counter(), rounds=20, comparator=ol.comparators.BestExpert())


@pytest.mark.parametrize("count", sampled([4, 1, 2, 254, 255, 1250], 99))
def test_orders_are_permutations_and_equally_likely(count):
    keys = np.random.default_rng(0).integers(0, 2**32, (4800, 2)).astype(np.uint32)
    order_of = jax.vmap(lambda key: jax.vmap(lambda t: shuffled(key, t, count))(jnp.arange(count)))
    orders = np.asarray(jax.jit(order_of)(keys))
    assert (np.sort(orders) == np.arange(count)).all()
    seen = map(tuple, orders) if count < 5 else (np.diff(orders) % count).ravel().tolist()
    counts = list(collections.Counter(seen).values())
    assert len(counts) == {1: 1, 2: 2, 4: 24}.get(count, count - 1)
    assert count == 1 or chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("engine", ENGINES)
def test_each_seed_plays_whole_rows_in_its_own_order(engine):
    rows = np.arange(300.0)
    table = Table(rows / 300, advice=np.c_[rows, -rows] / 300, shuffle=True)
    learner, record = (
        ol.Convex(ol.Hedge(1.0), ol.losses.Square()),
        {"a": lambda x: x.context.advice},
    )
    study = ol.sweep(learner, table, seeds=3, record=["outcomes", record], engine=engine)
    played = study["outcomes"].values
    assert_allclose(np.sort(played), np.tile(rows / 300, (3, 1)))
    assert_allclose(study["a"][..., 1], -played)
    assert abs(np.corrcoef(np.vstack([played, rows])) - np.eye(4)).max() < 0.2
    alone = ol.run(learner, table, seed=2, record="outcomes")
    assert_allclose(alone.history["outcomes"], played[2], 1e-6)
