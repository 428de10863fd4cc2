from typing import final

from rarefit._kernels.likelihood import Family, Wrapper

@final
class Mixed(Wrapper):
    def __init__(self, family: Family, unit_information: float) -> None: ...
