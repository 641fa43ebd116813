"""Exponential weights, Follow the Leader, Fixed Share, and the reductions."""

import numpy as np
import optax
from jax.extend.random import threefry_2x32

import olearn_jax as ol
from olearn_jax.adversaries import Table
from tests.rows import Row

PRIOR = np.array([0.5, 0.3, 0.2])
_random = np.random.default_rng(1)
ADVICE = _random.integers(0, 65, (24, 3)) / 64
OUTCOMES = _random.integers(0, 65, 24) / 64
ASLEEP = (_random.random((24, 3)) < 0.3) & (np.arange(3) != np.arange(24)[:, None] % 3)
GAPPED = np.where(ASLEEP, np.nan, ADVICE)
LEVELS = np.where(ASLEEP, 0, _random.choice([0.25, 0.5, 1], (24, 3)))


def posterior(prior, eta, totals):
    masses = prior * np.exp(-eta * totals)
    return masses / masses.sum()


def before(losses):
    return losses.cumsum(0) - losses


def mix(weights, losses, eta):
    return -np.log((weights * np.exp(-eta * losses)).sum(-1)) / eta


def widest(losses):
    return np.ptp(losses, axis=1).max()


def against_experts(actions, paid, losses, bound):
    regret = np.nansum(np.asarray(paid)[:, None] - losses, 0).max()
    return {"actions": actions, "loss": np.sum(paid), "regret": regret, "bound": bound}


def dot_game(weights, losses, bound):
    return against_experts(weights, (weights * losses).sum(1), losses, bound)


def hedge(rate_at, prior=None, rate_sum=None):
    def reference(table):
        losses, pi = table.outcomes, np.full(3, 1 / 3) if prior is None else prior
        rates = [rate_at(t) for t in range(1, 25)]
        weights = np.array(
            [posterior(pi, *pair) for pair in zip(rates, before(losses), strict=True)]
        )
        bound = -np.log(pi.min()) / rates[-1] + (rate_sum or sum(rates)) * widest(losses) ** 2 / 8
        return dot_game(weights, losses, bound)

    return reference


def aggregating(table):
    losses = table.outcomes
    weights = np.array([posterior(PRIOR, 2, totals) for totals in before(losses)])
    return against_experts(weights, mix(weights, losses, 2), losses, np.log(5) / 2)


def follow_the_leader(table):
    totals = np.vstack([np.zeros(3), table.outcomes.cumsum(0)])
    leads = totals == totals.min(1, keepdims=True)
    changes = (leads[:-1] & ~leads[1:]).any(1).sum()
    weights = leads[:-1] / leads[:-1].sum(1, keepdims=True)
    return dot_game(weights, table.outcomes, changes * widest(table.outcomes))


def fixed_share(table):
    weights = [np.full(3, 1 / 3)]
    for losses in table.outcomes[:-1]:
        weights.append(0.9 * posterior(weights[-1], 1.5, losses) + 0.1 / 3)
    cost = np.log(3) - 23 * np.log(0.9 + 0.1 / 3)
    bound = cost / 1.5 + 1.5 * 24 * widest(table.outcomes) ** 2 / 8
    return dot_game(np.array(weights), table.outcomes, bound)


def specialist_weights(losses, eta):
    """The Specialist Aggregating Algorithm as first stated: sleepers keep their mass."""
    mass, played = np.full(3, 1 / 3), []
    for row in losses:
        awake = ~np.isnan(row)
        played.append(mass * awake / mass[awake].sum())
        mass[awake] *= np.exp(eta * (mix(played[-1][awake], row[awake], eta) - row[awake]))
    return np.array(played)


def specialists(table):
    weights = specialist_weights(table.outcomes, 1.5)
    paid = mix(weights, np.nan_to_num(table.outcomes), 1.5)
    return against_experts(weights, paid, table.outcomes, np.log(3) / 1.5)


def fractional_specialists(table):
    regrets, played, completed = np.zeros(3), [], []
    for losses, levels in zip(table.outcomes, table.awake, strict=True):
        played.append(posterior(levels, 0.7, -regrets))
        completed.append(levels * (played[-1] @ losses - losses))
        regrets += completed[-1]
    bound = np.log(3) / 0.7 + 0.7 * 24 * widest(np.array(completed)) ** 2 / 8
    return {"actions": played, "regret": regrets.max(), "bound": bound}


def advice_game(eta, act, bound):
    def reference(table):
        losses = (table.advice - table.outcomes[:, None]) ** 2
        actions = act(specialist_weights(losses, eta), np.nan_to_num(table.advice))
        return against_experts(actions, (actions - table.outcomes) ** 2, losses, bound(losses))

    return reference


def mean(weights, advice):
    return (weights * advice).sum(1)


def substitution(weights, advice):
    return 0.5 + (mix(weights, advice**2, 2) - mix(weights, (advice - 1) ** 2, 2)) / 2


def own_rounds_bound(losses):
    spans = np.nanmax(losses, 1) - np.nanmin(losses, 1)
    return np.log(3) + (~np.isnan(losses) * spans[:, None] ** 2).sum(0).max() / 8


def exponentiated_gradient(table):
    gradients, played = np.zeros((24, 3)), []
    for t, relatives in enumerate(table.outcomes):
        played.append(posterior(np.ones(3), 0.5, gradients.sum(0)))
        gradients[t] = -relatives / (played[-1] @ relatives)
    bound = np.log(3) / 0.5 + 0.5 * 24 * widest(gradients) ** 2 / 8
    loss = -np.log((np.array(played) * table.outcomes).sum(1)).sum()
    linear = dot_game(np.array(played), gradients, bound)
    best = np.full(3, 1 / 3)
    for _ in range(20_000):  # Cover's iteration for the best rebalanced portfolio.
        best *= (table.outcomes / (table.outcomes @ best)[:, None]).mean(0)
    regret = loss + np.log(table.outcomes @ best).sum()
    return linear | {"loss": loss, "regret": regret, "surrogate_regret": linear["regret"]}


def late_gradients(table):
    gradients, actions = np.zeros((24, 3)), []
    for t, (advice, outcome) in enumerate(zip(table.advice, table.outcomes, strict=True)):
        actions.append(posterior(np.ones(3), 0.8, gradients[: max(t - 2, 0)].sum(0)) @ advice)
        gradients[t] = 2 * (actions[-1] - outcome) * advice
    told, pending = gradients[:22], np.ptp(gradients[22:], axis=1).sum()
    bound = np.log(3) / 0.8 + 0.8 * 22 * widest(told) ** 2 * (1 + 2 * 2) / 8 + pending
    return {"actions": actions, "loss": ((actions - table.outcomes) ** 2).sum(), "bound": bound}


def rescaled(table):
    weights = np.array([posterior(np.ones(3), 2 / 4, x) for x in before(table.outcomes)])
    bound = 4 * (np.log(3) / 2 + 2 * 24 * (widest(table.outcomes) / 4) ** 2 / 8)
    return dot_game(weights, table.outcomes, bound)


SQUARE, SAA = ol.losses.Square(0, 1), ol.Specialists(ol.AggregatingAlgorithm())
ADVISED = Table(OUTCOMES, advice=ADVICE)


def randomised(table):
    """The draws of seed 0, from JAX's own Threefry."""
    key = threefry_2x32(np.zeros(2, np.uint32), np.array([0, 1], np.uint32))
    counters = np.array([[0, t] for t in range(table.rounds)], np.uint32)
    uniforms = (np.array([threefry_2x32(key, x)[0] >> 9 for x in counters]) + 0.5) / 2**23
    inner = hedge(lambda t: 0.7)(table)
    drawn = (np.cumsum(inner["actions"], 1) >= uniforms[:, None]).argmax(1)
    return dot_game(np.eye(3)[drawn], table.outcomes, inner["bound"])


ROWS = [
    Row("hedge", ol.Hedge(0.7, prior=PRIOR), hedge(lambda t: 0.7, PRIOR)),
    Row("hedge-tuned", ol.Hedge(horizon=24), hedge(lambda t: np.sqrt(8 * np.log(3) / 24))),
    Row(
        "hedge-anytime",
        ol.Hedge(),
        hedge(lambda t: 2 * np.sqrt(np.log(3) / t), rate_sum=4 * np.sqrt(24 * np.log(3))),
    ),
    Row(
        "hedge-schedule",
        ol.Hedge(optax.exponential_decay(2.0, 1, 0.9)),
        hedge(lambda t: 2 * 0.9 ** (t - 1)),
    ),
    Row("aggregating", ol.AggregatingAlgorithm(2.0, prior=PRIOR), aggregating),
    Row("follow-the-leader", ol.FollowTheLeader(), follow_the_leader),
    Row("fixed-share", ol.FixedShare(1.5, 0.1), fixed_share),
    Row("specialists", ol.Specialists(ol.AggregatingAlgorithm(1.5)), specialists, GAPPED),
    Row(
        "specialists-fractional",
        ol.Specialists(ol.Hedge(0.7)),
        fractional_specialists,
        Table(ADVICE, awake=LEVELS),
    ),
    Row(
        "convex",
        ol.Convex(SAA, SQUARE),
        advice_game(1, mean, own_rounds_bound),
        Table(OUTCOMES, advice=GAPPED),
    ),
    Row(
        "exp-concave",
        ol.ExpConcave(ol.AggregatingAlgorithm(), SQUARE),
        advice_game(0.5, mean, lambda losses: 2 * np.log(3)),
        ADVISED,
    ),
    Row(
        "mixable",
        ol.Mixable(SAA, SQUARE),
        advice_game(2, substitution, lambda losses: np.log(3) / 2),
        Table(OUTCOMES, advice=GAPPED),
    ),
    Row(
        "gradient-trick",
        ol.GradientTrick(ol.Hedge(0.5), ol.losses.LogWealth()),
        exponentiated_gradient,
        ADVICE + 0.5,
    ),
    Row("delayed", ol.GradientTrick(ol.Delayed(ol.Hedge(0.8), 2), SQUARE), late_gradients, ADVISED),
    Row("rescaled", ol.Rescaled(ol.Hedge(2.0), -1, 3), rescaled, 4 * ADVICE - 1),
    Row(
        "randomised",
        ol.Randomised(ol.Hedge(0.7)),
        randomised,
        ADVICE,
    ),
]
