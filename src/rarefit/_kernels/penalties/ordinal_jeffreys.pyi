from rarefit._kernels.core.likelihood import Family, Wrapper

class OrdinalJeffreys(Wrapper):
    def __init__(self, family: Family, merging: bool) -> None: ...
