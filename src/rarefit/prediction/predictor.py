"""The probability of each level of any outcome, with its Jacobian and its interval."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats, Indices
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.models.random.base import Effects
from rarefit.prediction.bounds import Bounds, margins
from rarefit.prediction.clusters import posterior
from rarefit.prediction.contrasts import Contrasts
from rarefit.prediction.rows import NewRows, is_fitted

_MOST_VALUES = 1 << 21  # In the largest array of one block of rows, which is then 16 MB.
_UPPER = np.array([False, True])  # Which of two levels lies above their cut.
_PEAK_POINTS = 33  # Across a cluster's interval for its effect, where an inner level's peak is looked for.


class Predictor:
    """Results end in axes of declared levels and rows. Of two levels, the higher alone can be ``shown``."""

    def __init__(self, estimate: Estimate, kind: str, confidence_level: float, shown: slice = slice(None)) -> None:
        model, self.contrasts = estimate.model, Contrasts(estimate)
        self.estimate, self.family, self.level, self.shown = estimate, model.family, confidence_level, shown
        self.bounds = Bounds(self.contrasts, confidence_level)
        # Complete separation leaves the random effects unknown, not 0.
        vanished = model.random.vanishes(estimate.theta) and not estimate.certain
        self.kind = kind if model.random and estimate.converged and not vanished else "typical"
        self.effects, self._n_points = Effects(), _PEAK_POINTS if self.contrasts.n_cuts > 1 else 2
        if kind == "population" and model.random and estimate.converged:  # At 0 too, for the slope in the variances.
            intervals = partial(profile_intervals, estimate, confidence_level=confidence_level)
            self._population: Effects | None = model.random.population(estimate.theta, intervals)
        else:
            self._population = None
        if self.kind == "population" and self._population:
            self.effects = self._population
        elif self.kind == "cluster" and not estimate.certain:
            self.effects = posterior(estimate, confidence_level)

    def probabilities(self, rows: NewRows) -> Floats:
        """0 or 1 where a limit forces that, and NaN where the fit leaves them open or its cuts cross."""
        found = self._in_blocks(self._probabilities, rows)
        found[:, self.contrasts.crossed(rows.x)] = np.nan
        return found

    def jacobian(self, rows: NewRows) -> Floats:
        """In theta, on the first axis, for finite random effects. In a cluster it is taken at the posterior mean."""
        effects = self._population or self.effects
        return self._in_blocks(lambda part: self._declared(self._linearized(part, effects)[2]), rows)

    def linearized(self, rows: NewRows) -> tuple[Floats, Floats]:
        """The probabilities at theta itself, whatever limit it stands for, and their `jacobian`."""
        _, found, jacobian = self._linearized(rows, self._population or self.effects)
        return self._declared(found[self.shown]), self._declared(jacobian)

    def limits(self, rows: NewRows, probabilities: Floats, chosen: Indices | slice = slice(None)) -> Floats:
        """The lower and the upper limits of the chosen rows."""
        rows, probabilities = rows.take(chosen), probabilities[:, chosen]
        if not (self.estimate.converged and len(rows.x)):
            return np.full((2, *probabilities.shape), np.nan)
        if (crossed := self.contrasts.crossed(rows.x)).any():
            limits = np.full((2, *probabilities.shape), np.nan)
            limits[..., ~crossed] = self.limits(rows, probabilities, np.flatnonzero(~crossed))
            return limits
        if self.kind == "cluster" and self.estimate.certain:
            return np.multiply.outer([0, 1], np.ones(probabilities.shape))
        if self.kind == "typical" and len(self.bounds.levels) == 2:  # Both levels get the one cut's interval.
            box = self.bounds.box(rows.x, rows.offset, np.ones((2, len(rows.x)), bool))
            ends = self._at(box.swapaxes(0, 1))
            ends[-1] = ends[-1, ::-1]  # The higher level gets less likely as the cut rises.
            return ends.swapaxes(0, 1)
        diverged = self.estimate.diverged
        limits = np.full((2, *probabilities.shape), np.nan) if diverged else self._in_blocks(self._wald_limits, rows)
        lost = np.isnan(limits[0] + limits[1]) | ~(probabilities > 0)
        if diverged and self.kind == "cluster":
            reached = self.effects.unbounded(rows.members)
            limits[0][:, reached], limits[1][:, reached], lost[:, reached] = 0, 1, False
        wanting, size = np.flatnonzero(lost.any(axis=0)), self._block_size
        for part in (wanting[start : start + size] for start in range(0, len(wanting), size)):
            limits[..., part] = np.where(lost[:, part], self._bounds(rows.take(part), lost[:, part]), limits[..., part])
        # A very skewed posterior can have its mean beyond a quantile.
        np.copyto(limits[0], probabilities, where=probabilities < limits[0])
        np.copyto(limits[1], probabilities, where=probabilities > limits[1])
        return limits.clip(0, 1, out=limits)

    @property
    def _block_size(self) -> int:
        return max(_MOST_VALUES // (self.contrasts.n_cuts * (len(self.estimate.theta) + self._n_points)), 1)

    def _in_blocks(self, function: Callable[[NewRows], Floats], rows: NewRows) -> Floats:
        if len(rows.x) <= (size := self._block_size):
            return function(rows)
        return np.concatenate([function(rows.take(slice(i, i + size))) for i in range(0, len(rows.x), size)], axis=-1)

    def _declared(self, kept: Floats, missing: float = 0.0) -> Floats:
        """From the levels computed to those shown, which also have any that the family leaves out."""
        if not self.bounds.gaps:
            return kept
        declared = np.full((*kept.shape[:-2], len(self.bounds.levels), kept.shape[-1]), missing)
        declared[..., self.family.kept_levels, :] = kept
        return declared

    def _at(self, cuts: Floats) -> Floats:
        """The probabilities without random effects. With one cut they are the link's tails, which is quicker."""
        if len(cuts) > 1:
            return self.family.probabilities(cuts)[self.shown]
        return self.family.link.tail(cuts, _UPPER[self.shown].reshape(-1, *[1] * (cuts.ndim - 1)))

    def _with_slopes(self, cuts: Floats) -> Floats:
        probabilities, slopes = self.family.probability_slopes(cuts)
        return np.concatenate([probabilities[:, None], slopes], axis=1)

    def _probabilities(self, rows: NewRows) -> Floats:
        if not (self.estimate.converged and len(rows.x)):
            return np.full((len(self.bounds.levels[self.shown]), len(rows.x)), np.nan)
        if not self.effects.infinite:
            cuts, forced = self.contrasts.cuts(rows.x, rows.offset, at_theta=self.kind != "typical")
            found = self.effects.mean(self._at, cuts, rows.members)
            return self._declared(found if forced is None else np.maximum(found, forced[self.shown]))
        values = self.contrasts.scaled(rows.x)
        if self.kind == "cluster" and np.isnan(values).any():  # Every maximizer gives a fitted row its own outcome.
            fitted = is_fitted(self.estimate.model, rows)
            values[:, fitted] = self.contrasts.scaled(rows.x[fitted], strict=False)
        return self._declared(self.effects.limiting(values, rows.members)[self.shown])

    @np.errstate(under="ignore")
    def _linearized(self, rows: NewRows, effects: Effects) -> tuple[Floats, Floats, Floats]:
        """The cuts, every kept level's probability, and the Jacobian of those shown."""
        m, layout, shown = self.contrasts.n_cuts, self.estimate.model.layout, self.shown
        cuts = self.contrasts.cuts(rows.x, rows.offset, at_theta=self.kind != "typical")[0]
        found, gradients = effects.slopes(self._with_slopes, self.contrasts.ordered(cuts, apart=True), rows.members)
        # Near 1 the derivative of a probability is lost to rounding, but that of the others is not.
        others = np.add(*_either_side(found[:, 1:], shown))
        slopes = np.where(found[shown, :1] > 0.5, -others, found[shown, 1:]).swapaxes(0, 1)
        jacobian = np.zeros((layout.size, *slopes.shape[1:]))
        jacobian[layout.kept_thresholds] = slopes[layout.kept_thresholds]
        common, nominal = np.split(rows.x.T[:, None], [len(self.contrasts.slopes)])
        np.multiply(common, -slopes[:m].sum(axis=0), out=jacobian[layout.columns])
        jacobian[layout.nominal] = (-nominal[:, None] * slopes[:m]).reshape(jacobian[layout.nominal].shape)
        for slope, gradient in zip(slopes[m:], gradients, strict=True):
            jacobian += slope * gradient[:, None]
        return cuts, found[:, 0], jacobian

    @np.errstate(all="ignore")
    def _wald_limits(self, rows: NewRows) -> Floats:
        """The delta method on the link's scale; NaN for a probability of 0 or 1.

        The link is applied to the complement of a level in the upper tail, so both end levels get their cut's interval.
        """
        link, levels = self.family.link, self.shown
        cuts, centre, jacobian = self._linearized(rows, self.effects)
        lower, higher = _either_side(centre, levels)
        upper = lower > higher

        def scale(chance: Floats, rest: Floats) -> tuple[Floats, Floats]:
            return link.quantile(np.where(upper, rest, chance), np.where(upper, chance, rest))

        cut, density = scale(centre[levels], lower + higher)
        jacobian /= density
        errors = margins(self.estimate.covariance, jacobian.reshape(-1, cut.size), self.level)
        reach = margin = errors.reshape(cut.shape)
        if (effects := self.effects.plausible(rows.members, self._n_points)) is not None:
            others = self.family.probabilities(cuts[:, None] - effects)
            own, rest = others[levels], np.add(*_either_side(others, levels))
            ends = np.array([scale(own.min(1), rest.max(1))[0], scale(own.max(1), rest.min(1))[0]])
            reach = np.sqrt(margin**2 + (ends - cut) ** 2)
        limits = link.tail(cut + np.multiply.outer([1, -1], 2.0 * upper - 1) * reach, upper)
        limits[:, ~np.isfinite(cut + margin)] = np.nan
        return self._declared(limits, np.nan)

    def _bounds(self, rows: NewRows, lost: NDArray[np.bool_]) -> Floats:
        wanted = np.zeros((len(self.bounds.levels), len(rows.x)), bool)
        wanted[self.shown] = lost
        low, high = self.bounds.box(rows.x, rows.offset, wanted)
        return self.effects.bounds(self.bounds.over, low, high, rows.members)[:, self.shown]


def _either_side(values: Floats, levels: slice) -> tuple[Floats, Floats]:
    """The sums over the levels below and above each of these."""
    lower, higher = np.zeros((2, *values.shape))
    for k in range(1, len(values)):
        lower[k], higher[-k - 1] = lower[k - 1] + values[k - 1], higher[-k] + values[-k]
    return lower[levels], higher[levels]
