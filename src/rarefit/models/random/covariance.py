"""The standard deviations and correlations that users name, as functions of a covariance's parameters."""

import math
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from rarefit._kernels.random.multilevel import LARGEST_SD, ZERO_VARIANCE
from rarefit._types import Floats
from rarefit.data.observations import RandomTerm
from rarefit.models.parameters import Parameter, RandomParameter, Restriction, Transform

_TAKES_PART = 0.03  # At the ceiling, an effect with a smaller share of the infinite axis may well be finite.
_ROUNDING = 1e-7  # Of a correlation on the boundary.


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
class Deviation(Parameter):
    """The standard deviation of the ``unit`` combination of a term's whitened effects, times a constant.

    ``entries @ theta`` is their covariance matrix.
    """

    entries: Floats = field(kw_only=True)
    unit: tuple[float, ...] = field(kw_only=True)

    def at(self, theta: Floats) -> float:
        variances, axes = np.linalg.eigh(self.entries @ theta)
        shares = np.square(self.unit @ axes)
        if shares @ (variances > LARGEST_SD**2 * (1 - 1e-6)) > _TAKES_PART**2:
            return math.inf
        return super().at(theta) if shares @ variances > ZERO_VARIANCE * (1 + variances[-1]) else 0.0

    def held_at(self, value: float) -> Restriction:
        """An effect that does not vary has no covariance with any other."""
        if value:
            return super().held_at(value)
        rows = np.linalg.qr(np.vstack([self.row, np.tensordot(self.unit, self.entries, 1)])[self._independent].T)[0].T
        return Restriction(np.ascontiguousarray(rows * np.sign(rows[0] @ self.row)), np.zeros(len(rows)))

    @property
    def _independent(self) -> list[int]:
        """The variance, and its covariances with all but the effect that is most like it."""
        return [0, *(j + 1 for j in range(len(self.unit)) if j != np.abs(self.unit).argmax())]


@dataclass(frozen=True, eq=False)
class Correlation(Parameter):
    """``row @ theta`` is a covariance, and ``variances @ theta`` are the two that it is divided by the roots of."""

    variances: Floats = field(kw_only=True)
    entries: Floats = field(kw_only=True)

    def at(self, theta: Floats) -> float:
        variances, zero = self.variances @ theta, ZERO_VARIANCE * (1 + np.trace(self.entries @ theta))
        if (variances <= zero * np.linalg.norm(self.variances, axis=1)).any():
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
    for k, (a, b) in enumerate((a, b) for a in range(size) for b in range(a + 1)):
        entries[a, b, k] = entries[b, a, k] = 1 if a == b else math.sqrt(0.5)
    return entries


def name_parameters(term: RandomTerm, basis: Floats, entries: Floats) -> tuple[list[RandomParameter], ...]:
    """A term's standard deviations and its correlations. Its effects are ``basis`` times the whitened ones."""
    group, rows = term.groups.name, np.einsum("ia,jb,abk->ijk", basis, basis, entries)
    deviations, correlations = [], []
    for j, name in enumerate(term.names):
        own = j == 0 and term.has_intercept
        label, unit = f"sd({group})" if own else f"sd({name} | {group})", basis[j] / math.hypot(*basis[j])
        aliases = ("tau", "sd(groups)") if own and term.depth == 0 else ()
        parameter = Deviation(rows[j, j], "", group, "sd", Root(), entries=entries, unit=tuple(unit))
        deviations.append(RandomParameter((label, *aliases), parameter))
    for i, j in combinations(range(len(term.names)), 2):
        variances = rows[[i, j], [i, j]]
        correlation = Correlation(rows[i, j], "", group, "cor", _FromMinusOne(), variances=variances, entries=entries)
        correlations.append(RandomParameter((f"cor({term.names[i]}, {term.names[j]} | {group})",), correlation))
    return deviations, correlations
