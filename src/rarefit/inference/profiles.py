"""Profile likelihoods and the intervals that they give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rarefit._display import PlainText
from rarefit._kernels.mixed import spread_of, tau_of
from rarefit._kernels.profile import Profiler
from rarefit._messages import warn
from rarefit._types import Floats, frozen
from rarefit.common.chi_square import critical_value
from rarefit.exceptions import ConvergenceWarning
from rarefit.models.estimate import Estimate


class Interval(NamedTuple):
    """The arrays ``low`` and ``high`` of confidence limits. Unpacks as ``(low, high)``."""

    low: Floats
    high: Floats


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Profile(PlainText):
    """The log-likelihood maximized over everything but one parameter.

    Attributes
    ----------
    name : str
    estimate, maximum : float
        The parameter's estimate and the log-likelihood there.
    values, loglik : ndarray
        Values of the parameter, covering its 99% interval where that is finite, and the profile at each.
    parabola : ndarray
        The quadratic that the Wald test assumes; NaN where there is none.
    """

    name: str
    estimate: float
    maximum: float
    values: Floats
    loglik: Floats
    parabola: Floats

    def __repr__(self) -> str:
        span = f"{len(self.values)} values from {self.values[0]:.4g} to {self.values[-1]:.4g}"
        return f"<Profile of {self.name}: maximum {self.maximum:.4f} at {self.estimate:.4g}; {span}>"


class Profiles:
    """Profiles of one estimate's linear functions of theta; a row of None is tau. For one thread."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, self.restart = estimate, estimate.restart()
        self.likelihood = estimate.model.likelihoods()[1]
        self.search = estimate.model.search(self.likelihood)
        self._modes: dict[float, Floats] = {}

    def _modes_within(self, drop: float) -> Floats:
        """The maxima inside the confidence region. A penalized fit looked only for the highest."""
        estimate = self.estimate
        if drop not in self._modes:
            modes = estimate.modes
            if estimate.model.penalty:
                search = estimate.model.search(self.likelihood)
                search.margin = drop
                search.run(estimate.theta)
                modes = np.concatenate([modes, search.local_maxima()]) if len(modes) > 1 else search.local_maxima()
            modes = modes[modes[:, -1] >= estimate.value - drop] if len(modes) > 1 else modes
            self._modes[drop] = modes if len(modes) else np.append(estimate.theta, estimate.value)[None]
        return self._modes[drop]

    def _profiler(self, row: Floats | None) -> tuple[Profiler, Floats, float]:
        """The kernel, its unit direction, and the row's length."""
        if row is None:
            axis = np.eye(len(self.estimate.theta))[-1].copy()
            return Profiler(self.search, axis, self.restart), axis, 1.0
        length = math.hypot(*row)
        direction = row / length
        return Profiler(self.search, direction, self.restart), direction, length

    def limits(self, row: Floats | None, drop: float, sides: tuple[int, ...] = (-1, 1)) -> list[float]:
        """The ends of the hull of the values whose profile is within ``drop`` of the maximum."""
        estimate = self.estimate
        if not estimate.converged:
            return [math.nan] * len(sides)
        profiler, direction, length = self._profiler(row)
        path = estimate.covariance.dot(direction)
        variance = float(path.dot(direction))
        # The tangent of the quadratic model, where there is one.
        path, scale = (path / variance, math.sqrt(variance)) if 1e-300 < variance < 1e4 else (direction, 0.5)
        modes = self._modes_within(drop)
        if len(modes) > 1:
            modes = modes[np.argsort(modes[:, :-1] @ direction)]
        limits = []
        for side in sides:
            mode = modes[0 if side < 0 else -1, :-1]
            heading = self._heading(row, mode)
            if heading in (side, 0):
                limits.append(side * math.inf)
            else:
                start = mode if heading is None else None
                limits.append(length * profiler.limit(start, path, scale, estimate.value, drop, side))
        if any(map(math.isnan, limits)):
            warn("A profile limit could not be found, so it is NaN.", ConvergenceWarning)
        return [tau_of(max(limit, 0), self.likelihood.knee) for limit in limits] if row is None else limits

    def _heading(self, row: Floats | None, mode: Floats) -> int | None:
        """The infinity at which the function lies at this mode: +1, -1, 0 for either, or None if it is finite."""
        cone, diverged = (
            self.estimate.cone,
            self.estimate.model.has_groups and tau_of(mode[-1], self.estimate.knee) == math.inf,
        )
        if row is None:
            return 0 if cone is not None and cone.complete else 1 if diverged else None
        if cone is not None and not cone.estimable(row[None])[0]:
            return cone.sign(row)
        return int(np.nan_to_num(np.sign(self.estimate.divergence(row[None], mode)[0]))) if diverged else None

    def trace(self, name: str, row: Floats | None, n_points: int = 41) -> Profile:
        estimate = self.estimate
        low, high = self.limits(row, critical_value(0.99) / 2)
        profiler, direction, length = self._profiler(row)
        if row is None:
            assert estimate.tau is not None
            centre, variance = estimate.tau, estimate.tau_se**2
        else:
            centre, variance = float(estimate.limits(row[None])[0]), float(estimate.covariance_of(row[None])[0, 0])
        anchors = [value for value in (low, centre, high) if math.isfinite(value)] or [0.0]
        reach = max(3 * (anchors[-1] - anchors[0]), 8 * length, abs(anchors[0]))
        values = np.linspace(
            low if math.isfinite(low) else anchors[0] - reach,
            high if math.isfinite(high) else anchors[-1] + reach,
            n_points,
        )
        points = values / length
        if row is None:
            points = np.array([spread_of(tau, self.likelihood.knee) for tau in values])
        split = int(np.searchsorted(points, direction @ estimate.theta))
        below = profiler.trace(points[:split][::-1].copy())[::-1]
        loglik = np.concatenate([below, profiler.trace(points[split:])]) + estimate.model.constant
        maximum = estimate.loglik
        parabola = maximum - (values - centre) ** 2 / (2 * variance) if variance > 0 else np.full(n_points, np.nan)
        return Profile(name, centre, maximum, frozen(values), frozen(loglik), frozen(parabola))


def profile_intervals(estimate: Estimate, rows: Sequence[Floats | None], confidence_level: float) -> Floats:
    """A low and a high limit for each row."""
    profiles, drop = Profiles(estimate), critical_value(confidence_level) / 2
    return np.array([profiles.limits(row, drop) for row in rows]).reshape(-1, 2)
