"""Power against the size of a design."""

from __future__ import annotations

from rarefit.diagnostics.power import PowerCurve
from rarefit.plot import canvas


def power(curve: PowerCurve, *, ax: canvas.Axes | None = None) -> canvas.Axes:
    """The power at each size tried, ± two standard errors, with the target and the smallest size that reaches it."""
    canvas.check_call(curve, "curve", PowerCurve, "the result of rarefit.formula.power_curve", ax)
    ax = canvas.axes(ax)
    ax.errorbar(curve.sizes, curve.power, 2 * curve.mc_error, fmt="o-", color="C0", markersize=4)
    ax.axhline(curve.target, **canvas.GUIDE)
    if curve.smallest is None:
        canvas.remark(ax, "No size reaches the target")
    else:
        low, high = curve.bounds
        line = ax.axvline(curve.smallest, **canvas.GUIDE, linestyle="--")
        band = ax.axvspan(low, curve.sizes[-1] if high is None else high, color="0.9", linewidth=0, zorder=0)
        canvas.legend(ax, [line, band], [f"Smallest size: {curve.smallest:g}", "Within simulation error"], inside=True)
    ax.set_ylim(0, 1.02)
    canvas.label_axes(ax, "Size of the design", f"Power to reject {curve.result.hypothesis}")
    return ax
