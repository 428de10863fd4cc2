"""The same model fitted to other rows or columns, without reading the data again."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels import layout
from rarefit._types import Floats, frozen
from rarefit.models.design import find_dependencies
from rarefit.models.logistic import LogisticModel
from rarefit.models.model import Model
from rarefit.models.observations import Observations
from rarefit.models.ordinal import OrdinalModel


def model_like(model: Model, data: Observations, penalty: str | None) -> Model:
    """A model of the same family and link."""
    if isinstance(model, OrdinalModel):
        return OrdinalModel(data, model.family, model.link, penalty)
    return LogisticModel(data, penalty)


def cluster_obstacle(data: Observations, sizes: Floats) -> str | None:
    """Why rows of these sizes cannot support the random intercept, if they cannot."""
    if data.groups is None:
        return None
    totals = np.bincount(data.groups.codes, sizes)
    if np.count_nonzero(totals) < 2:
        return "fewer than two clusters are left"
    return "every cluster left has a single trial" if totals.max() == 1 else None


def find_redundant(data: Observations, rows: NDArray[np.bool]) -> tuple[list[int], NDArray[np.bool]]:
    """The columns of X that earlier ones explain in these rows, and which of ``[1, X]`` then have no estimate."""
    source, first = np.flatnonzero(rows), int(data.intercept)
    columns, standardizer = layout.standardized_columns(data.X, source, data.intercept)
    dependencies = find_dependencies(np.linalg.qr(columns[:, : len(source)].T, mode="r") / np.sqrt(len(source)))
    involved = np.zeros(len(data.names) + 1, bool)
    for j, coefficients in dependencies.items():
        coefficients[j] = -1
        if first:  # Undo the centring.
            coefficients[0] = coefficients @ standardizer[:, 0]
        involved[1 - first :] |= np.abs(coefficients) > 1e-7
    return [j - first for j in dependencies], involved


def without_columns(data: Observations, dropped: Iterable[int]) -> Observations:
    """The data without these columns of X."""
    kept = sorted(set(range(len(data.names))).difference(dropped))
    position = {j: i for i, j in enumerate(kept)}
    terms = {term: tuple(position[j] for j in columns if j in position) for term, columns in data.terms.items()}
    return replace(
        data,
        X=frozen(data.X.take(kept, axis=1)),
        names=tuple(data.names[j] for j in kept),
        terms={term: columns for term, columns in terms.items() if columns},
    )
