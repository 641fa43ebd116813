"""Tiles spread over cores, devices and processes."""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np

Report = dict[str, np.ndarray]
_SECONDS_BEFORE_BAR = 1.0
_SECONDS_BETWEEN_LOOKS = 0.1


def local_workers() -> list[Any]:
    """The device of each of this process's threads: one for each accelerator, or for each core."""
    devices = jax.local_devices()
    if devices[0].platform != "cpu":
        return devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [devices[index % len(devices)] for index in range(max(cores or 1, len(devices)))]


def work_through(
    tasks: Sequence[Callable[[Any], Report]], x64: bool, shapes: Sequence[Callable]
) -> list[Report]:
    """Call each task with a device, in some thread of some process, and return every report.

    `shapes` give those of the reports, which other processes need to know.
    """
    own = tasks[jax.process_index() :: jax.process_count()]
    idle: queue.SimpleQueue = queue.SimpleQueue()
    for device in (workers := local_workers()):
        idle.put(device)
    stopped = threading.Event()

    def perform(task: Callable[[Any], Report]) -> Report:
        device = idle.get()
        try:
            # Both settings are local to a thread.
            with jax.enable_x64(x64), jax.default_device(device):
                return {} if stopped.is_set() else task(device)
        finally:
            idle.put(device)

    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            futures = [pool.submit(perform, task) for task in own]
            _await(futures)
        finally:
            stopped.set()  # After an error or Ctrl-C, only the tiles under way are finished.
    reports = [future.result() for future in futures]
    return reports if jax.process_count() == 1 else _exchange(reports, [x() for x in shapes])


def _await(futures: list) -> None:
    done, waiting = wait(futures, _SECONDS_BEFORE_BAR, FIRST_EXCEPTION)
    with _progress_bar(len(futures), shown=bool(waiting)) as show:
        while waiting and not any(future.exception() for future in done):
            show(len(futures) - len(waiting))
            done, waiting = wait(waiting, _SECONDS_BETWEEN_LOOKS, FIRST_EXCEPTION)
    for future in done:
        future.result()


@contextlib.contextmanager
def _progress_bar(total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    if not (shown and sys.stderr.isatty() and jax.process_index() == 0):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Sweeping", total=total)
        yield lambda done: progress.update(bar, completed=done)


def _exchange(own: list[Report], shapes: Sequence[Any]) -> list[Report]:
    """Give every process every report. They travel as bytes, which no dtype rule can alter."""
    from jax.experimental import multihost_utils

    count = jax.process_count()
    sizes = [sum(x.size * x.dtype.itemsize for x in shape.values()) for shape in shapes]
    packed = b"".join(report[name].tobytes() for report in own for name in sorted(report))
    padded = packed.ljust(max(sum(sizes[first::count]) for first in range(count)), b"\0")
    received = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    reports, offsets = [], [0] * count
    for index, shape in enumerate(shapes):
        sender, report = index % count, {}
        for name, x in sorted(shape.items()):
            report[name] = np.frombuffer(
                received[sender], x.dtype, x.size, offsets[sender]
            ).reshape(x.shape)
            offsets[sender] += report[name].nbytes
        reports.append(report)
    return reports
