"""What the reductions around a learner on a convex set share."""

from olearn_jax._learners.reductions.base import Reduction


class OnPoints(Reduction):
    """A reduction whose proof needs the inner learner's regret under the linear loss."""

    def check(self) -> None:
        super().check()
        self._require_feedback("gradient")
        if self.learner.game.curvature is not None or not self.learner.game.pays_dot_or_mix:
            raise TypeError(
                f"{type(self).__name__} needs a learner for linear losses, and "
                f"{type(self.learner).__name__} assumes a curvature or plays a game of its own"
            )
