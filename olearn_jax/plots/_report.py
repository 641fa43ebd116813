"""The report on a combination of forecasts."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from olearn_jax._forecasts.combine import Combined
from olearn_jax._forecasts.frames import shown
from olearn_jax._forecasts.quantiles import CombinedQuantiles
from olearn_jax._forecasts.scores import Accounts
from olearn_jax._forecasts.summary import Record
from olearn_jax.plots._lines import COLOURS, axes_or_new, draw_legend
from olearn_jax.plots._series import plot_label

_OWN = COLOURS[1]
_BANDS = (COLOURS[0], *COLOURS[2:6], "#F0E442", "#5D3A9B", "#8C613C")
_MOST_POINTS, _MOST_BARS, _FEW = 2000, 400, 30
_LONGEST_NAME = 32


def report(
    combined: Combined | CombinedQuantiles, *, axes: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    """The forecast beside the outcome, the weights over time, and the cumulative loss.

    The eight experts with the most weight are named, and the others share one band. A long table is
    drawn as the means of equal stretches of rows.

    Args:
        combined: A result of `ol.combine` or `ol.combine_long`. A continued run is drawn with the
            earlier rows that were saved. Several series are averaged; `combined[series]` is one.
            For a result of `ol.combine_quantiles` it draws the weights and the cumulative score.
        axes: Three axes to draw on, or two for quantiles.
    """
    if isinstance(combined, CombinedQuantiles):
        return _of_quantiles(combined, _new_axes(2) if axes is None else axes)
    record = Record(combined._run, combined._view)
    if not len(record.rows):
        raise ValueError("there are no forecasts to report on")
    axes = _new_axes(3) if axes is None else axes
    history = _History(record)
    count, name = len(history.weights), getattr(combined.outcomes, "name", None)
    name = _name(name) if isinstance(name, str) else "forecast"
    name = "probability of the outcome" if combined._view.classes is not None else name
    name += f", mean of {len(record.numbers):,} series" * (len(record.numbers) > 1)
    _draw_forecasts(axes_or_new(axes[0]), history, name)
    _draw_weights(axes_or_new(axes[1]), history.weights)
    _draw_losses(axes_or_new(axes[2]), history, record)
    along = "time" if record.run.described["layout"] == "long" else combined.weights.index.name
    return _finished(axes, count, history.label, "row" if along is None else along)


class _History:
    """The rows that a run still has, one for each point in time. Several series are averaged.

    For classes, `predictions` has the probability of the one that came about. `losses` has the
    totals so far of the combination, the mean and any best expert, or NaN without a score.
    """

    def __init__(self, record: Record) -> None:
        run, rows, best = record.run, record.rows, record.best_expert()
        firsts = points = np.arange(len(rows))
        if len(record.numbers) > 1 or run.described["layout"] == "long":
            _, firsts, points = np.unique(run.rows.time[rows], True, True)

        def mean_of(values: np.ndarray) -> np.ndarray:
            is_plain = firsts is points
            return values if is_plain else pd.DataFrame(values).groupby(points).mean().to_numpy()

        outcomes, predictions = run.rows.outcomes[rows], run.predictions[rows]
        if predictions.ndim == 2:
            chances = predictions[np.arange(len(rows)), np.nan_to_num(outcomes).astype(int)]
            outcomes, predictions = np.nan * outcomes, chances + 0 * outcomes

        totals = [*record.totals.baselines[:2, 0]]
        totals += [] if best is None else [record.totals.whole[best, 0]]
        losses, is_scored = np.zeros((len(firsts), len(totals))), np.zeros(len(firsts), bool)
        for loss, own in run.by_loss(rows):
            accounts = Accounts(loss, run.rows, run.predictions, own)
            found = accounts.of_baselines()[:, :2, 0]
            if best is not None:
                found = np.hstack([found, accounts.scores(accounts.advice[:, [best]])[..., 0]])
            at = points[np.searchsorted(rows, accounts.rows)]
            np.add.at(losses, at, found)
            is_scored[at] = True
        with np.errstate(invalid="ignore"):
            before = np.nan_to_num(totals - losses.sum(0))
        self.losses = np.where(is_scored[:, None], before + losses.cumsum(0), np.nan)
        self.outcomes, self.predictions = mean_of(np.column_stack([outcomes, predictions])).T
        weights = mean_of(run.weights[rows[:, None], record.places])
        self.weights = pd.DataFrame(weights, columns=record.experts)
        self.label = lambda point: run.labels(rows[firsts[[point]]])[0]


def _of_quantiles(combined: CombinedQuantiles, axes: Sequence[Axes]) -> Sequence[Axes]:
    """Of several targets, the weights are averaged and the scores added."""
    issued = combined.weights.index.names[-1]
    weights = combined.weights.groupby(level=issued).mean()
    _draw_weights(axes_or_new(axes[0]), weights)
    if len(combined._hub.versions):
        scores, ax = combined.summary(issued), axes_or_new(axes[1])
        totals = (scores["wis"] * scores["tasks"]).unstack().reindex(weights.index).cumsum()
        for name, colour in zip(totals, (COLOURS[1], COLOURS[7], COLOURS[0]), strict=True):
            _line(ax, np.arange(len(totals)), totals[name].to_numpy(), colour, name)
    axes[1].set_ylabel("cumulative weighted interval score")
    return _finished(axes, len(weights), lambda n: shown(weights.index[n], quotes=False), issued)


def _new_axes(count: int) -> Sequence[Axes]:
    from matplotlib import pyplot

    return pyplot.subplots(count, sharex=True, figsize=(11, 8), layout="constrained")[1]


def _finished(
    axes: Sequence[Axes], count: int, name_of: Callable[[int], str], along: object
) -> Sequence[Axes]:
    def label(point: float, _: int) -> str:
        return _name(name_of(round(point))) if 0 <= round(point) < count else ""

    for ax in axes:
        draw_legend(ax, beside=True)
        ax.set_xlim(-0.5, count - 0.5)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        ax.xaxis.set_major_formatter(FuncFormatter(label))
    axes[-1].set_xlabel(_name(along))
    return axes


def _draw_forecasts(ax: Axes, history: _History, name: str) -> None:
    both = np.column_stack([np.arange(len(history.weights)), history.outcomes, history.predictions])
    x, outcomes, predictions = _stretches(both, _MOST_POINTS).T
    if not np.isnan(outcomes).all():
        _line(ax, x, outcomes, "black", "outcome")
    _line(ax, x, predictions, _OWN, "combination")
    ax.set_ylabel(name)


def _draw_weights(ax: Axes, weights: pd.DataFrame) -> None:
    shares = _stretches(weights.to_numpy(), _MOST_BARS)
    edges = np.minimum(np.arange(len(shares) + 1) * _length(weights, _MOST_BARS), len(weights))
    heaviest = np.argsort(-shares.sum(0), kind="stable")
    named, others = heaviest[: len(_BANDS)], heaviest[len(_BANDS) :]
    bands = [
        (shares[:, k], _name(weights.columns[k]), colour)
        for k, colour in zip(named, _BANDS, strict=False)
    ]
    if len(others):
        label = f"{len(others)} others" if len(others) > 1 else _name(weights.columns[others[0]])
        bands.append((shares[:, others].sum(1), label, "0.82"))
    # From the top down, so that the bands are in the order of the legend.
    top = shares.sum(1)
    for share, label, colour in bands:
        ax.stairs(top, edges - 0.5, baseline=top - share, fill=True, color=colour, label=label)
        top = top - share
    ax.set(ylabel="weight", ylim=(0, 1))


def _draw_losses(ax: Axes, history: _History, record: Record) -> None:
    """An expert with gaps has no comparable total, so only one without can be the best."""
    curves = [("combination", _OWN), ("mean of the experts", COLOURS[7])]
    if record.totals.rows and (best := record.best_expert()) is not None:
        has_gaps = len(record.without_gaps) < len(record.experts)
        name = _name(record.experts[record.places == best][0])
        curves.append((f"best expert{' without gaps' * has_gaps}:\n{name}", COLOURS[0]))
    scored = np.flatnonzero(~np.isnan(history.losses[:, 0]))
    some = np.unique(np.linspace(0, len(scored) - 1, _MOST_POINTS).round().astype(int))
    some = scored[some[: len(scored)]]
    for losses, (label, colour) in zip(history.losses.T, curves, strict=False):
        _line(ax, some, losses[some], colour, label)
    ax.set_ylabel("cumulative loss")


def _line(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str, label: str) -> None:
    """With a dot for a value between two gaps, which no line reaches."""
    known = np.pad(~np.isnan(y), 1)
    dotted = (~known[:-2] & ~known[2:]) | (len(y) <= _FEW)
    ax.plot(x, y, ".-", markevery=dotted, color=colour, label=label, linewidth=1.2)


def _length(rows: np.ndarray | pd.DataFrame, most: int) -> int:
    return -(-len(rows) // most)


def _stretches(rows: np.ndarray, most: int) -> np.ndarray:
    stretch = np.arange(len(rows)) // _length(rows, most)
    return pd.DataFrame(rows, copy=False).groupby(stretch).mean().to_numpy()


def _name(name: object) -> str:
    """Cut in the middle, because models' names often differ only at the end."""
    text, half = " ".join(str(name).split()), _LONGEST_NAME // 2
    return plot_label(text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}")
