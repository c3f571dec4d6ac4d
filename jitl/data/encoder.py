"""Settles an `Encoding` for the tables of a fit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jitl.data.arguments import warn
from jitl.data.cells import Cells, positions_of
from jitl.data.dates import CYCLE_WIDTHS, Calendar, cycle
from jitl.data.domain import sampled_rows
from jitl.data.effects import FEWEST_ROWS, Additive
from jitl.data.encoding import Encoding
from jitl.data.far import tails_of
from jitl.data.levels import GAP, Levels, family_of, joined_spellings, ranked, recurrence
from jitl.data.scaling import moments, spreads
from jitl.data.table import names_at
from jitl.data.words import Words, occurrences, vocabulary

# In these units a category varies as much as one or two standardised columns or, for weights, as two to four.
_LEVEL_UNIT, _UNLABELLED_LEVEL_UNIT = 0.7, 0.5
# A cycle counts by its part in the source's labels. An idle cycle or category still counts a little, for the target.
_CYCLE_EMPHASIS, _CYCLE_EMPHASES = 4, (0.2, 2)
_IDLE_LEVELS = 0.4
# The source can speak for a category if so many of the target's rows have its levels.
_SHARED_LEVELS = 0.8
# Where a new row has a known level less often than this, a column holds ids or free text.
_LEAST_RECURRENCE, _WORDY_RECURRENCE = 0.1, 0.9
# From so many levels on, their effects on the source's labels are a column too.
_MANY_LEVELS, _MOST_OFFSETS = 6, 32
# No labelled target row has a value, although chance would have given it so many.
_ROWS_TO_MISS = 8
_SAMPLE = 4096


@dataclass(frozen=True)
class Encoder:
    """The `cells` of a source, which may be empty, and of a target. No label of the target is here."""

    cells: Cells
    columns: list | None
    y: np.ndarray | None  # the source's labels, standardised, if no source row is ever scored
    ids: np.ndarray  # each source row's domain
    absent: np.ndarray  # (2, columns): True where a domain's table has no such column
    must_overlap: bool = False  # for weights from the features alone
    sketches_words: bool = False
    splits_tails: bool = False

    def __call__(self) -> tuple[Encoding, np.ndarray]:
        """Also returns the encoded source, whose rows each have effects from other rows' labels."""
        encoding = self._of_numbers()
        levels, wordy = self._categories(encoding.kinds)
        words = {
            at: Words.sketch(self.cells.spellings[at], terms) for at, terms in wordy.items() if self.sketches_words
        }
        encoding = encoding._replace(levels=levels, words=words)
        held_out, emphasis = dict[tuple, np.ndarray](), dict[object, float]()
        if self.y is not None and len(self.y) >= FEWEST_ROWS:
            encoding, held_out, emphasis = self._with_effects(encoding, wordy)
        idle = [at for at in positions_of(encoding.kinds, "category") if at not in levels and at not in encoding.words]
        if idle:
            names = names_at(self.columns, idle)
            warn(f"Column(s) {names} are not used: their texts hardly repeat, and no word in them helps.")
        encoding = encoding._replace(kinds=_unused(encoding.kinds, idle))
        if set(encoding.kinds) == {"unused"}:
            raise ValueError("X has no column to learn from: each is all gaps in one domain, or holds only ids.")
        if self.splits_tails:
            numbers = [encoding.numbers(matrix) for matrix in self.cells.matrices]
            encoding = encoding._replace(tails=tails_of(numbers, self.y))
        source, origins = encoding.encoded(self.cells, self.cells.matrices[0]), np.array(encoding.origins)
        for (position, place), values in held_out.items():
            source[:, np.flatnonzero(origins == position)[place]] = values
        return encoding._replace(units=self._units(encoding, emphasis)), source

    def as_checkpoint_1(self) -> tuple[Encoding, np.ndarray]:
        """The columns that a sweep's checkpoint of format 1 was scored on, which it must go on with."""
        encoding, levels = Encoding.of_numbers(self.columns, 0)._replace(kinds=self.cells.kinds), {}
        for position, spellings in self.cells.spellings.items():
            _, first, level = np.unique([*map(family_of, spellings)], return_index=True, return_inverse=True)
            counts = np.bincount(level[np.concatenate(self._spelled(position))])
            gap = level[[spellings.index(GAP)] if GAP in spellings else []]
            counts[gap] = 0
            order = np.r_[np.lexsort([first, -counts])[: min(32, np.count_nonzero(counts > 1))], gap]
            levels[position] = Levels(ranked(spellings, level, order), max(1, len(order)), np.zeros((0, 0), np.int8))
        numbers = np.vstack([encoding.numbers(matrix) for matrix in self.cells.matrices])
        marked = np.flatnonzero(np.isnan(numbers).any(axis=0))
        encoding = encoding._replace(medians=np.array([*map(_median, numbers.T)]), marked=marked, levels=levels)
        units = np.full(len(encoding.origins), np.nan)
        return encoding._replace(units=units), encoding.encoded(self.cells, self.cells.matrices[0])

    def _spelled(self, position: int) -> list[np.ndarray]:
        return [matrix[:, position].astype(int) for matrix in self.cells.matrices]

    @cached_property
    def _known(self) -> np.ndarray:
        """(2, columns): how many rows of each domain have a value."""
        known = np.array([len(matrix) - np.isnan(matrix).sum(axis=0) for matrix in self.cells.matrices])
        for position, spellings in self.cells.spellings.items():
            gap = spellings.index(GAP) if GAP in spellings else -1
            known[:, position] = [np.count_nonzero(rows != gap) for rows in self._spelled(position)]
        return known

    def _lacking(self) -> tuple[list[int], list[int]]:
        """The columns that the source lacks, and those that the target does. A seldom-measured one is neither."""
        counts = np.array([[len(matrix)] for matrix in self.cells.matrices])
        expected = (self._known / counts.clip(min=1))[::-1] * counts
        lacks = (self._known == 0) & (expected >= np.minimum(_ROWS_TO_MISS, counts)) & (counts > 0) | self.absent
        return np.flatnonzero(lacks[0]).tolist(), np.flatnonzero(lacks[1]).tolist()

    def _of_numbers(self) -> Encoding:
        (own, foreign), cells = self._lacking(), self.cells
        unused = sorted(foreign + own * self.must_overlap)
        for positions, domain in ((own, "target"), (foreign, "source")):
            if positions:
                fate = "They are not used" if positions[0] in unused else "They are learnt from the target alone"
                names = names_at(self.columns, positions)
                warn(f"Only the {domain} has the column(s) {names}. {fate}. Is one misspelt?")
        kinds = _unused(cells.kinds, unused)
        calendars = {
            at: Calendar.of([matrix[:, at] for matrix in cells.matrices], cells.zones[at], self.must_overlap)
            for at in positions_of(kinds, "date")
        }
        if apart := [position for position, dates in calendars.items() if not dates.trend]:
            names = names_at(self.columns, apart)
            warn(f"The target's dates in {names} lie outside the source's, so only their cycles count.")
        encoding = Encoding.of_numbers(self.columns, 0)._replace(kinds=kinds, calendars=calendars)
        counts, known = np.array([[len(matrix)] for matrix in cells.matrices]), self._known[:, encoding.numeric]
        medians = np.median(np.vstack(self._sampled_numbers(encoding)), axis=0)
        with_gaps = np.flatnonzero((known < counts).any(axis=0))
        numbers = [encoding.numbers(matrix) for matrix in cells.matrices if len(matrix)]
        ranges = [extreme.reduce([medians, *map(extreme.reduce, numbers)]) for extreme in (np.fmin, np.fmax)]
        medians[with_gaps] = [_median(np.concatenate([X[:, column] for X in numbers])) for column in with_gaps]
        # A marker of the source's missing column would only mark the source.
        marked = [i for i in with_gaps if encoding.numeric[i] not in own or known[1, i] < counts[1, 0]]
        return encoding._replace(medians=medians, marked=np.array(marked, int), ranges=np.nan_to_num(ranges))

    def _sampled_numbers(self, encoding: Encoding) -> list[np.ndarray]:
        return [encoding.numbers(matrix[sampled_rows(len(matrix), _SAMPLE)]) for matrix in self.cells.matrices]

    def _categories(self, kinds: tuple[str, ...]) -> tuple[dict[int, Levels], dict[int, list[str]]]:
        """The levels of the columns whose texts repeat, and the vocabularies of those that may be free text."""
        levels, wordy = {}, {}
        for position in positions_of(kinds, "category"):
            spellings, domains = self.cells.spellings[position], self._spelled(position)
            level = joined_spellings(spellings, domains, self.y)
            found = Levels.of(spellings, level, domains)
            repeats = recurrence([level[rows] for rows in domains])
            if repeats >= _LEAST_RECURRENCE or found.n_levels < 2 * _MANY_LEVELS:
                levels[position] = found
            rarely_repeats = min(recurrence([level[rows]]) for rows in domains if len(rows) == max(map(len, domains)))
            if (
                rarely_repeats < _WORDY_RECURRENCE
                and found.n_levels >= FEWEST_ROWS
                and (terms := vocabulary(spellings))
            ):
                wordy[position] = terms
        return levels, wordy

    def _with_effects(self, encoding: Encoding, wordy: dict[int, list[str]]) -> tuple[Encoding, dict, dict]:
        """Also the source rows' held-out effects, by position and place among its columns, and `_units`' emphasis."""
        source, levels, words, held_out = self.cells.matrices[0], dict(encoding.levels), {}, {}
        many = {at: self._levels_at(at, found) for at, found in levels.items() if found.n_levels >= _MANY_LEVELS}
        cycles = [(position, name) for position, dates in encoding.calendars.items() for name in dates.cycles]
        if not (many or wordy or cycles):
            return encoding, {}, {}
        few = encoding._replace(levels={at: found for at, found in levels.items() if at not in many})
        additive, emphasis = self._additive(few), dict[object, float]()
        effects = additive.of_levels({at: (rows[0], levels[at].n_levels) for at, rows in many.items()})
        for position, (in_source, in_target) in many.items():
            if effect := effects.get(position):
                levels[position] = levels[position]._replace(effects=effect.values)
                held_out[position, levels[position].width - 1] = effect.held_out
            elif np.isin(in_target, in_source).mean() > _SHARED_LEVELS:
                emphasis[position] = _IDLE_LEVELS
        for position, terms in wordy.items():
            texts = occurrences(self.cells.spellings[position], terms)
            if effect := additive.of_words(texts[self._spelled(position)[0]]):
                words[position], held_out[position, -1] = Words(terms, effect.values[:, None]), effect.held_out
        if cycles:
            trends = {position: dates._replace(cycles=()) for position, dates in few.calendars.items()}
            additive = self._additive(few._replace(calendars=trends), *held_out.values())
        for position, name in cycles:
            share = additive.share_of(cycle(name, source[:, position]))
            emphasis[position, name] = np.clip(_CYCLE_EMPHASIS * share**0.5, *_CYCLE_EMPHASES)
        return encoding._replace(levels=levels, words=words), held_out, emphasis

    def _additive(self, encoding: Encoding, *more: np.ndarray) -> Additive:
        assert self.y is not None
        sources = self.ids[:, None] == np.unique(self.ids)[1:_MOST_OFFSETS]
        return Additive(np.c_[encoding.encoded(self.cells, self.cells.matrices[0]), sources, *more], self.y)

    def _levels_at(self, position: int, levels: Levels) -> list[np.ndarray]:
        found = levels.find(self.cells.spellings[position])
        return [found[rows] for rows in self._spelled(position)]

    def _units(self, encoding: Encoding, emphasis: dict) -> np.ndarray:
        """Standardised one by one, the many columns of a category or a date would swamp the numbers."""
        unit = _UNLABELLED_LEVEL_UNIT if self.sketches_words else _LEVEL_UNIT
        units = [*self._numeric_units(encoding), *[_LEVEL_UNIT] * len(encoding.marked)]
        for position, levels in encoding.levels.items():
            weight = max(recurrence(self._levels_at(position, levels)), _LEAST_RECURRENCE) * emphasis.get(position, 1)
            units += [unit / weight] * (levels.n_indicators + levels.signs.shape[1])
            units += [np.nan] * (levels.effects is not None)
        for words in encoding.words.values():
            units += [1 if self.sketches_words else np.nan] * words.loadings.shape[1]
        for position, dates in encoding.calendars.items():
            for name in dates.cycles:
                units += [_LEVEL_UNIT / emphasis.get((position, name), 1)] * CYCLE_WIDTHS[name]
        return np.array(units + [np.nan] * sum(tail.width for tail in encoding.tails))

    def _numeric_units(self, encoding: Encoding) -> np.ndarray:
        sample = np.vstack(self._sampled_numbers(encoding))
        sample, units = np.where(np.isnan(sample), encoding.medians, sample), np.full(sample.shape[1], np.nan)
        # Where most rows have one value, such as a gap's, the usual robust spread takes all others for outliers.
        for column in np.flatnonzero((sample == encoding.medians).mean(axis=0) > 0.8):
            values = sample[:, [column]]
            if (
                not self.splits_tails
                and (spread := spreads(values)[0]) > 1.5 * moments(values, np.ones(len(values)))[1]
            ):
                units[column] = spread
        low, high = sample.min(axis=0), sample.max(axis=0)
        for column in np.flatnonzero((low < high) & _is_rounding(low, high)):
            values = np.unique(np.concatenate([encoding.numbers(X)[:, column] for X in self.cells.matrices]))
            values = values[~np.isnan(values)]
            # Many different values, or several whole ones, are real changes beside a large offset.
            if len(values) <= (8 if (values % 1).any() else 2) and _is_rounding(values[0], values[-1]):
                units[column] = np.inf
        return units


def _is_rounding(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return high - low <= 2 * float(np.finfo(np.float32).eps) * np.abs(low)


def _median(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else 0.0


def _unused(kinds: tuple[str, ...], positions: list[int]) -> tuple[str, ...]:
    return tuple("unused" if position in positions else kind for position, kind in enumerate(kinds))
