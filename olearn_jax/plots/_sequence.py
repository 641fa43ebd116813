"""A sequence that a search found."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from olearn_jax._analysis.audit import WorstCase
from olearn_jax.plots._lines import COLOURS, axes_or_new


def sequence(found: WorstCase, *, axes: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """The table that `ol.audit` or `ol.worst_case` found, above the regret and the bound.

    Args:
        found: The result of either.
        axes: Two axes to draw on.
    """
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(2, sharex=True, height_ratios=(1, 2), layout="constrained")[1]
    above, below = axes[0], axes_or_new(axes[1])
    rounds, experts = found.losses.shape
    extent = 0.5, rounds + 0.5, experts + 0.5, 0.5
    of_losses = found.feedback == "losses"
    colours, least, label = ("Blues", 0, "loss") if of_losses else ("RdBu", -1, "gradient")
    cells = above.imshow(found.losses.T, colours, vmin=least, vmax=1, aspect="auto", extent=extent)
    cells.set_interpolation("nearest")
    above.figure.colorbar(cells, ax=above, label=label, ticks=np.linspace(least, 1, 3), aspect=8)
    above.set_ylabel("expert" if of_losses else "coordinate")
    t, marker = np.arange(1, rounds + 1), "o" if rounds < 30 else None
    below.plot(t, found.regret_curve, color=COLOURS[0], marker=marker, label="regret")
    below.plot(t, found.bound_curve, "--", color=COLOURS[1], marker=marker, label="bound")
    below.set(xlabel="round", ylabel="regret")
    below.legend(frameon=False)
    for axis in (above.yaxis, below.xaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes
