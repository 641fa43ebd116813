import csv
import datetime
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from olearn_jax._tables import columns, typed_files
from olearn_jax._tables.reading import read_table
from olearn_jax._tables.writing import write_csv
from olearn_jax.plots._series import plot_label

CLEAN = "date,y,a,b\n2024-01-02,1234.5,2,-3.25\n2024-01-13,4,,6\n"
DATES = pd.to_datetime(["2024-01-02", "2024-01-13"])


@pytest.fixture
def read(tmp_path):
    def read(text, **flags):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, **flags)

    return read


def dated(first, second):
    return CLEAN.replace("2024-01-02", "{}").replace("2024-01-13", "{}").format(first, second)


def assert_clean(table):
    assert list(table.experts.columns) == ["a", "b"]
    assert list(table.experts.index) == list(table.target.index) == list(DATES)
    assert set(table.experts.dtypes) == {np.dtype(float)}
    np.testing.assert_array_equal(table.experts, [[2, -3.25], [np.nan, 6]])
    np.testing.assert_array_equal(table.target, [1234.5, 4])


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (CLEAN, "Experts (2): 'a', 'b'"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "Index: 'date'"),
        (CLEAN.replace("\n", "\r"), "Target: 'y'"),
        (CLEAN.replace(",", "\t"), "missing: 1 of 6"),
        (CLEAN.replace(",", " , ").replace(" y", " Y"), "Target: 'Y'"),
        (CLEAN.replace(",,", ", n/A ,"), "missing: 1 of 6"),
        (CLEAN.replace("\n", ",,\n"), "Experts (2)"),
        (CLEAN.replace("1234.5", '"1,234.5"').replace("-3", "\N{MINUS SIGN}3"), "Experts (2)"),
        (EUROPEAN, "decimal comma"),
        (EUROPEAN.replace("1234", "1.234"), "decimal comma"),
        (EUROPEAN.replace("1234", "1\N{NO-BREAK SPACE}234"), "decimal comma"),
        (CLEAN.replace("1234.5", '"1234,5"').replace("-3.25", '"-3,25"'), "decimal comma"),
        ("sep=;\n" + EUROPEAN, "Skipped line 1"),
        ("Load,,,\nExported,today\n\n" + CLEAN, "Skipped line 2"),
        (",,models,models\n" + CLEAN, "Skipped line 1"),
        (CLEAN.replace("25\n", "25\n \n") + ",,,\n", "Skipped as empty: lines 3, 5"),
        (dated("02/01/2024", "13/01/2024"), "%d/%m/%Y"),
        (dated("1/2/2024", "1/13/2024"), "%m/%d/%Y"),
        (dated("02-JAN-24", "13-JAN-24"), "%d-%b-%y"),
        (dated('"January 2, 2024"', '"January 13, 2024"'), "%B %d, %Y"),
        (dated("1/2/2024 12:00 am", "1/13/2024 12:00 am"), "%m/%d/%Y %I:%M %p"),
        (dated("2.1.24 0:00:00", "13.1.24 0:00:00"), "%d.%m.%y %H:%M:%S"),
        (dated("2 Jan 2024", "13 Jan 2024"), "%d %b %Y"),
        (",date,y,a,b\n0,2024-01-02,1234.5,2,-3.25\n1,2024-01-13,4,,6", "labels"),
        ('a,b,who,y,date\n2,-3.25,"x\n,y",1234.5,2024-01-02\n,6,z,4,2024-01-13', "numbers: 'who'"),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(read, text, note):
    table = read(text, target="y")
    assert_clean(table)
    assert note in "\n".join(table.notes)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "no rows"),
        (CLEAN.replace(",6", ",about 6"), {}, "line 3, column 'b' holds 'about 6'.*--exclude"),
        (CLEAN.replace(",6", ",#DIV/0!"), {}, "line 3, column 'b'"),
        ('a,b,c\n1,2,"x\ny"\n\nTRUE,3,z\n', {}, "line 5, column 'a'"),
        ("a,b\n1,12%\n2,13%\n", {}, "line 2, column 'b'"),
        ("a,b\n1,x\n2,y\n", {"target": "b"}, "line 2, column 'b'"),
        ("a,b\n1,2\n3,\x1b[31m\n", {}, r"'\\x1b\[31m'"),
        ("a;b\n1,5;2\n1.5;3\n", {}, "line 3, column 'a'.*--decimal"),
        ("a;b\n1.234;2\n5;3\n", {}, "line 2, column 'a'.*--decimal"),
        ('a,b\n"1,234",2\n5,3\n', {}, "--decimal"),
        (CLEAN.replace(",6", ",6,7") + "2024-01-14,1,2,3\n" * 3, {}, "line 3 has '7' in cell 5"),
        ('a,b\n1,"x\n2,y\n', {}, "line 2 opens a quotation"),
        ("a,b,a\n1,2,3\n", {}, "'a' is repeated, in columns 1, 3"),
        ("a,,c\n1,2,3\n4,1,6\n", {}, "column 2 holds numbers but has no name"),
        ("0,1\n0,1\n", {}, "--header 0"),
        ("a,b\nx,1,2\ny,3,4\n", {}, "--header"),
        ("a b\n1 2\n", {}, "--separator"),
        (dated("01/02/2024", "01/03/2024"), {}, "line 2, column 'date'.*--date-format"),
        (dated("2024-01-13", "2024-01-02"), {}, "out of order: line 3"),
        (dated("2024-01-13", "2024-02-30"), {}, "line 3, column 'date'"),
        (dated("2024-01-13", "today"), {}, "line 3, column 'date'"),
        (dated("2024-01-13", ""), {}, "line 3, column 'date'"),
        (CLEAN + "Total,1,2,3\n", {}, "line 4, column 'date' holds 'Total'"),
        ("who,a\nx,1\nTotal,1\n", {}, "summary"),
        (CLEAN, {"target": "z"}, "--target 'z' is none of the columns: 'date', 'y'"),
        (CLEAN, {"target": "y", "columns": ["Y"]}, "--target and --columns"),
        (CLEAN.encode("utf-16"), {}, "--encoding"),
        (CLEAN.encode("utf-16-le"), {}, "--encoding"),
        (CLEAN, {"encoding": "klingon"}, "--encoding"),
        (CLEAN, {"sheet": "1"}, "--sheet"),
    ],
)
def test_doubt_is_refused_with_its_cause(read, text, flags, message):
    with pytest.raises(ValueError, match=message):
        read(text, **flags)


def test_flags_settle_what_the_file_cannot(read):
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16", target="y"))
    assert read("a;b\n1.234;2\n", decimal=",").experts["a"][0] == 1234
    assert read("a;b\n1.234;2\n", decimal=".").experts["a"][0] == 1.234
    assert read("a  b\n1  2\n", separator="space").experts.to_dict("list") == {"a": [1], "b": [2]}
    assert read("0,1\n0,1\n", header=0).experts.shape == (2, 2)
    assert list(read("0.1,0.9\n3,4\n", header=1).experts) == ["0.1", "0.9"]
    assert (
        read(dated("01/02/2024", "01/03/2024"), date_format="%d/%m/%Y").experts.index[1].month == 3
    )
    assert list(read(CLEAN, columns=["B", "a"]).experts) == ["b", "a"]
    assert list(read(CLEAN, exclude=["y"], index="b").experts.index) == [-3.25, 6]


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "ordinal_date", "Round", "week"])
def test_a_counter_is_no_expert_unless_asked_for(read, name):
    text = f"{name},a\n7,0.5\n8,0.25\n"
    assert read(text).experts.to_dict() == {"a": {7: 0.5, 8: 0.25}}
    assert not name or list(read(text, columns=[name]).experts) == [name]


def test_a_dated_row_of_gaps_is_a_round_and_dates_may_repeat(read):
    table = read(CLEAN + "2024-01-13,,,\n2024-01-14\n")
    assert table.experts.isna().all(axis=1).tolist() == [False, False, True, True]
    assert "earlier row's index: 1" in str(table.notes) and "missing: line 5" in str(table.notes)


def test_the_whole_file_settles_decimals_and_words(read):
    rows = "a;b\n" + "1.234;1\n" * 300
    assert read(rows + "0,5;1\n").experts["a"].tolist() == [1234] * 300 + [0.5]
    with pytest.raises(ValueError, match="line 2, column 'b'"):
        read("a,b\n" + "1,x\n" * 300 + "2,3\n")


def test_ragged_lines_and_stray_quotes_shift_no_cell(read):
    table = read('t,a,note\n1,2,5" disk,,\n2,3,"x,y"\n3\n4,5,"z\n\n",""\n' + "5" + "," * 999)
    np.testing.assert_array_equal(table.experts, [[2], [3], [np.nan], [5], [np.nan]])
    assert "count as missing: line 4" in str(table.notes)


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_floats_round_trip_without_becoming_strings(read, monkeypatch, style):
    random = np.random.default_rng(0)
    values = random.normal(size=(500, 4)) * 10.0 ** random.integers(-300, 300, (500, 4))
    values[0] = np.nan, np.inf, 5e-324, 0.1 + 0.2
    monkeypatch.delattr(columns.pd, "factorize")
    np.testing.assert_array_equal(read(pd.DataFrame(values).to_csv(**style)).experts, values)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(typed_files, "MOST_BYTES", 10)
    with pytest.raises(ValueError, match="the limit is 10"):
        read(CLEAN)


def test_excel(tmp_path):
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / "table.XLSX"
    sheet = book.create_sheet("Load")
    rows = [["Title"], [], ["date", "y", "a", "b"], [datetime.date(2024, 1, 2), 1234.5, "2", -3.25]]
    for row in [*rows, [datetime.date(2024, 1, 13), 4, None, 6]]:
        sheet.append(row)
    book.save(path)
    assert_clean(read_table(path, sheet="load", target="y"))
    with pytest.raises(ValueError, match="--sheet"):
        read_table(path)
    for bad in "#DIV/0!", "=1+1", True:
        sheet["D5"] = bad
        book.save(path)
        with pytest.raises(ValueError, match="row 5, column 'b'"):
            read_table(path, sheet="2")


def test_parquet_and_its_missing_extra(read, tmp_path, monkeypatch):
    path = tmp_path / "table.parquet"
    read(CLEAN).experts.astype({"a": "Int64"}).assign(who=["x", None]).to_parquet(path)
    assert_clean(read_table(path, target="y"))
    monkeypatch.setitem(sys.modules, "pyarrow.dataset", None)
    with pytest.raises(ValueError, match=r"olearn-jax\[parquet\]"):
        read_table(path)


def test_premier_league_needs_its_encoding_and_is_then_read_whole(shared):
    path = shared("data/as_saved/premier_league_2004.csv")
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path)
    experts = read_table(path, encoding="cp1252").experts
    names, *rows = csv.reader(path.read_text("cp1252").splitlines())
    assert sum(len(row) > len(names) for row in rows) == 45
    expected = [[float(row[names.index(name)] or "nan") for name in experts] for row in rows]
    np.testing.assert_array_equal(experts, expected)
    assert experts.shape == (380, 50) and experts.index[0] == pd.Timestamp("2004-08-14")


def test_formulas_are_written_as_text_and_numbers_as_numbers(tmp_path):
    labels = pd.Index(["-x", "-1.5"], name="@i")
    frame = pd.DataFrame({"=1+1": [-1.5, 0.1 + 0.2], "a\r=b": ["+a", None]}, labels)
    write_csv(frame, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["'@i", "'=1+1", "a\r=b"],
            ["'-x", "-1.5", "'+a"],
            ["-1.5", "0.30000000000000004", ""],
        ]
    assert frame.iloc[0, 1] == "+a"


def test_names_stay_text_in_a_legend():
    axes = Figure().subplots()
    for name in "_hidden", r"$\bad{$":
        axes.plot([0, 1], label=plot_label(name))
    assert len(axes.legend().get_texts()) == 2
    axes.figure.draw_without_rendering()


SPACED = CLEAN.replace(",,", ",NA,").replace(",", " ")
TWO_TABLES = CLEAN + "\nBy year\ndate,y,a,b\n2024,1,2,3\nThe end\n"


@pytest.mark.parametrize(
    ("text", "named", "flags"),
    [
        (CLEAN.replace(",,", ",ND,"), "--na 'ND'", {"na": ["nd"]}),
        (CLEAN + "All rights reserved.\nReally.\n", "--skip-footer 2", {"skip_footer": 2}),
        (TWO_TABLES, "--rows 2", {"rows": 2}),
        (CLEAN.replace("b\n", "b\nDay,,,\n"), "--skip 2", {"skip": [2]}),
        ("# " + SPACED, "--separator space", {"separator": "space"}),
        (CLEAN.removeprefix("date,"), "--row-names", {"row_names": True}),
    ],
)
def test_a_file_is_read_with_the_flag_that_its_message_names(read, text, named, flags):
    with pytest.raises(ValueError, match=named):
        read(text, target="y")
    assert_clean(read(text, target="y", **flags))


def test_spaces_never_shift_a_column(read):
    with pytest.raises(ValueError, match="spaces do not show which is missing"):
        read(CLEAN.replace(",", " "), separator="space")


def test_numpys_files(tmp_path):
    values = np.random.default_rng(0).random((3, 2))
    np.save(tmp_path / "a.npy", values)
    np.savetxt(tmp_path / "a.txt", values)
    np.savetxt(tmp_path / "a.csv", values, delimiter=",", header="a,b")
    for name in "a.npy", "a.txt", "a.csv":
        np.testing.assert_array_equal(experts := read_table(tmp_path / name).experts, values)
    assert list(experts) == ["a", "b"]


def test_text_under_the_name_of_a_workbook(tmp_path):
    (path := tmp_path / "table.xls").write_text(CLEAN.replace(",", "\t"))
    with pytest.raises(ValueError, match="--separator"):
        read_table(path)
    assert_clean(read_table(path, separator="tab", target="y"))


@pytest.mark.parametrize("second", ["2024-03-31 00:00:00+01:00", "2024-04-01 00:00:00+02:00"])
def test_labels_keep_their_offsets(read, second):
    labels = ["2024-03-30 00:00:00+01:00", second]
    assert list(map(str, read(dated(*labels)).experts.index)) == labels


def test_the_hour_that_repeats_needs_a_time_zone(read):
    text = "time,a\n" + "".join(f"2023-10-29 {x},1\n" for x in ("02:00", "02:30", "02:00", "02:30"))
    with pytest.raises(ValueError, match="--timezone"):
        read(text)
    assert set(read(text, timezone="Europe/Paris").experts.index.diff()[1:]) == {
        pd.Timedelta("30min")
    }


def test_an_interval_goes_by_its_start(read):
    ends = "02.01.2024 00:00 - 02.01.2024 01:00", "13.01.2024 00:00 - 13.01.2024 01:00"
    assert_clean(read(dated(*ends), target="y"))


def test_two_columns_of_labels_are_kept(read):
    text = "Month,Year,a\n12,2023,1\n1,2024,2\n2,2024,3\n"
    for flags in {}, {"index": "year,month"}:
        assert list(read(text, **flags).experts.index) == [(2023, 12), (2024, 1), (2024, 2)]
