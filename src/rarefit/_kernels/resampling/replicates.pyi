from collections.abc import Sequence
from typing import final

from rarefit._kernels.core.likelihood import Likelihood
from rarefit._kernels.core.workspace import Signal
from rarefit._types import Floats

class Sampler: ...
class Statistic: ...

@final
class Cache:
    def __init__(self, statistic: Statistic, expected: int) -> None: ...

@final
class Controls:
    def __init__(self, unpenalized: Likelihood, directions: Floats, theta: Floats) -> None: ...

@final
class Replicator:
    def __init__(self, statistic: Statistic, cache: Cache | None, seed: Sequence[int], signal: Signal) -> None: ...
    @property
    def signal(self) -> Signal: ...
    def run(
        self, sampler: Sampler, first: int, count: int, twice: bool = False, controls: Controls | None = None
    ) -> Floats: ...
    def null_fit(self) -> Floats: ...
