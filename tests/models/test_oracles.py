"""The slow oracles are right, judged by arbitrary-precision integration and closed forms."""

import mpmath
import numpy as np
import pytest

import datasets
import oracles


@pytest.mark.parametrize("tau", [1e-3, 1.0, 30.0, 3000.0])
@pytest.mark.parametrize(("events", "trials"), [(0, 30), (2, 4), (0, 10**6), (700, 10**6)])
def test_dense_integration_matches_arbitrary_precision(events, trials, tau):
    def integrand(b):
        likelihood = mpmath.exp(events * (b - 7) - trials * mpmath.log1p(mpmath.exp(b - 7)))
        return mpmath.binomial(trials, events) * likelihood * mpmath.npdf(b, 0, tau)

    breaks = np.unique(np.r_[tau * np.arange(-12, 13, 2), -40, -20, np.arange(-10, 11), -0.5, -0.25, 20, 40])
    with mpmath.workdps(25):
        scale = max(integrand(mpmath.mpf(b)) for b in breaks)
        want = float(mpmath.log(scale * mpmath.quad(lambda b: integrand(b) / scale, breaks, method="gauss-legendre")))
    data = datasets.Data(np.array([events]), np.empty((1, 0)), np.zeros(1), np.array([trials]))
    assert oracles.loglik(data, [-7.0], tau) == pytest.approx(want, abs=1e-9, rel=0)


def test_infinite_tau_limit_is_approached_from_finite_tau():
    data = datasets.ordered_within_clusters([0, 0, 1, 2, 3, 4, 4])
    limit = oracles.infinite_tau_limit(data)
    assert oracles.maximum_at(data, 1e5).loglik == pytest.approx(limit.loglik, abs=1e-3)
    assert oracles.infinite_tau_limit(data, oracles.pin(data, 1)).loglik == -np.inf
