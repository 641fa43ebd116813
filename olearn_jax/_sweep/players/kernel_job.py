"""A job as a kernel's program and its arguments, for the CPU and for a GPU alike."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from olearn_jax._core.module import fill_grids
from olearn_jax._engine import kernel_stages
from olearn_jax._engine.draws import has_state
from olearn_jax._kernel.cpu import Target
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._kernel.lowering import to_memory
from olearn_jax._sweep.plan.arguments import Request
from olearn_jax._sweep.plan.axes import Batch, Job

# The axis along all of a job's sequences. No grid can have this name.
SEQUENCES = "adversary"


@dataclass(frozen=True, eq=False)
class Swept:
    """A leaf with a value for each point of an axis."""

    values: Any
    axis: str


class KernelJob:
    """The part of a player that no device changes.

    Attributes:
        slots, leaves: The program's arguments, and their values as the kernel reads them.
        tables: The slots whose values have a row for each round.
        carried: The slots that a run carries from slice to slice.
        reports: The slots of a report, by name.
        draws_ahead: Whether "draw" must come before a report, for the round that it records.

    Raises:
        Unsupported: If the kernel lacks something that the job needs or, unless it `is_forced`, if
            XLA would do the job better.
    """

    def __init__(self, job: Job, request: Request, target: Target, is_forced: bool) -> None:
        self.job, self.report_rounds, self.rounds = job, request.report_rounds, request.rounds
        seed = Swept(job.seeds, "seed") if "seed" in job.sequences.sizes else job.seeds[0]
        movements = jax.tree.map(
            lambda x: Swept(x, SEQUENCES) if len(x) > 1 else x[0], request.movements
        )
        given = _marked(job.settings), _marked(job.sequences), seed, movements, request.records
        first = jax.tree.map(lambda x: x.values[0] if isinstance(x, Swept) else x, given)
        source = kernel_stages.Source.of(first[0], first[1], request.dtype)
        program = kernel_stages.program_or_lack(kernel_stages.sweep_program, first, source, target)
        if isinstance(program, str):
            raise Unsupported(program)
        self.program, self.round_size = program, kernel_stages.round_size(program)
        self.dtype, self.is_forced = request.dtype, is_forced
        self._require_speed()
        self.draws_ahead = bool(request.records.of_rounds) and not has_state(
            program.carried[0].process
        )
        self.last_row = first[1].rounds - 1 if source.is_table else 0
        self.slots = jax.tree.leaves(program.arguments)
        self.tables = jax.tree.leaves(program.arguments[1]) if source.is_table else []
        pairs = zip(jax.tree.leaves(given), self.slots, strict=True)
        self.leaves = [
            Swept(self.in_memory(x.values, slot.aval), x.axis)
            if isinstance(x, Swept)
            else self.in_memory(x, slot.aval)
            for x, slot in pairs
        ]
        program.complete(self.compile_rounds)
        self._require_speed()
        self.reports, self.carried = program.results, jax.tree.leaves(program.carried)
        self.report_shapes, self.carry_shapes = jax.tree.map(
            lambda slot: slot.aval, (program.results, program.carried)
        )

    def _require_speed(self) -> None:
        if not self.is_forced and kernel_stages.is_slower_than_xla(self.program):
            raise Unsupported("the speed of XLA")

    def compile_rounds(self) -> None:
        """Begin on all that comes before the report, which is yet to be traced."""

    def in_memory(self, values: Any, aval: Any) -> Any:
        return to_memory(values, aval)

    def points(self, settings: np.ndarray, sequences: np.ndarray) -> dict[str, np.ndarray]:
        """Where some runs lie on each axis."""
        found = self.job.settings.position(settings) | self.job.sequences.position(sequences)
        return found | {SEQUENCES: sequences}


def _marked(batch: Batch) -> Any:
    return fill_grids(batch.template, lambda at, x: Swept(x.values, batch.axis_of[at]), check=False)
