"""The ordinal Firth kernel takes rows a register and a panel at a time, which changes no result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ordinal_oracles as oracles
from derivatives import differences


@pytest.mark.parametrize(("family", "link"), oracles.MODELS)
@pytest.mark.parametrize(("n_rows", "n_levels", "n_columns"), [(13, 3, 1), (43, 4, 10), (1203, 9, 2)])
@pytest.mark.parametrize("scale", [1, 4])
def test_value_and_derivatives(family, link, n_rows, n_levels, n_columns, scale):
    rng = np.random.default_rng(n_rows)
    y, X = rng.permutation(n_rows) % n_levels, rng.normal(size=(n_rows, n_columns))
    data = oracles.Ratings(y, X, n_levels, family, link, weights=rng.integers(1, 4, n_rows), offset=rng.random(n_rows))
    estimate = data.fit(penalty="firth")._estimate
    model, theta = estimate.model, scale * estimate.theta
    likelihood = model.kernels().objective
    value, gradient, information = likelihood.derivatives(theta)
    assert value + model.constant == pytest.approx(oracles.firth_objective(data, model.layout.basis @ theta), rel=1e-11)
    expected_gradient, expected_information = differences(likelihood, theta, np.full(len(theta), 1e-3))
    assert_allclose(gradient, expected_gradient, rtol=1e-6, atol=1e-5)
    assert_allclose(information, expected_information, rtol=1e-5, atol=1e-4)
