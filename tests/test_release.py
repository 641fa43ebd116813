"""Programs written for the release give its results, and what it stored opens and goes on."""

import functools
import shutil

import numpy as np
import pytest

import olearn_jax as ol
from tests.release import FIXTURES, calls, stored
from tests.sampling import sampled

# The release gave these no bound, though a theorem holds.
_WITHHELD = ("Delayed(Hedge",)
_OF_THE_BOUND = "value", "valid", "per_expert", "bound", "history of bound"


@functools.cache
def recorded():
    with np.load(FIXTURES / "results.npz") as file:
        return dict(file)


def assert_as_released(call, found, tolerance=None):
    prefix = f"{call}: "
    expected = {k.removeprefix(prefix): x for k, x in recorded().items() if k.startswith(prefix)}
    assert expected
    for name, values in expected.items():
        ours = np.asarray(found[name])
        assert ours.shape == values.shape, name
        if any(x in stored.STATES.get(call, call) for x in _WITHHELD) and name in _OF_THE_BOUND:
            continue
        if values.dtype.kind == "f":
            assert ours.dtype == values.dtype, name
            rounding = tolerance or (1e-9 if values.dtype == np.float64 else 5e-5)
            np.testing.assert_allclose(ours, values, rounding, rounding, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, values, err_msg=name)


# These draw in float32 whatever the precision, so their draws round as float32 does.
_DRAWN_IN_FLOAT32 = "Regression", "Optimum", "RandomMarket", "portfolios"
_QUICK = [x for x in calls.CALLS if x.startswith(("run", "sweep"))]
_SLOW = [pytest.param(x, marks=pytest.mark.slow) for x in calls.CALLS if x not in _QUICK]


@pytest.mark.parametrize("call", sampled(_QUICK, 3) + _SLOW)
def test_a_call_gives_the_released_result(call):
    tolerance = 5e-5 if any(word in call for word in _DRAWN_IN_FLOAT32) else None
    assert_as_released(call, calls.CALLS[call](), tolerance)


@pytest.mark.parametrize("file", sampled(stored.STATES, 10), ids=stored.STATES.get)
def test_a_saved_state_goes_on(file):
    expression = stored.STATES[file]
    state = ol.load_state(FIXTURES / file, calls.build(expression))
    assert_as_released(file, stored.second_half(expression, state))


@pytest.mark.parametrize("name", stored.COMBINATIONS)
def test_a_saved_combination_goes_on(name):
    path = FIXTURES / f"combination-{name}.npz"
    assert_as_released(path.name, calls.of_frame(stored.combination(name, path).weights))


def test_a_finished_study_opens():
    assert_as_released("study", calls.of_study(ol.load_study(FIXTURES / "finished-study")), 1e-30)


@pytest.mark.parametrize("name", ["finished-study", "unfinished-study", "half-of-a-job"])
def test_a_study_resumes_and_keeps_its_tiles(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    tiles = {path: path.read_bytes() for path in folder.glob("tile-*")}
    call, play = ("one job", stored.one_job) if name == "half-of-a-job" else ("study", stored.study)
    study = play(folder)
    assert_as_released(call, calls.of_study(study))
    assert_as_released(call, calls.of_study(ol.load_study(folder)))
    assert study.attrs["engine"] == ("xla" if name == "finished-study" else "mixed")
    assert tiles and all(path.read_bytes() == content for path, content in tiles.items())
