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
DROPPED = (r"\.moments\.(high|low)\[[01]\]", r"\.own\.(lost\[')?(squares|products)('\])?")
# For each place of a `Gram`, where earlier states have sum x x', and sum y x if there is one.
_SUMS: dict[str, list[tuple[str, ...]]] = {
    ".gram": [(".products.high",)],
    ".grams": [(".moments.high.products",)],
    ".fit.gram": [(".moments.high[0]", ".moments.high[1]"), (".squares", ".products")],
}
# From a size to the first state's `named_leaves`, in float64. They broadcast against saved ones.
FirstLeaves = Callable[[int], Mapping[str, np.ndarray]]


def migrated_leaves(
    saved: Mapping[str, np.ndarray], wanted: Mapping[str, Any], first: FirstLeaves
) -> dict[str, np.ndarray]:
    """The saved leaves with those that are known to have been gained, and without those dropped.

    `wanted` has the dtypes and the ranks of one state's leaves. The saved ones may be a batch.
    `first` tells the settings that a state now holds, such as a ridge.
    """
    leaves = dict(saved)
    for name in wanted.keys() - saved.keys():
        found = _second_order_leaves(name, saved, first).items()
        leaves |= {at: np.asarray(x, wanted[at].dtype) for at, x in found if at in wanted}
    lacking = wanted.keys() - leaves.keys()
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


def _second_order_leaves(
    name: str, saved: Mapping[str, np.ndarray], first: FirstLeaves
) -> dict[str, np.ndarray]:
    """For the root of a `Gram`, all that comes with it. Earlier states have only plain sums."""
    if not (match := re.fullmatch(r"(.*?)(\.fit\.gram|\.grams?)\.root", name)):
        return {}
    stem, gram = match.groups()
    own = {at.removeprefix(stem): x for at, x in saved.items() if at.startswith(stem)}
    if (places := next((x for x in _SUMS[gram] if x[0] in own), None)) is None:
        return {}
    eps = np.finfo(own[places[0]].dtype).eps
    products, *sides = (own[x].astype(float) for x in places)
    start = np.asarray(first(products.shape[-1])[name[name.index("state") :]])[..., :1, :1]
    if gram == ".grams":  # MetaGrad's copy i has I + 2 (2^-i / 5)^2 products.
        rates = 0.5 ** np.arange(start.shape[-3]) / 5
        products = 2 * rates[:, None, None] ** 2 * products[..., None, :, :]
    root, log_det = _inverse_root(np.eye(products.shape[-1]) + start**2 * products, eps)
    root *= start
    made = {f"{gram}.root": root, f"{gram}.log_det": log_det}
    for side in sides:
        made[".fit.coefficients"] = (root.mT @ (root @ side[..., None]))[..., 0]
    for part in "high", "low":  # A portfolio keeps the first of its two sums.
        if f".moments.{part}[0]" in own:
            made[f".products.{part}"] = own[f".moments.{part}[0]"]
    return {stem + at: x for at, x in made.items()}


def _inverse_root(matrix: np.ndarray, eps: float) -> tuple[np.ndarray, np.ndarray]:
    """R with R' R = inverse(matrix), and ln det. Rounding may have left the matrix indefinite."""
    lengths = np.sqrt(matrix.diagonal(0, -2, -1))[..., None, :]
    values, axes = np.linalg.eigh(np.nan_to_num(matrix / lengths / lengths.mT))
    values = np.maximum(values, eps)[..., None]
    return axes.mT / np.sqrt(values) / lengths, np.log(values * lengths.mT**2).sum((-2, -1))
