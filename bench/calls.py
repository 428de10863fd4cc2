"""The public calls that no other area times, each in fits of the same data or beside SciPy."""

from functools import partial

import numpy as np
from scipy import stats

import rarefit as rf
import workloads
from harness import Comparison, best_times, cost, duration, speedup

N_OUTCOMES = 1000


def fit_to(data):
    fit = (rf.ordinal if data.y.max() > 1 else rf.logistic)(data.y, data.X, groups=data.groups)
    return fit, fit.se


def in_fits(workload, seed, call):
    data = workload(seed)
    fit = fit_to(data)[0]
    return cost(*best_times(lambda: call(fit), partial(fit_to, data), seconds=1.0), "one fit", None)


def refits(workload, seed):
    fit = fit_to(workload(seed))[0]
    outcomes = fit.simulate(N_OUTCOMES, rng=seed, null="x0")
    bootstrap = partial(fit.bootstrap_test, "x0", n_resamples=N_OUTCOMES, double=False, rng=seed)
    np.testing.assert_allclose(fit.refit(outcomes, "x0").statistic, bootstrap().null_distribution, atol=1e-4)
    times = best_times(partial(fit.refit, outcomes, "x0"), bootstrap, seconds=1.0)
    return cost(*np.divide(times, N_OUTCOMES), "a bootstrap replicate", None)


def alone(call):
    return Comparison(duration(best_times(call, seconds=1.0)[0]), "no peer", np.nan)


def random_tables(table, seed):
    ours = partial(rf.fisher_exact, table, n_resamples=9999, rng=seed)
    theirs = partial(stats.fisher_exact, table, method=stats.MonteCarloMethod(n_resamples=9999, rng=seed))
    np.testing.assert_allclose(ours().pvalue, theirs().pvalue, atol=0.03)
    return speedup(*best_times(ours, theirs, seconds=1.0), "SciPy", 2)


def cases(seed):
    tiny, multicentre, ratings = workloads.tiny_trial, workloads.multicentre, workloads.ratings
    calls = {
        "default test": (lambda fit: fit.test("x0", rng=seed), [tiny, multicentre]),
        "calibration, 2,000 data sets": (lambda fit: fit.calibration("x0", rng=seed), [tiny]),
        "bootstrap interval": (lambda fit: fit.confidence_interval(method="bootstrap", names="x0", rng=seed), [tiny]),
        "profile intervals": (lambda fit: fit.confidence_interval(method="profile"), [multicentre]),
        "profile curve": (lambda fit: fit.profile("x0"), [multicentre]),
        "simulate 1,000": (lambda fit: fit.simulate(1000, rng=seed), [multicentre]),
        "level counts": (lambda fit: fit.level_counts(), [ratings]),
        "common-slope test, 99 replicates": (lambda fit: fit.common_slope_test(n_resamples=99, rng=seed), [ratings]),
        "three families": (lambda fit: fit.compare_families("x0", method="profile"), [ratings]),
    }
    for name, (call, inputs) in calls.items():
        for workload in inputs:
            yield f"{name}, {workload.__name__}", partial(in_fits, workload, seed, call)
    for workload in tiny, multicentre:
        yield f"refit and test of one of many outcomes, {workload.__name__}", partial(refits, workload, seed)

    rng = np.random.default_rng(seed)
    table, strata = rng.poisson(5, (4, 5)), rng.poisson([[2, 40], [3, 40]], (100, 2, 2))
    yield "exact test, 4 x 5 table of about 100", partial(alone, partial(rf.fisher_exact, table))
    yield "9,999 random tables, the same", partial(random_tables, table, seed)
    yield (
        "exact test and interval, 100 strata",
        partial(alone, lambda: rf.stratified_exact(strata).confidence_interval()),
    )
