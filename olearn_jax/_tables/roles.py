"""Which column is the index, which the target, and which may be experts."""

import collections
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from olearn_jax._tables.cells import is_meant_as_number, is_missing, is_number, listed, quoted
from olearn_jax._tables.dates import spellings

DATE_NAME = re.compile(r"(.*[_ .])?(date|datetime|timestamp|datum|fecha)", re.IGNORECASE)
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
CALENDAR = "ds", "year", "quarter", "month", "week", "day", "period", "time", "hour", "minute"
_SERIES_NAME = re.compile(r"(.*[_ .])?id|series|item|sku|store|station|site|location|region", re.I)
_COUNTERS = frozenset({"t", "n", "i", "id", "index", "row", "round", "step", "#"})


class Roles(NamedTuple):
    labels: list[int]  # The columns of the index.
    keys: list[int]  # Other columns that are read as labels.
    targets: list[int]  # One, or none.
    experts: list[int]  # Unless the user chose them, some may turn out to hold only text.
    notes: list[str]


def assign_roles(
    names: list[str],
    samples: list[list[Any]],
    *,
    index: str | None,
    target: str | None,
    columns: Sequence[str] | None,
    exclude: Sequence[str] | None,
    keys: Sequence[str],
    is_long: bool,
) -> Roles:
    """Follow the user's choices, and settle the rest from the names and the first cells."""
    _require_distinct(names)
    flags = {
        "--index": [] if index is None else _several(names, index),
        "--series or --issued": [name for given in keys for name in _several(names, given)],
        "--target": [] if target is None else [target],
        "--columns": columns or [],
        "--exclude": exclude or [],
    }
    chosen = {
        flag: list(dict.fromkeys(find_column(names, name, flag) for name in _as_list(given)))
        for flag, given in flags.items()
    }
    for first, second in itertools.combinations(chosen, 2):
        if both := set(chosen[first]) & set(chosen[second]):
            raise ValueError(f"{first} and {second} both name {quoted(names[min(both)])}")
    taken = set(itertools.chain(*chosen.values()))
    free = [column for column in range(len(names)) if column not in taken]

    ranks = {column: _rank_as_index(names[column], samples[column], column) for column in free}
    labels = sorted((column for column in free if ranks[column]), key=lambda c: -ranks[c])
    if is_long:  # Its times are called ds in Nixtla's packages, and may come after its cutoffs.
        labels.sort(key=lambda c: (names[c].lower() != "ds", names[c].lower() == "cutoff"))
    own = chosen["--index"] or _with_finer(labels, names, samples, is_long)
    if not is_long:
        _refuse_long(own, free, names, samples)
    experts = chosen["--columns"] or [column for column in free if column not in labels]
    notes = noted("Left out by --exclude", names, chosen["--exclude"])
    if columns:
        notes += noted("Left out by --columns", names, {*free} - {*own})
    else:
        notes += noted(
            "Left out as dates or labels (--columns overrides)", names, {*labels} - {*own}
        )
    return Roles(own, chosen["--series or --issued"], chosen["--target"], experts, notes)


def noted(what: str, names: list[str], columns: Iterable[int]) -> list[str]:
    shown = [names[column] or f"column {column + 1}" for column in sorted(columns)]
    return [f"{what}: {listed(shown)}"] if shown else []


def _several(names: list[str], given: str) -> list[str]:
    return [given] if given.strip().casefold() in map(str.casefold, names) else given.split(",")


def _with_finer(
    labels: list[int], names: list[str], samples: list[list], is_long: bool
) -> list[int]:
    """The best column of labels or, where that repeats, with those such as an hour or a quarter."""
    parts = [c for c in labels if names[c].lower() in CALENDAR and not holds_dates(samples[c])]
    parts.sort(key=lambda column: CALENDAR.index(names[column].lower()))
    columns = parts if labels[:1] and labels[0] in parts else labels[:1] + parts
    for count in range(1, len(columns) + 1) if not is_long else ():
        if not _repeat(samples, columns[:count]):
            return columns[:count] if count > 1 else labels[:1]
    return labels[:1]


def _refuse_long(index: list[int], free: list[int], names: list[str], samples: list[list]) -> None:
    """In a long table the dates repeat, and so does an id, but never both together."""
    for column in (c for c in free if c not in index and _SERIES_NAME.fullmatch(names[c])):
        is_shared = index and _repeat(samples, index) and not _repeat(samples, [*index, column])
        if _repeat(samples, [column]) and (is_shared or names[column].lower() == "unique_id"):
            raise ValueError(
                f"{quoted(names[column])} seems to name several series; give olearn combine "
                f"--series {quoted(names[column])}, or --exclude it to take the rows as one series"
            )


def _repeat(samples: list[list], columns: list[int]) -> bool:
    rows = list(zip(*(samples[column] for column in columns), strict=False))
    return len(set(rows)) < len(rows)


def _as_list(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _require_distinct(names: list[str]) -> None:
    for name, count in collections.Counter(filter(None, names)).items():
        if count > 1:
            places = [column + 1 for column, other in enumerate(names) if other == name]
            raise ValueError(
                f"the name {quoted(name)} is repeated, in columns {listed(places)}; rename all but "
                "one, or give the right row of names with --header"
            )


def find_column(names: list[str], wanted: str, flag: str) -> int:
    """The column of this name, in any letter case. One with no name goes by "column 3"."""
    names = [name or f"column {column + 1}" for column, name in enumerate(names)]
    if wanted.strip() in names:
        return names.index(wanted.strip())
    key = wanted.casefold().split()
    matches = [column for column, name in enumerate(names) if name.casefold().split() == key]
    if len(matches) > 1:
        raise ValueError(f"{flag} {quoted(wanted)} could be {listed([names[c] for c in matches])}")
    if not matches:
        advice = "; check --separator" if len(names) == 1 else ""
        raise ValueError(f"{flag} {quoted(wanted)} is none of the columns: {listed(names)}{advice}")
    return matches[0]


def _rank_as_index(name: str, sample: list[Any], column: int) -> int:
    """0 for a column that may be an expert; otherwise, the higher the better an index."""
    cells = [cell for cell in sample if not is_missing(cell)]
    if not cells:
        return 0
    if holds_dates(cells):
        return 4
    are_whole = all(re.fullmatch(r"\d+(\.0)?", str(cell)) for cell in cells)
    # A longer name, such as year_to_date, may be a model's.
    match = DATE_NAME.fullmatch(name)
    if match and (not match[1] or are_whole or not any(map(is_number, cells))):
        return 3
    counts = [float(cell) for cell in cells] if are_whole else []
    rises = are_whole and all(before < after for before, after in itertools.pairwise(counts))
    are_words = not any(map(is_meant_as_number, cells))
    if name.lower() in CALENDAR and (are_whole or are_words or column == 0):
        return 2
    if (name.lower() in _COUNTERS and rises) or (
        _UNNAMED.fullmatch(name) and (column == 0 or rises)
    ):
        return 2
    return int(column == 0 and are_words)


def holds_dates(cells: Iterable[Any]) -> bool:
    """Whether at least half of the first few cells that are filled spell dates."""
    first = list(itertools.islice(itertools.filterfalse(is_missing, cells), 5))
    return bool(first) and 2 * sum(bool(spellings(cell)) for cell in first) >= len(first)
