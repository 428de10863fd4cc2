from typing import final

from rarefit._kernels.random.intercept import Mixed
from rarefit._kernels.solve.newton import Newton
from rarefit._kernels.solve.search import Search

@final
class TauSearch(Search):
    def __init__(self, solver: Newton, mixed: Mixed, largest_tau: float) -> None: ...
