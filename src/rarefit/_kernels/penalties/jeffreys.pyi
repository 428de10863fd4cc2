from rarefit._kernels.core.likelihood import Family, Likelihood, Wrapper

class Jeffreys(Wrapper):
    def __init__(self, family: Family, inner: Likelihood, scale: float) -> None: ...
