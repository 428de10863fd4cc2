"""From a formula's bars to the random terms that they ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from rarefit.data.observations import Factor
from rarefit.data.random_terms import Request, check_effects
from rarefit.formula.encoding import FormulaEncoder, expand, least_widths
from rarefit.formula.evaluation import Variable
from rarefit.formula.expressions import Expression
from rarefit.formula.parsing import Bar


def request_terms(
    bars: Sequence[Bar],
    variables: Mapping[Expression, Variable],
    values: Mapping[str, Any],
    factors: Mapping[str, Factor],
    labels: Mapping[str, NDArray[Any]],
    fixed: FormulaEncoder,
) -> list[Request]:
    """Expand each bar's slopes as fixed terms are. Each request gets an encoder like ``fixed`` for its own columns."""
    check_effects(sum(bar.effects.intercept + sum(least_widths(bar.effects.terms, factors).values()) for bar in bars))
    requests = []
    for effects, grouping, correlated in bars:
        columns, slopes = {each.text: labels[each.text] for each in grouping}, {}
        if effects.predictors:
            own = {each.text: values[each.text] for each in effects.predictors}
            Z, names, _ = expand(effects.terms, own, factors, len(labels[grouping[0].text]))
            slopes = dict(zip(names, Z.T, strict=True))
        encoder = replace(
            fixed,
            terms=effects.terms,
            names=tuple(slopes),
            predictors=[variables[each] for each in effects.predictors],
            grouping=[variables[each] for each in grouping],
        )
        whole = Request(columns, effects.intercept, slopes, encoder)
        for part in [whole] if correlated else whole.apart():
            others = [j for j, name in enumerate(slopes) if name not in part.slopes]
            requests.append(part._replace(encoder=replace(encoder, omitted=others)) if others else part)
    return requests
