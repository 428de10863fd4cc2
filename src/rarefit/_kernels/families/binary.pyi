from typing import final

from rarefit._kernels.core.likelihood import Family, StoredDesign
from rarefit._types import Floats

@final
class Binary(Family):
    def __init__(self, design: StoredDesign) -> None: ...

def log_coefficients(events: Floats, trials: Floats, weights: Floats | None) -> float: ...
