from rarefit._kernels.core.likelihood import Family
from rarefit._types import Floats

class Binary(Family):
    def __init__(self, design: object) -> None: ...

def log_coefficients(events: Floats, trials: Floats, weights: Floats | None) -> float: ...
