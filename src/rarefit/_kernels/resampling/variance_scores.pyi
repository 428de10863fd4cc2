from rarefit._kernels.core.likelihood import Family
from rarefit._kernels.resampling.replicates import Statistic
from rarefit._kernels.solve.search import Search
from rarefit._types import Floats, Indices

class VarianceScores(Statistic):
    def __init__(self, search: Search, family: Family, start: Floats, z: Floats, slots: Indices) -> None: ...
