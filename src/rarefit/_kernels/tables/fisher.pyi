import numpy as np
from numpy.typing import NDArray

from rarefit._types import Counts, Floats

RULES: dict[str, int]

def pvalues(counts: Counts, rule: int, share: float) -> Floats: ...
def narrowed(counts: NDArray[np.int64]) -> Counts | None: ...
