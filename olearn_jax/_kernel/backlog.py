"""Matrices that a turn only adds to, such as sums of outer products, updated many turns at a time.

Updating one in every turn would move all of it through the cache for a few operations. So a turn
only notes the vectors that the update is made of. When the notes are full, when a branch reads the
matrix, and at the end of a call, each element takes all the noted turns while it is in a register.
Each element has the same operations in the same order, so this loses no precision.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from olearn_jax._kernel.graph import Array, Graph
from olearn_jax._kernel.nodes import BOOL, INDEX, Axis, Node, Op, Part, Read
from olearn_jax._kernel.schedule import Move, Pass, Repeat, Schedule, Step, Turns, read_by

TURNS = 16
# Smaller matrices would not repay the notes. A turn's notes must be so many times smaller still.
_LEAST_BYTES, _LEAST_SAVING = 2**12, 8


def put_off_updates(schedule: Schedule, carried: Sequence[Node]) -> None:
    """Change the schedule of a turn, whose vectors lie along a run's own arrays."""
    passes = [x for x in schedule.steps if isinstance(x, Pass)]
    changed = {target for x in passes for _, target in [*x.stores, *filter(None, [x.write])]}
    still, numbers = set(carried) - changed, {x for x in carried if x.dtype != BOOL}
    for work in (x for x in passes if len(x.extent) > 1):
        stores = [x for x in work.stores if x[0] in work.nodes and x[1] in numbers]
        if stores := _able_to_wait(stores, work, schedule.steps, still):
            _Backlog(schedule, _only(stores, work), still).take_from(work)


def _able_to_wait(
    stores: list[Move], work: Pass, steps: list[Step], still: set[Node]
) -> list[Move]:
    """Those whose arrays only they and branches read, and that are made of few other numbers."""
    always = [y for x in steps if x is not work for y in _unconditional(x)]
    while sum(target.bytes for _, target in stores) >= _LEAST_BYTES:
        read = set().union(*map(read_by, [_without(stores, work), *always]))
        known = still | {target for _, target in stores}
        fit = [x for x in stores if read.isdisjoint(x) and _is_light(_only([x], work), known)]
        if fit == stores:
            return stores
        stores = fit
    return []


def _unconditional(step: Step) -> list[Step]:
    return step.opening if isinstance(step, Repeat) and step.is_branch else [step]


def _is_light(update: Pass, known: set[Node]) -> bool:
    noted = sum(math.prod(x.extent) for x in set(_terms(update, known).values()))
    is_aligned = all(x.op is not Op.READ for x in update.nodes)
    return is_aligned and _LEAST_SAVING * noted <= math.prod(update.extent)


def _terms(update: Pass, known: set[Node]) -> dict[Node, Node]:
    """What it reads that differs from turn to turn, and the array to note for each."""
    scalars = [x for node in update.nodes for x in node.operands if not x.extent]
    changing = (x for x in scalars + update.inputs if x.depth and x not in known)
    return {x: x.operands[0] if _is_fixed_view(x) else x for x in changing}


def _is_fixed_view(node: Node) -> TypeGuard[Read]:
    """Such as a broadcast, which reads the same places in every turn."""
    if not (isinstance(node, Read) and node.is_view):
        return False
    return all(x.along is not None and x.start is None for x in node.access)


def _only(stores: list[Move], work: Pass) -> Pass:
    return replace(work, stores=stores, reduced=(), reductions=[]).pruned()


def _without(stores: list[Move], work: Pass) -> Pass:
    return replace(work, stores=[x for x in work.stores if x not in stores]).pruned()


class _Backlog:
    """The notes for one update, and the steps that write and replay them."""

    def __init__(self, schedule: Schedule, update: Pass, still: set[Node]) -> None:
        self.schedule, self.update = schedule, update
        self.graph = Graph(has_scale=False, has_estimates=False)
        self.count, self.turn = self._variable((), INDEX), self._variable((), INDEX).node
        terms = _terms(update, still | {target for _, target in update.stores})
        self.notes = {x: self._variable((TURNS, *x.extent), x.dtype).node for x in terms.values()}
        successors: dict[Node, Node] = {}
        for node, term in terms.items():
            access = Axis(start=self.turn), *(node.access if _is_fixed_view(node) else ())
            operands = self.notes[term], self.turn
            successors[node] = Read(Op.READ, operands, update.extent, node.dtype, access)
        self.replay = update.reading(successors)

    def take_from(self, work: Pass) -> None:
        schedule, stores, steps = self.schedule, self.update.stores, list[Step]()
        for step in schedule.steps:
            if step is work:
                steps += [*self._noting(), *self._replaying(TURNS)]
                steps += filter(read_by, [_without(stores, work)])
            elif isinstance(step, Repeat) and any(read_by(step).intersection(x) for x in stores):
                steps.append(step._replace(steps=[*self._replaying(1), *step.steps]))
            else:
                steps.append(step)
        lasting = self.count.node, *self.notes.values()
        schedule.steps, schedule.opening = steps, [*schedule.opening, *map(self._clear, lasting)]
        schedule.closing = [*schedule.closing, *self._replaying(1)]

    def _variable(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        array = self.graph.argument(shape, dtype)
        self.schedule.varying.update([array.node] * self.update.varies)
        return array

    def _set(self, target: Node, value: Array) -> Pass:
        return Pass(target.extent, self.update.varies, stores=[(value.node, target)])

    def _clear(self, target: Node) -> Pass:
        return self._set(target, self.graph.full((), 0, target.dtype))

    def _noting(self) -> list[Step]:
        count, following, steps = self.count.node, self.count + 1, list[Step]()
        for term, notes in self.notes.items():
            access = Axis(start=count), *map(Axis, range(len(term.extent)))
            part = Part(term, access, extent=term.extent)
            steps.append(Pass(term.extent, self.update.varies, write=(part, notes)))
        return [count, *steps, following.node, self._set(count, following)]

    def _replaying(self, least: int) -> list[Step]:
        """Of all the noted turns, if there are at least so many."""
        count, goes, is_due = self.count.node, self._variable((), BOOL).node, self.count >= least
        replay = replace(self.replay, turns=Turns(self.turn, count, are_few=least < TURNS))
        body: list[Step] = [replay, self._clear(count), self._clear(goes)]
        return [count, is_due.node, Repeat([goes], [self._set(goes, is_due)], body, is_branch=True)]
