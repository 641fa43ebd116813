"""What a class of learners may inherit. The method resolution order (MRO) alone decides it.

A theorem, or a shortcut, is about the rule beside which it was written. A class that stands before
it in the MRO and changes that rule makes it stale, be that a subclass or a mixin, ours or a user's.
So `class Mine(Hedge)` with an `update` of its own gets the default `bound` in place of Hedge's.
"""

import inspect
from collections.abc import Callable, Iterable

# Engines call only these two, whose defaults are made from the plain methods.
_MADE_FROM = {"move": ("predict", "weights", "log_weights"), "learn_from": ("update",)}
_RULE = "init", "game", "mix_rate", "current_rate", *_MADE_FROM, *sum(_MADE_FROM.values(), ())
_NEVER_CALLED = {
    "score": "a Game with that method, as its `game`",
    "regret": "a Game with that method, as its `game`",
    "tracking_bound": "bound_against(state, rival), which gets an ol.Movement",
}


def writers(kind: type, *names: str) -> list[int]:
    """The places in the MRO, before `Learner`, of the classes that write any of these."""
    written = [vars(x).keys() - vars(x).get("_settled", ()) for x in kind.__mro__]
    root = max(place for place, members in enumerate(written) if "learn_from" in members)
    return [place for place in range(root) if not written[place].isdisjoint(names)]


def overrides(kind: type, *names: str) -> bool:
    """Whether any of these is written before `Reduction` or `Bandit`, or else before `Learner`."""
    base = base_with_hooks(kind)
    return any(base is None or place < kind.__mro__.index(base) for place in writers(kind, *names))


def is_stale(kind: type, name: str, rule: Iterable[str] | None = None) -> bool:
    """Whether the rule has changed since a member was written. To fill in a rule is no change."""
    rule = (*_RULE, *getattr(kind, "_HOOKS", ())) if rule is None else rule
    written = min(writers(kind, name), default=0)
    first_played = max(writers(kind, "predict", "move"), default=0)
    return any(place < min(written, first_played) for place in writers(kind, *rule))


def states(learner: object, name: str) -> bool:
    """Whether a learner has an optional theorem or declaration, and that is about its own rule."""
    return bool(getattr(learner, name, None)) and not is_stale(type(learner), name)


def settle(kind: type, root: type, guards: dict[str, Callable]) -> None:
    """Put guards around a new class's rule, and the defaults in place of what is stale."""
    _refuse_uncalled(kind)
    # The methods that each member is about. None is the whole rule.
    about = dict.fromkeys(("bound", "bound_against", "ignores_shifts")) | _MADE_FROM
    about["takes_late_outcomes"] = ("update",)
    about["log_weights"] = ("weights" if writers(kind, "weights") else "predict",)

    def settled(name: str) -> object:
        if name in about and is_stale(kind, name, about[name]):
            return inspect.getattr_static(base_with_hooks(kind) or root, name)
        owner = next((kind.__mro__[place] for place in writers(kind, name)), root)
        is_unguarded = name in guards and (owner is kind or not issubclass(owner, root))
        return guards[name](getattr(owner, name)) if is_unguarded else vars(owner)[name]

    members = {name: settled(name) for name in (*guards, *about)}
    changes = {k: x for k, x in members.items() if x is not inspect.getattr_static(kind, k)}
    # `_settled` names those that the class holds and did not write.
    for name, member in (changes | {"_settled": changes.keys() - vars(kind).keys()}).items():
        setattr(kind, name, member)


def base_with_hooks(kind: type) -> type | None:
    """`Reduction` or `Bandit`, whose methods call their hooks, and so hold for any rule."""
    return next((x for x in kind.__mro__ if "_HOOKS" in vars(x)), None)


def _refuse_uncalled(kind: type) -> None:
    for name, instead in _NEVER_CALLED.items():
        if inspect.isfunction(getattr(kind, name, None)):
            raise TypeError(f"{kind.__name__}.{name} would never be called; write {instead}")
    for name, plain in _MADE_FROM.items():
        own, others = writers(kind, name), writers(kind, *plain)
        if own and others and own[0] not in writers(kind, plain[0]):
            first, second = (kind.__mro__[x[0]] for x in (own, others))
            other = next(x for x in plain if x in vars(second))
            raise TypeError(
                f"{kind.__name__} has {first.__name__}.{name} and {second.__name__}.{other}, but "
                f"an engine would call only {name}. Override the one that the parent class "
                "writes or, for a reduction or a bandit learner, the methods in its documentation"
            )
