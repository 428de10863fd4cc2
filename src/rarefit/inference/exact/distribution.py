"""The conditional distribution of the tested sums, by enumeration, and what follows from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rarefit._kernels.tables.nodes import TooLarge
from rarefit._kernels.tables.sums import Sums
from rarefit._types import Floats, Indices
from rarefit.inference.exact.cells import Cells, Whole

MAX_STEPS = 600_000_000
MAX_BYTES = 500_000_000
_MOST_BOUNDS = 2_000_000  # Cells times bounds on each, which take about 100 bytes to work out.
_PIVOTS = 7  # For each covariate. More prune little more, and each costs a step at every node.
TIED = 1e-10  # In a log probability: above the rounding of a million stages.
_FARTHEST = 1e15  # A log odds ratio across the whole distribution, at which only one value has any weight.
USUAL_LEVEL = 0.05


def log_total(logs: Floats) -> float:
    top = float(logs.max(initial=-math.inf))
    with np.errstate(under="ignore"):
        return top + math.log(np.exp(logs - top).sum()) if top > -math.inf else top


def _root(rising: Callable[[float], float], scale: float) -> float:
    """Infinite if the function never changes sign."""
    from scipy.optimize import brentq

    start = rising(0.0)
    near, far = 0.0, math.copysign(1, -start)
    while math.isfinite(start) and abs(far) < _FARTHEST:
        if rising(far / scale) * start <= 0:
            return float(brentq(lambda x: rising(x / scale), near, far, xtol=1e-12)) / scale
        near, far = far, 4 * far
    return far * math.inf


@dataclass(frozen=True, slots=True, eq=False)
class Distribution:
    """Each value of the tested sums less the observed ones, and its log weight where the coefficients are 0."""

    excess: Floats
    log_weights: Floats

    @property
    def observed(self) -> int:
        return int(abs(self.excess).sum(axis=1).argmin())

    def at(self, coefficients: Floats) -> Floats:
        """Log probabilities."""
        logs = self.log_weights + self.excess @ coefficients
        return np.asarray(logs - log_total(logs))

    def distances(self, logs: Floats) -> Floats:
        """From the mean, in standard deviations: the root of the conditional score statistic."""
        with np.errstate(under="ignore"):
            chances = np.exp(logs)
            scaled = self.excess / np.maximum(abs(self.excess).max(axis=0), 1e-300)
            centred = scaled - chances @ scaled
            precision = np.linalg.pinv((centred.T * chances) @ centred, hermitian=True)
            return np.asarray(np.sqrt(abs(np.vecdot(centred @ precision, centred))))

    def is_flat(self, logs: Floats) -> bool:
        """Whether so many values tie as least probable that only an order by distance could ever reject."""
        distances = self.distances(logs)
        floors = logs[logs <= logs.min() + TIED], logs[distances >= distances.max() - TIED]
        return log_total(floors[0]) > math.log(USUAL_LEVEL) > log_total(floors[1]) + math.log(2)

    def estimate(self) -> float:
        """The coefficient under which the mean sum is the observed one."""
        t = self.excess[:, 0]
        with np.errstate(divide="ignore"):
            logs = self.log_weights + np.log(abs(t))
        return _root(lambda b: log_total((logs + b * t)[t > 0]) - log_total((logs + b * t)[t < 0]), np.ptp(t))

    def limit(self, side: int, tail: float, share: float) -> float:
        """Where the sums above (side 1) or below (-1) the observed one, with a share of it, have chance ``tail``."""
        if tail == 0:
            return -side * math.inf
        t = side * self.excess[:, 0]
        with np.errstate(divide="ignore"):
            counted = np.where(t == 0, share, t > 0)
            inside, outside = self.log_weights + np.log(counted), self.log_weights + np.log1p(-counted)
        target = math.log(tail / (1 - tail))
        return side * _root(lambda b: log_total(inside + b * t) - log_total(outside + b * t) - target, np.ptp(t))


def distinct(cells: Cells, steps: Whole) -> tuple[Floats, Indices]:
    """The distinct rows of tested sums, in the user's units, and which of them each row is."""
    steps = steps.copy()
    for column, slack in zip(steps.T, cells.slack[cells.others.shape[1] :], strict=True):
        if slack:
            column[abs(column) <= slack] = 0
            values, inverse = np.unique(column, return_inverse=True)
            starts = np.append(True, np.diff(values) > slack)
            column[:] = np.where(column == 0, 0, values[starts][starts.cumsum() - 1][inverse])
    values, inverse = np.unique(steps[:, 0] if steps.shape[1] == 1 else steps, axis=0, return_inverse=True)
    return values.reshape(len(values), -1) * cells.units, inverse


def _after(values: Whole, ends: Indices) -> Whole:
    """For each cell, the sum over the later ones up to its end."""
    sums = values.cumsum(axis=0)
    return np.asarray(sums[ends - 1] - sums)


def _bounds(cells: Cells, totals: Whole) -> Whole:
    """What the cells after each can supply of a covariate's sum, less a pivot for each event left in its stratum.

    Within the stratum that is between the sums of the negative and of the positive terms. Each later stratum supplies
    at least its smallest values and at most its largest.
    """
    (n, k), (starts, ends) = cells.others.shape, cells.edges()
    bounds: list[Whole] = []
    for j, column in enumerate(cells.others.T):
        later = []
        for sign in 1, -1:
            order = np.lexsort([sign * column, cells.strata])
            before = (sums := cells.sizes[order].cumsum() - cells.sizes[order]) - sums[starts]
            supplied = (np.clip(totals - before, 0, cells.sizes[order]) * column[order]).cumsum()
            later.append(supplied[-1] - supplied[ends - 1] - sign * cells.slack[j])
        for pivot in np.unique(np.quantile(np.unique(column), np.linspace(0, 1, _PIVOTS), method="nearest")):
            if n * len(bounds) > _MOST_BOUNDS:
                raise TooLarge
            terms = cells.sizes * (column - pivot)
            low, high = _after(np.minimum(terms, 0), ends) + later[0], _after(np.maximum(terms, 0), ends) + later[1]
            bounds.append(np.column_stack([np.full(n, j + 1), np.full(n, pivot), low, high]))
    return np.stack(bounds, axis=1) if k else np.zeros((n, 0, 4), np.int64)


def enumerate_sums(cells: Cells) -> Distribution:
    """Raises ``TooLarge`` past the limits."""
    (n, df), (starts, ends) = cells.tested.shape, cells.edges()
    if not n:
        return Distribution(np.zeros((1, df)), np.zeros(1))
    totals = np.bincount(cells.strata, cells.events).astype(np.int64)[cells.strata]
    values = np.ascontiguousarray(np.column_stack([np.ones(n, np.int64), cells.others, cells.tested]))
    stages = [cells.sizes, cells.events, totals, totals * (starts == np.arange(n)), _after(cells.sizes, ends)]
    keys, logs = Sums(np.append(0, cells.events @ values[:, 1:]), MAX_STEPS, MAX_BYTES).run(
        values, np.column_stack(stages), _bounds(cells, totals), cells.offsets, cells.free
    )
    excess, which = distinct(cells, -keys[:, -df:])
    log_weights = np.full(len(excess), -np.inf)
    with np.errstate(under="ignore"):
        np.logaddexp.at(log_weights, which, logs)
    return Distribution(excess, log_weights)
