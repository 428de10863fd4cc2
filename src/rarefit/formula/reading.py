"""From a formula and data to validated `Observations`."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from rarefit._messages import show, show_some, suggestion
from rarefit._types import frozen
from rarefit.data.columns import as_list, is_number
from rarefit.data.inputs import name_not_offered, read_binary, read_ordinal
from rarefit.data.observations import Observations
from rarefit.data.outcomes import is_zero_one
from rarefit.data.predictors import refuse_constant_column
from rarefit.formula.cleaning import find_dtype
from rarefit.formula.encoding import (
    FormulaEncoder,
    expand,
    find_unestimable,
    least_widths,
    make_frame,
    read_factor,
    read_values,
)
from rarefit.formula.evaluation import evaluate, looks_across_rows
from rarefit.formula.expressions import unquote
from rarefit.formula.missing import find_complete_rows, positions_in_data
from rarefit.formula.parsing import parse_formula
from rarefit.formula.random_terms import request_terms
from rarefit.formula.strata import with_absorbed_terms
from rarefit.formula.table import Column, Table
from rarefit.formula.variables import Context, Resolver
from rarefit.models.design import find_redundant


def read_binary_formula(
    formula: str, data: Any, scope: Mapping[str, Any], *, event: Hashable | None = None, **options: Any
) -> Observations:
    """Validate the arguments of `rarefit.formula.logistic`. ``scope`` holds the caller's variables."""

    def read_arrays(outcome: Column, X: Any, **arguments: Any) -> Observations:
        return read_binary(outcome.values, X, event=event, **arguments)

    return read_formula(formula, data, scope, read_arrays, event, **options)


def read_ordinal_formula(
    formula: str, data: Any, scope: Mapping[str, Any], *, levels: Any = None, not_offered: Any = None, **options: Any
) -> Observations:
    """Validate the arguments of `rarefit.formula.ordinal`. ``scope`` holds the caller's variables."""
    levels = list(levels) if isinstance(levels, Iterator) else levels
    keys = name_not_offered(not_offered)
    masks = {key: _find_rows(not_offered[level], Table(data), key) for level, key in keys.items()}

    def read_arrays(outcome: Column, X: Any, *, intercept: bool, strata: Any, **arguments: Any) -> Observations:
        if strata:
            raise ValueError(
                "strata() is for a binary outcome: an ordinal model has no conditional likelihood here. For a few "
                "large strata, write C(stratum); for many small ones, (1 | stratum)."
            )
        if not intercept:
            raise ValueError(
                "An ordinal model's thresholds take the place of the intercept, so it cannot be removed. Leave "
                f"'0 +' or '- 1' out of {show(formula)}."
            )
        if (name := arguments["outcome_name"]).startswith("C("):
            raise ValueError(f"The outcome cannot be written {name!r}. Name its column, and give the order in levels=.")
        kept = {level: arguments.pop(key) for level, key in keys.items()}
        declared = outcome.categories, outcome.ordered
        return read_ordinal(outcome.values, X, levels=levels, declared=declared, not_offered=kept, **arguments)

    return read_formula(formula, data, scope, read_arrays, levels, **options, **masks)


def _find_rows(rows: Any, table: Table, what: str) -> Any:
    """A mask over the data, with None where a column that decides it is missing."""
    if not isinstance(rows, Mapping):
        return table[rows] if isinstance(rows, str) else rows
    if not rows:
        raise ValueError(f"{what} names no column. Write it as {{'column': value}}.")
    columns, _ = table.read({str(name): table[str(name)] for name in rows}, {})
    matches, gaps = [], []
    for (name, column), given in zip(columns.items(), rows.values(), strict=True):
        gaps.append(column.find_missing())
        wanted, values = as_list(given), pd.Series(column.values)
        for value in wanted or [None]:
            if not values[~gaps[-1]].isin([value]).any() and value not in (column.categories or ()):
                known = list(values[~gaps[-1]].unique())
                raise ValueError(
                    f"{what} asks for the rows in which {name!r} is {show(value)}, but there are none."
                    f"{suggestion(str(value), map(str, known[:1000]))} Its values are {show_some(known)}."
                )
        matches.append(values.isin(wanted).to_numpy())
    return np.where(np.any(gaps, axis=0), np.array(None), np.all(matches, axis=0))


def read_formula(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    read_arrays: Callable[..., Observations],
    outcome_labels: Any,
    missing: str = "raise",
    estimable: bool = True,
    **per_row: Any,
) -> Observations:
    """Turn a formula into arrays for ``read_arrays``. The arguments in ``per_row`` may name columns.

    Unless ``estimable``, columns without an estimable effect are let through, for diagnostics to describe.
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
    parsed, found = parse_formula(formula, table, keys.values()), Resolver(table, scope)
    outcome = found.resolve(parsed.outcome)
    variables = {each: found.resolve(each) for each in dict.fromkeys((*parsed.predictors, *parsed.grouping))}
    predictors, grouping = (
        [variables[each] for each in parsed.predictors],
        [variables[each] for each in parsed.grouping],
    )
    found.labels[outcome.column or ""].append(outcome_labels)
    given = {key: table[key] if isinstance(per_row[name], str) else per_row[name] for name, key in keys.items()}
    columns, index = table.read(found.columns | given, {unquote(key): found.objects[key] for key in found.matrices})

    rows, n_dropped = find_complete_rows(columns, table, missing, found.labels)
    objects = Context(found.objects)
    if rows is not None:
        columns = {name: column.take(rows) for name, column in columns.items()}
        index = None if index is None else index[rows]
        objects |= {key: getattr(objects[key], "iloc", objects[key])[rows] for key in found.matrices}

    with positions_in_data(rows):
        computed = [*predictors, *(each for each in (outcome, *grouping) if each.column is None)]
        dtypes = {name: find_dtype(columns[name], name) for each in computed for name in each.columns}
        frame = make_frame(columns, dtypes, index, objects)
        values = {each.text: evaluate(each, frame) for each in predictors}
        factors = {name: factor for name, each in values.items() if (factor := read_factor(name, each))}
        fixed = {each.text: values[each.text] for each in parsed.fixed.predictors}
        labels = {each.text: read_values(each, columns, frame).values for each in grouping}
        strata = {each.text: labels[each.text] for each in parsed.strata}
        coded = with_absorbed_terms(parsed.fixed.terms, fixed, list(strata.values()))
        X, names, terms = expand(coded, fixed, factors, len(frame.index))
        encoder = FormulaEncoder(
            coded,
            names,
            [variables[each] for each in parsed.fixed.predictors],
            grouping=(),
            offset_column=keys["offset"] if isinstance(per_row.get("offset"), str) else None,
            dtypes=dtypes,
            levels={name: list(factor.labels) for name, factor in factors.items()},
            context=objects,
            outside=frozenset(name for name in found.columns if name not in table),
            n_rows=len(frame.index),
            across_rows=frozenset(each.text for each in variables.values() if looks_across_rows(each, frame)),
        )
        observations = read_arrays(
            read_values(outcome, columns, frame),
            X,
            random=request_terms(parsed.bars, variables, values, factors, labels, encoder),
            strata=strata or None,
            names=names,
            intercept=parsed.fixed.intercept,
            outcome_name=outcome.text,
            estimable=False,
            **{**per_row, **{argument: columns[key].values for argument, key in keys.items()}},
        )
    if observations.groups is not None:
        groupings = {":".join(each.text for each in bar.grouping): bar.grouping for bar in parsed.bars}
        encoder = replace(encoder, grouping=[variables[each] for each in groupings[observations.groups.name]])
    observations = replace(
        observations,
        terms=terms,
        factors={name: factor for name, factor in factors.items() if name in fixed},
        variables={name: frozen(columns[name].values.copy()) for each in predictors for name in each.columns},
        formula=formula,
        n_dropped=n_dropped,
        source_rows=rows,
        index=index,
        encoder=encoder,
    )
    if estimable:
        discrete = [name for name, each in fixed.items() if name in factors or is_zero_one(np.asarray(each))]
        observations = _omit_absent_combinations(observations, encoder, discrete)
        if observations.intercept:
            refuse_constant_column(observations.X, observations.names, observations.scale is not None)
    if absorbed := terms.keys() - least_widths(parsed.fixed.terms, factors):
        observations = _without_absorbed(observations, {names[j] for term in absorbed for j in terms[term]})
    return _with_nominal(observations, parsed.nominal) if parsed.nominal else observations


def _with_nominal(data: Observations, nominal: Collection[str]) -> Observations:
    encoder = data.encoder
    assert isinstance(encoder, FormulaEncoder)
    if data.scale is None:
        raise ValueError(
            "nominal() gives a term a slope at each threshold of an ordinal outcome, and a binary outcome has only "
            "one. Write the term without nominal(), or use rarefit.formula.ordinal."
        )
    parts = {":".join(own): set(own) for own in ([each.expr for each in term.factors] for term in encoder.terms)}
    for term, other in product(nominal, parts):
        lacking = parts[term] - parts[other]
        if other not in nominal and parts[other] < parts[term] and lacking <= data.factors.keys():
            raise ValueError(
                f"{term!r} is nominal but {other!r} is not, so the model would depend on which level of "
                f"{show_some(sorted(lacking))} is the reference. Add nominal({other}), or make {term!r} common."
            )
    moved = data.with_nominal([data.names[j] for term in nominal for j in data.terms.get(term, ())])
    return replace(moved, encoder=replace(encoder, order=[data.names.index(name) for name in moved.names]))


def _without_absorbed(data: Observations, names: Collection[str]) -> Observations:
    encoder = data.encoder
    assert isinstance(encoder, FormulaEncoder)
    omitted, data = tuple(name for name in data.omitted if name not in names), data.without_columns(names)
    encoder = replace(encoder, omitted=[j for j, name in enumerate(encoder.names) if name not in data.names])
    return replace(data, omitted=omitted, encoder=encoder)


def _omit_absent_combinations(data: Observations, encoder: FormulaEncoder, discrete: Collection[str]) -> Observations:
    """Leave out the redundant columns of interactions with a factor or flag. Any others remain an error."""
    crossed = [[each.expr for each in term.factors] for term in encoder.terms if len(term.factors) > 1]
    candidates = {j for term in crossed if set(term) & set(discrete) for j in data.terms.get(":".join(term), ())}
    if not candidates:
        return data
    used = np.ones(len(data.y), bool) if data.sizes is None else data.sizes > 0
    redundant = find_redundant(data.unmatched, used)
    if not (omitted := [j for j in redundant.columns if j in candidates]):
        return data
    relations = redundant.relations[np.isin(redundant.columns, omitted)]
    if (absent := find_unestimable(data.X, relations)).any():  # Rows without trials, which would get a fitted value.
        data = data.take_rows(np.flatnonzero(~absent))
    names, encoder = tuple(data.names[j] for j in omitted), replace(encoder, omitted=omitted, relations=relations)
    return replace(data.without_columns(names), omitted=names, encoder=encoder)
