"""What an adversary tells the engine, and never the learner, about the law of its losses."""

from jax import Array

from olearn_jax._core.module import Record, Scalar, field


class Truth(Record):
    """It travels with each round.

    Attributes:
        means: The arms' mean losses in this round, if they are known.
        linear: For means that are linear in the features, the length of the coefficients and the
            subgaussian constant of the noise.
        is_iid: Whether the rounds are independent, and all have these means.
        is_binary: Whether every loss is 0 or 1.
        reacts: Whether the losses depend on the learner.
    """

    means: Array | None = None
    linear: tuple[Array, Scalar] | None = None
    is_iid: bool = field(default=False, static=True)
    is_binary: bool = field(default=False, static=True)
    reacts: bool = field(default=False, static=True)
