"""The bootstrap draws from the null fit, refits as `lr_test` does, keeps every replicate, and is reproducible."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import datasets
import oracles
import rarefit as rf

CASES = {
    "sparse_trial": datasets.sparse_trial,
    "unequal_clusters": partial(datasets.unequal_clusters, 2),
    "large_tau": partial(datasets.large_tau, 0),
    "infinite_tau": datasets.all_or_none_trial,
    "event_free_arm": datasets.event_free_arm,
    "no_groups": partial(datasets.often_separated, 1),
}


@pytest.fixture(scope="module")
def fit():
    return datasets.sparse_trial().fit()


@pytest.mark.parametrize(("case", "hypothesis"), [*((case, "x0") for case in CASES), ("sparse_trial", "tau")])
def test_replicates_are_lr_tests_of_the_simulated_data(case, hypothesis):
    data = CASES[case]()
    fit = data.fit()
    result = fit.bootstrap_test(hypothesis, n_resamples=40, double=False, rng=1)
    samples = fit.simulate(40, rng=1, null=hypothesis)
    want = [data.replace(y=y).fit().lr_test(hypothesis).statistic if y.any() else 0 for y in samples]
    assert samples.shape == (40, len(data.y))
    assert result.n_failed == 0
    assert result.statistic == pytest.approx(fit.lr_test(hypothesis).statistic, abs=1e-6)
    assert_allclose(result.null_distribution, want, atol=1e-4, rtol=0)


@pytest.mark.parametrize("null", [None, "x0"])
def test_simulated_cluster_counts_follow_the_model_with_new_random_effects(null):
    data = datasets.cluster_trial([1, 1] + [0] * 10, [3, 2, 1] + [0] * 9, 4)
    model = oracles.maximum(data, oracles.pin(data, 1) if null else None)
    last = data.take([-1])
    law = np.exp([oracles.loglik(last.replace(y=np.array([k])), model.params, model.tau) for k in range(5)])
    treated = data.fit().simulate(4000, rng=0, null=null)[:, 12:]
    assert stats.chisquare(np.bincount(treated.ravel(), minlength=5), treated.size * law).pvalue > 1e-3
    assert abs(np.corrcoef(treated[:, 0], treated[:, 1])[0, 1]) < 4 / np.sqrt(4000)


def two_arm_bootstrap(events, trials):
    """Return the single and fast double p-values that infinitely many replicates would give, by enumeration."""
    tables = np.indices(trials + 1).reshape(2, -1).T
    pooled = tables.sum(axis=1, keepdims=True) / trials.sum()
    statistics = 2 * (stats.binom.logpmf(tables, trials, tables / trials) - stats.binom.logpmf(tables, trials, pooled))
    statistics = statistics.sum(axis=1).round(9)
    transition = stats.binom.pmf(tables, trials, pooled[:, None]).prod(axis=2)
    observed = np.ravel_multi_index(events, trials + 1)
    first, second = transition[observed], transition[observed] @ transition
    single = first[statistics >= statistics[observed]].sum()
    descending = np.argsort(-statistics)
    quantile = statistics[descending][np.searchsorted(second[descending].cumsum(), single)]
    return single, first[statistics >= quantile].sum()


@pytest.mark.parametrize("weighted", [False, True])
def test_pvalues_converge_to_the_enumerated_bootstrap(weighted):
    single, double = two_arm_bootstrap((1, 3), np.array([25, 14]))
    if weighted:
        fit = rf.logistic([1, 0, 1, 0], [[0], [0], [1], [1]], weights=[1, 24, 3, 11])
    else:
        fit = rf.logistic([1, 3], [[0], [1]], trials=[25, 14])
    result = fit.bootstrap_test("x0", n_resamples=99_999, rng=0)
    error = np.sqrt(single * (1 - single) / 99_999)
    assert result.pvalue_single == pytest.approx(single, abs=4 * error)
    assert result.pvalue == pytest.approx(double, abs=8 * error)


def test_single_pvalue_counts_the_observed_data_and_ties(fit):
    result = fit.bootstrap_test("x0", n_resamples=9999, double=False, rng=0)
    assert np.isclose(result.null_distribution, result.statistic, atol=1e-7, rtol=0).any()
    assert result.n_resamples == len(result.null_distribution) == 9999
    assert result.pvalue == result.pvalue_single
    assert result.pvalue == (1 + np.sum(result.null_distribution >= result.statistic - 1e-6)) / 10_000


def test_zero_statistic_has_pvalue_one():
    result = datasets.cluster_trial([2, 0, 0, 1], [0, 1, 2, 0], 6).fit().bootstrap_test("x0", n_resamples=199, rng=0)
    assert result.pvalue == result.pvalue_single == 1


@pytest.mark.parametrize("double", [False, True])
def test_mc_error_is_the_spread_over_seeds(double):
    fit = datasets.regression(3, n_rows=40).fit()
    results = [fit.bootstrap_test("x0", n_resamples=499, double=double, rng=seed) for seed in range(60)]
    spread = np.std([result.pvalue for result in results], ddof=1)
    assert 0.7 < np.mean([result.mc_error for result in results]) / spread < 1.4


def test_separated_boundary_and_event_free_replicates_are_kept_and_counted():
    data = datasets.cluster_trial([0] * 5 + [1], [0] * 5 + [2], 5)
    fit = data.fit()
    result = fit.bootstrap_test("x0", n_resamples=150, double=False, rng=2)
    samples = fit.simulate(150, rng=2, null="x0")
    arm_events = samples.reshape(150, 2, 6).sum(axis=2)
    assert np.isfinite(result.null_distribution).all()
    assert result.n_failed == 0
    assert result.n_event_free == np.sum(~samples.any(axis=1)) > 0
    assert result.n_separated == np.sum((arm_events == 0).any(axis=1)) > result.n_event_free
    assert result.n_boundary == sum(data.replace(y=y).fit().tau == 0 for y in samples if y.any()) > 0


def assert_same_bits(result, other):
    assert_array_equal(result.null_distribution, other.null_distribution)
    for name in ("pvalue", "pvalue_single", "mc_error", "n_failed", "n_separated", "n_boundary", "n_event_free"):
        assert getattr(result, name) == getattr(other, name), name


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_workers_gives_the_same_bits(case):
    run = partial(CASES[case]().fit().bootstrap_test, "x0", n_resamples=499, rng=7)
    alone = run(workers=1)
    with ThreadPoolExecutor(2) as executor:
        for workers in (2, 5, -1, executor):
            assert_same_bits(run(workers=workers), alone)


@pytest.mark.parametrize("rng", [None, 11, np.random.default_rng(11)])
def test_recorded_seed_reproduces_the_result(fit, rng):
    result = fit.bootstrap_test("x0", n_resamples=199, rng=rng)
    assert_same_bits(fit.bootstrap_test("x0", n_resamples=199, rng=result.seed), result)


def test_each_replicate_has_its_own_stream(fit):
    def replicates(**options):
        return fit.bootstrap_test("x0", **options).null_distribution

    short = replicates(n_resamples=99, double=False, rng=3)
    assert_array_equal(replicates(n_resamples=499, double=True, rng=3)[:99], short)
    assert not np.array_equal(replicates(n_resamples=99, double=False, rng=4), short)


def test_side_by_side_report_holds_the_three_tests(fit):
    report = fit.test("x0", n_resamples=499, rng=0)
    assert report.wald.pvalue == fit.wald_test("x0").pvalue
    assert report.lr.pvalue == fit.lr_test("x0").pvalue
    assert report.pvalue == report.bootstrap.pvalue == fit.bootstrap_test("x0", n_resamples=499, rng=0).pvalue
    for label in ("wald", "likelihood", "bootstrap", "8 events"):
        assert label in str(report).lower()


def test_report_says_when_the_tests_disagree():
    report = rf.logistic([1, 6], [[0], [1]], trials=[30, 30]).test("x0", n_resamples=999, rng=0)
    assert report.lr.pvalue < 0.05 < report.wald.pvalue
    assert report.findings
    assert "disagree" in str(report).lower()


@pytest.mark.filterwarnings("ignore::rarefit.exceptions.UndefinedTestWarning")
def test_report_has_a_calibrated_pvalue_where_wald_has_none():
    report = datasets.event_free_arm().fit().test("x0", n_resamples=499, rng=0)
    assert np.isnan(report.wald.pvalue)
    assert 0 < report.pvalue < 0.5


LONG_BOOTSTRAP = """
import signal, sys
import numpy as np
import rarefit as rf

signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
fit = rf.logistic(rng.random(20_000) < 0.05, rng.normal(size=(20_000, 4)), groups=np.arange(20_000) // 20)
try:
    print("started", flush=True)
    fit.bootstrap_test("x0", n_resamples=1_000_000, rng=0, workers=int(sys.argv[1]))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_stops_a_long_bootstrap(workers):
    with subprocess.Popen([sys.executable, "-c", LONG_BOOTSTRAP, str(workers)], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"started\n"
            time.sleep(0.7)
            process.send_signal(signal.SIGINT)
            # Left alone the run takes many minutes; the timeout is wide enough for a loaded machine.
            assert process.communicate(timeout=5)[0] == b"interrupted\n"
        finally:
            process.kill()
