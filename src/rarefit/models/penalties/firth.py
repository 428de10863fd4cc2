"""Firth's penalty: half the log determinant of the expected information."""

import math

from rarefit._kernels.core import likelihood
from rarefit._kernels.penalties.multistart import Multistart
from rarefit._kernels.solve.search import Search
from rarefit.models.families.base import Family
from rarefit.models.penalties.base import Penalty
from rarefit.models.random.base import RandomStructure


class Firth(Penalty):
    name = "firth"
    estimator = "Firth's penalized likelihood"
    adjective = "penalized "

    def applies(self, family: Family, random: RandomStructure) -> bool:
        return not (random or family.data.n_nominal)

    def wrap(
        self, family: Family, random: RandomStructure, kernel: likelihood.Family, inner: likelihood.Likelihood
    ) -> likelihood.Likelihood:
        return family.jeffreys(kernel)

    def constant(self, family: Family) -> float:
        """The determinant is that of the user's columns; the basis is triangular."""
        return -sum(map(math.log, family.design.basis.diagonal().tolist()))

    def search(self, inner: Search) -> Search:
        return Multistart(inner)
