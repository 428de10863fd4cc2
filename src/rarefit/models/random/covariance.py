"""The standard deviations and correlations that users name, as functions of a covariance's parameters."""

import math
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.random.multilevel import LARGEST_SD, ZERO_VARIANCE
from rarefit._types import Floats
from rarefit.data.observations import RandomTerm
from rarefit.models.parameters import Curved, Parameter, RandomParameter, Restriction, Transform

TAKES_PART = 0.03  # At the ceiling, an effect with a smaller share of the infinite axis may well be finite.
_ROUNDING = 1e-7  # Of a correlation on the boundary.
_SHORT_OF_ONE = 1e-4  # At 1 itself, a tangent plane leaves the standard deviations no way to change their ratio.
_LEAST_ROOM = 1e-9  # Nearer to 1, rounding error would set the plane.
_NEARLY_INFINITE = 0.7 * LARGEST_SD  # Leaves room under the ceiling for a correlated effect.


def at_ceiling(variances: Floats) -> NDArray[np.bool]:
    """Which stand for infinity. A larger one is finite: only a penalized search goes beyond."""
    return np.abs(variances / LARGEST_SD**2 - 1) < 1e-6


class Root(Transform):
    lowest = 0.0

    def to_user(self, t: float) -> float:
        return math.sqrt(max(t, 0.0))

    def from_user(self, value: float) -> float:
        return value * value

    def slope(self, t: float) -> float:
        return 0.5 / math.sqrt(t) if t > 0 else math.nan


class _FromMinusOne(Transform):
    lowest = -1.0


@dataclass(frozen=True, eq=False)
class Deviation(Curved):
    """The standard deviation of the ``unit`` combination of a term's whitened effects, times a constant.

    ``entries @ theta`` is their covariance matrix.
    """

    entries: Floats = field(kw_only=True)
    unit: tuple[float, ...] = field(kw_only=True)

    def at(self, theta: Floats) -> float:
        variances, axes = np.linalg.eigh(self.entries @ theta)
        shares = np.square(self.unit @ axes)
        if shares @ at_ceiling(variances) > TAKES_PART**2:
            return math.inf
        return super().at(theta) if shares @ variances > ZERO_VARIANCE * (1 + variances[-1]) else 0.0

    def held_at(self, value: float) -> Restriction:
        """An effect that does not vary has no covariance with any other."""
        if value:
            return super().held_at(value)
        return _constant(np.array(self.unit), self.entries)

    @property
    def _size(self) -> float:
        """Its value if the whitened effects have standard deviations of 1."""
        return math.sqrt(math.hypot(*self.row))

    @property
    def edges(self) -> tuple[float, float]:
        return 0.0, _NEARLY_INFINITE * self._size

    def stride(self, value: float) -> float:
        return (self._size + value) / 2

    def tangent(self, anchor: Floats, value: float) -> Restriction:
        return self.held_at(value)


def _constant(unit: Floats, entries: Floats) -> Restriction:
    """On a combination's variance, and its covariances with all but the whitened effect that is most like it."""
    covariances = np.tensordot(unit, entries, 1)
    variance = unit @ covariances
    rows = np.linalg.qr(np.vstack([variance, np.delete(covariances, np.abs(unit).argmax(), 0)]).T)[0].T
    return Restriction(np.ascontiguousarray(rows * np.sign(rows[0] @ variance)), np.zeros(len(rows)))


@dataclass(frozen=True, eq=False)
class Correlation(Curved):
    """``row @ theta`` is a covariance, and ``variances @ theta`` are the two that it is divided by the roots of."""

    variances: Floats = field(kw_only=True)
    entries: Floats = field(kw_only=True)
    units: tuple[tuple[float, ...], ...] = field(kw_only=True)

    @property
    def ends(self) -> tuple[float, float]:
        return -1.0, 1.0

    @property
    def _room(self) -> float:
        """1 less its square for independent whitened effects. A distant origin crowds every fit that near 1 or -1."""
        return max(1 - float(np.dot(self.units[0], self.units[1])) ** 2, _LEAST_ROOM)

    @property
    def edges(self) -> tuple[float, float]:
        low, high = (self._room if side * np.dot(self.units[0], self.units[1]) > 0 else 1 for side in (-1, 1))
        return _SHORT_OF_ONE * low - 1, 1 - _SHORT_OF_ONE * high

    def stride(self, value: float) -> float:
        return 0.4 * max(self._room, 1 - value**2)

    def held_at(self, value: float) -> Restriction:
        if value:
            raise ValueError(f"{self.name} can be tested only against 0. For its interval, use method='profile'.")
        return super().held_at(0)

    def anchor(self, theta: Floats) -> Floats:
        """The logarithm of the ratio of the standard deviations, in units that do not shrink with the origin."""
        least = ZERO_VARIANCE * np.hypot.reduce(self.variances, axis=1)
        return np.asarray(np.diff(np.log(np.maximum(self.variances @ theta, least))) / 2 / math.sqrt(self._room))

    def tangent(self, anchor: Floats, value: float) -> Restriction:
        ratio = math.exp(anchor[0] * math.sqrt(self._room))
        return Parameter(self.row - value / 2 * (ratio * self.variances[0] + self.variances[1] / ratio)).held_at(0)

    def undefined(self) -> list[Restriction]:
        return [_constant(np.array(unit), self.entries) for unit in self.units]

    def at(self, theta: Floats) -> float:
        variances, zero = self.variances @ theta, ZERO_VARIANCE * (1 + np.trace(self.entries @ theta))
        if (variances <= zero * np.hypot.reduce(self.variances, axis=1)).any():
            return math.nan
        value = float(self.row @ theta) / math.sqrt(variances[0]) / math.sqrt(variances[1])
        singular = np.linalg.eigvalsh(self.entries @ theta)[-2] <= zero
        return math.copysign(1, value) if singular or abs(value) > 1 - _ROUNDING**2 else value

    def gradient(self, theta: Floats) -> Floats:
        variances = self.variances @ theta
        if not abs(value := self.at(theta)) < 1:
            return np.full(len(theta), np.nan)
        return np.asarray(self.row / np.sqrt(variances).prod() - value / 2 * (1 / variances) @ self.variances)


def entries_of(size: int) -> Floats:
    """The array that turns a block's parameters into its matrix."""
    entries = np.zeros((size, size, size * (size + 1) // 2))
    for k, (a, b) in enumerate(zip(*np.tril_indices(size), strict=True)):
        entries[a, b, k] = entries[b, a, k] = 1 if a == b else math.sqrt(0.5)
    return entries


def name_parameters(term: RandomTerm, basis: Floats, entries: Floats) -> tuple[list[RandomParameter], ...]:
    """A term's standard deviations and its correlations. Its effects are ``basis`` times the whitened ones."""
    group, rows = term.groups.name, np.einsum("ia,jb,abk->ijk", basis, basis, entries)
    units = [tuple(row / math.hypot(*row)) for row in basis]
    deviations, correlations = [], []
    for j, name in enumerate(term.names):
        own = j == 0 and term.has_intercept
        label = f"sd({group})" if own else f"sd({name} | {group})"
        aliases = ("tau", "sd(groups)") if own and term.depth == 0 else ()
        parameter = Deviation(rows[j, j], "", group, "sd", Root(), entries=entries, unit=units[j])
        deviations.append(RandomParameter((label, *aliases), parameter))
    for i, j in combinations(range(len(term.names)), 2):
        correlation = Correlation(
            rows[i, j],
            "",
            group,
            "cor",
            _FromMinusOne(),
            variances=rows[[i, j], [i, j]],
            entries=entries,
            units=(units[i], units[j]),
        )
        correlations.append(RandomParameter((f"cor({term.names[i]}, {term.names[j]} | {group})",), correlation))
    return deviations, correlations
