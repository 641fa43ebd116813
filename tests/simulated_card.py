"""NVIDIA's driver, as far as the launcher uses it, with each thread played on the CPU.

It keeps the driver's rules: a call needs a current context, a copy must lie within an allocation,
and new memory holds rubbish. The threads check their own indices, as they do on a card.
"""

import collections
import contextlib
import ctypes
import enum
import hashlib
import re
import threading
import types

import jax
import llvmlite.binding as llvm
import numpy as np

from olearn_jax._kernel import cpu
from olearn_jax._kernel.ptx import optimise

_ENTRY = """
define i1 @kernel(ptr %given, i32 %run, i32 %segments, i64 %is_fresh, i64 %unused) #0 {
  %directory = load ptr, ptr %given
  %fresh = trunc i64 %is_fresh to i32
  call void @thread(ptr %directory, i32 %run, i32 %segments, i32 %fresh)
  ret i1 0
}
define internal float @estimate.rcp(float %x) alwaysinline {
  %exact = fdiv float 1.0, %x
  %wrong = fmul float %exact, 0x3FF0000020000000 ; By one unit, as a card's may be, but not at 1.
  %size = call float @llvm.fabs.f32(float %x)
  %is_one = fcmp oeq float %size, 1.0
  %estimate = select i1 %is_one, float %exact, float %wrong
  ret float %estimate
}
declare float @llvm.exp2.f32(float)
attributes #0 = { nounwind }
"""
_texts, _compiled, _compiling = {}, {}, threading.Lock()


def _on_cpu(name):
    """The thread's text after the optimisations that a card's gets."""
    with _compiling:
        if name not in _compiled:
            machine = cpu._machine(cpu.host())
            text = re.sub(r"(?m)^declare .*nvvm.*", "", _texts[name]) + _ENTRY
            text = re.sub(
                r'call i32 asm "add.u32.*\(i32 (.*), i32 (.*)\) .*', r"add i32 \1, \2", text
            )
            text = text.replace("llvm.nvvm.rcp.approx.ftz.f", "estimate.rcp")
            text = text.replace("llvm.nvvm.ex2.approx.ftz.f", "llvm.exp2.f32")
            with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
                module.triple, module.data_layout = cpu.host().triple, str(machine.target_data)
                optimise(module, machine)
                code = machine.emit_object(module)
            builder = llvm.JITLibraryBuilder().add_object_img(code).export_symbol("kernel")
            _compiled[name] = builder.add_current_process().link(cpu._linker(), name)
        return _compiled[name]["kernel"]


class SimulatedDriver:
    CUresult = enum.IntEnum("CUresult", {"CUDA_SUCCESS": 0, "CUDA_ERROR_OUT_OF_MEMORY": 2})
    CUjit_option = types.SimpleNamespace(
        CU_JIT_ERROR_LOG_BUFFER=5, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES=6
    )
    OK = (CUresult.CUDA_SUCCESS,)

    def __init__(self):
        self.memory, self.launches, self.room = {}, collections.Counter(), 2**32
        self.is_initialised = self.is_default = False
        self._contexts = collections.defaultdict(list)

    @contextlib.contextmanager
    def as_default(self):
        self.is_default = True
        try:
            yield self
        finally:
            self.is_default = False

    def platform(self):
        return "gpu" if self.is_default and jax.config.jax_default_device is None else None

    def text_of(self, plan, capability):
        """It stands for the PTX."""
        name = hashlib.sha256(plan.text.encode()).hexdigest()
        _texts[name] = "\n".join([*plan.declarations, plan.text])
        return name

    def _context(self):
        return self._contexts[threading.get_ident()][-1]

    def _require_allocated(self, address, size):
        assert any(
            start <= address and address + size <= start + memory.size and owner == self._context()
            for start, (memory, owner) in list(self.memory.items())
        )

    def cuInit(self, flags):
        self.is_initialised = flags == 0
        return self.OK

    def cuDeviceGet(self, ordinal):
        assert self.is_initialised
        return *self.OK, ordinal or 0

    def cuDevicePrimaryCtxRetain(self, device):
        return *self.OK, 100 + device

    def cuCtxPushCurrent(self, context):
        self._contexts[threading.get_ident()].append(context)
        return self.OK

    def cuCtxPopCurrent(self):
        return *self.OK, self._contexts[threading.get_ident()].pop()

    def cuModuleLoadDataEx(self, image, count, options, values):
        assert self._context() and image.endswith(b"\0")
        return *self.OK, _on_cpu(image[:-1].decode())

    def cuModuleGetFunction(self, module, name):
        assert self._context() and name == b"kernel"
        return *self.OK, module

    def cuModuleUnload(self, module):
        return self.OK

    def cuMemAlloc(self, size):
        assert size > 0
        if size > self.room:
            return self.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
        memory = np.full(size, 0xFF, np.uint8)
        self.memory[memory.ctypes.data] = memory, self._context()
        return *self.OK, memory.ctypes.data

    def cuMemFree(self, address):
        assert self.memory.pop(address)[1] == self._context()
        return self.OK

    def cuMemcpyHtoD(self, target, source, size):
        self._require_allocated(target, size)
        ctypes.memmove(target, source, size)
        return self.OK

    cuMemcpyDtoD = cuMemcpyHtoD

    def cuMemcpyDtoH(self, target, source, size):
        self._require_allocated(source, size)
        ctypes.memmove(target, source, size)
        return self.OK

    def cuLaunchKernel(self, function, *arguments):
        *shape, shared_bytes, _, (values, _), extra = arguments
        directory, runs, segments, is_fresh = values
        assert shape[0] * shape[3] >= runs and shape[3] <= 1024 and (shared_bytes, extra) == (0, 0)
        self._require_allocated(directory, 8)
        self.launches[self._context()] += 1
        calls = [(function, 0, run, segments, is_fresh, 0) for run in reversed(range(runs))]
        cpu.drive(np.array(calls), np.array([[directory]]))
        return self.OK

    def cuStreamSynchronize(self, stream):
        assert self._context()
        return self.OK
