"""Tuning a learner's settings by the gradient of its regret."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.module import Path, Record, value_at, walk, with_leaves
from olearn_jax._core.random import Seed
from olearn_jax._core.ranges import SIMPLEX, Interval, require_count
from olearn_jax._engine import checks, precision
from olearn_jax._engine.markets import refuse_prices
from olearn_jax._engine.measure import Measure, cannot_be_had
from olearn_jax._engine.run import run
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import refuse_bandit, refuse_grids
from olearn_jax._sweep.plan import arguments
from olearn_jax._sweep.plan.axes import Design, Job
from olearn_jax._sweep.sweep import Opponents, sweep
from olearn_jax.adversaries import Adversary
from olearn_jax.comparators import Surrogate

_OBJECTIVES: dict[str, Callable] = {"mean": jnp.mean, "worst": jnp.max}
# An end of a range is infinitely far away, so a field that is at one starts this far inside.
_INSIDE = 1e-4
# Beyond this, float32 would round a value onto an end that its range may exclude.
_FARTHEST = 16


class Tuned(Record):
    """The best settings that `tune` found.

    Attributes:
        learner: The learner with those settings.
        regret: Its mean or worst regret.
        history: That regret at the start and after each step.
    """

    learner: Learner
    regret: float
    history: np.ndarray


class Setting(NamedTuple):
    """A field with a range, as a point of the whole real line."""

    path: Path
    value: float | np.ndarray
    within: str

    def start(self) -> Array:
        value = jnp.asarray(self.value, float)
        if self.within == SIMPLEX:
            return jnp.log(jnp.where(value > 0, value, _INSIDE))
        low, high, _, _ = Interval.parse(self.within)
        gaps = [abs(value - end) if np.isfinite(end) else None for end in (low, high)]
        above, below = (0 if x is None else jnp.log(jnp.where(x > 0, x, _INSIDE)) for x in gaps)
        return value if gaps[0] is None and gaps[1] is None else jnp.asarray(above - below)

    def value_at(self, point: Array) -> Array:
        if self.within == SIMPLEX:
            return jax.nn.softmax(point)
        low, high, _, _ = Interval.parse(self.within)
        if np.isfinite(low) and np.isfinite(high):
            return low + (high - low) * jax.nn.sigmoid(jnp.minimum(point, _FARTHEST))
        if np.isfinite(low):
            return low + jnp.exp(point)
        return high - jnp.exp(-point) if np.isfinite(high) else point


class _Games(NamedTuple):
    """A job's games. All but `shared` have a row for each."""

    shared: Adversary
    swept: dict[Path, np.ndarray]
    seeds: np.ndarray
    best_losses: np.ndarray | None


def tune(
    learner: Learner,
    adversary: Opponents,
    fields: str | Iterable[str],
    *,
    rounds: int | None = None,
    seeds: int | Sequence[int] | None = None,
    objective: str = "mean",
    steps: int = 100,
    optimiser: optax.GradientTransformation | None = None,
    comparator: Surrogate | None = None,
) -> Tuned:
    """Minimise the regret in some of a learner's fields, by gradients through whole games.

    It starts from the learner's own values and finds a local minimum. Each field stays in its
    range, since the steps are in the logarithm of a learning rate or a prior, and in the log-odds
    of a share.
    A gradient keeps one state for each block of rounds, so a million rounds fit in memory.

    Under `GradientTrick`, each game's best point is solved once. So the adversary must not react,
    and the fields must leave the loss, the domain and a pool's members alone.

    Args:
        learner: The learner.
        adversary: Anything that `sweep` plays against: tables, adversaries with grids, or a dict.
        fields: The names of the fields to tune, or their dotted paths.
        rounds: How many rounds to play; by default, all of a table.
        seeds: How many seeds, from 0, or which.
        objective: The "mean" or the "worst" of all the games' expected regrets.
        steps: The number of gradient steps.
        optimiser: By default Adam, at a learning rate that falls from 0.3 to 0.
        comparator: `ol.comparators.Surrogate()` minimises the surrogate regret, and solves nothing.
    """
    checks.require_learner(learner)
    refuse_grids(learner)
    refuse_bandit(learner, "tune", "no gradient passes through its draws, so sweep an ol.grid")
    if objective not in _OBJECTIVES:
        raise ValueError(f"objective must be {' or '.join(_OBJECTIVES)}, not {objective!r}")
    if not isinstance(comparator, Surrogate | None):
        raise TypeError(f"tune's comparator must be None or Surrogate(), not {comparator!r}")
    steps = require_count("steps", steps)
    settings = [
        _find_setting(learner, x) for x in ([fields] if isinstance(fields, str) else fields)
    ]
    if not settings:
        raise ValueError("fields is empty: name at least one to tune")
    sides = arguments.adversaries_in(adversary)
    design = Design(learner, sides, arguments.seeds_in(seeds))
    jobs = [(x, checks.rounds_to_play(x.sequences.first, rounds)) for x in design.jobs()]
    for job, _ in jobs:
        refuse_prices(learner, job.sequences.template)
    optimiser = optimiser or optax.adam(optax.cosine_decay_schedule(0.3, steps), b1=0.7, b2=0.9)

    def cost(free: list[Array], games: list[_Games]) -> Array:
        tried = with_leaves(learner, _values(settings, free))
        pairs = zip(games, jobs, strict=True)
        regrets = [_regrets(tried, comparator, n, game) for game, (_, n) in pairs]
        return _OBJECTIVES[objective](jnp.concatenate(regrets))

    @jax.jit
    def descend(free: list[Array], memory: optax.OptState, games: list[_Games]) -> tuple:
        regret, slopes = jax.value_and_grad(cost)(free, games)
        changes, memory = optimiser.update(slopes, memory, free)
        return regret, optax.apply_updates(free, changes), memory

    tables = precision.tables_in(design.adversaries.values())
    with precision.widened(precision.must_widen(tables)):
        measure = Measure(learner, comparator)
        games = jax.device_put([_games_of(x, n, settings, measure) for x, n in jobs])
        free = [x.start() for x in settings]
        memory, visited, history = optimiser.init(free), [], []
        for step in range(steps + 1):
            visited.append(free)
            regret, free, memory = descend(free, memory, games)
            history.append(float(regret))
            if not np.isfinite(history[-1]):
                if step == 0:  # This names a NaN's cause.
                    sweep(learner, adversary, rounds=rounds, seeds=seeds, comparator=comparator)
                raise ValueError(f"the regret or its gradient is not finite after {step} steps")
        best = _values(settings, visited[int(np.argmin(history))])
    plain = {path: np.asarray(x, float) if x.ndim else float(x) for path, x in best.items()}
    return Tuned(with_leaves(learner, plain), min(history), np.array(history))


def _find_setting(learner: Learner, name: str) -> Setting:
    leaves = {".".join(path): (path, x) for path, x, is_static in walk(learner) if not is_static}
    matches = [name] if name in leaves else [x for x in leaves if x.endswith(f".{name}")]
    if len(matches) != 1:
        raise ValueError(f"{name!r} must name one of the numeric fields {', '.join(leaves)}")
    path, value = leaves[matches[0]]
    if value is None or not np.isfinite(value).all():
        raise ValueError(f"give {name} a finite value to start from, not {value}")
    owner = value_at(learner, path[:-1])
    within = next(x for x in dataclasses.fields(owner) if x.name == path[-1]).metadata.get("within")
    return Setting(path, value, within or "(-inf, inf)")


def _games_of(job: Job, rounds: int, settings: list[Setting], measure: Measure) -> _Games:
    """The best point's loss is needed only for a true regret, and the tuning must not change it."""
    everyone, sequences = np.arange(len(job.sequences)), job.sequences
    games = _Games(sequences.shared(), sequences.swept(everyone), job.seed_at(everyone), None)
    if not (measure.corrects or (measure.is_least_squares and not sequences.template.reacts)):
        return games
    changed = {name for x in settings for name in x.path} & {"loss", "domain", "learners"}
    if changed or sequences.template.reacts:
        cause = f"these fields change the {min(changed)}" if changed else "the adversary reacts"
        raise ValueError(cannot_be_had(f"{cause}, so each step would have another best point"))
    each = ((sequences.at(n), int(seed)) for n, seed in enumerate(games.seeds))
    results = (run(job.settings.template, x, rounds=rounds, seed=seed) for x, seed in each)
    least = [x.solution.loss if x.solution else x.loss - x.regret for x in results]
    return games._replace(best_losses=np.array(least))


def _values(settings: list[Setting], free: list[Array]) -> dict[Path, Array]:
    return {x.path: x.value_at(point) for x, point in zip(settings, free, strict=True)}


def _regrets(learner: Learner, comparator: Surrogate | None, rounds: int, games: _Games) -> Array:
    def play(values: dict, seed: Seed, least: ArrayLike | None) -> Array:
        adversary = with_leaves(games.shared, values)
        result = run(
            learner, adversary, rounds=rounds, seed=jnp.asarray(seed), comparator=comparator
        )
        regret = result.expected_regret if least is None else result.loss - least
        return jnp.where(result.bad_round > 0, jnp.nan, regret)

    return jax.vmap(play)(games.swept, games.seeds, games.best_losses)
