"""The expert rules beyond exponential weights, each written straight from its formula."""

import numpy as np
from scipy.integrate import quad

import olearn_jax as ol
from olearn_jax.adversaries import Table
from tests.rows import Row
from tests.rows.basic import ADVICE, PRIOR, against_experts, before, dot_game, posterior, widest

LN_K, T = np.log(3), 24


def scored(score, bound, prior=1.0):
    """w ~ prior * score(r), where r has a row of instantaneous regrets for each past round."""

    def reference(table):
        r, played = np.zeros((0, 3)), []
        for losses in table.outcomes:
            masses = prior * score(r)
            masses = masses if masses.any() else prior * np.ones(3)
            played.append(masses / masses.sum())
            r = np.vstack([r, played[-1] @ losses - losses])
        return dot_game(np.array(played), table.outcomes, np.max(bound(r)))

    return reference


def squares(r):
    return (r**2).sum(0)


def plus(x):
    return np.maximum(x, 0)


def squint(r):
    pairs = zip(r.sum(0), squares(r), strict=True)
    return np.array([quad(lambda e, a, b: np.exp(e * a - e**2 * b), 0, 0.5, x)[0] for x in pairs])


def squint_bound(r):
    leading = np.sqrt(2 * squares(r)) * (1 + np.sqrt(2 * np.log((0.5 + np.log(T + 1)) / PRIOR)))
    return leading + 5 * np.log(1 + (1 + 2 * np.log(T + 1)) / PRIOR)


def prod(r):
    def rate(past):
        return np.minimum(0.5, np.sqrt(LN_K / (1 + squares(past))))

    p = np.full(3, 1 / 3)
    for t, row in enumerate(r):
        p = (p * (1 + rate(r[:t]) * row)) ** (rate(r[: t + 1]) / rate(r[:t]))
    return rate(r) * p


def prod_bound(r):
    c = 3 * LN_K + np.log(1 + 3 / (2 * np.e) * (1 + np.log(T + 1)))
    return c * np.sqrt((1 + squares(r)) / LN_K) + 2 * c


def boa(r):
    def rate(past):
        return np.minimum(0.5, np.sqrt(LN_K / (squares(past) + 1e-300)))

    z = sum((row - rate(r[:t]) * row**2 for t, row in enumerate(r)), np.zeros(3))
    return rate(r) * np.exp(rate(r) * z)


def boa_bound(r):
    v, b = squares(r), 1 + plus(np.log(T / (4 * LN_K))) / 2
    return 2 * np.sqrt(v * LN_K) + 0.5 + np.log(3 * b) * np.maximum(2, np.sqrt(v / LN_K))


def ada_normal(r):
    def phi(total):
        return np.exp(plus(total) ** 2 / (3 * (abs(r).sum(0) + 1)))

    return phi(r.sum(0) + 1) - phi(r.sum(0) - 1)


def ada_normal_bound(r):
    c = abs(r).sum(0)
    return np.sqrt(3 * c * np.log((1 + 1.5 * PRIOR @ (1 + np.log(1 + c))) / PRIOR))


def matching_plus(r):
    z = np.zeros(3)
    for row in r:
        z = plus(z + row)
    return z


def predicted_plus(r):
    return plus(matching_plus(r) + r[-1:].sum(0))


def by_changes(r):
    return np.sqrt(squares(np.diff(r, axis=0, prepend=0)).sum())


def discounted_poly(r):
    faded = r * 0.9 ** np.arange(len(r))[::-1, None]
    return plus(faded.sum(0)) / ((faded**2).max(initial=1e-300) + squares(faded))


def hedge_round(eta, totals, losses):
    """The weights, and the mixability gap."""
    if eta == np.inf:
        weights = (totals == totals.min()) / (totals == totals.min()).sum()
        return weights, weights @ losses - ((totals + losses).min() - totals.min())
    weights = posterior(1, eta, totals - totals.min())
    return weights, weights @ losses + np.log(weights @ np.exp(-eta * losses)) / eta


def ada_hedge(table):
    losses, total_gap, played = table.outcomes, 0, []
    for totals, row in zip(before(losses), losses, strict=True):
        weights, gap = hedge_round(LN_K / total_gap if total_gap else np.inf, totals, row)
        played.append(weights)
        total_gap += max(gap, 0)
    w = np.array(played)
    variance = (w * ((w * losses).sum(1, keepdims=True) - losses) ** 2).sum()
    return dot_game(w, losses, 2 * np.sqrt(variance * LN_K) + widest(losses) * (4 / 3 * LN_K + 2))


def flip_flop(table):
    losses, gaps, regime, played, leader_regret = table.outcomes, [0, 0], 0, [], 0
    for totals, row in zip(before(losses), losses, strict=True):
        weights, gap = hedge_round(LN_K / gaps[1] if regime and gaps[1] else np.inf, totals, row)
        played.append(weights)
        gaps[regime] += max(gap, 0)
        leaves = gaps[1] > 1.243 * gaps[0] if regime else gaps[0] > 2.37 / 1.243 * gaps[1]
        regime ^= int(leaves)
        leader_regret += hedge_round(np.inf, totals, row)[1]
    # In 24 rounds, the bound through Follow the Leader is the smaller.
    return dot_game(np.array(played), losses, 5.64 * leader_regret + 3.73 * widest(losses))


def optimistic(table):
    losses = table.outcomes
    hints = np.vstack([np.zeros(3), losses[:-1]]) if table.hint is None else table.hint
    weights = np.array([posterior(PRIOR, 0.8, x) for x in before(losses) + hints])
    return dot_game(weights, losses, np.log(5) / 0.8 + 0.1 * (np.ptp(losses - hints, 1) ** 2).sum())


def linear_update(table):
    masses = np.vstack([np.ones(3), np.cumprod(1 - 0.4 * table.outcomes, 0)[:-1]])
    bound = 0.4 * table.outcomes.sum(0).min() + LN_K / 0.4
    return dot_game(masses / masses.sum(1, keepdims=True), table.outcomes, bound)


def doubling(table):
    played, bound = [], 0
    for length in (1, 2, 4, 8, 16):
        epoch, eta = table.outcomes[length - 1 : 2 * length - 1], np.sqrt(8 * LN_K / length)
        played += [posterior(1, eta, totals) for totals in before(epoch)]
        bound += LN_K / eta + eta * len(epoch) * widest(epoch) ** 2 / 8
    return dot_game(np.array(played), table.outcomes, bound)


def majority(advice, labels, beta):
    wrong = advice != labels[:, None]
    masses = beta ** before(wrong.astype(float))
    said = np.where((masses * np.where(advice == 1, 1, -1)).sum(1) >= 0, 1, advice.min())
    best = wrong.sum(0).min()
    bound = (best * np.log(1 / beta) + np.log(advice.shape[1])) / np.log(2 / (1 + beta)) - best
    return against_experts(said, said != labels, wrong.astype(float), bound)


def stumps(table):
    above = np.where(table.features[:, :, None] >= [0.25, 0.5, 0.75], 1, -1).reshape(T, -1)
    return majority(np.hstack([above, -above]), table.outcomes, 0.5)


LABELS = (ADVICE.sum(1) > 1.5).astype(float)

ROWS = [
    Row("ada-hedge", ol.AdaHedge(), ada_hedge),
    Row("flip-flop", ol.FlipFlop(), flip_flop),
    Row("squint", ol.Squint(prior=PRIOR), scored(squint, squint_bound, PRIOR)),
    Row("adapt-ml-prod", ol.AdaptMLProd(), scored(prod, prod_bound)),
    Row("boa", ol.BOA(), scored(boa, boa_bound)),
    Row("ada-normal", ol.AdaNormalHedge(prior=PRIOR), scored(ada_normal, ada_normal_bound, PRIOR)),
    Row(
        "ml-poly",
        ol.MLPoly(),
        scored(
            lambda r: plus(r.sum(0)) / (1 + squares(r)),
            lambda r: np.sqrt(3 * (1 + np.log(1 + T)) * (1 + squares(r))),
        ),
    ),
    Row(
        "ml-poly-discounted",
        ol.MLPoly(scale_free=True, discount=0.9),
        scored(discounted_poly, lambda r: np.inf),
    ),
    Row(
        "regret-matching-plus",
        ol.RegretMatching(plus=True),
        scored(matching_plus, lambda r: np.sqrt(squares(r).sum())),
    ),
    Row(
        "predictive-regret-matching",
        ol.RegretMatching(plus=True, predictive=True),
        scored(predicted_plus, by_changes),
    ),
    Row("optimistic", ol.OptimisticHedge(0.8, prior=PRIOR), optimistic),
    Row("linear-update", ol.MultiplicativeWeights(0.4), linear_update),
    Row("doubling", ol.Doubling(ol.Hedge()), doubling),
    Row(
        "weighted-majority",
        ol.WeightedMajority(0.25),
        lambda table: majority(table.advice, table.outcomes, 0.25),
        Table(LABELS, advice=ADVICE > 0.5),
    ),
    Row(
        "classifiers",
        ol.Classifiers(ol.WeightedMajority(0.5), ol.families.Stumps(3, 0, 1)),
        stumps,
        Table(2 * LABELS - 1, features=ADVICE),
        differentiable=False,
    ),
]
