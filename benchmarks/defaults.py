"""Default fits beside an earlier commit's: `python -m benchmarks.defaults COMMIT [--data FOLDER] [--rows 2000 ...]`."""

import argparse
import warnings
from itertools import product

import jax

import jitl
from benchmarks import peers
from benchmarks.common import (
    fit,
    in_new_process,
    make_data,
    mean_squared_error,
    print_header,
    print_row,
    start,
    tasks,
    timed,
)
from jitl.datasets import TransferSplit

_TARGET_ROWS, _LONGEST_REPEATED, _MOST_LOOPED = 100, 30, 50_000


def _fits(name: str, splits: list[TransferSplit], with_models: bool) -> tuple[float, list[tuple]]:
    """A first call's seconds, then each task's compiled seconds, test error and model."""
    warnings.simplefilter("ignore")
    compiling, firsts, found = list[float](), [], []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * event.endswith("backend_compile_duration"))
    )
    for data in splits:
        compiling.clear()
        seconds, model = timed(fit, getattr(jitl, name)(), data)
        firsts.append(seconds)
        if seconds < _LONGEST_REPEATED:
            seconds, model = timed(fit, getattr(jitl, name)(), data)
        elif not with_models:
            # Compilation overlaps other work, so this favours the earlier commit.
            seconds -= sum(compiling)
        found.append((seconds, mean_squared_error(model, data), model if with_models else None))
    return firsts[0], found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--data", help="a folder of the real tables")
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 4000, 20_000])
    parser.add_argument("--models", nargs="+", default=["DITL", "KLITL"])
    parser.add_argument("--features", type=int, help="one synthetic task of this width, in place of the usual ones")
    parser.add_argument("--tasks", nargs="+", default=["synthetic", "low noise", "elevators"])
    options = parser.parse_args()
    start()
    peers.start_workers()
    then = options.commit
    names = ["fit", "task", "N", "s", f"{then}, s", "ratio", "error", "its", "loop / ours", "first call, s", "GiB"]
    print_header(*names)
    for rows, name in product(options.rows, options.models):
        if options.features:
            splits = {f"{options.features} features": make_data(rows, _TARGET_ROWS, options.features)}
        else:
            splits = {
                name: data for name, data in tasks(rows, _TARGET_ROWS, options.data).items() if name in options.tasks
            }
        now, earlier = (
            in_new_process(_fits, name, list(splits.values()), commit is None, repeats=0, commit=commit)
            for commit in (None, then)
        )
        once: tuple = (now.result[0], now.peak_gib)
        for (task, data), ours, before in zip(splits.items(), now.result[1], earlier.result[1], strict=True):
            (seconds, error, model), count = ours, len(data.y_source)
            peer = peers.ridge if name == "WeightedKernelRidge" else peers.weighted_ridge
            loop = f"{peer(model, data)[1] / seconds:.0f}x" if count <= _MOST_LOOPED else ""
            ratio = f"{before[0] / seconds:.1f}x"
            print_row(name, task, f"{count:,}", seconds, before[0], ratio, error, before[1], loop, *once)
            once = ("", "")


if __name__ == "__main__":
    main()
