"""The CPU as a target: its vectors, the compiling of a kernel's text, and the calls of kernels."""

import contextlib
import ctypes
import functools
import itertools
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from olearn_jax._kernel.emit import NAME
from olearn_jax._kernel.graph import Unsupported

# LLVM aligns the stack to 16 bytes only, and a vector spilled across two cache lines is slow.
_ATTRIBUTES = 'attributes #0 = { nounwind alignstack=64 "min-legal-vector-width"="512" }'
_names, _compiling = itertools.count(), threading.Lock()
_waiting: dict["Function", None] = {}

# Calls kernels: for each row of `addresses`, each row of `calls`, as `drive` describes them.
_DRIVER = """
define i8 @kernel(ptr %calls, ptr %end_of_calls, ptr %addresses, ptr %end, i64 %width) #0 {{
entry:
  {flush}
  br label %group
group:
  %row = phi ptr [%addresses, %entry], [%next_row, %played]
  br label %call
call:
  %at = phi ptr [%calls, %group], [%next, %quiet]
  %words = load [6 x i64], ptr %at
  {words}
  %function = inttoptr i64 %word0 to ptr
  %own = getelementptr i64, ptr %row, i64 %word1
  %first = trunc i64 %word2 to i32
  %count = trunc i64 %word3 to i32
  %alarm = call i1 %function(ptr %own, i32 %first, i32 %count, i64 %word4, i64 %word5)
  br i1 %alarm, label %done, label %quiet
quiet:
  %next = getelementptr i64, ptr %at, i64 6
  %more = icmp ult ptr %next, %end_of_calls
  br i1 %more, label %call, label %played
played:
  %next_row = getelementptr i64, ptr %row, i64 %width
  %more_rows = icmp ult ptr %next_row, %end
  br i1 %more_rows, label %group, label %done
done:
  {restore}
  %has_rung = zext i1 %alarm to i8
  ret i8 %has_rung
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
    """A kind of processor, in LLVM's names, and the bytes in its vector registers.

    Code that is not optimised gives the same numbers, and takes half as long to compile.
    """

    triple: str
    cpu: str
    features: str
    register_bytes: int
    is_optimised: bool = True

    def lanes(self, dtype: np.dtype) -> int:
        """Two registers or more, so that one works while the other waits for a result."""
        return max(2 * self.register_bytes, 64) // dtype.itemsize

    @property
    def has_scale(self) -> bool:
        return self.register_bytes == 64

    @property
    def has_estimates(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def has_mask_registers(self) -> bool:
        return self.register_bytes == 64


@functools.cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # Not every system lists them. The processor's name then implies them.
        features = llvm.FeatureMap()
    width = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), width)


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu,
        target.features,
        int(target.is_optimised),
        reloc="pic",
        codemodel="small",
        jit=True,
    )


@functools.cache
def _heading(target: Target) -> str:
    """As text, since each call of LLVM's waits for Python's lock while another thread traces."""
    return f'target datalayout = "{_machine(target).target_data}" target triple = "{target.triple}"'


def machine_code(text: str, target: Target) -> bytes:
    """An object file. The schedule has done what LLVM's optimiser would, so that is not run."""
    text = f"{_heading(target)}\n{text}\n{_ATTRIBUTES}"
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return _machine(target).emit_object(module)


@functools.cache
def _linker() -> llvm.LLJIT:
    """JITLink keeps code beside its constants. The older linker aborts if they land far apart."""
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Function:
    """A kernel in this process's memory. It is compiled when it is first needed, or in advance.

    All that wait are compiled together, and their code is freed with the last of them.
    """

    def __init__(self, text: str, declarations: Iterable[str], target: Target) -> None:
        self.name, self.target = f"{NAME}{next(_names)}", target
        self.text = text.replace(f"@{NAME}(", f"@{self.name}(")
        self.declarations, self.library = tuple(declarations), None
        _waiting[self] = None

    @functools.cached_property
    def address(self) -> int:
        _compile_waiting()
        with _compiling:
            return (self.library or _link([self]))[self.name]


def _link(functions: list[Function]) -> llvm.ResourceTracker:
    declarations = dict.fromkeys(line for x in functions for line in x.declarations)
    text = "\n".join([*declarations, *(x.text for x in functions)])
    builder = llvm.JITLibraryBuilder().add_object_img(machine_code(text, functions[0].target))
    for function in functions:
        builder.export_symbol(function.name)
    library = builder.add_current_process().link(_linker(), f"olearn_jax{next(_names)}")
    for function in functions:
        function.library, function.text = library, ""
    return library


def _compile_waiting() -> None:
    """What is optimised takes longest, so it goes first, while the rest gathers into one batch."""
    with _compiling:
        while waiting := list(_waiting):
            for target in sorted({x.target for x in waiting}, key=lambda x: not x.is_optimised):
                batch = [x for x in list(_waiting) if x.target == target]
                for function in batch:
                    del _waiting[function]
                # The function that is at fault is compiled again for its caller, and raises then.
                with contextlib.suppress(RuntimeError):
                    _link(batch)


def compile_in_advance() -> None:
    """Let LLVM work on another core, while this thread traces the next job."""
    if _waiting and not _compiling.locked():
        threading.Thread(target=_compile_waiting).start()


def driver_text(target: Target) -> str:
    family = target.triple.partition("-")[0].replace("arm64", "aarch64")
    if family not in _FLUSHING:
        raise Unsupported(f"a target for {family} processors")
    words = "\n  ".join(f"%word{n} = extractvalue [6 x i64] %words, {n}" for n in range(6))
    return _DRIVER.format(words=words, **_FLUSHING[family])


@functools.cache
def driver() -> Callable[..., bool]:
    function = Function(driver_text(host()), (), host())
    prototype = ctypes.CFUNCTYPE(ctypes.c_bool, *[ctypes.c_void_p] * 4, ctypes.c_int64)
    try:
        call = prototype(function.address)
    except RuntimeError as error:
        raise Unsupported(f"a way to load code on this system ({error})") from None
    call.function = function  # type: ignore[attr-defined]
    return call


def drive(calls: np.ndarray, addresses: np.ndarray) -> bool:
    """Make every call for each group of lanes in turn, without Python's lock.

    At a kernel's alarm it stops and returns True, since what that kernel left is not fit to read.

    Args:
        calls: Rows of a kernel's address, the column at which its own addresses begin, and its
            other four arguments.
        addresses: A row for each group.
    """
    calls, addresses = (np.ascontiguousarray(x, np.int64) for x in (calls, addresses))
    if not (calls.size and addresses.size):
        return False
    first, rows = calls.ctypes.data, addresses.ctypes.data
    return driver()(first, first + calls.nbytes, rows, rows + addresses.nbytes, addresses.shape[1])
