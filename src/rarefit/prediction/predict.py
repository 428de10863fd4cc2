"""Predicted probabilities of each kind, with their intervals."""

import math
from functools import partial
from typing import Any

import numpy as np

from rarefit._kernels.random.intercept import LARGEST_TAU
from rarefit._messages import show
from rarefit._types import Floats, frozen
from rarefit.common.chi_square import critical_value
from rarefit.common.report import name_outcome
from rarefit.data.columns import check_aligned
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.prediction.binary import inverse_link
from rarefit.prediction.corrections import corrected, prevalence_shift
from rarefit.prediction.limits import follow_cone, linear_predictors, margins, profile_limits
from rarefit.prediction.results import LevelPrediction, Prediction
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
    if kind == "cluster" and not model.random:
        raise ValueError('kind="cluster" needs a model with groups, and this one has none. Leave kind out.')
    for option, value in (("correction", correction), ("prevalence", prevalence)):
        if value is not None and model.family.n_thresholds:
            raise ValueError(f"{option}={show(value)} is for binary outcomes, and this one is ordinal. Leave it out.")
    rows = read_rows(model, new, groups, offset, kind == "cluster")
    of = "" if model.data.event is None else f" of {name_outcome(model.data.outcome_name, model.data.event)}"
    title = [f"Predicted probabilities{of}" + f" {_KINDS[kind]}" * bool(model.random)]
    if correction is not None:
        estimate = corrected(estimate, correction)
        title.append(f"with {correction.upper()}")
    if prevalence is not None:
        rows = rows._replace(offset=rows.offset + prevalence_shift(model, prevalence))
        title.append(f"at a prevalence of {float(prevalence):g}")
    if not estimate.tau or not estimate.converged:
        kind = "typical"
    index = model.data.index if new is None else None
    if not (new is None or isinstance(new, list | tuple)):  # A list holds rows, whose labels are the columns.
        index = check_aligned({"new": new}, bare_index=False)
    index = index if index is not None and len(index) == len(rows.x) else None
    if model.data.scale is not None:
        from rarefit.prediction.ordinal import predict_levels

        found, levels = predict_levels(estimate, rows, kind, confidence_level), model.data.scale.levels
        return LevelPrediction(title[0], frozen(found.probability), confidence_level, found.limits, index, of, levels)
    method = {"typical": _typical, "cluster": _by_cluster, "population": _population}[kind]
    probability, limits = method(estimate, rows, confidence_level)
    return Prediction(", ".join(title), frozen(probability), confidence_level, limits, index, of)


def _log_odds_limits(estimate: Estimate, rows: NewRows, eta: Floats, level: float) -> Floats:
    limits = eta + np.outer([-1, 1], margins(estimate, rows.x, level))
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
        probability = ndtr(follow_cone(estimate.cone, rows.x, estimate.scaled(rows.x)))
    else:
        probability = inverse_link(eta)
    if math.isfinite(estimate.tau):
        finite = np.isfinite(eta)
        value, by_eta, by_tau = averaged_log_odds(eta[finite], estimate.tau)
        by_spread = by_tau * estimate.model.layout.random[0].transform.slope(estimate.theta[-1])
        widths = margins(estimate, np.column_stack([by_eta[:, None] * rows.x[finite], by_spread]), level)
        probability[finite], limits[:, finite] = inverse_link(value), inverse_link(value + np.outer([-1, 1], widths))
    return probability, partial(_population_limits, estimate, rows, limits, level)


def _population_limits(estimate: Estimate, rows: NewRows, wald: Floats, level: float) -> Floats:
    """Without a Wald interval, the range over the profile intervals of eta and tau, which holds the profile one."""
    from rarefit.prediction.population import averaged_log_odds

    limits, lost = wald.copy(), np.isnan(wald).any(axis=0)
    if lost.any():
        eta = profile_limits(estimate, rows.x[lost], level) + rows.offset[lost]
        finite, corners = np.isfinite(eta), np.array([eta, eta])
        for corner, tau in zip(
            corners, profile_intervals(estimate, estimate.model.layout.random, level)[0].tolist(), strict=True
        ):
            if math.isfinite(tau):
                corner[finite] = averaged_log_odds(eta[finite], tau)[0]
            else:
                corner[finite] = 0 if tau == math.inf else np.nan
        limits[:, lost] = inverse_link(np.array([corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)]))
    return limits


def _by_cluster(estimate: Estimate, rows: NewRows, level: float) -> Parts:
    from rarefit.prediction.clusters import Posteriors, mass_above

    assert estimate.tau is not None
    assert rows.clusters is not None
    eta = linear_predictors(estimate, rows.x) + rows.offset
    probability = inverse_link(eta)
    if not math.isfinite(estimate.tau):
        if estimate.diverged:
            free = np.isfinite(follow_cone(estimate.cone, rows.x, np.zeros(len(eta))))
            cliffs = -rows.x[free] @ estimate.theta[:-1] / LARGEST_TAU
            probability[free] = mass_above(estimate, cliffs, rows.clusters[free])
        return probability, partial(np.outer, [0.0, 1.0], np.ones(len(eta)))
    found = Posteriors(estimate, math.sqrt(critical_value(level)))
    units, finite = found.unit[rows.clusters], np.isfinite(eta)
    probability[finite] = np.minimum(found.average(inverse_link, eta[finite], units[finite]), 1)
    # The posterior mean of b moves with the estimates, and so cancels part of their error.
    gradients = found.gradient[units]
    gradients[:, :-1] += rows.x
    mean, quantiles = found.mean[units], np.array([found.low, found.high])[:, units]
    wald = eta + mean + np.array([[-1], [1]]) * np.hypot(quantiles - mean, margins(estimate, gradients, level))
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
