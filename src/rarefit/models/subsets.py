"""What a subset of the rows can no longer support: a random intercept, or some columns."""

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core import reduction
from rarefit._types import Floats
from rarefit.data.observations import Observations
from rarefit.models.design import Redundancy, factorize


def cluster_obstacle(data: Observations, sizes: Floats) -> str | None:
    """Why rows of these sizes cannot support the random intercept, if they cannot."""
    if data.groups is None:
        return None
    totals = np.bincount(data.groups.codes, sizes)
    if np.count_nonzero(totals) < 2:
        return "fewer than two clusters are left"
    return "every cluster left has a single trial" if totals.max() == 1 else None


def find_redundant(data: Observations, rows: NDArray[np.bool]) -> Redundancy:
    columns, standardizer = reduction.standardized_columns(data.X, np.flatnonzero(rows), data.intercept)
    return factorize(columns[:, : np.count_nonzero(rows)], standardizer)[1]
