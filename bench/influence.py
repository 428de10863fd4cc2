"""Leave-one-out refits beside a loop of fresh fits, and the cost of the remedies for a zero cell."""

from functools import partial

import numpy as np

import rarefit as rf
import workloads
from harness import best_times, cost, speedup

N_REGISTRY_CLUSTERS = 5
LEVELS = [0, 1, 2, 3, 4]


def leave_one_out(workload, seed, fit_to=rf.logistic, n_clusters=None):
    data = workload(seed)
    labels = np.unique(data.groups)[:n_clusters].tolist()
    ours = partial(fit_to(data.y, data.X, groups=data.groups).influence, "x0", clusters=labels)

    def afresh(label):
        rest = data.groups != label
        fit = fit_to(data.y[rest], data.X[rest], groups=data.groups[rest])
        return [*fit.params, fit.tau, fit.lr_test("x0").pvalue]

    def loop():
        return [afresh(label) for label in labels]

    result = ours()
    np.testing.assert_allclose(np.c_[result.params, result.tau, result.pvalues], loop(), rtol=1e-4, atol=1e-5)
    return speedup(*best_times(ours, loop, seconds=1.0), "a loop of our fresh fits and tests")


def tenfold(seed):
    def influence(n_clusters):
        rng, groups = np.random.default_rng(seed), np.arange(n_clusters).repeat(5)
        X = rng.normal(size=(len(groups), 3))
        y = 0.3 * X[:, 0] + rng.normal(size=n_clusters)[groups] + rng.logistic(size=len(groups)) > 1.5
        return partial(rf.logistic(y, X, groups=groups).influence, "x0")

    return cost(*best_times(influence(10_000), influence(1000), seconds=1.0), "a tenth the size", 12)


def remedies(seed):
    data = workloads.multicentre(seed)
    y = data.y * (data.X[:, 4] == 0)  # No events at the last stage.
    fit = rf.logistic(y, data.X, groups=data.groups)
    ours = partial(
        fit.remedies, ["x3", "x4"], collapse=["x3", "x4"], scores=["reference", "x3", "x4"], method="profile"
    )
    assert not ours().not_applicable, "a remedy was not fitted"
    times = best_times(ours, lambda: rf.logistic(y, data.X, groups=data.groups).summary(method="profile"), seconds=1.0)
    return cost(*times, "one fit and its summary", None)


def cases(seed):
    for workload in workloads.BOOTSTRAP_WORKLOADS:
        yield f"influence, {workload.__name__}", partial(leave_one_out, workload, seed)
    soft, ordinal = partial(rf.logistic, penalty="soft"), partial(rf.ordinal, levels=LEVELS)
    yield "influence with the soft penalty, multicentre", partial(leave_one_out, workloads.multicentre, seed, soft)
    yield "ordinal influence, ratings", partial(leave_one_out, workloads.ratings, seed, ordinal)
    yield (
        f"influence of {N_REGISTRY_CLUSTERS} clusters, registry",
        partial(leave_one_out, workloads.registry, seed, n_clusters=N_REGISTRY_CLUSTERS),
    )
    yield "influence of ten times the clusters", partial(tenfold, seed)
    yield "four remedies, multicentre", partial(remedies, seed)
