"""Exact fits and bootstrap replicates with random slopes or nesting, beside glmm's default Laplace approximation."""

from functools import partial

import glmm
import numpy as np

import mixed
import rarefit as rf
import workloads
from harness import best_times, speedup

PEER = f"{mixed.PEER}, Laplace"
N_RESAMPLES = 999
N_PEER_REPLICATES = 30
# Each workload's random slope, if it is not nested, and the goals for a fit and for a replicate.
MODELS = {
    workloads.varying_effect: ("x0", 2, 5),
    workloads.trajectories: ("x1", 2, 5),
    workloads.stepped_wedge: (None, 10, 30),
}

# Laplace's answers are only roughly right, so these show no more than that both sides fit the same model. The slopes
# are compared, since the intercept takes most of the approximation's error.
STANDARD_ERRORS = 2
STATISTIC_TOLERANCE = 0.5


def tested(slope):
    """The arm, unless its effect varies: the peer cannot fit a random slope without its fixed term."""
    return "x1" if slope == "x0" else "x0"


def both_sides(workload, seed, slope):
    """Return our fit as a call, the peer's columns, and its formulas with and without the tested term."""
    y, X, groups, *periods = workload(seed)
    columns = mixed.as_columns(workloads.Clustered(y, X, groups))
    if slope:
        ours, random = partial(rf.logistic, y, X, groups=groups, slopes=[slope]), f"(1 + {slope} | g)"
    else:
        columns["period"] = periods[0]
        ours, random = partial(rf.logistic, y, X, groups={"g": groups, "period": periods[0]}), "(1 | g/period)"
    full = " + ".join(["y ~ 1", *(f"x{j}" for j in range(X.shape[1])), random])
    return ours, columns, full, full.replace(f" + {tested(slope)}", "", 1)


def exact_fit(workload, seed, slope, goal):
    our_fit, columns, formula, _ = both_sides(workload, seed, slope)
    theirs = partial(glmm.fit, columns, formula, "binomial")

    def ours():
        fit = our_fit()
        return fit.params, fit.se

    params, se = ours()
    np.testing.assert_allclose((theirs().beta / se)[1:], (params / se)[1:], rtol=0, atol=STANDARD_ERRORS)
    return speedup(*best_times(ours, theirs), PEER, goal)


def replicate(workload, seed, slope, goal):
    """Time one replicate. The peer refits the first of our own simulated data sets, and is not charged for them."""
    our_fit, columns, full, reduced = both_sides(workload, seed, slope)
    fit, name = our_fit(), tested(slope)
    ours = partial(fit.bootstrap_test, name, n_resamples=N_RESAMPLES, double=False, rng=seed)
    samples = [{**columns, "y": y.astype(float)} for y in fit.simulate(N_PEER_REPLICATES, rng=seed, null=name)]

    def theirs():
        return [2 * (glmm.fit(s, full, "binomial").loglik - glmm.fit(s, reduced, "binomial").loglik) for s in samples]

    return mixed.compare_replicates(ours, theirs, STATISTIC_TOLERANCE, PEER, goal)


def cases(seed):
    for workload, (slope, fit_goal, replicate_goal) in MODELS.items():
        yield f"exact fit, {workload.__name__}", partial(exact_fit, workload, seed, slope, fit_goal)
        yield f"bootstrap replicate, {workload.__name__}", partial(replicate, workload, seed, slope, replicate_goal)
