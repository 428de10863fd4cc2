from collections.abc import Sequence
from typing import Final, final

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.likelihood import Likelihood, Workspace
from rarefit._kernels.newton import Newton
from rarefit._types import Floats, Indices

SEPARATED: Final[int]
BOUNDARY: Final[int]
EVENT_FREE: Final[int]
DIVERGED: Final[int]
EMPTY_LEVEL: Final[int]

@final
class Cache(Workspace):
    def __init__(self, likelihood: Likelihood, expected: int) -> None: ...

@final
class Replicator(Workspace):
    def __init__(
        self,
        null: Newton,
        full: Newton,
        plain: Newton,
        start: Floats,
        plain_start: Floats,
        always_check: bool,
        cache: Cache,
        seed: Sequence[int],
    ) -> None: ...
    def run(self, first: int, count: int, twice: bool) -> tuple[Floats, Floats, NDArray[np.uint8]]: ...

def simulate_rows(
    likelihood: Likelihood,
    theta: Floats,
    seed: Sequence[int],
    first: int,
    cell_of_row: Indices,
    row_sizes: Floats,
    cell_sizes: Floats,
    out: Floats,
) -> None: ...
