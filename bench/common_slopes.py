"""Rejection rates of `Fit.common_slope_test` at the 5% level: python bench/common_slopes.py [data sets]."""

import sys

import numpy as np

import rarefit as rf

# Family, rows, clusters, thresholds, how the treatment's slope differs at each, and any idle predictors.
DESIGNS = [
    ("cumulative", 60, 0, [0.3, 1.8, 3.0, 3.8], 0),
    ("cumulative", 200, 0, [0.3, 2.5, 4.0, 5.0], 0),
    ("adjacent", 60, 0, [0.8, 1.2, 1.4, 1.4], 0),
    ("continuation", 60, 0, [0.3, 0.8, 1.0, 0.5], 0),
    ("cumulative", 96, 16, [0.3, 2.0, 3.5, 4.5], 0),
    ("cumulative", 60, 0, [-0.5, 1.0, 1.3, 3.0], 0, 5),
    ("cumulative", 200, 0, [-1.0, 0.3, 1.5], [-0.5, 0, 0.5]),
    ("cumulative", 192, 24, [-1.0, 0.3, 1.5], [-0.5, 0, 0.5]),
]


def pvalues(rng, family, n, n_clusters, thresholds, differences, n_idle=0):
    groups = np.arange(n) % (n_clusters or n)
    X = np.c_[groups % 2, rng.normal(size=n)]
    eta = X @ [0.5, 0.5] + (rng.normal(size=n_clusters)[groups] if n_clusters else 0)
    cuts = thresholds - eta[:, None] - X[:, :1] * differences
    if family == "cumulative":
        y = (rng.logistic(size=(n, 1)) > cuts).sum(axis=1)
    elif family == "continuation":
        y = (rng.logistic(size=cuts.shape) > cuts).cumprod(axis=1).sum(axis=1)
    else:
        y = (np.c_[np.zeros(n), -cuts.cumsum(axis=1)] + rng.gumbel(size=(n, len(thresholds) + 1))).argmax(axis=1)
    X = np.c_[X, rng.exponential(size=(n, n_idle))]
    fit = rf.ordinal(y, X, levels=range(len(thresholds) + 1), family=family, groups=groups if n_clusters else None)
    test = fit.common_slope_test(n_resamples=19, rng=rng)  # The size does not depend on this; the power is understated.
    return test.pvalue_chi_square, test.pvalue, test.terms["x0"].pvalue, test.terms["x1"].pvalue


if __name__ == "__main__":
    n_sets = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("Percent rejected: chi-square, bootstrap, and the bootstrap for each term")
    for design in DESIGNS:
        rng = np.random.default_rng(0)
        rates = np.mean([np.array(pvalues(rng, *design)) <= 0.05 for _ in range(n_sets)], axis=0)
        print(design, (100 * rates).round(1), flush=True)
