"""examples/digits_model.py, at its full size, against NumPy loops."""

import pathlib
import runpy

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from sklearn.datasets import load_digits

import olearn_jax as ol
from olearn_jax._engine.sequences import sequences_of

ROOT = pathlib.Path(__file__).parents[1]
matplotlib.use("agg")


def loss_and_gradient(point, pixels, labels):
    rows = np.c_[np.ones(len(labels)), pixels]
    logs = log_softmax(rows @ point, 1)
    errors = (np.exp(logs) - np.eye(10)[labels]) / len(labels)
    return -logs[np.arange(len(labels)), labels].mean(), rows.T @ errors


def points_of(name, eta, pixels, labels, batches):
    x, first, second, total = np.zeros((4, 65, 10))
    wealth, hints, squares = 1.0, [], 0.0
    for t, rows in enumerate(batches, 1):
        yield x
        g = loss_and_gradient(x, pixels[rows], labels[rows])[1]
        length = np.linalg.norm(g)
        if name == "SGD":
            x = x - eta * g
        elif name == "Adam":
            first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
            x = x - eta * first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)
        elif name == "AdaGrad":
            second = second + g**2
            x = x - eta * g / np.sqrt(0.1 + second + 1e-7)
        elif name == "coin betting":
            coin = -g / max(length, 1)
            wealth, total = wealth + (coin * x).sum(), total + coin
            x = wealth * total / (t + 1)
        else:
            clipped = g * min(1, max(hints or [length]) / length)
            total, squares, hints = total + clipped, squares + (clipped**2).sum(), [*hints, length]
            s, v, h = np.linalg.norm(total), hints[0] ** 2 + squares, max(hints)
            size = hints[0] ** 2 * (2 * v + h * s) / (2 * (v + h * s) ** 2 * v**0.5)
            x = -total * size * np.exp(s**2 / (2 * v + 2 * h * s))


@pytest.mark.slow
def test_digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = ROOT / "examples" / "digits_model.py"
    assert len(script.read_text(encoding="utf-8").splitlines()) <= 40
    tree = runpy.run_path(str(script))["main"]()
    assert (tmp_path / "digits_model.png").stat().st_size > 10_000 and tree.attrs[
        "engine"
    ] == "kernel"

    pixels, labels = load_digits(return_X_y=True)
    pixels, is_test = pixels / 16, np.arange(len(labels)) % 7 < 2
    numbered = ol.adversaries.Dataset((np.flatnonzero(~is_test),), batch=16, epochs=20)
    (batches,) = sequences_of(numbered, [np.uint32(9)], 1620, np.dtype("f4"))[0].outcomes
    table, manual = (
        ol.stats.summary(tree, of="test loss"),
        (ROOT / "docs/gallery.md").read_text("utf-8"),
    )
    assert len(table) == 5 and not table["at_edge"].any()
    for name, node in ol.stats.at_best(tree, of="test loss").children.items():
        points = [*points_of(name, table["eta"][name], pixels, labels, batches)][80::81]
        expected = [loss_and_gradient(x, pixels[is_test], labels[is_test])[0] for x in points]
        assert_allclose(node["test loss"].sel(seed=9), expected, 1e-3, err_msg=name)
        (row,) = [x for x in manual.splitlines() if x.startswith(f"| {name} |")]
        assert_allclose(float(row.split("|")[3].split()[0]), table["test loss"][name], atol=1e-3)
