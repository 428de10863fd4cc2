"""Variance inflation, from a QR decomposition: 1 - R^2 is never formed, so it cannot cancel."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rarefit._messages import show_some
from rarefit._types import Floats
from rarefit.common.findings import Finding
from rarefit.data.observations import Observations
from rarefit.data.outcomes import is_zero_one
from rarefit.data.strata import has_both_outcomes, within_sets
from rarefit.diagnostics.checks.counts import categorical_terms
from rarefit.models.families.base import Family
from rarefit.models.separation import unit_rows

_HIGH_VIF = 10  # The usual rule of thumb.
_NEARLY_CONSTANT = 1e4  # A standard deviation of 1% of the mean.
_BLOCK = 2048  # Rows factored at once, so that X is never copied whole.
_MAX_PRODUCT_SEARCH = 100  # The search is cubic in the columns; beyond this many, their names are read instead.


@dataclass(frozen=True, slots=True, eq=False)
class Collinearity:
    """Rows count as often as their trials and weights; the outcome plays no part.

    With strata, only the variation within sets that have both outcomes counts.

    Attributes
    ----------
    vif : mapping
        Each term's variance inflation factor, generalized (Fox and Monette 1992) if it has several columns.
        Infinite for a term in an exact dependency.
    df : mapping
        Each term's number of columns.
    intercept_vif : mapping
        For each column, 1 + mean^2 / variance: its inflation by the intercept alone, which ``vif`` ignores.
    sets : tuple of tuples
        The terms that take part in each near-dependency.
    redundant : mapping
        For each column that is an exact combination of earlier ones, their names.
    findings

    Notes
    -----
    With R the predictors' correlation matrix, a term's factor is det(R11) det(R22) / det(R), where block 1 is its
    columns and block 2 the rest. It comes from a QR decomposition, and keeps six digits at 1e15. Without an intercept,
    nothing is centred.
    """

    vif: Mapping[str, float]
    df: Mapping[str, int]
    intercept_vif: Mapping[str, float]
    sets: tuple[tuple[str, ...], ...]
    redundant: Mapping[str, tuple[str, ...]]
    findings: tuple[Finding, ...]

    @property
    def scaled_vif(self) -> dict[str, float]:
        """``vif ** (1 / df)``, which compares across terms as an ordinary VIF does."""
        return {term: vif ** (1 / self.df[term]) for term, vif in self.vif.items()}


def _triangle(data: Observations) -> tuple[Floats, Floats, Floats]:
    """The R factor of the centred columns at unit length, and their means and standard deviations."""
    X, sizes, first = data.X, data.sizes, int(data.intercept)
    shares = np.full(len(X), 1 / len(X)) if sizes is None else sizes / sizes.sum()
    if (sets := data.strata) is not None:
        rows = has_both_outcomes(data, sets)
        X, shares = within_sets(X, sets, rows), shares * rows
        sums = np.column_stack([np.bincount(sets.codes, shares * column) for column in X.T])
        X -= sums[sets.codes] / np.where(rows, np.bincount(sets.codes, shares)[sets.codes], np.inf)[:, None]
    centre = shares @ X if first else np.zeros(X.shape[1])
    triangle, step = np.empty((0, X.shape[1] + first)), max(_BLOCK, 4 * X.shape[1])
    for start in range(0, len(X), step):
        block = X[start : start + step] - centre
        if first:  # A column of ones takes up what rounding left of the means.
            block = np.column_stack([np.ones(len(block)), block])
        block *= np.sqrt(shares[start : start + step, None])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    spread = np.hypot.reduce(triangle[first:, first:], axis=0, initial=0)
    return triangle[first:, first:] / spread, centre, spread


def _log_volume(columns: Floats) -> float:
    """log det(A'A)."""
    return float(2 * np.log(np.abs(np.diagonal(np.linalg.qr(columns, mode="r")))).sum())


def measure_collinearity(data: Observations, family: Family, redundant: Mapping[str, tuple[str, ...]]) -> Collinearity:
    """The family's own data are ``data`` without the ``redundant`` columns."""
    reduced = family.data
    triangle, centre, spread = _triangle(reduced)
    inverse = np.asarray(np.linalg.inv(triangle), np.float64)
    logs = {
        term: max(_log_volume(triangle[:, own]) + _log_volume(inverse.T[:, own]), 0.0)
        for term, own in reduced.terms.items()
    }
    scaled = {term: math.exp(log / len(reduced.terms[term])) for term, log in logs.items()}
    dependent = set(redundant).union(*redundant.values())
    exact = {term for term, own in data.terms.items() if any(data.names[j] in dependent for j in own)}
    vif = {term: math.inf if term in exact or logs[term] > 709 else math.exp(logs[term]) for term in data.terms}

    categorical = categorical_terms(reduced)
    sets = [
        terms
        for terms in _near_dependencies(reduced, inverse, [term for term in scaled if scaled[term] > _HIGH_VIF])
        if not _is_coding_artefact(terms, categorical)
    ]
    findings, advised = [], set(exact)
    for terms in sets:
        columns = [j for term in terms for j in reduced.terms[term]]
        bases = _bases_of_products(reduced, columns, [j for j in columns if abs(centre[j]) > spread[j] / 2])
        findings.append(_set_finding(reduced, terms, scaled, bases))
        advised.update(terms if bases else ())
    by_intercept = 1 + np.square(centre / spread)
    findings += [  # A flag that is nearly always 1 has low cells, and centring would not help.
        _intercept_finding(family, term, centre[j], spread[j])
        for term, (j, *others) in reduced.terms.items()
        if by_intercept[j] > _NEARLY_CONSTANT and not (others or term in advised or is_zero_one(reduced.X[:, j]))
    ]
    intercept_vif = dict(zip(reduced.names, by_intercept.tolist(), strict=True)) if data.intercept else {}
    df = {term: len(own) for term, own in data.terms.items()}
    return Collinearity(vif, df, intercept_vif, tuple(sets), redundant, tuple(findings))


def _near_dependencies(data: Observations, inverse: Floats, inflated: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Join each inflated term to those with which it has a large partial correlation."""
    terms, unit = list(data.terms), inverse / np.linalg.norm(inverse, axis=1, keepdims=True)
    owner = np.empty(len(data.names), np.intp)
    for i, columns in enumerate(data.terms.values()):
        owner[list(columns)] = i
    component = np.arange(len(terms))
    for term in inflated:
        own = list(data.terms[term])
        partial = np.linalg.norm(np.linalg.qr(inverse[own].T)[0].T @ unit.T, axis=0)
        partial[own] = 0
        partners = owner[partial >= min(0.5, partial.max() / 2)]
        component[np.isin(component, component[partners])] = component[owner[own[0]]]
    for label in dict.fromkeys(component[owner[data.terms[term][0]]] for term in inflated):
        yield tuple(terms[i] for i in np.flatnonzero(component == label))


def _is_coding_artefact(terms: Sequence[str], categorical: Mapping[str, tuple[str, ...]]) -> bool:
    """Factors overlap with their own interactions only by the choice of reference levels."""
    if not all(term in categorical for term in terms):
        return False
    crossed = {name for term in terms if len(categorical[term]) > 1 for name in categorical[term]}
    return all(crossed.issuperset(categorical[term]) for term in terms)


def _intercept_finding(family: Family, term: str, mean: float, sd: float) -> Finding:
    evidence = (
        f"{term!r} is nearly collinear with the {family.wording.leading}, which its VIF "
        f"does not show: its mean is {mean:.6g} and its standard deviation {sd:.3g}."
    )
    return Finding("nearly_constant", evidence, f"Centre {term!r}, or drop it if it is meant to be constant.")


def _set_finding(data: Observations, terms: Sequence[str], scaled: Mapping[str, float], bases: list[str]) -> Finding:
    shown = sorted(terms, key=scaled.__getitem__, reverse=True)[:8]
    values = ", ".join(f"{term} {scaled[term]:.4g}" for term in terms if term in shown)
    measure = "VIF" if all(len(data.terms[term]) == 1 for term in shown) else "GVIF^(1/df)"
    evidence = f"{show_some(terms)} are nearly collinear, which inflates their variances ({measure}: {values})."
    if bases:
        next_step = f"Centre {show_some(bases)} before forming powers or products."
    else:
        # Of terms that are about equally redundant, the last is most likely the afterthought.
        worst = [term for term in terms if scaled[term] > 0.95 * scaled[shown[0]]][-1]
        next_step = (
            f"Test them jointly. Drop {worst!r}, which the others nearly determine, only if they measure the same "
            "thing: without a confounder the rest are biased."
        )
    return Finding("collinearity", evidence, next_step)


def _bases_of_products(data: Observations, columns: list[int], candidates: list[int]) -> list[str]:
    """The measurements whose power, or product with another column, is also a column. Arrays do not declare those."""
    if len(columns) > _MAX_PRODUCT_SEARCH:
        pieces = {piece for j in columns if ":" in data.names[j] for piece in data.names[j].split(":")}
        return [data.names[j] for j in candidates if data.names[j] in pieces and data.names[j] in data.terms]
    rows = data.X[:: max(len(data.X) // 512, 1), columns]
    sample, bases, products = unit_rows(rows.T).T, [], set()
    for j in candidates:
        i = columns.index(j)
        if len(np.unique(rows[:, i])) > 2:
            formed = unit_rows(sample[:, i] * np.vstack([sample.T, sample[:, i] ** 2]))
            matches = np.abs(formed @ sample) > 1 - 1e-11
            matches[:, i] = False
            np.fill_diagonal(matches, False)
            if matches.any():
                bases.append(i)
                products.update(np.flatnonzero(matches.any(axis=0)).tolist())
    return [data.names[columns[i]] for i in bases if i not in products]
