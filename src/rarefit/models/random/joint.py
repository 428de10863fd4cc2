"""The joint posterior of a cluster's several random effects, given its outcomes and the estimates."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core.likelihood import Likelihood
from rarefit._kernels.random import multilevel
from rarefit._lazy import cached_property
from rarefit._types import Floats, Indices
from rarefit.models.families.base import Family
from rarefit.models.random.base import BLOCK, Members, OfCuts
from rarefit.models.random.covariance import TAKES_PART, at_ceiling
from rarefit.models.random.normal import normal_mean
from rarefit.models.random.posteriors import FinitePosterior

_TOLERANCE = 1e-10  # Of each cluster's integral. A node with a hundredth of this weight is dropped.
_CLUSTERS = 16  # Whose nodes are held at once.
_STEP = 1e-4  # Relative, in theta: its own error and the integral's then move a gradient about equally.
_MOST_STEPS, _CLOSE = 20, 1e-3  # In solving for a quantile's normal score.


class JointPosterior(FinitePosterior):
    """From the kernel's nodes. A row in a new inner group has its outer effects' posterior, plus normal inner ones.

    The effects are ``basis`` times whitened ones with this ``covariance``. ``source`` has a row of the data for each of
    the kernel's innermost groups.
    """

    def __init__(
        self,
        family: Family,
        basis: Floats,
        covariance: Floats,
        source: Indices,
        integrated: Callable[[], Likelihood],
        theta: Floats,
        z: float,
    ) -> None:
        self.family, self.basis, self.covariance = family, basis, covariance
        self.integrated, self.theta, self.z = integrated, theta, z
        self.depths = np.array([term.depth for term in family.data.random_terms for _ in term.names])
        self._cluster_of_group = (np.diff(family.data.groupings[0].codes[source], prepend=-1) != 0).cumsum() - 1
        self._group_of_label = []  # For each depth, an innermost group within it; -1, also last, if there is none.
        for factor in self.family.data.groupings:
            self._group_of_label.append(np.full(len(factor.labels) + 1, -1))
            self._group_of_label[-1][factor.codes[source]] = np.arange(len(source))
        # The kernel gives a variance of 0 a small floor, which this takes away again.
        variances, axes = np.linalg.eigh(covariance)
        axes = axes[:, variances > multilevel.ZERO_VARIANCE * (1 + variances[-1])]
        self._projection = axes @ axes.T

    def _locate(self, rows: Members) -> tuple[Indices, Floats, Floats]:
        """Each row's innermost group, its loadings on the effects that the data tell of, and the others' variance."""
        groups, known = np.full((2, len(rows.Z)), -1)
        for depth, (of_label, codes) in enumerate(zip(self._group_of_label, rows.clusters.T, strict=True)):
            found = of_label[codes] >= 0
            groups[found], known[found] = of_label[codes[found]], depth
        z = rows.Z @ self.basis
        told = z * (self.depths <= known[:, None])
        rest = np.vecdot((z - told) @ self.covariance, z - told)
        return groups, told @ self._projection, rest.clip(0)

    def unbounded(self, rows: Members) -> NDArray[np.bool]:
        variances, axes = np.linalg.eigh(self.covariance)
        return np.asarray(np.linalg.norm(rows.Z @ self.basis @ axes[:, at_ceiling(variances)], axis=1) >= TAKES_PART)

    def _nodes(self, theta: Floats, groups: Indices) -> Iterator[tuple[Indices, Floats, Floats]]:
        """The kernel's, in batches of clusters that hold these groups."""
        kernel, end = self.integrated(), 0
        assert isinstance(kernel, multilevel.Multilevel)
        clusters = np.unique(self._cluster_of_group[groups[groups >= 0]])
        for first in clusters.tolist():
            if first >= end:
                end = int(clusters[clusters.searchsorted(first + _CLUSTERS) - 1]) + 1
                yield kernel.posteriors(theta, first, end, _TOLERANCE)

    def _parts(self, rows: Members) -> Iterator[tuple[Indices, Floats, Floats, Floats]]:
        """Some rows of one group, their total effects at its nodes, the weights, and the variances to add."""
        groups, z, rest = self._locate(rows)
        order = groups.argsort()
        edges = groups[order].searchsorted(np.arange(len(self._cluster_of_group) + 1))
        if len(own := order[: edges[0]]):
            yield own, np.zeros((len(own), 1)), np.ones(1), rest[own]
        for owners, effects, weights in self._nodes(self.theta, groups):
            kept = weights > _TOLERANCE / 100
            owners, effects, weights = owners[kept], effects[kept], weights[kept]
            for group in range(owners[0], owners[-1] + 1):
                nodes, own = slice(*owners.searchsorted([group, group + 1])), order[edges[group] : edges[group + 1]]
                w, size = weights[nodes] / weights[nodes].sum(), max(BLOCK // (nodes.stop - nodes.start), 1)
                for some in (own[start : start + size] for start in range(0, len(own), size)):
                    yield some, z[some] @ effects[nodes].T, w, rest[some]

    @np.errstate(under="ignore")
    def mean(self, function: OfCuts, cuts: Floats, rows: Members) -> Floats:
        result = function(cuts)
        for some, b, w, rest in self._parts(rows):
            moved = (cuts[:, some, None] - b).reshape(len(cuts), -1)
            found = normal_mean(self.family, function, moved, rest.repeat(len(w))) if rest.any() else function(moved)
            result[:, some] = found.reshape(-1, *b.shape) @ w
        return result.clip(0, 1)

    @np.errstate(under="ignore")
    def summary(self, rows: Members) -> Floats:
        result = np.empty((4, len(rows.Z)))
        for some, b, w, rest in self._parts(rows):
            mean = b @ w
            b -= mean[:, None]
            sd = np.sqrt(b**2 @ w + rest)
            unit = np.where(sd > 0, sd, 1)
            share = np.where(sd > 0, rest / unit**2, 1)
            low, high = (side * sd * _quantile(b * (side / unit[:, None]), w, share, self.z) for side in (-1, 1))
            result[:, some] = mean, sd, mean + low, mean + high
        return result

    @np.errstate(under="ignore")
    def _means(self, theta: Floats) -> Floats:
        """Of each innermost group's whitened effects, and last a row of zeros."""
        means = np.zeros((len(self._cluster_of_group) + 1, len(self.depths)))
        for owners, effects, weights in self._nodes(theta, np.arange(len(means) - 1)):
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            sums = np.add.reduceat(effects * weights[:, None], starts)
            means[owners[starts]] = sums / np.add.reduceat(weights, starts)[:, None]
        return means

    @cached_property
    def _linear(self) -> tuple[Floats, Floats]:
        means, steps = self._means(self.theta), np.diag(_STEP * (1 + np.abs(self.theta)))
        return means, np.array([(self._means(self.theta + step) - means) / step.sum() for step in steps])

    def linearized(self, rows: Members) -> tuple[Floats, Floats]:
        groups, z, _ = self._locate(rows)
        means, gradients = self._linear
        return np.vecdot(means[groups], z), np.vecdot(gradients[:, groups], z)


@np.errstate(under="ignore")
def _quantile(b: Floats, w: Floats, variance: Floats, z: float) -> Floats:
    """At the normal score z > 0, of each row of nodes plus a normal variable; the sum has mean 0 and variance 1.

    Nodes made for integrals are too far apart to count off a tail, but give its saddlepoint approximation.
    """
    t, top, squares = np.full(len(b), z), b.max(axis=1), b * b
    for _ in range(_MOST_STEPS):
        tilted = np.exp(t[:, None] * (b - top[:, None])) * w
        mass = tilted.sum(axis=1)
        mean = np.vecdot(tilted, b) / mass
        spread = np.sqrt((np.vecdot(tilted, squares) / mass - mean**2 + variance).clip(1e-12))
        root = np.sqrt((2 * (t * (mean - top) - np.log(mass)) + variance * t * t).clip(1e-24))
        gap, quantile = z - root - np.log(t * spread / root) / root, mean + variance * t
        if np.abs(gap).max() < _CLOSE:
            return np.asarray(quantile + gap * root / t)
        t += (gap * root / (t * spread**2)).clip(-t / 2, t)
    return np.asarray(quantile)
