"""The exact conditional test of a common odds ratio over strata."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rarefit._lazy import cached_property
from rarefit._messages import check_choice
from rarefit._types import Counts
from rarefit.common.chi_square import format_pvalue, read_level
from rarefit.common.report import Report, Reportable, Unpacks
from rarefit.tables.confidence_limits import ALTERNATIVES, OddsRatioInterval, tail_probabilities
from rarefit.tables.counts import read_two_by_two
from rarefit.tables.crosstabs import Labels, split_strata
from rarefit.tables.fisher import CONVENTIONS, fisher_exact
from rarefit.tables.strata import Strata
from rarefit.tables.wording import counts_table, effect_facts, methods_text, percent


@dataclass(frozen=True, repr=False, eq=False)
class StratifiedTest(Reportable, Unpacks[float]):
    """The exact test of a common odds ratio. Unpacks as ``(statistic, pvalue)``.

    Attributes
    ----------
    logpvalue, alternative, tables, labels
    """

    pvalue: float
    logpvalue: float
    alternative: str
    tables: Counts
    labels: Labels | None
    _strata: Strata

    @cached_property
    def statistic(self) -> float:
        """The conditional maximum-likelihood common odds ratio; NaN if no stratum is informative."""
        return self._strata.estimate()

    @property
    def convention(self) -> str:
        """Which sums of the first cells the p-value counts, in words."""
        return CONVENTIONS["minlike" if self.alternative == "two-sided" else self.alternative]

    @property
    def n_strata(self) -> int:
        """The number of tables."""
        return len(self.tables)

    @property
    def n_uninformative(self) -> int:
        """The strata with an empty row or column. They stay in ``tables`` and change no result."""
        return self.n_strata - int(self._strata.informative.sum())

    def confidence_interval(self, confidence_level: float = 0.95) -> OddsRatioInterval:
        """Exact limits for the common odds ratio: central, or one-sided after a one-sided test."""
        lower, upper = tail_probabilities(confidence_level, self.alternative)
        method = f"exact conditional, {'central' if self.alternative == 'two-sided' else 'one-sided'}"
        return OddsRatioInterval(self._strata.limit(1, lower), self._strata.limit(-1, upper), method)

    def methods(self, confidence_level: float = 0.95) -> str:
        """The analysis in words, for a report."""
        sides = "central" if self.alternative == "two-sided" else "one-sided"
        return methods_text(
            f"A common odds ratio was tested exactly, conditional on each stratum's margins ({self.convention}). Of "
            f"the strata, {self.n_strata - self.n_uninformative:,} of {self.n_strata:,} were informative. The ratio "
            f"was estimated by conditional maximum likelihood, with an exact {sides} "
            f"{percent(read_level(confidence_level))} confidence interval."
        )

    def report(self) -> Report:
        facts = [
            ("Strata", f"{self.n_strata:,}, of which {self.n_uninformative:,} with an empty row or column"),
            ("p-value", f"{format_pvalue(self.logpvalue)} ({self.convention})"),
            *effect_facts(self.statistic, "conditional maximum likelihood", self.confidence_interval(), self.labels),
        ]
        totals = counts_table(self.tables.sum(axis=0, dtype=np.int64), self.labels, "Counts summed over all strata:")
        return Report("Exact test of a common odds ratio, conditional on each stratum's margins", facts, [totals])


def stratified_exact(tables: Any, alternative: str = "two-sided") -> StratifiedTest:
    """Test exactly whether the odds ratio common to several 2 x 2 tables is 1, given each table's margins.

    Parameters
    ----------
    tables : array_like of shape (k, 2, 2), one 2 x 2 table, a list of pandas crosstabs, or one with strata in its index
        Counts below 2**32, one table for each stratum. Crosstabs are matched by label, and may lack a row or column.
    alternative : {"two-sided", "less", "greater"}
        What the odds ratio is, if not 1. Two-sided counts the sums of first cells that are no more probable.

    Returns
    -------
    StratifiedTest

    Notes
    -----
    Strata must share their variables and labels. The interval is central, so it can disagree with the two-sided
    p-value.
    """
    check_choice(alternative, "alternative", ALTERNATIVES)
    counts, labels = read_two_by_two(split_strata(tables), "tables", same_labels=True)
    if counts.ndim > 3 or not counts.size:
        raise ValueError(f"tables must have shape (k, 2, 2), with k at least 1, but has shape {counts.shape}.")
    counts = counts.reshape(-1, 2, 2)
    strata = Strata(counts)
    if strata.informative.sum() == 1:
        logpvalue = fisher_exact(counts[strata.informative][0], alternative).logpvalue
    else:
        logpvalue = strata.logpvalue(alternative)
    return StratifiedTest(math.exp(logpvalue), logpvalue, alternative, counts, labels, strata)
