"""Fit each remedy that applies, or say why it does not."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit._types import frozen
from rarefit.common.chi_square import ChiSquareTest, read_level
from rarefit.data.observations import Observations
from rarefit.diagnostics.remedies.inputs import Variable, read_cells, read_merges, read_scores, read_term
from rarefit.diagnostics.remedies.recoding import NotApplicableError, Recoded, collapse_levels, drop_rows, score_levels
from rarefit.diagnostics.remedies.results import F, Remedies, Remedy
from rarefit.diagnostics.remedies.zero_cells import Subgroup, find_zero_cells, holds_all
from rarefit.inference.asymptotic import placed
from rarefit.inference.calibrated.digits import pvalue_text
from rarefit.inference.calibrated.method import Method, Test
from rarefit.inference.coefficients import Coefficients
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.interactions import describe_places, holds, places
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.model import Model


class _Option(NamedTuple):
    fit: Estimate
    change: str
    assumption: Hypothesis | None = None


def _refit(own: Estimate, data: Observations, note: str) -> Estimate:
    """The note joins the formula, so that the remedy's own summary says what was changed."""
    data = replace(data, formula=data.formula and f"{data.formula}, {note}")
    return estimate(own.model.with_data(data))


def _submodel(own: Estimate, recoded: Recoded, note: str, change: str, claim: str) -> _Option:
    """A model within the original one, and what it assumes."""
    fit = _refit(own, recoded.data, note)
    (old, old_split), (new, new_split) = own.model.family.slope_places, fit.model.family.slope_places
    within = recoded.matrix[1:][np.ix_(old, new)] * ((new_split < 0) | (old_split[:, None] == new_split))
    rows = np.linalg.qr(within, mode="complete")[0][:, len(new) :].T
    R = rows @ np.eye(len(own.model.layout.names))[own.model.layout.slopes]
    return _Option(fit, change, Hypothesis(R, np.zeros(len(R)), claim))


def _require_three_levels(variables: list[Variable], consequence: str) -> None:
    if all(len(each.factor.labels) < 3 for each in variables):
        raise NotApplicableError(f"With only two levels, {consequence}.")


def _collapse(own: Estimate, variables: list[Variable], collapse: Any) -> _Option:
    if collapse is None:
        _require_three_levels(variables, "merging them would remove the term")
        raise NotApplicableError("Name the levels that belong together, as collapse=[...]; none are guessed.")
    variable, merges = read_merges(variables, collapse)
    data, factor = own.model.data, variable.factor
    what = "; ".join(f"{show_some([factor.labels[i] for i in old])} into {show(new)}" for new, old in merges.items())
    recoded = collapse_levels(data, factor, variable.blocks(data), merges)
    change = f"Merges {what}, so they share one effect."
    return _submodel(own, recoded, f"merging {what} in {factor.name}", change, "no difference between merged levels")


def _score(own: Estimate, variables: list[Variable], scores: Any) -> _Option:
    found = read_scores(variables, scores)
    _require_three_levels([found[0]] if found else variables, "a score is the same model")
    if found is None:
        raise NotApplicableError("If the levels have an order, give it as scores=[lowest, ..., highest].")
    (variable, values), data = found, own.model.data
    factor = variable.factor
    what = ", ".join(f"{show(factor.labels[i])} = {values[i]:g}" for i in np.argsort(values, kind="stable"))
    recoded = score_levels(data, factor, variable.blocks(data), values)
    change = f"Treats {factor.name} as a number ({what}), so its effect is per unit of that score."
    return _submodel(own, recoded, f"scoring {factor.name} as {what}", change, "a linear trend")


def _drop(own: Estimate, variables: list[Variable], drop: Any, zero: list[Subgroup]) -> _Option:
    cells = zero if drop is None else [Subgroup(variables, levels) for levels in read_cells(variables, drop)]
    if not cells:
        raise NotApplicableError("There is no zero cell. To see the fit without a level, name it as drop=.")
    data, keep = own.model.data, np.ones(len(own.model.data.y), bool)
    for cell in cells:
        keep &= ~cell.rows()
    blocks = []
    if data.intercept or data.strata or variables[0].positions is None:  # Else no level can become the reference.
        with suppress(NotApplicableError):  # Special contrasts lose their redundant columns instead.
            blocks = variables[0].blocks(data)
    rest, redundant = drop_rows(data, own.model.family.row_sizes, keep, variables[0].factor, blocks)
    what = ", or ".join(map(str, cells[:8])) + f", or {len(cells) - 8:,} more cells" * (len(cells) > 8)
    lost = counted(data.n_weighted_rows - rest.n_weighted_rows, "row")
    if data.trials is not None:
        lost += f" ({counted(int(own.model.family.row_sizes[~keep].sum()), 'trial')})"
    change = (
        f"Leaves out the {lost} with {what}. The results say nothing of them, and choosing rows by their outcome can "
        "bias the rest."
    )
    if redundant:
        change += f" That makes {show_some(redundant)} redundant, so related coefficients can change their meaning."
    return _Option(_refit(own, rest, f"without {what}"), change)


def _penalize(own: Estimate) -> _Option:
    model = own.model
    if model.penalty:
        raise NotApplicableError(f"The fit already has penalty={model.penalty.name!r}, which the other remedies keep.")
    if model.applicable_penalty is None:
        having = "nominal terms" if model.data.n_nominal else "groups"
        raise NotApplicableError(f"No penalty is available for {model.family.wording.outcome} models with {having}.")
    fit = estimate(Model(model.family, model.applicable_penalty))
    how = f"{fit.model.penalty.estimator} (penalty={fit.model.penalty.name!r})"
    effect = "All estimates shrink, and the size of one that was infinite reflects the penalty."
    return _Option(fit, f"Keeps every row and level, but estimates by {how}. {effect}")


def _check(own: Estimate, assumption: Hypothesis, method: Method) -> tuple[Test, str]:
    with method.on(own) as inference:
        check = inference.test(assumption)
    verdict = "the data speak against it" if check.pvalue <= 0.05 else "few data may be unable to show otherwise"
    unsigned = replace(check, sign=math.nan, _null=None) if isinstance(check, ChiSquareTest) else check
    return unsigned, f" It assumes {assumption.label} (p-value {pvalue_text(check)}; {verdict})."


def _describe(
    name: str,
    option: _Option,
    check: tuple[Test | None, str],
    variables: list[Variable],
    columns: set[str],
    level: float,
    method: Method,
    wrap: Callable[[Estimate], F],
) -> Remedy[F]:
    fit, model, change = option.fit, option.fit.model, option.change + check[1]
    params = fit.limits(model.layout.basis)
    named = {j for j, each in enumerate(model.layout.names) if each in columns}
    named = named.union(*(js for column, js in model.layout.nominal_columns.items() if column in columns))
    related = [
        (term, js) for term, js in model.layout.terms.items() if any(holds(term, v.factor.name) for v in variables)
    ]
    shown = sorted(named.union(*(js for _, js in related)))
    whole = sorted(named.union(*(js for term, js in related if holds_all(term, variables))))
    names = tuple(model.layout.names[j] for j in shown)
    with method.on(fit) as inference:
        table = Coefficients(inference, [model.layout.fixed[j] for j in shown], level)
        label = f"{', '.join(model.layout.names[j] for j in whole)} = 0"
        null = placed(model, np.eye(len(params))[whole], np.zeros(len(whole)), label)
        test, tests, (low, high) = inference.test(null) if whole else None, table.tests, table.interval
    slopes = range(len(params))[model.layout.slopes]
    if lacking := [model.layout.names[j] for j in slopes if not math.isfinite(params[j])]:
        change += f" There is {'still ' * (name != 'original')}no finite estimate for {show_some(lacking)}."
    others = {model.layout.names[j]: float(params[j]) for j in slopes if j not in shown}
    others |= {"sd(groups)" if label == "tau" else label: value for label, value in fit.random.items()}
    return Remedy(
        name=name,
        fit=wrap(fit),
        change=change,
        n_rows=model.data.n_weighted_rows,
        names=names,
        estimates=frozen(params[shown]),
        low=frozen(low),
        high=frozen(high),
        pvalues=table.pvalues,
        test=test,
        check=check[0],
        _tests=tuple(tests),
        _plain=np.c_[table.profile_limits, [each.pvalue for each in table.lr_tests]],
        _alpha=1 - level,
        _outcome=model.family.outcome_label,
        _places=describe_places({term: place for term, place in places(model.data).items() if term in dict(related)}),
        _others=others,
    )


def compare_remedies(
    own: Estimate,
    wrap: Callable[[Estimate], F],
    term: object,
    collapse: Any,
    drop: Any,
    scores: Any,
    confidence_level: float,
    method: Method,
) -> Remedies[F]:
    """See `rarefit.Fit.remedies`. ``wrap`` makes each remedy's fit from its estimate."""
    data, level = own.model.data, read_level(confidence_level)
    variables = read_term(data, term)
    zero = list(find_zero_cells(own.model, variables))
    attempts: dict[str, Callable[[], _Option]] = {
        "original": lambda: _Option(own, "The fit as it is. Its intervals and tests need no remedy."),
        "collapse": lambda: _collapse(own, variables, collapse),
        "drop": lambda: _drop(own, variables, drop, [cell for cell, _ in zero]),
        "score": lambda: _score(own, variables, scores),
        "penalty": lambda: _penalize(own),
    }
    options, reasons = {}, {}
    for name, attempt in attempts.items():
        try:
            options[name] = attempt()
        except NotApplicableError as reason:
            reasons[name] = str(reason)
    columns = {data.names[j] for j in variables[0].positions or ()} if len(variables) == 1 else set()
    remedies = {}
    for name, option in options.items():
        check = _check(own, option.assumption, method) if option.assumption else (None, "")
        remedies[name] = _describe(name, option, check, variables, columns, level, method, wrap)
    return Remedies(
        ":".join(each.factor.name for each in variables),
        tuple(f"{cell} {text}" for cell, text in zero),
        reasons,
        level,
        remedies,
    )
