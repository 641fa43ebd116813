"""A game as the stages of a kernel program: draw a block of rounds, play it, and report.

The rounds are drawn apart from the play, so one learner's kernel serves every adversary of one
shape that does not react, and a table's length is no part of any kernel.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core import machine
from olearn_jax._core.module import PyTree, Record, field
from olearn_jax._core.score import Block, Sum
from olearn_jax._core.tracing import option, remembered
from olearn_jax._engine.draws import Drawn, Draws, has_state, marks_for
from olearn_jax._engine.match import Carry, Match
from olearn_jax._engine.result import Result, resumed_process
from olearn_jax._kernel import cpu
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._kernel.program import Plan, Program
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries._base import Adversary
from olearn_jax.adversaries._table import Table
from olearn_jax.payoffs import Payoffs

ENGINES = "auto", "kernel", "xla"


class DrawnAndSize(Record):
    round: Drawn
    size: int | None = field(static=True)


class Source(NamedTuple):
    """What the stages know of an adversary. Of a table they get one row at a time.

    A game's payoffs are also needed to start and to report.
    """

    is_table: bool
    reacts: bool
    marks: tuple[str, ...]
    dtype: Any
    is_payoffs: bool = False

    @classmethod
    def of(cls, learner: Learner, adversary: Adversary, dtype: Any) -> "Source":
        is_table = (
            type(adversary) is Table
            and not adversary.shuffle
            and all(np.shape(x)[:1] == (adversary.rounds,) for x in jax.tree.leaves(adversary))
        )
        marks = marks_for(learner, adversary)
        return cls(is_table, adversary.reacts, marks, dtype, isinstance(adversary, Payoffs))

    def draws(self, adversary: Adversary, seed: Array) -> Draws:
        if self.is_table:
            adversary = jax.tree.map(lambda row: row[None], adversary)
        return Draws.of(adversary, seed, self.dtype, self.marks)


def is_debugging() -> bool:
    """Whether JAX's own aids to debugging are on, which the kernel would bypass."""
    return any(map(option, ("disable_jit", "debug_nans", "debug_infs")))


def program_or_lack(
    build: Callable, given: tuple, source: Source, target: cpu.Target, **static: Any
) -> Program | str:
    """The program for (learner, adversary, seed, ...), or else what the kernel lacks for it.

    Every float has the game's precision in it.
    """

    def shape_of(leaf: Any, has_rows: bool = False) -> jax.ShapeDtypeStruct:
        aval = jax.typeof(leaf)
        dtype = source.dtype if jax.dtypes.issubdtype(aval.dtype, np.floating) else aval.dtype
        return jax.ShapeDtypeStruct(aval.shape[has_rows:], dtype)

    learner, *rest = jax.tree.map(shape_of, (given[0], *given[2:]))
    adversary = jax.tree.map(lambda x: shape_of(x, source.is_table), given[1])
    static |= {"build": build, "target": target, "source": source}
    return remembered(attempt, learner, adversary, *rest, **static)


def attempt(*shapes: Any, build: Callable, target: cpu.Target, **static: Any) -> Program | str:
    try:
        if target == cpu.host():
            cpu.driver()
        return build(Program(target, *shapes), **static)
    except Unsupported as lack:
        return str(lack)


def round_size(program: Program) -> int:
    """The number of elements in a round's largest array, which measures its work."""
    return max(program.stages[name].body.turn_size for name in ("draw", "play"))


def is_slower_than_xla(program: Program) -> bool:
    """A slow step counts only in the rounds, and not in what is recorded at checkpoints."""
    graphs = [(stage.body.graph, stage.is_hot) for stage in program.stages.values()]
    return any(x.has_fragile_draws or (x.has_slow_step and is_hot) for x, is_hot in graphs)


def fits_in_memory(plan: Plan, launches: int) -> bool:
    """If not, XLA may fit, since it uses one buffer for several arrays in turn."""
    return launches * plan.offsets[-1] <= machine.memory() // 2


def add_once(
    program: Program, name: str, function: Callable, *given: PyTree, **static: Any
) -> PyTree:
    """Add a stage of one turn, and return the slots of function(*given, **static)."""
    return program.add(name, _once, rows=given, of=function, **static)


def _once(
    _: tuple, carried: tuple, given: tuple, t: Array, of: Callable, **static: object
) -> tuple:
    return (), of(*given, **static)


def add_draws(program: Program, source: Source, start: Result | None = None) -> tuple:
    """Add "remember" and "draw", and return the slots of the memory, the process and the rounds."""
    sides = program.arguments[1:3]
    memory, process = add_once(program, "remember", _remember, *sides, start, source=source)
    given = {"rows" if source.is_table else "fixed": sides[:1] if source.is_table else sides}
    drawn = program.add("draw", _draw, carried=process, **given, is_hot=True, source=source)
    return memory, process, drawn


def add_opening(
    program: Program, source: Source, records: Any, start: Result | None = None
) -> tuple[Any, Drawn, Carry]:
    """Add "remember", "draw" and "start" to a program of (learner, adversary, seed, ...).

    Returns the slots that `match_of` takes, those of the drawn rounds, and those of the carry.
    """
    learner, adversary, seed, *_ = program.arguments
    memory, process, drawn = add_draws(program, source, start)
    program.window = drawn
    players = learner, (adversary, seed) if source.reacts else None
    given = players if source.is_payoffs else (learner, None), seed, drawn, records
    carry = add_once(program, "start", _start, *given, dtype=source.dtype)
    return players, drawn.round, carry._replace(memory=memory, process=process)


def match_of(players: Any, dtype: Any) -> Match:
    learner, sides = players
    return Match.of(learner, sides and Draws.of(sides[0], sides[1], dtype), dtype)


def _draw(sides: Any, process: Any, row: Any, t: Array, source: Source) -> tuple[Any, DrawnAndSize]:
    draws = source.draws(*(sides or (*row, jnp.uint32(0))))
    drawn, process = draws.step(t, process)
    return process, DrawnAndSize(drawn, draws.adversary.size)


def _remember(adversary: Adversary, seed: Array, start: Result | None, source: Source) -> tuple:
    draws = source.draws(adversary, seed)
    return draws.first_memory(), resumed_process(draws.first_process(), start)


def _start(players: Any, seed: Array, drawn: DrawnAndSize, records: Any, dtype: Any) -> Carry:
    return match_of(players, dtype).start(seed, drawn.round, drawn.size, records)


def sweep_program(program: Program, source: Source) -> Program:
    """For (learner, adversary, seed, movement, records).

    "play" adds its rounds' scores to a `Block`. "total" empties that into the compensated totals,
    after one or more calls of "play".

    A report records the coming round, which "draw" must first put in the window. For a `Process`
    that would advance the state, so its report draws the round itself.
    """
    learner, adversary, seed, movement, records = program.arguments
    players, drawn, carry = add_opening(program, source, records.for_play)
    block = add_once(program, "clear", Block.like, carry.totals.high)
    played = carry._replace(totals=block, process=())
    program.add("play", _play, players, played, drawn, is_hot=True, dtype=source.dtype)
    program.add("total", _total, carried=(carry.totals, block))
    program.carried = carry, block
    if not (records.reads_outcomes or source.is_payoffs):  # One report serves reacting ones too.
        players, carry = (learner, None), carry._replace(memory=())
    coming = (adversary, seed) if has_state(carry.process) else drawn
    given = players, carry, coming if records.of_rounds else None, movement, records
    program.last_stage = functools.partial(
        program.add, "report", _report, rows=given, dtype=source.dtype, marks=source.marks
    )
    return program


def _play(players: Any, carry: Any, drawn: Drawn, t: Array, dtype: Any) -> tuple[Carry, tuple]:
    """Here the carry's totals are a `Block`."""
    return match_of(players, dtype).step(t, carry, drawn)[0], ()


def _total(_: tuple, carried: tuple[Sum, Block], row: tuple, t: Array) -> tuple[tuple, tuple]:
    totals, block = carried
    return block.empty_into(totals), ()


def _report(
    _: tuple, carried: tuple, given: tuple, t: Array, dtype: Any, marks: tuple[str, ...]
) -> tuple[tuple, dict[str, Array]]:
    players, carry, coming, movement, records = given
    if coming is not None and has_state(carry.process):
        coming, _ = Draws.of(coming[0], coming[1], dtype, marks).step(t, carry.process)
    return (), match_of(players, dtype).report(t, carry, coming, movement, records)
