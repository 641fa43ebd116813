"""A rectangle of a job's runs and how far each has got, in a form that every engine shares."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np

Report = dict[str, np.ndarray]
Rectangle = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass
class Runs:
    """Every array but the first two has the leading axes (settings, sequences).

    Attributes:
        settings, sequences: Their indices in the job.
        done: The rounds that each run has played.
        report: Each run's reports, of which those up to `done` are made.
        carry: The bytes of all that an unfinished run carries into its next round, if any is known.
    """

    settings: np.ndarray
    sequences: np.ndarray
    done: np.ndarray
    report: Report
    carry: np.ndarray | None = None

    @classmethod
    def unplayed(
        cls, settings: np.ndarray, sequences: np.ndarray, each: Mapping[str, jax.ShapeDtypeStruct]
    ) -> "Runs":
        """`each` has the shapes of one run's reports."""
        size = len(settings), len(sequences)
        report = {name: np.zeros((*size, *x.shape), x.dtype) for name, x in each.items()}
        return cls(settings, sequences, np.zeros(size, np.int32), report)

    def part(self, rows: np.ndarray, columns: np.ndarray) -> "Runs":
        at = np.ix_(rows, columns)
        report = {name: values[at] for name, values in self.report.items()}
        carry = None if self.carry is None else self.carry[at]
        return Runs(self.settings[rows], self.sequences[columns], self.done[at], report, carry)

    def take_from(self, part: "Runs") -> None:
        """Take the runs that have got further there. These must be all the runs of the job."""
        at = _index_of(part.settings, part.sequences)
        own: tuple = slice(None), slice(None)
        if not (is_further := part.done > self.done[at]).all():
            own = np.nonzero(is_further)
            at = part.settings[own[0]], part.sequences[own[1]]
        self.done[at] = part.done[own]
        for name, values in self.report.items():
            values[(*at, slice(part.report[name].shape[2]))] = part.report[name][own]
        if part.carry is not None:
            if self.carry is None:
                self.carry = np.zeros((*self.done.shape, part.carry.shape[2]), np.uint8)
            self.carry[at] = part.carry[own]

    def arrays(self) -> dict[str, np.ndarray]:
        own = {f"run {name}": x for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return own | self.report

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Runs":
        own = {name[4:]: x for name, x in arrays.items() if name.startswith("run ")}
        return cls(**own, report={k: x for k, x in arrays.items() if not k.startswith("run ")})


def _index_of(rows: np.ndarray, columns: np.ndarray) -> tuple:
    """As `np.ix_`, but with slices where those will do, which copy many times as fast."""
    if all(len(x) and (np.diff(x) == 1).all() for x in (rows, columns)):
        return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return np.ix_(rows, columns)


def rectangles(values: np.ndarray) -> Iterator[tuple[int, Rectangle]]:
    """Cover a matrix with sets of rows and columns, in each of which it has one value."""
    if (least := values.min()) == values.max():
        yield least, (np.arange(values.shape[0]), np.arange(values.shape[1]))
        return
    alike = defaultdict(list)
    for index, row in enumerate(values):
        alike[row.tobytes()].append(index)
    for rows in map(np.array, alike.values()):
        for value in np.unique(row := values[rows[0]]):
            yield value, (rows, np.flatnonzero(row == value))


def packed(leaves: Sequence[np.ndarray], axes: int = 1) -> np.ndarray:
    """The bytes of each run's leaves, which have so many leading axes of runs."""
    rows = (x.reshape(*x.shape[:axes], math.prod(x.shape[axes:])) for x in leaves)
    return np.concatenate([np.ascontiguousarray(x).view(np.uint8) for x in rows], -1)


def unpacked(
    carry: np.ndarray, like: Sequence[jax.ShapeDtypeStruct | np.ndarray]
) -> list[np.ndarray]:
    """The leaves again, given the `shape` and the `dtype` of one run's."""
    ends = np.cumsum([math.prod(x.shape) * x.dtype.itemsize for x in like])
    return [
        part.copy().view(x.dtype).reshape((*carry.shape[:-1], *x.shape))
        for part, x in zip(np.split(carry, ends[:-1], -1), like, strict=True)
    ]
