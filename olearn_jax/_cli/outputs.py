"""The files of a command, which never cost the user an input, a file or an earlier result."""

import contextlib
import hashlib
import itertools
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from olearn_jax._cli.options import Format
from olearn_jax._cli.terminal import say
from olearn_jax._core.storage import replacing

# It has a line for each file that a command has written in the folder, with the file's hash.
_LEDGER = ".olearn-written"
_EARLIER = "earlier"


class Names(NamedTuple):
    """What one command writes. `header` matches the first line of its first table."""

    tables: tuple[str, ...]
    figure: str
    header: bytes


SWEEP = Names(("results.csv",), "regret", rb"adversary,learner,.*regret.*")
AUDIT = Names(("losses.csv",), "sequence", rb"expert 1(,expert \d+)*")
COMBINE = Names(
    ("predictions.csv", "weights.csv"), "report", rb'.*[,;\t]"?(outcome|value)([",;\t].*)?'
)


class Outputs:
    """One command's files in a folder. Make this before the work, which a refusal then saves."""

    def __init__(
        self, folder: Path, names: Names, kind: Format, inputs: Iterable[Path | None] = ()
    ) -> None:
        self.folder, self._header, self._is_held = folder, names.header, False
        self.tables = [folder / name for name in names.tables]
        self.figure = folder / f"{names.figure}.{kind}"
        self._figures = [self.figure.with_suffix(f".{x}") for x in Format]
        places = [x.resolve() for x in (*inputs, *self.tables, self.figure) if x is not None]
        for place in (x for x in places if places.count(x) > 1):
            raise ValueError(
                f"{place} would serve twice, as input, state or output; rename it, or choose "
                "another folder with --out"
            )
        folder.mkdir(parents=True, exist_ok=True)
        with self.locked():
            self._own_files()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this from reading the folder until writing to it. It may be entered again."""
        was_held, self._is_held = self._is_held, True
        try:
            with contextlib.nullcontext() if was_held else only_user_of(self.folder / _LEDGER):
                yield
        finally:
            self._is_held = was_held

    def write(self, writers: Mapping[Path, Callable[[Path], None]], adds: bool = False) -> None:
        """All the files are complete before any of them replaces an old one.

        The old ones are kept, unless they are the same, or the new ones only add to them.
        """
        with self.locked(), contextlib.ExitStack() as stack:
            drafts = {path: stack.enter_context(replacing(path)) for path in writers}
            for path, write in writers.items():
                write(drafts[path])
            try:
                old = self._own_files()
            except FileExistsError as error:  # It came during the work, which may have taken hours.
                place = self._free_place()
                for path, draft in drafts.items():
                    shutil.move(draft, place / path.name)
                raise FileExistsError(f"{error}. The new results are in {place}") from None
            new = {path: _entry(path.name, draft) for path, draft in drafts.items()}
            if not adds and any(new.get(path, entry) != entry for path, entry in old.items()):
                self._keep(list(old), replaced=new)
            # First, so that the files are known however far their replacement gets.
            with open(self.folder / _LEDGER, "a", encoding="ascii") as ledger:
                ledger.writelines(f"{entry}\n" for entry in {*old.values(), *new.values()})
        say(f"Wrote {', '.join(path.name for path in writers)} in {self.folder}")

    def _own_files(self) -> dict[Path, str]:
        """Those that an earlier command left, with their entries. Others in the way are refused."""
        ledger = self.folder / _LEDGER
        written = set(ledger.read_text("ascii").splitlines() if ledger.exists() else ())
        found = {x: _entry(x.name, x) for x in (*self.tables, *self._figures) if x.is_file()}
        is_unlisted = not any(x.endswith(f" {self.tables[0].name}") for x in written)
        if not (is_unlisted and self._is_whole_result(found)):
            found = {path: entry for path, entry in found.items() if entry in written}
        for path in (x for x in (*self.tables, self.figure) if x.exists() and x not in found):
            raise FileExistsError(
                f"{path} is in the way: olearn did not write it, or it was changed since. Move "
                "it, or choose another folder with --out"
            )
        return found

    def _is_whole_result(self, found: Mapping[Path, str]) -> bool:
        """A copy may lack the ledger, and releases before 0.3 wrote none."""
        if not (found.keys() > set(self.tables)):
            return False
        with open(self.tables[0], "rb") as table:
            return bool(re.fullmatch(self._header + b"\r?\n", table.readline(2**20)))

    def _free_place(self) -> Path:
        places = (self.folder / _EARLIER / str(number) for number in itertools.count(1))
        (place := next(x for x in places if not x.exists())).mkdir(parents=True)
        return place

    def _keep(self, paths: list[Path], replaced: Mapping[Path, str]) -> None:
        place = self._free_place()
        for path in paths:
            shutil.copy2(path, place)
            if path not in replaced:  # A figure in another format would pass for the new result's.
                path.unlink()
        say(f"Kept the earlier {', '.join(path.name for path in paths)} in {place}")


def _entry(name: str, path: Path) -> str:
    """Git may change the ends of lines, so they do not count."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block.replace(b"\r", b""))
    return f"{digest.hexdigest()} {name}"


@contextlib.contextmanager
def only_user_of(path: Path) -> Iterator[None]:
    """Two commands that read one file would each write it without the other's work."""
    from filelock import FileLock, Timeout

    place = path.resolve()
    place.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(place.with_name(f".{place.name.lstrip('.')}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another command that uses {path}")
        held = lock.acquire()
    with held:
        yield
