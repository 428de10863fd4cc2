"""What every result for 2 x 2 tables offers, for one table or a batch: a frame, a sorted report and its methods."""

import math
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from rarefit._messages import check_choice, show
from rarefit._optional import require
from rarefit._types import Counts, Floats, Indices
from rarefit.common.chi_square import format_pvalue, read_level
from rarefit.common.report import DataFrame, Report, Reportable, Table, data_frame, number
from rarefit.data.columns import as_list
from rarefit.tables.batches import PerTable, per_table
from rarefit.tables.labelled import TableLabels
from rarefit.tables.multiplicity import ADJUSTMENTS, adjusted
from rarefit.tables.wording import methods_text, percent

Adjust: TypeAlias = str | Iterable[str] | None

USUAL = ("holm", "bh")
_SMALLEST = 1e-300  # An adjusted p-value has no logarithm to print from.


class Rows(NamedTuple):
    """The tables that a report or a plot shows."""

    positions: Indices
    labels: list[str]
    values: Floats  # Estimates, lower limits and upper limits.
    interval: Any
    remark: str


class TableResult(Reportable):
    """A subclass is a dataclass whose arrays all lead with the batch's shape. It supplies the names declared here."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def table(self) -> Counts: ...
        @property
        def table_labels(self) -> TableLabels: ...
        @property
        def statistic(self) -> PerTable: ...
        @property
        def pvalue(self) -> PerTable: ...
        @property
        def logpvalue(self) -> PerTable: ...
        def confidence_interval(self, confidence_level: float = 0.95) -> Any: ...

    def _wording(self) -> tuple[str, str, str]:
        """A batch's title, the name of the statistic, and the test."""
        raise NotImplementedError

    def _methods(self, level: str) -> str:
        raise NotImplementedError

    def _single_report(self) -> Report:
        raise NotImplementedError

    def _null(self) -> tuple[float, bool]:
        """The statistic's value under the null hypothesis, and whether it is a ratio."""
        return 1.0, True

    def _count_columns(self, cells: np.typing.NDArray[np.int64]) -> dict[str, Any]:
        return dict(zip("abcd", cells.T, strict=True))

    def _count_texts(self, tables: list[Any]) -> dict[str, list[str]]:
        return {"table": list(map(str, tables))}

    def adjusted_pvalues(self, method: str = "holm") -> PerTable:
        """The p-values adjusted for every table in the batch.

        "holm" and "bonferroni" control the family-wise error rate. "bh" (Benjamini and Hochberg) controls the false
        discovery rate, and "by" (Benjamini and Yekutieli) does so under any dependence.
        """
        return per_table(adjusted(np.asarray(self.pvalue), method))

    def to_frame(self, confidence_level: float = 0.95, *, adjust: Adjust = USUAL) -> DataFrame:
        """A row for each table, in the order given and indexed by label. Needs pandas.

        The columns are the counts, ``statistic``, ``low``, ``high``, ``pvalue``, ``logpvalue`` and, for each method of
        `adjusted_pvalues` in ``adjust``, one such as ``pvalue_holm``.
        """
        pandas, shape, pvalues = require("pandas", "formula"), self.table.shape[:-2], np.ravel(self.pvalue)
        adjustments = {f"pvalue_{method}": adjusted(pvalues, method) for method in _read_adjust(adjust)}
        low, high = self.confidence_interval(confidence_level)
        found = {"statistic": self.statistic, "low": low, "high": high, "pvalue": pvalues, "logpvalue": self.logpvalue}
        columns = self._count_columns(self.table.reshape(-1, 4).astype(np.int64))
        columns |= {name: np.ravel(values) for name, values in found.items()} | adjustments
        index = self.table_labels
        if isinstance(index, tuple):
            index = pandas.Index(list(index))
        elif index is None and len(shape) > 1:
            index = pandas.MultiIndex.from_product(list(map(range, shape)))
        return data_frame(columns, index)

    def summary(
        self,
        confidence_level: float = 0.95,
        *,
        adjust: Adjust = USUAL,
        sort: str | None = "pvalue",
        max_rows: int | None = None,
    ) -> Report:
        """A line for each table, or for the first ``max_rows``. Printing a batch shows this, to 20 rows.

        ``sort`` is "pvalue" (smallest first), "statistic" (largest first) or None (as given). The methods in ``adjust``
        count every table, shown or not.
        """
        methods, rows = _read_adjust(adjust), self._rows(confidence_level, sort, max_rows, sort)
        (title, statistic, test), shown, pvalues = self._wording(), rows.positions, np.ravel(self.pvalue)
        gaps = np.broadcast_to(getattr(rows.interval, "has_gap", False), shown.shape)
        columns = {
            "": rows.labels,
            **self._count_texts(self.table.reshape(-1, 2, 2)[shown].tolist()),
            statistic.lower(): [number(value, 3) for value in rows.values[0]],
            f"{percent(confidence_level)} interval": [
                f"{number(low, 3)} to {number(high, 3)}{'*' * bool(gap)}"
                for low, high, gap in zip(*rows.values[1:], gaps, strict=True)
            ],
            "p": ["-" if math.isnan(log) else format_pvalue(log) for log in np.ravel(self.logpvalue)[shown]],
        }
        for method in methods:
            values = adjusted(pvalues, method)[shown]
            columns[ADJUSTMENTS[method][0]] = [f"<{_SMALLEST}" if p < _SMALLEST else number(p, 3) for p in values]
        shape = self.table.shape[:-2]
        facts = [
            ("Tables", f"{pvalues.size:,}" + f", in a batch of shape {shape}" * (len(shape) > 1)),
            ("Test", test),
            ("Intervals", f"{rows.interval.method}; not adjusted for multiplicity"),
        ]
        notes = ["A starred interval is the hull of a set with a gap."] * bool(gaps.any())
        if len(shown) < pvalues.size:
            notes.append("summary() and to_frame() give every table.")
        lines = list(zip(*columns.values(), strict=True))
        return Report(title, facts, [Table(list(columns), lines, rows.remark and f"{rows.remark}:")], notes)

    def methods(self, confidence_level: float = 0.95, *, adjust: Adjust = USUAL) -> str:
        """The analysis in words, for a report. For a batch, pass as ``adjust`` the adjustments that you present."""
        text, n = self._methods(percent(read_level(confidence_level))), self.table.size // 4
        if n > 1 and (methods := _read_adjust(adjust)):
            names = " and by ".join(ADJUSTMENTS[method][1] for method in methods)
            text += f" P-values were adjusted for {n:,} comparisons by {names}; intervals were not adjusted."
        elif n > 1:
            text += f" No adjustment was made for the {n:,} comparisons."
        return methods_text(text)

    def report(self) -> Report:
        if self.table.ndim == 2 and self.table_labels is None:
            return self._single_report()
        return self.summary(max_rows=20)

    def _rows(self, confidence_level: float, sort: str | None, max_rows: int | None, keep: str | None) -> Rows:
        """The first tables in the order ``keep``, then sorted. Only they get intervals, which can be costly."""
        if max_rows is not None and (not isinstance(max_rows, int | np.integer) or max_rows < 1):
            raise ValueError(f"max_rows must be a whole number from 1, or None for every table, not {show(max_rows)}.")
        estimates, shape = np.ravel(self.statistic), self.table.shape[:-2]
        if sort is not None:
            check_choice(sort, "sort", ("pvalue", "statistic"))
        logs = np.ravel(self.logpvalue)

        def ordered(positions: Indices, by: str | None) -> Indices:
            keys = [-estimates[positions], logs[positions]]  # The last decides, and NaN goes to the end.
            return np.sort(positions) if by is None else positions[np.lexsort(keys if by == "pvalue" else keys[::-1])]

        positions = ordered(ordered(np.arange(estimates.size), keep)[:max_rows], sort)
        order = sort and f"by {'p-value' if sort == 'pvalue' else self._wording()[1].lower()}"
        part = f"The first {len(positions):,} of {estimates.size:,}" if len(positions) < estimates.size else ""
        remark = f"{part or 'Sorted'} {order}" if order else part

        own: Any = self
        if shape:
            values = {field.name: getattr(self, field.name) for field in fields(own)}
            place = np.unravel_index(positions, shape) if positions.size else np.zeros(shape, np.bool)
            own = replace(own, **{name: v[place] for name, v in values.items() if isinstance(v, np.ndarray)})
        interval = own.confidence_interval(confidence_level)
        labels = [
            _text(self.table_labels[i] if self.table_labels is not None else np.unravel_index(i, shape or (1,)))
            for i in positions
        ]
        return Rows(positions, labels, np.array([estimates[positions], *map(np.ravel, interval)]), interval, remark)


def _text(label: object) -> str:
    return ": ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _read_adjust(adjust: Adjust) -> list[str]:
    methods = [] if adjust is None else as_list(adjust)
    for method in methods:
        check_choice(method, "adjust", ADJUSTMENTS)
    return list(dict.fromkeys(methods))
