"""The model of a study that has a design and no outcome yet."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from rarefit._messages import show, show_some
from rarefit.api import binary_family, checked_model, ordinal_family
from rarefit.data.columns import as_column, is_number
from rarefit.diagnostics.assumptions import with_cases
from rarefit.formula.parsing import parse_formula
from rarefit.formula.reading import read_binary_formula, read_ordinal_formula
from rarefit.formula.table import Table
from rarefit.models.model import Model


def planned_model(
    formula: str,
    design: Any,
    scope: Mapping[str, Any],
    *,
    trials: Any = None,
    weights: Any = None,
    offset: Any = None,
    cases: Any = None,
    levels: Iterable[Hashable] | None = None,
    family: str = "cumulative",
    link: str = "logit",
    penalty: str | None = None,
    **unknown: Any,
) -> Model:
    """Its outcome is a stand-in, which replaces any that the design has."""
    if unknown:
        options = planned_model.__kwdefaults__ or {}
        raise TypeError(f"There is no option {show_some(unknown)}. Those of the model are {show_some(options)}.")
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not a {type(formula).__name__}. The design is second.")
    if callable(design):
        raise TypeError("design must be a table. For a function from a size to a design, call formula.power_curve.")
    table = Table(design)
    outcome, n_rows = parse_formula(formula, table, ()).outcome, max(table.lengths, default=0)
    if list(outcome.names) != [outcome.text]:
        raise ValueError(f"The outcome is simulated, so write a plain name such as y in place of {outcome.text}.")
    columns = dict(zip(table.names, table.columns, strict=True))
    if levels is None:
        if (family, link) != ("cumulative", "logit"):
            raise ValueError("family= and link= are for an ordinal outcome. List its levels, lowest first, in levels=.")
        columns[outcome.text] = np.zeros(n_rows)
        data = read_binary_formula(formula, columns, scope, trials=trials, weights=weights, offset=offset)
        if not (cases is None or is_number(cases)):
            cases = as_column(table[cases] if isinstance(cases, str) else cases, "cases", n_rows)
        return checked_model(binary_family(with_cases(data, cases)), penalty)
    if trials is not None or cases is not None:
        raise ValueError("trials= and cases= are for a binary outcome. With levels=, count a row's people in weights=.")
    listed = levels if isinstance(levels, Iterable) and not isinstance(levels, str) else []
    scale = listed if isinstance(listed, range) else list(listed)  # A range may be too long to list.
    if len(scale) < 2:
        raise ValueError(f"levels must list the scale, lowest first, such as [1, 2, 3], not {show(levels)}.")
    columns[outcome.text] = [scale[row % len(scale)] for row in range(n_rows)]
    data = read_ordinal_formula(formula, columns, scope, levels=scale, weights=weights, offset=offset)
    return checked_model(ordinal_family(data, family, link), penalty)
