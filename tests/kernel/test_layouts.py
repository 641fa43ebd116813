"""The ways in which a sweep's runs lie in the vectors, and the choice among them."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax import lax
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.schedule import Pass
from olearn_jax._sweep.players import kernel_tiles, tile_sizes
from olearn_jax._sweep.players.arrangements import ALONE, Arrangement, arranged
from tests.kernel import harness

RANDOM = np.random.default_rng(0)
TABLES = RANDOM.random((2, 300, 300), np.float32)
RATES = np.geomspace(0.05, 2, 7)
IN_TURN, IN_LANES = Arrangement(True, Lanes(3, 1)), Arrangement(False, Lanes(16, 16))


def force(monkeypatch, arrangement):
    monkeypatch.setattr(kernel_tiles, "arranged", lambda *_: arrangement)


def hedges(rates=RATES, **options):
    learner = ol.Hedge(ol.grid(rates, name="eta"))
    return ol.sweep(learner, TABLES, checkpoints=[1, 130, 300], engine="kernel", **options)


def assert_hedges_regrets(study):
    totals = TABLES.cumsum(1, float)
    weights = np.exp(-RATES[:, None, None, None] * (totals - TABLES))
    regrets = ((weights * TABLES).sum(-1) / weights.sum(-1)).sum(-1) - totals[:, -1].min(-1)
    assert_allclose(study["regret"].squeeze().transpose("eta", ...), regrets, 1e-5)


@pytest.mark.parametrize("arrangement", [ALONE, IN_TURN], ids=["alone", "in turn"])
def test_neither_tiles_nor_cores_change_a_bit(monkeypatch, arrangement):
    force(monkeypatch, arrangement)
    assert_hedges_regrets(study := hedges(record="weights"))
    monkeypatch.setattr("olearn_jax._core.machine.cores", lambda: 5)
    monkeypatch.setattr(tile_sizes, "_MOST_WORK", 1)
    xr.testing.assert_identical(hedges(record="weights"), study)


def test_the_number_of_lanes_changes_no_bit(monkeypatch):
    force(monkeypatch, IN_LANES)
    assert_hedges_regrets(study := hedges())
    force(monkeypatch, Arrangement(False, Lanes(8, 8)))
    xr.testing.assert_identical(hedges(), study)


@pytest.mark.parametrize(("first", "second"), [(IN_TURN, IN_LANES), (IN_LANES, IN_TURN)])
def test_a_folder_goes_on_in_another_layout(monkeypatch, tmp_path, first, second):
    def one_slice(self, *given):
        yield next(slices_of(self, *given))
        raise InterruptedError

    slices_of = kernel_tiles.KernelTiles.play
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        force(patch, first)
        patch.setattr(kernel_tiles, "_BLOCKS_IN_A_SLICE", 2)
        patch.setattr("olearn_jax._sweep.workers.threads._SECONDS_BETWEEN_SAVES", -1)
        patch.setattr(kernel_tiles.KernelTiles, "play", one_slice)
        hedges(RATES[:5], folder=tmp_path)
    assert list(tmp_path.glob("tile-*"))
    force(monkeypatch, second)
    hedges(RATES[:5], folder=tmp_path)
    force(monkeypatch, first)
    assert_hedges_regrets(hedges(folder=tmp_path, extend=True))


@pytest.mark.parametrize(
    ("experts", "rates", "is_in_lanes"), [(4, 256, True), (300, 2, False), (5000, 8, False)]
)
def test_few_runs_or_long_arrays_have_the_vectors_along_them(
    monkeypatch, experts, rates, is_in_lanes
):
    def spy(demands, _):
        widths = [arranged(demands, cores).lanes.width for cores in (1, 2, 64)]
        assert [width > 1 for width in widths] == [is_in_lanes] * 3
        assert widths == sorted(widths, reverse=True)
        raise InterruptedError

    monkeypatch.setattr(kernel_tiles, "arranged", spy)
    learner = ol.FixedShare(ol.grid(np.geomspace(0.1, 1, rates)), 0.01)
    with pytest.raises(InterruptedError):
        ol.sweep(learner, ol.adversaries.Bernoulli(experts), rounds=10**5)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, n: lax.cond(n > 0, lambda: jnp.linalg.cholesky(a @ a.T)[0], lambda: a[0]),
        lambda a, n: lax.fori_loop(0, n, lambda _, x: (a @ a.T) @ x, a[0]),
    ],
    ids=["cond", "while"],
)
def test_a_branch_that_is_not_taken_passes_no_matrix(function):
    program = harness.program_for([np.zeros((1, 100, 100), np.float32), np.zeros(1, np.int32)])
    program.add("only", lambda _, __, row, turn: ((), function(*row)), rows=program.arguments)
    body = program.stages["only"].body
    steps = body.schedule([Layout.LANES] * 3).steps
    steps = [x for step in steps for x in getattr(step, "opening", [step])]
    assert {x.extent for x in steps if isinstance(x, Pass)} == {(), (100,)}
    assert not body.graph.has_slow_step


@pytest.mark.parametrize("shape", [(5, 3), (21, 37), (2, 9, 18)], ids=str)
@pytest.mark.parametrize("layout", [Layout.SHARED, Layout.APART], ids=["alone", "by turns"])
@pytest.mark.parametrize("is_reshaped", [False, True])
def test_a_matrix_whose_rows_end_within_a_vector_is_carried_whole(shape, layout, is_reshaped):
    def turn(fixed, carried, _, t):
        (x,), (a, total) = fixed, carried
        a = (a + (a @ x)[..., None] * x + a.sum(-2, keepdims=True)) % 5
        a = a.at[..., t, 1:].set(x[:-1])
        total += a.sum() + a.T[1].max() + (a.ravel()[7] if is_reshaped else 0)
        return (a, total), (a, total)

    def whole(x, *carried):
        return lax.scan(lambda now, t: turn((x,), now, (), t), carried, jnp.arange(4))[1]

    def calls(plan):
        halves = np.array([0, 2])
        return np.concatenate([plan.opening("start"), plan.calls("play", halves, 2, 0, halves)])

    given = [np.float32(RANDOM.integers(0, 5, (3, *x))) for x in (shape[-1:], shape, ())]
    program = harness.program_for(given)
    carry = program.add("start", lambda _, __, x, t: ((), x), rows=program.arguments[1:])
    program.results = program.add("play", turn, program.arguments[:1], carry, is_hot=True)
    found = harness.launched(program, given, [layout] * 3, calls, 4, vectors=2, width=1)
    harness.assert_same(found, harness.on_xla(whole)(*given))


def test_a_large_product_at_checkpoints_keeps_the_kernel():
    test = RANDOM.random((300, 260), np.float32)
    record = {
        "test": lambda round: ((test.T * round.action) @ test).sum(),
        "at": lambda x: x.action,
    }
    study = ol.sweep(ol.Hedge(0.5), TABLES[0, :9], checkpoints=2, record=record)
    assert study.attrs["engine"] == "kernel"
    expected = study["at"].squeeze().values @ test.sum(1, float) ** 2
    assert_allclose(study["test"].squeeze(), expected, 1e-5)


@pytest.mark.slow
def test_millions_of_experts_stay_on_the_kernel_if_they_fit(monkeypatch):
    table = RANDOM.random((2, 4_300_000), np.float32)
    study = ol.sweep(ol.Hedge(1.0), table)
    assert study.attrs["engine"] == "kernel"
    first, second = table.astype(float)
    assert_allclose(study["loss"], first.mean() + np.average(second, weights=np.exp(-first)), 1e-6)
    monkeypatch.setattr(kernel_tiles, "fits_in_memory", lambda *_: False)
    assert ol.sweep(ol.Hedge(1.0), table[:, :3]).attrs["engine"] == "xla"
