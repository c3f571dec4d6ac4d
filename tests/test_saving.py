import json
import pickle
from dataclasses import is_dataclass

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

import jitl
from jitl.blend.forest import Forest
from jitl.files.models.schema import SCHEMA
from jitl.runtime.jobs import finished
from tests import saved_models
from tests.models_v1_tables import tables
from tests.reference import FIXED, fit
from tests.saved_models import VERSION_1, rich_table

ESTIMATORS = [name for name in jitl.__all__ if hasattr(getattr(jitl, name), "fit")]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_version_1_files_open_whole_and_save_again(name, tmp_path):
    """Another process wrote these files, and recorded its models' answers."""
    expected = json.loads((VERSION_1 / "answers.json").read_text())[name]
    jitl.save(jitl.load(VERSION_1 / f"{name}.npz"), tmp_path / "again")
    model = jitl.load(tmp_path / "again")
    assert type(clone(model)).__name__ == name
    found = saved_models.answers(name, model)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        if np.array(values).dtype.kind == "U":
            assert found[key] == values
        else:
            assert_allclose(found[key], values, rtol=1e-4 if name == "WeightedKernelRidge" else 1e-8)


@pytest.mark.parametrize("name", ["strays", "no_source", "nested"])
def test_version_1_files_read_strays_gaps_and_unseen_levels_as_they_did(name, tmp_path):
    jitl.save(jitl.load(tables.FOLDER / f"{name}.npz"), tmp_path / "again")
    with pytest.warns(UserWarning, match="never seen|has gaps"):
        found = jitl.load(tmp_path / "again").predict(tables.new_rows())
    assert_allclose(found, json.loads((tables.FOLDER / "answers.json").read_text())[name], rtol=1e-8)


def test_version_1_levels_that_are_now_one_draw_a_warning():
    with pytest.warns(UserWarning, match="' ?a' and ' ?a' as two levels of column 0"):
        jitl.load(tables.FOLDER / "spaced_levels.npz")


def assert_same(found, expected, place="model"):
    """Down to the private attributes, so that one which the schema lacks is noticed."""
    if isinstance(expected, BaseEstimator) or is_dataclass(expected):
        assert type(found) is type(expected), place
        # These two only serve scores that are still to come.
        for name in (vars(found).keys() | vars(expected).keys()) - {"_study", "_score_unit"}:
            assert_same(getattr(found, name), getattr(expected, name), f"{place}.{name}")
    elif isinstance(expected, dict | list | tuple):
        assert type(found) is type(expected) and len(found) == len(expected), place
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key], f"{place}[{key!r}]")
    elif hasattr(expected, "get_n_splits"):
        assert repr(found) == repr(expected), place
    elif expected is np.float32:
        assert found == "float32", place
    else:
        assert_array_equal(found, expected, place, strict=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fresh_model_comes_back_unchanged(name, tmp_path):
    (X, y), model = rich_table(400, 0), clone(saved_models.KINDS[name])
    domain = np.repeat([0, name == "MechanismTransfer", -1], [180, 180, 40])
    model.fit(X, np.where(y > 2, "high", "low") if is_classifier(model) else y, sample_domain=domain)
    model._encoding = model._encoding._replace(ignored=["row"], notation={"x": "€"})
    jitl.save(model, tmp_path / "model.npz")
    loaded = jitl.load(tmp_path / "model.npz")
    assert_same(loaded, model)
    if hasattr(model, "predict"):
        X_new = rich_table(9, 1)[0].assign(row=1)
        assert_array_equal(loaded.predict(X_new), model.predict(X_new))


CALLERS_SETTINGS = {
    "jax_numpy_rank_promotion": "raise",
    "jax_numpy_dtype_promotion": "strict",
    "jax_default_matmul_precision": "bfloat16",
    "jax_default_prng_impl": "rbg",
    "jax_debug_nans": True,
    "jax_debug_infs": True,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_callers_jax_settings_change_no_answer(name):
    """Set for the whole process, so that worker threads see them too."""
    expected, before = saved_models.answers(name, saved_models.fitted(name)), dict(jax.config.values)
    try:
        for setting, value in CALLERS_SETTINGS.items():
            jax.config.update(setting, value)
        assert saved_models.answers(name, saved_models.fitted(name)) == expected
        assert jax.config.jax_numpy_rank_promotion == "raise"
    finally:
        for setting in CALLERS_SETTINGS:
            jax.config.update(setting, before[setting])


def test_a_blend_keeps_its_tails_and_its_hand_over(tmp_path):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=300), np.arange(300) < 20, np.where(np.arange(300) % 30 == 1, -9999, rng.random(300))]
    y = X[:, 0] + 50 * X[:, 1] + 0.1 * rng.normal(size=300)
    model = jitl.TransferRegressor().fit(X[:270], y[:270], X_target=X[270:], y_target=y[270:])
    assert model._beyond is not None and model._encoding.tails
    jitl.save(model, tmp_path / "model.npz")
    assert_same(jitl.load(tmp_path / "model.npz"), model)


def test_no_class_or_private_name_is_in_the_format(tmp_path):
    assert {kind for kind in SCHEMA if not kind.islower()} == set(ESTIMATORS)
    assert not [field for kind in SCHEMA.values() for field in kind.fields if field.startswith("_")]
    jitl.save(jitl.load(VERSION_1 / "TransferRegressor.npz"), tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz", allow_pickle=False) as arrays:
        header = arrays["header"].tobytes().decode()
    assert json.loads(header)["version"] == 2
    assert '"_' not in header and "Corrected" not in header


def test_bad_files_are_named(tmp_path):
    whole, path = (VERSION_1 / "DITL.npz").read_bytes(), tmp_path / "bad.npz"
    flipped = whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]
    for content in (*(whole[:size] for size in range(2, len(whole), 400)), flipped):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"bad.npz' is truncated or damaged"):
            jitl.load(path)
    np.savez(tmp_path / "other.npz", a=np.ones(3))
    for content in (b"", pickle.dumps(Ridge()), (tmp_path / "other.npz").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is not a jitl model file"):
            jitl.load(path)
    np.savez(path, header=np.frombuffer(b'{"format": "jitl model", "version": 3}', np.uint8))
    with pytest.raises(ValueError, match="format version 3, which needs a newer jitl"):
        jitl.load(path)


def test_a_refused_or_failed_save_leaves_the_old_file(data, tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    path.write_text("precious")
    broken = fit(jitl.KLITL(**FIXED), data)
    broken.weights_[0] = np.nan
    for model, message in (
        (broken, "KLITL is not saved, as it could not be loaded: model.weights_ must be finite"),
        (jitl.ImportanceWeighted(Ridge()).fit(*data[:2]), "model.estimator holds a Ridge from outside jitl"),
        (Ridge().fit(*data[:2]), "one of jitl's own estimators"),
        (jitl.DITL(), "must be fitted"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            jitl.save(model, path)

    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left")

    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(OSError, match="No space left"):
        jitl.save(fit(jitl.KLITL(**FIXED), data), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_a_forest_predicts_as_scikit_learn_does(data):
    trees = ExtraTreesRegressor(7, random_state=0).fit(*data[:2])
    on_thresholds = np.repeat(trees.estimators_[0].tree_.threshold[:, None], 3, axis=1)
    for X in (data.X_test, on_thresholds):
        assert_allclose(finished(Forest.of(trees)(X)), trees.predict(X), rtol=1e-12)
    stump = ExtraTreesRegressor(2).fit(data.X_source, np.ones(60))
    assert_array_equal(finished(Forest.of(stump)(data.X_test)), 1)
