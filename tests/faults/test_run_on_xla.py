"""A concrete game that the kernel cannot play goes in slices, so that Ctrl-C can end it."""

import signal
import subprocess
import sys
import time

import chex
import jax
import pytest

import olearn_jax as ol
from olearn_jax._engine import devices, kernel_stages, xla_loops
from olearn_jax.adversaries import ChargeHeaviest, DriftingRegression

GAMES = {
    "reacting": (ol.Randomised(ol.Hedge(0.3)), ChargeHeaviest(3)),
    "process": (
        ol.GradientTrick(ol.AdaGrad(ol.sets.Ball(1.0)), ol.losses.Square()),
        DriftingRegression(2),
    ),
}


@pytest.mark.parametrize(
    ("name", "platform"),
    [
        ("reacting", "cpu"),
        *(pytest.param("process", x, marks=pytest.mark.slow) for x in ("cpu", "gpu")),
    ],
)
def test_slices_give_the_game_of_one_scan(name, platform, monkeypatch, x64):
    def play():
        options = {"seed": 3, "record": ["weights", "surrogate_regret"]}
        start = ol.run(*GAMES[name], rounds=101, **options)
        return ol.run(*GAMES[name], rounds=101, start=start, **options)

    expected = jax.jit(play)()
    monkeypatch.setattr(kernel_stages, "is_slower_than_xla", lambda _: True)
    monkeypatch.setattr(devices, "platform", lambda: platform)
    monkeypatch.setattr(xla_loops, "_LONGEST_BLOCK", 8)
    monkeypatch.setattr(xla_loops, "_HISTORY_BYTES", 1000)
    chex.assert_trees_all_close(play(), expected, rtol=1e-9, atol=1e-12)


ENDLESS = """
import signal, jax, jax.numpy as jnp, olearn_jax as ol
signal.signal(signal.SIGINT, signal.default_int_handler)

class Heavy(ol.Hedge):
    def update(self, state, losses):
        jax.debug.callback(lambda t: t == 1 and print("playing", flush=True), state.rounds)
        spectrum = jnp.linalg.eigvalsh(jnp.cos(jnp.arange(9e4).reshape(300, 300) * losses.sum()))
        return super().update(state, losses + 1e-9 * spectrum[:2])

ol.run(Heavy(0.1), ol.adversaries.Bernoulli(2), rounds=10**8)
"""


@pytest.mark.slow
def test_ctrl_c_ends_the_process():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", ENDLESS], **pipes) as process:
        try:
            assert process.stdout.readline() == "playing\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=10)[1]
        finally:
            process.kill()
