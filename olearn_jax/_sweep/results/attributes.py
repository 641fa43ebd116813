"""The attributes of a study's coordinates, from which statistics and plots learn what it holds.

All are text or numbers, which netCDF can hold.

- A grid's axis has "learners" or "adversaries", with a line for each that has it. One that changes
  the loss or the comparator's domain has "changes_game", and one of vectors "counts_vectors".
- The coordinate "comparator" has "game", with a line for each learner, such as
  "OGD: Square on Ball(radius=1.0)".
"""

import zlib
from typing import NamedTuple

import numpy as np

from olearn_jax._core.module import Path, fill_grids
from olearn_jax._core.storage import describe, spelt
from olearn_jax._engine.measure import as_played
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.plan.axes import Design
from olearn_jax.comparators import BestPoint, Comparator
from olearn_jax.losses import Absolute, Hinge, Logistic, Mix, Pinball, Square
from olearn_jax.losses._base import ModelLoss

OWNERS, GAME = {"learner": "learners", "adversary": "adversaries"}, "game"
# These give a built-in loss its constants, and change none of its values.
_RANGES, _WITH_RANGES = ("low", "high", "radius"), (Absolute, Hinge, Logistic, Pinball, Square)


class NamedGame(NamedTuple):
    """A learner's loss and its comparator's domain, in words. Either may be empty."""

    loss: str = ""
    domain: str = ""

    def line(self, learner: object) -> str:
        words = " on ".join(filter(None, self)).replace(": ", "=")
        return one_line(f"{learner}: {words}")


def games_in(lines: str) -> dict[str, NamedGame]:
    parts = (line.rpartition(": ") for line in lines.splitlines())
    return {learner: NamedGame(*words.split(" on ", 1)) for learner, _, words in parts}


def one_line(name: object) -> str:
    return " ".join(str(name).splitlines())


def of_axes(
    design: Design, comparator: Comparator | None, games: dict[str, NamedGame]
) -> dict[str, dict[str, str | int]]:
    """`games` are the learners'. If the adversary changes along an axis, the axis is its own."""
    found: dict[str, dict[str, str | int]] = {}
    for axis in set(design.names):
        marked = [x for x in design.marked if x.axis == axis]
        side = marked[-1].side
        owners = dict.fromkeys(one_line(x.owner) for x in marked if x.side == side)
        found[axis] = {OWNERS[side]: "\n".join(owners)}
        for x in marked if side == "learner" else ():
            if games[x.owner] != game_of(design.learners[x.owner], comparator, x.path):
                found[axis]["changes_game"] = 1
        if marked[0].grid.values.ndim > 1:
            found[axis]["counts_vectors"] = 1
    return found


def game_of(learner: Learner, comparator: Comparator | None, last: Path = ()) -> NamedGame:
    """At each grid's first value, but for one grid's last."""
    game = fill_grids(learner, lambda at, grid: grid.values[-1 if at == last else 0]).game
    loss = game.loss.loss if isinstance(game.loss, ModelLoss) else game.loss
    loss = getattr(loss, "fn", loss)
    left_out = ("eta",) if isinstance(loss, Mix) else _RANGES if type(loss) in _WITH_RANGES else ()
    is_own = as_played(comparator) is None or (
        isinstance(comparator, BestPoint) and not comparator.domain
    )
    domain = _in_words(game.domain) if is_own and game.domain is not None else ""
    if domain and game.params is not None and game.params.start.any():
        domain += f" around start {zlib.crc32(np.float32(game.params.start).tobytes()):08x}"
    return NamedGame(_in_words(loss, left_out) if loss else "Dot", domain)


def _in_words(value: object, left_out: tuple[str, ...] = ()) -> str:
    kept = {name: x for name, x in describe(value).items() if name not in left_out}
    return spelt(kept).replace("()", "")
