from typing import final

from rarefit._kernels.likelihood import Workspace
from rarefit._kernels.newton import Newton
from rarefit._types import Floats

@final
class Profiler(Workspace):
    def __init__(self, search: Newton, direction: Floats, restart: Floats) -> None: ...
    def limit(self, start: Floats | None, path: Floats, scale: float, top: float, drop: float, side: int) -> float: ...
    def trace(self, points: Floats) -> Floats: ...
