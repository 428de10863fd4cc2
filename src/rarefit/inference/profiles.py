"""Profile likelihoods and the intervals that they give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, zip_longest
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rarefit._display import PlainText
from rarefit._kernels.solve.profile import Profiler
from rarefit._messages import warn
from rarefit._types import Floats, frozen
from rarefit.common.chi_square import critical_value
from rarefit.common.report import Report, Reportable, Table, number
from rarefit.exceptions import ConvergenceWarning
from rarefit.inference.curved import CurvedProfile, curved_profile
from rarefit.models.estimation import Estimate
from rarefit.models.parameters import Curved, Parameter


class _Pair(NamedTuple):
    low: Floats
    high: Floats


class Interval(Reportable, _Pair):
    """The arrays ``low`` and ``high`` of confidence limits. Unpacks as ``(low, high)``, and prints with its names.

    Attributes
    ----------
    names, methods : tuple of str
        Of each interval. A method is "calibrated", "profile", "wald" or "bootstrap".
    confidence_level : float
    has_gap : ndarray of bool
        Where a calibrated interval spans the null value, but that lies in a gap of the profile and is rejected.

    Notes
    -----
    A calibrated interval excludes 0 exactly when its p-value rejects, unless ``has_gap`` is true. A penalty keeps its
    limits finite. Along a separation a bootstrap limit is usually infinite, even with a penalty; each takes about five
    tests, so name only the parameters that you need.

    A correlation's profile interval is -1 to 1 whenever that of either standard deviation reaches 0, and its limits are
    not resolved beyond ±0.9999. Its Wald interval is on Fisher's scale, and it has no bootstrap interval.
    """

    names: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    confidence_level: float = math.nan
    has_gap: NDArray[np.bool] = np.zeros(0, bool)

    def described(
        self, names: Sequence[str], level: float, methods: Sequence[str], has_gap: NDArray[np.bool] | None = None
    ) -> Self:
        self.names, self.methods, self.confidence_level = tuple(names), tuple(methods), level
        self.has_gap = np.zeros(len(names), bool) if has_gap is None else has_gap
        return self

    def report(self) -> Report:
        low, high = (map(number, np.atleast_1d(limits)) for limits in self)
        rows = list(zip_longest(self.names, low, high, self.methods, fillvalue=""))
        notes = [
            f"{name} has a gap, in which the null value is rejected." for name in compress(self.names, self.has_gap)
        ]
        title = f"{100 * self.confidence_level:g}% confidence intervals" if self.names else "Confidence intervals"
        return Report(title, (), [Table(("", "Low", "High", "Method"), rows)], notes)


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
    """Profiles of one estimate's parameters. For one thread."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, self.restart, self.search = estimate, estimate.restart(), estimate.model.search()

    def _profiler(self, parameter: Parameter) -> tuple[Profiler, Floats, float]:
        """The kernel, its unit direction, and the length of the parameter's row."""
        length = math.hypot(*parameter.row)
        direction = parameter.row / length
        return Profiler(self.search, direction, self.restart), direction, length

    def limits(self, parameter: Parameter, drop: float, sides: tuple[int, ...] = (-1, 1)) -> list[float]:
        """The ends of the hull of the values whose profile is within ``drop`` of the maximum."""
        if not self.estimate.converged:
            return [math.nan] * len(sides)
        if not isinstance(parameter, Curved):
            limits = self._straight_limits(parameter, drop, sides)
        elif self.estimate.certain and parameter.bounded:
            limits = [parameter.ends[side > 0] for side in sides]
        else:
            profile = curved_profile(self.estimate, parameter)
            limits = [profile.limit(drop, side) for side in sides]
        if any(map(math.isnan, limits)):
            warn("A profile limit could not be found, so it is NaN.", ConvergenceWarning)
        return limits

    def _straight_limits(self, parameter: Parameter, drop: float, sides: tuple[int, ...]) -> list[float]:
        estimate = self.estimate
        profiler, direction, length = self._profiler(parameter)
        path = estimate.covariance.dot(direction)
        variance = float(path.dot(direction))
        # The tangent of the quadratic model, where there is one.
        path, scale = (path / variance, math.sqrt(variance)) if 1e-300 < variance < 1e4 else (direction, 0.5)
        modes = estimate.modes_within(drop)
        if len(modes) > 1:
            modes = modes[np.argsort(modes[:, :-1] @ direction)]
        limits = []
        for side in sides:
            mode = modes[0 if side < 0 else -1, :-1]
            heading = self._heading(parameter, mode)
            if heading in (side, 0):
                limits.append(side * math.inf)
            else:
                start = mode if heading is None else None
                limits.append(length * profiler.limit(start, path, scale, estimate.value, drop, side))
        return [parameter.transform.to_user(limit) for limit in limits]

    def _heading(self, parameter: Parameter, mode: Floats) -> int | None:
        """The infinity at which the parameter lies at this mode: +1, -1, 0 for either, or None if it is finite."""
        estimate, row = self.estimate, parameter.row
        diverged = estimate.model.random.diverges(mode)
        if parameter.bounded:
            return 0 if estimate.certain else 1 if diverged else None
        if estimate.cone is not None and not estimate.cone.estimable(row[None])[0]:
            return estimate.cone.sign(row)
        limit = estimate.divergence(row[None], mode)[0] if diverged else 0
        return None if math.isfinite(limit) else int(np.nan_to_num(np.sign(limit)))

    def trace(self, parameter: Parameter, n_points: int = 41) -> Profile:
        estimate = self.estimate
        low, high = self.limits(parameter, critical_value(0.99) / 2)
        length = parameter.stride(0) if isinstance(parameter, Curved) else math.hypot(*parameter.row)
        centre, variance = estimate.value_of(parameter), estimate.se_of(parameter) ** 2
        anchors = [value for value in (low, centre, high) if math.isfinite(value)] or [0.0]
        reach = max(3 * (anchors[-1] - anchors[0]), 8 * length, abs(anchors[0]))
        values = np.linspace(
            low if math.isfinite(low) else anchors[0] - reach,
            high if math.isfinite(high) else anchors[-1] + reach,
            n_points,
        )
        profiler: Profiler | CurvedProfile
        if isinstance(parameter, Curved):
            profiler, points, middle = curved_profile(estimate, parameter), values, parameter.at(estimate.theta)
        else:
            profiler, direction, _ = self._profiler(parameter)
            points = np.array([parameter.transform.from_user(value) for value in values]) / length
            middle = float(direction @ estimate.theta)
        split = int(np.searchsorted(points, middle))
        below = profiler.trace(points[:split][::-1].copy())[::-1]
        loglik = np.concatenate([below, profiler.trace(points[split:])]) + estimate.model.constant
        maximum = estimate.loglik
        parabola = maximum - (values - centre) ** 2 / (2 * variance) if variance > 0 else np.full(n_points, np.nan)
        return Profile(parameter.name, centre, maximum, frozen(values), frozen(loglik), frozen(parabola))


def profile_intervals(estimate: Estimate, parameters: Sequence[Parameter], confidence_level: float) -> Floats:
    """A low and a high limit for each parameter."""
    if not parameters:
        return np.empty((0, 2))
    profiles, drop = Profiles(estimate), critical_value(confidence_level) / 2
    return np.array([profiles.limits(each, drop) for each in parameters])
