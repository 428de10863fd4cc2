"""Predicted probabilities with their intervals."""

from __future__ import annotations

from typing import Any

import numpy as np

from rarefit._messages import counted
from rarefit.data.columns import check_aligned, is_number, read_numbers
from rarefit.data.labels import label_column
from rarefit.plot import canvas
from rarefit.prediction.relative import NO_RISKS, RelativeOdds
from rarefit.prediction.results import LevelPrediction, Prediction

_FEWEST_ON_A_CURVE = 3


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
    canvas.remark(ax, prediction.title + undetermined)
    return ax
