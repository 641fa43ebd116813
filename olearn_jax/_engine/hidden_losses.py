"""What the engine knows of a bandit's game, although the learner does not."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import KINDS, Bound
from olearn_jax._core.logspace import divergence
from olearn_jax._core.module import PyTree
from olearn_jax._core.score import Score, Sum
from olearn_jax._core.truth import Truth
from olearn_jax._protocol.games import BEST_ARM_OF_CONTEXT, Game
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.rounds import Round
from olearn_jax.against import Means


class HiddenLosses(NamedTuple):
    truth: Truth
    """That of the last round."""
    gaps: Sum[Array] | None
    """The sum of the gaps in mean loss between what was played and the best arm."""
    failed: Array
    """The bits of the assumptions that whole rows of losses have broken."""
    changes: Array
    """In how many rounds the law was not that of the round before. The first round counts."""

    @classmethod
    def start(cls, truth: Truth, dtype: DTypeLike) -> "HiddenLosses":
        unknown = jax.tree.map(lambda x: jnp.full(x.shape, -1, x.dtype), truth)
        gaps = None if truth.means is None else Sum.zeros_like(jnp.zeros((), dtype))
        return cls(unknown, gaps, jnp.int32(0), jnp.int32(0))

    def after(self, game: Game, round: Round, truth: Truth) -> "HiddenLosses":
        gaps, failed, changes = self.gaps, self.failed, self.changes
        if gaps is not None and truth.means is not None:
            gaps = gaps.add((round.action * (truth.means - truth.means.min())).sum())
            changes += (_law(truth) != _law(self.truth)).any()
        for assumption, holds in game.assumes(round.outcome, round.context, truth).items():
            failed |= jnp.where(holds, 0, int(assumption)).astype(failed.dtype)
        return HiddenLosses(truth, gaps, failed, changes)

    def continued(self, earlier: "HiddenLosses | None") -> "HiddenLosses":
        """For a game that goes on. After rounds with unknown means, its pseudo-regret is NaN."""
        ours, theirs = (jax.tree.flatten(jax.tree.map(jnp.shape, x)) for x in (self, earlier))
        if earlier is not None and ours == theirs:
            return earlier
        gaps = jax.tree.map(lambda x: x + jnp.nan, self.gaps)
        if earlier is None:
            return self._replace(gaps=gaps, changes=self.changes + 1)
        if gaps is not None and earlier.gaps is not None:
            gaps = earlier.gaps
        return HiddenLosses(self.truth, gaps, earlier.failed, earlier.changes + 1)

    @property
    def pseudo_regret(self) -> Array | None:
        return None if self.gaps is None else self.gaps.value

    def judged(self, learner: Learner, state: PyTree, bound: Bound, is_own: bool) -> Bound:
        """The learner's bound, in the light of the losses that it did not see."""
        means = self.truth.means
        if is_own and means is not None and self.truth.is_iid and learner.game.is_partial:
            bound = learner.bound_against(state, Means(means, self.changes <= 1))
        if bound._of_gaps:
            bound = bound.provided({Assumption.LINEAR: self.changes <= 1})
        valid = jnp.logical_and(bound.valid, self.failed == 0)
        return bound.replace(valid=valid, _failed=bound._failed | self.failed)

    def report(
        self, learner: Learner, bound: Bound, each: Array | None, is_own: bool
    ) -> dict[str, Array]:
        """What a study needs to show the bound beside the right quantity.

        `each` is the regret against each arm, and `is_own` says that the rival is the best of them.
        """
        found, is_of_gaps = {}, bound._of_gaps or bound.kind == "iid"
        if self.gaps is not None:
            # The mean pseudo-regret is at most the mean regret under the dot loss; no quantile is.
            follows = is_own and self.truth.is_iid and learner.mix_rate is None
            covers = is_of_gaps or (follows and bound.kind != "likely")
            found = {"pseudo_regret": self.gaps.value, "covers_pseudo_regret": jnp.array(covers)}
        if not learner.game.is_partial:
            return found
        # Against an adversary that reacts, the mean of the largest regret is not the largest mean.
        is_by_rival = bound.kind == "mean" and self.truth.reacts
        found |= {"expert_regret": each} if is_by_rival and is_own and each is not None else {}
        if bound.kind == "likely":
            found["bound_delta"] = jnp.asarray(bound.delta, jnp.result_type(bound.value))
        if self.truth.is_binary and self.truth.means is not None:
            found["lai_robbins"] = _lai_robbins(self.truth.means)
        found["covers_regret"] = jnp.array(not (is_by_rival or is_of_gaps))
        return found | {"kind": jnp.int8(KINDS.index(bound.kind))}


def against_best_arm(game: Game, score: Score, losses: Array, truth: Truth | None) -> Score:
    """A context's best arm has the least mean loss if that is known, and not the luckiest one."""
    if truth is None or truth.means is None or game.comparator != BEST_ARM_OF_CONTEXT:
        return score
    luck = losses[truth.means.argmin()] - losses.min()

    def lowered(own: Score) -> Score:
        return own._replace(charge=own.charge - luck, rivals=own.rivals - luck)

    return lowered(score)._replace(expected=score.expected and lowered(score.expected))


def _law(truth: Truth) -> Array:
    """What must stay the same from round to round, for a theorem about the gaps."""
    return jnp.asarray(truth.means) if truth.linear is None else jnp.stack(truth.linear)


def _lai_robbins(means: Array) -> Array:
    """sum_k D_k / kl(m_k, m*), over the arms that are not the best."""
    gaps = means - means.min()
    return jnp.where(gaps > 0, gaps / divergence(means, means.min()), 0).sum()
