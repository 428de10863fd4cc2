"""Two large-sample approximations beside the truth: Wald's parabola, and chi-square."""

from __future__ import annotations

import math

import numpy as np

from rarefit.common.chi_square import critical_value, log_pvalue
from rarefit.common.report import number
from rarefit.diagnostics.comparison import TestComparison
from rarefit.fit import Fit
from rarefit.inference.asymptotic import placed
from rarefit.inference.intervals import select_one
from rarefit.inference.profiles import Profiles
from rarefit.inference.resampling.bootstrap import BootstrapTest, count_extreme
from rarefit.plot import canvas

_GRID = 600  # About a point for each pixel.
_FINE_PROFILE = 161  # Enough points that a bend in a tenth of the range is still smooth.


def profile(fit: Fit, name: str, *, confidence_level: float = 0.95, ax: canvas.Axes | None = None) -> canvas.Axes:
    """The profile log-likelihood of a coefficient or of ``"tau"``, against the parabola that Wald's test assumes.

    The profile interval is where the profile lies above the dotted line.
    """
    canvas.check_call(fit, "fit", Fit, "a Fit", ax)
    drop = critical_value(confidence_level) / 2
    found, first, last = fit.profile(name), 0, None
    if math.isinf(found.estimate):
        # Most of the range may be flat, so trace it finely and show a plateau no longer than the bend.
        found = Profiles(fit._estimate).trace(select_one(fit._estimate.model, name), _FINE_PROFILE)
        if (bend := np.flatnonzero(found.loglik < found.maximum - 0.01)).size > 1:
            first, last = max(bend[0] - len(bend), 0), bend[-1] + len(bend)
    values, loglik = found.values[first:last], found.loglik[first:last]
    ax = canvas.axes(ax)
    curves = {"Profile": ax.plot(values, loglik - found.maximum, color="C0")[0]}
    if np.isfinite(found.parabola).any():
        curves["Wald parabola"] = ax.plot(found.values, found.parabola - found.maximum, "--", color="C1")[0]
    else:
        estimate = number(found.estimate) if not math.isnan(found.estimate) else "not determined"
        canvas.remark(ax, f"The estimate is {estimate}; there is no Wald parabola".replace("inf", "infinity"))
    curves[f"{100 * confidence_level:g}% cut-off"] = ax.axhline(-drop, linestyle=":", color="0.3", linewidth=1)
    if math.isfinite(found.estimate):
        ax.plot(found.estimate, 0, "o", color="C0")
    depth = max(critical_value(0.99) / 2, drop)
    ax.set_ylim(-1.1 * depth, 0.08 * depth)
    model = fit._estimate.model
    row = np.array([[each == found.name for each in model.layout.names]], float)
    label = placed(model, row, np.zeros(1), found.name).label
    likelihood = f"{model.penalty.adjective}log-likelihood".capitalize()
    canvas.label_axes(ax, label + model.family.mention_event(", for"), f"{likelihood} - maximum")
    canvas.legend(ax, list(curves.values()), list(curves), inside=True)
    return ax


def bootstrap(test: BootstrapTest | TestComparison, *, ax: canvas.Axes | None = None) -> canvas.Axes:
    """A two-sided bootstrap's null distribution against chi-square, as tail probabilities on a logarithmic axis.

    Where the observed statistic crosses the two curves are the single bootstrap's p-value and the usual one.
    """
    expected = "the result of fit.test(...) or fit.bootstrap_test(...)"
    canvas.check_call(test, "test", (BootstrapTest, TestComparison), expected, ax)
    run = test.bootstrap if isinstance(test, TestComparison) else test
    n, null, boundary = run.n_resamples, run.null_distribution, run.boundary
    if run.alternative != "two-sided" and not boundary:
        raise ValueError("This plot is for a two-sided test. Run the test again without alternative=.")
    largest = max(np.nanmax(null, initial=0), run.df + 3.0)
    # A statistic far beyond every replicate would squeeze the curves against the axis.
    in_view = run.statistic <= 3 * largest
    grid = np.linspace(0, 1.05 * max(largest, run.statistic * in_view), _GRID)
    grid = np.union1d(grid, [run.statistic * in_view])
    tail = np.array([(1 + count_extreme(null, x)) / (1 + n) for x in grid])
    reference = [math.exp(log_pvalue(x, run.df, boundary)) for x in grid]
    reached = grid <= np.nanmax(null, initial=0) + grid[1]

    ax = canvas.axes(ax)
    ax.set_yscale("log")
    failed = f", {run.n_failed:,} failed" if run.n_failed else ""
    law = f"Equal mixture of {'0 and chi-square' if run.df == 1 else 'two chi-squares'}" if boundary else "Chi-square"
    curves = {
        f"Bootstrap ({n:,} replicates{failed})": ax.step(grid[reached], tail[reached], color="C0")[0],
        f"{law}, {run.df} df": ax.plot(grid, reference, "--", color="C1")[0],
    }
    if in_view:
        curves[f"Observed, {number(run.statistic, 3)}"] = ax.axvline(run.statistic, color="0.3", linestyle=":")
    else:
        canvas.remark(ax, f"The observed statistic, {number(run.statistic, 3)}, is far to the right")
    ax.set(xlim=(-0.01 * grid[-1], grid[-1]), ylim=(0.5 / (1 + n), 1.3))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("")
    canvas.label_axes(ax, f"Likelihood-ratio statistic for {run.hypothesis}", "Chance of one at least as large")
    canvas.legend(ax, list(curves.values()), list(curves), inside=True)
    return ax
