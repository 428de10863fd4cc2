"""Random-intercept logistic fits and bootstrap replicates, beside glmm with 15 quadrature nodes."""

import warnings
from functools import partial
from importlib.metadata import version

import glmm
import numpy as np
import pandas as pd

import rarefit as rf
import workloads
from harness import best_times, speedup

PEER = f"glmm {version('glmm')}"
N_RESAMPLES = 9999
N_PEER_REPLICATES = 30
REPLICATE_GOALS = {workloads.tiny_trial: 500, workloads.multicentre: 300, workloads.visits: 1200}
FIT_GOALS = {workloads.tiny_trial: 20, workloads.multicentre: 50, workloads.visits: 150, workloads.registry: 100}

# Fifteen nodes are only nearly right at large tau. So fits are compared at more, and on the scale of inference.
CHECKING_NODES = 25
STANDARD_ERROR_FRACTION = 0.05
STATISTIC_TOLERANCE = 0.05

warnings.filterwarnings("ignore", category=glmm.DiagnosticWarning)


def as_columns(data):
    """Return a dict of contiguous arrays, the input that glmm reads fastest."""
    predictors = {f"x{j}": column.copy() for j, column in enumerate(data.X.T)}
    return {"y": data.y.astype(float), "g": data.groups, **predictors}


def formula_for(data, first=0):
    return " + ".join(["y ~ 1", *(f"x{j}" for j in range(first, data.X.shape[1])), "(1 | g)"])


def peer_fit(columns, formula, nagq=15, **options):
    return glmm.fit(columns, formula, "binomial", nagq=nagq, **options)


def compare_fits(our_fit, their_fit, goal):
    def ours():
        fit = our_fit()
        return fit.params, fit.se

    (params, se), peer = ours(), their_fit(nagq=CHECKING_NODES)
    np.testing.assert_allclose(peer.beta / se, params / se, rtol=0, atol=STANDARD_ERROR_FRACTION)
    np.testing.assert_allclose(peer.se, se, rtol=STANDARD_ERROR_FRACTION)
    return speedup(*best_times(ours, their_fit), PEER, goal)


def array_fit(workload, seed, goal):
    data = workload(seed)
    ours = partial(rf.logistic, data.y, data.X, groups=data.groups)
    return compare_fits(ours, partial(peer_fit, as_columns(data), formula_for(data)), goal)


def formula_fit(workload, seed):
    data = workload(seed)
    frame, formula = pd.DataFrame(as_columns(data)), formula_for(data)
    return compare_fits(partial(rf.formula.logistic, formula, frame), partial(peer_fit, frame, formula), None)


def compare_replicates(ours, theirs, tolerance, peer, goal):
    # The peer has no answer for separated or event-free draws, so only most replicates can agree.
    expected, found = ours().null_distribution, theirs()
    agree = np.isclose(found, expected[: len(found)], rtol=tolerance, atol=tolerance)
    assert agree.mean() >= 0.7, f"only {agree.sum()} of {agree.size} replicate statistics agree"

    our_time, their_time = best_times(ours, theirs)
    return speedup(our_time / len(expected), their_time / len(found), peer, goal)


def replicate(workload, seed, goal, *, tuned):
    """Time one replicate. The peer refits the first of our own simulated data sets, and is not charged for them.

    When `tuned`, the peer starts from the null fit and skips the Hessian, which a replicate does not need.
    """
    data = workload(seed)
    fit = rf.logistic(data.y, data.X, groups=data.groups)
    ours = partial(fit.bootstrap_test, "x0", n_resamples=N_RESAMPLES, double=False, rng=seed)

    columns, full, reduced = as_columns(data), formula_for(data), formula_for(data, first=1)
    samples = [{**columns, "y": y.astype(float)} for y in fit.simulate(N_PEER_REPLICATES, rng=seed, null="x0")]
    null = peer_fit(columns, reduced)

    def refit(sample, formula, beta, variance):
        options = {"wald_se": "rx", "warm_start": {"beta": beta, "theta": np.sqrt(variance)}} if tuned else {}
        return peer_fit(sample, formula, **options)

    def peer_statistic(sample):
        restricted = refit(sample, reduced, null.beta, null.tau2)
        start = restricted if restricted.converged else null
        return 2 * (refit(sample, full, np.insert(start.beta, 1, 0.0), start.tau2).loglik - restricted.loglik)

    def theirs():
        return [peer_statistic(sample) for sample in samples]

    return compare_replicates(ours, theirs, STATISTIC_TOLERANCE, PEER, goal)


def cases(seed):
    for workload, goal in REPLICATE_GOALS.items():
        name, measure = f"bootstrap replicate, {workload.__name__}", partial(replicate, workload, seed)
        yield f"{name}, peer's defaults", partial(measure, goal, tuned=False)
        yield f"{name}, peer warm-started", partial(measure, None, tuned=True)
    for workload, goal in FIT_GOALS.items():
        yield f"mixed fit, {workload.__name__}", partial(array_fit, workload, seed, goal)
    for workload in workloads.BOOTSTRAP_WORKLOADS:
        yield f"formula fit, {workload.__name__}", partial(formula_fit, workload, seed)
