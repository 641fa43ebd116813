"""A function with its domain: its values and derivatives at batches of points."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from olearn_jax._core.ranges import require_count
from olearn_jax.curvature._regions import in_float64, region
from olearn_jax.sets import ConvexSet, Simplex

Function: TypeAlias = Callable[[jax.Array, jax.Array], jax.typing.ArrayLike]
Outcomes: TypeAlias = ConvexSet | ArrayLike

# Derivatives may be infinite on the boundary, so actions keep this share of the width from it.
MARGIN = 1e-6
# Relative sizes below which a number is put down to rounding: beside a typical change of the
# function, and beside the numbers that it was computed from.
NEGLIGIBLE, ROUNDING = 1e-9, 1e-12
# The entries of all the Hessians of one batch, which takes at least 32 actions.
MOST_ENTRIES = 2**23


class Local(NamedTuple):
    """A function near some points. The first two axes are the action and the outcome."""

    value: np.ndarray
    gradient: np.ndarray
    # These two are along the directions of the set of actions.
    slope: np.ndarray
    hessian: np.ndarray
    # How far rounding may have moved an eigenvalue of the Hessian.
    noise: np.ndarray


class Problem:
    def __init__(
        self, fn: Function, actions: ConvexSet, outcomes: Outcomes, size: int | None
    ) -> None:
        size = None if size is None else require_count("size", size)
        self.listed = None if isinstance(outcomes, ConvexSet) else _listed(outcomes)
        if size is None and isinstance(actions, Simplex):
            size = _classes(outcomes)
        self.action_region = region("actions", actions, size)
        self.directions = self.action_region.directions
        if not self.directions.size:
            raise ValueError(f"actions must hold more than one point, and {actions!r} does not")

        # How many coordinates of the cube pick an action, and how many an outcome.
        self.action_size, self.outcome_size = self.action_region.size, 0
        if isinstance(outcomes, ConvexSet):
            size = self.action_size if isinstance(outcomes, Simplex) else None
            self.outcome_region = region("outcomes", outcomes, size)
            self.outcome_size = self.outcome_region.size

        entries = self.action_size**2 * (1 if self.listed is None else len(self.listed))
        if 32 * entries > MOST_ENTRIES:
            raise ValueError(
                f"the number of outcomes times the square of an action's length is {entries}, "
                f"and at most {MOST_ENTRIES // 32} can be searched"
            )
        self.batch = int(np.clip(2**10 // entries, 1, 16)) * 32
        self._derivatives = _derivatives(fn)
        self._probe()

    def actions(self, z: np.ndarray) -> np.ndarray:
        return self.action_region.points(z[:, : self.action_size].clip(MARGIN, 1 - MARGIN))

    def outcomes(self, z: np.ndarray) -> np.ndarray:
        """For each point, all the listed outcomes, or the one that its last coordinates pick."""
        if self.listed is not None:
            return np.broadcast_to(self.listed, (len(z), *self.listed.shape))
        return self.outcome_region.points(z[:, -self.outcome_size :])[:, None]

    def at(self, actions: np.ndarray, outcomes: np.ndarray) -> Local:
        value, gradient, hessian = self._evaluate(actions, outcomes)
        gradient = gradient.reshape(*value.shape, -1)
        hessian = hessian.reshape(*gradient.shape, -1)
        widths = np.linalg.norm(self.directions, axis=1)
        with np.errstate(all="ignore"):
            largest = abs(hessian * np.outer(widths, widths)).max((2, 3))
            hessian = self.directions.T @ hessian @ self.directions
            slope = gradient @ self.directions
        return Local(value, gradient, slope, hessian, NEGLIGIBLE * self.scale + ROUNDING * largest)

    def require_derivatives(self) -> None:
        if self._undifferentiable is not None:
            action, outcome = self._undifferentiable
            raise ValueError(
                f"the function's derivatives are NaN at action {action} and outcome {outcome}. "
                "A NaN in the branch that jnp.where discards still reaches them"
            )

    def _probe(self) -> None:
        """Find `scale`, a typical change of the function across the set of actions."""
        z = np.random.default_rng(1).random((self.batch, self.action_size + self.outcome_size))
        actions, outcomes = self.actions(z), self.outcomes(z)
        self.scale = 1.0
        local = self.at(actions, outcomes)
        slopes = np.linalg.norm(local.slope, axis=2)
        if (usable := np.isfinite(slopes) & (slopes > 0)).any():
            self.scale = float(np.median(slopes[usable]))
        bad = np.argwhere(np.isfinite(local.value) & np.isnan(slopes + local.noise))
        self._undifferentiable = (actions[bad[0, 0]], outcomes[*bad[0]]) if len(bad) else None

    def _evaluate(self, actions: np.ndarray, outcomes: np.ndarray) -> list[np.ndarray]:
        parts = self._derivatives(actions, outcomes)
        failed = np.isnan(parts[0]) | np.isnan(parts[2]).reshape(*parts[0].shape, -1).any(2)
        if failed.any():
            # Autodiff gives NaN for the likes of sqrt(a x) at x = 0, but not just beside it.
            centre = self.outcomes(np.full((1, self.outcome_size), 0.5)).mean((0, 1))
            beside = np.where(outcomes == 0, 1e-60 * centre, np.nextafter(outcomes, centre))
            for part, retried in zip(parts, self._derivatives(actions, beside), strict=True):
                part[failed] = retried[failed]
        if len(bad := np.argwhere(np.isnan(parts[0]))):
            action, outcome = actions[bad[0, 0]], outcomes[*bad[0]]
            raise ValueError(f"the function is NaN at action {action} and outcome {outcome}")
        return parts


def _derivatives(fn: Function) -> Callable[[np.ndarray, np.ndarray], list[np.ndarray]]:
    def value(action: jax.Array, outcome: jax.Array) -> jax.Array:
        result = jnp.asarray(fn(action, outcome), float)
        if result.ndim:
            raise ValueError(f"the function must return one number, not shape {result.shape}")
        return result

    def gradient(*point: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        both = jax.value_and_grad(value)(*point)
        return both[1], both

    def all_orders(*point: jax.Array) -> list[jax.Array]:
        hessian, lower_orders = jax.jacfwd(gradient, has_aux=True)(*point)
        return [*lower_orders, hessian]

    return in_float64(jax.vmap(jax.vmap(all_orders, (None, 0))))


def _listed(outcomes: ArrayLike) -> np.ndarray:
    """Whole numbers stay whole, so that a function may index with them."""
    listed = np.asarray(outcomes)
    if listed.dtype.kind not in "biuf" or not listed.ndim or not listed.size:
        raise ValueError(f"outcomes must be a convex set or an array of numbers, not {outcomes!r}")
    return listed.astype(float if listed.dtype.kind == "f" else int)


def _classes(outcomes: Outcomes) -> int | None:
    if isinstance(outcomes, ConvexSet):
        return outcomes._size()
    outcomes = np.asarray(outcomes)
    if outcomes.ndim == 2:
        return outcomes.shape[1]
    return len(outcomes) if np.array_equal(outcomes, np.arange(len(outcomes))) else None
