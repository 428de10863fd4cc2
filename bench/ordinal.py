"""Ordinal fits beside edi-kernels, and the cost of a bootstrap replicate."""

from functools import partial
from importlib.metadata import version

import edi_kernels
import numpy as np

import rarefit as rf
import workloads
from harness import best_times, cost, speedup

PEER = f"edi-kernels {version('edi-kernels')}"
LEVELS = [0, 1, 2, 3, 4]
N_RESAMPLES = 199
N_CHECKED_REPLICATES = 5
OTHER_MODELS = [
    ("cumulative", "probit"),
    ("cumulative", "cloglog"),
    ("adjacent", "logit"),
    ("continuation", "logit"),
    ("continuation", "probit"),
    ("continuation", "cloglog"),
]

# The peer stops early and has 20 fixed nodes, so agreement is judged on the scale that matters to inference.
STANDARD_ERROR_FRACTION = 0.05
LOGLIK_TOLERANCE = 0.05


def fit_with_errors(data, grouped, **options):
    """Return the fit with its estimates and standard errors, which are computed only when asked for."""
    fit = rf.ordinal(data.y, data.X, levels=LEVELS, groups=data.groups if grouped else None, **options)
    return fit, fit.params, fit.se


def mixed_fit(seed):
    data = workloads.ratings(seed)
    ours = partial(fit_with_errors, data, True)
    y, groups = (data.y + 1).astype(np.int32), (data.groups + 1).astype(np.int32)
    theirs = partial(edi_kernels.fast_ordinal_clmm, np.asfortranarray(data.X), y, groups, len(LEVELS), 0)

    (fit, params, se), peer = ours(), theirs()
    first, *log_gaps = peer["alpha"]
    estimates = np.r_[np.cumsum([first, *np.exp(log_gaps)]), peer["b"]]
    np.testing.assert_allclose(estimates / se, params / se, rtol=0, atol=STANDARD_ERROR_FRACTION)
    np.testing.assert_allclose(np.sqrt(peer["ssq_b_T"]), se[len(LEVELS) - 1], rtol=STANDARD_ERROR_FRACTION)
    np.testing.assert_allclose(np.exp(peer["log_sigma"]), fit.tau, rtol=0.01)
    np.testing.assert_allclose(-peer["neg_loglik"], fit.loglik, rtol=0, atol=LOGLIK_TOLERANCE)
    return speedup(*best_times(ours, theirs), PEER, 10)


def plain_fit(seed):
    data = workloads.ratings(seed)
    ours = partial(fit_with_errors, data, False)
    theirs = partial(edi_kernels.fast_ordinal_regression, np.asfortranarray(data.X), data.y + 1.0)

    (fit, params, se), peer = ours(), theirs()
    np.testing.assert_allclose(peer["params"] / se, params / se, rtol=0, atol=STANDARD_ERROR_FRACTION)
    np.testing.assert_allclose(np.sqrt(np.diag(peer["vcov"])), se, rtol=STANDARD_ERROR_FRACTION)
    np.testing.assert_allclose(-peer["neg_loglik"], fit.loglik, rtol=0, atol=LOGLIK_TOLERANCE)
    return speedup(*best_times(ours, theirs), PEER, 3)


def replicate(seed, grouped):
    data = workloads.ratings(seed)
    one_fit = partial(fit_with_errors, data, grouped)
    fit = one_fit()[0]
    bootstrap = partial(fit.bootstrap_test, "x0", n_resamples=N_RESAMPLES, double=False, rng=seed)

    samples = fit.simulate(N_CHECKED_REPLICATES, rng=seed, null="x0")
    expected = [fit_with_errors(data._replace(y=y), grouped)[0].lr_test("x0").statistic for y in samples]
    np.testing.assert_allclose(bootstrap().null_distribution[:N_CHECKED_REPLICATES], expected, rtol=0, atol=1e-4)

    bootstrap_time, fit_time = best_times(bootstrap, one_fit)
    return cost(bootstrap_time / N_RESAMPLES, fit_time, "one fit", 2)


def other_model(seed, grouped, family, link):
    data = workloads.ratings(seed)
    ours = partial(fit_with_errors, data, grouped, family=family, link=link)
    assert ours()[0].converged, "the fit did not converge"
    times = best_times(ours, partial(fit_with_errors, data, grouped), seconds=1.0)
    return cost(*times, "our cumulative logit fit", 3 if grouped else None)


def nominal_slopes(seed, grouped, column):
    data = workloads.ratings(seed)
    ours = partial(fit_with_errors, data, grouped, nominal=[column])
    assert ours()[0].loglik >= fit_with_errors(data, grouped)[0].loglik, "freeing slopes lowered the likelihood"
    return cost(*best_times(ours, partial(fit_with_errors, data, grouped)), "our fit with common slopes", 3)


def cases(seed):
    yield "cumulative mixed fit, ratings", partial(mixed_fit, seed)
    yield "cumulative fit without groups, ratings", partial(plain_fit, seed)
    for grouped, kind in (True, "with groups"), (False, "without groups"):
        yield f"ordinal bootstrap replicate {kind}, ratings", partial(replicate, seed, grouped)
        for family, link in OTHER_MODELS:
            yield f"{family} {link} fit {kind}, ratings", partial(other_model, seed, grouped, family, link)
        for column, what in ("x0", "treatment"), ("x1", "a continuous covariate"):
            yield f"nominal slopes for {what} {kind}, ratings", partial(nominal_slopes, seed, grouped, column)
