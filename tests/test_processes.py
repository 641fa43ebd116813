"""Sweeps over several devices and processes, and the limits of a machine."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import olearn_jax as ol
from olearn_jax._core import machine
from olearn_jax._sweep.players.xla_tiles import XlaTiles
from tests.test_engines import TABLES, Plain

_OPENING = """
import json, sys, threading, time, jax, numpy as np, olearn_jax as ol
from olearn_jax._core import machine
from olearn_jax._sweep.workers import processes
from olearn_jax._sweep.workers import threads
from olearn_jax._sweep.players.tiles import Task

INDEX, ADDRESS = int(sys.argv[1]), sys.argv[2]
jax.config.update("jax_num_cpu_devices", 1 + INDEX)
jax.distributed.initialize(ADDRESS, 2, INDEX, coordinator_bind_address=ADDRESS,
                           cluster_detection_method="deactivate")
machine.cores, processes._BYTES_IN_A_MESSAGE = lambda: 1 + INDEX, 1000
found, used, play = {}, [], threads.Work._play_task

def sweep(learner=ol.Hedge(ol.grid(np.geomspace(0.1, 3, 8))), **options):
    game = learner, ol.adversaries.Bernoulli(3)
    try:
        return ol.sweep(*game, **{"rounds": 30, "seeds": 70} | options)["regret"].values.tolist()
    except Exception as error:
        return f"{type(error).__name__}: {error}"

def before_each_task(action):
    threads.Work._play_task = lambda *given: action(given[-1]) or play(*given)
"""


def in_two_processes(script):
    """What each leaves in `found`. They have one core and two, and as many devices."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    script = f"{_OPENING}{script}\nprint(json.dumps(found))"
    commands = [[sys.executable, "-c", script, str(index), address] for index in (0, 1)]
    children = [subprocess.Popen(x, stdout=subprocess.PIPE, env=environment) for x in commands]
    try:
        outputs = [x.communicate(timeout=240)[0] for x in children]
    finally:
        for child in children:
            child.kill()
    assert [child.returncode for child in children] == [0, 0]
    return [json.loads(x.splitlines()[-1]) for x in outputs]


def expected():
    game = ol.Hedge(ol.grid(np.geomspace(0.1, 3, 8))), ol.adversaries.Bernoulli(3)
    return ol.sweep(*game, rounds=30, seeds=70)["regret"]


@pytest.mark.slow
def test_unlike_processes_share_a_sweep_and_its_errors(tmp_path):
    first, second = in_two_processes(f"""
before_each_task(lambda device: used.append(device.id) or time.sleep(0.5))
found["unlike"] = sweep(engine=["kernel", "xla"][INDEX], folder={str(tmp_path)!r})
found["devices"] = list(used)
found["saved"] = sweep(folder={str(tmp_path)!r}), len(used)
found["other call"] = sweep(seeds=70 + INDEX)
schedule = ol.Hedge(lambda t: (1 + INDEX) / (1 + t))
found["other code"] = sweep(schedule)
found["other folder"] = sweep(folder={str(tmp_path)!r} + "/elsewhere" * INDEX)
found["early error"] = sweep(rounds=30 - 30 * INDEX)
before_each_task(lambda device: 1 / 0 if INDEX else time.sleep(0.5))
found["late error"] = sweep()
""")
    for found in first, second:
        np.testing.assert_allclose(found["unlike"], expected(), 1e-5, 1e-5)
        assert found["saved"] == [found["unlike"], len(found["devices"])]
        assert "processes 0 and 1 differ in the seeds" in found["other call"]
        assert "processes 0 and 1 differ in the code of the learner" in found["other code"]
        assert "all must see one folder" in found["other folder"]
        assert "ValueError: rounds must" in found["early error"]
        assert "ZeroDivisionError: division by zero" in found["late error"]
    assert first["late error"].startswith("RuntimeError: process 1 of this sweep failed with")
    assert len({*first["devices"], *second["devices"]}) == 3


@pytest.mark.slow
def test_a_process_may_finish_long_after_another():
    script = """
before_each_task(lambda device: time.sleep(40 * INDEX + 1))
found["regret"] = sweep()
"""
    for found in in_two_processes(script):
        np.testing.assert_allclose(found["regret"], expected(), 1e-5, 1e-5)


@pytest.mark.slow
def test_a_sweep_keeps_to_the_chosen_device():
    script = """
import jax, olearn_jax as ol
from olearn_jax._sweep.players.xla_tiles import XlaTiles
jax.config.update("jax_num_cpu_devices", 3)
used, play = set(), XlaTiles.play
XlaTiles.play = lambda *given: used.add(given[-1]) or play(*given)
with jax.default_device(chosen := jax.devices("cpu")[2]):
    ol.sweep(ol.Hedge(1), ol.adversaries.Bernoulli(3), rounds=9, seeds=12, engine="xla")
assert used == {chosen}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_sweep_keeps_to_the_chosen_precision_of_products(monkeypatch):
    class Multiplies(Plain):
        def update(self, totals, losses):
            traced.add(jax.config.jax_default_matmul_precision)
            return totals + losses @ np.eye(3)

    def spy(*given):
        played.add(jax.config.jax_default_matmul_precision)
        return play(*given)

    traced, played, play = set(), set(), XlaTiles.play
    monkeypatch.setattr(XlaTiles, "play", spy)
    with jax.default_matmul_precision("highest"):
        ol.sweep(Multiplies(), TABLES[0, :3], engine="xla")
    assert traced == played == {"highest"}


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "50000 100000",
                "job/memory.max": "1000000",
                "job/step/cpu.max": "max 100000",
                "job/step/memory.max": "max",
            },
        ),
        (
            "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc\n1:name=systemd:/",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/docker/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/docker/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000000",
            },
        ),
    ],
    ids=["cgroups 2 under Slurm", "cgroups 1 in a container"],
)
def test_the_limits_of_cgroups_count(monkeypatch, tmp_path, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_limits", machine._limits.__wrapped__)
    assert (machine.cores(), machine.memory()) == (1, 10**6)
    with pytest.raises(MemoryError, match="checkpoints"):
        ol.sweep(ol.Hedge(1), ol.adversaries.Bernoulli(3), rounds=10**5, checkpoints=10**5)
