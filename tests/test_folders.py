"""Sweeps that are stopped, saved, resumed and extended."""

import contextlib
import errno
import importlib.metadata
import itertools
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import olearn_jax as ol
from olearn_jax._core import storage
from olearn_jax._sweep.players import slices
from olearn_jax._sweep.players.kernel_tiles import KernelTiles
from olearn_jax._sweep.players.runs import Runs
from olearn_jax._sweep.players.tile_sizes import Tile
from olearn_jax._sweep.players.tiles import Task
from olearn_jax._sweep.store import code_checks, folder, replaying, study_file
from olearn_jax._sweep.workers import progress, threads
from olearn_jax.adversaries import Bernoulli, ChargeHeaviest, Table
from tests.release import stored_0_1
from tests.sampling import sampled
from tests.test_engines import HEDGES, TABLES, Perturbed, Plain


def study(rounds=30, seeds=7, **options):
    return ol.sweep(
        ol.Hedge(ol.grid([0.1, 1, 3])), Bernoulli(3), rounds=rounds, seeds=seeds, **options
    )


@pytest.fixture
def played(monkeypatch):
    """For each run that a sweep takes up, the round at which it stands. Checks do not count."""

    def spy(task):
        found.extend((begun := runs(task)).done.flat)
        return begun

    def check(*given):
        count, agrees = len(found), play_again(*given)
        del found[count:]
        return agrees

    found, runs, play_again = [], Task.runs, replaying.play_again
    monkeypatch.setattr(Task, "runs", spy)
    monkeypatch.setattr(replaying, "play_again", check)
    return found


@contextlib.contextmanager
def stopped_after(monkeypatch, saves):
    """Slices are as short as can be, each is saved, and then comes Ctrl-C."""

    def save_and_stop(*given):
        save(*given)
        if count.append(1) or len(count) >= saves:
            raise KeyboardInterrupt

    count, save = [], folder.Folder.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(slices.Pace, "rounds", property(lambda _: 45, lambda *_: None), False)
        patch.setattr(threads, "_SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(folder.Folder, "save", save_and_stop)
        yield


LONG = {
    "reacting": (
        (HEDGES, ChargeHeaviest(3)),
        {"rounds": 2000, "seeds": 30, "checkpoints": [1, 130, 2000], "record": "weights"},
    ),
    "sampling": ((Perturbed(), Bernoulli(3)), {"rounds": 2000}),
}
PLACES = [("cpu", "kernel"), ("cpu", "xla"), ("gpu", "kernel"), ("gpu", "xla")]


def long_sweep(card, game, place, **more):
    with card.as_default() if place[0] == "gpu" else contextlib.nullcontext():
        return ol.sweep(*LONG[game][0], engine=place[1], **LONG[game][1], **more)


@pytest.mark.parametrize("game", sampled(LONG, 2))
@pytest.mark.parametrize("place", PLACES, ids="-".join)
def test_a_run_resumes_where_it_stopped_with_identical_results(
    monkeypatch, tmp_path, card, played, game, place
):
    monkeypatch.setattr("olearn_jax._sweep.players.tile_sizes._MOST_SEGMENTS", 3)
    unbroken = long_sweep(card, game, place)
    for saves in 3, 2:
        with stopped_after(monkeypatch, saves):
            long_sweep(card, game, place, folder=tmp_path)
    with pytest.raises(FileNotFoundError, match="not finished"):
        ol.load_study(tmp_path)
    played.clear()
    xr.testing.assert_identical(long_sweep(card, game, place, folder=tmp_path), unbroken)
    assert 0 < max(played) < 2000
    xr.testing.assert_equal(ol.load_study(tmp_path), unbroken)


@pytest.mark.parametrize("game", sampled(LONG, 2))
def test_each_device_goes_on_from_another_with_its_own_tiles(
    monkeypatch, tmp_path, card, played, game
):
    monkeypatch.setattr("olearn_jax._sweep.players.tile_sizes._MOST_SEGMENTS", 3)
    furthest = []
    for place in PLACES:
        with stopped_after(monkeypatch, 2):
            long_sweep(card, game, place, folder=tmp_path)
        furthest.append(sum(played))
        played.clear()
    resumed = long_sweep(card, game, PLACES[0], folder=tmp_path)
    assert furthest[0] == 0 < furthest[-1] < sum(played)
    xr.testing.assert_allclose(resumed, long_sweep(card, game, PLACES[0]), 1e-4, 1e-4)


def test_runs_that_were_last_totalled_at_different_rounds_resume_together(monkeypatch, tmp_path):
    """As after stops on two processors or engines. Only float32 counts a block's rounds."""

    def play(**more):
        options = {"rounds": 300, "seeds": 80, "dtype": "float32", "engine": "kernel"}
        return ol.sweep(ol.Hedge(0.5), Bernoulli(200), **options, **more)

    def play_three_runs_partly(self, runs, *given):
        *_, fetch_carry = itertools.islice(slices_of(self, runs, *given), 4)
        runs.done[:, 3:] = 0
        stops.append(runs.done[0, 0])
        yield fetch_carry

    slices_of, stops = KernelTiles.play, []
    monkeypatch.setattr("olearn_jax._core.machine.cores", lambda: 1)
    for is_eager in True, False:
        with monkeypatch.context() as patch, stopped_after(monkeypatch, 1):
            patch.setattr(KernelTiles, "play", play_three_runs_partly)
            if is_eager:
                patch.setattr("olearn_jax._sweep.players.kernel_tiles.LONGEST_BLOCK", 1)
            play(folder=tmp_path)
    assert stops[0] == stops[1] > 0
    xr.testing.assert_allclose(play(folder=tmp_path), play(), atol=1e-4)


def test_finished_tiles_survive_a_full_disk(monkeypatch, tmp_path, played):
    def fail_after_three_tiles(file):
        if len(list(tmp_path.glob("tile-*"))) >= 3:
            raise OSError(errno.ENOSPC, "No space left")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(KernelTiles, "choose_tile", lambda *_: Tile(1, 2))
        patch.setattr(os, "fsync", fail_after_three_tiles)
        study(folder=tmp_path)
    saved = sum(np.load(x)["run done"].size for x in tmp_path.glob("tile-*"))
    (leftover := tmp_path / ".tile-0-2-6.npz.0.partial").write_bytes(b"what a kill leaves")
    os.utime(leftover, (time.time() - 2 * 24 * 3600,) * 2)
    played.clear()
    resumed = study(folder=tmp_path)
    assert len(played) == 21 - saved and saved and not leftover.exists()
    xr.testing.assert_identical(resumed, study())


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["kernel", "xla"])
def test_ctrl_c_saves_a_long_run(tmp_path, engine):
    script = f"""
import signal, olearn_jax as ol
from olearn_jax._sweep.workers import progress
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
progress._SECONDS_BETWEEN_IN_A_LOG = 0.1
ol.sweep(ol.AdaHedge(), ol.adversaries.Bernoulli(10), rounds=2 * 10**9, folder={str(tmp_path)!r},
         engine={engine!r})
"""
    reached = [0]
    for _ in range(2):
        with subprocess.Popen(
            [sys.executable, "-c", script], stderr=subprocess.PIPE, text=True
        ) as child:
            try:
                lines = (x for x in child.stderr if x.startswith("Sweeping"))
                assert int(next(lines).split()[1].replace(",", "")) >= reached[-1]
                next(x for x in lines if "left" in x)
                child.send_signal(signal.SIGINT)
                assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
            finally:
                child.kill()
        (tile,) = tmp_path.glob("tile-*")
        reached.append(np.load(tile)["run done"].item())
    assert 0 < reached[1] < reached[2] < 2 * 10**9


@pytest.mark.parametrize("where", ["terminal", "notebook", "log"])
def test_progress_counts_rounds_and_gives_the_time_left(monkeypatch, capsys, where):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: where == "terminal", raising=False)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    line = progress.ProgressLine(10_000, saved=1000)
    for clock[0], rounds in (0.5, 100), (100.5, 1100):
        line.show(rounds)
    text = "Sweeping: 2,100 of 10,000 rounds (21%), about 13 min left"
    assert capsys.readouterr().err == (f"{text}\n" if where == "log" else f"\r{text}")


def rates(*values, **named):
    return ol.Hedge(ol.grid(values, **named))


SEEDED = {"rounds": 30, "seeds": 3}
GAPS = Bernoulli(3, ol.grid([0.1, 0.2]))
# A sweep, a larger one, and how many of its runs are new.
EXTENSIONS = {
    "seeds": ((HEDGES, GAPS, SEEDED), (HEDGES, GAPS, {"rounds": 30, "seeds": [7, 2, 1, 0]}), 6),
    "settings": ((rates(1, 3), GAPS, SEEDED), (rates(3, 2, 1), GAPS, SEEDED), 6),
    "a first axis": ((ol.Hedge(2), Bernoulli(3), {"rounds": 30}), (HEDGES, GAPS, SEEDED), 17),
    "a learner that renames an axis": (
        ({"a": HEDGES}, GAPS, SEEDED),
        ({"b": rates(5, 6), "a": HEDGES}, GAPS, SEEDED),
        12,
    ),
    "a first name": ((HEDGES, TABLES, {}), ({"b": ol.Hedge(9), "a": HEDGES}, TABLES, {}), 5),
    "tables": ((HEDGES, TABLES[:3], {}), (HEDGES, TABLES, {}), 6),
    "sizes": (
        (HEDGES, Bernoulli(ol.grid([3])), SEEDED),
        (HEDGES, Bernoulli(ol.grid([2, 3])), SEEDED),
        9,
    ),
    "many seeds": (
        (ol.Hedge(1), Bernoulli(3), {"rounds": 3, "seeds": 1500}),
        (ol.Hedge(1), Bernoulli(3), {"rounds": 3, "seeds": 1600}),
        100,
    ),
    "an axis on both sides": (
        (rates(0.1, name="x"), Bernoulli(3, ol.grid([0.1], name="x")), SEEDED),
        (rates(0.2, 0.1, name="x"), Bernoulli(3, ol.grid([0.2, 0.1], name="x")), SEEDED),
        3,
    ),
    "a user's learner": ((Plain(0.5), GAPS, SEEDED), (Plain(ol.grid([1, 0.5])), GAPS, SEEDED), 6),
}


@pytest.mark.parametrize("name", EXTENSIONS)
def test_an_extension_plays_only_what_is_new(tmp_path, played, name):
    (*small, few), (*large, many), count = EXTENSIONS[name]
    first = ol.sweep(*small, folder=tmp_path, **few)
    with pytest.raises(ValueError, match=r"different study.*give extend=True"):
        ol.sweep(*large, folder=tmp_path, **many)
    played.clear()
    extended = ol.sweep(*large, folder=tmp_path, extend=True, **many)
    assert len(played) == count
    xr.testing.assert_identical(ol.sweep(*large, folder=tmp_path, **many), extended)
    xr.testing.assert_identical(ol.sweep(*small, folder=tmp_path, **few), first)
    assert len(played) == count
    xr.testing.assert_equal(ol.load_study(tmp_path), extended)
    xr.testing.assert_allclose(extended, ol.sweep(*large, **many), atol=1e-5)


def test_an_unfinished_study_is_extended(monkeypatch, tmp_path, played):
    with stopped_after(monkeypatch, 2):
        study(2000, seeds=2, folder=tmp_path)
    played.clear()
    extended = study(2000, seeds=5, folder=tmp_path, extend=True)
    assert min(played) == 0 < max(played)
    xr.testing.assert_identical(extended, study(2000, seeds=5))


def test_a_released_study_is_extended(tmp_path, played):
    saved = shutil.copytree(stored_0_1.FOLDER / "finished-study", tmp_path / "study")
    learners = {"hedge": ol.Hedge(ol.grid([0.1, 0.3, 0.5, 2])), "squint": ol.Squint()}
    options = {"rounds": 30, "seeds": 7, "checkpoints": 3, "record": ("weights", "expert_regret")}
    before = ol.load_study(saved)
    extended = ol.sweep(learners, Bernoulli(3), folder=saved, extend=True, **options)
    assert len(played) == 7
    xr.testing.assert_equal(extended[list(before)].drop_sel(eta=0.3), before)
    xr.testing.assert_equal(stored_0_1.study(saved)[list(before)], before)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"rounds": 31}, "differs in the rounds"),
        ({"seeds": 6}, "lacks some of the seeds"),
        ({"checkpoints": 2}, "differs in the checkpoints"),
        ({"dtype": float}, "differs in the dtype"),
    ],
)
def test_an_extension_must_hold_the_whole_study(tmp_path, change, why):
    study(folder=tmp_path)
    with pytest.raises(ValueError, match=why):
        study(folder=tmp_path, extend=True, **change)
    with pytest.raises(ValueError, match="lacks the learner as it was"):
        ol.sweep(rates(0.1, 1, 4), Bernoulli(3), rounds=30, seeds=7, folder=tmp_path, extend=True)
    with pytest.raises(ValueError, match="say which with folder="):
        study(extend=True)


def with_dict(value):
    class Configured(Plain):
        config: dict = None

        def update(self, totals, losses):
            return totals + self.config["scale"] * losses

    return Configured(config={"scale": value}), TABLES[0, :30]


def with_integers(value):
    class Counting(Plain):
        def init(self, size, key=None):
            return jnp.zeros(size, int)

        def update(self, totals, losses):
            return totals + int(value) * (losses > 0.5)

    return Counting(), TABLES[0, :30]


def with_memory(value):
    class Remembering(Bernoulli):
        def first_memory(self):
            return jnp.zeros((), int)

        def react(self, outcome, weights, context, memory):
            return outcome.at[memory % 3].set(1), memory + int(value)

    return ol.Hedge(1), Remembering(3)


def with_closure(value):
    schedule = jnp.arange(40.0).at[20:].multiply(value) / 40
    return ol.Hedge(lambda t: schedule[jnp.asarray(t, int)]), TABLES[0, :30]


def with_callback(value):
    class Calling(Plain):
        def update(self, totals, losses):
            scaled = jax.pure_callback(
                lambda x: value * x, losses, losses, vmap_method="expand_dims"
            )
            return totals + scaled

    return Calling(), np.float32(TABLES[0, :30])


def with_labels(value):
    prior = pd.Series([0.8, 0.1, 0.1], ["a", "b", "c"][:: 1 if value == 1 else -1])
    return ol.Hedge(1, prior=prior), Table(pd.DataFrame(TABLES[0, :30], columns=["a", "b", "c"]))


def under_another_jax(monkeypatch):
    fingerprint = code_checks.fingerprint
    monkeypatch.setattr(folder, "library_digest", lambda: "with JAX 9")
    monkeypatch.setattr(code_checks, "fingerprint", lambda *x: (y := fingerprint(*x)) and y[::-1])


@pytest.mark.slow
@pytest.mark.parametrize("jax_changes", [False, True], ids=["same JAX", "other JAX"])
@pytest.mark.parametrize(
    "game", [with_dict, with_integers, with_memory, with_closure, with_callback, with_labels]
)
def test_a_folder_never_returns_another_studys_numbers(
    monkeypatch, tmp_path, played, game, jax_changes
):
    first = ol.sweep(*game(1.0), rounds=30, folder=tmp_path)
    if jax_changes:
        under_another_jax(monkeypatch)
    why = {with_dict: r"the learner \(config.scale\)", with_labels: "labels"}.get(
        game, "the code of the (learner|adversary), or"
    )
    with pytest.raises(ValueError, match=f"different study: .*{why}"):
        ol.sweep(*game(2.0), rounds=30, folder=tmp_path)
    xr.testing.assert_identical(ol.sweep(*game(1.0), rounds=30, folder=tmp_path), first)
    assert len(played) == 1


def test_a_small_change_of_code_shows_in_a_long_run(monkeypatch, tmp_path):
    def long_run(scale):
        class Scaled(Plain):
            def update(self, totals, losses):
                return totals + scale * (losses - losses[0])

        return ol.sweep({"mine": Scaled(0.002)}, Bernoulli(3), rounds=2 * 10**6, folder=tmp_path)

    first = long_run(1.0)
    under_another_jax(monkeypatch)
    with pytest.raises(ValueError, match=r"other results.*the code of the learner 'mine'"):
        long_run(1.05)
    xr.testing.assert_identical(long_run(1.0), first)


@pytest.mark.parametrize("extend", [False, True])
def test_a_grid_that_moves_to_another_axis_makes_another_study(tmp_path, extend):
    def with_share_on(axis, **options):
        share = ol.FixedShare(ol.grid([0.1, 2], name="b"), ol.grid([0.001, 0.3], name=axis))
        learners = {"hedge": rates(0.1, 2, name="a"), "share": share}
        return ol.sweep(learners, Bernoulli(3), rounds=30, folder=tmp_path, **options)

    with_share_on("a")
    with pytest.raises(ValueError, match=r"different study: .*grids"):
        with_share_on("b", extend=extend)


@pytest.mark.parametrize("engine", sampled(["kernel", "xla"], 2))
def test_jaxs_random_settings_are_obeyed_and_belong_to_the_study(tmp_path, engine):
    class Uniform(ol.adversaries.Adversary):
        def draw(self, t, key):
            return jax.random.uniform(key, (3,), jnp.float32)

    game, options = (ol.Hedge(1), Uniform()), {"rounds": 30, "folder": tmp_path}
    with jax.threefry_partitionable(False):
        saved = ol.sweep(*game, engine=engine if engine == "xla" else "auto", **options)
        np.testing.assert_allclose(saved["loss"], ol.run(*game, rounds=30).loss, 1e-5)
    with pytest.raises(ValueError, match="differs in the random settings of JAX"):
        ol.sweep(*game, **options)


def test_an_unfinished_extension_can_be_abandoned(monkeypatch, tmp_path, played):
    study(2000, seeds=1, folder=tmp_path)
    with stopped_after(monkeypatch, 1):
        study(2000, seeds=9, folder=tmp_path, extend=True)
    assert ol.load_study(tmp_path).sizes["seed"] == 1
    played.clear()
    extended = study(2000, seeds=2, folder=tmp_path, extend=True)
    assert len(played) == 3
    xr.testing.assert_identical(extended, study(2000, seeds=2))
    with pytest.raises(ValueError, match="lacks some of the seeds"):
        study(2000, seeds=[0, 5], folder=tmp_path, extend=True)


@pytest.mark.parametrize("columns", [[], [1, 2], [2, 0]])
def test_runs_are_taken_from_any_part(columns):
    each = {"loss": jax.ShapeDtypeStruct((1,), float)}
    whole = Runs.unplayed(np.arange(2), np.arange(3), each)
    part = Runs.unplayed(np.array([1]), np.array(columns, int), each)
    part.done[:], part.report["loss"][0, :, 0] = 5, np.add(columns, 1)
    whole.take_from(part)
    expected = [[0, 0, 0], [n + 1 if n in columns else 0 for n in range(3)]]
    np.testing.assert_array_equal(whole.report["loss"][..., 0], expected)


def test_a_learner_that_failed_in_an_extension_can_be_mended(tmp_path):
    def extended(name, scale):
        class Scaled(Plain):
            def update(self, totals, losses):
                return totals + scale * losses

        learners = {"hedge": HEDGES, name: Scaled()}
        return ol.sweep(learners, TABLES[0], folder=tmp_path, extend=True)

    ol.sweep({"hedge": HEDGES}, TABLES[0], folder=tmp_path)
    with pytest.raises(ValueError, match="NaN"):
        extended("mine", np.nan)
    with pytest.raises(ValueError, match=r"code of the learner 'mine'.* a new name"):
        extended("mine", 1.0)
    assert list(extended("mended", 1.0)["learner"]) == ["hedge", "mended"]


def test_a_ctrl_c_that_python_drops_still_ends_the_sweep(monkeypatch):
    def drop_one(*_):
        if not dropped:
            with contextlib.suppress(KeyboardInterrupt):
                dropped.append(True)
                signal.raise_signal(signal.SIGINT)

    dropped, before = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(progress.ProgressLine, "show", drop_one)
    try:
        with pytest.raises(KeyboardInterrupt):
            study(10**8)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.slow
def test_ctrl_c_in_xlas_compiler_ends_python_cleanly():
    script = """
import os, signal, threading, jax, olearn_jax as ol
from olearn_jax._sweep.workers import threads
signal.signal(signal.SIGINT, signal.default_int_handler)
def hear(event, *_, **more):
    if "to_mlir" in event and threading.current_thread() is not threading.main_thread():
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        jax.monitoring.clear_event_listeners()
jax.monitoring.register_event_duration_secs_listener(hear)
threads._SECONDS_TO_STOP = 0
ol.sweep(ol.Squint(), ol.adversaries.Bernoulli(10), rounds=10**9, checkpoints=5, engine="xla")
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=240)
    assert ended.returncode == -signal.SIGINT, ended.stderr


def test_another_studys_tiles_are_ignored(tmp_path):
    study(folder=tmp_path / "a", rounds=31)
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=lambda *_: ["plan.npz", "study.npz"])
    xr.testing.assert_identical(study(folder=tmp_path / "b"), study())


@pytest.mark.parametrize("is_released", [False, True])
def test_a_truncated_tile_is_played_again(tmp_path, is_released):
    if is_released:
        shutil.copytree(stored_0_1.FOLDER / "half-of-a-job", tmp_path, dirs_exist_ok=True)
    whole = stored_0_1.one_job(tmp_path)
    tile = min(tmp_path.glob("tile-0-0-3.npz" if is_released else "tile-*"))
    tile.write_bytes(tile.read_bytes()[:-40])
    with pytest.warns(UserWarning, match="is damaged, so its runs are played again"):
        again = stored_0_1.one_job(tmp_path)
    # A released tile has no tighter bound.
    xr.testing.assert_allclose(*(x.drop_vars("tightest_bound") for x in (again, whole)), atol=1e-5)


def test_a_checkout_that_is_not_installed_saves_a_study(monkeypatch, tmp_path):
    def version(name):
        if name.startswith("olearn"):
            raise importlib.metadata.PackageNotFoundError(name)
        return installed(name)

    installed = importlib.metadata.version
    storage.library_versions.cache_clear()
    monkeypatch.setattr(importlib.metadata, "version", version)
    study(folder=tmp_path)
    assert "olearn" in str(ol.load_study(tmp_path).attrs["libraries"])


def test_a_loaded_study_goes_to_netcdf(tmp_path):
    study(folder=tmp_path, checkpoints=3)
    (saved := ol.load_study(tmp_path)).to_netcdf(tmp_path / "study.nc", engine="scipy")
    with xr.open_dataset(tmp_path / "study.nc") as opened:
        xr.testing.assert_equal(opened, saved)
        assert opened.attrs["settings"] == saved.attrs["settings"]


def test_a_tree_goes_to_netcdf(tmp_path):
    pytest.importorskip("h5netcdf")
    learners = {"fast Hedge(eta)": HEDGES, "exp3": ol.bandits.Exp3()}
    tree = ol.compare(learners, Bernoulli(3), rounds=30, seeds=2, checkpoints=3, folder=tmp_path)
    for study in tree, ol.load_study(tmp_path):
        study.to_netcdf(tmp_path / "study.nc")
        with xr.open_datatree(tmp_path / "study.nc") as opened:
            xr.testing.assert_equal(opened, tree)
    assert "seeds: [0, 1]" in opened.attrs["settings"].splitlines()


def test_a_study_in_format_1_opens():
    saved = ol.load_study(pathlib.Path(__file__).parent / "fixtures" / "study-1")
    assert f"seeds: {list(range(7))}" in saved.attrs["settings"].splitlines()
    assert "jax" in saved.attrs["libraries"]
    now = study(checkpoints=3)
    xr.testing.assert_allclose(saved, now.drop_vars(["tightest_bound", "tightest_bound_curve"]))


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setattr(study_file, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="upgrade"):
        ol.load_study(stored_0_1.FOLDER / "finished-study")
