"""A thread's function as PTX, which NVIDIA's driver compiles for the card at hand."""

import pathlib
import re
from collections.abc import Sequence

import llvmlite.binding as llvm

from olearn_jax._core.tracing import Cache
from olearn_jax._kernel.emit import NAME
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._kernel.threads import TARGET, ThreadPlan

THREADS_IN_A_BLOCK = 64
# A report would take every register, though the turns need few. With a cap twice the threads fit.
_CAP_ON_REGISTERS, _MOST_BYTES_UNDER_THE_CAP = 128, 400
_ENTRY = f"""
define ptx_kernel void @{NAME}(ptr %directory, i32 %runs, i32 %segments, i32 %is_fresh) #0 {{
entry:
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %place = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %block, {THREADS_IN_A_BLOCK}
  %run = add i32 %first, %place
  %is_run = icmp ult i32 %run, %runs
  br i1 %is_run, label %play, label %end
play:
  call void @thread(ptr %directory, i32 %run, i32 %segments, i32 %is_fresh)
  br label %end
end:
  ret void
}}
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
attributes #0 = {{ nounwind "denormal-fp-math-f32"="preserve-sign,preserve-sign" }}
"""
# NVIDIA's finder knows of wheels, conda and CUDA_HOME, but not of the toolkit's usual place.
_IN_THE_TOOLKIT = pathlib.Path("/usr/local/cuda/nvvm/libdevice/libdevice.10.bc")
_compiled: Cache[str] = Cache(128)


def ptx_of(plan: ThreadPlan, capability: float) -> str:
    """The entry is `kernel(ptr directory, i32 runs, i32 segments, i32 is_fresh)`.

    The driver compiles PTX for any later card. Compute capability 8 brought a maximum that passes
    NaN on, and CUDA 13 knows no card before 7.5.
    """
    architecture = "sm_80" if capability >= 8 else "sm_75"
    key = plan.digest, architecture
    ptx = _compiled.get(key, lambda: _compile(plan.text, plan.declarations, architecture))
    if plan.turn_bytes > _MOST_BYTES_UNDER_THE_CAP:
        return ptx
    return re.sub(r"\.entry[^)]*\)", rf"\g<0>\n.maxnreg {_CAP_ON_REGISTERS}", ptx, count=1)


def _compile(text: str, declarations: Sequence[str], architecture: str) -> str:
    text = "\n".join([*declarations, text, _ENTRY])
    from_c = re.findall(r"^declare \w+ @(\w+)\(", text, re.MULTILINE)
    for name in from_c:
        text = text.replace(f" @{name}(", f" @__nv_{name}(")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TARGET.triple).create_target_machine(cpu=architecture, opt=2)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = TARGET.triple, str(machine.target_data)
        if from_c:
            library = llvm.parse_bitcode(_libdevice(from_c[0]), context)
            library.triple, library.data_layout = module.triple, module.data_layout
            module.link_in(library)
            for function in module.functions:
                if function.name != NAME and not function.is_declaration:
                    function.linkage = "internal"
        optimise(module, machine)
        return machine.emit_assembly(module)


def optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Inline the stages and turn their arrays into registers. No rounding changes."""
    module.verify()
    options = llvm.PipelineTuningOptions(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)


def _libdevice(wanted: str) -> bytes:
    """NVIDIA's mathematical library, which stands in for C's."""
    try:
        from cuda.pathfinder import find_bitcode_lib

        return pathlib.Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError):
        if _IN_THE_TOOLKIT.exists():
            return _IN_THE_TOOLKIT.read_bytes()
        raise Unsupported(
            f"the function {wanted} on a GPU (pip install 'olearn-jax[cuda]' brings it)"
        ) from None
