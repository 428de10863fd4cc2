from typing import final

from rarefit._kernels.mixed import Mixed
from rarefit._kernels.newton import Newton
from rarefit._kernels.search import Search

@final
class TauSearch(Search):
    def __init__(self, solver: Newton, mixed: Mixed) -> None: ...
