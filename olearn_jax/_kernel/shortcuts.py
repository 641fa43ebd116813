"""A shorter version of a pass over a matrix, for the turns in which some branch is not taken.

The branch's results are then its defaults. If those are plain numbers, such as a mask that is all
false, much of the pass falls away. A loop that takes no turn counts as such a branch.
"""

import math
from dataclasses import replace

from olearn_jax._kernel.nodes import Literal, Loop, Node, Op, Result
from olearn_jax._kernel.schedule import Pass, Shortcut, Step

_LEAST_ELEMENTS = 64


def with_shortcut(step: Step) -> Step:
    if not isinstance(step, Pass) or step.reductions or step.write or len(step.extent) < 2:
        return step
    defaults = {x: default for x in step.inputs if (default := _default_of(x))}
    gathers = any(x.op is Op.READ for x in step.nodes)
    if not defaults or gathers or math.prod(step.extent) < _LEAST_ELEMENTS:
        return step
    test, _ = next(iter(defaults.values()))
    successors: dict[Node, Node] = {x: value for x, (own, value) in defaults.items() if own is test}
    short = step.reading(successors, _folded).pruned()
    return replace(step, shortcut=Shortcut(test, short))


def _default_of(node: Node) -> tuple[Node, Literal] | None:
    """The test of the branch that an array comes from, and the number that it otherwise holds."""
    while node.op is Op.READ and node.is_view:
        node = node.operands[0]
    if isinstance(node, Result) and isinstance(loop := node.operands[0], Loop):
        value = loop.first[loop.carried.index(node.carried)]
        # A loop of depth 0 runs before the turns, which do not have its test.
        if loop.depth and isinstance(value, Literal) and not isinstance(loop.first[0], Literal):
            return loop.first[0], value
    return None


def _folded(node: Node) -> Node:
    first, *rest = node.operands
    if not (isinstance(first, Literal) and first.dtype.kind == "b"):
        return node
    if node.op in (Op.AND, Op.OR):
        return first if first.value == (node.op is Op.OR) else rest[0]
    return rest[not first.value] if node.op is Op.SELECT else node
