"""Read the term and the levels that remedies are asked for."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats
from rarefit.data.columns import as_list
from rarefit.data.observations import Factor, Observations
from rarefit.data.outcomes import is_zero_one
from rarefit.diagnostics.checks.counts import categorical_terms
from rarefit.diagnostics.remedies.recoding import Block, find_blocks, indicator_block
from rarefit.inference.restrictions import read_finite

REFERENCE = "reference"


class Variable(NamedTuple):
    """A formula's factor or, with ``positions``, one that 0/1 columns of X stand for."""

    factor: Factor
    positions: list[int] | None = None

    def blocks(self, data: Observations) -> list[Block]:
        if self.positions is None:
            return find_blocks(data, self.factor)
        return [indicator_block(data, self.factor, self.positions)]


def find_variable(data: Observations, name: str) -> Variable | None:
    """A factor, which may be named without its C(), or a column with two values."""
    if name in data.factors:
        return Variable(data.factors[name])
    if name in data.names:
        j = data.names.index(name)
        values, codes = np.unique(data.X[:, j], return_inverse=True)
        return Variable(Factor(name, codes, tuple(values.tolist())), [j]) if len(values) == 2 else None
    wrapped = (each for key, each in data.factors.items() if key.startswith((f"C({name})", f"C({name},")))
    return next(map(Variable, wrapped), None)


def read_term(data: Observations, term: object) -> list[Variable]:
    """One variable, or those of an interaction."""
    if not isinstance(term, str):
        if not isinstance(term, Iterable) or not (names := list(term)) or not all(isinstance(n, str) for n in names):
            raise TypeError(f"term must be a name, or a list of the 0/1 columns of one factor, not {show(term)}.")
        return read_term(data, names[0]) if len(names) == 1 else [_read_indicators(data, names)]
    whole = find_variable(data, term)
    parts = [find_variable(data, part) for part in categorical_terms(data).get(term) or term.split(":")]
    if None not in parts and len({part.factor.name for part in parts if part}) == len(parts):
        return [part for part in parts if part]
    if whole is not None:
        return [whole]
    if term in data.terms or term in data.names:
        raise ValueError(
            f"{term!r} is not a factor, a 0/1 column or an interaction of those, so it has no cells. Name one that "
            "is; for separation by a measurement, fit with penalty=."
        )
    raise ValueError(f"The model has no term {term!r}.{suggestion(term, data.terms)} It has {show_some(data.terms)}.")


def _read_indicators(data: Observations, names: list[str]) -> Variable:
    for name in names:
        if name not in data.names or not is_zero_one(data.X[:, data.names.index(name)]):
            raise ValueError(
                f"term lists {name!r}, which is not a 0/1 column of the model.{suggestion(name, data.names)} List the "
                "columns that code one factor."
            )
    positions = [data.names.index(name) for name in names]
    columns = data.X[:, positions]
    if (overlap := columns.sum(axis=1) > 1).any():
        raise ValueError(
            f"{show_some(names)} do not code one factor: row {overlap.argmax()} has a 1 in more than one. Name one."
        )
    first = int(not columns.any(axis=1).all())
    codes = (columns @ np.arange(first, first + len(names))).astype(np.intp)
    reference = REFERENCE + "_" * (REFERENCE in names)
    return Variable(Factor(f"factor({', '.join(names)})", codes, (*[reference] * first, *names)), positions)


def _position(factor: Factor, level: object) -> int | None:
    """By value, or else as it is printed."""
    labels = list(factor.labels)
    found = [i for i, label in enumerate(labels) if isinstance(level, Hashable) and label == level]
    return next(iter(found or [i for i, label in enumerate(labels) if str(label) == str(level)]), None)


def _find_level(factor: Factor, level: object, what: str) -> int:
    position = _position(factor, level)
    if position is None:
        raise ValueError(
            f"{what} names {show(level)}, which is not a level of {factor.name!r}."
            f"{suggestion(str(level), map(str, factor.labels))} Its levels are {show_some(factor.labels)}."
        )
    return position


def _owner(variables: list[Variable], levels: list[Any], what: str) -> Variable:
    """The variable of an interaction that has these levels."""
    owners = [each for each in variables if all(_position(each.factor, level) is not None for level in levels)]
    if len(variables) > 1 and len(owners) != 1:
        raise ValueError(
            f"{what} names {show_some(levels)}, which are not the levels of exactly one of "
            f"{show_some([each.factor.name for each in variables])}. Name one of those as the term."
        )
    return (owners or variables)[0]


def read_merges(variables: list[Variable], collapse: Any) -> tuple[Variable, dict[Hashable, list[int]]]:
    """The variable, and the levels behind each new label."""
    named = isinstance(collapse, Mapping)
    sets = [as_list(levels) for levels in (collapse.values() if named else [collapse])]
    variable = _owner(variables, [level for levels in sets for level in levels], "collapse")
    factor = variable.factor
    positions = [sorted(_find_level(factor, level, "collapse") for level in levels) for levels in sets]
    merged = [level for levels in positions for level in levels]
    if min(map(len, positions), default=0) < 2 or len(set(merged)) < len(merged):
        raise ValueError(f"collapse must name two or more levels for a merge, and none twice, not {show(collapse)}.")
    if len(positions[0]) == len(factor.labels):
        raise ValueError(f"collapse names every level of {factor.name!r}, which would remove it. Leave a level out.")
    labels = list(collapse) if named else ["+".join(str(factor.labels[level]) for level in positions[0])]
    if taken := [label for level, label in enumerate(factor.labels) if label in labels and level not in merged]:
        raise ValueError(f"collapse gives a merge the label {show(taken[0])}, which another level has. Choose another.")
    return variable, dict(zip(labels, positions, strict=True))


def read_scores(variables: list[Variable], scores: Any) -> tuple[Variable, Floats] | None:
    """The variable and each level's score; None if no order is known."""
    if scores is None:
        factor = variables[0].factor
        if len(variables) > 1 or not all(isinstance(label, Real) for label in factor.labels):
            return None
        return variables[0], np.array(factor.labels, float)
    if isinstance(scores, set | frozenset):
        raise TypeError("scores is a set, which has no order. Pass a list of the levels from lowest to highest.")
    levels = list(scores.keys()) if hasattr(scores, "keys") else as_list(scores)
    variable = _owner(variables, levels, "scores")
    factor = variable.factor
    positions = [_find_level(factor, level, "scores") for level in levels]
    if sorted(positions) != list(range(len(factor.labels))):
        raise ValueError(
            f"scores must name each level of {factor.name!r} once ({show_some(factor.labels)}), but names "
            f"{show_some(levels) or 'none'}."
        )
    given = [scores[level] for level in levels] if hasattr(scores, "keys") else np.arange(len(levels)) + 1
    values = read_finite(given, "scores")
    if values.ndim != 1 or values.min() == values.max():
        raise ValueError(f"scores must give each level one number, and not all the same, but is {show(scores)}.")
    return variable, values[np.argsort(positions)]


def read_cells(variables: list[Variable], drop: Any) -> list[tuple[int, ...]]:
    """The cells to drop, each with a level of every variable."""
    cells = [drop] if len(variables) > 1 and isinstance(drop, tuple) else as_list(drop)
    cells = [as_list(cell) if len(variables) > 1 else [cell] for cell in cells]
    if not cells or any(len(cell) != len(variables) for cell in cells):
        raise ValueError(
            f"drop must name a level of {show_some([each.factor.name for each in variables])} (for an interaction, a "
            f"tuple with one of each) or a list of those, not {show(drop)}."
        )
    return [
        tuple(_find_level(each.factor, level, "drop") for each, level in zip(variables, cell, strict=True))
        for cell in cells
    ]
