"""Common variants and unrounded dosages, which are fitted in single precision."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from scipy import special

import rarefit as rf
from rarefit._kernels.scan import dense
from rarefit.scanning import cohort as cohort_module


def cohort(people, intercept, n_covariates, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((people, n_covariates))
    return (rng.random(people) < special.expit(intercept + 0.5 * X[:, :2].sum(axis=1))).astype(int), X, rng


def common_variants(y, X, rng):
    leading = X[:, 0] if X.shape[1] else np.zeros(len(y))
    columns = []
    for pull in 0, 0.7 * y, -0.5 * y, leading + 0.4 * y, 2.0 * (leading > 1):
        for frequency in 0.04, 0.3:
            counts = rng.binomial(2, special.expit(special.logit(frequency) + pull), len(y)).astype(float)
            columns += [counts, np.abs(counts - rng.beta(0.3, 4, len(y)))]
    genotypes = np.column_stack(columns)
    gaps = rng.choice([0, 0.002, 0.1, 0.4], len(columns)) * (1 + 0.5 * y[:, None])
    return np.where(rng.random(genotypes.shape) < gaps, np.nan, genotypes)


def assert_firth_fits(found, y, genotypes, X):
    for j, doses in enumerate(genotypes.T):
        called = ~np.isnan(doses)
        fit = rf.logistic(y[called], np.c_[doses, X][called], penalty="firth")
        assert found.beta[j] == pytest.approx(fit.params[1], abs=5e-4)
        assert found.se[j] == pytest.approx(fit.se[1], rel=5e-4)
        assert found.firth_statistic[j] == pytest.approx(fit.lr_test("x0").statistic, abs=5e-4, rel=5e-4)
        limits = np.ravel(fit.confidence_interval(names=["x0"], method="profile"))
        assert [found.low[j], found.high[j]] == pytest.approx(limits, abs=1e-3)


@pytest.mark.parametrize(
    "setting", [(20_000, -4, 5), (2001, 0, 2), (6000, 3, 3), (4000, -2.5, 0), (3000, -2, 17)], ids=str
)
def test_rows_are_firth_fits_without_a_full_fit(setting):
    y, X, rng = cohort(*setting)
    genotypes = common_variants(y, X, rng)
    found = rf.scan(y, genotypes, X, confidence_level=0.95)
    assert set(found.status) == {"expansion"}
    assert_firth_fits(found, y, genotypes, X)


def test_a_centre_without_cases():
    y, X, rng = cohort(6000, -2.5, 2)
    centre = np.arange(len(y)) % 6
    y[centre == 0] = 0
    X = np.c_[X, np.eye(6)[centre, 1:]]
    genotypes = common_variants(y, X, rng)
    found = rf.scan(y, genotypes, X, confidence_level=0.95)
    assert set(found.status) == {"expansion"}
    assert_firth_fits(found, y, genotypes, X)
    others = rf.scan(y[centre > 0], genotypes[centre > 0], X[centre > 0, :-1])
    assert found.score == pytest.approx(others.score, abs=2e-3)
    assert found.score_variance == pytest.approx(others.score_variance, rel=1e-3)


def test_what_single_precision_cannot_resolve_gets_the_full_fit():
    y, X, rng = cohort(5000, -2, 2)
    counts = rng.binomial(2, 0.3, len(y)).astype(float)
    X = np.c_[X, counts + 1e-3 * rng.standard_normal(len(y))]
    genotypes = np.c_[counts, 1 + 1e-3 * rng.standard_normal(len(y)), np.where(y, 1.5, 0.5)]
    found = rf.scan(y, genotypes, X, confidence_level=0.95)
    assert set(found.status) == {"full_fit"}


@pytest.mark.parametrize("setting", [(30_000, -3.5, 3), (5000, 0, 2), (8000, -3, 0)], ids=str)
def test_pvalues_are_those_from_every_person_in_double_precision(setting, monkeypatch):
    y, X, rng = cohort(*setting)
    genotypes = common_variants(y, X, rng)
    found = rf.scan(y, genotypes, X)
    monkeypatch.setattr(dense, "FEWEST", np.inf)
    monkeypatch.setattr(cohort_module, "_MOST_EXPANDED", -1)
    exact = rf.scan(y, genotypes, X)
    assert set(exact.status) == {"full_fit"}
    assert exact.pvalue.min() < 1e-10
    assert found.logpvalue == pytest.approx(exact.logpvalue, abs=0.01)
    assert found.score == pytest.approx(exact.score, abs=2e-3, rel=1e-4)
    assert found.score_variance == pytest.approx(exact.score_variance, rel=3e-4)
    assert found.expected_case_carriers == pytest.approx(exact.expected_case_carriers, rel=2e-3)


def test_the_far_tail_of_a_few_dozen_carriers_is_not_left_to_the_series(monkeypatch):
    y, genotypes = (np.arange(5000) < 80).astype(int), np.zeros((5000, 24))
    for j, (controls, cases) in enumerate(product(range(150, 210, 10), range(4, 8))):
        genotypes[100 : 100 + controls, j] = genotypes[:cases, j] = 1
        genotypes[100:102, j] = 2
    monkeypatch.setattr(cohort_module, "_MOST_EXPANDED", -1)
    found = rf.scan(y, genotypes)
    monkeypatch.setattr(dense, "FEWEST", np.inf)
    assert set(found.pvalue_method) == {"saddlepoint"}
    assert found.logpvalue == pytest.approx(rf.scan(y, genotypes).logpvalue, abs=0.005)


def test_only_common_variants_need_the_table(monkeypatch):
    y, X, rng = cohort(5000, -2, 2)
    tables, table_of = [], cohort_module.table_of
    monkeypatch.setattr(cohort_module, "table_of", lambda *given: tables.append(1) or table_of(*given))
    rf.scan(y, rng.binomial(2, 0.001, (len(y), 20)), X)
    assert not tables
    genotypes = common_variants(y, X, rng)
    alone = rf.scan(y, genotypes, X)
    assert len(tables) == 1
    with ThreadPoolExecutor(2) as pool:
        for workers in 2, pool:
            backwards = rf.scan(y, genotypes[:, ::-1], X, workers=workers)
            assert np.array_equal(backwards.beta[::-1], alone.beta)
            assert np.array_equal(backwards.logpvalue[::-1], alone.logpvalue)


@pytest.mark.parametrize(("risk", "case_carriers"), [(0.02, 0), (0.02, 9), (0.3, 17)])
def test_thousands_of_small_dosages_are_pooled_without_changing_the_tail(risk, case_carriers):
    rng, n, carriers = np.random.default_rng(4), 8000, int(2.5 / risk) + 10
    y = (rng.random(n) < risk).astype(int)
    y[:carriers] = np.arange(carriers) < case_carriers
    doses = np.abs((np.arange(n) < carriers) - rng.beta(0.1, 30, n))
    found = rf.scan(y, doses)
    assert found.pvalue_method[0] == "convolution"
    # Each dose is shared between two steps of 1/400, and the sum's transform is the product of everyone's.
    steps, shares = np.divmod(400 * doses, 1)
    size, chance = 2**15, y.mean()
    transform = np.zeros(size // 2 + 1, complex)
    angles = -2j * np.pi * np.arange(600) / size  # The small dosages damp every faster wave.
    waves = np.exp(np.outer(steps, angles)) * (1 + np.outer(shares, np.expm1(angles)))
    transform[:600] = np.exp(np.log(1 - chance + chance * waves).sum(axis=0))
    distances = np.abs(np.arange(size) - 400 * chance * doses.sum())
    expected = np.fft.irfft(transform)[distances >= 400 * abs(doses @ (y - chance))].sum()
    assert found.pvalue[0] == pytest.approx(expected, rel=0.02)
