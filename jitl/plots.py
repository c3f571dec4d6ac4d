"""Pictures of weights, sweeps and label curves. Each draws on `ax`, or on a new figure, and returns the axes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_numeric_dtype

from jitl.data.arguments import per_row
from jitl.data.domain import sampled_rows
from jitl.estimators.label_curve import LabelCurve
from jitl.extras import needing
from jitl.tuning.results import significant

with needing("plot"):
    from matplotlib.axes import Axes
    from matplotlib.colors import LogNorm, Normalize
    from matplotlib.ticker import FormatStrFormatter

_MOST_DOTS, _MOST_TICKS = 5000, 12


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Importing it picks a back end, which a caller with axes has no need of.

    return pyplot.subplots(layout="constrained")[1]


def _plain(name: Any) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return str(name).replace("$", r"\$")


def _placed(column: pd.Series) -> np.ndarray:
    return (
        column.to_numpy(float, na_value=np.nan) if is_numeric_dtype(column) else np.array([_plain(v) for v in column])
    )


def _weights_of(model: Any) -> np.ndarray:
    if not np.any(getattr(model, "weights_", ())):
        raise ValueError(f"model must be fitted with a source, and have weights_ that are not all 0; got {model!r}.")
    return model.weights_ / model.weights_.mean()


def weights(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    X_target: ArrayLike | None = None,
    y_target: ArrayLike | None = None,
    feature: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """The source's labels against one `feature` (a position or a name), with each row's weight as the area of its dot.

    Of a large source, 5,000 random rows are drawn.
    """
    found, table = _weights_of(model), pd.DataFrame(X)
    positions = {**{position: position for position in range(table.shape[1])}, **{n: p for p, n in enumerate(table)}}
    if feature not in positions:
        raise ValueError(f"feature must be a position below {table.shape[1]} or a column of X, got {feature!r}.")
    if len(table) != len(found):
        raise ValueError(
            f"X must hold the {len(found)} source rows that the model was fitted on, but has {len(table)}."
        )
    ax, rows, column = _axes(ax), sampled_rows(len(found), _MOST_DOTS), table.iloc[:, positions[feature]]
    dots = _placed(column)[rows], per_row("y", y, "X", len(found))[rows]
    ax.scatter(*dots, s=3, color="0.45", linewidths=0, label="source rows")
    ax.scatter(
        *dots, s=150 * found[rows] / found.max(), alpha=0.3, linewidths=0, color="tab:purple", label="their weights"
    )
    if X_target is not None and y_target is not None:
        along = _placed(pd.DataFrame(X_target).iloc[:, positions[feature]])
        ax.scatter(
            along,
            per_row("y_target", y_target, "X_target", len(along)),
            s=22,
            marker="s",
            color="black",
            label="target rows",
        )
    named = isinstance(column.name, str)
    ax.set(
        xlabel=_plain(column.name) if named else f"feature {feature}",
        ylabel=_plain(getattr(y, "name", None) or "label"),
    )
    ax.legend()
    return ax


def weight_histogram(model: Any, *, ax: Axes | None = None) -> Axes:
    """The weights, scaled to mean 1, with their effective sample size."""
    found, ax = _weights_of(model), _axes(ax)
    ax.hist(found, bins=40, range=(0, max(2, found.max())), log=True, color="tab:purple")
    ax.axvline(1, color="black", linestyle="--", linewidth=1, label="equal weights")
    title = f"Effective sample size: {model.effective_sample_size_:,.0f} of {len(found):,} rows"
    ax.set(xlabel="weight", ylabel="source rows", title=title)
    ax.legend()
    return ax


def sweep_heatmap(result: Any, x: str = "eta", y: str = "gamma", *, ax: Axes | None = None) -> Axes:
    """The least held-out error at each pair of two hyperparameters, over all the others. A star marks the best.

    `result` is a `SweepResult`, a fitted estimator, or a DataFrame of their results.
    """
    if hasattr(result, "output_names_"):
        raise ValueError("result has several outputs: pass `result.cv_results_[name]` for one of them.")
    table = pd.DataFrame(getattr(result, "cv_results", getattr(result, "cv_results_", result)))
    params = table.filter(like="param_").rename(columns=lambda name: name.removeprefix("param_"))
    if x == y or not {x, y} <= set(params):
        raise ValueError(f"x and y must be two of the hyperparameters {list(params)}, got {x!r} and {y!r}.")
    titles = {name: name for name in (x, y)}
    if "gamma" in titles and params.groupby("gamma")["eta"].nunique().max() < params["eta"].nunique():
        # The default gammas are multiples of a unit that depends on the other hyperparameters.
        params["gamma"] = params.groupby([name for name in params if name != "gamma"])["gamma"].rank("dense")
        titles["gamma"] = "gamma, by rank in its default grid"
    errors, ax = (-table["mean_test_score"]).groupby([params[y], params[x]]).min().unstack(), _axes(ax)
    values = errors.to_numpy()
    wide = np.nanmax(values) > 10 * np.nanmin(values) > 0
    image = ax.imshow(values, origin="lower", aspect="auto", cmap="viridis_r", norm=LogNorm() if wide else Normalize())
    ax.plot(*np.argwhere(values == np.nanmin(values))[0, ::-1], "*", color="black", markersize=14)
    for axis, ticks in ((ax.xaxis, errors.columns), (ax.yaxis, errors.index)):
        shown = range(0, len(ticks), -(-len(ticks) // _MOST_TICKS))
        axis.set_ticks(shown, [significant(ticks[index], 3) for index in shown])
    ax.set(xlabel=titles[x], ylabel=titles[y])
    ax.figure.colorbar(image, ax=ax, label="held-out error")
    return ax


def label_curve(curve: LabelCurve, *, ax: Axes | None = None) -> Axes:
    """The errors of `jitl.label_curve` against the number of target labels, with a band of one standard error."""
    ax = _axes(ax)
    for errors, name in ((curve.with_source, "with the source"), (curve.target_only, "target only")):
        mean, error = errors.mean(axis=1), errors.std(axis=1) / np.sqrt(max(1, errors.shape[1] - 1))
        (line,) = ax.plot(curve.sizes, mean, "o-", label=name)
        ax.fill_between(curve.sizes, mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set(xscale="log", xlabel="target labels", ylabel="test error", xticks=curve.sizes)
    ax.xaxis.set_major_formatter(FormatStrFormatter("%d"))
    ax.set_xticks([], minor=True)
    ax.legend()
    return ax
