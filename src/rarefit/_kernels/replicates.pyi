from collections.abc import Sequence
from typing import Final, final

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.likelihood import Likelihood, Workspace
from rarefit._kernels.newton import Signal
from rarefit._kernels.search import Search
from rarefit._types import Floats, Indices

SEPARATED: Final[int]
BOUNDARY: Final[int]
EVENT_FREE: Final[int]
DIVERGED: Final[int]
EMPTY_LEVEL: Final[int]
DOUBTFUL: Final[int]

@final
class Cache(Workspace):
    def __init__(self, likelihood: Likelihood, expected: int) -> None: ...

@final
class Replicator(Workspace):
    def __init__(
        self,
        null: Search,
        full: Search,
        plain: Search,
        start: Floats,
        plain_start: Floats,
        always_check: bool,
        cache: Cache,
        seed: Sequence[int],
    ) -> None: ...
    @property
    def likelihood(self) -> Likelihood: ...
    @property
    def signal(self) -> Signal: ...
    def null_fit(self) -> Floats: ...
    def run(self, source: Floats, first: int, count: int, twice: bool) -> tuple[Floats, Floats, NDArray[np.uint8]]: ...
    def fit_rows(self, counts: Floats, cell_of_row: Indices) -> Floats: ...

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
