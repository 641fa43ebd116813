"""Convex sets, with membership, projections, linear maximisation and diameter."""

from olearn_jax.sets._ball import Ball
from olearn_jax.sets._base import ConvexSet
from olearn_jax.sets._box import Box
from olearn_jax.sets._cone import Cone
from olearn_jax.sets._half_space import HalfSpace
from olearn_jax.sets._polyhedron import Polyhedron
from olearn_jax.sets._reals import Reals
from olearn_jax.sets._simplex import Simplex
from olearn_jax.sets._subspace import Subspace

__all__ = [
    "Ball",
    "Box",
    "Cone",
    "ConvexSet",
    "HalfSpace",
    "Polyhedron",
    "Reals",
    "Simplex",
    "Subspace",
]
