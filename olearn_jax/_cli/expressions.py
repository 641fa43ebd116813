"""Learners, adversaries and losses as they are typed in a flag: Python's calls, but never run."""

import ast
import dataclasses
import difflib
import importlib
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import Any, TypeVar

import numpy as np

import olearn_jax as ol
from olearn_jax import _api
from olearn_jax._core.grid import Grid
from olearn_jax._core.module import Module

Built = TypeVar("Built", bound=Module)
_SPACES = (
    *("adversaries", "payoffs", "losses", "sets", "families", "comparators", "schedules"),
    "bandits",
)
_BASES = {"Learner", "PointLearner", "Bandit", "Adversary", "Process", "Comparator"}
_BASES |= {"Loss", "ConvexSet", "Family", "PortfolioLearner", "Payoffs"}
_MOST_GRID_VALUES = 1_000_000
_NAMED = re.compile(r"\s*([^=(]+?)\s*=(.*)", re.DOTALL)
_WORDS = {"inf": math.inf, "nan": math.nan, "true": True, "false": False, "none": None}


class Grids:
    """The values of --grid. Each goes to every field of its name that an expression leaves out."""

    def __init__(self, texts: list[str] | None = None) -> None:
        self.values = dict(map(_parse_grid, texts or ()))
        self.unused = set(self.values)

    def for_fields(self, kind: type, positional: int, named: Iterable[str]) -> dict[str, Grid]:
        specs = dataclasses.fields(kind)
        given = {*named, *[x.name for x in specs if not x.kw_only][:positional]}
        wanted = {x.name for x in specs} & self.values.keys() - given
        if kind is ol.Hedge:
            wanted.discard("beta")  # It would clash with the learning rate; write beta=grid([...]).
        self.unused -= wanted
        return {name: ol.grid(self.values[name]) for name in wanted}


def by_name(texts: list[str], kind: type[Built], grids: Grids) -> dict[str, Built]:
    """Each is NAME=EXPRESSION, or an expression that is its own name."""
    found = {}
    for text in texts:
        name, expression = named.groups() if (named := _NAMED.match(text)) else (text, text)
        if name in found:
            raise ValueError(f"{name!r} is given twice")
        found[name] = parse(expression, kind, grids)
    return found


def parse(text: str, kind: type[Built], grids: Grids | None = None) -> Built:
    """Build `Name` or `Name(arguments)`. Letter case, hyphens and underscores do not matter."""
    head, bracket, rest = text.strip().partition("(")
    try:
        tree = ast.parse(head.replace("-", "") + bracket + rest, mode="eval").body
    except (SyntaxError, RecursionError):
        raise ValueError(f"cannot read {text!r}; write it like 'Hedge(eta=0.1)'") from None
    value = _value_of(tree, grids or Grids(), kind)
    if not isinstance(value, kind):
        raise ValueError(f"{text!r} is no {kind.__name__.lower()}; choose from {_choices(kind)}")
    return value


def _value_of(node: ast.expr, grids: Grids, kind: type = Module) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -_value_of(operand, grids)
        case ast.List(items) | ast.Tuple(items):
            return [_value_of(item, grids) for item in items]
        case ast.Dict(keys, items) if all(isinstance(key, ast.Constant) for key in keys):
            return {key.value: _value_of(x, grids) for key, x in zip(keys, items, strict=True)}  # type: ignore[union-attr]
        case ast.Attribute(ast.Name("optax"), name) if _takes_rate(_of_optax(name)):
            return _of_optax(name)
        case ast.Name(name) if name.lower() in _WORDS:
            return _WORDS[name.lower()]
        case ast.Name() | ast.Attribute():
            return _value_of(ast.Call(node, [], []), grids, kind)
        case ast.Call(callee, arguments, keywords):
            build = _find(ast.unparse(callee), kind)
            positional = [_value_of(argument, grids) for argument in arguments]
            named = {str(x.arg): _value_of(x.value, grids) for x in keywords}
            if isinstance(build, type):
                named |= grids.for_fields(build, len(positional), named)
                _require_settings(build, positional, named)
            return build(*positional, **named)
    raise ValueError(f"cannot read {ast.unparse(node)!r}: use numbers, lists, names and calls")


def _require_settings(kind: type, positional: list, named: dict) -> None:
    for x in list(inspect.signature(kind).parameters.values())[len(positional) :]:
        if x.default is x.empty and x.name not in named:
            raise ValueError(
                f"{kind.__name__} needs {x.name}; write '{kind.__name__}({x.name}=...)' or, to "
                f"sweep a number, give --grid {x.name}=VALUES"
            )


def _of_optax(name: str) -> Callable | None:
    return getattr(importlib.import_module("optax"), name, None)


def _takes_rate(optimiser: object) -> bool:
    """Whether it needs a learning rate, which `FromOptax` then gives it."""
    parameters = inspect.signature(optimiser).parameters if inspect.isfunction(optimiser) else {}
    return "learning_rate" in parameters and parameters["learning_rate"].default is Parameter.empty


def _classes(kind: type, with_optax: bool = True) -> dict[str, type]:
    spaces = _api, *(getattr(ol, name) for name in _SPACES)
    found = {name: x for space in spaces for name, x in vars(space).items() if isinstance(x, type)}
    found |= {"FromOptax": ol.FromOptax} if with_optax else {}
    return {name: x for name, x in found.items() if issubclass(x, kind) and name not in _BASES}


def _choices(kind: type) -> str:
    return ", ".join(sorted(_classes(kind)))


def _find(dotted: str, kind: type) -> Callable:
    home, _, name = dotted.rpartition(".")
    if home == "optax" and (found := _of_optax(name)):
        return found
    if home and home.split(".")[0] not in ("ol", *_SPACES):
        return _users_class(home, name)
    key = name.replace("_", "").lower()
    for with_optax in (False, True):  # It is slow to import.
        known = {x.lower(): y for x, y in _classes(Module, with_optax).items()} | {"grid": ol.grid}
        if key in known:
            return known[key]
    near = difflib.get_close_matches(key, [x.lower() for x in _classes(kind)], 1)
    hint = f"did you mean {known[near[0]].__name__}?" if near else f"choose from {_choices(kind)}"
    raise ValueError(f"unknown name {name!r}; {hint}")


def _users_class(module: str, name: str) -> type:
    sys.path.append("")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot load {module}.{name}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Module)):
        raise ValueError(f"{module}.{name} is not a subclass of a learner, an adversary or a loss")
    return found


def _parse_grid(text: str) -> tuple[str, np.ndarray]:
    """NAME=A,B,C, or NAME=LOW:HIGH:COUNT, which is geometric unless LOW is 0 or less."""
    name, _, values = text.partition("=")
    try:
        if ":" not in values:
            return name.strip(), np.array([float(x) for x in values.split(",")])
        low, high, count = values.split(":")
        if 0 < int(count) <= _MOST_GRID_VALUES:
            spaced: Callable = np.geomspace if min(float(low), float(high)) > 0 else np.linspace
            return name.strip(), spaced(float(low), float(high), int(count))
    except ValueError:
        pass
    raise ValueError(
        f"cannot read --grid {text}; write eta=0.1,0.5,1 or eta=0.01:10:20, "
        f"with at most {_MOST_GRID_VALUES:,} values"
    )
