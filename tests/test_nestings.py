"""Seeded, random nestings of the reductions, on awkward data.

To try more seeds than the tests do: python -m tests.test_nestings FIRST LAST
"""

import sys
import warnings
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pytest

import olearn_jax as ol
from olearn_jax.adversaries import Table
from olearn_jax.comparators import Surrogate
from tests.release.calls import build
from tests.sampling import sampled

ROUNDS, EXPERTS = 240, 3
# These jump at ties, so they are compared on data without them.
JUMPING = "FollowTheLeader()", "FlipFlop()", "RegretMatching()", "MLPoly()", "AdaNormalHedge()"
SCALE_FREE = "AdaHedge()", *JUMPING[:3]
IN_UNIT_RANGE = "Squint()", "BOA()", "AdaptMLProd()", "MultiplicativeWeights(0.3)", *JUMPING[3:]
WITH_A_RATE = "Hedge({rate})", "FixedShare({rate}, 0.02)", "OptimisticHedge({rate})"
MIXING = "AggregatingAlgorithm({rate})", "FixedShare({rate}, 0.02, mix=True)"


class Case(NamedTuple):
    learner: str
    table: Table
    scale: float
    """The size of the differences between the experts' losses."""


def unit_losses(random, has_ties):
    """In [0, 1], with a change of the best expert, and few enough digits for any offset below."""
    means = random.random((2, EXPERTS))[(np.arange(ROUNDS) > random.integers(ROUNDS)).astype(int)]
    noise = random.choice([0.05, 0.5, 1]) * (random.random((ROUNDS, EXPERTS)) - means)
    steps = 2 if has_ties else 2**13
    return np.round((means + noise) * steps) / steps


def expert_learner(random, low, scale, has_ties, depth=0):
    """One that takes losses in [low, low + scale]."""
    kind = random.choice(["plain"] * (3 + 6 * depth) + ["pool", "delayed", "doubling"])
    if kind == "pool":
        members = (expert_learner(random, low, scale, has_ties, depth + 1) for _ in range(2))
        chooser = random.choice(["AdaHedge()", f"Hedge({0.5 / scale})"])
        return f"Pool([{', '.join(members)}], {chooser})"
    if kind == "delayed":
        inner = expert_learner(random, low, scale, has_ties, depth + 1)
        return f"Delayed({inner}, {random.integers(1, 4)})"
    if kind == "doubling":
        return f"Doubling(Rescaled(Hedge(), {low}, {low + scale}))"
    choices = SCALE_FREE + IN_UNIT_RANGE + WITH_A_RATE + MIXING
    rule = random.choice([x for x in choices if not (has_ties and x in JUMPING)])
    if rule in IN_UNIT_RANGE:
        return f"Rescaled({rule}, {low}, {low + scale})"
    return rule.format(rate=random.choice([0.05, 0.5, 4]) / scale)


def draw_case(seed):
    random = np.random.default_rng(seed)
    has_ties, sleeps = random.random(2) < 0.3
    values = unit_losses(random, has_ties)
    scale = float(random.choice([2.0**-16, 1, 1, 2**13, 2**20]))
    low = scale * float(random.choice([0, 0, -1024, 1024]))
    asleep = sleeps & (random.random(values.shape) < 0.4)
    around = "Specialists({})" if sleeps else "{}"

    game = random.choice(["losses", "losses", "infinite", "Convex", "Mixable", "GradientTrick"])
    if game == "losses":
        learner = around.format(expert_learner(random, low, scale, has_ties))
        learner = f"Randomised({learner})" if random.random() < 0.15 else learner
        losses = np.where(asleep, np.nan, low + scale * values)
        is_whole = not sleeps and scale >= 2**13
        return Case(learner, Table(losses.astype(np.int64) if is_whole else losses), scale)
    if game == "infinite":
        learner = around.format(random.choice(MIXING).format(rate=1 / scale))
        is_infinite = (random.random(values.shape) < 0.01) & (np.arange(EXPERTS) > 0)
        losses = np.where(is_infinite, np.inf, low + scale * values)
        return Case(
            learner, Table(np.where(asleep & (np.arange(EXPERTS) > 0), np.nan, losses)), scale
        )

    # An action is rounded to the precision of the offset, so that must leave it some digits.
    low, outcomes = low / 64, unit_losses(random, has_ties)[:, 0]
    table = Table(low + scale * outcomes, advice=np.where(asleep, np.nan, low + scale * values))
    if game == "GradientTrick":
        span = 2 * scale * (abs(low) + scale)
        inner = expert_learner(random, -span, 2 * span, has_ties)
    elif game == "Mixable":
        inner = random.choice(MIXING).format(rate=2 / scale**2)
    else:
        inner = expert_learner(random, 0, scale**2, has_ties)
    return Case(f"{game}({around.format(inner)}, Square({low}, {low + scale}))", table, scale**2)


def check(seed):
    case = draw_case(seed)
    learner, table = build(case.learner), case.table
    # Sleepers have no best mixture, and the theorems are about the regret that is summed online.
    run, sweep = (partial(x, learner, comparator=Surrogate()) for x in (ol.run, ol.sweep))

    def assert_close(found, expected, relative, what):
        absolute = 5 * relative * case.scale
        np.testing.assert_allclose(found, expected, relative, absolute, err_msg=what)

    with jax.enable_x64(True):
        result = run(table, record=["regret", "bound"])
        bound, slack = result.bound, 1e-6 * case.scale
        if bound.valid and not bound.in_expectation:
            assert result.regret <= bound.tightest + slack
            assert (result.expert_regret <= bound.per_expert + slack).all()
            assert (result.history["regret"] <= result.history["bound"] + slack).all()
        assert_close(run(table).regret, result.regret, 1e-7, "recording")
        for engine in "kernel", "xla":
            study = sweep(table, checkpoints=5, dtype="float64", engine=engine)
            rows = study["round"].values - 1
            for name in "regret", "bound":
                assert_close(study[f"{name}_curve"], result.history[name][rows], 1e-7, engine)
            assert study["valid"] == bound.valid
    expected = float(result.expected_regret)
    narrow = jax.tree.map(lambda x: x.astype(np.float32) if x.dtype == float else x, table)
    assert_close(run(narrow).expected_regret, expected, 0.01, "float32")
    swept = sweep(table, dtype="float32")
    assert_close(swept["expected_regret"], expected, 0.01, "a sweep in float32")
    assert swept["valid"] == bool(bound.valid), swept.reasons


@pytest.mark.parametrize("seed", sampled(range(40), 40))
def test_a_nesting_keeps_its_bound_and_its_numbers(seed):
    check(seed)


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(seed)
        except Exception as error:
            print(seed, draw_case(seed).learner, repr(error)[:700], flush=True)
