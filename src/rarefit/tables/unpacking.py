"""Results that unpack as SciPy's do."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Unpacks(Generic[T]):
    """A result with ``statistic`` and ``pvalue`` that also serves as that pair, or as another that it iterates."""

    __slots__ = ()

    def __iter__(self: Any) -> Iterator[T]:
        return iter((self.statistic, self.pvalue))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> T:
        return tuple(self)[index]
