"""Every code example in this manual and in that of 0.2.0 runs, and examples/ shows what it says."""

import ast
import doctest
import functools
import io
import pathlib
import re
import runpy
import shlex
import subprocess
import tempfile
import unittest
import zipfile

import matplotlib
import numpy as np
import pytest
import typer
from matplotlib import pyplot

import olearn_jax as ol
from olearn_jax._cli import app
from olearn_jax._cli.expressions import Grids, parse
from olearn_jax._core.module import Module
from tests.sampling import sampled

ROOT = pathlib.Path(__file__).parents[1]
PAGES = {
    x.name: x.read_text(encoding="utf-8") for x in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
matplotlib.use("agg")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run(code, name):
    names = {"__name__": "__main__"}
    exec(compile("\n".join(code), name, "exec"), names)
    pyplot.close("all")
    assert "ol" in names
    for case in (
        x for x in names.values() if isinstance(x, type) and issubclass(x, unittest.TestCase)
    ):
        result = unittest.defaultTestLoader.loadTestsFromTestCase(case).run(unittest.TestResult())
        assert result.testsRun and result.wasSuccessful(), result.failures + result.errors


@pytest.mark.parametrize("page", sampled(sorted(x for x in PAGES if blocks(PAGES[x], "python")), 7))
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(blocks(PAGES[page], "python"), page)


@functools.cache
def released(pattern):
    """The text of some files of 0.2.0, by their paths."""
    if not (ROOT / ".git").exists():
        pytest.skip("the manual of 0.2.0 is in the git history, which this copy lacks")
    archive = subprocess.check_output(
        ["git", "archive", "--format=zip", "0454aaf", pattern], cwd=ROOT
    )
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        return {x: files.read(x).decode() for x in files.namelist() if not x.endswith("/")}


@pytest.mark.slow
def test_the_pages_of_the_released_manual_run(tmp_path, monkeypatch):
    """Each runs up to its last block that today's page lacks. The test above runs the others."""
    pages = {path: blocks(text, "python") for path, text in released("*.md").items()}
    assert sum(map(bool, pages.values())) == 12
    for path, code in pages.items():
        today = blocks(PAGES.get(name := pathlib.Path(path).name, ""), "python")
        if changed := [n for n, block in enumerate(code) if block not in today]:
            monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
            run(code[: changed[-1] + 1], f"{name} of 0.2.0")


def docstring_examples(sources):
    documented = ast.Module, ast.ClassDef, ast.FunctionDef
    nodes = (x for text in sources for x in ast.walk(ast.parse(text)) if isinstance(x, documented))
    examples = (doctest.DocTestParser().get_examples(ast.get_docstring(x) or "") for x in nodes)
    return {tuple(line.source for line in lines) for lines in examples if lines}


@pytest.mark.slow
def test_the_examples_of_the_released_reference_run(tmp_path, monkeypatch):
    """Those that today's docstrings still have are run as doctests."""
    monkeypatch.chdir(tmp_path)
    examples = docstring_examples(released("olearn_jax/*.py").values())
    assert len(examples) >= 59
    sources = (x.read_text(encoding="utf-8") for x in ROOT.glob("olearn_jax/**/*.py"))
    for code in sorted(examples - docstring_examples(sources)):
        run(code, "a docstring of 0.2.0")


@pytest.mark.parametrize("is_released", sampled([False, True], 2), ids=["today", "0.2.0"])
def test_commands_in_the_manual_parse(is_released):
    pages = (released("*.md") if is_released else PAGES).values()
    text = "".join(x for page in pages for x in blocks(page, "sh")).replace("\\\n", " ")
    commands = [
        shlex.split(x, comments=True) for x in re.findall(r"^olearn (.*)", text, re.MULTILINE)
    ]
    assert len(commands) > 5
    for name, *words in commands:
        flags = typer.main.get_command(app).commands[name].make_context(name, words).params
        for given in (flags.get("learner"), flags.get("adversary")):
            for expression in [given] if isinstance(given, str) else given or ():
                assert parse(expression, Module, Grids(flags.get("grid")))


def test_the_reference_has_every_public_name():
    text = "".join(x.read_text(encoding="utf-8") for x in ROOT.glob("docs/api/*.md"))
    assert sorted(re.findall(r"::: olearn_jax\.(\w+)", text)) == sorted(
        {*ol.__all__, "plots", "stats"}
    )


def test_every_learner_has_an_example_a_source_and_a_guarantee():
    names = {name: getattr(space, name) for space in (ol, ol.bandits) for name in space.__all__}
    learners = {k: x for k, x in names.items() if isinstance(x, type) and issubclass(x, ol.Learner)}
    checked = PAGES["guarantees.md"].partition("## How each bound was checked")[2]
    for name in learners.keys() - {
        "Learner",
        "PointLearner",
        "PortfolioLearner",
        "Reduction",
        "Bandit",
    }:
        assert ">>> " in learners[name].__doc__ and "References:" in learners[name].__doc__, name
        assert f"`{name}`" in checked, name


def test_the_files_that_the_architecture_names_exist():
    for name in re.findall(r"`([\w/]+\.py)`", PAGES["architecture.md"]):
        assert any((ROOT / "olearn_jax").rglob(name)), name


def example(name, **sizes):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](**sizes)


def test_reductions():
    table = example("reductions", rounds=200, seeds=1)
    assert (table["regret"] <= table["bound"]).all()
    np.testing.assert_allclose(table["bound"][1:], np.log(10) * np.array([2, 0.5]), 1e-6)


def test_mixability():
    table = example("mixability")
    assert table["valid"].tolist() == [True, False, False, True, True, True]
    assert (table["regret"] <= table["bound"])[table["valid"]].all()
    assert table["regret"]["mean", 0.125] > 2 * table["regret"]["substitution", 0.5]


def test_gradient_trick():
    mixable, trick = example("gradient_trick", rounds=2000, seeds=1).itertuples()
    assert trick.loss < mixable.loss
    assert trick.bound > mixable.bound


def test_specialists():
    table = example("specialists", rounds=700)
    assert (table["regret"] <= table["bound"]).all()
    assert table["regret"]["generalist"] < -20


def test_dimension():
    table = example("dimension", rounds=100, seeds=1, dimensions=(3,))
    assert (table["regret"] <= table["bound"]).all()


def test_robot():
    table = example("robot", rounds=500, seeds=1)
    assert table["loss"][500] < 0.3 * 500


def test_boosting():
    errors = example("boosting", points=50)["training error"]
    assert errors.iloc[0] > errors.iloc[-1] == 0


def test_completed_losses():
    paid = np.log([4 / 3, 10 / 7, 29 / 14])
    np.testing.assert_allclose(example("completed_losses").T, [paid, paid], 1e-5)


def test_tangents():
    table = example("tangents")
    below, above = table.loc["logistic loss"].T.to_numpy()
    assert below[0] > 10 * below[1] > 100 * below[2] > 0 and above.max() < 1e-5
    assert table["most above"]["sine"].min() > 1


def test_local_minima():
    table = example("local_minima")
    spread = np.ptp(table.drop(columns="convex").to_numpy(), axis=1)
    assert table["convex"].tolist() == [True, False] and spread[0] < 1e-5 and spread[1] > 0.9
