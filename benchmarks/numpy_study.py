"""`olearn sweep --study experts` as NumPy loops over the seeds. It keeps regrets, and no bounds.

A rule is a generator that yields its weights, of shape (seeds, experts), and is sent the losses.
Run as a script it imports only NumPy and SciPy, so its time is that of a user without this library.
"""

import itertools
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
from scipy.special import log_ndtr

ROUNDS, SEEDS, EXPERTS = 2000, 16, 10
Rule = Generator[np.ndarray, np.ndarray, None]


def _sum(x: np.ndarray) -> np.ndarray:
    return x.sum(1, keepdims=True)


def _normalised(masses: np.ndarray) -> np.ndarray:
    masses = masses + (_sum(masses) == 0)
    return masses / _sum(masses)


def _softmax(scores: np.ndarray) -> np.ndarray:
    masses = np.exp(scores - scores.max(1, keepdims=True))
    return masses / _sum(masses)


def _leader(totals: np.ndarray) -> Rule:
    while True:
        totals = totals + (yield _normalised(totals == totals.min(1, keepdims=True)))


def _hedge(totals: np.ndarray) -> Rule:
    for t in itertools.count(1):
        totals = totals + (yield _softmax(-2 * np.sqrt(np.log(totals.shape[1]) / t) * totals))


def _doubling(zeros: np.ndarray) -> Rule:
    for epoch in itertools.count():
        totals, eta = zeros, np.sqrt(8 * np.log(zeros.shape[1]) / 2**epoch)
        for _ in range(2**epoch):
            totals = totals + (yield _softmax(-eta * totals))


def _linear(zeros: np.ndarray) -> Rule:
    weights = _normalised(zeros)
    while True:
        weights = _normalised(weights * (1 - 0.05 * (yield weights)))


def _fixed_share(zeros: np.ndarray) -> Rule:
    weights = _normalised(zeros)
    while True:
        masses = weights * np.exp(-0.3 * (yield weights))
        weights = 0.998 * masses / _sum(masses) + 0.002 / zeros.shape[1]


def _optimistic(totals: np.ndarray) -> Rule:
    last = totals
    while True:
        last = yield _softmax(-0.1 * (totals + last))
        totals = totals + last


def _ada_hedge(behind: np.ndarray, flips: bool = False) -> Rule:
    leading = hedging = behind[:, :1]
    hedges = np.full(leading.shape, not flips)
    while True:
        eta = np.log(behind.shape[1]) / np.maximum(hedging * hedges, 1e-30)
        masses = np.exp(-eta * behind)
        losses = yield (weights := masses / _sum(masses))
        advance = (behind + losses).min(1, keepdims=True)
        behind = behind + losses - advance
        mixed = advance - np.log(_sum(np.exp(-eta * behind)) / _sum(masses)) / eta
        gap = np.maximum(_sum(weights * losses) - mixed, 0)
        leading, hedging = leading + gap * ~hedges, hedging + gap * hedges
        if flips:
            hedges = np.where(hedges, hedging <= 1.243 * leading, leading > 2.37 / 1.243 * hedging)


def _on_regrets(weigh: Callable, gain: Callable | None = None, size: Callable = np.square) -> Any:
    def rule(regret: np.ndarray) -> Rule:
        spread = regret
        while True:
            losses = yield (weights := weigh(regret, spread))
            r = _sum(weights * losses) - losses
            regret, spread = regret + (gain(r, regret, spread) if gain else r), spread + size(r)

    return rule


def _rates(v: np.ndarray) -> np.ndarray:
    return np.sqrt(np.log(v.shape[1]) / np.maximum(v, 4 * np.log(v.shape[1])))


def _squint(r: np.ndarray, v: np.ndarray) -> np.ndarray:
    root = np.sqrt(2 * (v := np.maximum(v, 1e-6)))
    a, b = -r / root, (v - r) / root
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)  # Where the tail keeps its digits.
    top = log_ndtr(high)
    return _softmax(a**2 / 2 + top + np.log1p(-np.exp(log_ndtr(low) - top)) - np.log(root))


def _prod(r: np.ndarray, v: np.ndarray) -> np.ndarray:
    eta, log_size = _rates(1 + v), np.log(v.shape[1])
    return _softmax(np.log(eta) + eta * (r - log_size / min(0.5, log_size**0.5)))


def _ada_normal(r: np.ndarray, c: np.ndarray) -> np.ndarray:
    above, below = (np.maximum(r + step, 0) ** 2 / (3 * (c + 1)) for step in (1, -1))
    top = above.max(1, keepdims=True)
    return _normalised(np.exp(above - top) - np.exp(below - top))


RULES: dict[str, Callable[[np.ndarray], Rule]] = {
    "FollowTheLeader": _leader,
    "Hedge": _hedge,
    "Doubling": _doubling,
    "MultiplicativeWeights": _linear,
    "FixedShare": _fixed_share,
    "OptimisticHedge": _optimistic,
    "AdaHedge": _ada_hedge,
    "FlipFlop": lambda zeros: _ada_hedge(zeros, flips=True),
    "Squint": _on_regrets(_squint),
    "AdaptMLProd": _on_regrets(_prod, lambda r, _, v: np.log1p((eta := _rates(1 + v)) * r) / eta),
    "MLPoly": _on_regrets(lambda r, v: _normalised(np.maximum(r, 0) / (1 + v))),
    "BOA": _on_regrets(
        lambda r, v: _softmax(np.log(eta := _rates(v)) + eta * r),
        lambda r, _, v: r - _rates(v) * r**2,
    ),
    "AdaNormalHedge": _on_regrets(_ada_normal, size=abs),
    "RegretMatching": _on_regrets(lambda r, v: _normalised(np.maximum(r, 0))),
    "RegretMatching+": _on_regrets(
        lambda r, v: _normalised(r), lambda r, was, _: np.maximum(r, -was)
    ),
}


def regrets(name: str, tables: np.ndarray, reacts: bool = False) -> np.ndarray:
    """For tables of shape (rounds, seeds, experts), or against ChargeHeaviest."""
    rule, each = RULES[name](np.zeros(tables.shape[1:])), np.zeros(tables.shape[1:])
    weights, seeds = next(rule), np.arange(tables.shape[1])[:, None]
    for losses in tables:
        if reacts:
            order, losses = np.argsort(-weights, kind="stable"), np.empty_like(losses)
            losses[seeds, order] = (
                weights[seeds, order].cumsum(1) - weights[seeds, order] < 0.499995
            )
        each += _sum(weights * losses) - losses
        weights = rule.send(losses)
    return each.max(1)


def main() -> None:
    random, t = np.random.default_rng(0), np.arange(ROUNDS)[:, None, None]
    first, best = np.arange(EXPERTS) == 0, np.arange(EXPERTS) == t // 500
    chances = 0.5 - 0.05 * first, np.where(first, 0.02, 0.1), 0.5 - 0.2 * best
    games = [(1.0 * (random.random((ROUNDS, SEEDS, EXPERTS)) < x), False) for x in chances]
    alternating = np.where(t == 0, 0.5, 1) * (np.arange(2) == t % 2)
    games += [(np.tile(alternating, (1, SEEDS, 1)), False), (games[0][0], True)]
    for name, game in itertools.product(RULES, games):
        print(name, regrets(name, *game).mean())


if __name__ == "__main__":
    main()
