"""Losses that know their domain, their curvature and their substitution function."""

from olearn_jax.losses._base import Loss
from olearn_jax.losses._classification import Hinge, Logistic, ZeroOne
from olearn_jax.losses._custom import Custom
from olearn_jax.losses._probability import Brier, Entropic, Log
from olearn_jax.losses._regression import Absolute, Hellinger, Percentage, Pinball, Square
from olearn_jax.losses._weights import Dot, LogWealth, Mix

__all__ = [
    "Absolute",
    "Brier",
    "Custom",
    "Dot",
    "Entropic",
    "Hellinger",
    "Hinge",
    "Log",
    "LogWealth",
    "Logistic",
    "Loss",
    "Mix",
    "Percentage",
    "Pinball",
    "Square",
    "ZeroOne",
]
