from collections.abc import Sequence

from rarefit._types import Floats

def uniforms(key: Sequence[int], index: int, n: int) -> Floats: ...
