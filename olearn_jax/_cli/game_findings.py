"""A finished study of games as a printed table, which is about the gaps."""

import pandas as pd

from olearn_jax._cli.findings import Findings, labels_of
from olearn_jax._cli.terminal import print_table, say
from olearn_jax.stats._choosing import Choice, choose
from olearn_jax.stats._summary import chosen_rows, with_intervals


class GameFindings(Findings):
    """Each learner is shown at the setting with the least gap."""

    def print(self, lines: int) -> None:
        """In at most so many lines, or a dozen."""
        tables = [_rows(game, choose(parts, of="gap")) for game, parts in self.against.items()]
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
        if len(shown) < len(rows):
            notes.insert(0, f"{len(rows) - len(shown):,} more rows follow from results.csv.")
        shown = shown if rows["setting"].any() else shown.drop(columns="setting")
        print_table(list(shown.columns), shown.itertuples(index=False))
        for note in notes:
            say(note)


def _rows(game: str, choices: dict[str, Choice]) -> pd.DataFrame:
    rows, last = (
        with_intervals(chosen_rows(choices, "gap"), "gap", 0.95),
        chosen_rows(choices, "last_gap"),
    )
    labels = [labels_of(game, choices[x["learner"]], x) for x in rows.to_dict("records")]
    columns = {
        "gap": rows["gap"],
        "95% +-": [float(f"{x:.3g}") for x in rows["gap_high"] - rows["gap"]],
        "bound": rows["bound"],
        "last gap": last["last_gap"],
    }
    named = pd.DataFrame(labels, columns=["game", "learner", "setting"])
    return named.assign(**columns, runs=rows["runs"], masked=rows["masked"])
