from typing import Final

LINKS: Final[dict[str, int]]
