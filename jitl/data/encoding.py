"""Turns tables into finite numbers, in the way that a fit has settled."""

from typing import NamedTuple

import numpy as np

from jitl.data.arguments import check_finite, warn
from jitl.data.cells import Cells, positions_of
from jitl.data.dates import CYCLE_WIDTHS, YEAR, Calendar, cycle
from jitl.data.far import Tail
from jitl.data.levels import GAP, Levels
from jitl.data.table import Table, check_columns, names_at, parsed_numbers
from jitl.data.words import Words

# In ranges of a column: a new value so far outside it draws a warning.
_FAR = 10


class Encoding(NamedTuple):
    """Encoded rows hold the `numeric` columns, with their medians at gaps, and markers of those gaps.

    Then come the columns of `levels`, `words` and `calendars`, each keyed by position in the table, and of `tails`.
    """

    columns: list | None
    kinds: tuple[str, ...]  # of each column: "number", "duration", "date", "category" or "unused"
    medians: np.ndarray  # of the numeric columns; NaN in a model that takes no gaps
    marked: np.ndarray  # which of them have a marker
    units: np.ndarray  # of each encoded column; NaN where its spread is its unit
    levels: dict[int, Levels]
    words: dict[int, Words]
    calendars: dict[int, Calendar]
    tails: list[Tail]
    ignored: list  # names that a table may have beside the `columns`
    notation: dict[str, str]  # by name: how the training files wrote a column, for the command line
    ranges: np.ndarray | None = None  # (2, numeric): the least and the greatest value in the fit
    fences: np.ndarray | None = None  # (3, numeric): models of format 1 read a value outside the first two as the third

    @classmethod
    def of_numbers(cls, columns: list | None, count: int) -> Encoding:
        """For a table of numbers without gaps."""
        unset = np.full(count, np.nan)
        return cls(columns, ("number",) * count, unset, np.zeros(0, int), unset, {}, {}, {}, [], [], {})

    @property
    def numeric(self) -> list[int]:
        return positions_of(self.kinds, "number", "duration", "date")

    @property
    def origins(self) -> list[int]:
        """Each encoded column's position in the table."""
        numeric = self.numeric
        widths = [(position, levels.width) for position, levels in self.levels.items()]
        widths += [(position, words.loadings.shape[1]) for position, words in self.words.items()]
        widths += [
            (position, CYCLE_WIDTHS[name]) for position, dates in self.calendars.items() for name in dates.cycles
        ]
        widths += [(numeric[tail.column], tail.width) for tail in self.tails]
        return [*numeric, *(numeric[i] for i in self.marked), *(at for at, width in widths for _ in range(width))]

    def names_of(self, encoded: np.ndarray) -> list:
        """The table's columns behind some encoded ones."""
        return names_at(self.columns, np.unique(np.array(self.origins)[encoded]).tolist())

    def table(self, X: object, model: str) -> Table:
        """New rows, with their columns checked and in order."""
        table, unused = Table.of("X", X), positions_of(self.kinds, "unused") if self.columns else []
        optional = [*self.ignored, *(self.columns[position] for position in unused)] if self.columns else []
        check_columns(table, "the data given to fit", self.columns, optional)
        table = table.in_order(self.columns)
        if len(table.places) != len(self.kinds):
            raise ValueError(
                f"X has {len(table.places)} features, but {model} is expecting {len(self.kinds)} features as input."
            )
        return table

    def __call__(self, table: Table, warns: bool = True) -> np.ndarray:
        """Encode new rows, and say what they hold that the fit has never seen."""
        cells = Cells.like(table, self.kinds, {position: dates.zone for position, dates in self.calendars.items()})
        if np.isnan(self.medians).any():
            check_finite(table.argument, cells.matrices[0])
        return self.encoded(cells, cells.matrices[0], table if warns else None)

    def without_new_gaps(self, table: Table) -> Table:
        """For a user's own model: the table, with its medians in the columns of numbers that had no gap in the fit."""
        numbers, typed = table.plain_numbers()
        filled: dict[int, np.ndarray] = {}
        for column, position in enumerate(self.numeric):
            if self.kinds[position] == "number" and column not in self.marked:
                values = numbers[:, position] if typed[position] else parsed_numbers(table.column(position))
                filled |= (
                    {position: np.where(gaps, self.medians[column], values)} if (gaps := np.isnan(values)).any() else {}
                )
        return table.with_columns(filled) if filled else table

    def numbers(self, matrix: np.ndarray) -> np.ndarray:
        """The numeric columns, with their gaps. A date's is its trend, in years."""
        numeric = self.numeric
        numbers = matrix if len(numeric) == matrix.shape[1] and not self.calendars else matrix[:, numeric]
        for position, dates in self.calendars.items():
            numbers[:, numeric.index(position)] *= dates.trend / YEAR
        return numbers

    def encoded(self, cells: Cells, matrix: np.ndarray, warned_of: Table | None = None) -> np.ndarray:
        """Some rows of the `cells`. Plain numbers come back as they are, without a copy."""
        numbers = self.numbers(matrix)
        found = {at: levels.find(cells.spellings[at])[matrix[:, at].astype(int)] for at, levels in self.levels.items()}
        if warned_of is not None:
            self._warn_of_levels(warned_of, cells, found)
            self._warn_of_numbers(warned_of, numbers)
        gaps = np.isnan(numbers)
        numbers = np.where(gaps, self.medians, numbers) if gaps.any() else numbers
        if self.fences is not None:
            outside = (numbers < self.fences[0]) | (numbers > self.fences[1])
            numbers, gaps = np.where(outside, self.fences[2], numbers), gaps | outside
        parts = [gaps[:, self.marked]] if len(self.marked) else []
        parts += [levels(found[position]) for position, levels in self.levels.items()]
        for position, words in self.words.items():
            parts.append(words(cells.spellings[position])[matrix[:, position].astype(int)])
        parts += [cycle(name, matrix[:, at]) for at, dates in self.calendars.items() for name in dates.cycles]
        numbers = numbers.copy() if self.tails else numbers
        for tail in self.tails:
            numbers[:, tail.column], beyond = tail.split(numbers[:, tail.column])
            parts.append(beyond)
        return np.hstack([numbers, *parts], dtype=np.float64) if parts else numbers

    def _warn_of_levels(self, table: Table, cells: Cells, found: dict[int, np.ndarray]) -> None:
        for position, levels in found.items():
            if (unseen := levels < 0).any() and position not in self.words:
                example = cells.spellings[position][int(cells.matrices[0][unseen.argmax(), position])]
                warn(
                    f"{table.name_of(position)} has {unseen.sum():,} value(s) that the fit has never seen, such as "
                    f"{'a gap' if example == GAP else repr(example)}. They count as none of its levels."
                )

    def _warn_of_numbers(self, table: Table, numbers: np.ndarray) -> None:
        least, most = np.array([[-np.inf], [np.inf]]) if self.ranges is None else self.ranges
        reach = np.where(most > least, _FAR * (most - least), np.inf)
        usual = (numbers >= least - reach) & (numbers <= most + reach)
        for column in () if usual.all() else np.flatnonzero(~usual.all(axis=0)):
            name, gaps = table.name_of(self.numeric[column]), np.isnan(numbers[:, column])
            if gaps.any() and column not in self.marked:
                warn(f"{name} has gaps, and had none in the fit. They count as its median.")
            if not (usual[:, column] | gaps).all():
                warn(
                    f"{name} has a value far outside those of the fit, so its row's result is a guess. If that value "
                    "stands for a gap, write NaN instead."
                )
