"""The random effects that a model might lack, and how to ask for each."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rarefit._kernels.core import reduction
from rarefit._types import Floats, Indices
from rarefit.common.writing import as_labels, labels_from_columns, unused_name, written
from rarefit.data.identification import find_unidentified
from rarefit.data.observations import Observations
from rarefit.models.design import Design, blank_design
from rarefit.models.families.base import Family

_MOST_SLOPES, _MOST_NESTINGS = 10, 4  # Each test takes power from the rest, and what matters is written first.
_MOST_VALUES = 30  # A number with no more values may mark periods or visits.
# The score for a tiny variance listens only to the largest clusters. These are weighted for a standard deviation of
# this many log odds, for one standard deviation of a predictor.
_PLAUSIBLE_SD = 0.3
_INTERCEPT = re.compile(r"\(\s*1\s*\|\s*((?:`[^`]*`|[^()`]|\((?:[^()]|\([^()]*\))*\))*?)\s*\)")
_DOT = re.compile(r"[~+(\s]\.(?![\w.])")


class OmittedEffect(NamedTuple):
    """A slope on one of ``variables``, or else an intercept for a cluster's rows that share them all; or for each row.

    It multiplies ``z``, and a cluster's stored rows share it if they have one ``cell``.
    """

    is_slope: bool
    variables: tuple[str, ...]
    z: Floats
    cell: Indices


def has_counted_rows(data: Observations) -> bool:
    """A weight stands for several rows, which an effect for each row would not tell apart."""
    return data.trials is not None and data.weights is None and bool(data.trials.max() > 1)


def with_rows_apart(family: Family) -> tuple[Design, Floats]:
    """The design and outcome with no rows of counts merged, in the same coordinates."""
    data, design = family.data, family.design
    rows = np.flatnonzero(design.cell_of_row >= 0)
    if not has_counted_rows(data) or len(rows) == design.n_cells:
        return design, family.outcome
    rows = rows[design.cell_of_row[rows].argsort(kind="stable")]
    stored, n = design.row_of_data()[rows], len(rows)
    columns, cell_of_row = blank_design(n, design.extent).columns, np.full(len(data.y), -1, np.intp)
    columns[:, :n], cell_of_row[rows] = design.columns[:, stored], np.arange(n)
    apart = design._replace(
        columns=columns,
        sparse=None,
        offset=None if design.offset is None else reduction.gathered(design.offset, stored, n),
        trials=reduction.gathered(family.row_sizes, rows, n),
        start=np.r_[0, np.bincount(design.cluster_of_cell()[design.cell_of_row[rows]]).cumsum()],
        copies=np.ones(design.n_clusters, np.intp),
        cell_of_row=cell_of_row,
    )
    return apart, data.y[rows]


def _main_effects(data: Observations) -> Iterator[tuple[str, int]]:
    """With its first column, each term that is no interaction and has few enough columns to be a random slope."""
    for term, columns in data.terms.items():
        parts = (term[:i] for i, character in enumerate(term) if character == ":")
        if data.formula and any(part in data.terms or part in data.factors for part in parts):
            continue
        if term in data.factors and len(data.factors[term].labels) > 2:  # An intercept for each level serves better.
            continue
        if len(columns) <= 2:
            yield term, columns[0]


def _few_values(x: Floats) -> Indices | None:
    if len(set(x[: 4 * _MOST_VALUES].tolist())) > _MOST_VALUES:  # Saves sorting a measurement.
        return None
    values, codes = np.unique(x, return_inverse=True)
    return codes if len(values) <= _MOST_VALUES else None


def indicated_factors(flags: dict[str, Indices]) -> Iterator[tuple[tuple[str, ...], Indices]]:
    """Neighbouring flags that exclude one another mark the levels of one factor."""
    left = list(flags)
    while left:
        terms = [left.pop()]
        codes = flags[terms[0]]
        while left and not codes @ flags[left[-1]]:
            terms.insert(0, left.pop())
            codes = codes + len(terms) * flags[terms[0]]
        if len(terms) > 1:
            yield tuple(terms), codes


def omitted_effects(family: Family, design: Design) -> list[OmittedEffect]:
    """Those that the data could show. Of two that divide the clusters alike, only the first."""
    data, n, starts = family.data, design.n_rows, design.start[:-1]
    trials, pattern = design.trials[:n], np.arange(len(starts)).repeat(np.diff(design.start))
    source, used = np.zeros(n, np.intp), np.flatnonzero(design.cell_of_row >= 0)
    source[design.row_of_cell()[design.cell_of_row[used]]] = used
    effects: list[OmittedEffect] = []

    def add(is_slope: bool, variables: tuple[str, ...], z: Floats, first: Indices) -> None:
        information = family.unit_information * np.bincount(first, trials * z * z)[first]
        weighted = z / np.sqrt(1 + _PLAUSIBLE_SD**2 * information)
        effects.append(OmittedEffect(is_slope, variables, weighted, first - starts[pattern]))

    def first_of_cell(codes: Indices) -> Indices:
        _, first, cell = np.unique(pattern * (codes.max() + 1) + codes, return_index=True, return_inverse=True)
        return np.asarray(first[cell])

    columns = {term: data.X[source, j] for term, j in _main_effects(data)} if data.groups else {}
    columns = {term: x for term, x in columns.items() if (x != x[starts][pattern]).any()}
    coded = {term: codes for term, x in columns.items() if (codes := _few_values(x)) is not None}
    flags = {term: codes for term, codes in coded.items() if codes.max() == 1 == len(data.terms[term])}
    indicated = dict(indicated_factors(flags))
    slopes = [term for term in columns if not any(term in each for each in indicated)][:_MOST_SLOPES]
    for term in slopes:
        z = columns[term] - columns[term][starts][pattern]
        z /= np.abs(z).max()
        z -= (np.add.reduceat(trials * z, starts) / np.add.reduceat(trials, starts))[pattern]
        add(True, (term,), z / np.sqrt(np.average(z * z, weights=trials * design.copies[pattern])), starts[pattern])
    seen = {first_of_cell(flags[term]).tobytes() for term in slopes if term in flags} | {starts[pattern].tobytes()}
    nestings = {(name,): each.codes[source] for name, each in data.factors.items() if data.groups} | indicated
    nestings |= {(term,): codes for term, codes in coded.items() if codes.max() > 1 == len(data.terms[term])}
    most = len(effects) + _MOST_NESTINGS
    rows = {(): np.arange(n)} if has_counted_rows(data) and design.n_cells > len(design.columns) else {}
    for variables, codes in (nestings | rows).items():
        if len(effects) < most or not variables:
            first = first_of_cell(codes)
            if first.tobytes() not in seen and np.bincount(first, trials).max() > 1:
                seen.add(first.tobytes())
                add(False, variables, np.ones(n), first)
    return effects


def can_be_fitted(family: Family, effect: OmittedEffect) -> bool:
    """Pairs of single trials, for one, cannot tell a slope's variance from the intercept's."""
    data = family.data
    if not (effect.is_slope and data.groups):
        return True
    Z = np.c_[np.ones(len(data.y)), data.X[:, list(data.terms[effect.variables[0]])]]
    return not find_unidentified([(0, data.groups.codes, Z)], family.row_sizes)


def how_to_fit(data: Observations, effect: OmittedEffect) -> str:
    """The start of a sentence, with the formula or the arguments that add the effect."""
    return _arguments(data, effect) if data.formula is None else _formula(data.formula, data, effect)


def _arguments(data: Observations, effect: OmittedEffect) -> str:
    if effect.is_slope:
        return f"Fit again with slopes={[data.names[j] for j in data.terms[effect.variables[0]]]}"
    inner, labels = "row", "np.arange(len(y))"
    if effect.variables:
        columns = sorted(map((data.given_names or data.names).index, effect.variables))
        inner, labels = "cell", labels_from_columns(columns)
    return "Fit again with groups=" + (f"{{'cluster': groups, {inner!r}: {labels}}}" if data.groups else labels)


def _formula(formula: str, data: Observations, effect: OmittedEffect) -> str:
    names = [written(name, formula) for name in effect.variables]
    opening, inner = "Fit", ":".join(map(as_labels, names))
    if not names:
        inner = unused_name("row", formula)
        opening = f"Number the rows in a new column {inner!r}, and fit"

    def extended(found: re.Match[str]) -> str:
        term = f"(1 + {names[0]} | {found[1]})" if effect.is_slope else f"(1 | {found[1]}/{inner})"
        return " + ".join([*names * bool(_DOT.search(formula)), term])  # A dot leaves out what the new term names.

    formula = _INTERCEPT.sub(extended, formula, 1) if data.groups else f"{formula} + (1 | {inner})"
    return f"{opening} {formula!r}"
