"""Thompson sampling."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlog1py

from olearn_jax._core.module import is_stated
from olearn_jax._core.random import threefry
from olearn_jax._core.score import Score, dot_score
from olearn_jax._learners.bandits.base import Bandit, BanditGame, BanditState
from olearn_jax._learners.reductions.randomised import RandomStream
from olearn_jax._protocol import EMPTY, Context, Game, Move

# Each posterior is cut at so many standard deviations, and each piece has so many nodes.
_CUTS, _NODES = np.array([-20, -10, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 10, 20]), 6


class Thompson(Bandit):
    """Draws from Beta(1 + ones_k, 1 + zeros_k) for each arm, and plays the least draw.

    A loss inside (0, 1) counts as a coin with that mean, and one outside [0, 1] is an error; use
    `Rescaled`. On independent losses it attains the Lai-Robbins constant in the limit. It reports
    no bound, since none for finite T has usable constants.

    `weights` is each arm's probability of being played, by numerical integration. That takes O(K^2)
    time, so it is computed only for a record or a reacting adversary, and `expected_regret` is the
    same as `regret`.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.Thompson()
        >>> state = learner.init(3, jax.random.key(0))
        >>> state = learner.observe(state, arm=0, loss=1.0)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state)))
        0.17 0.42 0.42

    References:
        - Agrawal and Goyal (2012). Analysis of Thompson Sampling for the Multi-armed Bandit
          Problem. <https://arxiv.org/abs/1111.1797>
        - Kaufmann, Korda and Munos (2012). Thompson Sampling: An Asymptotically Optimal Finite-Time
          Analysis. <https://arxiv.org/abs/1205.4217>
    """

    refuses_other_losses = True

    def init_own(self, size: int, key: Array | None) -> Array:
        return jnp.ones((2, size), jnp.int32)

    def choose(self, own: Array, context: Context) -> Array:
        return _chances_of_least(*own.astype(float))

    def learn(self, own: Array, move: Move, arm: Array, loss: Array) -> Array:
        is_one = _uniforms(move.state.stream, jnp.uint32(0))[0] < loss
        return own + (jnp.stack([is_one, ~is_one])[:, None] & (move.action == 1))

    @property
    def game(self) -> Game:
        return UnweightedGame()

    def move(self, state: BanditState, context: Context = EMPTY) -> Move:
        if not is_stated(self, "move", "choose"):
            return super().move(state, context)
        shapes = state.own.astype(state.proof.dtype)
        ones, zeros = _gammas(state.stream, shapes.ravel()).reshape(shapes.shape)
        action = jnp.arange(ones.size) == (ones / zeros).argmin()
        return Move(state, context, _chances_of_least(*shapes), action.astype(ones.dtype))


class UnweightedGame(BanditGame):
    pays_dot_or_mix = True

    def score(self, move: Move, losses: Array, /) -> Score:
        return dot_score(move.action, losses)


def _uniforms(stream: RandomStream, counters: Array) -> tuple[Array, Array]:
    first, second = threefry(stream.key, counters + 1, stream.rolls + 0 * counters)
    return ((first >> 9).astype(float) + 0.5) / 2**23, ((second >> 9).astype(float) + 0.5) / 2**23


def _gammas(stream: RandomStream, shapes: Array) -> Array:
    """Marsaglia and Tsang's sampler, for shapes of 1 and more.

    Few draws are rejected, so those are made again one at a time, and not all with the slowest.
    """

    def attempt(shape: Array, counter: Array) -> Array:
        chance, test = (x.astype(shape.dtype) for x in _uniforms(stream, counter))
        x, d = 2**0.5 * lax.erf_inv(2 * chance - 1), shape - 1 / 3
        y = x * lax.rsqrt(9 * d)
        limit = x * x / 2 + d * (3 * (jnp.log1p(y) - y) - y * y * (3 + y))
        return jnp.where(jnp.log(test) < limit, d * (1 + y) ** 3, -1)

    def again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        draws, counter = state
        is_next = places == jnp.where(draws < 0, places, shapes.size).min()
        shape = jnp.where(is_next, shapes, 1).max()
        return jnp.where(is_next, attempt(shape, counter), draws), counter + 1

    places = jnp.arange(shapes.size, dtype=jnp.uint32)
    first = attempt(shapes, places + 1), jnp.uint32(shapes.size + 1)
    return lax.while_loop(lambda state: state[0].min() < 0, again, first)[0]


def _chances_of_least(a: Array, b: Array) -> Array:
    """For each arm, the integral of its density times the others' upper tails."""
    mean = a / (a + b)
    spread = jnp.sqrt(mean * (1 - mean) / (a + b + 1))
    cuts = jnp.sort(jnp.clip(mean[:, None] + spread[:, None] * _CUTS.astype(a.dtype), 0, 1).ravel())
    nodes, weights, partial = (x.astype(a.dtype) for x in _gauss_legendre())
    widths = jnp.diff(cuts)[:, None]
    a, b, mean = (x[:, None, None] for x in (a, b, mean))
    shifts = cuts[:-1, None] + widths * nodes - mean
    logs = xlog1py(a - 1, jnp.maximum(shifts / mean, -1))
    logs += xlog1py(b - 1, jnp.maximum(-shifts / (1 - mean), -1))
    densities = widths * jnp.exp(logs)
    densities /= (densities * weights).sum((1, 2), keepdims=True)
    pieces = (densities * weights).sum(2, keepdims=True)
    below = pieces.cumsum(1) - pieces + (densities[:, :, None, :] * partial).sum(3)
    log_tails = jnp.log(jnp.maximum(1 - below, 1e-30))
    chances = (densities * weights * jnp.exp(log_tails.sum(0) - log_tails)).sum((1, 2))
    return chances / chances.sum()


@functools.cache
def _gauss_legendre() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On [0, 1]: the nodes, their weights, and the weights of the integral up to each node."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    nodes, powers = (nodes + 1) / 2, np.arange(_NODES)
    integrals = nodes[:, None] ** (powers + 1) / (powers + 1)
    return nodes, weights / 2, integrals @ np.linalg.inv(nodes[:, None] ** powers)
