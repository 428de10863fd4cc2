"""Expand a formula's terms into columns, for the fitted data and later for new data."""

# mypy: disable-error-code="import-untyped"

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from numpy.typing import NDArray

from rarefit._messages import show, show_some
from rarefit._types import Floats, frozen
from rarefit.data.columns import as_column, read_numbers, refuse_rows
from rarefit.data.labels import warn_of_lookalikes
from rarefit.data.observations import Altered, Factor
from rarefit.data.predictors import check_width
from rarefit.data.random_terms import combine_labels
from rarefit.formula.cleaning import as_index, code_by, convert, distinct_labels, refuse_false_factor
from rarefit.formula.evaluation import Declared, Frame, Variable, evaluate, unwrap
from rarefit.formula.table import Column, Table, read_column
from rarefit.formula.variables import Context

_ROUNDING = 1e-7  # Of a relation among columns, relative to its terms; an absent combination breaks one by about 1.


def read_factor(name: str, values: Any) -> Factor | None:
    """The levels of a predictor in the fitted data, and each row's; None if it is numeric."""
    if (column := _labels(name, values)) is None:
        return None
    labels, codes = distinct_labels(column, name)
    if not isinstance(values, Declared):
        if getattr(values, "dtype", np.dtype("U")).kind in "UT":
            raise ValueError(f"{name!r} is not numeric. Wrap it in C() to make it a factor.")
        if not column.ordered:
            refuse_false_factor(labels, name, categorical=column.categories is not None)
    present = set(labels)
    if levels := getattr(values, "levels", None) or [each for each in column.categories or () if each in present]:
        labels, codes = levels, code_by(column, levels, name, "levels= leaves out")
    if unused := [labels[k] for k in np.flatnonzero(np.bincount(codes, minlength=len(labels)) == 0)]:
        raise ValueError(f"{name!r} declares levels that no row has: {show_some(unused)}. Leave them out.")
    if len(labels) == 1:
        raise ValueError(
            f"{name!r} is {show(labels[0])} in every row used, so it has no effect to estimate. Remove it."
        )
    # formulaic would give these no column, which merges them with another level.
    if len({text for text in map(str, labels) if not text.startswith("__")}) < len(labels):
        raise ValueError(f"{name!r} has levels that print alike or start with '__': {show_some(labels)}. Rename them.")
    warn_of_lookalikes(labels, repr(name))
    return Factor(name, frozen(codes), tuple(labels))


def _labels(name: str, values: Any) -> Column | None:
    """Each row's label; None for numbers, and for what one of formulaic's transforms has coded itself."""
    if isinstance(values, FactorValues | dict) or (np.ndim(values) != 1 and not isinstance(values, Declared)):
        return None
    column = read_column(unwrap(values), repr(name))
    is_numeric = column.stored.dtype.kind in "biuf" or pd.api.types.infer_dtype(column.stored) == "mixed-integer-float"
    if column.codes is None and is_numeric and not isinstance(values, Declared):
        return None
    _refuse_undefined(column.find_missing(), column.values, name)
    return column


def _refuse_undefined(bad: NDArray[np.bool], values: NDArray[Any], name: str) -> None:
    advice = "Correct the data if they are wrong; otherwise write a term that is defined for every row."
    refuse_rows(bad, values, f"{name!r} must be defined and finite", advice)


def least_widths(terms: SimpleFormula, factors: Mapping[str, Factor]) -> dict[str, int]:
    """The fewest columns that each term but the intercept can have, known before any is built."""
    n_columns = {name: len(factor.labels) - 1 for name, factor in factors.items()}
    parts = ([each.expr for each in term.factors] for term in terms if str(term) != "1")
    return {":".join(own): math.prod(n_columns.get(name, 1) for name in own) for own in parts}


def expand(
    terms: SimpleFormula, values: Mapping[str, Any], factors: Mapping[str, Factor], n_rows: int
) -> tuple[Floats, tuple[str, ...], dict[str, tuple[int, ...]]]:
    """The columns without the intercept, their names, and each term's positions among them."""
    if widths := least_widths(terms, factors):
        check_width(sum(widths.values()), f"The formula, whose widest term is {max(widths, key=widths.__getitem__)!r},")
    ready = {name: _for_formulaic(each, factors.get(name)) for name, each in values.items()}
    try:
        with np.errstate(all="ignore"):
            spec = ModelSpec(terms, na_action="ignore", output="numpy")
            matrix: Any = spec.get_model_matrix(pd.DataFrame(index=pd.RangeIndex(n_rows)), context=ready)
    except FormulaicError as error:
        raise ValueError(f"Cannot build the formula's columns: {error}") from error
    first, spec = len(terms) - len(widths), matrix.model_spec  # formulaic sorts the intercept to the front.
    X, names = np.ascontiguousarray(np.asarray(matrix)[:, first:], np.float64), tuple(spec.column_names[first:])
    for j in np.flatnonzero(~np.isfinite(X).all(axis=0)):
        _refuse_undefined(~np.isfinite(X[:, j]), X[:, j], names[j])
    positions = [tuple(j - first for j in own) for own in spec.term_indices.values()][first:]
    return X, names, {term: own for term, own in zip(widths, positions, strict=True) if own}


def _for_formulaic(values: Any, factor: Factor | None) -> Any:
    """Every level is listed, so that any rows give the same columns."""
    if factor is not None:
        labels = pd.Series(pd.Categorical.from_codes(factor.codes, as_index(list(factor.labels)), validate=False))
        return values.code(labels) if isinstance(values, Declared) else labels
    if isinstance(values, FactorValues | dict):
        return values
    return values.astype(np.float64) if isinstance(values, pd.DataFrame) else np.asarray(values, np.float64)


def read_values(variable: Variable, columns: Mapping[str, Column], frame: Frame) -> Column:
    """An outcome or grouping: the column as it was given, or the value of an expression."""
    if variable.column is not None:
        return columns[variable.column]
    return read_column(unwrap(evaluate(variable, frame)), repr(variable.text))


def find_unestimable(X: Floats, relations: Floats) -> NDArray[np.bool]:
    """The rows that break one of the ``relations``: combinations of ``[1, X]`` that are 0 in the fitted data."""
    rows = np.column_stack([np.ones(len(X)), X])
    return np.asarray((np.abs(rows @ relations.T) > _ROUNDING * (1 + np.abs(rows) @ np.abs(relations.T))).any(axis=1))


@dataclass(frozen=True, slots=True, eq=False)
class FormulaEncoder:
    """Reads new data as the formula read the fitted data; see `rarefit.data.observations.Encoder`."""

    terms: SimpleFormula
    names: tuple[str, ...]  # With the omitted ones.
    predictors: Sequence[Variable]
    grouping: Sequence[Variable]
    offset_column: str | None
    dtypes: Mapping[str, Any]
    levels: Mapping[str, Sequence[Any]]
    context: Context
    outside: frozenset[str]  # The columns that were the caller's own.
    n_rows: int
    across_rows: frozenset[str]  # The variables that new data cannot repeat.
    omitted: Sequence[int] = ()
    relations: Floats | None = None
    order: Sequence[int] | None = None  # Of the columns that are left, to put nominal ones last.

    def encode(self, data: Any) -> Floats:
        if not self.predictors:
            return np.empty((max(Table(data).lengths, default=0), 0))
        frame = self._read(data, self.predictors)[1]
        values, factors = {variable.text: evaluate(variable, frame) for variable in self.predictors}, {}
        for name, each in values.items():
            column = _labels(name, each)
            if (column is None) == (name in self.levels):
                raise ValueError(f"{name!r} gives labels in one of the fitted and new data, and numbers in the other.")
            if column is not None:
                factors[name] = Factor(name, code_by(column, self.levels[name], name), tuple(self.levels[name]))
        X, names, _ = expand(self.terms, values, factors, len(frame.index))
        if names != self.names:
            raise ValueError(f"The new data give other columns: {show_some(names)}. For a factor, fit with C(x).")
        if self.relations is not None and (absent := find_unestimable(X, self.relations)).any():
            row = absent.argmax()
            where = ", ".join(f"{name} is {show(column[row])}" for name, column in frame.columns.items())
            raise ValueError(
                f"The fitted data do not have the combination at position {row} of the new data ({where}), so the "
                "model says nothing about it. Leave such rows out."
            )
        X = np.delete(X, self.omitted, axis=1)
        return np.ascontiguousarray(X if self.order is None else X[:, self.order])

    def group_labels(self, data: Any) -> NDArray[Any] | None:
        if not self.grouping:
            return None
        columns, frame = self._read(data, self.grouping)
        return combine_labels([read_values(variable, columns, frame).values for variable in self.grouping])

    def offset(self, data: Any) -> Floats | None:
        if self.offset_column is None:
            return None
        what = repr(self.offset_column)
        return read_numbers(as_column(Table(data)[self.offset_column], what), what)

    def _read(self, data: Any, variables: Sequence[Variable]) -> tuple[dict[str, Column], Frame]:
        table, names = Table(data), [name for variable in variables for name in variable.columns]
        changed = data.changed if isinstance(data, Altered) and data.n_rows == self.n_rows else set(names)
        if across := [each.text for each in variables if each.text in self.across_rows and changed & {*each.columns}]:
            raise ValueError(
                f"{across[0]!r} depends on all the fitted rows, and would mean something else in new data. Fit with "
                "center(), scale() or fixed numbers in its place, or make it a column of the data."
            )
        if lacking := [name for name in names if name in self.outside and name not in table]:
            raise ValueError(
                f"The formula took {lacking[0]!r} from outside the data, and its values belong to the fitted rows. "
                f"Give the new data a column named {lacking[0]!r}."
            )
        columns, index = table.read({name: table[name] for name in names}, {})
        for name, column in columns.items():
            refuse_rows(column.find_missing(), column.values, f"{name!r} must be defined", "Leave such rows out.")
        return columns, make_frame(columns, self.dtypes, index, self.context.load())


def make_frame(
    columns: Mapping[str, Column], dtypes: Mapping[str, Any], index: Any, objects: Mapping[str, Any]
) -> Frame:
    """Those of the ``columns`` that have ``dtypes``, converted to them."""
    converted = {name: convert(column, name, dtypes[name]) for name, column in columns.items() if name in dtypes}
    return Frame(converted, pd.RangeIndex(len(next(iter(columns.values())))) if index is None else index, objects)
