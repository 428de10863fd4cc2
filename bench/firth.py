"""Firth fits, tests, intervals and bootstrap replicates beside firthmodels, and the cost of the soft penalty."""

from functools import partial
from importlib.metadata import version

import numpy as np
from firthmodels import FirthLogisticRegression
from scipy import special

import rarefit as rf
import workloads
from harness import best_times, cost, speedup
from rarefit.sklearn import FirthClassifier

PEER = f"firthmodels {version('firthmodels')}, numba"
N_RESAMPLES = 1999
N_PEER_REPLICATES = 30
FIT_GOALS = {(100, 5): 2, (2_000, 10): 2, (100_000, 20): 2}
INFERENCE_GOALS = {(100, 5): 5, (2_000, 10): 10, (100_000, 20): 10}
REPLICATE_SHAPES = ((100, 5), (2_000, 10))

STANDARD_ERROR_FRACTION = 0.01
STATISTIC_TOLERANCE = 1e-3


def peer_fit(y, X):
    return FirthLogisticRegression(backend="numba").fit(X, y)


def check_fits_agree(fit, peer):
    params = np.r_[peer.intercept_, peer.coef_]
    np.testing.assert_allclose(params / fit.se, fit.params / fit.se, rtol=0, atol=STANDARD_ERROR_FRACTION)
    np.testing.assert_allclose(peer.bse_[: len(peer.coef_)], fit.se[1:], rtol=STANDARD_ERROR_FRACTION)


def one_fit(shape, seed, goal):
    y, X = workloads.case_control(seed, *shape)

    def ours():
        fit = rf.logistic(y, X, penalty="firth")
        return fit.params, fit.se

    check_fits_agree(rf.logistic(y, X, penalty="firth"), peer_fit(y, X))
    return speedup(*best_times(ours, partial(peer_fit, y, X)), PEER, goal)


def classifier(shape, seed):
    """Time a scikit-learn fit and its predicted probabilities, with that library's input checks on both sides."""
    y, X = workloads.case_control(seed, *shape)

    def ours():
        return FirthClassifier().fit(X, y).predict_proba(X)

    def theirs():
        return peer_fit(y, X).predict_proba(X)

    np.testing.assert_allclose(theirs(), ours(), rtol=1e-3)
    return speedup(*best_times(ours, theirs), PEER)


def fit_with_inference(shape, seed, goal):
    """Time a fit with every slope's likelihood-ratio p-value and profile interval."""
    y, X = workloads.case_control(seed, *shape)
    slopes = list(range(X.shape[1]))

    def ours():
        fit = rf.logistic(y, X, penalty="firth")
        pvalues = [fit.lr_test(name).pvalue for name in fit.names[1:]]
        return fit.se[1:], pvalues, fit.confidence_interval(method="profile", names=fit.names[1:])

    def theirs():
        peer = peer_fit(y, X).lrt(slopes)
        return peer.lrt_pvalues_[slopes], peer.conf_int(method="pl", features=slopes)[slopes].T

    (se, pvalues, limits), (peer_pvalues, peer_limits) = ours(), theirs()
    np.testing.assert_allclose(peer_pvalues, pvalues, rtol=0.01, atol=1e-300)
    np.testing.assert_allclose(peer_limits / se, np.array(limits) / se, rtol=0, atol=STANDARD_ERROR_FRACTION)
    return speedup(*best_times(ours, theirs), PEER, goal)


def firth_replicate(shape, seed):
    """Time one replicate. The peer refits the first of our own simulated data sets, and is not charged for them."""
    y, X = workloads.case_control(seed, *shape)
    fit = rf.logistic(y, X, penalty="firth")
    ours = partial(fit.bootstrap_test, "x0", n_resamples=N_RESAMPLES, double=False, rng=seed)
    samples = fit.simulate(N_PEER_REPLICATES, rng=seed, null="x0")

    def theirs():
        # lrt() is the second fit: the restricted one, which keeps the full design's penalty.
        return [peer_fit(sample, X).lrt(0).lrt_pvalues_[0] for sample in samples]

    # The peer climbs to the nearest maximum, so only most replicates can agree.
    expected = ours().null_distribution[:N_PEER_REPLICATES]
    agree = np.isclose(special.chdtri(1, theirs()), expected, rtol=STATISTIC_TOLERANCE, atol=STATISTIC_TOLERANCE)
    assert agree.mean() >= 0.9, f"only {agree.sum()} of {agree.size} replicate statistics agree"

    our_time, their_time = best_times(ours, theirs)
    return speedup(our_time / N_RESAMPLES, their_time / N_PEER_REPLICATES, PEER)


def soft_replicate(workload, seed):
    data = workload(seed)
    fits = [rf.logistic(data.y, data.X, groups=data.groups, penalty=penalty) for penalty in ("soft", None)]
    calls = [partial(fit.bootstrap_test, "x0", n_resamples=N_RESAMPLES, double=False, rng=seed) for fit in fits]
    n_failed = calls[0]().n_failed
    assert n_failed == 0, f"{n_failed} replicates failed"
    soft, plain = best_times(*calls)
    return cost(soft / N_RESAMPLES, plain / N_RESAMPLES, "without the penalty", None)


def cases(seed):
    def label(shape):
        return "case_control {:,} x {}".format(*shape)

    for shape, goal in FIT_GOALS.items():
        yield f"Firth fit, {label(shape)}", partial(one_fit, shape, seed, goal)
    for shape in FIT_GOALS:
        yield f"scikit-learn fit and predict_proba, {label(shape)}", partial(classifier, shape, seed)
    for shape, goal in INFERENCE_GOALS.items():
        yield f"Firth fit, tests and intervals, {label(shape)}", partial(fit_with_inference, shape, seed, goal)
    for shape in REPLICATE_SHAPES:
        yield f"Firth bootstrap replicate, {label(shape)}", partial(firth_replicate, shape, seed)
    for workload in workloads.BOOTSTRAP_WORKLOADS:
        yield f"soft bootstrap replicate, {workload.__name__}", partial(soft_replicate, workload, seed)
