"""A study's folder that two calls use at once, or that cannot be written."""

import errno
import os
import pathlib
import shutil

import pytest
import xarray as xr

import olearn_jax as ol
from olearn_jax._sweep.store import folder
from tests.release import stored_0_2
from tests.test_folders import study


def meanwhile(monkeypatch, owner, name, other_call):
    """Make the other call just before the first use of a function."""

    def interrupted(*given, **named):
        monkeypatch.setattr(owner, name, function)
        results.append(other_call())
        return function(*given, **named)

    function, results = getattr(owner, name), []
    monkeypatch.setattr(owner, name, interrupted)
    return results


def test_a_call_finishes_although_the_same_call_finished_while_it_wrote(monkeypatch, tmp_path):
    others = meanwhile(monkeypatch, os, "fsync", lambda: study(folder=tmp_path))
    xr.testing.assert_identical(study(folder=tmp_path), others[0])
    xr.testing.assert_equal(ol.load_study(tmp_path), others[0])


def test_of_two_sweeps_that_begin_together_one_is_refused(monkeypatch, tmp_path):
    others = meanwhile(monkeypatch, folder.Folder, "_take_runs", lambda: study(31, folder=tmp_path))
    with pytest.raises(ValueError, match="another sweep has just begun there"):
        study(folder=tmp_path)
    xr.testing.assert_equal(ol.load_study(tmp_path), others[0])


def test_a_call_leaves_the_result_of_an_extension_that_overtook_it(monkeypatch, tmp_path):
    meanwhile(
        monkeypatch, folder.Folder, "finish", lambda: study(seeds=9, folder=tmp_path, extend=True)
    )
    assert study(folder=tmp_path).sizes["seed"] == 7
    assert ol.load_study(tmp_path).sizes["seed"] == 9


def test_a_call_leaves_the_result_of_a_sweep_that_took_its_folder(monkeypatch, tmp_path):
    def take_folder():
        (tmp_path / "plan.npz").unlink()
        return study(31, folder=tmp_path)

    others = meanwhile(monkeypatch, folder.Folder, "finish", take_folder)
    with pytest.warns(UserWarning, match="returned but not saved"):
        assert study(folder=tmp_path).attrs["rounds"] == 30
    xr.testing.assert_equal(ol.load_study(tmp_path), others[0])


def test_a_result_without_its_plan_is_not_replaced_by_another_study(tmp_path):
    first = study(folder=tmp_path)
    (tmp_path / "plan.npz").unlink()
    with pytest.raises(ValueError, match="different study"):
        study(31, folder=tmp_path)
    xr.testing.assert_identical(study(folder=tmp_path), first)


@pytest.fixture(params=[errno.EACCES, errno.EROFS], ids=errno.errorcode.get)
def read_only(request, monkeypatch, tmp_path):
    """Copies a stored folder. Its modes would not bind the superuser, so its writes are refused."""

    def refuse(path, *_, **__):
        raise OSError(request.param, os.strerror(request.param), str(path))

    def copy(name, without):
        ignored = shutil.ignore_patterns(*without)
        path = shutil.copytree(stored_0_2.FOLDER / name, tmp_path / name, ignore=ignored)
        for method in "touch", "unlink":
            monkeypatch.setattr(pathlib.Path, method, refuse)
        return path

    return copy


@pytest.mark.parametrize("without", [[], ["tile-*", "plan.npz"]], ids=["whole", "result alone"])
def test_a_finished_sweep_is_repeated_on_a_read_only_folder(read_only, without):
    path = read_only("user", without)
    saved = ol.load_study(path)
    xr.testing.assert_allclose(stored_0_2.FINISHED["user"](folder=path)[list(saved)], saved)


def test_an_unfinished_sweep_says_that_its_folder_is_read_only(read_only):
    with pytest.raises(PermissionError, match="cannot be written, and this study is not finished"):
        stored_0_2.STOPPED["user-stopped"](folder=read_only("user-stopped", []))
