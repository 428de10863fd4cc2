"""Probabilities averaged over the population of normal random effects."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from rarefit._lazy import cached_property
from rarefit._types import Floats
from rarefit.models.families.base import Family
from rarefit.models.links import LINKS
from rarefit.models.parameters import Parameter
from rarefit.models.random.base import BLOCK, FAR_CUT, Effects, Intervals, Members, OfCuts, Range

NORMAL = LINKS["probit"]
_PRECISE, _ROUGH = 28.0, 13.0  # Minus the log error: near rounding for estimates, and five digits for bounds.
_UNDERFLOW = 38.0  # The normal density is 0 beyond this.
_TABLE_STEP = 0.004  # As a share of the scale on which averages vary; cubics are then good to about 1e-9.
_TABLE_ROWS = 64  # Fewer seldom repay a table.
_SAME_SPACING = 1e-8  # A few roundings of a cut that stands for infinity.
_LARGE_TAU, _N_TAUS = 32.0, 5  # An inner level's peak is looked for at this many taus, up to where it only falls.
_BAND, _N_VARIANCES = 0.4, 8  # Over this range of that scale's log square, a polynomial of this order is as good.
_LEAST_TAU = 1e-5  # The slope in the variance is a second difference, whose rounding and bias balance about here.


@np.errstate(under="ignore")
def normal_rule(family: Family, tau: float, contrasts: Floats, depth: float) -> tuple[Floats, Floats]:
    """Nodes b and weights: a trapezoid rule whose step widens beyond the contrasts, so a huge tau costs little."""
    if tau in (0, math.inf):
        return np.array([-1, 1]) * min(tau, FAR_CUT**2), np.full(2, 0.5)
    steps, tail = family.contrasts.patterns.sum(axis=1), math.sqrt(2 * depth)
    cliffs = np.abs(contrasts) / steps[:, None]
    farthest = cliffs.max(where=cliffs < FAR_CUT / 2, initial=steps.max())
    window = min(farthest / tau, _UNDERFLOW)
    # A tiny probability comes from the clusters far out towards its cliff.
    reach = min(tail + tau * farthest, math.hypot(tail, window), _UNDERFLOW)
    wide = 2 * math.pi / tail
    narrow = wide / math.hypot(1, tau * tail / (2 * family.strip))
    h = min(4 / depth, narrow / (2 * window))
    n = math.ceil(math.asinh(math.sinh(reach * h / wide) * wide / narrow) / h)
    t = (np.arange(-n, n) + 0.5) * h
    stretched = np.sinh(t) * narrow / wide
    z = np.arcsinh(stretched) * wide / h
    weights = np.exp(-z * z / 2) * np.cosh(t) / np.hypot(1, stretched)
    return tau * z, weights / weights.sum()


@np.errstate(under="ignore")
def _integrate(function: OfCuts, values: Floats, shifts: Floats, weights: Floats) -> Floats:
    """The weighted sums of ``function(values - shifts)`` over nodes, some rows at a time."""
    size = max(BLOCK // (len(weights) * values.shape[-2]), 1)
    parts = (values[..., start : start + size, None] for start in range(0, values.shape[-1], size))
    return np.concatenate([function(part - shifts) @ weights for part in parts], axis=-2)


def latent_ranges(family: Family, contrasts: Floats) -> Floats:
    """At infinite tau, the range of b / tau that gives each level, as far as the determined contrasts tell."""
    patterns, raises, lowers = family.contrasts
    cliffs = contrasts / patterns.sum(axis=1)[:, None]
    starts = [np.fmax.reduce(cliffs[chosen], initial=-np.inf) for chosen in lowers]
    return np.array([starts, [np.fmin.reduce(cliffs[chosen], initial=np.inf) for chosen in raises]])


def normal_masses(family: Family, contrasts: Floats, starts: Floats, ends: Floats) -> Floats:
    """The chance of each level's range; NaN if an undetermined contrast could narrow it."""
    undetermined = (family.contrasts.raises | family.contrasts.lowers) @ np.isnan(contrasts) & (starts < ends)
    return np.where(undetermined, np.nan, NORMAL.between(starts, ends))


@np.errstate(under="ignore")
def _tabulated(function: OfCuts, cuts: Floats, step: float) -> Floats:
    """Many rows that differ only in their linear predictor share a table, by cubics."""
    first = cuts[:, cuts[0].argmin()]
    t = (cuts[0] - first[0]) / step
    if t.max() > len(t) / 2 - 4:
        return function(cuts)
    cell = t.astype(np.intp)
    t -= cell
    table = function(first[:, None] + step * np.arange(-1, cell.max() + 3))
    result: Floats = np.diff(table, 3).take(cell, axis=-1)
    for order in (2, 1, 0):  # Newton's forward differences.
        result *= (t + 1 - order) / (order + 1)
        result += np.diff(table, order).take(cell, axis=-1)
    return result


def _interpolated(function: OfCuts, cuts: Floats, step: float) -> Floats:
    """With a table for each common spacing of the cuts, which infinite ones and nominal slopes change."""
    spacing = np.vstack([np.rint(cuts[0] / FAR_CUT), cuts[1:] - cuts[0]])
    if np.ptp(spacing, axis=1).max() < _SAME_SPACING:
        return _tabulated(function, cuts, step)
    order = np.lexsort(keys := np.rint(spacing / _SAME_SPACING))
    changes = np.diff(keys[:, order], prepend=np.inf, append=np.inf).any(axis=0)
    runs = [order[start:end] for start, end in pairwise(np.flatnonzero(changes).tolist()) if end - start >= _TABLE_ROWS]
    parts = [_tabulated(function, cuts[:, some], step) for some in runs]
    if len(rest := np.delete(np.arange(len(order)), np.concatenate([order[:0], *runs]))):
        runs, parts = [*runs, rest], [*parts, function(cuts[:, rest])]
    return np.concatenate(parts, axis=-1).take(np.concatenate(runs).argsort(), axis=-1)


@np.errstate(under="ignore")
def _by_variance(family: Family, at: Callable[[Floats, float], Floats], values: Floats, variances: Floats) -> Floats:
    """``at(values, tau)`` with each row's own tau. Many taus are interpolated between Chebyshev's points."""
    low, high = variances.min(), variances.max()
    if low == high:
        return at(values, math.sqrt(low))
    bands = np.floor(np.log1p(4 * variances / family.strip**2) / _BAND)
    if bands.min() == bands.max():
        if len(np.unique(variances)) > _N_VARIANCES:
            t = (2 * variances - low - high) / (high - low)
            nodes, total = np.cos(np.pi * (np.arange(_N_VARIANCES) + 0.5) / _N_VARIANCES), np.zeros(1)
            for node in nodes:
                weights = math.prod((t - other) / (node - other) for other in nodes if other != node)
                total = total + weights * at(values, math.sqrt(low + (node + 1) / 2 * (high - low)))
            return total
        bands = variances
    rows = [np.flatnonzero(bands == band) for band in np.unique(bands)]
    parts = [_by_variance(family, at, values.take(some, axis=-1), variances[some]) for some in rows]
    return np.concatenate(parts, axis=-1).take(np.concatenate(rows).argsort(), axis=-1)


def normal_mean(family: Family, function: OfCuts, cuts: Floats, variances: Floats, slopes: bool = False) -> Floats:
    """Of ``function`` of the cuts less a normal effect. With ``slopes``, as `Effects.slopes`, in the variance."""

    def at(values: Floats, tau: float) -> Floats:
        tau = max(tau, _LEAST_TAU * slopes)

        def integral(some: Floats) -> Floats:
            b, weights = normal_rule(family, tau, family.contrasts.patterns @ some, _PRECISE)
            if not slopes:
                return _integrate(function, some, b, weights[:, None])[..., 0]
            means = _integrate(function, some, b, np.column_stack([weights, -weights * b / (2 * tau**2)]))
            return np.concatenate([means[..., 0], means[:, 1:, :, 1].sum(axis=1, keepdims=True)], axis=1)

        return _interpolated(integral, values, _TABLE_STEP * math.hypot(family.strip, 2 * tau))

    return _by_variance(family, at, cuts, variances)


class Population(Effects):
    """The effects are ``basis`` times normal ones with this ``covariance``, whose gradient in theta is ``entries``.

    ``sds`` are the standard deviations of those, in lists that are independent of one another.
    """

    def __init__(
        self,
        family: Family,
        basis: Floats,
        covariance: Floats,
        entries: Floats,
        sds: Sequence[Sequence[Parameter]],
        intervals: Intervals,
    ) -> None:
        self.family, self.basis, self.covariance, self.entries = family, basis, covariance, entries
        self.sds, self.intervals, self.infinite = sds, intervals, bool(np.isinf(covariance).any())

    def _variances(self, rows: Members) -> Floats:
        z = rows.Z.dot(self.basis)
        return np.asarray(np.einsum("ij,ij->i", z.dot(self.covariance), z).clip(0))

    def mean(self, function: OfCuts, cuts: Floats, rows: Members) -> Floats:
        return normal_mean(self.family, function, cuts, self._variances(rows)).clip(0, 1)

    def slopes(self, function: OfCuts, cuts: Floats, rows: Members) -> tuple[Floats, list[Floats]]:
        z = rows.Z.dot(self.basis).T
        gradient = np.tensordot(self.entries, z[:, None] * z, ([0, 1], [0, 1]))
        return normal_mean(self.family, function, cuts, self._variances(rows), slopes=True), [gradient]

    def limiting(self, contrasts: Floats, rows: Members) -> Floats:
        return normal_masses(self.family, contrasts, *latent_ranges(self.family, contrasts))

    def bounds(self, over: Range, low: Floats, high: Floats, rows: Members) -> Floats:
        steps = self.family.contrasts.patterns.sum(axis=1)

        def at(values: Floats, tau: float) -> Floats:
            box, inverse = np.unique(values, axis=2, return_inverse=True)
            b, weights = normal_rule(self.family, tau, np.hstack(list(box)), _ROUGH)
            shifts = np.outer(steps, b)[:, None]
            return _integrate(lambda ends: over(*ends), box, shifts, weights[:, None])[..., inverse.ravel(), 0]

        found = [_by_variance(self.family, at, np.array([low, high]), taus**2) for taus in self._taus(rows)]
        return np.array([np.min(found, axis=0)[0], np.max(found, axis=0)[1]])

    @cached_property
    def _limits(self) -> Floats:
        limits = self.intervals([each for term in self.sds for each in term])
        return np.where(np.isnan(limits), [0, np.inf], limits).clip(max=FAR_CUT**3).T

    def _taus(self, rows: Members) -> Floats:
        """Across what the limits allow a row, at any correlation. An inner level's probability can peak inside."""
        ends, first = np.zeros((2, len(rows.Z))), 0
        parts = np.abs(rows.Z @ self.basis) * self._limits[:, None]
        for term in self.sds:
            (least, most), first = parts[..., first : first + len(term)], first + len(term)
            others = most @ (1 - np.eye(len(term)))
            ends = np.hypot(ends, [(least - others).max(axis=1).clip(0), most.sum(axis=1)])
        ends[ends > FAR_CUT] = np.inf
        low, high = 1 + ends.clip(max=_LARGE_TAU)
        return np.vstack([ends, np.geomspace(low, high, _N_TAUS)[1:-1] - 1])
