"""The default test simulates only where chi-square is wrong, knows its own error, and agrees with its interval."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import datasets
import rarefit as rf
from every_model import MODELS
from rarefit._kernels.core.workspace import Signal
from rarefit.inference.asymptotic import hypothesis_of
from rarefit.inference.calibrated import testing
from rarefit.inference.calibrated.intervals import interval_around
from rarefit.inference.calibrated.sparsity import shifts
from rarefit.inference.resampling.bootstrap import bootstrap_test
from rarefit.inference.resampling.replicates import Comparison, ReplicateJob


def calibrating(fit, n_resamples=None, rng=testing.DEFAULT_SEED, workers=1, progress=None):
    return testing.calibrating(fit._estimate, n_resamples, rng, workers, progress)


def calibrated(fit, h="x0", **options):
    null, alternative = hypothesis_of(fit._estimate.model, h), options.pop("alternative", "two-sided")
    with calibrating(fit, **options) as calibrator:
        return calibrator.test(null.restriction(fit._estimate.model), null.label, alternative)


def interval(fit, level=0.95, test=None, **options):
    parameter = fit._estimate.model.layout.select("x0")[0]
    test = test or calibrated(fit, **options)
    with calibrating(fit, **options) as calibrator:
        return interval_around(calibrator, parameter, level, test)


def bootstrap(fit, h="x0", **options):
    restriction = hypothesis_of(fit._estimate.model, h).restriction(fit._estimate.model)
    return bootstrap_test(fit._estimate, restriction, h, **{"double": False, "rng": 0, "workers": 1, **options})


def table(exposed_cases, exposed, cases, others, **options):
    return rf.logistic([exposed_cases, cases], [[1], [0]], trials=[exposed, others], **options)


def few_clusters(**options):
    """Chi-square gives 0.02, and the calibrated test about 0.05."""
    return datasets.cluster_trial([4, 9, 6, 15, 8], [12, 22, 9, 16, 19], 50).fit(**options)


def test_rich_data_get_chi_square_without_simulation():
    fit = datasets.regression(0, 4000).fit()
    for h in "x0", ["x1", "x2"], "x0 = 0.7":
        test = calibrated(fit, h)
        assert (test.reference, test.n_resamples, test.mc_error) == ("chi-square", 0, 0)
        assert test.logpvalue == fit.lr_test(h).logpvalue
    assert_allclose(interval(fit)[:2], np.ravel(fit.confidence_interval(method="profile", names="x0")))
    z = fit.lr_test("x0 = 0.7").z
    assert_allclose(calibrated(fit, "x0 = 0.7", alternative="less").pvalue, stats.norm.cdf(z))
    assert_allclose(calibrated(fit, "x0 = 0.7", alternative="greater").pvalue, stats.norm.sf(z))


def test_a_rare_indicator_in_a_large_study_is_sparse():
    assert calibrated(table(3, 10, 5000, 100_000)).reference == "bootstrap"
    fit = table(0, 1, 14, 8000, penalty="firth")
    assert fit.lr_test("x0").pvalue < 0.05 < 0.3 < calibrated(fit).pvalue
    low, high, _ = interval(fit)
    assert -math.inf < low < -2
    assert fit.params[1] < high < math.inf


def test_few_clusters_are_sparse_however_large_unless_the_contrast_is_within_them():
    between = datasets.cluster_trial([400, 900, 600], [1200, 2200, 900], 5000)
    assert calibrated(between.fit()).scale > 1.3
    within = between.replace(groups=np.tile(np.arange(3), 2))
    assert calibrated(within.fit()).reference == "chi-square"


def test_a_count_is_the_bootstrap_test():
    fit = datasets.sparse_trial().fit()
    for h, alternative in ("x0", "two-sided"), ("x0 = -0.5", "greater"), ("x0", "less"), ("tau", "two-sided"):
        test = calibrated(fit, h, alternative=alternative)
        same = bootstrap(fit, h, n_resamples=test.n_resamples, double=test.double, alternative=alternative)
        assert test.reference == "bootstrap"
        assert_allclose((test.statistic, test.pvalue, test.mc_error), (same.statistic, same.pvalue, same.mc_error))


@pytest.mark.parametrize(("h", "df"), [("x0", 1), (["x0", "x1", "x2"], 3)])
def test_the_scale_is_bartletts(h, df):
    fit = datasets.regression(1, 150).fit()
    test, long = calibrated(fit, h, n_resamples=1000), fit.bootstrap_test(h, n_resamples=40_000, double=False, rng=1)
    assert (test.reference, test.double) == ("scaled chi-square", False)
    assert_allclose(test.scale, long.null_distribution.mean() / df, atol=0.025)
    assert_allclose(test.pvalue, stats.chi2.sf(test.statistic / test.scale, df))


def test_the_second_level_removes_the_scales_bias():
    fit = datasets.cluster_trial([4, 12, 7], [12, 22, 9], 50).fit()
    test, long = calibrated(fit, n_resamples=6000), fit.bootstrap_test("x0", n_resamples=30_000, rng=1)
    first, second = long.null_distribution.mean(), long.second_level.mean()
    assert first / second > 1.08
    assert_allclose(test.scale, first**2 / second, rtol=0.05)


@pytest.mark.parametrize("make", [*MODELS.values(), lambda: datasets.homogeneous_trial().fit()])
def test_controls_have_mean_zero_at_both_levels(make):
    estimate = make()._estimate
    restriction = hypothesis_of(estimate.model, "x0 = 0.5").restriction(estimate.model)
    comparison = Comparison(estimate.model, restriction, estimate.refit(restriction)[0])
    directions = shifts(estimate.model).T.copy()
    job = ReplicateJob(comparison.likelihood_ratio, comparison.start, 3, 2000, True)
    plain = job.start(Signal())(0, 2000)
    job = ReplicateJob(job.statistic, job.theta, 3, 2000, True, partial(comparison.controls, directions))
    numbers = job.start(Signal())(0, 2000)
    assert_array_equal(numbers[..., :3], plain)
    controls = numbers[..., 3:]
    assert (np.abs(controls.mean(axis=0)) < 4 * controls.std(axis=0) / math.sqrt(2000)).all()


@pytest.mark.parametrize(
    ("make", "n"),
    [(few_clusters, 200), (lambda: datasets.regression(2, 150).fit(), 40), (lambda: table(5, 20, 1, 20), 1000)],
)
def test_the_reported_error_is_the_spread_over_seeds(make, n):
    fit = make()
    tests = [calibrated(fit, n_resamples=n, rng=seed) for seed in range(60)]
    reported = math.sqrt(np.mean([test.mc_error**2 for test in tests]))
    assert 0.7 < np.std([test.pvalue for test in tests]) / reported < 1.35


@pytest.mark.parametrize("make", [few_clusters, lambda: table(5, 20, 1, 22), lambda: table(3, 10, 20, 200)])
def test_effort_goes_to_p_values_near_the_cutoff(make):
    fit = make()
    near, far = calibrated(fit), calibrated(fit, f"x0 = {fit.params[1] - 0.05:.3f}")
    assert 0.02 < near.pvalue < 0.08
    assert near.mc_error <= 0.005
    assert not near.stopped_short
    assert far.n_resamples < near.n_resamples


def test_bounded_work_reports_its_larger_error(monkeypatch):
    monkeypatch.setattr(testing, "_MOST_WORK", 1)
    test = calibrated(table(3, 10, 20, 200))
    assert (test.n_resamples, test.stopped_short) == (200, True)
    assert test.mc_error > 0.01
    with pytest.raises(ValueError, match="can never reject"):
        interval(table(3, 10, 20, 200), 0.999)


def test_a_count_with_no_extreme_replicate_is_a_bound():
    test = calibrated(table(10, 10, 20, 2000))
    assert test.at_floor
    assert test.pvalue < 0.001
    assert not calibrated(table(3, 10, 20, 200)).at_floor


def test_failed_replicates_are_counted_against_the_effect(monkeypatch):
    start = ReplicateJob.start

    def failing(job, signal):
        def run(first, count):
            numbers = start(job, signal)(first, count)
            numbers[np.arange(first, first + count) % 4 == 0, :, 0] = np.nan
            return numbers

        return run

    monkeypatch.setattr(ReplicateJob, "start", failing)
    for alternative in "two-sided", "greater":
        with pytest.warns(rf.ConvergenceWarning, match="100 replicates could not"):
            test = calibrated(few_clusters(), n_resamples=400, alternative=alternative)
        assert (test.reference, test.n_failed) == ("bootstrap", 100)
        assert test.pvalue > 0.25


@pytest.mark.parametrize("make", [few_clusters, lambda: table(5, 20, 1, 22)])
def test_any_workers_give_the_same_numbers(make):
    fit = make()
    test = calibrated(fit)
    assert vars(pickle.loads(pickle.dumps(test))) == vars(test)
    with ThreadPoolExecutor(2) as executor:
        for workers in 3, executor:
            assert vars(calibrated(fit, workers=workers)) == vars(test)
            assert interval(fit, test=test, workers=workers) == interval(fit, test=test)
    assert calibrated(fit, rng=1).pvalue != test.pvalue


def test_progress_counts_every_replicate():
    calls = []
    test = calibrated(few_clusters(), progress=lambda done, total: calls.append(done))
    assert calls[-1] == test.n_resamples


@pytest.mark.parametrize(
    "make",
    [
        *MODELS.values(),
        few_clusters,
        lambda: datasets.regression(2, 150).fit(),
        lambda: datasets.event_free_arm().fit(),
        lambda: datasets.event_free_arm().fit(penalty="soft"),
        lambda: table(1, 2, 5, 200),
        lambda: table(0, 10, 60, 200, penalty="firth"),
    ],
)
def test_the_interval_excludes_zero_exactly_when_the_test_rejects(make):
    fit = make()
    test = calibrated(fit, n_resamples=400)
    for alpha in 0.05, min(test.pvalue * 1.001, 0.9), test.pvalue * 0.999:
        low, high, has_gap = interval(fit, 1 - max(alpha, 0.003), test, n_resamples=400)
        assert not has_gap
        assert (low < 0 < high) == (test.pvalue > max(alpha, 0.003))
        assert low <= fit.params[fit.names.index("x0")] <= high
        assert np.isfinite([low, high]).all() or not fit._estimate.model.penalty


@pytest.mark.parametrize(("exposed", "risk", "truth"), [(5, 0.15, 2.4), (3, 0.19, 1.5), (40, 0.1, -0.7)])
def test_exact_coverage_with_a_rare_exposure(exposed, risk, truth):
    """The unexposed are so many that their count is as good as fixed."""
    chances = stats.binom.pmf(np.arange(exposed + 1), exposed, 1 / (1 + math.exp(-truth) * (1 - risk) / risk))
    coverage = np.zeros(2)
    for cases in np.flatnonzero(chances > 1e-4):
        fit = table(cases, exposed, round(risk * 10_000), 10_000)
        both = interval(fit)[:2], np.ravel(fit.confidence_interval(method="profile", names="x0"))
        coverage += chances[cases] * np.array([low <= truth <= high for low, high in both])
    assert coverage[1] < 0.93 < 0.95 < coverage[0]


@pytest.mark.parametrize("margin", [0, -0.8])
def test_one_side_is_a_tail_of_the_signed_root(margin):
    fit, n = table(4, 12, 3, 25), 20_000
    null = rf.logistic([4, 3], trials=[12, 25], offset=[margin, 0]).params[0]
    exposed, others = (stats.binom(size, stats.logistic.cdf(null + shift)) for size, shift in ((12, margin), (25, 0)))
    cells = [(a, c) for a in range(13) for c in range(14) if a + c]
    roots = np.array([table(a, 12, c, 25).lr_test(f"x0 = {margin}").z for a, c in cells])
    chances, z = np.array([exposed.pmf(a) * others.pmf(c) for a, c in cells]), fit.lr_test(f"x0 = {margin}").z
    above, ties = chances[roots > z + 1e-6].sum(), chances[abs(roots - z) <= 1e-6].sum()
    for alternative, exact in ("greater", above + ties), ("less", 1 - above):
        test = bootstrap(fit, f"x0 = {margin}", n_resamples=n, alternative=alternative)
        assert_allclose((test.statistic, test.lr_statistic), (z, z * z))
        assert abs(test.pvalue - exact) < 4 * math.sqrt(exact * (1 - exact) / n)
        assert alternative in repr(test)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("make", MODELS.values())
def test_negating_a_hypothesis_swaps_its_sides(make, double):
    fit, options = make(), {"n_resamples": 199, "double": double}
    less, mirrored = (
        bootstrap(fit, h, alternative=side, **options) for h, side in (("x0 = 1", "less"), ("-x0 = -1", "greater"))
    )
    assert less.statistic < 0 < mirrored.statistic
    assert less.pvalue == mirrored.pvalue < 0.3 < bootstrap(fit, "x0 = 1", alternative="greater", **options).pvalue
    for alpha in 0.02, 0.3:
        assert (less.statistic < less.critical_value(alpha) - 1e-4) == (less.pvalue <= alpha)


def test_a_side_needs_one_unbounded_restriction():
    fit = datasets.unequal_clusters(2).fit()
    for h, alternative, message in [
        (["x0", "x1"], "less", "needs one restriction"),
        ("tau", "less", "cannot be less than 0"),
        ("x0", "lower", "alternative"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrated(fit, h, alternative=alternative)
    assert calibrated(fit, "tau", alternative="greater").pvalue == calibrated(fit, "tau").pvalue


def test_a_rejected_zero_between_two_maxima_is_a_gap():
    """One far point gives Firth's likelihood a maximum on each side of 0."""
    x = [15, 0, 2, -1, 2, 2, 1, 3, -2, 1, 2, -1, 1, -1, 3, 2, 1, 0, 3, 1]
    other = [-4, 1, 1, 2, 0, 0, -1, 1, 0, 1, 0, 0, -1, 0, 0, 1, 0, 1, 24, -1]
    fit = rf.logistic(~np.isin(np.arange(20), [0, 8, 11]), np.c_[x, other], penalty="firth")
    test = calibrated(fit)
    low, high, has_gap = interval(fit, 1 - 1.05 * test.pvalue, test)
    assert has_gap
    assert low < 0 < high
    assert not interval(fit, 0.95, test).has_gap
