from rarefit._kernels.core.likelihood import Family, Likelihood
from rarefit._kernels.random.covariance import Covariance
from rarefit._kernels.random.hierarchy import Hierarchy
from rarefit._types import Floats, Indices

LARGEST_SD: float
ZERO_VARIANCE: float

class Multilevel(Likelihood):
    def __init__(
        self, family: Family, hierarchy: Hierarchy, covariance: Covariance, unit_information: float
    ) -> None: ...
    def posteriors(self, theta: Floats, first: int, end: int, tolerance: float) -> tuple[Indices, Floats, Floats]: ...
