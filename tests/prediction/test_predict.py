"""Predictions and random effects against brute-force integrals and plain NumPy fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_expit, logit, logsumexp

import rarefit as rf
from rarefit.models.random.normal import normal_mean

Z = 1.959963984540054
GRID = np.linspace(-10, 10, 20001)


def clustered(seed=0, tau=1.5, n_clusters=30, size=8):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(n_clusters), size))
    X = np.column_stack([rng.normal(size=len(groups)), groups % 2])
    return rng.binomial(1, expit(X @ [0.7, 0.5] - 1.5 + tau * rng.normal(size=n_clusters)[groups])), X, groups


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def newton(y, A, w, offset):
    beta = np.zeros(A.shape[1])
    for _ in range(40):
        p = expit(A @ beta + offset)
        information = A.T * (w * p * (1 - p)) @ A
        beta += np.linalg.solve(information, A.T @ (w * (y - p)))
    return beta, np.linalg.inv(information)


def log_joint(y, eta, tau):
    return log_expit((2 * y[:, None] - 1) * (eta[:, None] + tau * GRID)).sum(axis=0) - GRID**2 / 2


def posterior(y, eta, tau):
    values = log_joint(y, eta, tau)
    return np.exp(values - logsumexp(values))


def jacobian(f, at, h=1e-4):
    return np.array([(f(at + step) - f(at - step)) / (2 * h) for step in h * np.eye(len(at))]).T


def assert_wald(prediction, eta, A, covariance):
    half = Z * np.sqrt(np.einsum("ij,jk,ik->i", A, covariance, A))
    assert_allclose(
        [prediction.probability, prediction.low, prediction.high], expit([eta, eta - half, eta + half]), 1e-5
    )


def test_plain_predictions_offsets_and_prevalence():
    y, X, groups = clustered()
    fit, A = rf.logistic(y, X, offset=groups / 30), with_ones(X)
    beta, covariance = newton(y, A, 1, groups / 30)
    assert_wald(fit.predict(), A @ beta + groups / 30, A, covariance)
    assert_wald(fit.predict(X, offset=1, prevalence=0.01), A @ beta + 1 + logit(0.01) - logit(y.mean()), A, covariance)
    with pytest.raises(ValueError, match="offset"):
        fit.predict(X)


def test_new_data_in_every_form():
    y, X, groups = clustered()
    frame = pd.DataFrame({"y": y, "b": X[:, 1], "a": X[:, 0], "g": [f"s{g}" for g in groups]}, index=groups + 100)
    fit = rf.logistic(y, frame[["a", "b"]], groups=frame.g)
    expected = np.asarray(fit.predict())
    for new in (X, X.tolist(), frame, frame.to_dict("list")):
        assert_allclose(fit.predict(new), expected)
    for one in (X[0], frame.iloc[0], {"b": X[0, 1], "a": X[0, 0]}):
        assert_allclose(fit.predict(one), expected[:1])
    formula = rf.formula.logistic("y ~ a + C(b) + (1 | g)", frame)
    prediction = pickle.loads(pickle.dumps(formula.predict(frame[:5], kind="cluster")))
    assert_allclose(prediction.high, fit.predict(X[:5], groups=frame.g[:5], kind="cluster").high, 1e-5)
    assert prediction.to_frame().index.equals(frame.index[:5])
    assert "own cluster" in repr(prediction)
    assert "s12" in repr(fit.random_effects())
    assert fit.random_effects().to_frame().index[0] == "s0"
    with pytest.raises(ValueError, match="levels"):
        formula.predict({"a": 0, "b": 7})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"new": [0, 0], "groups": 99, "kind": "cluster"}, 'kind="population"'),
        ({"new": [0, 0], "kind": "cluster"}, "groups="),
        ({"new": [0, 0], "groups": [1, 2], "kind": "cluster"}, "2 values for 1 row"),
        ({"new": [0, 0], "groups": 1}, "only with"),
        ({"new": [0, 0, 0]}, "2 predictors"),
        ({"new": [0, np.nan]}, "missing"),
        ({"new": {"x0": 1}}, "'x1'"),
        ({"kind": "marginal"}, "kind must"),
        ({"correction": "flic"}, "firth"),
        ({"prevalence": 5}, "between 0 and 1"),
        ({"confidence_level": 95}, "between 0 and 1"),
        ({"offset": 1}, "without one"),
    ],
)
def test_bad_arguments(options, message):
    y, X, groups = clustered()
    with pytest.raises(ValueError, match=message):
        rf.logistic(y, X, groups=groups).predict(**options)


@pytest.mark.parametrize("tau", [0, 0.01, 1, 1.99, 2, 6, 40])
def test_population_average_is_accurate_in_both_tails(tau):
    z, eta = np.linspace(-20, 20, 16001), np.array([-60.0, -20, -3, -0.2, 0, 1, 35])

    def oracle(eta, tau):
        shifted = eta[:, None] + tau * z
        return logsumexp(log_expit(shifted) - z * z / 2, axis=1) - logsumexp(log_expit(-shifted) - z * z / 2, axis=1)

    family = rf.logistic([0, 1])._estimate.model.family

    def with_slopes(cuts):
        probabilities, slopes = family.probability_slopes(cuts)
        return np.concatenate([probabilities[:, None], slopes], axis=1)

    logs = normal_mean(family, with_slopes, -eta[None], np.full(len(eta), tau**2), slopes=True)
    logs = np.concatenate([np.log(logs[:, :1]), logs[:, 1:] / logs[:, :1]], axis=1)
    value, by_cut, by_tau = (logs[1] - logs[0]) * [[1], [1], [2 * tau]]
    assert_allclose(value, oracle(eta, tau), atol=1e-9)
    slopes = jacobian(lambda at: oracle(eta + at[0], at[1]), np.array([0, tau]))
    assert_allclose([-by_cut, by_tau], slopes.T, atol=1e-6)
    many = np.append(eta, np.linspace(-60.0037, 35, 25000))
    others, events = normal_mean(family, family.probabilities, -many[None], np.full(len(many), tau**2))[:, :7]
    assert_allclose(np.log(events / others), value, atol=1e-9)


@pytest.mark.parametrize(("tau", "columns"), [(0.8, [0, 1]), (2, [1]), (7, [0, 1])])
def test_cluster_posteriors(tau, columns):
    y, X, groups = clustered(1, tau)
    fit = rf.logistic(y, X[:, columns], groups=groups)
    eta, effects = with_ones(X[:, columns]) @ fit.params, fit.random_effects()
    prediction, b = fit.predict(kind="cluster"), fit.tau * GRID
    for label in effects.labels:
        own = groups == label
        w = posterior(y[own], eta[own], fit.tau)
        sd = np.sqrt(w @ (b - w @ b) ** 2)
        assert_allclose([effects.mean[label], effects.sd[label]], [w @ b, sd], atol=1e-7)
        quantiles = np.interp([0.025, 0.975], w.cumsum() - w / 2, b)
        assert_allclose([effects.low[label], effects.high[label]], quantiles, atol=0.01 * sd)
        assert_allclose(prediction.probability[own], expit(eta[own, None] + b) @ w, 1e-6)
    assert prediction.probability.sum() == pytest.approx(y.sum(), abs=1e-3)


def test_mixed_intervals_carry_the_error_of_every_estimate():
    y, X, groups = clustered(n_clusters=14)
    fit, A, own = rf.logistic(y, X, groups=groups), with_ones(X), groups == 3
    at, prior = np.append(fit.params, fit.tau), np.exp(-(GRID**2) / 2) / np.exp(-(GRID**2) / 2).sum()

    def loglik(t):
        return sum(logsumexp(log_joint(y[groups == g], A[groups == g] @ t[:-1], t[-1])) for g in range(14))

    def averaged(t):
        return logit(expit((A[own] @ t[:-1])[:, None] + t[-1] * GRID) @ prior)

    def centre(t):
        return A[own] @ t[:-1] + posterior(y[own], A[own] @ t[:-1], t[-1]) @ GRID * t[-1]

    covariance = np.linalg.inv(-jacobian(lambda t: jacobian(loglik, t, 3e-4), at, 3e-4))
    assert_wald(fit.predict(X[own], kind="population"), averaged(at), jacobian(averaged, at), covariance)
    J, effects = jacobian(centre, at), fit.random_effects()
    reach = np.sqrt((effects.high[3] - effects.mean[3]) ** 2 + Z**2 * np.diag(J @ covariance @ J.T))
    assert_allclose(fit.predict(kind="cluster").high[own], expit(centre(at) + reach), 1e-5)


def test_a_cluster_without_trials_keeps_the_prior():
    y, X, groups = clustered()
    fit = rf.logistic(y, X, groups=groups, weights=(groups != 4).astype(int))
    effects = fit.random_effects()
    assert_allclose([effects.mean[4], effects.sd[4], effects.high[4]], [0, fit.tau, Z * fit.tau], atol=1e-4)
    assert_allclose(fit.predict(X, groups=4, kind="cluster"), fit.predict(kind="population"))


@pytest.mark.parametrize("origin", [0, 1e9])
def test_quasi_separation(origin):
    prediction = rf.logistic([3, 0], np.array([0, 1]) + origin, trials=[10, 12]).predict()
    assert prediction.probability[0] == pytest.approx(0.3)
    assert prediction.probability[1] == prediction.low[1] == 0
    assert prediction.high[1] == pytest.approx(1 - np.exp(-(Z**2) / 2 / 12), rel=1e-5)


def test_complete_separation_leaves_the_gap_undetermined():
    prediction = rf.logistic([0, 0, 0, 1, 1, 1], [1, 2, 3, 5, 6, 7]).predict([-9, 3, 3.1, 4.9, 5, 5.5])
    assert_array_equal(prediction, [0, 0, np.nan, np.nan, 1, 1])
    assert (prediction.low[2], prediction.high[2]) == (0, 1)


def test_too_many_profiles_cost_only_the_intervals():
    x = np.linspace(-1, 1, 4000)
    prediction = rf.logistic(x > 0, x).predict()
    assert_array_equal(prediction, x > 0)
    assert "fewer rows" in repr(prediction)
    with pytest.raises(ValueError, match="firth"):
        prediction.to_frame()


@pytest.mark.parametrize("kind", ["typical", "cluster", "population"])
def test_separation_with_groups(kind):
    y, X, groups = clustered()
    kept = X[:, 1] == 0
    prediction = rf.logistic(y * kept, X, groups=groups).predict(kind=kind)
    rest = rf.logistic(y[kept], X[kept, 0], groups=groups[kept]).predict(kind=kind)
    assert_allclose(prediction.to_frame()[kept].iloc[:, :3], rest.to_frame().iloc[:, :3], 1e-4)
    assert not prediction.probability[~kept].any()
    assert not prediction.low[~kept].any()
    assert ((prediction.high > 0) & (prediction.high < 1)).all()


def test_tau_of_zero():
    fit = rf.logistic([1, 0, 0] * 6, groups=np.repeat(range(6), 3))
    assert fit.tau == 0
    assert not fit.random_effects().to_frame().to_numpy().any()
    for kind in ("cluster", "population"):
        assert_array_equal(fit.predict(kind=kind).to_frame().iloc[:, :3], fit.predict(kind="typical").to_frame())


def test_infinite_tau():
    y = np.repeat([1, 1, 0, 0, 0, 0, 0, 0], 4)
    fit = rf.logistic(y, groups=np.repeat(range(8), 4))
    assert fit.tau == np.inf
    assert_array_equal(fit.predict(kind="typical"), 0)
    assert_array_equal(fit.predict(kind="cluster"), y)
    population = fit.predict(kind="population")
    assert_allclose(population, 0.25, 1e-4)
    assert ((population.low <= 0.25) & (population.high >= 0.25)).all()
    effects = fit.random_effects()
    assert_array_equal(effects.mean, [np.inf] * 2 + [-np.inf] * 6)
    assert (effects.low[2], effects.high[2]) == (-np.inf, np.inf)


@pytest.mark.parametrize("seed", range(4))
def test_flic_and_flac(seed):
    y, X, groups = clustered(seed, n_clusters=8)
    y, A, w, offset = y * (X[:, 1] == 0), with_ones(X), 1 + groups % 3, groups / 10
    fit = rf.logistic(y, X, weights=w, offset=offset, penalty="firth")
    eta = A @ fit.params + offset
    shift, variance = newton(y, A[:, :1], w, eta)
    flic = fit.predict(correction="flic")
    W = w * expit(eta + shift) * expit(-eta - shift)
    covariance = fit.cov.copy()
    covariance[0] = covariance[:, 0] = 0
    covariance[0, 0] = variance[0, 0]
    assert_wald(flic, eta + shift, with_ones(X - W @ X / W.sum()), covariance)

    W = w * expit(eta) * expit(-eta)
    hat = W * np.diag(A @ np.linalg.solve(A.T * W @ A, A.T))
    stacked = np.column_stack([np.tile(A, (3, 1)), np.repeat([0, 1, 1], len(y))])
    beta, covariance = newton(np.r_[y, y, 1 - y], stacked, np.r_[w, hat / 2, hat / 2], np.tile(offset, 3))
    flac = fit.predict(correction="flac")
    assert_wald(flac, A @ beta[:-1] + offset, A, covariance[:-1, :-1])
    assert_allclose([w @ flic.probability, w @ flac.probability], w @ y, 1e-6)
