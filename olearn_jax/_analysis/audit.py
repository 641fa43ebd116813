"""The sequence that hurts a learner most, and the search for a counterexample to a bound."""

import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from olearn_jax._analysis.attack import TOLERANCE, Attack, Evaluation, RunSoFar
from olearn_jax._analysis.search import DEFAULT_BUDGET, checked_request, search
from olearn_jax._core.module import Record, field
from olearn_jax._engine.chance_bounds import is_refuted
from olearn_jax._engine.run import run
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.sweep import sweep

_OTHER_SEEDS, _MOST_RESULTS = 4096, 2**22
_BROKEN = 1 + TOLERANCE


class WorstCase(Record):
    """The worst sequence that was found. The true worst case is at least as bad.

    Attributes:
        losses: The table of losses or gradients, with a row for each round, which `ol.run` replays.
        regret: The learner's regret on it; for a learner that samples, the expected regret, and
            for a bandit learner the mean over up to 4096 seeds that the search did not use.
        bound: The learner's bound on it, or inf if it has no valid one.
        regret_curve: The regret after each round.
        bound_curve: The bound after each round.
        feedback: What a row of the table is: "losses" or a "gradient".
    """

    losses: np.ndarray
    regret: float
    bound: float
    regret_curve: np.ndarray
    bound_curve: np.ndarray
    feedback: str = field(static=True)


def worst_case(
    learner: Learner,
    *,
    experts: int | None = None,
    dimension: int | None = None,
    rounds: int,
    budget: int = DEFAULT_BUDGET,
    seed: int = 0,
) -> WorstCase:
    """Search for the losses in [0, 1], or gradients of length at most 1, that give the most regret.

    It runs gradient ascent if the learner is differentiable, and local moves. For losses it starts
    with a beam over 0 and 1, and another that also allows 1/2. A table can have at most a million
    numbers. For a learner that assumes curvature, the regret is its `surrogate_regret`.

    Args:
        learner: Any learner that takes the experts' losses, or gradients on a bounded set.
        experts: The number of experts, for the first kind.
        dimension: The number of coordinates, for the second.
        rounds: The number of rounds.
        budget: About how many rounds to play in all. If it is too small for a long table, a
            shorter one is searched and repeated. The whole table is played at least three times.
        seed: The seed of the search.
    """
    size, limits = checked_request(learner, experts, dimension, rounds, budget, seed)
    game = learner.game
    if game.domain is not None and not game.domain.is_bounded and game.curvature is None:
        raise ValueError(
            f"on an unbounded {type(game.domain).__name__} the worst regret is infinite; give the "
            "learner a bounded domain, or use ol.audit, which tries comparators at many distances"
        )
    table, (_, regrets, bounds, _) = search(Attack(learner, size), *limits)
    if learner.game.is_partial:
        regrets, bounds, _ = _on_other_seeds(learner, table, None)
        regret = regrets[-1]
    elif game.curvature is not None:
        regret = run(learner, table).surrogate_regret
    else:
        regret = run(learner, table).expected_regret
    return WorstCase(table, float(regret), float(bounds[-1]), regrets, bounds, learner.feedback)


class Audit(WorstCase):
    """A counterexample, or else the sequence that came closest to being one. Print it.

    It also has the `regret_curve`, `bound_curve` and `feedback` of a `WorstCase`.

    Attributes:
        refuted: Whether the regret exceeds the bound. If not, that is evidence, and no proof.
        ratio: The regret over the bound.
        losses: The table, cut off at the round in question.
        regret: The regret after that round: against one expert, if it is a bound for each expert
            that is closest to failing.
        bound: What was claimed for it.
        point: On a convex set, the comparator of that regret and bound.
    """

    refuted: bool
    ratio: float
    point: np.ndarray | None = None

    def __str__(self) -> str:
        found = f"regret {self.regret:.6f} and bound {self.bound:.6f} at round {len(self.losses)}"
        if self.refuted:
            return f"Refuted, in float64: {found}."
        return (
            f"No counterexample found, which is evidence and not proof. The largest ratio of "
            f"regret to bound was {self.ratio:.4f}: {found}."
        )


def audit(
    learner: Learner,
    bound: Callable[[RunSoFar], ArrayLike] | float | None = None,
    *,
    experts: int | None = None,
    dimension: int | None = None,
    rounds: int,
    anytime: bool = True,
    budget: int = DEFAULT_BUDGET,
    seed: int = 0,
) -> Audit:
    """Search, in float64 and as `worst_case` does, for losses or gradients that break a bound.

    On a convex set, which may be unbounded, a bound that depends on the comparator is tried at the
    best point and at distances from 0 to 2^23 from the first one.

    Args:
        learner: Any learner that takes losses or gradients. For a bandit learner the regret is the
            mean, or the quantile that a likely bound is about. The table that the search finds is
            played on up to 4096 other seeds, and refutes only by more than chance would explain.
        bound: The claim; by default the learner's own. It is a number, or a JAX function of the
            run so far, which has `rounds`, `experts`, `best_loss` and the learner's `state`,
            and on a convex set `dimension` and the comparator's `point`.
        experts: The number of experts, for a learner that takes losses.
        dimension: The number of coordinates, for one that takes gradients.
        rounds: The longest sequence to try.
        anytime: Whether the claim is about every round, or only about the last.
        budget: About how many rounds to play in all.
        seed: The seed of the search.
    """
    size, limits = checked_request(learner, experts, dimension, rounds, budget, seed)
    claim = bound if bound is None or callable(bound) else lambda run: bound
    with jax.enable_x64(True):
        attack = Attack(learner, size, by_ratio=True, anytime=anytime, claim=claim)
        if is_partial := learner.game.is_partial:
            _require_claim(learner, size, claim)
        # A few seeds can pass a true bound by chance, so a bandit's search never stops early.
        enough = 1e30 if is_partial else _BROKEN
        table, curves = search(attack, *limits, enough)
        ratios, bounds = curves.objective, curves.bound
        if is_partial and ratios.max() < np.inf:
            return _audit_on_other_seeds(attack, table)
        last = int(np.minimum(ratios, np.nextafter(_BROKEN, 2)).argmax()) if anytime else rounds - 1
        if ratios[last] == np.inf:
            run(learner, table[: last + 1])  # Raises if the learner reached NaN.
    if np.isnan(bounds).any() if anytime else np.isnan(bounds[-1]):
        raise ValueError(f"the claimed bound is NaN in round {np.isnan(bounds).argmax() + 1}")
    return _verdict(learner, table, curves, ratios > _BROKEN, last)


def _verdict(
    learner: Learner, table: np.ndarray, curves: Evaluation, refuted: np.ndarray, last: int
) -> Audit:
    """On the round with index `last`."""
    if not (curves.bound < np.inf).any():
        raise ValueError(f"{type(learner).__name__} has no finite, valid bound; give one to audit")
    table, ratios, regrets, bounds = (x[: last + 1] for x in (table, *curves[:3]))
    ratio, regret, bound = (float(x[last]) for x in (ratios, regrets, bounds))
    found = table, regret, bound, regrets, bounds, learner.feedback
    return Audit(
        *found, bool(refuted[last]), ratio, None if curves.point is None else curves.point[last]
    )


def _require_claim(learner: Learner, experts: int, claim: Callable | None) -> None:
    own = jax.eval_shape(lambda: learner.bound(learner.init(experts, jax.random.key(0))))
    if claim is None and own.kind == "iid":
        raise ValueError(
            f"{type(learner).__name__}'s bound is for independent losses, and an audit searches "
            "tables; give a claim to audit, or sweep it against ol.adversaries.Arms"
        )


def _on_other_seeds(
    learner: Learner, table: np.ndarray, attack: Attack | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """After each round: the regret that a bandit's bound is about, that bound, and if it fails."""
    seeds = 2**20 + np.arange(np.clip(_MOST_RESULTS // len(table), 32, _OTHER_SEEDS))
    record: dict[str, Callable] = {}
    if attack is not None and attack.claim is not None:
        best = table.cumsum(0).min(1)
        record["claim"] = lambda x: attack.claimed(x.t + 1.0, jnp.asarray(best)[x.t], x.next_state)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        study = sweep(learner, table, seeds=seeds.tolist(), record=["regret", record], dtype=float)
    bounds = study.get("claim", study["bound_curve"].where(study["valid_curve"], np.inf)).values.T
    regrets, delta = study["regret_curve"].values.T, None
    typical = regrets.mean(1)
    if attack is not None and not record and "bound_delta" in study:
        delta = np.broadcast_to(study["bound_delta"].values, regrets.shape)
        typical = bounds.mean(1) + np.quantile(regrets - bounds, 1 - delta[0, 0], 1)
    return typical, bounds.mean(1), is_refuted(regrets, bounds, delta)


def _audit_on_other_seeds(attack: Attack, table: np.ndarray) -> Audit:
    regrets, bounds, refuted = _on_other_seeds(attack.learner, table, attack)
    ratios = regrets / np.maximum(np.nan_to_num(bounds, nan=np.inf), TOLERANCE)
    worst = int((refuted if refuted.any() else ratios).argmax())
    last = worst if attack.anytime else len(table) - 1
    return _verdict(attack.learner, table, Evaluation(ratios, regrets, bounds), refuted, last)
