"""Files as people save and type them."""

import datetime
import gzip
import unicodedata
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from jitl.files.tables import workbook
from jitl.files.tables.features import Choices, known_features, training_features
from jitl.files.tables.reading import read_sheet
from jitl.files.tables.rows import training_rows, without_notes
from jitl.files.tables.writing import write_rows, write_table

CLEAN = "mass kg,site,y\n1200.5,north,0.25\n-3,south east,\n7.125,NA,1\n"
KINDS = {"mass kg": "number", "site": "category", "y": "number"}
FORMS = {
    "semicolons and decimal commas": "mass kg;site;y\n1200,5;north;0,25\n-3;south east;\n7,125;NA;1\n",
    "German thousands": "mass kg;site;y\n1.200,5;north;0,25\n-3;south east;\n7,125;NA;1\n",
    "French thousands": "mass kg;site;y\n1\u202f200,5;north;0,25\n\u22123;south east;\n7,125;NA;1\n",
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "titles": 'Survey, 2020, "final" draft\n\ny\nsep=;\n' + CLEAN,
    "padded titles": "Survey,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing and leading commas": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces and case": ' Mass_KG , "SITE",Y \n 1200.5 , north , .25\n-3,south  east,N/A\n7.125,NA,1.0e0',
    "reordered": "y,site,mass kg\n0.25,north,1200.5\n#N/A,south east,-3\n1,NA,7.125\n",
    "notes and a total": CLEAN.replace("\n-3", "\nmass kg,site,y\n# checked, twice\n-3") + "Total,,1.25\nSource: us\n",
    "percent and currency": "mass kg,site,y\n$1200.5,north,25%\n-$3,south east,\n$7.125,NA,100 %\n",
    "wrapped header": CLEAN.replace("mass kg", '"mass\nkg"'),
}


def sheet_of(text, tmp_path, name="table.csv", expected=("y",), **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_sheet(str(tmp_path / name), expected, **options)


def features_of(texts, tmp_path, **choices):
    sheets = [sheet_of(text, tmp_path, f"table{'2' * index}.csv") for index, text in enumerate(texts)]
    return training_features(list(map(training_rows, sheets)), Choices(**choices))


def column_file(*cells):
    return pd.DataFrame({"a": cells, "y": 1}).to_csv(index=False)


def check_clean(sheet):
    table = known_features(training_rows(sheet), KINDS, {})
    assert_array_equal(table[["mass kg", "y"]], [[1200.5, 0.25], [-3, np.nan], [7.125, 1]])
    assert table["site"].tolist() == ["north", "south east", "NA"]


@pytest.mark.filterwarnings("ignore:.*are not used")
@pytest.mark.parametrize("form", FORMS)
def test_text_forms_give_the_clean_values(form, tmp_path):
    check_clean(sheet_of(FORMS[form], tmp_path))


def test_other_formats_give_the_clean_values(tmp_path):
    check_clean(sheet_of(gzip.compress(CLEAN.encode()), tmp_path, "table.csv.gz"))
    check_clean(sheet_of(CLEAN.encode("utf-16"), tmp_path, encoding="utf-16"))
    table = pd.DataFrame({"mass kg": [1200.5, -3, 7.125], "site": ["north", "south east", "NA"], "y": [0.25, None, 1]})
    table.set_index("site").to_parquet(tmp_path / "table.parquet")
    check_clean(read_sheet(str(tmp_path / "table.parquet")))
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    for name in ("data", "copy"):
        sheet = book.create_sheet(name)
        for row in (["Title"], [], list(table), ["1200,5", "north", 0.25], [], [-3, "south east"], [7.125, "NA", 1]):
            sheet.append(row)
        book.save(tmp_path / f"{name}.xlsx")
    check_clean(read_sheet(str(tmp_path / "data.xlsx"), ["y"]))
    check_clean(read_sheet(str(tmp_path / "copy.xlsx#copy")))
    with pytest.raises(ValueError, match=r"sheets \['data', 'copy'\] could each be meant"):
        read_sheet(str(tmp_path / "copy.xlsx"), ["y"])


def test_a_merged_cell_fills_its_rows(tmp_path):
    index = pd.MultiIndex.from_product([["north", "south"], [1, 2]], names=["site", "plot"])
    pd.DataFrame({"y": range(4)}, index).to_excel(tmp_path / "merged.xlsx")
    assert read_sheet(str(tmp_path / "merged.xlsx")).cells["site"].tolist() == ["north", "north", "south", "south"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;y\n1,234;1\n5,678;2\n", "column 'a', line 2: '1,234' could have a decimal mark or a thousands mark"),
        ('a,z\n1.234,"3,7"\n', "'1.234' could have"),
        ("a;z\n1,234;1.1\n", "'1,234' could have"),
        ("a,y\n1.2 ± 0.45,1\n", "is not a number"),
        ("a,y\nUS$10,1\n", "is not a number"),
        ("a;y\n1.234;1\n", "column 'a', line 2: '1.234' could have"),
        ("a,y\n1.5,1\n2.5,1\n\n<3,2\n", "column 'a', line 5: '<3' is not a number"),
        ("a,y\n1.5 kg,1\n2 kg,2\n", "column 'a', line 2: '1.5 kg' is not a number"),
        ("a,y\n1,1\n2,1\n3,1\n" + "low,2\n" * 9, "line 5: 'low' is not a number"),
        ("a;y\n1.5;1\n2.5;1\n2,5;2\n", "line 4: '2,5' is not a number"),
        ("a,y\n5%,1\n7,2\n8,2\n", "line 2: '5%' is not a number"),
        ("a,y\n$5,1\n€7,2\n", "line 2: '.5' is not a number"),
        ("a,y\n1,1\n1e999,2\n", "line 3: '1e999' is not a number"),
        ("a,b,y\n1,2,3\n1,5,2,3\n", "line 3 has 4 cells, but the header has 3"),
        ("a,b,y\n1,2,3\n1,5", "line 3 has 2 cells"),
        ('y,a\n1,"open\n2,b\n', "line 2 has a quotation mark"),
        ('a,s,y\n1,"u,1\n2,v,2\n3,w",3\n', "line 2 opens a quotation mark"),
        ("a,b,y\n1,2,3\n#1,2\n", "line 3 has 2 cells"),
        ("a,y\n01/02/2020,1\n", "line 2: '01/02/2020' could have .* Pass --dates dmy or --dates mdy"),
        ("a,y\n24-01-15,1\n", "Pass --dates dmy or --dates ymd"),
        (column_file(*["13/01/2020"] * 9, "01/13/2020"), "line 11: '01/13/2020' is not a date"),
        (column_file(*["2020-01-13"] * 9, "2020-13-01"), "line 11: '2020-13-01' is not a date"),
        (column_file(*["9:30"] * 9, "noon"), "line 11: 'noon' is not a time"),
        ("a,a,y\n1,2,3\n", "column 'a' twice"),
        ("a,y\n", "no rows below its header"),
        ("\n\n", "empty"),
        ("a,y\nK\xf6ln,1\n".encode("cp1252"), "is not utf-8 text"),
    ],
)
def test_what_is_ambiguous_is_named(text, message, tmp_path):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        features_of([text], tmp_path, features=["a"])


def test_what_only_looks_like_a_fault_or_an_id_is_kept(tmp_path):
    with pytest.warns(UserWarning, match="may be several rows"):
        assert len(sheet_of('x,y,at\n1,2,a\n3,4,"12 High St\nSpringfield, IL, USA"\n', tmp_path).cells) == 2
    assert len(sheet_of('a,s,y\n1,"one, two,\nthree",2\n', tmp_path).cells) == 1
    texts = [pd.DataFrame({"temp": range(start, 81)}).to_csv(index=False) for start in (20, 70)]
    assert list(features_of(texts, tmp_path).table) == ["temp"]


def test_stray_quotes_around_a_short_line_are_not_silent(tmp_path):
    with pytest.warns(UserWarning, match="line 2 runs over"):
        sheet_of('a,s,y\n1,"u,1\nsecond day\n2,v,2\n3,w",3\n', tmp_path)


def test_other_columns_or_the_user_settle_the_decimal_mark(tmp_path):
    assert sheet_of("a;y\n1,234;0,5\n", tmp_path).numbers("a") == 1.234
    assert sheet_of('a,y\n"1,234",0.5\n', tmp_path).numbers("a") == 1234
    assert sheet_of("a;y\n1.234;1\n", tmp_path, decimal=",").numbers("a") == 1234


@pytest.mark.parametrize("seed", range(3))
def test_written_numbers_are_read_back_exactly(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(50, 3)) * 10.0 ** rng.integers(-30, 30, (50, 3)), columns=["a", "b", "y"])
    for options in ({}, {"sep": ";", "decimal": ","}, {"sep": "\t", "decimal": ","}):
        sheet = sheet_of(table.to_csv(**options), tmp_path)
        assert_array_equal(np.transpose([sheet.numbers(name) for name in table]), table)


def test_ids_and_markers_are_left_out_with_a_note(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(100)
    table = pd.DataFrame(
        {
            "rownames": rng.permutation(10**4)[:100],
            "serial": rows + 5000,
            "name": [f"S-{row}" for row in rows],
            "event_id": rows // 10,
            "when": pd.date_range("2020-01-01", periods=100),
            "region": "north",
            "price": rng.integers(0, 10**6, 100),
            "acid": rng.random(100),
            "zone": rows % 3,
            "y": rows,
        }
    )
    texts = [table.to_csv(), table.assign(region="south").to_csv()]
    with pytest.warns(UserWarning, match="Left out 'region'.*'rownames'.*'serial'.*'Unnamed: 0'"):
        kinds = features_of(texts, tmp_path, text=["Zone"], reserved=["Y"]).table.dtypes
    assert {name: dtype.kind for name, dtype in kinds.items()} == {
        "acid": "f",
        "event_id": "O",
        "name": "O",
        "price": "f",
        "when": "M",
        "zone": "O",
    }


def test_a_column_that_one_file_lacks(tmp_path):
    texts = ["acid,b,day,y\n1.5,u,2020-01-01,1\n2,v,2020-01-02,2\n", "acids,y\n3,1\n4,2\n"]
    table = features_of(texts, tmp_path, reserved=["y"], partial=True).table
    assert_array_equal(table[["acid", "acids"]].T, [[1.5, 2, np.nan, np.nan], [np.nan, np.nan, 3, 4]])
    assert table[["b", "day"]].isna().to_numpy().T.tolist() == [[False, False, True, True]] * 2
    with pytest.raises(ValueError, match=r"table2.csv has no column 'acid', which .*Did you mean 'acids'"):
        features_of(texts, tmp_path)
    with pytest.warns(UserWarning, match="Left out 'day', which .*table2.csv lacks"):
        assert list(features_of(texts, tmp_path, drop=["acid", "acids", "b"]).table) == ["y"]


def test_real_rows_and_columns_stay(tmp_path):
    sheet = training_rows(
        sheet_of("grade,band,place,y\nGood,18-25,Market 1,1\nB,,,\nAverage,26-35,Decile 2,2\n", tmp_path)
    )
    assert sheet.cells["grade"].tolist() == ["Good", "B", "Average"]
    assert [sheet.kind(name) for name in ("band", "place")] == ["category", "category"]
    spectra = sheet_of("400,410,site\n1.5,2,a\nNA,3,b\n", tmp_path, expected=())
    assert (list(spectra.cells), len(spectra.cells)) == (["400", "410", "site"], 2)
    assert len(without_notes(sheet_of("review,y\na fine hotel,\nnot so good,3\n", tmp_path)).cells) == 2
    for cells in (
        ["AA", "Aa", "aa"],
        ["1.2.10", "1.3.11"],
        ["1st", "2nd"] * 2,
        ["<40", ">=40"] * 2,
        ["1988F1", "1988F2"],
        ["2019-20", "2020-21"],
        ["2 rooms with a view", "none"],
    ):
        assert features_of([column_file(*cells)], tmp_path, features=["a"]).table["a"].tolist() == cells


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        ("12%", "0.12", 0.12),
        ("12%", "12", None),
        ("12%", "2", None),
        ("0.5%", "0.5", None),
        ("150%", "1.6", 1.6),
        ("0.3", "1%", 0.01),
        ("12", "12%", None),
        ("$50", "50", 50),
        ("$50", "€50", None),
        ("$50", "50%", None),
    ],
)
def test_units_must_agree_between_files_and_with_training(trained, given, expected, tmp_path):
    def predicted():
        notation = features_of([column_file(trained)], tmp_path, features=["a"]).notation
        return known_features(sheet_of(column_file(given), tmp_path), {"a": "number"}, notation)

    def stacked():
        return features_of([column_file(trained), column_file(given)], tmp_path, features=["a"]).table

    for read in (predicted, stacked):
        if expected is None:
            with pytest.raises(ValueError, match=r"The column 'a' has .* but "):
                read()
        else:
            assert read()["a"].iloc[-1] == expected


def test_a_later_file_takes_the_decimal_mark_of_training(tmp_path):
    notation = features_of(["a;y\n1.200,5;1\n"], tmp_path, features=["a"]).notation
    for text, expected in {"a;y\n1.234;1\n": 1234, "a,y\n1.234,1\n": 1.234, "a;y\n1.234;1.5\n": 1.234}.items():
        assert known_features(sheet_of(text, tmp_path), {"a": "number"}, notation)["a"].item() == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *[(cell, "2021-03-14") for cell in ("2021-03-14", "2021/3/14", "14.03.2021", "3/14/21", "14-03-2021")],
        *[(cell, "2021-03-14") for cell in ("14 March 2021", "Sunday, March 14th, 2021", "14-Mar-21", "14MAR2021")],
        *[(cell, "2021-09-01") for cell in ("2021-09", "Sept. 2021", "9/2021", "2021 Sep")],
        *[(cell, "2021-07-01") for cell in ("2021Q3", "Q3 2021")],
        ("3/14/2021 12:05 AM", "2021-03-14 00:05"),
        ("14.03.2021, 15:09:26", "2021-03-14 15:09:26"),
        ("2021-03-14T15:09:26.5Z", "2021-03-14 15:09:26.5+00:00"),
        ("2021-03-14 15:09:26-03:30", "2021-03-14 18:39:26+00:00"),
        *[(cell, 5400) for cell in ("1:30", "01:30:00", "1:30 a.m.", "1h 30m", "90 min", "PT1H30M", "0 days 01:30:00")],
        *[("12:15 PM", 44100), ("26:00:00.5", 93600.5), ("1 day, 0:00:01", 86401), ("-0:30", -1800), ("1d 1h", 90000)],
    ],
)
def test_dates_and_durations_are_read(cell, expected, tmp_path):
    value, gap = features_of([column_file(cell, "NA")], tmp_path, features=["a"]).table["a"]
    assert value == (pd.Timestamp(expected) if isinstance(expected, str) else pd.Timedelta(seconds=expected))
    assert gap is pd.NaT


def test_stored_and_typed_dates_are_one_column(tmp_path):
    moments = pd.to_datetime(["2021-01-05 08:30", "2021-07-05 00:00"])
    table = pd.DataFrame({"at": moments, "took": pd.to_timedelta([90, 2000], "min"), "clock": moments.time})
    zoned = table.assign(at=moments.tz_localize("Europe/Rome"))
    zoned.to_csv(tmp_path / "t.csv", index=False)
    write_table(table, tmp_path / "t.xlsx")
    zoned.to_parquet(tmp_path / "t.parquet")
    sheets = [read_sheet(str(tmp_path / f"t.{suffix}")) for suffix in ("csv", "xlsx", "parquet")]
    found = training_features(sheets, Choices()).table
    assert found["at"].tolist() == zoned["at"].tolist() * 3
    assert found["took"].tolist() == table["took"].tolist() * 3
    assert found["clock"].dt.total_seconds().tolist() == [30600, 0] * 3


def test_the_order_of_day_and_month_comes_from_all_files_and_then_from_training(tmp_path):
    unclear, day_first, month_first = (column_file("01/02/2020", last) for last in ("03/04/2020", "13/4/20", "4/13/20"))
    for settled, month in ((day_first, 2), (month_first, 1)):
        table, notation = features_of([unclear, settled], tmp_path, features=["a"])
        later = known_features(sheet_of(unclear, tmp_path), {"a": "date"}, notation)
        assert table["a"][0] == later["a"].iloc[0] == pd.Timestamp(2020, month, 3 - month)
    assert features_of([day_first, month_first], tmp_path, features=["a"]).table["a"].dt.month.tolist() == [2, 4, 1, 4]
    with pytest.raises(ValueError, match=r"'13/4/20' is not in the order mdy.*pass --dates dmy"):
        known_features(sheet_of(day_first, tmp_path), {"a": "date"}, notation)


def rewritten(sheets, path):
    count = sum(len(sheet.cells) for sheet in sheets)
    with warnings.catch_warnings(action="error"):
        write_rows(sheets, {"new": pd.Series(np.arange(count) / 2)}, path)
    return path


def workbook_rows(path):
    return [[cell.value for cell in row] for row in openpyxl.load_workbook(path).active]


def test_a_text_files_cells_are_written_as_they_came(tmp_path):
    lines = [
        ", Firm  Name,code,price,id,x,n",
        "0, Shell ,250.10,-$50,1234567890123456789,0.30000000000000004,1",
        ",,,,,,",
        '2,"Total, ""Énergies""\r\nSE",007,10%,,2.0,-3',
    ]
    sheets = [sheet_of("\n".join(lines), tmp_path)]
    rows = [
        [0, " Shell ", "250.10", "-$50", 1234567890123456789, 0.1 + 0.2, 1, 0],
        [*[None] * 7, 0.5],
        [2, 'Total, "Énergies"\r\nSE', "007", "10%", None, 2, -3, 1],
    ]
    again = read_sheet(str(rewritten(sheets, tmp_path / "out.tsv")))
    assert again.header == (*lines[0].split(","), "new")
    assert again.cells.iloc[:, :-1].equals(sheets[0].cells)
    stored = pq.read_table(rewritten(sheets, tmp_path / "out.parquet"))
    assert stored.column_names[1] == " Firm  Name"
    assert [list(row.values()) for row in stored.to_pylist()] == rows
    rows[0][4] = "1234567890123456789"
    book = read_sheet(str(rewritten(sheets, tmp_path / "out.xlsx")))
    assert book.header == again.header
    assert book.cells.to_numpy().tolist() == [["" if cell is None else cell for cell in row] for row in rows]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 3, 9]),
        pd.RangeIndex(7, 10),
        pd.Index([7, 3, 9], name="id"),
        pd.MultiIndex.from_arrays([[7, 3, 9], list("abc")], names=["site", None]),
    ],
)
def test_a_parquet_files_types_and_index_are_kept(index, tmp_path):
    table = pd.DataFrame(
        {
            "id": pd.array([1234567890123456789, None, 1234567890123456790], "Int64"),
            "x": np.float32([0.1, np.nan, 2]),
            "kind": pd.Categorical(["=a", None, "b"]),
            "day": [datetime.date(2020, 1, 2), None, datetime.date(1800, 1, 1)],
        },
        index,
    )
    table.to_parquet(tmp_path / "in.parquet")
    sheets = [read_sheet(str(tmp_path / "in.parquet"))]
    out = pd.read_parquet(rewritten(sheets, tmp_path / "out.parquet"))
    pd.testing.assert_frame_equal(out, table.assign(new=[0, 0.5, 1]))
    line = rewritten(sheets, tmp_path / "out.csv").read_text().splitlines()[1]
    assert line.startswith("7,")
    assert line.endswith(",1234567890123456789,0.1,'=a,2020-01-02,0.0")
    _, first, _, last = workbook_rows(rewritten(sheets, tmp_path / "out.xlsx"))
    assert first[-5:] == ["1234567890123456789", 0.1, "=a", datetime.datetime(2020, 1, 2), 0]
    assert last[-2] == "1800-01-01"


def test_several_files_keep_their_cells_in_one_table(tmp_path):
    pd.DataFrame({"ID": [1234567890123456789], "code": ["12"]}).to_parquet(tmp_path / "in.parquet")
    sheets = [read_sheet(str(tmp_path / "in.parquet")), sheet_of("id,y\n0.5,1234567890123456789\n", tmp_path)]
    assert pq.read_table(rewritten(sheets, tmp_path / "out.parquet")).to_pydict() == {
        "ID": ["1234567890123456789", "0.5"],
        "code": ["12", None],
        "y": [None, 1234567890123456789],
        "new": [0, 0.5],
    }


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "{=1+1}", "@me", "-2+3", "http://localhost/", "<r>&</r>"]
    sheets = [sheet_of("\n".join(["=name;y", *(f"{text};-1,5" for text in texts)]), tmp_path)]
    lines = rewritten(sheets, tmp_path / "out.csv").read_text().splitlines()
    assert lines[:2] == ["'=name,y,new", '\'=1+1,"-1,5",0.0']
    assert [line[0] for line in lines[3:5]] == ["'", "'"]
    cells = [row[0] for row in openpyxl.load_workbook(rewritten(sheets, tmp_path / "out.xlsx")).active]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (t, "s", None) for t in ["=name", *texts]
    ]


def test_what_a_workbook_cannot_hold_is_refused(tmp_path):
    for table in (pd.DataFrame({"a": np.zeros(2**20)}), pd.DataFrame({"a": ["x" * 2**15]})):
        with pytest.raises(ValueError, match=r"A workbook.*Write a .csv or .parquet file instead"):
            write_table(table, tmp_path / "out.xlsx")
        assert not list(tmp_path.iterdir())
    write_table(table, tmp_path / "out.csv")
    assert read_sheet(str(tmp_path / "out.csv")).cells["a"].item() == "x" * workbook.MOST_CHARACTERS + "x"


def test_names_are_compared_in_proportion_to_the_columns(tmp_path, monkeypatch):
    calls, normalize = [], unicodedata.normalize
    monkeypatch.setattr(unicodedata, "normalize", lambda *given: calls.append(1) or normalize(*given))
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 200))).add_prefix("x")
    texts = [table.to_csv(index=False), table.rename(columns=str.upper).to_csv(index=False)]
    assert features_of(texts, tmp_path, reserved=["y"]).table.shape == (8, 200)
    assert 200 < len(calls) < 200 * 50


ROUNDS = 100
PIECES = [
    *(",", ";", "\t", "|", '"', "\n", "\r", "\r\n", " ", "\0", "\ufeff", "é", "#", "%", "$", "-", ".", ":", "e", "y"),
    *("1e999", "1e308", "9" * 30, "1,234", "Total", "Mean", "NA", "TRUE", "٣", "²", "1.5", "Unnamed: 0", "31/02/2020"),
    *("2020-01-01", "0001-01-01", "9999-12-31 24:00", "T10:00+99:99", " 10:00Z", "999999:00", "9" * 20 + " days"),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "xlsx", "parquet"])
def test_a_damaged_file_gives_a_result_or_an_error_that_names_it(suffix, tmp_path):
    rng, path, outcomes = np.random.default_rng(0), tmp_path / f"table.{suffix}", set()
    table = pd.DataFrame({"a": ["u", "v", "u"], "on": ["13/01/2020", "1/2/2020", ""], "at": "9:30", "y": [1.5, 2, 4]})
    for _ in range(ROUNDS if suffix == "csv" else ROUNDS // 5):
        changed = table.astype(object if suffix == "xlsx" else str)
        changed.iloc[rng.integers(3, size=2), rng.integers(4)] = "".join(rng.choice(PIECES, rng.integers(1, 3)))
        if suffix.startswith("csv"):
            changed.to_csv(path, index=False)
        else:
            write_table(changed, path)
        content = path.read_bytes()
        for start in rng.integers(len(content), size=rng.integers(4 if suffix == "csv" else 2)):
            piece = rng.choice(PIECES).encode() if suffix == "csv" else rng.bytes(2)
            content = content[:start] + piece + content[start + (rng.integers(9) if suffix == "csv" else 2) :]
        path.write_bytes(content)
        try:
            sheet = read_sheet(str(path), ["y"])
            training_features([training_rows(sheet)], Choices())
        except ValueError as error:
            assert type(error) is ValueError and path.name in str(error), content
            outcomes.add("error")
        else:
            outcomes.add("result")
            assert len(pd.read_parquet(rewritten([sheet], tmp_path / "out.parquet"))) == len(sheet.cells)
    assert outcomes == {"error", "result"}


def test_a_parquet_category_of_codes_stays_one(tmp_path):
    pd.DataFrame({"shop": pd.Categorical([10, 30, 20, 10]), "y": 1.5}).to_parquet(tmp_path / "table.parquet")
    found = training_features([read_sheet(str(tmp_path / "table.parquet"))], Choices(reserved=["y"]))
    assert found.table["shop"].tolist() == ["10", "30", "20", "10"]


@pytest.mark.parametrize("seed", range(3))
def test_a_total_of_the_label_alone_is_known(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"shop": list("abc") * 4} | {name: rng.integers(1, 99, 12) for name in "xzy"})
    with pytest.warns(UserWarning, match="totals"):
        sheet = training_rows(sheet_of(table.to_csv(index=False) + f"Gesamt,,,{table.y.sum()}\n", tmp_path))
    assert len(sheet.cells) == 12
