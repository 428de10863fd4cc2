"""Expand a formula's terms into columns, for the fitted data and later for new data."""

# mypy: disable-error-code="import-untyped"

import math
import pickle
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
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
from rarefit.formula.cleaning import clean_column, refuse_false_factor
from rarefit.formula.evaluation import (
    evaluate,
    is_declared_factor,
    labels_of,
    looks_across_rows,
    unwrap,
    with_overrides,
)
from rarefit.formula.parsing import is_literal
from rarefit.formula.table import Column, Table
from rarefit.formula.variables import names_in, read_columns
from rarefit.models.columns import as_column, is_number, read_numbers, refuse_rows
from rarefit.models.labels import find_lookalikes, warn_of_lookalikes
from rarefit.models.observations import Factor
from rarefit.models.predictors import check_width

_ACROSS_ROWS = "across rows"  # Kept with the transforms' state: the expressions that new data cannot repeat.
Spellings = Mapping[str, dict[bool, str] | None]


def expressions_of(terms: Iterable[Term]) -> list[Expression]:
    """The distinct variables and expressions in ``terms``."""
    return list(dict.fromkeys(factor for term in terms for factor in term.factors if not is_literal(factor)))


def make_frame(columns: Mapping[str, Column], expressions: Iterable[Expression], spellings: Spellings) -> pd.DataFrame:
    """The cleaned columns that ``expressions`` use."""
    roles = [(name, role, expression) for expression in expressions for name, role in names_in(expression)]
    used = {name for name, role, _ in roles if role != "function"}
    inside = {name for name, _, expression in roles if name != expression.expr}
    cleaned = {
        name: clean_column(column, name, spellings.get(name), name not in inside)
        for name, column in columns.items()
        if name in used
    }
    return pd.DataFrame(cleaned, index=pd.RangeIndex(len(next(iter(columns.values())))), copy=False)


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
    coded, evaluated = {}, {}
    for expression in expressions_of(terms):
        name, values = expression.expr, evaluate(expression, frame, context)
        evaluated[expression] = values
        labels = labels_of(values, name, len(frame))
        if labels is not None:
            if not (is_declared_factor(values) or isinstance(values, pd.Series)):
                raise ValueError(f"{name!r} is not numeric. Wrap it in C() to make it a factor.")
            coded[name] = _read_factor(labels, name, is_declared_factor(values))
    sizes = [math.prod(len(coded[f.expr].labels) - 1 for f in term.factors if f.expr in coded) for term in terms]
    if terms:
        widest = terms[sizes.index(max(sizes))]
        check_width(sum(sizes) - ("1" in map(str, terms)), f"The formula, whose widest term is {str(widest)!r},")
    plain = all(found.eval_method is Expression.EvalMethod.LOOKUP and found.expr in frame for found in evaluated)
    if plain and evaluated and not coded and all(len(term.factors) == 1 for term in terms):
        spec = _spec_of_numbers(terms)
        X = np.stack([values.to_numpy() for values in evaluated.values()], axis=1, dtype=np.float64)
        return _finite(X, spec), spec, {}
    X, spec = _materialize(_new_spec(terms), frame, context)
    spec.transform_state[_ACROSS_ROWS] = [
        found.expr for found, values in evaluated.items() if looks_across_rows(found, values, frame, context, spec)
    ]
    return X, spec, {name: _in_level_order(factor, _levels(spec, name) or []) for name, factor in coded.items()}


def _new_spec(terms: tuple[Term, ...]) -> ModelSpec:
    return ModelSpec(SimpleFormula(terms), na_action="ignore", output="numpy")


@lru_cache(maxsize=128)
def _spec_of_numbers(terms: tuple[Term, ...]) -> ModelSpec:
    """The recipe for a sum of numeric columns does not depend on the data, and costs several small fits."""
    frame = pd.DataFrame({expression.expr: [0.0] for expression in expressions_of(terms)})
    return _materialize(_new_spec(terms), frame, {})[1]


def _read_factor(labels: Column, name: str, declared: bool) -> Factor:
    if (gaps := labels.find_missing()).any():
        _refuse_undefined(gaps, labels.values, name)
    factor = labels.to_factor(name)
    if not declared:
        refuse_false_factor(factor.labels, name)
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
    position = {level: k for k, level in enumerate(levels)}
    rank = np.array([position.get(label, -1) for label in pd.Index(list(factor.labels), tupleize_cols=False)])
    if rank.min() < 0:
        raise ValueError(f"{factor.name!r} does not have one level for each of its values. Use C() to make a factor.")
    if unused := [levels[j] for j in sorted(set(range(len(levels))).difference(rank.tolist()))]:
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
    spec = matrix.model_spec
    return _finite(np.asarray(matrix, np.float64)[:, has_intercept(spec) :], spec), spec


def _finite(X: Floats, spec: ModelSpec) -> Floats:
    if not np.isfinite(X).all():
        for name, column in zip(spec.column_names[has_intercept(spec) :], X.T, strict=True):
            _refuse_undefined(~np.isfinite(column), column, name)
    return X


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
        if across := self.spec.transform_state.get(_ACROSS_ROWS):
            raise ValueError(
                f"{across[0]!r} depends on all the fitted rows, and would mean something else in new data. Fit with "
                "center(), scale() or fixed numbers in its place, or make it a column of the data."
            )
        context = self.context.load()
        columns = {name: self._as_fitted(name, column) for name, column in self._read(data, expressions).items()}
        frame = make_frame(columns, expressions, self.spellings)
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
            if not len(column):
                raise ValueError("The new data have no rows.")
            if (gaps := column.find_missing()).any():
                refuse_rows(gaps, column.values, f"{name!r} must be defined", "Fill in or remove such rows.")
        return columns

    def _as_fitted(self, name: str, column: Column) -> Column:
        """A term's column is a factor if the fitted one was, whatever its own dtype."""
        if name not in self.spec.encoder_state:
            return column
        levels = _levels(self.spec, name)
        return replace(column, categories=None if levels is None else column.categories or levels)

    def _check_levels(self, name: str, column: Column | None) -> None:
        levels = _levels(self.spec, name)
        if column is None:
            if levels is not None:
                raise ValueError(f"{name!r} had the levels {show_some(levels)} in the fitted data, but is now numeric.")
            return
        if (gaps := column.find_missing()).any():
            _refuse_undefined(gaps, column.values, name)
        labels = pd.Index(list(column.to_factor(name).labels), tupleize_cols=False)
        if levels is None:
            raise ValueError(
                f"{name!r} was numeric in the fitted data, but now holds {show(min(labels, key=is_number))}."
            )
        if unseen := sorted(set(labels).difference(levels), key=str):
            twins = find_lookalikes([unseen[0], *levels])
            hint = f" {twins}." if twins else suggestion(str(unseen[0]), map(str, levels))
            raise ValueError(
                f"{name!r} has levels that the fitted data did not: {show_some(unseen)}.{hint} Its levels are "
                f"{show_some(levels)}."
            )
