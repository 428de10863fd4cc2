"""The probability of each ordinal level, of each kind, with its interval."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats, Indices
from rarefit.common.chi_square import critical_value
from rarefit.models.estimation import Estimate
from rarefit.models.links import LINKS
from rarefit.prediction.bounds import Bounds
from rarefit.prediction.clusters import Posteriors, mass_above
from rarefit.prediction.contrasts import Contrasts
from rarefit.prediction.limits import margins
from rarefit.prediction.mixing import averaged, averaged_along, with_slopes
from rarefit.prediction.rows import NewRows

_MOST_VALUES = 1 << 21  # In the largest array of one block of rows.
_SHARES = np.linspace(0, 1, 33)  # Where in a cluster's interval for b an inner level's peak is looked for.


class Typical:
    """At a random intercept of 0. Private methods work on a block of rows, with the kept levels on the first axis."""

    def __init__(self, estimate: Estimate, rows: NewRows, confidence_level: float) -> None:
        self.estimate, self.rows, self.level = estimate, rows, confidence_level
        self.contrasts = Contrasts(estimate)
        self.model, self.bounds = self.contrasts.model, Bounds(self.contrasts, confidence_level)
        self.probability = np.full(
            (len(rows.x), self.model.family.n_thresholds + 1), 0 if estimate.converged else np.nan, "d"
        )
        for part, block in self._blocks(np.arange(len(rows.x) if estimate.converged else 0)):
            self.probability[part[:, None], self.model.family.kept_levels] = self._probabilities(block).T

    def limits(self, chosen: Indices) -> Floats:
        """The lower and the upper limits of the chosen rows."""
        probability = self.probability[chosen]
        limits = np.full((2, *probability.shape), np.nan)
        if not self.estimate.converged:
            return limits
        for part, block in self._blocks(chosen if not self.estimate.diverged else chosen[:0]):
            limits[:, part[:, None], self.model.family.kept_levels] = self._wald_limits(block).swapaxes(1, 2)
        lost = np.isnan(limits).any(axis=0) | np.isnan(probability)
        wanting = np.flatnonzero(lost.any(axis=1))
        for part, block in self._blocks(chosen[wanting]):
            rows = wanting[part]
            limits[:, rows] = np.where(lost[rows], self._bounds(block, lost[rows].T).swapaxes(1, 2), limits[:, rows])
        # A very skewed posterior can have its mean beyond a quantile.
        low, high = limits.clip(0, 1)
        return np.array(
            [np.where(probability < low, probability, low), np.where(probability > high, probability, high)]
        )

    def _blocks(self, chosen: Indices) -> Iterator[tuple[Indices, NewRows]]:
        width = self.contrasts.n_cuts + 1
        size = max(_MOST_VALUES // (width * (width + len(self.estimate.theta) + len(_SHARES))), 1)
        for start in range(0, len(chosen), size):
            part = np.arange(start, min(start + size, len(chosen)))
            yield part, self.rows.take(chosen[part])

    def _probabilities(self, rows: NewRows) -> Floats:
        cuts, undecided = self.contrasts.cuts(rows.x, rows.offset)
        found = self._mean_chances(rows, cuts)
        return np.where(undecided, np.nan, found / found.sum(axis=0))

    def _mean_chances(self, rows: NewRows, cuts: Floats) -> Floats:
        return self.model.family.probabilities(cuts)

    def _wald_limits(self, rows: NewRows) -> Floats:
        found = with_slopes(self.model, self.contrasts.cuts(rows.x, rows.offset)[0])
        return self._on_link_scale(found[:, 0], self._gradients(rows, found[:, 1:]))

    def _bounds(self, rows: NewRows, wanted: NDArray[np.bool_]) -> Floats:
        return self.bounds.over(*self.bounds.box(rows.x, rows.offset, wanted))

    def _gradients(self, rows: NewRows, by_cut: Floats) -> Floats:
        """In theta, which runs along the last axis."""
        m = self.contrasts.n_cuts
        gradients = np.zeros((m + 1, len(rows.x), len(self.estimate.theta)))
        gradients[..., :m] = by_cut.swapaxes(1, 2)
        gradients[..., m : m + rows.x.shape[1]] = -by_cut.sum(axis=1)[..., None] * rows.x
        return gradients

    @np.errstate(all="ignore")
    def _on_link_scale(self, centre: Floats, gradients: Floats, others: Floats | None = None) -> Floats:
        """The delta method, widened by any other values along a last axis; NaN for a probability of 0 or 1.

        The link is applied to the complement of a level in the upper tail, so both end levels get their cut's interval.
        """
        link, (lower, higher) = self.model.family.link, _either_side(centre)
        upper = lower > higher

        def scale(chance: Floats, rest: Floats) -> Floats:
            return link.quantile(np.where(upper, rest, chance), np.where(upper, chance, rest))

        cut = scale(centre, lower + higher)
        # Near 1 the derivative of a probability is lost to rounding, but that of the others is not.
        gradients = np.where(centre[..., None] > 0.5, np.add(*_either_side(gradients)), gradients)
        gradients /= link.between(np.array(-np.inf), cut)[1][..., None]
        margin = margins(self.estimate, gradients.reshape(cut.size, -1), self.level).reshape(cut.shape)
        reach = np.array([margin, margin])
        if others is not None:
            rest = np.add(*_either_side(others))
            ends = np.array([scale(others.min(-1), rest.max(-1)), scale(others.max(-1), rest.min(-1))])
            reach = np.hypot(reach, ends - cut)
        ends = cut + np.multiply.outer([-1, 1], np.where(upper, -1, 1)) * reach
        limits = link.between(np.where(upper, ends, -np.inf), np.where(upper, np.inf, ends))[0]
        return np.where(np.isfinite(cut + margin), limits, np.nan)


def _either_side(values: Floats) -> tuple[Floats, Floats]:
    """The sums over the lower and over the higher levels."""
    lower, higher = np.zeros((2, *values.shape))
    for k in range(1, len(values)):
        lower[k], higher[-k - 1] = lower[k - 1] + values[k - 1], higher[-k] + values[-k]
    return lower, higher


class Population(Typical):
    """Averaged over clusters. A tau of NaN means complete separation, where b makes no difference."""

    def _probabilities(self, rows: NewRows) -> Floats:
        if not self.estimate.diverged:
            return super()._probabilities(rows)
        low, high = self.contrasts.latent_ranges(rows.x)
        return LINKS["probit"].between(low, high)[0]

    def _averaged(self, rows: NewRows, cuts: Floats) -> Floats:
        cone, tau = self.estimate.cone, np.nan_to_num(self.estimate.tau or 0.0)
        if cone is None or cone.only_thresholds(len(cuts)):
            return averaged_along(self.model, cuts, rows.x @ self.contrasts.slopes + rows.offset, tau)
        distinct, inverse = np.unique(cuts, axis=1, return_inverse=True)
        return averaged(self.model, distinct, tau)[..., inverse.ravel()]

    def _mean_chances(self, rows: NewRows, cuts: Floats) -> Floats:
        return self._averaged(rows, cuts)[:, 0]

    def _wald_limits(self, rows: NewRows) -> Floats:
        estimate, found = self.estimate, self._averaged(rows, self.contrasts.cuts(rows.x, rows.offset)[0])
        gradients = self._gradients(rows, found[:, 1:-1])
        gradients[..., -1] = found[:, -1] * estimate.model.layout.random[0].transform.slope(estimate.theta[-1])
        return self._on_link_scale(found[:, 0], gradients)

    def _bounds(self, rows: NewRows, wanted: NDArray[np.bool_]) -> Floats:
        box = self.bounds.box(rows.x, rows.offset, wanted)
        distinct, inverse = np.unique(box, axis=2, return_inverse=True)
        return self.bounds.averaged(*distinct)[..., inverse.ravel()]


class ByCluster(Typical):
    """Averaged over the posterior of each row's cluster, for a positive, finite tau."""

    def __init__(self, estimate: Estimate, rows: NewRows, confidence_level: float) -> None:
        self.posteriors = Posteriors(estimate, math.sqrt(critical_value(confidence_level)))
        super().__init__(estimate, rows, confidence_level)

    def _units(self, rows: NewRows) -> Indices:
        return np.asarray(self.posteriors.unit[rows.clusters])

    @np.errstate(under="ignore")
    def _mean_chances(self, rows: NewRows, cuts: Floats) -> Floats:
        result = np.empty((len(cuts) + 1, len(rows.x)))
        for part, b, weights in self.posteriors.blocks(self._units(rows)):
            result[:, part] = np.vecdot(self.model.family.probabilities(cuts[:, part, None] - b), weights)
        return result

    def _wald_limits(self, rows: NewRows) -> Floats:
        model, posteriors, units = self.model, self.posteriors, self._units(rows)
        cuts = self.contrasts.cuts(rows.x, rows.offset)[0]
        found = with_slopes(model, cuts - posteriors.mean[units])
        # The posterior mean of b moves with the estimates, and so cancels part of their error.
        gradients = self._gradients(rows, found[:, 1:])
        gradients -= found[:, 1:].sum(axis=1)[..., None] * posteriors.gradient[units]
        b = posteriors.low[units, None] + np.outer((posteriors.high - posteriors.low)[units], _SHARES)
        return self._on_link_scale(found[:, 0], gradients, model.family.probabilities(cuts[..., None] - b))

    def _bounds(self, rows: NewRows, wanted: NDArray[np.bool_]) -> Floats:
        (low, high), units, steps = (
            self.bounds.box(rows.x, rows.offset, wanted),
            self._units(rows),
            self.contrasts.steps,
        )
        low, high = (
            low - np.outer(steps, self.posteriors.high[units]),
            high - np.outer(steps, self.posteriors.low[units]),
        )
        return self.bounds.over(low, high)


class ByLimitingCluster(Typical):
    """In each row's cluster when tau is infinite or unidentified, so that the interval is 0 to 1."""

    def _probabilities(self, rows: NewRows) -> Floats:
        if not self.estimate.diverged:
            return super()._probabilities(rows)
        assert rows.clusters is not None
        start, end = mass_above(self.estimate, np.array(self.contrasts.latent_ranges(rows.x)), rows.clusters)
        return np.asarray(np.maximum(start - end, 0))

    def limits(self, chosen: Indices) -> Floats:
        return np.array([np.full_like(self.probability[chosen], limit) for limit in (0, 1)])


def predict_levels(estimate: Estimate, rows: NewRows, kind: str, confidence_level: float) -> Typical:
    in_cluster = ByCluster if math.isfinite(estimate.tau or 0) else ByLimitingCluster
    return {"typical": Typical, "population": Population, "cluster": in_cluster}[kind](estimate, rows, confidence_level)
