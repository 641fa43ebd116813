"""Writes the fixtures of a release. Only that release's own code may run it:

git worktree add ../release 4046409 && cp -r tests/release ../release/tests/
cd ../release && python -m tests.release.record
"""

import shutil

import numpy as np

import olearn_jax as ol
from tests.release import FIXTURES, calls, stored


def main():
    FIXTURES.mkdir(parents=True)
    results = {name: call() for name, call in calls.CALLS.items()}
    for file, expression in stored.STATES.items():
        state = stored.first_half(expression)
        ol.save_state(FIXTURES / file, calls.build(expression), state)
        results[file] = stored.second_half(expression, state)
    for name in stored.COMBINATIONS:
        stored.combination(name).save(path := FIXTURES / f"combination-{name}.npz")
        results[path.name] = calls.of_frame(stored.combination(name, path).weights)

    results["study"] = calls.of_study(stored.study(FIXTURES / "finished-study"))
    unfinished = shutil.copytree(FIXTURES / "finished-study", FIXTURES / "unfinished-study")
    for path in [unfinished / "study.npz", *sorted(unfinished.glob("tile-*"))[::2]]:
        path.unlink()
    results["one job"] = calls.of_study(stored.one_job(half := FIXTURES / "half-of-a-job"))
    for path in [half / "study.npz", min(half.glob("tile-*"))]:
        path.unlink()

    arrays = {f"{call}: {k}": np.asarray(x) for call in results for k, x in results[call].items()}
    arrays = {name: x.astype(str) if x.dtype == object else x for name, x in arrays.items()}
    np.savez_compressed(FIXTURES / "results.npz", **arrays)


if __name__ == "__main__":
    main()
