"""Linear predictors where the maximum is a limit, and profile intervals for those that have no Wald one."""

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats
from rarefit.common.chi_square import critical_value
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.models.parameters import Parameter
from rarefit.models.separation import Cone

MOST_PROFILE_WORK = 5_000_000  # Profiles times stored rows.
_ROWS_PER_PROFILE = 250  # What a profile of tiny data costs, in rows.


class TooManyProfilesError(ValueError):
    """The intervals would take too long."""


def margins(estimate: Estimate, gradients: Floats, level: float) -> Floats:
    """Half the width of each Wald interval, from the gradients' leading entries."""
    size = gradients.shape[1]
    variance = np.einsum("ij,ij->i", gradients @ estimate.covariance[:size, :size], gradients)
    return np.asarray(np.sqrt(critical_value(level) * np.maximum(variance, 0)))


def linear_predictors(estimate: Estimate, x: Floats) -> Floats:
    """`Estimate.limits` for many rows."""
    if estimate.regular or not estimate.converged:
        return estimate.limits(x)
    eta = estimate.divergence(x, estimate.theta) if estimate.diverged else x @ estimate.theta[: x.shape[1]]
    return follow_cone(estimate.cone, x, eta)


def follow_cone(cone: Cone | None, x: Floats, values: Floats) -> Floats:
    """Overwrite the values of the rows that separation sends to an infinity, with NaN if either serves."""
    if cone is not None and (lost := ~cone.estimable(x)).any():
        values[lost] = np.array([-np.inf, np.nan, np.inf])[_signs(cone, x[lost]) + 1]
    return values


def _signs(cone: Cone, x: Floats) -> NDArray[np.int64]:
    """Rows share a sign if they share a direction in the cone's span, and a fitted row's is that of a face."""
    directions = x @ cone.span
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    keys = np.concatenate([cone.faces, -cone.faces, directions]).round(10) + 0.0
    _, first, inverse = np.unique(keys.view(f"V{keys[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    m = len(cone.faces)
    signs = np.where(first < m, 1, -1)
    signs[first >= 2 * m] = [cone.sign(x[j - 2 * m]) for j in first[first >= 2 * m]]
    return signs[inverse[2 * m :]]


def profile_limits(estimate: Estimate, x: Floats, confidence_level: float) -> Floats:
    """Two rows: the low and the high limits of each linear predictor."""
    distinct, inverse = np.unique(x, axis=0, return_inverse=True)
    most = max(MOST_PROFILE_WORK // (estimate.model.design.n_rows + _ROWS_PER_PROFILE), 100)
    if len(distinct) > most:
        penalty = estimate.model.applicable_penalty
        raise TooManyProfilesError(
            f"{len(distinct):,} distinct predictions have an infinite estimate and need a profile interval each, and "
            f"with these data at most {most:,} are computed at once. Predict fewer rows"
            + (f", or refit with penalty={penalty!r}." if penalty else ".")
        )
    rows = np.zeros((len(distinct), len(estimate.theta)))
    rows[:, : x.shape[1]] = distinct
    limits, moving = np.zeros((len(rows), 2)), rows.any(axis=1)
    limits[moving] = profile_intervals(estimate, [Parameter(row) for row in rows[moving]], confidence_level)
    return limits[inverse.ravel()].T
