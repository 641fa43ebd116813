"""When each row of a wide table is issued and its outcome known, from delay, block or issued."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._core.masks import unmasked
from olearn_jax._core.ranges import require_count
from olearn_jax._forecasts.frames import Forecasts, matched, shown
from olearn_jax._forecasts.labels import keys_of, ticks_of
from olearn_jax._forecasts.rows import EARLIEST, LATEST
from olearn_jax._forecasts.schedule import Horizons

_COUNTS = "[{}, 1000000000]"
_SECONDS = {"W": 604_800, "D": 86_400, "H": 3600, "MIN": 60, "S": 1}
_A_MONDAY = pd.Timestamp("1970-01-05")


class Times(NamedTuple):
    issued: np.ndarray  # For each row of the table.
    known: np.ndarray  # The same, before any delay.
    delays: np.ndarray  # For each series.
    horizons: Horizons
    clock: dict[str, Any]


class Timing(NamedTuple):
    delay: Any
    block: Any
    issued: Any

    def checked(self) -> "Timing":
        delay, block = self.delay, self.block
        if isinstance(delay, Mapping):
            delay = {k: require_count("delay", x, _COUNTS.format(0)) for k, x in delay.items()}
        else:
            delay = require_count("delay", delay, _COUNTS.format(0))
        if isinstance(block, Integral):
            block = require_count("block", block, _COUNTS.format(1))
        elif block is not None and not isinstance(block, str):
            raise TypeError(
                f"block must be a number of rows, 'label' or such as '1D', not {block!r}"
            )
        checked = Timing(delay, block, self.issued)
        if self.issued is not None and (checked.has_delay or block is not None):
            raise ValueError("issued says all that a row may use, so leave out block and delay")
        return checked

    @property
    def has_delay(self) -> bool:
        return any(self.delay.values()) if isinstance(self.delay, Mapping) else bool(self.delay)

    @property
    def is_given(self) -> bool:
        return self.block is not None or self.issued is not None

    def described(self) -> dict[str, Any]:
        delay = self.delay
        if isinstance(delay, Mapping):
            delay = {"by series": {str(name): x for name, x in delay.items()}}
        timing = "issued" if self.issued is not None else self.block and f"block={self.block}"
        return {"delay": delay, "timing": timing}

    def of(
        self, table: Forecasts, series: list[str], first: int, old: int, seen: int, clock: dict
    ) -> Times:
        """Rows from `old` to before `seen` are new, and row 0 has the round number `first`."""
        index, ones = table.values.index, np.ones(len(series), np.int64)
        delays = self.delay
        if isinstance(delays, Mapping):
            by_name = {str(name): x for name, x in delays.items()}
            delays = np.array([by_name.get(name, 0) for name in series])
        rounds = first + np.arange(len(index))
        if not self.is_given:
            horizons = Horizons(*[(first + seen) * ones] * 2)
            return Times(rounds, rounds + 1, delays * ones, horizons, {})
        more: dict[str, Any] = {}
        last, coming = clock.get("issued", EARLIEST), LATEST
        if self.issued is not None:
            issued, known = self._by_issue(index, old, last)
        else:
            issued, more = self._block_starts(index, rounds, seen, clock)
            known, coming = rounds + 1, first + seen
        last = int(issued[old:seen].max(initial=last))
        horizons = Horizons(last * ones, coming * ones)
        return Times(issued, known, delays * ones, horizons, more | {"issued": last})

    def _by_issue(self, index: pd.Index, old: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        given = unmasked(self.issued)
        if isinstance(given, pd.Series):
            given = given.iloc[matched("issued", "row", given.index, index, allows_more=True)]
        if np.shape(given) != index.shape:
            raise ValueError(f"issued must have a time for each of the {len(index)} rows")
        issued, known = issued_and_known(pd.Index(given), index, "issued", "the index")[1:]
        if (too_early := issued[old:] < last).any():
            raise ValueError(
                f"row {shown(index[old + too_early.argmax()])} is issued before a row of the "
                "earlier run, which has learnt outcomes since then; start afresh"
            )
        return issued, known

    def _block_starts(
        self, index: pd.Index, rounds: np.ndarray, seen: int, clock: dict
    ) -> tuple[np.ndarray, dict]:
        """The round number of the first row in each row's block."""
        if isinstance(self.block, int):
            return rounds - rounds % self.block, {}
        if not len(index):
            return rounds, {}
        blocks = _blocks_of(index.get_level_values(0), self.block)
        starts = np.maximum.accumulate(
            np.where(np.append(True, blocks[1:] != blocks[:-1]), rounds, EARLIEST)
        )
        if blocks[np.unique(starts, return_index=True)[1]].has_duplicates:
            raise ValueError("the rows of one block are not together; sort them by time")
        if "block" in clock:
            starts[blocks.astype(str) == clock["block"]] = clock["issued"]
        is_new = seen and starts[seen - 1] >= clock.get("issued", EARLIEST)
        return starts, {"block": blocks[[seen - 1]].astype(str)[0]} if is_new else {}


def issued_and_known(
    issued: pd.Index | None, time: pd.Index, *names: str
) -> tuple[tuple[str, np.ndarray], np.ndarray, np.ndarray]:
    """The times' kind and ticks, and the rows' `issued` and `known`."""
    kind, ticks = ticks_of(names[1], time)
    if issued is None:
        return (kind, ticks), ticks - 1, ticks
    other, cutoffs = ticks_of(names[0], issued)
    if other != kind:
        raise ValueError(f"{names[0]} holds {other}, but {names[1]} holds {kind}")
    # Rows that are issued together never learn from one another, even if they are of the past.
    return (kind, ticks), cutoffs, np.maximum(ticks, cutoffs + 1)


def _blocks_of(index: pd.Index, block: str) -> pd.Index:
    if block.lower() == "label":
        return index
    try:
        is_dated = "dates" in (found := keys_of(index))[0]
    except ValueError:
        is_dated = False
    if not is_dated:
        raise ValueError(
            f"block={block!r} needs dates as row labels, not {shown(index[0])}; convert them with "
            "pd.to_datetime, or give a number of rows"
        )
    # A day is one of the labels' own time zone.
    if found[0] != "dates" and not isinstance(index, pd.DatetimeIndex):
        index = index.map(lambda label: pd.Timestamp(label).tz_localize(None))
    dates = pd.DatetimeIndex(found[1] if found[0] == "dates" else index).tz_localize(None)
    name = block.upper().removeprefix("1") if block[1:2].isalpha() else block.upper()
    if re.fullmatch(r"[WMQY][SE]?|[WQY]-[A-Z]{3}", name):
        return dates.to_period(re.sub(r"^([MQY])[SE]$", r"\1", name)).to_timestamp()
    parts = re.fullmatch(r"([1-9]\d*)?(W|D|H|MIN|S)", block.upper())
    if parts is None:
        raise ValueError(
            f"block={block!r} is not a length such as '30min', '6h', '1D' or '2W', or one of 'W', "
            "'M', 'Q', 'Y' and 'label'"
        )
    length = pd.Timedelta(seconds=int(parts[1] or 1) * _SECONDS[parts[2]])
    return _A_MONDAY + (dates - _A_MONDAY) // length * length
