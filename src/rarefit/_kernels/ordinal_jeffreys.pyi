from rarefit._kernels.likelihood import Wrapper
from rarefit._kernels.ordinal import Ordinal
from rarefit._types import Floats

class OrdinalJeffreys(Wrapper):
    def __init__(self, family: Ordinal, merging: bool) -> None: ...
    def augmented_information(self, theta: Floats) -> Floats: ...
