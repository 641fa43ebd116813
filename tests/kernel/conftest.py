import llvmlite.binding as llvm
import pytest

from olearn_jax._kernel import cpu


@pytest.fixture
def avx2(monkeypatch):
    """Compile for a processor without AVX-512, and play on this one."""
    if not cpu.host().triple.startswith("x86_64") or not llvm.get_host_cpu_features().get("avx2"):
        pytest.skip("this processor cannot run AVX2")
    cpu.driver()
    target = cpu.Target(cpu.host().triple, "haswell", "", 32)
    monkeypatch.setattr(cpu, "host", lambda: target)
