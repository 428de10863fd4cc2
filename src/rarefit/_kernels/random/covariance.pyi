from collections.abc import Sequence

class Covariance:
    def __init__(self, sizes: Sequence[int]) -> None: ...
