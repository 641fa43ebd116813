"""How a state that an earlier release saved becomes one of today.

This serves every file that holds states: those of `save_state`, combinations and unfinished runs.
A leaf is named by its path, such as "state.inner.behind". When one moves, or a state gains or loses
one, add a line to `MOVED`, `GAINED` or `DROPPED`.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import jax
import numpy as np


class Gained(NamedTuple):
    """A leaf that earlier states lack.

    Attributes:
        ending: A regular expression for the end of its name.
        value: What it starts from.
        beside: What takes the place of `ending` in the name of another leaf, whose shape it has.
            Without it, the leaf's shape must not depend on the number of experts.
    """

    ending: str
    value: float
    beside: str | None = None


# A part of today's name, and what an earlier release may have had in its place.
MOVED = (
    *((r"\.proof", old) for old in (".seen", ".rates", ".sums", "")),
    *((r"\.proof$", f".{old}") for old in ("on_time", "farthest", "was_kept", "were_timely")),
    (r"(?<!seen)\.rounds$", ".seen.rounds"),
    (r"\.proof\.sums\.high\['(\w+)'\]$", r".\1"),
    (r"\.proof\.sums\.low", ".lost"),
    (r"\.own\.proof\.(high|in_domain)$", ".own"),
    (r"\.own\.proof\.low$", ".lost['own']"),
    (r"\.own\.proof\.margin$", ".margin"),
    (r"\.own\.proof$", ".rounding"),
    (r"\.own\.proof\.high$", ".own.widths"),
    (r"\.own\.proof\.low$", ".own.lost['widths']"),
    (r"\.proof\.sums(\.\w+)\['products'\]$", r".moments\1[0]"),
    (r"\.proof\.sums(\.\w+)\['sides'\]$", r".moments\1[1]"),
    (r"\.own\.members", ".members"),
    (r"\.inner\b", ".chooser"),
    (r"^(\[\d+\]|)\.hidden\b", r"\1.facts"),
)
# A line may read the leaves that those before it make.
GAINED = (
    # With these there is no tighter bound, and no bound for a delay.
    Gained(r"\.sums\.high\['(leader_loss|squared_spans)'\]", np.inf, ".widest_span"),
    Gained(r"\.proof", False, ".is_filled"),
    # The sums of the checks of assumptions, the place in a queue's ring, and a key that is unused.
    Gained(r"\.own\.(proof(\.(probed|convex_margin|curved_margin|margin))?|oldest|key_data)", 0),
    Gained(r"\.sums\.high\['rounding'\]", 0, ".longest"),
    # What rounding has lost.
    Gained(r"\.lost\['(\w+)'\]", 0, r".\1"),
    Gained(r"\.low(\['\w+'\]|)", 0, r".high\1"),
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
    saved: Mapping[str, np.ndarray],
    wanted: Mapping[str, np.ndarray | jax.ShapeDtypeStruct],
    first: FirstLeaves,
) -> dict[str, np.ndarray]:
    """The saved leaves with those that are known to have been gained, and without those dropped.

    `wanted` has the dtypes and the ranks of one state's leaves. The saved ones may be a batch.
    `first` tells the settings that a state now holds, such as a ridge.
    """
    sources = {name: _earlier_name(name, saved) for name in wanted}
    leaves = {name: x for name, x in saved.items() if name not in sources.values()}
    for name, source in sources.items():
        if source is not None:
            was_count = source != name and saved[source].dtype.kind != wanted[name].dtype.kind
            leaves[name] = saved[source].astype(wanted[name].dtype) if was_count else saved[source]
    for name in wanted.keys() - leaves.keys():
        found = _second_order_leaves(name, saved, first).items()
        leaves |= {at: np.asarray(x, wanted[at].dtype) for at, x in found if at in wanted}
    for ending, value, beside in GAINED:
        for name in wanted.keys() - leaves.keys():
            if not (match := re.search(f"{ending}$", name)):
                continue
            stem, like = name[: match.start()], wanted[name]
            if beside is None:
                for other in [x for x in leaves if x.startswith(stem) and x in wanted][:1]:
                    batch = leaves[other].shape[: leaves[other].ndim - wanted[other].ndim]
                    leaves[name] = np.full((*batch, *like.shape), value, like.dtype)
            elif (sibling := leaves.get(stem + match.expand(beside))) is not None:
                leaves[name] = np.full(sibling.shape, value, like.dtype)
    dropped = {x for x in leaves.keys() - wanted.keys() for y in DROPPED if re.search(f"{y}$", x)}
    return {name: x for name, x in leaves.items() if name not in dropped}


def _second_order_leaves(
    name: str, saved: Mapping[str, np.ndarray], first: FirstLeaves
) -> dict[str, np.ndarray]:
    """For the root of a `Gram`, all that comes with it. Earlier states have only plain sums."""
    if not (match := re.fullmatch(r"(.*?)(\.fit\.gram|\.grams?)\.root", name)):
        return {}
    stem, gram = match.groups()
    earlier = {x: _earlier_name(stem + x[0], saved) for x in _SUMS[gram]}
    if (places := next((x for x, at in earlier.items() if at), None)) is None:
        return {}
    old_stem = str(earlier[places]).removesuffix(places[0])
    own = {at.removeprefix(old_stem): x for at, x in saved.items() if at.startswith(old_stem)}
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


def _earlier_name(name: str, saved: Collection[str]) -> str | None:
    tried, names = set(), [name]
    for candidate in names:  # It grows, by one more move at a time.
        if candidate in saved:
            return candidate
        for part, old in MOVED if candidate not in tried else ():
            found = re.finditer(part, candidate)
            names += [candidate[: x.start()] + x.expand(old) + candidate[x.end() :] for x in found]
        tried.add(candidate)
    return None
