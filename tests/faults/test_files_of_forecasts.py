"""The commands take no column, mark or row of a user's file for what it is not."""

import pathlib
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._tables.reading import read_table
from tests.faults.test_kept_files import command, written  # noqa: F401
from tests.test_combine import HEDGE, NAN, table
from tests.test_commands import olearn  # noqa: F401

FILES = pathlib.Path(__file__).parent / "files"
WIDE = "combine in.csv --target y --learner Hedge(0.1) --no-oracles"
LONG = "combine in.csv --target y --series unique_id"
SWEEP = "sweep --losses in.csv --learner Hedge(0.1)"


@pytest.fixture
def run(command):  # noqa: F811
    """Run a command on a table or on one of the files. No message may speak of Python."""

    def call(rows, words=WIDE, status=0):
        text = (FILES / rows).read_text("utf-8") if isinstance(rows, str) else rows.to_csv()
        pathlib.Path("in.csv").write_text(text, "utf-8")
        printed = command(words, status)
        assert not re.search(r"[a-z]=|combine_long|pd\.|astype|reset_index|NaN", printed), printed
        return printed

    return call


@pytest.fixture
def rows():
    forecasts, y = table(gaps=0)
    return forecasts.assign(y=y).rename_axis("date")


def predictions():
    return written("predictions")["prediction"]


def in_python(rows, **settings):
    return ol.combine(rows.drop(columns="y"), rows["y"], learner=HEDGE, **settings).predictions


def test_horizons_may_be_spelt_as_text(run, rows):
    for horizons in "h3", ["h1", "h2"] * 20:
        assert "--issued" in run(rows.assign(horizon=horizons), status=1)
    run(rows.assign(horizon="h1"))


LABELS = {
    "date": lambda days: days.strftime("%m/%d/%Y"),
    "year": lambda days: 1980 + np.arange(40),
    "Jahr": lambda days: 1980 + np.arange(40),
    "t": lambda days: np.arange(40),
    "quarter": lambda days: pd.period_range("2001", periods=40, freq="Q").strftime("Q%q %Y"),
    "period": lambda days: [f"2024-W{week}" for week in range(1, 41)],
    "month": lambda days: pd.date_range("2020", periods=40, freq="MS").strftime("%b-%y"),
}


@pytest.mark.parametrize("name", LABELS)
def test_the_newest_row_may_not_come_first(run, rows, name):
    labelled = rows.set_axis(pd.Index(LABELS[name](rows.index), name=name))
    run(labelled)
    assert_allclose(predictions(), in_python(rows), 1e-12)
    for words in WIDE, SWEEP:
        assert "oldest first" in run(labelled[::-1], words, status=1)


def test_the_ids_of_a_table_of_losses_may_be_in_any_order(run, rows):
    run(rows.reset_index(drop=True).sample(frac=1, random_state=0), SWEEP)


def test_rows_that_share_a_date_are_forecast_at_once(run, rows):
    run(rows.set_axis(rows.index.floor("4D")))
    assert_allclose(predictions(), in_python(rows, block="4D"), 1e-12)


@pytest.mark.parametrize("name", ["cutoff", "Cutoff"])
def test_a_wide_files_cutoffs_are_used(run, rows, name):
    then = rows.index.floor("4D") - pd.Timedelta("1D")
    run(rows.assign(**{name: then}))
    assert_allclose(predictions(), in_python(rows, issued=then), 1e-12)
    assert "--exclude cutoff" in run(rows.assign(**{name: then}), f"{WIDE} --delay 1", status=1)
    run(rows.assign(**{name: then}), f"{WIDE} --exclude cutoff")
    assert_allclose(predictions(), in_python(rows), 1e-12)


def test_the_only_dates_are_the_index_whatever_their_name(run, rows):
    run(rows.rename_axis("cutoff"))
    assert_allclose(predictions(), in_python(rows), 1e-12)


@pytest.mark.parametrize("words", [WIDE, f"{WIDE} --series shop", f"{WIDE} --columns a"])
@pytest.mark.parametrize("is_first", [True, False])
def test_other_signs_of_several_steps_are_refused(run, rows, words, is_first):
    then = rows.index.floor("4D") - pd.Timedelta("1D")
    made = rows.assign(shop="x", made=then.strftime("%d/%m/%Y"))
    assert "--issued" in run(made.reset_index().set_index("made") if is_first else made, words, 1)
    assert "--issued" in run(rows.assign(shop="x", horizon=(rows.index - then).days), words, 1)


def test_the_start_and_the_end_of_a_period_hide_nothing(run, rows):
    run(rows.assign(end=rows.index + pd.Timedelta("1D")))
    assert_allclose(predictions(), in_python(rows), 1e-12)


def test_the_outcome_is_no_expert_when_a_second_file_has_it(run, rows):
    rows[["y"]].rename(columns={"y": "load"}).to_csv("y.csv")
    words = WIDE.replace("--target y", "--target LOAD --outcomes y.csv")
    run(rows.rename(columns={"y": "Load"}), words)
    assert_allclose(predictions(), in_python(rows), 1e-12)
    assert "the outcome itself" in run(rows, words, status=1)


@pytest.mark.parametrize("words", [LONG, "combine in.csv --target y --exclude unique_id"])
def test_a_models_quantiles_are_no_experts(run, words):
    assert "Experts (2): 'TimeGPT', 'ETS'" in run("quantile_columns.csv", words)
    assert_allclose(predictions(), [11, 11, 12])


def test_an_hour_is_no_expert(run):
    run("day_and_hour.csv", "combine in.csv --target y")
    assert predictions()[0] == 64
    assert list(written("weights")) == ["Fecha", "Hora", "norte", "sur"]


@pytest.mark.parametrize(
    "hours", [np.arange(40) % 8, 1 + np.arange(40) % 8, [f"{n % 8}:30" for n in range(40)]]
)
def test_a_column_of_any_name_that_counts_within_the_day_is_a_label(rows, hours, tmp_path):
    rows.set_axis(rows.index[:5].repeat(8)).assign(tunti=hours).to_csv(tmp_path / "in.csv")
    for flags in {}, {"index": "date"}:
        experts = read_table(tmp_path / "in.csv", **flags).experts
        assert list(experts) == [*"abcy"]
        assert experts.index.names == ["date", "tunti"][: 2 - len(flags)]


@pytest.mark.parametrize("words", [WIDE, f"{WIDE} --series shop"])
def test_a_lead_time_a_flag_or_a_copy_is_an_expert_only_if_it_is_listed(run, rows, words):
    for values in 0.25 * (1 + np.arange(40) % 4), 1.0 * (rows.index.day_of_week > 4), rows["y"]:
        assert "--columns" in run(rows.assign(shop="x", demand=values), words, status=1)
    listed = f"{words} --columns a --columns demand"
    assert "Experts (2)" in run(rows.assign(shop="x", demand=rows["y"]), listed)


@pytest.mark.parametrize(
    ("name", "labels"),
    [("hour", np.arange(40) % 24), ("id", np.random.default_rng(0).permutation(40))],
)
def test_hours_alone_and_shuffled_ids_keep_their_order(run, rows, name, labels):
    run(rows.set_axis(pd.Index(labels, name=name)))
    assert_allclose(predictions(), in_python(rows), 1e-12)


def test_a_few_years_in_the_first_column_are_labels(tmp_path):
    (path := tmp_path / "in.csv").write_text("Jahr,a,b\n2001,10,14\n2002,11,15\n2004,12,16\n")
    assert list(read_table(path).experts.index) == [2001, 2002, 2004]


@pytest.mark.parametrize("name", ["H", "window", "week", "year", "step"])
@pytest.mark.parametrize("words", [WIDE, f"{WIDE} --series shop"])
def test_a_model_may_have_a_counters_name(run, rows, name, words):
    rows = (100 * rows).round().astype(int)
    run(rows.rename(columns={"b": name}).assign(shop="x"), words)
    assert_allclose(predictions(), in_python(rows), 1e-12)


@pytest.mark.parametrize("mark", [-99.99, -999, -9999, 999.9, 99999, -32768])
@pytest.mark.parametrize("column", ["a", "y"])
def test_a_number_that_marks_a_gap_is_refused(run, rows, mark, column):
    marked = rows.copy()
    marked.loc[rows.index[[3, 9]], column] = mark
    for words in WIDE, SWEEP:
        assert f"give --na {mark}; if it is real, give --na none" in run(marked, words, status=1)
    for dtype in np.float32, float:
        with pytest.raises(ValueError, match=f"2024-01-04.* is {mark}, .* NaN"):
            in_python(marked.astype(dtype))
    run(marked, f"{WIDE} --na {mark}")
    assert_allclose(predictions(), in_python(marked.replace(mark, NAN)), 1e-12)


def test_a_mark_in_float32_is_a_gap_too(tmp_path):
    np.save(tmp_path / "in.npy", np.float32([[20, -99.99]]))
    np.testing.assert_array_equal(
        read_table(tmp_path / "in.npy", na=["-99.99"]).experts, [[20, NAN]]
    )


def test_a_value_that_only_looks_like_a_mark_is_kept(run, rows):
    near = 100 * rows
    near.iloc[3, 0] = 999.9
    assert np.isfinite(in_python(near)).all()
    rows.iloc[3, 0] = -99.99
    run(rows, f"{WIDE} --na none")
    assert_allclose(predictions(), in_python(rows, check_gap_marks=False), 1e-12)
    assert np.isfinite(in_python(rows, awake=1.0 * (rows[[*"abc"]] > -99))).all()
    earlier = ol.combine(rows[[*"abc"]][:30], rows["y"][:30], learner=HEDGE, check_gap_marks=False)
    assert len(in_python(rows[30:], start=earlier)) == 10
    rows.iloc[-1, 0] = -99.99
    with pytest.raises(ValueError, match="marks a gap"):
        in_python(rows[39:], start=earlier)


def test_a_mark_is_judged_by_its_own_series(rows):
    both = pd.concat({"large": 1000 * rows, "small": rows}, names=["unique_id", "ds"])
    both.iloc[-1, 0] = 999
    with pytest.raises(ValueError, match=r"'a' in .* of series 'small'.* is 999"):
        ol.combine_long(both, learner=HEDGE)


def test_a_row_for_each_model(run):
    assert "--model" in run("row_per_model.csv", LONG, status=1)
    run("row_per_model.csv", f"{LONG} --model model")
    assert_allclose(predictions(), [12, 11, 12])
    assert list(written("weights"))[-2:] == ["ets", "knn"]


@pytest.mark.parametrize("order", [["date", "method"], ["method", "date"]])
def test_a_row_for_each_model_of_one_series(run, rows, order):
    tall = rows.reset_index().melt(["date", "y"], var_name="method").sort_values(order)
    assert "--model" in run(tall.set_index("date"), status=1)
    run(tall.set_index("date"), f"{WIDE} --model method")
    assert_allclose(predictions(), in_python(rows), 1e-12)


def test_a_no_break_space_makes_no_second_series(run):
    run("no_break_space.csv", LONG)
    assert_allclose(predictions(), [12, 11, 12])


@pytest.mark.parametrize(
    "other", ["É\xa0b-1", "É  b-1", "É b-1 ", "\u200bÉ b-1", "E\u0301 b-1", "É b\u20111"]
)
def test_names_that_print_alike_are_one_series(rows, other):
    frame = rows.rename_axis("ds").reset_index().assign(unique_id=["É b-1"] * 30 + [other] * 10)
    wanted = in_python(rows)
    assert_allclose(ol.combine_long(frame, learner=HEDGE).predictions, wanted, 1e-12)
    outcomes = frame.assign(unique_id=other)
    found = ol.combine_long(frame.drop(columns="y"), outcomes, learner=HEDGE)
    assert_allclose(found.predictions, wanted, 1e-12)
    earlier = ol.combine_long(frame[:30], learner=HEDGE)
    assert_allclose(
        ol.combine_long(frame[30:], learner=HEDGE, start=earlier).predictions, wanted[30:]
    )


def test_a_daily_table_goes_on_under_a_name_that_prints_alike(run, rows):
    words = f"{WIDE} --series shop --state run.npz"
    run(rows[:30].assign(shop="East\xa0yard", y=rows["y"][:29]), words)
    assert "Kept" not in run(rows[29:].assign(shop="East yard"), words)
    assert_allclose(predictions(), in_python(rows), 1e-12)
    assert_allclose(written("predictions")["outcome"], rows["y"], 1e-12)


def test_an_unbounded_interval_is_no_hit(run):
    printed = run("unbounded.csv", f"{LONG} --intervals 0.9")
    assert "0 of 2 finite ones (0.0%), and 2 unbounded" in printed
