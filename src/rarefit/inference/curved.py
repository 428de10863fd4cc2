"""Profiles of a `Curved` parameter, by refitting under one linear restriction after another."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rarefit._types import Floats
from rarefit.models.estimation import Estimate
from rarefit.models.parameters import Curved, Parameter, Restriction

_MOST_PLANES, _MOST_TRIALS, _MOST_FAILURES = 40, 40, 5
_SETTLED = 1e-3  # A move of the anchor; the maximum errs by about its square.
_GROWTH = 3.0  # The most by which a step may exceed the last.
_ROOT_ERROR, _NARROW = 2e-4, 1e-6  # In the root of the statistic, and where that jumps, as a share of the first step.
_ON_SURFACE, _NEAR_SURFACE = 2e-5, 1e-3  # In log odds. A maximum errs by a few times as much.
_SAME_VALUE = 1e-9  # As a share of the stride.
_NEARLY = 1.001  # Takes a fit that ended on the bound for its random effects just past it.
_MOST_MOVES = 15  # Of a plane. Most settle in three or four.
_WALL, _LARGEST_SIZE = 1e3, 100.0  # Stand for infinity: in a coefficient or a loss, and in the random effects.

_Fit = tuple[float, Floats, Floats]  # A maximum, its maximizer, and the plane there.


@dataclass(frozen=True, eq=False)
class Implicit(Curved):
    """One that levels off as theta runs out, such as a risk, so that its own tangent planes would be useless.

    Each value's surface is stated by an equation that is nearly linear. ``row`` is as ``judged`` makes it.
    """

    @property
    def starts(self) -> list[Floats]:
        """Points at which nothing has levelled off, one near each piece of a surface."""
        raise NotImplementedError

    def equation(self, theta: Floats, value: float) -> tuple[Floats, float]:
        """Linearized at theta: a row along which the parameter rises, then its value. And theta's miss, in log odds."""
        raise NotImplementedError

    def judged(self, row: Floats) -> Floats:
        """The part of a gradient by which to judge the sparsity of a test."""
        return row


class CurvedProfile:
    """For one thread. Each refit starts from ``theta``, and moves it."""

    least_step = 0.0  # As a share of the stride.

    def __init__(self, estimate: Estimate, parameter: Curved) -> None:
        self.estimate, self.parameter, self.search = estimate, parameter, estimate.model.search()
        self.theta = estimate.restart()
        # Where the parameter is undefined it can have any value. A penalty rules that out.
        anywhere = [] if estimate.model.penalty else [estimate.refit(each) for each in parameter.undefined()]
        self.floor = max(anywhere, key=lambda fit: fit[1], default=(self.theta, -math.inf))

    def _run(self, restriction: Restriction) -> float:
        self.search.solver.restrict(*restriction)
        theta, height = self.search.run(self.theta)
        if not math.isnan(height):
            self.theta = theta
        return float(height)

    def refit(self, value: float) -> tuple[Floats, float]:
        """The maximizer and maximum with the parameter at a value; the maximum is NaN on failure.

        It is the fit under a tangent plane that touches at that very fit. A plane ignores the surface's curvature, so
        plain repetition can creep or swing, and the secant rule sets the length of each step.
        """
        parameter = self.parameter
        anchor, step, before, turned = parameter.anchor(self.theta), None, None, False
        for _ in range(_MOST_PLANES):
            height = self._run(plane := parameter.tangent(anchor, value))
            if math.isnan(height):
                return self.theta, height
            reached = parameter.anchor(self.theta)
            if math.isnan(parameter.at(self.theta)) or all(
                map(np.array_equal, plane, parameter.tangent(reached, value))
            ):
                break
            gap, stretch = reached - anchor, 1.0
            if step is not None and before is not None:
                turned |= bool(gap @ before < 0)
                longest = (0.5 if turned and len(gap) == 1 else _GROWTH) * math.hypot(*step) / math.hypot(*gap, 1e-300)
                closing = float((before - gap) @ step)
                stretch = min(float(step @ step) / closing if closing > 0 else math.inf, longest)
            step, before = stretch * gap, gap
            if math.hypot(*step) < _SETTLED:
                break
            anchor = anchor + step
        else:
            height = math.nan
        return self.floor if self.floor[1] > height else (self.theta, height)

    def _shuns_edges(self) -> bool:
        return bool(self.estimate.model.penalty) and self.parameter.bounded

    def _landmark(self, side: int) -> float:
        """A value to try first if the estimate lies far from it."""
        return math.nan

    def trace(self, values: Floats) -> Floats:
        """At values that lead away from the estimate."""
        self.theta, (low, high) = self.estimate.restart(), self.parameter.edges
        return np.array([self.refit(min(max(value, low), high))[1] for value in values.tolist()])

    def limit(self, drop: float, side: int) -> float:
        """Step out from the furthest maximum, then close in by the secant rule on the root of the statistic."""
        estimate, parameter, target = self.estimate, self.parameter, math.sqrt(2 * drop)
        end, edge = parameter.ends[side > 0], parameter.edges[side > 0]
        mode = max(estimate.modes_within(drop), key=lambda mode: side * parameter.at(mode[:-1]))
        centre = parameter.at(mode[:-1])
        if self.floor[1] >= estimate.value - drop or not side * centre < side * edge:
            return end

        def excess(height: float) -> float:
            return math.sqrt(2 * max(estimate.value - height, 0)) - target

        start, failures = mode[:-1], 0
        inside, outside = float(np.clip(centre, *parameter.edges)), math.nan
        last, before, stride = inside, excess(mode[-1]), parameter.stride(inside)
        first = max(float(np.fmin(target * estimate.se_of(parameter), stride)), self.least_step * stride)
        value = inside + side * first
        if side * (landmark := self._landmark(side)) > side * value:  # The way there is flat.
            last, value = landmark - side * first, landmark
        for _ in range(_MOST_TRIALS):
            if side * value >= side * edge:
                value = (inside + edge) / 2 if self._shuns_edges() else edge
            self.theta = start.copy()  # A refit far outside may end on a lesser maximum, which would hold the next.
            now = excess(self.refit(value)[1])
            if math.isnan(now):  # Refits fail far outside, so come back.
                if (failures := failures + 1) > _MOST_FAILURES:
                    break
                value = (value + (last if side * last < side * value else inside)) / 2
                continue
            if now < 0 and side * (edge - value) <= _NARROW * first:
                return end
            inside, outside, start = (value, outside, self.theta) if now < 0 else (inside, value, start)
            slope = (now - before) / (value - last)
            guess = value - now / slope if side * slope > 0 else side * math.inf
            if abs(now) < _ROOT_ERROR or abs(outside - inside) < _NARROW * first:
                return value
            if math.isnan(outside):
                guess = value + side * min(abs(guess - value), _GROWTH * abs(value - last))
            elif not side * inside < side * guess < side * outside:
                guess = (inside + outside) / 2
            last, before, value = value, now, guess
        return math.nan


class ImplicitProfile(CurvedProfile):
    """``plane`` is the restriction under which the last refit was the maximum."""

    parameter: Implicit
    plane: Restriction
    least_step = 0.01  # Where risks have levelled off, a standard error is next to 0.

    def __init__(self, estimate: Estimate, parameter: Curved) -> None:
        super().__init__(estimate, parameter)
        self.search = estimate.model.search(Parameter(np.ones(len(estimate.theta))).held_at(0))  # For any plane.

    def _shuns_edges(self) -> bool:
        return math.isfinite(self.parameter.ends[1])

    def _landmark(self, side: int) -> float:
        parameter = self.parameter
        infinite = not (self.estimate.regular or math.isfinite(parameter.ends[1]))
        return parameter.at(parameter.starts[0]) - side * parameter.stride(0) if infinite else math.nan

    def refit(self, value: float) -> tuple[Floats, float]:
        estimate, parameter = self.estimate, self.parameter
        starts, value = parameter.starts, float(np.clip(value, *parameter.edges))
        if abs(parameter.at(estimate.theta) - value) < _SAME_VALUE * parameter.stride(value):
            self.plane = _plane(parameter.equation(starts[0], value)[0])
            return estimate.theta, estimate.value
        if estimate.regular:  # Otherwise the last refit may lie where some slope has vanished for good.
            starts = [self.theta, *starts[1:]]
        fits = [self._by_planes(start, value) for start in starts]
        if not all(fits) or (estimate.cone is not None and estimate.cone.span.shape[1] > 1):
            fits += [self._by_steps(start, value) for start in starts]
        failed = math.nan, starts[0], np.ones(len(starts[0]) + 1)
        height, self.theta, equation = max(filter(None, fits), key=lambda fit: fit[0], default=failed)
        self.plane, model = _plane(equation), estimate.model
        if not model.penalty and model.random.shrinkage(self.theta * _NEARLY) < 1:
            # The search stops short of infinite random effects, and what is left closes as one over their size.
            gradient, row, p = (
                model.kernels().objective.derivatives(self.theta)[1],
                equation[:-1],
                model.layout.coefficients,
            )
            height += max(float((gradient - row * (gradient[p] @ row[p]) / (row[p] @ row[p])) @ self.theta), 0)
        return self.theta, height

    def _by_planes(self, start: Floats, value: float) -> _Fit | None:
        """Move the plane itself, which has a limit even where theta has none, until the fit lies on the surface."""
        equation, step, before = self.parameter.equation(start, value)[0], None, None
        last, share, miss = math.nan, 1.0, math.inf
        for _ in range(_MOST_MOVES):
            if self.estimate.cone is not None or not miss < 1:
                self.theta = start
            if math.isnan(height := self._run(_plane(equation))):
                break
            reached, miss = self.parameter.equation(self.theta, value)
            if miss < _ON_SURFACE and (share == 1 or abs(height - last) < _ON_SURFACE):
                return height, self.theta, equation
            gap, share = reached - equation, 1.0
            if step is not None and before is not None and (closing := float((before - gap) @ step)) > 0:
                share = min(float(step @ step) / closing, 1.0)  # The secant rule damps a swing.
            step, before, last = share * gap, gap, height
            equation = equation + step
        return None

    def _by_steps(self, start: Floats, value: float) -> _Fit | None:
        """Slower, but it learns the curvature, without which planes can leap between hills or along a separation.

        The random effects' covariance keeps its shape, so that one bound keeps it valid.
        """
        from scipy.optimize import minimize

        model = self.estimate.model
        p, gaps, objective = model.layout.coefficients.stop, model.family.open_gaps, model.kernels().objective
        shape = start[p:] if start[p:].any() else model.start()[p:]
        basis = np.eye(len(start), p + 1)
        basis[p:, p] = shape / (math.hypot(*shape) or 1)

        def loss(x: Floats) -> tuple[float, Floats]:
            height, gradient, _ = objective.derivatives(basis @ x)
            return (-height, -gradient @ basis) if height > -math.inf else (_WALL - self.estimate.value, 0 * x)

        @lru_cache(1)
        def linearized(*x: float) -> tuple[Floats, float]:
            return self.parameter.equation(basis @ x, value)

        surface = {
            "type": "eq",
            "fun": lambda x: linearized(*x)[0] @ np.append(basis @ x, -1),
            "jac": lambda x: linearized(*x)[0][:-1] @ basis,
        }
        ordered = [{"type": "ineq", "fun": lambda x: gaps @ x[:p], "jac": lambda x: gaps @ basis[:p]}] * bool(len(gaps))
        bounds, options = [(-_WALL, _WALL)] * p + [(0, _LARGEST_SIZE)], {"ftol": _ON_SURFACE / 100}
        found = minimize(  # type: ignore[call-overload]
            loss,
            start @ basis,
            method="SLSQP",
            jac=True,
            bounds=bounds,
            constraints=[surface, *ordered],
            options=options,
        )
        equation, miss = linearized(*found.x)
        reached = miss < _NEAR_SURFACE and found.fun < _WALL - self.estimate.value
        return (-found.fun, basis @ found.x, equation) if reached else None


def _plane(equation: Floats) -> Restriction:
    return Parameter(equation[:-1] if equation[:-1].any() else np.ones(len(equation) - 1)).held_at(equation[-1])


def curved_profile(estimate: Estimate, parameter: Curved) -> CurvedProfile:
    return (ImplicitProfile if isinstance(parameter, Implicit) else CurvedProfile)(estimate, parameter)
