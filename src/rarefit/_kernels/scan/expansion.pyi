from typing import Protocol, final, type_check_only

from rarefit._kernels.core.likelihood import Wrapper
from rarefit._kernels.families.binary import Binary
from rarefit._types import Floats

@type_check_only
class StoredCohort(Protocol):
    @property
    def people(self) -> Floats: ...

@final
class Expansion(Wrapper):
    def __init__(self, family: Binary, cohort: StoredCohort) -> None: ...
    def total_moments(self) -> Floats: ...
