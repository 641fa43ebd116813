"""What each earlier release stored opens, whole, and goes on."""

import functools
import shutil

import jax
import numpy as np
import pytest

import olearn_jax as ol
from tests.release import calls, stored_0_1, stored_0_2
from tests.sampling import sampled
from tests.test_folders import played  # noqa: F401

RELEASES = stored_0_1, stored_0_2


@functools.cache
def recorded(release):
    with np.load(release.FOLDER / "results.npz") as file:
        return dict(file)


def assert_as_released(release, call, found, tolerance=None, but=()):
    """What the release gave, but for the results whose names hold one of some words."""
    prefix, results = f"{call}: ", recorded(release)
    expected = {k.removeprefix(prefix): x for k, x in results.items() if k.startswith(prefix)}
    expected = {k: x for k, x in expected.items() if not any(word in k for word in but)}
    assert expected
    for name, values in expected.items():
        ours = np.asarray(found[name])
        assert ours.shape == values.shape, name
        if values.dtype.kind == "f":
            assert ours.dtype == values.dtype, name
            usual = 1e-9 if values.dtype == np.float64 else 5e-5
            rounding = usual if tolerance is None else tolerance
            np.testing.assert_allclose(ours, values, rounding, rounding, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, values, err_msg=name)


def test_every_learner_of_the_release_has_a_stored_state():
    def learners_in(tree):
        for part in jax.tree.leaves(tree, lambda x: isinstance(x, ol.Learner)):
            if isinstance(part, ol.Learner):
                yield type(part).__name__
                yield from learners_in(list(vars(part).values()))

    stored = set(learners_in([calls.build(x) for x in stored_0_2.STATES]))
    released = set(recorded(stored_0_2)["learners: names"])
    assert stored == released and len(released) == 59


@pytest.mark.parametrize("expression", sampled(stored_0_2.STATES, 12))
def test_a_saved_state_goes_on(expression):
    go_on = stored_0_2.second_half(expression)
    for release in (x for x in RELEASES if expression in x.STATES):
        file = release.STATES[expression]
        state = ol.load_state(release.FOLDER / file, calls.build(expression))
        # 0.1.0 gave this no bound, though a theorem holds.
        is_withheld = release is stored_0_1 and "Delayed(Hedge" in expression
        found = go_on(state)
        if expression == "FlipFlop()":  # Its constant was 4.64, where its paper has 3.73.
            found["bound"] += 0.91 * np.ptp(calls.TABLES["losses"].outcomes, axis=1).max()
        assert_as_released(release, file, found, but=["bound"] * is_withheld)


@pytest.mark.parametrize("expression", sampled(stored_0_2.IN_FLOAT64, 5))
def test_a_state_in_float64_goes_on(expression, x64):
    file = f"float64-{stored_0_2.STATES[expression]}"
    state = ol.load_state(stored_0_2.FOLDER / file, calls.build(expression))
    assert_as_released(stored_0_2, file, stored_0_2.second_half(expression)(state))


@pytest.mark.parametrize("name", sampled(stored_0_1.COMBINATIONS, 4))
def test_a_combination_of_0_1_goes_on(name):
    path = stored_0_1.FOLDER / f"combination-{name}.npz"
    weights = stored_0_1.combination(name, path).weights
    assert_as_released(stored_0_1, path.name, calls.of_frame(weights))


@pytest.mark.parametrize("name", sampled(stored_0_2.COMBINATIONS, 4))
def test_a_combination_of_0_2_goes_on(name):
    path = stored_0_2.FOLDER / f"combination-{name}.npz"
    assert_as_released(stored_0_2, path.name, stored_0_2.of_combination(name, path))


@pytest.mark.slow
def test_the_daily_command_goes_on(tmp_path):
    shutil.copy(path := stored_0_2.FOLDER / "combination-command.npz", tmp_path / "run.npz")
    assert_as_released(stored_0_2, path.name, stored_0_2.combine_command(tmp_path, calls.ROUNDS))


@pytest.mark.parametrize(
    ("release", "folder", "call"),
    [
        (stored_0_1, "finished-study", "study"),
        (stored_0_2, "command/study", "command"),
        *((stored_0_2, name, name) for name in stored_0_2.FINISHED),
    ],
)
def test_a_finished_study_opens_with_exactly_its_numbers_and_labels(release, folder, call):
    study = ol.load_study(release.FOLDER / folder)
    assert_as_released(release, call, stored_0_2.of_study(study), tolerance=0)


@pytest.mark.parametrize("name", ["finished-study", "unfinished-study", "half-of-a-job"])
def test_a_study_of_0_1_resumes_and_keeps_its_tiles(name, tmp_path):
    folder = shutil.copytree(stored_0_1.FOLDER / name, tmp_path / name)
    tiles = {path: path.read_bytes() for path in folder.glob("tile-*")}
    is_one_job = name == "half-of-a-job"
    call, play = ("one job", stored_0_1.one_job) if is_one_job else ("study", stored_0_1.study)
    study = play(folder)
    assert_as_released(stored_0_1, call, calls.of_study(study))
    assert_as_released(stored_0_1, call, calls.of_study(ol.load_study(folder)))
    assert study.attrs["engine"] == ("xla" if name == "finished-study" else "mixed")
    assert tiles and all(path.read_bytes() == content for path, content in tiles.items())


STUDIES = stored_0_2.FINISHED | stored_0_2.STOPPED


@pytest.mark.parametrize("name", sampled(STUDIES, 5))
def test_a_study_of_0_2_resumes_each_run_where_it_stopped(name, tmp_path, played):  # noqa: F811
    folder = shutil.copytree(stored_0_2.FOLDER / name, tmp_path / name)
    done = {path: np.load(path)["run done"] for path in folder.glob("tile-*")}
    rounds = max(x.max() for x in done.values())
    finished = {path: path.read_bytes() for path, x in done.items() if x.min() == rounds}
    stopped = sorted(n for x in done.values() for n in x.flat if n < rounds)
    assert finished and bool(stopped) == (name in stored_0_2.STOPPED)

    study = STUDIES[name](folder=folder)
    assert sorted(played) == stopped
    assert all(path.read_bytes() == content for path, content in finished.items())
    # Under the gradient trick, 0.2.0 gave these names to the linearised regret.
    but = ["regret", "comparator"] if name in ("linearised", "regression-stopped") else []
    tolerance = 5e-5 if name == "regression-stopped" else None  # Its rounds are drawn in float32.
    for found in study, ol.load_study(folder):
        assert_as_released(stored_0_2, name, stored_0_2.of_study(found), tolerance, but)


@pytest.mark.slow
def test_the_sweep_command_resumes(tmp_path):
    shutil.copytree(stored_0_2.FOLDER / "command", tmp_path, dirs_exist_ok=True)
    (tmp_path / "regret.png").touch()  # The release wrote a figure too, which was not kept.
    tiles = {path: path.read_bytes() for path in tmp_path.glob("study/tile-*")}
    study = stored_0_2.sweep_command(tmp_path)
    assert_as_released(stored_0_2, "command", stored_0_2.of_study(study))
    assert tiles == {path: path.read_bytes() for path in tmp_path.glob("study/tile-*")}
