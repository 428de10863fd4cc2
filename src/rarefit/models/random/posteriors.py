"""The posterior of each cluster's random intercept, given its outcomes and the estimates."""

import math

import numpy as np

from rarefit._types import Floats, Indices
from rarefit.models.families.base import Family
from rarefit.models.random.base import BLOCK, Effects, Members, OfCuts, Range
from rarefit.models.random.normal import NORMAL, latent_ranges, normal_masses

_PRIOR_NODES = np.linspace(-8, 8, 1024)  # As many as the kernel gives any cluster.
_PRIOR_DENSITY = np.exp(-(_PRIOR_NODES**2) / 2)
_COARSEST_STEP, _SAME_MOMENT = 0.25, 1e-9  # Times the family's strip, and the change allowed: each costs about 1e-10.
_TIE = 1e-3  # At infinite tau, a smaller multiple of tau is the solver's error.


def _cluster_of_label(family: Family) -> Indices:
    """The stored cluster; -1 for a label without trials."""
    design, groups = family.design, family.data.groups
    assert groups is not None
    of_label, used = np.full(len(groups.labels), -1), design.cell_of_row >= 0
    of_label[groups.codes[used]] = design.cluster_of_cell()[design.cell_of_row[used]]
    return of_label


class FinitePosterior(Effects):
    """Intervals from a `summary`. Slopes are those at the posterior mean."""

    family: Family

    def slopes(self, function: OfCuts, cuts: Floats, rows: Members) -> tuple[Floats, list[Floats]]:
        """The posterior mean moves with the estimates, and so cancels part of their error."""
        mean, gradient = self.linearized(rows)
        found = function(cuts - mean)
        return np.concatenate([found, -found[:, 1:].sum(axis=1, keepdims=True)], axis=1), [gradient]

    def plausible(self, rows: Members, n_values: int) -> Floats:
        low, high = self.summary(rows)[2:]
        return np.linspace(low, high, n_values)

    def bounds(self, over: Range, low: Floats, high: Floats, rows: Members) -> Floats:
        steps, (least, most) = self.family.contrasts.patterns.sum(axis=1), self.plausible(rows, 2)
        return over(low - np.outer(steps, most), high - np.outer(steps, least))


class Posterior(FinitePosterior):
    """From the kernel's nodes, weights and gradients for each unit."""

    def __init__(self, family: Family, tau: float, units: tuple[list[Floats], ...], z: float) -> None:
        # A last unit holds the prior, for clusters without trials.
        nodes, weights = [*units[0], tau * _PRIOR_NODES], [*units[1], _PRIOR_DENSITY / _PRIOR_DENSITY.sum()]
        unit = np.append(family.unit_of_cluster(), -1)[_cluster_of_label(family)]
        lengths, place = np.fromiter(map(len, nodes), np.intp), np.empty(len(nodes), np.intp)
        summary, self._rules = np.empty((4, len(nodes))), {}
        for length in set(lengths[unit].tolist()):
            chosen = np.flatnonzero(lengths == length)
            b, w = np.array([nodes[u] for u in chosen]), np.array([weights[u] for u in chosen])
            mean, place[chosen] = np.vecdot(w, b), np.arange(len(chosen))
            sd = np.sqrt(np.vecdot(w, (b - mean[:, None]) ** 2))
            ends = _quantile(np.concatenate([b, b[:, ::-1]]), np.concatenate([w, w[:, ::-1]]), -z)
            summary[:, chosen] = mean, sd, *ends.reshape(2, -1)
            self._rules[length] = b, w
        self.family, self._summary, self._length, self._place = family, summary[:, unit], lengths[unit], place[unit]
        self._gradient = np.array([*units[2], np.zeros_like(units[2][0])])[unit].T

    @np.errstate(under="ignore")
    def mean(self, function: OfCuts, cuts: Floats, rows: Members) -> Floats:
        clusters = rows.clusters[:, 0]
        result, lengths = function(cuts), self._length[clusters]
        for length, rule in self._rules.items():
            b, w = _thinned(*rule, _COARSEST_STEP * self.family.strip)
            chosen, size = np.flatnonzero(lengths == length), BLOCK // b.shape[1]
            for some in (chosen[start : start + size] for start in range(0, len(chosen), size)):
                place = self._place[clusters[some]]
                result[:, some] = np.vecdot(function(cuts[:, some, None] - b[place]), w[place])
        return result.clip(0, 1)

    def summary(self, rows: Members) -> Floats:
        return self._summary.take(rows.clusters[:, 0], axis=1)

    def linearized(self, rows: Members) -> tuple[Floats, Floats]:
        return self._summary[0, rows.clusters[:, 0]], self._gradient.take(rows.clusters[:, 0], axis=1)


def _thinned(b: Floats, w: Floats, coarsest: float) -> tuple[Floats, Floats]:
    """Means need fewer nodes than quantiles do: drop every other one while the mass and the mean stay."""
    while (b[:, 2] - b[:, 0]).max() < coarsest:
        change = w * (-1) ** np.arange(w.shape[1])
        if np.hypot(change.sum(axis=1), np.vecdot(change, b)).max() > _SAME_MOMENT:
            break
        b, w = b[:, ::2].copy(), w[:, ::2] / w[:, ::2].sum(axis=1, keepdims=True)
    return b, w


@np.errstate(under="ignore")
def _quantile(b: Floats, w: Floats, z: float) -> Floats:
    """Where the mass from the first node on reaches Phi(z), interpolating between normal scores."""
    # The midpoint rule up to halfway to the next node, with its end correction.
    mass = np.maximum.accumulate(w.cumsum(axis=1)[:, :-1] + np.diff(w) / 24, axis=1).clip(1e-300, 1 - 1e-16)
    rows, after = np.arange(len(b)), (mass < math.erfc(-z / math.sqrt(2)) / 2).sum(axis=1).clip(1, mass.shape[1] - 1)
    around = mass[rows, [after - 1, after]]
    left, right = NORMAL.quantile(around, 1 - around)[0]
    share = ((z - left) / np.maximum(right - left, 1e-300)).clip(0, 1)
    return np.asarray(b[rows, after] + (share - 0.5) * (b[:, 1] - b[:, 0]))


class InfinitePosterior(Effects):
    """b / tau is a standard normal variable, cut to the range that a cluster's outcomes allow."""

    infinite = True

    def __init__(self, family: Family, fitted: Floats, z: float) -> None:
        design, of_label = family.design, _cluster_of_label(family)
        higher = family.outcome.reshape(design.n_cells, -1)[:, 1 - len(family.kept_levels) :]
        cells, levels = np.nonzero(np.column_stack([design.trials[design.row_of_cell()] - higher.sum(axis=1), higher]))
        (starts, ends), clusters = latent_ranges(family, fitted)[:, levels, cells], design.cluster_of_cell()[cells]
        low, high = np.outer([-np.inf, np.inf], np.ones(design.n_clusters + 1))
        np.maximum.at(low, clusters, starts)
        np.minimum.at(high, clusters, ends)
        self.family, self.z, self.low, self.high = family, z, low[of_label], high[of_label]

    def limiting(self, contrasts: Floats, rows: Members) -> Floats:
        clusters = rows.clusters[:, 0]
        low, high, ranges = self.low[clusters], self.high[clusters], latent_ranges(self.family, contrasts)
        tie = _TIE * (high - low).clip(0, 1)
        ranges = np.where(ranges < low + tie, low, np.where(ranges > high - tie, high, ranges))
        return normal_masses(self.family, contrasts, *ranges) / NORMAL.between(low, high)

    def summary(self, rows: Members) -> Floats:
        # The mean of a normal variable cut to a range has the sign of its median.
        shares = NORMAL.tail(np.array([[0], [-self.z], [self.z]]))
        below = NORMAL.tail(self.low) + shares * NORMAL.between(self.low, self.high)
        scores = NORMAL.quantile(below, 1 - below)[0]
        mean, lower, upper = np.where(np.abs(scores) > _TIE, np.copysign(np.inf, scores), np.nan)
        return np.array([mean, np.full(len(mean), np.inf), lower, upper]).take(rows.clusters[:, 0], axis=1)
