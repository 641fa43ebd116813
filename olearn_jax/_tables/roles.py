"""Which columns label the rows, which is the target, and which may be experts."""

import collections
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from olearn_jax._tables.cells import listed, name_key, quoted
from olearn_jax._tables.sample import Sample
from olearn_jax._tables.source import Flags

_SERIES_NAME = re.compile(r"(.*[_ .])?id|series|item|sku|store|station|site|location|region", re.I)
KEYS = "--series, --model or --issued"


class Layout(NamedTuple):
    """What a table holds beside numbers, if it is not one series with its rows in order."""

    is_long: bool = False  # Whether it may hold several series, in any order.
    text: Sequence[str] | None = ()  # The columns to read as text, or None for all that are left.
    times: Sequence[str] = ()  # Those to read as dates or numbers.
    needs_experts: bool = True  # If not, only the target is read as numbers.


class Roles(NamedTuple):
    labels: list[int]  # The columns of the index.
    keys: list[int]  # Other columns that are read as labels.
    targets: list[int]  # One, or none.
    experts: list[int]  # Unless the user chose them, some may turn out to hold only text.
    free: list[int]  # Those that no flag names, and that are not in the index.
    notes: list[str]


def assign_roles(sample: Sample, flags: Flags, layout: Layout) -> Roles:
    """Follow the columns that each flag names, and settle the rest from the first rows."""
    names, is_long = sample.names, layout.is_long
    for name in (x for x, count in collections.Counter(names).items() if x and count > 1):
        places = [column + 1 for column, other in enumerate(names) if other == name]
        raise ValueError(
            f"the name {quoted(name)} is repeated, in columns {listed(places)}; rename all but "
            "one, or give the right row of names with --header"
        )
    named: dict = {"--index": [flags.index], "--target": [flags.target]}
    named |= {KEYS: [*layout.times, *(layout.text or ())]}
    named |= {"--columns": flags.columns, "--exclude": flags.exclude}
    chosen = {flag: _find_all(names, [*filter(None, x)], flag) for flag, x in named.items()}
    for first, second in itertools.combinations(chosen, 2):
        if both := set(chosen[first]) & set(chosen[second]):
            raise ValueError(f"{first} and {second} both name {quoted(names[min(both)])}")
    free = sorted({*range(len(names))}.difference(*chosen.values()))
    if layout.text is None:
        chosen[KEYS] += [column for column in free if names[column]]
        free = [column for column in free if not names[column]]
    labels = sample.labels_among(free)
    if is_long:  # Its times are called ds in Nixtla's packages, and may come after its cutoffs.
        labels.sort(key=lambda c: (names[c].lower() != "ds", names[c].lower() == "cutoff"))
    index = chosen["--index"] or (labels[:1] if is_long else sample.index_among(labels))
    if not is_long:
        _refuse_long(sample, index, [c for c in free if _SERIES_NAME.fullmatch(names[c])])
        finer = sample.finer_than(index, [c for c in free if c not in labels])
        labels, index = labels + finer, chosen["--index"] or index + finer
    free = [column for column in free if column not in index]
    if not layout.needs_experts:
        return Roles(index, chosen[KEYS], chosen["--target"], [], free, [])
    if not (experts := chosen["--columns"] or [column for column in free if column not in labels]):
        raise ValueError("no column is left to be an expert; check --separator and --columns")
    why = "by --columns" if chosen["--columns"] else "as dates or labels (--columns overrides)"
    notes = noted("Left out by --exclude", names, chosen["--exclude"])
    notes += noted(f"Left out {why}", names, {*free} - {*experts})
    return Roles(index, chosen[KEYS], chosen["--target"], experts, free, notes)


def noted(what: str, names: list[str], columns: Iterable[int]) -> list[str]:
    shown = [names[column] or f"column {column + 1}" for column in sorted(columns)]
    return [f"{what}: {listed(shown)}"] if shown else []


def _refuse_long(sample: Sample, index: list[int], ids: list[int]) -> None:
    """In a long table the dates repeat, and so does an id, but never both together."""
    for column, name in ((c, sample.names[c]) for c in ids if c not in index):
        is_shared = sample.repeats(index) and not sample.repeats([*index, column])
        if sample.repeats([column]) and (is_shared or name.lower() == "unique_id"):
            raise ValueError(
                f"{quoted(name)} seems to name several series; give olearn combine --series "
                f"{quoted(name)}, or --exclude it to take the rows as one series"
            )


def _find_all(names: list[str], given: Sequence[str], flag: str) -> list[int]:
    """The columns of these names, in any letter case. One with no name goes by "column 3"."""
    names, found = [name or f"column {column + 1}" for column, name in enumerate(names)], []
    if flag in ("--index", KEYS):  # These take several names as A,B.
        keys = {*map(name_key, names)}
        given = [x for y in given for x in ([y] if name_key(y) in keys else y.split(","))]
    for name in map(str.strip, given):
        matches = [name] if name in names else [x for x in names if name_key(x) == name_key(name)]
        if len(matches) > 1:
            raise ValueError(f"{flag} {quoted(name)} could be {listed(matches)}")
        if not matches:
            fix = "; check --separator" if len(names) == 1 else ""
            raise ValueError(f"{flag} {quoted(name)} is none of the columns: {listed(names)}{fix}")
        found.append(names.index(matches[0]))
    return list(dict.fromkeys(found))
