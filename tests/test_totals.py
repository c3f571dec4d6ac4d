"""Rows of totals are known by their arithmetic, and real rows stay."""

import numpy as np
import pandas as pd
import pytest

from jitl.files.tables.reading import read_sheet
from jitl.files.tables.rows import training_rows


def shops(count=12, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.integers(1, 50, count)
    return pd.DataFrame({"shop": rng.choice(list("abc"), count), "x": x, "y": (3 * x + rng.random(count)).round(2)})


def summary(table, name, how="sum", digits=2):
    return table.select_dtypes("number").agg([how]).round(digits).assign(shop=name)


def with_subtotals(table, name, how="sum"):
    return [part for shop, rows in table.groupby("shop") for part in (rows, summary(rows, name.format(shop), how))]


def used(parts, tmp_path, columns=("shop", "x", "y"), **options):
    pd.concat(parts)[list(columns)].to_csv(tmp_path / "table.csv", **{"index": False} | options)
    sheet = training_rows(read_sheet(str(tmp_path / "table.csv"), ["y"]))
    return sorted(sheet.numbers("y"))


TABLE, LONG = shops(), shops(60)
LAYOUTS = {
    "any name": [TABLE, summary(TABLE, "Summe")],
    "no name": [TABLE, summary(TABLE, "")],
    "a real name": [TABLE, summary(TABLE, "a")],
    "on top": [summary(TABLE, "合計"), TABLE],
    "rounded": [TABLE, summary(TABLE, "Summe", digits=0)],
    "only the label": [TABLE, summary(TABLE, "Summe").assign(x=None)],
    "with a ratio": [TABLE, summary(TABLE, "Summe").assign(x=17.25)],
    "a word among numbers": [TABLE, summary(TABLE, "").assign(x="Summe")],
    "a mean": [TABLE, summary(TABLE, "Moyenne", "mean")],
    "a sum and a mean": [TABLE, summary(TABLE, "Alle").assign(x=round(TABLE["x"].mean(), 1))],
    "a footer": [TABLE, *(summary(TABLE, how.title(), how) for how in ("max", "sum", "mean", "median", "std"))],
}
GROUPED = {
    "subtotals": [*with_subtotals(LONG, "{} gesamt"), summary(LONG, "Gesamt")],
    "subtotals of one name": with_subtotals(LONG, "Zwischensumme"),
    "subtotals under the group's name": with_subtotals(LONG, "{}"),
    "means of groups": with_subtotals(LONG, "Mittel {}", "mean"),
    "subtotals on top": with_subtotals(LONG, "{} gesamt")[::-1],
    "a group without one": [part for at, part in enumerate(with_subtotals(LONG, "{} gesamt")) if at != 1],
}


@pytest.mark.parametrize("layout", LAYOUTS | GROUPED)
def test_totals_are_left_out(layout, tmp_path):
    with pytest.warns(UserWarning, match="of totals or averages are not used"):
        assert used((LAYOUTS | GROUPED)[layout], tmp_path) == sorted((TABLE if layout in LAYOUTS else LONG)["y"])


@pytest.mark.filterwarnings("ignore:.*totals or averages")
def test_totals_among_row_numbers_and_decimal_commas(tmp_path):
    table = pd.concat([LONG, summary(LONG, "", "mean")], ignore_index=True)
    assert used([table], tmp_path, "xy", index=True, sep=";", decimal=",") == sorted(LONG["y"])


def test_a_word_alone_makes_no_total(tmp_path):
    last = pd.DataFrame({"shop": ["Average", "Total Energies", "Total"], "x": [20, 400, 7], "y": [70.5, 1300.25, 21.5]})
    with pytest.warns(UserWarning, match="line 16 is called 'Total', but .* used as data"):
        assert len(used([TABLE, last], tmp_path)) == 15


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_rows_that_add_up_by_chance_or_design_stay(seed, tmp_path):
    rng = np.random.default_rng(seed)
    minutes = np.array([5, 10, 15, 30, 45, 60, 90])
    sparse = np.repeat(rng.normal(size=100).round(2) * (rng.random(100) < 0.1), 2)
    columns = [
        (rng.integers(1, 6, 300), rng.integers(1, 6, 300)),
        (rng.integers(-20, 20, 300), rng.normal(size=300).round(1)),
        (minutes, 2.5 * minutes),
        (sparse, 2 * sparse),
        (np.array([150, 250, 150, 250, 150, 250, 200]), np.array([310, 510, 330, 530, 350, 550, 430])),
    ]
    for x, y in columns:
        names = rng.choice(["Good", "Average", "total"], len(x))
        table = pd.DataFrame({"shop": names, "x": x, "y": y})
        assert len(used([table], tmp_path, ["x", "shop", "y"])) == len(x)
