"""The table of an experiment."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from olearn_jax.stats._bounds import bound_on, kind_of, shares_of_bound
from olearn_jax.stats._choosing import Choice, choose, warn_of
from olearn_jax.stats._runs import (
    Study,
    by_adversary,
    by_learner,
    by_run,
    flat,
    kinds_of,
    mean_of,
    rows_of,
    settings_of,
    variable,
)
from olearn_jax.stats._table import as_table, in_order


def summary(
    study: Study,
    *,
    best: str | Iterable[str] | None = None,
    holdout: float = 0.5,
    confidence: float = 0.95,
    baseline: str | None = None,
    of: str = "regret",
) -> pd.DataFrame:
    """Each learner's mean regret at its best setting, in a row for each learner and adversary.

    The setting is chosen on the first runs and reported on the others, so that a large grid gives
    no unfair advantage. If no learner has a choice, all runs are reported. A setting at which a
    run gave a NaN is not chosen, and a NaN among the reported runs makes their mean NaN. It warns
    if the best setting is at the edge of its grid.

    Args:
        study: The result of `ol.compare` or `ol.sweep`, or a selection from it. After
            `.sel(round=t)` the results are those of that checkpoint, and otherwise the final ones.
        best: The grids along which to choose; by default all of each learner's own. Any other
            grid, or one that changes the loss or the comparator's domain, gives a row for each of
            its values.
        holdout: The share of the runs to report on. With 0, all of them both choose and report.
        confidence: That of the intervals, which are not adjusted for their number.
        baseline: The learner from which differences are taken. By default it is the one that does
            best on the runs that choose. Only regrets of one kind are subtracted.
        of: The variable to minimise and report, such as "loss", "surrogate_regret" or
            "pseudo_regret".

    Returns:
        A data frame whose `to_latex()` is ready for a paper that uses booktabs. Its columns are
        the chosen settings; "regret" and the paired "difference", each with its "_low" and
        "_high"; the mean "bound" if it is valid in every run; the reported "runs"; the "masked"
        runs at all of the learner's settings; "at_edge"; and the "comparator". A bandit's
        "bound" is left out if it is about another variable. Its "bound_kind" is given, and as
        "share_of_bound" the mean, or the quantile, that it is about, over the bound.
    """
    parts = by_learner(study)
    has_bandits = any("bound_kind" in part.coords for part in parts.values())
    if baseline not in (None, *parts):
        raise ValueError(f"the baseline must be one of {list(parts)}, not {baseline!r}")
    chosen, tables = list[tuple[str, Choice]](), []
    for against in by_adversary(parts):
        choices, kinds = choose(against, best, holdout, of), kinds_of(list(against.values()), of)
        chosen += choices.items()
        tables += [
            _rows(*x, k, confidence, of, has_bandits)
            for x, k in zip(choices.items(), kinds, strict=True)
        ]
    rows = in_order(tables, list(parts))
    settings = list(dict.fromkeys(x for _, c in chosen for x in (*settings_of(c.study), *c.edges)))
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
    columns = [of, f"{of}_low", f"{of}_high", *paired_columns]
    columns += [
        x for x in ("bound", "bound_kind", "share_of_bound") if x in rows and "regret" in of
    ] + ["runs", "masked", "at_edge", "comparator"]
    warn_of(chosen, holdout)
    return as_table(rows, list(axes), settings, columns, confidence)


def _rows(
    name: str, choice: Choice, kind: str, confidence: float, of: str, has_bandits: bool
) -> pd.DataFrame:
    part, like = choice.study, choice.cost
    runs = by_run(variable(part, of)).transpose(*like.dims, "run")
    values = runs.values.reshape(like.size, -1)
    bound, suffix = runs * np.nan, "_curve" * of.endswith("_curve")
    if {"bound", "valid"} <= set(part):
        bound = by_run(bound_on(part, of, suffix))
    of_bandits = {}
    if has_bandits:
        of_bandits = {"bound_kind": kind_of(part), "share_of_bound": shares_of_bound(part, like)}
    return rows_of(name, part, like, choice.edges).assign(
        **mean_of(values, confidence).columns(of),
        bound=flat(bound.mean("run", skipna=False), like),
        **of_bandits,
        runs=values.shape[1],
        masked=flat(part["masked"], like),
        at_edge=flat(choice.at_edge, like),
        comparator=kind,
        _cost=like.values.ravel(),
        _runs=list(values),
        _labels=str(runs["run"].values.tolist()),
    )
