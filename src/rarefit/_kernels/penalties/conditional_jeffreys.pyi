from rarefit._kernels.core.likelihood import Family, Wrapper

class ConditionalJeffreys(Wrapper):
    def __init__(self, family: Family) -> None: ...
