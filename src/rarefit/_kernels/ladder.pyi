from typing import Final, final

from rarefit._kernels.explorer import Explorer

LARGEST_TAU: Final[float]

def tau_of(spread: float, knee: float) -> float: ...
def spread_of(tau: float, knee: float) -> float: ...

@final
class Ladder(Explorer): ...
