"""The frozen pytree that learners, adversaries, losses and sets are made of."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from olearn_jax._core.grid import Grid, labels_of
from olearn_jax._core.masks import unmasked
from olearn_jax._core.printing import shown
from olearn_jax._core.ranges import SIMPLEX, require_count, require_within

Scalar: TypeAlias = float | jax.Array
# A tree of arrays whose structure a user may choose, such as a state or an outcome.
PyTree: TypeAlias = Any
Path: TypeAlias = tuple[str, ...]
Tree = TypeVar("Tree")
_INTEGER_WIDTHS = {"int32", "int64"}, {"uint32", "uint64"}
_MOST_BUILT = 64


def field(
    *,
    default: object = dataclasses.MISSING,
    within: str | None = None,
    static: bool = False,
    array: bool = False,
    kw_only: Any = dataclasses.MISSING,
    from_loss: str | None = None,
    tree: bool = False,
    first_default: object = dataclasses.MISSING,
) -> Any:
    """Declare a field of a learner, an adversary, a loss or a set.

    Args:
        default: Its value when none is given.
        within: Its range, such as `"(0, 1]"` or `"simplex"`. Construction checks it, and `tune`
            keeps to it.
        static: Whether it fixes shapes or structure, so that a new value compiles anew. A static
            field with a range is a whole number. A field of type `int` is always static.
        array: Whether a field with a range may hold an array instead of one number.
        kw_only: Whether it must be given by name.
        from_loss: What a learner's field gets if it is None: the loss's "span" under `Convex`, or
            its "learning_rate" under `ExpConcave` and `Mixable`.
        tree: Whether it holds any pytree of arrays, so that a tuple of them is not stacked.
        first_default: If the default has changed, the earlier one, with which files were saved.
    """
    if from_loss not in (None, "span", "learning_rate"):
        raise ValueError(f'from_loss must be "span" or "learning_rate", not {from_loss!r}')
    array = array or within == SIMPLEX
    metadata = {"within": within, "static": static, "array": array, "from_loss": from_loss}
    first = default if first_default is dataclasses.MISSING else first_default
    more = {"tree": tree, "first_default": first}
    return dataclasses.field(default=default, metadata=metadata | more, kw_only=kw_only)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Module:
    """A frozen dataclass and a pytree. Numbers are leaves; functions, text and flags are static.

    Numbers stay Python floats or NumPy arrays, so that building a module starts no backend and
    loses no digits before a float64 run.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A record keeps the `__repr__` that it inherits.
        dataclasses.dataclass(frozen=True, eq=False, repr=not hasattr(cls, "_IS_RECORD"))(cls)
        # Not register_dataclass: on JAX 0.10.2 classes with equal field names share a jit cache.
        unflatten = functools.partial(_unflatten, cls)
        jax.tree_util.register_pytree_with_keys(cls, _flatten_with_keys, unflatten, _flatten)

    def __post_init__(self) -> None:
        static, labels = [], {}
        for spec in fields(self):
            value = getattr(self, spec.name)
            labels[spec.name] = value.labels if isinstance(value, Grid) else labels_of(value)
            value = _checked(self, spec, value)
            object.__setattr__(self, spec.name, value)
            if _is_declared_static(spec) or _is_structure(value):
                static.append(spec.name)
        object.__setattr__(self, "_static", tuple(static))
        if any(labels.values()):
            object.__setattr__(self, "_labels", {name: x for name, x in labels.items() if x})
        if next(grids(self), None) is None:
            self.check()
        else:
            _check_grid_points(self)

    def check(self) -> None:
        """Raise if the fields do not fit together. It never sees a grid, but may see tracers."""

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed, checked as a new one is."""
        copy = dataclasses.replace(self, **changes)  # type: ignore[type-var]
        if kept := {name: x for name, x in field_labels(self).items() if name not in changes}:
            vars(copy)["_labels"] = kept | field_labels(copy)
        return copy


def field_labels(module: Module) -> dict[str, tuple[str, ...]]:
    """For each field that came from pandas, the labels along its last axis. `jit` drops them."""
    return vars(module).get("_labels", {})


def remember(module: Module, name: str, value: Hashable) -> None:
    """Keep a static fact that is no field, from `__post_init__`."""
    vars(module).update({name: value}, _static=(*vars(module)["_static"], name))


def is_stated(module: Module, name: str, about: str) -> bool:
    """Whether a member was written with the method that it is about, and not for an ancestor's."""
    writers = [x for x in type(module).__mro__ if name in vars(x) or about in vars(x)]
    return name in vars(writers[0])


def fields(module: Module) -> tuple[dataclasses.Field, ...]:
    return _fields_of(type(module))


_fields_of: Callable[[type], tuple] = functools.lru_cache(256)(dataclasses.fields)


def walk(node: object, path: Path = (), static: bool = False) -> Iterator[tuple[Path, Any, bool]]:
    """Every value under a module, static ones too, with its path and whether it is static."""
    if isinstance(node, Module):
        for spec in fields(node):
            fixed = static or spec.name in vars(node)["_static"]
            yield from walk(getattr(node, spec.name), (*path, spec.name), fixed)
    elif type(node) is tuple:
        for index, item in enumerate(node):
            yield from walk(item, (*path, str(index)), static)
    else:
        yield path, node, static


def grids(node: object) -> Iterator[tuple[Path, Grid, bool]]:
    return (entry for entry in walk(node) if isinstance(entry[1], Grid))


def fill_grids(node: Tree, value_of: Callable[[Path, Grid], object], *, check: bool = True) -> Tree:
    """Put a value in place of each grid. Unchecked, it can be a whole batch of values."""

    def fill(part: PyTree, path: Path) -> PyTree:
        if isinstance(part, Grid):
            return value_of(path, part)
        if next(grids(part), None) is None:
            return part
        if type(part) is tuple:
            return tuple(fill(item, (*path, str(index))) for index, item in enumerate(part))
        changes = {x.name: fill(getattr(part, x.name), (*path, x.name)) for x in fields(part)}
        filled = part.replace(**changes) if check else part
        return unchecked_replace(filled, _labels=field_labels(part), **({} if check else changes))

    return fill(node, ())


def unchecked_replace(module: Tree, **changes: object) -> Tree:
    """A copy with some leaves changed, for values that are derived rather than given."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **changes)
    return copy


def with_leaves(node: Tree, values: Mapping[Path, object]) -> Tree:
    """A copy with new leaves, unchecked, at some paths."""
    for path, value in values.items():
        node = _put(node, path, value)
    return node


def _put(node: PyTree, path: Path, value: object) -> PyTree:
    if not path:
        return value
    if type(node) is tuple:
        index = int(path[0])
        return (*node[:index], _put(node[index], path[1:], value), *node[index + 1 :])
    changed = {path[0]: _put(getattr(node, path[0]), path[1:], value)}
    static = tuple(name for name in vars(node)["_static"] if (name,) != path)
    return unchecked_replace(node, **changed, _static=static)


def value_at(node: PyTree, path: Path) -> PyTree:
    for name in path:
        node = node[int(name)] if type(node) is tuple else getattr(node, name)
    return node


def select(condition: ArrayLike, chosen: Tree, otherwise: Tree) -> Tree:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda *pair: jnp.where(condition, *pair), chosen, otherwise)


def cast_floats(tree: Tree, dtype: DTypeLike) -> Tree:
    """The tree with its floating leaves in one precision, and none weakly typed."""

    def cast(leaf: ArrayLike) -> jax.Array:
        if isinstance(leaf, jax.Array) and leaf.dtype == dtype and not leaf.weak_type:
            return leaf
        kind = jax.dtypes.result_type(leaf)
        return jnp.asarray(leaf, dtype if jnp.issubdtype(kind, jnp.floating) else kind)

    return jax.tree.map(cast, tree)


def with_integers_of(before: Tree, after: Tree) -> Tree:
    """The next state, with integers as wide as they were. JAX's default is wider in float64."""

    def cast(old: jax.Array, new: jax.Array) -> jax.Array:
        kinds = {str(getattr(x, "dtype", None)) for x in (old, new)}
        return new.astype(old.dtype) if kinds in _INTEGER_WIDTHS else new

    is_alike = jax.tree.structure(before) == jax.tree.structure(after)  # type: ignore[operator]
    return jax.tree.map(cast, before, after) if is_alike else after


def is_array(value: object) -> bool:
    """Whether it is one array, and no pytree of them. A list or a tuple of plain numbers is."""
    if type(value) in (list, tuple):
        return all(isinstance(x, int | float | np.generic) for x in jax.tree.leaves(value))
    return jax.tree_util.all_leaves([value])


def _is_declared_static(spec: dataclasses.Field) -> bool:
    return bool(spec.metadata.get("static")) or spec.type in (int, "int")


def _is_structure(value: object) -> bool:
    return isinstance(value, str | bool) or (callable(value) and not isinstance(value, Module))


def _is_flag(spec: dataclasses.Field, value: object) -> bool:
    """One that is not static may also be traced, or be an array of flags."""
    if isinstance(value, jax.Array | np.ndarray):
        return not _is_declared_static(spec)
    return isinstance(value, int | float | np.generic) and value in (False, True)


def _checked(module: Module, spec: dataclasses.Field, value: object) -> object:
    """A field's value in its stored form, once it is known to be in range."""
    name, within = f"{type(module).__name__}'s {spec.name}", spec.metadata.get("within")
    if isinstance(value, Grid):
        return _as_reals(spec, value)
    if value is None and spec.default is None:
        return None
    if spec.type in (bool, "bool") and not _is_flag(spec, value):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    if isinstance(value, type) and "Schedule" in str(spec.type):
        raise TypeError(f"{name} must be built first: write {value.__name__}(...)")
    if _is_declared_static(spec) or (callable(value) and "Schedule" in str(spec.type)):
        value = value.item() if isinstance(value, np.generic) else value
        return require_count(name, value, within) if within and not callable(value) else value
    if spec.metadata.get("tree"):
        return jax.tree.map(functools.partial(_stored, name, spec), value, is_leaf=is_array)
    return _stored(name, spec, value)


def _stored(name: str, spec: dataclasses.Field, value: object) -> object:
    value, within = _as_leaf(name, unmasked(value)), spec.metadata.get("within")
    if within:
        if not isinstance(value, float | np.ndarray | jax.Array):
            raise TypeError(f"{name} must be a number in {within}, not {value!r}")
        if np.ndim(value) and not spec.metadata["array"]:
            raise ValueError(f"{name} must be one number; to sweep several, wrap them in ol.grid")
        require_within(name, value, within)
    return _without_overflow(spec, value) if isinstance(value, np.ndarray) else value


def _as_reals(spec: dataclasses.Field, grid: Grid) -> Grid:
    """A grid's values as the field would store each: a whole number is a float unless static."""
    if _is_declared_static(spec) or grid.values.dtype.kind not in "iu":
        return grid
    is_numbers = grid.values.ndim == 1
    values = grid.values.astype(float) if is_numbers else _without_overflow(spec, grid.values)
    return dataclasses.replace(grid, values=values, given=grid.values)


def _without_overflow(spec: dataclasses.Field, array: np.ndarray) -> np.ndarray:
    """JAX keeps 32 bits of an integer. Those that fit may be indices, and stay, if of no range."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 4 or not array.size:
        return array
    fits = array.min() >= -(2**31) and array.max() < 2**31
    return array if fits and not spec.metadata.get("within") else array.astype(float)


def _as_leaf(name: str, value: Any) -> object:
    if isinstance(value, int | float | np.number) and not isinstance(value, bool):
        return float(value)
    if type(value) in (list, tuple) and any(isinstance(item, Module) for item in value):
        return tuple(value)
    is_array = type(value) in (list, tuple) or hasattr(value, "__array__")
    if not is_array or isinstance(value, jax.Array):
        return value
    if type(value) in (list, tuple) and any(isinstance(item, jax.Array) for item in value):
        return jnp.asarray(value)
    try:
        array = np.asarray(value)
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def _check_grid_points(module: Module) -> None:
    """Build the module at the values of its own grids, and at the corners of their product.

    A long grid of settings is held to its range all at once, and built only at some of its values.
    The class's own `check` sees them all.
    """
    own, points = {}, []
    for path, grid, is_static in (x for x in grids(module) if len(x[0]) == 1):
        spec, values = next(x for x in fields(module) if x.name == path[0]), grid.values
        axis, within, count = grid.name or path, spec.metadata.get("within"), len(values)
        if count > _MOST_BUILT and not is_static and (within or values.ndim == 1):
            count = _MOST_BUILT
            if within:
                require_within(f"{type(module).__name__}'s {spec.name}", values, within, axes=1)
            _check_each_value(module, axis)
        own[axis] = values
        points += [{axis: n} for n in np.arange(count) * len(values) // count]
    ends: list[set] = [{x.argmin(), x.argmax()} if x.ndim == 1 else {0} for x in own.values()]
    points += [dict(zip(own, corner, strict=True)) for corner in itertools.product(*ends)]
    for point in points:
        fill_grids(module, functools.partial(_value_at, point))


def _check_each_value(module: Module, axis: str | Path) -> None:
    """Call `check` along one axis, building nothing, unless it never looks at the values."""
    first = fill_grids(module, functools.partial(_value_at, {}))
    moving = {at: x.values for at, x, fixed in grids(module) if axis in (x.name, at) and not fixed}
    with contextlib.suppress(_Opened, Exception):
        return with_leaves(first, dict.fromkeys(moving, _Sealed())).check()
    columns = (x.tolist() if x.ndim == 1 else x for x in moving.values())
    for values in zip(*columns, strict=False):
        with_leaves(first, dict(zip(moving, values, strict=True))).check()


class _Opened(BaseException):
    """It is no `Exception`, so that a `check` does not catch it."""


class _Sealed:
    """Stands in for a value, and raises at any use but a test of whether it is None."""

    def _open(self, *_: object) -> NoReturn:
        raise _Opened

    __getattribute__ = __eq__ = __hash__ = __bool__ = __float__ = __str__ = __repr__ = _open


def _value_at(point: dict, path: Path, grid: Grid) -> np.ndarray:
    return grid.values[min(point.get(grid.name or path, 0), len(grid.values) - 1)]


def _flatten(module: Module) -> tuple[list[PyTree], tuple]:
    static = vars(module)["_static"]
    names = tuple([spec.name for spec in fields(module) if spec.name not in static])
    fixed = tuple([getattr(module, name) for name in static])
    return [getattr(module, name) for name in names], (names, static, fixed)


def _flatten_with_keys(module: Module) -> tuple[list[tuple[Hashable, PyTree]], tuple]:
    children, structure = _flatten(module)
    return list(zip(map(jax.tree_util.GetAttrKey, structure[0]), children, strict=True)), structure


def _unflatten(cls: type[Module], structure: tuple, children: Iterable[PyTree]) -> Module:
    # The constructor is skipped: its checks would reject a gradient or a batch.
    names, static, values = structure
    module = object.__new__(cls)
    vars(module).update(zip(names, children, strict=True), _static=static)
    vars(module).update(zip(static, values, strict=True))
    return module


class Record(Module):
    """A module that holds computed values, and so stores them as they come, unchecked."""

    _IS_RECORD = True

    def __post_init__(self) -> None:
        static = tuple(spec.name for spec in fields(self) if spec.metadata.get("static"))
        object.__setattr__(self, "_static", static)

    def __repr__(self) -> str:
        return shown(type(self).__name__, {x.name: getattr(self, x.name) for x in fields(self)})
