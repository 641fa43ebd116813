"""What a learner's regret is measured against, and what that asks of the engine.

A game sums one regret online. For most learners that is the true one. Under a linearised or a
quadratic loss it is a surrogate, and the true regret is worked out afterwards, on the host.
"""

import contextlib
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.module import Record
from olearn_jax._core.ranges import is_concrete
from olearn_jax._engine.records import Records
from olearn_jax._protocol.games import Game
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.rounds import Round
from olearn_jax.adversaries import Adversary
from olearn_jax.comparators import BestMixture, BestPoint, Comparator, Surrogate
from olearn_jax.comparators._online import Online
from olearn_jax.comparators._rules import nested_games

MEMBERS = "members' forecasts"
# A user's loss or set may lack what the solver needs, such as a second derivative.
UNSOLVABLE = ValueError, TypeError, NotImplementedError, MemoryError
_LINEARISED = " (linearised)"
NO_REGRET = "the true regret cannot be found"
SURROGATE_INSTEAD = (
    "For the surrogate that is summed online, read surrogate_regret in the result of ol.run, or "
    "give comparator=ol.comparators.Surrogate() (--comparator Surrogate)"
)


class Measure:
    """For a learner, and the `comparator=` that was asked for.

    Attributes:
        has_surrogate: Whether the regret that is summed online is a surrogate.
        corrects: Whether that must give way to the true regret.
        online: The comparator, if it is computed during the game.
        solved: The comparator, if it is solved after the game.
        is_default: Whether it is solved although none was asked for.
        is_pooled: Whether the linearised loss is that of a pool's chooser, on members' forecasts.
        is_least_squares: Whether the regret is that of online least squares, which may lose digits.
        name: That of the regret.
        lack: In a sweep, why a model has no true regret, once that is known.
    """

    def __init__(self, learner: Learner, asked: Comparator | None) -> None:
        self._asked, linearised = asked, _linearised_games(learner)
        self.has_surrogate = bool(linearised) or learner.game.curvature is not None
        self.corrects = self.has_surrogate and not isinstance(asked, Surrogate)
        self.is_default = self.corrects and asked is None
        self.is_pooled = any(hasattr(getattr(x, "reduction", 0), "chooser") for x in linearised)

        given, own = as_played(asked), learner.game.comparator.removesuffix(_LINEARISED)
        sums_best_point = own == "best point" and not learner.game.is_surrogate
        self.is_least_squares = asked is None and sums_best_point
        self.lack, self._is_model = "", learner.game.params is not None
        self.online = given if isinstance(given, Online) else None
        self.solved = None if self.online else given
        self.name = own if given is None else given._name_for(own)
        if self.is_default:
            has_domain = (linearised or [learner.game])[-1].domain is not None
            self.solved = BestPoint() if has_domain else BestMixture()
            self.name = self.solved.name + " of members" * self.is_pooled
        elif linearised and not self.corrects:
            self.name += _LINEARISED

    def solves_after(self, failures: ArrayLike) -> bool:
        """Turn to the solver if runs show that their online least squares has lost its digits."""
        is_online = self._asked is None and not self.corrects and is_concrete(failures)
        if is_lost := is_online and bool((np.asarray(failures) & Assumption.CONDITIONING).any()):
            self.corrects, self.is_default, self.solved = True, True, BestPoint()
        return is_lost

    def experts_game(self, learner: Learner) -> Game:
        """The game whose experts the online regret is against."""
        return _linearised_games(learner)[-1] if self.is_pooled else learner.game

    def solved_game(self, learner: Learner) -> Game:
        return self.experts_game(learner) if self.is_default else learner.game

    def needs_play(self, adversary: Adversary) -> bool:
        """Whether the adversary's draws and the totals are not enough, so that rounds are kept."""
        return adversary.reacts or (self.corrects and (self.is_pooled or self.online is not None))

    def keeping_play(self, records: Records, learner: Learner, adversary: Adversary) -> Records:
        """Those records, and what the true regret needs of each round."""
        names = {*records.names, "losses", *["outcomes"] * adversary.reacts}
        readers = {MEMBERS: _MembersForecasts(learner)} if self.corrects and self.is_pooled else {}
        return records.replace(names=tuple(sorted(names)), readers=readers, rival=self.online)

    @contextlib.contextmanager
    def naming_the_cure(self) -> Iterator[None]:
        """Whoever gave no comparator is told why one was solved, and what else there is."""
        try:
            yield
        except UNSOLVABLE as error:
            if not self.corrects or not (self.is_default or self.online):
                raise
            raise ValueError(cannot_be_had(str(error))) from None

    @contextlib.contextmanager
    def if_attainable(self) -> Iterator[None]:
        """A model that has no best point still has its study, in which its regret is NaN."""
        try:
            with self.naming_the_cure():
                yield
        except ValueError as error:
            if not (self._is_model and self.is_default):
                raise
            self.lack = str(error)


def cannot_be_had(why: str) -> str:
    is_worded = why.endswith(SURROGATE_INSTEAD)
    return why if is_worded else f"{NO_REGRET}: {why}. {SURROGATE_INSTEAD}"


def as_played(asked: Comparator | None) -> Comparator | None:
    """`Surrogate` changes nothing in the play, or in what a folder's tiles hold."""
    return asked.comparator if isinstance(asked, Surrogate) else asked


def _linearised_games(learner: Learner) -> list[Game]:
    """From the learner's game inwards, as far as the one that linearises a loss."""
    games = list(nested_games(learner.game))
    depths = [n for n, game in enumerate(games, 1) if game.comparator.endswith(_LINEARISED)]
    return games[: max(depths, default=0)]


class _MembersForecasts(Record):
    """The advice that a pool's chooser had in a round, or NaN if every expert slept."""

    learner: Learner

    def __call__(self, round: Round) -> Array:
        move = self.learner.move(round.state, round.context)
        for _ in _linearised_games(self.learner)[1:]:
            move = move.inner
        return jnp.where(jnp.isnan(round.action).any(), jnp.nan, move.context.needed("advice"))
