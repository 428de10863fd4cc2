from typing import Final, final

from rarefit._kernels.core.workspace import Signal, Workspace
from rarefit._kernels.scan.expansion import Expansion
from rarefit._types import Floats, Indices

STATUSES: Final[tuple[str, ...]]
COLUMNS: Final[tuple[str, ...]]
LEAST_CARRIED: Final[float]

@final
class Scanner(Workspace):
    def __init__(self, firth: Expansion, plain: Expansion, drop: float, signal: Signal) -> None: ...
    def run(self, starts: Indices, people: Indices, doses: Floats) -> Floats: ...
