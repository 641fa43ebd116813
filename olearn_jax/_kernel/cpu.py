"""The CPU as a target: its vectors, the compiling of a kernel's text, and the calls of kernels."""

import ctypes
import functools
import itertools
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from olearn_jax._kernel.emit import NAME
from olearn_jax._kernel.graph import Unsupported

_ATTRIBUTES = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
_libraries = itertools.count()

# Calls kernels: for each row of `addresses`, each row of `calls`, as `drive` describes them.
_DRIVER = """
define void @kernel(ptr %calls, ptr %end_of_calls, ptr %addresses, ptr %end, i64 %width) #0 {{
entry:
  {flush}
  br label %group
group:
  %row = phi ptr [%addresses, %entry], [%next_row, %played]
  br label %call
call:
  %at = phi ptr [%calls, %group], [%next, %call]
  %words = load [6 x i64], ptr %at
  {words}
  %function = inttoptr i64 %word0 to ptr
  %own = getelementptr i64, ptr %row, i64 %word1
  %first = trunc i64 %word2 to i32
  %count = trunc i64 %word3 to i32
  call void %function(ptr %own, i32 %first, i32 %count, i64 %word4, i64 %word5)
  %next = getelementptr i64, ptr %at, i64 6
  %more = icmp ult ptr %next, %end_of_calls
  br i1 %more, label %call, label %played
played:
  %next_row = getelementptr i64, ptr %row, i64 %width
  %more_rows = icmp ult ptr %next_row, %end
  br i1 %more_rows, label %group, label %done
done:
  {restore}
  ret void
}}
{declarations}
"""
# Subnormal numbers are flushed to 0, as XLA flushes them. They are very slow on some cores.
_FLUSHING = {
    "x86_64": {
        "flush": """%mode = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %mode)
  %before = load i32, ptr %mode
  %flushing = or i32 %before, 32832
  store i32 %flushing, ptr %mode
  call void @llvm.x86.sse.ldmxcsr(ptr %mode)""",
        "restore": "store i32 %before, ptr %mode call void @llvm.x86.sse.ldmxcsr(ptr %mode)",
        "declarations": """declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)""",
    },
    "aarch64": {
        "flush": """%before = call i64 @llvm.aarch64.get.fpcr()
  %flushing = or i64 %before, 16777216
  call void @llvm.aarch64.set.fpcr(i64 %flushing)""",
        "restore": "call void @llvm.aarch64.set.fpcr(i64 %before)",
        "declarations": """declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)""",
    },
}


class Target(NamedTuple):
    """A kind of processor, in LLVM's names, and the bytes in its vector registers."""

    triple: str
    cpu: str
    features: str
    register_bytes: int

    def lanes(self, dtype: np.dtype) -> int:
        """Two registers or more, so that one works while the other waits for a result."""
        return max(2 * self.register_bytes, 64) // dtype.itemsize

    @property
    def vector(self) -> int:
        return self.register_bytes // 4


@functools.cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # Not every system lists them. The processor's name then implies them.
        features = llvm.FeatureMap()
    width = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), width)


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=1, reloc="pic", codemodel="small", jit=True
    )


def machine_code(text: str, target: Target) -> bytes:
    """An object file. The schedule has done what LLVM's optimiser would, so that is not run."""
    with llvm.create_context() as context:
        with llvm.parse_assembly(f"{text}\n{_ATTRIBUTES}", context) as module:
            module.triple = target.triple
            module.data_layout = str(_machine(target).target_data)
            module.verify()
            return _machine(target).emit_object(module)


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(suppress_errors=True)


class Function:
    """A kernel in this process's memory, which is freed with this object."""

    def __init__(self, text: str, target: Target) -> None:
        library = llvm.JITLibraryBuilder().add_object_img(machine_code(text, target))
        library.add_current_process().export_symbol(NAME)
        try:
            self._library = library.link(_linker(), f"olearn_jax_{next(_libraries)}")
        except RuntimeError as error:
            raise Unsupported(f"a function that this system does not link: {error}") from None
        self.address: int = self._library[NAME]


def driver_text(target: Target) -> str:
    family = target.triple.partition("-")[0].replace("arm64", "aarch64")
    if family not in _FLUSHING:
        raise Unsupported(f"a target for {family} processors")
    words = "\n  ".join(f"%word{n} = extractvalue [6 x i64] %words, {n}" for n in range(6))
    return _DRIVER.format(words=words, **_FLUSHING[family])


@functools.cache
def driver() -> Any:
    function = Function(driver_text(host()), host())
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64)(function.address)
    call.function = function  # type: ignore[attr-defined]
    return call


def drive(calls: np.ndarray, addresses: np.ndarray) -> None:
    """Make every call for each group of lanes in turn, without Python's lock.

    Args:
        calls: Rows of a kernel's address, the column at which its own addresses begin, and its
            other four arguments.
        addresses: A row for each group.
    """
    calls, addresses = (np.ascontiguousarray(x, np.int64) for x in (calls, addresses))
    if calls.size and addresses.size:
        first, rows = calls.ctypes.data, addresses.ctypes.data
        driver()(first, first + calls.nbytes, rows, rows + addresses.nbytes, addresses.shape[1])
