from collections.abc import Sequence

from rarefit._kernels.core.likelihood import Family
from rarefit._types import Floats, Indices

class Hierarchy:
    def __init__(
        self, family: Family, levels: Sequence[int], starts: Sequence[Indices], z: Floats, pattern: Indices
    ) -> None: ...
