"""Whatever has happened to a model file, `load` gives a working model or a ValueError that names the file."""

import io
import json
import zipfile
from functools import cache

import numpy as np
import pytest

import jitl
from jitl.data.far import Tail
from jitl.files.models.notation import _seal
from tests.reference import FIXED
from tests.saved_models import KINDS, VERSION_1, new_rows, rich_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TRIALS = 40
FUZZED = ["TransferRegressor", "DITL", "DIWClassifier", "ImportanceWeighted", "TwoStageTrAdaBoost", "Encoded"]
ODD_ENTRIES = [None, True, -1, 0, 7, 10**12, 10**400, 0.5, "", "x", [], [1], {}, {"float": "nan"}, {"tuple": []}]
WILD_VALUES = [np.nan, np.inf, -np.inf, -1, 0, 2**30]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A sound file by name and format version, and rows for it."""

    @cache
    def made(name, version):
        path, X = VERSION_1 / f"{name}.npz", rich_table(4, 1)[0] if name == "rich" else new_rows(name)
        if version == 1:
            return path, X
        if name == "rich":
            model = jitl.KLITL(**FIXED).fit(*rich_table(400, 0), sample_domain=np.repeat([0, -1], [360, 40]))
            # Only blends split tails. This one takes the column of the marker.
            tail = Tail(column=0, median=0.0, knee=-9.0, start=-9999.0, varies=False)
            model._encoding = model._encoding._replace(marked=np.zeros(0, int), tails=[tail])
        else:
            model = jitl.load(path)
        jitl.save(model, path := tmp_path_factory.mktemp("sound") / "model.npz")
        return path, X

    return made


@pytest.fixture
def bad(tmp_path):
    return tmp_path / "bad.npz"


def contents(path):
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("header").tobytes()), arrays


def entries(node):
    """Every (holder, key) in some JSON."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from entries(node[key])


def rewrite(path, header, arrays, resealed=False):
    """A resealed file is one that only the schema can refuse."""
    for holder, key in list(entries(header)) if resealed else ():
        if key == "array" and holder[key] in arrays:
            holder.update(_seal(arrays[holder[key]]))
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def loaded_or_none(path):
    try:
        return jitl.load(path)
    except ValueError as error:
        assert str(path) in str(error)
        # The loader's own checks name a cause. These would be accidents.
        assert not isinstance(error.__cause__, LookupError | AttributeError), error
        return None


def damaged(array, rng):
    filled = array.copy()
    if array.dtype.kind in "fi" and array.size:
        with np.errstate(invalid="ignore"):
            filled.flat[rng.integers(array.size)] = np.array(rng.choice(WILD_VALUES)).astype(array.dtype)
    retyped = np.zeros(array.shape, rng.choice(["bool", "int8", "float16", "complex64", "U3"]))
    choices = [filled, filled, retyped, np.atleast_1d(array)[:-1], np.atleast_1d(array)[..., :1], array[None], None]
    return choices[rng.integers(len(choices))]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "version"), [*((name, v) for name in FUZZED for v in (1, 2)), ("rich", 2)])
def test_fuzzed_files_work_or_are_refused(source, bad, name, version):
    (path, X), rng, refused = source(name, version), np.random.default_rng(0), 0
    sound, arrays = contents(path)
    for trial in range(TRIALS):
        header, changed = json.loads(json.dumps(sound)), dict(arrays)
        if trial % 2:
            holder, key = (found := list(entries(header)))[rng.integers(len(found))]
            holder[key] = ODD_ENTRIES[rng.integers(len(ODD_ENTRIES))]
            if rng.random() < 0.3:
                del holder[key]
        elif (array := damaged(changed.pop(key := rng.choice(list(arrays))), rng)) is not None:
            changed[key] = array
        rewrite(bad, header, changed, resealed=version == 2 and not trial % 2)
        if (model := loaded_or_none(bad)) is None:
            refused += 1
            continue
        try:
            with np.errstate(all="ignore"):
                assert len(model.predict(X)) == len(X)
        except ValueError as error:
            assert "must have the same columns" in str(error)
        str(getattr(model, "report", str)())
    assert refused > TRIALS / 3


def test_flipped_bytes_change_nothing_or_are_refused(source, bad):
    (path, X), rng = source("DITL", 2), np.random.default_rng(0)
    whole, expected = path.read_bytes(), jitl.load(path).predict(X)
    for position in rng.integers(len(whole), size=150):
        bad.write_bytes(whole[:position] + bytes([whole[position] ^ 1 << position % 8]) + whole[position + 1 :])
        assert (model := loaded_or_none(bad)) is None or (model.predict(X) == expected).all()
        bad.write_bytes(whole[:position])
        assert loaded_or_none(bad) is None


def test_any_change_to_any_array_is_refused(source, bad):
    header, arrays = contents(source("rich", 2)[0])
    for name, array in arrays.items():
        others = {other: values for other, values in arrays.items() if other != name}
        for change in ({}, {name: array[:-1]}, {name: array.astype(np.float32)}, {name: np.nan_to_num(array) + 1}):
            if array.size:
                rewrite(bad, header, others | change)
                with pytest.raises(ValueError, match=f"bad.npz' is truncated or damaged.*the array '{name}'"):
                    jitl.load(bad)


@pytest.mark.parametrize("name", KINDS)
def test_the_schema_notices_any_cut_array_of_version_1(bad, name):
    header, arrays = contents(VERSION_1 / f"{name}.npz")
    # Nothing else in format 1 counts the source's rows, or its centres on the low-rank path.
    uncounted = "center_indices_" if name == "WeightedKernelRidge" else "weights_"
    spared = header["model"]["state"].get(uncounted, {}).get("array")
    by_shape = {(array.shape, array.dtype): key for key, array in arrays.items() if array.ndim and len(array) > 1}
    for key in set(by_shape.values()) - {spared}:
        rewrite(bad, header, arrays | {key: arrays[key][:1]})
        assert loaded_or_none(bad) is None, key


@pytest.mark.parametrize(
    ("field", "index", "value", "cause"),
    [
        ("children", (1, 1), 0, "forest must .* no cycle"),
        ("children", (0, 0), 0, "forest must .* no cycle"),
        ("children", (0, 0), 10**6, r"forest.children must be from 0 to below 4096 \(nodes\)"),
        ("feature", 0, 8, r"forest.feature must be from 0 to below 8 \(inputs\)"),
        ("roots", 1, 0, "forest must reach each node from one root"),
        ("value", 0, np.nan, "forest.value must be finite"),
        ("feature_unit", 0, 0, "scaling.feature_unit must be above 0"),
        ("weights_", 0, -1, "weights_ must be finite and not negative"),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_the_field_at_fault_is_named(source, bad, version, field, index, value, cause):
    header, arrays = contents(source("TransferRegressor", version)[0])
    arrays[next(holder[key]["array"] for holder, key in entries(header) if key == field)][index] = value
    rewrite(bad, header, arrays, resealed=True)
    with pytest.raises(ValueError, match=cause):
        jitl.load(bad)


def test_a_blend_that_lacks_a_member_is_refused(source, bad):
    header, arrays = contents(source("TransferRegressor", 2)[0])
    header["model"]["fields"]["blend"].pop()
    rewrite(bad, header, arrays)
    with pytest.raises(ValueError, match=r"model.blend must have shares that add up to 1"):
        jitl.load(bad)


def test_a_wild_shape_is_not_allocated(source, bad):
    rewrite(bad, *contents(source("DITL", 2)[0]))
    np.lib.format.write_array_header_1_0(
        entry := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    )
    with zipfile.ZipFile(bad, "a") as archive:
        archive.writestr("vast.npy", entry.getvalue())
    with pytest.raises(ValueError, match="the array 'vast' does not hold"):
        jitl.load(bad)
