"""What a fixed point pays in a game, which is all that a comparator needs to know of it."""

from collections.abc import Iterator

import jax
from jax import Array

from olearn_jax._core.context import Context, combined
from olearn_jax._core.module import Module, field
from olearn_jax._core.score import Score, Sum
from olearn_jax._learners.reductions.base import InnerGame
from olearn_jax._protocol.games import Game, Move


def nested_games(game: Game | None) -> Iterator[Game]:
    """A game, and those of the learners inside a reduction."""
    while isinstance(game, Game):
        yield game
        game = getattr(game, "inner", None)


def rules_of(game: Game) -> Game:
    """The game without its learner. It keeps a user's own `loss_of` or `score`."""
    loss = game.loss
    if loss is not None and not isinstance(loss, Module):
        loss = jax.tree_util.Partial(loss)
    for own in nested_games(game):
        if own.loss is not game.loss:  # A reduction that holds a loss says what is paid.
            break
        if type(own).loss_of is not Game.loss_of:
            return StatedRules(loss, game.domain, source=own)
        if loss is None and not own.pays_dot_or_mix and type(own).score is not InnerGame.score:
            return ScoredRules(loss, game.domain, source=own)
    return Game(loss, game.domain)


class StatedRules(Game):
    """A point pays what the `loss_of` of a user's game says."""

    source: Game = field(kw_only=True)

    def loss_of(self, point: Array, outcome: Array, context: Context) -> Array:
        return self.source.loss_of(point, outcome, context)


class ScoredRules(StatedRules):
    """A point pays what a learner that played it would, by the `score` of a user's game."""

    def loss_of(self, point: Array, outcome: Array, context: Context) -> Array:
        return self._score_of(point, outcome, context).loss

    def rivals_losses(self, point: Array, outcome: Array, context: Context) -> Array | None:
        """What the game's own regret takes the experts to pay, when this point is played."""
        score = self._score_of(point, outcome, context)
        each = self.source.regret(Sum.zeros_like(score).add(score))[1]
        return None if each is None else score.loss - each

    def _score_of(self, point: Array, outcome: Array, context: Context) -> Score:
        return self.source.score(Move(None, context, point, combined(point, context)), outcome)
