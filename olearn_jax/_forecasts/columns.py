"""Which columns of a table hold forecasts, and which tell something else."""

import contextlib
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from olearn_jax._forecasts.frames import shown
from olearn_jax._forecasts.labels import ticks_of
from olearn_jax._tables.dates import holds_dates
from olearn_jax._tables.sample import ROWS_OF_PROOF, may_name_label

# What Nixtla's packages put after a model's name.
_QUANTILE = re.compile(r"(.+?)(?:(-q-)|[-_]ql|_q(?=.+_d))(\d*\.?\d+)(?:_d[\d.]+)?")
_INTERVAL_END = re.compile(r"(.+)-(?:lo|hi)-[\d.]+", re.IGNORECASE)
_PARAMETER = re.compile(
    r"(.+?)-(?:loc|scale|df|logits|log_mu|total_count|beta_[lr]|(?:spline|quantile)_\w+_\d+"
    r"|(?:mu|std|lambda|weight|probs|total_count)-\d+)"
)
_BAND = re.compile(r"(.+)_(?:lower|upper)")  # As in Prophet's yhat_lower.
_HORIZON = r"f?h|(.+[_ ])?(horizon\w*|lead(time)?|steps?|\w*ahead)([_ ].+)?"
_CUTOFF = r"(\w+_)?(cutoff|origin|issued?)(_\w+)?"
_OF_ISSUE = re.compile(f"{_HORIZON}|{_CUTOFF}|fold|window", re.I)
_NO_MODEL = re.compile(rf"{_CUTOFF}|index|level_\d|Unnamed: \d+", re.I)
_COUNTER = re.compile(f"{_OF_ISSUE.pattern}|{_NO_MODEL.pattern}", re.I)


def describes_model(name: str, names: Collection[str]) -> bool:
    """Whether it is a quantile, an interval's end or a parameter of another column's forecast."""
    found = (x.fullmatch(name) for x in (_QUANTILE, _INTERVAL_END, _PARAMETER, _BAND))
    return any(x and (x[1] in names or f"{x[1]}-median" in names) for x in found)


def is_point_forecast(name: str, names: Collection[str], tau: float) -> bool:
    """A quantile is one at the level `tau` that the loss aims at, unless it is a second median."""
    if quantile := _QUANTILE.fullmatch(name):
        level = float(quantile[3]) / (100 if quantile[2] else 1)
        return abs(level - tau) < 1e-6 and not (level == 0.5 and describes_model(name, names))
    return not (_INTERVAL_END.fullmatch(name) or describes_model(name, names))


def counters(table: pd.DataFrame, known: Collection[str], issues: pd.Series | None = None) -> list:
    """The columns of whole numbers that count, such as horizons. A name alone does not make one.

    The experts that an earlier run has `known` stay experts, however few rows this table has.
    """
    found, names = [], table.columns.get_level_values(-1).map(str)
    is_named = np.array([bool(_COUNTER.fullmatch(name)) for name in names], bool)
    for at, (name, column) in enumerate(table.items()):
        may_count = column.dtype.kind in ("iuf" if is_named[at] else "iu")
        if not may_count or names[at] in known or _has_fractions(column):
            continue
        counts, others = column.value_counts(), ~is_named & (np.arange(len(names)) != at)
        low, high = counts.index.min(), counts.index.max()
        is_run, is_even = high - low < len(counts), counts.max() <= 3 * counts.min()
        is_cycle = is_even and counts.min() > 1
        if is_named[at]:
            is_fold = issues is not None and column.groupby(issues.to_numpy()).nunique().max() == 1
            is_count = is_cycle or (is_run and (low == 1 or (low == 0 and (is_even or is_fold))))
            if is_count or known or _NO_MODEL.fullmatch(names[at]) or _is_far(table, at, others):
                found.append(name)
            continue
        # Among whole numbers, a forecast may well rise by 1 in each row.
        is_serial = is_run and len(counts) == len(table) >= ROWS_OF_PROOF
        is_serial = is_serial and any(_has_fractions(x) for _, x in table.items())
        is_count = (is_cycle and is_run and high > low) or is_serial or may_name_label(names[at])
        if is_count and high > 1 and _is_far(table, at, others):
            raise ValueError(
                f"the column {shown(name)} counts from {low} to {high}, unlike the forecasts. Move "
                "it to the times or leave it out, and for a horizon give issued=; if it is a "
                "model's, convert it with astype(float)"
            )
    return found


def _has_fractions(column: pd.Series | pd.Index) -> bool:
    return column.dtype.kind == "f" and (column.to_numpy(float, na_value=np.nan) % 1 > 0).any()


def _is_far(table: pd.DataFrame, at: int, others: np.ndarray) -> bool:
    """Whether a column is off from the others' median by more than a factor of two."""
    own = table.iloc[:, at].astype(float)
    theirs = table.loc[:, others].select_dtypes("number").astype(float).median(axis=1)
    return (own - theirs).abs().mean() > min(own.abs().mean(), theirs.abs().mean())


def require_one_step(columns: list[pd.Index], kind: str, times: np.ndarray) -> None:
    """With no times of issue, no other column may tell that the rows were issued earlier."""
    for column in columns:
        name, values = str(column.name), column.dropna().unique()
        # Text under a name such as "origin" is likelier a place.
        is_words = values.dtype.kind == "O" and not holds_dates(values)
        is_named = re.fullmatch(_HORIZON if is_words else _OF_ISSUE.pattern, name, re.I)
        steps = [re.sub(r"\D", "", str(x)) if is_words else x for x in values[:2]]
        is_one_step = steps in ([], [0], [1], ["0"], ["1"])
        tells = bool(is_named) and not (is_one_step or _has_fractions(column))
        if values.dtype.kind in "OM" and len(values):
            with contextlib.suppress(ValueError):
                other, ticks = ticks_of(name, column.dropna())
                leads = times[column.notna()] - ticks
                is_alike = other.split()[0] == kind.split()[0]  # With a time zone or without.
                tells |= is_alike and leads.min() >= 0 and leads.max() > 0
        if tells or (values.dtype.kind == "m" and kind != "durations"):
            raise ValueError(
                f"the column {shown(name)} suggests that rows were issued before earlier outcomes "
                "were known. Name a column of the last time known at each row's issue in issued= "
                "(--issued), or drop this one if every row is one step ahead"
            )
