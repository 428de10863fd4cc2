"""Each cluster's random effects, given its outcomes and the estimates."""

import math
from functools import partial

import numpy as np

from rarefit._kernels.core.likelihood import Likelihood
from rarefit._types import Floats, frozen
from rarefit.common.chi_square import critical_value
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.random.base import Effects, Members
from rarefit.prediction.bounds import margins
from rarefit.prediction.contrasts import Contrasts
from rarefit.prediction.results import RandomEffects, RandomEffectsByTerm
from rarefit.prediction.rows import stored_predictors
from rarefit.prediction.varying import Effect, effects_of, select_varying

_TIE = 1e-3  # Of an infinite effect's posterior standard deviation; less has no sign.


def _integrated(model: Model) -> Likelihood:
    return model.kernels().integrated


def posterior(estimate: Estimate, confidence_level: float) -> Effects:
    model, z = estimate.model, math.sqrt(critical_value(confidence_level))

    def scaled() -> Floats:
        return Contrasts(estimate).scaled(stored_predictors(model.design, model.design.row_of_cell()), strict=False)

    return model.random.posterior(partial(_integrated, model), estimate.theta, z, scaled)


def _members(model: Model, summed: list[Effect]) -> Members:
    """For each cluster of the last of these effects, a row that has their sum."""
    groups, depth, groupings = summed[-1].groups, summed[-1].depth, model.data.groupings
    clusters = np.full((len(groups.labels), len(groupings)), -1)
    for outer in range(depth):
        clusters[groups.codes, outer] = groupings[outer].codes
    clusters[:, depth] = np.arange(len(clusters))
    chosen = [float(any(each.sd is own.sd for own in summed)) for each in effects_of(model)]
    return Members(clusters, np.tile(chosen, (len(clusters), 1)))


def _posterior_if_any(estimate: Estimate, confidence_level: float) -> Effects:
    critical_value(confidence_level)
    absent = not estimate.converged or estimate.certain or estimate.model.random.vanishes(estimate.theta)
    return Effects() if absent else posterior(estimate, confidence_level)


def _columns(estimate: Estimate, effects: Effects, summed: list[Effect], shift: float = 0.0) -> Floats:
    """The posterior mean, standard deviation and limits of the sum of these effects and ``shift``."""
    sd = sum(estimate.value_of(each.sd) for each in summed)
    if not sd > 0:  # 0 or NaN, and so is every deviation.
        columns = np.full((4, len(summed[-1].groups.labels)), sd)
    else:
        columns = effects.summary(_members(estimate.model, summed)).copy()
    columns[[0, 2, 3]] += shift
    if sd == math.inf and not effects.infinite:  # Theta only stands for the limit.
        return np.where(np.abs(columns) > _TIE * columns[1], np.copysign(np.inf, columns), np.nan)
    return columns


def _result(model: Model, effect: Effect, columns: Floats, level: float, own: bool = False) -> RandomEffects:
    (mean, sd, low, high), groups = frozen(columns), effect.groups
    outcome = model.data.outcome_label
    return RandomEffects(groups.name, groups.plain_labels, mean, sd, low, high, level, outcome, effect.name, own)


def random_effects(estimate: Estimate, confidence_level: float) -> RandomEffects | RandomEffectsByTerm:
    model, effects = estimate.model, _posterior_if_any(estimate, confidence_level)
    if not model.random:
        raise ValueError("The model has no random effects. Fit it with groups=, or with (1 | group) in a formula.")
    found = [_result(model, each, _columns(estimate, effects, [each]), confidence_level) for each in effects_of(model)]
    return found[0] if len(found) == 1 else RandomEffectsByTerm(found)


def cluster_effects(estimate: Estimate, name: object, confidence_level: float) -> RandomEffects:
    """The coefficient plus each deviation. The posterior mean moves with the estimates, and cancels part of theirs."""
    model, level = estimate.model, confidence_level
    coefficient, summed = select_varying(model, name)
    effects, value = _posterior_if_any(estimate, level), estimate.value_of(coefficient)
    if not estimate.estimable(coefficient.row[None])[0]:
        if any(estimate.value_of(each.sd) == math.inf for each in summed):  # The sum may have either sign.
            value = float(estimate.theta @ coefficient.row)
            value = (
                value if estimate.cone is None else estimate.cone.limits(coefficient.row[None], np.array([value]))[0]
            )
        columns = _columns(estimate, effects, summed, value)
        columns[1:] = [[math.nan], [-math.inf], [math.inf]] if estimate.converged else math.nan
        return _result(model, summed[-1], columns, level, own=True)
    mean, sd, low, high = _columns(estimate, effects, summed, value)
    gradients = coefficient.row[:, None] + effects.linearized(_members(model, summed))[1]
    margin = margins(estimate.covariance, gradients, level)
    low, high = mean - np.hypot(mean - low, margin), mean + np.hypot(high - mean, margin)
    sd = np.hypot(sd, margin / math.sqrt(critical_value(level)))
    return _result(model, summed[-1], np.array([mean, sd, low, high]), level, own=True)
