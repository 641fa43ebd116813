"""No command loses an input, a user's file, an earlier result or a forecast that it issued."""

import os
import pathlib

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._cli import figures, forecast_results
from tests.test_combine import HEDGE, NAN, table
from tests.test_combine_kinds import chances
from tests.test_combine_time import long_table
from tests.test_commands import olearn  # noqa: F401

SWEEP = "sweep --losses in.csv --learner Hedge(0.1)"
AUDIT = "audit --learner Hedge(0.5) --budget 500 --rounds 3"
COMBINE = "combine in.csv --target y --learner Hedge(0.1) --no-oracles"
DAILY = f"{COMBINE} --state run.npz"


@pytest.fixture
def command(olearn, monkeypatch):  # noqa: F811
    """With empty figures, since drawing takes longer than all the rest."""
    monkeypatch.setattr(figures, "of_sweep", lambda _: (Figure((1, 1)), True))
    monkeypatch.setattr(forecast_results, "Figure", lambda **_: Figure((1, 1)))
    monkeypatch.setattr(forecast_results, "report", lambda *_, **__: None)
    monkeypatch.setattr(Figure, "subplots", lambda *_, **__: None)
    monkeypatch.setattr(ol.plots, "sequence", lambda *_, **__: None)
    forecasts, y = table(gaps=0)
    forecasts.assign(y=y).to_csv("in.csv")

    def call(words, status=0):
        found, printed = olearn(*words.split())
        assert found == status, printed
        return printed

    return call


def files(folder="results"):
    return {x.name: x.read_bytes() for x in pathlib.Path(folder).glob("[!.]*.*")}


def written(name, **how):
    return pd.read_csv(f"results/{name}.csv", **how)


@pytest.mark.parametrize(
    ("words", "name"),
    [
        *((SWEEP, x) for x in ("results.csv", "regret.png")),
        *((AUDIT, x) for x in ("losses.csv", "sequence.png")),
        *((COMBINE, x) for x in ("predictions.csv", "weights.csv", "report.png")),
        (f"{DAILY} --format svg", "report.svg"),
    ],
)
def test_a_users_file_is_never_replaced(command, words, name):
    pathlib.Path(name).write_bytes(b"expert 1,expert 2\r\n0,1\r\n")
    before = files(".")
    assert f"{name} is in the way" in command(f"{words} --out .", status=1)
    assert files(".") == before


def test_an_input_is_never_replaced_even_if_a_command_wrote_it(command):
    command(SWEEP)
    before = files()
    pathlib.Path("link.csv").symlink_to("results/results.csv")
    for name in "results/results.csv", "link.csv":
        words = f"sweep --losses {name} --columns loss --columns regret"
        assert "would serve twice" in command(words, status=1)
    assert files() == before


def test_an_edited_result_is_the_users(command):
    command(SWEEP)
    path = pathlib.Path("results/results.csv")
    path.write_bytes(path.read_bytes().replace(b"\r", b""))  # As Git may do.
    command(SWEEP)
    path.write_text(edited := path.read_text() + "my note\n")
    assert "changed since" in command(SWEEP, status=1)
    assert path.read_text() == edited


@pytest.mark.parametrize(
    "words", [SWEEP, pytest.param(AUDIT, marks=pytest.mark.slow), COMBINE], ids=lambda x: x[:5]
)
@pytest.mark.parametrize("has_ledger", [True, False])
def test_earlier_results_are_kept_unless_they_are_the_same(command, words, has_ledger):
    command(f"{words} --format pdf")
    first = files()
    if not has_ledger:
        pathlib.Path("results/.olearn-written").unlink()
    assert "Kept" not in command(f"{words} --format pdf")
    other = words.replace("Hedge(0.", "Hedge(9.").replace("rounds 3", "rounds 3 --experts 3")
    assert "in results/earlier/1" in command(other)
    second = files()
    assert not any(name.endswith(".pdf") for name in second)
    assert "in results/earlier/2" in command(words)
    assert (files("results/earlier/1"), files("results/earlier/2")) == (first, second)


@pytest.mark.parametrize("step", ["of_sweep", "save"])
def test_a_sweep_outlives_the_failure_of_its_figure(command, monkeypatch, step):
    monkeypatch.setattr(figures, step, lambda *_: int("nothing"))
    command(SWEEP, status=1)
    assert len(written("results")) == 1


def test_a_sweep_outlives_a_file_that_comes_into_its_way(command, monkeypatch):
    def save(_, __, image):
        pathlib.Path("results/results.csv").write_text("mine")

    monkeypatch.setattr(figures, "save", save)
    assert "The new results are in results/earlier/1" in command(SWEEP, status=1)
    assert files() == {"results.csv": b"mine"}
    assert len(written("earlier/1/results")) == 1


def test_a_finished_study_in_a_read_only_folder_is_printed(command, monkeypatch):
    """A folder's modes would not bind the superuser."""
    first = command(f"{SWEEP} --resume")
    pathlib.Path("results/results.csv").unlink()
    monkeypatch.setattr(os, "access", lambda _, mode, **__: mode != os.W_OK)
    again = command(f"{SWEEP} --resume")
    assert again.splitlines()[:-1] == first.splitlines()[:-1]
    assert "read-only" in again and "results.csv" not in files()


def test_regrets_of_unlike_kinds_come_with_the_losses(command):
    printed = command(f"{SWEEP} --learner AggregatingAlgorithm").splitlines()
    header = next(n for n, line in enumerate(printed) if line.startswith("adversary"))
    assert printed[header].split()[2:4] == ["regret", "loss"]
    losses = [float(line.split()[3]) for line in printed[header + 2 : header + 4]]
    assert_allclose(losses, written("results")["loss"], 1e-5)


HOURS = pd.date_range("2024-01-01 09:00", periods=40, freq="h", name="t")
LABELS = {
    "days": pd.date_range("2024-01-01", periods=40, name="t"),
    "hours": HOURS - pd.Timedelta("23h"),
    "zones": HOURS.tz_localize("UTC") - pd.Timedelta("23h"),
    "halves of seconds": pd.date_range("2024-01-01", periods=40, freq="500ms", name="t"),
    "numbers": pd.Index(np.arange(40) / 2, name="t"),
    "days and hours": pd.MultiIndex.from_arrays([HOURS.normalize(), HOURS.hour], names=["t", "h"]),
    "none": None,
}


@pytest.mark.parametrize("kind", LABELS)
def test_the_daily_tables_hold_every_row_that_was_issued(command, kind):
    forecasts, y = (x.reset_index(drop=True) for x in table(gaps=0))
    index = LABELS[kind]
    words = DAILY + ("" if index is None else f" --index {','.join(index.names)}")
    for first, last in (0, 38), (37, 39), (38, 40):
        day = forecasts.assign(y=y[: last - 1])
        day = day[:last] if index is None else day.set_axis(index).iloc[first:last]
        day.to_csv("in.csv", index=index is not None)
        assert "Kept" not in command(words)
    whole, found = ol.combine(forecasts, y, learner=HEDGE), written("predictions")
    assert_allclose(found["prediction"], whole.predictions, 1e-12)
    assert_allclose(found["outcome"], [*y[:39], NAN], 1e-12)
    assert_allclose(written("weights")[[*"abc"]], whole.weights, 1e-12)
    if isinstance(index, pd.DatetimeIndex) and kind != "halves of seconds":
        assert (pd.to_datetime(found["t"]) == index).all()

    day.fillna(y.iloc[-1]).to_csv("in.csv", index=index is not None)
    assert "no new rows" in command(words)
    assert_allclose(written("predictions")["outcome"], y, 1e-12)


def test_the_daily_tables_follow_experts_and_rows_that_come_and_go(command):
    forecasts, y = table(gaps=0)
    forecasts[:10].assign(y=y).drop(columns="c").reindex(y.index[:13]).to_csv("in.csv")
    command(DAILY)
    before = written("predictions")["prediction"][:10]
    forecasts[10:12].assign(y=y).drop(columns="a").to_csv("in.csv")
    command(f"{DAILY} --intervals 0.9")
    found, weights = written("predictions"), written("weights", index_col=0)
    assert found["prediction"][:10].equals(before)
    assert found["prediction"].notna().tolist() == [True] * 12 + [False]
    assert found["lower"].notna().tolist() == [False] * 10 + [True, True, False]
    assert (weights["c"][:10] == 0).all() and (weights["a"][10:] == 0).all()
    assert_allclose(weights[:12].sum(axis=1), 1)


def test_a_day_is_written_once_if_the_state_was_not_saved(command):
    forecasts, y = table(gaps=0)
    (rows := forecasts.assign(y=y))[:30].to_csv("in.csv")
    command(DAILY)
    state = pathlib.Path("run.npz").read_bytes()
    rows[30:].to_csv("in.csv")
    command(DAILY)
    whole = files()
    pathlib.Path("run.npz").write_bytes(state)
    assert "Kept" not in command(DAILY) and files() == whole

    pathlib.Path("run.npz").write_bytes(state)
    (rows[30:] + 1).to_csv("in.csv")
    assert "Kept" in command(DAILY) and files("results/earlier/1") == whole
    assert len(written("predictions")) == 40


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_folder_that_began_later_than_the_run_is_added_to(command, is_labelled):
    forecasts, y = table(gaps=0)
    for last, folder in (20, "first"), (30, "results"), (40, "results"):
        forecasts.assign(y=y)[:last].to_csv("in.csv", index=is_labelled)
        command(f"{DAILY} --out {folder}")
        pathlib.Path(folder, ".olearn-written").unlink()
    wanted = ol.combine(forecasts, y, learner=HEDGE).predictions[20:]
    assert_allclose(written("predictions")["prediction"], wanted, 1e-12)


RESAVED = {
    "semicolons": lambda text: text.replace(b",", b";"),
    "decimal commas": lambda text: text.replace(b",", b";").replace(b".", b","),
    "a title": lambda text: b"Weights,,,\r\n" + text,
    "one row more": lambda text: text + text.splitlines(True)[-1],
    "UTF-16": lambda text: text.decode().encode("utf-16"),
    "nothing": lambda _: b"",
}


@pytest.mark.parametrize("how", RESAVED)
@pytest.mark.parametrize("is_labelled", [True, False])
def test_weights_that_were_saved_in_another_way_are_kept_apart(command, how, is_labelled):
    forecasts, y = table(gaps=0)
    (rows := forecasts.assign(y=y))[:30].to_csv("in.csv", index=is_labelled)
    command(DAILY)
    pathlib.Path("results/.olearn-written").unlink()  # As in a folder of 0.2.0.
    path = pathlib.Path("results/weights.csv")
    path.write_bytes(RESAVED[how](path.read_bytes()))
    before = files()
    rows.to_csv("in.csv", index=is_labelled)
    assert "Kept" in command(DAILY) and files("results/earlier/1") == before
    assert_allclose(
        written("weights")[[*"abc"]], ol.combine(forecasts, y, learner=HEDGE).weights[30:]
    )


@pytest.mark.parametrize("name", ["predictions", "weights"])
@pytest.mark.parametrize(
    "style",
    [
        {"date_format": "%m/%d/%Y", "float_format": "%.9G", "encoding": "utf-8-sig"},
        {"date_format": "%d.%m.%y", "float_format": "%.2f", "sep": ";", "decimal": ","},
    ],
)
def test_a_table_that_a_spreadsheet_saved_goes_on_with_every_digit(command, name, style):
    forecasts, y = table(gaps=0)
    (rows := forecasts.assign(y=y))[:30].to_csv("in.csv")
    command(DAILY)
    path = pathlib.Path(f"results/{name}.csv")
    written(name, index_col=0, parse_dates=True).to_csv(path, **style)
    theirs = path.read_bytes()
    rows[30:].to_csv("in.csv")
    assert "yours is in results/earlier/1" in command(DAILY)
    assert files("results/earlier/1") == {path.name: theirs}
    whole = ol.combine(forecasts, y, learner=HEDGE)
    assert_allclose(written("predictions")["prediction"], whole.predictions, 1e-12)
    assert_allclose(written("weights")[[*"abc"]], whole.weights, 1e-12)

    written(name).assign(note="mine").to_csv(path, index=False)
    before = files()
    assert "changed since" in command(DAILY, status=1) and files() == before


@pytest.mark.parametrize("name", ["outcome", "prediction", "lower"])
def test_labels_may_have_the_name_of_a_result(command, name):
    forecasts, y = table(gaps=0)
    for last in 30, 40:
        forecasts.assign(y=y)[:last].rename_axis(name).to_csv("in.csv")
        assert "Kept" not in command(f"{DAILY} --intervals 0.9")
    found = written("predictions")
    assert list(found) == [f"{name} (label)", "prediction", "outcome", "lower", "upper"]
    assert_allclose(found["outcome"], y, 1e-12)


def test_tables_with_other_line_ends_and_no_ledger_are_added_to(command):
    forecasts, y = table(gaps=0)
    for last in 30, 40:
        forecasts.assign(y=y)[:last].to_csv("in.csv")
        command(DAILY)
        pathlib.Path("results/.olearn-written").unlink()
        for path in pathlib.Path("results").glob("*.csv"):
            path.write_bytes(path.read_bytes().replace(b"\r", b""))
    assert len(written("predictions")) == len(written("weights")) == 40


def test_the_rows_of_two_runs_are_not_mixed(command):
    forecasts, y = table(gaps=0)
    (rows := forecasts.assign(y=y))[:30].to_csv("in.csv")
    command(f"{DAILY} --out first")
    command(DAILY.replace("0.1", "0.2").replace("run.npz", "other.npz"))
    theirs = files()
    rows.to_csv("in.csv")
    assert "Kept" in command(DAILY)
    assert len(written("predictions")) == 10 and files("results/earlier/1") == theirs


@pytest.mark.parametrize("has_cutoffs", [True, False])
def test_a_long_tables_rows_are_kept_and_get_their_outcomes(command, has_cutoffs):
    frame = long_table().replace("s1", "-s").dropna(subset=[*"abc"], how="all")
    frame = frame.drop(columns="h") if has_cutoffs else frame.query("h == 1").drop(columns="h")
    for day in "2024-01-15", "2024-01-16", "2024-02-15":
        known = frame.assign(y=frame["y"].where(frame["ds"] <= day))[frame["cutoff"] <= day]
        known.drop(columns=[] if has_cutoffs else "cutoff").to_csv("in.csv", index=False)
        assert "Kept" not in command(f"{DAILY} --series unique_id")
    found = written("predictions", parse_dates=["ds"]).replace("'-s", "-s")
    assert len(found) == len(written("weights")) == len(frame)
    truth = found.merge(frame[["unique_id", "ds", "y"]].drop_duplicates())
    assert_allclose(truth["outcome"], truth["y"], 1e-12)


@pytest.mark.slow
def test_a_class_that_comes_later_is_filled_in(command):
    advice, outcomes = chances(3)
    frame = pd.DataFrame(advice.reshape(40, 9), None, [f"{m}_{c}" for m in "abc" for c in "HDA"])
    results = pd.Series(np.array([*"HDA"])[outcomes])
    for last in 30, 40:
        frame[:last].assign(result=results[: last - 1]).rename_axis("round").to_csv("in.csv")
        command("combine in.csv --target result --classes H,D,A --state run.npz")
    assert written("predictions")["outcome"].dropna().tolist() == results[:39].tolist()
