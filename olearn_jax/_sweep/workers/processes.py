"""The processes that share a sweep.

They talk through the key-value store of jax.distributed, and wait by polling it. A collective would
give up on a process that is late, and would never hear of one that has failed.
"""

import contextlib
import io
import itertools
import json
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from olearn_jax._sweep.players.runs import Runs
from olearn_jax._sweep.workers.signals import require_no_signal, stopping_on_signals

SECONDS_BETWEEN_LOOKS = 0.05
_BYTES_IN_A_MESSAGE = 2**21
_sweeps = itertools.count()  # Every process makes the same calls, so this names a sweep in all.


class Processes:
    """This process alone. Each task is played by the first thread that is free to take it."""

    index, count = 0, 1

    def __init__(self) -> None:
        self._tasks = itertools.count()

    def gather(self, topic: str, own: object) -> list[Any]:
        """Wait for every process's value, which JSON must be able to hold."""
        return [own]

    def next_task(self) -> int:
        return next(self._tasks)

    def send(self, task: int, runs: Runs) -> None:
        """Give the others a task's finished runs."""

    def received(self) -> Iterator[tuple[int, Runs]]:
        """The tasks that others have finished since the last call."""
        return iter(())

    def rounds_played(self, own: int) -> int:
        return own

    def require_no_failure(self) -> None:
        """Raise if another process has failed."""


class _Distributed(Processes):
    def __init__(self) -> None:
        from jax._src.distributed import global_state  # JAX does not export its store.

        self.index, self.count = jax.process_index(), jax.process_count()
        self._store: Any = global_state.client
        self._root, self._seen = f"olearn_jax/{next(_sweeps)}", set[int]()

    def _set(self, topic: str, key: int, value: object) -> None:
        name = f"{self._root}/{topic}/{key}"
        self._store.key_value_set(name, json.dumps(value), allow_overwrite=True)

    def _all(self, topic: str) -> dict[int, Any]:
        found = self._store.key_value_dir_get(f"{self._root}/{topic}/")
        return dict(sorted((int(key.rpartition("/")[2]), json.loads(x)) for key, x in found))

    def gather(self, topic: str, own: object) -> list[Any]:
        self._set(topic, self.index, own)
        while len(found := self._all(topic)) < self.count:
            require_no_signal()
            self.require_no_failure()
            time.sleep(SECONDS_BETWEEN_LOOKS)
        return list(found.values())

    def next_task(self) -> int:
        return self._store.key_value_increment(f"{self._root}/taken", 1) - 1

    def send(self, task: int, runs: Runs) -> None:
        np.savez(file := io.BytesIO(), allow_pickle=False, **runs.arrays())
        starts = range(0, file.tell(), _BYTES_IN_A_MESSAGE)
        for index, start in enumerate(starts):
            part = bytes(file.getbuffer()[start : start + _BYTES_IN_A_MESSAGE])
            self._store.key_value_set_bytes(f"{self._root}/runs/{task}/{index}", part)
        self._seen.add(task)
        self._set("finished", task, len(starts))

    def received(self) -> Iterator[tuple[int, Runs]]:
        for task, messages in self._all("finished").items():
            if task not in self._seen:
                self._seen.add(task)
                names = (f"{self._root}/runs/{task}/{index}" for index in range(messages))
                content = b"".join(map(self._store.key_value_try_get_bytes, names))
                yield task, Runs.from_arrays(np.load(io.BytesIO(content), allow_pickle=False))

    def rounds_played(self, own: int) -> int:
        self._set("played", self.index, own)
        return sum(self._all("played").values())

    def require_no_failure(self) -> None:
        for index, cause in self._all("failed").items():
            raise RuntimeError(f"process {index} of this sweep failed with {cause}")

    def fail(self, error: BaseException) -> None:
        """Only the first failure is a cause. If the store itself has gone, nobody can be told."""
        with contextlib.suppress(RuntimeError):
            if not self._all("failed"):
                self._set("failed", self.index, f"{type(error).__name__}: {error}".rstrip(": "))

    def finish(self) -> None:
        """All end together, since JAX ends a process that another has waited for at its exit."""
        self.gather("ended", None)
        for topic in ("runs", "finished") if self.index == 0 else ():
            self._store.key_value_delete(f"{self._root}/{topic}/")


@contextlib.contextmanager
def together() -> Iterator[Processes]:
    """An error or a signal within this, in any process, ends it in all."""
    with stopping_on_signals():
        if jax.process_count() == 1:
            yield Processes()
            return
        processes = _Distributed()
        try:
            yield processes
            processes.finish()
        except BaseException as error:
            processes.fail(error)
            raise
