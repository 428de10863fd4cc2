"""What a subset of the rows can no longer support: a random intercept, or some columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core import reduction
from rarefit._types import Floats
from rarefit.data.observations import Observations
from rarefit.models.design import find_dependencies


def cluster_obstacle(data: Observations, sizes: Floats) -> str | None:
    """Why rows of these sizes cannot support the random intercept, if they cannot."""
    if data.groups is None:
        return None
    totals = np.bincount(data.groups.codes, sizes)
    if np.count_nonzero(totals) < 2:
        return "fewer than two clusters are left"
    return "every cluster left has a single trial" if totals.max() == 1 else None


class Redundancy(NamedTuple):
    """The columns of X that earlier ones explain in some rows, and which of ``[1, X]`` take part.

    Each row of ``relations`` is a combination of ``[1, X]``, on the scale of 1, that is 0 in those rows.
    """

    columns: list[int]
    involved: NDArray[np.bool]
    relations: Floats


def find_redundant(data: Observations, rows: NDArray[np.bool]) -> Redundancy:
    source, first = np.flatnonzero(rows), int(data.intercept)
    columns, standardizer = reduction.standardized_columns(data.X, source, data.intercept)
    dependencies = find_dependencies(np.linalg.qr(columns[:, : len(source)].T, mode="r") / np.sqrt(len(source)))
    weights = np.zeros((len(dependencies), len(standardizer)))
    for row, (j, coefficients) in zip(weights[:, 1 - first :], dependencies.items(), strict=True):
        row[:], row[j] = coefficients, -1
    relations = weights @ standardizer
    involved = (np.abs(relations / standardizer.diagonal()) > 1e-7).any(axis=0)
    return Redundancy([j - first for j in dependencies], np.asarray(involved), relations)
