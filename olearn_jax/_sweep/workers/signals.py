"""Ctrl-C, and the SIGTERM that Slurm sends at its time limit, as exceptions that end a sweep."""

import contextlib
import ctypes
import signal
import threading
from collections.abc import Callable, Iterator

_DEFAULTS: dict[int, Callable | int] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
# `jax.distributed` swallows SIGTERM in a handler that `signal` can neither see nor put back.
_handler_in_c = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler_in_c = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)
_heard: list[BaseException] = []


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """A signal that the user handles or ignores is left to them."""
    is_main = threading.current_thread() is threading.main_thread()
    ours = [x for x in _DEFAULTS if is_main and signal.getsignal(x) is _DEFAULTS[x]]
    before = {number: _handler_in_c(number) for number in ours}
    try:
        for number in ours:
            signal.signal(number, _stop)
        yield
    finally:
        for number in ours:
            signal.signal(number, _DEFAULTS[number])
            _set_handler_in_c(number, before[number])
            _heard.clear()


def _stop(number: int, _: object) -> None:
    _heard.append(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number))
    raise _heard[-1]


def require_no_signal() -> None:
    """Python drops an exception that meets JAX's garbage-collection callback, so raise it again."""
    if _heard and threading.current_thread() is threading.main_thread():
        raise _heard[0]
