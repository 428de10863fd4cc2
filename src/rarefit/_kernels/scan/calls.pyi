from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats, Indices

def list_calls(block: NDArray[np.int8]) -> tuple[Indices, Indices, Floats]: ...
def select(
    calls: Any, places: Indices | None, shares: Floats | None, total_share: float, n: int, flip: bool, haploid: bool
) -> tuple[tuple[Indices, Indices, Floats, NDArray[np.bool]], Floats]: ...
