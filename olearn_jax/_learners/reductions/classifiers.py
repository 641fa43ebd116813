"""A finite family of classifiers as experts."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._learners.reductions.base import InnerGame, Nested, Reduction
from olearn_jax._learners.reductions.randomised import Randomised
from olearn_jax._learners.reductions.with_loss import nan_if_any_nan
from olearn_jax._protocol import Bound, Context, Game, Learner, Move, Score
from olearn_jax.families import Family
from olearn_jax.losses import ZeroOne

MOST_CLASSIFIERS = 50_000_000


class Classifiers(Reduction):
    """Takes every classifier of a family as an expert, who labels `Context(features=...)`.

    Labels are -1 or 1, and an outcome of 0 counts as -1. The advice is worked out round by round,
    so no T by K table is ever held; time and memory per round grow like K, which may be at most
    50 million. The inner bound holds against the best member of the family, not against
    classifiers that lie between its members. `init` takes the number of features.

    Args:
        learner: An expert learner, which is then played as `Randomised` under the 0/1 loss; or a
            learner that takes advice, such as `WeightedMajority`.
        family: A family from `ol.families`.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Classifiers(ol.Hedge(), ol.families.LinearGrid(levels=16))
        >>> adversary = ol.adversaries.Robot()
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.expected_regret:.1f}, bound {result.bound.value:.1f}")
        regret 7.9, bound 37.2

    References:
        - Littlestone and Warmuth (1994). The Weighted Majority Algorithm.
          <https://doi.org/10.1006/inco.1994.1009>
    """

    family: Family

    reads = ("features",)
    lifts_every_bound = True

    def check(self) -> None:
        super().check()
        if "advice" not in self.learner.reads:
            self._require_feedback("losses")
        if not isinstance(self.family, Family):
            raise TypeError(f"expected a family such as ol.families.Stumps(8), not {self.family!r}")

    def init(self, size: int, key: Array | None = None) -> Nested:
        if (count := self.family.size(size)) > MOST_CLASSIFIERS:
            raise ValueError(
                f"{self.family!r} has {count:,} classifiers of {size} features, and the limit is "
                f"{MOST_CLASSIFIERS:,}; use fewer levels, or ol.GradientDescent in ol.GradientTrick"
            )
        return super().init(count, key)

    def inner_context(self, context: Context) -> Context:
        features = context.features
        if features is None or features.ndim != 1:
            raise ValueError(
                "Classifiers needs a vector of features: "
                "give features= in ol.adversaries.Table or ol.Context"
            )
        advice = self.family.classify(features).astype(features.dtype)
        return Context(advice=nan_if_any_nan(advice, features))

    def translate(self, own: tuple, move: Move, label: Array, /) -> tuple[Array, tuple]:
        return _signed(label), own

    def lift_bound(self, own: tuple, bound: Bound) -> Bound:
        return bound

    def inner_learner(self, own: object = None) -> Learner:
        is_bare = self.learner.feedback == "losses"
        return Randomised(self.learner, ZeroOne()) if is_bare else self.learner

    def admit(self, state: Nested, count: int) -> Nested:
        raise ValueError("Classifiers cannot admit new experts: its family is fixed")

    @property
    def game(self) -> Game:
        why = "the regret of Classifiers is against the family's best; drop comparator="
        return LabelGame(reduction=self, why_no_comparator=why)


class LabelGame(InnerGame):
    comparator = "best classifier"

    def score(self, move: Move, label: Array, /) -> Score:
        return super().score(move, _signed(label))


def _signed(label: Array) -> Array:
    """Any other label would count against every classifier, so it marks the round as bad."""
    return jnp.where(abs(label) == 1, label, jnp.where(label == 0, -1, jnp.nan))
