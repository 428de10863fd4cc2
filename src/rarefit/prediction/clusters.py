"""The posterior of each cluster's random intercept, given its outcomes and the estimates."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import ndtr, ndtri

from rarefit._kernels.random.intercept import LARGEST_TAU, Mixed
from rarefit._types import Floats, Indices, frozen
from rarefit.common.chi_square import critical_value
from rarefit.common.report import name_outcome
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.prediction import binary, contrasts
from rarefit.prediction.results import RandomEffects

_BLOCK = 32768  # Rows times nodes worked on at once, to stay in cache.
_TIE = 1e-3  # At infinite tau, a smaller multiple of tau is the solver's error.


def _stored_clusters(model: Model) -> tuple[Indices, Indices]:
    """The stored cluster of each cell, and of each label; -1 for a label without trials."""
    design, groups = model.design, model.data.groups
    assert groups is not None
    of_cell = design.cluster_of_cell()
    of_label, used = np.full(len(groups.labels), -1), design.cell_of_row >= 0
    of_label[groups.codes[used]] = of_cell[design.cell_of_row[used]]
    return of_cell, of_label


class Posteriors:
    """For a positive, finite tau. Arrays have an entry for each unit, and ``unit`` maps cluster codes to them."""

    def __init__(self, estimate: Estimate, z: float) -> None:
        model, tau = estimate.model, estimate.tau
        assert tau is not None
        mixed = model.kernels().integrated
        assert isinstance(mixed, Mixed)
        nodes, weights, gradients = mixed.posteriors(estimate.theta)
        # A last unit holds the prior, for clusters without trials.
        grid = np.linspace(-8, 8, 1024)
        density = np.exp(-grid * grid / 2)
        nodes.append(tau * grid)
        weights.append(density / density.sum())
        self.gradient = np.array([*gradients, np.zeros(len(estimate.theta))])
        of_cell, of_label = _stored_clusters(model)
        unit = np.arange(len(gradients)) if model.family.n_thresholds else binary.unit_of_cluster(model, of_cell)
        self.unit = np.append(unit, len(gradients))[of_label]
        self.mean, self.sd, self.low, self.high = np.empty((4, len(nodes)))
        self._lengths = np.fromiter(map(len, nodes), np.intp)
        self._place = np.empty(len(nodes), np.intp)
        self._tables = {}
        for length in np.unique(self._lengths).tolist():
            units = np.flatnonzero(self._lengths == length)
            b, w = self._tables[length] = np.array([nodes[u] for u in units]), np.array([weights[u] for u in units])
            self._place[units] = np.arange(len(units))
            self.mean[units] = mean = (w * b).sum(axis=1)
            self.sd[units] = np.sqrt((w * (b - mean[:, None]) ** 2).sum(axis=1))
            self.low[units], self.high[units] = _quantile(b, w, -z), _quantile(b[:, ::-1], w[:, ::-1], -z)

    def blocks(self, units: Indices) -> Iterator[tuple[Indices, Floats, Floats]]:
        """Some positions in ``units`` at a time, with a row of nodes b and one of weights for each."""
        lengths = self._lengths[units]
        for length, (b, w) in self._tables.items():
            chosen, step = np.flatnonzero(lengths == length), _BLOCK // length
            for start in range(0, len(chosen), step):
                rows = chosen[start : start + step]
                place = self._place[units[rows]]
                yield rows, b[place], w[place]

    def average(self, function: Callable[[Floats], Floats], eta: Floats, units: Indices) -> Floats:
        """The posterior mean of ``function(eta + b)`` for each row."""
        result = np.empty(len(eta))
        for rows, b, w in self.blocks(units):
            result[rows] = np.einsum("ij,ij->i", w, function(eta[rows, None] + b))
        return result


def _quantile(b: Floats, w: Floats, z: float) -> Floats:
    """Where the mass from the first node on reaches Phi(z), interpolating between normal scores."""
    # The midpoint rule up to halfway to the next node, with its end correction.
    mass = np.maximum.accumulate(w.cumsum(axis=1)[:, :-1] + np.diff(w) / 24, axis=1).clip(1e-300, 1 - 1e-16)
    rows, after = np.arange(len(b)), (mass < ndtr(z)).sum(axis=1).clip(1, mass.shape[1] - 1)
    left, right = ndtri(mass[rows, after - 1]), ndtri(mass[rows, after])
    share = ((z - left) / np.maximum(right - left, 1e-300)).clip(0, 1)
    return np.asarray(b[rows, after] + (share - 0.5) * (b[:, 1] - b[:, 0]))


def _latent_ranges(estimate: Estimate) -> tuple[Floats, Floats]:
    """At infinite tau, b / tau is a standard normal variable cut to a range for each label."""
    of_cell, of_label = _stored_clusters(estimate.model)
    if estimate.model.family.n_thresholds:
        low, high = contrasts.latent_bounds(estimate, of_cell)
    else:
        low, high = binary.latent_bounds(estimate.model, of_cell, estimate.theta[:-1] / LARGEST_TAU)
    return np.append(low, -np.inf)[of_label], np.append(high, np.inf)[of_label]


def mass_above(estimate: Estimate, cliff: Floats, clusters: Indices) -> Floats:
    """At infinite tau, the posterior probability that b / tau lies beyond each row's cliff."""
    low, high = (bound[clusters] for bound in _latent_ranges(estimate))
    cliff = np.where(cliff < low + _TIE * (high - low).clip(0, 1), low, cliff)
    cliff = np.where(cliff > high - _TIE * (high - low).clip(0, 1), high, cliff)
    side = np.where(low > 0, -1, 1)  # The tail in which nothing cancels.
    return np.asarray(np.abs((ndtr(side * high) - ndtr(side * cliff)) / (ndtr(side * high) - ndtr(side * low))))


def _infinite_effects(estimate: Estimate, z: float) -> Floats:
    low, high = _latent_ranges(estimate)
    start, mass = ndtr(low), ndtr(high) - ndtr(low)
    # The mean of a normal variable cut to a range has the sign of its median.
    scores = ndtri(start + mass * ndtr(np.array([[0], [-z], [z]])))
    mean, lower, upper = np.where(np.abs(scores) > _TIE, np.copysign(np.inf, scores), np.nan)
    return np.array([mean, np.full(len(low), np.inf), lower, upper])


def random_effects(estimate: Estimate, confidence_level: float) -> RandomEffects:
    groups, tau, z = estimate.model.data.groups, estimate.tau, math.sqrt(critical_value(confidence_level))
    if groups is None or tau is None:
        raise ValueError("The model has no random effects. Fit it with groups=, or with (1 | group) in a formula.")
    if not estimate.converged or not tau > 0:
        columns = np.full((4, len(groups.labels)), 0.0 if estimate.converged and tau == 0 else np.nan)
    elif estimate.diverged:
        columns = _infinite_effects(estimate, z)
    else:
        found = Posteriors(estimate, z)
        columns = np.array([found.mean, found.sd, found.low, found.high])[:, found.unit]
    labels = groups.labels
    if isinstance(labels, np.ndarray):
        labels = tuple(labels) if labels.dtype.kind in "mM" else tuple(labels.tolist())
    mean, sd, low, high = frozen(columns)
    outcome = name_outcome(estimate.model.data.outcome_name, estimate.model.data.event)
    return RandomEffects(groups.name, labels, mean, sd, low, high, confidence_level, outcome)
