"""The cost of diagnostics, in fits of the same data."""

from functools import partial

import numpy as np

import rarefit as rf
import workloads
from harness import best_times, cost


def fit_with_errors(model, data):
    fit = model(data.y, data.X, groups=data.groups)
    return fit, fit.se


def of_fit(model, workload, seed, influence, limit):
    data = workload(seed)
    one_fit = partial(fit_with_errors, model, data)
    # A fit remembers its covariance and separation, so every timed call gets a new one.
    both_time, fit_time = best_times(lambda: one_fit()[0].diagnose(influence=influence), one_fit)
    assert one_fit()[0].diagnose(influence=False).numerics.restart_gain < 1e-4, "another start finds a higher maximum"
    return cost(both_time - fit_time, fit_time, "one fit", limit)


def of_data(seed):
    data = workloads.registry(seed)
    check = partial(rf.diagnose, data.y, data.X, groups=data.groups)
    expected = np.linalg.inv(np.corrcoef(data.X.T)).diagonal()
    np.testing.assert_allclose(list(check().vif.values()), expected, rtol=1e-9)
    return cost(*best_times(check, partial(fit_with_errors, rf.logistic, data)), "one fit", None)


def cases(seed):
    yield "diagnose without influence, registry", partial(of_fit, rf.logistic, workloads.registry, seed, False, 10)
    yield "diagnose before a fit, registry", partial(of_data, seed)
    for model, name in (rf.logistic, "tiny_trial"), (rf.logistic, "multicentre"), (rf.ordinal, "ratings"):
        for influence, kind in (False, "without"), (True, "with"):
            measure = partial(of_fit, model, getattr(workloads, name), seed, influence, None)
            yield f"diagnose {kind} influence, {name}", measure
