"""The files of `olearn combine`, which a user may open and save between two days."""

import filecmp
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from olearn_jax._cli.options import Format
from olearn_jax._cli.outputs import COMBINE, Outputs
from olearn_jax._cli.terminal import say
from olearn_jax._core.storage import replacing
from olearn_jax._tables.source import Flags
from olearn_jax._tables.text_file import TextFile


class DailyOutputs(Outputs):
    """A spreadsheet rounds numbers and spells dates anew, so a saved run goes on from copies."""

    def __init__(
        self, folder: Path, kind: Format, inputs: Iterable[Path | None], state: Path | None
    ) -> None:
        self._is_daily = state is not None
        super().__init__(folder, COMBINE, kind, [*inputs, state])

    def write(self, writers: Mapping[Path, Callable[[Path], None]], adds: bool = False) -> None:
        with self.locked():
            super().write(writers, adds)
            for table in self.tables:
                if self._is_daily:
                    _copy(table, _as_issued(table))
                else:
                    _as_issued(table).unlink(missing_ok=True)

    def _own_files(self) -> dict[Path, str]:
        try:
            return super()._own_files()
        except FileExistsError:
            resaved = [x for x in self.tables if _is_resaved(x, _as_issued(x))]
            if not (self._is_daily and resaved):
                raise
        place = self._free_place()
        for table in resaved:
            shutil.copy2(table, place)
            _copy(_as_issued(table), table)
            say(f"{table} was saved by another program. It is as issued again; yours is in {place}")
        return super()._own_files()


def _as_issued(table: Path) -> Path:
    return table.with_name(f".olearn-issued-{table.stem}")


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)


def _is_resaved(table: Path, issued: Path) -> bool:
    """Whether it differs, but has no other rows or columns, such as the user's own notes."""
    try:
        return not filecmp.cmp(table, issued, shallow=False) and _shape(table) == _shape(issued)
    except (OSError, ValueError):
        return False


def _shape(path: Path) -> tuple[int, int]:
    file = TextFile(path, Flags("latin-1", header=0))  # Any bytes will do for counting.
    widths = [len(row.cells) for row in file.rows()]
    return len(widths), max(widths)
