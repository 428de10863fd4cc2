"""The difference and the ratio of two risks, by Miettinen and Nurminen's score method."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri

from rarefit._kernels.tables import risks
from rarefit._messages import check_choice, show
from rarefit._types import Counts
from rarefit._version import Versioned
from rarefit.common.chi_square import SIDES, format_pvalue
from rarefit.common.report import Report, Table, Unpacks, number
from rarefit.data.columns import is_number
from rarefit.tables.batches import PerTable, Workers, lasting, map_tables, per_table
from rarefit.tables.confidence_limits import tail_probabilities
from rarefit.tables.labelled import TableLabels, read_arms
from rarefit.tables.results import TableResult

_ARGUMENTS = ("events", "totals", "reference_events", "reference_totals")
_LARGEST_RATIO = 1e100  # Its products with counts stay finite.


@dataclass(frozen=True, slots=True, eq=False)
class RiskInterval(Versioned, Unpacks[PerTable]):
    """Confidence limits for a risk difference or ratio. Unpacks as ``(low, high)``.

    Attributes
    ----------
    method
    """

    low: PerTable
    high: PerTable
    method: str

    def __iter__(self) -> Iterator[PerTable]:
        return iter((self.low, self.high))


@dataclass(frozen=True, repr=False, eq=False)
class RiskComparison(TableResult, Unpacks[PerTable]):
    """A risk difference or ratio, for one table or each of a batch. Unpacks as ``(statistic, pvalue)``.

    Attributes
    ----------
    statistic : float or ndarray
        The observed difference or ratio. NaN for an arm with no subjects, and for a ratio with no events at all.
    pvalue, logpvalue : float or ndarray
        The score test's p-value, which is 1 where ``statistic`` is NaN, and its natural logarithm.
    z : float or ndarray
        The score statistic, positive where the estimate exceeds ``null``.
    kind : {"difference", "ratio"}
    null : float
    alternative : str
    table : ndarray
        A row for the arm and one for the reference, with columns for subjects with and without the event.
    table_labels : tuple, pandas.Index or None
        The label of each table.
    """

    statistic: PerTable
    pvalue: PerTable
    logpvalue: PerTable
    z: PerTable
    kind: str
    null: float
    alternative: str
    table: Counts
    table_labels: TableLabels
    _workers: int

    def confidence_interval(self, confidence_level: float = 0.95) -> RiskInterval:
        """The null values that the same test would not reject; one-sided after a one-sided test."""
        tails, limits = tail_probabilities(confidence_level, self.alternative), []
        rejects = np.less(self.pvalue, sum(tails))
        for sign, tail in zip((1, -1), tails, strict=True):
            z = -sign * ndtri(tail)
            limit = map_tables(risks.limits, self.table, self._workers, self.kind == "ratio", sign < 0, z)
            # Rounding must not set a limit on the other side of the null from where the p-value puts it.
            beyond = rejects & (sign * self.z > 0 if self.alternative == "two-sided" else tail > 0)
            inside, outside = sign * self.null, math.nextafter(sign * self.null, math.inf)
            limit = sign * np.where(beyond, np.maximum(sign * limit, outside), np.minimum(sign * limit, inside))
            limits.append(per_table(np.asarray(limit + 0.0)))
        sides = "two-sided" if self.alternative == "two-sided" else "one-sided"
        return RiskInterval(limits[0], limits[1], f"Miettinen-Nurminen score, {sides}")

    def _null(self) -> tuple[float, bool]:
        return self.null, self.kind == "ratio"

    def _hypothesis(self) -> str:
        relation = {"two-sided": "other than", "less": "below", "greater": "above"}[self.alternative]
        sides = "two-sided" if self.alternative == "two-sided" else "one-sided"
        return f"{sides}, for a {self.kind} {relation} {self.null:g}"

    def _direction(self) -> str:
        return f"arm {'over' if self.kind == 'ratio' else 'minus'} reference"

    def _wording(self) -> tuple[str, str, str]:
        return f"Risk {self.kind}s, {self._direction()}", f"Risk {self.kind}", f"score, {self._hypothesis()}"

    def _methods(self, level: str) -> str:
        return (
            f"Risks were compared by their {self.kind} ({self._direction()}), with the Miettinen-Nurminen score test "
            f"({self._hypothesis()}) and the {level} confidence interval that inverts it. The variance used the "
            "restricted maximum-likelihood risks and the factor N / (N - 1), with no continuity correction."
        )

    def _count_columns(self, cells: np.typing.NDArray[np.int64]) -> dict[str, Any]:
        a, b, c, d = cells.T
        with np.errstate(invalid="ignore"):
            observed = {"risk": a / (a + b), "reference_risk": c / (c + d)}
        return dict(zip(_ARGUMENTS, (a, a + b, c, c + d), strict=True)) | observed

    def _count_texts(self, tables: list[Any]) -> dict[str, list[str]]:
        return {name: [_share(*table[i]) for table in tables] for i, name in enumerate(("arm", "reference"))}

    def _single_report(self) -> Report:
        interval = self.confidence_interval()
        size = "undefined" if math.isnan(self.statistic) else number(self.statistic).replace("inf", "infinite")
        facts = [
            (f"Risk {self.kind}", f"{size} ({self._direction()})"),
            ("95% interval", f"{number(interval.low)} to {number(interval.high)} ({interval.method})"),
            ("p-value", f"{format_pvalue(self.logpvalue)} ({self._hypothesis()})"),
        ]
        rows = [(name, text) for name, (text,) in self._count_texts([self.table.tolist()]).items()]
        return Report(f"Unadjusted risk {self.kind}", facts, [Table(("", "events"), rows)])


def _share(events: int, others: int) -> str:
    total = events + others
    return f"{events:,}/{total:,}" + (f" ({100 * events / total:.3g}%)" if total else "")


def risk_difference(
    events: Any,
    totals: Any,
    reference_events: Any,
    reference_totals: Any,
    *,
    alternative: str = "two-sided",
    null: float = 0.0,
    labels: Any = None,
    workers: Workers = 1,
) -> RiskComparison:
    """An arm's risk minus the reference's, with Miettinen and Nurminen's score test and interval.

    Parameters
    ----------
    events, totals, reference_events, reference_totals : int, array_like, pandas.Series or dict
        Each arm's subjects with the event, and all its subjects. Counts below 2**32, which broadcast together.
    alternative : {"two-sided", "less", "greater"}
        What the difference is, if not ``null``.
    null : float
        The difference under the null hypothesis, such as a non-inferiority margin; between -1 and 1.
    labels : array_like, optional
        A name for each table; by default the index of the Series, or the keys of the dicts.
    workers : int or concurrent.futures.Executor
        Threads for a batch, with -1 for every core.

    Returns
    -------
    RiskComparison

    Notes
    -----
    The score's variance uses the risks that are most likely under ``null``, times N / (N - 1). With no events in either
    arm, the difference is 0 with a finite interval, and the ratio's interval is 0 to infinity. With no subjects in an
    arm, the interval is the whole scale. Series must share one index, and dicts are matched by key.
    """
    if not (is_number(null) and -1 < null < 1):
        raise ValueError(f"null must be one number between -1 and 1 (0.05 for 5 percentage points), not {show(null)}.")
    arms = events, totals, reference_events, reference_totals
    return _compare("difference", arms, alternative, float(null), labels, workers)


def risk_ratio(
    events: Any,
    totals: Any,
    reference_events: Any,
    reference_totals: Any,
    *,
    alternative: str = "two-sided",
    null: float = 1.0,
    labels: Any = None,
    workers: Workers = 1,
) -> RiskComparison:
    """An arm's risk over the reference's, with Miettinen and Nurminen's score test and interval.

    The arguments are those of `risk_difference`, but ``null`` is a positive ratio.

    Returns
    -------
    RiskComparison
    """
    if not (is_number(null) and 1 / _LARGEST_RATIO <= null <= _LARGEST_RATIO):
        raise ValueError(
            f"null must be one positive ratio (1 for equal risks), from 1e-100 to 1e100, not {show(null)}."
        )
    arms = events, totals, reference_events, reference_totals
    return _compare("ratio", arms, alternative, float(null), labels, workers)


@np.errstate(under="ignore")
def _compare(
    kind: str, arms: tuple[Any, ...], alternative: str, null: float, labels: Any, workers: Workers
) -> RiskComparison:
    check_choice(alternative, "alternative", SIDES)
    counts, labels = read_arms(dict(zip(_ARGUMENTS, arms, strict=True)), labels)
    estimate, z = map_tables(risks.scores, counts, workers, kind == "ratio", null)
    side = SIDES[alternative]
    tail = log_ndtr(-side * z) if side else math.log(2) + log_ndtr(-np.abs(z))
    logpvalue = np.fmin(tail, 0.0)  # Also where z is NaN.
    statistic, pvalue, logpvalue, z = (per_table(np.asarray(v)) for v in (estimate, np.exp(logpvalue), logpvalue, z))
    return RiskComparison(statistic, pvalue, logpvalue, z, kind, null, alternative, counts, labels, lasting(workers))
