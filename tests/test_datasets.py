import gzip
import hashlib
import io
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.paper import __main__ as paper
from benchmarks.paper.published import Block
from jitl import datasets
from jitl.datasets import downloads


def test_the_label_shift():
    assert_allclose(datasets.shift_labels([0, 0.25, 0.75], 0.5), [0, 0.75, 0.25], atol=1e-15)


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_split_cuts_one_column_and_shifts_the_target_alone(seed):
    y = np.linspace(0, 1, 2001)
    X = np.c_[y, np.random.default_rng(seed).random((2001, 2))] * 7 - 3
    split = datasets.threshold_split(X, 5 * y, nu=0.5, n_source=300, n_target=20, n_test=500, seed=seed)
    assert [len(part) for part in split[1::2]] == [300, 20, 500]
    assert_allclose(split.y_source, split.X_source[:, 0], atol=1e-12)
    assert_allclose(split.y_test, datasets.shift_labels(split.X_test[:, 0], 0.5), atol=1e-12)
    assert len(np.unique(np.concatenate([X[:, 0] for X in split[::2]]))) == 820
    assert (split.X_source.min(axis=0) > split.X_test.min(axis=0)).any()
    with pytest.raises(ValueError, match="ask for fewer"):
        datasets.threshold_split(X, y, n_source=1500)


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((1300, 2)), columns=["length", "height"]).assign(sex=np.resize(list("MFI"), 1300))
    table.assign(rings=10 * table["length"] + rng.random(1300)).to_csv(tmp_path / "abalone.csv.gz", index=False)
    return tmp_path


def test_tables_load_from_a_folder(folder):
    (X_source, _), (X_target, y_target) = datasets.load_domains("abalone", folder)
    assert (X_source.shape, X_target.shape) == ((867, 2), (433, 2))
    assert_array_equal(y_target, datasets.load_table("abalone", folder).query("sex == 'I'")["rings"])
    assert datasets.load_features("abalone", folder)[0].shape == (1300, 5)


def test_loaders_name_what_is_missing(folder):
    (folder / "flights.csv").write_text("year,month\n2007,1\n")
    for name, place, message in [
        ("iris", folder, "name must be one of"),
        ("wifi", None, "no public download"),
        ("wifi", folder, "neither wifi.csv nor"),
        ("flights", folder, "lacks the column.*arr_delay"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            datasets.load_table(name, place)


@pytest.fixture
def publish(monkeypatch, tmp_path):
    """Puts a file where a download would land, as the one that is expected unless told otherwise."""
    monkeypatch.setattr(downloads, "fetch_file", lambda url, **_: tmp_path / url)

    def put(name, content, rows=1, expected=None):
        (tmp_path / name).write_bytes(content)
        sha256 = downloads.FILES[name].sha256 and hashlib.sha256(expected or content).hexdigest()
        monkeypatch.setitem(downloads.FILES, name, downloads.Published(name, rows, sha256))
        return tmp_path / name

    return put


ABALONE = b"M,0.4,0.3,0.1,0.5,0.2,0.1,0.15,15\nI,0.3,0.2,0.1,0.2,0.1,0.1,0.07,7\n"
GASOLINE = b"rownames,country,year,lgaspcar\n1,AUSTRIA,1960,4.1\n2,AUSTRIA,1961,4.2\n"


def test_the_publishers_formats_are_read(publish):
    kept = publish("abalone", ABALONE, 2)
    publish("gasoline", GASOLINE, 2)
    for color, quality in (("red", 5), ("white", 6)):
        publish(f"{color} wine", b'"fixed acidity";"pH";"quality"\n7.4;3.5;%d\n' % quality)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("hour.csv", "instant,dteday,yr,casual,registered,cnt\n1,2012-01-01,1,3,13,16\n")
    publish("bike sharing", packed.getvalue())
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        entry, rows = tarfile.TarInfo("kin-8nh/Dataset.data.gz"), gzip.compress(b"  1 2  3 4 5 6 7 -8e-01  0.5\n")
        entry.size = len(rows)
        archive.addfile(entry, io.BytesIO(rows))
    publish("kin-8nh", packed.getvalue())
    assert [y.tolist() for _, y in datasets.load_domains("abalone")] == [[15], [7]]
    assert [y.tolist() for _, y in datasets.load_domains("wine_quality")] == [[6], [5]]
    assert datasets.load_table("bike_sharing").to_dict("records") == [{"dteday": "2012-01-01", "cnt": 16, "year": 2012}]
    assert [part.tolist() for part in datasets.load_features("kin8nh")] == [[[1, 2, 3, 4, 5, 6, 7, -0.8]], [0.5]]
    assert datasets.load_table("gasoline")["lgaspcar"].tolist() == [4.1, 4.2]
    assert kept.exists()


@pytest.mark.parametrize(
    ("table", "file", "content", "cause"),
    [
        ("abalone", "abalone", ABALONE.replace(b"15", b"16"), "its SHA-256 is"),
        ("gasoline", "gasoline", GASOLINE[:-5], "does not have 2 whole rows"),
        ("gasoline", "gasoline", GASOLINE[:-19], "does not have 2 whole rows"),
        ("gasoline", "gasoline", b"<html>\nPlease log in\n</html>\n", "country"),
        ("kin8nm", "kin-8nm", b"\x1f\x8b cut", ""),
    ],
)
def test_a_bad_download_does_not_stay_in_the_cache(publish, table, file, content, cause):
    cached = publish(file, content, 2, expected=ABALONE)
    with pytest.raises(OSError, match=f"Could not download {table} .*discarded.*{cause}"):
        datasets.load_table(table)
    assert not cached.exists()


def test_a_bad_file_from_openml_does_not_stay_either(monkeypatch, tmp_path):
    def fetch(data_home, **_):
        data_home.mkdir()
        (data_home / "216.gz").write_text("bad")
        raise ValueError("md5 checksum of local file does not match")

    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path))
    monkeypatch.setattr(downloads, "fetch_openml", fetch)
    with pytest.raises(OSError, match=r"Could not download elevators \(md5 checksum"):
        datasets.load_table("elevators")
    assert not list(tmp_path.iterdir())


def test_the_papers_tables_resume(folder, monkeypatch, capsys):
    block = Block("abalone", 0.5, 60, {20: (0.002, *np.linspace(0.1, 0.9, 9))})
    results = paper.Results(paper.Journal(folder / "out"), folder, "float64")
    for _ in range(2):
        for method in (paper.REFERENCE, "KRR*"):
            for trial in range(2):
                results.error(block, 20, method, trial)
        monkeypatch.setattr(paper, "METHODS", {})
    paper.print_block(results, block, [paper.REFERENCE, "KRR*"], 2)
    ratio = results.errors(block, 20, "KRR*", 2).sum() / results.errors(block, 20, paper.REFERENCE, 2).sum()
    assert f"(0.002) | {ratio:.2f} ±" in capsys.readouterr().out
