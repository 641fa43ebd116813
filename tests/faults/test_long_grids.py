"""A long grid is checked without building a learner at each of its values."""

import numpy as np
import pytest

import olearn_jax as ol

COUNT = 10**5


def test_a_long_grid_builds_few_learners(monkeypatch):
    built = []
    monkeypatch.setattr(ol.Hedge, "check", lambda self: built.append(self))
    ol.Hedge(ol.grid(np.geomspace(0.01, 1, COUNT)), prior=ol.grid(np.full((COUNT, 2), 0.5)))
    assert 0 < len(built) < 200


@pytest.mark.parametrize("bad", [-1, np.nan])
def test_one_bad_value_in_a_long_grid_is_named(bad):
    rates, priors = np.ones(COUNT), np.full((COUNT, 2), 0.5)
    rates[12_345] = priors[12_345, 1] = bad
    with pytest.raises(ValueError, match=rf"eta must be in \[0, inf\], not {bad}"):
        ol.Hedge(ol.grid(rates))
    with pytest.raises(ValueError, match=rf"prior must be .* not \[ ?0.5 +{bad}"):
        ol.Hedge(prior=ol.grid(priors))


@pytest.mark.parametrize("values", [range(10**8), np.broadcast_to(1.0, 10**8)])
def test_a_grid_past_the_limit_is_refused_before_it_is_copied(values):
    with pytest.raises(ValueError, match="at most 10,000,000 values, not 100,000,000"):
        ol.grid(values)


@pytest.mark.parametrize(
    "is_bad",
    [
        lambda x: x == 345,
        lambda x: x in {345},
        lambda x: isinstance(x, float) and 344 < x < 346,
        lambda x: not np.all(np.asarray(x) != 345),
    ],
)
def test_a_classes_own_check_sees_every_value(is_bad):
    class Picky(ol.Hedge):
        def check(self):
            if is_bad(self.eta):
                raise ValueError(f"not {self.eta}")

    Picky(ol.grid(range(346, 1000)))
    with pytest.raises(ValueError, match=r"not 345\.0"):
        Picky(ol.grid(range(1000)))


def test_grids_that_move_together_are_checked_together():
    low = np.arange(1000.0)
    high = low + 1
    ol.losses.Square(ol.grid(low, name="range"), ol.grid(high, name="range"))
    high[345] = 344.5
    with pytest.raises(ValueError, match="low"):
        ol.losses.Square(ol.grid(low, name="range"), ol.grid(high, name="range"))
