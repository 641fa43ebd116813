"""What a class of learners may inherit. The method resolution order (MRO) alone decides it.

A theorem, or a shortcut, is about the rule beside which it was written. A class that stands before
it in the MRO and changes that rule makes it stale, be that a subclass or a mixin, ours or a user's.
"""

import inspect
from collections.abc import Iterable
from typing import Any

from olearn_jax._protocol.guards import GUARDS


def _writers(kind: type, name: str) -> list[int]:
    """The places in the MRO of the classes that write a member, apart from what `settle` set."""
    return [
        place
        for place, base in enumerate(kind.__mro__)
        if name in vars(base) and name not in vars(base).get("_settled", ())
    ]


def _first_writer(kind: type, names: Iterable[str]) -> int:
    return min(place for name in names for place in _writers(kind, name))


def precedes(kind: type, names: Iterable[str], others: Iterable[str]) -> bool:
    """Whether one of `names` is written earlier in the MRO than all the `others` are."""
    return _first_writer(kind, names) < _first_writer(kind, others)


def _is_stale(kind: type, members: Iterable[str], rule: Iterable[str]) -> bool:
    def changes(name: str) -> bool:
        # To fill in what a base class left abstract changes no rule.
        *written, _ = _writers(kind, name if name in GUARDS else "predict")
        return any(place > _first_writer(kind, [name]) for place in written)

    return any(precedes(kind, [name], members) and changes(name) for name in rule)


def settle(kind: Any, root: Any) -> None:
    """Put guards around a new class's rule, and `root`'s defaults in place of what is stale."""
    is_stale = {
        "bound": _is_stale(kind, ["bound", *kind._PROOF], kind._RULE),
        "tracking_bound": _is_stale(kind, ["tracking_bound", *kind._PROOF], kind._RULE),
        "_bound_at": _is_stale(kind, ["_bound_at", *kind._PROOF], [*kind._RULE, "bound"]),
        "_bound_against": _is_stale(kind, ["_bound_against", *kind._PROOF], [*kind._RULE, "bound"]),
        "_second_order_bound": _is_stale(kind, ["_second_order_bound"], [*kind._RULE, "bound"]),
        "_delayed_bound": _is_stale(kind, ["_delayed_bound"], [*kind._RULE, "bound"]),
        "_IGNORES_SHIFTS": _is_stale(kind, ["_IGNORES_SHIFTS"], kind._RULE),
        "takes_late_outcomes": _is_stale(kind, ["takes_late_outcomes"], ["update"]),
        "additive": _is_stale(kind, ["additive"], ["update"]),
        "log_weights": kind.weights is root.weights
        and _is_stale(kind, ["log_weights"], ["predict"]),
    }
    changes = {}
    for name in *is_stale, *GUARDS:
        owner = root if is_stale.get(name) else kind.__mro__[_first_writer(kind, [name])]
        member = vars(owner)[name]
        if name in GUARDS and owner is not root and (owner is kind or not issubclass(owner, root)):
            member = GUARDS[name](getattr(owner, name))
        if member is not inspect.getattr_static(kind, name):
            changes[name] = member
    kind._settled = changes.keys() - vars(kind).keys()
    for name, member in changes.items():
        setattr(kind, name, member)
