"""Ordinal predictions, the test of common slopes, and the comparison of families."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import ordinal_oracles as oracle
import rarefit as rf
from checks import lr_pvalues
from ordinal_oracles import MODELS, Ratings

KINDS = ("typical", "population", "cluster")
Z, DROP = stats.norm.isf(0.025), stats.chi2.isf(0.05, 1) / 2
LAWS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
GRID = np.linspace(-8, 8, 161)
PRIOR = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()
every_model = pytest.mark.parametrize(("family", "link"), MODELS)


def ratings(family="cumulative", link="logit", *, grouped=True, n=96, seed=3):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(n) % 12
    X = np.c_[groups % 2, rng.normal(5, 1, n)]
    data = Ratings(np.zeros(n, int), X, 4, family, link, groups if grouped else None, offset=rng.normal(0, 0.2, n))
    return oracle.draw(rng, data, [1.7, 2.7, 3.7, 0.6, 0.5], 1.0)


def emptied(data, level):
    """The same ratings on a scale with one more level, which nobody chose."""
    return data.replace(y=data.y + (data.y >= level), n_levels=data.n_levels + 1)


def on_grid(data, params, tau):
    """Probabilities by node, row and level."""
    n = len(data.y)
    return oracle.probabilities(data.take(np.tile(np.arange(n), len(GRID))), params, tau * GRID.repeat(n)).reshape(
        len(GRID), n, -1
    )


def posterior_weights(data, chances):
    """By node and row."""
    observed = np.log(chances[:, np.arange(len(data.y)), data.y].clip(1e-300))
    weights = PRIOR[:, None] * np.exp(observed @ (data.groups[:, None] == data.groups))
    return weights / weights.sum(axis=0)


def jacobian(function, at, step=1e-5):
    return np.stack([(function(at + e) - function(at - e)) / (2 * step) for e in step * np.eye(len(at))], axis=-1)


def arrays(prediction):
    return np.array([prediction.probability, prediction.low, prediction.high])


@every_model
def test_each_kind_of_probability_matches_a_dense_grid(family, link):
    data = ratings(family, link)
    fit = data.fit()
    chances = on_grid(data, fit.params, fit.tau)
    weights = posterior_weights(data, chances)
    expected = chances[len(GRID) // 2], np.tensordot(PRIOR, chances, 1), np.einsum("zi,zik->ik", weights, chances)
    assert fit.tau > 0.3
    for kind, probability in zip(KINDS, expected, strict=True):
        found = fit.predict(kind=kind)
        assert_allclose(found.probability, probability, atol=1e-7)
        assert (
            np.diff([0 * found.low, found.low, found.probability, found.high, 1 + 0 * found.low], axis=0) >= 0
        ).all()
    assert_allclose(fit.random_effects().mean[data.groups], fit.tau * GRID @ weights, atol=1e-6)


@every_model
@pytest.mark.parametrize("penalty", [None, "firth"])
def test_intervals_are_the_delta_method_on_the_link_scale(family, link, penalty):
    data = ratings(family, link, grouped=False)
    fit, rows = data.fit(penalty=penalty), data.take(np.arange(6))
    law = LAWS[link]
    p = oracle.probabilities(rows, fit.params)
    upper = p.cumsum(axis=1) - p > 1 - p.cumsum(axis=1)

    def cut(params):
        p = oracle.probabilities(rows, params)
        return np.where(upper, law.isf(p), law.ppf(p))

    slopes = jacobian(cut, fit.params)
    ends = cut(fit.params) + np.multiply.outer([-Z, Z], np.sqrt(np.vecdot(slopes @ fit.cov, slopes)))
    expected = np.where(upper, law.sf(ends[::-1]), law.cdf(ends))
    assert_allclose(arrays(fit.predict(rows.X, offset=rows.offset)), [p, *expected], rtol=1e-5)


def test_population_intervals_include_the_error_of_tau():
    data = ratings("continuation")
    fit, rows = data.fit(), data.take(np.arange(3))
    point = np.r_[fit.params, fit.tau]
    clusters = oracle._clusters(data)
    covariance = np.linalg.inv(-jacobian(lambda at: oracle._evaluate(clusters, at[:-1], at[-1])[1], point))

    def log_odds(at):
        return special.logit(np.tensordot(PRIOR, on_grid(rows, at[:-1], at[-1]), 1))

    slopes = jacobian(log_odds, point)
    ends = log_odds(point) + np.multiply.outer([-Z, Z], np.sqrt(np.vecdot(slopes @ covariance, slopes)))
    assert_allclose(arrays(fit.predict(kind="population"))[1:, :3], special.expit(ends), rtol=1e-4)


@pytest.mark.parametrize("family", ["cumulative", "adjacent", "continuation"])
@pytest.mark.parametrize("case", ["regular", "separated", "infinite tau"])
def test_two_levels_predict_as_the_logistic_model(family, case):
    data = ratings()
    y, X = (data.y > 1).astype(int), data.X[:, :1]
    y = {"regular": y, "separated": y * X[:, 0].astype(int), "infinite tau": (data.groups < 3).astype(int)}[case]
    ordinal, binary = rf.ordinal(y, X, groups=data.groups, family=family), rf.logistic(y, X, groups=data.groups)
    assert (binary.tau == np.inf) == (case == "infinite tau")
    for kind in KINDS:
        found, expected = arrays(ordinal.predict(kind=kind)), arrays(binary.predict(kind=kind))
        assert_allclose(found[..., 1], expected, atol=2e-4)
        assert_allclose(found[[0, 2, 1], :, 0], 1 - expected, atol=2e-4)
    assert_allclose(ordinal.random_effects().to_frame(), binary.random_effects().to_frame(), atol=1e-4)


@every_model
@pytest.mark.parametrize("level", [0, 2, 4])
def test_an_empty_level_has_probability_zero_and_an_upper_limit_that_holds_the_profile_one(family, link, level):
    counts = np.insert([12, 8, 14, 6], level, 0)
    fit = rf.ordinal(np.arange(5).repeat(counts), levels=range(5), family=family, link=link)
    found = fit.predict()
    assert_allclose(found.probability[0], counts / 40, atol=1e-8)
    assert found.probability[0, level] == found.low[0, level] == 0
    exact = -np.expm1(-DROP / 40)  # The saturated profile is 40 log(1 - p).
    assert found.high[0, level] > exact * (1 - 1e-3)
    if family == "continuation":  # The product of the limits of passing each earlier level and stopping at this one.
        low, high = (LAWS[link].cdf(limit) for limit in fit.confidence_interval(method="profile"))
        finite = fit.params[:level] - Z * fit.se[:level]
        passing = np.where(np.isnan(finite), 1 - low[:level], LAWS[link].sf(finite))
        assert found.high[0, level] == pytest.approx(passing.prod() * np.r_[high, 1][level], rel=1e-4)
    else:
        assert found.high[0, level] < 1.1 * exact


@every_model
def test_an_empty_level_with_groups_leaves_the_other_levels_alone(family, link):
    data = ratings(family, link, n=48)
    full, sparse = data.fit(), emptied(data, 4 if family == "adjacent" else 2).fit()
    level = 4 if family == "adjacent" else 2
    for kind in KINDS:
        options = {"kind": kind, "offset": 0, "groups": 3 if kind == "cluster" else None}
        found, expected = arrays(sparse.predict(data.X[:2], **options)), arrays(full.predict(data.X[:2], **options))
        assert_allclose(np.delete(found, level, axis=2), expected, atol=1e-5)
        assert (found[:2, :, level] == 0).all()
        assert ((found[2, :, level] > 0) & (found[2, :, level] < 1)).all()
    # Seeing none in n rows allows an expected count of about DROP.
    assert sparse.predict().high[:, level].sum() > DROP


def test_rows_share_an_empty_levels_profile_in_large_data():
    data = emptied(ratings(grouped=False, n=400).replace(offset=None), 0)
    shared = data.fit().predict(data.X[:3]).high[:, 0]
    for x, high in zip(data.X[:3], shared, strict=True):
        exact = special.expit(
            data.replace(X=data.X - x).fit().confidence_interval(names="0|1", method="profile").high[0]
        )
        assert exact <= high < 1.5 * exact


@every_model
def test_separation_gives_zero_one_or_nan(family, link):
    fit = rf.ordinal([0, 0, 1, 1, 2, 2], [1, 2, 4, 5, 7, 8], family=family, link=link)
    found = fit.predict([1, 3, 4.5, 9])
    assert_array_equal(found.probability, [[1, 0, 0], [np.nan, np.nan, 0], [0, 1, 0], [0, 0, 1]])
    assert ((found.low >= 0) & (found.low < found.high) & (found.high <= 1)).all()
    assert (found.low[1, 0], found.high[1, 0]) == (0, 1)
    # With the origin at the first row, its first cut is a threshold.
    centred = rf.ordinal([0, 0, 1, 1, 2, 2], [0, 1, 3, 4, 6, 7], family=family, link=link)
    low = centred.confidence_interval(method="profile").low
    expected = special.softmax(np.r_[0, -low[:2].cumsum()])[0] if family == "adjacent" else LAWS[link].cdf(low[0])
    assert found.low[0, 0] == pytest.approx(expected, rel=5e-3 if family == "adjacent" else 1e-4)
    assert "does not determine" in repr(found)


@every_model
def test_infinite_tau_predicts_the_shares_of_clusters(family, link):
    groups = np.arange(8).repeat(3)
    y = np.array([0, 0, 0, 0, 1, 1, 1, 2])[groups]
    fit = rf.ordinal(y, groups=groups, family=family, link=link)
    assert fit.tau == np.inf
    found = fit.predict(kind="population")
    assert_allclose(found.probability[0], [4 / 8, 3 / 8, 1 / 8], atol=1e-3)
    assert ((found.low <= found.probability) & (found.probability <= found.high)).all()
    assert_allclose(fit.predict(kind="cluster").probability, np.eye(3)[y], atol=1e-9)
    assert_array_equal(fit.random_effects().mean[[0, 4, 7]], [-np.inf, np.inf, np.inf])


def test_the_kinds_agree_when_tau_is_zero():
    y, x = np.tile([0, 1, 2, 0, 1, 2, 2], 5), np.tile([0, 0, 0, 1, 1, 1, 1], 5)
    fit = rf.ordinal(y, x, groups=np.arange(5).repeat(7))
    assert fit.tau == 0
    for kind in KINDS:
        assert_allclose(arrays(fit.predict(kind=kind)), arrays(rf.ordinal(y, x).predict()), atol=1e-7)


@every_model
def test_many_rows_get_the_answers_of_few(family, link):
    fit, X = ratings(family, link).fit(), np.c_[np.zeros(4000), np.linspace(0, 10, 4000)]
    many, few = (arrays(fit.predict(rows, offset=0, kind="population")) for rows in (X, X[::399]))
    assert_allclose(many[:, ::399], few, atol=1e-7)


def test_predictions_keep_labels_and_refuse_binary_options():
    data, names = ratings(), np.array(["none", "<b>mild", "moderate", "severe"])
    frame = pd.DataFrame({"pain": names[data.y], "dose": data.X[:, 1], "site": data.groups})
    fit = rf.formula.ordinal("pain ~ dose + (1 | site)", frame, levels=list(names))
    new = pd.DataFrame({"dose": [4, 6], "site": [1, 2]}, index=["a", "b"])
    found = pickle.loads(pickle.dumps(fit.predict(new, kind="cluster")))
    assert found.levels == tuple(names)
    assert found.to_frame().loc[("b", "moderate"), "high"] == found.high[1, 2]
    assert list(found.to_frame()["probability"].unstack().columns) == list(names)
    assert "&lt;b&gt;mild" in found._repr_html_()
    assert len(repr(fit.predict()).splitlines()) < 50
    for option, value in (("correction", "flic"), ("prevalence", 0.1)):
        with pytest.raises(ValueError, match=f"{option}=.* is for binary outcomes"):
            fit.predict(**{option: value})


def free_chances(data, params, effect=0.0):
    """Probabilities when all but the first threshold also have slopes of their own, listed last by column."""
    m, p = data.n_levels - 1, data.X.shape[1]
    extra = np.c_[np.zeros(len(data.y)), data.X @ params[m + p :].reshape(p, m - 1)]
    cuts = params[:m] - extra - (data.X @ params[m : m + p] + data.offset + effect)[..., None]
    pad = [(0, 0)] * (cuts.ndim - 1)
    if data.family == "adjacent":
        return special.softmax(np.pad(-cuts.cumsum(-1), [*pad, (1, 0)]), axis=-1)
    law = LAWS[data.link]
    beyond = law.sf(cuts).cumprod(-1) if data.family == "continuation" else law.sf(cuts)
    return -np.diff(beyond, prepend=1, append=0)


@every_model
@pytest.mark.parametrize("grouped", [False, True])
def test_the_slope_statistic_matches_numerical_scores(family, link, grouped):
    data = ratings(family, link, grouped=grouped)
    fit = data.fit()
    b = fit.tau * GRID[:, None] if grouped else np.zeros((1, 1))
    point = np.r_[fit.params, np.zeros(4), 0]  # The last entry shifts b.
    p = free_chances(data, point[:-1], b).clip(1e-12)
    slopes = jacobian(lambda at: free_chances(data, at[:-1], b + at[-1]), point) / p[..., None]
    weights = posterior_weights(data, p) if grouped else np.ones((1, len(data.y)))
    score = np.einsum("zi,zia->a", weights, slopes[:, np.arange(len(data.y)), data.y])
    by_row = np.einsum("zika,zikb->iab", (weights[..., None] * p)[..., None] * slopes, slopes, optimize=True)
    information = by_row.sum(axis=0)
    for label in range(12 * grouped):
        own = by_row[data.groups == label, -1].sum(axis=0)
        information -= np.outer(own, own) / (own[-1] + fit.tau**-2)
    found = fit.common_slope_test(n_resamples=1, rng=0)
    for test, freed in ((found, [5, 6, 7, 8]), (found.terms["x0"], [5, 6]), (found.terms["x1"], [7, 8])):
        kept = [*range(5), *freed]
        expected = score[kept] @ np.linalg.solve(information[np.ix_(kept, kept)], score[kept])
        assert (test.statistic, test.df) == (pytest.approx(expected, rel=2e-3 if grouped else 1e-5), len(freed))
        assert test.pvalue_chi_square == pytest.approx(stats.chi2.sf(test.statistic, test.df))


@every_model
@pytest.mark.parametrize("level", [0, 2, 4])
def test_for_two_arms_the_slope_statistic_is_pearsons_on_the_levels_that_occur(family, link, level):
    table = np.insert([[9, 3, 6, 2], [2, 8, 3, 7]], level, 0, axis=1)
    y, arm = np.tile(np.arange(5), 2), np.repeat([0, 1], 5)
    fit = rf.ordinal(y, arm, levels=range(5), weights=table.ravel(), family=family, link=link)
    observed, expected = np.delete([table, 20 * fit.predict([0, 1]).probability], level, axis=2)
    found = fit.common_slope_test(n_resamples=1, rng=0)
    assert (found.statistic, found.df) == (pytest.approx(((observed - expected) ** 2 / expected).sum(), rel=1e-5), 2)


@pytest.mark.parametrize("family", ["cumulative", "adjacent", "continuation"])
def test_the_bootstrap_counts_every_simulated_data_set(family):
    data = ratings(family, grouped=False, n=30).replace(offset=None)
    data = data.replace(y=np.r_[2, np.where(data.y == 2, 3, data.y)[1:]])
    fit = data.fit()
    found, outcomes = fit.common_slope_test(n_resamples=59, rng=5), fit.simulate(59, rng=5)
    pvalues = [data.replace(y=y).fit().common_slope_test(n_resamples=1).pvalue_chi_square for y in outcomes]
    assert found.pvalue == (1 + np.sum(np.array(pvalues) <= found.pvalue_chi_square)) / 60
    assert found.n_empty_level == sum(len(set(y)) < 4 for y in outcomes) > 5
    assert found.n_failed == 0


def test_the_slope_test_names_the_guilty_term_whatever_the_workers():
    data = ratings(n=240)
    rng = np.random.default_rng(0)
    spread = np.where(data.X[:, 0] == 1, 3, 0.7) * rng.logistic(size=240) + rng.normal(size=12)[data.groups]
    fit = data.replace(y=np.digitize(spread, [-1.5, 0, 1.5])).fit()
    found = fit.common_slope_test(n_resamples=39, rng=1)
    assert found.pvalue == found.terms["x0"].pvalue == 1 / 40 < 0.05 < found.terms["x1"].pvalue
    assert "notably for 'x0'." in str(found.findings[0])
    with ThreadPoolExecutor(2) as pool:
        assert fit.common_slope_test(n_resamples=39, rng=1, workers=pool).to_frame().equals(found.to_frame())


def test_the_slope_test_ignores_a_penalty_and_says_when_it_has_nothing_to_test():
    data = ratings(grouped=False)
    plain, firth = (data.fit(penalty=penalty).common_slope_test(n_resamples=19, rng=1) for penalty in (None, "firth"))
    assert repr(plain) == repr(firth)
    found = data.replace(y=data.y // 2).fit().common_slope_test(n_resamples=19)
    assert (found.df, found.pvalue, found.findings[0].code) == (0, 1, "slopes_untestable")


def test_the_checks_refuse_what_they_cannot_answer():
    data = ratings(grouped=False)
    binary, fit = rf.logistic(data.y > 1, data.X), data.fit()
    for call, message in [
        (binary.common_slope_test, "for ordinal outcomes"),
        (binary.compare_families, "for ordinal outcomes"),
        (rf.ordinal(data.y // 2, data.X).common_slope_test, "2 levels"),
        (rf.ordinal(data.y).common_slope_test, "no predictors"),
        (rf.ordinal(data.y).compare_families, "no predictors"),
        (lambda: fit.common_slope_test(n_resamples=0), "n_resamples"),
        (lambda: fit.compare_families("0|1", method="profile"), "different in each family"),
        (lambda: fit.compare_families("x0 = 1", method="profile"), "different in each family"),
        (lambda: fit.compare_families(method="profile", rng=1), "simulates nothing"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_families_are_compared_as_if_fitted_one_by_one():
    data = ratings("continuation", "probit")
    found = data.fit().compare_families(method="profile")
    assert found.links == ("probit", "logit", "probit")
    for i, (family, link) in enumerate(zip(found.families, found.links, strict=True)):
        alone = data.replace(family=family, link=link)
        fit = alone.fit()
        expected = [fit.params, *fit.confidence_interval(method="profile"), lr_pvalues(fit)]
        assert_allclose(
            [found.estimates[i], found.low[i], found.high[i], found.pvalues[i]], np.array(expected)[:, 3:], 1e-4
        )
        assert found.loglik[i] == pytest.approx(oracle.loglik(alone, fit.params, fit.tau))
        assert found.to_frame().loc[("x1", family), "aic"] == pytest.approx(fit.aic)
    assert data.fit().compare_families("tau", method="profile").estimates[2, 0] == data.fit().tau


def test_a_contrast_is_calibrated_with_the_fits_penalty():
    data = ratings(grouped=False)
    found = data.fit(penalty="firth").compare_families("x0 = x1", n_resamples=49, rng=2)
    fit = data.replace(family="adjacent").fit(penalty="firth")
    assert found.names == ("x0 - x1",)
    assert found.estimates[1, 0] == pytest.approx(fit.params[3] - fit.params[4])
    assert found.pvalues[1, 0] == fit.contrast("x0 = x1", n_resamples=49, rng=2).pvalue
    assert (found.loglik[1], found.aic[1]) == pytest.approx((fit.loglik, fit.aic))


def test_families_that_disagree_give_a_finding():
    y, arm = np.tile(np.arange(3), 2), np.repeat([0, 1], 3)
    crossing = rf.ordinal(y, arm, weights=[20, 70, 10, 45, 10, 45]).compare_families(method="profile")
    assert not crossing.agrees
    assert crossing.findings[0].code == "families_disagree"
    assert "by 'continuation' but not by 'cumulative', 'adjacent'" in str(crossing.findings[0])
    assert rf.ordinal(y, arm, weights=[50, 30, 20, 20, 30, 50]).compare_families(method="profile").agrees
