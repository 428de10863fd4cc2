"""Probabilities averaged over the population of a normal random intercept."""

import math
from collections.abc import Callable

import numpy as np

from rarefit._lazy import cached_property
from rarefit._types import Floats, Indices
from rarefit.models.families.base import Family
from rarefit.models.links import LINKS
from rarefit.models.random.base import BLOCK, FAR_CUT, Effects, OfCuts, Range

NORMAL = LINKS["probit"]
_PRECISE, _ROUGH = 28.0, 13.0  # Minus the log error: near rounding for estimates, and five digits for bounds.
_UNDERFLOW = 38.0  # The normal density is 0 beyond this.
_TABLE_STEP = 0.004  # As a share of the scale on which averages vary; cubics are then good to about 1e-9.
_LARGE_TAU, _N_TAUS = 32.0, 5  # An inner level's peak is looked for at this many taus, up to where it only falls.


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


class Population(Effects):
    """``gradient`` is tau's in theta, and ``interval`` finds tau's confidence limits."""

    def __init__(self, family: Family, tau: float, gradient: Floats, interval: Callable[[], Floats]) -> None:
        self.family, self.tau, self.gradient, self.interval = family, tau, gradient, interval

    def mean(self, function: OfCuts, cuts: Floats, clusters: Indices) -> Floats:
        def integral(some: Floats) -> Floats:
            b, weights = normal_rule(self.family, self.tau, self.family.contrasts.patterns @ some, _PRECISE)
            return _integrate(function, some, b, weights[:, None])[..., 0]

        return self._interpolated(integral, cuts).clip(0, 1)

    def slopes(self, function: OfCuts, cuts: Floats, clusters: Indices) -> tuple[Floats, list[Floats]]:
        def integral(some: Floats) -> Floats:
            b, weights = normal_rule(self.family, self.tau, self.family.contrasts.patterns @ some, _PRECISE)
            means = _integrate(function, some, b, np.column_stack([weights, -weights * b / (self.tau or 1)]))
            return np.concatenate([means[..., 0], means[:, 1:, :, 1].sum(axis=1, keepdims=True)], axis=1)

        return self._interpolated(integral, cuts), [self.gradient[:, None]]

    def limiting(self, contrasts: Floats, clusters: Indices) -> Floats:
        return normal_masses(self.family, contrasts, *latent_ranges(self.family, contrasts))

    @np.errstate(under="ignore")
    def _interpolated(self, function: OfCuts, cuts: Floats) -> Floats:
        """Many rows that differ only in their linear predictor share a table, by cubics."""
        step, first = _TABLE_STEP * math.hypot(self.family.strip, 2 * self.tau), cuts[:, cuts[0].argmin()]
        infinities = np.rint(cuts / FAR_CUT)
        if (alike := (infinities == infinities[:, :1]).all(axis=0)).all():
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
        parts = [self._interpolated(function, cuts[:, chosen]) for chosen in (alike, ~alike)]
        return np.concatenate(parts, axis=-1).take(np.argsort(~alike, kind="stable").argsort(), axis=-1)

    def bounds(self, over: Range, low: Floats, high: Floats, clusters: Indices) -> Floats:
        box, inverse = np.unique([low, high], axis=2, return_inverse=True)
        steps, found = self.family.contrasts.patterns.sum(axis=1), []
        for tau in self._taus:
            b, weights = normal_rule(self.family, tau, np.hstack(list(box)), _ROUGH)
            found.append(_integrate(lambda ends: over(*ends), box, np.outer(steps, b)[:, None], weights[:, None]))
        return np.array([np.min(found, axis=0)[0], np.max(found, axis=0)[1]])[..., inverse.ravel(), 0]

    @cached_property
    def _taus(self) -> list[float]:
        """An inner level's probability can peak within the interval, so its ends are not enough."""
        ends = np.where(np.isnan(limits := self.interval()[0]), [0, np.inf], limits)
        low, high = 1 + ends.clip(max=_LARGE_TAU)
        inner = np.geomspace(low, high, _N_TAUS)[1:-1] - 1
        return sorted({*inner.tolist(), *ends.tolist()})
