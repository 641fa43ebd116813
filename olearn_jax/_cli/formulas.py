"""A claimed bound as it is typed in a flag, such as `eta * L + ln(K) / eta`."""

import ast
import functools
import operator
from collections.abc import Callable, Mapping

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._analysis.attack import RunSoFar
from olearn_jax._core.module import walk
from olearn_jax._protocol.learner import Learner
from olearn_jax.sets._geometry import norm

_OPERATORS: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_FUNCTIONS: dict[str, Callable] = {
    "sqrt": jnp.sqrt,
    "ln": jnp.log,
    "log": jnp.log,
    "log2": jnp.log2,
    "exp": jnp.exp,
    "min": jnp.minimum,
    "max": jnp.maximum,
}


def parse_claim(text: str, learner: Learner) -> Callable[[RunSoFar], Array]:
    try:
        tree = ast.parse(text.strip().replace("^", "**"), mode="eval").body
    except (SyntaxError, RecursionError):
        raise ValueError(f"cannot read --bound {text!r}; write it like 'sqrt(T * ln(K))'") from None
    settings = {path[-1]: x for path, x, _ in walk(learner) if isinstance(x, float)}
    return lambda run: _value_of(settings | _names_in(run), tree)


def _names_in(run: RunSoFar) -> dict[str, ArrayLike]:
    names: dict[str, ArrayLike] = {"T": run.rounds, "K": run.experts, "L": run.best_loss}
    return names if run.point is None else names | {"d": run.dimension, "r": norm(run.point)}


def _value_of(names: Mapping[str, ArrayLike], node: ast.expr) -> Array:
    value_of = functools.partial(_value_of, names)
    match node:
        case ast.Constant(int() | float() as number):
            return jnp.asarray(number, float)
        case ast.Name(name) if name in names:
            return jnp.asarray(names[name], float)
        case ast.UnaryOp(ast.USub(), operand):
            return -value_of(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](value_of(left), value_of(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(value_of, arguments))
    raise ValueError(
        f"cannot read {ast.unparse(node)!r} in --bound; it may use + - * / ^, the functions "
        f"{', '.join(_FUNCTIONS)}, and the names {', '.join(names)}"
    )
