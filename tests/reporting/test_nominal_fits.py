"""Nominal terms, from the formula to every report."""

import ast
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import rarefit as rf
from rarefit.inference.calibrated.sparsity import assess
from rarefit.prediction.rows import _read_matrix

FAMILIES = "cumulative", "adjacent", "continuation"


def ratings(n=240, seed=0, cuts=(-1, 0.3, 1.5), spread=0.0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": np.arange(n) % 2, "f": rng.choice(list("abc"), n)})
    d["g"] = np.arange(n) // 2 % 12
    latent = 0.5 * d.x + 0.6 * rng.normal(size=12)[d.g] + rng.logistic(size=n) * (1 + spread * d.z)
    return d.assign(y=np.digitize(latent, cuts))


def fit(terms, d=None, **options):
    return rf.formula.ordinal(f"y ~ {terms}", ratings() if d is None else d, **options)


def findings(result):
    return {each.code: str(each) for each in result.diagnose().findings}


def test_nominal_slopes_follow_the_common_ones_however_they_are_written():
    d = ratings()
    plain = fit("x + nominal(z)")
    assert plain.names[3:] == ("x", "z:0|1", "z:1|2", "z:2|3")
    arrays = rf.ordinal(d.y, d[["z", "x"]], nominal="z")
    for other in fit("nominal(z) + x"), fit("z + x + nominal(z)"), fit(". + nominal(z)", d[["y", "z", "x"]]), arrays:
        assert other.names == plain.names
        np.testing.assert_allclose(other.params, plain.params, atol=1e-9)


@pytest.mark.parametrize("terms", ["nominal(f) * 1", "x * nominal(z)", "nominal(x, z)", "nominal()", "nominal(1)"])
def test_a_misplaced_nominal_is_refused(terms):
    with pytest.raises(ValueError, match=r"nominal\(\)"):
        fit(terms)


@pytest.mark.parametrize("terms", ["x * f + nominal(f)", "nominal(z * f) + x", "nominal(I(x**2) + C(z)) + x"])
def test_new_data_are_encoded_as_the_fitted_rows(terms):
    data = pickle.loads(pickle.dumps(fit(terms)))._estimate.model.data
    np.testing.assert_array_equal(data.encoder.encode(ratings()), data.X)


def test_new_arrays_have_their_columns_in_the_order_given():
    d = ratings()
    X = d[["z", "x"]].to_numpy()
    data = rf.ordinal(d.y, X, nominal="x0")._estimate.model.data
    np.testing.assert_array_equal(_read_matrix(X, data), data.X)


def test_errors_name_the_way_out():
    d, own = ratings(), fit("x + nominal(z)")
    for call, message in [
        (lambda: rf.formula.logistic("z ~ nominal(x)", d), "without nominal"),
        (lambda: fit("nominal(z)", penalty="firth"), "with nominal terms. Use penalty=None"),
        (lambda: fit("x * f + nominal(x:f)"), r"Add nominal\(x\)"),
        (lambda: rf.ordinal(d.y, d[["x"]], nominal=["z"]), "not a column of X"),
        (lambda: rf.diagnose(d.z, d[["x"]], nominal="x", event=1), "nominal= for an ordinal"),
        (lambda: own.test("nominal(z)"), r"test 'equal\(z\)'; for no effect at any, test 'z'"),
        (lambda: own.test("equal(x)"), "slope at each threshold"),
        (lambda: own.test("equal(z:0|1)"), "slope at each threshold"),
        (lambda: fit("nominal(z)", d[d.y % 3 == 0], levels=range(4)).test("equal(z)"), "no slopes to compare"),
        (lambda: rf.lr_test(fit("nominal(x) + z + f"), own), "not nested"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
def test_hypotheses_are_differences_between_fits(family, groups):
    full = fit(f"x + nominal(z + f){groups}", family=family)
    for terms, h, df, label in [
        ("x + f + nominal(z)", "equal(f)", 4, "equal slopes for f"),
        ("x + nominal(f)", "z", 3, "z = 0"),
        ("z + f", ["x", "equal(z, f)"], 7, "x = 0, equal slopes for z, equal slopes for f"),
        ("I(x + z) + nominal(f)", "x = z:0|1 = z:1|2 = z:2|3", 3, "the reduced model"),
    ]:
        reduced = fit(terms + groups, family=family)
        for test in full.lr_test(h), rf.lr_test(reduced, full):
            assert test.df == df
            assert test.statistic == pytest.approx(2 * (full.loglik - reduced.loglik), abs=1e-5)
        assert test.hypothesis == label


def test_a_slope_is_as_sparse_as_its_own_split():
    d = ratings(4000, cuts=(-0.7, 0.7))
    d.loc[:3, "y"] = 3
    own = fit("x + nominal(z)", d)
    references = {name: own.contrast(name).test.reference for name in ("x", "z:0|1", "z:2|3")}
    assert references == {"x": "chi-square", "z:0|1": "chi-square", "z:2|3": "bootstrap"}


@pytest.mark.parametrize("terms", ["x + f", "x + nominal(f)"])
def test_joint_tests_of_plentiful_ordinal_data_need_no_simulation(terms):
    assert fit(terms, ratings(8000)).anova()["f"].reference == "chi-square"


def test_a_continuation_split_is_as_sparse_as_its_own_logistic_model():
    d = ratings()
    chain = fit("nominal(z)", d, family="continuation")._estimate
    last = rf.formula.logistic("I(y > 2) ~ z", d[d.y >= 2])._estimate
    one, other = (assess(each.model, each.model.unit_rows[-1:], each.theta) for each in (chain, last))
    assert one.contrast == pytest.approx(other.contrast, rel=1e-5)


def test_an_end_level_that_one_subgroup_lacks_is_a_limit():
    d = ratings()
    d.loc[(d.z == 1) & (d.y == 0), "y"] = 1
    own = fit("x + nominal(z)", d)
    assert own.params[4] == np.inf
    assert "where z = 1, no observation is 0" in findings(own)["empty_subgroup_level"]
    for found in own.diagnose(), rf.formula.diagnose("y ~ x + nominal(z)", d):
        assert (found.separation.terms, dict(found.separation.infinite)) == (("z",), {"z:0|1": 1})
        np.testing.assert_array_equal(found.separation.rows, np.flatnonzero((d.z == 1) & (d.y == 1)))


def test_an_inner_level_that_one_subgroup_lacks_closes_a_gap():
    d = ratings()
    d.loc[(d.z == 1) & (d.y == 2), "y"] = 1
    own = fit("x + nominal(z)", d)
    assert "no chance to 2 in 120 rows, at positions 1, 3" in findings(own)["closed_gap"]
    assert "meet" in own.summary(method="profile")
    assert not {"closed_gap", "empty_subgroup_level"} & findings(fit("x + nominal(z)")).keys()


def test_levels_that_nobody_has_change_no_test():
    d = ratings()
    plain, inner = fit("x + nominal(z)"), fit("x + nominal(z)", d, levels=[0, 1, 1.5, 2, 3])
    for h in "z", "equal(z)":
        one, other = plain.lr_test(h), inner.lr_test(h)
        assert (other.df, other.statistic) == (one.df, pytest.approx(one.statistic))
    assert "on 4 df" in inner.summary(method="profile")
    assert len(inner.compare_families("equal(z)", method="profile").names) == 2
    found = findings(fit("x + nominal(z)", d, levels=range(5)))
    assert "z:3|4" in found["empty_level"]
    assert "separation" not in found


@pytest.mark.parametrize("terms", ["x + z", "x * C(z) + (1 | g)", "x + `the arm`", "."])
def test_a_rejected_common_slope_writes_the_formula(terms):
    d = ratings(600, spread=1.5)
    d = d[["y", "x", "z"]] if terms == "." else d.assign(**{"the arm": d.z})
    (finding,) = fit(terms, d).common_slope_test(n_resamples=39, rng=0).findings
    relaxed = rf.formula.ordinal(re.search(r"fit '(.*)'\.", finding.next_step)[1], d)
    assert relaxed.lr_test(re.search(r"test\('(equal.*?)'\)", str(relaxed.summary(method="profile")))[1]).df == 2
    assert rf.lr_test(fit(terms, d), relaxed).pvalue < 1e-4


def test_the_advice_on_common_slopes_works_for_arrays_and_nominal_fits():
    d = ratings(600, spread=1.5)
    (finding,) = rf.ordinal(d.y, d[["z", "x"]], penalty="firth").common_slope_test(n_resamples=39, rng=0).findings
    assert "nominal=['z'] and penalty=None" in finding.next_step
    with pytest.raises(ValueError, match=r"test 'equal\(x\)'") as caught:
        rf.ordinal(d.y, d[["z", "x"]], nominal="z").common_slope_test()
    nominal = ast.literal_eval(re.search(r"nominal=(\[.*\])", str(caught.value))[1])
    assert rf.ordinal(d.y, d[["z", "x"]], nominal=nominal).lr_test("equal(x)").df == 2


def test_influence_equals_fits_without_each_cluster():
    d = ratings().assign(alone=lambda d: (d.g == 3) * 1.0)
    found = fit("x + nominal(z) + (1 | g)", d).influence("equal(z)")
    without = fit("x + nominal(z) + (1 | g)", d[d.g != 3])
    np.testing.assert_allclose(found.params[3], without.params, atol=1e-5)
    assert found.statistics[3] == pytest.approx(without.lr_test("equal(z)").statistic, abs=1e-5)
    params = fit("x + nominal(alone + z) + (1 | g)", d).influence(clusters=[3]).params[0]
    assert np.isnan(params[4:7]).all()
    np.testing.assert_allclose(np.delete(params, [4, 5, 6]), without.params, atol=1e-5)


@pytest.mark.parametrize("terms", ["x + nominal(f)", "f + nominal(x)", "x * f + nominal(f)"])
def test_remedies_keep_what_is_nominal(terms):
    d = ratings()
    own = fit(terms, d)
    found = own.remedies("f", collapse=["b", "c"], scores=list("abc"), drop="c", method="profile")
    recoded = {"collapse": d.replace({"f": {"c": "b"}}), "score": d.assign(f=d.f.map({"a": 1, "b": 2, "c": 3}))}
    for name, data in (recoded | {"drop": d[d.f != "c"]}).items():
        direct = fit(terms, data)
        np.testing.assert_allclose(found[name].fit.params, direct.params, atol=1e-6)
        if name in recoded:
            assert found[name].check.statistic == pytest.approx(2 * (own.loglik - direct.loglik), abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_refits_equal_fresh_fits_even_at_limits(family):
    d = ratings(30)
    own = fit("x + nominal(z)", d, family=family)
    outcomes = own.simulate(25, rng=1)
    refits = own.refit(outcomes, "equal(z)")
    for i, y in enumerate(outcomes):
        fresh = fit("x + nominal(z)", d.assign(y=y), family=family, levels=range(4))
        np.testing.assert_allclose(refits.params[i], fresh.params, atol=1e-4)
        np.testing.assert_allclose(refits.se[i], fresh.se, atol=1e-4)
        assert refits.statistic[i] == pytest.approx(fresh.lr_test("equal(z)").statistic, abs=1e-5)
