"""Predicted probabilities with their intervals."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show, show_some
from rarefit._types import Floats
from rarefit.data.columns import check_aligned, is_number, read_numbers
from rarefit.data.labels import label_column, read_labels
from rarefit.data.observations import Factor, Observations
from rarefit.diagnostics.checks.counts import tabulate
from rarefit.fit import Fit
from rarefit.plot import canvas
from rarefit.prediction.relative import NO_RISKS, RelativeOdds
from rarefit.prediction.results import LevelPrediction, Prediction
from rarefit.prediction.settings import check_variables

_FEWEST_ON_A_CURVE = 3
_GRID, _BINS, _MOST_CURVES = 60, 10, 10  # Points on a curve; observed shares along it; colours in the usual cycle.


def probabilities(prediction: Prediction, x: Any = None, *, ax: canvas.Axes | None = None) -> canvas.Axes:
    """The probability of the event, or of each ordinal level, with its interval.

    ``x`` has a value for each predicted row. Three or more numbers give curves with bands; anything else labels the
    rows, as their index does by default.
    """
    canvas.check_call(prediction, "prediction", Prediction, "the result of fit.predict(...)", ax)
    if isinstance(prediction, RelativeOdds):
        raise ValueError(f"{NO_RISKS} forest() shows its odds ratios.")
    n, name = len(prediction), str(getattr(x, "name", None) or "")
    if hasattr(x, "iloc"):
        check_aligned({"the prediction": prediction._index, "x": x})
    column = label_column(list(prediction._labels) if x is None else x, "x")
    if len(column) != n:
        raise ValueError(f"x has {counted(len(column), 'value')} for {counted(n, 'predicted row')}. Give one for each.")
    curves = x is not None and n >= _FEWEST_ON_A_CURVE and all(map(is_number, column))
    if curves:
        column = read_numbers(column, "x")
    else:
        canvas.check_rows(n, "predicted rows", "Predict fewer, or pass numbers as x= to draw curves.")
    # Indexed by what is shown, level and row.
    values = np.array([part.reshape(n, -1).T for part in (prediction.probability, prediction.low, prediction.high)])
    levels = prediction.levels if isinstance(prediction, LevelPrediction) else ()
    colours, handles = canvas.level_colours(len(levels)) or ["C0"], []
    title = f"Probability{prediction._of_event}, with {100 * prediction.confidence_level:g}% interval"

    if curves:
        order = column.argsort()
        values = values[:, :, order]
        ties = np.diff(column[order]) == 0
        if not np.allclose(values[0, :, 1:][:, ties], values[0, :, :-1][:, ties], equal_nan=True):
            raise ValueError(
                "x repeats a value for rows with different predictions, so they are not one curve. Vary one "
                "predictor and hold the others fixed, or give text labels as x."
            )
        ax = canvas.axes(ax)
        for (probability, low, high), colour in zip(values.swapaxes(0, 1), colours, strict=True):
            handles += ax.plot(column[order], probability, color=colour if levels else None)
            ax.fill_between(column[order], low, high, color=handles[-1].get_color(), alpha=0.18, linewidth=0)
        canvas.label_axes(ax, name, title)
    else:
        ax = canvas.row_axes(ax, list(map(canvas.text, column)), max(canvas.ROW_HEIGHT, 0.16 * len(levels)))
        for k, (offset, colour) in enumerate(zip(canvas.dodge(len(colours)), colours, strict=True)):
            rows = np.arange(n) + offset
            ax.hlines(rows, values[1, k], values[2, k], color=colour)
            handles += ax.plot(values[0, k], rows, "o", color=colour, markersize=5)
        canvas.divide_rows(ax, n if levels else 0)
        ax.axvline(0, **canvas.GUIDE)
        canvas.label_axes(ax, title, name)
    if levels:
        canvas.legend(ax, handles, levels)
    undetermined = "; the fit does not determine some" if np.isnan(values[0]).any() else ""
    canvas.remark(ax, canvas.text(prediction.title + undetermined, 90))
    return ax


def risks(
    fit: Fit,
    x: str,
    by: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    level: Hashable | None = None,
    observed: bool = False,
    kind: str = "population",
    confidence_level: float = 0.95,
    ax: canvas.Axes | None = None,
) -> canvas.Axes:
    """The risk along the numeric variable ``x``, as a curve with its band for each value of the variable ``by``.

    Other variables and any "offset" are held at their values in ``at``, or else at their median or commonest label.
    An ordinal fit shows one ``level`` or, without ``by``, all of them. ``observed`` adds the shares in the data, at
    each value of ``x`` or in ten bins. ``kind`` is "population" or "typical".

    An array fit's columns count as separate variables, so fit interactions and transforms with a formula.
    """
    canvas.check_call(fit, "fit", Fit, "a Fit", ax)
    family, data = fit._estimate.model.family, fit._estimate.model.data
    if not family.has_risks:
        raise ValueError(f"{NO_RISKS} forest() shows its odds ratios.")
    if kind not in ("population", "typical"):
        raise ValueError(f"kind must be 'population' or 'typical', not {show(kind)}.")
    if not isinstance(at := {} if at is None else at, Mapping) or any(np.ndim(value) for value in at.values()):
        raise TypeError("at must be a dict with one value for each variable that it holds, such as {'age': 50}.")
    data = data.take_rows(np.flatnonzero(family.row_sizes > 0))
    known = {**data.covariates} | ({} if data.offset is None else {"offset": data.offset})
    check_variables(data, named := [x, *[by] * (by is not None), *at], known)
    for name in named:
        if named.count(name) > 1:
            raise ValueError(f"{name!r} can be only one of x, by and at.")
    if not all(map(is_number, known[x])):
        raise ValueError(f"x must be numeric, and {x!r} is not. Pass it as by=, or use probabilities() for labels.")
    along = read_numbers(known[x], repr(x))
    curves = Factor("", np.zeros(len(along), np.intp), ("",)) if by is None else read_labels(known[by], by, repr(by))
    if (n_curves := len(curves.labels)) > _MOST_CURVES:
        raise ValueError(f"{by!r} has {n_curves:,} values, too many for a curve each. Hold it with at=, or make it x.")
    levels = _levels_shown(data, level, by)

    # A factor or a flag exists only at its own values.
    grid = np.unique(along)
    if len(grid) > 2 and not any(re.search(rf"(?<!\w){re.escape(x)}(?!\w)", name) for name in data.factors):
        grid = np.linspace(grid[0], grid[-1], _GRID)
    held = {name: at[name] if name in at else _usual(known[name], data.sizes) for name in known if name not in (x, by)}
    new = held | {x: np.tile(grid, n_curves)}
    if by is not None:
        new[by] = known[by][np.unique(curves.codes, return_index=True)[1]].repeat(len(grid))
    offset = None if data.offset is None else new["offset"]
    found = fit.predict(new, offset=offset, kind=kind, confidence_level=confidence_level)
    values = np.reshape([found.probability, found.low, found.high], (3, n_curves, len(grid), -1))

    ax, handles = canvas.axes(ax), []
    colours = canvas.level_colours(len(levels)) if len(levels) > 1 else [f"C{i}" for i in range(n_curves)]
    for (curve, k), colour in zip(product(range(n_curves), levels), colours, strict=True):
        probability, low, high = values[:, curve, :, k]
        handles += ax.plot(grid, probability, color=colour)
        ax.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
        if observed:
            centres, shares = _shares(data, along, curves.codes == curve)
            ax.plot(centres, shares[:, k], "o", color=colour, markersize=4)
    of = found._of_event if level is None else f" of {level}"
    canvas.label_axes(ax, x, f"Probability{of}, with {100 * confidence_level:g}% interval")
    if by is not None:
        canvas.legend(ax, handles, curves.plain_labels, by)
    elif data.scale is not None and level is None:
        canvas.legend(ax, handles, data.scale.levels, data.outcome_name)
    where = ", ".join(f"{name} = {f'{value:g}' if isinstance(value, float) else value}" for name, value in held.items())
    remarks = [found.title + "; the fit does not determine some" * bool(np.isnan(values[0]).any())]
    remarks += [f"At {where}"] * bool(held) + ["Dots are the observed shares, unadjusted"] * bool(observed)
    canvas.remark(ax, "\n".join(canvas.text(each, 90) for each in remarks))
    return ax


def _levels_shown(data: Observations, level: Hashable | None, by: str | None) -> list[int]:
    """As columns of a prediction."""
    if data.scale is None:
        if level is not None:
            raise ValueError("level is for an ordinal outcome, and this one is binary. Leave it out.")
        return [0]
    levels = data.scale.levels
    if level is None and by is None:
        return list(range(len(levels)))
    if level not in levels:
        raise ValueError(f"Choose the level to show with level=, from {show_some(levels, 12)}.")
    return [levels.index(level)]


def _usual(values: NDArray[Any], sizes: Floats | None) -> Any:
    """The median of numbers, or the commonest label. Either is a value that occurs."""
    factor = read_labels(values, "", "A variable")
    counts, labels = np.bincount(factor.codes, sizes), factor.plain_labels
    return labels[counts.cumsum().searchsorted(counts.sum() / 2) if all(map(is_number, labels)) else counts.argmax()]


def _shares(data: Observations, along: Floats, chosen: NDArray[np.bool]) -> tuple[Floats, Floats]:
    """The mean position of these rows in each bin, and the share of events or of each level there."""
    data, along = data.take_rows(np.flatnonzero(chosen)), along[chosen]
    if len(edges := np.unique(along)) > _BINS:
        edges = np.quantile(along, np.arange(1, _BINS + 1) / _BINS, weights=data.sizes, method="inverted_cdf")
    bins, codes = np.unique(edges.searchsorted(along), return_inverse=True)
    table = tabulate(data, Factor("", codes, bins))
    centres = np.bincount(codes, along if data.sizes is None else along * data.sizes) / table.totals
    return centres, table.counts[:, int(data.scale is None) :] / table.totals[:, None]
