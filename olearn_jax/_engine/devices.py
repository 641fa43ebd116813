"""Which devices play: the user's choice, or else the CPU for work too small to repay a GPU."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from olearn_jax._core.grid import values_of
from olearn_jax._core.module import PyTree
from olearn_jax._core.tracing import is_tracing, option, trace
from olearn_jax._engine.draws import Drawn, Draws
from olearn_jax._protocol.games import Game
from olearn_jax.adversaries import Adversary
from olearn_jax.payoffs import Payoffs

# On XLA a round takes several of a GPU's launches, in which time a core passes so many numbers.
_LEAST_FOR_AN_ACCELERATOR = 2**15


def local() -> list[jax.Device]:
    """The device or the platform of `jax.default_device`, or else all of JAX's default platform."""
    chosen = option("default_device")
    is_device = not (chosen is None or isinstance(chosen, str))
    return [chosen] if is_device else jax.local_devices(backend=chosen)


def platform() -> str:
    return local()[0].platform


def is_on_a_card(values: object) -> bool:
    return isinstance(values, jax.Array) and next(iter(values.devices())).platform != "cpu"


def placed(
    numbers_in_a_round: Callable[[], int], *inputs: PyTree
) -> contextlib.AbstractContextManager:
    """Within this, small work runs on the CPU, unless the user has chosen a device for it."""
    is_small = may_leave_accelerator(inputs) and numbers_in_a_round() < _LEAST_FOR_AN_ACCELERATOR
    return jax.default_device("cpu") if is_small else contextlib.nullcontext()


def may_leave_accelerator(inputs: PyTree) -> bool:
    return platform() != "cpu" and not is_tracing() and not _is_chosen(inputs)


def _is_chosen(inputs: PyTree) -> bool:
    excludes_cpu = "cpu" not in (option("platforms") or "cpu")
    arrays = map(values_of, jax.tree.leaves(inputs))
    is_committed = any(isinstance(x, jax.Array) and x.committed for x in arrays)
    return option("default_device") is not None or excludes_cpu or is_committed


def round_shapes(adversary: Adversary, dtype: DTypeLike) -> Drawn:
    return trace(_first_round, adversary, dtype=dtype).shapes


def size_in(game: Game, adversary: Adversary, dtype: DTypeLike) -> int:
    """The number of experts or coordinates."""
    return adversary.size or game.size_of(*round_shapes(adversary, dtype))


def numbers_drawn(adversary: Adversary, dtype: DTypeLike) -> int:
    """How many numbers the adversary gives in one round. A game gives all its entries."""
    if isinstance(adversary, Payoffs):
        return trace(_entries, adversary, dtype=dtype).shapes.size
    return sum(x.size for x in jax.tree.leaves(round_shapes(adversary, dtype)))


def _first_round(adversary: Adversary, dtype: DTypeLike) -> Drawn:
    return Draws.of(adversary, jnp.uint32(0), dtype).first_round()


def _entries(payoffs: Payoffs, dtype: DTypeLike) -> jax.Array:
    return payoffs.prepare(jax.random.key(0))._stakes().excess.astype(dtype)
