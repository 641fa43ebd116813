"""A game that cannot fit in memory is refused before it is compiled."""

import pathlib
import sys

import jax
import numpy as np
import pytest

import olearn_jax as ol
from olearn_jax._kernel import cpu
from olearn_jax.adversaries import Bernoulli, LinearRegression

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it sets Linux's limits")


@pytest.fixture(params=["RLIMIT_AS", "RLIMIT_DATA"])
def ulimit(request):
    """Leaves the process 6 GB more than it has."""
    import resource

    cpu.driver()  # It is compiled once in a process, whatever the game.

    kind, pages = getattr(resource, request.param), pathlib.Path("/proc/self/statm").read_text()
    used = int(pages.split()[0 if kind == resource.RLIMIT_AS else 5]) * resource.getpagesize()
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (used + 6 * 10**9, before[1]))
    yield
    resource.setrlimit(kind, before)


@pytest.mark.parametrize("play", [ol.run, ol.sweep])
@pytest.mark.parametrize(
    ("learner", "adversary"),
    [
        (ol.Hedge(0.1), Bernoulli(10**9)),
        (ol.Hedge(0.1), Bernoulli(3 * 10**8)),
        (ol.SwapRegret(ol.Hedge(0.1)), Bernoulli(10**5)),
        (ol.VovkAzouryWarmuth(), LinearRegression(10**5)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_state_beyond_the_limit_is_refused(ulimit, compilations, play, learner, adversary):
    with pytest.raises(MemoryError, match=r"state of [\d.]+ GB.* room for [012]\.\d GB"):
        play(learner, adversary, rounds=3)
    assert not compilations


@pytest.mark.parametrize("play", [ol.run, ol.sweep])
def test_a_comparators_sums_count(ulimit, play):
    with pytest.raises(MemoryError, match="BestSwap's state"):
        play(ol.Hedge(0.1), Bernoulli(10**5), rounds=3, comparator=ol.comparators.BestSwap())


def test_matrix_games_count_the_states_that_are_held_at_once(ulimit, monkeypatch):
    def play(games):
        return ol.zero_sum(ol.SwapRegret(ol.Hedge(0.1)), ol.Hedge(0.1), games, rounds=3)

    with pytest.raises(MemoryError, match="SwapRegret's state"):
        play(np.ones((10**5, 2)))
    with pytest.raises(MemoryError, match="states of the 1,000 runs"):
        jax.jit(play)(np.ones((1000, 1000, 2)))
    monkeypatch.setattr("olearn_jax._core.machine.cores", lambda: 1000)
    with pytest.raises(MemoryError, match="runs that are played at once"):
        play(np.ones((1000, 1000, 2)))


def test_a_sweep_counts_the_runs_that_it_plays_at_once(ulimit, monkeypatch):
    monkeypatch.setattr("olearn_jax._core.machine.cores", lambda: 64)
    with pytest.raises(MemoryError, match="states of the 64 runs"):
        ol.sweep(ol.Hedge(0.1), Bernoulli(10**7), rounds=3, seeds=100)
