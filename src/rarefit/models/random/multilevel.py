"""Normal random slopes and nested random effects."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core import likelihood, reduction
from rarefit._kernels.penalties.soft import SoftCovariance
from rarefit._kernels.random import multilevel
from rarefit._kernels.random.covariance import Covariance
from rarefit._kernels.random.covariance_search import CovarianceSearch
from rarefit._kernels.random.hierarchy import Hierarchy
from rarefit._kernels.random.multilevel import LARGEST_SD, ZERO_VARIANCE
from rarefit._kernels.solve.newton import Newton
from rarefit._kernels.solve.search import Search
from rarefit._lazy import cached_property
from rarefit._types import Floats, Indices
from rarefit.data.observations import RandomTerm
from rarefit.models.design import Design
from rarefit.models.families.base import Family
from rarefit.models.parameters import RandomParameter
from rarefit.models.random.base import Axis, Effects, Intervals, RandomStructure
from rarefit.models.random.covariance import TAKES_PART, Correlation, at_ceiling, entries_of, name_parameters
from rarefit.models.random.joint import JointPosterior
from rarefit.models.random.normal import Population

_START = 0.3  # Each whitened effect's variance; about where sparse data put it.
_MODERATE_SD = 8.0
_FEW_SPARED = 0.1  # A continuous slope variable has a smaller share of rows near where its effect is 0.
_UNSEEN = 1e-12  # A relative eigenvalue that is rounding error.


class Multilevel(RandomStructure):
    """Each term's effects are whitened, so that neither units nor, if they are correlated, origins matter.

    A leaf is a run of cells that share every group and loading, and so one total effect.

    Attributes
    ----------
    source : ndarray
        A row of the data for each cell.
    leaves : ndarray
        Each leaf's first cell.
    starts : list of ndarray
        For each depth, each group's first leaf, and then the number of leaves.
    bases : list of ndarray
        For each term, its effects on the user's scale are the basis times the whitened ones.
    z : ndarray
        The loadings of the whitened effects, by effect and leaf.
    entries : ndarray
        ``entries @ theta[-n:]`` is the covariance matrix of all the whitened effects.
    """

    supremum_error = 0.02

    def __init__(self, family: Family) -> None:
        self.family, self.terms, design = family, family.data.random_terms, family.design
        self.source = np.empty(design.n_cells + 1, np.intp)
        self.source[design.cell_of_row] = np.arange(len(design.cell_of_row))
        self.source = self.source[:-1]
        Z = np.hstack([term.Z for term in self.terms])[self.source]
        codes = {term.depth: term.groups.codes[self.source] for term in self.terms}
        begins = [np.diff(codes[depth], prepend=-1) != 0 for depth in range(len(codes))]
        new_leaf = begins[-1].copy()
        new_leaf[1:] |= (Z[1:] != Z[:-1]).any(axis=1)
        self.leaves = np.flatnonzero(new_leaf)
        self.starts = [np.append(np.flatnonzero(each[self.leaves]), len(self.leaves)) for each in begins]
        self._design = _by_leaves(design, self.leaves)
        shares = np.add.reduceat(self._design.trials[: design.n_cells], self.leaves) / family.n_trials

        self.sizes = [len(term.names) for term in self.terms]
        n, m = sum(self.sizes), sum(size * (size + 1) // 2 for size in self.sizes)
        self.bases, self.z, self.entries = [], np.empty((n, len(self.leaves))), np.zeros((n, n, m))
        self.blocks, first, place = [], 0, 0
        for size in self.sizes:
            block, own = slice(first, first + size), entries_of(size)
            basis, self.z[block] = _whiten(Z[self.leaves, block], shares)
            self.entries[block, block, place : place + own.shape[2]] = own
            self.bases.append(basis)
            self.blocks.append(block)
            first, place = block.stop, place + own.shape[2]
        self.start = tuple(_START * np.trace(self.entries))

    @cached_property
    def parameters(self) -> tuple[RandomParameter, ...]:  # type: ignore[override]
        named = [
            name_parameters(term, basis, self.entries[block, block])
            for term, basis, block in zip(self.terms, self.bases, self.blocks, strict=True)
        ]
        return tuple(each for kind in zip(*named, strict=True) for own in kind for each in own)

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        return " and ".join(map(_describe, self.terms))

    def arrange(self, design: Design) -> Design:
        return self._design

    def integrate(self, kernel: likelihood.Family) -> multilevel.Multilevel:
        return self._integrate(kernel, self.starts, self.z, self.family.design.pattern_of_cluster())

    def integrate_twins(
        self, kernel_of: Callable[[Design], likelihood.Family], design: Design, first: int
    ) -> multilevel.Multilevel:
        low, high = self.leaves.searchsorted([first, first + design.n_rows])
        starts = [each[each.searchsorted(low) : each.searchsorted(high) + 1] - low for each in self.starts]
        starts, leaves = [np.append(each[:-1], each + each[-1]) for each in starts], self.leaves[low:high] - first
        kernel = kernel_of(_by_leaves(design, np.append(leaves, leaves + design.n_rows)))
        return self._integrate(kernel, starts, np.tile(self.z[:, low:high], 2), design.pattern_of_cluster())

    def _integrate(
        self, kernel: likelihood.Family, starts: list[Indices], z: Floats, patterns: Indices
    ) -> multilevel.Multilevel:
        hierarchy = Hierarchy(kernel, [term.depth for term in self.terms for _ in term.names], starts, z, patterns)
        return multilevel.Multilevel(kernel, hierarchy, Covariance(self.sizes), self.family.unit_information)

    def soften(self, kernel: likelihood.Family, integrated: likelihood.Likelihood, scale: float) -> SoftCovariance:
        return SoftCovariance(kernel, integrated, scale)

    def search(self, solver: Newton, integrated: likelihood.Likelihood, moderate: bool) -> Search:
        assert isinstance(integrated, multilevel.Multilevel)
        return CovarianceSearch(solver, integrated, _MODERATE_SD if moderate else LARGEST_SD)

    def covariance(self, theta: Floats) -> Floats:
        """Of the whitened effects."""
        return np.asarray(self.entries @ theta[-len(self.start) :])

    def of_size(self, sd: float) -> Floats:
        return np.asarray(sd**2 * np.trace(self.entries))

    def from_user(self, values: Sequence[float]) -> Floats:
        rows, targets, theta = [], [], np.zeros(len(values))
        for (_, each), value in zip(self.parameters, values, strict=True):  # The standard deviations come first.
            scale = np.sqrt((each.variances @ theta).clip(0)).prod() if isinstance(each, Correlation) else value
            rows.append(each.row / (length := math.hypot(*each.row)))
            targets.append(value * scale / length)
            theta[:] = np.linalg.lstsq(rows, targets)[0]
        variances = np.linalg.eigvalsh(self.covariance(theta))
        if variances[0] < -ZERO_VARIANCE * (1 + variances[-1]):
            raise ValueError("The correlations contradict one another: their matrix has a negative eigenvalue.")
        return theta

    def admits(self, theta: Floats) -> bool:
        return bool(np.linalg.eigvalsh(self.covariance(theta))[0] > ZERO_VARIANCE)

    def axes(self, theta: Floats) -> list[Axis]:
        edges, covariance, found = self._design.start, self.covariance(theta), []
        for term, block in zip(self.terms, self.blocks, strict=True):
            variances, vectors = np.linalg.eigh(covariance[block, block])
            start, z = edges[self.starts[term.depth]], (vectors.T @ self.z[block]).repeat(np.diff(edges), axis=1)
            for variance, loadings in zip(variances.clip(0), z, strict=True):
                found.append(Axis(float(variance), loadings, start, np.ones(len(start) - 1, np.intp)))
        return sorted(found, key=lambda axis: (-len(axis.start), -axis.variance))

    @cached_property
    def basis(self) -> Floats:
        """Of all the effects."""
        basis = np.zeros(self.entries.shape[:2])
        for block, own in zip(self.blocks, self.bases, strict=True):
            basis[block, block] = own
        return basis

    def population(self, theta: Floats, intervals: Intervals) -> Effects:
        p, whitened = len(theta) - len(self.start), []
        for term, block in zip(self.terms, self.blocks, strict=True):
            sds = name_parameters(term, np.eye(len(term.names)), self.entries[block, block])[0]
            whitened.append([each.parameter.after(p, each.key) for each in sds])
        entries = np.pad(self.entries, [(0, 0), (0, 0), (p, 0)])
        return Population(self.family, self.basis, self.covariance(theta), entries, whitened, intervals)

    def posterior(
        self, integrated: Callable[[], likelihood.Likelihood], theta: Floats, z: float, scaled: Callable[[], Floats]
    ) -> Effects:
        source = self.source[self.leaves[self.starts[-1][:-1]]]
        return JointPosterior(self.family, self.basis, self.covariance(theta), source, integrated, theta, z)

    def _largest(self, theta: Floats) -> float:
        return float(np.linalg.eigvalsh(self.covariance(theta))[-1]) if np.isfinite(theta).all() else math.nan

    def variance(self, theta: Floats) -> tuple[float, Floats]:
        gradient = np.pad(np.trace(self.entries), (len(theta) - len(self.start), 0))
        return max(float(gradient @ theta), 0.0), gradient

    def vanishes(self, theta: Floats) -> bool:
        return self._largest(theta) < ZERO_VARIANCE

    def diverges(self, theta: Floats) -> bool:
        return bool(at_ceiling(np.array(self._largest(theta))))

    def direction(self, theta: Floats) -> Floats:
        return theta / LARGEST_SD

    def undetermined(self, integrated: likelihood.Likelihood, theta: Floats) -> Floats:
        """Any might be: the ceiling is too low to tell."""
        return np.eye(len(theta) - len(self.start))

    def spares(self, theta: Floats, units: Floats) -> NDArray[np.bool]:
        variances, axes = np.linalg.eigh(self.covariance(theta))
        reach = np.linalg.norm(axes[:, at_ceiling(variances)].T @ self.z, axis=0)
        cells = np.flatnonzero((reach < TAKES_PART).repeat(np.diff(self._design.start)))
        if self._design.trials[cells].sum() < _FEW_SPARED * self.family.n_trials:
            return np.zeros(len(units), bool)
        cuts = np.vstack(list(self.family.cuts(self._design, np.eye(len(theta) - len(self.start)))[:, cells])).T
        sizes, directions = np.linalg.eigh(cuts @ cuts.T)
        unseen = directions[:, sizes < _UNSEEN * sizes[-1]]
        return np.asarray(np.linalg.norm(units[:, : len(cuts)] @ unseen, axis=1) < _UNSEEN**0.5)


def _by_leaves(design: Design, leaves: Indices) -> Design:
    """With every cell stored, and a cluster for each leaf."""
    start, copies = np.append(leaves, design.n_cells), np.ones(len(leaves), np.intp)
    if design.n_cells == design.n_rows:
        return design._replace(start=start, copies=copies)
    rows, n = design.row_of_cell(), design.n_cells
    stride = (n + 15) // 8 * 8 | 8
    columns = reduction.gathered(np.zeros(len(design.columns) * stride), None, len(design.columns) * stride)
    columns = columns[: len(design.columns) * stride].reshape(-1, stride)
    columns[:, :n] = design.columns[:, rows]
    offset = None if design.offset is None else reduction.gathered(design.offset, rows, n)
    trials = reduction.gathered(design.trials, rows, n)
    subgroups = design.subgroups_at(rows)
    return design._replace(
        sparse=None,
        columns=columns,
        offset=offset,
        trials=trials,
        start=start,
        copies=copies,
        subgroup_of_row=subgroups,
    )


def _whiten(Z: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """An upper triangular basis such that Z times it is orthonormal in the mean, and that product by columns."""
    z, basis = Z.T.copy(), np.eye(Z.shape[1])
    for j, column in enumerate(z):
        for i in [*range(j)] * 2:  # Gram and Schmidt's method, twice over for a distant origin.
            overlap = (shares * z[i]) @ column
            column -= overlap * z[i]
            basis[:, j] -= overlap * basis[:, i]
        unit = np.abs(column).max()
        length = unit * math.sqrt(shares @ (column / unit) ** 2)
        column /= length
        basis[:, j] /= length
    return basis, z


def _describe(term: RandomTerm) -> str:
    slopes = term.names[term.has_intercept :]
    parts = ["intercept"] * term.has_intercept + [f"slope of {name}" for name in slopes]
    if len(parts) == 1:
        return f"a normal random {parts[0]} for {term.groups.name}"
    return f"a correlated normal random {', '.join(parts[:-1])} and {parts[-1]} for {term.groups.name}"
