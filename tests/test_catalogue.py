"""The catalogue is complete, and both engines play all of it, at a realistic size too."""

import pytest

import olearn_jax as ol
from olearn_jax._sweep.players import xla_tiles
from tests import catalogue
from tests.test_engines import assert_engines_agree


@pytest.mark.parametrize(
    ("spaces", "kind", "listed", "bases"),
    [
        (
            (ol, ol.bandits),
            ol.Learner,
            catalogue.MAIN,
            "Bandit Learner PointLearner PortfolioLearner Reduction",
        ),
        ((ol.adversaries,), ol.adversaries.Adversary, catalogue.ADVERSARIES, "Adversary Process"),
    ],
    ids=["learners", "adversaries"],
)
def test_the_catalogue_has_all_that_is_exported(spaces, kind, listed, bases):
    exported = {name: getattr(space, name) for space in spaces for name in space.__all__}
    names = {name for name, x in exported.items() if isinstance(x, type) and issubclass(x, kind)}
    assert sorted(names - {x.partition("(")[0] for x in listed}) == bases.split()


def assert_engines_play(game, **options):
    options["comparator"] = ol.comparators.Surrogate()  # The solver is the same for both.
    assert_engines_agree(*game, checkpoints=4, record="actions", **options)


@pytest.mark.slow
@pytest.mark.oldest
@pytest.mark.parametrize("expression", catalogue.MAIN)
def test_both_engines_play_every_learner_at_a_realistic_size(monkeypatch, time_limit, expression):
    """Each seed has its own order of the rows, so no work is shared among the runs."""
    monkeypatch.setattr(xla_tiles, "_BYTES_TO_OPTIMISE", 0)  # As for a game of realistic length.
    learner, table = catalogue.game(expression, size=33)
    if isinstance(learner, ol.UniversalPortfolio):
        learner = learner.replace(resolution=2)  # Or it would hold 58,905 portfolios.
    assert_engines_play((learner, table.replace(shuffle=True)), seeds=64)


@pytest.mark.slow
@pytest.mark.parametrize("expression", catalogue.VARIANTS)
def test_both_engines_play_other_domains_losses_and_nestings(expression):
    assert_engines_play(catalogue.game(expression), seeds=3)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("adversary", catalogue.ADVERSARIES)
def test_every_adversary_draws_the_same_on_both(adversary, dtype):
    game = catalogue.opposed(adversary)
    assert_engines_agree(
        *game,
        rounds=40,
        seeds=37,
        comparator=ol.comparators.Surrogate(),
        dtype=dtype,
        tolerance=5e-5,
    )
