"""Fisher's exact test."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rarefit._kernels.tables.fisher import RULES, pvalues
from rarefit._messages import check_choice
from rarefit._types import Counts
from rarefit.common.chi_square import format_pvalue
from rarefit.common.report import Report, Unpacks
from rarefit.tables.batches import PerTable, Workers, lasting, map_tables, per_table
from rarefit.tables.confidence_limits import ALTERNATIVES, OddsRatioInterval, matching_interval, tail_interval
from rarefit.tables.crosstabs import Labels
from rarefit.tables.estimates import cross_product_ratio
from rarefit.tables.labelled import TableLabels, read_batch
from rarefit.tables.results import TableResult
from rarefit.tables.wording import counts_table, effect_facts

if TYPE_CHECKING:
    from rarefit.runtime.seeds import Rng

_TWO_SIDED = {
    "minlike": "two-sided, by probability ordering",
    "central": "two-sided, central (twice the smaller tail)",
    "blaker": "two-sided, by Blaker's rule",
}
CONVENTIONS = _TWO_SIDED | {
    "less": "one-sided, for an odds ratio below 1",
    "greater": "one-sided, for an odds ratio above 1",
}


@dataclass(frozen=True, repr=False, eq=False, init=False)
class FisherTest(TableResult, Unpacks[PerTable]):
    """Fisher's test of one 2 x 2 table, or of each in a batch. Unpacks as ``(statistic, pvalue)``.

    Attributes
    ----------
    pvalue : float or ndarray
        The p-value, by the rule that ``convention`` names.
    logpvalue : float or ndarray
        The natural logarithm of the p-value, accurate where the p-value itself underflows.
    table : ndarray
        The counts.
    labels : Labels or None
        A data frame's row and column labels.
    table_labels : tuple, pandas.Index or None
        The label of each table.
    """

    pvalue: PerTable
    logpvalue: PerTable
    table: Counts
    labels: Labels | None
    table_labels: TableLabels
    _rule: str
    _midp: bool
    _workers: int

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)  # A frozen dataclass's own way takes as long as a small table's p-value.

    @property
    def statistic(self) -> PerTable:
        """The sample odds ratio: 0, infinite or NaN with a zero cell."""
        if self.table.ndim > 2:
            return per_table(cross_product_ratio(self.table))
        (a, b), (c, d) = self.table.tolist()
        return a * d / (b * c) if b * c else math.inf if a * d else math.nan

    @property
    def convention(self) -> str:
        """Which tables the p-value sums, in words."""
        return CONVENTIONS[self._rule] + ", mid-p" * self._midp

    def confidence_interval(self, confidence_level: float = 0.95) -> OddsRatioInterval:
        """The odds ratios that this same test would not reject, or their hull where that set has a gap."""
        rule, midp = self._rule, self._midp
        if rule in ("minlike", "blaker"):
            return matching_interval(self.table, rule, confidence_level, midp, self._workers)
        alternative = "two-sided" if rule == "central" else rule
        return tail_interval(self.table, "conditional", confidence_level, alternative, midp, self._workers)

    def _wording(self) -> tuple[str, str, str]:
        return "Fisher's exact tests, with sample odds ratios", "Odds ratio", self.convention

    def _methods(self, level: str) -> str:
        return (
            f"Association was tested by Fisher's exact test, conditional on the margins ({self.convention}). The "
            f"sample odds ratio is given with the {level} confidence interval that inverts the same test."
        )

    def _single_report(self) -> Report:
        facts = [("p-value", f"{format_pvalue(self.logpvalue)} ({self.convention})")]
        facts += effect_facts(self.statistic, "sample", self.confidence_interval(), self.labels)
        title = "Fisher's exact test, unadjusted and conditional on the margins"
        return Report(title, facts, [counts_table(self.table, self.labels)])


def fisher_exact(
    table: Any,
    alternative: str = "two-sided",
    *,
    two_sided: str = "minlike",
    midp: bool = False,
    n_resamples: int | None = None,
    rng: "Rng" = None,
    labels: Any = None,
    workers: Workers = 1,
) -> Any:
    """Fisher's exact test of independence, for a 2 x 2 table, a batch of them, or an r x c table.

    Parameters
    ----------
    table : array_like of shape (..., 2, 2) or (r, c), a pandas crosstab, or a list or dict of tables
        Counts below 2**32. Rows are cases and controls, columns carriers and non-carriers.
    alternative : {"two-sided", "less", "greater"}
        What the odds ratio is, if not 1.
    two_sided : {"minlike", "central", "blaker"}
        Sum the tables that are no more probable; double the smaller tail; or add the largest opposite
        tail that does not exceed it.
    midp : bool
        Whether tables exactly as extreme as the observed one count half.
    n_resamples : int, optional
        For an r x c table, estimate the p-value from this many random tables.
    rng : int or numpy.random.Generator, optional
        The seed of those tables.
    labels : array_like, optional
        A name for each table of a batch; by default a dict's keys or a Series' index.
    workers : int or concurrent.futures.Executor
        Threads for a batch or for random tables, with -1 for every core.

    Returns
    -------
    FisherTest, or ContingencyTest for an r x c table

    Notes
    -----
    Empty rows and columns are ignored, so a 2 x 2 table with one has p = 1 and a NaN odds ratio. Simulation gives (1 +
    extreme tables) / (1 + ``n_resamples``). A result keeps no executor: it computes its intervals with the threads that
    it was given, or else with one.

    A crosstab's labels appear in the report, and the totals of ``margins=True`` are left out. Any other line that looks
    like totals is an error. So is a first column that may hold the rows' labels, as after a polars pivot: pass
    ``np.asarray(table)[:, 1:]`` if it does, and ``np.asarray(table)`` if it holds counts.

    The crosstabs of a list are matched by label, and so is a list of ``value_counts()``. Two labels take the order of
    the first table that has both, and a line that a table lacks holds zeros.
    """
    check_choice(alternative, "alternative", ALTERNATIVES)
    check_choice(two_sided, "two_sided", _TWO_SIDED)
    rule = two_sided if alternative == "two-sided" else alternative
    counts, axes, labels = read_batch(table, labels, rule != "minlike")
    if counts.shape[-2:] != (2, 2):
        if rule != "minlike":
            raise ValueError(f"{rule!r} needs a 2 x 2 table. A table of shape {counts.shape} has no direction.")
        from rarefit.tables.contingency import contingency_test

        return contingency_test(counts, axes, bool(midp), n_resamples, rng, workers)
    if n_resamples is not None:
        raise ValueError("n_resamples is for r x c tables; a 2 x 2 table is always quick to test exactly. Omit it.")
    share = 0.5 if midp else 1.0
    if counts.ndim == 2 and type(workers) is int and workers == 1:
        (pvalue,), (logpvalue,) = pvalues(counts, RULES[rule], share).tolist()
    else:
        pvalue, logpvalue = per_table(map_tables(pvalues, counts, workers, RULES[rule], share))
    return FisherTest(
        pvalue=pvalue,
        logpvalue=logpvalue,
        table=counts,
        labels=axes,
        table_labels=labels,
        _rule=rule,
        _midp=bool(midp),
        _workers=lasting(workers),
    )
