"""The design as kernels read it: equal rows merged, equal clusters stored once, columns orthonormal."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rarefit._kernels.core import reduction
from rarefit._messages import show_some
from rarefit._types import Floats, Indices
from rarefit.data.observations import Observations

# A column is redundant if what the others leave of it is within this many roundings of their sizes.
_REDUNDANT = 2e-13
_ALWAYS_SORTED = 900
MAX_UNIT = 1e100


class Design(NamedTuple):
    """Stored rows are those of the distinct cluster patterns; cells are those of every cluster.

    Attributes
    ----------
    columns : ndarray of shape (p, stride)
        The stored rows, by columns and padded with zeros.
    offset, trials : ndarray
        One per stored row, padded.
    start, copies : ndarray
        Each pattern's first stored row, and its number of clusters.
    extent : ndarray of shape (p,)
        Each column's largest size.
    basis : ndarray of shape (p, p)
        The user's coefficients are ``basis @ theta``.
    rounding : float
        The relative error of ``columns``.
    cell_of_row : ndarray of shape (n,)
        -1 for a row without trials.
    """

    columns: Floats
    offset: Floats | None
    trials: Floats
    start: Indices
    copies: Indices
    extent: Floats
    basis: Floats
    rounding: float
    cell_of_row: Indices

    @property
    def n_rows(self) -> int:
        return int(self.start[-1])

    @property
    def n_clusters(self) -> int:
        return int(self.copies.sum())

    @property
    def n_cells(self) -> int:
        return int((self.start[1:] - self.start[:-1]).dot(self.copies))

    def row_of_cell(self) -> Indices:
        lengths = np.repeat(np.diff(self.start), self.copies)
        first_cells = np.cumsum(lengths) - lengths
        shifts: Indices = np.repeat(np.repeat(self.start[:-1], self.copies) - first_cells, lengths)
        return shifts + np.arange(len(shifts))

    def cluster_of_cell(self) -> Indices:
        return np.repeat(np.arange(self.n_clusters), np.repeat(np.diff(self.start), self.copies))

    def predictors(self, slopes: Floats) -> Floats:
        """The linear predictor of each stored row."""
        n = self.n_rows
        eta: Floats = slopes @ self.columns[:, :n]
        return eta if self.offset is None else eta + self.offset[:n]

    def cell_totals(self, values: Floats) -> Floats:
        """Sum one value per row of the data within cells."""
        return np.bincount(self.cell_of_row + 1, values)[1:].astype(np.float64, copy=False)


class RedundantColumnError(ValueError):
    """``partners`` has, for each redundant column, the earlier columns of which it is a combination."""

    def __init__(self, message: str, partners: dict[str, tuple[str, ...]] | None = None) -> None:
        super().__init__(message)
        self.partners = partners or {}


def build_design(data: Observations, sizes: Floats | None, intercept: bool) -> Design:
    """``sizes`` counts each row's trials; None is one each."""
    groups = None if data.groups is None else data.groups.codes
    cell_of_row, source, trials, start, copies = reduction.merge_rows(
        data.X, data.offset, groups, sizes, _row_order(data.X, data.offset, groups)
    )
    n = len(source)
    columns, standardizer = reduction.standardized_columns(data.X, source, intercept)
    _check_units(standardizer.diagonal().tolist(), data.names)
    whitener = reduction.gram_whitener(columns, n)
    if whitener is None:
        whitener = _careful_whitener(columns[:, :n], ("Intercept",) * intercept + data.names, standardizer, intercept)
    extent, amplification = reduction.whiten(columns, whitener)
    basis = (whitener @ (standardizer if intercept else standardizer[1:, 1:])).T
    offset = None if data.offset is None else reduction.gathered(data.offset, source, n)
    return Design(columns, offset, trials, start, copies, extent, basis, 2e-16 * amplification, cell_of_row)


def _check_units(factors: list[float], names: tuple[str, ...]) -> None:
    """``factors`` has 1 for the intercept, then the reciprocal of each column's largest size."""
    if max(factors) > MAX_UNIT or min(factors) < 1 / MAX_UNIT:
        name, factor = max(zip(names, factors[1:], strict=True), key=lambda pair: abs(np.log(pair[1])))
        raise ValueError(
            f"The largest value of {name!r} has size {1 / factor:.3g}, but must be between {1 / MAX_UNIT:g} and "
            f"{MAX_UNIT:g} for its coefficient's variance to be stored. Change its units, or correct the value."
        )


def _row_order(X: Floats, offset: Floats | None, groups: Indices | None) -> Indices:
    """By cluster, with equal rows together. Many rows are not sorted further if a sample shows none to be equal."""
    if len(X) > _ALWAYS_SORTED:
        # By the birthday problem, these runs of eight almost surely hold a pair if merging would halve the rows.
        sample = (np.arange(0, len(X) - 8, int(3 * len(X) ** 0.5))[:, None] + np.arange(8)).ravel()
        keys = reduction.sort_keys(X.take(sample, axis=0), None if offset is None else offset[sample], None)
        if len(set(keys.tolist())) == len(keys):
            return np.arange(len(X)) if groups is None else groups.argsort(kind="stable")
    return reduction.sort_keys(X, offset, groups).argsort()


def _careful_whitener(columns: Floats, names: tuple[str, ...], standardizer: Floats, intercept: bool) -> Floats:
    """Whiten by QR, which can tell a nearly redundant column from a redundant one."""
    p, n = columns.shape
    triangle = np.linalg.qr(columns.T, mode="r") / np.sqrt(n)
    dependencies = find_dependencies(triangle)
    if dependencies:
        partners = {}
        for j, coefficients in dependencies.items():
            if intercept:  # Undo the centring, to see whether the intercept takes part.
                coefficients[0] = coefficients @ standardizer[:, 0] - standardizer[j, 0]
            partners[names[j]] = tuple(names[i] for i in np.flatnonzero(np.abs(coefficients) > 1e-7))
        reason = " The data have fewer distinct rows than the model has coefficients." if n < p else ""
        raise RedundantColumnError(
            f"The design has redundant columns: {describe_redundancy(partners)}.{reason} Drop or recode the columns "
            "named first.",
            partners,
        )
    triangle *= np.sign(triangle.diagonal())[:, None]
    return np.ascontiguousarray(np.tril(np.linalg.inv(triangle).T))


def find_dependencies(triangle: Floats) -> dict[int, Floats]:
    """For each column that earlier ones explain, its coefficients on them.

    ``triangle`` is the R factor of columns whose entries were at most 1 in size before any centring.
    """
    p = triangle.shape[1]
    directions, inverse = np.zeros((p, len(triangle))), np.zeros((p, p))
    found = {}
    for j, column in enumerate(triangle.T):
        along = directions[:j] @ column
        rest = column - along @ directions[:j]
        rest -= (directions[:j] @ rest) @ directions[:j]
        coefficients = along @ inverse[:j]
        size = np.linalg.norm(rest)
        if size <= _REDUNDANT * (1 + np.abs(coefficients).sum()):
            found[j] = coefficients
        else:
            directions[j], inverse[j] = rest / size, -coefficients / size
            inverse[j, j] = 1 / size
    return found


def describe_redundancy(partners: Mapping[str, tuple[str, ...]]) -> str:
    clauses = [
        f"{name!r} is " + (f"a linear combination of {show_some(others)}" if others else "0 in every row")
        for name, others in list(partners.items())[:5]
    ]
    if len(partners) > 5:
        clauses.append(f"and {len(partners) - 5} more columns are redundant")
    return "; ".join(clauses)
