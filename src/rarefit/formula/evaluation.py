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
from rarefit.formula.table import Column, read_column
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
    except MemoryError:
        raise
    except Exception as error:  # The expression is the user's code, and may raise anything.
        for name, _ in names_in(factor):
            if name in frame and frame[name].dtype.kind == "O" and not factor.expr.startswith("C("):
                refuse_numbers_as_text(list(frame[name].unique()), name)
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, TypeError) and " ^ " in factor.expr:
            cause += ". For a power, write ** in place of ^."
        elif "truth value" in cause:
            cause += " Put each comparison in parentheses and join them with & or |, as in I((a > 1) & (b == 0))."
        raise ValueError(f"Cannot evaluate {factor.expr!r} in the formula: {cause}") from error


def looks_across_rows(
    factor: Factor, values: Any, frame: pd.DataFrame, context: Mapping[str, Any], spec: ModelSpec
) -> bool:
    """Whether a row's value depends on the other rows, as in ``x - x.mean()``, in a way that ``spec`` cannot repeat.

    Such a factor gives another value for its lowest or highest row when that row stands alone.
    """
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return False
    called = [name for name, role in names_in(factor) if role == "function"]
    if "." not in factor.expr and all(name in TRANSFORMS and name not in context for name in called):
        return False
    expected = _as_matrix(values)
    numeric = expected.dtype.kind in "biuf"
    keys = expected[:, 0] if numeric else pd.factorize(expected[:, 0], sort=True)[0]
    for row in (int(keys.argmin()), int(keys.argmax())):
        try:
            alone = _as_matrix(evaluate(factor, frame.take([row, row]).reset_index(drop=True), context, spec))[0]
            if not (np.allclose(alone, expected[row], 1e-9, 1e-12) if numeric else (alone == expected[row]).all()):
                return True
        except ValueError:
            return True
    return False


def _as_matrix(values: Any) -> NDArray[Any]:
    plain = unwrap(values)
    return np.column_stack(list(plain.values()) if isinstance(plain, dict) else [np.asarray(plain)])


def unwrap(values: Any) -> Any:
    """``values`` without formulaic's metadata."""
    return values.__wrapped__ if isinstance(values, FactorValues) else values


def is_declared_factor(values: Any) -> bool:
    """Whether the user marked ``values`` as categorical, by ``C`` or by their dtype."""
    if isinstance(values, FactorValues) and values.__formulaic_metadata__.kind is Factor.Kind.CATEGORICAL:
        return True
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def labels_of(values: Any, name: str, n_rows: int) -> Column | None:
    """Each row's label if ``values`` are categorical; None if they are numbers."""
    plain = unwrap(values)
    if isinstance(plain, dict):  # The columns of a spline.
        return None
    if (shape := np.shape(plain))[:1] != (n_rows,):
        raise ValueError(f"{name!r} must have one value for each of the {n_rows:,} rows used, not shape {shape}.")
    if not is_declared_factor(values):
        dtype = plain.dtype if isinstance(plain, pd.Series) else np.asarray(plain).dtype
        if dtype.kind in "mMc":
            raise TypeError(f"{name!r} has dtype {dtype}. Convert it to numbers, or wrap it in C() for a factor.")
        if dtype.kind not in "OUT":
            return None
    return read_column(plain, repr(name))
