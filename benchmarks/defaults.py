"""Default fits beside an earlier commit's: `python -m benchmarks.defaults COMMIT [--data FOLDER] [--rows 2000 ...]`."""

import argparse
import warnings
from itertools import product

import jitl
from benchmarks import peers
from benchmarks.common import fit, in_new_process, mean_squared_error, print_header, print_row, start, tasks, timed
from jitl.datasets import TransferSplit

_TARGET_ROWS = 100


def _fits(name: str, splits: list[TransferSplit], with_models: bool) -> tuple[float, list[tuple]]:
    """A first call's seconds, then each task's compiled seconds, test error and model."""
    warnings.simplefilter("ignore")
    first, found = timed(fit, getattr(jitl, name)(), splits[0])[0], []
    for data in splits:
        seconds, model = timed(fit, getattr(jitl, name)(), data)
        # A task of another shape compiles a few programs more. A long fit is not worth repeating for that.
        if data is not splits[0] and seconds < 15:
            seconds, model = timed(fit, getattr(jitl, name)(), data)
        found.append((seconds, mean_squared_error(model, data), model if with_models else None))
    return first, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--data", help="a folder of the real tables")
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 4000, 20_000])
    parser.add_argument("--models", nargs="+", default=["DITL", "KLITL"])
    options = parser.parse_args()
    start()
    peers.start_workers()
    then = options.commit
    print_header("fit", "task", "N", "s", f"{then}, s", "ratio", "error / its", "loop / ours", "first call, s", "then")
    for name, rows in product(options.models, options.rows):
        splits = tasks(rows, _TARGET_ROWS, options.data)
        (first, ours), (earlier_first, earlier) = (
            in_new_process(_fits, name, list(splits.values()), commit is None, repeats=0, commit=commit).result
            for commit in (None, then)
        )
        firsts: tuple = (first, earlier_first)
        for (task, data), (seconds, error, model), before in zip(splits.items(), ours, earlier, strict=True):
            loop = (peers.ridge if name == "WeightedKernelRidge" else peers.weighted_ridge)(model, data)[1]
            ratios = f"{before[0] / seconds:.1f}x", f"{error / before[1]:.3f}", f"{loop / seconds:.0f}x"
            print_row(name, task, f"{len(data.y_source):,}", seconds, before[0], *ratios, *firsts)
            firsts = ("", "")


if __name__ == "__main__":
    main()
