"""When each row of a wide table is issued and its outcome known, from delay, block or issued."""

import contextlib
import re
from collections.abc import Hashable, Mapping
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from olearn_jax._core.masks import unmasked
from olearn_jax._core.ranges import require_count
from olearn_jax._forecasts.frames import matched, shown
from olearn_jax._forecasts.labels import issued_and_known, keys_of
from olearn_jax._forecasts.order import require_order, time_levels
from olearn_jax._forecasts.rows import EARLIEST, LATEST
from olearn_jax._forecasts.saved_run import Clock

_DELAYS = "[0, 1000000000]"
_SECONDS = {"W": 604_800, "D": 86_400, "H": 3600, "MIN": 60, "S": 1}
_A_MONDAY = pd.Timestamp("1970-01-05")


class Timing:
    def __init__(
        self, delay: int | Mapping[Hashable, int], block: int | str | None, issued: ArrayLike | None
    ) -> None:
        if isinstance(delay, Mapping):
            delay = {name: require_count("delay", x, _DELAYS) for name, x in delay.items()}
        else:
            delay = require_count("delay", delay, _DELAYS)
        if isinstance(block, Integral):
            block = require_count("block", block, "[1, 1000000000]")
        elif not isinstance(block, str | None):
            raise TypeError(f"block must be a number of rows or such as '1D', not {block!r}")
        self.delay, self.block, self.issued = delay, block, unmasked(issued)
        self.has_delay = any(delay.values()) if isinstance(delay, Mapping) else delay > 0
        if issued is not None and (self.has_delay or block is not None):
            raise ValueError("issued says all that a row may use, so leave out block and delay")

    def described(self, index: pd.Index) -> dict[str, object]:
        delay: object = self.delay
        if isinstance(delay, Mapping):
            delay = {"by series": {str(name): x for name, x in delay.items()}}
        timing = "issued" if self.issued is not None else self.block and f"block={self.block}"
        has_horizons = self.issued is not None or (self.block is not None and index.is_unique)
        return {"delay": delay, "timing": timing, "shares_intervals": not has_horizons}

    def of(self, index: pd.Index, old: int, seen: int, clock: Clock) -> tuple[np.ndarray, ...]:
        """Each row's `issued` and `known`, before any delay, and the deadlines.

        The rows from `old` to before `seen` are new, and the clock is moved past them.
        """
        rounds = clock["rounds"] - old + np.arange(len(index))
        coming = clock["rounds"] = clock["rounds"] - old + seen
        last = clock.get("issued", EARLIEST)
        if self.issued is not None:
            (issued, known), coming = self._by_issue(index, old, last), LATEST
        else:
            issued = self._block_starts(index, rounds, seen, clock) if len(index) else rounds
            known = rounds + 1
            if self.block is None:
                return issued, known, np.array([[coming], [coming]])
        clock["issued"] = int(issued[old:seen].max(initial=last))
        return issued, known, np.array([[clock["issued"]], [coming]])

    def _by_issue(self, index: pd.Index, old: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        given = self.issued
        if isinstance(given, pd.Series):
            given = given.iloc[matched("issued", "row", given.index, index, allows_more=True)]
        if np.shape(given) != index.shape:
            raise ValueError(f"issued must have a time for each of the {len(index)} rows")
        *_, issued, known = issued_and_known(pd.Index(given), index, "issued", "the index")
        for row in np.flatnonzero(issued[old:] < last)[:1]:
            raise ValueError(
                f"row {shown(index[old + row])} is issued before a row of the earlier run, which "
                "has learnt outcomes since then; start afresh"
            )
        return issued, known

    def _block_starts(
        self, index: pd.Index, rounds: np.ndarray, seen: int, clock: Clock
    ) -> np.ndarray:
        """The round of the first row in each row's block. By default, a block is one time."""
        blocks = times = time_levels(index)
        if isinstance(self.block, str):
            blocks = [_blocks_of(index.get_level_values(0), self.block)]
            times = times if self.has_delay or self.block.lower() == "label" else blocks
        require_order(times, index)
        if isinstance(self.block, int):
            return rounds - rounds % self.block
        begins = np.any([np.diff(x.factorize()[0], prepend=-2) for x in blocks], 0)
        starts = np.maximum.accumulate(np.where(begins, rounds, EARLIEST))
        if self.block is not None:
            if blocks[0][begins].has_duplicates:
                raise ValueError("the rows of one block are not together; sort them by time")
            if "block" in clock:
                starts[blocks[0].astype(str) == clock["block"]] = clock["issued"]
            if seen and starts[seen - 1] >= clock.get("issued", EARLIEST):
                clock["block"] = blocks[0][[seen - 1]].astype(str)[0]
        return starts


def _blocks_of(index: pd.Index, block: str) -> pd.Index:
    if block.lower() == "label":
        return index
    dates, name = _local_dates(index, block), block.upper()
    if period := re.fullmatch(r"1?(?:([MQY])[SE]?|(W|[WQY]-[A-Z]{3}))", name):
        return dates.to_period(period[1] or period[2]).to_timestamp()
    if parts := re.fullmatch(r"([1-9]\d*)?(W|D|H|MIN|S)", name):
        length = pd.Timedelta(seconds=int(parts[1] or 1) * _SECONDS[parts[2]])
        return _A_MONDAY + (dates - _A_MONDAY) // length * length
    raise ValueError(
        f"block={block!r} is not a length such as '30min', '6h', '1D' or '2W', or one of 'W', "
        "'M', 'Q', 'Y' and 'label'"
    )


def _local_dates(index: pd.Index, block: str) -> pd.DatetimeIndex:
    """A day is one of the labels' own time zone."""
    if isinstance(index, pd.DatetimeIndex):
        return index.tz_localize(None)
    with contextlib.suppress(ValueError):
        kind, keys = keys_of(index)
        if kind == "dates":
            return pd.DatetimeIndex(keys)
        if kind == "dates with a time zone":
            return pd.DatetimeIndex([pd.Timestamp(label).tz_localize(None) for label in index])
    raise ValueError(
        f"block={block!r} needs dates as row labels, not {shown(index[0])}; convert them with "
        "pd.to_datetime, or give a number of rows"
    )
