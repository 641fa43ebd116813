"""Both engines on a GPU. Without a card, it is simulated, and the PTX is only assembled."""

import contextlib
import functools
import pathlib
import re
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import olearn_jax as ol
from olearn_jax._core import machine
from olearn_jax._engine import devices, loops
from olearn_jax._forecasts import steps
from olearn_jax._kernel import cuda, passes, ptx
from olearn_jax._kernel.memory import Position
from olearn_jax._sweep.players import gpu_tiles, tile_sizes, tiles, xla_tiles
from olearn_jax._sweep.players.tile_sizes import RunBytes, Tile
from olearn_jax.adversaries import Bernoulli, ChargeHeaviest, Table
from olearn_jax.comparators import Surrogate
from tests import catalogue
from tests.catalogue import ADVERSARIES, LEARNERS, MAIN
from tests.kernel.test_maths import FUNCTIONS, arguments, errors
from tests.kernel.test_rules import edges
from tests.sampling import sampled
from tests.test_engines import HEDGES, TABLES, Perturbed, Plain, Spectral

ROOT = pathlib.Path(__file__).parents[1]
TOLERANCES = {"float32": 2e-4, "float64": 1e-9}
# Each has what no learner's own case has: these reach the other paths of a launch.
GAMES = {
    "rates and tables": ((HEDGES, TABLES), {"checkpoints": [1, 2, 128, 129, 300]}),
    "a reacting adversary": (
        (HEDGES, ChargeHeaviest(3)),
        {"rounds": 300, "checkpoints": [1, 300], "record": ("weights", "expert_regret")},
    ),
    "a key in the state": ((Perturbed(ol.grid([0.1, 1])), TABLES[0]), {"seeds": 70}),
    "too many experts to unroll": ((ol.AdaHedge(), Bernoulli(100)), {"rounds": 200, "seeds": 3}),
    "a moving comparator": (
        (ol.FixedShare(ol.grid([1, 2]), 0.1), TABLES[:2]),
        {"comparator": ol.comparators.BestSequence(3)},
    ),
}


def on_cpu(*game, **options):
    with jax.default_device("cpu"):
        return ol.sweep(*game, **options)


def assert_as_on_cpu(game, options, engines, placed=contextlib.nullcontext, tolerance=None):
    expected = on_cpu(*game, **options)
    tolerance = tolerance or TOLERANCES[expected["loss"].dtype.name]
    for engine in engines:
        with placed():
            study = ol.sweep(*game, engine=engine, **options)
        assert (study.attrs["engine"], study.attrs["platform"]) == (engine, "gpu")
        xr.testing.assert_allclose(study, expected, rtol=tolerance, atol=tolerance)


def learners_game(expression, dtype):
    options = {"seeds": 3, "checkpoints": 4, "record": "actions", "dtype": dtype}
    options["comparator"] = Surrogate()  # The solver runs on the host.
    return catalogue.game(expression), options


@pytest.fixture(
    params=[
        pytest.param("real", marks=pytest.mark.gpu),
        pytest.param("simulated", marks=pytest.mark.slow),
    ]
)
def on_a_card(request):
    """Within this context, sweeps play on a real card or on the simulated one."""
    if request.param == "real":
        return contextlib.nullcontext
    return request.getfixturevalue("card").as_default


def fits_a_thread(expression, dtype):
    """These two need more than a thread's 16 KiB for their projections, so XLA plays them."""
    is_metagrad = expression == "MetaGrad(Ball(1), horizon=1e6)" and dtype == "float64"
    return not is_metagrad and not expression.startswith("GradientDescent(Polyhedron")


@pytest.mark.parametrize("expression", LEARNERS)
def test_a_thread_plays_a_learner_as_the_cpu_does(on_a_card, expression):
    for dtype in TOLERANCES:
        game, options = learners_game(expression, dtype)
        if fits_a_thread(expression, dtype):
            assert_as_on_cpu(game, options, ["kernel"], on_a_card)
            continue
        with on_a_card(), pytest.raises(NotImplementedError, match="room in a GPU's thread"):
            ol.sweep(*game, engine="kernel", **options)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "expression", [x for x in LEARNERS if x in MAIN or not fits_a_thread(x, "float64")]
)
def test_xla_on_a_card_plays_a_learner_as_the_cpu_does(expression):
    """XLA takes seconds to compile for a card, so it plays one precision."""
    assert_as_on_cpu(*learners_game(expression, "float64"), ["xla"])


@pytest.mark.parametrize("adversary", ADVERSARIES)
def test_a_thread_draws_as_the_cpu_does(on_a_card, adversary):
    game = catalogue.opposed(adversary)
    assert_as_on_cpu(
        game, {"rounds": 40, "seeds": 70, "comparator": Surrogate()}, ["kernel"], on_a_card
    )


class Unmoved(Plain):
    reads = ("features",)

    def predict(self, totals, context):
        return super().predict(totals)

    def update(self, totals, losses, context):
        return totals


def in_threads(function, *columns):
    """function(*row) for each row of some float32 columns, as a sweep's record."""
    rows = np.stack(columns, -1)
    tables = np.resize(rows, (128, -(-len(rows) // 128), len(columns)))
    game = Unmoved(), Table(np.zeros_like(tables[0]), features=ol.grid(tables))
    record = {"found": lambda round: function(*round.context.features)}
    return ol.sweep(*game, record=record, engine="kernel")["found"].values.ravel()[: len(rows)]


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "logistic", "erfc"])
def test_a_threads_estimates_err_by_a_few_units(on_a_card, name):
    """A card's 2^x may itself be wrong by two units."""
    exact, (largest, _), is_signed, (most, _) = FUNCTIONS[name]
    x = arguments(largest, is_signed, np.float32)
    with on_a_card(), np.errstate(all="ignore"):
        found = errors(in_threads(getattr(jax.lax, name), x), exact(x.astype(float)), np.float32)
    assert found.max() < most + 2 * (name in ("exp", "logistic", "erfc"))


def test_a_threads_quotient_is_exact_where_it_can_be(on_a_card):
    random, (x, y) = np.random.default_rng(0), np.meshgrid(edges("float32"), edges("float32"))
    quotients, divisors = random.integers(1, 4096, (2, 50_000)).astype(np.float32)
    x, y = np.append(quotients * divisors, x), np.append(divisors, y)
    with on_a_card(), np.errstate(all="ignore"):
        found, expected = in_threads(jnp.divide, x, y), x / y
    np.testing.assert_array_equal(found[: len(quotients)], quotients)
    np.testing.assert_allclose(found, expected, 2**-23, np.finfo(np.float32).tiny)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("where", ["host", "card"])
def test_large_tables_reach_a_card_whole(on_a_card, monkeypatch, where):
    tables = np.random.default_rng(0).random((7, 301, 5), np.float32)
    expected = on_cpu(HEDGES, tables)
    monkeypatch.setattr(cuda, "_LEAST_BYTES_IN_PIECES", 1000)
    with on_a_card():
        given = jnp.asarray(tables) if where == "card" else tables
        study = ol.sweep(HEDGES, given, engine="kernel")
    xr.testing.assert_allclose(study, expected, rtol=1e-4, atol=1e-4)


def test_tables_on_a_card_have_a_true_regret_and_a_folder(on_a_card, tmp_path):
    learner, tables = ol.GradientTrick(HEDGES, ol.losses.LogWealth()), np.float32(TABLES + 0.5)
    expected = on_cpu(learner, tables, checkpoints=3)
    for _ in range(2):
        with on_a_card():
            given = jnp.asarray(tables)
            study = ol.sweep(learner, given, checkpoints=3, folder=tmp_path, engine="kernel")
        xr.testing.assert_allclose(study, expected, rtol=2e-4, atol=2e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", GAMES)
def test_a_card_plays_a_sweep_as_the_cpu_does(name):
    assert_as_on_cpu(*GAMES[name], ["kernel", "xla"], tolerance=1e-4)


@pytest.mark.gpu
def test_code_that_the_driver_refuses_is_left_to_xla(monkeypatch):
    monkeypatch.setattr(cuda, "_cards", functools.cache(cuda.Card))
    monkeypatch.setattr(cuda, "ptx_of", lambda *given: ptx.ptx_of(*given) + "nonsense;")
    with jax.default_device(jax.devices()[0]):
        assert ol.sweep(HEDGES, TABLES).attrs["engine"] == "xla"
        with pytest.raises(NotImplementedError, match=r"(?s)CUDA_ERROR_INVALID_PTX.*nonsense"):
            ol.sweep(HEDGES, TABLES, engine="kernel")


@pytest.mark.parametrize("capability", ["7.0", "gfx90a", ""])
def test_an_old_card_or_another_makers_has_no_kernel(capability):
    with pytest.raises(NotImplementedError, match="a target for the device Other"):
        cuda.card(
            SimpleNamespace(local_hardware_id=0, compute_capability=capability, device_kind="Other")
        )


@pytest.mark.gpu
def test_small_work_leaves_a_card_unless_it_was_chosen():
    card, game = jax.devices()[0], (ol.Hedge(0.5), np.float32(TABLES[0]))
    assert ol.sweep(*game).attrs["platform"] == "cpu"
    assert ol.run(*game).loss.device.platform == "cpu"
    assert ol.run(game[0], jax.device_put(game[1], card)).loss.device == card
    assert ol.sweep(game[0], jax.device_put(np.float32(TABLES), card)).attrs["platform"] == "gpu"
    with jax.default_device(card):
        assert [ol.sweep(*game).attrs[x] for x in ("platform", "engine")] == ["gpu", "kernel"]
        assert ol.run(*game).loss.device == card


@pytest.mark.slow
@pytest.mark.parametrize("name", sampled(GAMES, 4))
def test_a_simulated_card_plays_a_sweep_in_slices_and_tiles(card, monkeypatch, name):
    monkeypatch.setattr(gpu_tiles, "_REPORT_BYTES", 1)
    monkeypatch.setattr(tile_sizes, "_CARD_RUNS", 4 if name == "rates and tables" else 64)
    monkeypatch.setattr(tile_sizes, "_MOST_SEGMENTS", 2)
    assert_as_on_cpu(*GAMES[name], ["kernel", "xla"], card.as_default, 1e-4)


@pytest.fixture
def assembled(card, monkeypatch, tmp_path):
    """The PTX of a sweep, and what ptxas says of it for the last of some cards."""
    finder = pytest.importorskip("cuda.pathfinder", reason="install the extra ptx")
    if (ptxas := finder.find_nvidia_binary_utility("ptxas")) is None:
        pytest.skip("ptxas is not here; install the extra ptx")

    class Compiled(Exception):
        pass

    def stop(plan, capability):
        raise Compiled(ptx.ptx_of(plan, capability))

    def assemble(game, options, cards=("sm_90",)):
        with card.as_default(), pytest.raises(Compiled) as compiled:
            ol.sweep(*game, engine="kernel", **options)
        (source := tmp_path / "kernel.ptx").write_text(text := compiled.value.args[0])
        command = [ptxas, "-v", source, "-o", tmp_path / "kernel.cubin"]
        said = [
            subprocess.run([*command, f"-arch={card}"], capture_output=True, text=True)
            for card in cards
        ]
        assert not any(x.returncode for x in said), said
        return text, said[-1].stderr

    monkeypatch.setattr(cuda, "ptx_of", stop)
    return assemble


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        (x, dtype)
        for dtype, step in (("float32", 1), ("float64", 8))
        for x in list(LEARNERS)[::step]
        if fits_a_thread(x, dtype)
    ],
)
def test_every_learners_ptx_assembles(assembled, expression, dtype):
    text, _ = assembled(*learners_game(expression, dtype))
    assert ".extern" not in text
    # ptxas may fuse a product and a sum that name no rounding, which would spoil compensated sums.
    assert not re.search(r"\b(add|sub|mul)(\.ftz)?\.f(32|64)\b", text)


@pytest.mark.slow
@pytest.mark.parametrize(
    "game",
    [
        (ol.AdaHedge(), Bernoulli(16)),
        (ol.GradientTrick(HEDGES, ol.losses.LogWealth()), np.ones((2, 9, 16), np.float32)),
    ],
)
def test_a_small_state_stays_in_registers(assembled, game):
    """Only the cap on registers moves anything to memory, and most of that outside the rounds."""
    text, said = assembled(game, {"rounds": 9, "seeds": 2})
    assert ".local" not in text and "Used 128 registers" in said
    assert not re.search(r"\b(div|rcp)\.rn", text)


@pytest.mark.slow
def test_the_oldest_card_has_code_of_its_own(assembled, monkeypatch):
    monkeypatch.setattr(cuda, "capability_of", lambda device: 7.5)
    assert ".NaN" not in assembled((HEDGES, TABLES), {"dtype": "float32"}, ["sm_75", "sm_80"])[0]


class Waves(Plain):
    def update(self, totals, losses):
        return totals + jnp.sin(losses) + jnp.arctan2(losses, 2) + losses % 0.3 + losses**1.7


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_functions_of_the_c_library_come_from_libdevice(assembled, dtype):
    assert ".extern" not in assembled((Waves(), TABLES[0]), {"dtype": dtype})[0]


def test_a_bad_index_is_caught_before_it_is_used(card, monkeypatch):
    def too_far(self, access, index):
        return [self.memory.added(x, Position.at(10**9)) for x in accessed(self, access, index)]

    class Reads(Plain):
        def update(self, totals, losses):
            return totals + losses[losses.argmax()]

    accessed = passes.PassWriter._accessed
    monkeypatch.setattr(passes.PassWriter, "_accessed", too_far)
    with card.as_default(), pytest.raises(AssertionError, match="index out of range"):
        ol.sweep(Reads(), TABLES[0], engine="kernel")


def test_a_row_beyond_a_table_is_caught_before_it_is_read(card, monkeypatch):
    def shortened(self, runs):
        given = arguments(self, runs)
        return given | {slot: given[slot][:, :-1] for slot in self.tables}

    arguments = gpu_tiles.GpuTiles._arguments
    monkeypatch.setattr(gpu_tiles.GpuTiles, "_arguments", shortened)
    with card.as_default(), pytest.raises(AssertionError, match="index out of range"):
        ol.sweep(HEDGES, TABLES, engine="kernel")


def test_what_a_card_cannot_hold_is_named(card):
    with card.as_default():
        with pytest.raises(NotImplementedError, match="room in a GPU's thread for over 16,384"):
            ol.sweep(HEDGES, Bernoulli(2000), rounds=9, engine="kernel")
        card.room = 100
        with pytest.raises(MemoryError, match="CUDA_ERROR_OUT_OF_MEMORY in cuMemAlloc"):
            ol.sweep(HEDGES, TABLES, engine="kernel")


def test_every_local_card_plays(card, monkeypatch):
    class Device:
        def __init__(self, ordinal):
            self.local_hardware_id = ordinal

    def in_step(*given):
        both_play.wait(60)
        yield from play(*given)

    expected, play, both_play = (
        ol.sweep(HEDGES, TABLES),
        gpu_tiles.GpuTiles.play,
        threading.Barrier(2),
    )
    monkeypatch.setattr(devices, "local", lambda: [Device(0), Device(1)])
    monkeypatch.setattr(gpu_tiles.GpuTiles, "play", in_step)
    monkeypatch.setattr(gpu_tiles.GpuTiles, "choose_tile", lambda *_: Tile(3, 3))
    with card.as_default():
        xr.testing.assert_allclose(ol.sweep(HEDGES, TABLES, engine="kernel"), expected, atol=1e-9)
    assert card.launches.keys() == {100, 101}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "experts", "seeds", "rounds", "where"),
    [
        (HEDGES, 3, 9, 9000, ("cpu", "kernel")),
        (HEDGES, 3, 400, 2, ("cpu", "kernel")),
        (HEDGES, 3, 400, 20, ("gpu", "kernel")),
        (HEDGES, 65, 20, 20, ("gpu", "xla")),
        (Spectral(), 3, 700, 2, ("gpu", "xla")),
    ],
    ids=["few runs", "a short game", "a large sweep", "long arrays", "no kernel"],
)
def test_auto_plays_where_a_sweep_ends_first(
    card, monkeypatch, learner, experts, seeds, rounds, where
):
    monkeypatch.setattr(machine, "cores", lambda: 1)
    monkeypatch.setattr(tiles, "_NUMBERS_IN_A_COMPILATION", 2**14)
    with card.as_default():
        study = ol.sweep(
            learner, Bernoulli(experts), rounds=rounds, seeds=seeds, comparator=Surrogate()
        )
    assert (study.attrs["platform"], study.attrs["engine"]) == where


@pytest.mark.slow
def test_one_small_game_is_played_on_the_cpu(card, monkeypatch):
    def spy(name, module):
        def call(*given, **more):
            platforms.append(devices.platform())
            return function(*given, **more)

        function = getattr(module, name)
        monkeypatch.setattr(module, name, call)

    platforms = []
    spy("play", loops)
    spy("start", steps)
    with card.as_default():
        ol.run(ol.Hedge(0.5), TABLES[0])
        ol.combine(TABLES[0], TABLES[1, :, 0])
        ol.run(ol.Hedge(0.5), jax.device_put(TABLES[0, :2], jax.devices("cpu")[0]))
        ol.run(ol.Hedge(0.5), np.zeros((1, 2**15)))
    assert platforms == ["cpu", "cpu", "gpu", "gpu"] and not card.launches


@pytest.mark.slow
def test_tables_that_were_put_on_a_device_stay_there(card):
    tables = jax.device_put(np.float32(TABLES), jax.devices("cpu")[0])
    with card.as_default():
        assert ol.sweep(HEDGES, tables).attrs["platform"] == "gpu"


def test_xla_has_only_loops_of_fixed_length_on_a_card(card, monkeypatch):
    def spy(function, *given, **static):
        traced.append(trace(function, *given, **static))
        return traced[-1]

    traced, trace = [], xla_tiles.trace
    monkeypatch.setattr(xla_tiles, "trace", spy)
    with card.as_default():
        ol.sweep(HEDGES, TABLES, checkpoints=[7, 300], engine="xla")
    assert "scan[" in (text := str(traced[-1].jaxpr))
    assert "while[" not in text and "cond[" not in text


@pytest.mark.parametrize(
    ("held", "tile"),
    [
        (RunBytes(400, 4, 0, 40), Tile(256, 1000)),
        (RunBytes(400, 4, 0, 2**20), Tile(256, 1)),
        (RunBytes(400, 4, 2**26, 40), Tile(256, 5)),
    ],
    ids=["runs", "reports", "tables"],
)
def test_a_cards_tile_counts_its_runs_its_reports_and_its_tables(held, tile):
    assert tile_sizes.for_gpu_kernel(Tile(256, 10_000), held, 1) == tile


@pytest.mark.slow
def test_nvidias_bindings_pass_on_what_the_driver_expects():
    pytest.importorskip("cuda.bindings", reason="install the extra ptx")
    if shutil.which("cc") is None or jax.default_backend() == "gpu":
        pytest.skip("a stand-in for the driver needs a C compiler, and no real driver")
    subprocess.run([sys.executable, "-m", "tests.simulated_library"], cwd=ROOT, check=True)


@pytest.mark.slow
def test_the_command_that_checks_a_card_can_be_rehearsed():
    command = [sys.executable, "-m", "benchmarks.gpu", "--rehearse"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    assert "x CPU kernel" in done.stdout and "AdaHedge" in done.stdout
