"""The ordinal Firth kernel takes rows a register and a panel at a time, which changes no result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hard_searches
import ordinal_oracles as oracles
import rarefit as rf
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


@pytest.mark.parametrize(("family", "link"), oracles.MODELS)
@pytest.mark.parametrize("levels", [(0, 1, 2), (0, 1, 3)])
def test_information_that_is_singular_to_rounding(family, link, levels):
    """One arm's rows lie so far out that they alone inform its slope, with weights under 1e-20."""
    y, X = np.resize(levels, 12), np.c_[np.arange(12) % 2, np.linspace(-1, 1, 12)]
    data = oracles.Ratings(y, X, levels[-1] + 1, family, link, weights=np.arange(1, 13))
    model = data.fit(penalty="firth")._estimate.model
    merged = family == "cumulative" and 2 not in levels
    plain = data.without_levels([2]) if merged else data
    theta = np.linalg.lstsq(
        model.layout.basis, [*[-0.5, 0.6, 0.6 if merged else 0.9][: levels[-1]], 11 if link == "probit" else 55, 0.4]
    )[0]

    def objective(at):
        params = np.delete(model.layout.basis @ at, [2] * merged)
        return oracles.firth_objective(plain, params)

    value, gradient, information = model.kernels().objective.derivatives(theta)
    assert value + model.constant == pytest.approx(objective(theta), abs=1e-8)
    moves = 1e-3 * np.eye(len(theta))
    assert_allclose(gradient, [(objective(theta + a) - objective(theta - a)) / 2e-3 for a in moves], 1e-4, 1e-4)
    curvature = [
        [sum(s * t * objective(theta + s * a + t * b) for s in (1, -1) for t in (1, -1)) / 4e-6 for a in moves]
        for b in moves
    ]
    assert_allclose(-information, curvature, rtol=2e-3, atol=2e-3)


def test_a_null_fit_among_heavy_rows_does_not_depend_on_their_order():
    """The information there has a condition number of 1e81."""
    data = hard_searches.heavy_rows(22019)
    backwards = {name: data[name][::-1] for name in ("y", "weights")}
    backwards["X"] = {name: column[::-1] for name, column in reversed(data["X"].items())}
    first, second = (rf.ordinal(**each).lr_test("t").statistic for each in (data, data | backwards))
    assert first == pytest.approx(second, abs=1e-5)


@pytest.mark.parametrize("unit", [1, 7])
def test_a_profile_that_changes_branch_again_and_again(unit):
    data = hard_searches.heavy_rows(21359)
    fit = rf.ordinal(**data | {"X": {"x": unit * data["X"]["x"], "t": data["X"]["t"]}})
    high = fit.confidence_interval(method="profile", names=["x"])[1].item()
    assert fit.lr_test(f"x = {high}").statistic == pytest.approx(3.8415, abs=1e-3)
