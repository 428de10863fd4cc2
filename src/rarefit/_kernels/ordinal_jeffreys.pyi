from rarefit._kernels.likelihood import Wrapper
from rarefit._kernels.ordinal import Ordinal

class OrdinalJeffreys(Wrapper):
    def __init__(self, family: Ordinal, merging: bool) -> None: ...
