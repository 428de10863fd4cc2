import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.tables.nodes import TooLarge as TooLarge

class Network:
    n_nodes: int
    n_paths: int
    steps: int
    def __init__(
        self,
        rows: NDArray[np.int64],
        columns: NDArray[np.int64],
        cells: list[int],
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        log_factorials: NDArray[np.float64],
        plain: NDArray[np.float64] | None,
        tolerance: float,
        max_steps: int,
        max_bytes: int,
    ) -> None: ...
    def advance(self) -> None: ...
    def forecast(self, depth: int, n_probes: int) -> float: ...
    def finish(self, tie_share: float) -> float: ...
