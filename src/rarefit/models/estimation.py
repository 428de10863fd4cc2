"""A model's maximum, and the limit model where the maximum is not attained."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core.algebra import inverse_or_nan
from rarefit._kernels.solve.fitter import Fitter
from rarefit._kernels.solve.search import Search
from rarefit._lazy import cached_property
from rarefit._messages import warn
from rarefit._types import Floats
from rarefit._version import Versioned
from rarefit.exceptions import ConvergenceWarning
from rarefit.models.families.base import Family
from rarefit.models.model import Model, new_solver
from rarefit.models.parameters import Parameter, Restriction
from rarefit.models.separation import SUSPECT_MARGIN, Cone, find_cone

_ZERO_SLOPE = 1e-3  # With infinite random effects, a smaller multiple of their size is the solver's error.
_ALREADY_MET = 1e-12  # As on a boundary, where a second search would find only a different rounding error.
CLOSED = 1e-7  # A gap between thresholds that the solver has closed.
_FAR = 30  # In log odds; from further, a start has every probability at 0 or 1.
_SAME_MODE = 1e-3  # In whitened parameters; two climbs to one maximum end closer than this.
_RIVAL_DROP = 3.32  # The edge of a 99% confidence region.


@dataclass(frozen=True, eq=False)
class Estimate(Versioned):
    """``theta`` is always finite: where the maximum is a limit, it is a point so far out that it behaves as one.

    Attributes
    ----------
    value : float
        The maximum, without the model's constant.
    information : ndarray
        What standard errors come from.
    modes : ndarray
        Every local maximum found, a row each, with its value last.
    cone : Cone or None
        The separation, if the estimate runs off along it.
    """

    model: Model
    theta: Floats
    value: float
    information: Floats
    modes: Floats
    cone: Cone | None
    _rivals: dict[float, Floats] = field(default_factory=dict, init=False)

    @property
    def converged(self) -> bool:
        return not math.isnan(self.value)

    @property
    def certain(self) -> bool:
        """Whether every outcome is predicted perfectly, so that the data say nothing of any random effects."""
        return self.cone is not None and self.cone.complete

    @property
    def diverged(self) -> bool:
        return self.converged and self.model.random.diverges(self.theta)

    @cached_property
    def regular(self) -> bool:
        return self.cone is None and not self.diverged and self.converged

    @property
    def tau(self) -> float | None:
        """The standard deviation of the outermost random intercept, if there is one."""
        tau = self.model.layout.tau
        return None if tau is None else self.value_of(tau)

    @property
    def random(self) -> dict[str, float]:
        """The estimates of ``model.named_random``."""
        return {name: self.value_of(each) for name, each in self.model.named_random.items()}

    @property
    def loglik(self) -> float:
        """The objective, with any penalty."""
        return self.value + self.model.constant

    @cached_property
    def plain_loglik(self) -> float:
        """Without the penalty, which depends on the predictors' units and so cannot compare models."""
        if not (self.model.penalty and self.converged):
            return self.loglik
        return self.model.kernels().integrated.derivatives(self.theta)[0] + self.model.family.constant

    @property
    def aic(self) -> float:
        return 2 * self.model.n_parameters - 2 * self.plain_loglik

    @property
    def bic(self) -> float:
        return math.log(self.model.data.n_weighted_rows) * self.model.n_parameters - 2 * self.plain_loglik

    @cached_property
    def separation(self) -> Cone | None:
        """The separation in the data, which a penalized estimate does not follow."""
        return find_separation(self.model.family) if self.model.penalty else self.cone

    def value_of(self, parameter: Parameter) -> float:
        if not parameter.bounded:
            return float(self.limits(parameter.row[None])[0])
        return parameter.at(self.theta) if self.converged and not self.certain else math.nan

    def se_of(self, parameter: Parameter) -> float:
        """NaN for an estimate that is infinite or on a boundary."""
        row = parameter.gradient(self.theta)
        return math.sqrt(row @ self.covariance @ row if parameter.bounded else self.covariance_of(row[None])[0, 0])

    def estimable(self, rows: Floats) -> NDArray[np.bool_]:
        """Which linear functions of theta have a finite estimate."""
        if self.diverged or not self.converged:
            return np.zeros(len(rows), dtype=bool)
        return np.ones(len(rows), dtype=bool) if self.cone is None else self.cone.estimable(rows)

    def limits(self, rows: Floats) -> Floats:
        """Linear functions of theta at the maximum: infinite where they diverge, NaN where either sign serves."""
        values: Floats = rows.dot(self.theta[: rows.shape[1]])
        if self.regular:
            return values
        if not self.converged:
            return np.full(len(rows), np.nan)
        if self.diverged:
            values = self.divergence(rows, self.theta)
        return values if self.cone is None else self.cone.limits(rows, values)

    @cached_property
    def _undetermined(self) -> Floats:
        return self.model.random.undetermined(self.model.kernels().integrated, self.theta)

    def _is_determined(self, rows: Floats) -> NDArray[np.bool_]:
        """Which functions of theta have one value, in units of infinite random effects, at every maximizer."""
        rows = rows[:, self.model.layout.coefficients]
        loose = np.linalg.norm(rows @ self._undetermined, axis=1)
        return np.asarray(loose <= _ZERO_SLOPE * np.linalg.norm(rows, axis=1))

    def scaled(self, rows: Floats, strict: bool) -> Floats:
        """``limits`` in those units. If ``strict``, NaN where the data leave them undetermined."""
        values = rows @ self.model.random.direction(self.theta)[: rows.shape[1]]
        if strict:
            values[~self._is_determined(rows)] = np.nan
        return values if self.cone is None else self.cone.limits(rows, values)

    def divergence(self, rows: Floats, theta: Floats) -> Floats:
        """The infinity that each function of theta goes to with the random effects; NaN if none or either does.

        One that they spare has its own value.
        """
        lengths = np.hypot.reduce(rows, axis=1, keepdims=True, initial=0)
        units = np.zeros((len(rows), len(theta)))
        units[:, : rows.shape[1]] = rows / np.where(lengths > 0, lengths, 1)
        slopes = units @ self.model.random.direction(theta)
        signs = np.where(np.abs(slopes) > _ZERO_SLOPE, np.copysign(np.inf, slopes), np.nan)
        signs = np.where(self.model.random.spares(theta, units), units @ theta * lengths[:, 0], signs)
        if self.diverged and (loose := ~self._is_determined(units) & np.isinf(signs)).any():
            # The maximizers form a convex set, so a function keeps its sign on it unless it can be 0.
            loose &= True if self.cone is None else self.cone.estimable(units)
            distinct, inverse = np.unique(units[loose], axis=0, return_inverse=True)
            nulls = np.array([self.refit(Restriction(unit[None], np.zeros(1)))[1] for unit in distinct])
            signs[loose] = np.where(
                nulls[inverse.ravel()] < self.value - self.model.random.supremum_error, signs[loose], np.nan
            )
        return np.where(lengths[:, 0] > 0, signs, 0.0)

    @cached_property
    def closed_gaps(self) -> Floats:
        """Those of the family's ``open_gaps`` that are 0, so that a level is impossible in some subgroup."""
        return self.model.family.gaps_under(CLOSED, self.theta)

    @cached_property
    def covariance(self) -> Floats:
        """Of theta, within the space that is estimable. A parameter on its boundary counts as known."""
        size = len(self.theta)
        if self.diverged or not self.converged:
            return np.full((size, size), np.nan)
        if self.cone is None and not len(self.closed_gaps):
            return inverse_or_nan(self.information)
        known = self.closed_gaps.T if self.cone is None else np.hstack([self.cone.span, self.closed_gaps.T])
        free, p = np.eye(size), len(known)
        free[:p, :p], sizes, _ = np.linalg.svd(known, full_matrices=known.shape[1] < p)
        k = np.count_nonzero(sizes > CLOSED)
        return free[:, k:] @ inverse_or_nan(free[:, k:].T @ self.information @ free[:, k:]) @ free[:, k:].T

    def covariance_of(self, rows: Floats) -> Floats:
        """The covariance of linear functions of theta; NaN for those without a finite estimate."""
        p = rows.shape[1]
        result: Floats = rows.dot(self.covariance[:p, :p]).dot(rows.T)
        if not self.regular:
            undefined = ~self.estimable(rows)
            result[undefined] = result[:, undefined] = np.nan
        return result

    def restart(self) -> Floats:
        """A start for nearby problems."""
        return self.theta if self.regular else self.model.start()

    def modes_within(self, drop: float) -> Floats:
        """The maxima inside a confidence region. A penalized fit looked only for the highest."""
        if drop not in self._rivals:
            modes = self.modes
            if self.model.penalty:
                search = self.model.search()
                search.margin = drop
                search.run(self.theta)
                found = search.local_maxima()
                if len(modes) > 1:  # Each mode costs a whole search later, so none is listed twice.
                    found = found[[np.abs(modes - mode).max(axis=1).min() > _SAME_MODE for mode in found]]
                modes = np.concatenate([modes, found]) if len(modes) > 1 else found
            modes = modes[modes[:, -1] >= self.value - drop] if len(modes) > 1 else modes
            self._rivals[drop] = modes if len(modes) else np.append(self.theta, self.value)[None]
        return self._rivals[drop]

    def _other_starts(self, restriction: Restriction) -> Iterator[Floats]:
        """A distant hill can be highest under a restriction. A far one is also neared by doubling the distance."""
        if len(self.modes) > 1:
            yield from (mode[:-1].copy() for mode in self.modes_within(_RIVAL_DROP))
        gap = restriction.values - restriction.rows @ self.theta
        if _FAR < (distance := math.hypot(*gap)) < math.inf:
            theta = self.theta
            for k in range(math.ceil(math.log2(distance / _FAR)) + 1, 0, -1):
                search = self.model.search(Restriction(restriction.rows, restriction.values - gap * (1 - 0.5**k)))
                theta = 2 * search.run(theta)[0] - self.theta
            yield theta

    def refit(self, restriction: Restriction) -> tuple[Floats, float]:
        """The maximizer and maximum under a restriction, on the same rows and likelihood."""
        if self.converged and np.abs(restriction.rows @ self.theta - restriction.values).max() < _ALREADY_MET:
            return self.theta, self.value
        search = self.model.search(restriction)
        search.solver.hasty = True
        theta, value = search.run(self.restart(), self.information if self.regular else None)
        for start in self._other_starts(restriction) if self.model.penalty else ():
            other, height = search.run(start)
            theta, value = (other, height) if height > value + 1e-8 or math.isnan(value) else (theta, value)
        if math.isnan(value) and self.regular:  # From a far estimate, rounding can spoil the way.
            theta, value = search.run(self.model.start())
        if math.isnan(value):
            warn("The restricted fit did not converge, so its results are NaN.", ConvergenceWarning)
        return theta, value


def find_separation(family: Family) -> Cone | None:
    kernel = family.kernel(family.design)
    kernel.set_outcome(family.outcome)
    search = Search(new_solver(kernel))
    _, value, extreme = Fitter(kernel, search, search, family.link.far_tails).run(family.start())
    return _cone(family, extreme, value)


def _cone(family: Family, extreme: Floats | None, value: float) -> Cone | None:
    """Given where the family's own fit ended, if that is extreme. After a failure, every row is suspect."""
    if extreme is None:
        return None
    rows, margins = family.inequalities(extreme)
    suspect = margins > (-np.inf if math.isnan(value) else SUSPECT_MARGIN)
    return find_cone(rows, suspect, extreme, family.design.rounding, family.further_inequalities)


def estimate(model: Model, *, quiet: bool = False) -> Estimate:
    kernels = model.kernels()
    fitter, search = model.fitter(kernels)
    theta, value, extreme = fitter.run(model.start())
    modes, cone = search.local_maxima(), None if model.penalty else _cone(model.family, extreme, value)
    if extreme is not None and cone is not None and cone.complete:
        theta, value = np.append(extreme, np.zeros(len(theta) - len(extreme))), 0.0
        modes = np.append(theta, value)[None]
    if math.isnan(value) and not quiet:
        warn("The fit did not converge, so its results are NaN.", ConvergenceWarning)
    return Estimate(model, theta, value, kernels.objective.reported_information(theta), modes, cone)
