"""Evaluate one factor of a formula, and judge the result before it is expanded into columns."""

# mypy: disable-error-code="import-untyped"

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS, C
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval
from numpy.typing import NDArray

from rarefit._messages import show_some
from rarefit.formula.cleaning import refuse_numbers_as_text
from rarefit.formula.variables import names_in
from rarefit.models.columns import MAX_COUNT


def _categorical(data: Any, *contrasts: Any, levels: Any = None, **options: Any) -> Any:
    """formulaic's ``C``, except that whole numbers are labelled 2 and not 2.0, and ``levels`` must be complete."""
    data = pd.Series(getattr(data, "__wrapped__", data))
    if data.dtype.kind == "f" and (data.abs() < MAX_COUNT).all() and (data % 1 == 0).all():
        data = data.astype(np.int64)
    if levels is not None and (others := sorted(set(data.unique()).difference(levels), key=str)):
        raise ValueError(f"levels leaves out {show_some(others)}")
    return C(data, *contrasts, levels=levels, **options)


def with_overrides(context: Mapping[str, Any]) -> dict[str, Any]:
    """The names a formula sees between the data and formulaic's own functions."""
    return {"C": _categorical, **{name: value for name, value in context.items() if value is not C}}


def evaluate(factor: Factor, frame: pd.DataFrame, context: Mapping[str, Any], spec: ModelSpec | None = None) -> Any:
    """The values of ``factor``. Transforms such as ``center`` take their state from ``spec``, if given."""
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return frame[factor.expr] if factor.expr in frame else context[factor.expr]
    columns = LayeredMapping(dict(frame.items()), name="data")
    names = LayeredMapping(columns, with_overrides(context), TRANSFORMS)
    try:
        with np.errstate(all="ignore"):  # NaN and infinity are reported later, by name.
            state = {} if spec is None else spec.transform_state
            return stateful_eval(factor.expr, names, {}, state, spec)
    except Exception as error:  # The expression is the user's code, and may raise anything.
        for name, _ in names_in(factor):
            if name in frame and frame[name].dtype.kind == "O" and not factor.expr.startswith("C("):
                refuse_numbers_as_text(list(frame[name].unique()), name)
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, TypeError) and " ^ " in factor.expr:
            cause += ". For a power, write ** in place of ^."
        raise ValueError(f"Cannot evaluate {factor.expr!r} in the formula: {cause}") from error


def unwrap(values: Any) -> Any:
    """``values`` without formulaic's metadata."""
    return values.__wrapped__ if isinstance(values, FactorValues) else values


def is_declared_factor(values: Any) -> bool:
    """Whether the user marked ``values`` as categorical, by ``C`` or by their dtype."""
    if isinstance(values, FactorValues) and values.__formulaic_metadata__.kind is Factor.Kind.CATEGORICAL:
        return True
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def labels_of(values: Any, name: str, n_rows: int) -> NDArray[Any] | None:
    """Each row's label if ``values`` are categorical; None if they are numbers."""
    plain = unwrap(values)
    if isinstance(plain, dict):  # The columns of a spline.
        return None
    array = np.asarray(plain)
    if array.shape[:1] != (n_rows,):
        raise ValueError(f"{name!r} must have one value for each of the {n_rows:,} rows used, not shape {array.shape}.")
    if is_declared_factor(values):
        return array
    if array.dtype.kind in "mMc" or isinstance(getattr(plain, "dtype", None), pd.DatetimeTZDtype):
        raise TypeError(f"{name!r} has dtype {plain.dtype}. Convert it to numbers, or wrap it in C() for a factor.")
    return array if array.dtype.kind in "OUT" else None
