import pytest

from olearn_jax._engine.sequences import sequences_of


def sampled(cases, every):
    """All the cases, of which only one in `every` runs without `-m slow`."""
    marks = [(), *[pytest.mark.slow] * (every - 1)]
    return [pytest.param(x, marks=marks[n % every]) for n, x in enumerate(cases)]


def sequence_of(adversary, seed, rounds, dtype):
    return sequences_of(adversary, [seed], rounds, dtype)[0]
