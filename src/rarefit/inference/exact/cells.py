"""A logistic model as cells of whole numbers, in which sufficient statistics can be compared exactly."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats, Indices
from rarefit.inference.hypothesis import Hypothesis
from rarefit.models.model import Model

Whole = NDArray[np.int64]

_MOST_STEPS = 1_000_000  # Across a lattice. With more, rounding alone can put any values on one.
_MOST_SINGLE_STEPS = 10_000  # Likewise in single precision.
_ROUNDING, _SINGLE_ROUNDING = 2.0**-46, 2.0**-22  # Of the largest value, after some arithmetic.
_FINE_STEPS = 2**44  # For values on no lattice: about as fine as their rounding.
_FEW_VALUES = 12  # So many values on no lattice, such as log doses, may still have sums in common.


@dataclass(frozen=True, slots=True, eq=False)
class Cells:
    """The distinct rows whose events can vary, in order of stratum.

    Attributes
    ----------
    strata, sizes, events, offsets : ndarray of shape (n,)
    others, tested : ndarray of shape (n, k) and (n, df)
        The columns that are conditioned on and those that are tested, in steps of their lattices.
    units : ndarray of shape (df,)
        The tested columns' steps.
    slack : ndarray of shape (k + df,)
        By how many steps equal sums may differ: 0, unless a column is on no lattice.
    free : int
        Without an intercept, the cell that holds the non-events, so that there is still a total; else -1.
    covariates : tuple of str
        The names of what is conditioned on besides totals, from the most distinct values to the fewest.
    by_value : tuple of str
        Those that are continuous, and so fix the events at a value.
    """

    strata: Indices
    sizes: Whole
    events: Whole
    offsets: Floats
    others: Whole
    tested: Whole
    units: Floats
    slack: Whole
    free: int
    covariates: tuple[str, ...]
    by_value: tuple[str, ...]

    def edges(self) -> tuple[Indices, Indices]:
        """For each cell, where its stratum starts and ends."""
        return np.searchsorted(self.strata, self.strata), np.searchsorted(self.strata, self.strata, "right")


def _steps(shares: Floats, rounding: float, most: int) -> int:
    """The fewest equal steps from 0 to 1 that meet every share, or 0 if there are none."""
    steps = 1
    while steps <= most:
        scaled = shares * steps
        missed = scaled[abs(scaled - scaled.round()) > rounding * steps]
        if not len(missed):
            return steps
        nearest = (Fraction(missed[0]).limit_denominator(2**bits) for bits in range(1, 64))
        steps *= max(2, next(each.denominator for each in nearest if abs(each - missed[0]) <= rounding * steps))
    return 0


def _on_lattice(column: Floats, strata: Indices, fine_steps: int) -> tuple[Whole, float, bool]:
    """Steps above the least value in each stratum, the step, and whether those are exact."""
    least = np.full(strata.max() + 1, np.inf)
    np.minimum.at(least, strata, column)
    above, size = column - least[strata], float(abs(column).max())
    if (span := float(above.max())) <= _ROUNDING * size:
        return np.zeros(len(column), np.int64), 1.0, True
    shares = np.unique(above) / span
    steps = _steps(shares, _ROUNDING * size / span, _MOST_STEPS)
    if not steps and size < np.finfo(np.float32).max and (column.astype(np.float32) == column).all():
        steps = _steps(shares, _SINGLE_ROUNDING * size / span, int(_MOST_SINGLE_STEPS * min(span / size * 10, 1)))
    unit = span / (steps or max(1, int(fine_steps * min(span / size, 1))))
    return (above / unit).round().astype(np.int64), unit, bool(steps)


def _codes(*columns: NDArray[np.generic]) -> Indices:
    """The rank of each row among the distinct rows."""
    order = np.lexsort(columns[::-1])
    codes = np.zeros(len(order), np.intp)
    codes[order[1:]] = np.any([np.diff(column[order]) != 0 for column in columns], axis=0).cumsum()
    return codes


def _varies_in(column: NDArray[np.generic], strata: Indices) -> NDArray[np.bool]:
    """Whether it does so in each stratum."""
    member = np.zeros(strata.max() + 1, np.intp)
    member[strata] = np.arange(len(strata))
    return np.bincount(strata, column != column[member[strata]]) > 0


def _split_columns(X: Floats, hypothesis: Hypothesis) -> tuple[Floats, Floats, Indices]:
    """Columns whose coefficients are R beta, and columns for the coefficients that stay free, with their places."""
    R, left, pivots = hypothesis.R, hypothesis.R.copy(), []
    for row in left:
        pivots.append(pivot := int(abs(row).argmax()))
        left -= np.outer(left[:, pivot] / row[pivot], row)
    tested, kept = X[:, pivots] @ np.linalg.inv(R[:, pivots]), np.delete(np.arange(X.shape[1]), pivots)
    return tested, X[:, kept] - tested @ R[:, kept], kept


def _read_rows(model: Model, hypothesis: Hypothesis) -> tuple[Floats, Floats, Floats, list[str]]:
    """Each row's stratum, size, events, offset and 1 if it is free; the tested columns; the others, and their names."""
    data, n = model.data, len(model.data.y)
    own: Floats = np.column_stack(
        [
            np.zeros(n) if data.strata is None else data.strata.codes,
            np.ones(n) if data.sizes is None else data.sizes,
            data.y if data.weights is None else data.y * data.weights,
            np.zeros(n) if data.offset is None else data.offset,
            np.zeros(n),
        ]
    )
    X = np.column_stack([np.ones((n, len(model.layout.names) - len(data.names))), data.X])[own[:, 1] > 0]
    own, (tested, others, places) = own[own[:, 1] > 0], _split_columns(X, hypothesis)
    constant = (others == others[0]).all(axis=0)
    if data.strata is None and not others[0, constant].any():
        size, events = own[:, 1:3].sum(axis=0)
        own = np.vstack([own, [0, size, size - events, 0, 1]])
        tested, others = np.insert(tested, len(X), 0, axis=0), np.insert(others, len(X), 0, axis=0)
    return own, tested, others[:, ~constant], [model.layout.names[j] for j in places[~constant]]


def read_cells(model: Model, hypothesis: Hypothesis) -> Cells:
    own, tested, others, names = _read_rows(model, hypothesis)
    strata, sizes, events, offsets, free = own.T
    strata = strata.astype(np.intp)
    fine_steps = min(_FINE_STEPS, 2**60 // int(sizes.sum()))
    lattices = [_on_lattice(column, strata, fine_steps) for column in (*others.T, *tested.T)]
    n_values = [len(np.unique(column)) for column in others.T]
    by_value = [j for j, count in enumerate(n_values) if count > _FEW_VALUES and not lattices[j][2]]
    cell = _codes(strata, free, offsets, *(steps for steps, _, _ in lattices), *others.T[by_value])
    rows = np.unique(cell, return_index=True)[1]
    sizes, events = np.bincount(cell, sizes).astype(np.int64), np.bincount(cell, events).astype(np.int64)
    strata, whole = strata[rows], np.column_stack([steps[rows] for steps, _, _ in lattices])

    for j in by_value:  # No other values add up to one that stands alone, so its cell is a stratum.
        value = _codes(others[rows, j])
        strata = _codes(strata, np.where(np.bincount(value)[value] == 1, value, -1))
    # An indicator that varies in just one stratum only splits it. Taking the rarest first does so for a whole factor.
    k, kept = len(names), []
    for j in np.argsort([np.bincount(_codes(column), sizes).min() for column in whole.T[:k]], kind="stable"):
        if (n_varying := _varies_in(whole[:, j], strata).sum()) == 1 and (n_values[j] == 2 or j in by_value):
            strata = _codes(strata, whole[:, j])
        elif n_varying:
            kept.append(j)
    kept.sort(key=n_values.__getitem__)

    totals = np.bincount(strata, events)
    varying = np.flatnonzero(((totals > 0) & (totals < np.bincount(strata, sizes)) & (np.bincount(strata) > 1))[strata])
    columns = [*kept, *range(k, len(lattices))]
    order = varying[np.lexsort([*whole[varying].T[columns[::-1]], strata[varying]])]
    moving = int(
        np.minimum(events, sizes - events).sum() + np.minimum(totals, np.bincount(strata, sizes) - totals).sum()
    )
    return Cells(
        strata=np.unique(strata[order], return_inverse=True)[1],
        sizes=sizes[order],
        events=events[order],
        offsets=offsets[rows][order],
        others=whole[order][:, kept],
        tested=np.ascontiguousarray(whole[order][:, k:]),
        units=np.array([unit for _, unit, _ in lattices[k:]]),
        slack=np.array([0 if lattices[j][2] else 2 * moving for j in columns], np.int64),
        free=int(next(iter(np.flatnonzero(free[rows][order])), -1)),
        covariates=tuple(names[j] for j in np.argsort(np.negative(n_values), kind="stable")),
        by_value=tuple(names[j] for j in by_value),
    )
