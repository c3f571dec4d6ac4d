"""Files as people save and type them."""

import gzip
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jitl.files.tables.features import Choices, chosen_features, known_features, stacked_features
from jitl.files.tables.reading import read_sheet
from jitl.files.tables.writing import write_table

CLEAN = "mass kg,site,y\n1200.5,north,0.25\n-3,south east,\n7.125,NA,1\n"
FEATURES = {"mass kg": False, "site": True, "y": False}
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
    "spaces and case": ' Mass_KG , "SITE",Y \n 1200.5 , North , .25\n-3,south  east,N/A\n7.125,NA,1.0e0',
    "reordered": "y,site,mass kg\n0.25,north,1200.5\n#N/A,south east,-3\n1,NA,7.125\n",
    "notes and a total": CLEAN.replace("\n-3", "\nmass kg,site,y\n# checked, twice\n-3") + "Total,,1.25\nSource: us\n",
    "percent and currency": "mass kg,site,y\n$1200.5,north,25%\n-$3,south east,\n$7.125,NA,100 %\n",
    "wrapped header": CLEAN.replace("mass kg", '"mass\nkg"'),
}


def sheet_of(text, tmp_path, name="table.csv", expected=("y",), **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_sheet(str(tmp_path / name), expected, **options)


def check_clean(sheet):
    table = stacked_features([sheet], FEATURES)
    assert_array_equal(table[["mass kg", "y"]], [[1200.5, 0.25], [-3, np.nan], [7.125, 1]])
    assert table["site"].tolist() == ["north", "south east", "na"]


@pytest.mark.filterwarnings("ignore:.*notes or totals")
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
        ("a,a,y\n1,2,3\n", "column 'a' twice"),
        ("a,y\n", "no rows below its header"),
        ("\n\n", "empty"),
        ("a,y\nK\xf6ln,1\n".encode("cp1252"), "is not utf-8 text"),
    ],
)
def test_what_is_ambiguous_is_named(text, message, tmp_path):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        sheets = [sheet_of(text, tmp_path)]
        stacked_features(sheets, chosen_features(sheets, Choices(features=["a"])))


def test_what_only_looks_like_a_fault_or_an_id_is_kept(tmp_path):
    with pytest.warns(UserWarning, match="may be several rows"):
        assert len(sheet_of('x,y,at\n1,2,a\n3,4,"12 High St\nSpringfield, IL, USA"\n', tmp_path).cells) == 2
    assert len(sheet_of('a,s,y\n1,"one, two,\nthree",2\n', tmp_path).cells) == 1
    sheets = [sheet_of(pd.DataFrame({"temp": range(start, 81)}).to_csv(index=False), tmp_path) for start in (20, 70)]
    assert chosen_features(sheets, Choices()) == {"temp": False}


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


def test_ids_dates_and_markers_are_left_out_with_a_note(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(100)
    table = pd.DataFrame(
        {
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
    sheets = [
        sheet_of(table.to_csv(), tmp_path),
        sheet_of(table.drop(columns="name").assign(region="south").to_csv(), tmp_path),
    ]
    with pytest.warns(UserWarning, match="Left out 'event_id'.*'name'.*'region'.*'serial'.*'Unnamed: 0'.*'when'"):
        features = chosen_features(sheets, Choices(text=["Zone"], reserved=["Y"]))
    assert features == {"acid": False, "price": False, "zone": True}
    sheets[1] = sheet_of(table.rename(columns={"acid": "acids"}).to_csv(), tmp_path, "target.csv")
    with pytest.raises(ValueError, match=r"target.csv has no column 'acid', which .*Did you mean 'acids'"):
        chosen_features(sheets, Choices())


def test_real_rows_and_columns_stay(tmp_path):
    sheet = sheet_of("grade,band,place,y\nGood,18-25,Market 1,1\nB,,,\nAverage,26-35,Decile 2,2\n", tmp_path)
    assert sheet.cells["grade"].tolist() == ["Good", "B", "Average"]
    assert [sheet.kind(name) for name in ("band", "place")] == ["text", "text"]
    spectra = sheet_of("400,410,site\n1.5,2,a\nNA,3,b\n", tmp_path, expected=())
    assert (list(spectra.cells), len(spectra.cells)) == (["400", "410", "site"], 2)
    codes = sheet_of('version,pair,y\n1.10,"1,2",None\n1.1,3,4\n', tmp_path)
    assert codes.typed([]).equals(codes.cells)


def test_units_must_agree_between_files(tmp_path):
    percent, share, plain = (sheet_of(f"a,y\n{text},1\n", tmp_path) for text in ("12%", "0.12", "12"))
    assert stacked_features([percent, share], {"a": False})["a"].tolist() == [0.12, 0.12]
    with pytest.raises(ValueError, match=r"'a' has % in .* but no unit"):
        stacked_features([percent, plain], {"a": False})


def test_categories_are_matched_to_a_models_own(tmp_path):
    sheet = sheet_of("a,y\nNORTH,1\nb,1\nB,1\n2.0,1\nnew,1\n,1\n", tmp_path)
    with pytest.warns(UserWarning, match="line 6: 1 value.*'new'"):
        values = known_features(sheet, ["A"], {0: ["North", "b", "B", 2, None]})["A"]
    assert values.fillna("gap").tolist() == ["North", "b", "B", 2, "new", "gap"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "{=1+1}", "@me", "-2+3", "http://localhost/"]
    lines = [f"{text};00{row};-{row},5;1" for row, text in enumerate(texts)]
    table = sheet_of("\n".join(["=name;code;x;y", *lines]), tmp_path).typed(["x"])
    with warnings.catch_warnings(action="error"):
        for suffix in ("csv", "xlsx", "parquet"):
            write_table(table, tmp_path / f"out.{suffix}")
    assert (tmp_path / "out.csv").read_text().splitlines()[:2] == ["'=name,code,x,y", "'=1+1,000,-0.5,1"]
    cells = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active)
    assert [(row[0].value, row[0].data_type, row[0].hyperlink) for row in cells] == [
        (t, "s", None) for t in ["=name", *texts]
    ]
    assert [cell.value for cell in cells[2][1:]] == ["001", -1.5, 1]
    assert pd.read_parquet(tmp_path / "out.parquet").iloc[1].tolist() == ["{=1+1}", "001", -1.5, 1]
