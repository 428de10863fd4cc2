"""Limits for ordinal probabilities that have no Wald interval: their range over a box of contrasts."""

import math
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.random.intercept import LARGEST_TAU
from rarefit._lazy import cached_property
from rarefit._types import Floats
from rarefit.common.chi_square import critical_value
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimation import estimate
from rarefit.models.model import Model
from rarefit.prediction.contrasts import Contrasts
from rarefit.prediction.limits import margins, profile_limits
from rarefit.prediction.mixing import BLOCK, normal_rule

_FEW_ROWS = 250  # Past this many stored rows, an empty level's profile is shared among the rows predicted.
_WIDEST_GAP = 100.0
_LARGE_TAU = 32.0


class Bounds:
    """Results have the lower and upper limits on the first axis, and the declared levels on the second."""

    def __init__(self, contrasts: Contrasts, confidence_level: float) -> None:
        self.contrasts, self.level = contrasts, confidence_level
        kept = contrasts.model.family.kept_levels
        # The levels that a cumulative model leaves out, by the cut that stands for their thresholds.
        self.gaps = {c: slice(low + 1, high) for c, (low, high) in enumerate(pairwise(kept)) if high > low + 1}

    def box(self, x: Floats, offset: Floats, wanted: NDArray[np.bool_]) -> Floats:
        """Limits of the contrasts behind the wanted levels: Wald's where they exist, and otherwise the profile's."""
        contrasts, fit = self.contrasts, self.contrasts.estimate
        needed = (contrasts.raises | contrasts.lowers).T @ wanted[contrasts.model.family.kept_levels]
        needed[list(self.gaps)] = True
        widths = [margins(fit, contrasts.rows(c, x), self.level) for c in range(len(needed))]
        box = contrasts.values(x, np.zeros(len(x))) + np.multiply.outer([-1, 1], widths)
        lost = ~np.isfinite(box).all(axis=0)
        box[:, lost] = 0
        lost &= needed
        if fit.cone is not None and self._shares_profiles:
            slopes = np.hstack([np.zeros((len(x), contrasts.n_cuts)), x])
            eta = x @ contrasts.slopes + np.outer([1, -1], margins(fit, slopes, self.level))
            for c in np.flatnonzero(lost.any(axis=1)).tolist():
                at_mean = profile_limits(fit, contrasts.rows(c, np.zeros_like(x[:1])), self.level)
                box[:, c] = at_mean - contrasts.steps[c] * eta
        elif lost.any():
            rows = np.vstack([contrasts.rows(c, x[chosen]) for c, chosen in enumerate(lost)])
            box[:, lost] = profile_limits(fit, rows, self.level)
        return np.asarray(box - np.outer(contrasts.steps, offset))

    @property
    def _shares_profiles(self) -> bool:
        fit = self.contrasts.estimate
        only_empty = fit.cone is not None and fit.cone.only_thresholds(self.contrasts.n_cuts)
        return only_empty and fit.model.design.n_rows > _FEW_ROWS and not np.isnan(fit.covariance).any()

    def over(self, low: Floats, high: Floats) -> Floats:
        """The range of each probability as the contrasts run between these limits."""
        contrasts, model = self.contrasts, self.contrasts.model
        limits = np.zeros((2, model.family.n_thresholds + 1, *low.shape[1:]))
        limits[:, model.family.kept_levels] = contrasts.chances(low, high), contrasts.chances(high, low)
        for (c, levels), width in zip(self.gaps.items(), self._gap_widths, strict=True):
            window = np.array([low[c], high[c]])
            if math.isfinite(width):  # Slide the widest gap to where it holds the most.
                best = math.log(width / math.expm1(width)) if model.family.link.name == "cloglog" else -width / 2
                start = np.maximum(np.minimum(best, high[c] - width), low[c])
                window = np.array([start, np.minimum(start + width, high[c])])
            limits[1, levels] = model.family.link.between(*window)[0]
        return limits

    @np.errstate(under="ignore")
    def averaged(self, low: Floats, high: Floats) -> Floats:
        """The range averaged over clusters, as tau also runs through its profile interval."""
        model, steps = self.contrasts.model, self.contrasts.steps
        found = np.empty((len(self._taus), 2, model.family.n_thresholds + 1, low.shape[1]))
        for limits, tau in zip(found, self._taus, strict=True):
            z, weights = normal_rule(model, min(tau, _LARGE_TAU), coarse=True)
            shift, size = np.outer(steps, tau * z)[:, None], max(BLOCK // (len(z) * len(steps)), 1)
            for start in range(0, low.shape[1], size):
                part = slice(start, start + size)
                limits[..., part] = self.over(low[:, part, None] - shift, high[:, part, None] - shift) @ weights
        return np.array([found[:, 0].min(axis=0), found[:, 1].max(axis=0)])

    @cached_property
    def _taus(self) -> list[float]:
        """An inner level's probability can peak within the interval, so its ends are not enough."""
        limits = profile_intervals(self.contrasts.estimate, self.contrasts.estimate.model.layout.random, self.level)[0]
        low, high = np.where(np.isnan(limits), [0, LARGEST_TAU], limits.clip(0, LARGEST_TAU)).tolist()
        taus = np.geomspace(1 + min(low, _LARGE_TAU), 1 + min(high, _LARGE_TAU), 5) - 1
        return sorted({*taus[1:-1].tolist(), low, high})

    @cached_property
    def _gap_widths(self) -> list[float]:
        return [widest_gap(self.contrasts.model, levels.start, self.level) for levels in self.gaps.values()]


def widest_gap(model: Model, empty_level: int, confidence_level: float) -> float:
    """The upper profile limit of the distance between two cumulative thresholds that coincide.

    Parting them is the same as lowering the offset of every observation above them. No penalty applies.
    """
    from scipy.optimize import brentq

    data, drop = model.data, critical_value(confidence_level) / 2

    @cache
    def loglik(width: float) -> float:
        offset = (0 if data.offset is None else data.offset) - width * (data.y > empty_level)
        return estimate(Model(model.family.with_data(replace(data, offset=offset)))).value

    inside, outside = 0.0, 8 * drop / model.family.n_trials
    while not loglik(outside) < loglik(0.0) - drop:
        inside, outside = outside, 3 * outside
        if inside > _WIDEST_GAP:
            return math.inf
    return float(brentq(lambda width: loglik(width) - loglik(0.0) + drop, inside, outside, rtol=1e-7))
