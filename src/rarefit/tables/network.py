"""Set up and steer the exact sum over r x c tables."""

import math
from decimal import Context
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.tables.network import Network, TooLarge
from rarefit._types import Floats

MAX_STEPS = 500_000_000
MAX_BYTES = 900_000_000
MAX_CELL_VALUES = 500_000
MAX_CELLS = 20_000
_BITS = 128
_PATH_STEPS = 100  # What it costs to carry a path forward, against one ending, most of which are pruned.
_MOST_CARRIED = 150_000_000
_MOST_PRUNED = 4000  # Observations.
_WORTH_FORECAST = 5_000_000  # Steps.
_PROBES = 1000, 20_000
_MARGIN = 1.2  # By which a forecast must exceed the steps that are left.
_GROWTH_MARGIN = 8  # The same for a projection of growth, which in 338 varied tables was at most 5 times too high.


def log_pvalue_ratio(table: NDArray[np.int64], tie_share: float) -> float:
    """log(p-value / the table's probability), for a table with no empty line. Raises ``TooLarge`` past the limits."""
    if table.size > MAX_CELLS:
        raise TooLarge
    if table.shape[0] > table.shape[1]:
        table = table.T
    rows, columns = np.sort(table.sum(axis=1)), np.sort(table.sum(axis=0))
    starts, ends = _cell_ranges(rows, columns)
    if (ends - starts).sum() > MAX_CELL_VALUES:
        raise TooLarge
    cells = table.ravel().tolist()
    costs, tolerance = _log_factorials(starts, ends, rows, columns)
    network = Network(
        rows, columns, cells, starts, ends, costs, _plain_logs(int(rows.sum()), starts), tolerance, MAX_STEPS, MAX_BYTES
    )
    log_fillings = _log_fillings(rows, columns[:-1])
    log_endings = np.cumsum(log_fillings[::-1])[::-1]
    stage, spent, log_growth = 0, 0, 0.0
    while True:
        log_paths, log_searches = math.log(network.n_paths), math.log(network.n_nodes) + log_endings[stage:]
        if stage == len(columns) - 2 or _finishes(log_carried := log_paths + log_fillings[stage], log_searches[0]):
            _refuse_if_hopeless(network, len(columns) - stage, log_searches[0], 1)
            return network.finish(tie_share)
        _refuse_if_hopeless(network, 1, log_carried, 1)
        if log_carried > math.log(_WORTH_FORECAST):  # The column after costs less only as far as this one merges nodes.
            log_bound = log_carried + log_fillings[stage + 1]
            _refuse_if_hopeless(network, 2, log_bound, network.n_nodes * float(math.factorial(len(rows))))
        if network.steps > _WORTH_FORECAST and log_growth > 0:
            # Steady growth would bring the finish soonest. But it fades: in small cells, whose costs often tie, and
            # where pruning already holds it far below the number of fillings.
            ahead = np.arange(len(log_searches))
            done = _finishes(log_paths + log_growth * ahead + log_fillings[stage:], log_searches)[:-1]
            kept = (log_growth / log_fillings[stage - 1]) ** 0.25 / (1 + len(rows) / columns[stage - 1])
            log_scales = log_growth * np.cumsum(kept ** (1 + ahead[: np.append(done, True).argmax()]))
            if spent * np.exp(log_scales.clip(max=50)).sum() > _GROWTH_MARGIN * (MAX_STEPS - network.steps):
                raise TooLarge
        before = network.steps
        network.advance()
        stage, spent, log_growth = stage + 1, network.steps - before, math.log(network.n_paths) - log_paths


def _finishes(log_carried: Floats, log_searches: Floats) -> NDArray[np.bool]:
    """Whether listing the endings is better than carrying the paths through another column."""
    too_many = (log_carried > math.log(_MOST_CARRIED)) & (log_searches < math.log(MAX_STEPS))
    return too_many | (log_searches < log_carried + math.log(_PATH_STEPS))


def _refuse_if_hopeless(network: Network, depth: int, log_bound: float, saving: float) -> None:
    """If listing so many more columns is clearly too much. A larger forecast has to confirm the first."""
    most = _MARGIN * saving * (MAX_STEPS - network.steps)
    if log_bound > math.log(saving * _WORTH_FORECAST) and all(network.forecast(depth, n) > most for n in _PROBES):
        raise TooLarge


def _plain_logs(total: int, starts: NDArray[np.int64]) -> Floats | None:
    """What pruning needs, if costs are plain log factorials that doubles hold well enough."""
    if starts.tolist() != [0] or total > _MOST_PRUNED:
        return None
    return np.array([[math.lgamma(n + 1) for n in range(total + 1)], [math.log(n or 1) for n in range(total + 1)]])


def _log_fillings(rows: NDArray[np.int64], columns: NDArray[np.int64]) -> Floats:
    """The logarithm of a bound on the ways to fill each column."""
    free = len(rows) - 1
    unbounded = [math.log(math.comb(total + free, free)) for total in columns.tolist()]
    return np.asarray(np.minimum(unbounded, np.log1p(np.minimum.outer(columns, rows[:-1])).sum(axis=1)))


def _cell_ranges(rows: NDArray[np.int64], columns: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Disjoint ranges that hold every value a cell can take. They are short for a rare outcome, whatever the total."""
    lows = np.maximum(np.add.outer(rows, columns) - rows.sum(), 0).ravel()
    order = lows.argsort()
    lows, ends = lows[order], np.maximum.accumulate(np.minimum.outer(rows, columns).ravel()[order] + 1)
    gaps = lows[1:] > ends[:-1]
    return lows[np.append(True, gaps)], ends[np.append(gaps, True)]


def _log_factorials(
    starts: NDArray[np.int64], ends: NDArray[np.int64], rows: NDArray[np.int64], columns: NDArray[np.int64]
) -> tuple[Floats, float]:
    """log(n! / start!) in two parts, and a bound on the rounding in a table's sum of them.

    A cell never leaves its range, so the start's factorial is common to all tables.
    """
    values: list[int] = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        context = Context(prec=50)
        first = int(context.multiply(context.ln(start + 1), 1 << _BITS))
        logs = accumulate(map(_log_step, range(start + 2, end)), initial=first)
        values += list(accumulate(logs, initial=0))[: end - start]
    n_cells, total = len(rows) * len(columns), int(rows.sum())
    largest_sum = min(n_cells * (max(values) >> _BITS) + n_cells, int(total * math.log(total)) + n_cells)
    grid = 51 - largest_sum.bit_length()
    dropped = _BITS - grid
    parts = np.array([(float(value >> dropped), float(value & ((1 << dropped) - 1))) for value in values])
    return parts * [2.0**-grid, 2.0**-_BITS], min(n_cells, total) ** 2 * 2.0 ** (-grid - 51)


def _log_step(n: int) -> int:
    """log(n / (n - 1)) in fixed point, as 2 atanh(1 / (2n - 1))."""
    base = 2 * n - 1
    power, total, order = (2 << _BITS) // base, 0, 1
    while power:
        total += power // order
        power //= base * base
        order += 2
    return total
