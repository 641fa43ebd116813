"""Which columns of a table hold forecasts, and which tell something else."""

import contextlib
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from olearn_jax._forecasts.frames import shown
from olearn_jax._forecasts.labels import ticks_of
from olearn_jax._forecasts.rows import Rows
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
_OUTCOME = re.compile(r"(.*[\W_])?(actuals?|obs|observed|true|truth|target|outcome|label)", re.I)
# Only a made-up expert is exact in every row, and it has a name such as these.
_MADE_UP = re.compile(r"[a-z]?\d*|.*(perfect|oracle|exact|best|good|right|expert|model).*", re.I)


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
    """The columns that have the name of a counter, such as h, and whole numbers that bear it out.

    The experts that an earlier run has `known` stay experts, however few rows this table has.
    """
    found, names = [], table.columns.get_level_values(-1).map(str)
    is_named = np.array([bool(_COUNTER.fullmatch(name)) for name in names], bool)
    for at in np.flatnonzero(is_named & ~names.isin(known)):
        if (column := table.iloc[:, at]).dtype.kind not in "iuf" or _has_fractions(column):
            continue
        counts, low = column.value_counts(), column.astype(float).min()
        is_run, is_even = counts.index.max() - low < len(counts), counts.max() <= 3 * counts.min()
        is_fold = issues is not None and column.groupby(issues.to_numpy()).nunique().max() == 1
        is_count = is_run and (low == 1 or (low == 0 and (is_even or is_fold)))
        is_count = is_count or (is_even and counts.min() > 1)
        others = table.loc[:, ~is_named].select_dtypes("number").astype(float).median(axis=1)
        if is_count or known or _NO_MODEL.fullmatch(names[at]) or _is_far(column, others):
            found.append(table.columns[at])
    return found


def require_forecasts(rows: Rows, experts: list[str], targets: list, sure: Collection[str]) -> None:
    """No expert may be the outcome, a flag or a counter. A `sure` one may look so."""

    def differs(own: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        return (abs(own - outcomes) > 1e-6 * abs(outcomes)).any(-1)

    advice, some = rows.advice, slice(None, None, len(rows.series) // 1000 + 1)
    # A distribution counts as its expected class.
    columns = (advice if advice.ndim == 2 else advice @ np.arange(advice.shape[2])).T
    sample = columns[:, some].copy()  # These rows clear most columns.
    varies = _varies(sample)
    for at in np.flatnonzero(~(varies & differs(sample, rows.outcomes[some]))):
        name, own = experts[at], columns[at]
        is_exact = not differs(own, rows.outcomes)
        exact = len(np.unique(own[~np.isnan(own + rows.outcomes)])) if is_exact else 0
        if exact and name.casefold() in {str(x).casefold() for x in targets}:
            raise ValueError(f"the column {name!r} is the outcome itself; leave it out")
        if exact >= (1 if _OUTCOME.fullmatch(name) else ROWS_OF_PROOF):
            fault = "" if _MADE_UP.fullmatch(name) else "equals the outcome in every row"
        else:
            fault = "" if varies[at] else _as_counter(name, own, rows)
        if fault and name not in sure:
            raise ValueError(
                f"the column {name!r} {fault}. Leave it out (--exclude), and for a horizon give "
                "issued=; if it is a model's, list the experts in experts="
            )


def _as_counter(name: str, column: np.ndarray, rows: Rows) -> str:
    """In words, how a column counts or flags its rows. It is "" if it may forecast them."""
    own = column[is_given := ~np.isnan(column)]
    values, counts = np.unique(own, return_counts=True)
    is_flag, is_even = [*values] == [0, 1], len(values) > 1 and counts.max() <= 3 * counts.min()
    if rows.advice.ndim > 2 or not (len(own) and (is_flag or is_even or may_name_label(name))):
        return ""
    truth = rows.outcomes[is_given]
    truth[np.isnan(truth)] = np.nanmedian(rows.advice[is_given & np.isnan(rows.outcomes)], 1)
    if 0 <= values[0] <= values[-1] <= 1 and np.mean((truth >= 0) & (truth <= 1)) > 2 / 3:
        return ""  # They are probabilities or shares.
    moves, gaps = (steps := np.diff(values.searchsorted(own)))[steps != 0], np.diff(values)
    is_whole, comes_back = not _has_fractions(values), len(moves) >= len(values)
    # A horizon or an hour takes its values in turn, again and again.
    in_turn = comes_back and max(np.mean((moves - x) % len(values) == 0) for x in (1, -1)) > 0.7
    in_turn = in_turn and (is_whole or np.allclose(gaps, gaps[0], 0.05))
    # Among whole numbers, a forecast may well rise by 1 in each row.
    is_serial = len(values) >= ROWS_OF_PROOF and _has_fractions(rows.advice[:ROWS_OF_PROOF])
    is_run = (gaps == 1).all() and (comes_back or is_serial)
    may_count = in_turn or (is_whole and (is_run or may_name_label(name)))
    is_blind = in_turn and len(values) > 2 and np.std(own - truth) > np.std(truth) > 0
    is_foreign = np.isin(truth, values).mean() < 0.1  # A forecast of counts takes their values.
    if is_blind or (is_foreign and (is_flag or (may_count and _is_far(own, truth)))):
        return "holds only 0 and 1" if is_flag else f"counts from {values[0]:g} to {values[-1]:g}"
    return ""


def _has_fractions(values: pd.Series | np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((np.floor(x := np.array(values, float)) < x).any())


def _varies(values: np.ndarray) -> np.ndarray:
    """Along the last axis, as most forecasts do and no horizon: in fractions that seldom repeat."""
    values = np.sort(values)
    distinct = 1 + (values[..., 1:] > values[..., :-1]).sum(-1)
    return (np.floor(values) < values).any(-1) & (2 * distinct > values.shape[-1])


def _is_far(own: pd.Series | np.ndarray, theirs: pd.Series | np.ndarray) -> bool:
    """Whether their levels differ by more than a factor of two."""
    own = own.astype(float)
    return abs((own - theirs).mean()) > min(abs(own).mean(), abs(theirs).mean())


def require_one_step(columns: list[pd.Index], kind: str, times: np.ndarray) -> None:
    """With no times of issue, no other column may tell that the rows were issued earlier."""
    for column in columns:
        name, values = str(column.name), column.dropna().unique()
        # Text under a name such as "origin" is likelier a place.
        is_words = values.dtype.kind == "O" and not holds_dates(values)
        is_named = re.fullmatch(_HORIZON if is_words else _OF_ISSUE.pattern, name, re.I)
        steps = [re.sub(r"\D", "", str(x)) if is_words else x for x in values[:2]]
        is_one_step = steps in ([], [0], [1], ["0"], ["1"])
        varies = column.dtype.kind == "f" and _varies(np.array(column, float))
        tells = bool(is_named) and not (is_one_step or varies)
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
