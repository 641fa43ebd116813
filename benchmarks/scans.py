"""Convex learners, matrix games and forecasts, against the scan that a user would write instead."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

import olearn_jax as ol
from benchmarks.measure import geometric_mean, race
from benchmarks.sweeps import Rows
from olearn_jax.adversaries import Table
from olearn_jax.sets import Ball

_RADIUS, _GAME_RATE, _CHECKPOINTS = 4.0, 0.03, 20


class Pair(NamedTuple):
    ours: Callable[[], Any]
    plain: Callable[[], Any]


def _linear_data(size: int, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """Features of about unit length, and their products with a point of length 1/3."""
    random = np.random.default_rng([size, rounds])
    features = random.standard_normal((rounds, size), np.float32) / size**0.5
    point = random.standard_normal(size, np.float32)
    return features, features @ (point / (3 * np.linalg.norm(point)))


def _pair(
    learner: Callable, settings: np.ndarray, init: Callable, update: Callable, *data: np.ndarray
) -> Pair:
    """The total loss at each setting. One setting is played by `ol.run`, and several are swept."""

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None))
    def totals(setting: Array, data: tuple) -> Array:
        return lax.scan(functools.partial(update, setting), init(setting), data)[1].sum()

    table, unsolved = Table(data[1], features=data[0]), ol.comparators.Surrogate()
    settings = settings.astype(np.float32)

    def ours() -> Any:
        if len(settings) == 1:
            return ol.run(learner(settings[0]), table, comparator=unsolved).loss
        return ol.sweep(learner(ol.grid(settings)), table, comparator=unsolved)["loss"]

    return Pair(ours, lambda: totals(settings, data))


def _logistic(size: int, rounds: int, runs: int, optimiser: Callable = optax.sgd) -> Pair:
    def learner(eta: Any) -> ol.Learner:
        descent = ol.GradientDescent(Ball(_RADIUS), eta)
        inner = descent if optimiser is optax.sgd else ol.FromOptax(Ball(_RADIUS), optimiser, eta)
        return ol.GradientTrick(inner, ol.losses.Logistic())

    def init(eta: Array) -> tuple:
        return jnp.zeros(size), optimiser(eta).init(jnp.zeros(size))

    def update(eta: Array, state: tuple, row: tuple) -> tuple:
        (point, moments), (x, y) = state, row
        margin = y * (point @ x)
        step, moments = optimiser(eta).update(-y * jax.nn.sigmoid(-margin) * x, moments)
        point += step
        point *= jnp.minimum(1, _RADIUS / jnp.linalg.norm(point))
        return (point, moments), jax.nn.softplus(-margin)

    features, scores = _linear_data(size, rounds)
    return _pair(learner, np.geomspace(0.002, 0.05, runs), init, update, features, np.sign(scores))


def _with_product(inverse: Array, x: Array) -> Array:
    """The inverse of A + x x', by Sherman and Morrison."""
    solved = inverse @ x
    return inverse - jnp.outer(solved, solved / (1 + x @ solved))


def _ridge(size: int, rounds: int, runs: int) -> Pair:
    def init(ridge: Array) -> tuple:
        return jnp.eye(size) / ridge, jnp.zeros(size)

    def update(_: Array, state: tuple, row: tuple) -> tuple:
        (inverse, sides), (x, y) = state, row
        inverse = _with_product(inverse, x)
        return (inverse, sides + y * x), (sides @ (inverse @ x) - y) ** 2

    ridges = np.geomspace(0.3, 30, runs)
    return _pair(ol.VovkAzouryWarmuth, ridges, init, update, *_linear_data(size, rounds))


def _newton(size: int, rounds: int, runs: int) -> Pair:
    """No step leaves the unit ball, so the plain loop can do without the projection."""

    def learner(alpha: Any) -> ol.Learner:
        inner = ol.OnlineNewtonStep(Ball(1), alpha, lipschitz=4)
        return ol.GradientTrick(inner, ol.losses.Square())

    def init(alpha: Array) -> tuple:
        return jnp.zeros(size), alpha**2 * jnp.eye(size)

    def update(alpha: Array, state: tuple, row: tuple) -> tuple:
        (point, inverse), (x, y) = state, row
        gradient = 2 * (point @ x - y) * x
        inverse = _with_product(inverse, gradient)
        return (point - 2 / alpha * inverse @ gradient, inverse), (point @ x - y) ** 2

    alphas = np.geomspace(0.02, 0.1, runs)
    return _pair(learner, alphas, init, update, *_linear_data(size, rounds))


def _games(size: int, rounds: int, runs: int) -> Pair:
    @jax.jit
    @jax.vmap
    def gaps(game: Array) -> Array:
        def update(_: Array, sums: tuple) -> tuple:
            paid, won = sums
            row, column = jax.nn.softmax(-_GAME_RATE * paid), jax.nn.softmax(_GAME_RATE * won)
            return paid + game @ column, won + row @ game

        paid, won = lax.fori_loop(0, rounds, update, (jnp.zeros(size), jnp.zeros(size)))
        return (won.max() - paid.min()) / rounds

    games, hedge = np.random.default_rng(1).random((runs, size, size), "f4"), ol.Hedge(_GAME_RATE)
    return Pair(lambda: ol.zero_sum(hedge, hedge, games, rounds=rounds).gap, lambda: gaps(games))


def _self_play(size: int, rounds: int, runs: int, rates: int = 1) -> Pair:
    """The gap of optimistic Hedge at some checkpoints, for some rates on each of some games."""

    def gaps(eta: Array, game: Array) -> Array:
        def update(state: tuple, _: None) -> tuple:
            paid, won, last_paid, last_won = state
            row = jax.nn.softmax(-eta * (paid + last_paid))
            column = jax.nn.softmax(eta * (won + last_won))
            last_paid, last_won = game @ column, row @ game
            return (paid + last_paid, won + last_won, last_paid, last_won), None

        def checkpoint(state: tuple, t: Array) -> tuple:
            state = paid, won, _, _ = lax.scan(update, state, length=stretch)[0]
            return state, (won.max() - paid.min()) / t

        ends = stretch * jnp.arange(1, _CHECKPOINTS + 1)
        return lax.scan(checkpoint, (jnp.zeros(size),) * 4, ends)[1]

    def ours() -> np.ndarray:
        players, payoffs = ol.OptimisticHedge(ol.grid(etas)), ol.payoffs.ZeroSum(games)
        study = ol.self_play(players, payoffs, rounds=rounds, checkpoints=_CHECKPOINTS)
        return study["gap_curve"].values

    games = 2 * np.random.default_rng(1).random((runs // rates, size, size), "f4") - 1
    etas, stretch = np.geomspace(0.2, 0.02, rates, dtype="f4"), rounds // _CHECKPOINTS
    plain = jax.jit(jax.vmap(jax.vmap(gaps, (None, 0)), (0, None)))
    return Pair(ours, lambda: plain(etas, games))


def _combination(size: int, rounds: int, runs: int) -> Pair:
    """Scale-free ML-Poly on the gradients of the square loss, in float64."""

    def update(state: tuple, row: tuple) -> tuple:
        (regrets, squares, largest), (advice, y) = state, row
        masses = jnp.maximum(regrets, 0) / jnp.maximum(squares + largest, 1e-300)
        masses = jnp.where(masses.any(), masses, 1)
        forecast = masses @ advice / masses.sum()
        r = 2 * (forecast - y) * (forecast - advice)
        return (regrets + r, squares + r * r, jnp.maximum(largest, (r * r).max())), forecast

    @jax.enable_x64(True)
    @jax.jit
    def forecasts(advice: Array, y: Array) -> Array:
        return lax.scan(update, (jnp.zeros(size), jnp.zeros(size), jnp.zeros(())), (advice, y))[1]

    errors, y = (x.astype(float) for x in _linear_data(size, rounds))
    advice, learner = y[:, None] + errors, ol.MLPoly(scale_free=True)
    return Pair(
        lambda: ol.combine(advice, y, learner=learner).predictions, lambda: forecasts(advice, y)
    )


def _digits(size: int, rounds: int, runs: int, optimiser: Callable = optax.sgd) -> Pair:
    """Multiclass logistic regression on data of the digits' shape, and its test loss at 20 rounds.

    The plain loop draws a permutation for each epoch. So its batches are others than ours, and
    the two agree only in the mean over the seeds.
    """
    batch, seeds, rows, classes, checkpoints = 16, 8, 1280, 10, 20
    epochs, rates = rounds * batch // rows, np.geomspace(0.003, 0.03, runs // seeds, dtype="f4")
    random = np.random.default_rng(size)
    labels = random.integers(classes, size=rows + 512, dtype="i4")
    pixels = random.random((classes, size // classes - 1))[labels]
    pixels = np.float32(pixels + random.standard_normal(pixels.shape)) / 2
    train, test = (pixels[:rows], labels[:rows]), (pixels[rows:], labels[rows:])
    start = {"w": np.zeros((pixels.shape[1], classes), "f4"), "b": np.zeros(classes, "f4")}

    def loss(params: dict, batch: tuple) -> Array:
        logits = batch[0] @ params["w"] + params["b"]
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None, None))
    @functools.partial(jax.vmap, in_axes=(None, 0, None))
    def curves(eta: Array, seed: Array, train: tuple) -> Array:
        def update(state: tuple, chosen: Array) -> tuple:
            gradient = jax.grad(loss)(state[0], (train[0][chosen], train[1][chosen]))
            step, moments = optimiser(eta).update(gradient, state[1])
            return (optax.apply_updates(state[0], step), moments), None

        def until_checkpoint(state: tuple, batches: Array) -> tuple:
            state, _ = lax.scan(update, state, batches)
            return state, loss(state[0], test)

        keys = jax.random.split(jax.random.key(seed), epochs)
        orders = jax.vmap(lambda key: jax.random.permutation(key, rows))(keys)
        state = start, optimiser(eta).init(start)
        return lax.scan(until_checkpoint, state, orders.reshape(checkpoints, -1, batch))[1]

    def ours() -> Any:
        rule = ol.FromOptax(ol.sets.Reals(), optimiser, ol.grid(rates))
        study = ol.sweep(
            ol.GradientTrick(rule, loss, params=start),
            ol.adversaries.Dataset(train, batch=batch, epochs=epochs),
            seeds=seeds,
            checkpoints=checkpoints,
            record={"test": lambda round: loss(round.action, test)},
            comparator=ol.comparators.Surrogate(),
        )
        return study["test"].values.mean()

    return Pair(ours, lambda: curves(rates, np.arange(seeds), train).mean())


# For each kind of work, some (dimension, rounds, runs).
_CASES: dict[str, tuple[Callable[..., Pair], list[tuple[int, int, int]]]] = {
    "Logistic, descent": (
        _logistic,
        [(7, 1000, 8), (24, 60_000, 48), (300, 20_000, 12), (3000, 5000, 4), (50, 300_000, 1)],
    ),
    "Logistic, Adam": (
        functools.partial(_logistic, optimiser=optax.adam),
        [(16, 40_000, 24), (500, 8000, 8)],
    ),
    "Digits, SGD": (_digits, [(650, 1600, 64)]),
    "Digits, Adam": (functools.partial(_digits, optimiser=optax.adam), [(650, 1600, 64)]),
    "Ridge regression": (_ridge, [(6, 30_000, 32), (40, 15_000, 6), (150, 4000, 1)]),
    "Newton step": (_newton, [(6, 30_000, 32), (40, 15_000, 4), (88, 9000, 2)]),
    "Matrix games": (_games, [(3, 1000, 1), (20, 15_000, 32), (200, 3000, 2)]),
    "Self-play": (_self_play, [(10, 10_000, 256), (100, 5000, 32)]),
    "Self-play, 16 rates": (
        functools.partial(_self_play, rates=16),
        [(10, 10_000, 256), (100, 5000, 64)],
    ),
    "Combination": (_combination, [(8, 1000, 1), (50, 60_000, 1)]),
}


def scans() -> Rows:
    """Work outside the expert sweeps, against a plain scan that keeps no regret and no bound."""
    ol.combine(np.eye(2), np.ones(2)), ol.sweep(ol.Hedge(), np.eye(2))  # No case pays for imports.
    rows = []
    for case, (pair, sizes) in _CASES.items():
        for size, rounds, runs in sizes:
            ours, plain = race(pair(size, rounds, runs)._asdict(), tolerance=1e-2).values()
            rows.append(
                {"case": case, "d": size, "T": rounds, "runs": runs}
                | {"first call, s": ours.first, "warm, s": ours.warm}
                | {
                    "x plain, first call": plain.first / ours.first,
                    "x plain": plain.warm / ours.warm,
                }
            )
    yield from rows
    yield geometric_mean("Geometric mean, T > 1000", [row for row in rows if row["T"] > 1000])
    yield geometric_mean("Geometric mean of all", rows)
