"""Tables of gradients of length at most 1, for a search to try. Arrays are (tables, T, d)."""

from collections.abc import Iterator

import numpy as np

from olearn_jax._analysis.attack import Attack


def first_tables(shape: tuple[int, int, int], random: np.random.Generator) -> np.ndarray:
    """Random directions, and signs along one axis that flip often or seldom, or grow in length."""
    count, rounds, _ = shape
    tables = _normalised(random.normal(size=shape))
    chances = np.geomspace(1, 1 / rounds, count // 2)[:, None]
    signs = (-1.0) ** (random.random((count // 2, rounds)) < chances).cumsum(1)
    tables[: count // 2] = signs[..., None] * np.eye(shape[2])[0]
    tables[3::8] *= np.geomspace(0.01, 1, rounds)[:, None]
    return tables


def ascents(
    attack: Attack, tables: np.ndarray, steps: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Projected gradient ascent. The noise takes a table off the line or plane that it lies in."""
    tables = _shortened(tables + 0.05 * _normalised(random.normal(size=tables.shape)))
    for step in np.geomspace(1, 0.003, steps):
        slopes = attack.slopes_at(tables)
        outward = np.maximum((slopes * tables).sum(2, keepdims=True), 0)
        slopes = slopes - outward * tables * (_lengths(tables) > 1 - 1e-9)
        steepest = _lengths(slopes).max(1, keepdims=True)
        tables = _shortened(tables + step * slopes / np.where(steepest > 0, steepest, 1))
        yield tables


def neighbours(table: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """In each, a stretch of the table is shaken, reversed in sign, or pulled one way."""
    rounds, size = table.shape
    firsts = random.integers(rounds, size=(count, 1, 1))
    offsets = np.arange(rounds)[:, None] - firsts
    is_changed = (offsets >= 0) & (offsets < rounds ** random.random((count, 1, 1)))
    scales, kinds = 10 ** random.uniform(-2, 1, (count, 1, 1)), np.arange(count)[:, None, None] % 4
    noise, pull = (scales * random.normal(size=(count, n, size)) for n in (rounds, 1))
    changed = np.choose(kinds, [table + noise, _normalised(table + noise), -table, table + pull])
    return _shortened(np.where(is_changed, changed, table))


def _lengths(tables: np.ndarray) -> np.ndarray:
    return np.linalg.norm(tables, axis=-1, keepdims=True)


def _normalised(tables: np.ndarray) -> np.ndarray:
    return tables / _lengths(tables)


def _shortened(tables: np.ndarray) -> np.ndarray:
    return tables / np.maximum(_lengths(tables), 1)
