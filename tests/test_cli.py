import errno
import io
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose

import jitl
from jitl.cli import main
from jitl.weighting.evaluator import RidgeEvaluator


@pytest.mark.slow
def test_demo_prints_every_method_and_draws_the_figure(tmp_path, capsys):
    main(["demo", "--splits", "2", "--figure", str(tmp_path / "toy.png")])
    lines = capsys.readouterr().out.splitlines()
    errors = {line[:18].strip(): float(line[18:].split()[0]) for line in lines[-8:-2]}
    assert "source helped." in lines[3]
    assert list(errors) == ["TransferRegressor", "target only", "source only", "pooled", "DITL", "KLITL"]
    # The labels' variance is about 6100, and no model gets much below half of it.
    assert all(2000 < error < 6100 for error in errors.values())
    assert imread(tmp_path / "toy.png").std() > 0.05


@pytest.mark.parametrize("arguments", [["--splits", "1"], ["--figure", "no/such/folder.png"], ["--figure", "toy.txt"]])
def test_bad_options_are_named_before_any_work(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", *arguments])
    assert f"error: {arguments[0]} must" in capsys.readouterr().err


def run(line):
    main(shlex.split(line))


@pytest.fixture
def tables(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    frames = {}
    for name, X, y in zip(("source", "target", "new"), data[::2], data[1::2], strict=True):
        frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(kind=np.where(X[:, 0] > 0, "up", "down"), y=y)
        frame.to_csv(f"{name}.csv", index=False)
        frames[name] = frame
    return frames


def in_python(model, tables, columns=("a", "b", "c", "kind")):
    source, target = tables["source"], tables["target"]
    return model.fit(source[list(columns)], source["y"], X_target=target[list(columns)], y_target=target["y"])


def test_fit_and_predict_give_the_librarys_answer_from_any_form_of_file(tables, capsys):
    tables["target"].iloc[:, ::-1].rename(columns=str.upper).to_csv("target.csv", sep=";", decimal=",")
    tables["new"].to_excel("new.xlsx", index=False, startrow=2)
    run("fit source.csv target.csv --label y --out model.npz")
    run("predict model.npz new.xlsx --out out.csv --confidence 0.8")
    model, out, printed = in_python(jitl.TransferRegressor(), tables), pd.read_csv("out.csv"), capsys.readouterr()
    X_new = tables["new"].drop(columns="y")
    assert str(model.report()) in printed.out
    assert printed.err == "jitl: note: Left out 'Unnamed: 0' (no name). To use one, name it in --keep.\n"
    assert_allclose(
        out[["prediction", "lower", "upper"]], np.c_[model.predict(X_new), model.predict_interval(X_new, 0.8)]
    )
    pd.testing.assert_frame_equal(out.iloc[:, :5], tables["new"])


def test_other_methods_take_settings_categories_and_gaps(tables, capsys):
    tables["source"].loc[3, "b"] = np.nan
    tables["source"].to_csv("source.csv", index=False)
    run("fit source.csv target.csv --label Y --method klitl --set sigma=1,2 --set eta=1.5 --set ridge=.1 --out m.npz")
    capsys.readouterr()
    run("predict m.npz new.csv")
    expected = in_python(jitl.KLITL(sigma=[1, 2], eta=1.5, ridge=0.1), tables)
    out = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(out) == [*tables["new"], "prediction"]
    assert_allclose(out["prediction"], expected.predict(tables["new"].drop(columns="y")))


def test_a_classifier_needs_no_target_labels(tables):
    tables["target"].drop(columns="kind").to_csv("target.csv", index=False)
    run(
        "fit source.csv target.csv --label kind --drop y --method OneStepClassifier "
        "--set network__epochs=200 --out m.npz"
    )
    run("predict m.npz new.csv --out out.parquet")
    out = pd.read_parquet("out.parquet")
    assert np.mean(out["prediction"] == out["kind"]) > 0.8


def test_weights_follow_the_rows_of_several_sources(tables):
    source = tables["source"]
    source[:20].assign(weight=70).to_csv("first.csv", index=False)
    pd.concat([source[:1].assign(y=None), source[20:]]).rename(columns=str.upper).to_csv("second.csv", index=False)
    run("weights first.csv second.csv target.csv --label y --drop kind weight --set sigma=2 --set eta=1.5 --out o.tsv")
    out = pd.read_csv("o.tsv", sep="\t")
    assert out["weight"].count() == 20
    assert_allclose(
        out["jitl_weight"], np.insert(in_python(jitl.KLITL(sigma=2, eta=1.5), tables, "abc").weights_, 20, 0)
    )
    assert out["file"].tolist() == ["first.csv"] * 20 + ["second.csv"] * 41
    assert out["a"].notna().all()
    run("weights source.csv target.csv --features a b c --method ulsif --out out.csv")
    expected = jitl.ULSIF().fit(source[list("abc")], X_target=tables["target"][list("abc")])
    assert_allclose(pd.read_csv("out.csv")["weight"], expected.weights_)


def test_a_sweep_writes_its_table_and_resumes(tables, monkeypatch):
    line = "sweep source.csv target.csv --label y --grid sigma=1:4:3 --grid eta=1,2 --grid ridge=0.1 --checkpoint saved"
    run(f"{line} --out first.csv --save best.npz")
    monkeypatch.setattr(RidgeEvaluator, "cross_validate", None)
    run(f"{line} --out second.csv")
    table = pd.read_csv("first.csv")
    assert table.equals(pd.read_csv("second.csv"))
    assert sorted(set(table["param_sigma"])) == [1, 2, 4]
    assert table["mean_test_score"].round(6).is_monotonic_decreasing
    best = jitl.load("best.npz")
    expected = in_python(jitl.DITL(**best.best_params_), tables)
    assert_allclose(*(model.predict(tables["new"].drop(columns="y")) for model in (best, expected)))


def test_a_raced_sweep_lists_its_dropped_settings_last(tables):
    line = "sweep source.csv target.csv --label y --grid sigma=1:8:6 --grid eta=1:4:3 --grid ridge=0.01:1:4"
    run(f"{line} --out whole.csv")
    run(f"{line} --best 2 --tolerance 0.01 --out raced.csv")
    whole, raced = pd.read_csv("whole.csv"), pd.read_csv("raced.csv")
    assert (raced["status"] == "dropped").is_monotonic_increasing
    assert (raced["status"] == "dropped").mean() > 0.5
    assert_allclose(raced["mean_test_score"][0], whole["mean_test_score"][0], rtol=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep source.csv target.csv --label y --tolerance 2", "tolerance must be"),
        ("fit source.csv target.csv --label yy", "source.csv has no column 'yy' (--label). Did you mean 'y'?"),
        ("fit source.csv target.csv", "needs --label"),
        ("fit source.csv target.csv --label kind", "source.csv, column 'kind': labels must be numbers"),
        ("fit source.csv none.csv --label y", "none.csv: there is no such file"),
        ("fit source.csv target.csv --label y --drop d", "source.csv has no column 'd'"),
        ("fit source.csv target.csv --label y --set sigma=1", "TransferRegressor has no parameter 'sigma'"),
        ("fit source.csv target.csv --label y --method ditl --set sigma=-1", "sigma must be finite and positive"),
        ("fit source.csv target.csv --label y --method forest", "invalid choice"),
        ("sweep source.csv target.csv --label y --grid eta=0:1:5", "LOW:HIGH:COUNT"),
        ("predict source.csv new.csv", "'source.csv' is not a jitl model file"),
        ("predict kept.npz kept.csv", "--out must not be one of the files that are read"),
    ],
)
def test_an_error_is_one_line_and_leaves_the_output_alone(tables, capsys, line, message):
    kept = Path("kept.npz" if line.startswith("fit") else "kept.csv")
    kept.write_text("precious")
    with pytest.raises(SystemExit, match=r"[12]"):
        run(f"{line} --out {kept}")
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("jitl: error: ")
    assert message in error
    assert kept.read_text() == "precious"


QUICK = "--label y --method WeightedKernelRidge --set sigma=3 --set ridge=0.01 --set source_strength=1"


def fit_quickly(table, more=""):
    table[:-10].to_csv("source.csv", index=False)
    table[-10:].to_csv("target.csv", index=False)
    run(f"fit source.csv target.csv {QUICK} --out model.npz {more}")


def predicted(text, more=""):
    Path("new.csv").write_text(text, encoding="utf-8")
    run(f"predict model.npz new.csv --out out.csv {more}")
    return pd.read_csv("out.csv")["prediction"]


def error_of(capsys, action, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="1"):
        action(*arguments)
    return capsys.readouterr().err.splitlines()[-1]


@pytest.fixture
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


@pytest.fixture
def prices(rng):
    off, price = rng.integers(5, 30, 60), rng.integers(20, 80, 60)
    table = pd.DataFrame({"off": [f"{v}%" for v in off], "price": [f"${v}" for v in price]})
    fit_quickly(table.assign(y=price * (1 - off / 100)))


def test_predict_writes_every_row_and_cell(prices):
    lines = [
        "Firm ,code,OFF,price",
        "Shell,250.10,10%,$20",
        "BP,007,10%,$30",
        ",,,",
        "Firm ,code,OFF,price",
        "Total Energies,257.10,20%,$50",
    ]
    values = predicted("\n".join(lines))
    assert [line.rpartition(",")[0] for line in Path("out.csv").read_text().splitlines()] == lines
    assert values.notna().tolist() == [True, True, True, False, True]
    assert_allclose(values[[0, 1, 4]], [18, 27, 40], atol=3)
    assert_allclose(predicted("off,price\n0.1,20\n0.1,30\nTotal,50\n"), [*values[:2], np.nan])


def test_predict_refuses_other_units(prices, capsys):
    assert "'off' has % in training but no unit in new.csv" in error_of(capsys, predicted, "off,price\n10,$50\n")
    assert "'price' has $ in training but € in new.csv" in error_of(capsys, predicted, "off,price\n10%,€50\n")


def test_rows_that_are_not_used_get_no_weight(rng):
    pd.DataFrame({"x": rng.normal(5, size=30)}).to_csv("target.csv", index=False)
    x = rng.normal(5, size=30).round(2)
    lines = ["site,x", *(f"s,{value:.3f}" for value in x), ",", f"Summe,{x.sum():.2f}"]
    Path("source.csv").write_text("\n".join(lines))
    run("weights source.csv target.csv --method ulsif --features x --out out.csv")
    assert [line.rpartition(",")[0] for line in Path("out.csv").read_text().splitlines()] == lines
    expected = jitl.ULSIF().fit(x[:, None], X_target=pd.read_csv("target.csv").to_numpy()).weights_
    assert_allclose(pd.read_csv("out.csv")["weight"], [*expected, 0, 0], atol=1e-6)


def test_case_that_matters_and_a_label_of_minus_one(rng):
    which = rng.integers(3, size=60)
    fit_quickly(pd.DataFrame({"shop": np.array(["AA", "Aa", "aa"])[which], "y": np.array([5, 10, 20])[which]}))
    assert_allclose(predicted("shop\nAA\nAa\naa\n"), [5, 10, 20], atol=1)
    pd.DataFrame({"shop": ["AA", "Aa"] * 4, "y": [-1, 4] * 4}).to_csv("target.csv", index=False)
    run(f"fit source.csv target.csv {QUICK.replace('strength=1', 'strength=0')} --out model.npz")
    assert_allclose(predicted("shop\nAA\nAa\n"), [-1, 4], atol=0.5)


def test_a_model_from_python_reads_times_of_day(rng):
    X = pd.DataFrame({"at": pd.to_datetime(rng.integers(86400, size=30), unit="s").time})
    model = jitl.WeightedKernelRidge(sigma=1, ridge=0.1).fit(X, [at.hour for at in X["at"]])
    jitl.save(model, "model.npz")
    assert_allclose(predicted(X.to_csv(index=False)), model.predict(X))


def test_only_the_blend_takes_a_column_that_one_file_lacks(tables, capsys):
    tables["source"].drop(columns="b").to_csv("source.csv", index=False)
    line = f"fit source.csv target.csv {QUICK}"
    assert "source.csv has no column 'b', which target.csv has: add it, or name it in --drop" in error_of(
        capsys, run, line
    )
    run(f"{line} --drop b")
    run("fit source.csv target.csv --label y")
    printed = capsys.readouterr()
    assert "features: a, b, c, kind (text)" in printed.out
    assert "'b'" in printed.err


def test_unclear_dates_are_settled_once(rng, capsys):
    days = pd.to_datetime({"year": 2020, "month": rng.integers(1, 13, 60), "day": rng.integers(1, 13, 60)})
    table = pd.DataFrame({"on": days.dt.strftime("%d/%m/%Y"), "x": rng.normal(size=60), "y": days.dt.day_of_year})
    fit_quickly(table)
    assert "Pass --dates dmy or --dates mdy" in capsys.readouterr().err
    fit_quickly(table, "--dates dmy")
    assert "features: on (date), x" in capsys.readouterr().out
    expected = predicted("on,x\n2020-10-03,0\n")
    assert_allclose(expected, 277, atol=20)
    assert_allclose(predicted("on,x\n03/10/2020,0\n"), expected)
    assert_allclose(predicted("on,x\n10/03/2020,0\n", "--dates mdy"), expected)
    assert "pass --dates mdy" in error_of(capsys, predicted, "on,x\n10/13/2020,0\n")
    assert predicted("on,x\n10/13/2020,0\n", "--dates mdy").item() > expected.item()


@pytest.mark.parametrize(
    ("header", "cell", "advice", "remedy", "features"),
    [
        ("a", "1,2{}4", "--decimal comma", "--decimal comma", "a, x"),
        ("a", "1,2{}4", "--decimal point", "--decimal point", "a, x"),
        ("a", "{} kg", "--text or --drop", "--text a", "a (text), x"),
        ("a", "{} kg", "--text or --drop", "--drop a", "x"),
        ("a", "Köln {}", "--encoding cp1252", "--encoding cp1252", "a (text), x"),
        ("id", "{}", "name it in --keep", "--keep id", "id, x"),
        ("", "{}", "name it in --keep", "--keep 'Unnamed: 0'", "Unnamed: 0, x"),
        ("a", "7", "name it in --keep", "--keep a", "a, x"),
        ("a", "", "name it in --keep", "--keep a", "a"),
        ("a", "2{}-01-02", "--dates ymd", "--dates ymd", "a (date), x"),
    ],
)
def test_the_option_that_a_message_suggests_works(header, cell, advice, remedy, features, rng, capsys):
    rows = [f"{cell.format(row % 10)};{rng.integers(9)};{rng.integers(9)}" for row in range(20)]
    Path("t.csv").write_text("\n".join([f"{header};x;y", *rows]), encoding="cp1252")
    with suppress(SystemExit):
        run(f"fit t.csv t.csv {QUICK}")
    assert advice in capsys.readouterr().err
    run(f"fit t.csv t.csv {QUICK} {remedy} --out model.npz")
    assert f"features: {features}" in capsys.readouterr().out
    run(f"predict model.npz t.csv --out out.csv {remedy if 'encoding' in remedy else ''}")
    assert pd.read_csv("out.csv")["prediction"].count() == 20


def test_the_sheet_that_a_message_suggests_opens(tables, capsys):
    with pd.ExcelWriter("book.xlsx") as book:
        for name in ("run #1", "run #2"):
            tables["target"].to_excel(book, sheet_name=name, index=False)
    advice = error_of(capsys, run, f"fit source.csv book.xlsx {QUICK}").partition("write ")[2].rstrip(".")
    run(f"fit source.csv {advice} {QUICK}")
    assert "target: book.xlsx#run #1" in capsys.readouterr().out


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_full_disk_is_named_and_leaves_the_output_alone(prices, suffix, monkeypatch, capsys):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path(f"out.{suffix}").write_text("precious")
    before = sorted(Path().iterdir())
    monkeypatch.setattr(os, "fsync", fail)
    error = error_of(capsys, run, f"predict model.npz target.csv --out out.{suffix}")
    assert error.endswith(f"No space left on device: '{Path(f'out.{suffix}').resolve()}'")
    assert (Path(f"out.{suffix}").read_text(), sorted(Path().iterdir())) == ("precious", before)


@pytest.mark.slow
def test_output_is_utf_8_and_its_reader_may_stop_early(prices):
    Path("new.csv").write_text("off,price,note\n" + f"10%,$50,{'é東' * 500}\n" * 200, encoding="utf-8")
    command = [sys.executable, "-m", "jitl", "predict", "model.npz", "new.csv"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        _, row = process.stdout.readline(), process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert row.startswith("10%,$50,é東".encode())


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jitl", "fit", "--help"], capture_output=True, text=True
    )
    assert "--label" in done.stdout
    assert "argparse" in done.stderr
    assert "numpy" not in done.stderr
