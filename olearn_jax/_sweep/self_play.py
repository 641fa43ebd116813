"""Many games of several learners against one another."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from olearn_jax._core.module import grids
from olearn_jax._engine import checks
from olearn_jax._engine.labels import labelled_values
from olearn_jax._engine.players import Players
from olearn_jax._engine.records import Asked, Records
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.plan.arguments import Learners, Options
from olearn_jax._sweep.playing import play_study
from olearn_jax.payoffs import Payoffs

if TYPE_CHECKING:
    import xarray

Team: TypeAlias = Learner | Sequence[Learner]
_OF_A_GAME = {"player", "action", "gap", "last_gap", "gap_bound", "gap_valid", "average"}


def self_play(
    players: Team | Mapping[str, Team],
    payoffs: Payoffs | Mapping[str, Payoffs],
    *,
    alternate: bool = False,
    average: str = "uniform",
    **options: Any,
) -> "xarray.Dataset":
    """Let learners play a game against one another, at every setting and seed.

    In each round a player is told the loss of each of its actions against the others' strategies,
    or against the actions that they drew. A learner that assumes losses in [0, 1] sees the game
    moved there, and its results are in the game's units.

    Args:
        players: A learner for each player, or one that every player uses, or a dict of these by
            name. Each is an expert learner, a bandit learner, or a point learner on the simplex.
        payoffs: A game from `ol.payoffs`, or a dict of them by name.
        alternate: Whether the players update in turn, each against the new strategies of those
            before it. The gaps are then about the strategies that the last player faced.
        average: "uniform", or "linear" or "quadratic" to give round t the weight t or t^2 in the
            average play. The regrets are never weighted.
        **options: Those of `sweep`, but for `comparator`. `rounds` is needed. In the `Round` that a
            function to record gets, the weights, action, outcome and loss have an entry for each
            player, and so has `state.players`.

    Returns:
        The dataset of `sweep`, with an axis "player". It also has "gap", the duality gap of the
        average play or, in a `NormalForm`, its coarse correlated gap; "gap_bound" and "gap_valid";
        and "last_gap", that of the last round's strategies. With checkpoints, each also comes as a
        curve. "average" has each player's average strategy, along the axis "action".

    Example:
        >>> import olearn_jax as ol
        >>> game = ol.payoffs.ZeroSum([[2, -1], [-1, 1]])
        >>> study = ol.self_play(ol.OptimisticHedge(0.15), game, rounds=100)
        >>> print(f"gap {study['gap'].item():.3f}, bound {study['gap_bound'].item():.3f}")
        gap 0.018, bound 0.093

    References:
        - Syrgkanis, Agarwal, Luo and Schapire (2015). Fast Convergence of Regularized Learning in
          Games. <https://arxiv.org/abs/1507.00407>
    """
    known = [name for name in Options._fields if name != "comparator"]
    for name in options.keys() - set(known):
        raise TypeError(f"ol.self_play has no argument {name!r}; it has {', '.join(known)}")
    if alternate not in (False, True):
        raise TypeError(f"alternate must be True or False, not {alternate!r}")
    games = list(payoffs.values()) if isinstance(payoffs, Mapping) else [payoffs]
    for game in (x for x in games if not isinstance(x, Payoffs)):
        raise TypeError(
            f"expected a game such as ol.payoffs.ZeroSum(matrix), not a {type(game).__name__}"
        )

    def seated(team: Team) -> Players:
        learners = tuple(team) if isinstance(team, list | tuple) else (team,)
        for learner in learners:
            checks.require_learner(learner)
            for path, *_ in labelled_values(learner):
                raise ValueError(f"a game's actions go by position; give {path[-1]} as an array")
        for game in () if isinstance(team, Learner) else games:
            if (count := game.players) != len(learners):
                raise ValueError(
                    f"the game has {count} players, so give a list of {count} learners, not of "
                    f"{len(learners)}, or one learner for all"
                )
        _require_free_names(learners, games, options.get("record"))
        return Players(learners, bool(alternate), average)

    teams: Learners
    if isinstance(players, Mapping):
        teams = {name: seated(team) for name, team in players.items()}
    else:
        teams = seated(players)
    return play_study(teams, payoffs, Options(**options), "dataset").as_dataset()


def _require_free_names(learners: tuple, games: list[Payoffs], record: Asked) -> None:
    recorded = [name.removesuffix("_curve") for name in Records.asked(record).own_names]
    axes = [grid.name for _, grid, _ in grids((*learners, *games))]
    for name in _OF_A_GAME.intersection([*recorded, *axes]):
        raise ValueError(f"the results of a game already use the name {name!r}; choose another")
