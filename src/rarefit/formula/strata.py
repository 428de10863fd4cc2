"""Code a formula's terms as if it had those that its matched sets absorb."""

# mypy: disable-error-code="import-untyped"

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.parser.types import Term
from numpy.typing import NDArray

from rarefit.data.random_terms import combine_labels
from rarefit.formula.evaluation import as_matrix


def with_absorbed_terms(terms: SimpleFormula, values: Mapping[str, Any], labels: Sequence[NDArray[Any]]) -> Any:
    """With z for ``f:z``, where z is constant within sets. Otherwise f's reference level would get a column too."""
    crossed = [term.factors for term in terms if len(term.factors) > 1]
    if not (labels and crossed):
        return terms
    _, first, codes = np.unique(pd.factorize(combine_labels(labels))[0], return_index=True, return_inverse=True)
    constant = {name for name, each in values.items() if np.array_equal(x := as_matrix(each), x[first[codes]])}
    parts = ([each for each in factors if each.expr in constant] for factors in crossed)
    return SimpleFormula(list(dict.fromkeys([*terms, *map(Term, filter(None, parts))])))
