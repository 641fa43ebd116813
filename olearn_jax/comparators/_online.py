"""Comparators that are computed as the game goes, in memory that does not grow with its rounds."""

from typing import ClassVar, NoReturn

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.module import Record, field, select
from olearn_jax._core.score import Sum
from olearn_jax.against import Interval, Rank, Rival, Swap
from olearn_jax.comparators._base import Comparator
from olearn_jax.comparators._on_host import on_host


class Tracker(Record):
    """What such a comparator keeps. It reads each round's regrets r_k against the experts."""

    def after(self, t: Array, regrets: Array, weights: Array) -> "Tracker":
        return self

    def best(self, expert_regret: Array) -> tuple[Array, Array]:
        """The regret, and the point that attains it."""
        raise NotImplementedError

    @property
    def rival(self) -> Rival:
        raise NotImplementedError


class Online(Comparator):
    """It needs no solver, so it works under `jit`, with `start=`, and with sleeping experts.

    Under `GradientTrick` only the surrogate is tracked online. For the true regret, the game is
    played again.
    """

    mixes = False
    _NEEDS_WEIGHTS: ClassVar = False

    def _tracker(self, zeros: Array) -> Tracker:
        """Before round 1, given a zero for each expert."""
        raise NotImplementedError

    def _name_for(self, own: str) -> str:
        return self.name.replace("expert", "member") if "member" in own else self.name

    @on_host
    def _along(self, regrets: Array) -> tuple[Array, Array]:
        """From every round's regrets against the experts: the regret so far, and the last point."""

        def step(before: Tracker, row: tuple) -> tuple[Tracker, tuple[Array, Array]]:
            t, own, totals = row
            after = before.after(t, own, jnp.zeros_like(own))
            return after, after.best(totals)

        rows = jnp.arange(len(regrets)), regrets, regrets.cumsum(0)
        values, points = lax.scan(step, self._tracker(jnp.zeros_like(regrets[0])), rows)[1]
        return values, points[-1]

    def solve(self, *_: object) -> NoReturn:  # type: ignore[override]
        raise TypeError(
            f"{type(self).__name__} depends on what the learner plays; give it to ol.run"
        )


class Surrogate(Comparator):
    """Solves nothing: `regret` and `expert_regret` are those that are summed during the game.

    Under `GradientTrick` they are the regrets of the losses' tangents or, for a learner that
    assumes curvature, of quadratics. The learner's theorem is about those. They need no memory of
    the rounds, so they work under `jit`, with `start=` and in a game of any length. For a learner
    whose online regret is the true one, such as `Hedge`, it changes nothing.

    Args:
        comparator: `WorstInterval()`, `RankedExpert(j)` or `BestSwap()`, in place of the best
            fixed mixture or point.
    """

    comparator: Online | None = None

    name = "surrogate"

    def check(self) -> None:
        if not isinstance(self.comparator, Online | None):
            raise TypeError(
                "Surrogate takes WorstInterval(), RankedExpert(j), BestSwap() or nothing, "
                f"not {self.comparator!r}"
            )


class WorstInterval(Online):
    """The most regret on any interval of rounds, against the best expert on that interval.

    The solution's `point` is the interval's first and last round, counted from 1, and the expert's
    index. `StronglyAdaptive` and `FixedShare` report their bounds for that interval.
    """

    name = "best expert on the worst interval"

    def _tracker(self, zeros: Array) -> Tracker:
        worst = jnp.full((), -jnp.inf, zeros.dtype), jnp.array([1, 0, 0], jnp.int32)
        return _Intervals(Sum(zeros, zeros), jnp.zeros(zeros.size, jnp.int32), worst)


class _Intervals(Tracker):
    """Kadane's scan: for each expert, the worst interval that ends now, and the worst of all."""

    sums: Sum
    firsts: Array
    worst: tuple[Array, Array]

    def after(self, t: Array, regrets: Array, weights: Array) -> Tracker:
        goes_on, round = self.sums.value > 0, jnp.asarray(t + 1, jnp.int32)
        sums = select(goes_on, self.sums, Sum.zeros_like(regrets)).add(regrets)
        firsts = jnp.where(goes_on, self.firsts, round)
        most, expert = sums.value.max(), sums.value.argmax().astype(jnp.int32)
        first = jnp.where(jnp.arange(firsts.size) == expert, firsts, 0).max()
        found = most, jnp.stack([first, round, expert])
        return _Intervals(sums, firsts, select(most > self.worst[0], found, self.worst))

    def best(self, expert_regret: Array) -> tuple[Array, Array]:
        return jnp.where(self.worst[1][1] == 0, 0, self.worst[0]), self.worst[1]

    @property
    def rival(self) -> Rival:
        return Interval(self.worst[1][0], self.worst[1][1])


class RankedExpert(Online):
    """The expert with the `rank`-th least total loss, which gives the quantile regret.

    The solution's `point` is its index. `Hedge`, `Squint` and `AdaNormalHedge` then report bounds
    with ln(K / rank) in place of ln K.
    """

    rank: int = field(within="[1, inf)", static=True)

    @property
    def name(self) -> str:
        return f"expert of rank {self.rank}"

    def _tracker(self, zeros: Array) -> Tracker:
        if self.rank > zeros.size:
            raise ValueError(f"there is no expert of rank {self.rank} among {zeros.size}")
        return _Rank(self.rank)


class _Rank(Tracker):
    rank: int = field(static=True)

    def best(self, expert_regret: Array) -> tuple[Array, Array]:
        expert = jnp.argsort(-expert_regret, stable=True)[self.rank - 1]
        return expert_regret[expert], expert

    @property
    def rival(self) -> Rival:
        return Rank(self.rank)


class BestSwap(Online):
    """The learner's own play, with each expert j replaced by the best other in hindsight.

    This gives the swap regret, sum_j max_k sum_t p_j (l_j - l_k), in O(K^2) memory. The solution's
    `point` has the replacement for each expert. `SwapRegret` has a bound against it.
    """

    name = "best swap"
    _NEEDS_WEIGHTS = True

    def _tracker(self, zeros: Array) -> Tracker:
        return _Swaps(Sum.zeros_like(jnp.outer(zeros, zeros)))


class _Swaps(Tracker):
    gains: Sum

    rival = Swap()

    def after(self, t: Array, regrets: Array, weights: Array) -> Tracker:
        is_nothing = (weights == 0)[:, None] | (regrets == regrets[:, None])
        gains = jnp.where(is_nothing, 0, weights[:, None] * (regrets - regrets[:, None]))
        return _Swaps(self.gains.add(gains))

    def best(self, expert_regret: Array) -> tuple[Array, Array]:
        return self.gains.value.max(1).sum(), self.gains.value.argmax(1)
