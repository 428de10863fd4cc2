from typing import final

from rarefit._kernels.solve.search import Search

@final
class Multistart(Search):
    def __init__(self, inner: Search) -> None: ...
