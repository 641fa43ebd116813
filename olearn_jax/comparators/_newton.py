"""The best point for a smooth convex loss."""

from typing import Any

import numpy as np

from olearn_jax.comparators._base import Solution
from olearn_jax.comparators._following import projected_step
from olearn_jax.comparators._hindsight import Hindsight, on_host, project, support
from olearn_jax.sets._base import ConvexSet, linear_constraint

_STEPS = 100
_HALVINGS = 50
_MOST_BOUNDS = 100  # With more, compiling the domain's own projection is quicker than SLSQP.
_RIDGE = 1e-13
_ROUNDING = 8 * np.finfo(float).eps
_projected_step = on_host(projected_step)


def newton(past: Hindsight, domain: Any, point: np.ndarray) -> Solution:
    """Newton's method, with each step's quadratic model minimised over the domain.

    The gap is Frank and Wolfe's, max_u g.(x - u), which convexity proves. Where the domain is
    unbounded and that is infinite, it is the squared Newton decrement, an estimate.
    """
    limits, losses = limits_of(domain, point.size), past.losses(point)
    for remaining in reversed(range(_STEPS)):
        gradient, hessian = past.derivatives(point)
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all() and hessian.any()):
            decrement = np.inf if gradient.any() else 0.0
            break
        if limits is None or (limits["bounds"] is not None and point.size > _MOST_BOUNDS):
            step = _projected_step(domain, point, gradient, hessian)
        else:
            step = _model_step(limits, point, gradient, hessian)
        decrement, noise = abs(gradient @ step), _ROUNDING * abs(losses).sum()
        for length in 0.5 ** np.arange(_HALVINGS):
            trial = project(domain, point + length * step)
            if (paid := past.losses(trial)).sum() <= losses.sum() + noise:
                break
        else:
            break
        if not remaining:
            break
        point, losses, gain = trial, paid, losses.sum() - paid.sum()
        if gain <= noise:
            gradient, _ = past.derivatives(point)
            break
    gap = gradient @ point + support(domain, -gradient)
    if not np.isfinite(gap):
        gap = np.inf if domain.is_bounded else decrement
    return Solution(losses.sum(), point, max(gap, 0.0))


def _model_step(
    limits: dict[str, Any], point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """SLSQP is given coordinates in which the Hessian is the identity, as it first assumes."""
    from scipy.optimize import minimize

    diagonal = abs(hessian.diagonal())
    units = np.sqrt(np.where(diagonal > 0, diagonal, diagonal.max() or 1.0))
    spectrum, axes = np.linalg.eigh(hessian / np.outer(units, units))
    basis = axes / np.sqrt(abs(spectrum) + _RIDGE * abs(spectrum).max()) / units[:, None]
    # SLSQP's tolerances are absolute, so the unconstrained step is given length 1.
    length = np.linalg.norm(gradient @ basis)
    if length == 0:
        return np.zeros_like(point)
    slope, basis = gradient @ basis / length, basis * length

    def moved(constraint: dict[str, Any]) -> dict[str, Any]:
        norms = np.linalg.norm(np.atleast_2d(constraint["jac"](point)) @ basis, axis=1)
        norms = np.where(norms > 0, norms, 1) if len(norms) > 1 else np.ones(1)
        return {
            "type": constraint["type"],
            "fun": lambda z: constraint["fun"](point + basis @ z) / norms,
            "jac": lambda z: constraint["jac"](point + basis @ z) @ basis / norms[:, None],
        }

    found = minimize(
        lambda z: (z @ (slope + z / 2), slope + z),
        np.zeros_like(point),
        jac=True,
        method="SLSQP",
        constraints=[moved(each) for each in all_constraints(limits)],
        options={"ftol": 1e-30, "maxiter": 30},
    )
    return basis @ np.nan_to_num(found.x)


def limits_of(domain: Any, size: int) -> dict[str, Any] | None:
    """None for a user's set that states no constraints, which is then known by its projection."""
    return None if type(domain).constraints is ConvexSet.constraints else domain.constraints(size)


def all_constraints(limits: dict[str, Any]) -> list[dict[str, Any]]:
    """A set's constraints, with its finite bounds as one more."""
    if limits["bounds"] is None:
        return limits["constraints"]
    low, high = np.array(limits["bounds"], float).T
    offsets = np.concatenate([-low, high])
    finite = np.isfinite(offsets)
    normals = np.vstack([-np.eye(low.size), np.eye(low.size)])[finite]
    sides = [linear_constraint("ineq", normals, offsets[finite])] if finite.any() else []
    return limits["constraints"] + sides
