"""The arguments of a sweep, checked and put in one form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import DTypeLike

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import unchecked_replace
from olearn_jax._core.ranges import is_concrete, require_count
from olearn_jax._engine import checks, devices
from olearn_jax._engine.match import Movements
from olearn_jax._engine.precision import tables_in
from olearn_jax._engine.records import Records
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.plan.axes import Design
from olearn_jax.adversaries._base import Adversary
from olearn_jax.adversaries._table import Table, as_adversary


class Options(NamedTuple):
    """The arguments of `sweep` that are no axes."""

    rounds: int | None = None
    checkpoints: Any = None
    record: Any = None
    comparator: Any = None
    dtype: DTypeLike | None = None
    folder: Any = None
    extend: bool = False
    engine: str = "auto"
    on_nan: str = "raise"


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

    def movements_of(self, sequences: Any) -> Movements | None:
        return jax.tree.map(lambda x: x[np.minimum(sequences, len(x) - 1)], self.movements)


def learners_in(given: Any) -> Any:
    return _each(given, "learner", _as_learner)


def adversaries_in(given: Any) -> Any:
    return _each(given, "adversary", _as_adversaries)


def _each(given: Any, side: str, convert: Any) -> Any:
    if not isinstance(given, Mapping):
        return convert(given)
    if not given:
        raise ValueError(f"the dict that should name each {side} is empty")
    return {name: convert(item) for name, item in given.items()}


def _as_learner(learner: Any) -> Learner:
    checks.require_learner(learner)
    return learner


def _as_adversaries(source: Any) -> Adversary:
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


def seeds_in(seeds: int | Sequence[int] | None) -> np.ndarray | None:
    if seeds is None:
        return None
    if np.ndim(seeds) == 0:
        return np.arange(require_count("seeds", seeds, "[1, 1e8]"))
    if np.size(seeds) == 0:
        raise ValueError("seeds is empty")
    return np.array([require_count("a seed", seed, checks.SEEDS) for seed in np.asarray(seeds)])


def checkpoints_in(checkpoints: Any, lengths: list[int], needs_rounds: bool) -> np.ndarray | None:
    if checkpoints is None and not needs_rounds:
        return None
    if len(set(lengths)) > 1:
        raise ValueError("checkpoints need tables of one length; set rounds= to the shortest")
    rounds = lengths[0]
    if np.ndim(checkpoints) == 0:
        count = (
            rounds
            if checkpoints is None
            else min(require_count("checkpoints", checkpoints), rounds)
        )
        checks.require_room(f"{count:,} checkpoints", 64 * count, "ask for fewer")
        return np.arange(1, count + 1) * rounds // count
    if np.size(checkpoints) == 0:
        raise ValueError("checkpoints is empty")
    return np.unique(
        [require_count("a checkpoint", x, f"[1, {rounds}]") for x in np.asarray(checkpoints)]
    )


def dtype_in(dtype: DTypeLike | None, design: Design) -> np.dtype:
    if dtype is not None:
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        return np.dtype(dtype)
    data = [x.dtype for x in tables_in(design.sides["adversary"].values())]
    return np.result_type(np.float32, *data) if data else np.dtype(jax.numpy.result_type(float))
