"""Two nested fits, read as a hypothesis about the larger one."""

import math
from dataclasses import replace
from itertools import combinations, compress

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats, Indices
from rarefit.common.chi_square import ChiSquareTest
from rarefit.data.columns import check_aligned
from rarefit.data.strata import has_both_outcomes, within_sets
from rarefit.inference.asymptotic import lr_test, placed
from rarefit.inference.hypothesis import Hypothesis, all_equal, all_zero, random_at_zero
from rarefit.inference.restrictions import describe
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Parameter

_NEGLIGIBLE = 1e-7  # Of a standardized column: about what storing it in single precision loses.


def compare_fits(one: Estimate, other: Estimate) -> ChiSquareTest:
    """The smaller model is refitted within the larger, since a penalty of its own would be another objective."""
    full, reduced = (one, other.model) if one.model.n_parameters >= other.model.n_parameters else (other, one.model)
    model = full.model
    _check_same_data(model, reduced)
    _check_same_likelihood(model, reduced)
    by_cut = bool(model.data.n_nominal or reduced.data.n_nominal)
    within, shift = _embed(model, reduced, by_cut)
    same_slopes = within.shape[0] == within.shape[1]
    if not same_slopes and len(model.layout.random) != len(reduced.layout.random):
        raise ValueError(
            "The fits differ in both their predictors and their random effects, which no chi-square test covers. To "
            "test the predictors, give both fits the same random effects; to test those, the same predictors."
        )
    if left_out := _left_out(model, reduced):
        return lr_test(full, random_at_zero(left_out, len(model.layout.names)))
    if same_slopes:
        raise ValueError("The two fits are the same model, perhaps coded differently, so there is nothing to test.")
    rows = np.linalg.qr(within, mode="complete")[0][:, within.shape[1] :].T
    if named := _whole_terms(model, within, shift) if by_cut else _fixed_coefficients(model, within, shift):
        return lr_test(full, named)
    if by_cut:
        R = rows @ np.linalg.pinv(model.layout.basis)
        R[:, : model.layout.slopes.start] = 0  # Both models leave the thresholds free.
    else:
        R = _over_parameters(model, np.linalg.solve(model.design.basis.T, rows.T).T)
    return replace(lr_test(full, Hypothesis(R, rows @ shift, "the reduced model")), sign=math.nan)


def _check_same_data(full: Model, reduced: Model) -> None:
    one, other = full.data, reduced.data
    if len(one.y) != len(other.y):
        raise ValueError(
            f"The fits have different rows ({len(one.y):,} and {len(other.y):,}). Fit both to the same rows: with "
            "missing values, those that are complete for the larger model."
        )
    check_aligned({"the larger fit": one.index, "the smaller fit": other.index})
    if one.n_dropped and other.n_dropped and not np.array_equal(one.source_rows, other.source_rows):  # type: ignore[arg-type]
        raise ValueError("The fits left out different rows. Fit both to the rows that are complete for both.")
    weights = [np.ones(len(one.y)) if data.weights is None else data.weights for data in (one, other)]
    pairs = (one.y, other.y), (full.family.row_sizes, reduced.family.row_sizes), weights
    if full.family.n_thresholds != reduced.family.n_thresholds or not all(np.array_equal(a, b) for a, b in pairs):
        raise ValueError(
            "The fits have different outcomes. Give both the same outcome, event or levels, trials and weights, with "
            "the rows in one order."
        )


def _check_same_likelihood(full: Model, reduced: Model) -> None:
    if full.family.title != reduced.family.title:
        raise ValueError(
            f"The {full.family.title} and the {reduced.family.title} are not nested. Give both one family and link."
        )
    one, other, rows = full.data.strata, reduced.data.strata, full.family.row_sizes > 0
    if one and other and not _same_clusters(one.codes[rows], other.codes[rows]):
        raise ValueError("The fits have different strata, so they are not nested. Give both the same sets.")
    n_effects = {sum(each.kind == "sd" for each in model.layout.random) for model in (full, reduced)}
    if len(n_effects) > 1 and (full.penalty or reduced.penalty):
        raise ValueError("A random effect cannot be tested under a penalty. Fit both with penalty=None.")
    if full.penalty is not reduced.penalty:
        raise ValueError(
            f"The fits have penalty={full.penalty.name!r} and penalty={reduced.penalty.name!r}. Give both the same."
        )


def _left_out(full: Model, reduced: Model) -> list[Parameter]:
    """The standard deviations and correlations that the reduced model sets to 0."""
    rows, terms = full.family.row_sizes > 0, full.data.all_random_terms
    effects = [(k, j) for k, term in enumerate(terms) for j in range(len(term.names))]
    pairs = [(a, b) for a, b in combinations(effects, 2) if a[0] == b[0]]  # With effects, in the layout's order.
    owner: dict[tuple[int, int], int] = {}
    for position, small in enumerate(reduced.data.all_random_terms):
        alike = [k for k, term in enumerate(terms) if _same_clusters(term.groups.codes[rows], small.groups.codes[rows])]
        if not alike:
            raise ValueError("The fits have different clusters, so they are not nested. Give both the same groups.")
        # Correlated effects may be coded in any way that has the same span.
        spanned = [(k, j) for k, j in effects if k in alike and _spans(small.Z[rows], terms[k].Z[rows, j])]
        if len(spanned) != len(small.names) or len({k for k, _ in spanned}) > 1:
            raise ValueError(
                f"The larger fit does not have the smaller one's random {' and '.join(small.names)} for "
                f"{small.groups.name}. Give it those effects, coded and correlated in the same way, or compare aic."
            )
        owner |= dict.fromkeys(spanned, position)
    gone = [each not in owner for each in effects] + [
        a in owner and b in owner and owner[a] != owner[b] for a, b in pairs
    ]
    return list(compress(full.layout.random, gone))


def _same_clusters(one: Indices, other: Indices) -> bool:
    return np.unique([one, other], axis=1).shape[1] == len(np.unique(one)) == len(np.unique(other))


def _spans(Z: Floats, column: Floats) -> bool:
    if not np.ptp(Z[:, 0]):  # Beside an intercept, a distant origin would only hide the differences.
        Z, column = np.c_[Z[:, :1], Z[:, 1:] - Z[0, 1:]], column - column[0]
    basis = np.linalg.qr(Z)[0]
    return bool(np.abs(column - basis @ (column @ basis)).max() <= _NEGLIGIBLE * np.abs(column).max())


def _columns(model: Model, rows: NDArray[np.bool], by_cut: bool) -> Floats:
    """The orthonormal columns in these rows. Thresholds span the constant or, ``by_cut``, each has the rows again."""
    if by_cut:
        cuts = model.family.cuts(model.design, np.eye(model.layout.coefficients.stop))
        return -np.vstack(list(cuts[:, model.design.row_of_data()[rows]]))
    columns = model.design.columns.T[model.design.row_of_data()]
    columns = (columns if model.data.strata is None else within_sets(columns, model.data.strata, rows))[rows]
    return np.hstack([np.ones((len(columns), model.design.n_absorbed)), columns])


def _embed(full: Model, reduced: Model, by_cut: bool) -> tuple[Floats, Floats]:
    """The reduced model's columns, and the difference of the offsets, as combinations of the full model's columns."""
    rows = full.family.row_sizes > 0
    own, other = (np.zeros(len(rows)) if each.data.offset is None else each.data.offset for each in (full, reduced))
    gap = (other - own)[:, None]
    if (sets := full.data.strata) is not None:  # As in the columns, only what varies within informative sets counts.
        rows = has_both_outcomes(full.data, sets)
        gap = within_sets(gap, sets, rows)
    columns = _columns(full, rows, by_cut)
    targets = np.c_[_columns(reduced, rows, by_cut), np.resize(gap[rows], len(columns))]
    weights = np.asarray(np.linalg.lstsq(columns, targets)[0], np.float64)
    outside = np.abs(targets - columns @ weights).max(axis=0) > _tolerance(full) * np.abs(targets).max(axis=0).clip(1)
    if outside.any():
        what = "a predictor or intercept" if outside[:-1].any() else "an offset"
        raise ValueError(
            f"The fits are not nested: one has {what} that the other's terms cannot reproduce. Test each against a "
            "model that contains both, or compare their aic."
        )
    return weights[:, :-1], weights[:, -1]


def _tolerance(model: Model) -> float:
    return _NEGLIGIBLE + 100 * model.design.rounding


def _over_parameters(model: Model, R: Floats) -> Floats:
    """From the design's coefficients to the parameters, among which any thresholds replace the intercept."""
    return np.hstack([np.zeros((len(R), model.family.n_thresholds)), R[:, model.design.n_absorbed :]])


def _whole_terms(model: Model, within: Floats, shift: Floats) -> Hypothesis | None:
    """The hypothesis as a user would state it, if the reduced model only drops terms or makes their slopes common."""
    layout, parts = model.layout, list[Hypothesis]()
    for term, positions in layout.terms.items():
        options = [all_zero(term, positions, len(layout.names))]
        if term in model.data.nominal_terms and layout.kept_thresholds.stop > 1:
            options.append(all_equal(term, positions, layout))
        for each in options:
            rows = each.restriction(model).rows[:, layout.coefficients]
            if np.abs(rows @ np.c_[within, shift]).max() < _tolerance(model):
                parts.append(each)
                break
    if sum(len(each.restriction(model).rows) for each in parts) != within.shape[0] - within.shape[1]:
        return None
    R = np.vstack([each.R for each in parts])
    return placed(model, R, np.zeros(len(R)), ", ".join(each.label for each in parts))


def _fixed_coefficients(model: Model, within: Floats, shift: Floats) -> Hypothesis | None:
    """The hypothesis as a user would state it, if the reduced model only fixes some coefficients."""
    basis = model.design.basis
    noise = _tolerance(model) * np.abs(basis).max(axis=1)
    fixed = np.abs(basis @ within).max(axis=1) < noise
    if fixed.sum() != within.shape[0] - within.shape[1]:
        return None
    R, values = _over_parameters(model, np.eye(len(basis))[fixed]), basis @ shift
    r = np.where(np.abs(values) < noise, 0, values)[fixed]
    zero = set(R.argmax(axis=1)[r == 0].tolist())
    terms = {term: columns for term, columns in model.layout.terms.items() if zero.issuperset(columns)}
    if sum(map(len, terms.values())) == len(R):
        return placed(model, R, r, ", ".join(f"{term} = 0" for term in terms))
    return placed(model, R, r, describe(R, r, model.layout.names))
