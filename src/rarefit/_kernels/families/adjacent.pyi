from rarefit._kernels.core.likelihood import StoredDesign
from rarefit._kernels.families.ordinal import Ordinal

class Adjacent(Ordinal):
    def __init__(self, design: StoredDesign, n_levels: int) -> None: ...
