from typing import final

from rarefit._kernels.likelihood import Family, Wrapper
from rarefit._types import Floats

@final
class Mixed(Wrapper):
    def __init__(self, family: Family, unit_information: float) -> None: ...
    def posteriors(self, theta: Floats) -> tuple[list[Floats], list[Floats], list[Floats]]: ...
