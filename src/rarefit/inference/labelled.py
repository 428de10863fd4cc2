"""Estimates, covariances and restrictions that carry pandas labels, put in one order."""

from typing import Any

import numpy as np

from rarefit._messages import show_some
from rarefit._types import Floats
from rarefit.data.columns import is_pandas
from rarefit.inference.restrictions import read_restrictions


def labels_of(values: Any, size: int) -> list[str] | None:
    """Those of a pandas axis of this size. Default ones, which only count from 0, are the last choice."""
    axes = [list(map(str, axis)) for axis in values.axes if len(axis) == size] if hasattr(values, "iloc") else []
    return min(axes, key=_are_default, default=None)


def _are_default(labels: list[str]) -> bool:
    return labels == list(map(str, range(len(labels))))


def label_order(values: Any, axis: int, labels: list[str] | None, what: str) -> list[int] | None:
    """Where each of ``labels`` is along an axis of ``values``; None if they can only be paired by position."""
    if labels is None or not hasattr(values, "iloc"):
        return None
    found = list(map(str, values.axes[axis]))
    if found == labels:
        return list(range(len(found)))
    position = {label: i for i, label in enumerate(found)}
    if len(found) == len(labels) == len(position) and position.keys() == set(labels):
        return [position[label] for label in labels]
    if _are_default(found):
        return None
    raise ValueError(
        f"{what} is labelled {show_some(found)}, but must have each of {show_some(labels)} once. Relabel it."
    )


def ordered_restrictions(R: Any, r: Any, n_params: int, labels: list[str] | None) -> tuple[Floats, Floats]:
    """``R`` with its columns in the order of the parameters' ``labels``, and ``r`` in the order of its rows."""
    matrix, values = read_restrictions(R, r, n_params)
    if isinstance(R, list | tuple) and any(hasattr(row, "iloc") for row in R):
        matrix = np.array([matrix[i, label_order(row, -1, labels, "R") or ...] for i, row in enumerate(R)])
    if columns := label_order(R, -1, labels, "R"):
        matrix = matrix.take(columns, axis=1)
    if is_pandas(R, 2) and (rows := label_order(r, 0, list(map(str, R.index)), "r")):
        values = values[rows]
    return matrix, values
