"""Text that means true or false can be matched in a term as the data spell it."""

import numpy as np
import pandas as pd
import pytest

from rarefit.formula.reading import read_binary_formula

TERMS = ["h == {0!r}", "{0!r} == h", "~({0!r} != h)", "h == word", "h.eq({0!r})", "~h.ne({0!r})", "h.isin([{0!r}])"]
TERMS += ["h.isin(words)", "h.isin(series)", "np.isin(h, [{0!r}])", "np.equal(h, {0!r})"]


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("h", [["True", "False", "True"], ["TRUE", "FALSE", "true"], ["yes", "No", "Yes"]])
def test_matching(term, h):
    data = pd.DataFrame({"y": [0, 1] * 4, "h": [*h, *h, *h[1:]]})
    scope = {"word": h[0], "words": np.array(h[:1]), "series": pd.Series(h[:1])}
    found = read_binary_formula(f"y ~ I({term.format(h[0])})", data, scope)
    assert found.X[:, 0].tolist() == [1, 0, 1, 1, 0, 1, 0, 1]
    assert found.encoder.encode({"h": h}).ravel().tolist() == [1, 0, 1]


def test_mapping():
    data = {"y": [0, 1, 1, 0], "h": ["True", "False", "True", "False"]}
    assert read_binary_formula("y ~ h.map({'True': 5, 'False': 2})", data, {}).X[:, 0].tolist() == [5, 2, 5, 2]


def test_methods_of_text_are_untouched():
    data = {"y": [0, 1, 1, 0], "h": ["yes", "no", "maybe", "yes"]}
    found = read_binary_formula("y ~ I(h.str.replace('yes', 'no') == 'no')", data, {})
    assert found.X[:, 0].tolist() == [1, 1, 0, 1]
