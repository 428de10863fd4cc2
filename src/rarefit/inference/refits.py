"""Fit one model to many outcomes: in the replicate loop, and one at a time where an estimate may be a limit."""

import copy
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels import replicates
from rarefit._kernels.mixed import tau_of
from rarefit._types import Floats
from rarefit.inference.asymptotic import lr_test, wald_test
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.replicates import ReplicateJob
from rarefit.models.estimate import estimate
from rarefit.models.model import Model


class Refitted(NamedTuple):
    """One entry or row for each outcome. ``value`` and ``plain_value``, without any penalty, lack their constants."""

    params: Floats
    se: Floats
    tau: Floats
    value: Floats
    plain_value: Floats
    lr: Floats
    wald: Floats
    flags: NDArray[np.uint8]


def batch_size(model: Model) -> int:
    """How many outcomes to hold at once."""
    return max(1, 2**18 // (len(model.data.y) * model.n_categories + len(model.names) ** 2))


def refit(
    job: ReplicateJob, replicator: replicates.Replicator, hypothesis: Hypothesis, counts: Floats, *, estimates: bool
) -> Refitted:
    """``counts`` are by outcome, row and category. Without ``estimates``, only the statistics are complete."""
    model, n = job.model, len(job.theta)
    table = replicator.fit_rows(counts, model.design.cell_of_row)
    flags = table[:, 1].astype(np.uint8)
    doubtful = flags & replicates.DOUBTFUL > 0
    table[doubtful, 2:] = np.nan
    theta, covariance = table[:, 3 : 3 + n], table[:, 3 + n :].reshape(-1, n, n)
    basis, (rows, values, _) = model.parameter_rows(), job.restriction
    gaps = theta @ rows.T - values
    wald = np.vecdot(gaps, np.linalg.solve(rows @ covariance @ rows.T, gaps[..., None])[..., 0])
    result = Refitted(
        theta @ basis.T,
        np.sqrt(np.vecdot(basis @ covariance, basis)),
        np.array(
            [
                tau_of(spread, replicator.likelihood.knee) if model.has_groups else math.nan
                for spread in theta[:, -1].tolist()
            ]
        ),
        table[:, 2].copy(),
        _plain_values(model, counts, theta) if estimates and model.penalty else table[:, 2].copy(),
        table[:, 0].copy(),
        wald if len(rows) else np.full(len(table), np.nan),
        flags,
    )
    for i in np.flatnonzero(doubtful):
        if replicator.signal.stop:
            break
        single = estimate(model.with_counts(counts[i]))
        if estimates:
            result.params[i] = single.limits(single.model.basis)
            result.se[i] = np.sqrt(single.covariance_of(single.model.basis).diagonal())
            plain = single.model.with_data(single.model.data, None) if model.penalty else single.model
            result.plain_value[i] = single.plain_loglik - plain.constant
        result.tau[i], result.value[i] = math.nan if single.tau is None else single.tau, single.value
        cone = single.cone
        if cone is not None and not cone.only_thresholds(single.model.n_kept_thresholds):
            flags[i] |= replicates.SEPARATED
        elif not model.penalty:
            flags[i] &= 255 - replicates.SEPARATED
        if len(rows):
            result.wald[i] = wald_test(single, hypothesis, quiet=True).statistic
        if math.isnan(result.lr[i]):
            result.lr[i] = lr_test(single, hypothesis).statistic
    if hypothesis.tests_tau and not len(hypothesis.r):
        result.lr[result.tau == 0] = 0  # Rounding error would take the p-value from 1 to a half.
    return result


def _plain_values(model: Model, counts: Floats, theta: Floats) -> Floats:
    plain = copy.copy(model)
    plain.penalty = None
    likelihood, values = plain.likelihoods()[1], np.full(len(counts), np.nan)
    for i in np.flatnonzero(~np.isnan(theta[:, 0])):
        likelihood.set_outcome(np.column_stack([model.design.cell_totals(each) for each in counts[i].T]))
        values[i] = likelihood.derivatives(theta[i].copy())[0]
    return values
