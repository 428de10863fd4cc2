"""Limits for probabilities that have no Wald interval: their range over a box of contrasts."""

import math
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rarefit._lazy import cached_property
from rarefit._types import Floats
from rarefit.common.chi_square import critical_value
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Parameter
from rarefit.prediction.contrasts import Contrasts

MOST_PROFILE_WORK = 5_000_000  # Profiles times stored rows.
_ROWS_PER_PROFILE = 250  # What a profile of tiny data costs, in rows.
_FEW_ROWS = 250  # Past this many stored rows, an empty level's profile is shared among the rows predicted.
_WIDEST_GAP = 100.0  # Between thresholds; a wider one holds all the probability, to rounding.


class TooManyProfilesError(ValueError):
    """The intervals would take too long."""


def margins(covariance: Floats, gradients: Floats, level: float) -> Floats:
    """Half the width of the Wald interval for each column of ``gradients``."""
    variance = np.einsum("ij,ij->j", covariance @ gradients, gradients)
    return np.asarray(np.sqrt(critical_value(level) * np.maximum(variance, 0)))


class Bounds:
    """Results have the lower and upper limits on the first axis, and the declared levels on the second."""

    def __init__(self, contrasts: Contrasts, confidence_level: float) -> None:
        self.contrasts, self.level = contrasts, confidence_level
        kept = contrasts.estimate.model.family.kept_levels
        self.levels = range(kept[-1] + 1)
        # The levels that a cumulative model leaves out, by the cut that stands for their thresholds.
        self.gaps = {c: slice(low + 1, high) for c, (low, high) in enumerate(pairwise(kept)) if high > low + 1}

    def box(self, x: Floats, offset: Floats, wanted: NDArray[np.bool_]) -> Floats:
        """Limits of the contrasts behind the wanted levels: Wald's where they exist, and otherwise the profile's."""
        contrasts, fit = self.contrasts, self.contrasts.estimate
        layout = fit.model.layout
        covariance = fit.covariance[layout.coefficients, layout.coefficients]
        # A contrast without a threshold needs no copy of the predictors.
        rows = (contrasts.rows(c, x) if contrasts.n_free else x for c in range(len(contrasts.steps)))
        widths = [margins(covariance, each.T, self.level) for each in rows]
        box = np.multiply.outer([-1.0, 1.0], widths)
        box += contrasts.values(x)
        lost = ~np.isfinite(box[0])
        if lost.any():
            box[:, lost] = 0
            needed = (contrasts.raises | contrasts.lowers).T @ wanted[fit.model.family.kept_levels]
            needed[list(self.gaps)] = True
            lost &= needed
        if fit.cone is not None and self._shares_profiles:
            errors = margins(covariance[layout.columns, layout.columns], x.T, self.level)
            eta = x @ contrasts.slopes + np.outer([1, -1], errors)
            for c in np.flatnonzero(lost.any(axis=1)).tolist():
                at_mean = profile_limits(fit, contrasts.rows(c, np.zeros_like(x[:1])), self.level)
                box[:, c] = at_mean - contrasts.steps[c] * eta
        elif lost.any():
            profiled = np.vstack([contrasts.rows(c, x[chosen]) for c, chosen in enumerate(lost)])
            box[:, lost] = profile_limits(fit, profiled, self.level)
        box -= contrasts.steps[:, None] * offset
        return np.asarray(box)

    @property
    def _shares_profiles(self) -> bool:
        fit = self.contrasts.estimate
        only_empty = fit.cone is not None and fit.cone.only_thresholds(self.contrasts.n_free)
        return only_empty and fit.model.design.n_rows > _FEW_ROWS and not np.isnan(fit.covariance).any()

    def over(self, low: Floats, high: Floats) -> Floats:
        """The range of each probability as the contrasts run between these limits."""
        family = self.contrasts.estimate.model.family
        limits = np.zeros((2, len(self.levels), *low.shape[1:]))
        limits[0, family.kept_levels], limits[1, family.kept_levels] = self._at(low, high), self._at(high, low)
        for (c, levels), width in zip(self.gaps.items(), self._gap_widths, strict=True):
            window = np.array([low[c], high[c]])
            if math.isfinite(width):  # Slide the widest gap to where it holds the most.
                best = family.link.densest(width)
                start = np.maximum(np.minimum(best, high[c] - width), low[c])
                window = np.array([start, np.minimum(start + width, high[c])])
            limits[1, levels] = family.link.between(*window)
        return limits

    @np.errstate(under="ignore")
    def _at(self, raising: Floats, lowering: Floats) -> Floats:
        """Each level's probability, with one set of contrasts where they raise it and another where they lower it."""
        contrasts, family = self.contrasts, self.contrasts.estimate.model.family
        if len(contrasts.steps) < math.comb(len(family.kept_levels), 2) or family.link.name != "logit":
            return family.probabilities(raising, lowering)
        # The contrasts are the log odds of each pair of levels.
        higher, lower = np.exp(np.minimum(-raising, 700)), np.exp(np.minimum(lowering, 700))
        odds_against = np.tensordot(contrasts.raises, higher, 1) + np.tensordot(contrasts.lowers, lower, 1)
        return np.where(odds_against < 1e300, 1 / (1 + odds_against), 0)

    @cached_property
    def _gap_widths(self) -> list[float]:
        return [widest_gap(self.contrasts.estimate.model, levels.start, self.level) for levels in self.gaps.values()]


def profile_limits(estimate: Estimate, x: Floats, confidence_level: float) -> Floats:
    """Two rows: the low and the high limits of each linear predictor."""
    distinct, inverse = np.unique(x, axis=0, return_inverse=True)
    most = max(MOST_PROFILE_WORK // (estimate.model.design.n_rows + _ROWS_PER_PROFILE), 100)
    if len(distinct) > most:
        penalty = estimate.model.applicable_penalty
        raise TooManyProfilesError(
            f"{len(distinct):,} distinct predictions have an infinite estimate and need a profile interval each, and "
            f"with these data at most {most:,} are computed at once. Predict fewer rows"
            + (f", or refit with penalty={penalty!r}." if penalty else ".")
        )
    rows = np.zeros((len(distinct), len(estimate.theta)))
    rows[:, : x.shape[1]] = distinct
    limits, moving = np.zeros((len(rows), 2)), rows.any(axis=1)
    limits[moving] = profile_intervals(estimate, [Parameter(row) for row in rows[moving]], confidence_level)
    return limits[inverse.ravel()].T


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
