"""Whether saved runs were played by the code of today's call. Settings alone cannot tell."""

import functools
import hashlib
import json
import warnings
from typing import Any

import jax
import numpy as np

from olearn_jax._core.bound import Movement
from olearn_jax._core.module import cast_floats
from olearn_jax._core.storage import describe
from olearn_jax._core.tracing import holds_users_code, trace
from olearn_jax._engine import loops
from olearn_jax._engine.data_checks import labelled_values
from olearn_jax._engine.match import begin
from olearn_jax._engine.records import Records
from olearn_jax._sweep.arguments import Request
from olearn_jax._sweep.axes import Job
from olearn_jax._sweep.runs import Runs

# Engines, processors and versions of JAX round differently.
_TOLERANCE = {4: 1e-4, 8: 1e-7}


def has_users_code(job: Job) -> bool:
    return holds_users_code((job.settings.shared(), job.sequences.shared()))


def is_described(job: Job) -> bool:
    """Whether the settings say all: there is no user's code, and no prior that labels may order."""
    return not has_users_code(job) and not any(labelled_values(job.settings.template))


def fingerprint(job: Job, request: Request) -> str | None:
    """A hash of the first learner and of a traced round, which only one JAX can reproduce.

    The learner counts because labels may have put its prior in another order. A callback's code is
    in no trace, so then there is no fingerprint.
    """
    learner, code = job.settings.at(0), None
    if has_users_code(job):
        given = learner, job.sequences.at(0), np.uint32(0), np.int32(0), request.movement
        shapes = jax.eval_shape(functools.partial(cast_floats, dtype=request.dtype), given)
        if (
            code := trace(_one_round, *shapes, names=request.names, dtype=request.dtype).text
        ) is None:
            return None
    return hashlib.sha256(json.dumps([describe(learner), code]).encode()).hexdigest()


def _one_round(
    learner: Any,
    adversary: Any,
    seed: jax.Array,
    t: jax.Array,
    movement: Movement | None,
    names: tuple[str, ...],
    dtype: Any,
) -> Any:
    draws, match, carry = begin(learner, adversary, seed, dtype)
    after, _ = match.step(t, carry, drawn := draws.at(t))
    return after, match.report(after, drawn, movement, names)


def plays_again(job: Job, request: Request, runs: Runs, finished: np.ndarray) -> bool:
    """Whether the first and the last of a job's `finished` runs still give their results."""
    for setting, sequence in np.unique(np.argwhere(finished)[[0, -1]], axis=0):
        sides = cast_floats((job.settings.at(setting), job.sequences.at(sequence)), request.dtype)
        given: Any = *sides, job.seed_at(sequence), None, request.movement, Records(())
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            result = loops.play(*given, rounds=request.rounds, dtype=request.dtype)
        saved = {name: x[setting, sequence, -1] for name, x in runs.report.items()}
        found = {"loss": result.loss, "regret": result.regret}
        found |= {"bound": result.bound.value} if saved["valid"] and result.bound.valid else {}
        tolerance = _TOLERANCE[request.dtype.itemsize]
        for name, value in found.items():
            if not np.isclose(value, saved[name], tolerance, tolerance * (1 + saved["magnitude"])):
                return False
    return True
