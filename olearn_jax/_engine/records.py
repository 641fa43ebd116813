"""The quantities that `record=` can keep."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.module import PyTree, Record, field
from olearn_jax._core.score import Sum
from olearn_jax._protocol.rounds import Round
from olearn_jax.comparators._online import Online
from olearn_jax.metrics import Total

Asked: TypeAlias = str | Iterable[str | Mapping] | Mapping[str, Callable | Total] | None


class Quantity(NamedTuple):
    """A function of a `Round` or, if it is a total, of the `Regrets` after that round."""

    read: Callable[[Any], Array]
    is_total: bool = False
    is_of_the_move: bool = False


QUANTITIES = {
    "actions": Quantity(attrgetter("action"), is_of_the_move=True),
    "weights": Quantity(attrgetter("weights"), is_of_the_move=True),
    "outcomes": Quantity(attrgetter("outcome")),
    "losses": Quantity(attrgetter("loss")),
    "regret": Quantity(attrgetter("regret"), is_total=True),
    "surrogate_regret": Quantity(attrgetter("regret"), is_total=True),
    "bound": Quantity(attrgetter("bound.value"), is_total=True),
    "expert_regret": Quantity(attrgetter("expert_regret"), is_total=True),
}
# This keeps a user's name apart from those of a sweep's report.
OWN = "own "
_READER = Callable | Total
_OF_A_STUDY = {
    *("loss", "expected_regret", "valid", "in_expectation", "tightest_bound", "bad_round"),
    *("pseudo_regret", "covers_regret", "covers_pseudo_regret"),
    *("bound_delta", "bound_kind", "lai_robbins"),
    *("masked", "comparator", "expert", "round", "learner", "adversary", "seed", "sequence"),
}


def is_own(name: str) -> bool:
    """Whether a name is free for a user's record."""
    return name.removesuffix("_curve") not in {*QUANTITIES, *_OF_A_STUDY}


class Tally(Record):
    """A metric, and the sum of its function over the rounds so far."""

    metric: Total = field(static=True)
    total: Sum

    def after(self, name: str, round: Round) -> "Tally":
        term = arrays_of(name, self.metric.function(round))
        term = jax.tree.map(lambda x, like: x.astype(like.dtype), term, self.total.high)
        return Tally(self.metric, self.total.add(term))

    def value(self, rounds: Array | int) -> PyTree:
        return self.metric._value(self.total.value, rounds)


def arrays_of(name: str, value: PyTree) -> PyTree:
    """What was recorded, with None for each leaf that is no array, such as a model's function."""
    kinds = Array | np.ndarray | np.generic | float | int
    arrays = jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, kinds) else None, value)
    if not jax.tree.leaves(arrays):
        raise TypeError(f"the function {name!r} must return an array, not a {type(value).__name__}")
    return arrays


def by_leaf(recorded: dict[str, PyTree]) -> dict[str, Array]:
    """For a sweep, in which the leaves of a pytree have names such as "actions.w"."""
    leaves = jax.tree.leaves_with_path(recorded)
    return {jax.tree_util.keystr(at, simple=True, separator="."): x for at, x in leaves}


class Records(Record):
    """What to keep of a game.

    Attributes:
        names: Names from the table above.
        functions: A user's own functions of a round, each with its name.
        metrics: Those that are summed over the rounds, likewise.
        finds_nan: Whether a sweep finds the first round that gives a NaN, as one game always does.
        skips_matrices: Whether one game leaves its state's large matrices out of that search.
        reports: Whether one game keeps a sweep's whole report after every round.
        rival: A comparator that is computed online.
        readers: For one game, the engine's own functions of a round, which are pytrees.
    """

    names: tuple[str, ...] = field(default=(), static=True)
    functions: tuple[tuple[str, Callable[[Round], object]], ...] = field(default=(), static=True)
    metrics: tuple[tuple[str, Total], ...] = field(default=(), static=True)
    finds_nan: bool = field(default=False, static=True)
    skips_matrices: bool = field(default=False, static=True)
    reports: bool = field(default=False, static=True)
    rival: Online | None = None
    readers: Mapping[str, Callable[[Round], Array]] | None = None

    @property
    def for_play(self) -> "Records":
        """Only what a round must carry."""
        return Records(metrics=self.metrics, finds_nan=self.finds_nan, rival=self.rival)

    @property
    def own_names(self) -> list[str]:
        return [name for name, _ in (*self.functions, *self.metrics)]

    @classmethod
    def asked(cls, record: Asked) -> "Records":
        """From a name, a dict of functions and metrics, or a list of these."""
        names, functions = list[str](), dict[str, Callable | Total]()
        for item in [record] if isinstance(record, str | Mapping | _READER) else record or ():
            if isinstance(item, Mapping) and any(isinstance(x, _READER) for x in item.values()):
                functions |= item
            elif isinstance(item, _READER):
                raise TypeError(
                    'a function to record needs a name: write record={"name": function}'
                )
            else:
                names += list(item) if isinstance(item, Mapping) else [item]
        for name in (name for name in names if name not in QUANTITIES):
            raise ValueError(
                f"cannot record {name!r}; choose from {', '.join(QUANTITIES)}, or give a "
                f"function of an ol.Round, as in record={{{name!r}: function}}"
            )
        for name, function in functions.items():
            if not (isinstance(name, str) and is_own(name) and isinstance(function, _READER)):
                raise ValueError(f"record needs a new name and a function, unlike {name!r}")
        plain = tuple((name, x) for name, x in functions.items() if not isinstance(x, Total))
        metrics = tuple((name, x) for name, x in functions.items() if isinstance(x, Total))
        return cls(tuple(names), plain, metrics)

    @property
    def of_rounds(self) -> list[str]:
        """The names, in a sweep's report, of what is read from a round and not from the totals."""
        names = [name for name in self.names if not QUANTITIES[name].is_total]
        return names + [OWN + name for name, _ in self.functions]

    @property
    def reads_outcomes(self) -> bool:
        return not all(x in QUANTITIES and QUANTITIES[x].is_of_the_move for x in self.of_rounds)

    def read(
        self, round: Callable[[], Round], regrets: Callable[[], tuple], prefix: str = ""
    ) -> dict[str, PyTree]:
        """The round and the regrets are asked for only if they are needed."""
        found = {name: reader(round()) for name, reader in (self.readers or {}).items()}
        for name, function in self.functions:
            found[prefix + name] = arrays_of(name, function(round()))
        for name in self.names:
            read, is_total, _ = QUANTITIES[name]
            if (value := read(regrets() if is_total else round())) is None:
                raise ValueError(f"this learner has no experts, so no {name}")
            found[name] = arrays_of(name, value)
        return found
