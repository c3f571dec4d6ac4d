"""Runs the tests' sweep in a process of its own: `python -m tests.sweep_worker OUTPUT [options]`."""

import argparse
import os
import signal

import jax
import numpy as np

import jitl
from jitl.runtime.checkpoint import Checkpoint
from tests.reference import make_data, split_scores

# 90 settings: no count of devices or chunks below divides the work evenly.
GRID = {
    "sigma": [0.7, 1.5, 4],
    "ridge": [1e-3, 0.3],
    "eta": [0.8, 1.1, 1.5, 2, 4],
    "gamma": 0.05,
    "source_strength": [0, 0.2, 1],
}
SMALL_MEMORY = 1_500_000


def run_sweep(estimator=None, data=None, **options):
    X, y, X_target, y_target, *_ = data or make_data()
    return jitl.sweep(estimator or jitl.DITL(**GRID), X, y, X_target=X_target, y_target=y_target, **options)


def die_before_the_third_chunk_lands():
    """SIGKILL at the worst moment: a chunk is written, and not yet renamed."""
    write = Checkpoint.save

    def write_or_die(self, *chunk):
        if len(list(self.folder.glob("chunk-*"))) == 2:
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        return write(self, *chunk)

    Checkpoint.save = write_or_die


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("output")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--coordinator")
    parser.add_argument("--process", type=int)
    parser.add_argument("--checkpoint")
    parser.add_argument("--die", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", options.devices)
    if options.coordinator:
        address = {"coordinator_address": options.coordinator, "coordinator_bind_address": options.coordinator}
        jax.distributed.initialize(
            **address, num_processes=2, process_id=options.process, cluster_detection_method="deactivate"
        )
    if options.die:
        die_before_the_third_chunk_lands()
    result = run_sweep(checkpoint=options.checkpoint, max_memory=SMALL_MEMORY)
    report = {
        "scores": split_scores(result.cv_results),
        "predictions": result.best_estimator.predict(make_data().X_test),
    }
    if options.coordinator:
        try:
            run_sweep(data=make_data(seed=1), checkpoint=options.checkpoint)
        except ValueError as error:
            report["refusal"] = str(error)
    np.savez(options.output, devices=jax.device_count(), **report)
