import numpy as np
from numpy.typing import NDArray

class Swaps:
    def __init__(
        self,
        cells: NDArray[np.int64],
        pairs: NDArray[np.int64],
        tested: NDArray[np.int64],
        offsets: NDArray[np.float64],
        free: int,
        longest: float,
        key: list[int],
        index: int,
    ) -> None: ...
    def run(self, n_draws: int, spacing: int) -> NDArray[np.int64]: ...
