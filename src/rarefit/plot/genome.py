"""A scan's p-values along the genome."""

from __future__ import annotations

import math
import re
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import show
from rarefit._types import Floats, Indices
from rarefit.data.columns import is_number
from rarefit.plot import canvas
from rarefit.scanning.combination import CombinedScan
from rarefit.scanning.result import Scan

_GRID = 600, 200  # Cells across and up, each smaller than a marker, so one point stands for all in its cell.
_GAP = 0.01  # Between chromosomes, as a share of their total length.
_LABEL_ROOM = 0.12, 0.06  # The share of the width and of the height that a name takes.
_TICK_ROOM = 0.03
_COLOURS = "C0", "0.55"
_LAST = "X", "XY", "Y", "M", "MT"


def manhattan(
    scan: Scan | CombinedScan, *, threshold: float | None = None, n_labels: int = 10, ax: canvas.Axes | None = None
) -> canvas.Axes:
    """-log10 p by chromosome and position, or else in the scan's order. Points that others would hide are left out.

    Parameters
    ----------
    scan : Scan or CombinedScan
    threshold : float, optional
        The p-value at the line, such as 5e-8. By default, 0.05 over the number of tests with a result.
    n_labels : int
        The most hits to name, from the smallest p-value to the line. One that a better hit's name would cover has none.
    """
    canvas.check_call(scan, "scan", (Scan, CombinedScan), "the result of rarefit.scan or rarefit.combine_scans", ax)
    if threshold is not None and not (is_number(threshold) and 0 < threshold < 1):
        raise ValueError(f"threshold must be a p-value between 0 and 1, such as 5e-8, not {show(threshold)}.")
    if not isinstance(n_labels, Integral) or n_labels < 0:
        raise ValueError(f"n_labels must be a whole number, 0 or more, not {show(n_labels)}.")
    tested = np.flatnonzero(~np.isnan(scan.logpvalue))
    if not len(tested):
        raise ValueError("scan has no p-value, so there is nothing to draw.")
    threshold = 0.05 / len(tested) if threshold is None else float(threshold)
    x, y, line = tested.astype(float), scan.logpvalue[tested] / -math.log(10), -math.log10(threshold)
    ax, shade = canvas.axes(ax), np.zeros(len(x), np.intp)
    if scan.chromosome is None or scan.position is None:
        canvas.label_axes(ax, "Order in the scan", "-log10 p")
    else:
        x, shade = _along_chromosomes(ax, scan.chromosome[tested], scan.position[tested].astype(float))
        canvas.label_axes(ax, "Chromosome", "-log10 p")
    top = 1.12 * max(y.max(), line)
    across, up = (x - x.min()) / (np.ptp(x) or 1), y / top
    order = np.argsort(-y)
    cells = (across * _GRID[0]).astype(np.intp) * _GRID[1] + (up * _GRID[1]).astype(np.intp)
    drawn = order[np.unique(cells[order], return_index=True)[1]]
    for k, colour in enumerate(_COLOURS):
        chosen = drawn[shade[drawn] == k]
        ax.plot(x[chosen], y[chosen], "o", color=colour, markersize=3, markeredgewidth=0, rasterized=True)
    ax.axhline(line, color="C3", linewidth=0.8, linestyle="--")
    canvas.remark(ax, f"{len(tested):,} tested; the line is at p = {threshold:.2g}")
    hits = order[y[order] >= line]
    while len(hits) and n_labels:
        best, left = hits[0], across[hits[0]] < 0.5
        name = canvas.text(scan.names[tested[best]] if scan.names else tested[best], 20)
        place: dict[str, Any] = {"xytext": (3 if left else -3, 2), "ha": "left" if left else "right"}
        ax.annotate(name, (x[best], y[best]), textcoords="offset points", fontsize="x-small", usetex=False, **place)
        clear = (abs(across[hits] - across[best]) > _LABEL_ROOM[0]) | (abs(up[hits] - up[best]) > _LABEL_ROOM[1])
        hits, n_labels = hits[clear], n_labels - 1
    ax.set_ylim(0, top)
    ax.margins(x=0.02)
    return ax


def _along_chromosomes(ax: canvas.Axes, chromosome: NDArray[Any], position: Floats) -> tuple[Floats, Indices]:
    """Lay the chromosomes end to end and name them. Returns each point's place and colour."""
    found, codes = np.unique(chromosome.astype(str), return_inverse=True)
    names = [re.sub("^chr(?=.)", "", name, flags=re.IGNORECASE) for name in found.tolist()]
    order = sorted(range(len(names)), key=lambda k: _rank(names[k]))
    codes = np.argsort(order)[codes]
    low, high = np.full(len(names), np.inf), np.full(len(names), -np.inf)
    np.minimum.at(low, codes, position)
    np.maximum.at(high, codes, position)
    widths = high - low + (_GAP * (high - low).sum() or 1)
    centres = widths.cumsum() - widths / 2
    named = [0]
    for k in range(1, len(names)):
        if centres[k] - centres[named[-1]] > _TICK_ROOM * widths.sum():
            named.append(k)
    ax.set_xticks(centres[named], [canvas.text(names[order[k]], 8) for k in named], usetex=False, fontsize="small")
    return position + (centres - (low + high) / 2)[codes], codes % 2


def _rank(name: str) -> tuple[float, int, str]:
    """Numbered chromosomes, then those of sex and the mitochondrion, then any others."""
    return int(name) if name.isdecimal() else math.inf, _LAST.index(name) if name in _LAST else len(_LAST), name
