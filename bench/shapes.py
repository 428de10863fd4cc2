"""Seeded inputs of awkward shapes, unlike the workloads that have speed goals."""

from typing import NamedTuple

import numpy as np

import rarefit as rf


class Shape(NamedTuple):
    y: np.ndarray
    X: np.ndarray
    groups: np.ndarray
    trials: np.ndarray | None = None
    family: str | None = None

    def fit(self, grouped=True, **options):
        groups = self.groups if grouped else None
        if self.family:
            return rf.ordinal(self.y, self.X, groups=groups, family=self.family, **options)
        return rf.logistic(self.y, self.X, groups=groups, trials=self.trials, **options)


def _draw(seed, clusters, size, *, columns=4, levels=0, intercept=-3.0, tau=0.8):
    """Return a generator, predictors (an arm, measurements, then any factor), clusters and log odds."""
    rng = np.random.default_rng([seed, clusters, size, columns])
    groups = np.arange(clusters).repeat(size)
    X = np.c_[rng.integers(2, size=len(groups)), rng.standard_normal((len(groups), columns - 1))]
    if levels:
        X = np.c_[X, rng.integers(levels, size=len(groups))[:, None] == np.arange(1, levels)]
    eta = intercept + X @ rng.normal(0, min(0.3, 1 / np.sqrt(columns)), X.shape[1])
    return rng, X, groups, eta + tau * rng.standard_normal(clusters)[groups]


def _binary(seed, clusters, size, most_trials=None, **options):
    rng, X, groups, eta = _draw(seed, clusters, size, **options)
    trials = None if most_trials is None else rng.integers(most_trials // 100, most_trials, len(eta))
    return Shape(rng.binomial(1 if trials is None else trials, 1 / (1 + np.exp(-eta))), X, groups, trials)


def _with_text_labels(seed):
    y, X, groups, *_ = _binary(seed, 2_000, 25)
    order = np.random.default_rng(seed).permutation(len(y))
    return Shape(y[order], X[order], np.array([f"site {group}" for group in groups[order]], object))


def _separated(seed):
    data = _binary(seed, 2_000, 50)
    data.X[:, 0] = (data.y == 0) & (np.arange(len(data.y)) % 50 == 0)
    return data


def _eleven_levels(seed, family):
    rng, X, groups, eta = _draw(seed, 200, 25, intercept=0.0)
    return Shape(np.digitize(eta + rng.logistic(size=len(eta)), np.linspace(-3, 4.5, 10)), X, groups, None, family)


SHAPES = {
    "5 clusters of 20,000": lambda seed: _binary(seed, 5, 20_000),
    "100,000 matched pairs": lambda seed: _binary(seed, 100_000, 2, intercept=-2.0, tau=1.2),
    "50 covariates": lambda seed: _binary(seed, 200, 50, columns=50, intercept=-2.5),
    "a factor of 200 levels": lambda seed: _binary(seed, 100, 200, levels=200, intercept=-1.5),
    "shuffled rows, text labels": _with_text_labels,
    "tau 0": lambda seed: _binary(seed, 300, 20, tau=0.0),
    "tau 6": lambda seed: _binary(seed, 300, 20, tau=6.0),
    "40% events": lambda seed: _binary(seed, 300, 20, intercept=-0.45),
    "100,000 rows, separated": _separated,
    "a million trials a row": lambda seed: _binary(seed, 200, 10, most_trials=1_000_000),
    "11 levels, cumulative": lambda seed: _eleven_levels(seed, "cumulative"),
    "11 levels, adjacent": lambda seed: _eleven_levels(seed, "adjacent"),
    "11 levels, continuation": lambda seed: _eleven_levels(seed, "continuation"),
}
