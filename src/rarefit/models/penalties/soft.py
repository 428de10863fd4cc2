"""The soft penalty of Sterzinger and Kosmidis (2023): Firth's and one on log tau, scaled to fade as the data grow."""

import math

from rarefit._kernels.core import likelihood
from rarefit.models.families.base import Family
from rarefit.models.families.binomial import Binomial
from rarefit.models.penalties.firth import Firth
from rarefit.models.random.base import RandomStructure


def _scale(family: Family) -> float:
    return 2 * math.sqrt(len(family.basis) / family.n_trials)


class Soft(Firth):
    name = "soft"
    estimator = "softly penalized likelihood"

    def applies(self, family: Family, random: RandomStructure) -> bool:
        return isinstance(family, Binomial) and bool(random)

    def wrap(
        self, family: Family, random: RandomStructure, kernel: likelihood.Family, inner: likelihood.Likelihood
    ) -> likelihood.Likelihood:
        return random.soften(kernel, inner, _scale(family))

    def constant(self, family: Family) -> float:
        return _scale(family) * super().constant(family)
