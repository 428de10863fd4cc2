"""The forest plot."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from rarefit._types import Floats
from rarefit.common.report import name_outcome, number
from rarefit.fit import Fit
from rarefit.inference.interactions import places
from rarefit.plot import canvas
from rarefit.reporting.summary import has_odds_ratios

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LARGEST_LOG_RATIO = 100.0  # Beyond it a logarithmic axis overflows as it places its ticks.


def forest(
    fit: Fit,
    names: str | Iterable[str] | None = None,
    *,
    confidence_level: float = 0.95,
    method: str = "profile",
    ax: Axes | None = None,
    **interval_options: Any,
) -> Axes:
    """Estimates and intervals. An infinite limit is an arrow, and an infinite estimate has no point.

    ``names`` are terms or coefficients, by default every slope; the other options are those of
    `Fit.confidence_interval`. Slopes under the logit are shown as odds ratios.
    """
    canvas.check_call(fit, "fit", Fit, "a Fit", ax)
    model = fit._estimate.model
    slopes = fit.names[len(fit.names) - len(model.data.names) :]
    chosen = [each.name for each in model.layout.select((slopes or fit.names) if names is None else names)]
    if not chosen:
        raise ValueError("names is empty. Name a term or coefficient, or leave it out to plot every slope.")
    canvas.check_rows(len(chosen), "coefficients", "Choose some with names=.")
    estimates = dict(zip(fit.names, fit.params, strict=True))
    limits = fit.confidence_interval(confidence_level, method=method, names=chosen, **interval_options)
    values = np.array([[estimates.get(name, fit.tau) for name in chosen], limits.low, limits.high])

    finite = np.append(values[np.isfinite(values)], 0.0)
    ratios = has_odds_ratios(model) and set(chosen) <= set(slopes) and np.abs(finite).max() < _LARGEST_LOG_RATIO
    span = np.ptp(finite) or 4.0
    room = np.where([(values == -np.inf).any(), (values == np.inf).any()], max(0.3 * span, 1), 0.06 * span)
    edges = np.array([finite.min() - room[0], finite.max() + room[1]])
    to_axis = np.exp if ratios else np.asarray

    tails = {
        model.layout.names[j]: f", {place}"
        for term, place in places(model.data).items()
        for j in model.layout.terms[term]
    }
    ax = canvas.row_axes(ax, [canvas.text(name + tails.get(name, "")) for name in chosen])
    if ratios:
        _ratio_scale(ax, edges)
    ax.set_xlim(*to_axis(edges))
    ax.axvline(float(ratios), **canvas.GUIDE)
    rows, shown, bounded = np.arange(len(chosen)), to_axis(values), np.isfinite(values[1:]).all(axis=0)
    ax.hlines(rows[bounded], *shown[1:, bounded], color="C0")
    exists = np.isfinite(values[0])
    ax.plot(shown[0, exists], rows[exists], "o", color="C0")
    for row, (estimate, low, high) in enumerate(shown.T):
        if not bounded[row] and not np.isnan(values[1:, row]).any():
            _arrow(ax, row, values[1:, row], shown[1:, row])
        point = "undetermined" if math.isnan(estimate) else _figure(estimate)
        figures = f"{point} ({_figure(low)} to {_figure(high)})"
        place: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
        ax.annotate(figures, (1, row), (6, 0), va="center", fontsize="small", usetex=False, **place)
    interval = f"{100 * confidence_level:g}% {'Wald' if method == 'wald' else method} interval"
    of = "" if model.data.event is None else f" for {name_outcome(model.data.outcome_name, model.data.event)}"
    canvas.label_axes(ax, f"{'Odds ratio' if ratios else 'Estimate'}{of}, with {interval}")
    return ax


def _figure(value: float) -> str:
    """Three significant digits, with no exponent below a million."""
    return number(float(f"{value:.3g}"), 6).replace("inf", "∞")


def _ratio_scale(ax: Axes, edges: Floats) -> None:
    ticker, decades = canvas.library("ticker"), np.ptp(edges) / math.log(10)
    ax.set_xscale("log")
    if decades < 0.6:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(7, steps=(1, 2, 5, 10)))
    else:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,), numticks=6))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def _arrow(ax: Axes, row: int, limits: Floats, shown: Floats) -> None:
    """Infinite ends are tied to the frame, so they still reach it after the user changes the axis limits."""
    unbounded = np.isinf(limits)
    ends = [(float(limit > 0) if math.isinf(limit) else x, row) for limit, x in zip(limits, shown, strict=True)]
    systems = [("axes fraction" if infinite else "data", "data") for infinite in unbounded]
    shape = f"{'<|' if unbounded[0] else ''}-{'|>' if unbounded[1] else ''}"
    style = {"arrowstyle": shape, "color": "C0", "linewidth": 1.5, "shrinkA": 0, "shrinkB": 0}
    arrow = ax.annotate("", ends[1], ends[0], systems[1], systems[0], style, annotation_clip=False)
    assert arrow.arrow_patch is not None
    arrow.arrow_patch.set_clip_path(ax.patch)
    arrow.set_in_layout(False)
