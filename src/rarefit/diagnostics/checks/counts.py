"""Tables of a binary or ordinal outcome: overall, by predictor and by cluster."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats
from rarefit.common.report import number
from rarefit.data.observations import Factor, Observations
from rarefit.data.strata import has_both_outcomes, within_sets

_MAX_VALUES = 6  # A numeric predictor with more distinct values is cut at its quartiles.


@dataclass(frozen=True, slots=True, eq=False)
class CountTable:
    """Weighted counts, with a row for each subgroup in ``labels`` and a column for each declared level.

    A binary outcome has two columns: non-events, then events.

    Attributes
    ----------
    offered : ndarray
        The observations for which the level was on offer.
    contradictions : ndarray
        The observations that have the level although it was not.
    name
    """

    name: str
    labels: tuple[Hashable, ...]
    counts: NDArray[np.int64]
    offered: NDArray[np.int64]
    contradictions: NDArray[np.int64]

    @property
    def totals(self) -> NDArray[np.int64]:
        """The observations in each subgroup."""
        return np.asarray(self.counts.sum(axis=1))

    def other_than(self, level: int) -> NDArray[np.int64]:
        """The observations in each subgroup that lack the level at this position."""
        return np.asarray(self.totals - self.counts[:, level])

    @property
    def information(self) -> Floats:
        """n p (1 - p) at each split of the scale, where p is the subgroup's share at or below it."""
        cumulative = self.counts.cumsum(axis=1, dtype=np.float64)
        below, total = cumulative[:, :-1], cumulative[:, -1:]
        return np.asarray(below * (total - below) / total)

    @property
    def structural_zeros(self) -> NDArray[np.bool]:
        """The empty cells whose level was on offer to nobody in the subgroup."""
        return np.asarray((self.counts == 0) & (self.offered == 0))

    @property
    def sampling_zeros(self) -> NDArray[np.bool]:
        """The other empty cells."""
        return np.asarray((self.counts == 0) & (self.offered > 0))


def label_text(label: Hashable) -> str:
    return ":".join(map(str, label)) if isinstance(label, tuple) else str(label)


def tabulate(data: Observations, factor: Factor) -> CountTable:
    """Subgroups without observations are left out."""
    sizes, height = data.sizes, len(factor.labels)
    if data.scale is None:
        events = np.bincount(factor.codes, data.y if data.weights is None else data.y * data.weights, height)
        counts = np.column_stack([np.bincount(factor.codes, sizes, height) - events, events])
    else:
        width = len(data.scale.levels)
        counts = np.bincount(factor.codes * width + data.y.astype(np.intp), sizes, height * width).reshape(-1, width)
    totals = counts.sum(axis=1, dtype=np.float64)
    offered, contradictions = np.repeat(totals[:, None], counts.shape[1], axis=1), np.zeros_like(counts)
    for k, absent in data.scale.not_offered.items() if data.scale else ():
        lost = absent if sizes is None else absent * sizes
        offered[:, k] -= np.bincount(factor.codes, lost, height)
        contradictions[:, k] = np.bincount(factor.codes, lost * (data.y == k), height)
    used = np.flatnonzero(totals)
    labels = factor.labels.tolist() if isinstance(factor.labels, np.ndarray) else factor.labels
    arrays = (array[used].astype(np.int64) for array in (counts, offered, contradictions))
    return CountTable(factor.name, tuple(labels[i] for i in used.tolist()), *arrays)


def tabulate_compared(data: Observations, factor: Factor) -> CountTable:
    """With strata, only the sets that hold both outcomes and several of the subgroups, such as discordant pairs."""
    if (sets := data.strata) is None:
        return tabulate(data, factor)
    differs = within_sets(factor.codes[:, None].astype(float), sets, has_both_outcomes(data, sets)).any(axis=1)
    compared = np.isin(sets.codes, sets.codes[differs])
    return tabulate(replace(data, weights=np.where(compared, 1.0 if data.weights is None else data.weights, 0)), factor)


def where_compared(data: Observations) -> str:
    return "" if data.strata is None else " in the sets that compare the term's levels"


def tabulate_all(data: Observations) -> CountTable:
    return tabulate(data, Factor(data.outcome_name, np.zeros(len(data.y), np.intp), ("All",)))


def tabulate_predictors(data: Observations) -> dict[str, CountTable]:
    """A table for each factor, each interaction of categorical variables, and each other column."""
    return {factor.name: tabulate(data, factor) for factor in subgroups(data)}


def categorical_terms(data: Observations) -> dict[str, tuple[str, ...]]:
    """The terms made only of factors and two-valued columns, each with the names of those variables."""
    flags = [
        term
        for term, (j, *others) in data.terms.items()
        if not others and term == data.names[j] and term not in data.factors and _has_two_values(data.X[:, j])
    ]
    variables = {*data.factors, *flags}
    found = {term: _split(term, variables) if data.formula else (term,) * (term in variables) for term in data.terms}
    return {term: parts for term, parts in found.items() if parts}


def _has_two_values(column: Floats) -> bool:
    return len(set(column[:16].tolist())) <= 2 and len(np.unique(column)) == 2


def _split(term: str, variables: Collection[str]) -> tuple[str, ...]:
    """A term as a product of variables, whose own names may hold colons; empty if it is none."""
    for cut in (i for i, character in enumerate(term) if character == ":"):
        if term[:cut] in variables and (rest := _split(term[cut + 1 :], variables)):
            return (term[:cut], *rest)
    return (term,) * (term in variables)


def subgroups(data: Observations) -> Iterator[Factor]:
    sizes, categorical = data.sizes, categorical_terms(data)

    def column(j: int) -> Factor:
        return binned(data.names[j], np.ascontiguousarray(data.X[:, j]), sizes)

    yield from data.factors.values()
    for term, columns in data.terms.items():
        if len(parts := categorical.get(term, ())) > 1:
            yield _crossed(term, [data.factors.get(part) or column(data.terms[part][0]) for part in parts])
        elif term not in data.factors:
            yield from map(column, columns)


def _crossed(name: str, factors: Sequence[Factor]) -> Factor:
    """Only the combinations that occur get a code, however many are possible."""
    codes = factors[0].codes
    for factor in factors[1:]:
        _, first, codes = np.unique(codes * len(factor.labels) + factor.codes, return_index=True, return_inverse=True)
    labels = zip(*([factor.labels[i] for i in factor.codes[first].tolist()] for factor in factors), strict=True)
    return Factor(name, codes, tuple(labels))


def binned(name: str, column: Floats, sizes: Floats | None) -> Factor:
    """The column's values if they are few, and otherwise the ranges between its quartiles."""
    if sizes is None:
        values, counts = np.unique(column, return_counts=True)
    else:
        values, codes = np.unique(column[sizes > 0], return_inverse=True)
        counts = np.bincount(codes, sizes[sizes > 0])
    if len(values) <= _MAX_VALUES:
        ends = np.arange(len(values))
        labels: list[Hashable] = [int(value) if value.is_integer() else value for value in values.tolist()]
    else:
        cumulative = counts.cumsum()
        quartiles = np.searchsorted(cumulative, cumulative[-1] * np.array([0.25, 0.5, 0.75]))
        # Where ties put a quartile at the largest value, that value gets a bin of its own.
        ends = np.union1d(np.minimum(quartiles, len(values) - 2), [len(values) - 1])
        bounds = list(zip(values[np.r_[0, ends[:-1] + 1]], values[ends], strict=True))
        digits = next(d for d in range(4, 18) if all(f"{a[1]:.{d}g}" != f"{b[0]:.{d}g}" for a, b in pairwise(bounds)))
        labels = [" to ".join(dict.fromkeys(number(value, digits) for value in pair)) for pair in bounds]
    return Factor(name, np.searchsorted(values[ends[:-1]], column), tuple(labels))
