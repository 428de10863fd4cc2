"""Each cluster's random effect, given its outcomes and the estimates."""

import math

import numpy as np

from rarefit._types import frozen
from rarefit.common.chi_square import critical_value
from rarefit.models.estimation import Estimate
from rarefit.models.random.base import Effects
from rarefit.prediction.contrasts import Contrasts
from rarefit.prediction.results import RandomEffects


def posterior(estimate: Estimate, confidence_level: float) -> Effects:
    model, z = estimate.model, math.sqrt(critical_value(confidence_level))
    if not estimate.diverged:
        return model.random.posterior(model.kernels().integrated, estimate.theta, z)
    cells = model.design.columns.T[model.design.row_of_cell()]
    return model.random.infinite_posterior(Contrasts(estimate).scaled(cells, strict=False), z)


def random_effects(estimate: Estimate, confidence_level: float) -> RandomEffects:
    model, groups = estimate.model, estimate.model.data.groups
    critical_value(confidence_level)
    if groups is None:
        raise ValueError("The model has no random effects. Fit it with groups=, or with (1 | group) in a formula.")
    if not estimate.converged or estimate.certain:
        columns = np.full((4, len(groups.labels)), np.nan)
    elif model.random.vanishes(estimate.theta):
        columns = np.zeros((4, len(groups.labels)))
    else:
        columns = posterior(estimate, confidence_level).summary()
    mean, sd, low, high = frozen(columns)
    return RandomEffects(
        groups.name, groups.plain_labels, mean, sd, low, high, confidence_level, model.data.outcome_label
    )
