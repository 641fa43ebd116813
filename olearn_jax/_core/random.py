"""Random bits that cost little in a sweep.

This is Threefry-2x32, as in `jax.random`, but in elementwise operations, which XLA vectorises on
a CPU, and with all 64 bits of each block put to use.
"""

import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Seed: TypeAlias = Array | np.ndarray | np.integer | int  # A whole number, or a JAX key.
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
# With fewer rounds, or a smaller square, some orders of a short table would be likelier.
_FEISTEL_ROUNDS, _LEAST_SIDE = 8, 16


@jax.jit
def threefry(key: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Encrypt counters, which are pairs of uint32, under the two 32-bit halves of a key."""
    words = (key[0], key[1], key[0] ^ key[1] ^ jnp.uint32(_PARITY))
    first, second = first + words[0], second + words[1]
    for group in range(1, 6):
        for shift in _ROTATIONS[(group - 1) % 2]:
            first += second
            second = ((second << shift) | (second >> (32 - shift))) ^ first
        first, second = first + words[group % 3], second + words[(group + 1) % 3] + group
    return first, second


def as_key(key_data: Array) -> Array:
    return jax.random.wrap_key_data(key_data, impl="threefry2x32")


@functools.partial(jax.jit, static_argnames="count")
def split_seed(seed: Seed, count: int = 2) -> tuple[Array, ...]:
    """The key data of the adversary and the learner, or of players, from an integer or a key."""
    is_key = jnp.ndim(seed) == 1 or jnp.issubdtype(jnp.result_type(seed), jax.dtypes.prng_key)
    key_data = jax.random.key_data(seed)[:2] if is_key else jnp.stack([0, seed]).astype(jnp.uint32)
    first, second = jnp.zeros(count, jnp.uint32), jnp.arange(count, dtype=jnp.uint32)
    pairs = jnp.stack(threefry(key_data, first, second), 1)
    return tuple(pairs[index] for index in range(count))


def round_key_data(key_data: Array, t: Array) -> Array:
    """The key of round t. Threefry is a cipher, so consecutive keys give independent bits."""
    return key_data + jnp.arange(2, dtype=jnp.uint32) * t.astype(jnp.uint32)


def bernoulli(key: Array, probabilities: Array, is_fine: Array | bool = False) -> Array:
    """A vector of independent 0/1 draws, 16 bits each: probabilities are exact to 2^-17.

    Where `is_fine`, 23 more bits break the tie in the last place. A plain False costs nothing.
    """
    blocks = jnp.arange(-(-probabilities.size // 4), dtype=jnp.uint32)
    words = jnp.concatenate(threefry(jax.random.key_data(key), jnp.zeros_like(blocks), blocks))
    bits = jnp.concatenate([words >> 16, words & 0xFFFF])[: probabilities.size]
    coarse = bits < jnp.round(probabilities * 2**16).astype(jnp.uint32)
    if is_fine is False:
        return coarse.astype(float)
    counters = jnp.ones_like(bits), jnp.arange(bits.size, dtype=jnp.uint32)
    more, _ = threefry(jax.random.key_data(key), *counters)
    rest = ((more >> 9).astype(float) + 0.5) / 2**23
    fine = rest < probabilities * 2**16 - bits.astype(float)
    return jnp.where(is_fine, fine, coarse).astype(float)


def needs_more_bits(chance: Array | np.ndarray) -> Array | np.ndarray:
    """Whether 16 bits would change a probability, its complement or a gap by more than 1%."""
    scaled = chance * 2**16
    error = abs((scaled + 0.5) // 1 - scaled)
    return (error > 0.01 * scaled) | (error > 0.01 * (2**16 - scaled))


def uniform(key: Array, size: int) -> Array:
    """A vector of independent draws from (0, 1), the same in float32 as in float64."""
    blocks = jnp.arange(-(-size // 2), dtype=jnp.uint32)
    words = jnp.concatenate(threefry(jax.random.key_data(key), jnp.zeros_like(blocks), blocks))
    return ((words[:size] >> 9).astype(float) + 0.5) / 2**23


def subkey(key: Array) -> Array:
    """A key whose draws are independent of this one's, from a counter that no draw uses."""
    counter = jnp.uint32(0xFFFFFFFF)
    return as_key(jnp.stack(threefry(jax.random.key_data(key), counter, counter)))


def shuffled(key_data: Array, index: Array, count: int) -> Array:
    """The entries `index` of a random permutation of range(count), which is never held in memory.

    A Feistel network permutes the cells of a square of over `count` cells. Where it gives one
    beyond `count`, it is applied again (cycle walking; Black and Rogaway 2002).
    """
    side = max(math.isqrt(count + 1) + 1, _LEAST_SIDE)
    counters = jnp.arange(_FEISTEL_ROUNDS // 2, dtype=jnp.uint32)
    keys = jnp.concatenate(threefry(key_data, jnp.zeros_like(counters), counters))

    def walked(walk: tuple[Array, Array]) -> tuple[Array, Array]:
        cell, goes_on = walk
        row, column = lax.div(cell, jnp.uint32(side)), lax.rem(cell, jnp.uint32(side))
        for key in jnp.unstack(keys):
            row, column = _feistel_round(row, column, key, side=side)
        cell = jnp.where(goes_on, row * side + column, cell)
        return cell, cell >= count

    start = jnp.clip(index, 0, count - 1).astype(jnp.uint32), jnp.ones(jnp.shape(index), bool)
    return lax.while_loop(lambda walk: walk[1].any(), walked, start)[0].astype(jnp.int32)


@functools.partial(jax.jit, static_argnames="side")
def _feistel_round(row: Array, column: Array, key: Array, side: int) -> tuple[Array, Array]:
    moved = row + (((_mixed(column ^ key) >> 16) * side) >> 16)
    return column, jnp.where(moved < side, moved, moved - side)


def _mixed(word: Array) -> Array:
    """The upper half of MurmurHash3's finaliser."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    return (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)


def normal(key: Array, size: int) -> Array:
    """Drawn in float32, so that a seed gives the same game in either precision."""
    return jax.random.normal(key, (size,), jnp.float32).astype(float)
