from typing import final

from rarefit._kernels.core.workspace import Workspace
from rarefit._kernels.solve.search import Search
from rarefit._types import Floats

@final
class Profiler(Workspace):
    def __init__(self, search: Search, direction: Floats, restart: Floats) -> None: ...
    def limit(self, start: Floats | None, path: Floats, scale: float, top: float, drop: float, side: int) -> float: ...
    def trace(self, points: Floats) -> Floats: ...
