"""The hopeful body, without its guards against inf and NaN, gives the careful one's results."""

import chex
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import olearn_jax as ol
from olearn_jax._kernel import costs, program
from tests.kernel import harness

TURNS, RUNS, SIZE = 6, 19, 5
GUARDED = [
    lambda x, y: x + y,
    lambda x, y: x - y.sum(),
    lambda x, y: jnp.sign(x) * y,
    lambda x, y: jnp.maximum(x, y),
    lambda x, y: x - y.min(),
    lambda x, y: x + (jnp.sign(x[0] - 1) * y + x[1]).max(),
    lambda x, y: jnp.clip(x, -3, 3) + y[::-1],
    lambda x, y: x + y[1],
    lambda x, y: jnp.where(jnp.isfinite(x), y, 0),
    lambda x, y: jnp.where(jnp.isnan(x).any(), jnp.nan, y),
    lambda x, y: jnp.where(x.min() == jnp.inf, 1, y),
    lambda x, y: jnp.where((x > -jnp.inf) & (y < 2), y, x),
    lambda x, y: jnp.where(x < 0, jnp.inf, y),
    lambda x, y: x + jnp.where((w := jnp.sign(x)) == 0, 0, w * y).sum(),
    lambda x, y: x + (x[:, None] - y).sum(1),
    lambda x, y: y + jnp.isinf(x).astype(y.dtype),
    lambda x, y: lax.cond(jnp.isnan(x[0]), lambda: y, lambda: x + y),
]


@pytest.fixture
def fallbacks(monkeypatch):
    """Every job is large enough to hope. The list grows whenever a launch gives that up."""
    monkeypatch.setattr(costs, "WORK_TO_HOPE", 1)
    found, adopt = [], program.Launch._adopt

    def watched(launch, plan):
        found.extend([plan] * (plan is not launch.plan))
        adopt(launch, plan)

    monkeypatch.setattr(program.Launch, "_adopt", watched)
    return found


def random_loop(seed):
    """Its numbers are whole, so that no order of a sum changes them."""

    def turn(tables, carry, _, t):
        random, pool = np.random.default_rng(seed), [*(x[t] for x in tables), *carry]
        for _ in range(5):
            x, y = (pool[n] for n in random.integers(len(pool), size=2))
            pool.append(GUARDED[random.integers(len(GUARDED))](x, y))
        total, other = (pool[n] for n in random.integers(len(pool), size=2))
        return [
            carry[0] + jnp.sign(pool[-1]) * pool[0] + total,
            jnp.where(t % 2, other, carry[1]),
        ], pool[-4:]

    tables = np.random.default_rng(seed).integers(-2, 3, (2, RUNS, TURNS, SIZE)).astype("f4")
    built = harness.program_for(tables)
    carry = built.add("start", lambda *_: ((), [jnp.zeros(SIZE), jnp.ones(SIZE)]))
    built.results = built.add("play", turn, built.arguments, carry, is_hot=True)
    return built, tables


def calls(plan):
    halves = [plan.calls("play", n, TURNS // 2, write=n) for n in (0, TURNS // 2)]
    return np.concatenate([plan.opening("start"), *halves])


def check(seed):
    (built, tables), random = random_loop(seed), np.random.default_rng(seed)
    layouts = [program.Layout(x) for x in random.integers(3, size=2)]
    for chance in (0, 0.003, 0.01, 0.3):
        odd = random.choice([np.inf, -np.inf, np.nan], tables.shape[:2])[..., None, None]
        given = list(np.where(random.random(tables.shape) < chance, odd, tables).astype("f4"))
        careful, hopeful = (
            harness.launched(built, given, layouts, calls, TURNS, 2, (1, None)[seed % 2], turns)
            for turns in (0, TURNS)
        )
        harness.assert_same(hopeful, careful)


def test_random_loops_with_guards(fallbacks):
    for seed in range(30):
        check(seed)
    assert len(fallbacks) > 10


def halved_while(goes_on, step=lambda x: 1):
    def body(state):
        return state[0] / 2, state[1] + step(state[0])

    return lambda x, t: lax.while_loop(lambda state: goes_on(*state), body, (x, 0))[0]


@pytest.mark.parametrize(
    ("loop", "is_counted"),
    [
        (halved_while(lambda x, n: x != 0), False),
        (halved_while(lambda x, n: (x > 1).astype(int) > 0), False),
        (halved_while(lambda x, n: n < 5, step=lambda x: x < 1), False),
        (halved_while(lambda x, n: n < n + (x > 1)), False),
        (halved_while(lambda x, n: (x > 1) & (n < 5)), True),
        (lambda x, t: lax.fori_loop(0, t, lambda _, x: x / 2, x), True),
    ],
)
def test_a_loop_that_an_infinity_could_prolong_keeps_every_guard(loop, is_counted):
    def turn(fixed, total, _, t):
        return total + fixed[0] + loop(jnp.where(jnp.isfinite(fixed[0]), fixed[0], 0), t), ()

    built = harness.program_for([np.ones(1, "f4")])
    total = built.add("start", lambda *_: ((), jnp.float32(0)))
    built.add("play", turn, built.arguments, total, is_hot=True)
    assert (built.stages["play"].body.hopeful is not None) == is_counted


def test_no_later_stage_reads_what_a_failed_hope_has_left(fallbacks):
    """Without its guard the first total is infinite, and halving that would never end."""

    def turn(fixed, totals, _, t):
        guarded = jnp.where(jnp.isfinite(fixed[0]), fixed[0], 4)
        return (totals[0] + guarded, totals[1] + fixed[0]), ()

    def report(fixed, carried, total, t):
        return (), lax.while_loop(lambda x: x > 1, lambda x: x / 2, total)

    def calls(plan):
        return np.concatenate([plan.opening("start"), plan.calls("play"), plan.calls("report")])

    built = harness.program_for(given := [np.float32([np.inf])])
    totals = built.add("start", lambda *_: ((), (jnp.float32(2), jnp.float32(0))))
    built.add("play", turn, built.arguments, totals, is_hot=True)
    built.results = built.add("report", report, rows=totals[0])
    assert harness.launched(built, given, [harness.SHARED], calls, turns=1) == 0.75
    assert len(fallbacks) == 1


RATES = ol.grid(np.geomspace(0.01, 30, 20))


@pytest.mark.parametrize(
    "learner",
    [
        ol.Hedge(RATES),
        ol.FixedShare(RATES, 0.01),
        ol.GradientTrick(ol.Hedge(RATES), ol.losses.LogWealth()),
    ],
    ids=["Hedge", "FixedShare", "GradientTrick"],
)
@pytest.mark.filterwarnings("ignore:.* are masked")
def test_a_sweep_drops_its_guards_until_a_loss_is_infinite(learner, fallbacks, monkeypatch):
    finite = np.random.default_rng(0).random((3, 700, 4), np.float32) + 0.5
    infinite = finite.copy()
    infinite[1, 500, 2] = np.inf

    def played(tables):
        options = {"comparator": ol.comparators.Surrogate(), "checkpoints": 7, "on_nan": "mask"}
        study = ol.sweep(learner, tables, **options)
        return [study[x].values for x in ("loss", "regret", "bound", "regret_curve")]

    hopeful = [played(finite)]
    assert not fallbacks
    hopeful += [played(infinite)]
    assert fallbacks
    monkeypatch.setattr(costs, "WORK_TO_HOPE", np.inf)
    for found, tables in zip(hopeful, (finite, infinite), strict=True):
        chex.assert_trees_all_equal(found, played(tables))


@pytest.mark.parametrize("shares", [[0.0], [0.1, 0.2, 0.0]])
def test_fixed_share_with_no_share_is_hedge_though_it_was_not_hoped_for(shares, fallbacks):
    """The first expert's weight underflows, and it then wins."""
    table = np.repeat(np.eye(2, dtype=np.float32), [200, 500], 0)
    learner = ol.FixedShare(RATES, ol.grid(shares) if shares[1:] else 0.0)
    losses = ol.sweep(learner, table)["loss"].values.reshape(20, -1)[:, -1]
    assert fallbacks
    chex.assert_trees_all_close(losses, ol.sweep(ol.Hedge(RATES), table)["loss"].values, rtol=1e-5)


def test_a_run_goes_on_with_its_guards_after_an_infinite_loss(fallbacks, monkeypatch):
    monkeypatch.setattr("olearn_jax._engine.loops._BLOCKS_IN_A_CALL", 1)
    table = np.random.default_rng(0).random((600, 4), np.float32)
    table[300, 1] = np.inf
    hopeful = ol.run(ol.Hedge(0.3), table, record="weights")
    assert len(fallbacks) == 1
    monkeypatch.setattr(costs, "WORK_TO_HOPE", np.inf)
    chex.assert_trees_all_equal(hopeful, ol.run(ol.Hedge(0.3), table, record="weights"))
