"""Monte Carlo from the conditional distribution, where it is too large to enumerate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rarefit._kernels.tables.swaps import Swaps
from rarefit._lazy import cached_property
from rarefit._types import Floats, Indices
from rarefit.inference.exact.cells import Cells, Whole
from rarefit.inference.exact.distribution import Distribution, distinct
from rarefit.runtime.seeds import stream_key

MAX_RESAMPLES = 10_000_000
_PER_EVENT, _LEAST_SPACING, _MOST_SPACING = 5, 50, 2000  # Proposals between draws.
_MOST_PAIRS = 250_000  # Of cells that are listed to end a proposal. A longer list would leave the cache.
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


def _n_alike(*keys: Whole | Indices) -> Indices:
    """For sorted keys, how many rows equal each."""
    runs = np.any([np.diff(key, prepend=key[:1]) != 0 for key in keys], axis=0).cumsum()
    return np.asarray(np.bincount(runs)[runs])


def _pairs(codes: Whole, starts: Indices, ends: Indices) -> Whole:
    """Every two cells of a stratum, in as many of the smallest strata as there is room for."""
    lengths = ends - starts
    ascending = np.sort(lengths)
    too_long = ascending[ascending.cumsum() > _MOST_PAIRS].min(initial=len(codes) + 1)
    lengths = np.where(lengths < too_long, lengths, 0)
    sources = np.arange(len(codes)).repeat(lengths)
    targets = np.arange(len(sources)) - (lengths.cumsum() - lengths - starts)[sources]
    pairs = np.column_stack([codes[targets] - codes[sources], sources, targets])[sources != targets]
    pairs = pairs[pairs[:, 0].argsort(kind="stable")]
    return np.ascontiguousarray(np.insert(pairs, 1, _n_alike(pairs[:, 0]), axis=1))


@dataclass(frozen=True, eq=False)
class Chain:
    cells: Cells
    n_resamples: int
    seed: int

    @cached_property
    def _layout(self) -> tuple[Indices, Whole, Whole]:
        """The kernel's order of the cells, and its cells and pairs."""
        cells, (starts, ends) = self.cells, self.cells.edges()
        multipliers = np.random.default_rng(0).integers(2**63, size=cells.others.shape[1])
        codes = cells.others @ multipliers  # It wraps, and stays linear.
        order = np.lexsort([codes, cells.strata])
        codes = codes[order]
        table = np.column_stack([codes, _n_alike(codes, starts), cells.sizes[order], cells.events[order], starts, ends])
        return order, table, _pairs(codes, starts, ends)

    def draw(self, coefficients: Floats, n: int) -> Draws:
        """Run both ways from the data, which so take a random place in a stationary chain (Besag and Clifford).

        Any p-value that ranks the data among the draws is then valid, however slowly the chain mixes. For that,
        nothing here may depend on the outcome but through what is conditioned on.
        """
        cells, (order, table, pairs) = self.cells, self._layout
        offsets = (cells.offsets + cells.tested @ (coefficients * cells.units))[order]
        totals = np.bincount(cells.strata, cells.events)
        spacing = int(min(_LEAST_SPACING + _PER_EVENT * min(totals.sum(), len(order)), _MOST_SPACING))
        longest = math.sqrt(np.minimum(cells.sizes, totals[cells.strata]).max()) / 2
        free = int(next(iter(np.flatnonzero(order == cells.free)), -1))
        place, key = int(np.random.default_rng(self.seed).integers(n + 1)), stream_key(self.seed)
        before, after = (
            Swaps(table.copy(), pairs, cells.tested[order], offsets, free, longest, key, i).run(count, spacing)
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
