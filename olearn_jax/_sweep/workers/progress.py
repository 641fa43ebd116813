"""One line on stderr that counts a sweep's rounds, and gives the time left."""

import sys
import time

# A terminal or a notebook has its line rewritten. A log gets a new one.
_SECONDS_BEFORE, _SECONDS_BETWEEN, _SECONDS_BETWEEN_IN_A_LOG = 1.0, 0.25, 60.0


class ProgressLine:
    """`total` counts the rounds of all runs, of which `saved` were played by an earlier call."""

    def __init__(self, total: int, saved: int) -> None:
        self.total, self.saved, self._width = total, saved, 0
        self._is_watched = sys.stderr is not None and (
            sys.stderr.isatty() or "ipykernel" in sys.modules
        )
        wait = _SECONDS_BEFORE if self._is_watched else _SECONDS_BETWEEN_IN_A_LOG
        self._due = time.monotonic() + wait
        self._first: tuple[float, int] | None = None

    def show(self, played: int) -> None:
        now = time.monotonic()
        if played and self._first is None:  # The time before that went on compiling.
            self._first = now, played
        if now < self._due:
            return
        done = self.saved + played
        line = f"Sweeping: {done:,} of {self.total:,} rounds ({100 * done // self.total}%)"
        if self._first and played > self._first[1]:
            rate = (played - self._first[1]) / (now - self._first[0])
            line += f", about {_spelt((self.total - done) / rate)} left"
        if self._is_watched:
            self._rewrite(line)
        else:
            print(line, file=sys.stderr, flush=True)
        self._due = now + (_SECONDS_BETWEEN if self._is_watched else _SECONDS_BETWEEN_IN_A_LOG)

    def _rewrite(self, line: str, end: str = "") -> None:
        print(f"\r{line:{self._width}}", end=end, file=sys.stderr, flush=True)
        self._width = max(len(line), self._width)

    def close(self) -> None:
        if self._width:
            self._rewrite("", end="\r")


def _spelt(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
