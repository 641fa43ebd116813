"""Tasks spread over threads, one for each core or card, while the caller's thread watches."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence

import jax

from olearn_jax._core import machine
from olearn_jax._core.tracing import with_these_settings
from olearn_jax._engine import devices
from olearn_jax._sweep.players.runs import Runs
from olearn_jax._sweep.players.tile_sizes import Tile
from olearn_jax._sweep.players.tiles import Task, TiledJob
from olearn_jax._sweep.workers.processes import SECONDS_BETWEEN_LOOKS, Processes
from olearn_jax._sweep.workers.progress import ProgressLine
from olearn_jax._sweep.workers.signals import require_no_signal

Save = Callable[[TiledJob, Runs], None]
_SECONDS_BETWEEN_SAVES = 30.0
# After a signal or an error, a thread has so long to end its slice and save it.
_SECONDS_TO_STOP = 1.5


def local_workers() -> list[jax.Device]:
    """The device of each of this process's threads."""
    local = devices.local()
    count = max(machine.cores(), len(local)) if devices.platform() == "cpu" else len(local)
    return [local[index % len(local)] for index in range(count)]


def play_jobs(
    tiles: Mapping[TiledJob, Sequence[Tile]], processes: Processes, save: Save | None = None
) -> None:
    """Play the jobs' unfinished runs, in tiles of these shapes."""
    tasks = [task for job, own in tiles.items() for task in job.tasks(own)]
    total = sum(job.runs.done.size * job.request.rounds for job in tiles)
    saved = sum(int(job.runs.done.sum(dtype="int64")) for job in tiles)
    Work(tasks, processes, save).play(ProgressLine(total, saved))


def play_here(*jobs: TiledJob) -> None:
    """In this process alone, and without saving."""
    play_jobs({job: job.choose_tiles(len(local_workers())) for job in jobs}, Processes())


class Work:
    """Plays tasks into their jobs' runs. `save` keeps a task's runs, finished or not."""

    def __init__(self, tasks: Sequence[Task], processes: Processes, save: Save | None) -> None:
        self.tasks, self.processes, self.save = tasks, processes, save
        self._outcomes: queue.SimpleQueue = queue.SimpleQueue()
        self._played: dict[int, int] = {}  # The rounds, by thread.
        self._stopped = threading.Event()

    def play(self, line: ProgressLine) -> None:
        workers = local_workers()[: len(self.tasks)]
        self._played = dict.fromkeys(range(len(workers)), 0)
        # These are no daemons, since one that is in XLA's compiler would abort Python's exit.
        work = with_these_settings(self._work)
        threads = [threading.Thread(target=work, args=x) for x in enumerate(workers)]
        try:
            for thread in threads:
                thread.start()
            self._watch(line)
        finally:
            self._stopped.set()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(deadline - time.monotonic(), 0))
            line.close()

    def _watch(self, line: ProgressLine) -> None:
        left = len(self.tasks)
        while left:
            outcomes = list(self.processes.received())
            with contextlib.suppress(queue.Empty):
                outcomes.append(self._outcomes.get(timeout=SECONDS_BETWEEN_LOOKS))
            for outcome in outcomes:
                if isinstance(outcome, BaseException):
                    raise outcome
                self.tasks[outcome[0]].job.runs.take_from(outcome[1])
                left -= 1
            require_no_signal()
            self.processes.require_no_failure()
            played = self.processes.rounds_played(sum(self._played.values()))
            if self.processes.index == 0:
                line.show(played)

    def _work(self, worker: int, device: jax.Device) -> None:
        try:
            while not self._stopped.is_set():
                if (index := self.processes.next_task()) >= len(self.tasks):
                    return
                self._play_task(index, worker, device)
        except BaseException as error:
            self._outcomes.put(error)

    def _play_task(self, index: int, worker: int, device: jax.Device) -> None:
        task, saved_at = self.tasks[index], time.monotonic()
        job, runs = task.job, task.runs()
        before = self._played[worker] - int(runs.done.sum(dtype="int64"))
        with contextlib.closing(job.player.play(runs, task.tile, device)) as slices:
            for fetch_carry in slices:
                self._played[worker] = before + int(runs.done.sum(dtype="int64"))
                if runs.done.min() == job.request.rounds:
                    break
                is_stopped = self._stopped.is_set()
                is_due = is_stopped or time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES
                if self.save and is_due:
                    fetch_carry()
                    self.save(job, runs)
                    saved_at = time.monotonic()
                if is_stopped:
                    return
        runs.carry = None
        if self.save:
            self.save(job, runs)
        self.processes.send(index, runs)
        self._outcomes.put((index, runs))
