"""Matched sets and strata, from arrays or a formula."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats
from rarefit.data.columns import is_mapping, named_columns
from rarefit.data.labels import label_column, read_labels, refuse_missing_codes, warn_of_lookalikes
from rarefit.data.observations import Factor, Observations
from rarefit.data.random_terms import combine_labels


def read_strata(strata: Any, n_rows: int, sizes: Floats | None) -> Factor:
    """Each combination of the columns of ``strata`` is a set."""
    pairs = None if type(strata) is np.ndarray else named_columns(strata)
    if pairs is None or (len(pairs) == 1 and not is_mapping(strata)):
        pairs = [("strata", strata)]
    if not pairs:
        raise ValueError("strata has no columns. Give the label of each row's matched set.")
    columns = []
    for name, given in pairs:
        what = "strata" if name == "strata" else f"the strata column {name!r}"
        columns.append(label_column(given, what, n_rows))
        sets = read_labels(columns[-1], str(name), what)
        refuse_missing_codes(sets.labels, what)
        warn_of_lookalikes(sets.labels, what)
    if len(pairs) > 1:
        sets = read_labels(combine_labels(columns), ":".join(str(name) for name, _ in pairs), "strata")
    if np.bincount(sets.codes, sizes).max() == 1:
        raise ValueError(
            f"Every set in {sets.name!r} has a single observation, so there is nothing to compare within sets. A case "
            "and its controls must share one label: check that it labels matched sets, and not rows."
        )
    return sets


def set_totals(data: Observations, sets: Factor) -> tuple[Floats, Floats]:
    """Each set's events and trials."""
    events, n_sets = data.y if data.weights is None else data.y * data.weights, len(sets.labels)
    cases, trials = (np.bincount(sets.codes, each, n_sets).astype(np.float64) for each in (events, data.sizes))
    return cases, trials


def has_both_outcomes(data: Observations, sets: Factor) -> NDArray[np.bool]:
    """The rows with trials in such sets. Given its total, any other set has only one possible outcome."""
    events, trials = set_totals(data, sets)
    return np.asarray(((events > 0) & (events < trials))[sets.codes] & (data.sizes is None or data.sizes > 0))


def within_sets(X: Floats, sets: Factor, rows: NDArray[np.bool]) -> Floats:
    """Each of the ``rows`` less one of its set, so that what a set shares is exactly 0. Other rows are 0."""
    anchors = np.zeros(len(sets.labels), np.intp)
    anchors[sets.codes[rows]] = np.flatnonzero(rows)
    return np.asarray((X - X[anchors[sets.codes]]) * rows[:, None])
