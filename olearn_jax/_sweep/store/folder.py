"""The folder in which a long sweep saves its runs, and from which it resumes.

A folder holds one study and its extensions, in order. A tile's file names the one that played it,
and its runs by their indices there, so any device can tile the remaining runs in its own way.
"""

import contextlib
import copy
import dataclasses
import errno
import functools
import hashlib
import json
import os
import pathlib
import time
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from olearn_jax._core.storage import (
    PARTIAL_SUFFIX,
    Damaged,
    differences,
    library_digest,
    library_versions,
    read_archive,
    without_defaults,
    write_archive,
)
from olearn_jax._sweep.plan.axes import SIDES, Design, Job
from olearn_jax._sweep.players.runs import Runs
from olearn_jax._sweep.players.tiles import TiledJob
from olearn_jax._sweep.store import code_checks, replaying, tile_migrations
from olearn_jax._sweep.store.extending import Earlier, Match
from olearn_jax._sweep.store.study_file import PLAN, finished_settings, write_study

if TYPE_CHECKING:
    from olearn_jax._sweep.results.tree import StudyTree

_VERSION = 4
# A younger draft may be one that another process is writing.
_SECONDS_UNTIL_LEFT_OVER = 24 * 3600
_PLAN_REMEDY = "remove it and repeat the sweep, which keeps the runs that it can identify"
Matches = list[tuple[int, Match, Match]]


class Folder:
    """Claims a folder for one study, and gives its jobs the runs that are saved there.

    Args:
        path: The folder.
        design, settings: The study, and its description.
        tiled: Its jobs.
        extend: Whether the folder may hold only a part of the study.
    """

    def __init__(
        self,
        path: str | os.PathLike,
        design: Design,
        settings: dict[str, Any],
        tiled: list[TiledJob],
        extend: bool,
    ) -> None:
        self.path, self.settings, self.tiled = pathlib.Path(path), settings, tiled
        self.design = design
        self.path.mkdir(parents=True, exist_ok=True)
        plan = _read_plan(self.path)
        self.layouts = plan.get("layouts") or []
        saved = [*plan.get("earlier", ()), plan["settings"]] if plan else []
        same = [n for n, x in enumerate(saved) if not _changed(x, settings)]
        if extend and not same:
            saved = self._without_abandoned(saved)
        studies = saved[: same[0] + 1] if same else [*saved, settings]
        self.name = _digest(studies[-1])
        # The latest first, so that a refusal names how the call differs from that.
        parts = [self._earlier(x, extend or bool(same)) for x in studies[-2::-1]]
        parts.reverse()
        parts.append([(job.job, [_all_of(n, job)]) for n, job in enumerate(tiled)])

        self.codes = [code_checks.fingerprint(job.job, job.request) for job in tiled]
        for number, jobs in reversed(list(enumerate(parts))):
            for index, settings_match, sequences in (x for _, found in jobs for x in found):
                tiled[index].added_in[np.ix_(settings_match.now, sequences.now)] = number
        for number, (study, jobs) in enumerate(zip(studies, parts, strict=True)):
            self._take_runs(study, jobs, has_old_tiles=not number and bool(self.layouts))
        if jax.process_index() == 0 and not (same and (self.path / PLAN).exists()):
            latest = _read_plan(self.path)
            if latest != plan and latest and _changed(latest["settings"], settings):
                raise self._refusal("another sweep has just begun there")
            plan = {"settings": studies[-1], "earlier": studies[:-1], "layouts": self.layouts}
            with self._writing():
                write_archive(self.path / PLAN, "study plan", _VERSION, plan, {})

    def _is_finished(self, settings: dict[str, object]) -> bool:
        finished = finished_settings(self.path)
        return finished is not None and not _changed(finished, settings)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """A folder that is read-only serves if it has the finished study."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            if not self._is_finished(self.settings):
                raise PermissionError(
                    f"{self.path} cannot be written, and this study is not finished there; "
                    "copy the folder to a place where you may write"
                ) from error

    def _refusal(self, why: str, remedy: str = "Choose another folder") -> ValueError:
        return ValueError(f"{self.path} holds a different study: {why}. {remedy}")

    def _without_abandoned(self, saved: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """An extension that never finished need not be a part of the next one.

        Its tiles stay, and serve again if it is repeated.
        """
        try:
            for study in saved[-1:] if len(saved) > 1 else ():
                self._earlier(study, extend=True)
        except ValueError:
            if not self._is_finished(saved[-1]):
                return self._without_abandoned(saved[:-1])
        return saved

    def _earlier(self, saved: dict[str, Any], extend: bool) -> list[tuple[Job, Matches]]:
        """The jobs of a saved study that today's extends, and where their runs now lie."""
        changed = _changed(saved, self.settings)
        named = [x for x in changed if x != "axes of the grids"] or changed
        why = "it differs in " + " and ".join(self._difference(x, saved) for x in named)
        if set(changed) - {*SIDES, "axes", "axes of the grids", "seeds", "rounds"}:
            raise self._refusal(why)
        try:
            earlier = Earlier(self.design, saved)
        except LookupError as lack:
            raise self._refusal(f"this sweep lacks {lack}" if extend else why) from None
        today = [job.job for job in self.tiled]
        jobs = [(x.matched_by_label(), [*earlier.matches(x, today)]) for x in earlier.design.jobs()]
        for (_, matches), rounds in zip(jobs, saved["rounds"], strict=True):
            if any(self.tiled[index].request.rounds != rounds for index, *_ in matches):
                raise self._refusal("it differs in the rounds")
        if not extend:
            raise self._refusal(
                why, "To add to it, give extend=True (--extend), or choose another folder"
            )
        return jobs

    def _difference(self, name: str, saved: dict[str, Any]) -> str:
        if name not in SIDES or len(saved[name]) != len(self.settings[name]):
            return f"the {name}"
        pairs = zip(saved[name], self.settings[name], strict=True)
        label, place = next((a[0], x) for a, b in pairs for x in differences(a, b))
        which = f" {label!r}" if name in saved["axes"] else ""
        return f"the {name}{which} ({'.'.join(place[1:]) or 'its name'})"

    def _take_runs(
        self, study: dict[str, object], jobs: list[tuple[Job, Matches]], has_old_tiles: bool
    ) -> None:
        for number, (job, matches) in enumerate(jobs):
            if not matches:
                continue
            like = self.tiled[matches[0][0]]
            code = self.codes[number] if _digest(study) == self.name else None
            code = code or code_checks.fingerprint(job, like.request)
            unproven, spare = dict[TiledJob, np.ndarray](), functools.cache(_unplayed_copy)
            for header, saved in self._tiles(study, number, job, like, has_old_tiles):
                if tile_migrations.has_changed_rival(header["version"], job):
                    continue
                is_proven = code is not None and header.get("code") == code
                if code and not is_proven and header.get("library") == library_digest():
                    raise self._refusal_of_code("it differs", like)
                is_proven |= "code" not in header and code_checks.is_described(job, like.request)
                if not is_proven and tile_migrations.has_changed_rule(header["version"], job):
                    continue  # No replay could confirm these runs, so they are played afresh.
                if (runs := tile_migrations.as_today(saved, header, like)) is None:
                    if not is_proven:
                        raise self._refusal_of_code("it has other results, so it differs", like)
                    continue
                # Such runs are checked on the side, and played afresh.
                is_outdated = tile_migrations.has_changed_bound(header["version"], like)
                for index, *sides in matches:
                    taker = spare(self.tiled[index]) if is_outdated else self.tiled[index]
                    taker.runs.take_from(moved := _moved(runs, *sides))
                    at = np.ix_(moved.settings, moved.sequences)
                    doubtful = unproven.setdefault(taker, np.zeros(taker.runs.done.shape, bool))
                    doubtful[at] |= (moved.done > 0) & (not is_proven)
            for taker, doubtful in unproven.items():
                if doubtful.any():
                    self._check(taker, doubtful, is_traced=code is not None)

    def _check(self, job: TiledJob, doubtful: np.ndarray, is_traced: bool) -> None:
        """What a callback does can change at any time and in any run, so all are played again."""
        chosen = replaying.sample(job.runs, doubtful)
        if not replaying.play_again(job, chosen):
            cause = ", so unless an upgrade has corrected them (see the changelog)," * is_traced
            why = f"a saved run now gives other results{cause or ', so'} it differs"
            raise self._refusal_of_code(why, job)
        if not is_traced:
            job.runs.done[doubtful & ~chosen] = 0

    def _refusal_of_code(self, why: str, job: TiledJob) -> ValueError:
        remedy = "Choose another folder"
        if job.added_in.min() > 0 and not self._is_finished(self.settings):
            remedy += ", or give what this extension adds a new name"
        return self._refusal(
            f"{why} in the {code_checks.suspects(self.design, job.job, job.request)}", remedy
        )

    def _tiles(
        self, study: dict[str, object], number: int, job: Job, like: TiledJob, has_old_tiles: bool
    ) -> Iterator[tuple[dict[str, Any], Runs]]:
        # Before version 4 the settings, and so the names, were without the defaults.
        names = tuple(f"-of-{_digest(x)}" for x in (study, without_defaults(study)))
        for path in sorted(self.path.glob(f"tile-{number}-*.npz")):
            old = tile_migrations.OLD_NAME.fullmatch(path.name) if has_old_tiles else None
            if not (old or path.stem.endswith(names)):
                continue
            try:
                header, arrays = read_archive(path, "tile", _VERSION)
                if not arrays.keys() >= {"loss", "bound", "valid"}:
                    raise Damaged
            except (Damaged, FileNotFoundError):  # Another process may have removed it just now.
                warnings.warn(f"{path} is damaged, so its runs are played again", stacklevel=2)
                with self._writing():
                    path.unlink(missing_ok=True)
                continue
            if old:
                given = old, self.layouts, job, like.request.rounds
                yield header, tile_migrations.old_runs(*given, arrays)
            else:
                yield header, Runs.from_arrays(arrays)

    def save(self, job: TiledJob, runs: Runs) -> None:
        number = self.tiled.index(job)
        which = _digest([runs.settings.tolist(), runs.sequences.tolist()])
        rows = np.searchsorted(job.request.report_rounds, runs.done.max(), "right")
        made = dataclasses.replace(runs, report={k: x[:, :, :rows] for k, x in runs.report.items()})
        header = {
            "libraries": library_versions(),
            "library": library_digest(),
            "code": self.codes[number],
            "carry": tile_migrations.outline(job.player.carry_shapes),
        }
        path = self.path / f"tile-{number}-{which}-of-{self.name}.npz"
        with self._writing():
            write_archive(path, "tile", _VERSION, header, made.arrays())

    def finish(self, study: "StudyTree", opens_as_tree: bool) -> None:
        """A study that has since been extended leaves the larger one's result in place."""
        if jax.process_index() != 0:
            return
        plan = _read_plan(self.path)
        if plan and _changed(plan["settings"], self.settings):
            if all(_changed(x, self.settings) for x in plan.get("earlier", ())):
                warnings.warn(
                    f"another sweep took {self.path} while this one ran, so its result is returned "
                    "but not saved there",
                    stacklevel=4,
                )
            return
        with self._writing():
            write_study(self.path, study, self.settings, opens_as_tree)
        for draft in self.path.glob(f".*.npz.*{PARTIAL_SUFFIX}"):
            with contextlib.suppress(OSError):
                if time.time() - draft.stat().st_mtime > _SECONDS_UNTIL_LEFT_OVER:
                    draft.unlink()


def has_checkpoints(path: pathlib.Path) -> bool | None:
    """Whether the study in a folder has checkpoints, or None if there is no study."""
    plan = _read_plan(path)
    return plan["settings"]["checkpoints"] is not None if plan else None


def _read_plan(path: pathlib.Path) -> dict[str, Any]:
    """Without a plan, a finished study still says whose the folder is."""
    if (path / PLAN).exists():
        return read_archive(path / PLAN, "study plan", _VERSION, _PLAN_REMEDY)[0]
    if any(tile_migrations.OLD_NAME.fullmatch(x.name) for x in path.glob("tile-*")):
        raise ValueError(f"{path} has tiles but no {PLAN}; choose another folder")
    settings = finished_settings(path, "move it away, or choose another folder")
    return {"settings": settings} if settings else {}


def _changed(saved: dict[str, object], settings: dict[str, object]) -> list[str]:
    """An earlier version did not save all of these."""
    return [name for name in saved if any(differences(saved[name], settings[name]))]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _unplayed_copy(job: TiledJob) -> TiledJob:
    (other := copy.copy(job)).begin()
    return other


def _all_of(index: int, job: TiledJob) -> tuple[int, Match, Match]:
    settings, sequences = job.runs.settings, job.runs.sequences
    return index, Match(settings, settings), Match(sequences, sequences)


def _moved(runs: Runs, settings: Match, sequences: Match) -> Runs:
    """Those of an earlier job's runs that one of today's has, under their indices there."""
    kept, indices = [], []
    for own, match in ((runs.settings, settings), (runs.sequences, sequences)):
        places = np.searchsorted(match.before, own).clip(max=len(match.before) - 1)
        kept.append(np.flatnonzero(match.before[places] == own))
        indices.append(match.now[places[kept[-1]]])
    return dataclasses.replace(runs.part(*kept), settings=indices[0], sequences=indices[1])
