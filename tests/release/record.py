"""Writes the fixtures of 0.2.0. Only that release's own code may run it:

git worktree add ../release 0454aaf && cp -r tests/release ../release/tests/
cd ../release && python -m tests.release.record

Those of 0.1.0 were written by this file as it is in the commit 0454aaf.
"""

import collections
import contextlib
import pathlib
import shutil
import tempfile
from unittest import mock

import jax
import numpy as np

import olearn_jax as ol
from olearn_jax._sweep import folder, slices, tile_sizes, tiles, workers
from tests.release import stored_0_2 as stored
from tests.release.calls import HALF, ROUNDS, build


def state(expression, file):
    learner = build(expression)
    half = ol.run(learner, stored.LEARNERS[expression], rounds=HALF, seed=5).state
    ol.save_state(stored.FOLDER / file, learner, half)
    return stored.second_half(expression)(half)


@contextlib.contextmanager
def stopping():
    """The folder is left as if all but the first two seeds had been stopped after three slices."""

    def save_some(self, job, runs):
        saves[job, runs.sequences[0]] += 1
        if runs.sequences[0] == 0 or saves[job, runs.sequences[0]] == 3:
            save(self, job, runs)

    def two_seeds(self, workers):
        return [tile_sizes.Tile(len(self.job.settings), 2)]

    saves, save = collections.Counter(), folder.Folder.save
    pace = property(lambda _: 45, lambda *_: None)
    with (
        mock.patch.object(slices.Pace, "rounds", pace, create=True),
        mock.patch.object(workers, "_SECONDS_BETWEEN_SAVES", 0),
        mock.patch.object(tiles.TiledJob, "choose_tiles", two_seeds),
        mock.patch.multiple(folder.Folder, save=save_some, finish=mock.Mock()),
    ):
        yield


def main():
    assert ol.__version__ == "0.2.0"
    (target := stored.FOLDER).mkdir(parents=True)
    names = vars(ol) | vars(ol.bandits)
    learners = {k for k, x in names.items() if isinstance(x, type) and issubclass(x, ol.Learner)}
    bases = {"Learner", "PointLearner", "Reduction", "Bandit"}
    results = {"learners": {"names": sorted(learners - bases)}}
    for name, play in stored.STOPPED.items():
        with stopping():
            results[name] = stored.of_study(play(folder=target / name))
    for name, play in stored.FINISHED.items():
        results[name] = stored.of_study(play(folder=target / name))
    for name, combine in stored.COMBINATIONS.items():
        combine(None).save(path := target / f"combination-{name}.npz")
        results[path.name] = stored.of_combination(name, path)
    with tempfile.TemporaryDirectory() as name:
        results["command"] = stored.of_study(stored.sweep_command(scratch := pathlib.Path(name)))
        shutil.copytree(scratch, target / "command", ignore=shutil.ignore_patterns("*.png"))
        stored.combine_command(scratch, HALF)
        shutil.copy(scratch / "run.npz", target / "combination-command.npz")
        results["combination-command.npz"] = stored.combine_command(scratch, ROUNDS)
    results |= {file: state(expression, file) for expression, file in stored.STATES.items()}
    with jax.enable_x64(True):
        for expression in stored.IN_FLOAT64:
            file = f"float64-{stored.STATES[expression]}"
            results[file] = state(expression, file)

    arrays = {f"{call}: {k}": np.asarray(x) for call in results for k, x in results[call].items()}
    arrays = {name: x.astype(str) if x.dtype == object else x for name, x in arrays.items()}
    np.savez_compressed(target / "results.npz", **arrays)


if __name__ == "__main__":
    main()
