"""The estimates and intervals of a batch of tables, sorted."""

from __future__ import annotations

import math

import numpy as np

from rarefit.plot import canvas
from rarefit.plot.coefficients import draw_intervals
from rarefit.tables.results import TableResult


def tables(
    result: TableResult,
    *,
    confidence_level: float = 0.95,
    sort: str | None = "statistic",
    max_rows: int | None = 30,
    ax: canvas.Axes | None = None,
) -> canvas.Axes:
    """A row for each table of `fisher_exact`, `odds_ratio`, `risk_difference` or `risk_ratio`, with a line at the null.

    ``sort`` is "statistic" (largest first), "pvalue" (smallest first) or None (as given). Of more than ``max_rows``
    tables, it shows those with the smallest p-values. A ratio's limit of 0 or infinity is an arrow, and such an
    estimate has no point.
    """
    canvas.check_call(result, "result", TableResult, "a result for 2 x 2 tables, such as risk_difference's", ax)
    if not (n := result.table.size // 4):
        raise ValueError("result has no tables to plot.")
    rows = result._rows(confidence_level, sort, max_rows, keep="pvalue")
    canvas.check_rows(len(rows.labels), "tables", "Pass a smaller max_rows.")
    null, is_ratio = result._null()
    with np.errstate(divide="ignore"):
        values, null = (np.log(rows.values), math.log(null)) if is_ratio else (rows.values, null)
    ax, ratios = draw_intervals(ax, rows.labels, values, is_ratio, null)
    if len(rows.labels) < n:
        canvas.remark(ax, f"The {len(rows.labels)} of {n:,} tables with the smallest p-values")
    what = result._wording()[1] + " (logarithm)" * (is_ratio and not ratios)
    sides = "one-sided " * (getattr(result, "alternative", "two-sided") != "two-sided")
    canvas.label_axes(ax, f"{what}, with {sides}{100 * confidence_level:g}% interval")
    return ax
