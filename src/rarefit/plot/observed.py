"""The observed outcome, by cluster or by predictor, beside what the fit predicts."""

from __future__ import annotations

from typing import Any

import numpy as np

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats, Indices
from rarefit.data.observations import Factor
from rarefit.diagnostics.checks.counts import CountTable, binned, subgroups, tabulate
from rarefit.fit import Fit
from rarefit.models.model import Model
from rarefit.plot import canvas
from rarefit.prediction.relative import NO_RISKS

_MAX_NAMED_CLUSTERS = 40  # Their labels fill a page.


def _model_of(fit: Fit, ax: canvas.Axes | None) -> Model:
    canvas.check_call(fit, "fit", Fit, "a Fit", ax)
    if not fit._estimate.model.family.has_risks:
        raise ValueError(f"{NO_RISKS} forest() shows its odds ratios.")
    return fit._estimate.model


def _predictions(fit: Fit) -> Floats:
    """Averaged over clusters, as observed proportions are."""
    return fit.predict().probability.reshape(len(fit._estimate.model.data.y), -1)


def _expected(model: Model, factor: Factor, predictions: Floats) -> Floats:
    """Summed within the subgroups that have observations, like a `CountTable`."""
    sizes, height = model.family.row_sizes, len(factor.labels)
    totals = [np.bincount(factor.codes, np.where(sizes > 0, column * sizes, 0), height) for column in predictions.T]
    return np.asarray(np.column_stack(totals)[np.bincount(factor.codes, sizes, height) > 0])


def _row_labels(table: CountTable, order: Indices, binary: bool) -> list[str]:
    pairs = zip(table.counts[:, 1], table.totals, strict=True)
    tails = [f" ({events:,}/{total:,})" if binary else f" (n = {total:,})" for events, total in pairs]
    return [canvas.text(table.labels[i], tail=tails[i]) for i in order]


def events(fit: Fit, *, ax: canvas.Axes | None = None) -> canvas.Axes:
    """Each cluster's events, beside the number expected from its size and predictors; most events first.

    For an ordinal outcome, each cluster's share at each level. Up to 40 clusters are named.

    Expected events are averaged over the random effects, as are the predictions of `proportions`.
    """
    model = _model_of(fit, ax)
    groups, scale = model.data.groups, model.data.scale
    if groups is None:
        raise ValueError("events() shows clusters, and this fit has no groups. Use proportions() to see a predictor.")
    table = tabulate(model.data, groups)
    n = len(table.labels)
    if scale is None:
        lengths, expected = table.counts[:, 1:].astype(float), _expected(model, groups, _predictions(fit))[:, 0]
        order, colours = np.lexsort((-expected, -lengths[:, 0])), ["C0"]
    else:
        lengths, colours = table.counts / table.totals[:, None], canvas.level_colours(len(scale.levels))
        order = np.lexsort((lengths[:, 0], -(table.counts @ np.arange(len(colours))) / table.totals))
    ends = np.column_stack([np.zeros(n), lengths[order].cumsum(axis=1)]).T

    named = n <= _MAX_NAMED_CLUSTERS
    ax = canvas.row_axes(ax, _row_labels(table, order, scale is None), 0.21) if named else canvas.axes(ax)
    rows = np.arange(n) + (not named)
    handles: list[Any] = []
    for left, right, colour in zip(ends, ends[1:], colours, strict=False):
        if named:
            handles.append(ax.barh(rows, right - left, left=left, color=colour))
        else:  # One shape, with a step only where the bars change, however many there are.
            steps = np.flatnonzero((np.diff([left, right], prepend=-1) != 0).any(axis=0))
            edges, pick = np.append(steps, n) + 0.5, np.append(steps, n - 1)
            handles.append(ax.fill_betweenx(edges, left[pick], right[pick], step="post", color=colour, linewidth=0))
            ax.set_ylim(1.02 * n, -0.02 * n)
    rank = groups.name if named else f"{groups.name}, ranked"
    if scale is None:
        size = 9 if named else 3
        handles += ax.plot(expected[order], rows, "|", color="C1", markersize=size, markeredgewidth=1.5, clip_on=False)
        ax.set_xlim(0, 1.05 * np.nanmax([*expected, ends.max(), 1]))
        ax.locator_params(axis="x", integer=True)
        canvas.label_axes(ax, f"Events of {model.family.outcome_label}", rank)
        canvas.legend(ax, handles, ["Observed", "Expected"])
    else:
        ax.set_xlim(0, 1)
        canvas.label_axes(ax, "Share of the cluster's observations", rank)
        canvas.legend(ax, handles, scale.levels, model.data.outcome_name)
    return ax


def _subgroup(model: Model, by: object) -> Factor:
    known = {factor.name: factor for factor in subgroups(model.data)}
    for groups in model.data.groupings:
        known.setdefault(groups.name, groups)
    if not isinstance(by, str) or by not in known:
        choices = f"Choose from {show_some(known)}, or leave" if known else "Leave"
        raise ValueError(f"by={show(by)} is not in the model.{suggestion(str(by), known)} {choices} it out.")
    return known[by]


def proportions(fit: Fit, by: str | None = None, *, ax: canvas.Axes | None = None) -> canvas.Axes:
    """Observed proportions of events, or of each level, beside the mean prediction for the same rows.

    ``by`` names a factor, an interaction of factors, the groups, or a numeric predictor, which is cut at its
    quartiles if it has many values. By default, rows are grouped by their prediction.
    """
    model = _model_of(fit, ax)
    scale, factor = model.data.scale, None if by is None else _subgroup(model, by)
    predictions = _predictions(fit)
    if factor is None:
        score = predictions[:, 0] if scale is None else predictions @ np.arange(1, len(scale.levels) + 1)
        if np.isnan(score[model.family.row_sizes > 0]).any():
            raise ValueError("The fit does not determine every prediction, so rows cannot be ranked. Pass by=.")
        name = "Predicted probability" if scale is None else "Predicted mean rank"
        # Rounding keeps the labels short, and joins predictions that differ only by the solver's error.
        unit = 10.0 ** (np.floor(np.log10(np.fmax(score, 1e-300))) - 2)
        rounded, codes = np.unique((score / unit).round() * unit, return_inverse=True)
        factor = binned(name, np.array([float(f"{value:.3g}") for value in rounded])[codes], model.family.row_sizes)
    table = tabulate(model.data, factor)
    counts = table.counts[:, 1:] if scale is None else table.counts
    n, width = counts.shape
    canvas.check_rows(n, f"values of {show(factor.name)}", "Choose another by=, or use events() for clusters.")
    observed = counts / table.totals[:, None]
    predicted = _expected(model, factor, predictions) / table.totals[:, None]

    rows, colours = np.arange(n), ["C0"] if scale is None else canvas.level_colours(width)
    ax = canvas.row_axes(ax, _row_labels(table, rows, scale is None), max(canvas.ROW_HEIGHT, 0.14 * width))
    bars = []
    for k, (offset, colour) in enumerate(zip(canvas.dodge(width), colours, strict=True)):
        bars.append(ax.barh(rows + offset, observed[:, k], 0.7 / width, color=colour, alpha=0.75))
        marks = ax.plot(predicted[:, k], rows + offset, "D", color="C1", markeredgecolor="white", clip_on=False)
    ax.set_xlim(0, min(1.08 * np.nanmax([observed, predicted]), 1) or 1)
    if scale is None:
        canvas.label_axes(ax, f"Proportion with {model.family.outcome_label}", factor.name)
        canvas.legend(ax, bars + marks, ["Observed", "Predicted"])
    else:
        canvas.divide_rows(ax, n)
        canvas.label_axes(ax, "Observed proportion", factor.name)
        canvas.legend(ax, bars + marks, [*scale.levels, "Predicted"], model.data.outcome_name)
    return ax
