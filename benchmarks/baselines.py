"""What one would write without this library. Each returns total losses and keeps no bound."""

import ctypes
import functools
import os
import pathlib
import platform
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SHARE = 0.01


def _normalised(masses: Any) -> Any:
    return masses / masses.sum(-1, keepdims=True)


def _softmax(xp: Any, scores: Any) -> Any:
    return _normalised(xp.exp(scores - scores.max(-1, keepdims=True)))


# A rule takes NumPy or jax.numpy, and returns the next state and the round's loss.
def hedge(xp: Any, eta: Any, scores: Any, row: Any) -> tuple[Any, Any]:
    return scores - eta * row, (_softmax(xp, scores) * row).sum(-1)


def fixed_share(xp: Any, eta: Any, weights: Any, row: Any) -> tuple[Any, Any]:
    posterior = _normalised(weights * xp.exp(-eta * row))
    return (1 - SHARE) * posterior + SHARE / row.shape[-1], (weights * row).sum(-1)


def exponentiated_gradient(xp: Any, eta: Any, scores: Any, row: Any) -> tuple[Any, Any]:
    growth = (_softmax(xp, scores) * row).sum(-1)
    return scores + eta * row / growth[..., None], -xp.log(growth)


RULES = hedge, fixed_share, exponentiated_gradient


def scanned(step: Callable, state: Any, rows: Any) -> Any:
    def add(carry: tuple, row: Any) -> tuple[tuple, None]:
        state, loss = step(carry[0], row)
        return (state, carry[1] + loss), None

    return lax.scan(add, (state, jnp.float32(0)), rows)[0][1]


@functools.partial(jax.jit, static_argnums=0)
def with_vmap(rule: Callable, rates: Any, tables: Any) -> Any:
    def play(eta: Any, table: Any) -> Any:
        start = jnp.full(table.shape[1], 1 / table.shape[1])
        return scanned(functools.partial(rule, jnp, eta), start, table)

    return jax.vmap(jax.vmap(play, (0, None)), (None, 0))(rates, tables)


def with_numpy(rule: Callable, rates: np.ndarray, tables: np.ndarray) -> np.ndarray:
    count, rounds, experts = tables.shape
    state, total = np.full((count, len(rates), experts), 1 / experts, tables.dtype), 0.0
    for t in range(rounds):
        state, loss = rule(np, rates[:, None], state, tables[:, None, t])
        total += loss
    return np.asarray(total)


@functools.cache
def c_kernel(processor: str = "native") -> Any:
    """The compiled kernel, or None if there is no compiler. OLEARN_KERNEL names another source."""
    source = os.environ.get("OLEARN_KERNEL", pathlib.Path(__file__).with_name("kernel.c"))
    flags = ["-O3", f"-march={processor}", "-ffast-math", "-fopenmp", "-fPIC", "-c"]
    flags += ["-mprefer-vector-width=512"] if platform.machine() == "x86_64" else []
    with tempfile.TemporaryDirectory() as folder:
        try:
            subprocess.run(["cc", *flags, source, "-o", f"{folder}/kernel.o"], check=True)
            # Linked without -ffast-math, which would change the rounding of the whole process.
            linking = ["cc", "-shared", "-fopenmp", "kernel.o", "-o", "kernel.so", "-lm", "-lmvec"]
            subprocess.run(linking, check=True, cwd=folder)
        except (OSError, subprocess.CalledProcessError):
            return None
        return ctypes.CDLL(f"{folder}/kernel.so")


def with_c(
    rule: Callable, rates: np.ndarray, tables: np.ndarray, processor: str = "native"
) -> np.ndarray:
    totals = np.empty((len(tables), len(rates)), np.float32)
    pointers = (ctypes.c_void_p(x.ctypes.data) for x in (tables, rates, totals))
    c_kernel(processor).sweep(
        RULES.index(rule), *pointers, len(tables), len(rates), *tables.shape[1:]
    )
    return totals


def ada_hedge(state: tuple, row: Any) -> tuple[tuple, Any]:
    """Its gap starts just above 0, which spares it the case of an infinite rate."""
    totals, gap = state
    eta = np.log(row.size).item() / gap
    before, after = (jnp.exp(-eta * (x - x.min())) for x in (totals, totals + row))
    loss = (_normalised(before) * row).sum()
    mixed = (totals + row).min() - totals.min() - jnp.log(after.sum() / before.sum()) / eta
    return (totals + row, gap + jnp.maximum(loss - mixed, 0)), loss
