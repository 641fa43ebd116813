import pytest


def sampled(cases, every):
    """All the cases, of which only one in `every` runs without `-m slow`."""
    marks = [(), *[pytest.mark.slow] * (every - 1)]
    return [pytest.param(x, marks=marks[n % every]) for n, x in enumerate(cases)]
