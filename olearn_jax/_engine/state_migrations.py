"""How a state that an earlier release saved becomes one of today.

This serves every file that holds states: those of `save_state`, combinations and unfinished runs.
A leaf is named by its path, such as "state.inner.behind". When a state gains or loses one, add a
line to `GAINED` or `DROPPED`. A leaf that is renamed needs both.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Gained(NamedTuple):
    """A leaf that earlier states lack.

    Attributes:
        ending: A regular expression for the end of its name.
        value: What it starts from: a number, or a function of the leaf `beside`.
        beside: What takes the place of `ending` in the name of another leaf, whose shape it has.
            Without it, the leaf's shape must not depend on the number of experts.
    """

    ending: str
    value: float | Callable[[np.ndarray], np.ndarray]
    beside: str | None = None


# A line may read the leaves that those before it make.
GAINED = (
    Gained(r"\.(leader_loss|squared_spans)", np.inf, ".seen.widest_span"),  # So no tighter bound.
    Gained(r"\.were_timely", False, ".is_filled"),  # So no bound, as before.
    # The sums of the checks of assumptions, and the place in a queue's ring.
    Gained(r"\.(own\.(probed|convex_margin|curved_margin|oldest)|margin|rounding)", 0),
    Gained(r"\.lost\['(\w+)'\]", 0, r".\1"),
)
# The endings of the leaves that earlier states have, and that nothing reads any more.
DROPPED: tuple[str, ...] = ()


def migrated_leaves(
    saved: Mapping[str, np.ndarray], wanted: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """The saved leaves with those that are known to have been gained, and without those dropped.

    `wanted` has the dtypes and the ranks of one state's leaves. The saved ones may be a batch.
    """
    leaves, lacking = dict(saved), wanted.keys() - saved.keys()
    for ending, value, beside in GAINED:
        for name in lacking:
            if not (match := re.search(f"{ending}$", name)):
                continue
            stem, like = name[: match.start()], wanted[name]
            if beside is None:
                for other in [x for x in saved if x.startswith(stem) and x in wanted][:1]:
                    batch = saved[other].shape[: saved[other].ndim - wanted[other].ndim]
                    leaves[name] = np.full((*batch, *like.shape), value, like.dtype)
            elif (source := leaves.get(stem + match.expand(beside))) is not None:
                made = value(source) if callable(value) else np.full(source.shape, value)
                leaves[name] = np.asarray(made, like.dtype)
    dropped = {x for x in leaves.keys() - wanted.keys() for y in DROPPED if re.search(f"{y}$", x)}
    return {name: x for name, x in leaves.items() if name not in dropped}
