"""The kernel and XLA behind `sweep` and `run`: the choice, their agreement, and their caches."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._core import tracing
from olearn_jax._engine import loops
from olearn_jax._kernel import costs, cpu, elementwise, kernel
from olearn_jax._kernel.memory import Lanes
from olearn_jax._sweep.players import arrangements, kernel_tiles
from olearn_jax.adversaries import Bernoulli, ChargeHeaviest, Table
from tests.sampling import sampled

TABLES = np.random.default_rng(0).random((5, 300, 3))
HEDGES = ol.Hedge(ol.grid([0.1, 0.5, 2.0]))
BOTH = "kernel", "xla"


def assert_engines_agree(*game, tolerance=1e-9, **options):
    studies = [ol.sweep(*game, engine=engine, **options) for engine in BOTH]
    assert tuple(study.attrs["engine"] for study in studies) == BOTH
    xr.testing.assert_allclose(*studies, rtol=tolerance, atol=tolerance)


@pytest.fixture
def kernel_calls(monkeypatch):
    found, drive = [], cpu.drive
    monkeypatch.setattr(cpu, "drive", lambda *given: found.append(1) or drive(*given))
    return found


def test_auto_takes_xla_only_where_the_kernel_lacks_something():
    learners = {"descent": ol.AdaGrad(ol.sets.Ball(1.0)), "spectral": Spectral()}
    assert ol.sweep(learners["descent"], TABLES[0, :9]).attrs["engine"] == "kernel"
    assert ol.sweep(Spectral(), TABLES[0, :9]).attrs["engine"] == "xla"
    assert ol.sweep(learners, TABLES[0, :9]).attrs["engine"] == "mixed"
    with pytest.raises(NotImplementedError, match=r"lacks the operation eigh.*Spectral"):
        ol.sweep(learners, TABLES[0, :9], engine="kernel")
    with pytest.raises(ValueError, match="unknown engine 'fast'; choose from auto, kernel, xla"):
        ol.sweep(HEDGES, TABLES, engine="fast")


class Plain(ol.Learner):
    eta: float = 0.5

    def init(self, size, key=None):
        return jnp.zeros(size)

    def predict(self, totals):
        return jax.nn.softmax(-self.eta * totals)

    def update(self, totals, losses):
        return totals + losses


class Spectral(Plain):
    def update(self, totals, losses):
        return totals + jnp.linalg.eigvalsh(jnp.diag(losses))


class Multiplies(Plain):
    def update(self, totals, losses):
        square = jnp.resize(losses, (390, 390))
        return totals + (square @ square)[0, :3] / 390


class Counts(ol.adversaries.Adversary):
    def draw(self, t, key):
        return jax.random.poisson(key, 2.0, (3,)).astype(float)


class Successes(ol.adversaries.Adversary):
    def draw(self, t, key):
        return jax.random.binomial(key, 5, 0.3, (3,))


@pytest.mark.slow
@pytest.mark.parametrize(
    "game",
    [(Multiplies(), TABLES[0, :9]), (Plain(), Counts()), (Plain(), Successes())],
    ids=["large product", "poisson", "binomial"],
)
def test_auto_avoids_what_xla_does_better(game):
    auto, forced = (ol.sweep(*game, rounds=9, engine=engine) for engine in ("auto", "kernel"))
    assert (auto.attrs["engine"], forced.attrs["engine"]) == ("xla", "kernel")
    xr.testing.assert_allclose(auto, forced, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "shares", "lanes"),
    [(3, False, (1, 1)), (19, True, (1, 1)), (150, True, (8, 1))],
    ids=["runs in lanes", "settings in lanes", "several vectors"],
)
def test_a_large_sweep_shares_work_among_its_settings(monkeypatch, settings, shares, lanes):
    def spy(*given):
        chosen.append(choose(*given))
        return chosen[-1]

    chosen, choose, width = [], arrangements.arranged, cpu.host().lanes(np.dtype(float))
    monkeypatch.setattr(kernel_tiles, "arranged", spy)
    monkeypatch.setattr(costs, "MARGIN", 100)
    monkeypatch.setattr(costs, "WORK_TO_FIT", 1)
    monkeypatch.setattr(costs, "WORK_TO_SHARE", 1)
    settings = settings if settings != 19 else width + 3
    rates = ol.grid(np.geomspace(0.01, 9, settings))
    learner = ol.GradientTrick(ol.FixedShare(rates, 0.01), ol.losses.LogWealth())
    assert_engines_agree(learner, TABLES + 0.5, checkpoints=[1, 130, 300], record="weights")
    assert chosen == [(shares, Lanes(*(width * np.array(lanes))))]


@pytest.mark.slow
@pytest.mark.parametrize(("experts", "lanes"), [(20, (256, 16)), (100, (16, 16)), (200, (8, 8))])
def test_a_large_sweep_of_large_states_takes_fewer_lanes(monkeypatch, experts, lanes):
    monkeypatch.setattr(costs, "WORK_TO_SHARE", 1)
    monkeypatch.setattr(costs, "WORK_TO_FIT", 1)
    assert arrangements.within_cache(Lanes(256, 32), 8 * experts) == lanes
    learner = ol.FixedShare(ol.grid(np.geomspace(0.01, 9, 70)), 0.01)
    assert_engines_agree(learner, Bernoulli(experts), rounds=20, seeds=2, dtype=float)


@pytest.mark.parametrize("limit", ["_BLOCKS_IN_A_SLICE", "_REPORT_BYTES"])
def test_slices_of_a_long_game_change_no_bit(monkeypatch, kernel_calls, limit):
    def play():
        options = {"checkpoints": [1, 2, 128, 129, 700], "record": "actions"}
        return ol.sweep(HEDGES, ChargeHeaviest(3), rounds=701, seeds=40, **options)

    whole, at_once = play(), len(kernel_calls)
    monkeypatch.setattr(kernel_tiles, limit, 2)
    xr.testing.assert_identical(play(), whole)
    assert len(kernel_calls) > 5 * at_once


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-5)])
def test_many_experts_are_totalled_across_short_blocks(monkeypatch, dtype, tolerance):
    """With 3000 experts a block has 4 or 8 rounds, and 128 are summed together."""

    def play():
        options = {"checkpoints": [3, 125, 131, 260], "dtype": dtype, "engine": "kernel"}
        return ol.sweep(ol.Hedge(0.5), table, **options).squeeze()

    table = np.random.default_rng(0).random((260, 3000))
    totals, whole = table.cumsum(0), play()
    weights = np.exp(-0.5 * (totals - table))
    regrets = np.cumsum((weights * table).sum(1) / weights.sum(1)) - totals.min(1)
    assert_allclose(whole["regret_curve"], regrets[[2, 124, 130, 259]], tolerance)
    monkeypatch.setattr(kernel_tiles, "_BLOCKS_IN_A_SLICE", 2)
    xr.testing.assert_identical(play(), whole)


def test_a_long_run_in_slices_equals_the_scan(monkeypatch, x64):
    monkeypatch.setattr(loops, "_BLOCKS_IN_A_CALL", 2)
    play = jax.tree_util.Partial(ol.run, record=("actions", "regret"), rounds=290)
    first, traced = play(ol.AdaHedge(), TABLES[0]), jax.jit(play)(ol.AdaHedge(), TABLES[0])
    chex.assert_trees_all_close(first, traced, rtol=1e-9, atol=1e-12)
    later = play(ol.AdaHedge(), TABLES[1], start=traced)
    expected = jax.jit(play)(ol.AdaHedge(), TABLES[1], start=first)
    chex.assert_trees_all_close(later, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "table",
    [TABLES[:, ::-2], np.asfortranarray(TABLES), TABLES > 0.5, jnp.asarray(TABLES)],
    ids=["strided", "by column", "boolean", "on the device"],
)
def test_tables_are_read_however_they_lie(table):
    plain = np.array(table, np.float32, order="C")
    xr.testing.assert_identical(*(ol.sweep(HEDGES, x, dtype="float32") for x in (table, plain)))
    assert ol.run(ol.Hedge(0.5), table[1]).loss == ol.run(ol.Hedge(0.5), plain[1]).loss


class Perturbed(Plain):
    """Its state has a key, a flag, a whole number and an empty array."""

    def init(self, size, key=None):
        return {"totals": jnp.zeros(size), "key": key, "rest": (True, 0, jnp.zeros((0, size)))}

    def predict(self, state):
        noise = jax.random.gumbel(state["key"], state["totals"].shape, np.float32)
        return jax.nn.one_hot(jnp.argsort(self.eta * state["totals"] - noise)[0], len(noise))

    def update(self, state, losses):
        flag, count, empty = state["rest"]
        rest = ~flag, count + 1, empty + losses
        return {
            "totals": state["totals"] + losses,
            "key": jax.random.split(state["key"])[0],
            "rest": rest,
        }


@pytest.mark.slow
def test_a_users_learner_with_a_key(kernel_calls):
    assert_engines_agree(Perturbed(ol.grid([0.1, 1])), TABLES[0, :30], seeds=20)
    kernel_calls.clear()
    half = ol.run(Perturbed(), TABLES[0, :15], seed=jax.random.key(4))
    rest, whole = (
        ol.run(Perturbed(), TABLES[0, 15:30], start=half),
        jax.jit(ol.run)(Perturbed(), TABLES[0, :30], seed=jax.random.key(4)),
    )
    assert kernel_calls
    assert rest.state["key"] == whole.state["key"]
    assert_allclose(rest.loss, whole.loss, 1e-6)


def test_a_results_leaves_are_jax_arrays():
    leaves = jax.tree.leaves(ol.run(ol.Hedge(0.5), np.float32(TABLES[0]), record="weights"))
    assert all(isinstance(leaf, jax.Array) for leaf in leaves)


@pytest.mark.parametrize("play", [ol.run, ol.sweep])
def test_a_state_that_changes_its_dtype_is_named(play):
    class Slipped(Plain):
        def init(self, size, key=None):
            return {"totals": jnp.zeros(size), "sum": 0}

        def predict(self, state):
            return super().predict(state["totals"])

        def update(self, state, losses):
            return {"totals": state["totals"] + losses, "sum": state["sum"] + losses[0]}

    with pytest.raises(TypeError, match=r"changes state\['sum'\] from int32\[\] to float32\[\]$"):
        play(Slipped(), TABLES[0].astype(np.float32))


@pytest.mark.slow
def test_run_is_a_scan_under_every_transformation(kernel_calls):
    def loss(eta):
        return ol.run(ol.Hedge(lambda t: eta), TABLES[0, :9]).loss

    assert "scan" in str(jax.make_jaxpr(lambda: ol.run(ol.Hedge(0.5), TABLES[0]).loss)())
    mapped, slope = jax.vmap(loss)(jnp.array([0.49, 0.51])), jax.grad(loss)(0.5)
    with jax.disable_jit():
        stepped = ol.run(ol.Hedge(0.49), TABLES[0, :9]).loss
    assert not kernel_calls
    assert_allclose([*mapped, stepped], [loss(0.49), loss(0.51), loss(0.49)], 1e-6)
    assert_allclose(slope, (mapped[1] - mapped[0]) / 0.02, 1e-2)
    assert kernel_calls


def test_other_numbers_compile_nothing(compilations):
    ol.sweep(ol.BOA(ol.grid([0.1, 0.2])), Bernoulli(11), rounds=50, seeds=3, checkpoints=2)
    ol.sweep(ol.BOA(ol.grid([0.1, 0.2])), TABLES)
    ol.run(ol.BOA(), TABLES[0], record="regret")
    assert "kernel" in compilations
    compilations.clear()
    learner = ol.BOA(ol.grid(np.linspace(0.1, 0.5, 70)))
    ol.sweep(learner, Bernoulli(11, 0.3), rounds=999, seeds=40, checkpoints=17)
    ol.sweep(learner, Bernoulli(11), rounds=1, seeds=1)
    ol.sweep(learner, TABLES[:2, :77], checkpoints=5)
    ol.run(ol.BOA(), TABLES[1, :77], record="regret", seed=3)
    assert not compilations


def test_one_kernel_plays_all_adversaries_of_one_shape(monkeypatch):
    ol.sweep(ol.AdaHedge(), Bernoulli(13), rounds=9, seeds=2)
    written, source = [], kernel.Body.source
    monkeypatch.setattr(kernel.Body, "source", lambda *x: written.append(x[0]) or source(*x))
    ol.sweep(ol.AdaHedge(), ol.adversaries.Switching(13), rounds=9, seeds=2)
    assert [len(body.nodes.carried) for body in written] == [0]


SCALE, OFFSETS = 1.0, np.zeros(3)


class Edited(Plain):
    def update(self, totals, losses):
        return totals + SCALE * losses + OFFSETS


def forecast_loss(forecast, outcome):
    return SCALE * (forecast - outcome) ** 2


ADVISED = Table(TABLES[1, :9, 0], advice=TABLES[0, :9])
SEEDS = np.arange(2)
WAYS = {
    "run": lambda *game: ol.run(*game).loss.item(),
    "mapped run": lambda *game: jax.vmap(lambda s: ol.run(*game, seed=s).loss)(SEEDS)[0].item(),
    "kernel": lambda *game: ol.sweep(*game, engine="kernel")["loss"].item(),
    "xla": lambda *game: ol.sweep(*game, engine="xla")["loss"].item(),
}


@pytest.mark.parametrize("way", sampled(WAYS, 2))
def test_an_edited_global_is_never_stale(monkeypatch, way):
    play, table, learner = WAYS[way], TABLES[0, :9].astype(np.float32), ol.Specialists(Edited())
    judged = ol.Convex(ol.Hedge(0.0), forecast_loss)
    before, paid = play(learner, table), play(judged, ADVISED)
    monkeypatch.setitem(globals(), "SCALE", 4.0)
    assert play(learner, table) == pytest.approx(play(ol.Hedge(2.0), table), 1e-5)
    assert play(judged, ADVISED) == pytest.approx(4 * paid, 1e-5)
    monkeypatch.setitem(globals(), "SCALE", 0.0)
    OFFSETS[1:] = 1e3
    try:
        assert play(learner, table) == pytest.approx(table[0].mean() + table[1:, 0].sum(), 1e-5)
    finally:
        OFFSETS[1:] = 0
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    assert play(learner, table) == before
    with jax.enable_x64(True):
        assert play(learner, table) == pytest.approx(before, 1e-5)


def scaled(losses):
    return SCALE * losses


HELPERS = {
    "cond": lambda totals, x: jax.lax.cond(x[0] >= 0, scaled, jnp.abs, x),
    "cond on the state": lambda totals, x: jax.lax.cond(totals[0] >= 0, scaled, jnp.abs, x),
    "mapped switch": jax.vmap(lambda total, x: jax.lax.switch(1 * (x >= 0), [jnp.abs, scaled], x)),
    "piecewise": lambda totals, x: jnp.piecewise(x, [x >= 0], [scaled, jnp.abs]),
    "piecewise on a number": lambda totals, x: x * jnp.piecewise(1.0, [True], [scaled]),
    "closure": lambda totals, x: jax.closure_convert(scaled, x)[0](x),
    "jit": jax.jit(lambda totals, x: scaled(x)),
}


@pytest.mark.slow
@pytest.mark.oldest
@pytest.mark.parametrize("way", ["run", "xla"])
@pytest.mark.parametrize("helper", HELPERS)
def test_a_helper_that_jax_has_traced_before_is_not_stale(monkeypatch, compilations, helper, way):
    class Helped(Plain):
        def update(self, totals, losses):
            return totals + HELPERS[helper](totals, losses)

    play, table = WAYS[way], TABLES[0, :9]
    before = play(Helped(), table)
    compilations.clear()
    assert (play(Helped(), table), compilations) == (before, [])
    monkeypatch.setitem(globals(), "SCALE", 4.0)
    assert play(Helped(), table) == pytest.approx(play(ol.Hedge(2.0), table), 1e-5)


@pytest.mark.slow
def test_an_edited_derivative_is_never_stale(monkeypatch):
    @jax.custom_jvp
    def rate(eta):
        return eta

    rate.defjvp(lambda primals, tangents: (primals[0], SCALE * tangents[0]))

    class Scaled(Plain):
        def predict(self, totals):
            return jax.nn.softmax(-rate(self.eta) * totals)

    slope = jax.grad(lambda eta: ol.run(Scaled(eta), TABLES[0, :9]).loss)
    before = slope(0.5).item()
    monkeypatch.setitem(globals(), "SCALE", 4.0)
    assert slope(0.5).item() == pytest.approx(4 * before, 1e-5)


@pytest.mark.parametrize("way", sampled(WAYS, 2))
@pytest.mark.parametrize(
    "build",
    [
        lambda rate: ol.Hedge(optax.linear_schedule(rate, 0.1, 5)),
        lambda rate: ol.FromOptax(ol.sets.Ball(1.0), optax.sgd(rate)),
    ],
    ids=["schedule", "optimiser"],
)
def test_a_function_that_is_built_afresh_compiles_once(compilations, build, way):
    first = WAYS[way](build(0.7), TABLES[0, :9])
    compilations.clear()
    assert WAYS[way](build(0.7), TABLES[0, :9]) == first
    assert not compilations
    assert WAYS[way](build(0.2), TABLES[0, :9]) != first


def test_check_learner_notices_a_broken_kernel(monkeypatch):
    monkeypatch.setattr(kernel, "_bodies", tracing.Cache(8))
    monkeypatch.setitem(elementwise.RULES, "exp", lambda x: 1 + x / (1 - x))
    with pytest.raises(AssertionError, match="sweep on kernel and vmap"):
        ol.check_learner(Plain())


@pytest.mark.slow
def test_check_learner_notices_mixed_lanes(monkeypatch):
    def swapped(count, together, lanes):
        runs, is_run = groups(count, together, lanes)
        return np.where(np.arange(lanes) == lanes - 1, runs[:, :1] + 1, runs) % count, is_run

    groups = kernel_tiles._groups
    monkeypatch.setattr(kernel_tiles, "_groups", swapped)
    with pytest.raises(AssertionError, match="sweep on kernel"):
        ol.check_learner(ol.Hedge(0.5))


def test_xla_plays_where_no_code_can_be_loaded(monkeypatch):
    """As on Windows, for which llvmlite has no JITLink."""

    def refuse():
        raise RuntimeError("JITLink is currently unsupported on Windows")

    monkeypatch.setattr(cpu, "_linker", refuse)
    monkeypatch.setattr(cpu, "driver", cpu.driver.__wrapped__)
    table = np.random.default_rng(0).random((20, 37), np.float32)  # No other test has this shape.
    study = ol.sweep(ol.FollowTheLeader(), table)
    assert study.attrs["engine"] == "xla"
    assert ol.run(ol.FollowTheLeader(), table).loss == pytest.approx(study["loss"].item())
    with pytest.raises(NotImplementedError, match="a way to load code on this system"):
        ol.sweep(ol.FollowTheLeader(), table, engine="kernel")
