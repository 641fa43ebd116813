"""A learner's state in a file."""

import os
import pathlib
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest

import olearn_jax as ol
from olearn_jax._core.storage import read_archive, write_archive

HEDGE = ol.Hedge(eta=np.log(2))
FIXTURES = pathlib.Path(__file__).parent / "fixtures"
CONTINUE = """
import sys, numpy as np, olearn_jax as ol
learner = ol.Hedge(eta=np.log(2))
print(*learner.predict(learner.update(ol.load_state(sys.argv[1], learner), [0, 1])))
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "hedge.npz"
    ol.save_state(path, HEDGE, HEDGE.update(HEDGE.init(2), [0, 1]))
    return path


@pytest.mark.slow
def test_a_new_process_continues(path):
    printed = subprocess.check_output([sys.executable, "-c", CONTINUE, path], text=True)
    np.testing.assert_allclose(np.array(printed.split(), float), [4 / 5, 1 / 5], rtol=1e-6)


def test_format_version_1_opens():
    state = ol.load_state(FIXTURES / "hedge_state_v1.npz", HEDGE)
    np.testing.assert_allclose(HEDGE.predict(state), [2 / 3, 1 / 3], rtol=1e-6)


class Keyed(ol.Learner):
    def init(self, size, key=None):
        return {"key": key, "totals": np.zeros(size, np.float32)}


@pytest.mark.parametrize(
    "learner",
    [
        ol.FixedShare(1.0, 0.1, prior=[0.5, 0.3, 0.2]),
        ol.Randomised(ol.Hedge(0.5)),
        ol.GradientTrick(ol.Specialists(ol.Delayed(ol.AdaHedge(), 2)), lambda a, x: (a - x) ** 2),
        ol.Pool([ol.Hedge(0.1), ol.Hedge(1.0), ol.Squint()], ol.AdaHedge()),
        Keyed(),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_a_state_comes_back_exactly(learner, tmp_path):
    state = learner.init(3, jax.random.key(7))
    state = jax.tree.map(lambda x: x + np.float32(0.1) if x.dtype == np.float32 else x, state)
    ol.save_state(tmp_path / "state", learner, state)
    loaded = ol.load_state(tmp_path / "state", learner)
    assert jax.tree.structure(loaded) == jax.tree.structure(state)
    for found, saved in zip(jax.tree.leaves(loaded), jax.tree.leaves(state), strict=True):
        assert found.dtype == saved.dtype
        chex.assert_equal_shape([found, saved])
        assert (found == saved).all()


def test_other_settings_are_refused(path):
    with pytest.raises(ValueError, match=r"made with learner Hedge\(eta=0.69.*Hedge\(eta=0.5\)"):
        ol.load_state(path, ol.Hedge(0.5))


def test_another_learners_state_is_refused(path):
    with pytest.raises(ValueError, match="not a state of MLPoly"):
        ol.save_state(path, ol.MLPoly(), HEDGE.init(2))


def test_a_float64_state_is_not_rounded(path):
    result = ol.run(HEDGE, np.random.default_rng(0).random((9, 3)))
    assert result.state.behind.dtype == result.bound.tightest.dtype == np.float64
    ol.save_state(path, HEDGE, result.state)
    for has_64_bits in (False, True):
        with jax.enable_x64(has_64_bits):
            chex.assert_trees_all_equal(ol.load_state(path, HEDGE), result.state, strict=True)


def test_a_damaged_file_is_named(path):
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="damaged"):
        ol.load_state(path, HEDGE)


def test_a_failed_write_keeps_the_old_state(path, monkeypatch):
    def fail(_):
        raise OSError("disk full")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        ol.save_state(path, HEDGE, HEDGE.init(2))
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_link_and_a_mode(tmp_path):
    learner, real, link = ol.Hedge(1), tmp_path / "real.npz", tmp_path / "link.npz"
    real.touch(0o640)
    link.symlink_to(real)
    ol.save_state(link, learner, learner.init(3))
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    chex.assert_trees_all_equal(ol.load_state(real, learner), learner.init(3))


def test_no_flipped_bit_changes_what_is_read(tmp_path):
    arrays, path = {"first": np.arange(3.0), "second": np.ones(2, bool)}, tmp_path / "file.npz"
    write_archive(path, "tile", 1, {"rounds": 7}, arrays)
    content, whole = path.read_bytes(), read_archive(path, "tile", 1)
    for place in range(len(content)):
        for bit in {1, 64, 1 << place % 8}:
            path.write_bytes(content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :])
            try:
                np.testing.assert_equal(read_archive(path, "tile", 1), whole)
            except ValueError as error:
                assert "is damaged, or is not a saved tile; restore it" in str(error)
