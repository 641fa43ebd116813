"""Follow the Leader."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import normalise, product
from olearn_jax._learners.experts.cumulative import CumulativeState, add_losses
from olearn_jax._learners.experts.tally import admitted
from olearn_jax._protocol import EMPTY, Bound, Context, Learner, theorem


class FollowTheLeader(Learner[CumulativeState]):
    """Equal weights on the experts with the least loss so far.

    For finite losses, R <= S C, with S the widest span of any round and C the number of rounds
    after which some leader no longer leads. That is constant on easy data, and linear in T on
    `adversaries.Alternating`.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.FollowTheLeader()
        >>> adversary = ol.adversaries.Alternating()
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 250, bound 500

    References:
        - De Rooij, van Erven, Grunwald and Koolen (2014). Follow the Leader If You Can, Hedge If
          You Must. <https://arxiv.org/abs/1301.0534>
    """

    ignores_shifts = takes_late_outcomes = sums_to_one = True

    def init(self, size: int, key: Array | None = None) -> CumulativeState:
        return CumulativeState.start(size, "changes")

    def predict(self, state: CumulativeState, context: Context = EMPTY) -> Array:
        return normalise(_leads(state.behind).astype(state.behind.dtype))

    def update(
        self, state: CumulativeState, losses: Array, /, context: Context = EMPTY
    ) -> CumulativeState:
        after, _ = add_losses(state, losses)
        change = (_leads(state.behind) & ~_leads(after.behind)).any().astype(after.behind.dtype)
        return after._replace(proof=state.proof.add(losses, context, changes=change))

    def bound(self, state: CumulativeState) -> Bound:
        seen = state.proof
        return theorem(product(seen.widest_span, seen.total("changes")), seen.were_finite)

    def admit(self, state: CumulativeState, count: int) -> CumulativeState:
        return admitted(state, behind=jnp.pad(state.behind, (0, count)))


def _leads(behind: Array) -> Array:
    return behind == behind.min()
