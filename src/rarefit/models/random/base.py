"""The interface of a random structure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core.likelihood import Family, Likelihood
from rarefit._kernels.solve.newton import Newton
from rarefit._kernels.solve.search import Search
from rarefit._types import Floats, Indices
from rarefit.models.design import Design
from rarefit.models.parameters import Parameter, RandomParameter

FAR_CUT = 2.0**22  # Stands for an infinite cut: beyond any finite random effect, yet sums keep nine decimals.
LOGISTIC_PRECISION = 0.35  # A random intercept flattens the log odds by sqrt(1 + this times tau^2).
BLOCK = 1 << 15  # Values worked on at once, to stay in cache.

OfCuts = Callable[[Floats], Floats]  # From cuts on the first axis to levels there.
Range = Callable[[Floats, Floats], Floats]  # From the limits of contrasts to those of each level's probability.
Intervals = Callable[[Sequence[Parameter]], Floats]  # Finds the confidence limits of each.


class Members(NamedTuple):
    """For each row, its code in each grouping, which is -1 for a new cluster, and what each effect multiplies."""

    clusters: Indices
    Z: Floats


class Effects:
    """A distribution of each row's total random effect, here 0. Arrays end in an axis of rows."""

    infinite = False  # Whether probabilities come from `limiting`, and not from `mean`.

    def mean(self, function: OfCuts, cuts: Floats, rows: Members) -> Floats:
        """Of ``function`` of the cuts less the effects."""
        return function(cuts)

    def slopes(self, function: OfCuts, cuts: Floats, rows: Members) -> tuple[Floats, list[Floats]]:
        """``function`` gives each level's probability and then its slope in each cut.

        This adds the slope in each quantity through which theta moves the effects, and lists their gradients.
        """
        return function(cuts), []

    def plausible(self, rows: Members, n_values: int) -> Floats | None:
        """If intervals are to cover a row's unknown effect, values from its lower to its upper limit."""
        return None

    def bounds(self, over: Range, low: Floats, high: Floats, rows: Members) -> Floats:
        """``over(low, high)``, allowing for the effects and their error."""
        return over(low, high)

    def unbounded(self, rows: Members) -> NDArray[np.bool]:
        """If some effects are infinite, the rows that they reach."""
        return np.ones(len(rows.Z), bool)

    def limiting(self, contrasts: Floats, rows: Members) -> Floats:
        """If the effects are infinite, each level's probability from contrasts in units of their size."""
        raise NotImplementedError

    def summary(self, rows: Members) -> Floats:
        """If they are posteriors, the mean, standard deviation and two limits."""
        raise NotImplementedError

    def linearized(self, rows: Members) -> tuple[Floats, Floats]:
        """The mean, and its gradient in theta on the first axis."""
        return np.zeros(len(rows.Z)), np.zeros((1, len(rows.Z)))


class Axis(NamedTuple):
    """One independent effect. Its clusters are runs of the arranged design's stored rows, with ``copies`` of each."""

    variance: float
    loadings: Floats
    start: Indices
    copies: Indices


class RandomStructure:
    """This one has no random effects, and is false. Any parameters end theta, and vanish on their lower bounds."""

    parameters: tuple[RandomParameter, ...] = ()
    start: tuple[float, ...] = ()
    supremum_error = 1e-5  # In the log-likelihood, where the effects are infinite.
    description = ""  # Such as "a normal random intercept for site".

    def __bool__(self) -> bool:
        return bool(self.parameters)

    def arrange(self, design: Design) -> Design:
        """The design as the family's kernel is to read it, with the cells in the same order."""
        return design

    def integrate(self, kernel: Family) -> Likelihood:
        """The family's likelihood with the random effects integrated out."""
        return kernel

    def integrate_twins(self, kernel_of: Callable[[Design], Family], design: Design, first: int) -> Likelihood:
        """The same for two copies of the outermost cluster whose cells begin at ``first``."""
        return self.integrate(kernel_of(design))

    def soften(self, kernel: Family, integrated: Likelihood, scale: float) -> Likelihood:
        """That with the soft penalty, of this ``scale``."""
        raise NotImplementedError

    def search(self, solver: Newton, integrated: Likelihood, moderate: bool) -> Search:
        """The search that this likelihood needs, which also bounds the structure's parameters."""
        return Search(solver)

    def tied_search(self, solver: Newton, integrated: Likelihood, thorough: bool) -> Search:
        """The same under a restriction that ties its parameters to the coefficients."""
        return self.search(solver, integrated, False)

    def of_size(self, sd: float) -> Floats:
        """Its parameters for independent effects, each with this standard deviation on the linear predictor."""
        return np.empty(0)

    def from_user(self, values: Sequence[float]) -> Floats:
        """Its part of theta, at which ``parameters`` have these values."""
        pairs = zip(self.parameters, values, strict=True)
        return np.array([own.parameter.transform.from_user(value) for own, value in pairs])

    def admits(self, theta: Floats) -> bool:
        """Whether its parameters are surely within their bounds."""
        return True

    def axes(self, theta: Floats) -> list[Axis]:
        """The effects at theta as independent ones, innermost first."""
        return []

    def variance(self, theta: Floats) -> tuple[float, Floats]:
        """That of a typical row's effects, and its gradient."""
        return 0.0, np.zeros(len(theta))

    def shrinkage(self, theta: Floats) -> float:
        """A factor for theta that leaves the population's risks as they are, and keeps their integrals cheap."""
        return 1.0

    def vanishes(self, theta: Floats) -> bool:
        """Whether every random effect is 0."""
        return True

    def population(self, theta: Floats, intervals: Intervals) -> Effects:
        """The effects of a new cluster."""
        raise NotImplementedError

    def posterior(
        self, integrated: Callable[[], Likelihood], theta: Floats, z: float, scaled: Callable[[], Floats]
    ) -> Effects:
        """The effects of the fitted clusters, if not 0, with limits at normal scores of -z and z.

        If they are infinite, ``scaled`` finds each cell's contrasts in units of their size.
        """
        raise NotImplementedError

    def diverges(self, theta: Floats) -> bool:
        """Whether theta stands for a limit in which the random effects are infinite."""
        return False

    def direction(self, theta: Floats) -> Floats:
        """If so, theta in units of their standard deviation."""
        raise NotImplementedError

    def undetermined(self, integrated: Likelihood, theta: Floats) -> Floats:
        """And a basis of the ways in which the coefficients' direction can change without loss."""
        raise NotImplementedError

    def spares(self, theta: Floats, units: Floats) -> NDArray[np.bool]:
        """And which of these functions of theta, of length 1, stay finite since the effects miss some rows."""
        return np.zeros(len(units), bool)
