"""The pieces of a table's report."""

import math

import numpy as np

from rarefit._version import __version__
from rarefit.common.report import Table, number
from rarefit.tables.confidence_limits import OddsRatioInterval
from rarefit.tables.crosstabs import Labels


def _labels(shape: tuple[int, ...], labels: Labels | None) -> Labels:
    rows, columns = range(1, shape[-2] + 1), range(1, shape[-1] + 1)
    return labels or Labels(tuple(f"row {i}" for i in rows), tuple(f"column {j}" for j in columns))


def counts_table(counts: np.typing.NDArray[np.integer], labels: Labels | None, caption: str = "") -> Table:
    rows, columns = _labels(counts.shape, labels)
    lines = [(row, *(f"{count:,}" for count in line)) for row, line in zip(rows, counts.tolist(), strict=True)]
    return Table(("", *columns), lines, caption)


def effect_facts(ratio: float, kind: str, interval: OddsRatioInterval, labels: Labels | None) -> list[tuple[str, str]]:
    """The odds ratio's size and direction, and its 95% interval."""
    rows, columns = _labels((2, 2), labels)
    if math.isnan(ratio):
        size, direction = "undefined", "none can be told, since a row or a column is empty"
    else:
        size = "infinite" if ratio == math.inf else number(ratio)
        relation = "higher for {} than" if ratio > 1 else "lower for {} than" if ratio < 1 else "the same for {} as"
        direction = f"the observed odds of {columns[0]} are {relation.format(rows[0])} for {rows[1]}"
    limits = f"{number(interval.low)} to {number(interval.high)}"
    if math.isnan(interval.low) or math.isnan(interval.high):
        limits = "undefined with a zero cell"
    gap = "; the hull of a set with a gap" if interval.has_gap else ""
    return [
        ("Odds ratio", f"{size} ({kind})"),
        ("Direction", direction),
        ("95% interval", f"{limits} ({interval.method}{gap})"),
    ]


def percent(confidence_level: float) -> str:
    return f"{100 * confidence_level:g}%"


def methods_text(sentences: str) -> str:
    return f"{sentences} The analysis used rarefit {__version__}."
