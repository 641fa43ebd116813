"""A finished sweep as a file and as a printed table."""

from pathlib import Path

import numpy as np
import pandas as pd

from olearn_jax._cli.terminal import print_table, say
from olearn_jax._core.assumptions import Assumption
from olearn_jax._sweep.results.tree import StudyTree
from olearn_jax._tables.writing import write_csv
from olearn_jax.stats._choosing import Choice, choose
from olearn_jax.stats._parts import by_adversary, settings_of
from olearn_jax.stats._runs import flat, runs_of
from olearn_jax.stats._summary import chosen_rows, with_intervals
from olearn_jax.stats._table import rows_of

_MOST_NOTES, _MOST_COLUMNS = 8, 8
_WRITTEN = (
    *("loss", "regret", "expected_regret", "bound", "valid", "in_expectation", "comparator"),
    *("tightest_bound", "bad_round", "pseudo_regret", "bound_kind", "bound_delta"),
    *("surrogate_regret", "gap", "gap_bound", "gap_valid", "last_gap"),
)


class Findings:
    """`against` has, for each adversary and learner, the results on the axes of those two."""

    def __init__(self, study: StudyTree, is_surrogate: bool) -> None:
        self.study, parts = study, {x["learner"].item(): x for x in study.children}
        self.against = by_adversary(parts)
        self.is_surrogate = is_surrogate and "surrogate_regret" in study.children[0]

    def write(self, path: Path) -> None:
        """A row for each run."""
        tables = []
        for parts in self.against.values():
            for learner, part in parts.items():
                like = part.variables["regret"]
                values = {x: flat(part.variables[x], like) for x in _WRITTEN if x in part}
                tables.append(pd.DataFrame(rows_of(learner, part, like) | values))
        runs = pd.concat(tables, ignore_index=True)
        order = dict.fromkeys(["adversary", *self.study.axes, "player", *_WRITTEN])
        write_csv(runs[[x for x in order if x in runs]], path, index=False)

    def print(self, lines: int) -> None:
        """In at most so many lines, or a dozen."""
        tables = []
        for adversary, parts in self.against.items():
            own = _rows(adversary, choose(parts))
            tables += [x for _, x in own.groupby("adversary", sort=False)]
        rows = pd.concat(tables, ignore_index=True)
        notes = self._notes(rows)
        room = max(lines - len(notes) - 2, 4)
        if len(rows) > room and (wide := _wide(rows, room)) is not None:
            marks = "A * marks a bound that is not valid, and a ! one that a run passed."
            notes.insert(1, marks if _marks(rows).any() else "Every bound is valid, and holds.")
            _print(wide, notes)
        else:
            shown = _long(rows if len(rows) <= room else rows[: room - 1])
            _print(shown, notes, more=len(rows) - len(shown))

    def _notes(self, rows: pd.DataFrame) -> list[str]:
        kinds, seeds = rows["comparator"].unique(), rows["runs"].max()
        rounds = self.study.attrs.get("rounds")
        others = self.study.children[0].sizes.get("seed", 1) - seeds
        first = f"Regret is against the {kinds[0]}"
        notes = [
            (first if len(kinds) == 1 else "The regrets are of unlike kinds")
            + (f", after {rounds:,} rounds" if rounds else "")
            + (f", as a mean over {seeds} seeds." if seeds > 1 else ".")
        ]
        if self.is_surrogate:
            notes.append("It is the surrogate regret; leave out Surrogate for the true one.")
        if rows["setting"].any():
            is_fair = rows["is_held_out"][rows["setting"] != ""].any() and others > 0
            how = f"on {others} other seeds" if is_fair else "in hindsight"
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
        lines, no_nan = str(self.study.attrs["reasons"]).splitlines(), Assumption.NO_NAN.failure
        reasons = [f"Not valid for {x}." for x in lines if not x.endswith(f": {no_nan}")]
        if (more := len(notes) + len(reasons) - _MOST_NOTES) > 0:
            reasons[-more - 1 :] = [f"Some bounds are not valid for {more + 1} more reasons."]
        return notes + reasons


class GameFindings(Findings):
    """Each learner is shown at the setting with the least gap."""

    def print(self, lines: int) -> None:
        tables = [_gaps(game, choose(parts, of="gap")) for game, parts in self.against.items()]
        rows = pd.concat(tables, ignore_index=True)
        runs, rounds = rows.pop("runs").max(), self.study.attrs["rounds"]
        notes = [
            f"Every player uses the learner. The gaps are those of the average and the last play "
            f"after {rounds:,} rounds" + (f", as means over {runs} runs." if runs > 1 else ".")
        ]
        if rows["setting"].any():
            notes.append("Each learner is at its best setting; results.csv has all.")
        if masked := rows.pop("masked").sum():
            notes.append(f"{masked:,} runs gave a NaN and are masked.")
        if rows["bound"].isna().any():
            notes.append("A bound is left out where no theorem covers every run.")
        shown = rows[: max(lines - len(notes) - 3, 4)]
        shown = shown if rows["setting"].any() else shown.drop(columns="setting")
        _print(shown, notes, more=len(rows) - len(shown))


def _print(table: pd.DataFrame, notes: list[str], more: int = 0) -> None:
    print_table(list(table.columns), table.itertuples(index=False))
    for note in [f"{more:,} more rows follow from results.csv."] * bool(more) + notes:
        say(note)


def _gaps(game: str, choices: dict[str, Choice]) -> pd.DataFrame:
    rows = chosen_rows(choices, "gap")
    columns = {
        "gap": rows["gap"],
        "95% +-": _half_widths(rows, "gap"),
        "bound": rows["bound"],
        "last gap": chosen_rows(choices, "last_gap")["last_gap"],
    }
    named = pd.DataFrame(_labels(game, choices, rows), columns=["game", "learner", "setting"])
    return named.assign(**columns, runs=rows["runs"], masked=rows["masked"])


def _rows(adversary: str, choices: dict[str, Choice]) -> pd.DataFrame:
    """At each learner's best setting, for each setting of the adversary."""
    rows = chosen_rows(choices, "regret")

    def means(name: str) -> np.ndarray:
        each = [
            runs_of(x.study.variables.get(name, np.nan * x.cost).astype(float), x.cost)
            for x in choices.values()
        ]
        return np.concatenate([runs.mean(1) for runs in each])

    is_valid = means("valid") == 1
    columns = {
        "loss": means("loss"),
        "pseudo-regret": means("pseudo_regret"),
        "bound": np.where(is_valid, means("bound"), np.nan),
        "valid": np.where(is_valid, "yes", "no"),
        "is_held_out": [choices[name].is_held_out for name in rows["learner"]],
    }
    rows[["adversary", "learner", "setting"]] = _labels(adversary, choices, rows)
    return rows.assign(**columns)


def _labels(adversary: str, choices: dict[str, Choice], rows: pd.DataFrame) -> list[list[str]]:
    """Each row's adversary, its learner and that learner's setting."""

    def values(row: dict, axes: list) -> list[str]:
        names = {x: x.removeprefix(f"{learner}.").removeprefix(f"{adversary}.") for x in axes}
        return [f"{names[x]}={row[x]:.3g}" for x in axes if pd.notna(row[x])]

    found = []
    for row in rows.to_dict("records"):
        study, cost, *_ = choices[learner := row["learner"]]
        theirs = [x for x in cost.dims if "adversaries" in study[x].attrs]
        opponent = ", ".join([adversary, *values(row, theirs)])
        player = ", ".join([learner, *values(row, [x for x in cost.dims if x not in theirs])])
        setting = ", ".join(values(row, settings_of(study))) + " (edge)" * row["at_edge"]
        found.append([opponent, player, setting])
    return found


def _half_widths(rows: pd.DataFrame, of: str) -> list[float]:
    return [float(f"{x:.3g}") for x in with_intervals(rows, of, 0.95)[f"{of}_high"] - rows[of]]


def _long(rows: pd.DataFrame) -> pd.DataFrame:
    """Each run is compared with its own bound, which may be far from the mean bound."""
    shares = [float(f"{x:.3g}") for x in rows["share_of_bound"]]
    rows = rows.assign(**{"95% +-": _half_widths(rows, "regret")}, share_of_bound=shares)
    shown = ["adversary", "learner", "setting", "regret", "95% +-", "loss", "pseudo-regret"]
    shown += ["bound", "share_of_bound", "bound_kind", "valid", "masked", "comparator"]
    empty = [x for x in ("setting", "masked") if not rows[x].any()]
    empty += [x for x in ("95% +-", "pseudo-regret") if rows[x].isna().all()]
    empty += ["bound_kind"] * _are_sure(rows)
    # Regrets against unlike comparators do not rank the learners, but their losses do.
    empty += ["comparator", "loss"] * (rows["comparator"].nunique() < 2)
    share = "worst regret/bound" if _are_sure(rows) else "share of bound"
    headers = {"share_of_bound": share, "bound_kind": "kind", "comparator": "against"}
    return rows[[x for x in shown if x not in empty]].rename(columns=headers)


def _are_sure(rows: pd.DataFrame) -> bool:
    return bool(rows["bound_kind"].isin(["sure", "none"]).all())


def _marks(rows: pd.DataFrame) -> pd.Series:
    is_passed = (rows["share_of_bound"] > 1.001) & (rows["bound_kind"] == "sure")
    return pd.Series(np.select([rows["valid"] == "no", is_passed], ["*", "!"], ""), dtype=object)


def _wide(rows: pd.DataFrame, room: int) -> pd.DataFrame | None:
    """Mean regrets with their settings, by learner and adversary or the other way, if they fit."""
    lost = [f" ({count:,} masked)" * bool(count) for count in rows["masked"]]
    if rows["comparator"].nunique() > 1:
        rows = rows.assign(learner=rows["learner"] + " (vs. " + rows["comparator"] + ")")
    parts = zip(rows["regret"], _marks(rows), rows["setting"] + lost, strict=True)
    cells = rows.assign(cell=[f"{x:9.4g}{mark:1} {setting}".rstrip() for x, mark, setting in parts])
    for down, across in (("learner", "adversary"), ("adversary", "learner")):
        if rows[down].nunique() < room and rows[across].nunique() <= _MOST_COLUMNS:
            table = cells.pivot_table("cell", down, across, "first", sort=False)
            return table.rename(columns=lambda name: name.rjust(9)).reset_index()
    return None
