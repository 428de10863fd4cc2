"""The odds ratio of 2 x 2 tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rarefit._kernels.tables import odds
from rarefit._kernels.tables.fisher import RULES, pvalues
from rarefit._messages import check_choice
from rarefit._types import Counts
from rarefit.common.report import Report
from rarefit.tables import estimates
from rarefit.tables.batches import PerTable, Workers, lasting, map_tables, per_table
from rarefit.tables.confidence_limits import OddsRatioInterval, tail_interval
from rarefit.tables.counts import require_two_by_two
from rarefit.tables.crosstabs import Labels
from rarefit.tables.labelled import TableLabels, read_batch
from rarefit.tables.results import TableResult
from rarefit.tables.wording import counts_table, effect_facts

_KINDS = {
    "conditional": "conditional maximum likelihood",
    "sample": "sample",
    "firth": "Firth, a half added to each cell",
}
# The test that each kind's interval inverts.
_TESTS = {
    "conditional": "Fisher's exact test, doubling the smaller tail",
    "sample": "Wald's test with Woolf's standard error",
    "firth": "the penalized likelihood-ratio test",
}


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class OddsRatio(TableResult):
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
    table_labels : tuple, pandas.Index or None
        The label of each table.
    """

    statistic: PerTable
    kind: str
    table: Counts
    labels: Labels | None
    table_labels: TableLabels
    _workers: int

    @property
    def log_se(self) -> PerTable:
        """Woolf's standard error of the log odds ratio: NaN with a zero cell, except for Firth's adjusted cells."""
        se = estimates.log_standard_error(self.table, 0.5 if self.kind == "firth" else 0.0)
        return per_table(np.where(np.isnan(self.statistic), np.nan, se))

    @property
    def logpvalue(self) -> PerTable:
        """The natural logarithm of the p-value, accurate where the p-value itself underflows."""
        if self.kind == "conditional":
            return per_table(map_tables(pvalues, self.table, self._workers, RULES["central"], 1.0)[1, ...])
        from scipy.special import log_ndtr

        with np.errstate(divide="ignore"):
            z = estimates.firth_root(self.table) if self.kind == "firth" else np.log(self.statistic) / self.log_se
        return per_table(np.where(np.isnan(self.statistic), 0.0, np.minimum(np.log(2) + log_ndtr(-np.abs(z)), 0)))

    @property
    @np.errstate(under="ignore")
    def pvalue(self) -> PerTable:
        """From the two-sided test that the interval inverts: central exact, Wald or penalized likelihood-ratio."""
        return per_table(np.asarray(np.exp(self.logpvalue)))

    def confidence_interval(self, confidence_level: float = 0.95, alternative: str = "two-sided") -> OddsRatioInterval:
        """Exact central limits, Woolf's (NaN with a zero cell), or Firth's profile limits, according to ``kind``."""
        return tail_interval(self.table, self.kind, confidence_level, alternative, False, self._workers)

    def _wording(self) -> tuple[str, str, str]:
        return f"Odds ratios ({_KINDS[self.kind]})", "Odds ratio", f"two-sided, by {_TESTS[self.kind]}"

    def _methods(self, level: str) -> str:
        return (
            f"Association was measured by the odds ratio ({_KINDS[self.kind]}). The two-sided p-value and the {level} "
            f"confidence interval both come from {_TESTS[self.kind]}."
        )

    def _single_report(self) -> Report:
        facts = effect_facts(self.statistic, _KINDS[self.kind], self.confidence_interval(), self.labels)
        return Report("Unadjusted odds ratio", facts, [counts_table(self.table, self.labels)])


def odds_ratio(table: Any, *, kind: str = "conditional", labels: Any = None, workers: Workers = 1) -> OddsRatio:
    """Estimate the odds ratio of a 2 x 2 table, or of each in a batch.

    Parameters
    ----------
    table : array_like of shape (..., 2, 2), a pandas crosstab, or a list or dict of tables
        Rows are cases and controls, columns carriers and non-carriers.
    kind : {"conditional", "sample", "firth"}
        Conditional maximum likelihood, ad / bc, or that with a half added to each cell.
    labels : array_like, optional
        A name for each table of a batch; by default a dict's keys or a Series' index.
    workers : int or concurrent.futures.Executor
        Threads for a batch, with -1 for every core.

    Returns
    -------
    OddsRatio

    Notes
    -----
    With a zero cell, only Firth's estimate is finite and positive. The conditional interval matches `fisher_exact` with
    ``two_sided="central"``.
    """
    check_choice(kind, "kind", _KINDS)
    counts, axes, labels = read_batch(table, labels, True)
    require_two_by_two(counts, "table")
    if kind == "conditional":
        statistic = map_tables(odds.estimates, counts, workers)
    else:
        statistic = estimates.cross_product_ratio(counts)
    if kind == "firth":
        statistic = np.where(np.isnan(statistic), np.nan, estimates.cross_product_ratio(counts, 0.5))
    return OddsRatio(per_table(statistic), kind, counts, axes, labels, lasting(workers))
