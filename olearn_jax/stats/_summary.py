"""The table of an experiment."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from olearn_jax._engine.records import is_own
from olearn_jax.stats._bounds import bound_on, has_bound, kind_of, shares_of_bound
from olearn_jax.stats._choosing import HOLDOUT, Choice, choose, warn_of
from olearn_jax.stats._parts import Study, by_adversary, by_learner, kinds_of, settings_of
from olearn_jax.stats._runs import flat, is_regret, mean_of, run_axis, runs_of, variable
from olearn_jax.stats._table import as_table, in_order, rows_of


def summary(
    study: Study,
    *,
    best: str | Iterable[str] | None = None,
    holdout: float = HOLDOUT,
    confidence: float = 0.95,
    baseline: str | None = None,
    of: str = "regret",
    higher_is_better: bool = False,
) -> pd.DataFrame:
    """Each learner's mean regret, or another variable, at its best setting against each adversary.

    The setting is chosen on the first runs and reported on the others, so that a large grid gives
    no unfair advantage. If no learner has a choice, all runs are reported. A setting at which a
    run gave a NaN is not chosen, and a NaN among the reported runs makes their mean NaN. It warns
    if the best setting is at the edge of its grid.

    Args:
        study: The result of `ol.compare` or `ol.sweep`, or a selection from it. After
            `.sel(round=t)` the results are those of that checkpoint, and otherwise the final ones.
        best: The grids along which to choose; by default all of each learner's own. Any other
            grid, or for a loss or a regret one that changes the loss or the comparator's domain,
            gives a row for each of its values.
        holdout: The share of the runs to report on. With 0, all of them both choose and report.
        confidence: That of the intervals, which are not adjusted for their number.
        baseline: The learner from which differences are taken. By default it is the one that does
            best on the runs that choose. Only regrets of one kind are subtracted.
        of: The variable to choose by and report, such as "loss", "surrogate_regret",
            "pseudo_regret", or a name in `record=`, which is read at the last checkpoint.
        higher_is_better: Whether to choose the greatest mean, as for an accuracy.

    Returns:
        A data frame that prints each interval as plus or minus, and whose `to_latex()` is ready for
        a paper that uses booktabs. Its columns are the chosen settings; "regret" and the paired
        "difference", each with its "_low" and "_high"; the mean "bound" if it is valid in every
        run; the reported "runs"; the "masked" runs at all of the learner's settings; "at_edge"; and
        the "comparator". A bandit's "bound" is left out if it is about another variable. Its
        "bound_kind" is given, and as "share_of_bound" the mean, or the quantile, that it is about,
        over the bound.
    """
    parts = by_learner(study)
    if baseline not in (None, *parts):
        raise ValueError(f"the baseline must be one of {list(parts)}, not {baseline!r}")
    chosen, tables = list[tuple[str, Choice]](), []
    for against in by_adversary(parts).values():
        choices = choose(against, best, holdout, of, higher_is_better)
        chosen += choices.items()
        tables.append(with_intervals(chosen_rows(choices, of), of, confidence))
    rows = in_order(tables, list(parts))
    settings = list(
        dict.fromkeys(x for _, c in chosen for x in (*settings_of(c.study, of), *c.edges))
    )
    axes = dict.fromkeys(["adversary"] * ("adversary" in rows))
    axes |= {str(x): None for _, c in chosen for x in c.cost.dims if x not in settings}

    differences = np.full((len(rows), 3), np.nan)
    alike = [*axes, "_labels", "comparator"]
    for _, group in rows.groupby(alike, dropna=False):
        candidates = group if baseline is None else group[group["learner"] == baseline]
        if len(candidates):
            with np.errstate(invalid="ignore"):
                paired = np.stack(group["_runs"]) - group["_runs"][candidates["_cost"].idxmin()]
            differences[group.index] = np.transpose(mean_of(paired, confidence))
    rows[paired_columns := ["difference", "difference_low", "difference_high"]] = differences
    has_bandits = any("bound_kind" in part.coords for part in parts.values())
    bounds = ["bound", *["bound_kind", "share_of_bound"] * has_bandits]
    bounds *= any(has_bound(part, of) for part in parts.values())
    columns = [of, f"{of}_low", f"{of}_high", *paired_columns, *(x for x in bounds if x in rows)]
    columns += ["runs", "masked", "at_edge", *["comparator"] * (not is_own(of))]
    warn_of(chosen, holdout)
    return as_table(rows, list(axes), settings, columns, confidence)


def with_intervals(rows: pd.DataFrame, of: str, confidence: float) -> pd.DataFrame:
    _, low, high = np.transpose([mean_of(runs, confidence) for runs in rows["_runs"]])
    return rows.assign(**{f"{of}_low": low, f"{of}_high": high})


def chosen_rows(choices: dict[str, Choice], of: str) -> pd.DataFrame:
    """For one adversary, a row for each learner and each point of the axes that were not chosen."""
    tables, kinds = [], kinds_of([x.study for x in choices.values()], of)
    for (name, choice), kind in zip(choices.items(), kinds, strict=True):
        part, like = choice.study, choice.cost
        rows = rows_of(name, part, like, [*settings_of(part, of), *choice.edges])
        values = runs_of(variable(part, of), like)
        has_regrets = is_regret(of) and {"regret", "bound", "valid"} <= set(part)
        if has_regrets and {*like.dims} <= {*part["regret"].dims}:
            shares = shares_of_bound(part, like)
            rows["share_of_bound"] = np.where(np.isnan(values).all(1), np.nan, shares)
        bound = values * np.nan
        if {"bound", "valid"} <= set(part):
            bound = runs_of(bound_on(part, of, "_curve" * of.endswith("_curve")), like)
        axis = run_axis(variable(part, of))
        with np.errstate(invalid="ignore", over="ignore"):
            rows[of] = values.mean(1)
        rows |= {
            "bound": bound.mean(1),
            "bound_kind": kind_of(part),
            "runs": values.shape[1],
            "masked": flat(part.variables["masked"], like),
            "at_edge": flat(choice.at_edge, like),
            "comparator": kind,
            "_cost": like.values.ravel(),
            "_runs": list(values),
            "_labels": str(part[axis].values.tolist() if axis else [0]),
        }
        tables.append(pd.DataFrame(rows))
    return pd.concat(tables, ignore_index=True)
