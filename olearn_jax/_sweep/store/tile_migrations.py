"""How the tiles that an earlier release saved become today's runs."""

import dataclasses
import functools
import re
from typing import Any

import jax
import numpy as np

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.digest import is_users
from olearn_jax._core.module import PyTree
from olearn_jax._engine.devices import size_in
from olearn_jax._engine.point_bounds import PROOF, follows_point
from olearn_jax._engine.saving import float64_start, named_leaves
from olearn_jax._engine.state_migrations import FirstLeaves, migrated_leaves
from olearn_jax._protocol.games import BEST_ARM_OF_CONTEXT
from olearn_jax._sweep.plan.axes import Job
from olearn_jax._sweep.players.runs import Report, Runs, packed, unpacked
from olearn_jax._sweep.players.tiles import TiledJob

# Before version 3, the plan fixed one tiling, and a tile's name gave its job and its first run.
OLD_NAME = re.compile(r"tile-(\d+)-(\d+)-(\d+)\.npz")
# Before version 4, these learners took the first of the arms that tie.
_CHANGED_RULES = {"EpsilonGreedy", "ExploreThenCommit", "KLUCB", "MOSS", "UCB1"}
_LEAF = re.compile(r"(.*): (.*)\[(.*)\]", re.DOTALL)


def old_runs(
    name: re.Match, layouts: list[dict[str, int]], job: Job, rounds: int, report: Report
) -> Runs:
    """From a tile with such a name, all of whose runs are finished."""
    number, *firsts = map(int, name.groups())
    tile = layouts[number]["settings"], layouts[number]["sequences"]
    sizes = zip(firsts, tile, (len(job.settings), len(job.sequences)), strict=True)
    rows, columns = (np.arange(first, min(first + count, most)) for first, count, most in sizes)
    report = {name: x[: len(rows), : len(columns)] for name, x in report.items()}
    return Runs(rows, columns, np.full((len(rows), len(columns)), rounds, np.int32), report)


def has_changed_rule(version: int, job: Job) -> bool:
    """Whether the library's own learner now plays otherwise than when a tile was saved."""
    ours = (x.__name__ for x in type(job.settings.template).__mro__ if not is_users(x))
    return version < 4 and not _CHANGED_RULES.isdisjoint(ours)


def has_changed_rival(version: int, job: Job) -> bool:
    """Before version 4, a contextual bandit's regret was against the best fixed arm."""
    return version < 4 and job.settings.first.game.comparator == BEST_ARM_OF_CONTEXT


def has_changed_bound(version: int, job: TiledJob) -> bool:
    """Before version 4, a bound that is now taken at a point was that for the whole domain."""
    if version >= 4:
        return False
    learner, adversary = job.job.settings.first, job.job.sequences.first
    game, dtype = learner.game, job.request.dtype
    is_linear = game.domain is not None and (game.is_surrogate or game.outcomes == "gradient")
    return is_linear and follows_point(learner, size_in(game, adversary, dtype))


def as_today(runs: Runs, header: dict[str, Any], job: TiledJob) -> Runs | None:
    """None if their reports are not the job's. A run whose carry is not the job's begins again."""
    report, carry, wanted = migrated_report(runs.report), runs.carry, job.report_shapes
    if has_changed_bound(header["version"], job):  # The runs serve only to check the user's code.
        size = report["valid"].shape
        blank = {name: x for name, x in wanted.items() if name.startswith(PROOF) or name == "valid"}
        report |= {name: np.zeros(size + x.shape[1:], x.dtype) for name, x in blank.items()}
    if any(x not in report or report[x].shape[3:] != y.shape[1:] for x, y in wanted.items()):
        return None
    if carry is not None:
        first = functools.partial(_first_leaves, job.job, runs)
        carry = migrated_carry(carry, header["carry"], job.player.carry_shapes, first)
    is_kept = (runs.done == job.request.rounds) | (carry is not None)
    return dataclasses.replace(runs, done=runs.done * is_kept, report=report, carry=carry)


def migrated_report(report: Report) -> Report:
    """With all that reports have gained since version 1, for an earlier one that lacks it."""
    valid, loss = report["valid"], report["loss"]
    gained = {
        "on_kernel": np.zeros_like(valid),
        "tightest_bound": report["bound"],
        "failures": np.where(valid, 0, int(Assumption.UNRECORDED)).astype(np.int32),
        "magnitude": abs(loss),
        "loss_rounding": np.zeros_like(loss),
    }
    return gained | report


def outline(carry_shapes: PyTree) -> list[str]:
    """What the bytes of a run's carry mean."""
    return [f"{at}: {x.dtype}{list(x.shape)}" for at, x in named_leaves(carry_shapes, "").items()]


def migrated_carry(
    carry: np.ndarray, saved: list[str], carry_shapes: PyTree, first: FirstLeaves
) -> np.ndarray | None:
    """The bytes of carries whose outline was `saved`, or None if today's cannot be made of them."""
    if saved == outline(carry_shapes):
        return carry
    wanted = {name: _as_bytes(x) for name, x in named_leaves(carry_shapes, "").items()}
    dtypes = {str(x.dtype): _as_bytes(x).dtype for x in jax.tree.leaves(carry_shapes)}
    shapes = {}
    for name, dtype, sizes in (x for line in saved for x in _LEAF.findall(line)):
        if dtype.startswith("key") and dtype not in dtypes:
            return None
        shape = tuple(map(int, re.findall(r"\d+", sizes)))
        shapes[name] = np.broadcast_to(np.zeros((), dtypes.get(dtype, dtype)), shape)
    leaves = dict(zip(shapes, unpacked(carry, list(shapes.values())), strict=True))
    leaves = migrated_leaves(leaves, wanted, first)
    found = {name: (x.shape[2:], x.dtype) for name, x in leaves.items()}
    if found != {name: (x.shape, x.dtype) for name, x in wanted.items()}:
        return None
    return packed([leaves[name] for name in wanted], axes=2)


def _first_leaves(job: Job, runs: Runs, size: int) -> dict[str, np.ndarray]:
    """The floats of each setting's first state."""
    states = [named_leaves(float64_start(job.settings.at(n), size)) for n in runs.settings]
    floats = [name for name, x in states[0].items() if x.dtype == np.float64]
    return {name: np.stack([x[name] for x in states])[:, None] for name in floats}


def _as_bytes(leaf: jax.ShapeDtypeStruct) -> np.ndarray:
    """A blank array like the leaf. NumPy has no dtype for a key, which is so many bytes."""
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    dtype = f"V{leaf.dtype.itemsize}" if is_key else leaf.dtype
    return np.broadcast_to(np.zeros((), dtype), leaf.shape)
