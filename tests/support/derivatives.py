"""Check a kernel's derivatives against finite differences."""

import numpy as np
from numpy.testing import assert_allclose


def differences(likelihood, theta, steps):
    """The gradient from values and the information from gradients, by the five-point central rule."""

    def value_and_gradient(point):
        return np.hstack(likelihood.derivatives(point, 1e-12)[:2])

    weights = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}
    slopes = np.array(
        [sum(w * value_and_gradient(theta + k * move) for k, w in weights.items()) for move in np.diag(steps)]
    )
    slopes /= steps[:, None]
    return slopes[:, 0], -slopes[:, 1:]


def assert_derivatives_match(likelihood, theta, steps):
    _, gradient, information = likelihood.derivatives(theta, 1e-12)
    expected_gradient, expected_information = differences(likelihood, theta, steps)
    assert_allclose(gradient, expected_gradient, rtol=1e-6, atol=1e-8)
    assert_allclose(information, expected_information, rtol=1e-5, atol=1e-8)
