"""How far from chi-square a likelihood-ratio statistic may be, judged from the design without simulating."""

import math
from typing import NamedTuple

import numpy as np

from rarefit._types import Floats
from rarefit.inference.resampling.bootstrap import on_boundary
from rarefit.models.model import Model
from rarefit.models.parameters import Restriction

_LOGISTIC_PRECISION = 0.35  # A random intercept flattens the log odds by sqrt(1 + this times tau^2).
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
    """Columns that span the changes of theta which move only the linear predictor: all thresholds move as one."""
    layout = model.layout
    m = layout.kept_thresholds.stop
    basis = np.eye(layout.size)[:, max(m - 1, 0) : layout.coefficients.stop].copy()
    basis[:m, :1] = -1
    return basis


def efficient_directions(information: Floats, rows: Floats) -> Floats:
    """A row for each restriction, along which the scores are efficient, uncorrelated and of variance 1."""
    sizes, axes = np.linalg.eigh(information)
    root = axes / np.sqrt(np.abs(sizes) + _RIDGE)
    return np.asarray((root @ np.linalg.qr((rows @ root).T)[0]).T)


def assess(model: Model, rows: Floats, theta: Floats, *, boundary: bool = False) -> Sparsity:
    """For a test of ``rows`` on data drawn at theta, from the weighted linear mixed model that approximates them."""
    layout, design, n = model.layout, model.design, model.design.n_rows
    if model.random.diverges(theta) or rows[:, layout.kept_thresholds].any():  # One level may decide a threshold.
        return EXTREME
    variance = sum(each.at(theta) ** 2 for each in layout.random if each.bounded)
    flattening = math.sqrt(1 + _LOGISTIC_PRECISION * variance)
    thresholds = theta[layout.kept_thresholds, None] if layout.kept_thresholds.stop else np.zeros((1, 1))
    cuts = (thresholds - design.predictors(theta[layout.columns])) / flattening
    chances, slopes = model.family.probability_slopes(cuts)
    # Each stored row's information on its linear predictor: for a rare outcome, its expected events.
    weights = design.trials[:n] * (slopes.sum(axis=1) ** 2 / np.maximum(chances, 1e-300)).sum(axis=0) / flattening
    lengths, starts, basis = np.diff(design.start), design.start[:-1], shifts(model)
    x = np.vstack([np.ones((basis.shape[1] - len(design.columns), n)), design.columns[:, :n]])  # With any thresholds.
    totals, events = np.add.reduceat(weights, starts), weights * np.repeat(design.copies, lengths)
    if not events.sum() > _RIDGE:
        return EXTREME
    # A cluster's mean tells less than its rows would, by the share that its random intercept leaves.
    shares = 1 / (1 + variance * totals)
    means = np.add.reduceat(x * weights, starts, axis=1) / np.maximum(totals, 1e-300)
    of_means = design.copies * totals * shares
    between = (means * of_means) @ means.T
    information = (x * events) @ x.T - (means * design.copies * totals) @ means.T + between
    n_clusters = of_means.sum() ** 2 / (of_means**2 / design.copies).sum() if model.random else math.inf
    nuisance = len(x) / events.sum() / 2  # Matches Bartlett's factor for 6 predictors of 60 rows.
    if boundary:  # Its score sums a square for each cluster, of squared skewness 8, and counts pairs of events.
        return Sparsity(float(8 / n_clusters + 2 / (design.copies @ totals**2)), float(nuisance), True)

    directions, q = efficient_directions(information, rows @ basis), len(rows)
    # As for Student's t, whose degrees of freedom are the clusters less the coefficients that they must estimate.
    spent = np.trace(np.linalg.solve(information + _RIDGE * np.eye(len(x)), between))
    nuisance += np.vdot(directions @ between, directions) / q * (spent + 2) / n_clusters
    scores = directions @ x - np.repeat(directions @ means * (1 - np.sqrt(shares)), lengths, axis=1)
    leverage = events * (scores**2).sum(axis=0)
    if not leverage.sum() > q / 2:  # The ridge has the rest.
        return EXTREME
    kurtosis, skewness = leverage @ (scores**2).sum(axis=0) / q, np.sum((scores @ leverage) ** 2) / q
    return Sparsity(float(kurtosis), float(nuisance), bool(kurtosis * _FEW_EVENTS > q or skewness * _FEW_CARRIERS > q))


def assess_null(model: Model, restriction: Restriction, theta: Floats) -> Sparsity:
    return assess(model, restriction.rows, theta, boundary=on_boundary(model, restriction))
