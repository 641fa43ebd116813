"""The quantities that `record=` can keep."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.module import Record, field
from olearn_jax._protocol.rounds import Round
from olearn_jax.comparators._online import Online

Asked: TypeAlias = str | Iterable[str | Mapping] | Mapping[str, Callable[[Round], Array]] | None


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
_OF_A_STUDY = {
    *("loss", "expected_regret", "valid", "in_expectation", "tightest_bound", "bad_round"),
    *("pseudo_regret", "covers_regret", "covers_pseudo_regret"),
    *("bound_delta", "bound_kind", "lai_robbins"),
    *("masked", "comparator", "expert", "round", "learner", "adversary", "seed", "sequence"),
}


class Records(Record):
    """What to keep of a game.

    Attributes:
        names: Names from the table above.
        functions: A user's own functions of a round, each with its name.
        finds_nan: Whether a sweep finds the first round that gives a NaN, as one game always does.
        reports: Whether one game keeps a sweep's whole report after every round.
        rival: A comparator that is computed online.
        readers: For one game, the engine's own functions of a round, which are pytrees.
    """

    names: tuple[str, ...] = field(default=(), static=True)
    functions: tuple[tuple[str, Callable[[Round], object]], ...] = field(default=(), static=True)
    finds_nan: bool = field(default=False, static=True)
    reports: bool = field(default=False, static=True)
    rival: Online | None = None
    readers: Mapping[str, Callable[[Round], Array]] | None = None

    @property
    def for_play(self) -> "Records":
        """Only what a round must carry."""
        return Records(finds_nan=self.finds_nan, rival=self.rival)

    @classmethod
    def asked(cls, record: Any) -> "Records":
        """From a name, a dict of functions, or a list of these."""
        is_one = isinstance(record, str | Mapping) or callable(record)
        names, functions = [], dict[str, Callable]()
        for item in [record] if is_one else record or ():
            if isinstance(item, Mapping) and any(map(callable, item.values())):
                functions |= item
            elif callable(item):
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
            is_taken = str(name).removesuffix("_curve") in {*QUANTITIES, *_OF_A_STUDY}
            if not (isinstance(name, str) and callable(function)) or is_taken:
                raise ValueError(f"record needs a new name and a function, unlike {name!r}")
        return cls(tuple(names), tuple(functions.items()))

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
    ) -> dict[str, Array]:
        """The round and the regrets are asked for only if they are needed."""
        found = {name: reader(round()) for name, reader in (self.readers or {}).items()}
        for name, function in self.functions:
            value = function(round())
            if not isinstance(value, Array | np.ndarray | np.generic | float | int):
                raise TypeError(
                    f"the function {name!r} must return an array, not a {type(value).__name__}"
                )
            found[prefix + name] = jnp.asarray(value)
        for name in self.names:
            read, is_total, _ = QUANTITIES[name]
            found[name] = read(regrets() if is_total else round())
            if found[name] is None:
                raise ValueError(f"this learner has no experts, so no {name}")
        return found
