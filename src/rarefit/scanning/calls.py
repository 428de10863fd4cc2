"""Blocks of calls: the nonzero doses of each variant."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.scan.calls import select
from rarefit._types import Floats, Indices


class Calls(NamedTuple):
    """Compressed sparse columns. A missing call is NaN; a ``flipped`` variant's doses count its other allele."""

    starts: Indices
    people: Indices
    doses: Floats
    flipped: NDArray[np.bool]

    def variant(self, j: int) -> tuple[Indices, Floats]:
        part = slice(self.starts[j], self.starts[j + 1])
        return self.people[part], self.doses[part]

    def without(self, emptied: NDArray[np.bool]) -> "Calls":
        """With no entries in some variants."""
        sizes = np.diff(self.starts)
        kept = np.repeat(~emptied, sizes)
        return Calls(np.append(0, (sizes * ~emptied).cumsum()), self.people[kept], self.doses[kept], self.flipped)


class Sample(NamedTuple):
    """``n`` of the people. ``places`` gives everyone's position among them, or -1; None stands for all of them."""

    n: int
    places: Indices | None = None
    shares: Floats | None = None  # Half of each one's ploidy.
    total_share: float = 0.0

    def with_ploidy(self, copies: NDArray[np.int8] | None) -> "Sample":
        if copies is None:
            return self
        shares = (copies if self.places is None else copies[self.places >= 0]) / 2
        return Sample(self.n, self.places, shares, float(shares.sum()))

    def rarer(self, calls: Calls, flip: bool = True, haploid: bool = False) -> tuple[Calls, Floats]:
        """Their doses of the allele that is rarer among them, and each variant's copies of it and of both alleles."""
        total = self.n if self.shares is None else self.total_share
        arrays, counts = select(calls, self.places, self.shares, total, self.n, flip, haploid)
        return Calls(*arrays), counts
