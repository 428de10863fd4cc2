from rarefit._kernels.core.likelihood import Family

class Intervals(Family):
    def __init__(self, design: object, n_levels: int, link: int, sequential: bool) -> None: ...
