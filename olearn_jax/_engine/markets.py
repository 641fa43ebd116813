"""Prices, price relatives and losses are all positive numbers, and must not pass for each other."""

from olearn_jax._core.tracing import holds_users_code
from olearn_jax._protocol.learner import Learner
from olearn_jax.losses import Dot, Mix


def require_portfolio(learner: Learner) -> None:
    """A game of the user's own says for itself what it makes of an outcome."""
    game = learner.game
    pays_outcomes = learner.feedback != "outcome" or type(game.loss) in (Dot, Mix)
    if pays_outcomes and not holds_users_code(game):
        raise TypeError(
            f"{type(learner).__name__} would take a market's price relatives for losses, and buy "
            "what falls. Give a portfolio, such as ol.GradientTrick(ol.Hedge(), "
            "ol.losses.LogWealth()), or --learner 'GradientTrick(Hedge, LogWealth)'"
        )
