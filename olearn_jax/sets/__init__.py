"""Convex sets, with membership, projections, linear maximisation and diameter."""

from olearn_jax.sets._ball import Ball
from olearn_jax.sets._base import ConvexSet
from olearn_jax.sets._box import Box, Reals
from olearn_jax.sets._polyhedron import HalfSpace, Polyhedron
from olearn_jax.sets._simplex import Simplex
from olearn_jax.sets._spans import Cone, Subspace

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
