"""Fisher's test for an r x c table, exactly or from random tables."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.tables.fisher import RULES, pvalues
from rarefit._kernels.tables.network import TooLarge
from rarefit._kernels.tables.random_tables import Margins
from rarefit._types import Counts, Floats
from rarefit.common.chi_square import format_pvalue
from rarefit.common.report import Report, Reportable, Unpacks
from rarefit.runtime.parallel import Workers, gather_blocks
from rarefit.runtime.seeds import Rng, read_count, read_seed, stream_key
from rarefit.tables.crosstabs import Labels
from rarefit.tables.network import log_pvalue_ratio
from rarefit.tables.wording import counts_table, methods_text

MAX_RESAMPLES = 10**10


@dataclass(frozen=True, repr=False, eq=False)
class ContingencyTest(Reportable, Unpacks[float]):
    """Fisher's test of an r x c table. Unpacks as ``(statistic, pvalue)``.

    ``statistic`` is the table's probability given its margins. ``n_resamples``, ``seed`` and ``mc_error``, the
    p-value's simulation error, are None for an exact p-value.

    Attributes
    ----------
    logpvalue, convention, labels
    """

    statistic: float
    pvalue: float
    logpvalue: float
    convention: str
    table: Counts
    labels: Labels | None
    n_resamples: int | None = None
    seed: int | None = None
    mc_error: float | None = None

    def methods(self) -> str:
        """The analysis in words, for a report."""
        rows, columns = self.table.shape
        text = (
            f"Independence in the {rows} x {columns} table was tested by the Fisher-Freeman-Halton test, conditional "
            f"on the margins ({self.convention})."
        )
        if self.n_resamples is not None:
            text += f" The p-value was estimated from {self.n_resamples:,} random tables (seed {self.seed})."
        return methods_text(text)

    def report(self) -> Report:
        facts = [("p-value", f"{format_pvalue(self.logpvalue)} ({self.convention})")]
        if self.n_resamples is not None:
            facts.append(("Random tables", f"{self.n_resamples:,} (seed {self.seed})"))
            facts.append(("Simulation error", f"{self.mc_error:.2g}"))
        title = "Fisher's test of independence, conditional on the margins"
        return Report(title, facts, [counts_table(self.table, self.labels)])


@dataclass(frozen=True)
class _RandomTables:
    table: Floats
    key: list[int]

    def start(self, signal: Signal) -> Callable[[int, int], tuple[int, int]]:
        return partial(Margins(self.table).count_extreme, self.key, signal)


def contingency_test(
    counts: Counts, labels: Labels | None, midp: bool, n_resamples: int | None, rng: Rng, workers: Workers
) -> ContingencyTest:
    """Sum the tables with these margins that are no more probable than this one."""
    occupied = np.ascontiguousarray(counts[counts.any(axis=1)][:, counts.any(axis=0)])
    cells = occupied.astype(np.float64)
    log_observed = Margins(cells).log_observed
    statistic, tie_share = math.exp(log_observed), 0.5 if midp else 1.0
    convention = "by probability ordering" + ", mid-p" * midp
    if n_resamples is None:
        logpvalue = _exact_logpvalue(occupied, log_observed, tie_share)
        return ContingencyTest(statistic, math.exp(logpvalue), logpvalue, f"exact, {convention}", counts, labels)
    n, seed = read_count(n_resamples, "n_resamples", MAX_RESAMPLES), read_seed(rng)
    below, tied = map(sum, zip(*gather_blocks(_RandomTables(cells, stream_key(seed)), n, workers), strict=True))
    pvalue = (1 + below + tie_share * tied) / (1 + n)
    variance = pvalue * (1 - pvalue) - tie_share * (1 - tie_share) * tied / (1 + n)
    error = math.sqrt(max(variance, 0) / n)
    convention = f"Monte Carlo, {convention}"
    return ContingencyTest(statistic, pvalue, math.log(pvalue), convention, counts, labels, n, seed, error)


def _exact_logpvalue(table: Counts, log_observed: float, tie_share: float) -> float:
    if min(table.shape) < 2:  # The 2 x 2 kernel has the convention for empty margins.
        table = np.zeros((2, 2), np.uint32)
    if table.shape == (2, 2):
        return float(pvalues(table, RULES["minlike"], tie_share)[1, 0])
    try:
        return min(log_observed + log_pvalue_ratio(table.astype(np.int64), tie_share), 0.0)
    except TooLarge:
        pass  # Raising outside the handler frees the network's memory.
    raise ValueError(
        f"This {table.shape[0]} x {table.shape[1]} table of {int(table.sum()):,} observations is too large to test "
        "exactly. Estimate its p-value from random tables, for example with n_resamples=100_000, rng=1."
    )
