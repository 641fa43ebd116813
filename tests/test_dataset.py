"""A data set's minibatches, as every engine draws them."""

import numpy as np
import pandas as pd
import pytest

import olearn_jax as ol
from olearn_jax._engine.precision import tables_in
from olearn_jax._engine.sequences import sequences_of
from olearn_jax.adversaries import Dataset

ROWS = np.arange(23)
X = np.float32(ROWS[:, None] * [1, -1])


def drawn(data, seeds=(0,), on_kernel=True):
    found = sequences_of(data, np.uint32(seeds), data.rounds, np.dtype("f4"), on_kernel)
    return [x.outcomes for x in found]


def test_each_seed_and_epoch_has_its_own_order_on_both_engines():
    data = Dataset((X, ROWS), batch=4, epochs=30)
    (x, y), (_, other) = drawn(data, (0, 1))
    assert y.shape == (180, 4) and y.dtype.kind == "i"
    np.testing.assert_array_equal(x, X[y])
    np.testing.assert_array_equal(y, drawn(data, on_kernel=False)[0][1])
    epochs = np.concatenate([y, other]).reshape(60, 24)
    assert all(set(epoch) == set(ROWS) and epoch[-1] == epoch[0] for epoch in epochs)
    assert len(np.unique(epochs, axis=0)) == 60


def test_data_frames_in_their_own_order():
    frame = pd.DataFrame({"a": X[:, 0], "b": ROWS > 5, "y": ROWS}, index=ROWS[::-1])
    data = Dataset({"x": frame[["a", "b"]], "y": frame["y"]}, batch=4, epochs=2, shuffle=False)
    (found,) = drawn(data)
    np.testing.assert_array_equal(found["y"].ravel(), np.tile([*ROWS, 0], 2))
    np.testing.assert_array_equal(found["x"][1], [[4, 0], [5, 0], [6, 1], [7, 1]])


def test_only_floats_set_the_precision():
    assert [x.dtype for x in tables_in([Dataset((X, ROWS.tolist()))])] == [np.float32]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, ROWS[1:]), {}, "equally many rows"),
        ((X, 3.0), {}, "a row for each example"),
        ({}, {}, "a row for each example"),
        (X, {"batch": 24}, "has 23 rows"),
        (X, {"epochs": 0}, "epochs"),
        (X, {"shuffle": "no"}, "True or False"),
        ((X, pd.Series(["cat"] * 23)), {}, r"data\[1\] holds text, such as 'cat'. Number"),
        (pd.DataFrame({"a": ROWS, "kind": "7"}), {}, r"data\['kind'\] holds text"),
        ((pd.DataFrame(X), pd.Series(ROWS)[::-1]), {}, "other rows"),
    ],
)
def test_bad_data_is_refused(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ol.adversaries.Dataset(data, **options)
