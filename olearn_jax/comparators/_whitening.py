"""Coordinates in which nearly collinear features, such as a constant and a date, are orthogonal.

A Hessian squares their condition number, and would lose the direction in which they differ.
"""

import numpy as np

from olearn_jax._core.context import Context, inputs
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._hindsight import Hindsight

_WORST_CONDITION = 1e7  # Of the Gram matrix, once each feature has length 1.


def whitened(past: Hindsight) -> tuple[Hindsight, np.ndarray] | None:
    """The game in other coordinates z and the basis B of its points B z, if it needs those."""
    if (given := inputs(past.context)) is None or type(past.game) is not Game:
        return None
    values = np.moveaxis(np.asarray(given), 1, -1)
    rows = values.reshape(-1, values.shape[-1])
    gram = rows.T @ rows
    if not (np.isfinite(gram).all() and gram.any()):
        return None
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    spectrum = np.linalg.eigvalsh(gram / np.outer(lengths, lengths))
    if spectrum[0] * _WORST_CONDITION > spectrum[-1]:
        return None
    _, sizes, axes = np.linalg.svd(rows / lengths, full_matrices=False)
    is_real = sizes > sizes[0] * np.finfo(float).eps * 16 * len(gram)
    basis = (axes[is_real] / lengths).T / sizes[is_real] * len(rows) ** 0.5
    context = Context(features=np.moveaxis(values @ basis, -1, 1))
    return Hindsight(Game(past.game.loss), past.outcomes, context), basis
