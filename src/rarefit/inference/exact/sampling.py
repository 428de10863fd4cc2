"""Monte Carlo from the conditional distribution, where it is too large to enumerate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rarefit._kernels.tables.swaps import Swaps
from rarefit._types import Floats, Indices
from rarefit.inference.exact.cells import Cells
from rarefit.inference.exact.distribution import Distribution, distinct
from rarefit.runtime.seeds import stream_key

MAX_RESAMPLES = 10_000_000
_PER_EVENT, _LEAST_SPACING, _MOST_SPACING = 5, 50, 2000  # Proposals between draws.
N_BATCHES = 25  # Stretches of the chain, taken as independent. Longer ones allow for more dependence.
_SEARCH_DRAWS, _MOST_SEARCHES = 1000, 40
_NEAR = 0.7  # Standard errors, over which draws can be reweighted with little loss.
_STRIDE = 2.0  # The longest step of a search, in standard errors or in log odds for each step of the lattice.


class Draws(NamedTuple):
    """``which`` is the value of each draw, in the chain's order. The data are one of them."""

    distribution: Distribution
    which: Indices

    def effective_size(self) -> float:
        """How many independent draws would tell the mean as well, by batch means."""
        sums = self.distribution.excess[self.which]
        sums = sums[:, sums.any(axis=0)]
        means = np.array([batch.mean(axis=0) for batch in np.array_split(sums, min(N_BATCHES, len(sums)))])
        sizes = len(means) * sums.var(axis=0) / np.maximum(means.var(axis=0, ddof=1), 1e-12 * sums.var(axis=0))
        return float(sizes.min(initial=len(sums)))


@dataclass(frozen=True, slots=True, eq=False)
class Chain:
    cells: Cells
    n_resamples: int
    seed: int

    def draw(self, coefficients: Floats, n: int) -> Draws:
        """Run both ways from the data, which so take a random place in a stationary chain (Besag and Clifford).

        Any p-value that ranks the data among the draws is then valid, however slowly the chain mixes. For that,
        nothing here may depend on the outcome but through what is conditioned on.
        """
        cells, rng = self.cells, np.random.default_rng(self.seed)
        codes = cells.others @ rng.integers(2**63, size=cells.others.shape[1])  # It wraps, and stays linear.
        order = np.lexsort([codes, cells.strata])
        codes, (starts, ends) = codes[order], cells.edges()
        alike = np.append(0, (np.diff(codes) != 0) | (np.diff(starts) != 0)).cumsum()
        table = np.column_stack(
            [cells.sizes[order], cells.events[order], codes, starts, ends, np.bincount(alike)[alike]]
        )
        offsets = (cells.offsets + cells.tested @ (coefficients * cells.units))[order]
        totals = np.bincount(cells.strata, cells.events)
        spacing = int(min(_LEAST_SPACING + _PER_EVENT * min(totals.sum(), len(order)), _MOST_SPACING))
        longest = math.sqrt(np.minimum(cells.sizes, totals[cells.strata]).max()) / 2
        free = int(next(iter(np.flatnonzero(order == cells.free)), -1))
        place = int(rng.integers(n + 1))
        before, after = (
            Swaps(table.copy(), cells.tested[order], offsets, free, longest, stream_key(self.seed), i).run(
                count, spacing
            )
            for i, count in enumerate([place, n - place])
        )
        excess, which = distinct(cells, np.concatenate([before[:0:-1], after]))
        return Draws(Distribution(excess, np.log(np.bincount(which)) - excess @ coefficients), which)

    def solve(self, find: Callable[[Distribution], float], start: float) -> float:
        """What ``find`` gives for draws made near its answer. NaN if the search does not settle."""
        value, n = start, min(_SEARCH_DRAWS, self.n_resamples)
        for _ in range(_MOST_SEARCHES):
            distribution, which = self.draw(np.array([value]), n)
            sums = distribution.excess[which, 0]
            if not sums.any():
                value = (value + start) / 2
                continue
            root, spread = find(distribution), sums.std()
            piled_on_edge = math.isinf(root) and np.mean(sums == 0) > 0.5
            if piled_on_edge or abs(root - value) * spread < _NEAR:
                if n == self.n_resamples:
                    return root
                n = self.n_resamples
            stride = min((_STRIDE + abs(sums.mean()) / spread) / spread, _STRIDE / self.cells.units[0])
            value += 0 if piled_on_edge else min(max(root - value, -stride), stride)
        return math.nan
