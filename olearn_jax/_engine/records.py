"""The quantities that `record=` can keep."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.module import Record, field
from olearn_jax._protocol.rounds import Round


class Quantity(NamedTuple):
    """A function of a `Round` or, if it is a total, of the `Summary` after that round."""

    read: Callable[[Any], Array]
    is_total: bool = False
    callers: tuple[str, ...] = ("run",)


QUANTITIES = {
    "actions": Quantity(attrgetter("action"), callers=("run", "sweep")),
    "weights": Quantity(attrgetter("weights"), callers=("run", "sweep")),
    "outcomes": Quantity(attrgetter("outcome")),
    "losses": Quantity(attrgetter("loss")),
    "regret": Quantity(attrgetter("regret"), is_total=True),
    "bound": Quantity(attrgetter("bound.value"), is_total=True),
    "expert_regret": Quantity(attrgetter("expert_regret"), is_total=True, callers=("sweep",)),
}


def of_rounds(names: Iterable[str]) -> list[str]:
    """The names that are read from a round, and not from the totals."""
    return [name for name in names if name in QUANTITIES and not QUANTITIES[name].is_total]


class Records(Record):
    """What to record: names from the table, and a user's own functions of a round by name."""

    names: tuple[str, ...] = field(static=True)
    functions: tuple[tuple[str, Callable[[Round], Any]], ...] = field(default=(), static=True)

    @classmethod
    def asked(cls, record: Any, caller: str) -> "Records":
        """From a name, a dict of functions, or a list of these."""
        is_one = isinstance(record, str | Mapping) or callable(record)
        known = [name for name, quantity in QUANTITIES.items() if caller in quantity.callers]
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
        for name in (name for name in names if name not in known):
            raise ValueError(f"cannot record {name!r}; choose from {', '.join(known)}")
        for name, function in functions.items():
            if caller != "run":
                raise ValueError(f"only ol.run records functions of a round; give {caller} names")
            if not (isinstance(name, str) and callable(function)) or name in QUANTITIES:
                raise ValueError(f"record needs a new name and a function, unlike {name!r}")
        return cls(tuple(names), tuple(functions.items()))

    def read(self, round: Callable[[], Round], summary: Callable[[], Any]) -> dict[str, Any]:
        """The round and the summary are asked for only if they are needed."""
        found = {}
        for name, function in self.functions:
            if not isinstance(
                value := function(round()), Array | np.ndarray | np.generic | float | int
            ):
                raise TypeError(
                    f"the function {name!r} must return an array, not a {type(value).__name__}"
                )
            found[name] = jnp.asarray(value)
        for name in self.names:
            read, is_total, _ = QUANTITIES[name]
            found[name] = read(summary() if is_total else round())
            if found[name] is None:
                raise ValueError(f"this learner has no experts, so no {name}")
        return found
