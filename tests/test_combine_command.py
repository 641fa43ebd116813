"""`olearn combine`, and the report that it draws."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import typer
from filelock import FileLock
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._cli import outputs
from olearn_jax._cli.combine import combine
from olearn_jax.plots._report import report
from tests.test_combine import HEDGE, NAN, table
from tests.test_combine_kinds import chances, hub
from tests.test_combine_time import long_table

APP = typer.Typer()
APP.command()(combine)


@pytest.fixture
def olearn(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        APP([*map(str, arguments), "--out", "out"], standalone_mode=False)
        return capsys.readouterr().out

    return run


def written(name):
    return pd.read_csv(f"out/{name}.csv", index_col=0)


def test_a_second_command_on_one_state_waits_for_the_first(olearn, monkeypatch):
    def finish_the_first(line=""):
        if line.startswith("Waiting"):
            ol.combine(forecasts[:5], y[:5], learner=HEDGE).save("run.npz")
            first.release()

    forecasts, y = table()
    forecasts.assign(y=y)[5:].to_csv("late.csv")
    (first := FileLock(".run.npz.lock")).acquire()
    monkeypatch.setattr(outputs, "say", finish_the_first)
    olearn("late.csv", "--target", "y", "--learner", "Hedge(0.1)", "--state", "run.npz")
    whole = ol.combine(forecasts, y, learner=HEDGE).predictions
    assert_allclose(written("predictions")["prediction"], whole[5:], 1e-6)


@pytest.mark.slow
def test_names_stay_text(olearn, tmp_path):
    forecasts, y = table()
    forecasts.columns = ["=1+1", "$a_b^^$", "[red]"]
    forecasts.assign(Y=y).to_csv("in.csv", sep=";", decimal=",")
    printed = olearn("in.csv", "--target", "y")
    assert "Experts (3): '=1+1', '$a_b^^$', '[red]'" in printed
    assert "best sequence" in printed
    assert list(written("weights")) == ["'=1+1", "$a_b^^$", "[red]"]
    assert_allclose(written("predictions")["prediction"], ol.combine(forecasts, y).predictions)
    assert (tmp_path / "out/report.png").read_bytes().startswith(b"\x89PNG")


def test_flags_reach_combine(olearn):
    forecasts, y = table()
    levels = pd.DataFrame(np.random.default_rng(0).random((40, 3)), y.index, forecasts.columns)
    forecasts.assign(y=y, other=1).to_csv("in.csv")
    levels.iloc[:, ::-1].to_csv("awake.csv", index=False)
    flags = "--learner Hedge(0.1) --no-gradient --delay 2 --awake awake.csv --exclude other"
    olearn("in.csv", "--target", "y", "--loss", "Square", "--no-oracles", *flags.split())
    expected = ol.combine(forecasts, y, learner=HEDGE, gradient=False, delay=2, awake=levels)
    assert_allclose(written("weights"), expected.weights)


def test_daily_use_survives_a_failure_and_a_repeat(olearn, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError("disk full")

    forecasts, y = table(gaps=0)
    command = "in.csv", "--target", "y", "--state", "saved/run.npz"
    forecasts[:39].assign(y=y[:38]).to_csv("in.csv")
    olearn(*command)
    files = {path: path.read_bytes() for path in tmp_path.glob("*/*")}

    forecasts[38:].assign(y=y[:39]).to_csv("in.csv")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(Figure, "savefig", fail)
        olearn(*command)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == files

    for expected in "Latest forecast, for 2024-02-09", "no new rows":
        assert expected in olearn(*command)
        assert_allclose(written("weights"), ol.combine(forecasts, y).weights)


def test_the_input_is_never_overwritten(olearn):
    with pytest.raises(ValueError, match="would serve twice"):
        olearn("out/predictions.csv", "--target", "y")


def test_a_file_as_published(olearn, shared):
    path = shared("data/as_saved/premier_league_2004.csv")
    flags = ["--target", "B365H", "--learner", "Hedge(0.1)", "--no-oracles"]
    flags += ["--columns", "BWH", "--columns", "GBH", "--columns", "IWH"]
    with pytest.raises(ValueError, match="--encoding"):
        olearn(path, *flags)
    olearn(path, *flags, "--encoding", "cp1252")
    assert written("predictions")["prediction"].notna().sum() == 380


def test_the_report_of_many_experts_and_rows():
    random = np.random.default_rng(0)
    y = pd.Series(random.normal(size=4100))
    forecasts = pd.DataFrame({f"m{k}": y + random.normal(0, 1 + k, 4100) for k in range(65)})
    forecasts.iloc[5, 0] = NAN
    combined = ol.combine(forecasts, y, learner=ol.Hedge(0.001), gradient=False)
    _, weights, losses = report(combined, axes=Figure().subplots(3))
    names = [text.get_text() for text in weights.get_legend().get_texts()]
    assert (len(names), names[0], names[-1]) == (9, "m0", "57 others")
    assert_allclose(weights.patches[-1].get_data().baseline, 0, atol=1e-12)
    assert losses.lines[0].get_ydata()[-1] == pytest.approx(((combined.predictions - y) ** 2).sum())
    assert losses.lines[2].get_label() == "best expert without gaps:\nm1"


def test_a_long_table_with_its_outcomes_in_a_second_file(olearn):
    frame = long_table().drop(columns="h").replace("s1", "007")
    frame.drop(columns="y").to_csv("in.csv", index=False, sep=";", decimal=",")
    frame[["ds", "y", "unique_id"]].drop_duplicates().to_csv("y.csv", index=False)
    with pytest.raises(ValueError, match="--series 'unique_id'"):
        olearn("in.csv", "--target", "a")
    flags = "--series unique_id --outcomes y.csv --learner Hedge(0.1) --bounds 9, --intervals 0.8"
    printed = olearn("in.csv", "--target", "y", *flags.split())
    wanted, found = ol.combine_long(frame, learner=HEDGE, bounds=(9, None)), written("predictions")
    assert found.index.tolist() == frame["unique_id"].tolist()
    assert_allclose(found["prediction"], wanted.predictions, 1e-12)
    assert_allclose(found[["lower", "upper"]], wanted.intervals(0.8), 1e-12)
    assert "of 4 series" in printed


def test_a_counter_is_no_expert_and_overdue_outcomes_are_counted(olearn):
    frame = long_table().query("h == 1")
    flags = [
        "--target",
        "y",
        "--series",
        "unique_id",
        "--learner",
        "Hedge(0.1)",
        "--state",
        "run.npz",
    ]
    frame.query("ds < '2024-01-20'").assign(y=NAN).to_csv("in.csv", index=False)
    olearn("in.csv", *flags)
    waiting = written("predictions")["prediction"].count()
    frame.query("ds >= '2024-01-20'").to_csv("in.csv", index=False)
    printed = olearn("in.csv", *flags)
    assert "Experts (3): 'a', 'b', 'c'" in printed
    assert f"overdue, and were not given: {waiting}" in printed


@pytest.mark.parametrize("flags", ["--block 2D", "--issued then"])
def test_the_flags_of_time(olearn, flags):
    forecasts, y = table()
    then = y.index.floor("2D") - pd.Timedelta("1D")
    forecasts.assign(y=y, then=then).to_csv("in.csv")
    olearn("in.csv", "--target", "y", "--learner", "Hedge(0.1)", "--no-oracles", *flags.split())
    assert_allclose(
        written("weights"), ol.combine(forecasts, y, learner=HEDGE, issued=then).weights
    )


@pytest.mark.slow
def test_classes_are_read_from_the_ends_of_the_names(olearn):
    advice, outcomes = chances(3)
    frame = pd.DataFrame(advice.reshape(40, 9), None, [f"{m}_{c}" for m in "abc" for c in "HDA"])
    frame.assign(result=np.array([*"HDA"])[outcomes]).rename_axis("round").to_csv("in.csv")
    printed = olearn("in.csv", "--target", "result", "--classes", "H,D,A", "--loss", "Brier")
    tables = {n: pd.DataFrame(advice[..., n]) for n in range(3)}
    wanted = ol.combine(tables, outcomes, loss=ol.losses.Brier()).predictions
    assert_allclose(written("predictions")[[*"HDA"]], wanted, 1e-9)
    assert "bound" in printed


def test_a_hub_is_read_from_a_file_or_from_its_folders(olearn, tmp_path):
    forecasts, oracle = hub()
    forecasts.to_csv("in.csv", index=False)
    oracle.to_csv("oracle.csv", index=False)
    for model, own in forecasts.groupby("model_id"):
        (folder := tmp_path / "model-output" / model).mkdir(parents=True)
        own.drop(columns="model_id").to_csv(folder / "all.csv", index=False)
    wanted = ol.combine_quantiles(forecasts, oracle).predictions.to_csv(index=False)
    for given in "in.csv", "model-output":
        assert "relative wis" in olearn(given, "--quantiles", "--outcomes", "oracle.csv")
        assert (tmp_path / "out/predictions.csv").read_text() == wanted
    with pytest.raises(ValueError, match="--state does not go with --quantiles"):
        olearn("in.csv", "--quantiles", "--outcomes", "oracle.csv", "--state", "run.npz")
    with pytest.raises(ValueError, match="is a folder; if it is a hub's, add --quantiles"):
        olearn(".")


def test_the_weight_of_an_expert_who_never_woke_is_explained(olearn):
    forecasts, y = table(gaps=0)
    forecasts.assign(y=y, c=NAN).to_csv("in.csv")
    assert "only if it wakes" in olearn(
        "in.csv", "--target", "y", "--learner", "Hedge(0.1)", "--no-oracles"
    )


@pytest.mark.slow
def test_a_terminal_that_lacks_a_letter_loses_no_result(tmp_path):
    (tmp_path / "in.csv").write_text("y,Łódź,b\n1,1,3\n2,2,4\n", encoding="utf-8")
    command = sys.executable, "-m", "olearn_jax", "combine", "in.csv", "--target", "y"
    subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True
    )
    assert list(pd.read_csv(tmp_path / "results/weights.csv")) == ["Łódź", "b"]
