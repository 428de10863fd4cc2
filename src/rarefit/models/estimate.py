"""A model's maximum, and the limit model where the maximum is not attained."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.algebra import inverse_or_nan
from rarefit._kernels.likelihood import Likelihood
from rarefit._kernels.mixed import LARGEST_TAU, Mixed, tau_of
from rarefit._kernels.newton import Newton
from rarefit._kernels.search import Search
from rarefit._lazy import cached_property
from rarefit._messages import warn
from rarefit._types import Floats
from rarefit._version import Versioned
from rarefit.exceptions import ConvergenceWarning
from rarefit.models.model import Model, Restriction
from rarefit.models.separation import SUSPECT_MARGIN, Cone, find_cone

# With tau infinite, a function of theta / tau smaller than this is the solver's error.
_ZERO_SLOPE = 1e-3
# There, rows that bound a cluster's intercept give it information of order 1 / tau, and others next to none.
_NO_INFORMATION = 1e-3 / LARGEST_TAU
_SAME_SUPREMUM = 1e-5
_NOT_CONVERGED = "The fit did not converge, so its results are NaN."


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
    tau: float | None
    knee: float
    modes: Floats
    cone: Cone | None

    @property
    def converged(self) -> bool:
        return not math.isnan(self.value)

    @property
    def diverged(self) -> bool:
        return self.tau == math.inf

    @property
    def regular(self) -> bool:
        return self.cone is None and not self.diverged and self.converged

    @property
    def loglik(self) -> float:
        """The objective, with any penalty."""
        return self.value + self.model.constant

    @cached_property
    def plain_loglik(self) -> float:
        """Without the penalty, which depends on the predictors' units and so cannot compare models."""
        if not (self.model.penalty and self.converged):
            return self.loglik
        plain = self.model.with_data(self.model.data, None)
        return plain.likelihoods()[1].derivatives(self.theta)[0] + plain.constant

    @property
    def aic(self) -> float:
        return 2 * self.model.n_parameters - 2 * self.plain_loglik

    @property
    def bic(self) -> float:
        return math.log(self.model.data.n_weighted_rows) * self.model.n_parameters - 2 * self.plain_loglik

    @cached_property
    def separation(self) -> Cone | None:
        """The separation in the data, which a penalized estimate does not follow."""
        if not self.model.penalty:
            return self.cone
        theta, value = Search(Newton(self.model.likelihoods()[0], True)).run(self.model.plain_start())
        return find_separation(self.model, theta, not math.isnan(value))

    def estimable(self, rows: Floats) -> NDArray[np.bool_]:
        """Which linear functions of theta have a finite estimate."""
        if self.diverged or not self.converged:
            return np.zeros(len(rows), dtype=bool)
        return np.ones(len(rows), dtype=bool) if self.cone is None else self.cone.estimable(rows)

    def limits(self, rows: Floats) -> Floats:
        """Linear functions of theta at the maximum: infinite where they diverge, NaN where either sign serves."""
        values = rows @ self.theta[: rows.shape[1]]
        if self.regular:
            return values
        if not self.converged:
            return np.full(len(rows), np.nan)
        if self.diverged:
            values = self.divergence(rows, self.theta)
        if self.cone is not None:
            for j in np.flatnonzero(~self.cone.estimable(rows)):
                sign = self.cone.sign(rows[j])
                values[j] = sign * math.inf
        return values

    @cached_property
    def _flat(self) -> Floats:
        """At infinite tau, a basis of the directions in which theta / tau can move without loss."""
        mixed = self.model.likelihoods()[1]
        assert isinstance(mixed, Mixed)
        sizes, directions = np.linalg.eigh(mixed.conditional_information(self.theta))
        return np.asarray(directions[:, sizes < _NO_INFORMATION])

    def scaled(self, rows: Floats) -> Floats:
        """At infinite tau, linear functions of theta / tau; NaN where the data leave them undetermined."""
        rows = rows[:, : len(self._flat)]
        fixed = np.linalg.norm(rows @ self._flat, axis=1) <= _ZERO_SLOPE * np.linalg.norm(rows, axis=1)
        return np.where(fixed, rows @ self.theta[: rows.shape[1]] / LARGEST_TAU, np.nan)

    def divergence(self, rows: Floats, theta: Floats) -> Floats:
        """The infinity that each function of theta goes to with tau; NaN if it need not grow, or may go either way."""
        lengths = np.hypot.reduce(rows, axis=1, keepdims=True, initial=0)
        units = np.zeros((len(rows), len(theta)))
        units[:, : rows.shape[1]] = rows / np.where(lengths > 0, lengths, 1)
        slopes = units @ theta / LARGEST_TAU
        signs = np.where(np.abs(slopes) > _ZERO_SLOPE, np.copysign(np.inf, slopes), np.nan)
        if self.diverged and (loose := np.isnan(self.scaled(units)) & np.isinf(signs)).any():
            # The maximizers form a convex set, so a function keeps its sign on it unless it can be 0.
            loose &= True if self.cone is None else self.cone.estimable(units)
            distinct, inverse = np.unique(units[loose], axis=0, return_inverse=True)
            nulls = np.array([self.refit(Restriction(unit[None], np.zeros(1)))[1] for unit in distinct])
            signs[loose] = np.where(nulls[inverse.ravel()] < self.value - _SAME_SUPREMUM, signs[loose], np.nan)
        return np.where(lengths[:, 0] > 0, signs, 0.0)

    @cached_property
    def covariance(self) -> Floats:
        """Of theta, within the space that is estimable. A tau of 0 counts as known."""
        size = len(self.theta)
        if self.regular and len(self.information) == size:
            return inverse_or_nan(self.information)
        if self.diverged or not self.converged:
            return np.full((size, size), np.nan)
        known = len(self.information)
        free = np.eye(size)[:, :known]
        if self.cone is not None:
            p, k = self.cone.span.shape
            free[:p, :p] = np.linalg.qr(self.cone.span, mode="complete")[0]
            free = free[:, k:]
        return free @ inverse_or_nan(free[:known].T @ self.information @ free[:known]) @ free.T

    @property
    def tau_se(self) -> float:
        """By the chain rule from the spread; NaN on a boundary."""
        if self.tau is None or not 0 < self.tau < math.inf:
            return math.nan
        return float(math.sqrt(self.covariance[-1, -1]) * (self.theta[-1] + self.knee) / self.tau)

    def covariance_of(self, rows: Floats) -> Floats:
        """The covariance of linear functions of theta; NaN for those without a finite estimate."""
        p = rows.shape[1]
        result = rows @ self.covariance[:p, :p] @ rows.T
        if not self.regular:
            undefined = ~self.estimable(rows)
            result[undefined] = result[:, undefined] = np.nan
        return result

    def restart(self) -> Floats:
        """A start for nearby problems."""
        return self.theta if self.regular else self.model.start(self.model.plain_start())

    def refit(self, restriction: Restriction) -> tuple[Floats, float]:
        """The maximizer and maximum under a restriction, on the same rows and likelihood."""
        search = self.model.search(self.model.likelihoods()[1], restriction)
        theta, value = search.run(self.restart())
        for mode in self.modes[self.modes[:, -1] > value] if self.model.penalty and len(self.modes) > 1 else ():
            other, height = search.run(mode[:-1].copy())  # A distant hill can be the highest under the restriction.
            theta, value = (other, height) if height > value + 1e-8 else (theta, value)
        if math.isnan(value):
            warn("The restricted fit did not converge, so its results are NaN.", ConvergenceWarning)
        return theta, value


def find_separation(model: Model, theta: Floats, solved: bool) -> Cone | None:
    """The model's separation, given where the plain likelihood's search ended."""
    if solved and not model.looks_extreme(theta):
        return None
    rows, margins = model.inequalities(theta)
    return find_cone(rows, margins > (SUSPECT_MARGIN if solved else -np.inf), theta, model.design.rounding)


def plain_search(model: Model, family: Likelihood) -> Search | None:
    """The search without groups or penalty that a fit begins with, if any."""
    if not model.penalty:
        return Search(Newton(family, True))
    if model.design.n_rows <= max(50 * family.size, 1000):
        return None
    rough = Search(Newton(family, False))  # With many rows, cheaper unpenalized steps get most of the way.
    rough.solver.relax(30, 30)
    return rough


def _penalized_estimate(model: Model) -> Estimate:
    family, likelihood = model.likelihoods()
    search, start = model.search(likelihood), model.plain_start()
    if rough := plain_search(model, family):
        plain, value = rough.run(start)
        start = start if math.isnan(value) or model.looks_extreme(plain) else plain
    theta, value = search.run(model.start(start))
    tau = tau_of(theta[-1], likelihood.knee) if model.has_groups else None
    information = likelihood.reported_information(theta)
    return Estimate(model, theta, value, information, tau, likelihood.knee, search.local_maxima(), None)


def estimate(model: Model, *, quiet: bool = False) -> Estimate:
    result = _penalized_estimate(model) if model.penalty else _unpenalized_estimate(model)
    if result.converged:
        return result
    if not quiet:
        warn(_NOT_CONVERGED, ConvergenceWarning)
    return replace(result, tau=math.nan) if model.has_groups else result


def _unpenalized_estimate(model: Model) -> Estimate:
    family, likelihood = model.likelihoods()
    search = Search(Newton(family, True))
    plain, value = search.run(model.plain_start())
    cone = find_separation(model, plain, not math.isnan(value))
    theta, tau, knee = plain, None, likelihood.knee
    if model.has_groups:
        if cone is not None and cone.complete:
            theta, tau, likelihood = np.append(plain, 0.0), math.nan, family
        else:
            search = model.search(likelihood)
            theta, mixed_value = search.run(model.start(plain))
            tau = tau_of(theta[-1], knee)
            if tau == 0 and not math.isnan(mixed_value):
                theta[:-1], likelihood = plain, family
            else:
                value = mixed_value
    if cone is not None and cone.complete:
        value = 0.0
    information = likelihood.reported_information(theta[: likelihood.size])
    modes = search.local_maxima() if search.solver.likelihood.size == len(theta) else np.append(theta, value)[None]
    return Estimate(model, theta, value, information, tau, knee, modes, cone)
