"""Fetches public tables from their publishers, into scikit-learn's data folder. Only sound files stay there."""

import hashlib
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from sklearn.datasets import fetch_file, fetch_openml, get_data_home

UCI = "https://archive.ics.uci.edu"
DATABASES = f"{UCI}/ml/machine-learning-databases"
DELVE = "https://ftp.cs.toronto.edu/pub/neuron/delve/data/tarfiles"
RDATASETS = "https://vincentarelbundock.github.io/Rdatasets/csv"


class Published(NamedTuple):
    url: str
    rows: int
    sha256: str | None = None  # None where no trustworthy one is known


FILES = {
    "abalone": Published(
        f"{DATABASES}/abalone/abalone.data", 4177, "de37cdcdcaaa50c309d514f248f7c2302a5f1f88c168905eba23fe2fbc78449f"
    ),
    "red wine": Published(
        f"{DATABASES}/wine-quality/winequality-red.csv",
        1599,
        "4a402cf041b025d4566d954c3b9ba8635a3a8a01e039005d97d6a710278cf05e",
    ),
    "white wine": Published(
        f"{DATABASES}/wine-quality/winequality-white.csv",
        4898,
        "76c3f809815c17c07212622f776311faeb31e87610d52c26d87d6e361b169836",
    ),
    "bike sharing": Published(
        f"{UCI}/static/public/275/bike+sharing+dataset.zip",
        17379,
        "b70182d0d0508e9abbb79306ce5c0cec34869000f8220175ac83d11dbe845401",
    ),
    "kin-8nh": Published(f"{DELVE}/kin-family/kin-8nh.tar.gz", 8192),
    "kin-8nm": Published(f"{DELVE}/kin-family/kin-8nm.tar.gz", 8192),
    "gasoline": Published(f"{RDATASETS}/plm/Gasoline.csv", 342),
}


def _fetched(name: str, parse: Callable[[Path], pd.DataFrame], texts: Sequence[str] = ()) -> pd.DataFrame:
    """A table without gaps, whose columns are numbers but for the `texts`."""
    url, rows, sha256 = FILES[name]
    # Given the checksum, scikit-learn would keep a bad copy that it cannot replace.
    path = fetch_file(url, n_retries=1)
    try:
        if sha256 and (found := hashlib.sha256(path.read_bytes()).hexdigest()) != sha256:
            raise ValueError(f"its SHA-256 is {found}, not {sha256}")
        table = parse(path)
        # A cut file parses, and so does an error page.
        if len(table) != rows or table.drop(columns=list(texts)).astype(float).isna().any(axis=None):
            raise ValueError(f"it does not have {rows:,} whole rows")
    except Exception as error:
        path.unlink(missing_ok=True)
        raise OSError(f"the file from {url} was discarded: {error}") from error
    return table


def abalone() -> pd.DataFrame:
    weights = [f"{part}_weight" for part in ("whole", "shucked", "viscera", "shell")]
    names = ["sex", "length", "diameter", "height", *weights, "rings"]
    return _fetched("abalone", partial(pd.read_csv, names=names), ["sex"])


def elevators() -> pd.DataFrame:
    """scikit-learn checks OpenML's own checksum. In a folder of their own, the files can go if anything fails."""
    folder = Path(get_data_home()) / "jitl_elevators"
    try:
        X, y = fetch_openml(data_id=216, data_home=folder, return_X_y=True, as_frame=True, n_retries=1)
    except Exception as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise OSError(str(error)) from error
    return X.assign(**{"class": y})


def kin(variant: str) -> pd.DataFrame:
    def parse(path: Path) -> pd.DataFrame:
        with tarfile.open(path) as archive:
            rows = archive.extractfile(f"kin-{variant}/Dataset.data.gz")
            return pd.read_csv(rows, sep=r"\s+", compression="gzip", names=[*(f"theta{i}" for i in range(1, 9)), "y"])

    return _fetched(f"kin-{variant}", parse)


def wine_quality() -> pd.DataFrame:
    parts = [_fetched(f"{color} wine", partial(pd.read_csv, sep=";")).assign(color=color) for color in ("red", "white")]
    return pd.concat(parts, ignore_index=True).rename(columns=lambda name: name.lower().replace(" ", "_"))


def bike_sharing() -> pd.DataFrame:
    def parse(path: Path) -> pd.DataFrame:
        with zipfile.ZipFile(path) as archive:
            table = pd.read_csv(archive.open("hour.csv"))
        # The two kinds of rider add up to the label.
        return table.assign(year=2011 + table["yr"]).drop(columns=["instant", "yr", "casual", "registered"])

    return _fetched("bike sharing", parse, ["dteday"])


def gasoline() -> pd.DataFrame:
    return _fetched("gasoline", partial(pd.read_csv, index_col=0), ["country"]).reset_index(drop=True)
