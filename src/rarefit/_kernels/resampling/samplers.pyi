from collections.abc import Sequence

from rarefit._kernels.core.likelihood import Likelihood
from rarefit._kernels.resampling.replicates import Sampler
from rarefit._types import Floats, Indices

class Simulated(Sampler):
    def __init__(self, theta: Floats) -> None: ...

class Given(Sampler):
    def __init__(self, counts: Floats, cell_of_row: Indices) -> None: ...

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
