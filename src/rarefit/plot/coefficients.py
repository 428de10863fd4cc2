"""Forest plots: of coefficients, and of one coefficient in each cluster."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rarefit._types import Floats
from rarefit.common.report import number
from rarefit.fit import Fit
from rarefit.inference.interactions import places
from rarefit.plot import canvas

_LARGEST_LOG_RATIO = 100.0  # Beyond it a logarithmic axis overflows as it places its ticks.


def forest(
    fit: Fit,
    names: str | Iterable[str] | None = None,
    *,
    confidence_level: float = 0.95,
    method: str = "calibrated",
    ax: canvas.Axes | None = None,
    **interval_options: Any,
) -> canvas.Axes:
    """Estimates and intervals. An infinite limit is an arrow, and an infinite estimate has no point.

    ``names`` are terms or coefficients, by default every slope; the other options are those of
    `Fit.confidence_interval`. Slopes under the logit are shown as odds ratios.

    With any other parameter or link, or a ratio beyond exp(100) either way, the estimates themselves are shown.
    """
    canvas.check_call(fit, "fit", Fit, "a Fit", ax)
    model = fit._estimate.model
    slopes = fit.names[model.layout.slopes]
    parameters = model.layout.select((slopes or fit.names) if names is None else names)
    if not (chosen := [each.name for each in parameters]):
        raise ValueError("names is empty. Name a term or coefficient, or leave it out to plot every slope.")
    canvas.check_rows(len(chosen), "coefficients", "Choose some with names=.")
    limits = fit.confidence_interval(confidence_level, method=method, names=chosen, **interval_options)
    values = np.array([list(map(fit._estimate.value_of, parameters)), limits.low, limits.high])

    tails = {term: f", {place}" for term, place in places(model.data).items()}
    labels = [each.name + tails.get(each.term, "") * (each.kind == "slope") for each in parameters]
    ax, ratios = draw_intervals(ax, labels, values, model.family.has_odds_ratios and set(chosen) <= set(slopes))
    made = " or ".join(dict.fromkeys(limits.methods)).replace("wald", "Wald")
    interval = f"{100 * confidence_level:g}% {made} interval"
    what = ("Odds ratio" if ratios else "Estimate") + model.family.mention_event(" for")
    canvas.label_axes(ax, f"{what}, with {interval}")
    return ax


def cluster_effects(
    fit: Fit,
    name: str | None = None,
    *,
    confidence_level: float = 0.95,
    ax: canvas.Axes | None = None,
    **interval_options: Any,
) -> canvas.Axes:
    """A varying coefficient in each cluster, above its mean and its range in a new cluster.

    The rows are those of `Fit.cluster_effects`, `Fit.confidence_interval`, whose options it takes, and
    `Fit.new_cluster_range`. Of more than 98 clusters, it shows that many at evenly spaced ranks.
    """
    canvas.check_call(fit, "fit", Fit, "a Fit", ax)
    family, new = fit._estimate.model.family, fit.new_cluster_range(name, confidence_level=confidence_level)
    own = fit.cluster_effects(name, confidence_level=confidence_level)
    low, high = fit.confidence_interval(confidence_level, names=new.name, **interval_options)
    shown, most = np.arange(len(own)), canvas.MAX_ROWS - 2
    if len(own) > most:
        shown = own.mean.argsort()[np.linspace(0, len(own) - 1, most).round().astype(np.intp)]
    overall = [[new.estimate, new.estimate], [low[0], new.low], [high[0], new.high]]
    values = np.hstack([np.array([own.mean, own.low, own.high])[:, shown], overall])
    labels = [*(own.labels[i] for i in shown), "Mean", "New cluster"]
    ax, ratios = draw_intervals(ax, labels, values, family.has_odds_ratios)
    ax.axhspan(len(shown) - 0.5, len(labels) - 0.5, color="0.94", zorder=0)
    if math.isfinite(new.estimate):
        ax.axvline(math.exp(new.estimate) if ratios else new.estimate, linestyle=":", **canvas.GUIDE)
    if len(shown) < len(own):
        canvas.remark(ax, f"{most} of {len(own):,} clusters, at evenly spaced ranks")
    what = f"{'Odds ratio' if ratios else 'Coefficient'} of {new.name}{family.mention_event(' for')}"
    canvas.label_axes(ax, f"{what}, with {100 * confidence_level:g}% interval", own.name)
    return ax


def draw_intervals(
    ax: canvas.Axes | None, labels: Sequence[object], values: Floats, odds: bool, null: float = 0.0
) -> tuple[canvas.Axes, bool]:
    """A row for each column of estimates and limits. Also returns whether they are shown as ratios."""
    finite = np.append(values[np.isfinite(values)], null)
    ratios = odds and np.abs(finite).max() < _LARGEST_LOG_RATIO
    span = np.ptp(finite) or 4.0
    room = np.where([(values == -np.inf).any(), (values == np.inf).any()], max(0.3 * span, 1), 0.06 * span)
    edges = np.array([finite.min() - room[0], finite.max() + room[1]])
    to_axis = np.exp if ratios else np.asarray

    ax = canvas.row_axes(ax, list(map(canvas.text, labels)))
    if ratios:
        _ratio_scale(ax, edges)
    ax.set_xlim(*to_axis(edges))
    ax.axvline(float(to_axis(null)), **canvas.GUIDE)
    rows, shown, bounded = np.arange(len(labels)), to_axis(values), np.isfinite(values[1]) & np.isfinite(values[2])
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
    return ax, bool(ratios)


def _figure(value: float) -> str:
    """Three significant digits, with no exponent below a million."""
    return number(float(f"{value:.3g}"), 6).replace("inf", "∞")


def _ratio_scale(ax: canvas.Axes, edges: Floats) -> None:
    ticker, decades = canvas.library("ticker"), np.ptp(edges) / math.log(10)
    ax.set_xscale("log")
    if decades < 0.6:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(7, steps=(1, 2, 5, 10)))
    else:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,), numticks=6))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def _arrow(ax: canvas.Axes, row: int, limits: Floats, shown: Floats) -> None:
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
