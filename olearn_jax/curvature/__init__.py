"""Convexity, exp-concavity and mixability of any function `fn(action, outcome)`, by autodiff.

Each check searches a domain for its worst point, in float64 whatever JAX's setting, and returns
that point. A search can miss it, so **a constant may be too large, and a property that seems
to hold may not.**

All but `set_convexity` take the same arguments:

- `fn` maps one action and one outcome to a number, and is written with `jax.numpy`.
- `actions` is a bounded convex set, such as `Box(-1, 1)`, `Simplex()` or `Ball(1.0)`.
- `outcomes` is such a set too, or an array with one outcome in each row.
- `size` is the length of an action, where the set does not say. On the simplex it defaults to the
  length of an outcome, or to n for the classes 0, ..., n - 1. A `Box` of two numbers without a
  size holds numbers.
"""

from olearn_jax.curvature._constants import Estimate, exp_concavity, mixability
from olearn_jax.curvature._convexity import Verdict, convexity, jensen, set_convexity, subgradient

__all__ = [
    "Estimate",
    "Verdict",
    "convexity",
    "exp_concavity",
    "jensen",
    "mixability",
    "set_convexity",
    "subgradient",
]
