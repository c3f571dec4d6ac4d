"""One small model of each kind. `python -m tests.saved_models FOLDER` writes them, for a new format version's tests."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import jitl
from tests.reference import FIXED, make_data

NETWORK = jitl.Network((8,), epochs=20)
KERNEL = {"sigma": [1, 2], "ridge": 0.1}
KINDS = {
    "TransferRegressor": jitl.TransferRegressor(
        members=[jitl.KLITL(**FIXED)], cv=KFold(3, shuffle=True, random_state=0)
    ),
    "WeightedKernelRidge": jitl.WeightedKernelRidge(**KERNEL, n_centers=10, dtype=np.float32),
    "DITL": jitl.DITL(**KERNEL, eta=np.array([1.0, 2.0]), procedure="paper"),
    "KLITL": jitl.KLITL(**FIXED),
    "FeatureAugmentedRidge": jitl.FeatureAugmentedRidge(**KERNEL),
    "AdaptiveTransferGP": jitl.AdaptiveTransferGP(),
    "TwoStageTrAdaBoost": jitl.TwoStageTrAdaBoost(n_stages=3),
    "KLIEP": jitl.KLIEP(sigma=2),
    **{name: getattr(jitl, name)(**KERNEL) for name in ("KMM", "LSIF", "ULSIF", "RuLSIF", "ClassifierRatio")},
    "ImportanceWeighted": jitl.ImportanceWeighted(jitl.WeightedKernelRidge(**KERNEL), ratio=jitl.ULSIF()),
    "OneStepRegressor": jitl.OneStepRegressor(**KERNEL),
    "OneStepClassifier": jitl.OneStepClassifier(network=NETWORK),
    "DIWClassifier": jitl.DIWClassifier(NETWORK),
    "DIWRegressor": jitl.DIWRegressor(NETWORK, cv=None),
    "MechanismTransfer": jitl.MechanismTransfer(steps=20, cv=3),
    "Encoded": jitl.Encoded(jitl.WeightedKernelRidge(**KERNEL)),
}
VERSION_1 = Path(__file__).parent / "models_v1"


def features(name, X):
    if name not in ("TransferRegressor", "Encoded"):
        return X
    table = pd.DataFrame({"a": np.exp(X[:, 0]), "b": np.where(X[:, 1] > 1, np.nan, X[:, 1]), "c": X[:, 2]})
    return table.assign(band=pd.cut(X[:, 0], [-9, 0, 9]), sign=np.where(X[:, 2] > 0, "plus", "minus"))


def rich_table(rows, seed):
    """A column for each part of an encoding."""
    rng = np.random.default_rng(seed)
    agent, mood = rng.integers(200, size=rows), rng.integers(2, size=rows)
    fillers = [" ".join(rng.choice(["room", "view", "bed", "staff", "pool", "bar", "lift"], 5)) for _ in range(rows)]
    X = pd.DataFrame(
        {
            "x": np.where(np.arange(rows) % 30 == 1, -9999, rng.normal(size=rows)),
            "gap": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
            "when": pd.Timestamp("2020", tz="Europe/Paris") + pd.to_timedelta(rng.integers(20_000, size=rows), "h"),
            "stay": pd.to_timedelta(rng.integers(9, size=rows), "D"),
            "agent": [f"agent{number}" for number in agent],
            "review": [f"{('awful', 'lovely')[good]} {words}" for good, words in zip(mood, fillers, strict=True)],
            "id": [f"u{seed}x{row}" for row in range(rows)],
        }
    )
    return X, 3 * mood + np.sin(agent) + X["stay"].dt.days.to_numpy() / 4 + 0.1 * rng.normal(size=rows)


def fitted(name):
    data, model = make_data(), KINDS[name]
    X, y = np.r_[data.X_source, data.X_target], np.r_[data.y_source, data.y_target]
    domain = np.repeat([0, name == "MechanismTransfer", -1], [30, 30, 15])
    y = np.where(y > 0, "high", "low") if name.endswith("Classifier") else y
    return model.fit(features(name, X), y, sample_domain=domain)


def new_rows(name):
    return features(name, np.linspace(-1, 2, 12).reshape(4, 3))


def answers(name, model):
    """All that a user can read off a model."""
    X = new_rows(name)
    found = {
        method: getattr(model, method)(X).tolist()
        for method in ("predict", "predict_proba", "predict_interval")
        if hasattr(model, method)
    }
    if hasattr(model, "cv_results_"):
        found["scores"] = model.cv_results_["mean_test_score"].tolist()
    if hasattr(model, "weights_"):
        found["weights"] = model.weights_[:5].tolist()
    public = sorted(attribute for attribute in vars(model) if attribute.endswith("_"))
    return found | {"text": [str(getattr(model, "report", str)()), str(getattr(model, "best_params_", "")), *public]}


if __name__ == "__main__":
    folder, expected = Path(sys.argv[1]), {}
    folder.mkdir()
    for kind in KINDS:
        jitl.save(fitted(kind), folder / f"{kind}.npz")
        expected[kind] = answers(kind, KINDS[kind])
    (folder / "answers.json").write_text(json.dumps(expected, indent=1) + "\n")
