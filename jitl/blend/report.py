"""The answer to "did the source help?"."""

from dataclasses import dataclass
from html import escape

import numpy as np
from scipy import stats

from jitl.core.statistics import jackknife_spread
from jitl.tuning.results import significant

_CONFIDENCE = 0.9
# Folds share their training rows, so their errors are correlated, and a plain standard error is too small.
_OVERLAP = 1.15
_SMALLEST_SHARE_SHOWN = 0.005
_HEADLINES = {
    "helped": "The source helped.",
    "hurt": "The source hurt.",
    "unclear": "It is unclear whether the source helped.",
    "unused": "The source was not used.",
}
_NOTES = {
    "": [],
    "replicates": ["Many target rows nearly repeat each other, so each such group was held out whole."],
    "order": [
        "The errors follow the order of the target's rows, as under drift. Intervals are widened for later rows."
    ],
}


def _standard_error(terms: np.ndarray, units: np.ndarray) -> float:
    """Of the mean of `terms`, where only those of different units are independent."""
    totals = np.bincount(units, terms - terms.mean())
    return float(_OVERLAP * np.sqrt((totals**2).sum() * len(totals) / max(1, len(totals) - 1)) / len(terms))


def _log_ratio_error(losses: np.ndarray, units: np.ndarray) -> float:
    """The jackknife's standard error. The usual one would vanish just when a single row decides both errors."""
    totals = np.array([np.bincount(units, row) for row in losses])
    others = np.maximum(totals.sum(axis=1, keepdims=True) - totals, 1e-24)
    return float(_OVERLAP * jackknife_spread(np.log(others[0] / others[1])))


@dataclass(frozen=True, repr=False)
class TransferReport:
    """Mean squared errors on held-out target rows, whose labels reached neither the members nor their blend.

    `ratio` is `error` over `target_only_error`, and `ratio_interval` its 90% confidence interval. `verdict` is "helped"
    or "hurt" where that interval excludes 1, "unused" where no member draws on a source, and otherwise "unclear".
    The shares are those of the final blend; with `target_share`, the sources' add up to 1. `dependence` is
    "replicates" or "order" where the target's rows were found not to be independent.
    """

    verdict: str
    error: float
    error_se: float
    target_only_error: float
    target_only_error_se: float
    ratio: float
    ratio_interval: tuple[float, float]
    n_scored: int
    member_shares: dict[str, float]
    source_shares: dict[int, float]
    target_share: float
    dependence: str = ""

    @classmethod
    def of(
        cls,
        residuals: np.ndarray,
        rows: np.ndarray,
        groups: np.ndarray | None,
        member_shares: dict[str, float],
        source_shares: dict[int, float],
        labels_vary: bool = True,
        dependence: str = "",
    ) -> TransferReport:
        """`residuals` (2, n) are the blend's and the target's alone. `rows` names the target row of each."""
        units = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
        size = float(np.abs(residuals).max()) or 1
        losses = (residuals / size) ** 2 + 1e-24
        means = losses.mean(axis=1)
        ratio = float(means[0] / means[1])
        quantile = stats.t.ppf((1 + _CONFIDENCE) / 2, units.max()) if units.max() else np.inf
        reach = quantile * (_log_ratio_error(losses, units) + 1e-12)
        low, high = (ratio * np.exp([-reach, min(reach, 100)])).tolist()
        if not labels_vary:
            # A constant has no error on such labels, whatever the next will be.
            ratio, low, high = 1.0, 0.0, np.inf
        verdict = "helped" if high < 1 else "hurt" if low > 1 else "unclear"
        errors = [float(value) * size * size for row in losses for value in (row.mean(), _standard_error(row, units))]
        borrowed = sum(source_shares.values())
        return cls(
            verdict if borrowed else "unused",
            errors[0],
            errors[1],
            errors[2],
            errors[3],
            ratio,
            (low, high),
            len(np.unique(rows)),
            member_shares,
            source_shares,
            max(0.0, 1 - borrowed),
            dependence,
        )

    @property
    def helped(self) -> bool:
        return self.verdict == "helped"

    def _summary(self) -> str:
        if self.verdict == "unused":
            tried = any(not name.startswith("target only") for name in self.member_shares)
            cause = "It added nothing." if tried else "No source's labels follow its features."
            cause = cause if self.source_shares else "There is no source."
            return f"{cause} The model rests on the target alone."
        low, high = self.ratio_interval
        if (self.ratio, low, high) == (1, 0, np.inf):
            return "The held-out labels never vary, so they cannot compare two models."
        return f"The error is {self.ratio:.2f} times that of the target alone (90% interval: {low:.2f} to {high:.2f})."

    def _tables(self) -> dict[str, list[tuple[str, str]]]:
        def largest(shares: dict[str, float]) -> list[tuple[str, str]]:
            ranked = sorted(shares.items(), key=lambda item: -item[1])
            shown = ranked if len(ranked) <= 12 else [item for item in ranked if item[1] >= _SMALLEST_SHARE_SHOWN]
            rest = [(f"{len(ranked) - len(shown)} more", sum(share for _, share in ranked[len(shown) :]))]
            return [(name, f"{share:.0%}") for name, share in shown + rest * (len(shown) < len(ranked))]

        sources = {f"source {source}": share for source, share in self.source_shares.items()}
        return {
            f"Mean squared error on {self.n_scored} held-out rows": [
                ("this model", f"{self.error:.4g} +/- {significant(self.error_se, 2)}"),
                ("target only", f"{self.target_only_error:.4g} +/- {significant(self.target_only_error_se, 2)}"),
            ],
            "Share of each member": largest(self.member_shares),
            "Share of each domain": largest({**sources, "target alone": self.target_share}),
        }

    def __repr__(self) -> str:
        tables, lines = self._tables(), [_HEADLINES[self.verdict], self._summary(), *_NOTES[self.dependence]]
        width = max(len(name) for rows in tables.values() for name, _ in rows)
        for title, rows in tables.items():
            lines += ["", title, *(f"  {name:{width}}  {value:>4}" for name, value in rows)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        summary = " ".join([self._summary(), *_NOTES[self.dependence]])
        html = f"<p><b>{_HEADLINES[self.verdict]}</b> {escape(summary)}</p><table>"
        for title, rows in self._tables().items():
            html += f'<tr><th colspan="2" style="text-align:left">{title}</th></tr>'
            for name, value in rows:
                html += f'<tr><td style="text-align:left">{escape(name)}</td><td>{value.replace("+/-", "±")}</td></tr>'
        return html + "</table>"


class TransferReports(dict):
    """Each output's report, by its name."""

    def __repr__(self) -> str:
        return "\n\n".join(f"== Output {name} ==\n{report}" for name, report in self.items())

    def _repr_html_(self) -> str:
        return "".join(f"<h4>Output {escape(str(name))}</h4>{report._repr_html_()}" for name, report in self.items())
