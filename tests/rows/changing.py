"""The learners for changing worlds."""

import numpy as np

import olearn_jax as ol
from tests.rows import Row
from tests.rows.basic import dot_game, posterior, widest

LOSSES = np.random.default_rng(3).random((24, 3))
GRADIENTS = (LOSSES - 0.5) / 2


def tiles(first, last):
    """The fewest intervals [i 2^j, (i + 1) 2^j - 1] that make up an interval."""
    while first <= last:
        length = max(2**j for j in range(32) if first % 2**j == 0 and first + 2**j - 1 <= last)
        yield first, length
        first += length


def prior(start):
    return 6 / np.pi**2 / start**2 / (1 + np.floor(np.log2(start)))


def cbce(feedback, move_of, scale=1):
    """`move_of` gets a copy's feedback so far and its length."""
    wealth, coins, played = {}, {}, []
    for t, row in enumerate(feedback, 1):
        live = [(t - t % 2**j, 2**j) for j in range(t.bit_length())]
        moves = np.array([move_of(feedback[a - 1 : t - 1], n) for a, n in live])
        bets = np.array([wealth.get(x, 1) * coins.get(x, 0) / (t - x[0] + 1) for x in live])
        trust = np.array([prior(a) for a, _ in live]) * (bets.clip(0) if bets.max() > 0 else 1)
        played.append(trust @ moves / trust.sum())
        for x, bet, r in zip(
            live, bets, ((played[-1] - moves) @ row).round(13) / scale, strict=True
        ):
            coin = r if bet > 0 else max(r, 0)
            wealth[x], coins[x] = wealth.get(x, 1) + coin * bet, coins.get(x, 0) + coin
    return np.array(played)


def tuned_hedge(losses, length):
    return posterior(1, np.sqrt(8 * np.log(losses.shape[1]) / length), losses.sum(0))


def adaptive_hedge(table):
    def largest_bound(n):
        spans = [widest(table.outcomes[a - 1 : a + n - 1]) for a in range(n, 26 - n, n)]
        return np.sqrt(n * np.log(3) / 8) * (1 + max(spans) ** 2)

    costs = [
        np.sqrt(2 * n * np.log(2 * n**0.5 / prior(a))) + largest_bound(n) for a, n in tiles(1, 24)
    ]
    return dot_game(cbce(table.outcomes, tuned_hedge), table.outcomes, sum(costs))


def on_the_disc(x):
    return x / max(1, np.linalg.norm(x))


def adaptive_descent(table):
    def descend(gradients, length):
        x = np.zeros(3)
        for gradient in gradients:
            x = on_the_disc(x - 0.5 * gradient)
        return x

    return {"actions": cbce(table.outcomes, descend, scale=2)}


def swaps(table):
    totals, played = np.zeros((3, 3)), []
    for losses in table.outcomes:
        values, vectors = np.linalg.eig(np.array([posterior(1, 1.0, row) for row in totals]).T)
        played.append(
            vectors[:, values.real.argmax()].real / vectors[:, values.real.argmax()].real.sum()
        )
        totals += np.outer(played[-1], losses)
    found = dot_game(np.array(played), table.outcomes, None)
    return {name: found[name] for name in ("actions", "regret")}


def past_posteriors(table):
    weights, past = [np.full(3, 1 / 3)], [np.full(3, 1 / 3)]
    for losses in table.outcomes:
        now = posterior(weights[-1], 1.5, losses)
        weights.append(0.9 * now + 0.1 * np.mean(past, 0))
        past.append(now)
    bound = (np.log(3) - 23 * np.log(0.9)) / 1.5 + 1.5 * 24 * widest(table.outcomes) ** 2 / 8
    return dot_game(np.array(weights[:-1]), table.outcomes, bound)


def optimistic(table):
    anchor, played, hints = np.zeros(3), [], np.vstack([np.zeros(3), table.outcomes[:-1]])
    for gradient, hint in zip(table.outcomes, hints, strict=True):
        played.append(on_the_disc(anchor - 2 * hint))
        anchor = on_the_disc(anchor - 2 * gradient)
    reach = 1 / (2 * 2)  # |u - x_1|^2 / (2 eta), for the best point, which is on the circle.
    return {"actions": played, "bound": reach + ((table.outcomes - hints) ** 2).sum()}


DISC = ol.sets.Ball(1)
ROWS = [
    Row("strongly adaptive", ol.StronglyAdaptive(ol.Hedge()), adaptive_hedge, LOSSES),
    Row(
        "strongly adaptive descent",
        ol.StronglyAdaptive(ol.GradientDescent(DISC, 0.5), levels=5),
        adaptive_descent,
        GRADIENTS,
    ),
    Row("swap regret", ol.SwapRegret(ol.Hedge(1.0)), swaps, LOSSES),
    Row("past posteriors", ol.MixingPastPosteriors(1.5, 0.1), past_posteriors, LOSSES),
    Row("optimistic descent", ol.OptimisticGradientDescent(DISC, 2.0), optimistic, GRADIENTS),
]
