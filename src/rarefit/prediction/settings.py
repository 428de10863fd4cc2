"""The fitted rows, with some variables set to one value in them all."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats
from rarefit.data.observations import Altered, Observations
from rarefit.models.model import Model
from rarefit.prediction.rows import NewRows, read_rows


class Arms(NamedTuple):
    """The distinct ``rows`` at the reference value and then the same at the other, and each one's share of its arm."""

    values: tuple[Any, Any]
    rows: NewRows
    shares: Floats


def check_variables(data: Observations, names: list[Any], known: Mapping[str, Any]) -> None:
    listed = f"The model's variables are {show_some(known, 12)}." if known else "The model has no predictors."
    for name in names:
        if isinstance(name, str) and name in known:
            continue
        if any(str(name) == each.name for each in data.groupings):
            raise ValueError(
                f"{name!r} labels the clusters, so it cannot be set. For the risks in one cluster, use "
                f"predict(kind='cluster'). {listed}"
            )
        raise ValueError(f"There is no variable {show(name)}.{suggestion(str(name), known)} {listed}")


def read_arms(model: Model, variable: str, values: Any, at: Any) -> Arms:
    data, columns = model.data, model.data.covariates
    if not hasattr(at, "keys"):
        raise TypeError(f"at must map variables to values, such as {{'month': 12}}, not {show(at)}.")
    check_variables(data, [variable, *at.keys()], columns)
    if variable in at:
        raise ValueError(f"{variable!r} is what is compared, so at cannot fix it. Give its two values in values=.")
    sizes = np.ones(len(data.y)) if data.sizes is None else data.sizes
    pair = _own_values(columns[variable][sizes > 0], variable) if values is None else _read_pair(values)
    arms = [_rows(model, {**at, variable: value}) for value in pair]
    if values is None and _is_reference(data, columns[variable], pair):
        pair, arms = pair[::-1], arms[::-1]
    keys = np.column_stack([part for arm in arms for part in (arm.x, arm.offset, arm.Z)])[sizes > 0] + 0.0
    _, first, inverse = np.unique(np.ascontiguousarray(keys).view(f"V{keys[0].nbytes}").ravel(), True, True)
    first = np.flatnonzero(sizes)[first]
    rows = NewRows(*map(np.concatenate, zip(*(arm.take(first) for arm in arms), strict=True)))
    if all(np.array_equal(part[: len(first)], part[len(first) :]) for part in (rows.x, rows.Z)):
        raise ValueError(
            f"The model gives {variable} = {show(pair[0])} and {show(pair[1])} the same risks whatever its estimates, "
            f"so there is nothing to compare. Choose other values{' or change at' * bool(len(at))}."
        )
    return Arms((pair[0], pair[1]), rows, np.bincount(inverse, sizes[sizes > 0]) / sizes.sum())


def _read_pair(values: Any) -> list[Any]:
    if isinstance(values, set | frozenset | Mapping) or np.shape(np.asarray(values, object)) != (2,):
        raise ValueError(f"values must be a pair, (reference, other), not {show(values)}.")
    return [value.item() if isinstance(value, np.number | np.str_ | np.bool) else value for value in values]


def _own_values(column: Any, name: str) -> list[Any]:
    found = sorted(set(column.tolist()), key=lambda value: (isinstance(value, str), value))
    if len(found) != 2:
        raise ValueError(
            f"{name!r} has the values {show_some(found)}. Say which two to compare, as in "
            f"values=({show(found[0])}, {show(found[-1])}), with the reference first."
        )
    return [int(value) if isinstance(value, float) and value.is_integer() else value for value in found]


def _is_reference(data: Observations, column: Any, pair: list[Any]) -> bool:
    """Whether the formula made the second value the reference, so that some column is 0 only there."""
    first, second = (data.X[np.asarray(column == value)] != 0 for value in pair)
    marks_first, marks_second = (
        (own.all(axis=0) & ~other.any(axis=0)).any() for own, other in ((first, second), (second, first))
    )
    return bool(data.encoder is not None and marks_first and not marks_second)


def _rows(model: Model, settings: Mapping[str, Any]) -> NewRows:
    data = model.data
    for name, value in settings.items():
        if np.ndim(value):
            raise ValueError(f"Give {name!r} one value, not {show(value)}. For several, call effect for each.")
    if data.encoder is not None:
        try:
            return read_rows(model, Altered(data, settings), None, data.offset, False)
        except ValueError as error:
            asked = " and ".join(f"{name} to {show(value)}" for name, value in settings.items())
            reason = str(error).replace("Leave such rows out.", "Choose other values=, or fix variables with at=.")
            raise ValueError(f"Cannot set {asked} in every fitted row. {reason}") from None
    X = data.X.copy()
    for name, value in settings.items():
        if not (np.asarray(value).dtype.kind in "biuf" and math.isfinite(value)):
            raise ValueError(f"{name!r} is a column of numbers, so it cannot be set to {show(value)}.")
        X[:, data.names.index(name)] = value
    return read_rows(model, X, None, data.offset, False)
