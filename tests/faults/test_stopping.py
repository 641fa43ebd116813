"""A sweep ends: with factorisations in every thread, with a changed JAX, and at SIGTERM."""

import concurrent.futures
import os
import signal
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import olearn_jax as ol
from olearn_jax._kernel import indexing, lowering
from tests.test_engines import TABLES, Plain

FACTORISATIONS = {
    "eigh": jnp.linalg.eigvalsh,
    "svd": jnp.linalg.svdvals,
    "solve": lambda matrix: jnp.linalg.solve(matrix, matrix[0] + 1),
    "cholesky": lambda matrix: jnp.linalg.cholesky(matrix).diagonal(),
    "qr": lambda matrix: abs(jnp.linalg.qr(matrix)[1].diagonal()),
}


class Factorises(Plain):
    """Its factorisations do not depend on one another, so XLA may run them all at once."""

    def update(self, totals, losses):
        matrix = jnp.outer(losses, losses) + jnp.diag(1 + losses)
        return totals + sum(jnp.tanh(factorise(matrix)) for factorise in FACTORISATIONS.values())


@pytest.mark.slow
@pytest.mark.oldest
def test_threads_that_all_factorise_finish_with_the_results_of_single_runs(time_limit, x64):
    tables = np.random.default_rng(0).random((64, 50, 40))
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        studies = list(threads.map(lambda _: ol.sweep(Factorises(), tables), range(3)))
    expected = [ol.run(Factorises(), table).loss for table in tables[[0, 31, 63]]]
    for study in studies:
        np.testing.assert_allclose(study["loss"][[0, 31, 63]], expected, 1e-9)


class Scans(Plain):
    def update(self, totals, losses):
        rows = jax.lax.scan(lambda total, x: (total + x, total), 0 * losses[0], losses)[1]
        rows = jax.lax.cond(losses[0] > 0.5, lambda: rows, lambda: -rows)
        return totals.at[jnp.array([0, 2])].add(rows[1:])


def assert_left_to_xla(learner, cause):
    expected = ol.sweep(learner, TABLES[0], engine="xla")["loss"]
    assert ol.sweep(learner, TABLES[0]).attrs["engine"] == "xla"
    np.testing.assert_allclose(ol.run(learner, TABLES[0]).loss, expected, 1e-9)
    with pytest.raises(NotImplementedError, match=cause):
        ol.sweep(learner, TABLES[0], engine="kernel")


@pytest.mark.parametrize("operation", ["scan", "cond", "scatter-add"])
def test_a_parameter_that_a_rule_does_not_know_is_not_ignored(monkeypatch, operation):
    def with_a_new_one(name, rule, params):
        require(name, rule, params | ({"novelty": 1} if name == operation else {}))

    require = lowering._require_parameters
    monkeypatch.setattr(lowering, "_require_parameters", with_a_new_one)
    with pytest.raises(
        NotImplementedError, match=f"parameter novelty of the operation {operation}"
    ):
        ol.sweep(Scans(), TABLES[0], engine="kernel")


def test_a_name_that_jax_has_changed_leaves_the_game_to_xla(monkeypatch):
    monkeypatch.setattr(indexing, "_Mode", object())
    assert_left_to_xla(Scans(), "support for JAX .*AttributeError.*CLIP")


@pytest.mark.slow
@pytest.mark.parametrize("is_distributed", [False, True])
def test_sigterm_saves_the_runs_and_ends_the_process(tmp_path, is_distributed):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = f"""
import jax, olearn_jax as ol
from olearn_jax._sweep.workers import progress
if {is_distributed}:
    jax.distributed.initialize({address!r}, 1, 0, coordinator_bind_address={address!r},
                               cluster_detection_method="deactivate")
progress._SECONDS_BETWEEN_IN_A_LOG = 0.1
ol.sweep(ol.AdaHedge(), ol.adversaries.Bernoulli(10), rounds=2 * 10**9, folder={str(tmp_path)!r})
"""
    environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as child:
        try:
            next(line for line in child.stderr if "left" in line)
            child.terminate()
            assert child.wait(60) == 128 + signal.SIGTERM
        finally:
            child.kill()
    (tile,) = tmp_path.glob("tile-*")
    assert 0 < np.load(tile)["run done"].item() < 2 * 10**9


def test_a_sweep_leaves_the_handlers_of_signals_as_it_found_them():
    for handler in signal.SIG_DFL, signal.SIG_IGN, print:
        before = signal.signal(signal.SIGTERM, handler)
        ol.sweep(ol.Hedge(0.5), TABLES[0])
        assert signal.signal(signal.SIGTERM, before) is handler
