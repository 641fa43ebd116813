"""A card, reached through NVIDIA's bindings of its driver, and the launches of a thread's plan."""

import ctypes
import functools
import threading
import weakref
from collections.abc import Hashable, Mapping
from types import ModuleType
from typing import Any

import jax
import numpy as np

from olearn_jax._core.tracing import Cache
from olearn_jax._kernel.emit import NAME
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._kernel.program import Slot
from olearn_jax._kernel.ptx import THREADS_IN_A_BLOCK, ptx_of
from olearn_jax._kernel.threads import FAULT, SEGMENTS, ThreadPlan

_ALIGNMENT = 256
_PARAMETER_TYPES = ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_int
# The default stream. XLA's streams do not wait for it, and copies in it follow the launches.
_STREAM = 0
# The driver copies from the host on one core. JAX copies so many pieces of a large array at once.
_PIECES, _LEAST_BYTES_IN_PIECES = 16, 2**24
_LOG_BYTES, _LEAST_CAPABILITY = 4096, 7.5
_opening = threading.Lock()


def driver() -> ModuleType:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise Unsupported(
            "NVIDIA's bindings (pip install 'olearn-jax[cuda]' brings them)"
        ) from None
    return driver


def _call(function: str, *arguments: object) -> Any:
    """The bindings return a status, and then what the C function would write."""
    status, *results = getattr(driver(), function)(*arguments)
    if status != driver().CUresult.CUDA_SUCCESS:
        message = f"the GPU's driver gave {status.name} in {function}"
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise MemoryError(
                f'{message}; set XLA_PYTHON_CLIENT_PREALLOCATE=false, or engine="xla"'
            )
        raise RuntimeError(f'{message}; try engine="xla"')
    return results[0] if results else None


class Card:
    """One GPU in its primary context, which JAX uses too."""

    def __init__(self, ordinal: int, capability: float) -> None:
        try:
            _call("cuInit", 0)
            self._context = _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", ordinal))
        except RuntimeError as error:
            raise Unsupported(f"a way to reach the card ({error})") from None
        self.capability = capability
        self._modules: Cache[_Module] = Cache(128)

    def call(self, function: str, *arguments: object) -> Any:
        """The thread's context is put back, since XLA remembers which one it made current."""
        _call("cuCtxPushCurrent", self._context)
        try:
            return _call(function, *arguments)
        finally:
            driver().cuCtxPopCurrent()

    def module(self, plan: ThreadPlan) -> "_Module":
        return self._modules.get(plan.digest, lambda: _Module(self, ptx_of(plan, self.capability)))


_cards = functools.cache(Card)


def card(device: jax.Device) -> Card:
    with _opening:
        return _cards(device.local_hardware_id, capability_of(device))


def capability_of(device: jax.Device) -> float:
    """Other makers' devices have none, or a name in its place."""
    text = getattr(device, "compute_capability", "")
    if not text[:1].isdigit() or float(text) < _LEAST_CAPABILITY:
        raise Unsupported(f"a target for the device {device.device_kind}")
    return float(text)


def address_of(array: Any) -> int:
    """Where JAX holds an array on a card, once it is there. JAX refuses any but row-major order."""
    return array.block_until_ready().__cuda_array_interface__["data"][0]


class _Module:
    """Loaded PTX. It is unloaded when neither the cache nor a launch holds it."""

    def __init__(self, card: Card, ptx: str) -> None:
        log, options = bytearray(_LOG_BYTES), driver().CUjit_option
        asked = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        image = ptx.encode() + b"\0"
        try:
            module = card.call("cuModuleLoadDataEx", image, len(asked), asked, [log, len(log)])
        except RuntimeError as error:
            said = log.partition(b"\0")[0].decode(errors="replace")
            raise Unsupported(f"a driver that loads its code ({error}: {said})") from None
        weakref.finalize(self, card.call, "cuModuleUnload", module).atexit = False
        self.function = card.call("cuModuleGetFunction", module, NAME.encode())


class ThreadLaunch:
    """The device memory in which a plan plays some runs. Use it in a `with` statement.

    Args:
        device: JAX's device for the card.
        plan: The plan.
        runs: How many runs.
        given: The arrays of the arguments, and of their `FirstRows`. An array of JAX's is read
            where it lies on the card.
        segments: The most segments in a launch.
        rows: The most rows of results in a launch.
    """

    def __init__(
        self,
        device: jax.Device,
        plan: ThreadPlan,
        runs: int,
        given: Mapping[Hashable, np.ndarray | jax.Array],
        segments: int,
        rows: int,
    ) -> None:
        self.device, self.card, self.runs = device, card(device), runs
        self.module = self.card.module(plan)
        self.given = {FAULT: np.zeros(1, bool), **plan.constants, **given}
        self.resident = {
            owner: jax.device_put(x, device)
            for owner, x in given.items()
            if isinstance(x, jax.Array)
        }
        sizes: dict[Hashable, int] = {owner: x.nbytes for owner, x in self.given.items()}
        sizes |= {slot: runs * slot.bytes for slot in plan.carried}
        sizes |= {slot: rows * runs * slot.bytes for slot in plan.results}
        sizes[SEGMENTS] = segments * 16
        self.sizes = {owner: sizes[owner] for owner in plan.owners}

    def __enter__(self) -> "ThreadLaunch":
        own = {owner: size for owner, size in self.sizes.items() if owner not in self.resident}
        sizes = [8 + 16 * len(self.sizes), *own.values()]
        starts = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
        self.addresses = {owner: address_of(x) for owner, x in self.resident.items()}
        self.directory = int(self.card.call("cuMemAlloc", starts[-1]))
        self.addresses |= {x: self.directory + n for x, n in zip(own, starts[1:], strict=False)}
        places = [x for owner in self.sizes for x in (self.addresses[owner], self.sizes[owner])]
        try:
            self._upload(self.directory, np.array([self.runs, *places], np.uint64))
            for owner in self.given.keys() & own.keys():
                self.write(owner, self.given[owner])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.card.call("cuMemFree", self.directory)

    def _upload(self, address: int, array: np.ndarray | jax.Array) -> None:
        if (array := np.ascontiguousarray(array)).nbytes >= _LEAST_BYTES_IN_PIECES:
            pieces = jax.device_put(np.array_split(array.ravel().view("u1"), _PIECES), self.device)
            for piece in pieces:
                self.card.call("cuMemcpyDtoD", address, address_of(piece), piece.nbytes)
                address += piece.nbytes
            self.card.call("cuStreamSynchronize", _STREAM)  # Then JAX may use that memory again.
        elif array.size:
            self.card.call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)

    def write(self, owner: Hashable, array: np.ndarray | jax.Array) -> None:
        if array.nbytes > self.sizes[owner]:
            raise AssertionError("an array is larger than its place on the card")
        self._upload(self.addresses[owner], array)

    def _download(self, owner: Hashable, array: np.ndarray) -> np.ndarray:
        if array.nbytes > self.sizes[owner]:
            raise AssertionError("an array is larger than its place on the card")
        if array.size:
            self.card.call("cuMemcpyDtoH", array.ctypes.data, self.addresses[owner], array.nbytes)
        return array

    def read(self, slot: Slot, rows: int = 1) -> np.ndarray:
        """A slot's first rows, with the axes (rows, ..., runs)."""
        return self._download(slot, np.empty((rows, *slot.aval.shape, self.runs), slot.dtype))

    def play(self, segments: np.ndarray, is_fresh: bool) -> None:
        """Play some segments, which threads.py describes, and wait for their end."""
        self.write(SEGMENTS, segments.astype(np.int32))
        values = self.directory, self.runs, len(segments), int(is_fresh)
        shape = -(-self.runs // THREADS_IN_A_BLOCK), 1, 1, THREADS_IN_A_BLOCK, 1, 1
        function, parameters = self.module.function, (values, _PARAMETER_TYPES)
        self.card.call("cuLaunchKernel", function, *shape, 0, _STREAM, parameters, 0)
        self.card.call("cuStreamSynchronize", _STREAM)
        if self._download(FAULT, np.empty(1, bool))[0]:
            raise AssertionError("the GPU kernel met an index out of range, and did not use it")
