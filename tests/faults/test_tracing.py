"""Tracing gives the same results on a JAX that has renamed what it reads."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import olearn_jax as ol
from olearn_jax._core import digest, tracing

SETTINGS = {}


def scaled(totals):
    return SETTINGS["rate"] * totals


class Branching(ol.Learner):
    def init(self, size, key=None):
        return jnp.zeros(size)

    def predict(self, totals):
        return jax.nn.softmax(-lax.cond(totals.sum() > 0, scaled, jnp.zeros_like, totals))

    def update(self, totals, losses):
        return totals + losses


def renamed(*_):
    raise AttributeError("this JAX calls it something else")


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.delattr(jax.extend.core, "find_top_trace"),
        lambda patch: patch.delattr(jax.extend.core, "jaxpr_as_fun"),
        lambda patch: patch.setattr(tracing, "_epoch", None),
        lambda patch: patch.setattr(digest, "_is_users", renamed),
    ],
    ids=["find_top_trace", "jaxpr_as_fun", "make_user_context", "debug_info"],
)
@pytest.mark.slow  # The fallback empties JAX's caches.
def test_a_run_is_right_and_never_stale_without_a_part_of_jax(change, monkeypatch):
    change(monkeypatch)
    for rate in 1.0, 3.0:
        SETTINGS["rate"] = rate
        regret = ol.run(Branching(), np.array([[0, 1], [0, 1]], np.float32)).regret
        assert regret == pytest.approx(0.5 + 1 / (1 + np.exp(rate)))
