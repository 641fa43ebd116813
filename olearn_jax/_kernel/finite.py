"""A body without its guards against inf and NaN, which are a third of most rounds.

A number that is not finite spreads through sums and products, and stays in a running total for
good. So if a body's totals are finite after its turns, all that fed them was finite in every turn,
and no guard on those values had anything to do. The hopeful body leaves such guards out, and looks
at its totals once a call. If one is not finite, the careful body plays those turns again.
It also does so for a setting that is marked as `unusual`, whose code the hopeful body leaves out.
"""

import functools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from olearn_jax._kernel.emit import Signature
from olearn_jax._kernel.graph import Array, Graph
from olearn_jax._kernel.nodes import BOOL, COMPARISONS, Literal, Loop, Node, Op, Read, Reduce

_SPREADING = {Op.ADD, Op.SUB, Op.MUL, Op.FMA, Op.NEG, Op.ABS, Op.SQRT, Op.COPY, Op.RESHAPE}
_WITHOUT_NAN = {Op.MAX: Op.PLAIN_MAX, Op.MIN: Op.PLAIN_MIN}
# These are finite if their operands are.
_KEEPING = {Op.NEG, Op.ABS, Op.COPY, Op.RESHAPE, Op.READ, Op.SELECT}
_KEEPING |= {*_WITHOUT_NAN, *_WITHOUT_NAN.values()}
_COMPARING = {Op.EQ: operator.eq, Op.NE: operator.ne, Op.LT: operator.lt, Op.LE: operator.le}


def hopeful(graph: Graph, nodes: Signature) -> tuple[Graph, Signature] | None:
    """The hopeful body, unless it has no fewer guards, or a NaN might keep it in a loop."""
    live = needed(nodes.results)
    if not all(_is_bounded(x, x.following[0]) for x in live if isinstance(x, Loop)):
        return None
    doubted: set[Node] = set()
    while True:
        rewriter = _Rewriter(graph, live, doubted)
        results = [rewriter.successors.get(x, x) for x in nodes.results]
        totals, watched = _watched(dict(zip(nodes.carried, results, strict=False)))
        for node in rewriter.graph.nodes:
            watched.update([node] if _follows_from(watched, node) else [])
        unproved = {x for x, successor in rewriter.assumed.items() if successor not in watched}
        if not unproved:
            break
        doubted |= unproved
    if not rewriter.assumed or not totals:
        return None
    new = rewriter.graph
    tests = [~(abs(Array(new, x, x.extent)) < np.inf) for x in totals]
    tests += [Array(new, rewriter.successors[x], ()) for x in rewriter.unusual]
    alarm = functools.reduce(operator.or_, (x.reduce(Op.OR, range(len(x.shape))) for x in tests))
    return new, nodes._replace(results=results, alarm=alarm.node)


class _Rewriter:
    """Makes a graph in which every float that a guard tests is `assumed` finite, unless doubted."""

    def __init__(self, old: Graph, live: Sequence[Node], doubted: set[Node]) -> None:
        self.graph, self.doubted = Graph(old.has_scale, old.has_estimates), doubted
        self.successors: dict[Node, Node] = {}
        self.assumed: dict[Node, Node] = {}
        self.unusual = [x for x in live if x in old.unusual and not (x.depth or x.extent)]
        # The booleans that are then the same everywhere.
        self._truths = dict.fromkeys(self.unusual, False)
        for node in live:
            self.successors[node] = self._simplified(node) or self._renewed(node)

    def _renewed(self, node: Node, **changes: object) -> Node:
        is_same = not isinstance(node, Loop) and all(self.successors[x] is x for x in node.operands)
        if changes or not is_same:
            node = node.reading(self.successors).later(**changes)
        return self.graph.new(node)

    def _assume(self, node: Node) -> bool:
        node = node.operands[0] if node.op is Op.ABS else node
        if is_open := node.dtype.kind == "f" and node not in self.doubted:
            self.assumed[node] = self.successors[node]
        return is_open

    def _simplified(self, node: Node) -> Node | None:
        if node.depth > 1 or not node.operands:
            return None
        if node.dtype == BOOL and (truth := self._truth(node)) is not None:
            self._truths[node] = truth
        if (same := self._same_as(node)) is not None and same.extent == node.extent:
            return self.successors[same]
        if node.op in _WITHOUT_NAN:
            tested = [x for x in node.operands[1:] if not isinstance(x, Literal)]
            is_plain = tested and not isinstance(node.operands[0], Literal)
            if is_plain and self._assume(tested[0]):
                return self._renewed(node, op=_WITHOUT_NAN[node.op])
        return self._reduced(node) if isinstance(node, Reduce) else None

    def _truth(self, node: Node) -> bool | None:
        truths = [self._truth_of(x) for x in node.operands]
        if node.op in (Op.AND, Op.OR) and (node.op is Op.OR) in truths:
            return node.op is Op.OR
        if node.op in (Op.AND, Op.OR, Op.XOR) and None not in truths:
            return getattr(operator, f"__{node.op}__")(*truths)
        if node.op is Op.READ or (isinstance(node, Reduce) and node.combine in (Op.AND, Op.OR)):
            return truths[0]
        if node.op not in COMPARISONS:
            return None
        # Any finite number compares with itself, and with an infinity, as 0 does.
        others = {x for x in node.operands if not _is_unbounded(x)}
        is_guard = len(others) == 1 and node.operands[0].dtype.kind == "f"
        if not (is_guard and self._assume(others.pop())):
            return None
        values = [x.value if _is_unbounded(x) else 0 for x in node.operands]  # type: ignore[attr-defined]
        return bool(_COMPARING[node.op](*values))

    def _truth_of(self, node: Node) -> bool | None:
        is_given = isinstance(node, Literal) and node.dtype == BOOL
        return bool(node.value) if is_given else self._truths.get(node)  # type: ignore[attr-defined]

    def _same_as(self, node: Node) -> Node | None:
        """The operand that a selection or a logical operation merely passes on."""
        if node.op is Op.SELECT:
            test, chosen, other = node.operands
            truth = self._truth_of(test) or self.successors[chosen] is self.successors[other]
            return chosen if truth else other if self._truth_of(test) is False else None
        if node.op in (Op.AND, Op.OR) and node.dtype == BOOL:
            for known, other in (node.operands, node.operands[::-1]):
                if self._truth_of(known) is (node.op is Op.AND):
                    return other
        return None

    def _reduced(self, node: Reduce) -> Node | None:
        (term,) = node.operands
        if (
            node.combine is Op.ADD
            and (weighted := term.as_weighted())
            and self._assume(weighted[1])
        ):
            return self._renewed(node, operands=(self.successors[term.operands[2]],))
        if node.combine not in _WITHOUT_NAN or not self._assume(term):
            return None
        op, line = _WITHOUT_NAN[node.combine], self.successors[term]
        arrays = [x for x in line.operands if x.extent]
        if line.op not in (Op.MUL, Op.FMA) or len(arrays) != 1 or node.extent:
            return self._renewed(node, combine=op)
        # a x + b is least at one of the ends of x, which all the lanes may have in common.
        whole, axes = Array(self.graph, arrays[0], node.over), node.axes
        ends = (whole.reduce(x, axes).node for x in _WITHOUT_NAN.values())
        at_ends = [self.graph.new(line.reading({arrays[0]: x}).later(extent=())) for x in ends]
        return self.graph.new(Node(op, tuple(at_ends), (), node.dtype))


def needed(outputs: Iterable[Node]) -> list[Node]:
    found, waiting = set(), list(outputs)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            inner = (*node.carried, *node.following) if isinstance(node, Loop) else ()
            waiting += [*node.operands, *inner]
    return sorted(found, key=lambda node: node.order)


def _is_bounded(loop: Loop, goes_on: Node) -> bool:
    """Whether a loop is a branch, or counts its turns up to a limit that it cannot move."""
    if goes_on.op is Op.AND:
        return any(_is_bounded(loop, x) for x in goes_on.operands)
    if goes_on.op is not Op.LT:
        return goes_on.is_zero
    count, limit = goes_on.operands
    following = dict(zip(loop.carried, loop.following, strict=True))
    is_fixed = limit.depth <= loop.depth or following.get(limit) is limit
    if not is_fixed or count.op is not Op.ADD or count.dtype.kind == "f":
        return False
    before, step = count.operands
    return following.get(before) is count and isinstance(step, Literal) and bool(step.value == 1)


def _is_unbounded(node: Node) -> bool:
    return isinstance(node, Literal) and not np.isfinite(node.value)


def _watched(following: dict[Node, Node]) -> tuple[list[Node], set[Node]]:
    """The totals, which are the carried arrays that never recover, and all that spreads to them."""
    totals = [x for x in following if x.dtype.kind == "f"]
    while True:
        watched, waiting = set(), [following[x] for x in totals]
        while waiting:
            if (node := waiting.pop()) not in watched:
                watched.add(node)
                waiting += _spoilt_by(node)
        if watched.issuperset(totals):
            return totals, watched
        totals = [x for x in totals if x in watched]


def _spoilt_by(node: Node) -> Sequence[Node]:
    """The operands of which every element must be finite, if the node is."""
    if node.op in _SPREADING or (isinstance(node, Reduce) and node.combine is Op.ADD):
        return node.operands
    if node.op is Op.SELECT and any(map(_is_unbounded, node.operands[1:])):
        return [x for x in node.operands[1:] if not isinstance(x, Literal)]
    return node.operands[:1] if node.op is Op.DIV or _reads_all(node) else ()


def _reads_all(node: Node) -> bool:
    if not isinstance(node, Read):
        return False
    axes = [x.along for x in node.access if x.along is not None and x[1:] == (1, 0, None)]
    sizes = tuple(node.extent[axis] for axis in dict.fromkeys(axes))
    return sizes == node.operands[0].extent


def _follows_from(finite: set[Node], node: Node) -> bool:
    """Whether a node is finite because its operands are."""
    if isinstance(node, Literal) or node.dtype.kind != "f":
        return not _is_unbounded(node)
    keeps = (node.combine if isinstance(node, Reduce) else node.op) in _KEEPING
    return keeps and finite.issuperset(node.operands)
