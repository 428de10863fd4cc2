from rarefit._kernels.solve.search import Search

class Multistart(Search):
    def __init__(self, inner: Search) -> None: ...
