from rarefit._kernels.core.workspace import Signal
from rarefit._types import Floats

class Margins:
    log_observed: float
    def __init__(self, table: Floats) -> None: ...
    def count_extreme(self, key: list[int], signal: Signal, first: int, count: int) -> tuple[int, int]: ...
