"""The learners on convex sets. Their references play the unit ball unless they say otherwise."""

import numpy as np
import optax
from scipy.optimize import brentq
from scipy.special import softmax

import olearn_jax as ol
from olearn_jax.adversaries import Table
from tests.rows import Row

BALL, SIMPLEX = ol.sets.Ball(1.0), ol.sets.Simplex()
LOW, HIGH = np.array([-1, -0.5, 0.25]), np.array([1, 2, 1])
ROUNDS = np.arange(1, 25)
_random = np.random.default_rng(2)
# They lean one way, so that the learners reach the boundary.
GRADIENTS = _random.integers(-24, 33, (24, 3)) / 64 * [1, -1, 1] + [0.125, 0, 0]
FEATURES, OUTCOMES = _random.normal(size=(24, 3)), _random.normal(size=24)
norm, EYE = np.linalg.norm, np.eye(3)


def onto_ball(point):
    return point / max(1, norm(point))


def onto_ball_in(metric, pull):
    """The minimiser of x' metric x / 2 - pull.x."""

    def point(multiplier):
        return np.linalg.solve(metric + multiplier * EYE, pull)

    if norm(point(0)) <= 1:
        return point(0)
    return point(brentq(lambda x: norm(point(x)) - 1, 0, norm(pull), xtol=1e-14))


def on_ball(points, gradients, bound):
    loss = (np.array(points)[:24] * gradients).sum()
    regret = loss + norm(gradients.sum(0))
    return {"actions": points[:24], "loss": loss, "regret": regret, "bound": bound}


def descend(gradients, rates):
    points = [np.zeros(3)]
    for gradient, eta in zip(gradients, rates, strict=True):
        points.append(onto_ball(points[-1] - eta * gradient))
    return np.array(points[:24])


def descent_bound(gradients, rates, squared_distance):
    return squared_distance / (2 * rates[-1]) + rates @ (gradients**2).sum(1) / 2


def gradient_descent(table):
    g, rates = table.outcomes, 2 / (1.5 * np.sqrt(ROUNDS))
    return on_ball(descend(g, rates), g, descent_bound(g, rates, 4))


def strongly_convex(table):
    g, rates = table.outcomes, 1 / (0.5 * ROUNDS)
    points = descend(g, rates)
    away = points - onto_ball(points.mean(0) - g.mean(0) / 0.5)
    regret = (g * away - 0.25 * away**2).sum()
    return on_ball(points, g, descent_bound(g, rates, 0)) | {"surrogate_regret": regret}


def entropic_mirror_descent(table):
    g, points = table.outcomes, [np.full(3, 1 / 3)]
    for gradient in g[:-1]:
        points.append(points[-1] * np.exp(-0.7 * gradient) / (points[-1] @ np.exp(-0.7 * gradient)))
    bound = np.log(3) / 0.7 + 0.7 * (np.ptp(g, axis=1) ** 2).sum() / 8
    return {"actions": points, "regret": (points * g).sum() - g.sum(0).min(), "bound": bound}


def regularised_leader(table):
    g, rates = table.outcomes, 1 / (0.9 * np.sqrt(2 * ROUNDS))
    points = [onto_ball(-eta * g[:t].sum(0)) for t, eta in enumerate(rates)]
    return on_ball(points, g, descent_bound(g, rates, 1))


def diagonal_adagrad(table):
    g, points = table.outcomes, [np.clip(0, LOW, HIGH)]
    roots = np.sqrt(2 * (g**2).cumsum(0))
    for gradient, root in zip(g[:-1], roots, strict=False):
        points.append(np.clip(points[-1] - (HIGH - LOW) * gradient / root, LOW, HIGH))
    regret = (points * g).sum() - np.minimum(LOW * g.sum(0), HIGH * g.sum(0)).sum()
    return {"actions": points, "regret": regret, "bound": (HIGH - LOW) @ roots[-1]}


def newton_step(table):
    g, gamma, points = table.outcomes, 0.2, [np.zeros(3)]
    metric = EYE / (2 * gamma) ** 2
    for gradient in g:
        metric = metric + np.outer(gradient, gradient)
        points.append(onto_ball_in(metric, metric @ points[-1] - gradient / gamma))
    paid = (points[:24] * g).sum(1)
    r = paid - g @ onto_ball_in(gamma * g.T @ g, (gamma * paid - 1) @ g)
    bound = (1 + np.linalg.slogdet((2 * gamma) ** 2 * metric)[1]) / (2 * gamma)
    return on_ball(points, g, bound) | {"surrogate_regret": (r - gamma * r**2 / 2).sum()}


def vovk_azoury_warmuth(table):
    z, y = table.features, table.outcomes
    metrics = [0.5 * EYE + z[:t].T @ z[:t] for t in ROUNDS]
    actions = np.array([z[t] @ np.linalg.solve(metrics[t], y[:t] @ z[:t]) for t in range(24)])
    best, (least,), *_ = np.linalg.lstsq(z, y)
    bound = 0.5 * best @ best + (y**2).max() * np.linalg.slogdet(metrics[-1] / 0.5)[1]
    return {"actions": actions, "regret": ((actions - y) ** 2).sum() - least, "bound": bound}


def coin_betting(table):
    g, wealth, points = table.outcomes / 1.5, 2.0, []
    for t in range(24):
        points.append(-wealth * g[:t].sum(0) / (t + 1))
        wealth -= g[t] @ points[-1]
    return on_ball(points, table.outcomes, 1.5 * (np.sqrt(24 * np.log(1 + 24 * 24**2 / 4)) + 2))


def free_grad(gradients, wealth=1.0, project=lambda z: z):
    """The points, and the bound as a function of the comparator's distance."""
    first = h = norm(gradients[0])
    total, variance, points = 0 * gradients[0], first**2, []
    for g in gradients:
        s = norm(total)
        gain = first**2 * (2 * variance + h * s) / (2 * (variance + h * s) ** 2 * variance**0.5)
        z = -wealth * total * gain * np.exp(s**2 / (2 * variance + 2 * h * s))
        points.append(project(z))
        told = deflect(g * min(1, h / max(norm(g), 1e-300)), z - points[-1])
        total, variance, h = total + told, variance + told @ told, max(h, norm(g))

    def bound(r):
        log = np.log(2 * r / wealth * variance / first**2)
        by_range = 4 * h * np.log(4 * h * r / wealth * variance**0.5 / first**2)
        clipping = (h - first) * (r + norm(points, axis=1).max())
        return wealth * first + r * max(2 * (variance * max(log, 0)) ** 0.5, by_range) + clipping

    return np.array(points), bound


def deflect(gradient, away):
    return gradient - min(0, gradient @ away) * away / (away @ away or 1)


def free_grad_on_ball(table):
    points, bound = free_grad(table.outcomes, 2.0, onto_ball)
    return on_ball(points, table.outcomes, bound(1))


def projected_descent(table):
    z, points, squares = np.zeros(3), [], 0
    for gradient in table.outcomes:
        points.append(onto_ball(z))
        told = deflect(gradient, z - points[-1])
        z, squares = z - 0.5 * told, squares + told @ told
    return on_ball(points, table.outcomes, 1 + squares / 4)


def coordinatewise(table):
    g = table.outcomes
    each = [free_grad(column[:, None], 1 / 3, onto_ball) for column in g.T]
    points = np.hstack([points for points, _ in each])
    regret = (points * g).sum() + abs(g.sum(0)).sum()
    return {"actions": points, "regret": regret, "bound": sum(bound(1) for _, bound in each)}


def online_to_batch(table):
    a = ROUNDS[:, None] ** 1.5
    z = descend(a * table.outcomes, np.full(24, 0.02))
    return on_ball(0.25 * z + 0.75 * (a * z).cumsum(0) / a.cumsum(0), table.outcomes, np.inf)


def metagrad(table):
    g, rates = table.outcomes, 0.5 ** np.arange(3) / 10
    prior = np.array([1 / 2, 1 / 6, 1 / 12]) / 0.75
    masses, own, points = prior.copy(), np.zeros((3, 3)), []
    for t, gradient in enumerate(g, 1):
        points.append((masses * rates) @ own / (masses @ rates))
        z = rates * ((own - points[-1]) @ gradient)
        masses *= np.exp(-z - z**2)
        metrics = [EYE / 4 + 2 * eta**2 * g[:t].T @ g[:t] for eta in rates]
        for i, metric in enumerate(metrics):
            own[i] = onto_ball_in(metric, metric @ own[i] - rates[i] * (1 + 2 * z[i]) * gradient)
    variance = (((points + g.sum(0) / norm(g.sum(0))) * g).sum(1) ** 2).sum()
    costs = 1 / 8 - np.log(prior) + np.linalg.slogdet(4 * np.array(metrics))[1] / 2
    return on_ball(points, g, (rates * variance + costs / rates).min())


def ader(table):
    g, i, a = table.outcomes, np.arange(1, 4), np.sqrt(2 / 24) / 2
    rates, prior = 2.0**i * np.sqrt(7 / 48), 1 / (i * (i + 1)) / 0.75
    own = np.stack([descend(g, np.full(24, eta)) for eta in rates], 1)
    losses = (own * g[:, None]).sum(2)
    weights = softmax(np.log(prior) - a * (losses.cumsum(0) - losses), axis=1)
    above = -np.log(prior) / a + a * 24 * np.ptp(losses, axis=1).max() ** 2 / 8
    bound = (2 / rates + rates * (g**2).sum() / 2 + above).min()
    return on_ball((weights[..., None] * own).sum(1), g, bound)


def plain_descent(table):
    return on_ball(descend(table.outcomes, np.full(24, 0.5)), table.outcomes, np.inf)


ROWS = [
    Row("gradient-descent", ol.GradientDescent(BALL, lipschitz=1.5), gradient_descent, GRADIENTS),
    Row("strongly-convex", ol.StronglyConvexDescent(BALL, 0.5), strongly_convex, GRADIENTS),
    Row(
        "mirror-descent",
        ol.MirrorDescent(SIMPLEX, 0.7, regulariser="entropic"),
        entropic_mirror_descent,
        GRADIENTS,
    ),
    Row(
        "regularised-leader",
        ol.FollowTheRegularisedLeader(BALL, lipschitz=0.9),
        regularised_leader,
        GRADIENTS,
    ),
    Row("adagrad", ol.AdaGrad(ol.sets.Box(LOW, HIGH), diagonal=True), diagonal_adagrad, GRADIENTS),
    Row("newton-step", ol.OnlineNewtonStep(BALL, 0.4), newton_step, GRADIENTS),
    Row(
        "vovk-azoury-warmuth",
        ol.VovkAzouryWarmuth(0.5),
        vovk_azoury_warmuth,
        Table(OUTCOMES, features=FEATURES),
    ),
    Row("coin-betting", ol.CoinBetting(BALL, lipschitz=1.5, wealth=2.0), coin_betting, GRADIENTS),
    Row("free-grad", ol.FreeGrad(BALL, wealth=2.0), free_grad_on_ball, GRADIENTS),
    Row(
        "projected",
        ol.Projected(ol.GradientDescent(ol.sets.Reals(), 0.5), BALL),
        projected_descent,
        GRADIENTS,
    ),
    Row("coordinatewise", ol.Coordinatewise(ol.FreeGrad(BALL)), coordinatewise, GRADIENTS),
    Row(
        "online-to-batch",
        ol.OnlineToBatch(ol.GradientDescent(BALL, 0.02), 0.75, power=1.5),
        online_to_batch,
        GRADIENTS,
    ),
    Row("metagrad", ol.MetaGrad(BALL, horizon=16), metagrad, GRADIENTS),
    Row("ader", ol.Ader(BALL, horizon=24), ader, GRADIENTS),
    Row("from-optax", ol.FromOptax(BALL, optax.sgd, eta=0.5), plain_descent, GRADIENTS),
]
