"""Predicted probabilities of each kind, with their intervals."""

import math
from functools import partial
from typing import Any

import numpy as np

from rarefit._kernels.ladder import LARGEST_TAU
from rarefit._messages import show
from rarefit._types import Floats, frozen
from rarefit.inference.chi_square import critical_value
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimate import Estimate
from rarefit.prediction.binary import inverse_link
from rarefit.prediction.corrections import corrected, prevalence_shift
from rarefit.prediction.limits import follow_cone, linear_predictors, profile_limits
from rarefit.prediction.results import Prediction
from rarefit.prediction.rows import NewRows, read_rows

_KINDS = {
    "typical": "at a random intercept of 0",
    "cluster": "in each row's own cluster",
    "population": "averaged over clusters",
}

# The probabilities, and what computes their limits. That waits until asked, since profiles can be slow.
Parts = tuple[Floats, "partial[Floats]"]


def predict(
    estimate: Estimate,
    new: Any,
    groups: Any,
    offset: Any,
    kind: str,
    confidence_level: float,
    correction: str | None,
    prevalence: float | None,
) -> Prediction:
    model = estimate.model
    critical_value(confidence_level)
    if not (isinstance(kind, str) and kind in _KINDS):
        raise ValueError(f"kind must be 'typical', 'cluster' or 'population', not {show(kind)}.")
    if kind == "cluster" and not model.has_groups:
        raise ValueError('kind="cluster" needs a model with groups, and this one has none. Leave kind out.')
    rows = read_rows(model, new, groups, offset, kind == "cluster")
    title = [f"Predicted probabilities {_KINDS[kind]}" if model.has_groups else "Predicted probabilities"]
    if correction is not None:
        estimate = corrected(estimate, correction)
        title.append(f"with {correction.upper()}")
    if prevalence is not None:
        rows = rows._replace(offset=rows.offset + prevalence_shift(model, prevalence))
        title.append(f"at a prevalence of {float(prevalence):g}")
    if kind == "typical" or not estimate.tau or not estimate.converged:
        method = _typical
    else:
        method = _by_cluster if kind == "cluster" else _population
    probability, limits = method(estimate, rows, confidence_level)
    index = new.index if hasattr(new, "iloc") and len(new) == len(probability) else None
    return Prediction(", ".join(title), frozen(probability), confidence_level, limits, index)


def _margins(estimate: Estimate, gradients: Floats, level: float) -> Floats:
    """Half the width of each Wald interval, from the gradients' leading entries."""
    size = gradients.shape[1]
    variance = np.einsum("ij,ij->i", gradients @ estimate.covariance[:size, :size], gradients)
    return np.asarray(np.sqrt(critical_value(level) * np.maximum(variance, 0)))


def _log_odds_limits(estimate: Estimate, rows: NewRows, eta: Floats, level: float) -> Floats:
    limits = eta + np.outer([-1, 1], _margins(estimate, rows.x, level))
    if estimate.converged and (lost := ~np.isfinite(limits).all(axis=0)).any():
        limits[:, lost] = profile_limits(estimate, rows.x[lost], level) + rows.offset[lost]
    return limits


def _typical(estimate: Estimate, rows: NewRows, level: float) -> Parts:
    eta = linear_predictors(estimate, rows.x) + rows.offset
    return inverse_link(eta), partial(_typical_limits, estimate, rows, eta, level)


def _typical_limits(estimate: Estimate, rows: NewRows, eta: Floats, level: float) -> Floats:
    return inverse_link(_log_odds_limits(estimate, rows, eta, level))


def _population(estimate: Estimate, rows: NewRows, level: float) -> Parts:
    from scipy.special import ndtr

    from rarefit.prediction.population import averaged_log_odds

    assert estimate.tau is not None
    eta, limits = linear_predictors(estimate, rows.x) + rows.offset, np.full((2, len(rows.x)), np.nan)
    if estimate.diverged:
        probability = ndtr(follow_cone(estimate.cone, rows.x, rows.x @ estimate.theta[:-1] / LARGEST_TAU))
    else:
        probability = inverse_link(eta)
    if math.isfinite(estimate.tau):
        finite = np.isfinite(eta)
        value, by_eta, by_tau = averaged_log_odds(eta[finite], estimate.tau)
        by_spread = by_tau * (estimate.theta[-1] + estimate.knee) / estimate.tau
        margins = _margins(estimate, np.column_stack([by_eta[:, None] * rows.x[finite], by_spread]), level)
        probability[finite], limits[:, finite] = inverse_link(value), inverse_link(value + np.outer([-1, 1], margins))
    return probability, partial(_population_limits, estimate, rows, limits, level)


def _population_limits(estimate: Estimate, rows: NewRows, wald: Floats, level: float) -> Floats:
    """Without a Wald interval, the range over the profile intervals of eta and tau, which holds the profile one."""
    from rarefit.prediction.population import averaged_log_odds

    limits, lost = wald.copy(), np.isnan(wald).any(axis=0)
    if lost.any():
        eta = profile_limits(estimate, rows.x[lost], level) + rows.offset[lost]
        finite, corners = np.isfinite(eta), np.array([eta, eta])
        for corner, tau in zip(corners, profile_intervals(estimate, [None], level)[0].tolist(), strict=True):
            if math.isfinite(tau):
                corner[finite] = averaged_log_odds(eta[finite], tau)[0]
            else:
                corner[finite] = 0 if tau == math.inf else np.nan
        limits[:, lost] = inverse_link(np.array([corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)]))
    return limits


def _by_cluster(estimate: Estimate, rows: NewRows, level: float) -> Parts:
    from rarefit.prediction.clusters import Posteriors, limiting_probability

    assert estimate.tau is not None
    assert rows.clusters is not None
    eta = linear_predictors(estimate, rows.x) + rows.offset
    probability = inverse_link(eta)
    if not math.isfinite(estimate.tau):
        if estimate.diverged:
            free = np.isfinite(follow_cone(estimate.cone, rows.x, np.zeros(len(eta))))
            probability[free] = limiting_probability(estimate, rows.x[free], rows.clusters[free])
        return probability, partial(np.outer, [0.0, 1.0], np.ones(len(eta)))
    found = Posteriors(estimate, math.sqrt(critical_value(level)))
    units, finite = found.unit[rows.clusters], np.isfinite(eta)
    probability[finite] = np.minimum(found.average(inverse_link, eta[finite], units[finite]), 1)
    # The posterior mean of b moves with the estimates, and so cancels part of their error.
    gradients = found.gradient[units]
    gradients[:, :-1] += rows.x
    mean, quantiles = found.mean[units], np.array([found.low, found.high])[:, units]
    wald = eta + mean + np.array([[-1], [1]]) * np.hypot(quantiles - mean, _margins(estimate, gradients, level))
    return probability, partial(_cluster_limits, estimate, rows, wald, quantiles, probability, level)


def _cluster_limits(
    estimate: Estimate, rows: NewRows, wald: Floats, quantiles: Floats, probability: Floats, level: float
) -> Floats:
    limits, lost = wald.copy(), ~np.isfinite(wald).all(axis=0)
    if lost.any():
        limits[:, lost] = profile_limits(estimate, rows.x[lost], level) + rows.offset[lost] + quantiles[:, lost]
    low, high = inverse_link(limits)
    # A very skewed posterior can have its mean beyond a quantile.
    return np.array([np.where(probability < low, probability, low), np.where(probability > high, probability, high)])
