import numpy as np
from numpy.typing import NDArray

class Sums:
    steps: int
    def __init__(self, start: NDArray[np.int64], max_steps: int, max_bytes: int, walkers: int = 0) -> None: ...
    def run(
        self,
        values: NDArray[np.int64],
        stages: NDArray[np.int64],
        bounds: NDArray[np.int64],
        offsets: NDArray[np.float64],
        free: int,
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]: ...
