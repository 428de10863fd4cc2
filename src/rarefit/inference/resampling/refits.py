"""Fit one model to many outcomes: in the replicate loop, and one at a time where an estimate may be a limit."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.resampling.likelihood_ratio import Flag, Refit
from rarefit._types import Floats
from rarefit.inference.asymptotic import lr_test, wald_test
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.resampling.replicates import Comparison, of_outcomes
from rarefit.models.estimation import estimate
from rarefit.models.model import Model


class Refitted(NamedTuple):
    """One entry or row for each outcome. ``value`` and ``plain_value``, without any penalty, lack their constants."""

    params: Floats
    se: Floats
    random: Floats
    value: Floats
    plain_value: Floats
    lr: Floats
    wald: Floats
    separated: NDArray[np.bool]


def batch_size(model: Model) -> int:
    """How many outcomes to hold at once."""
    return max(1, 2**18 // (len(model.data.y) * model.family.n_categories + len(model.layout.names) ** 2))


def refit(comparison: Comparison, statistic: Refit, hypothesis: Hypothesis, counts: Floats, signal: Signal) -> Refitted:
    """``counts`` are by outcome, row and category."""
    model, layout = comparison.model, comparison.model.layout
    table = of_outcomes(statistic, counts, model.design.cell_of_row, signal)
    theta, covariance = table[:, 5 : 5 + layout.size], table[:, 5 + layout.size :].reshape(-1, layout.size, layout.size)
    basis, (rows, values) = layout.rows(np.eye(len(layout.names))), comparison.restriction
    lr, flags, _, value, plain_value = table[:, :5].T.copy()
    random = np.full((len(table), len(layout.random)), np.nan)
    for column, parameter in zip(random.T, layout.random, strict=True):
        column[~np.isnan(value)] = [parameter.at(each) for each in theta[~np.isnan(value)]]
    tested = [j for j, each in enumerate(layout.random) if each.name in hypothesis.random]
    wald, has_wald = np.full(len(table), np.nan), len(rows) and not hypothesis.boundary
    if has_wald:
        inside = (np.abs(random[:, tested]) < 1).all(axis=1)  # Of correlations.
        gaps = theta[inside] @ rows.T - values
        wald[inside] = np.vecdot(gaps, np.linalg.solve(rows @ covariance[inside] @ rows.T, gaps[..., None])[..., 0])
    se, separated = np.sqrt(np.vecdot(basis @ covariance, basis)), flags.astype(int) & int(Flag.SEPARATED) > 0
    result = Refitted(theta @ basis.T, se, random, value, plain_value, lr, wald, separated)
    for i in np.flatnonzero(np.isnan(value)):
        if signal.stop:
            break
        single = estimate(model.with_counts(counts[i]))
        own, cone = single.model.layout, single.separation
        result.params[i], se[i] = single.limits(own.basis), np.sqrt(single.covariance_of(own.basis).diagonal())
        value[i], plain_value[i] = single.value, single.plain_loglik - single.model.family.constant
        random[i] = [single.value_of(each) for each in own.random]
        separated[i] = single.model.is_separated(cone) and not (cone and cone.only_thresholds(own.kept_thresholds.stop))
        with suppress(ValueError):  # The hypothesis may hold apart thresholds that coincide around an empty level.
            wald[i] = wald_test(single, hypothesis, quiet=True).statistic if has_wald else math.nan
            lr[i] = lr_test(single, hypothesis).statistic if math.isnan(lr[i]) else lr[i]
    if hypothesis.boundary:
        lr[~random[:, tested].any(axis=1)] = 0  # Rounding error would take the p-value from 1 to a half.
    return result
