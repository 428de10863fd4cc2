from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.scan.expansion import Expansion
from rarefit._types import Floats, Indices

STATUSES: tuple[str, ...]
COLUMNS: tuple[str, ...]
LEAST_CARRIED: float

class Scanner:
    def __init__(self, firth: Expansion, plain: Expansion, drop: float, signal: Signal) -> None: ...
    def run(self, starts: Indices, people: Indices, doses: Floats) -> Floats: ...
