"""Where a coefficient applies, when its term is also part of an interaction."""

import re
from typing import NamedTuple

import numpy as np

from rarefit._types import Floats
from rarefit.data.observations import Factor, Observations


class _Origin(NamedTuple):
    """Where a variable's ``columns`` are all 0: at a ``level`` of a factor, or on average over its levels."""

    columns: list[str]
    text: str
    level: int | None = None
    averaged: bool = False


def holds(term: str, name: str) -> bool:
    """Whether a variable is, or is part of, a term; likewise for their columns."""
    return f":{name}:" in f":{term}:"


def places(data: Observations) -> dict[str, str]:
    """For each term that is part of another, a phrase such as "at soil = A"."""
    variables = _variables(data)
    return {term: place for term in variables if (place := _place(data, variables, term, set()))}


def containing(data: Observations) -> dict[str, tuple[str, ...]]:
    """For each term, the interactions that hold all of its variables."""
    variables = {term: set(parts) for term, parts in _variables(data).items()}
    return {term: tuple(other for other in variables if variables[term] < variables[other]) for term in data.terms}


def describe_places(found: dict[str, str]) -> str:
    """One sentence, or none."""
    clauses = "; ".join(f"{term} {place}" for term, place in found.items())
    return clauses and f"Under an interaction, estimates and tests are for {clauses}."


def place_of_test(data: Observations, R: Floats) -> str:
    """What to add to the label of restrictions, given their columns for the slopes."""
    if not (variables := _variables(data)):
        return ""
    used = R != 0
    involved = {term: used[:, columns] for term, columns in data.terms.items() if used[:, columns].any()}
    fixed = used[used.sum(axis=1) == 1].any(axis=0)
    whole = {term for term in involved if fixed[list(data.terms[term])].all()}
    found = {}
    for term in involved:
        # A restriction that takes in part of an interaction has chosen its own level.
        if not any(set(variables[term]) < set(variables[other]) for other in involved.keys() - whole):
            found[term] = _place(data, variables, term, whole)
    if len(distinct := set(found.values())) == 1 and len(found) == len(involved):
        return f", {place}" if (place := distinct.pop()) else ""
    clauses = "; ".join(f"{term} {place}" for term, place in found.items() if place)
    return clauses and f" ({clauses})"


def _variables(data: Observations) -> dict[str, list[str]]:
    """The variables of each term, or nothing if there is no interaction. Their own names may hold colons."""
    if data.formula is None or not re.search("[:*/^%]", "".join(data.formula.split("`")[::2])):
        return {}
    return {term: split_term(term, data.formula) for term in data.terms}


def split_term(term: str, formula: str) -> list[str]:
    quoted = sorted((name for name in formula.split("`")[1::2] if name), key=len, reverse=True)
    token = re.compile("|".join([*(f"(?<![^:]){re.escape(name)}(?![^:])" for name in quoted), "."]), re.DOTALL)
    parts, depth = [""], 0
    for piece in token.findall(term):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == ":" and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return parts


def _place(data: Observations, variables: dict[str, list[str]], term: str, tested: set[str]) -> str:
    """The term's coefficients are its effect where the columns of every term that contains it are 0."""
    own = set(variables[term])
    outer = [other for other, parts in variables.items() if own < set(parts) and other not in tested]
    origins = {name: _origin(data, name) for other in outer for name in variables[other] if name not in own}
    unplaced, chosen = f"with {', '.join(outer)} kept in the model", dict[str, _Origin]()
    for other in sorted(outer, key=lambda other: len(variables[other])):
        for j in data.terms[other]:
            zero = {name: at for name, at in origins.items() if any(holds(data.names[j], c) for c in at.columns)}
            if not zero:
                return unplaced
            if chosen.keys().isdisjoint(zero):
                chosen |= zero
    if any(holds(column, name) or f":{name}[" in f":{column}" for name in chosen for column in data.omitted):
        inner = [j for other, parts in variables.items() if set(parts) <= own for j in data.terms[other]]
        if not _is_observed(data, inner, chosen):
            return f"{unplaced}, at no one level of {' and '.join(chosen)} (some combinations are absent)"
    at, over = (" and ".join(each.text for each in chosen.values() if each.averaged == mean) for mean in (False, True))
    return " and ".join(filter(None, [at and f"at {at}", over and f"averaged equally over the levels of {over}"]))


def _origin(data: Observations, name: str) -> _Origin:
    factor = data.factors.get(name)
    if factor is None:  # A spline has no column of this name, and perhaps no point at which it is 0.
        return _Origin([name], f"{name} = 0")
    short = re.sub(r"^C\((\w+)(,.*)?\)$", r"\1", name)
    columns, known = [f"{name}[T.{label}]" for label in factor.labels], ":".join((*data.names, *data.omitted))
    if len(absent := [k for k, column in enumerate(columns) if not holds(known, column)]) == 1:
        return _Origin(columns, f"{short} = {factor.labels[absent[0]]}", absent[0])
    return _other_origin(data, factor, short)


def _other_origin(data: Observations, factor: Factor, short: str) -> _Origin:
    """Contrasts other than treatment ones are read from the factor's main effect."""
    positions = list(data.terms.get(factor.name, ()))
    levels, examples = np.unique(factor.codes, return_index=True)
    contrasts, columns = data.X[examples][:, positions], [data.names[j] for j in positions]
    if len(zero := levels[~contrasts.any(axis=1)].tolist()) == 1:
        return _Origin(columns, f"{short} = {factor.labels[zero[0]]}", zero[0])
    return _Origin(columns if np.allclose(contrasts.sum(axis=0), 0) else [], short, averaged=True)


def _is_observed(data: Observations, columns: list[int], chosen: dict[str, _Origin]) -> bool:
    """Whether the rows at these levels determine the columns' effects. If not, an omitted column has moved them."""
    rows = np.ones(len(data.X), bool) if data.sizes is None else data.sizes > 0
    for name, origin in chosen.items():
        if origin.level is not None:
            rows &= data.factors[name].codes == origin.level
        elif name in data.names:
            rows &= data.X[:, data.names.index(name)] == 0
        else:
            return False
    X = np.c_[np.ones(len(rows)), data.X[:, columns]]
    return bool(rows.any() and np.linalg.matrix_rank(X[rows]) == np.linalg.matrix_rank(X))
