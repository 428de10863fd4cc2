from rarefit._kernels.likelihood import StoredDesign
from rarefit._kernels.ordinal import Ordinal

class Adjacent(Ordinal):
    def __init__(self, design: StoredDesign, n_levels: int) -> None: ...
