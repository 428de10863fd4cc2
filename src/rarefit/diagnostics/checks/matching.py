"""Whether clusters, or a factor's levels, are matched sets, and how to condition on them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rarefit._messages import counted, show_some
from rarefit._types import Floats
from rarefit.common.findings import Finding
from rarefit.common.writing import as_labels, labels_from_columns, unused_name, written
from rarefit.data.observations import Factor, Observations
from rarefit.data.outcomes import is_zero_one
from rarefit.data.strata import set_totals
from rarefit.diagnostics.checks.omitted_effects import indicated_factors
from rarefit.inference.interactions import holds, split_term
from rarefit.models.design import find_redundant
from rarefit.models.estimation import estimate
from rarefit.models.model import Model

_MANY_LEVELS = 10
_SMALL_SET = 10  # A coefficient for each set of n inflates the others by about 1 / (n - 1).
_MOST_SETS = 0.7  # The share that must follow a rule. Missing values break some sets of a real study.
_BEYOND_CHANCE = 1e-3  # Ten pairs with one case each reach it.
_MODULUS = 16  # Totals are told apart up to multiples of this, which can only overstate a chance.


class _Sets(NamedTuple):
    """A grouping, or a factor whose own coefficients are the ``terms``."""

    factor: Factor
    terms: tuple[str, ...] = ()


def matched_findings(data: Observations, model: Model) -> tuple[Finding, ...]:
    """At most one. Before a fit, ``data`` has groups and columns that the model lacks."""
    for sets in _candidates(data) if data.scale is None and data.strata is None else ():
        events, sizes = set_totals(data, sets.factor)
        mixed, name = (events > 0) & (events < sizes), sets.factor.name
        if rule := _fixed_totals(data, model, sets, events, sizes):
            evidence = f"{name!r} looks like matched sets, whose totals are fixed by design: {rule}."
        elif sets.terms and mixed.any() and (size := sizes[mixed].mean()) <= _SMALL_SET:
            evidence = (
                f"The {np.count_nonzero(sizes):,} levels of {name!r} are too small for a coefficient each: those "
                f"with both outcomes average {size:.3g} observations."
            )
        else:
            continue
        harm = "A coefficient for each set inflates" if sets.terms else "A random intercept ignores that, and biases"
        return (Finding("matched_sets", f"{evidence} {harm} the odds ratios.", _advice(data, sets, model)),)
    return ()


def _candidates(data: Observations) -> Iterator[_Sets]:
    yield from map(_Sets, reversed(data.groupings))
    if len(data.names) < _MANY_LEVELS - 1:
        return
    for name, factor in data.factors.items():
        if len(factor.labels) >= _MANY_LEVELS and name in data.terms:
            yield _Sets(factor, tuple(term for term in data.terms if holds(term, name)))
    columns = {term: data.X[:, j] for term, (j, *others) in data.terms.items() if not others}
    for terms, codes in indicated_factors({term: x.astype(np.intp) for term, x in columns.items() if is_zero_one(x)}):
        if len(terms) >= _MANY_LEVELS - 1:
            yield _Sets(Factor(f"{terms[0]} to {terms[-1]}", codes, np.arange(len(terms) + 1)), terms)


def _fixed_totals(data: Observations, model: Model, sets: _Sets, events: Floats, sizes: Floats) -> str | None:
    """Describe a rule that the sets' totals follow far more often than independent outcomes would."""
    several, mixed = sizes > 1, (events > 0) & (events < sizes)
    if not mixed.any():
        return None
    cases, controls, share = (_commonest(each[mixed]) for each in (events, sizes - events, events / sizes.clip(1)))
    rules = {
        f"exactly {counted(int(cases), 'event')}": np.full(len(sizes), cases),
        f"exactly {counted(int(controls), 'non-event')}": sizes - controls,
        f"events in exactly {100 * share:.3g}% of their observations": (share * sizes).round(6),
    }
    hits = {rule: np.count_nonzero(mixed & (events == target)) for rule, target in rules.items()}
    rule, n = max(hits, key=hits.__getitem__), np.count_nonzero(several)
    if (observed := hits[rule] / n) < _MOST_SETS:
        return None
    chance = float(np.clip(_chances(data, model, sets, rules[rule].round())[several].mean(), 1e-12, 1 - 1e-12))
    pairs = (observed, chance), (1 - observed, 1 - chance)
    bound = math.exp(-n * sum(a * math.log(a / b) for a, b in pairs if a))  # Chernoff's.
    return f"{hits[rule]:,} of the {n:,} have {rule}" if observed > chance and bound < _BEYOND_CHANCE else None


def _commonest(values: Floats) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


@np.errstate(under="ignore", divide="ignore")
def _chances(data: Observations, model: Model, sets: _Sets, totals: Floats) -> Floats:
    """Of these totals, in a fit without the sets: a strong predictor alone can put one event in most pairs."""
    plain = replace(_without(data, sets.terms), groups=None, random_terms=(), intercept=True)
    sizes = model.family.row_sizes
    redundant = [plain.names[j] for j in find_redundant(plain, sizes > 0).columns]
    family = model.family.with_data(plain.without_columns(redundant))
    eta = family.design.predictors(estimate(Model(family), quiet=True).theta)[family.design.row_of_data()]
    risks, codes, chances = family.link.tail(eta), sets.factor.codes, np.zeros(len(totals))
    for angle in 2 * np.pi * np.arange(_MODULUS) / _MODULUS:  # Inverts the totals' characteristic function.
        each = 1 + risks * np.expm1(1j * angle)
        size, phase = (np.bincount(codes, sizes * z, len(totals)) for z in (np.log(np.abs(each)), np.angle(each)))
        chances += np.exp(size) * np.cos(phase - angle * totals) / _MODULUS
    return chances


def _without(data: Observations, terms: tuple[str, ...]) -> Observations:
    return data.without_columns(data.names[j] for term in terms for j in data.terms[term])


def _advice(data: Observations, sets: _Sets, model: Model) -> str:
    rest = replace(_without(data, sets.terms), strata=sets.factor, intercept=False)
    redundant = set(find_redundant(rest, model.family.row_sizes > 0).columns if rest.names else ())
    lost = tuple(term for term, columns in rest.terms.items() if redundant.issuperset(columns))
    if not (kept := _without(rest, lost)).names:
        return "No predictor varies within the sets, so an analysis that respects them can estimate no effect."
    start = _arguments(data, sets, kept) if data.formula is None else _formula(data.formula, data, sets, kept)
    changed = "penalty='firth' and " * bool(model.penalty)
    reason = f" That leaves out {show_some(lost)}, for which the sets already adjust." * bool(lost)
    return f"{start}, with {changed}the other arguments as they are.{reason}"


def _arguments(data: Observations, sets: _Sets, kept: Observations) -> str:
    changes = []
    if kept.names != data.names:
        changes += [
            f"X=np.asarray(X, float)[:, {list(map(data.names.index, kept.names))}]",
            f"names={list(kept.names)}",
        ]
    if sets.terms:
        changes.append(f"strata={labels_from_columns([data.terms[term][0] for term in sets.terms])}")
    elif sets.factor is data.groupings[-1]:
        changes.append("strata=groups")
    else:
        changes.append(f"strata={{key: groups[key] for key in {sets.factor.name.split(':')}}}")
    changes += ["groups=None"] * bool(data.groups) + ["slopes=None"] * any(t.names[1:] for t in data.random_terms)
    return f"Fit again with {', '.join(changes)}"


def _formula(formula: str, data: Observations, sets: _Sets, kept: Observations) -> str:
    def variables(term: str) -> list[str]:
        return [written(name, formula) for name in split_term(term, formula)]

    opening, labels = "Fit", ", ".join(map(as_labels, variables(sets.factor.name)))
    if sets.terms and sets.factor.name not in data.factors:
        labels = unused_name("matched", formula)
        opening = f"Label the sets that those columns mark in a new column {labels!r}, and fit"
    terms = " + ".join(":".join(variables(term)) for term in kept.terms)
    return f"{opening} {f'{written(data.outcome_name, formula)} ~ {terms} + strata({labels})'!r}"
