"""Work that is shared or skipped for speed changes no answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import datasets
import oracles
import rarefit as rf
from rarefit._kernels.solve.search import Search
from rarefit.models import design
from rarefit.models.model import new_solver


def equal_clusters(n_clusters, size, tau, intercept):
    rng = np.random.default_rng(size)
    groups = np.arange(n_clusters).repeat(size)
    X = np.c_[groups % 2, np.arange(len(groups)) % size % 3].astype(float)
    risk = special.expit(intercept + X @ [0.5, -0.3] + tau * rng.normal(size=n_clusters)[groups])
    return datasets.Data(y=rng.binomial(1, risk), X=X, groups=groups)


@pytest.mark.parametrize(
    "shape", [(24, 4, 1.5, -2), (60, 7, 3, -2), (40, 6, 7, 0), (16, 60, 1, -2), (30, 300, 2.5, 0), (12, 900, 0.4, -1)]
)
def test_clusters_that_share_a_rule_match_dense_integration(shape):
    data = equal_clusters(*shape)
    fit = data.fit()
    assert fit.loglik == pytest.approx(oracles.loglik(data, fit.params, fit.tau), abs=1e-8)
    assert_allclose(fit.cov, oracles.covariance(data, fit.params, fit.tau)[:3, :3], rtol=1e-4, atol=1e-8)


def many_levels(n_outcomes):
    """Two factors, a year far from 0, and one level at which everyone has the lowest outcome."""
    rng = np.random.default_rng(0)
    site, kind, year = rng.integers(50, size=900), rng.integers(4, size=900), rng.normal(2020, 3, 900)
    X = np.c_[year, site[:, None] == np.arange(1, 50), kind[:, None] == np.arange(1, 4)]
    y = np.digitize(0.1 * (year - 2020) + rng.logistic(size=900), np.linspace(0, 1, n_outcomes - 1)) * (site != 7)
    return y, X, rng.integers(8, size=900), rng.normal(0, 0.3, 900)


@pytest.mark.parametrize(
    ("n_outcomes", "grouped", "options"),
    [
        (2, False, {}),
        (2, False, {"penalty": "firth"}),
        (2, False, {"penalty": "firth", "intercept": False}),
        (2, True, {}),
        (2, True, {"penalty": "soft"}),
        (3, False, {}),
        (3, False, {"family": "adjacent", "nominal": "x51"}),
        (3, True, {"family": "continuation"}),
    ],
)
def test_sparse_rows_give_the_results_of_dense_ones(n_outcomes, grouped, options, monkeypatch):
    y, X, groups, offset = many_levels(n_outcomes)
    X = X[:, 1:] if "intercept" in options else X

    def results():
        model = rf.logistic if n_outcomes == 2 else rf.ordinal
        fit = model(y, X, groups=groups if grouped else None, offset=offset, **options)
        limits = fit.confidence_interval(method="profile", names=["x0", "x7"])
        found = np.r_[fit.loglik, fit.params, fit.se, fit.lr_test("x7").statistic, np.ravel(limits)]
        return fit._estimate.model.design.sparse is not None, found

    used, sparse = results()
    monkeypatch.setattr(design, "_SPARSE_COLUMNS", 10_000)
    used_again, dense = results()
    assert (used, used_again) == (True, False)
    assert_allclose(sparse, dense, rtol=1e-6, atol=1e-6)


def test_influence_on_a_sparse_design_is_that_of_a_refit():
    y, X, groups, _ = many_levels(2)
    X = np.delete(X, 7, axis=1)
    left = groups != 0
    refit = rf.logistic(y[left], X[left], groups=groups[left])
    assert_allclose(rf.logistic(y, X, groups=groups).influence().params[0], refit.params, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("n_rows", [300, 3_000, 60_000])
@pytest.mark.parametrize("penalty", [None, "firth"])
def test_short_last_steps_leave_tests_and_limits_right_to_a_millionth(n_rows, penalty):
    rng = np.random.default_rng(n_rows)
    X = np.c_[np.arange(n_rows) < 30, rng.normal(size=(n_rows, 2)), rng.exponential(size=n_rows)]
    fit = rf.logistic(rng.binomial(1, special.expit(X @ [1, 0.3, 0, 0.1] - 2)), X, penalty=penalty)
    estimate = fit._estimate

    def deviance(parameter, value):
        solver = new_solver(estimate.model.kernels().objective, parameter.held_at(value))
        return 2 * (estimate.value - Search(solver).run(estimate.theta)[1])

    for parameter, *limits in zip(estimate.model.layout.fixed, *fit.confidence_interval(method="profile"), strict=True):
        assert fit.lr_test(parameter.name).statistic == pytest.approx(deviance(parameter, 0), abs=1e-6, rel=1e-9)
        roots = np.sqrt([deviance(parameter, limit) for limit in limits])
        assert_allclose(roots, special.ndtri(0.975), rtol=0, atol=1e-6)
