"""One normal random intercept. Only this module and its kernels know how its standard deviation is parameterized."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rarefit._kernels.core import likelihood
from rarefit._kernels.penalties.soft import Soft
from rarefit._kernels.random.intercept import LARGEST_TAU, Mixed, knee_of, spread_of, tau_of
from rarefit._kernels.random.tau_search import TauSearch
from rarefit._kernels.solve.newton import Newton
from rarefit._kernels.solve.search import Search
from rarefit._types import Floats
from rarefit.models.families.base import Family
from rarefit.models.parameters import Parameter, RandomParameter, Transform
from rarefit.models.random.base import Axis, Effects, Intervals, RandomStructure
from rarefit.models.random.normal import Population
from rarefit.models.random.posteriors import InfinitePosterior, Posterior

_ITSELF = np.ones(1)
MODERATE_TAU = 10.0  # Scores vanish as tau diverges, and are still informative here.
_HUGE_SPREAD = 100.0  # Past this only theta's direction matters to risks, and the likelihood is near its limit.
# At infinite tau, rows that bound a cluster's intercept give information of order 1 / tau, and others next to none.
_NO_INFORMATION = 1e-3 / LARGEST_TAU


@dataclass(frozen=True)
class Spread(Transform):
    """sqrt(tau^2 + knee^2) - knee, whose slope, unlike tau's, does not vanish at 0."""

    knee: float
    lowest = 0.0

    def to_user(self, t: float) -> float:
        return tau_of(max(t, 0.0), self.knee)

    def from_user(self, value: float) -> float:
        return spread_of(min(value, LARGEST_TAU), self.knee)

    def slope(self, t: float) -> float:
        return (t + self.knee) / self.to_user(t) if t > 0 else math.nan


class RandomIntercept(RandomStructure):
    start = (0.3,)  # The spread; about where sparse data put it.

    def __init__(self, family: Family, name: str) -> None:
        self.family, self.description = family, f"a normal random intercept for {name}"
        self.spread = Spread(knee_of(family.unit_information * family.n_trials / family.design.n_clusters))
        names = ("tau", f"sd({name})", "sd(groups)")
        self.parameters = (RandomParameter(names, Parameter(_ITSELF, "", name, "sd", self.spread)),)

    def integrate(self, kernel: likelihood.Family) -> Mixed:
        return Mixed(kernel, self.family.unit_information, self.spread.knee)

    def soften(self, kernel: likelihood.Family, integrated: likelihood.Likelihood, scale: float) -> Soft:
        return Soft(kernel, integrated, scale)

    def search(self, solver: Newton, integrated: likelihood.Likelihood, moderate: bool) -> Search:
        assert isinstance(integrated, Mixed)
        return TauSearch(solver, integrated, MODERATE_TAU if moderate else LARGEST_TAU)

    def tied_search(self, solver: Newton, integrated: likelihood.Likelihood, thorough: bool) -> Search:
        """One climb, since a walk along tau holds it apart from any restriction.

        A profile finds the rest of the way to infinity itself. A replicate climbs on without a bound, at which a long
        step would be cut short, and so leave the restriction.
        """
        solver.bound(integrated.size - 1, 0, _HUGE_SPREAD if thorough else math.inf)
        return Search(solver)

    def of_size(self, sd: float) -> Floats:
        return np.array([self.spread.from_user(sd)])

    def admits(self, theta: Floats) -> bool:
        return bool(theta[-1] >= 0)

    def axes(self, theta: Floats) -> list[Axis]:
        design = self.family.design
        return [Axis(self.spread.to_user(theta[-1]) ** 2, np.ones(design.n_rows), design.start, design.copies)]

    def variance(self, theta: Floats) -> tuple[float, Floats]:
        slope = 2 * (theta[-1] + self.spread.knee)
        return self.spread.to_user(theta[-1]) ** 2, np.append(np.zeros(len(theta) - 1), slope)

    def shrinkage(self, theta: Floats) -> float:
        return _HUGE_SPREAD / max(float(theta[-1]), _HUGE_SPREAD)

    def vanishes(self, theta: Floats) -> bool:
        return self.spread.to_user(theta[-1]) == 0

    def population(self, theta: Floats, intervals: Intervals) -> Effects:
        variance, gradient = self.variance(theta)
        tau = self.parameters[0].parameter.after(len(theta) - 1, "tau")
        return Population(self.family, np.eye(1), np.array([[variance]]), gradient[None, None], [[tau]], intervals)

    def posterior(
        self, integrated: Callable[[], likelihood.Likelihood], theta: Floats, z: float, scaled: Callable[[], Floats]
    ) -> Effects:
        if self.diverges(theta):
            return InfinitePosterior(self.family, scaled(), z)
        kernel = integrated()
        assert isinstance(kernel, Mixed)
        return Posterior(self.family, self.spread.to_user(theta[-1]), kernel.posteriors(theta), z)

    def diverges(self, theta: Floats) -> bool:
        return self.spread.to_user(theta[-1]) == math.inf

    def direction(self, theta: Floats) -> Floats:
        return theta / LARGEST_TAU

    def undetermined(self, integrated: likelihood.Likelihood, theta: Floats) -> Floats:
        assert isinstance(integrated, Mixed)
        sizes, directions = np.linalg.eigh(integrated.conditional_information(theta))
        return np.asarray(directions[:, sizes < _NO_INFORMATION])
