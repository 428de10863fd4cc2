from rarefit._kernels.core.likelihood import Family

class Adjacent(Family):
    def __init__(self, design: object, n_levels: int) -> None: ...
