"""The estimates and intervals of a batch of tables, sorted."""

from __future__ import annotations

from typing import Any

import numpy as np

from rarefit.common.report import number
from rarefit.plot import canvas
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
    tables, it shows those with the smallest p-values. A ratio's limit of 0 or infinity is an arrowhead, and such an
    estimate has no point.
    """
    canvas.check_call(result, "result", TableResult, "a result for 2 x 2 tables, such as risk_difference's", ax)
    if not (n := result.table.size // 4):
        raise ValueError("result has no tables to plot.")
    rows = result._rows(confidence_level, sort, max_rows, keep="pvalue")
    canvas.check_rows(len(rows.labels), "tables", "Pass a smaller max_rows.")
    (null, is_ratio), values = result._null(), rows.values
    unbounded = np.isinf(values) | (is_ratio & (values == 0))
    placed = np.where(unbounded, np.nan, values)

    scale = np.append(placed[~np.isnan(placed)], null)
    scale = np.log(scale) if is_ratio else scale
    room = (0.15 if unbounded.any() else 0.06) * (np.ptp(scale) or 4.0)
    edges = np.array([scale.min() - room, scale.max() + room])
    edges = np.exp(edges) if is_ratio else edges

    ax = canvas.row_axes(ax, list(map(canvas.text, rows.labels)))
    if is_ratio:
        ticker, spread = canvas.library("ticker"), edges[1] / edges[0]
        ax.set_xscale("log")
        powers = ticker.LogLocator(subs=(1, 2, 5) if spread < 300 else (1,), numticks=6)
        ax.xaxis.set_major_locator(powers if spread > 4 else ticker.MaxNLocator(7, steps=(1, 2, 5, 10)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    ax.set_xlim(*edges)
    ax.axvline(null, **canvas.GUIDE)
    heights = np.arange(len(rows.labels))
    ax.hlines(heights, *np.clip(values[1:], *edges), color="C0")
    ax.plot(placed[0], heights, "o", color="C0")
    for edge, marker, reaches in zip(edges, "<>", unbounded[1:], strict=True):
        ax.plot(np.full(reaches.sum(), edge), heights[reaches], marker, color="C0", clip_on=False, in_layout=False)
    place: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
    for height, row in enumerate(values.T):
        figures = "{} ({} to {})".format(*(number(value, 3).replace("inf", "∞") for value in row))
        ax.annotate(figures, (1, height), (8, 0), va="center", fontsize="small", usetex=False, **place)
    if len(rows.labels) < n:
        canvas.remark(ax, f"The {len(rows.labels)} of {n:,} tables with the smallest p-values")
    canvas.label_axes(ax, f"{result._wording()[1]}, with {100 * confidence_level:g}% interval")
    return ax
