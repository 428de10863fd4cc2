"""The kernels' random streams and derivatives, against NumPy and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_ndtr, logit, ndtr

import datasets
import rarefit as rf
from derivatives import assert_derivatives_match
from rarefit._kernels.families.binary import Binary
from rarefit._kernels.resampling.samplers import simulate_rows
from rarefit.data.inputs import read_binary
from rarefit.models.design import blank_design
from rarefit.models.families.binomial import Binomial
from rarefit.models.model import Model


@pytest.mark.parametrize("key", [(0, 0), (1, 2), (2**64 - 1, 2**63 + 12345)])
@pytest.mark.parametrize("index", [0, 1, 9998, 2**40])
def test_a_stream_is_numpys_jumped_philox(key, index):
    generator = np.random.Generator(np.random.Philox(key=np.array(key, np.uint64)).jumped(index))
    uniforms, rows, ones = generator.random(101), np.arange(101), np.ones(101)
    design = blank_design(101, np.ones(1))
    for gap in (-1e-12, 1e-12):  # Each row has an event just if its uniform is below its risk.
        design.offset[:101] = logit(uniforms + gap)
        kernel, events = Binary(design), np.empty((1, 101, 1))
        kernel.enable_simulation()
        simulate_rows(kernel, np.zeros(1), key, index, rows, ones, ones, events)
        assert_array_equal(events, gap > 0)


@pytest.fixture(params=["single trials", "counts with an offset", "repeated clusters"])
def model(request):
    rng = np.random.default_rng(3)
    groups, X, trials, offset = np.repeat(np.arange(9), 5), rng.normal(size=(45, 2)), np.ones(45, int), None
    if request.param == "counts with an offset":
        trials, offset = rng.integers(1, 12, 45), rng.normal(size=45)
    elif request.param == "repeated clusters":
        X = np.column_stack([groups % 2, np.arange(45) % 5 < 2])
    events = rng.binomial(trials, rng.uniform(size=9)[groups] ** 2)
    return rf.logistic(events, X, groups=groups, trials=trials, offset=offset)._estimate.model


@pytest.mark.parametrize("scale", [0, 1, 10])
def test_binary_derivatives_match_finite_differences(model, scale):
    assert_derivatives_match(model.kernels().family, scale * np.array([-1.2, 0.5, -0.3]), np.full(3, 1e-3))


# From nearly normal integrands, through skewed ones, to plateaus between cliffs: every quadrature rule.
@pytest.mark.parametrize("tau", [0.1, 0.5, 1.5, 5, 30, 500])
def test_mixed_derivatives_match_finite_differences(model, tau):
    likelihood = model.kernels().objective
    spread = model.random.spread.from_user(tau)
    steps = np.array([1e-3, 1e-3, 1e-3, 1e-3 * max(spread, 0.1)])
    assert_derivatives_match(likelihood, np.array([-1.2, 0.5, -0.3, spread]), steps)


def test_mixed_likelihood_at_tau_zero_is_the_binary_one(model):
    family, _, likelihood = model.kernels()
    theta = np.array([-1.2, 0.5, -0.3])
    value, gradient, _ = likelihood.derivatives(np.append(theta, 0))
    plain_value, plain_gradient, _ = family.derivatives(theta)
    assert value == pytest.approx(plain_value, abs=1e-8)
    assert_allclose(gradient[:-1], plain_gradient, atol=1e-6)


@pytest.mark.parametrize("eta", [-700, -295, -235, 0, 235, 295, 700])
@pytest.mark.parametrize("event", [0, 1])
def test_integral_at_a_huge_tau_is_a_normal_tail(eta, event):
    groups, offset = [0, 0, 1, 1], [eta, -9000, eta, -9000]
    model = Model(Binomial(read_binary([event, 0, event, 0], groups=groups, offset=offset)))
    likelihood = model.kernels().objective
    value = likelihood.derivatives(np.array([0, model.random.spread.from_user(1000)]))[0]
    # The logistic noise adds pi^2 / 3 to the variance, and its shape matters only at order tau^-4.
    assert value / 2 == pytest.approx(log_ndtr((2 * event - 1) * eta / np.sqrt(1e6 + np.pi**2 / 3)), abs=1e-8)


def test_integral_follows_cliffs_that_move_between_evaluations():
    """Each rule starts from the last, which may have had a cliff at only one end."""
    model = Model(Binomial(read_binary([1, 0, 1, 0], [[1, 0], [0, 1]] * 2, groups=[0, 0, 1, 1], intercept=False)))
    likelihood, rng = model.kernels().objective, np.random.default_rng(0)
    spread = model.random.spread.from_user(1000)
    low, high = -9, 9
    for step in range(2000):
        low, high = (rng.uniform(-9, high - 0.2), high) if step % 2 else (low, rng.uniform(low + 0.2, 9))
        theta = np.append(np.linalg.solve(model.layout.basis, [-1000 * low, -1000 * high]), spread)
        ends = np.sort(np.array([low, high]) * -np.sign(low + high)) / np.sqrt(1 + np.pi**2 / 3e6)
        assert likelihood.derivatives(theta)[0] / 2 == pytest.approx(np.log(np.diff(ndtr(ends))[0]), abs=1e-7)


def test_kept_information_is_dropped_with_its_outcome():
    model = Model(Binomial(read_binary([1, 0, 3, 0], None, trials=5, groups=range(4))))
    used, fresh = (model.kernels().objective for _ in range(2))
    theta = np.array([-1.0, 0.5])
    used.derivatives(theta)
    for likelihood in used, fresh:
        likelihood.set_outcome(np.array([5.0, 4, 0, 1]))
    assert_array_equal(used.reported_information(theta), fresh.reported_information(theta))


def test_kept_information_gives_the_standard_errors_of_a_fresh_evaluation():
    for seed in range(60):
        fit = datasets.large_tau(seed).fit()
        model, theta = fit._estimate.model, fit._estimate.theta
        if 0 < fit.tau < np.inf and np.isfinite(fit.params).all():
            lower, basis = np.tril(model.kernels().objective.reported_information(theta)), model.layout.basis
            covariance = np.linalg.inv(lower + np.tril(lower, -1).T)[:-1, :-1]
            assert_allclose(fit.se, np.sqrt(np.diag(basis @ covariance @ basis.T)), rtol=5e-7)
