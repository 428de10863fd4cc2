"""The interface of a penalty."""

from rarefit._kernels.core import likelihood
from rarefit._kernels.solve.search import Search
from rarefit.models.families.base import Family
from rarefit.models.random.base import RandomStructure


class Penalty:
    """This one is no penalty, and is false. Any other keeps every estimate finite, and off any boundary."""

    name: str | None = None
    estimator = "maximum likelihood"
    adjective = ""  # Before "likelihood".

    def __bool__(self) -> bool:
        return self.name is not None

    def applies(self, family: Family, random: RandomStructure) -> bool:
        return True

    def wrap(
        self, family: Family, random: RandomStructure, kernel: likelihood.Family, inner: likelihood.Likelihood
    ) -> likelihood.Likelihood:
        """Add it to ``inner``, which is the family's ``kernel`` with any random effects integrated out."""
        return inner

    def constant(self, family: Family) -> float:
        """What its kernel leaves out."""
        return 0.0

    def search(self, inner: Search) -> Search:
        """Extend the search that the unpenalized likelihood needs."""
        return inner
