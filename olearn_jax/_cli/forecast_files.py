"""The files of `olearn combine`, as the arguments of the function for their layout."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from olearn_jax._cli.terminal import say
from olearn_jax._tables.cells import is_missing, listed, quoted
from olearn_jax._tables.reading import Layout, Table, read_table

_UNUSED_CUTOFFS = "the column 'cutoff' is ignored; to use only what was known, give --issued cutoff"


class Tables(NamedTuple):
    file: Path
    outcomes: Path | None
    target: str | None
    issued: str | None
    spelling: dict[str, Any]
    """The flags that hold for every file."""
    places: dict[str, Any]
    """Those that hold for the first."""

    def wide(self, awake: Path | None, classes: str | None) -> dict[str, Any]:
        text = [self.target] if classes and self.target else []
        own = [] if self.outcomes else text
        read = self._first(Layout(text=own, times=[self.issued] * bool(self.issued)), bool(text))  # type: ignore[list-item]
        second = read
        if self.outcomes is not None:
            layout = Layout(text=text, needs_experts=False)
            second = self._other(self.outcomes, layout, target=None if text else self.target)
        truth = second.target
        if text:
            labels = [*second.keys.values()][-1]
            truth = pd.Series(labels.where(~labels.map(is_missing)), second.experts.index)
        given = {"forecasts": read.experts, "outcomes": truth}
        given["issued"] = next(iter(read.keys.values())) if self.issued else None
        if self.outcomes is not None and truth is not None and is_labelled(truth):
            index = read.experts.index  # The latest forecasts may have no outcome yet.
            later = (
                index[index > truth.index.max()] if index.dtype == truth.index.dtype else index[:0]
            )
            given["outcomes"] = (
                truth.reindex(truth.index.append(later.unique())) if len(later) else truth
            )
        if awake is not None:
            levels = self._other(awake, Layout(), columns=list(read.experts)).experts
            given["awake"] = levels if is_labelled(levels) else levels.to_numpy()
            say(f"Awake levels: {awake}, by {'label' if is_labelled(levels) else 'position'}")
        if classes:
            given["forecasts"] = _by_class(read.experts, classes)
        return given

    def long(self, series: str) -> dict[str, Any]:
        times = {"times": [self.issued]} if self.issued else {"optional_times": ["cutoff"]}
        read = self._first(Layout(True, [series], **times))  # type: ignore[arg-type]
        if read.experts.index.nlevels > 1 or not is_labelled(read.experts):
            raise ValueError(f"{self.file}: a long table needs one column of times; give --index")
        time = read.experts.index.name or "time"
        keys = [*read.keys]
        has_cutoff = keys[0].casefold() == "cutoff" and len(keys) > 1
        issued = keys.pop(0) if self.issued or has_cutoff else None
        say(f"Series: {listed(keys)}. Issued: {quoted(issued) if issued else 'before each time'}")
        table = _flat(read, time).set_index([*keys, time, *[issued] * bool(issued)], drop=False)
        target = self.target if read.target is None else read.target.name
        given = {"table": table, "target": target, "time": time, "issued": issued}
        given |= {"series": keys if len(keys) > 1 else keys[0]}
        given["experts"] = list(read.experts) if "columns" in self.places else None
        if self.outcomes is not None:
            layout = Layout(True, optional_text=keys, needs_experts=False)
            second = _flat(self._other(self.outcomes, layout, target=self.target), time)
            spelt = {str(name).casefold(): name for name in (*keys, target)}
            given["outcomes"] = second.rename(columns=lambda x: spelt.get(x.casefold(), x))
        return given

    def _first(self, layout: Layout, has_text_target: bool = False) -> Table:
        target = None if self.outcomes or has_text_target else self.target
        read = read_table(self.file, layout, target=target, **self.spelling, **self.places)
        same = [x for x in read.experts if x.casefold() == str(self.target).casefold()]
        if same:  # Such as a target whose outcomes come from the second file.
            excluded: dict[str, Any] = {"exclude": [*self.places.get("exclude", ()), *same]}
            read = read_table(
                self.file, layout, target=target, **self.spelling, **self.places | excluded
            )
        for note in read.notes:
            if not note.startswith("Experts ("):  # The combination decides which those are.
                say(note)
        if not (layout.is_long or self.issued) and "cutoff" in map(str.casefold, read.names):
            warnings.warn(_UNUSED_CUTOFFS, stacklevel=1)
        return read

    def _other(self, path: Path, layout: Layout, **roles: Any) -> Table:
        return read_table(path, layout, **self.spelling, index=self.places.get("index"), **roles)


def is_labelled(rows: pd.DataFrame | pd.Series) -> bool:
    return rows.index.name is not None or not isinstance(rows.index, pd.RangeIndex)


def _flat(read: Table, time: str) -> pd.DataFrame:
    """The keys, the time, the target and the experts as columns. An empty key is a gap."""
    columns = {name: x.where(x != "") for name, x in read.keys.items()}
    columns[time] = read.experts.index
    columns |= {} if read.target is None else {read.target.name: read.target.to_numpy()}
    return pd.concat([pd.DataFrame(columns), read.experts.reset_index(drop=True)], axis=1)


def _by_class(table: pd.DataFrame, classes: str) -> dict[str, pd.DataFrame]:
    """A column such as "model_H" is that model's probability of the class H."""
    found = {}
    for name in map(str.strip, classes.split(",")):
        own = [
            x
            for x in table
            if x.casefold().endswith(tuple(f"{m}{name}".casefold() for m in "_-. "))
        ]
        if not own:
            raise ValueError(f"no column holds the class {quoted(name)}, as 'model_{name}' would")
        found[name] = table[own].rename(columns={x: x[: -len(name) - 1] for x in own})
    if others := table.shape[1] - sum(x.shape[1] for x in found.values()):
        say(f"Columns that end in no class, and are left out: {others}")
    return found
