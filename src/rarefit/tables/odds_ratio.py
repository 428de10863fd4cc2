"""The odds ratio of 2 x 2 tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rarefit._kernels.tables import odds
from rarefit._messages import check_choice
from rarefit._types import Counts
from rarefit.common.report import Report, Reportable
from rarefit.tables import estimates
from rarefit.tables.batches import PerTable, Workers, lasting, map_tables, per_table
from rarefit.tables.confidence_limits import OddsRatioInterval, tail_interval
from rarefit.tables.counts import read_two_by_two
from rarefit.tables.crosstabs import Labels
from rarefit.tables.wording import batch_report, counts_table, effect_facts

_KINDS = {
    "conditional": "conditional maximum likelihood",
    "sample": "sample",
    "firth": "Firth, a half added to each cell",
}


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class OddsRatio(Reportable):
    """An estimate for one table, or arrays of them for a batch.

    Attributes
    ----------
    statistic : float or ndarray
        The odds ratio; NaN where a row or column is empty.
    kind : str
    table : ndarray
        The counts.
    labels : Labels or None
        A data frame's row and column labels.
    """

    statistic: PerTable
    kind: str
    table: Counts
    labels: Labels | None
    _workers: int

    @property
    def log_se(self) -> PerTable:
        """Woolf's standard error of the log odds ratio: NaN with a zero cell, except for Firth's adjusted cells."""
        se = estimates.log_standard_error(self.table, 0.5 if self.kind == "firth" else 0.0)
        return per_table(np.where(np.isnan(self.statistic), np.nan, se))

    def confidence_interval(self, confidence_level: float = 0.95, alternative: str = "two-sided") -> OddsRatioInterval:
        """Exact central limits, Woolf's (NaN with a zero cell), or Firth's profile limits, according to ``kind``."""
        return tail_interval(self.table, self.kind, confidence_level, alternative, False, self._workers)

    def report(self) -> Report:
        if self.table.ndim > 2:
            return batch_report(f"Odds ratios ({_KINDS[self.kind]})", self.table, {"statistic": self.statistic})
        facts = effect_facts(self.statistic, _KINDS[self.kind], self.confidence_interval(), self.labels)
        return Report("Unadjusted odds ratio", facts, [counts_table(self.table, self.labels)])


def odds_ratio(table: Any, *, kind: str = "conditional", workers: Workers = 1) -> OddsRatio:
    """Estimate the odds ratio of a 2 x 2 table, or of each in a batch.

    Parameters
    ----------
    table : array_like of shape (..., 2, 2), a pandas crosstab, or a list of crosstabs
        Rows are cases and controls, columns carriers and non-carriers.
    kind : {"conditional", "sample", "firth"}
        Conditional maximum likelihood, ad / bc, or that with a half added to each cell.
    workers : int or concurrent.futures.Executor
        Threads for a batch, with -1 for every core.

    Returns
    -------
    OddsRatio
    """
    check_choice(kind, "kind", _KINDS)
    counts, labels = read_two_by_two(table)
    if kind == "conditional":
        statistic = map_tables(odds.estimates, counts, workers)
    else:
        statistic = estimates.cross_product_ratio(counts)
    if kind == "firth":
        statistic = np.where(np.isnan(statistic), np.nan, estimates.cross_product_ratio(counts, 0.5))
    return OddsRatio(per_table(statistic), kind, counts, labels, lasting(workers))
