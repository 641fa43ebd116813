"""Whether saved runs were played by the code of today's call. Settings alone cannot tell."""

import functools
import hashlib
import json

import jax
import numpy as np

from olearn_jax._core.module import cast_floats
from olearn_jax._core.storage import describe, without_defaults
from olearn_jax._core.tracing import holds_users_code, trace
from olearn_jax._engine.labels import labelled_values
from olearn_jax._engine.match import Carry, Movements, begin
from olearn_jax._engine.records import Records
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.plan.arguments import Request
from olearn_jax._sweep.plan.axes import SIDES, Design, Job
from olearn_jax.adversaries import Adversary


def has_users_code(job: Job, request: Request) -> bool:
    return holds_users_code((job.settings.shared(), job.sequences.shared(), request.records))


def is_described(job: Job, request: Request) -> bool:
    """Whether the settings say all: there is no user's code, and no prior that labels may order."""
    return not has_users_code(job, request) and not any(labelled_values(job.settings.template))


def suspects(design: Design, job: Job, request: Request) -> str:
    """What in a job can differ although its settings do not."""
    labels = {x: f" {design.coordinates[x][n]!r}" for x, n in job.position.items() if x in SIDES}
    sides = zip(SIDES, (job.settings.shared(), job.sequences.shared()), strict=True)
    names = [f"the {side}{labels.get(side, '')}" for side, x in sides if holds_users_code(x)]
    names += ["a function to record"] if request.records.own_names else []
    causes = [f"code of {' or '.join(names)}, or the values that it reads"] if names else []
    if any(labelled_values(job.settings.template)) or not names:
        causes.append("labels of a prior or of the experts")
    return ", or in the ".join(causes)


def fingerprint(job: Job, request: Request) -> str | None:
    """A hash of the first learner and of a traced round, which only the same libraries reproduce.

    The learner counts because labels may have put its prior in another order. A callback's code is
    in no trace, so then there is no fingerprint.
    """
    learner, code = job.settings.first, None
    if has_users_code(job, request):
        given = learner, job.sequences.first, np.uint32(0), np.int32(0), request.movements_of(0)
        shapes = jax.eval_shape(functools.partial(cast_floats, dtype=request.dtype), given)
        if (code := trace(_one_round, *shapes, request.records, dtype=request.dtype).text) is None:
            return None
    text = json.dumps([without_defaults(describe(learner)), code])
    return hashlib.sha256(text.encode()).hexdigest()


def _one_round(
    learner: Learner,
    adversary: Adversary,
    seed: jax.Array,
    t: jax.Array,
    movements: Movements | None,
    records: Records,
    dtype: np.dtype,
) -> tuple[Carry, dict[str, jax.Array]]:
    draws, match, carry = begin(learner, adversary, seed, dtype, records)
    drawn, process = draws.step(t, carry.process)
    after, _ = match.step(t, carry._replace(process=process), drawn)
    return after, match.report(t, after, drawn, movements, records)
