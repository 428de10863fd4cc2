"""Profile intervals end where the likelihood-ratio test starts to reject; Wald intervals follow the parabola."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import datasets
import oracles
from checks import lr_pvalues

CUTOFF = stats.chi2.ppf(0.95, 1)
CASES = {
    "birthwt": datasets.birthwt,
    "sparse_trial": datasets.sparse_trial,
    "homogeneous_trial": datasets.homogeneous_trial,
    "large_tau": partial(datasets.large_tau, 1),
}


def deviance_at_slope(data, value):
    return oracles.lr_statistic(data, oracles.pin(data, 1, value))


def deviance_at_tau(data, tau):
    return 2 * (oracles.maximum(data).loglik - oracles.maximum_at(data, tau).loglik)


def limits(fit, name, *args, **options):
    (low,), (high,) = fit.confidence_interval(*args, names=[name], **{"method": "profile"} | options)
    return low, high


@pytest.mark.parametrize(("case", "level"), [*((case, 0.95) for case in CASES), ("sparse_trial", 0.8)])
def test_profile_limits_sit_at_the_chi_square_cutoff(case, level):
    data = CASES[case]()
    fit = data.fit()
    low, high = limits(fit, "x0", level)
    assert low < fit.params[1] < high
    assert_allclose([deviance_at_slope(data, limit) for limit in (low, high)], stats.chi2.ppf(level, 1), atol=1e-4)


def test_default_interval_covers_every_coefficient_in_order():
    fit = datasets.cbpp().fit()
    assert_allclose(np.transpose(fit.confidence_interval(method="profile")), [limits(fit, name) for name in fit.names])


def test_profile_limits_follow_the_units():
    data = datasets.cbpp()
    rescaled, scales = datasets.in_bad_units(data)
    got = np.array(rescaled.fit().confidence_interval(method="profile"))[:, 1:] * scales
    assert_allclose(np.sort(got, axis=0), np.array(data.fit().confidence_interval(method="profile"))[:, 1:], atol=1e-5)


def test_profile_limits_of_tau_sit_at_the_cutoff():
    data = datasets.cbpp()
    low, high = limits(data.fit(), "tau")
    assert 0 < low < data.fit().tau < high
    assert_allclose([deviance_at_tau(data, limit) for limit in (low, high)], CUTOFF, atol=1e-4)


def test_interval_of_tau_starts_at_zero_on_the_boundary():
    data = datasets.homogeneous_trial()
    low, high = limits(data.fit(), "tau")
    assert low == 0
    assert deviance_at_tau(data, high) == pytest.approx(CUTOFF, abs=1e-4)


def test_interval_of_infinite_tau_has_a_finite_lower_limit():
    data = datasets.all_or_none_trial()
    low, high = limits(data.fit(), "tau")
    assert high == np.inf
    assert deviance_at_tau(data, low) == pytest.approx(CUTOFF, abs=1e-4)


@pytest.mark.parametrize("grouped", [True, False])
def test_interval_of_a_diverging_coefficient_is_one_sided(grouped):
    data = datasets.event_free_arm() if grouped else datasets.event_free_arm().replace(groups=None)
    low, high = limits(data.fit(), "x0")
    assert low == -np.inf
    assert deviance_at_slope(data, high) == pytest.approx(CUTOFF, abs=1e-4)


def test_wald_interval_is_the_estimate_plus_or_minus_z_standard_errors():
    fit = datasets.cbpp().fit()
    margin = stats.norm.ppf(0.95) * fit.se
    assert_allclose(fit.confidence_interval(0.9, method="wald"), [fit.params - margin, fit.params + margin])
    low, high = limits(fit, "tau", method="wald")
    assert 0 <= low < fit.tau < high < np.inf


def test_profile_holds_the_restricted_maxima_and_the_wald_parabola():
    data = datasets.sparse_trial()
    fit = data.fit()
    profile = fit.profile("x0")
    assert profile.values.min() < fit.params[1] < profile.values.max()
    assert_allclose(profile.parabola, fit.loglik - ((profile.values - fit.params[1]) / fit.se[1]) ** 2 / 2)
    for i in (0, len(profile.values) // 3, -1):
        want = oracles.maximum(data, oracles.pin(data, 1, profile.values[i]))
        assert profile.loglik[i] == pytest.approx(want.loglik, abs=1e-6)


def test_summary_labels_what_it_reports():
    text = str(datasets.sparse_trial().fit(names=["treated"]).summary()).lower()
    for label in ("treated", "odds ratio", "profile", "tau", "event"):
        assert label in text


def test_frame_holds_estimates_profile_limits_and_lr_pvalues():
    fit = datasets.cbpp().fit()
    columns = fit.to_frame().select_dtypes("number").to_numpy()[: len(fit.names)].T
    for want in (fit.params, fit.se, *fit.confidence_interval(method="profile"), lr_pvalues(fit)):
        assert any(np.allclose(column, want, atol=0) for column in columns)
