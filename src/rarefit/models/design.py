"""The design as kernels read it: equal rows merged, equal clusters stored once, columns orthonormal."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core import reduction
from rarefit._kernels.core.sparse_rows import compress
from rarefit._kernels.families.conditional import centre_within
from rarefit._messages import show_some
from rarefit._types import Floats, Indices
from rarefit.data.observations import Factor, Observations
from rarefit.data.strata import has_both_outcomes, within_sets

# A column is redundant if what the others leave of it is within this many roundings of their sizes.
_REDUNDANT = 2e-13
_NEGLIGIBLE_PART = 1e-7  # A smaller weight in a dependency, on the scale of 1, is rounding: single precision's.
_ALWAYS_SORTED = 900  # Up to this many rows, a sample would be much of the whole.
# With fewer columns, or fewer rows for each, turning sparse products into whitened ones costs more than it saves.
_SPARSE_COLUMNS, _SPARSE_ROWS = 40, 6
_SPARSE_AMPLIFICATION = 2000  # Of whitening; the sparse products' rounding error grows with its square.
MAX_SET_ROWS = 200_000  # A set alone in its register takes eight times its own memory.
MAX_UNIT = 1e100  # Its square, in a variance, is still far inside a float's range.


class SparseRows(NamedTuple):
    """Compressed sparse rows. ``whitener`` times each ends with that row of the design's ``columns``."""

    start: Indices
    column: Indices
    value: Floats
    whitener: Floats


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
    subgroups : ndarray of shape (n_subgroups, n_nominal) or None
        The distinct rows of any nominal columns, which ``columns`` then leaves out. ``extent`` ends with their slopes'.
    subgroup_of_row : ndarray or None
        For each stored row, padded.
    sparse : SparseRows or None
        A quicker form of ``columns``, where most entries were 0 before whitening.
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
    subgroups: Floats | None = None
    subgroup_of_row: Indices | None = None
    sparse: SparseRows | None = None

    @property
    def n_rows(self) -> int:
        return int(self.start[-1])

    @property
    def n_clusters(self) -> int:
        return int(self.copies.sum())

    @property
    def n_cells(self) -> int:
        return int((self.start[1:] - self.start[:-1]).dot(self.copies))

    @property
    def n_absorbed(self) -> int:
        """1 if the constant is left out of ``columns``, because thresholds take its place."""
        return len(self.basis) - len(self.columns)

    def rows_of(self, pattern: int) -> slice:
        return slice(*self.start[pattern : pattern + 2].tolist())

    def row_of_data(self) -> Indices:
        """The stored row of each row of the data that has trials."""
        return self.row_of_cell()[self.cell_of_row]

    def pattern_of_cluster(self) -> Indices:
        return np.arange(len(self.copies)).repeat(self.copies)

    def cluster_of_cell(self) -> Indices:
        return np.arange(self.n_clusters).repeat((self.start[1:] - self.start[:-1]).repeat(self.copies))

    def row_of_cell(self) -> Indices:
        lengths = np.repeat(np.diff(self.start), self.copies)
        first_cells = np.cumsum(lengths) - lengths
        shifts: Indices = np.repeat(np.repeat(self.start[:-1], self.copies) - first_cells, lengths)
        return shifts + np.arange(len(shifts))

    def predictors(self, slopes: Floats) -> Floats:
        """The linear predictor of each stored row."""
        n = self.n_rows
        eta: Floats = slopes @ self.columns[:, :n]
        return eta if self.offset is None else eta + self.offset[:n]

    def subgroups_at(self, rows: Indices) -> Indices | None:
        """``subgroup_of_row`` for a design of these stored rows."""
        return None if self.subgroup_of_row is None else np.append(self.subgroup_of_row[rows], np.zeros(16, np.intp))

    def cell_totals(self, values: Floats) -> Floats:
        """Sum one value per row of the data within cells."""
        return reduction.cell_totals(self.cell_of_row, values)

    def without_cluster(self, pattern: int) -> "Design":
        """With one cluster of this pattern fewer, in the same coordinates. It has no rows of the data."""
        own = np.arange(len(self.copies)) == pattern
        rest = self._replace(copies=self.copies - own, cell_of_row=self.cell_of_row[:0])
        if rest.copies[pattern]:
            return rest
        kept, shape = np.delete(np.arange(self.n_rows), self.rows_of(pattern)), self.columns.shape
        columns = reduction.gathered(self.columns.ravel(), None, self.columns.size)[: self.columns.size].reshape(shape)
        columns[:, : len(kept)], columns[:, len(kept) :] = self.columns[:, kept], 0
        return rest._replace(
            columns=columns,
            sparse=None,
            offset=None if self.offset is None else reduction.gathered(self.offset, kept, len(kept)),
            trials=reduction.gathered(self.trials, kept, len(kept)),
            subgroup_of_row=self.subgroups_at(kept),
            start=np.r_[0, np.diff(self.start)[~own].cumsum()],
            copies=self.copies[~own],
        )

    def twins(self, pattern: int) -> "Design":
        """Likewise with just two clusters of this pattern, if there are no subgroups."""
        rows = self.rows_of(pattern)
        own, n = blank_design(rows.stop - rows.start, self.extent[: len(self.columns)]), rows.stop - rows.start
        own.columns[:, :n], own.trials[:n], own.trials[n:] = self.columns[:, rows], self.trials[rows], 0
        offset = None if self.offset is None else reduction.gathered(self.offset[rows], None, n)
        return own._replace(offset=offset, copies=2 * own.copies, extent=self.extent, basis=self.basis)


def blank_design(n_rows: int, extent: Floats) -> Design:
    """Single trials in one cluster, with columns of zeros."""
    stride = (n_rows + 7) // 16 * 16 + 24  # Whole blocks, and no multiple of a cache's size.
    columns, start, one = np.zeros((len(extent), stride)), np.array([0, n_rows], np.intp), np.ones(1, np.intp)
    return Design(columns, np.zeros(stride), np.ones(stride), start, one, extent, extent, 0, one)


ONE_ROW = blank_design(1, np.ones(1))  # For asking a kernel what does not depend on the data.


class RedundantColumnError(ValueError):
    """``partners`` has, for each redundant column, the earlier columns of which it is a combination."""

    def __init__(self, message: str, partners: dict[str, tuple[str, ...]] | None = None) -> None:
        super().__init__(message)
        self.partners = partners or {}


def build_design(data: Observations, sizes: Floats | None, intercept: bool) -> Design:
    """``sizes`` counts each row's trials; None is one each."""
    if data.strata is not None:
        return _matched_design(data, sizes, data.strata)
    groups = None if data.groups is None else data.groups.codes
    keys, order = _nested_order(data) if data.random_terms else (data.X, _row_order(data.X, data.offset, groups))
    cell_of_row, source, trials, start, copies = reduction.merge_rows(keys, data.offset, groups, sizes, order)
    n = len(source)
    columns, standardizer = reduction.standardized_columns(data.X, source, intercept)
    _check_units(standardizer.diagonal().tolist(), data.names)
    whitener = reduction.gram_whitener(columns, n)
    if whitener is None:
        whitener = _careful_whitener(columns[:, :n], ("Intercept",) * intercept + data.names, standardizer, intercept)
    standardizer = standardizer if intercept else standardizer[1:, 1:]
    sparse = _sparse_rows(columns, n, standardizer, whitener) if len(columns) >= _SPARSE_COLUMNS else None
    extent, amplification = reduction.whiten(columns, whitener)
    basis, rounding = whitener.dot(standardizer).T, 2e-16 * amplification
    offset = None if data.offset is None else reduction.gathered(data.offset, source, n)
    return Design(columns, offset, trials, start, copies, extent, basis, rounding, cell_of_row, None, None, sparse)


def _sparse_rows(columns: Floats, n: int, standardizer: Floats, whitener: Floats) -> SparseRows | None:
    """From the standardized columns. Any intercept is the first, and takes back what centring added to the others."""
    if n < _SPARSE_ROWS * len(columns) or np.abs(whitener).max() > _SPARSE_AMPLIFICATION:
        return None
    if (found := compress(columns, n, np.append(0.0, standardizer[1:, 0]))) is None:
        return None
    whitener = whitener.copy()
    whitener[:, 0] += whitener @ found[3]
    return SparseRows(*found[:3], whitener)


def _matched_design(data: Observations, sizes: Floats | None, strata: Factor) -> Design:
    """Sets are the clusters, and share a pattern only if they have as many cases. Columns are centred within them."""
    codes, keys = strata.codes, data.X if data.offset is None else np.c_[data.X, data.offset]
    cases = np.bincount(codes, data.y if data.weights is None else data.y * data.weights).astype(np.float64)
    informative = (cases > 0) & (cases < np.bincount(codes, sizes))
    if not informative.any():
        raise ValueError(
            f"No set of {strata.name!r} has both a case and a control, so there is nothing to compare. Check that it "
            "labels the matched sets, and not the subjects or the outcome."
        )
    order = _row_order(data.X, data.offset, codes)
    cell_of_row, source, trials, start, copies = reduction.merge_rows(keys, cases[codes], codes, sizes, order)
    n, kept = len(source), informative[codes[source[start[:-1]]]]
    if n > MAX_SET_ROWS and (longest := np.diff(start)[kept].max()) > MAX_SET_ROWS:
        raise ValueError(
            f"A set of {strata.name!r} has {longest:,} distinct rows, and the limit is {MAX_SET_ROWS:,}. Sets so large "
            "need no conditioning: in place of strata, give each its own coefficient, as a categorical predictor."
        )
    columns, standardizer = reduction.standardized_columns(data.X, source, False)
    _check_units(standardizer.diagonal().tolist(), data.names)
    centre_within(columns, trials, start, kept.astype(np.float64))
    whitener = reduction.gram_whitener(columns, n)
    if whitener is None:
        try:
            whitener = _careful_whitener(columns[:, :n], data.names, standardizer, False)
        except RedundantColumnError as error:
            raise RedundantColumnError(
                f"Within every set of {strata.name!r} that has both a case and a control, "
                f"{describe_redundancy(error.partners, 'constant')}. Only differences within sets can be estimated, "
                "and the sets already adjust for whatever they were matched on. Drop the columns named first; a "
                "matching variable can still enter through its product with a predictor that varies.",
                error.partners,
            ) from None
    extent, amplification = reduction.whiten(columns, whitener)
    offset = None if data.offset is None else reduction.gathered(data.offset, source, n)
    basis = (whitener @ standardizer[1:, 1:]).T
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


def _nested_order(data: Observations) -> tuple[Floats, Indices]:
    """What makes rows differ, with each inner group's rank in its cluster; and an order by group, then by loading."""
    codes, Z = [each.codes for each in data.groupings], np.hstack([term.Z for term in data.random_terms])
    order = np.lexsort(
        (reduction.sort_keys(data.X, data.offset, None), reduction.sort_keys(Z, None, None), *reversed(codes))
    )
    ranks = np.zeros((len(order), len(codes) - 1))
    for depth, inner in enumerate(codes[1:]):
        outer, count = codes[0][order], np.diff(inner[order], prepend=-1).astype(bool).cumsum()
        ranks[order, depth] = count - count[outer.searchsorted(outer)]
    return np.hstack([data.X, Z, ranks]), order


def _careful_whitener(columns: Floats, names: tuple[str, ...], standardizer: Floats, intercept: bool) -> Floats:
    """Whiten by QR, which can tell a nearly redundant column from a redundant one."""
    triangle, redundancy = factorize(columns, standardizer)
    if redundancy.columns:
        (p, n), first = columns.shape, int(intercept)
        partners = {
            names[j + first]: tuple(names[i] for i in np.flatnonzero(taking_part[1 - first : j + 1]))
            for j, taking_part in zip(redundancy.columns, redundancy.parts, strict=True)
        }
        reason = " The data have fewer distinct rows than the model has coefficients." if n < p else ""
        raise RedundantColumnError(
            f"The design has redundant columns: {describe_redundancy(partners)}.{reason} Drop or recode the columns "
            "named first.",
            partners,
        )
    triangle *= np.sign(triangle.diagonal())[:, None]
    return np.ascontiguousarray(np.tril(np.linalg.inv(triangle).T))


class Redundancy(NamedTuple):
    """The columns of X that earlier ones explain.

    For each, a row of ``relations`` is a combination of ``[1, X]``, on the scale of 1, that is 0, and a row of
    ``parts`` says which of ``[1, X]`` are in it.
    """

    columns: list[int]
    parts: NDArray[np.bool]
    relations: Floats

    @property
    def involved(self) -> NDArray[np.bool]:
        return np.asarray(self.parts.any(axis=0))


def factorize(columns: Floats, standardizer: Floats) -> tuple[Floats, Redundancy]:
    """The R factor of standardized columns, and their redundancy in terms of the uncentred ones."""
    (p, n), skipped = columns.shape, len(standardizer) - len(columns)
    triangle = np.linalg.qr(columns.T, mode="r") / np.sqrt(n)
    directions, inverse = np.zeros((p, len(triangle))), np.zeros((p, p))
    found, weights = [], np.zeros((p, len(standardizer)))
    for j, column in enumerate(triangle.T):
        along = directions[:j] @ column
        rest = column - along @ directions[:j]
        rest -= (directions[:j] @ rest) @ directions[:j]
        coefficients = along @ inverse[:j]
        size = np.linalg.norm(rest)
        if size <= _REDUNDANT * (1 + np.abs(coefficients).sum()):
            found.append(j)
            weights[j, skipped:], weights[j, skipped + j] = coefficients, -1
        else:
            directions[j], inverse[j] = rest / size, -coefficients / size
            inverse[j, j] = 1 / size
    relations = weights[found] @ standardizer
    parts = np.abs(relations / standardizer.diagonal()) > _NEGLIGIBLE_PART
    return triangle, Redundancy([j + skipped - 1 for j in found], parts, relations)


def find_redundant(data: Observations, rows: NDArray[np.bool]) -> Redundancy:
    X = data.X if data.strata is None else within_sets(data.X, data.strata, rows & has_both_outcomes(data, data.strata))
    columns, standardizer = reduction.standardized_columns(X, np.flatnonzero(rows), data.intercept)
    return factorize(columns[:, : np.count_nonzero(rows)], standardizer)[1]


def describe_redundancy(partners: Mapping[str, tuple[str, ...]], alone: str = "0 in every row") -> str:
    clauses = [
        f"{name!r} is " + (f"a linear combination of {show_some(others)}" if others else alone)
        for name, others in list(partners.items())[:5]
    ]
    if len(partners) > 5:
        clauses.append(f"and {len(partners) - 5} more columns are redundant")
    return "; ".join(clauses)
