"""A scan's p-values against those expected by chance."""

from __future__ import annotations

import math

import numpy as np

from rarefit.plot import canvas
from rarefit.scanning.pvalues import spread_logpvalues
from rarefit.scanning.result import Scan

_ALL_DRAWN = 1000  # The smallest p-values; as many again stand for the rest.


def qq(scan: Scan, *, ax: canvas.Axes | None = None) -> canvas.Axes:
    """The p-values against those of the discrete null, with the inflation factor and a pointwise 95% band.

    Each is drawn between the chances of a score as far from its mean and of one farther. So with no association or
    confounding, even the rarest variants follow the diagonal. The band is for independent variants.

    The positions between those chances step by the golden ratio in order of p-value, so the plot needs no seed. It
    shows the 1,000 smallest p-values and thins the rest.
    """
    from scipy.special import betaincinv

    canvas.check_call(scan, "scan", Scan, "the result of rarefit.scan", ax)
    ordered = spread_logpvalues(scan.log_chance_as_far, scan.log_chance_farther)
    n = len(ordered)
    if not n:
        raise ValueError("scan has no variant with a p-value, so there is nothing to draw. Its status says why.")
    ranks = np.arange(1, n + 1)
    if n > 2 * _ALL_DRAWN:
        ranks = np.union1d(ranks[:_ALL_DRAWN], np.geomspace(_ALL_DRAWN, n, _ALL_DRAWN).round().astype(np.intp))
    expected = -np.log10(ranks / (n + 1))
    low, high = (-np.log10(betaincinv(ranks, n + 1 - ranks, level)) for level in (0.975, 0.025))
    ax = canvas.axes(ax, 4.4)
    band = ax.fill_between(expected, low, high, color="0.9", linewidth=0, zorder=0)
    ax.plot([0, expected[0]], [0, expected[0]], **canvas.GUIDE)
    (points,) = ax.plot(expected, ordered[ranks - 1] / -math.log(10), "o", color="C0", markersize=3)
    canvas.label_axes(ax, "Expected -log10 p", "Observed -log10 p, ties spread")
    canvas.legend(
        ax, [points, band], [f"{n:,} tested, inflation {scan.inflation:.2f}", "95% under the null"], inside=True
    )
    return ax
