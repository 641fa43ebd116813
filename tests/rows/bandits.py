"""Bandit learners. Each reference is told only its arm's loss, and draws as seed 0 does."""

import numpy as np
from jax.extend.random import threefry_2x32
from scipy.optimize import brentq
from scipy.special import rel_entr

from olearn_jax import (
    AdaHedge,
    GradientDescent,
    Hedge,
    Rescaled,
    Squint,
    VovkAzouryWarmuth,
    bandits,
)
from olearn_jax.adversaries import Table
from olearn_jax.sets import Ball
from tests.rows import Row
from tests.rows.basic import dot_game, posterior

_random = np.random.default_rng(2)
LOSSES = _random.random((24, 3))
ADVICE, FEATURES = _random.dirichlet(np.ones(3), (24, 2)), _random.normal(size=(24, 3, 2))
LOG_K, ROOTS = np.log(3), np.arange(1, 25) ** 0.5


def uniforms(rounds):
    key = threefry_2x32(np.zeros(2, np.uint32), np.array([0, 1], np.uint32))
    counters = np.array([[0, t] for t in range(rounds)], np.uint32)
    return (np.array([threefry_2x32(key, x)[0] >> 9 for x in counters]) + 0.5) / 2**23


def playing(rule, bound=np.inf, against_arms=True):
    """A rule is a generator, which yields p and is sent the arm, one-hot, and its loss."""

    def reference(table):
        moves, actions = rule(), []
        p = next(moves)
        for losses, draw in zip(table.outcomes, uniforms(table.rounds), strict=True):
            actions.append(np.eye(3)[(p.cumsum() >= draw).argmax()])
            p = moves.send((actions[-1], actions[-1] @ losses))
        found = dot_game(np.array(actions), table.outcomes, bound)
        return {k: x for k, x in found.items() if x is not None and (against_arms or k != "regret")}

    return reference


def exp3(rate_at, gamma_at=lambda t: 0):
    totals = np.zeros(3)
    for t in range(1, 99):
        p = posterior(1, rate_at(t), totals)
        arm, loss = yield p
        totals += arm * loss / (p + gamma_at(t))


def around_adahedge():
    totals, gap = np.zeros(3), 0.0
    while True:
        behind = totals - totals.min()
        p = posterior(1, LOG_K / gap, behind) if gap else (behind == 0) / (behind == 0).sum()
        arm, loss = yield p
        e = arm * loss / (arm @ p)
        mix = -np.log(p @ np.exp(-LOG_K / gap * e)) * gap / LOG_K if gap else e[p > 0].min()
        totals, gap = totals + e, gap + p @ e - mix


def around_squint():
    regrets, squares, etas = np.zeros(3), np.zeros(3), np.polynomial.legendre.leggauss(20)
    while True:
        rates = (etas[0][:, None] + 1) / 4
        p = etas[1] @ np.exp(rates * regrets - rates**2 * squares)
        arm, loss = yield (p := p / p.sum())
        e = 0.2 * arm * loss / (p + 0.2)
        regrets, squares = regrets + p @ e - e, squares + (p @ e - e) ** 2


def exp3s(gamma):
    p = np.full(3, 1 / 3)
    while True:
        arm, loss = yield p
        p = 0.9 * posterior(p, 0.5, arm * loss / (p + gamma)) + 0.1 / 3


def classic():
    w = np.ones(3)
    while True:
        arm, loss = yield (p := 0.7 * w / w.sum() + 0.1)
        w = w * np.exp(0.1 * arm * (1 - loss) / p) + np.e * 0.1 / 3 * w.sum()


def exp4():
    totals = np.zeros(2)
    for advice in [*ADVICE, ADVICE[0]]:
        arm, loss = yield (p := posterior(1, 0.5, totals) @ advice)
        totals += advice @ (arm * loss / p)


def tsallis():
    totals = np.zeros(3)
    for t in range(1, 99):
        offsets = (totals - totals.min()) / t**0.5
        z = brentq(lambda z, x=offsets: ((z + x) ** -2.0).sum() - 1, 1, 2, xtol=1e-15)
        arm, loss = yield (p := (z + offsets) ** -2.0)
        totals += arm * loss / p


def counting(index, epsilon=0.0, until=np.inf):
    plays, totals = np.zeros(3), np.zeros(3)
    while True:
        indices = np.array(index(totals / plays, plays)) if plays.all() else np.sign(plays)
        is_least = indices == indices.min()
        arm, loss = yield epsilon / 3 + (1 - epsilon) * is_least / is_least.sum()
        if plays.sum() < until:
            plays, totals = plays + arm, totals + arm * loss


def kl_index(means, plays):
    t = plays.sum() + 1

    def excess(log_u, m, n):
        return n * (m * (np.log(m) - log_u) + rel_entr(1 - m, -np.expm1(log_u))) - np.log1p(
            t * np.log(t) ** 2
        )

    return [brentq(excess, -1e4, np.log(x[0]), x) for x in zip(means, plays, strict=True)]


def linucb():
    metric, products = np.eye(2), np.zeros(2)
    for x in [*FEATURES, FEATURES[0]]:
        beta = 1 + 0.5 * np.sqrt(2 * np.log(20) + np.log(np.linalg.det(metric)))
        solved = np.linalg.solve(metric, x.T).T
        arm, loss = yield np.eye(3)[
            (solved @ products - beta * (solved * x).sum(1) ** 0.5).argmin()
        ]
        metric, products = metric + np.outer(arm @ x, arm @ x), products + loss * arm @ x


def square_cb():
    """Around gradient descent at the rate 0.1, on the unit ball."""
    point = np.zeros(2)
    for x in [*FEATURES, FEATURES[0]]:
        y = x @ point
        p = 1 / (3 + 10 * (y - y.min()))
        p[y.argmin()] += 1 - p.sum()
        arm, loss = yield p
        point = point - 0.1 * 2 * (arm @ y - loss) * arm @ x
        point /= max(1, np.linalg.norm(point))


def contextual_epsilon_greedy():
    """Each arm has a Vovk-Azoury-Warmuth forecaster."""
    metrics, products = np.array([np.eye(2)] * 3), np.zeros((3, 2))
    for x in [*FEATURES[:, 0], FEATURES[0, 0]]:
        y = np.linalg.solve(metrics + np.outer(x, x), products[..., None])[..., 0] @ x
        arm, loss = yield 0.1 + 0.7 * (y == y.min()) / (y == y.min()).sum()
        metrics[arm.argmax()] += np.outer(x, x)
        products[arm.argmax()] += loss * x


def in_context(rule):
    def reference(table):
        found = playing(rule, None)(table)
        return found | {"regret": found["loss"] - table.outcomes.min(1).sum()}

    return reference


def halved(moves):
    arm, loss = yield next(moves)
    while True:
        arm, loss = yield moves.send((arm, loss / 2))


IX_BOUND = 2 * np.log(360) + 36 + np.log(40)
SHARING = LOG_K - 23 * np.log(0.9 + 0.1 / 3)
CASES = {
    "exp3": (
        bandits.Exp3(),
        playing(
            lambda: exp3(lambda t: (LOG_K / 3 / t) ** 0.5),
            (3 * LOG_K) ** 0.5 * (24**0.5 + (1 / ROOTS).sum() / 2),
        ),
    ),
    "exp3-ix": (
        bandits.Exp3IX(0.5),
        playing(lambda: exp3(lambda t: 0.5, lambda t: 0.25), IX_BOUND),
    ),
    "weighted hedge": (
        bandits.ImportanceWeighted(Hedge(0.5), 0.1),
        playing(lambda: exp3(lambda t: 0.5, lambda t: 0.1), 2 * LOG_K + 18 + 7.2),
    ),
    "weighted adahedge": (
        bandits.ImportanceWeighted(AdaHedge()),
        playing(around_adahedge, 2 * (72 * LOG_K) ** 0.5 + 2),
    ),
    "weighted squint": (bandits.ImportanceWeighted(Squint(), 0.2), playing(around_squint, None)),
    "exp3.s": (bandits.Exp3S(0.5, 0.1), playing(lambda: exp3s(0), 2 * SHARING + 18)),
    "exp3.s, likely": (
        bandits.Exp3S(0.5, 0.1, delta=0.1),
        playing(lambda: exp3s(0.25), 4 * SHARING + 3 * np.log(20) + 36),
    ),
    "classic exp3": (
        bandits.ClassicExp3(0.3, 0.1),
        playing(classic, 10 * (np.log(30) + 2.4 * np.e) + 7.2 * (np.e - 1)),
    ),
    "tsallis": (bandits.TsallisINF(), playing(tsallis, 4 * 72**0.5 + 1)),
    "ucb1": (
        bandits.UCB1(),
        playing(lambda: counting(lambda m, n: m - np.sqrt(2 * np.log(n.sum()) / n))),
    ),
    "moss": (
        bandits.MOSS(24),
        playing(lambda: counting(lambda m, n: m - np.sqrt(np.log(8 / n).clip(0) / n))),
    ),
    "kl-ucb": (bandits.KLUCB(), playing(lambda: counting(kl_index))),
    "explore-then-commit": (
        bandits.ExploreThenCommit(3),
        playing(lambda: counting(lambda m, n: m if n.sum() == 9 else n, until=9)),
    ),
    "epsilon-greedy": (bandits.EpsilonGreedy(0.3), playing(lambda: counting(lambda m, n: m, 0.3))),
    # Its draws are held to its distribution in test_bandits.py.
    "thompson": (bandits.Thompson(), None),
}
ROWS = [Row(name, *case, LOSSES) for name, case in CASES.items()] + [
    Row(
        "exp4",
        bandits.Exp4(0.5),
        playing(exp4, 2 * np.log(2) + 18, False),
        Table(LOSSES, advice=ADVICE),
    ),
    Row(
        "rescaled exp3-ix",
        Rescaled(bandits.Exp3IX(0.5), 0, 2),
        playing(lambda: halved(exp3(lambda t: 0.5, lambda t: 0.25)), 2 * IX_BOUND),
        1.9 * LOSSES,
    ),
    Row("linucb", bandits.LinUCB(), in_context(linucb), Table(LOSSES, features=FEATURES)),
    Row(
        "square-cb",
        bandits.SquareCB(GradientDescent(Ball(1), 0.1), 10),
        in_context(square_cb),
        Table(LOSSES, features=FEATURES),
    ),
    Row(
        "contextual epsilon-greedy",
        bandits.ContextualEpsilonGreedy(VovkAzouryWarmuth(), 0.3),
        in_context(contextual_epsilon_greedy),
        Table(LOSSES, features=FEATURES[:, 0]),
    ),
]
