"""Limits for probabilities that have no Wald interval: their range over a box of contrasts."""

import math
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


class TooManyProfilesError(ValueError):
    """The intervals would take too long."""


def margins(covariance: Floats, gradients: Floats, level: float) -> Floats:
    """Half the width of the Wald interval for each column of ``gradients``."""
    variance = np.einsum("ij,ij->j", covariance @ gradients, gradients)
    return np.asarray(np.sqrt(critical_value(level) * np.maximum(variance, 0)))


class Bounds:
    """Results have the lower and upper limits on the first axis, and the declared levels on the second."""

    def __init__(self, contrasts: Contrasts, confidence_level: float) -> None:
        self.contrasts, self.level, self.family = contrasts, confidence_level, contrasts.estimate.model.family
        kept = self.family.kept_levels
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
            needed = (contrasts.raises | contrasts.lowers).T @ wanted[self.family.kept_levels]
            needed[list(self.gaps)] = True
            lost &= needed
        only_empty = fit.cone is not None and fit.cone.only_thresholds(contrasts.n_free)
        if only_empty and fit.model.design.n_rows > _FEW_ROWS and not np.isnan(fit.covariance).any():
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

    def over(self, low: Floats, high: Floats) -> Floats:
        """The range of each probability as the contrasts run between these limits."""
        family, limits = self.family, np.zeros((2, len(self.levels), *low.shape[1:]))
        limits[:, family.kept_levels] = family.probability_bounds(low, high), family.probability_bounds(high, low)
        for (c, levels), width in zip(self.gaps.items(), self._gap_widths, strict=True):
            window = np.array([low[c], high[c]])
            if math.isfinite(width):  # Slide the widest gap to where it holds the most.
                best = family.link.densest(width)
                start = np.maximum(np.minimum(best, high[c] - width), low[c])
                window = np.array([start, np.minimum(start + width, high[c])])
            limits[1, levels] = family.link.between(*window)
        return limits

    @cached_property
    def _gap_widths(self) -> list[float]:
        """No penalty applies. Nominal slopes let a gap open in one subgroup, so only its cut's limits bound it."""
        if self.contrasts.nominal.size:
            return [math.inf] * len(self.gaps)
        family, drop = self.family, critical_value(self.level) / 2
        return [family.widest_gap(gap.start, drop, lambda f: estimate(Model(f)).value) for gap in self.gaps.values()]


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
