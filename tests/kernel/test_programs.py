"""Whole random programs, on this processor and on others."""

import platform
import re
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._kernel import cpu
from olearn_jax._kernel.nodes import Op
from tests.kernel import fuzz, test_rules
from tests.kernel.harness import LANES, assert_same, on_kernel, on_xla, program_for
from tests.rows import all_rows
from tests.sampling import sampled

ARM = [
    cpu.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 16),
    cpu.Target("arm64-apple-darwin", "apple-m1", "", 16),
]
AVX512 = cpu.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64)
ROWS = {row.name: row for row in all_rows()}
SAMPLE = "hedge", "squint", "randomised", "weighted-majority", "portfolio-newton-step"


def table_of(row):
    return np.random.default_rng(0).random((24, 3)) if row.table is None else row.table


@pytest.mark.parametrize("seed", sampled(range(80), 16))
def test_a_random_program(seed):
    fuzz.check(seed)


@pytest.mark.parametrize("seed", sampled(range(80, 100), 10))
def test_a_random_program_on_avx2(avx2, seed):
    fuzz.check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", sampled(SAMPLE, 3))
def test_learners_on_avx2(avx2, name):
    row = ROWS[name]
    studies = [ol.sweep(row.learner, table_of(row), seeds=9, engine=x) for x in ("kernel", "xla")]
    for variable in ("loss", "regret", "bound"):
        assert_allclose(*(study[variable] for study in studies), 1e-9)


def compile_also_for(monkeypatch, target):
    """The graphs and texts for a target are compiled for it, and played on this processor."""

    def for_both(text, wanted):
        if wanted.cpu == target.cpu:
            objects.append(compile_for(text, wanted))
        return compile_for(text, host)

    objects, compile_for, host = [], cpu.machine_code, cpu.host()
    cpu.driver()
    monkeypatch.setattr(cpu, "machine_code", for_both)
    monkeypatch.setattr(cpu, "host", lambda: target)
    return objects


@pytest.mark.parametrize("target", sampled([AVX512, ARM[0]], 2), ids=lambda target: target.cpu)
def test_products_along_vectors_of_other_lengths(monkeypatch, target):
    objects = compile_also_for(monkeypatch, target)
    test_rules.test_products_along_a_runs_own_axes("rank one", "float32")
    assert objects


@pytest.mark.slow
@pytest.mark.parametrize("target", ARM, ids=lambda target: target.cpu)
def test_kernels_compile_for_arm(monkeypatch, target):
    compile_for, objects = cpu.machine_code, compile_also_for(monkeypatch, target)
    for row in map(ROWS.get, SAMPLE[2:]):
        study = ol.sweep(row.learner, table_of(row), seeds=3, engine="kernel")
        assert_allclose(study["bound"], row.reference(_as_table(row))["bound"], 1e-9)
    objects.append(compile_for(cpu.driver_text(target), target))
    for_arm = b"\xcf\xfa\xed\xfe\x0c\x00\x00\x01" if "apple" in target.triple else b"\xb7\x00"
    assert len(objects) > 3
    assert all(for_arm in x[:20] for x in objects)


def _as_table(row):
    table = table_of(row)
    return table if isinstance(table, ol.adversaries.Table) else ol.adversaries.Table(table)


def test_subnormal_numbers_are_flushed_only_in_the_kernel():
    tiny = np.full((2, 3), np.finfo(np.float32).tiny)
    assert not on_kernel(lambda x: x * jnp.float32(0.3), [tiny], [LANES]).any()
    assert (tiny * np.float32(0.3) > 0).all()


def test_the_graph_and_the_schedule_are_logged(caplog):
    with caplog.at_level("DEBUG", "olearn_jax._kernel"):
        on_kernel(lambda x: (x * x + 7).sum(), [np.ones((2, 3), np.float32)], [LANES])
    graph, schedule = caplog.messages
    (line,) = re.findall(r"%\d+: float32\[3\] = fmuladd\(%\d+, %\d+, 7.0\)", graph)
    assert f"varying pass over (3,):\n    {line}" in schedule


def test_a_state_that_each_round_checks_is_written_in_place(caplog):
    features = np.random.default_rng(0).normal(size=(40, 13)).astype(np.float32)
    with caplog.at_level("DEBUG", "olearn_jax._kernel"):
        ol.run(ol.VovkAzouryWarmuth(), ol.adversaries.Table(features[:, 0], features=features))
    play = next(x for x in caplog.messages if "bool[13, 13] = ne(" in x and "repeat" in x)
    matrices = set(re.findall(r"(%\d+): float32\[13, 13\]", play))
    assert matrices and not matrices & set(re.findall(r"(%\d+) <- \1\n", play))


def test_a_lane_that_skips_a_branch_does_not_use_its_result_as_an_address():
    def look_up(table, rows):
        return jnp.minimum(jnp.maximum(rows, 0), 4), jnp.take(table, rows, axis=0, mode="clip")

    def binned(table, rows):
        skipped = jnp.full(4, 10**7, rows.dtype), jnp.zeros((4, 3), table.dtype)
        return lax.cond(table[0, 0] > 0, look_up, lambda *_: skipped, table, rows)

    random = np.random.default_rng(0)
    given = random.normal(size=(41, 5, 3)).astype(np.float32), random.integers(-3, 9, (41, 4), "i")
    assert_same(on_kernel(binned, given, [LANES] * 2), on_xla(binned)(*given))


SCATTERED = """
import ctypes, llvmlite.binding as llvm, numpy as np, olearn_jax as ol
libc, link = ctypes.CDLL(None), llvm.JITLibraryBuilder.link
libc.mmap.restype = ctypes.c_size_t
libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_size_t] * 2
reserve = lambda size: libc.mmap(0, size, 0, 0x4022, -1, 0)

def link_among_holes(*arguments):
    start = reserve(64 << 30)
    assert start < 2**63
    for size in (1 << 24, 1 << 20, 1 << 16, 1 << 12):
        while start < reserve(size) < 2**63:
            pass
    for hole in range(1, 9):
        libc.munmap(start + hole * (6 << 30), 1 << 12)
    return link(*arguments)

ol.run(ol.Hedge(0.1), np.ones((3, 2)))
llvm.JITLibraryBuilder.link = link_among_holes
assert abs(ol.run(ol.Hedge(0.1), np.ones((3, 5))).loss - 3) < 1e-5
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.system() != "Linux", reason="it arranges Linux's address space")
def test_code_loads_where_free_pages_are_gigabytes_apart():
    assert subprocess.run([sys.executable, "-c", SCATTERED]).returncode == 0


def test_a_loop_that_is_the_same_in_every_round_runs_before_them():
    """A polyhedron's diameter is such a loop."""

    def play(fixed, total, row, turn):
        return total + lax.while_loop(lambda x: x < 9, lambda x: 2 * x, fixed), ()

    program = program_for([np.ones(2, np.float32)] * 2)
    program.add("play", play, *program.arguments)
    loops = [x for x in program.stages["play"].body.graph.nodes if x.op is Op.LOOP]
    assert [x.depth for x in loops] == [0]
