"""Forecast hubs as they are published, in Python and in the command. None may see the future."""

import pathlib

import numpy as np
import pandas as pd
import pytest
import typer
from numpy.testing import assert_allclose, assert_array_equal

import olearn_jax as ol
from olearn_jax._cli import forecast_results
from olearn_jax._cli.combine import combine

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")

APP = typer.Typer()
APP.command()(combine)
WEEKS = pd.date_range("2025-01-04", periods=20, freq="7D")
WEEK = pd.Timedelta("7D")
# The first week's scores are 1, 1 and 17/3, and the last is capped at 3. So the leads are
# (2, 2, -4) / 3, and the middle third of the weight is on a and b.
SHARES = np.exp([0.25, 0.25, -0.5]) / np.exp([0.25, 0.25, -0.5]).sum()
PLAIN = [14, 16, 18, *(np.array([14, 16, 18]) - 2 * 3 * (SHARES[0] - 1 / 3))]


def forecasts(centres=None, weeks=WEEKS[:2], horizons=(0,), levels=(0.25, 0.5, 0.75)):
    centres = centres or {"a": 14, "b": 16, "c": 21}
    names = ["model_id", "reference_date", "horizon", "output_type_id"]
    rows = pd.MultiIndex.from_product([centres, weeks, horizons, levels], names=names)
    rows = rows.to_frame(index=False).assign(location="north", output_type="quantile")
    rows["target_end_date"] = rows["reference_date"] + rows["horizon"] * WEEK
    return rows.assign(value=rows["model_id"].map(centres) + 8 * (rows["output_type_id"] - 0.5))


def outcomes(values=(15, 16), **more):
    dates = WEEKS[: len(values)]
    return pd.DataFrame(
        {"target_end_date": dates, "location": "north", "oracle_value": values} | more
    )


@pytest.fixture
def olearn(tmp_path, monkeypatch):
    """The command's predictions. Its figure, which costs most, is tested elsewhere."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(forecast_results, "report", lambda *_, **__: None)
    monkeypatch.setattr(forecast_results, "save", lambda figure, kind, path, dpi: path.touch())

    def run(*arguments):
        APP([*map(str, arguments), "--quantiles"], standalone_mode=False)
        return pd.read_csv("results/predictions.csv")

    return run


@pytest.fixture(params=["python", "command"])
def combined(request, olearn):
    def by_command(model_output, oracle, **settings):
        model_output.to_csv("in.csv", index=False, na_rep="NA")
        oracle.to_csv("oracle.csv", index=False, na_rep="NA")
        flags = [f"--{name.replace('_', '-')}={x}" for name, x in settings.items()]
        return olearn("in.csv", "--outcomes", "oracle.csv", *flags)["value"].to_numpy()

    def in_python(*tables, **settings):
        return ol.combine_quantiles(*tables, **settings).predictions["value"].to_numpy()

    return in_python if request.param == "python" else by_command


def save(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".arrow":
        return table.reset_index(drop=True).to_feather(path)
    return (table.to_csv if path.suffix == ".csv" else table.to_parquet)(path, index=False)


def test_a_plain_hub(combined):
    assert_allclose(combined(forecasts(), outcomes()), PLAIN)


# What an issue may know.


@pytest.mark.parametrize("late", [10, 30])
def test_a_date_that_an_issue_still_forecasts_is_not_known(combined, late):
    rows = forecasts({"low": 10, "mid": 20, "high": 30}, WEEKS[1:3], (-1, 0), [0.5])
    assert_allclose(combined(rows, outcomes([20, late])), 20)


@pytest.mark.parametrize(("lag", "first"), [("6D", 1), ("week", 2), ("2 weeks", 3)])
def test_a_reporting_lag_can_be_given(combined, lag, first):
    found = combined(forecasts(weeks=WEEKS[:4]), outcomes([15] * 4), lag=lag)
    assert_allclose(found[: 3 * first + 3], [*PLAIN[:3] * first, *PLAIN[3:]])


@pytest.mark.parametrize("lag", ["1", "-7D", "soon"])
def test_a_lag_needs_a_unit_and_no_sign(combined, lag):
    with pytest.raises(ValueError, match="no length of time such as 'week'"):
        combined(forecasts(), outcomes(), lag=lag)


def test_a_forecast_that_was_made_before_its_reference_date_knows_less(combined):
    rows = forecasts().assign(forecast_date=lambda x: x["reference_date"] - WEEK)
    assert_allclose(combined(rows, outcomes()), PLAIN[:3] * 2)


@pytest.mark.parametrize("revised", ["2025-09-01", "2025-01-11"])
def test_an_issue_learns_from_the_version_before_it(combined, revised):
    versions = [outcomes([30, 16], as_of=revised), outcomes([15], as_of="2025-01-06")]
    assert_allclose(combined(forecasts(), pd.concat(versions)), PLAIN)


def test_a_revision_counts_from_its_date_on_and_in_the_scores():
    rows, final = forecasts(weeks=WEEKS[:3]), outcomes([30, 16])
    versions = [outcomes([15], as_of=WEEKS[0]), final.assign(as_of=WEEKS[1])]
    found, known = (ol.combine_quantiles(rows, x) for x in (pd.concat(versions), final))
    assert_allclose(found.weights, [[1 / 3] * 3, SHARES, known.weights.iloc[2]])
    assert found.summary().loc["median"].equals(known.summary().loc["median"])


def test_outcomes_with_only_a_late_version_teach_nothing_and_say_so(combined):
    oracle = outcomes(as_of="2025-09-01")
    with pytest.warns(UserWarning, match="exclude the column 'as_of'"):
        assert_allclose(combined(forecasts(), oracle), PLAIN[:3] * 2)
    assert_allclose(combined(forecasts(), oracle, exclude="as_of"), PLAIN)


def random_hub(random):
    """Two targets and places. Some issues forecast the past, and models skip rows."""
    rows = forecasts(dict.fromkeys("abcd", 10), WEEKS[2:9], (-2, -1, 0, 1))
    rows = rows[
        rows["horizon"] >= rows["reference_date"].map(pd.Series(random.integers(-2, 2, 20), WEEKS))
    ]
    oracle = outcomes([0] * 10).merge(pd.DataFrame({"days": [2, 7, 12, 30]}), how="cross")
    oracle["as_of"] = oracle["target_end_date"] + pd.to_timedelta(oracle.pop("days"), "D")
    series = pd.DataFrame({"location": ["01", "US"] * 2, "signal": [*"xxyy"]})
    rows, oracle = (
        x.drop(columns="location").merge(series, how="cross").sample(frac=0.8, random_state=random)
        for x in (rows, oracle)
    )
    rows["value"] += random.normal(0, 3, len(rows))
    return rows, oracle.assign(oracle_value=random.normal(10, 3, len(oracle)))


ORDERS = {
    "shuffled": lambda x: x.sample(frac=1, random_state=0),
    "reversed": lambda x: x.sort_values("target_end_date", ascending=False),
    "repeated": lambda x: pd.concat([x[::3], x, x[::2]]),
}


@pytest.mark.parametrize("has_versions", [False, True])
@pytest.mark.parametrize(("seed", "order"), list(enumerate(ORDERS)))
def test_no_forecast_moves_with_what_was_not_known(seed, order, has_versions):
    def run(*tables):
        found = ol.combine_quantiles(*tables, lag=f"{4 * seed}D").predictions
        return found.set_index([*task, "output_type_id"])["value"].sort_index()

    task = ["reference_date", "signal", "location", "target_end_date"]
    rows, oracle = random_hub(random := np.random.default_rng(seed))
    if not has_versions:
        oracle = oracle.drop(columns="as_of").drop_duplicates(task[1:])
    before, has_moved = run(rows, oracle), False
    assert before.groupby(task).is_monotonic_increasing.all()
    for now, issue in list(rows.groupby("reference_date"))[1::2]:
        earliest = oracle["signal"].map(issue.groupby("signal")["target_end_date"].min())
        dates, as_of = oracle["target_end_date"], oracle.get("as_of", oracle["target_end_date"])
        is_unknown = (dates >= earliest) | (dates + pd.Timedelta(days=4 * seed) >= now)
        noise = random.normal(0, 9, len(oracle)) * (is_unknown | (as_of >= now))
        changed = oracle.assign(oracle_value=oracle["oracle_value"] + noise)
        others = rows.assign(value=rows["value"] * (1 + (rows["reference_date"] > now)))
        assert_allclose(run(*map(ORDERS[order], (others, changed)))[now], before[now], 1e-12)
        has_moved |= not np.allclose(run(rows, changed), before)
    assert has_moved


# Wild values.


@pytest.mark.parametrize("count", [2, 3, 5])
def test_one_wild_value_does_not_freeze_the_weights(combined, count):
    centres = dict(list({"good": 100, "e": 114, "b": 108, "c": 110, "d": 112}.items())[:count])
    rows, oracle = forecasts(centres, WEEKS, levels=[0.5]), outcomes([100] * 20)
    wild = rows.assign(value=rows["value"].mask(rows.index == 20, 1e9))
    # With two models, the cap is as wide as the outcome is large, so the recovery is slower.
    assert combined(wild, oracle)[-1] == pytest.approx(100, abs=3 if count == 2 else 0.5)


def test_a_wild_value_of_the_leading_model_does_not_reach_the_forecast(combined):
    rows = forecasts({"good": 100, "b": 108, "c": 110}, WEEKS, levels=[0.5])
    rows.loc[19, "value"] = 1e9
    assert combined(rows, outcomes([100] * 20))[-1] == 110


# Matching the outcomes.


@pytest.mark.parametrize("kind", ["mean", "median", "sample", None])
def test_any_row_with_the_observed_value_is_an_outcome(combined, kind):
    chances = [outcomes([0, 1], output_type=x, output_type_id="low") for x in ("pmf", "cdf")]
    oracle = pd.concat([outcomes(output_type=kind or ""), *chances])
    oracle["output_type"] = oracle["output_type"].mask(oracle["output_type"] == "")
    assert_allclose(combined(forecasts(), oracle), PLAIN)


def two_targets(column="target"):
    rate = forecasts({"a": 21, "b": 16, "c": 14}).eval("value = value / 1000")
    rows = [forecasts().assign(**{column: "count"}), rate.assign(**{column: "rate"})]
    oracle = [outcomes(**{column: "count"}), outcomes([0.015, 0.016], **{column: "rate"})]
    return pd.concat(rows), pd.concat(oracle, ignore_index=True)


@pytest.mark.parametrize("column", ["target", "outcome_measure", "task"])
def test_each_target_has_its_own_weights(combined, column):
    assert_allclose(combined(*two_targets(column)), [*PLAIN, *np.divide(PLAIN, 1000)])


def test_an_empty_horizon_holds_for_every_horizon(combined):
    rows, oracle = two_targets()
    other = outcomes([99, 99], target="count", horizon=1)
    oracle = pd.concat([oracle.assign(horizon=[0, 0, np.nan, np.nan]), other])
    assert_allclose(combined(rows, oracle), [*PLAIN, *np.divide(PLAIN, 1000)])


def test_a_target_without_any_outcome_is_named(combined):
    rows, oracle = two_targets()
    with pytest.warns(UserWarning, match="no outcome for target 'rate'"):
        assert_allclose(combined(rows, oracle[:2])[:6], PLAIN)
    with pytest.warns(UserWarning, match="no outcome for the forecasts"):
        assert_allclose(combined(forecasts(), outcomes([np.nan] * 2)), PLAIN[:3] * 2)


def test_one_targets_outcomes_never_score_another(combined):
    with pytest.raises(ValueError, match="differ in 'target', which oracle_output lacks"):
        combined(two_targets()[0], outcomes())


def test_columns_that_name_no_target_do_not_split_the_weights(combined):
    rows = forecasts().assign(
        round_id=lambda x: x["reference_date"].dt.day, week=lambda x: x["round_id"]
    )
    assert_allclose(combined(rows, outcomes(week=[4, 11])), PLAIN)
    with pytest.raises(ValueError, match="differ in 'index'"):
        combined(forecasts().reset_index(), outcomes().reset_index())
    rows["team"] = rows["model_id"]
    with pytest.raises(ValueError, match=r"differ in .*'team'.* --exclude"):
        combined(rows, outcomes())
    assert_allclose(combined(rows, outcomes(), exclude="team"), PLAIN)


def test_scenarios_share_their_outcomes(combined):
    rows = pd.concat([forecasts().assign(scenario_id=x) for x in "AB"])
    assert_allclose(combined(rows, outcomes()), PLAIN * 2)


@pytest.mark.parametrize(
    "oracle",
    [
        outcomes(reference_date=WEEKS[:2], horizon=0),
        outcomes().set_axis(["truth_date", "location", "value"], axis=1),
        outcomes(as_of=WEEKS[:2], name="North").rename(
            columns={"target_end_date": "date", "oracle_value": "observation"}
        ),
    ],
)
def test_the_outcomes_may_have_other_columns(combined, oracle):
    assert_allclose(combined(forecasts(), oracle), PLAIN)


def test_rows_that_contradict_each_other_are_refused(combined):
    with pytest.raises(ValueError, match="two values for model_id 'a'"):
        combined(pd.concat([forecasts(), forecasts({"a": 1})]), outcomes())
    with pytest.raises(ValueError, match=r"two outcomes for .*2025-01-11"):
        combined(forecasts(), pd.concat([outcomes(), outcomes([15, 17])]))


# The forecasts' layout.


def test_the_levels_0_and_1(combined):
    rows = forecasts({"a": 14, "b": 16}, WEEKS[:1], levels=[0, 0.5, 1])
    assert_allclose(combined(rows, outcomes()), [11, 15, 19])


def test_a_level_in_float32_is_the_same_level(olearn, tmp_path):
    a, b = (
        forecasts({name: centre}, WEEKS[:1], levels=[0.1, 0.5, 0.9]).assign(
            value=[centre - 4, centre, centre + 4]
        )
        for name, centre in (("a", 15), ("b", 19))
    )
    b = b.astype({"output_type_id": "float32"})
    save(a, tmp_path / "in/a/all.csv"), save(b, tmp_path / "in/b/all.parquet")
    save(outcomes(), tmp_path / "oracle.csv")
    in_python = ol.combine_quantiles(pd.concat([a, b]), outcomes()).predictions
    for found in in_python, olearn("in", "--outcomes", "oracle.csv"):
        assert_array_equal(found[["output_type_id", "value"]], [[0.1, 13], [0.5, 17], [0.9, 21]])


@pytest.mark.parametrize(
    ("length", "frequency"), [("day", "D"), ("week", "7D"), ("month", "MS"), ("month", "ME")]
)
def test_a_hub_with_only_an_origin_and_a_horizon(combined, length, frequency):
    dates = pd.date_range("2025-01-31", periods=4, freq=frequency)
    rows = forecasts(weeks=dates[[0, 2]], horizons=[1]).drop(columns="target_end_date")
    rows = rows.rename(columns={"reference_date": "origin_date"})
    by_date = outcomes().rename(columns={"target_end_date": "date"}).assign(date=dates[[1, 3]])
    by_issue = by_date.drop(columns="date").assign(origin_date=dates[[0, 2]], horizon=1)
    for oracle in by_date, by_issue:
        assert_allclose(combined(rows, oracle, horizon_length=length), PLAIN)
    with pytest.raises(ValueError, match="horizon_length= or --horizon-length"):
        combined(rows, by_date)


def test_times_may_be_numbers(combined):
    rows = forecasts(weeks=WEEKS[:3]).drop(columns="target_end_date")
    rows["reference_date"] = rows["reference_date"].dt.day // 7
    found = combined(rows, outcomes(target_end_date=[0, 1]), horizon_length=1, lag=1)
    assert_allclose(found, PLAIN[:3] + PLAIN)


def test_a_model_can_be_left_out(combined):
    rows = pd.concat([forecasts(), forecasts({"hub-ensemble": 21})])
    assert_allclose(combined(rows, outcomes(), exclude="hub-ensemble"), PLAIN)
    with pytest.raises(ValueError, match="'hub-ensembel' is to be excluded, but no model"):
        combined(rows, outcomes(), exclude="hub-ensembel")


def test_tables_that_join_files_of_several_types():
    rows = forecasts().assign(location="01")
    typed = rows[:9].assign(location=1, reference_date=rows["reference_date"].dt.date)
    text = rows[9:].astype(dict.fromkeys(["reference_date", "horizon", "output_type_id"], str))
    found = ol.combine_quantiles(pd.concat([typed, text]), outcomes(location="01"))
    assert_allclose(found.predictions["value"], PLAIN)
    assert len(found.summary("reference_date")) == 6


def test_a_hubs_folders_as_they_are_published(olearn, tmp_path):
    rows = forecasts().assign(location="01", target="cases").astype({"output_type_id": str})
    others = [
        rows[::3].assign(output_type="mean", output_type_id=None),
        rows[::3].assign(output_type="pmf", output_type_id="2025-02-01", target="peak week"),
    ]
    hub, suffixes = tmp_path / "hub", {"a": "csv", "b": "gz.parquet", "c": "parquet"}
    for (model, date), own in pd.concat([rows, *others]).groupby(["model_id", "reference_date"]):
        path = hub / f"model-output/{model}/{date:%Y-%m-%d}-{model}.{suffixes[model]}"
        save(own.drop(columns="model_id"), path)
    peak = rows[:1].assign(target="peak", horizon="NA", target_end_date="NA")
    save(peak.drop(columns="model_id"), hub / "model-output/a/peak.csv")
    (hub / "model-output/hub-ensemble").mkdir()
    for name in "README.md", "a/README.md", "a/._peak.csv", "hub-ensemble/broken.csv":
        (hub / "model-output" / name).write_text("# Not a table")
    oracle = outcomes(location="01", target="cases")
    save(oracle.assign(oracle_value=30), hub / "target-data/oracle-output.csv")
    versions = pd.concat(
        [oracle[:1].assign(as_of="2025-01-08"), oracle.assign(as_of="2025-09-01", oracle_value=30)]
    ).rename(columns={"oracle_value": "observation"})
    versions.to_parquet(
        series := hub / "target-data/time-series", partition_cols=["as_of"], index=False
    )
    oracle.astype({"target_end_date": str}).to_parquet(
        by_date := tmp_path / "by-date", partition_cols=["target_end_date", "location"]
    )
    for given in [hub], *([hub / "model-output", "--outcomes", x] for x in (series, by_date)):
        with pytest.warns(UserWarning, match="left out: 1"):
            assert_allclose(olearn(*given, "--exclude", "hub-ensemble")["value"], PLAIN)
    for folder in series, by_date:
        found = ol.combine_quantiles(rows, pd.read_parquet(folder))
        assert_allclose(found.predictions["value"], PLAIN)


def test_na_in_one_file_is_the_gap_of_another(olearn, tmp_path):
    rows = forecasts().assign(location="NA", age_group=None)
    save(rows[:6].assign(age_group="NA"), tmp_path / "in/a/all.csv")
    save(rows[6:], tmp_path / "in/others/all.parquet")
    save(outcomes(location="NA"), tmp_path / "oracle.csv")
    assert_allclose(olearn("in", "--outcomes", "oracle.csv")["value"], PLAIN)
    assert ",NA," in (tmp_path / "results/predictions.csv").read_text()


def test_a_hubs_files_may_be_saved_by_a_spreadsheet(olearn):
    style = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "index": False}
    forecasts().eval("value = value + 0.5").rename(columns=str.title).to_csv("in.csv", **style)
    outcomes([15.5, 16.5]).rename(columns={"target_end_date": "Day"}).to_csv("y.csv", **style)
    found = olearn("in.csv", "--outcomes", "y.csv", "--date-format", "%d/%m/%Y")
    assert_allclose(found["value"] - 0.5, PLAIN)


def test_a_place_that_the_tables_spell_differently_is_named():
    rows = pd.concat([forecasts(), forecasts().assign(location="US")])
    with pytest.warns(UserWarning, match="one has 'US', and the other 'USA'"):
        ol.combine_quantiles(rows, pd.concat([outcomes(), outcomes(location="USA")]))


@pytest.mark.parametrize("mark", [-999, 9999])
def test_a_code_for_a_gap_is_refused_on_the_scale_of_its_place(combined, olearn, mark):
    rows, large = forecasts(), forecasts({"a": 9e3, "b": 11e3}).assign(location="south")
    marked = pd.concat([rows.assign(value=rows["value"].mask(rows.index == 4, mark)), large])
    oracle = pd.concat([outcomes(), outcomes((9999, 9000), location="south")])
    with pytest.raises(ValueError, match=f"a for .*'north'.* is {mark}, .*--na {mark}"):
        combined(marked, oracle)
    with pytest.raises(ValueError, match=f"the outcome for .*2025-01-04.* is {mark}"):
        combined(rows, outcomes((mark, 16)))
    save(rows, pathlib.Path("in.csv"))
    save(outcomes((mark, 16)), pathlib.Path("oracle.csv"))
    found = olearn("in.csv", "--outcomes", "oracle.csv", "--na", mark)
    assert_allclose(found["value"], [14, 16, 18] * 2)
    real = ol.combine_quantiles(rows, outcomes((mark, 16)), check_gap_marks=False).predictions
    found = olearn("in.csv", "--outcomes", "oracle.csv", "--na", "none")
    assert_allclose(found["value"], real["value"])


def test_epiweeks_go_by_their_saturdays(combined):
    weeks = pd.DatetimeIndex(["2021-01-02", "2021-01-09"])  # 2020 had 53 of them.
    names = dict(zip(weeks, ["EW202053", "EW202101"], strict=True))
    rows = forecasts(weeks=weeks).drop(columns="target_end_date")
    rows["origin_epiweek"] = rows.pop("reference_date").map(names)
    for times in weeks, weeks.map(names):
        oracle = outcomes().drop(columns="target_end_date").assign(week=times)
        assert_allclose(combined(rows, oracle, horizon_length="week"), PLAIN)


def test_a_hub_of_arrow_files(olearn, tmp_path):
    for model, rows in forecasts().groupby("model_id"):
        save(rows.drop(columns="model_id"), tmp_path / f"hub/model-output/{model}/all.arrow")
    save(outcomes(), tmp_path / "hub/target-data/oracle-output.arrow")
    assert_allclose(olearn("hub")["value"], PLAIN)
