"""Expand a formula's terms into columns, for the fitted data and later for new data."""

# mypy: disable-error-code="import-untyped"

import math
import pickle
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor as Expression
from formulaic.parser.types import Term
from numpy.typing import NDArray

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats
from rarefit.formula.cleaning import clean_column, refuse_numbers_as_text
from rarefit.formula.evaluation import evaluate, is_declared_factor, labels_of, unwrap, with_overrides
from rarefit.formula.parsing import is_literal
from rarefit.formula.table import Column, Table
from rarefit.formula.variables import names_in, read_columns
from rarefit.models.columns import as_column, find_missing, read_numbers, refuse_rows
from rarefit.models.labels import read_labels, warn_of_lookalikes
from rarefit.models.observations import Factor
from rarefit.models.predictors import check_width

Spellings = Mapping[str, dict[bool, str] | None]


def expressions_of(terms: Iterable[Term]) -> list[Expression]:
    """The distinct variables and expressions in ``terms``."""
    return list(dict.fromkeys(factor for term in terms for factor in term.factors if not is_literal(factor)))


def make_frame(columns: Mapping[str, Column], expressions: Iterable[Expression], spellings: Spellings) -> pd.DataFrame:
    """The cleaned columns that ``expressions`` use."""
    used = {name for expression in expressions for name, role in names_in(expression) if role != "function"}
    cleaned = {name: clean_column(columns[name], name, spellings.get(name)) for name in columns if name in used}
    return pd.DataFrame(cleaned, index=pd.RangeIndex(len(next(iter(columns.values())).values)), copy=False)


def read_values(expression: Expression, columns: Mapping[str, Column], context: Mapping[str, Any]) -> NDArray[Any]:
    """An outcome or grouping: the column as it was given, or the value of an expression."""
    if expression.expr in columns:
        return columns[expression.expr].values
    frame = make_frame(columns, [expression], {})
    return as_column(unwrap(evaluate(expression, frame, context)), repr(expression.expr), len(frame))


def read_grouping(
    grouping: tuple[Expression, ...], columns: Mapping[str, Column], context: Mapping[str, Any]
) -> NDArray[Any] | None:
    """Each row's cluster label, which is a tuple for ``(1 | a:b)``."""
    parts = [read_values(expression, columns, context) for expression in grouping]
    if len(parts) < 2:
        return parts[0] if parts else None
    return np.fromiter(zip(*(part.tolist() for part in parts), strict=True), object, len(parts[0]))


def expand_terms(
    terms: tuple[Term, ...], frame: pd.DataFrame, context: Mapping[str, Any]
) -> tuple[Floats, ModelSpec, dict[str, Factor]]:
    """The columns without the intercept, the recipe for them, and the categorical variables behind them."""
    coded = {}
    for expression in expressions_of(terms):
        name, values = expression.expr, evaluate(expression, frame, context)
        labels = labels_of(values, name, len(frame))
        if labels is not None:
            if not (is_declared_factor(values) or isinstance(values, pd.Series)):
                raise ValueError(f"{name!r} is not numeric. Wrap it in C() to make it a factor.")
            coded[name] = _read_factor(labels, name, is_declared_factor(values))
    sizes = [math.prod(len(coded[f.expr].labels) - 1 for f in term.factors if f.expr in coded) for term in terms]
    if terms:
        widest = terms[sizes.index(max(sizes))]
        check_width(sum(sizes) - ("1" in map(str, terms)), f"The formula, whose widest term is {str(widest)!r},")
    X, spec = _materialize(ModelSpec(SimpleFormula(terms), na_action="ignore", output="numpy"), frame, context)
    return X, spec, {name: _in_level_order(factor, _levels(spec, name) or []) for name, factor in coded.items()}


def _read_factor(labels: NDArray[Any], name: str, declared: bool) -> Factor:
    _refuse_undefined(find_missing(labels), labels, name)
    factor = read_labels(labels, name, repr(name))
    if not declared:
        if isinstance(factor.labels[0], date | timedelta):
            raise TypeError(f"{name!r} holds dates or times. Convert it to numbers, or wrap it in C() for a factor.")
        refuse_numbers_as_text(factor.labels, name)
    if len(factor.labels) == 1:
        raise ValueError(
            f"{name!r} is {show(factor.labels[0])} in every row used, so its effect cannot be estimated. Remove it."
        )
    warn_of_lookalikes(factor.labels, repr(name))
    return factor


def _refuse_undefined(bad: NDArray[np.bool], values: NDArray[Any], name: str) -> None:
    refuse_rows(bad, values, f"{name!r} must be defined and finite", "Change the term, or correct or remove such rows.")


def _levels(spec: ModelSpec, name: str) -> list[Any] | None:
    """The levels of a categorical variable; None for a numeric one."""
    levels: list[Any] | None = spec.encoder_state.get(name, (None, {}))[1].get("categories")
    return levels


def _in_level_order(factor: Factor, levels: list[Any]) -> Factor:
    rank = pd.Index(levels, tupleize_cols=False).get_indexer(pd.Index(list(factor.labels), tupleize_cols=False))
    if rank.min() < 0:
        raise ValueError(f"{factor.name!r} does not have one level for each of its values. Use C() to make a factor.")
    if unused := [levels[j] for j in np.setdiff1d(np.arange(len(levels)), rank)]:
        raise ValueError(f"{factor.name!r} declares levels that no row has: {show_some(unused)}. Leave them out.")
    codes = rank[factor.codes]
    codes.setflags(write=False)
    return Factor(factor.name, codes, tuple(levels))


def _materialize(spec: ModelSpec, frame: pd.DataFrame, context: Mapping[str, Any]) -> tuple[Floats, ModelSpec]:
    try:
        with np.errstate(all="ignore"):
            matrix: Any = spec.get_model_matrix(frame, context=with_overrides(context))
    except FormulaicError as error:
        raise ValueError(f"Cannot build the formula's columns: {error}") from error
    first = int(has_intercept(matrix.model_spec))
    X = np.asarray(matrix, np.float64)[:, first:]
    if not np.isfinite(X).all():
        for name, column in zip(matrix.model_spec.column_names[first:], X.T, strict=True):
            _refuse_undefined(~np.isfinite(column), column, name)
    return X, matrix.model_spec


def has_intercept(spec: ModelSpec) -> bool:
    """Whether the first column is the intercept. formulaic sorts it to the front."""
    return "1" in map(str, spec.terms)


@dataclass(slots=True, eq=False)
class Context:
    """The caller's objects that a formula uses. One that cannot be pickled costs predictions, never the fit."""

    objects: dict[str, Any]
    modules: dict[str, str] = field(default_factory=dict)
    pickles: dict[str, bytes] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        modules, pickles = dict(self.modules), dict(self.pickles)
        for name, value in self.objects.items():
            if isinstance(value, ModuleType):
                modules[name] = value.__name__
                continue
            pickles[name] = b""
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                pickles[name] = pickle.dumps(value)
        return Context, ({}, modules, pickles)

    def load(self) -> dict[str, Any]:
        """The objects, by name."""
        loaded = {name: import_module(module) for name, module in self.modules.items()}
        for name, saved in self.pickles.items():
            try:
                loaded[name] = pickle.loads(saved)
            except (EOFError, AttributeError, ImportError):
                raise ValueError(
                    f"The formula uses {name!r}, which did not survive pickling, so new data cannot be encoded. "
                    "Define it at the top level of an importable module, and fit again."
                ) from None
        return {**self.objects, **loaded}


@dataclass(frozen=True, slots=True, eq=False)
class FormulaEncoder:
    """Reads new data as the formula read the fitted data; see `rarefit.models.observations.Encoder`."""

    spec: ModelSpec
    grouping: tuple[Expression, ...]
    offset_column: str | None
    spellings: Spellings  # Has a key for each column used.
    context: Context

    def encode(self, data: Any) -> Floats:
        """The columns of ``X`` for each row of ``data``."""
        expressions = expressions_of(self.spec.terms)
        if not expressions:
            table = Table(data)
            return np.empty((len(table[table.names[0]]) if isinstance(data, Mapping) and data else len(data), 0))
        context = self.context.load()
        frame = make_frame(self._read(data, expressions), expressions, self.spellings)
        for expression in expressions:
            values = evaluate(expression, frame, context, self.spec)
            self._check_levels(expression.expr, labels_of(values, expression.expr, len(frame)))
        return np.ascontiguousarray(_materialize(self.spec, frame, context)[0])

    def group_labels(self, data: Any) -> NDArray[Any] | None:
        """Each row's cluster label."""
        if not self.grouping:
            return None
        return read_grouping(self.grouping, self._read(data, self.grouping), self.context.load())

    def offset(self, data: Any) -> Floats | None:
        """Each row's offset."""
        if self.offset_column is None:
            return None
        what = repr(self.offset_column)
        return read_numbers(as_column(Table(data)[self.offset_column], what), what)

    def _read(self, data: Any, expressions: Iterable[Expression]) -> dict[str, Column]:
        table = Table(data)
        names = [name for expression in expressions for name, role in names_in(expression) if role != "function"]
        columns = read_columns({name: table[name] for name in names if name in self.spellings}, table)
        if not columns:
            raise ValueError("The formula's terms use no column of data, so new data cannot be encoded.")
        for name, column in columns.items():
            if not len(column.values):
                raise ValueError("The new data have no rows.")
            _refuse_undefined(find_missing(column.values), column.values, name)
        return columns

    def _check_levels(self, name: str, labels: NDArray[Any] | None) -> None:
        levels = _levels(self.spec, name)
        if levels is None and labels is not None:
            raise ValueError(f"{name!r} was numeric in the fitted data, but now holds the label {show(labels[0])}.")
        if levels is not None and labels is None:
            raise ValueError(
                f"{name!r} was a factor in the fitted data, but is now numeric. Give it as a categorical column of "
                f"the levels {show_some(levels)}."
            )
        if levels is not None and labels is not None and (unseen := set(labels.tolist()).difference(levels)):
            ordered = sorted(unseen, key=str)
            raise ValueError(
                f"{name!r} has levels that the fitted data did not: {show_some(ordered)}."
                f"{suggestion(str(ordered[0]), map(str, levels))} Its levels are {show_some(levels)}."
            )
