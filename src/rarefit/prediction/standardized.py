"""A comparison of two standardized risks, as a function of theta.

With their log odds at m - t and m + t, each value of a comparison is a curve t = T(m), with straight asymptotes. Both m
and t are nearly linear in theta, even where a risk is next to 0 or 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._lazy import cached_property
from rarefit._types import Floats
from rarefit.inference.curved import Implicit
from rarefit.models.estimation import Estimate
from rarefit.models.random.base import LOGISTIC_PRECISION
from rarefit.prediction.predictor import Predictor
from rarefit.prediction.settings import Arms

_TINY = 1e-140  # Stands for a chance of 0; the product of two is still a float.
_FAR_RATIO, _FAR_DIFFERENCE = 20.0, 1 - 1e-7  # The first is a logarithm. They stand for the ends of the ranges.
_MODERATE = 3.0  # The most by which a start moves any log odds from the fit without predictors.
_FEW_EVENTS = 20  # With fewer on one side of an ordinal split, its own threshold is sparse.
_MANY_EVENTS = 100  # With more at the lesser risk, the likelihood is too sharp to have rival maxima along a curve.
_PARALLEL = 1e-9
# A row or an arm with a smaller share of a gradient has run off along a separation, and is given none. Otherwise a
# refit could meet a plane by running much further that way, which changes no risk.
_RUN_OFF = 1e-6


def _still_moving(sizes: Floats) -> NDArray[np.bool]:
    return np.asarray(sizes > _RUN_OFF * sizes.sum(axis=-1, keepdims=True))


def _difference_curve(m: float, value: float) -> tuple[float, float]:
    k = value / math.sqrt(1 - value**2)
    return math.atanh(value) + math.asinh(k * math.cosh(m)), k * math.sinh(m) / math.hypot(1, k * math.cosh(m))


def _ratio_curve(m: float, value: float) -> tuple[float, float]:
    k = math.exp(m) * math.sinh(value / 2)
    return value / 2 + math.asinh(k), k / math.hypot(1, k)


def _odds_ratio_curve(m: float, value: float) -> tuple[float, float]:
    return value / 2, 0.0


class Scale(NamedTuple):
    """It compares ``weights`` of the risk and its complement, or of their logarithms. ``curve`` gives T and T'."""

    name: str
    logged: bool
    weights: tuple[int, int]
    curve: Callable[[float, float], tuple[float, float]]

    def of(self, chances: Floats) -> float:
        """From each arm's risk in the first row, and its complement in the second."""
        used = np.flatnonzero(self.weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            arms = np.take(self.weights, used) @ (np.log(chances[used]) if self.logged else chances[used])
            return float(arms[1] - arms[0])


SCALES = {
    "difference": Scale("risk difference", False, (1, 0), _difference_curve),
    "ratio": Scale("risk ratio", True, (1, 0), _ratio_curve),
    "odds_ratio": Scale("marginal odds ratio", True, (1, -1), _odds_ratio_curve),
}


class Risks:
    """Of the ``chosen`` levels. Results end in axes of the risk and its complement, and of the arms."""

    def __init__(self, estimate: Estimate, arms: Arms, chosen: NDArray[np.bool]) -> None:
        self.estimate, self.arms, self.sides = estimate, arms, np.array([chosen, ~chosen], float)
        self.fitted = self._average(Predictor(estimate, "population", 0.95).probabilities(arms.rows))

    def _average(self, values: Floats) -> Floats:
        by_level = values.reshape(*values.shape[:-1], 2, -1) @ self.arms.shares
        return np.stack([by_level[..., side > 0, :].sum(axis=-2) for side in self.sides], axis=-2)

    def linearized(self, theta: Floats) -> tuple[Floats, Floats]:
        """The chances at theta, and their gradients."""
        fit = self.estimate
        shrink = fit.model.random.shrinkage(theta)
        point = Estimate(fit.model, shrink * theta, 0.0, fit.information, fit.modes, None)
        found, jacobian = Predictor(point, "population", 0.95).linearized(self.arms.rows)
        sizes = np.abs(jacobian).max(axis=0).reshape(len(found), 2, -1) * self.arms.shares
        jacobian = jacobian * _still_moving(sizes).reshape(found.shape)
        return np.maximum(self._average(found), _TINY), shrink * self._average(jacobian)

    @cached_property
    def at_estimate(self) -> tuple[Floats, Floats]:
        return self.linearized(self.estimate.theta)

    def at(self, theta: Floats) -> tuple[Floats, Floats]:
        return self.at_estimate if np.array_equal(theta, self.estimate.theta) else self.linearized(theta)

    @property
    def monotone(self) -> bool:
        """Whether the risk only rises or only falls with the linear predictor."""
        return bool(np.count_nonzero(np.diff(self.sides[0, self.estimate.model.family.kept_levels])) == 1)

    @cached_property
    def shift(self) -> Floats | None:
        """If the risks are equal just where one function of theta is 0, that function, which rises with the effect."""
        rows, layout = self.arms.rows, self.estimate.model.layout
        (before, after), n_common = np.split(rows.x, 2), layout.columns.stop - layout.columns.start
        changes = after - before
        largest = changes[np.abs(changes).sum(axis=1).argmax()]
        if not (self.monotone and np.array_equal(rows.Z[: len(after)], rows.Z[len(after) :]) and largest.any()):
            return None
        multiples = np.maximum(changes @ largest / (largest @ largest), 0)
        rest = np.hstack([changes - np.outer(multiples, largest), changes[:, n_common:]])
        if np.abs(rest).max() > _PARALLEL * np.abs(largest).max():
            return None
        row, highest = np.zeros(layout.size), self.estimate.model.family.kept_levels[-1]
        row[layout.columns] = largest[:n_common] if self.sides[0, highest] else -largest[:n_common]
        return row

    @cached_property
    def starts(self) -> list[Floats]:
        fit, start = self.estimate, self.estimate.model.start()
        layout, near = fit.model.layout, fit.theta
        if not fit.regular:
            move = np.zeros(len(start))
            move[layout.coefficients] = (fit.theta - start)[layout.coefficients]
            slopes = move[layout.columns]
            reach = np.abs(self.arms.rows.x[:, : len(slopes)] @ slopes).max()
            reach += np.abs(np.r_[move[layout.kept_thresholds], move[layout.nominal]]).max(initial=0)
            near = start + move * _MODERATE / max(reach, _MODERATE)
        ample = self.at_estimate[0].min() * fit.model.family.n_trials > _MANY_EVENTS
        return [near] if self.monotone and ample and fit.regular and len(fit.modes) == 1 else [near, start]


@dataclass(frozen=True, eq=False)
class Comparison(Implicit):
    """A difference or the logarithm of a ratio, less ``origin``."""

    risks: Risks = field(kw_only=True)
    scale: Scale = field(kw_only=True)
    origin: float = 0.0

    def at(self, theta: Floats) -> float:
        return self.scale.of(self.risks.at(theta)[0]) - self.origin

    def gradient(self, theta: Floats) -> Floats:
        chances, gradients = self.risks.at(theta)
        return np.asarray(self.scale.weights @ (gradients / chances if self.scale.logged else gradients) @ [-1, 1])

    @property
    def ends(self) -> tuple[float, float]:
        end = math.inf if self.scale.logged else 1.0
        return -end - self.origin, end - self.origin

    @property
    def edges(self) -> tuple[float, float]:
        edge = _FAR_DIFFERENCE
        if self.scale.logged:
            edge = _FAR_RATIO + abs(np.nan_to_num(self.scale.of(self.risks.fitted), posinf=0, neginf=0))
        return -edge - self.origin, edge - self.origin

    def stride(self, value: float) -> float:
        if self.scale.logged:
            return 2.0
        return float(self.risks.at_estimate[0].prod(axis=0).max() + 1 / self.risks.estimate.model.family.n_trials)

    @property
    def starts(self) -> list[Floats]:
        return self.risks.starts

    def equation(self, theta: Floats, value: float) -> tuple[Floats, float]:
        chances, gradients = self.risks.at(theta)
        halves = np.array([[1, -1], [1, 1]]) / 2
        m, t = np.log(chances[0] / chances[1]) @ halves
        wanted, slope = self.scale.curve(m, value + self.origin)
        by_arm = np.array([1, -1]) @ (gradients / chances) * (halves @ [-slope, 1])
        # Random effects flatten the log odds. Undoing that keeps the equation nearly linear in their size too.
        random = self.risks.estimate.model.random
        variance, gradient = random.variance(theta * (shrink := random.shrinkage(theta)))
        square = 1 + LOGISTIC_PRECISION * variance
        row = by_arm @ _still_moving(np.abs(by_arm).max(axis=0))
        row += (t - wanted) * LOGISTIC_PRECISION * shrink * gradient / (2 * square)
        return np.append(row, row @ theta + wanted - t) * math.sqrt(square) / shrink, abs(t - wanted)

    def judged(self, row: Floats) -> Floats:
        """Its coefficients. Thresholds count as moving together, unless few outcomes lie on one side of the split."""
        model, row = self.risks.estimate.model, row.copy()
        layout = model.layout
        if row[layout.columns].any():
            row[layout.coefficients.stop :] = 0
            if self.risks.at_estimate[0].mean(axis=1).min() * model.family.n_trials >= _FEW_EVENTS:
                row[layout.kept_thresholds] = 0
        return row / (math.hypot(*row) or 1)
