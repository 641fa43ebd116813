"""Whole sequences on the host, drawn again as they were played."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from olearn_jax._core.context import Context
from olearn_jax._core.module import PyTree
from olearn_jax._core.random import Seed
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import compiled
from olearn_jax._engine import kernel_stages
from olearn_jax._engine.draws import Draws, checksum
from olearn_jax._kernel import cpu
from olearn_jax._kernel.lowering import to_memory
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.program import Launch, Program
from olearn_jax.adversaries import Adversary, Table


class Sequence(NamedTuple):
    """Every round, a process's last `checksum`, and a point's size if the adversary states it."""

    outcomes: PyTree
    context: Context
    checksum: Array | None = None
    size: int | None = None


@jax.core.eval_context()
def sequences_of(
    adversary: Adversary,
    seeds: Iterable[Seed],
    rounds: int,
    dtype: DTypeLike,
    on_kernel: bool = True,
) -> list[Sequence]:
    """The engines may round differently, so the one that played should draw."""
    require_concrete(adversary, seeds := list(seeds))
    if type(table := adversary) is Table and not table.shuffle:
        rows = jax.tree.map(lambda x: np.array(x[:rounds], dtype), table)
        return [Sequence(rows.outcomes, rows._context(), None, table.size)] * len(seeds)
    if on_kernel and not kernel_stages.is_debugging():
        given, source = (None, adversary, seeds[0]), kernel_stages.Source(False, False, (), dtype)
        program = kernel_stages.program_or_lack(_program, given, source, cpu.host())
        if isinstance(program, Program) and not kernel_stages.is_slower_than_xla(program):
            return _on_kernel(program, adversary, seeds, rounds)
    return jax.device_get([_on_xla(adversary, x, rounds=rounds, dtype=dtype) for x in seeds])


def require_concrete(*data: PyTree) -> None:
    if not is_concrete(data):
        raise ValueError(
            "a comparator is solved on the host, so the data cannot be traced: "
            "call ol.run outside jit and vmap, or use ol.sweep"
        )


@compiled
def _on_xla(adversary: Adversary, seed: Array, rounds: int, dtype: DTypeLike) -> Sequence:
    draws = Draws.of(adversary, seed, dtype)
    drawn, process = draws.block(0, rounds, draws.first_process())
    return Sequence(*drawn, checksum(process), draws.adversary.size)


def _program(program: Program, source: kernel_stages.Source) -> Program:
    _, process, drawn = kernel_stages.add_draws(program, source)
    program.results = drawn, kernel_stages.add_once(program, "check", checksum, process)
    return program


def _on_kernel(program: Program, adversary: Adversary, seeds: list, rounds: int) -> list[Sequence]:
    *slots, seed = jax.tree.leaves(program.arguments)
    plan = program.plan([Layout.SHARED] * (len(slots) + 1), Lanes(1, 1))
    fixed = [to_memory(x, y.aval) for x, y in zip(jax.tree.leaves(adversary), slots, strict=True)]
    keys = np.array([to_memory(x, seed.aval) for x in seeds])
    each = keys.ctypes.data + keys.strides[0] * np.arange(len(keys))
    given: list = [*(x.ctypes.data for x in fixed), each]
    launch = Launch(plan, [1] * len(keys), given, [rounds] * len(plan.results), len(keys))
    check = [plan.calls("check")] if "check" in plan.kernels else []
    launch.play(np.concatenate([plan.opening("remember"), plan.calls("draw", 0, rounds), *check]))
    structure, rows = jax.tree.structure(program.results), (x[..., 0] for x in launch.results())
    found = (jax.tree.unflatten(structure, leaves) for leaves in zip(*rows, strict=True))
    return [
        Sequence._make((*x.round, sums if sums is None else sums[0], x.size)) for x, sums in found
    ]
