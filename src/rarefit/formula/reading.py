"""From a formula and data to validated `Observations`."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from rarefit.formula.cleaning import yes_no_spellings
from rarefit.formula.encoding import (
    Context,
    FormulaEncoder,
    expand_terms,
    expressions_of,
    has_intercept,
    make_frame,
    read_grouping,
    read_values,
)
from rarefit.formula.parsing import parse_formula
from rarefit.formula.table import Table
from rarefit.formula.variables import keep_complete_rows, read_columns, resolve
from rarefit.models.columns import is_number
from rarefit.models.inputs import read_binary
from rarefit.models.observations import Observations
from rarefit.models.predictors import refuse_constant_column


def read_binary_formula(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    *,
    missing: str = "raise",
    trials: Any = None,
    weights: Any = None,
    offset: Any = None,
    event: Hashable | None = None,
    estimable: bool = True,
) -> Observations:
    """Validate the arguments of `rarefit.formula.logistic`. ``scope`` holds the caller's variables."""
    per_row = {"trials": trials, "weights": weights, "offset": offset}
    observations = read_formula(formula, data, scope, missing, per_row, partial(read_binary, event=event))
    return refuse_unestimable(observations) if estimable else observations


def read_formula(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    missing: str,
    per_row: Mapping[str, Any],
    read_arrays: Callable[..., Observations],
    read_outcome: Callable[..., Any] = read_values,
) -> Observations:
    """Turn a formula into arrays for ``read_arrays``. The arguments in ``per_row`` may name columns.

    Columns without an estimable effect are let through; see `refuse_unestimable`.
    """
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not a {type(formula).__name__}. The data come second.")
    table = Table(data)
    # An argument given as values joins the columns under a name of its own, so that it loses the same rows.
    keys = {
        argument: value if isinstance(value, str) else f"{argument}="
        for argument, value in per_row.items()
        if value is not None and not is_number(value)
    }
    parsed = parse_formula(formula, table, keys.values())
    expressions = expressions_of(parsed.terms)
    given, context = resolve([parsed.outcome, *expressions, *parsed.grouping], table, scope)
    given |= {key: table[key] if isinstance(per_row[name], str) else per_row[name] for name, key in keys.items()}
    columns, n_dropped, source_rows = keep_complete_rows(read_columns(given, table), table, missing)

    spellings = {name: yes_no_spellings(column) for name, column in columns.items()}
    X, spec, factors = expand_terms(parsed.terms, make_frame(columns, expressions, spellings), context)
    intercept = has_intercept(spec)
    names = spec.column_names[intercept:]
    terms = {
        ":".join(factor.expr for factor in term.factors): tuple(j - intercept for j in indices)
        for term, indices in spec.term_indices.items()
        if indices and str(term) != "1"
    }
    observations = read_arrays(
        read_outcome(parsed.outcome, columns, context),
        X,
        groups=read_grouping(parsed.grouping, columns, context),
        names=names,
        intercept=intercept,
        outcome_name=parsed.outcome.expr,
        groups_name=":".join(factor.expr for factor in parsed.grouping),
        estimable=False,
        **{**per_row, **{argument: columns[key].values for argument, key in keys.items()}},
    )
    offset_column = keys["offset"] if isinstance(per_row.get("offset"), str) else None
    encoder = FormulaEncoder(spec, parsed.grouping, offset_column, spellings, Context(context))
    return replace(
        observations,
        terms=terms,
        factors=factors,
        formula=formula,
        n_dropped=n_dropped,
        source_rows=source_rows,
        encoder=encoder,
    )


def refuse_unestimable(data: Observations) -> Observations:
    """The same data, unless they have an empty interaction cell or a constant column."""
    for term, indices in data.terms.items():
        if ":" in term and (empty := [data.names[j] for j in indices if not data.X[:, j].any()]):
            raise ValueError(
                f"{empty[0]!r} is 0 in every row: the data do not have that combination, so its effect cannot be "
                f"estimated. Remove the term {term!r}, or merge levels."
            )
    if data.intercept:
        refuse_constant_column(data.X, data.names, data.scale is not None)
    return data
