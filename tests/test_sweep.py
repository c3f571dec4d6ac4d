import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Barrier, BrokenBarrierError

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, ParameterGrid

import jitl
from jitl.estimators import checks
from jitl.runtime import batching, checkpoint
from jitl.weighting.evaluator import RidgeEvaluator
from tests.reference import FIXED, fit, make_data, refitted_scores, split_scores
from tests.sweep_worker import GRID, SMALL_MEMORY, run_sweep

ROOT = Path(__file__).parent.parent
EQUAL = {"rtol": 1e-8, "atol": 1e-9}


def plain_scores(method, results):
    return [
        refitted_scores(lambda d, X, p=params: fit(method(**p), d).predict(X), make_data())
        for params in results["params"]
    ]


@pytest.fixture(scope="module")
def swept():
    return run_sweep()


@pytest.fixture(scope="module")
def expected(swept):
    return plain_scores(jitl.DITL, swept.cv_results)


@pytest.fixture
def scored(monkeypatch):
    """The sizes of the chunks that are really computed."""
    sizes, cross_validate = [], RidgeEvaluator.cross_validate
    monkeypatch.setattr(
        RidgeEvaluator, "cross_validate", lambda self, chunk: sizes.append(len(chunk)) or cross_validate(self, chunk)
    )
    return sizes


def run_workers(*argument_lists):
    workers = [
        subprocess.Popen([sys.executable, "-m", "tests.sweep_worker", *map(str, a)], cwd=ROOT) for a in argument_lists
    ]
    try:
        return [worker.wait(timeout=240) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_scores_equal_a_plain_loop(swept, expected, data):
    table = pd.DataFrame(swept.cv_results)
    wanted = ParameterGrid({name: np.atleast_1d(values) for name, values in GRID.items()})
    assert sorted(tuple(p[name] for name in GRID) for p in table.params) == sorted(
        tuple(p[name] for name in GRID) for p in wanted
    )
    assert set(table.status) == {"converged"}
    assert_allclose(split_scores(swept.cv_results), expected, **EQUAL)
    assert swept.best_params == table.params[np.mean(expected, axis=1).argmax()]
    assert_allclose(
        swept.best_estimator.predict(data.X_test), fit(jitl.DITL(**swept.best_params), data).predict(data.X_test)
    )


@pytest.mark.parametrize(
    "estimator",
    [
        jitl.KLITL(sigma=[1, 3], ridge=0.1, eta=[1, 2], label_scale=[0.5, 2], source_strength=[0.1, 1]),
        jitl.WeightedKernelRidge(sigma=[1, 3], ridge=[0.01, 0.1], source_strength=[0, 0.1, 1]),
        jitl.DITL(sigma=[1, 3], ridge=0.1, eta=2, label_scale=[0.5, 2], source_strength=np.linspace(0.1, 2, 3)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_estimator_is_sweepable(estimator):
    results = run_sweep(estimator).cv_results
    assert_allclose(split_scores(results), plain_scores(type(estimator), results), **EQUAL)


def test_scores_equal_a_plain_loop_where_the_target_is_wider(data):
    data = data._replace(X_source=data.X_source * [1, 0.15, 0], X_target=np.c_[data.X_target[:, :2], np.arange(15) % 2])
    results = run_sweep(jitl.KLITL(**FIXED), data).cv_results
    assert_allclose(
        split_scores(results)[0], refitted_scores(lambda d, X: fit(jitl.KLITL(**FIXED), d).predict(X), data), **EQUAL
    )


def test_a_generator_of_splits(expected):
    result = run_sweep(jitl.DITL(**GRID, cv=KFold(5).split(range(15))))
    assert_allclose(split_scores(result.cv_results), expected, **EQUAL)


@pytest.mark.slow
def test_three_devices(tmp_path, expected):
    assert run_workers([tmp_path / "out.npz", "--devices", 3]) == [0]
    with np.load(tmp_path / "out.npz") as report:
        assert report["devices"] == 3
        assert_allclose(report["scores"], expected, **EQUAL)


@pytest.mark.slow
def test_two_processes_resume_a_killed_run(tmp_path, swept, expected, data):
    folder = tmp_path / "checkpoint"
    assert run_workers([tmp_path / "none.npz", "--checkpoint", folder, "--die"]) == [-signal.SIGKILL]
    before = contents(folder)
    assert sum(name.startswith("chunk") for name in before) == 2
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    common = ["--coordinator", address, "--checkpoint", folder]
    assert run_workers(*([tmp_path / f"{index}.npz", "--process", index, *common] for index in (0, 1))) == [0, 0]
    assert before.items() < contents(folder).items()
    for index in (0, 1):
        with np.load(tmp_path / f"{index}.npz") as report:
            assert report["devices"] == 2
            assert_allclose(report["scores"], expected, **EQUAL)
            assert_allclose(report["predictions"], swept.best_estimator.predict(data.X_test))
            assert "differs in: source data" in str(report["refusal"])


def test_an_interrupted_sweep_scores_only_what_is_left(tmp_path, expected, scored, monkeypatch):
    compiled_round = batching.compiled_round

    def interrupt(*arguments):
        if len(scored) == 3:
            raise KeyboardInterrupt
        return compiled_round(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batching, "compiled_round", interrupt)
        run_sweep(checkpoint=tmp_path, max_memory=SMALL_MEMORY)
    finished = sum(scored[:2])
    scored.clear()
    assert_allclose(split_scores(run_sweep(checkpoint=tmp_path).cv_results), expected, **EQUAL)
    assert scored == [90 - finished]


def test_a_version_1_checkpoint_opens(tmp_path, expected, scored):
    folder = shutil.copytree(ROOT / "tests" / "checkpoint_v1", tmp_path / "copy")
    with np.load(folder / ".data.npz") as saved:
        data = [saved[name] for name in ("X_source", "y_source", "X_target", "y_target")]
    assert_allclose(split_scores(run_sweep(data=data, checkpoint=folder).cv_results), expected, **EQUAL)
    assert scored == []


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"data": make_data()._replace(y_target=np.arange(15.0))}, "differs in: target data"),
        ({"estimator": jitl.DITL(**{**GRID, "eta": [1, 2]})}, "differs in: eta grid"),
        ({"estimator": jitl.DITL(**GRID, cv=3)}, "differs in: cv"),
        ({"estimator": jitl.DITL(**GRID, dtype="float32")}, "differs in: dtype"),
        ({"estimator": jitl.WeightedKernelRidge()}, "differs in: estimator"),
    ],
)
def test_another_sweeps_checkpoint_is_refused_and_untouched(tmp_path, changes, named):
    run_sweep(checkpoint=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=named):
        run_sweep(checkpoint=tmp_path, **changes)
    assert contents(tmp_path) == before


def test_damaged_newer_and_foreign_folders_are_refused(tmp_path):
    run_sweep(checkpoint=tmp_path)
    chunk, manifest = next(tmp_path.glob("chunk*")), tmp_path / "manifest.json"
    for spoil, message in [
        (lambda: chunk.write_bytes(chunk.read_bytes()[:200]), f"damaged file, {chunk.name}"),
        (lambda: manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 3})), "newer jitl"),
        (lambda: manifest.write_text("[]"), "damaged or not jitl's"),
        (manifest.unlink, "is not a checkpoint"),
    ]:
        spoil()
        before = contents(tmp_path)
        with pytest.raises(ValueError, match=message):
            run_sweep(checkpoint=tmp_path)
        assert contents(tmp_path) == before


def test_of_two_sweeps_on_one_new_folder_one_is_admitted(tmp_path, monkeypatch):
    both_writing, replacing = Barrier(2), checkpoint.replacing

    def wait_for_the_other(path):
        with suppress(BrokenBarrierError):
            both_writing.wait(0.5)
        return replacing(path)

    def is_admitted(name):
        try:
            checkpoint.Checkpoint(tmp_path / "new", {"estimator": name}).resume(np.zeros((1, 1)), np.zeros(1))
        except ValueError as error:
            assert "differs in: estimator" in str(error)
            return False
        return True

    monkeypatch.setattr(checkpoint, "replacing", wait_for_the_other)
    with ThreadPoolExecutor(2) as pool:
        admitted = [name for name, got_in in zip("ab", pool.map(is_admitted, "ab"), strict=True) if got_in]
    assert admitted == [json.loads((tmp_path / "new" / "manifest.json").read_text())["sweep"]["estimator"]]


def test_a_run_killed_while_it_holds_the_lock_leaves_a_usable_folder(tmp_path, expected):
    script = (
        "import os, sys, signal; from jitl.runtime.checkpoint import Checkpoint;"
        "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL);"
        "Checkpoint(sys.argv[1], {}).resume(None, None)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT).returncode == -signal.SIGKILL
    assert ".lock" in contents(tmp_path)
    assert_allclose(split_scores(run_sweep(checkpoint=tmp_path).cv_results), expected, **EQUAL)


def test_a_folder_of_other_files_gains_no_lock(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="is not a checkpoint"):
        run_sweep(checkpoint=tmp_path)
    assert contents(tmp_path) == {"notes.txt": b"mine"}


def test_only_a_float32_checkpoint_moves_to_a_device_without_float64(tmp_path, monkeypatch, scored):
    single = run_sweep(jitl.DITL(**FIXED, dtype="float32"), checkpoint=tmp_path / "single")
    run_sweep(jitl.DITL(**FIXED), checkpoint=tmp_path / "double")
    scored.clear()
    monkeypatch.setattr(checks, "widest_dtype", lambda: np.dtype(np.float32))
    resumed = run_sweep(jitl.DITL(**FIXED), checkpoint=tmp_path / "single")
    assert scored == []
    assert_allclose(split_scores(resumed.cv_results), split_scores(single.cv_results), rtol=0)
    with pytest.raises(ValueError, match="differs in: dtype"):
        run_sweep(jitl.DITL(**FIXED), checkpoint=tmp_path / "double")


def test_chunks_do_not_grow_with_the_grid(scored):
    run_sweep(max_memory=SMALL_MEMORY)
    largest = max(scored)
    run_sweep(jitl.DITL(**{**GRID, "gamma": [0.1, 1, 10]}), max_memory=SMALL_MEMORY)
    assert max(scored) == largest < 90
    with pytest.raises(MemoryError, match="max_memory"):
        run_sweep(max_memory=1000)


def test_progress_is_silent_in_a_log(capsys):
    run_sweep()
    assert capsys.readouterr() == ("", "")
    run_sweep(progress=True)
    assert "90/90" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"estimator": "DITL"}, TypeError, "estimator must be"),
        ({"estimator": jitl.DITL(cv=KFold(shuffle=True)), "checkpoint": "unused"}, ValueError, "random_state"),
        ({"max_memory": "lots"}, ValueError, "max_memory"),
        ({"sample_weight": np.ones(60)}, TypeError, "sample_weight"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        run_sweep(**options)
