from rarefit._kernels.binary import Binary
from rarefit._kernels.likelihood import Likelihood, Wrapper

class Jeffreys(Wrapper):
    def __init__(self, family: Binary, inner: Likelihood, scale: float) -> None: ...

class Soft(Jeffreys): ...
