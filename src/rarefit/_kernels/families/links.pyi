from typing import Final

from rarefit._types import Floats

CODES: Final[dict[str, int]]

def interval(link: int, low: Floats, high: Floats) -> tuple[Floats, Floats]: ...
