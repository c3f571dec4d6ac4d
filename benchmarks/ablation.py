"""What each member and constant of `TransferRegressor` earns: `python -m benchmarks.ablation [--data FOLDER]`.

A row has the test error under one change, over that of the defaults: its geometric mean, least and most over the tasks.
"""

import argparse
import warnings

import numpy as np

from benchmarks.common import fit, mean_squared_error, print_header, print_row
from benchmarks.transfer import real_tasks
from jitl import TransferRegressor
from jitl.blend.constants import Constants
from jitl.datasets import TransferSplit

_CHANGES: dict[str, dict] = {
    "no agreeing rows": {"agreeing_share": 0},
    "no trees": {"trees": 0},
    "no length scales for the target": {"length_scale_part": 0},
    "no log scale": {"log_view": False},
    "no label bands": {"label_bands": 0},
    "no distrust by evidence": {"most_distrust": 0},
    "no hand-over": {"trusted_share": np.inf},
    "plain stacking": {"temperature": 1e-3},
    "no prior keeps the offset": {"offset_precision": 0},
    "even kernel shares": {"concentration": 10},
    "32 priors": {"n_priors": 32},
    "15 kernel steps": {"kernel_steps": 15},
}


def _error(constants: Constants, splits: list[TransferSplit]) -> float:
    model = TransferRegressor()
    model._constants = constants
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return sum(mean_squared_error(fit(model, data), data) for data in splits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of tables; without it they are downloaded")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    tasks = [
        [task(n_source=400, n_target=50, seed=2000 + seed) for seed in range(options.seeds)]
        for task in real_tasks(options.data).values()
    ]
    # A source with half of its labels mirrored, as when it mixes two regimes, and one whose labels are all mirrored.
    for step in (2, 1):
        mirrored = [np.where(np.arange(400) % step, d.y_source, 2 * d.y_source.mean() - d.y_source) for d in tasks[0]]
        tasks.append([data._replace(y_source=y) for data, y in zip(tasks[0], mirrored, strict=True)])
    usual = np.array([_error(Constants(), splits) for splits in tasks])
    print_header("change", "geometric mean", "least", "most")
    for name, change in _CHANGES.items():
        ratios = [_error(Constants(**change), splits) for splits in tasks] / usual
        print_row(name, *(f"{value:.3f}" for value in (np.exp(np.log(ratios).mean()), ratios.min(), ratios.max())))


if __name__ == "__main__":
    main()
