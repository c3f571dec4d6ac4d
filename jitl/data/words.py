"""Free text as a few sums over its words and pairs of words."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

_MOST_TERMS, _FEWEST_TEXTS = 8192, 3
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile("[\u3040-\u9fff]|\\b[^\\W\\d_]{2,}\\b|\\b\\d{1,2}\\b")
_DIRECTIONS = 16


def _terms(text: str) -> set[str]:
    words = _WORD.findall(text.casefold().replace("_", " "))
    return {*words, *map(" ".join, pairwise(words))}


def vocabulary(texts: Sequence[str]) -> list[str]:
    """The terms that several distinct texts share, but not all."""
    counts = Counter(term for text in texts for term in _terms(text))
    shared = [term for term, count in counts.items() if _FEWEST_TEXTS <= count < len(texts)]
    return sorted(shared, key=lambda term: (-counts[term], term))[:_MOST_TERMS]


def occurrences(texts: Sequence[str], terms: Sequence[str]) -> sparse.csr_array:
    """(texts, terms): 1 where the text has the term."""
    column = {term: index for index, term in enumerate(terms)}
    rows = [sorted(column[term] for term in _terms(text) if term in column) for text in texts]
    starts, columns = np.cumsum([0, *map(len, rows)]), np.array([index for row in rows for index in row], np.int32)
    return sparse.csr_array((np.ones(len(columns)), columns, starts.astype(np.int32)), (len(texts), len(terms)))


class Words(NamedTuple):
    terms: list[str]
    loadings: np.ndarray  # (terms, columns)

    @classmethod
    def sketch(cls, texts: Sequence[str], terms: list[str]) -> Words:
        """Without labels, the main directions of the texts, which vary by 1 in all."""
        counts = occurrences(texts, terms)
        directions = randomized_svd(counts, min(_DIRECTIONS, *counts.shape), random_state=0)[2].T
        return cls(terms, directions / (np.sqrt((counts @ directions).var(axis=0).sum()) or 1))

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return occurrences(texts, self.terms) @ self.loadings
