"""Slow reference answers for the Firth and soft penalties, and small data sets on which they are hard."""

import numpy as np
from scipy import special

HARD_KINDS = ("separated", "high leverage", "single carrier", "badly scaled")


def hard_set(seed):
    """Return ``(y, X)`` of kind ``HARD_KINDS[seed % 4]``: 8 to 100 rows, 1 to 6 predictors, full rank, no intercept."""
    rng, kind = np.random.default_rng(seed), HARD_KINDS[seed % 4]
    while True:
        n = round(np.exp(rng.uniform(np.log(8), np.log(100))))
        k = rng.integers(1, min(6, n - 3) + 1)
        X = np.where(rng.random(k) < 0.3, rng.random((n, k)) < rng.uniform(0.1, 0.5, k), rng.normal(size=(n, k)))
        if kind == "high leverage":
            X[:, 0] = rng.standard_t(1.5, n)
            X[rng.choice(n, rng.integers(1, 4), replace=False), rng.integers(k)] += rng.uniform(4, 30)
        elif kind == "single carrier":
            X[:, 0] = np.arange(n) == rng.integers(n)
        elif kind == "badly scaled":
            X[:, 0] = rng.lognormal(0, 1.2, n)
        eta = rng.uniform(-2.5, 0.5) + X @ rng.normal(0, rng.choice([0.7, 1.5, 3.0]), k)
        if kind == "separated":
            y = eta > np.quantile(eta, rng.uniform(0.5, 0.92))
        else:
            y = rng.random(n) < special.expit(eta)
        if 0 < y.sum() < n and np.linalg.matrix_rank(X - X.mean(axis=0)) == k:
            break
    if kind == "badly scaled":
        X = (X + rng.choice([0, 5, 1000], k)) * 10 ** rng.uniform(-5, 5, k)
    return y.astype(int), X
