"""From a jaxpr to a graph: calls are inlined, and every kind of control flow becomes a loop."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from olearn_jax._core.rarely import UNUSUAL
from olearn_jax._core.tracing import settings
from olearn_jax._kernel import elementwise, indexing, reducing, routines
from olearn_jax._kernel.graph import Array, Graph, Unsupported
from olearn_jax._kernel.nodes import BOOL, Op, Shape

# A key is one number, its two words side by side, so that it is indexed as any element is.
_KEY, _KEY_NAME = np.dtype(np.uint64), "key<fry>"
_DTYPES = {np.dtype(x) for x in ("?", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")}
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
_IDENTITIES = {
    *("copy", "device_put", "name", "optimization_barrier", "random_clone"),
    *("sharding_constraint", "stop_gradient"),
}
# These parameters change no value. Any other that a rule does not take makes it unsupported.
_HINTS = {
    *("accuracy", "indices_are_sorted", "out_sharding", "sharding", "unique_indices"),
    *("branches_platforms", "memory_space", "unroll", "weak_type"),
}
# These accept or reject by a difference of large logarithms, so rounding changes some draws.
_SENSITIVE_SAMPLERS = {"_poisson", "_poisson_rejection", "binomial"}


def dtype_of(aval: jax.ShapeDtypeStruct) -> np.dtype:
    """The dtype in which the kernel holds an array."""
    if math.prod(aval.shape) >= 2**31:
        raise Unsupported(f"indices of more than 32 bits, for an array of shape {aval.shape}")
    return _held_as(aval.dtype)


@functools.cache
def _held_as(dtype: np.dtype) -> np.dtype:
    if str(dtype) == _KEY_NAME:
        return _KEY
    if dtype not in _DTYPES:
        raise Unsupported(f"the dtype {dtype}")
    return dtype


def to_memory(value: jax.Array | np.ndarray, aval: jax.ShapeDtypeStruct) -> np.ndarray:
    """An array as the kernel reads it. It is not copied if it is so already."""
    if _held_as(aval.dtype) == aval.dtype:
        return np.require(value, aval.dtype, ("C", "A", "E"))
    return np.array(jax.random.key_data(value), np.uint32, order="C").view(_KEY)[..., 0]


def from_memory(values: np.ndarray, aval: jax.ShapeDtypeStruct) -> np.ndarray | jax.Array:
    if _held_as(aval.dtype) == aval.dtype:
        return values
    words = jax.numpy.asarray(np.array(values[..., None]).view(np.uint32))
    return jax.random.wrap_key_data(words, impl="threefry2x32")


class Lowering:
    """Adds the operations of jaxprs to a graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # The results of calls, for each loop that is open. A round repeats its calls many times.
        self._calls: list[dict[tuple, list[Array]]] = [{}]

    def call(self, closed: Any, arguments: Sequence[Array]) -> list[Array]:
        key = closed, *(x.node for x in arguments)
        for calls in self._calls:
            if key in calls:
                return calls[key]
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            known[var] = self.graph.constant(to_memory(value, var.aval))

        def value_of(var: Any) -> Array:
            aval = var.aval
            if not isinstance(var, Literal):
                return known[var]
            if aval.shape or aval.dtype not in _DTYPES:
                return self.graph.constant(to_memory(var.val, aval))
            return self.graph.full((), var.val, aval.dtype)

        for equation in _needed(jaxpr):
            results = self._apply(equation, [value_of(var) for var in equation.invars])
            for var, result in zip(equation.outvars, results, strict=True):
                known[var] = _checked(result, var.aval, equation.primitive.name)
        self._calls[-1][key] = results = [value_of(var) for var in jaxpr.outvars]
        return results

    def _apply(self, equation: Any, operands: list) -> Sequence[Array]:
        if (name := equation.primitive.name) in _CALLS:
            return self.call(equation.params[_CALLS[name]], operands)
        if name in ("while", "random_poisson") and _is_sensitive_sampler(equation):
            self.graph.has_fragile_draws = True
        if name in _IDENTITIES:
            if equation.params.get("name") == UNUSUAL:
                self.graph.unusual.add(operands[0].node)
            return operands
        params = {key: value for key, value in equation.params.items() if key not in _HINTS}
        for aval in (outputs := [var.aval for var in equation.outvars]):
            dtype_of(aval)
        if name in routines.ROUTINES:
            largest = routines.LARGEST_ORDERS.get(name)
            if largest and _order(operands[0], operands[-1]) > largest:
                self.graph.note_slow_step()
            avals = tuple(jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars)
            _require_parameters(name, routines.ROUTINES[name], params)
            return self.call(routines.traced(name, (*params.items(),), avals, settings()), operands)
        if name in _OWN_RULES:
            rule, operands = _OWN_RULES[name], [self, outputs, *operands]
        elif name in elementwise.RULES:
            rule, shape = elementwise.RULES[name], outputs[0].shape
            operands = [_at_shape(x, shape) for x in operands]
        elif name in _RULES:
            rule = _RULES[name]
        else:
            raise Unsupported(f"the operation {name}")
        _require_parameters(name, rule, params)
        results = rule(*operands, **params)
        return [results] if isinstance(results, Array) else results

    def _in_body(self, closed: ClosedJaxpr, arguments: Sequence[Array]) -> list[Array]:
        self._calls.append({})
        results = self.call(closed, arguments)
        self._calls.pop()
        return results

    def _zeros(self, avals: Sequence[jax.ShapeDtypeStruct]) -> list[Array]:
        return [self.graph.full(aval.shape, 0, dtype_of(aval)) for aval in avals]

    def _while(
        self,
        outputs: list,
        *operands: Array,
        cond_jaxpr: ClosedJaxpr,
        cond_nconsts: int,
        body_jaxpr: ClosedJaxpr,
        body_nconsts: int,
    ) -> list[Array]:
        for_test, rest = operands[:cond_nconsts], operands[cond_nconsts:]
        for_body, first = rest[:body_nconsts], rest[body_nconsts:]
        if cond_jaxpr.out_avals[0].shape:
            body_jaxpr, cond_jaxpr = _with_one_test(body_jaxpr, cond_jaxpr, len(first))
            for_body = (*for_test, *for_body)

        goes = self.call(cond_jaxpr, [*for_test, *first])[0]

        def loop(*constants: Array) -> list[Array]:
            def turn(_: Array, *carry: Array) -> list[Array]:
                following = self._in_body(body_jaxpr, [*constants, *carry])
                return [*self._in_body(cond_jaxpr, [*for_test, *following]), *following]

            return self.graph.loop([goes, *first], turn)[1:]

        # What all turns have in common is computed before them. For a matrix that may be much.
        has_matrix = any(len(x.node.extent) > 1 for x in for_body)
        is_guarded = has_matrix and goes.literal is None
        return self._branch(goes, loop, for_body, first) if is_guarded else loop(*for_body)

    def _scan(
        self,
        outputs: list,
        *operands: Array,
        jaxpr: ClosedJaxpr,
        length: int,
        reverse: bool,
        num_consts: int = 0,
        num_carry: int = 0,
        ft_in: Any = None,
        ft_out: object = None,
    ) -> list[Array]:
        """From JAX 0.11, `ft_in` and `ft_out` take the place of the two counts."""
        fixed, carried = (num_consts, num_carry) if ft_in is None else map(len, ft_in.unpack()[:2])
        if len(outputs) != len(jaxpr.out_avals) or len(operands) != len(jaxpr.in_avals):
            raise Unsupported("a scan that forwards its inputs")

        def step(carry: Sequence[Array], row: Sequence[Array]) -> list[Array]:
            return self._in_body(jaxpr, [*operands[:fixed], *carry, *row])

        carry, rows = operands[fixed : fixed + carried], operands[fixed + carried :]
        stacked = self._zeros(outputs[carried:])
        return reducing.scan(self.graph, step, carry, rows, stacked, length, reverse)

    def _cond(
        self, outputs: list, which: Array, *operands: Array, branches: Sequence
    ) -> list[Array]:
        """A branch that computes nothing gives the results that the others replace."""
        if which.literal is not None:
            return self.call(branches[np.clip(which.literal, 0, len(branches) - 1)], operands)
        free = next((x for x in branches if not x.eqns), None)
        results = self._zeros(outputs) if free is None else self.call(free, operands)
        for index, branch in enumerate(branches):
            if branch is not free:
                taken = functools.partial(lambda x, *given: self.call(x, given), branch)
                results = self._branch(
                    _takes(which, index, len(branches)), taken, operands, results
                )
        return results

    def _branch(
        self, test: Array, taken: Callable, operands: Sequence[Array], otherwise: Sequence[Array]
    ) -> list[Array]:
        """A loop that turns once or never, so that it is free if no lane takes it."""

        def turn(*_: Array) -> list[Array]:
            self._calls.append({})
            self.graph.branches += 1
            results = taken(*map(self.graph.pinned, operands))
            self.graph.branches -= 1
            self._calls.pop()
            return [self.graph.full((), False, BOOL), *results]

        return self.graph.loop([test, *otherwise], turn)[1:]

    def _linear_solve(
        self, outputs: list, *operands: Array, const_lengths: Any, jaxprs: Any
    ) -> list[Array]:
        start = const_lengths.matvec + const_lengths.vecmat
        for_solve = operands[start : start + const_lengths.solve]
        return self.call(jaxprs.solve, [*for_solve, *operands[sum(const_lengths) :]])

    def _platform_index(self, outputs: list, platforms: Sequence) -> Array:
        named = [index for index, names in enumerate(platforms) if names and "cpu" in names]
        return self.graph.full((), named[0] if named else platforms.index(None), outputs[0].dtype)

    def _iota(self, outputs: list, dtype: np.dtype, shape: Shape, dimension: int) -> Array:
        return elementwise.convert(self.graph.index(shape, dimension), dtype)


def _takes(which: Array, index: int, branches: int) -> Array:
    """Whether `cond` takes a branch. A test that JAX has made 1 or 0 is used as it was."""
    test, *values = which.node.operands if which.node.op is Op.SELECT else [which.node]
    if branches == 2 and [getattr(x, "value", None) for x in values] == [1, 0]:
        holds = Array(which.graph, test, ())
        return holds if index else ~holds
    return which.max(0).min(branches - 1).eq(index)


def _at_shape(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else x.broadcast(shape, range(len(x.shape)))


def _wrap_key(words: Array, impl: object) -> Array:
    low, high = indexing.unstack(words, len(words.shape) - 1)
    return low.cast(_KEY) | (high.cast(_KEY) << 32)


def _unwrap_key(keys: Array) -> Array:
    return indexing.stack(keys.cast(np.uint32), (keys >> 32).cast(np.uint32), axis=len(keys.shape))


_RULES: dict[str, Callable] = (
    indexing.RULES | reducing.RULES | {"random_wrap": _wrap_key, "random_unwrap": _unwrap_key}
)
_OWN_RULES: dict[str, Callable] = {
    "while": Lowering._while,
    "scan": Lowering._scan,
    "cond": Lowering._cond,
    "custom_linear_solve": Lowering._linear_solve,
    "platform_index": Lowering._platform_index,
    "iota": Lowering._iota,
    "empty": lambda lowering, outputs, shape, dtype: lowering._zeros(outputs),
    "empty2": lambda lowering, outputs, dtype: lowering._zeros(outputs),
}


def _needed(jaxpr: Jaxpr) -> list:
    """The equations that the outputs depend on, and those with effects."""
    live, kept = {id(var) for var in jaxpr.outvars}, []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not live.isdisjoint(map(id, equation.outvars)):
            live.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def _order(matrix: Array, side: Array) -> float:
    """That of a square problem of as much work. For a factorisation, the side is the matrix."""
    return (max(matrix.shape[-2:]) * math.prod(side.shape[-2:])) ** (1 / 3)


def _is_sensitive_sampler(equation: JaxprEqn) -> bool:
    """JAX inlines some samplers, so only the traceback shows where an equation comes from."""
    frames = getattr(equation.source_info.traceback, "frames", ())
    return any(x.function_name in _SENSITIVE_SAMPLERS and "jax" in x.file_name for x in frames)


def _checked(result: Array, aval: jax.ShapeDtypeStruct, name: str) -> Array:
    """A rule that JAX has outgrown must not go on to give a wrong number."""
    if result.shape != aval.shape and not result.node.extent:
        result = Array(result.graph, result.node, aval.shape)
    if result.shape != aval.shape or result.dtype != dtype_of(aval):
        raise Unsupported(f"the operation {name} with a result of type {aval}")
    return result


def _require_parameters(name: str, rule: Callable, params: dict[str, object]) -> None:
    code = getattr(rule, "__code__", None)
    for key in params:
        if not code or key not in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            raise Unsupported(f"the parameter {key} of the operation {name}")


def _with_one_test(body: ClosedJaxpr, test: ClosedJaxpr, carried: int) -> tuple[ClosedJaxpr, ...]:
    """`vmap` leaves a loop with a test for each entry. An entry that fails it stays as it is."""
    count = len(test.in_avals) - carried
    run_body, run_test = (jax.extend.core.jaxpr_as_fun(x) for x in (body, test))

    def masked_body(*given: jax.Array) -> list[jax.Array]:
        carry = given[len(given) - carried :]
        (goes,) = run_test(*given[:count], *carry)
        return [
            jax.lax.select(jax.lax.broadcast_in_dim(goes, old.shape, range(goes.ndim)), new, old)
            for new, old in zip(run_body(*given[count:]), carry, strict=True)
        ]

    return (
        jax.make_jaxpr(masked_body)(*test.in_avals[:count], *body.in_avals),
        jax.make_jaxpr(lambda *given: run_test(*given)[0].any())(*test.in_avals),
    )
