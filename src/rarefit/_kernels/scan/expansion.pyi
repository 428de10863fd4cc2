from rarefit._kernels.core.likelihood import Wrapper
from rarefit._kernels.families.binary import Binary
from rarefit._types import Floats

class Expansion(Wrapper):
    def __init__(self, family: Binary, cohort: object) -> None: ...
    def total_moments(self) -> Floats: ...
