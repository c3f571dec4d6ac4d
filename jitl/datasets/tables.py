"""Public tables: their columns, their natural domains, and where to get them."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jitl.datasets import downloads

Folder = str | os.PathLike[str] | None
Rows = tuple[np.ndarray, np.ndarray]


class Table(NamedTuple):
    label: str
    download: Callable[[], pd.DataFrame] | None  # None where the publisher offers no such file
    features: tuple[str, ...] = ()  # empty for every other column
    domain: str | None = None
    source: tuple = ()  # values of the domain column; empty for all but the target's
    target: tuple = ()


_BIKE = ("mnth", "hr", "holiday", "weekday", "workingday", "weathersit", "temp", "atemp", "hum", "windspeed")
_FLIGHT = ("month", "day", "day_of_week", "sched_dep_min", "sched_arr_min", "sched_elapsed", "distance", "dep_delay")
_QUAKE = ("magnitude", "rjb_km", "vs30", "depth_km", "mechanism")
TABLES = {
    "abalone": Table("rings", downloads.abalone, domain="sex", target=("I",)),
    "bike_sharing": Table("cnt", downloads.bike_sharing, _BIKE, "year", target=(2012,)),
    "earthquake": Table("ln_pga", None, _QUAKE, "region", ("California",), ("Japan",)),
    "elevators": Table("class", downloads.elevators),
    "flights": Table("arr_delay", None, _FLIGHT, "year", (2007,), (2008,)),
    "gasoline": Table("lgaspcar", downloads.gasoline, ("lincomep", "lrpmg", "lcarpcap"), "country", (), ("AUSTRIA",)),
    "kin8nh": Table("y", partial(downloads.kin, "8nh")),
    "kin8nm": Table("y", partial(downloads.kin, "8nm")),
    "wifi": Table("x", None, tuple(f"ap{point:02}" for point in range(1, 100)), "period", target=("B",)),
    "wine_quality": Table("quality", downloads.wine_quality, domain="color", target=("red",)),
}


def load_table(name: str, folder: Folder = None) -> pd.DataFrame:
    """One of `TABLES`, from `folder`/name.csv or name.csv.gz. Without a folder, it is downloaded once."""
    if name not in TABLES:
        raise ValueError(f"name must be one of {list(TABLES)}, got {name!r}.")
    spec = TABLES[name]
    if folder is None:
        if spec.download is None:
            raise ValueError(f"The {name} table has no public download: pass the folder that holds {name}.csv.")
        try:
            return spec.download()
        except OSError as error:
            raise OSError(f"Could not download {name} ({error}): pass a folder that holds {name}.csv.") from error
    paths = [path for suffix in (".csv", ".csv.gz") if (path := Path(folder).expanduser() / (name + suffix)).is_file()]
    if not paths:
        raise FileNotFoundError(f"folder '{folder}' holds neither {name}.csv nor {name}.csv.gz.")
    # A saved index is no feature.
    table = pd.read_csv(paths[0], usecols=lambda column: not column.startswith("Unnamed: "))
    missing = [column for column in (spec.label, spec.domain, *spec.features) if column and column not in table]
    if missing:
        raise ValueError(f"'{paths[0]}' lacks the column(s) {missing}.")
    return table


def _numbers(table: pd.DataFrame, spec: Table) -> Rows:
    features = table[list(spec.features)] if spec.features else table.drop(columns=spec.label)
    return pd.get_dummies(features, dtype=float).to_numpy(float), table[spec.label].to_numpy(float)


def load_features(name: str, folder: Folder = None) -> Rows:
    """A whole table as (X, y), with one column for each category."""
    return _numbers(load_table(name, folder), TABLES[name])


def load_domains(name: str, folder: Folder = None) -> tuple[Rows, Rows]:
    """A table's natural source and target, each as (X, y). "kin" pairs kin8nm with the noisier kin8nh."""
    if name == "kin":
        return load_features("kin8nm", folder), load_features("kin8nh", folder)
    table, spec = load_table(name, folder), TABLES[name]
    if spec.domain is None:
        raise ValueError(f"The {name} table has no natural domains: give its load_features to threshold_split.")
    domain = table.pop(spec.domain)
    is_target = domain.isin(spec.target).to_numpy()
    is_source = domain.isin(spec.source).to_numpy() if spec.source else ~is_target
    if not (is_source.any() and is_target.any()):
        raise ValueError(
            f"The column {spec.domain!r} of {name} must hold {spec.target} and {spec.source or 'other values'}."
        )
    X, y = _numbers(table, spec)
    return (X[is_source], y[is_source]), (X[is_target], y[is_target])
