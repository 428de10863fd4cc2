from typing import final

from rarefit._kernels.likelihood import Likelihood, Workspace
from rarefit._types import Floats

@final
class Signal:
    stop: bool

@final
class Newton(Workspace):
    signal: Signal
    def __init__(self, likelihood: Likelihood, thorough: bool) -> None: ...
    @property
    def likelihood(self) -> Likelihood: ...
    @property
    def evaluations(self) -> int: ...
    def restrict(self, rows: Floats, values: Floats) -> None: ...
    def bound(self, j: int, lower: float, upper: float) -> None: ...
    def relax(self, linear: float, quadratic: float) -> None: ...
