"""Missing calls, few cases and a centre without cases need no full fit, and lose no accuracy."""

import numpy as np
import pytest
from scipy import special

import rarefit as rf


def cohort(people, intercept, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((people, 7))
    y = (rng.random(people) < special.expit(intercept + 0.5 * X[:, 0])).astype(int)
    return rng, y, np.c_[X, X[:, 0] ** 2]


def flags(people, *carriers):
    genotypes = np.zeros((people, len(carriers)))
    for j, rows in enumerate(carriers):
        genotypes[rows, j] = 1
    return genotypes


def rare(rng, y):
    cases, controls = (rng.permutation(np.flatnonzero(y == outcome)) for outcome in (1, 0))
    return flags(len(y), controls[:1], cases[:1], controls[1:6], np.r_[cases[1:3], controls[6:40]])


def checked_statuses(y, genotypes, X):
    found = rf.scan(y, genotypes, X)
    for j, doses in enumerate(genotypes.T):
        called = ~np.isnan(doses)
        fit = rf.logistic(y[called], np.c_[doses, X][called], penalty="firth")
        assert found.beta[j] == pytest.approx(fit.params[1], abs=1e-3)
        assert found.se[j] == pytest.approx(fit.se[1], rel=1e-3)
        assert found.firth_statistic[j] == pytest.approx(fit.lr_test("x0").statistic, rel=1e-3, abs=1e-3)
        if not called.all():
            alone = rf.scan(y[called], doses[called], X[called])
            assert found.logpvalue[j] == pytest.approx(alone.logpvalue[0], rel=2e-3, abs=2e-3)
    return set(found.status) - {"cases_only"}


@pytest.mark.parametrize(("intercept", "missing"), [(-3.5, 0.05), (-3.5, 0.1), (-5.3, 0.01)])
def test_missing_calls(intercept, missing):
    rng, y, X = cohort(20_000, intercept)
    genotypes = rare(rng, y)
    genotypes[(rng.random(genotypes.shape) < missing) & (genotypes == 0)] = np.nan
    assert checked_statuses(y, genotypes, X) == {"expansion"}


def test_calls_missing_in_half_the_cases_get_the_full_fit():
    rng, y, X = cohort(5_000, -4)
    genotypes = rare(rng, y)
    genotypes[(rng.random(genotypes.shape) < y[:, None] / 2) & (genotypes == 0)] = np.nan
    assert checked_statuses(y, genotypes, X) == {"full_fit"}


def test_errors_near_the_tolerance_are_caught():
    rng, y, X = cohort(1_500, -3.3)
    genotypes = np.hstack([rare(rng, y) for _ in range(12)])
    genotypes[(rng.random(genotypes.shape) < np.linspace(0, 0.25, 48)) & (genotypes == 0)] = np.nan
    assert checked_statuses(y, genotypes, X) == {"expansion", "full_fit"}


def test_centre_without_cases():
    rng, y, X = cohort(8_000, -2.5)
    centre = np.arange(len(y)) // 1000
    y[centre == 0] = 0
    X = np.c_[X, np.eye(8)[centre, 1:]]
    case, control = 1000 + np.argmax(y[1000:]), 1000 + np.argmin(y[1000:])
    genotypes = np.c_[flags(len(y), [0], [1, 2], [3, control], [4, case, control]), rare(rng, y)]
    gaps = np.where((rng.random(genotypes.shape) < 0.01) & (genotypes == 0), np.nan, genotypes)
    assert checked_statuses(y, np.c_[genotypes, gaps], X) == {"expansion"}
    checked_statuses(y, flags(len(y), *([k, case] for k in range(4))), X)  # Each has two maxima.


def test_standard_error_forgets_the_hat_values_of_people_without_a_call():
    _, y, X = cohort(3_000, -3)
    y[:12] = np.arange(12) < 6
    genotypes = flags(len(y), [2, 7, 8], [3, 9, 100])
    genotypes[[0, 11]] = np.nan
    assert checked_statuses(y, genotypes, np.c_[X[:, :2], np.arange(len(y)) < 12]) == {"expansion"}


@pytest.mark.parametrize("seed", [2, 7, 174, 422])
def test_far_maxima_of_a_few_unequal_doses(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((5_000, 2))
    y = (rng.random(len(X)) < special.expit(3 * X.sum(axis=1) - 3)).astype(int)
    doses = np.zeros(len(y))
    outlying = np.argsort(3 * np.abs(X[:, 0]) + rng.gumbel(size=len(y)))[-3:]
    doses[outlying] = rng.uniform(0.02, 1, 3)
    fit = rf.logistic(y, np.c_[doses, X], penalty="firth")
    found = rf.scan(y, doses, X, min_count=0, confidence_level=0.95)
    limits = np.ravel(fit.confidence_interval(names=["x0"], method="profile"))
    assert [found.beta[0], found.low[0], found.high[0]] == pytest.approx([fit.params[1], *limits], rel=1e-3)
