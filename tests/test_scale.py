"""Sweeps that are saved and resumed, or spread over devices and processes."""

import errno
import json
import os
import pathlib
import socket
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import olearn_jax as ol
from olearn_jax._sweep import folder
from olearn_jax._sweep.kernel_tiles import KernelTiles
from olearn_jax._sweep.tile_sizes import Tile
from olearn_jax._sweep.tiles import TiledJob

FIXTURES = pathlib.Path(__file__).parent / "fixtures"
GAME = "ol.Hedge(ol.grid([0.1, 1, 3])), ol.adversaries.Bernoulli(3), rounds=30, seeds=70"


def study(rounds=30, seeds=7, **options):
    learner = ol.Hedge(ol.grid([0.1, 1, 3]))
    return ol.sweep(learner, ol.adversaries.Bernoulli(3), rounds=rounds, seeds=seeds, **options)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_sweep_resumes_with_identical_results(monkeypatch, tmp_path, fault):
    monkeypatch.setattr(KernelTiles, "choose_tile", lambda *_: Tile(2, 2))
    unbroken, flush, play, played = study(), os.fsync, TiledJob.play, []

    def fail_after_three_tiles(file):
        if len(list(tmp_path.glob("tile-*"))) >= 3:
            raise fault
        flush(file)

    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(os, "fsync", fail_after_three_tiles)
        study(folder=tmp_path)
    with pytest.raises(FileNotFoundError, match="not finished"):
        ol.load_study(tmp_path)
    saved = len(list(tmp_path.glob("tile-*")))
    (tmp_path / ".tile-0-2-6.npz.0.partial").write_bytes(b"what a kill leaves")

    monkeypatch.setattr(KernelTiles, "choose_tile", lambda *_: Tile(3, 7))
    monkeypatch.setattr(TiledJob, "play", lambda *given: played.append(1) or play(*given))
    xr.testing.assert_identical(study(folder=tmp_path), unbroken)
    assert len(played) == 8 - saved
    xr.testing.assert_equal(ol.load_study(tmp_path), unbroken)
    with pytest.raises(ValueError, match="different study: it differs in the rounds"):
        study(31, folder=tmp_path)


def test_a_study_in_format_1_opens():
    saved = ol.load_study(FIXTURES / "study-1")
    assert saved.attrs["settings"]["seeds"] == list(range(7))
    assert "jax" in saved.attrs["libraries"]
    now = study(checkpoints=3)
    xr.testing.assert_allclose(saved, now.drop_vars(["tightest_bound", "tightest_bound_curve"]))


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setattr(folder, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="upgrade"):
        ol.load_study(FIXTURES / "study-1")


def test_two_processes_with_two_devices_each_share_a_sweep():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = f"""
import json, sys, jax, olearn_jax as ol
from olearn_jax._sweep.tiles import TiledJob
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize("{address}", 2, int(sys.argv[1]), coordinator_bind_address="{address}",
                           cluster_detection_method="deactivate")
play, used = TiledJob.play, []
TiledJob.play = lambda job, corner, device: used.append(device.id) or play(job, corner, device)
on_xla = ol.sweep({GAME}, engine="xla")["regret"].values.tolist()
devices = list(used)
on_kernel = ol.sweep({GAME}, engine="kernel")["regret"].values.tolist()
print(json.dumps([[on_xla, on_kernel], devices]))
"""
    environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    commands = [[sys.executable, "-c", script, str(index)] for index in (0, 1)]
    children = [subprocess.Popen(x, stdout=subprocess.PIPE, env=environment) for x in commands]
    try:
        outputs = [json.loads(x.communicate(timeout=240)[0].splitlines()[-1]) for x in children]
    finally:
        for child in children:
            child.kill()
    for regret, _ in outputs:
        np.testing.assert_allclose(regret, [study(seeds=70)["regret"]] * 2, 1e-5, 1e-5)
    assert len({device for _, used in outputs for device in used}) == 4
