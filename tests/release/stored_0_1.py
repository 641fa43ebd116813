"""What 0.1.0, the commit 4046409, stored, and the calls with which each file goes on."""

import numpy as np

import olearn_jax as ol
from tests.release import FIXTURES
from tests.release.calls import HALF, LEARNERS, forecasts_and_outcomes

FOLDER = FIXTURES / "4046409"
STATES = {expression: f"state-{index:02}.npz" for index, expression in enumerate(LEARNERS)}
COMBINATIONS = {
    "default": {},
    "delay": {"learner": ol.BOA(), "delay": 3},
    "pool": {"learner": ol.Pool([ol.Hedge(), ol.Hedge(0.1)], ol.Hedge())},
    "batch": {
        "learner": ol.MLPoly(scale_free=True),
        "loss": {"low": ol.losses.Pinball(0.1), "high": ol.losses.Pinball(0.9)},
        "delay": 1,
    },
}


def combination(name, start=None):
    """The first half, whose last three rows wait for their outcomes, or else the rest."""
    forecasts, outcomes = forecasts_and_outcomes()
    if start is None:
        forecasts, outcomes = forecasts[:HALF], outcomes[:HALF].where(np.arange(HALF) < HALF - 3)
    if name == "batch":
        forecasts = {"low": forecasts - 0.2, "high": forecasts + 0.2}
    return ol.combine(forecasts, outcomes, start=start, **COMBINATIONS[name])


def study(folder):
    learners = {"hedge": ol.Hedge(ol.grid([0.1, 0.5, 2])), "squint": ol.Squint()}
    options = {"rounds": 30, "seeds": 7, "checkpoints": 3, "record": ("weights", "expert_regret")}
    return ol.sweep(learners, ol.adversaries.Bernoulli(3), folder=folder, **options)


def one_job(folder):
    """On two cores the release cut it into three tiles, of which the last is ragged."""
    learner = ol.Hedge(ol.grid([0.1, 0.5, 2]))
    return ol.sweep(learner, ol.adversaries.Bernoulli(3), rounds=30, seeds=7, folder=folder)
