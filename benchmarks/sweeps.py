"""Sweeps against plain JAX, NumPy and C."""

import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import olearn_jax as ol
from benchmarks import baselines
from benchmarks.measure import geometric_mean, race, row_of
from olearn_jax._kernel import cpu

Rows = Iterator[dict[str, Any]]
RATES = np.geomspace(0.01, 1, 256, dtype=np.float32)
SHAPES = (16, 8000, 4), (16, 4000, 16), (4, 2000, 128)
LEARNERS = {
    "Hedge": ol.Hedge(ol.grid(RATES)),
    "Fixed Share": ol.FixedShare(ol.grid(RATES), baselines.SHARE),
    "Exp. gradient": ol.GradientTrick(ol.Hedge(ol.grid(RATES)), ol.losses.LogWealth()),
}


def random_tables(shape: tuple[int, ...]) -> np.ndarray:
    """In [1/2, 3/2], so that they serve as losses and as price relatives."""
    return np.random.default_rng(0).random(shape, np.float32) + 0.5


def total_losses(*game: Any, **options: Any) -> np.ndarray:
    """The baselines solve for no comparator, so by default this does not either."""
    return ol.sweep(*game, **{"comparator": ol.comparators.Surrogate()} | options)["loss"].values.T


def rates() -> Rows:
    """256 rates on each of a few tables."""
    rows = []
    for (name, learner), rule in zip(LEARNERS.items(), baselines.RULES, strict=True):
        for tables in map(random_tables, SHAPES):
            contenders = {
                "ours": functools.partial(total_losses, learner, tables),
                "vmap": functools.partial(baselines.with_vmap, rule, RATES, jnp.asarray(tables)),
                "NumPy": functools.partial(baselines.with_numpy, rule, RATES, tables),
            }
            if baselines.c_kernel():
                contenders["C"] = functools.partial(baselines.with_c, rule, RATES, tables)
            case = f"{name}, K = {tables.shape[2]}"
            rows.append(row_of(case, tables.size * RATES.size, race(contenders)))
    yield from rows
    yield geometric_mean("Geometric mean of the first six", rows[:6])
    yield geometric_mean("Geometric mean of all nine", rows)

    game = LEARNERS["Exp. gradient"], random_tables(SHAPES[1])
    solving = functools.partial(total_losses, *game, comparator=ol.comparators.BestMixture())
    timings = race({"ours": solving, "no comparator": functools.partial(total_losses, *game)})
    yield row_of("Exp. gradient, K = 16, best mixture", game[1].size * RATES.size, timings)


def avx2() -> Rows:
    """`rates` on a processor with AVX-512, with our kernel and C both compiled for Haswell."""
    if cpu.host().register_bytes < 64 or not baselines.c_kernel("haswell"):
        return
    rows, older = [], cpu.Target(cpu.host().triple, "haswell", "", 32)
    for (name, learner), rule in zip(LEARNERS.items(), baselines.RULES, strict=True):
        for tables in map(random_tables, SHAPES):
            ours = functools.partial(total_losses, learner, tables)
            in_c = functools.partial(baselines.with_c, rule, RATES, tables, "haswell")
            with mock.patch.object(cpu, "host", lambda: older):
                timings = race({"ours": ours, "C": in_c})
            rows.append(row_of(f"{name}, K = {tables.shape[2]}", tables.size * RATES.size, timings))
    yield from (*rows, geometric_mean("Geometric mean", rows))


def plain_seeds(step: Callable, start: Any, draw: Callable, seeds: int, rounds: int) -> Callable:
    """A vmapped scan that draws in each round. Its draws are its own, so only means can agree."""

    def play(key: jax.Array) -> jax.Array:
        def play_round(state: Any, t: jax.Array) -> tuple[Any, jax.Array]:
            return step(state, draw(jax.random.fold_in(key, t), state))

        return baselines.scanned(play_round, start, jnp.arange(rounds))

    return jax.jit(lambda: jax.vmap(play)(jax.random.split(jax.random.key(0), seeds)).mean())


class NoisyCharge(ol.adversaries.Bernoulli):
    """Bernoulli losses, except that the heaviest expert always loses."""

    def react(self, outcome: Any, weights: Any, context: Any, memory: Any) -> tuple[Any, Any]:
        return jnp.where(weights == weights.max(), 1, outcome), memory


def seeds(seeds: int = 1024, rounds: int = 4000, experts: int = 16) -> Rows:
    """1024 seeds of Bernoulli losses, 16 experts and 4000 rounds."""
    chances, zeros = 0.5 - 0.1 * (np.arange(experts) == 0), jnp.zeros(experts)
    hedge = functools.partial(baselines.hedge, jnp, 0.125)

    def draw(key: jax.Array, state: Any) -> jax.Array:
        return jax.random.bernoulli(key, chances).astype(jnp.float32)

    def react(key: jax.Array, scores: jax.Array) -> jax.Array:
        return jnp.where(scores == scores.max(), 1, draw(key, scores))

    random = ol.adversaries.Bernoulli(experts, 0.1)
    games = {
        "Hedge": (ol.Hedge(0.125), random, hedge, zeros, draw),
        "AdaHedge": (ol.AdaHedge(), random, baselines.ada_hedge, (zeros, jnp.float32(1e-9)), draw),
        "Hedge, reacting": (ol.Hedge(0.125), NoisyCharge(experts, 0.1), hedge, zeros, react),
    }
    for name in games:
        ours = functools.partial(total_losses, *games[name][:2], rounds=rounds, seeds=seeds)
        plain = plain_seeds(*games[name][2:], seeds, rounds)
        timings = race({"ours": lambda ours=ours: ours().mean(), "vmap": plain}, 1e-2)
        yield row_of(name, seeds * rounds * experts, timings)


@jax.jit
def _plain_scan(learner: ol.Learner, tables: jax.Array) -> jax.Array:
    def step(state: Any, row: jax.Array) -> tuple[Any, jax.Array]:
        move = learner.move(state)
        return learner.learn_from(state, move, row), learner.game.score(move, row).loss

    start = learner.init(tables.shape[2], jax.random.key(0))
    return jax.vmap(lambda table: baselines.scanned(step, start, table))(tables)


def learners() -> Rows:
    """512 NumPy tables of 1000 rounds and 16 experts, against vmap(scan) of the same learner."""
    tables, ball = random_tables((512, 1000, 16)) - 0.5, ol.sets.Ball(1.0)
    contenders = [
        *(ol.FollowTheLeader(), ol.AggregatingAlgorithm(), ol.AdaHedge(), ol.FlipFlop()),
        *(ol.Squint(), ol.AdaptMLProd(), ol.MLPoly(), ol.BOA(), ol.AdaNormalHedge()),
        *(ol.RegretMatching(), ol.OptimisticHedge(0.1), ol.Doubling(ol.Hedge())),
        *(ol.Specialists(ol.Hedge(0.1)), ol.Rescaled(ol.Hedge(0.1), 0, 1)),
        *(ol.GradientDescent(ball, 0.01), ol.AdaGrad(ball)),
    ]
    rows = []
    for learner in contenders:
        ours = functools.partial(total_losses, learner, tables)
        plain = functools.partial(_plain_scan, learner, tables)
        timings = race({"ours": ours, "vmap": plain}, 2e-2)
        rows.append(row_of(type(learner).__name__, tables.size, timings))
    yield from (*rows, geometric_mean("Geometric mean", rows))
