"""The arguments of a sweep, checked and put in one form."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import DTypeLike

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import unchecked_replace
from olearn_jax._core.ranges import is_concrete, require_count
from olearn_jax._core.storage import describe
from olearn_jax._core.tracing import random_settings
from olearn_jax._engine import checks, devices
from olearn_jax._engine.kernel_stages import ENGINES
from olearn_jax._engine.match import Movements
from olearn_jax._engine.measure import as_played
from olearn_jax._engine.precision import tables_in
from olearn_jax._engine.records import Asked, Records
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.plan.axes import Design, Side
from olearn_jax.adversaries._base import Adversary
from olearn_jax.adversaries._table import Table, as_adversary
from olearn_jax.comparators import Comparator
from olearn_jax.comparators._online import Online

Learners = Learner | Mapping[str, Learner]
Counted = int | Sequence[int] | None
# Every report has these, so to record one only asks for the curves.
_CURVES = "regret", "surrogate_regret", "bound"


class Options(NamedTuple):
    """The keyword arguments of `sweep`."""

    rounds: int | None = None
    seeds: Counted = None
    checkpoints: Counted = None
    record: Asked = None
    comparator: Comparator | None = None
    dtype: DTypeLike | None = None
    folder: str | os.PathLike | None = None
    extend: bool = False
    engine: str = "auto"
    on_nan: str = "raise"


class Plan:
    """All that a sweep is asked for.

    Attributes:
        comparator: The one that was given.
        played_against: The same without `Surrogate`, which changes nothing in the play.
        columns: Those of the data frame that is played, if one is.
        lengths: The rounds of each of the `jobs`.
    """

    def __init__(
        self, learners: Learners, adversary: object, options: Options, ties_learners: bool
    ) -> None:
        if options.engine not in ENGINES:
            raise ValueError(f"unknown engine {options.engine!r}; choose from {', '.join(ENGINES)}")
        if options.on_nan not in ("raise", "mask"):
            raise ValueError(f'on_nan must be "raise" or "mask", not {options.on_nan!r}')
        if options.extend and options.folder is None:
            raise ValueError("extend=True adds to a saved study; say which with folder=")
        self.comparator, self.played_against = options.comparator, as_played(options.comparator)
        asked = Records.asked(options.record)
        self.records = asked.replace(
            names=tuple(x for x in asked.names if x not in _CURVES),
            rival=self.played_against if isinstance(self.played_against, Online) else None,
        )
        self.wants_surrogate = "surrogate_regret" in asked.names
        self.has_curves = options.checkpoints is not None or asked.names != self.records.names
        self.columns = getattr(adversary, "columns", None)

        sides = _each(learners, "learner", checks.require_learner), adversaries_in(adversary)
        self.design = design = Design(*sides, seeds_in(options.seeds), ties_learners)
        taken = {*design.coordinates, *(name.rpartition(".")[2] for name in design.names)}
        for name in taken.intersection(asked.own_names):
            raise ValueError(f"the results already use the name {name!r}; record it under another")
        self.dtype = _dtype_in(options.dtype, design)
        with jax.enable_x64(self.dtype == np.float64):
            self.jobs = [job.matched_by_label() for job in design.jobs()]
            adversaries = [job.sequences.first for job in self.jobs]
        self.lengths = [checks.rounds_to_play(x, options.rounds) for x in adversaries]
        self.checkpoints = None
        if self.has_curves or self.records.of_rounds:
            self.checkpoints = _checkpoints_in(options.checkpoints, self.lengths)

    def ends(self, rounds: int) -> np.ndarray:
        """The rounds after which the regret is wanted."""
        if self.checkpoints is None or not self.has_curves:
            return np.array([rounds])
        return np.union1d(self.checkpoints, rounds)

    def report_rounds(self, rounds: int) -> np.ndarray:
        """Where the engine reports. A round is recorded at the report before that round."""
        if self.checkpoints is None:
            return np.array([rounds])
        before = self.checkpoints - bool(self.records.of_rounds)
        return np.unique(np.concatenate([before, self.checkpoints, [rounds]]))

    def settings(self) -> dict[str, object]:
        """What tells one study from another, as JSON."""
        design, sides = self.design, self.design.sides.items()
        return {side: [[str(k), describe(x)] for k, x in each.items()] for side, each in sides} | {
            "axes": list(design.coordinates),
            "axes of the grids": design.names,
            "random settings of JAX": random_settings(),
            "seeds": describe(design.seeds),
            "rounds": self.lengths,
            "checkpoints": describe(self.checkpoints),
            "record": sorted([*self.records.names, *self.records.own_names]),
            "comparator": describe(self.played_against),
            "dtype": self.dtype.name,
        }


class Request(NamedTuple):
    """What is asked of each run of a job: after which rounds it reports, and what.

    The leaves of `movements` have a first axis, with an entry for each sequence or one for all.
    """

    report_rounds: np.ndarray
    movements: Movements | None
    records: Records
    dtype: np.dtype

    @property
    def rounds(self) -> int:
        return int(self.report_rounds[-1])

    def movements_of(self, sequences: int | np.ndarray) -> Movements | None:
        return jax.tree.map(lambda x: x[np.minimum(sequences, len(x) - 1)], self.movements)


def adversaries_in(given: object) -> Adversary | Mapping[str, Adversary]:
    return _each(given, "adversary", _as_adversaries)


def _each(given: object, side: str, convert: Callable[..., Side]) -> Side | Mapping[str, Side]:
    if not isinstance(given, Mapping):
        return convert(given)
    if not given:
        raise ValueError(f"the dict that should name each {side} is empty")
    return {name: convert(item) for name, item in given.items()}


def _as_adversaries(source: object) -> Adversary:
    adversary = as_adversary(source)
    if not is_concrete(adversary):
        raise TypeError("ol.sweep returns host arrays, so it cannot be traced; use ol.run there")
    if adversary is source or not isinstance(adversary, Table):
        return adversary
    tables = adversary.outcomes
    if np.ndim(tables) > 3:
        raise ValueError(f"tables must have shape (T, K) or (N, T, K), not {tables.shape}")
    if np.ndim(tables) < 3:
        return adversary
    # The tables have one shape, so the check of the whole array was that of each.
    tables = tables if devices.is_on_a_card(tables) else np.asarray(tables)
    return unchecked_replace(adversary, outcomes=Grid(tables, "sequence"))


def seeds_in(seeds: Counted) -> np.ndarray | None:
    if seeds is None:
        return None
    if np.ndim(seeds) == 0:
        return np.arange(require_count("seeds", seeds, "[1, 1e8]"))
    if np.size(seeds) == 0:
        raise ValueError("seeds is empty")
    return np.array([require_count("a seed", seed, checks.SEEDS) for seed in np.asarray(seeds)])


def _checkpoints_in(checkpoints: Counted, lengths: list[int]) -> np.ndarray:
    if len(set(lengths)) > 1:
        raise ValueError("checkpoints need tables of one length; set rounds= to the shortest")
    rounds = lengths[0]
    if (listed := np.asarray(checkpoints)).ndim == 0:
        asked = rounds if checkpoints is None else require_count("checkpoints", checkpoints)
        count = min(asked, rounds)
        checks.require_room(f"{count:,} checkpoints", 64 * count, "ask for fewer")
        return np.arange(1, count + 1) * rounds // count
    if listed.size == 0:
        raise ValueError("checkpoints is empty")
    return np.unique([require_count("a checkpoint", x, f"[1, {rounds}]") for x in listed])


def _dtype_in(dtype: DTypeLike | None, design: Design) -> np.dtype:
    if dtype is not None:
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        return np.dtype(dtype)
    data = [x.dtype for x in tables_in(design.adversaries.values())]
    return np.result_type(np.float32, *data) if data else np.dtype(jax.numpy.result_type(float))
