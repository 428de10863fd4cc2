"""Slopes that differ by threshold: the likelihood, and its maximum where chances would otherwise turn negative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import rarefit as rf
from derivatives import assert_derivatives_match
from ordinal_oracles import MODELS


def ratings(seed):
    """A few dozen rows. One or two nominal columns, 0/1 or continuous, follow a common one."""
    rng = np.random.default_rng([17, seed])
    n, n_levels, q = int(rng.integers(15, 70)), int(rng.integers(3, 6)), 1 + seed % 2
    Z = np.column_stack(
        [rng.integers(0, 2, n) if rng.random() < 0.6 else rng.normal(size=n).round(1) for _ in range(q)]
    )
    x, cuts = rng.normal(size=n), np.cumsum(rng.uniform(0.1, 1.3, n_levels - 1)) - 1
    y = np.searchsorted(cuts, 0.5 * x + Z @ rng.normal(size=q) + rng.logistic(size=n))
    return {"y": y, "X": np.c_[x, Z], "levels": range(n_levels), "nominal": [f"x{j + 1}" for j in range(q)]}


def in_fours(data):
    return data | {"groups": np.arange(len(data["y"])) // 4}


def constrained_maximum(y, X, levels, nominal):
    """Of the cumulative logit model, by a general solver with an inequality for each row and inner level."""
    m, rows, W = len(levels) - 1, np.arange(len(y)), np.c_[np.ones(len(y)), -X[:, 1:]]

    def loss(t):
        F = np.pad(special.expit(W @ t[1:].reshape(-1, m) - t[0] * X[:, :1]), ((0, 0), (1, 1)), constant_values=(0, 1))
        chance, slopes = np.maximum(F[rows, y + 1] - F[rows, y], 1e-12), np.zeros_like(F)
        slopes[rows, y + 1], slopes[rows, y] = 1 / chance, -1 / chance
        slopes = (slopes * F * (1 - F))[:, 1:-1]
        return -np.log(chance).sum(), np.r_[X[:, 0] @ slopes.sum(axis=1), -(W.T @ slopes).ravel()]

    gaps = np.kron(np.unique(W, axis=0), np.diff(np.eye(m), axis=0))
    ordered = optimize.LinearConstraint(np.c_[np.zeros(len(gaps)), gaps], lb=0)
    start, options = np.r_[0, np.linspace(-1, 1, m), np.zeros(len(nominal) * m)], {"ftol": 1e-12, "maxiter": 500}
    return -optimize.minimize(loss, start, jac=True, method="SLSQP", constraints=ordered, options=options).fun


def rich(seed=0, n=240):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=n), rng.integers(0, 2, n), rng.uniform(-1, 1, n)]
    return {"y": np.searchsorted([-1, 0.3, 1.5], X @ [0.5, 0.4, 0.3] + rng.logistic(size=n)), "X": X}


@pytest.mark.parametrize(
    "effects", [{}, {"groups": np.arange(240) % 8}, {"groups": np.arange(240) % 8, "slopes": "x0"}]
)
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_derivatives_match_differences(family, link, effects):
    model = rf.ordinal(**rich(), **effects, nominal=["x1", "x2"], family=family, link=link)._estimate.model
    theta = model.start() + np.random.default_rng(1).uniform(0, 0.05, model.layout.size)
    assert_derivatives_match(model.kernels().objective, theta, np.full(len(theta), 1e-3))


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_a_nominal_arm_alone_is_a_separate_fit_for_each_arm(family, link):
    y, arm = rich()["y"], rich()["X"][:, 1]
    fit = rf.ordinal(y, arm, nominal=["x0"], family=family, link=link)
    control, treated = (rf.ordinal(y[arm == each], family=family, link=link) for each in (0, 1))
    assert fit.loglik == pytest.approx(control.loglik + treated.loglik, abs=1e-8)
    assert_allclose(fit.params, np.r_[control.params, control.params - treated.params], atol=1e-6)
    assert_allclose(fit.se, np.r_[control.se, np.hypot(control.se, treated.se)], rtol=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_a_sparse_fit_is_the_maximum_with_no_negative_chance(seed):
    data = ratings(seed)
    assert rf.ordinal(**data).loglik == pytest.approx(constrained_maximum(**data), abs=1e-5)


def test_an_inner_level_that_one_arm_lacks_has_no_chance_there():
    y, arm = np.repeat([0, 1, 2, 0, 2], [5, 4, 3, 2, 6]), np.repeat([0, 1], [12, 8])
    fit = rf.ordinal(y, arm, nominal=["x0"])
    thresholds = fit.params[:2] - fit.params[2:]
    assert_allclose(thresholds, special.logit([0.25, 0.25]), atol=1e-7)
    variance = 1 / 5 + 1 / 7 + 1 / 2 + 1 / 6  # Of the log odds ratio at the first split.
    assert fit.se[2] == pytest.approx(np.sqrt(variance), rel=1e-5)
    assert not (fit.simulate(200, rng=1)[:, arm == 1] == 1).any()


@pytest.mark.parametrize(
    "data",
    [pytest.param(ratings(seed), id=f"gaps that trade places {seed}") for seed in (67, 69, 83)]
    + [pytest.param(in_fours(ratings(seed)), id=f"a needless bound on tau {seed}") for seed in (15, 40, 150)],
)
def test_replicates_meet_many_closed_gaps(data):
    assert rf.ordinal(**data).bootstrap_test("x0", n_resamples=40, rng=1).n_failed == 0


def test_a_replicate_is_a_fit_of_simulated_data():
    data = in_fours(ratings(6))
    fit = rf.ordinal(**data)
    direct = [rf.ordinal(**data | {"y": y}).lr_test("x0").statistic for y in fit.simulate(20, rng=2, null="x0")]
    assert_allclose(fit.bootstrap_test("x0", n_resamples=20, double=False, rng=2).null_distribution, direct, atol=1e-4)
