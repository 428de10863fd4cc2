"""The interface of a random structure."""

from rarefit._kernels.core.likelihood import Family, Likelihood
from rarefit._kernels.solve.newton import Newton
from rarefit._kernels.solve.search import Search
from rarefit._types import Floats
from rarefit.models.parameters import RandomParameter


class RandomStructure:
    """This one has no random effects, and is false. Any parameters end theta, and vanish on their lower bounds."""

    parameters: tuple[RandomParameter, ...] = ()
    start: tuple[float, ...] = ()
    description = ""  # Such as "a normal random intercept for site".

    def __bool__(self) -> bool:
        return bool(self.parameters)

    def integrate(self, kernel: Family) -> Likelihood:
        """The family's likelihood with the random effects integrated out."""
        return kernel

    def search(self, solver: Newton, integrated: Likelihood, moderate: bool) -> Search:
        """The search that this likelihood needs, which also bounds the structure's parameters."""
        return Search(solver)

    def diverges(self, theta: Floats) -> bool:
        """Whether theta stands for a limit in which the random effects are infinite."""
        return False

    def direction(self, theta: Floats) -> Floats:
        """If so, theta in units of their standard deviation."""
        raise NotImplementedError

    def undetermined(self, integrated: Likelihood, theta: Floats) -> Floats:
        """And a basis of the ways in which the coefficients' direction can change without loss."""
        raise NotImplementedError
