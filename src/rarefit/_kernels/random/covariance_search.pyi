from rarefit._kernels.random.multilevel import Multilevel
from rarefit._kernels.solve.newton import Newton
from rarefit._kernels.solve.search import Search

class CovarianceSearch(Search):
    def __init__(self, solver: Newton, model: Multilevel, largest_sd: float) -> None: ...
