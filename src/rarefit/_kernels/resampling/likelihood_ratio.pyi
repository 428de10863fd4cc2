from enum import IntFlag
from typing import Any

from rarefit._kernels.core.likelihood import Likelihood
from rarefit._kernels.resampling.replicates import Statistic
from rarefit._kernels.solve.search import Search
from rarefit._types import Floats

class Flag(IntFlag):
    SEPARATED = 1
    BOUNDARY = 2
    EVENT_FREE = 4
    DIVERGED = 8
    EMPTY_LEVEL = 16

class LikelihoodRatio(Statistic):
    def __init__(
        self, null: Search, full: Search, plain: Search, start: Floats, plain_start: Floats, always_check: bool
    ) -> None: ...

class Refit(LikelihoodRatio):
    def __init__(self, unpenalized: Likelihood, *arguments: Any) -> None: ...
