"""Every report is calibrated by default, and all show the same numbers."""

import math
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import datasets
import rarefit as rf
from checks import excludes, text_of
from rarefit.inference.calibrated import testing
from rarefit.inference.calibrated.digits import limits_text, pvalue_text

LITTERS = {  # Kupper and Haseman (1978).
    "litter": range(20),
    "treated": [0] * 10 + [1] * 10,
    "affected": [0, 2, 0, 0, 0, 0, 0, 1, 2, 1, 0, 2, 1, 0, 2, 3, 0, 4, 1, 6],
    "foetuses": [5, 6, 7, 7, 8, 8, 8, 9, 9, 10, 5, 5, 7, 8, 8, 8, 9, 9, 10, 10],
}


def litters():
    return rf.formula.logistic("affected ~ treated + (1 | litter)", LITTERS, trials="foetuses")


def small_study(seed, n=50):
    rng = np.random.default_rng(seed)
    data = {"arm": rng.integers(0, 2, n), "age": rng.normal(size=n), "site": rng.choice(list("pqr"), n)}
    latent = data["arm"] + 0.5 * data["age"] + rng.logistic(size=n)
    return data | {"y": (latent > 2) * 1, "grade": np.digitize(latent, [1, 2.5]), "ward": np.arange(n) % 7}


def rich_study():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    return rf.logistic((X @ [0.3, 0] + rng.logistic(size=4000) > 0) * 1, X)


MODELS = {
    "plain": lambda data: rf.formula.logistic("y ~ arm + age", data),
    "firth": lambda data: rf.formula.logistic("y ~ arm + age", data, penalty="firth"),
    "mixed": lambda data: rf.formula.logistic("y ~ arm + (1 | ward)", data),
    "soft": lambda data: rf.formula.logistic("y ~ arm + (1 | ward)", data, penalty="soft"),
    "ordinal": lambda data: rf.formula.ordinal("grade ~ arm + age", data, family="adjacent"),
}


@pytest.fixture(scope="module")
def fit():
    return litters()


@pytest.fixture
def no_simulation(monkeypatch):
    monkeypatch.setattr(testing, "ReplicateJob", lambda *_: pytest.fail("it simulated"))


def test_default_overturns_chi_square_on_the_litters(fit):
    assert fit.lr_test("treated").pvalue < 0.05
    assert fit.pvalues[1] == pytest.approx(0.06, abs=0.012)
    assert fit.references == ("chi-square", "scaled chi-square")
    assert excludes(fit.confidence_interval(method="profile"))[1]
    assert not excludes(fit.confidence_interval())[1]


@pytest.mark.parametrize("model", MODELS)
def test_reports_show_the_same_numbers(model):
    fit, j = MODELS[model](small_study(3)), -1
    name, interval, frame = fit.names[j], fit.confidence_interval(), fit.to_frame().iloc[: len(fit.names)]
    assert_array_equal(frame[["low", "high"]].T, interval)
    assert_array_equal(frame.pvalue, fit.pvalues)
    assert tuple(frame.reference) == fit.references
    assert_allclose(frame.odds_ratio_high.iloc[j], np.exp(interval.high[j]))
    assert_allclose(frame[["profile_low", "profile_high"]].T, fit.confidence_interval(method="profile"))
    assert_allclose(frame.lr_pvalue.iloc[j], fit.lr_test(name).pvalue, rtol=1e-5)
    assert fit.references[j] != "chi-square"

    contrast = MODELS[model](small_study(3)).contrast(name)
    assert (contrast.pvalue, *contrast.confidence_interval()) == (fit.pvalues[j], interval.low[j], interval.high[j])
    assert fit.anova()[name].pvalue == fit.pvalues[j]
    limits, p = (
        limits_text(fit.params[j], *contrast.confidence_interval(), contrast.test, True),
        pvalue_text(contrast.test),
    )
    assert f"{limits} {p} {fit.references[j]}" in text_of(fit.summary())
    assert f"interval {limits}); p = {p}," in fit.methods()
    drawn = rf.plot.forest(fit, name, ax=Figure().subplots()).collections[0].get_segments()[0][:, 0]
    assert_allclose(drawn, np.exp([interval.low[j], interval.high[j]]))
    original = fit.remedies("arm")["original"]
    k = fit.names.index("arm")
    assert (original.low[0], original.high[0], original.pvalues[0]) == (
        interval.low[k],
        interval.high[k],
        fit.pvalues[k],
    )


def test_each_family_is_compared_by_its_own_summary():
    fit = MODELS["ordinal"](small_study(3))
    found = fit.compare_families("arm")
    k, j = found.families.index("adjacent"), fit.names.index("arm")
    assert (found.pvalues[k, 0], found.high[k, 0]) == (fit.pvalues[j], fit.confidence_interval().high[j])
    row = found.to_frame().loc["arm", "adjacent"]
    assert row.reference == fit.references[j]
    assert row.profile_high == pytest.approx(fit.confidence_interval(method="profile").high[j])


@pytest.mark.parametrize("seed", range(8))
def test_an_interval_excludes_zero_just_when_its_pvalue_rejects(seed):
    fit = MODELS["firth" if seed % 2 else "plain"](small_study(seed))
    p = fit.pvalues[1]
    for level in (1 - factor * p for factor in (0.9, 1.1) if 0.002 < p < 0.4):
        assert excludes(fit.confidence_interval(level, names="arm"))[0] == (p <= 1 - level)
    assert_array_equal(excludes(fit.confidence_interval()), fit.pvalues <= 0.05)


def test_table_is_the_same_every_time_and_on_any_workers(fit):
    assert str(litters().summary(workers=2)) == str(fit.summary()) == str(pickle.loads(pickle.dumps(fit)).summary())
    assert litters().to_frame(workers=2).equals(fit.to_frame())
    assert fit.to_frame(rng=1).pvalue["treated"] != fit.pvalues[1] == fit.to_frame().pvalue["treated"]
    assert "200 replicates" in fit.summary(n_resamples=200)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_rows_found_side_by_side_are_the_same(model):
    def report(workers):
        fit, counts = model(small_study(3)), []
        options = {"n_resamples": 200, "workers": workers, "progress": lambda done, _: counts.append(done)}
        return str(fit.summary(**options)), counts[-1], str(fit.anova(**options)), fit.to_frame(**options).to_csv()

    assert report(3) == report(1)


def test_calibrated_results_do_not_depend_on_units():
    data = small_study(3)
    one, other = (MODELS["firth"](data | {"age": 7 + unit * data["age"]}) for unit in (1, 1000))
    assert_allclose(one.pvalues[1:], other.pvalues[1:], rtol=0.01)
    assert_allclose(np.array(one.confidence_interval())[:, 2], np.array(other.confidence_interval())[:, 2] * 1000, 0.01)


def test_nothing_is_simulated_until_a_calibrated_number_is_asked_for(no_simulation):
    fit = litters()
    assert all([repr(fit), fit._repr_html_(), fit.lr_test("treated"), fit.contrast("treated").se])
    assert all([fit.summary(method="profile"), fit.methods(interval="profile"), fit.anova(method="profile")])
    assert fit.confidence_interval(names=["Intercept", "tau"]).methods == ("profile", "profile")


def test_rich_data_use_chi_square_and_get_no_footnotes(no_simulation):
    fit = rich_study()
    assert set(fit.references) == {"chi-square"}
    assert_allclose(fit.confidence_interval(), fit.confidence_interval(method="profile"))
    assert fit.summary().notes == []


def test_summary_gives_the_findings_that_apply():
    y, flag = np.arange(200) % 67 == 0, np.arange(200) < 4
    text = text_of(rf.logistic(y, {"flag": flag}).summary())
    assert "number only 3 of 200" in text
    assert "1 of 4 are events where flag is 1" in text


def test_a_lone_intercept_is_calibrated():
    """Chi-square's upper limit for 0 of 20 is 9%, and the exact one-sided one 14%."""
    assert 0.12 < stats.logistic.cdf(rf.logistic([0], trials=20).confidence_interval().high[0]) < 0.2


def test_a_penalized_interval_stays_finite():
    for fit in datasets.event_free_arm().fit(penalty="soft"), rf.logistic([4, 0], [0, 1], trials=9, penalty="firth"):
        assert np.isfinite(fit.confidence_interval()).all()
    constant = rf.ordinal([0, 0], [0, 1], weights=[31, 16], levels=range(3), family="continuation", penalty="firth")
    assert np.isfinite(constant.confidence_interval()).all()


def test_intervals_print_with_their_names_and_still_unpack(fit):
    interval = pickle.loads(pickle.dumps(fit.confidence_interval(names=["treated", "tau"])))
    assert re.search(r"treated +-0\.\d+ +3\.\d+ +calibrated\ntau +0 +2\.006 +profile", str(interval))
    assert np.shape(interval) == (2, 2)


@pytest.mark.parametrize(
    ("p", "error", "text"),
    [
        (0.0612, 0.004, "0.06"),
        (0.0612, 0.002, "0.061"),
        (0.0463, 0.004, "0.046"),
        (0.05002, 0.004, "0.05002"),
        (0.4321, 0.05, "0.4"),
        (0.00123, 0.0004, "0.001"),
        (3.21e-9, 2e-9, "3e-09"),
    ],
)
def test_digits_are_those_that_the_error_supports_but_show_the_side_of_the_level(fit, p, error, text):
    assert pvalue_text(replace(fit.contrast("treated").test, logpvalue=math.log(p), mc_error=error), 1 - 0.95) == text


def test_a_short_run_and_an_unreached_tail_say_so(fit):
    test = fit.contrast("treated").test
    assert pvalue_text(replace(test, logpvalue=math.log(0.12), mc_error=0.02, stopped_short=True)) == "0.12 +/- 0.02"
    assert pvalue_text(replace(test, logpvalue=-math.log(401), reference="bootstrap", n_resamples=400)) == "<0.003"
    assert limits_text(1.5, 0.004, 3.0, test, True) == "1.004 to 20"


@pytest.mark.parametrize("interval", ["calibrated", "profile", "wald"])
def test_methods_never_pairs_a_pvalue_with_an_interval_that_contradicts_it(fit, interval):
    tests = [fit.wald_test("treated"), fit.lr_test("treated"), fit.contrast("treated")]
    tests += [fit.bootstrap_test("treated", n_resamples=199, rng=seed) for seed in range(6)]
    assert len({test.pvalue <= 0.05 for test in tests[3:]}) == 2
    for test in tests:
        low = re.search(r"treated was 4\.06 \(95% \w+ interval (\S+) to", fit.methods(test, interval=interval))[1]
        assert (float(low) > 1) == (test.pvalue <= 0.05)


def test_a_contrast_is_the_coefficient_of_the_recoded_model():
    data = small_study(3, 80)
    contrast = rf.formula.logistic("y ~ arm * age", data).contrast("arm + 0.5*arm:age")
    moved = rf.formula.logistic("y ~ arm * age", data | {"age": data["age"] - 0.5})
    assert_allclose([contrast.estimate, contrast.se], [moved.params[1], moved.se[1]], rtol=1e-6)
    assert moved.contrast([0, 1, 0, 0]).estimate == pytest.approx(contrast.estimate)
    assert contrast.statistic == pytest.approx(moved.lr_test("arm").statistic)
    assert contrast.pvalue == pytest.approx(moved.pvalues[1], abs=4 * contrast.test.mc_error)
    assert_allclose(
        contrast.confidence_interval(), np.array(moved.confidence_interval())[:, 1], atol=0.3 * contrast.se
    )  # Their simulations differ.


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("margin", [-0.6, 0.3, 2.5, 3.6])
def test_a_contrast_and_its_interval_agree_at_a_margin(fit, margin, alternative):
    contrast = fit.contrast(f"treated = {margin}", alternative=alternative, n_resamples=400)
    interval = contrast.confidence_interval()
    assert contrast.estimate == pytest.approx(fit.params[1])
    assert excludes(interval, margin) == (contrast.pvalue <= 0.05)
    assert np.isinf(interval).tolist() == [alternative == "less", alternative == "greater"]
    assert interval.low < contrast.estimate < interval.high


@pytest.mark.parametrize("test", ["wald_test", "lr_test", "score_test"])
def test_one_side_of_a_large_sample_test_is_the_normal_tail(test):
    run = getattr(rich_study(), test)
    z = run("x0 = 0.35").z
    assert z < 0
    assert run("x0 = 0.35", alternative="less").pvalue == pytest.approx(stats.norm.cdf(z))
    assert run("x0 = 0.35", alternative="greater").pvalue == pytest.approx(stats.norm.sf(z))
    with pytest.raises(ValueError, match="needs one restriction"):
        run(["x0", "x1"], alternative="less")


def test_every_other_test_takes_a_side(fit):
    assert rf.wald_test(1.1, 0.49, alternative="greater").pvalue == pytest.approx(stats.norm.sf(1.1 / 0.7))
    reduced = rf.formula.logistic("affected ~ 1 + (1 | litter)", LITTERS, trials="foetuses")
    assert rf.lr_test(fit, reduced, alternative="greater").pvalue == pytest.approx(fit.lr_test("treated").pvalue / 2)
    with pytest.raises(ValueError, match="no direction"):
        rf.lr_test(-10.0, -12.0, 1, alternative="less")
    both = fit.test("treated", alternative="less", n_resamples=99, rng=0)
    assert min(both.pvalue, both.wald.pvalue, both.lr.pvalue) > 0.9
    assert fit.lr_test("tau", alternative="greater").pvalue == fit.lr_test("tau").pvalue


def test_a_score_test_takes_its_side_from_the_score_and_not_from_a_penalized_estimate():
    fit = rf.logistic([10, 0], [0, 1], trials=[1000, 5], penalty="firth")
    assert fit.score_test("x0").z < 0 < fit.params[1]


def test_anova_tests_a_term_with_those_that_contain_it():
    data = small_study(1, 120)
    fit = rf.formula.logistic("y ~ site * arm + age", data)
    table, reduced = fit.anova(), rf.formula.logistic("y ~ arm + age", data)
    assert table.to_frame().df.to_dict() == {"site": 4, "arm": 3, "age": 1, "site:arm": 2}
    assert table["site"].statistic == pytest.approx(2 * (fit.loglik - reduced.loglik))
    slow = fit.bootstrap_test(["site", "site:arm"], n_resamples=1999, rng=0)
    assert table["site"].pvalue == pytest.approx(slow.pvalue, abs=4 * math.hypot(slow.mc_error, table["site"].mc_error))
    assert "site is tested jointly with site:arm" in str(table)
    assert "The hypothesis site, site:arm = 0 was tested" in fit.methods(table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.contrast(["Intercept", "treated"]), "one weighted sum"),
        (lambda fit: fit.contrast("tau"), "made of coefficients"),
        (lambda fit: fit.contrast("treated", alternative="lower"), "alternative"),
        (lambda fit: fit.contrast("treated", alternative="less").confidence_interval(0.4), "above 0.5"),
        (lambda fit: fit.summary(method="wald"), "method"),
        (lambda fit: fit.summary(method="profile", rng=1), "simulates nothing"),
        (lambda fit: rf.logistic([0, 3], [0, 1], trials=9).summary(1 - 1e-9), "use method='profile'"),
        (lambda fit: fit.summary(95), "between 0 and 1"),
        (lambda fit: fit.lr_test("tau", alternative="less"), "cannot be less"),
        (lambda fit: rf.logistic([0, 1]).anova(), "no predictors"),
    ],
)
def test_errors_name_the_cause(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


def test_a_one_sided_limit_is_near_where_its_test_starts_to_reject():
    fit = rf.logistic([0, 5, 1, 0, 4, 2, 0, 0, 2, 0, 0, 0], [0] * 6 + [1] * 6, groups=range(12), trials=20)
    high = fit.contrast("x0 = 2", alternative="less").confidence_interval(0.975).high
    assert high > fit.confidence_interval(method="profile").high[1] + 0.2
    assert fit.bootstrap_test(f"x0 = {high}", alternative="less", rng=1).pvalue == pytest.approx(0.025, abs=0.008)
