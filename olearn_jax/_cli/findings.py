"""A finished sweep as a file and as a printed table."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from olearn_jax._cli.terminal import print_table, say
from olearn_jax._core.assumptions import Assumption
from olearn_jax._sweep.results.dataset import TOTALS, Results
from olearn_jax._tables.writing import write_csv
from olearn_jax.comparators import Surrogate
from olearn_jax.stats._bounds import kind_of, shares_of_bound
from olearn_jax.stats._choosing import Choice, choose
from olearn_jax.stats._runs import (
    by_adversary,
    by_run,
    flat,
    kinds_of,
    mean_of,
    rows_of,
    settings_of,
)

# The share of the seeds that are reported, and have no part in choosing a learner's setting.
HOLDOUT = 0.5
_MOST_NOTES, _MOST_COLUMNS = 8, 8
_SHARE = "worst regret/bound"
_OPTIONAL = "bad_round", "pseudo_regret", "bound_kind", "bound_delta", "surrogate_regret"


class Findings:
    """`against` has, for each adversary and learner, the results on the axes of those two."""

    def __init__(self, results: Results) -> None:
        design, parts = results.design, results.by_learner()
        self.settings = list(dict.fromkeys(design.names))
        self.against = dict(zip(design.sides["adversary"], by_adversary(parts), strict=True))
        self.reasons = [x for part in parts.values() for x in part.attrs["reasons"].splitlines()]
        self.reasons = [x for x in self.reasons if not x.endswith(f": {Assumption.NO_NAN.failure}")]
        self.rounds = next(iter(parts.values())).attrs.get("rounds")
        self.is_surrogate = isinstance(results.comparator, Surrogate) and any(
            "surrogate_regret" in part for part in parts.values()
        )
        self.seeds = 1 if design.seeds is None else len(design.seeds)

    def write(self, path: Path) -> None:
        """A row for each run."""
        tables = []
        for adversary, parts in self.against.items():
            for learner, part in parts.items():
                names = [x for x in (*TOTALS, "comparator", *_OPTIONAL) if x in part]
                values = {name: flat(part[name], part["regret"]) for name in names}
                tables.append(
                    rows_of(learner, part, part["regret"]).assign(adversary=adversary, **values)
                )
        runs = pd.concat(tables, ignore_index=True)
        order = ["adversary", "learner", *self.settings, "seed", *TOTALS[:-1], "comparator"]
        write_csv(
            runs[[x for x in (*order, TOTALS[-1], *_OPTIONAL) if x in runs]], path, index=False
        )

    def print(self, lines: int) -> None:
        """In at most so many lines, or a dozen."""
        tables = []
        for adversary, parts in self.against.items():
            choices, kinds = choose(parts, None, HOLDOUT), kinds_of(list(parts.values()))
            pairs = zip(choices.items(), kinds, strict=True)
            own = pd.concat([_rows(adversary, *x).assign(against=kind) for x, kind in pairs])
            tables += [x for _, x in own.groupby("adversary", sort=False)]
        rows = pd.concat(tables, ignore_index=True)
        notes = self._notes(rows)
        room = max(lines - len(notes) - 2, 4)
        shown = _wide(rows, room) if len(rows) > room else None
        if shown is not None:
            marks = "A * marks a bound that is not valid, and a ! one that a run passed."
            notes.insert(1, marks if _marks(rows).any() else "Every bound is valid, and holds.")
        else:
            shown = _long(rows if len(rows) <= room else rows[: room - 1])
            if len(shown) < len(rows):
                notes.insert(0, f"{len(rows) - len(shown):,} more rows follow from results.csv.")
        print_table(list(shown.columns), shown.itertuples(index=False))
        for note in notes:
            say(note)

    def _notes(self, rows: pd.DataFrame) -> list[str]:
        kinds, seeds = rows["against"].unique(), rows["seeds"].max()
        notes = [
            (
                f"Regret is against the {kinds[0]}"
                if len(kinds) == 1
                else "The regrets are of unlike kinds"
            )
            + (f", after {self.rounds:,} rounds" if self.rounds else "")
            + (f", as a mean over {seeds} seeds." if seeds > 1 else ".")
        ]
        if self.is_surrogate:
            notes.append("It is the surrogate regret; leave out Surrogate for the true one.")
        if rows["setting"].any():
            is_fair = rows["is_held_out"][rows["setting"] != ""].any() and seeds < self.seeds
            how = f"on {self.seeds - seeds} other seeds" if is_fair else "in hindsight"
            notes.append(f"Each learner is at its best setting {how}; results.csv has all.")
        if rows["at_edge"].any():
            notes.append(
                "A setting marked (edge) is at an end of its grid, and a wider one may do better."
            )
        if masked := rows["masked"].sum():
            notes.append(
                f"{masked:,} runs gave a NaN and are masked, and their settings are passed over."
            )
        if not _are_sure(rows):
            notes.append(
                "A sure bound is on every run's regret, a likely one on a quantile, and an iid one "
                "on the mean pseudo-regret. A mean one is on the mean regret, which for an "
                "adversary that reacts is against the arm that is best in the mean."
            )
        reasons, room = (
            [f"Not valid for {line}." for line in self.reasons],
            _MOST_NOTES - len(notes),
        )
        if len(reasons) > room:
            reasons[room - 1 :] = [
                f"Some bounds are not valid for {len(reasons) - room + 1} more reasons."
            ]
        return notes + reasons


def _rows(adversary: str, learner: str, choice: Choice) -> pd.DataFrame:
    """At the learner's best setting, for each setting of the adversary."""
    part, like = choice.study, choice.cost
    places = rows_of(learner, part, like)
    settings = settings_of(part)

    def runs(values: xr.DataArray) -> np.ndarray:
        return (
            by_run(values.astype(float)).transpose(*like.dims, "run").values.reshape(like.size, -1)
        )

    def described(axes: list) -> list[str]:
        names = {x: x.removeprefix(f"{learner}.").removeprefix(f"{adversary}.") for x in axes}
        return [
            ", ".join(f"{names[x]}={row[x]:.3g}" for x in axes if pd.notna(row[x]))
            for row in places.to_dict("records")
        ]

    regret, bound, valid = (runs(part[name]) for name in ("regret", "bound", "valid"))
    mean, is_valid = mean_of(regret, 0.95), valid.all(1)
    has_gaps = "pseudo_regret" in part
    at_edge = flat(choice.at_edge, like)
    of_adversary = described([x for x in like.dims if "adversaries" in part[x].attrs])
    of_game = described([x for x in like.dims if "adversaries" not in part[x].attrs])
    return pd.DataFrame(
        {
            "adversary": [f"{adversary}, {x}" if x else adversary for x in of_adversary],
            "learner": [f"{learner}, {x}" if x else learner for x in of_game],
            "setting": [
                x + " (edge)" * int(edge)
                for x, edge in zip(described(settings), at_edge, strict=True)
            ],
            "regret": mean.value,
            "95% +-": mean.high - mean.value,
            "loss": runs(part["loss"]).mean(1),
            "pseudo-regret": runs(part["pseudo_regret"]).mean(1) if has_gaps else np.nan,
            "bound": np.where(is_valid, bound.mean(1), np.nan),
            _SHARE: shares_of_bound(part, like),
            "kind": kind_of(part),
            "valid": np.where(is_valid, "yes", "no"),
            "masked": flat(part["masked"], like),
            "at_edge": at_edge,
            "seeds": regret.shape[1],
            "is_held_out": choice.is_held_out,
        }
    )


def _long(rows: pd.DataFrame) -> pd.DataFrame:
    """Each run is compared with its own bound, which may be far from the mean bound."""
    empty = [x for x in ("setting", "masked") if not rows[x].any()]
    empty += (
        [x for x in ("95% +-", "pseudo-regret") if rows[x].isna().all()]
        + ["kind"] * _are_sure(rows)
        # Regrets against unlike comparators do not rank the learners, but their losses do.
        + ["against", "loss"] * (rows["against"].nunique() < 2)
    )
    for name in ("95% +-", _SHARE):
        rows = rows.assign(**{name: [float(f"{x:.3g}") for x in rows[name]]})
    shown = rows.drop(columns=[*empty, "at_edge", "seeds", "is_held_out"])
    return shown if "kind" in empty else shown.rename(columns={_SHARE: "share of bound"})


def _are_sure(rows: pd.DataFrame) -> bool:
    return bool(rows["kind"].isin(["sure", "none"]).all())


def _marks(rows: pd.DataFrame) -> pd.Series:
    is_passed = (rows[_SHARE] > 1.001) & (rows["kind"] == "sure")
    return pd.Series(np.select([rows["valid"] == "no", is_passed], ["*", "!"], ""), dtype=object)


def _wide(rows: pd.DataFrame, room: int) -> pd.DataFrame | None:
    """Mean regrets with their settings, by learner and adversary or the other way, if they fit."""
    lost = [f" ({count:,} masked)" * bool(count) for count in rows["masked"]]
    if rows["against"].nunique() > 1:
        rows = rows.assign(learner=rows["learner"] + " (vs. " + rows["against"] + ")")
    parts = zip(rows["regret"], _marks(rows), rows["setting"] + lost, strict=True)
    cells = rows.assign(cell=[f"{x:9.4g}{mark:1} {setting}".rstrip() for x, mark, setting in parts])
    for down, across in (("learner", "adversary"), ("adversary", "learner")):
        if rows[down].nunique() < room and rows[across].nunique() <= _MOST_COLUMNS:
            table = cells.pivot_table("cell", down, across, "first", sort=False)
            return table.rename(columns=lambda name: name.rjust(9)).reset_index()
    return None
