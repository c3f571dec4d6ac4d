"""Models of format 1 on awkward tables. A release that writes format 1 runs this file to write them again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import jitl

FOLDER = Path(__file__).parent


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "shop": rng.choice(["North", "south ", "a", "A", None], rows),
            "x": rng.normal(size=rows),
            "code": pd.Categorical(rng.choice([10, 20, 1.5], rows)),
            "stray": np.where(np.arange(rows) % 25 == 3, -9999, rng.normal(size=rows)),
            "flag": pd.Categorical(rng.random(rows) < 0.5),
            "gap": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
        }
    )
    return X, (X["x"] + X["code"].astype(float) / 10 + X["flag"].astype(int) + (X["shop"] == "a")).to_numpy()


def new_rows():
    X = table(12, 9)[0]
    X.loc[0, "x"], X.loc[1, "x"], X.loc[2, "shop"], X.loc[4, "gap"], X.loc[5, "code"] = -9999, None, "new", 1e7, None
    return X


def write():
    (X, y), (X_target, y_target) = table(50, 0), table(16, 1)
    ridge = jitl.WeightedKernelRidge(sigma=4, ridge=0.1, source_strength=1)
    models = {
        "strays": jitl.TransferRegressor(cv=2, n_centers=8).fit(X, y, X_target=X_target, y_target=y_target),
        "no_source": jitl.TransferRegressor(cv=2).fit(X, y),
        "nested": jitl.Encoded(jitl.TwoStageTrAdaBoost(ridge, n_stages=2, n_estimators=2, cv=2)).fit(
            X, y, X_target=X_target, y_target=y_target
        ),
    }
    for name, model in models.items():
        jitl.save(model, FOLDER / f"{name}.npz")
    answers = {name: model.predict(new_rows()).tolist() for name, model in models.items()}
    (FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")
    jitl.save(jitl.Encoded(ridge).fit(X.replace({"shop": {"A": " a"}}), y), FOLDER / "spaced_levels.npz")


if __name__ == "__main__":
    write()
