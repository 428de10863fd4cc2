from typing import final

from rarefit._kernels.core.likelihood import Family
from rarefit._kernels.solve.search import Search
from rarefit._types import Floats

@final
class Fitter:
    def __init__(
        self, family: Family, plain: Search | None, search: Search, far_tails: tuple[float, float]
    ) -> None: ...
    def run(self, start: Floats) -> tuple[Floats, float, Floats | None]: ...
