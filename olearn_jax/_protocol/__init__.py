"""The learner protocol. Read `learner.py` first, and then `rounds.py`, which plays one round.

The names here are those that most learners are written with.
"""

# ruff: noqa: F401
from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import NO_THEOREM, Bound, theorem
from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.module import PyTree, Scalar, field
from olearn_jax._core.score import Score, Sum
from olearn_jax._protocol.games import Game, Move
from olearn_jax._protocol.learner import Learner, State, against_movements
from olearn_jax.against import FIXED, Movement, Rival
