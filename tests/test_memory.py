"""What memory work may take, and where it is charged."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest

import jitl
from jitl.runtime import hardware, memory
from jitl.runtime.batching import Batcher
from jitl.runtime.hardware import Hardware
from tests.reference import FIXED, fit, make_data

GIB = 2**30
V1 = "36 27 0:33 {} MOUNT/memory rw,relatime shared:9 - cgroup cgroup rw,memory"
V2 = "37 27 0:34 {} MOUNT/unified rw,relatime - cgroup2 cgroup2 rw"
V1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("groups", "mounts", "limits", "expected"),
    [
        (["0::/"], [V2.format("/")], {"unified": 2 * GIB}, 2),
        (["0::/"], [V2.format("/")], {"unified": "max"}, 64),
        (["0::/"], [V2.format("/")], {"unified": 100 * GIB}, 64),
        (
            ["0::/job/step/task"],
            [V2.format("/")],
            {"unified/job": 3 * GIB, "unified/job/step": 5 * GIB, "unified/job/step/task": "max", "unified/other": GIB},
            3,
        ),
        (
            ["5:cpu,cpuacct:/other", "4:memory:/job/step", "0::/"],
            [V2.format("/"), V1.format("/")],
            {"memory": V1_UNLIMITED, "memory/job": 4 * GIB, "memory/job/step": V1_UNLIMITED, "memory/other": GIB},
            4,
        ),
        (["4:memory:/docker/a/inner"], [V1.format("/docker/a")], {"memory": 8 * GIB, "memory/inner": 6 * GIB}, 6),
        (["4:memory:/docker/b"], [V1.format("/docker/a")], {"memory": GIB}, 64),
        (None, None, {}, 64),
    ],
    ids=["container", "no limit", "above the machine's", "v2 job", "v1 job", "v1 container", "another's", "not Linux"],
)
def test_the_tightest_limit_around_the_process_counts(tmp_path, monkeypatch, groups, mounts, limits, expected):
    if groups:
        (tmp_path / "cgroup").write_text("\n".join(groups))
        (tmp_path / "mountinfo").write_text("\n".join(mounts).replace("MOUNT", str(tmp_path)))
    for folder, limit in limits.items():
        (tmp_path / folder).mkdir(parents=True)
        name = "memory.max" if folder.startswith("unified") else "memory.limit_in_bytes"
        (tmp_path / folder / name).write_text(f"{limit}\n")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    assert Hardware.one_device().host_memory == expected * GIB
    assert memory.device_memory(jax.devices("cpu")[0]) == expected * GIB // jax.local_device_count("cpu")


@pytest.mark.parametrize(
    "estimator", [jitl.WeightedKernelRidge(sigma=2, ridge=1, n_centers=10), jitl.ULSIF(sigma=2, ridge=1, n_centers=10)]
)
def test_streamed_rows_are_charged_to_the_host(monkeypatch, estimator):
    data, small, devices = make_data(n_source=400_000), 16 * 2**20, (hardware.default_device(),)
    study = estimator._plan(data.X_source, data.y_source, X_target=data.X_target, **labels(estimator, data)).study
    monkeypatch.setattr(hardware, "is_cpu", lambda _: False)
    study.evaluator(Hardware(devices, small, GIB))
    with pytest.raises(MemoryError, match="the host's memory"):
        study.evaluator(Hardware(devices, GIB, small))
    monkeypatch.setattr(hardware, "is_cpu", lambda _: True)
    with pytest.raises(MemoryError, match="max_memory"):
        study.evaluator(Hardware(devices, small, GIB))


def labels(estimator, data):
    return {} if isinstance(estimator, jitl.ULSIF) else {"y_target": data.y_target}


@pytest.mark.parametrize(
    ("n_source", "n_target", "measured"),
    # The most bytes that one program of the final solve takes on CPU, by XLA's own count.
    [(600, 50, 14_000_000), (300, 8000, 13_000_000), (4000, 50, 29_600_000)],
    ids=["its matrices", "a block of the target", "streamed"],
)
def test_kmms_final_solve_is_refused_what_it_would_exceed(rng, n_source, n_target, measured):
    source, target = rng.normal(size=(n_source, 2)), rng.normal(size=(n_target, 2))
    with pytest.raises(MemoryError, match=f"{n_source:,} source rows.*max_memory"):
        jitl.sweep(jitl.KMM(n_centers=5), source, X_target=target, max_memory=measured)


@pytest.mark.parametrize("estimator", [jitl.KMM(sigma=2, ridge=1), jitl.KLITL(**FIXED)])
def test_every_stage_of_a_sweep_and_no_later_fit_plans_within_max_memory(monkeypatch, data, estimator):
    budgets, begin = set(), Batcher.__init__
    monkeypatch.setattr(Batcher, "__init__", lambda self, on, *rest: budgets.add(on.memory) or begin(self, on, *rest))
    jitl.sweep(estimator, *data[:2], X_target=data.X_target, y_target=data.y_target, max_memory=10**7)
    assert budgets == {10**7}
    budgets.clear()
    fit(estimator, data)
    assert budgets == {Hardware.one_device().memory} != {10**7}


def test_kmm_resumed_on_the_exact_path_is_charged_for_all_rows(rng):
    plan = jitl.KMM(n_centers=5)._plan(rng.normal(size=(4000, 2)), None, X_target=rng.normal(size=(50, 2)))
    available = Hardware((hardware.default_device(),), GIB // 8)
    plan.study.evaluator(available)
    with pytest.raises(MemoryError, match="with 4,000 centres"):
        plan.with_centres(0).study.evaluator(available)


MANY_PROGRAMS = """
import pathlib, sys, jax, numpy as np, jitl
from jitl.runtime import programs

def maps_after_a_fit(limit):
    programs._MOST_MAPS.write_text(f"{limit}\\n")
    assert jitl.WeightedKernelRidge(sigma=1, ridge=1).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.5
    return len(open("/proc/self/maps").readlines())

programs._MOST_MAPS, programs._SECONDS_BETWEEN_COUNTS = pathlib.Path(sys.argv[1]), 0
X, sine = np.random.default_rng(0).normal(size=(30, 2)), jax.jit(jax.numpy.sin)
least = maps_after_a_fit(65530)
for size in range(1, 100):
    sine(np.ones(size))
most = maps_after_a_fit(65530)
print(least, most, maps_after_a_fit(most))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or jax.default_backend() != "cpu", reason="Linux maps the CPU's programs")
def test_programs_are_dropped_only_near_the_limit_of_memory_maps(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", MANY_PROGRAMS, tmp_path / "limit"])
    least, most, after = map(int, output.split())
    assert most >= least + 99, "each of the 99 programs keeps a map"
    assert after < (least + most) / 2
