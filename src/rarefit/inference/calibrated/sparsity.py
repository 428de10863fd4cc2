"""How far from chi-square a likelihood-ratio statistic may be, judged from the design without simulating."""

import math
from typing import NamedTuple

import numpy as np

from rarefit._types import Floats
from rarefit.models.model import Model
from rarefit.models.random.base import LOGISTIC_PRECISION, Axis

_RIDGE = 1e-9  # Gives a separated direction a variance that is huge, and not undefined.
# Fewer effective events make the statistic lumpy. So do up to _FEW_CARRIERS on one side of a lopsided contrast, where
# other parameters do not blur the lattice: for a Poisson count with a mean of 9, chi-square rejects 7% of true nulls.
_FEW_EVENTS, _FEW_CARRIERS = 5, 20
_NEGLIGIBLE = 0.03  # A statistic that is too large by this share rejects 5.3% of true nulls.
_STABLE = 0.15  # Up to here, the error of simulating from estimates, about this squared, is negligible too.


class Sparsity(NamedTuple):
    """Rough bounds on the share by which the statistic's mean exceeds chi-square's.

    ``contrast`` comes from the few events that carry what is tested, and ``nuisance`` from estimating everything else.
    """

    contrast: float
    nuisance: float
    lumpy: bool

    @property
    def negligible(self) -> bool:
        return self.contrast + self.nuisance < _NEGLIGIBLE

    @property
    def needs_double(self) -> bool:
        return self.nuisance > _STABLE


EXTREME = Sparsity(math.inf, math.inf, True)


def shifts(model: Model) -> Floats:
    """The family's, which leave the random parameters alone."""
    basis = model.family.shifts
    return np.vstack([basis, np.zeros((len(model.random.parameters), basis.shape[1]))])


def efficient_directions(information: Floats, rows: Floats) -> Floats:
    """A row for each restriction, along which the scores are efficient, uncorrelated and of variance 1."""
    sizes, axes = np.linalg.eigh(information)
    root = axes / np.sqrt(np.abs(sizes) + _RIDGE)
    return np.asarray((root @ np.linalg.qr((rows @ root).T)[0]).T)


class _Stratum(NamedTuple):
    """What one effect's clusters can tell: ``totals`` is each one's information on its effect."""

    axis: Axis
    totals: Floats
    n_clusters: float

    def means(self, x: Floats, weights: Floats) -> Floats:
        """Each cluster's regression of x on the loadings."""
        sums = np.add.reduceat(x * (weights * self.axis.loadings), self.axis.start[:-1], axis=-1)
        return np.asarray(sums / np.maximum(self.totals, 1e-300))


def _decorrelate(x: Floats, weights: Floats, axes: list[Axis]) -> tuple[Floats, list[_Stratum]]:
    """Generalized least squares, an effect at a time: a cluster's mean tells only the share that its effect leaves."""
    strata = []
    x = np.vstack([x, *(axis.loadings for axis in axes[:0:-1])])
    for k, axis in enumerate(axes):
        if k:
            x, axis = x[:-1], axis._replace(loadings=x[-1])
        totals = np.add.reduceat(weights * axis.loadings**2, axis.start[:-1])
        shares = 1 / (1 + axis.variance * totals)
        told = totals * shares
        n_clusters = (axis.copies @ told) ** 2 / spread if (spread := axis.copies @ told**2) else 1.0
        strata.append(stratum := _Stratum(axis, totals, float(n_clusters)))
        x = x - axis.loadings * (stratum.means(x, weights) * (1 - np.sqrt(shares))).repeat(np.diff(axis.start), axis=1)
    return x, strata


def assess(model: Model, rows: Floats, theta: Floats) -> Sparsity:
    """For a test of ``rows`` on data drawn at theta, from the weighted linear mixed model that approximates them."""
    layout, design = model.layout, model.random.arrange(model.design)
    if model.random.diverges(theta) or rows[:, layout.kept_thresholds].any():  # One level may decide a threshold.
        return EXTREME
    axes = model.random.axes(theta)
    flattening = np.sqrt(1 + LOGISTIC_PRECISION * sum(axis.variance * axis.loadings**2 for axis in axes))
    x, weights, pull = model.family.working_rows(design, theta[layout.coefficients], flattening)
    width = pull.shape[1]
    axes = [axis._replace(loadings=(axis.loadings[:, None] * pull).ravel(), start=axis.start * width) for axis in axes]
    events, basis = weights * np.repeat(design.copies, np.diff(design.start) * width), shifts(model)
    if not (total := events @ pull.ravel() ** 2) > _RIDGE:
        return EXTREME
    x, strata = _decorrelate(x, weights, axes)
    nuisance = len(x) / total / 2  # Matches Bartlett's factor for 6 predictors of 60 rows.
    if rows[:, layout.coefficients.stop :].any():
        # A variance's score sums a square for each cluster, of squared skewness 8, and counts pairs of events.
        contrast = np.max([8 / each.n_clusters + 2 / (each.axis.copies @ each.totals**2 + _RIDGE) for each in strata])
        return Sparsity(float(contrast), float(nuisance), True)

    information, q = (x * events) @ x.T, len(rows)
    directions = efficient_directions(information, rows @ basis)
    for stratum in strata:
        # As for Student's t, whose degrees of freedom are the clusters less the coefficients that they must estimate.
        # A variance is estimated even where it comes out as 0.
        means = stratum.means(x, weights)
        between = (means * (stratum.axis.copies * stratum.totals)) @ means.T
        spent = np.trace(np.linalg.solve(information + _RIDGE * np.eye(len(x)), between))
        nuisance += np.vdot(directions @ between, directions) / q * (spent + 2) / stratum.n_clusters
    scores = directions @ x
    leverage = events * (scores**2).sum(axis=0)
    if not leverage.sum() > q / 2:  # The ridge has the rest.
        return EXTREME
    kurtosis, skewness = leverage @ (scores**2).sum(axis=0) / q, np.sum((scores @ leverage) ** 2) / q
    return Sparsity(float(kurtosis), float(nuisance), bool(kurtosis * _FEW_EVENTS > q or skewness * _FEW_CARRIERS > q))
