"""Diagnostics of the data and of the fit."""

import math
import pickle
import tracemalloc
from dataclasses import replace

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import datasets
import oracles
import rarefit as rf
from datasets import published


def frame(seed=0, n=300):
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=n) for name in "xzw"}
    labels = {"site": rng.choice(list("pqr"), n), "sex": rng.choice(["f", "m"], n), "flag": rng.integers(2, size=n)}
    return pd.DataFrame({"y": rng.integers(2, size=n), "grade": rng.integers(4, size=n), **columns, **labels})


def text(found, code):
    (finding,) = (finding for finding in found.findings if finding.code == code)
    return str(finding)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: datasets.birthwt().fit(),
        lambda: datasets.birthwt().fit(penalty="firth"),
        lambda: datasets.bacteria().fit(),
        lambda: rf.formula.logistic("lfp ~ k5 + age + wc * hc + lwg + inc", published("carData", "Mroz")),
        lambda: rf.formula.ordinal(
            "Sat ~ Infl * Type + Cont", published("MASS", "housing"), levels=["Low", "Medium", "High"], weights="Freq"
        ),
    ],
)
def test_an_ordinary_fit_has_no_findings(fit):
    found = fit().diagnose()
    assert found.findings == ()
    assert found.separation.kind == "none"
    assert "Findings:   none" in repr(found)


def exact_gvif(X, columns):
    with mpmath.workdps(60):
        A = mpmath.matrix(np.c_[np.ones(len(X)), X].tolist())
        gram = A.T * A

        def volume(kept):
            kept = [0, *(j + 1 for j in kept)]
            return mpmath.det(mpmath.matrix([[gram[i, j] for j in kept] for i in kept])) / len(X)

        every = range(X.shape[1])
        return float(volume(columns) * volume([j for j in every if j not in columns]) / volume(every))


def test_generalized_vif_is_the_ratio_of_determinants():
    data = frame(n=60)
    data["x"] += data.site == "q"
    X = np.c_[data.x, data.site == "q", data.site == "r", data.z].astype(float)
    expected = {"x": exact_gvif(X, [0]), "site": exact_gvif(X, [1, 2]), "z": exact_gvif(X, [3])}
    assert rf.formula.diagnose("y ~ x + site + z", data).vif == pytest.approx(expected, rel=1e-12)


def test_vif_is_accurate_where_one_minus_r_squared_cancels():
    data = frame(n=50)
    X = np.c_[data.x, data.x + 1e-8 * data.z, data.w]
    expected = [exact_gvif(X, [j]) for j in range(3)]
    assert expected[0] > 1e15
    for units in (1, 2.0 ** np.array([300, -300, 0])):
        found = rf.diagnose(data.y, X * units)
        assert_allclose(list(found.vif.values()), expected, rtol=1e-6)
        assert found.collinearity.sets == (("x0", "x1"),)
        assert "Drop 'x1'" in text(found, "collinearity")


def test_weights_count_as_repeated_rows():
    data = frame(n=40).assign(n=np.arange(40) % 4)
    short = rf.formula.diagnose("y ~ x + site * sex", data, weights="n")
    long = rf.formula.diagnose("y ~ x + site * sex", data.loc[data.index.repeat(data.n)])
    assert short.vif == pytest.approx(long.vif)
    assert (short.events, short.zero_cells, short.low_cells) == (long.events, long.zero_cells, long.low_cells)
    assert_array_equal(short.by_predictor["x"].counts, long.by_predictor["x"].counts)


def test_powers_and_products_are_to_be_centred_and_centring_works():
    data = frame().assign(age=lambda d: 50 + 5 * d.x, ph=lambda d: 7.4 + d.z / 100)
    found = rf.diagnose(data.y, {"age": data.age, "square": data.age**2, "ph": data.ph})
    assert "Centre 'age'" in text(found, "collinearity")
    assert "Centre 'ph'" in text(found, "nearly_constant")
    assert found.vif["ph"] < 1.1
    assert found.collinearity.intercept_vif["ph"] == pytest.approx(1 + data.ph.mean() ** 2 / data.ph.var(ddof=0))
    assert "Centre 'age'" in text(rf.formula.diagnose("y ~ age * site", data), "collinearity")
    assert not rf.formula.diagnose("y ~ center(age) * site + center(ph)", data).findings


@pytest.mark.parametrize("outcome", ["y", "grade"])
def test_a_rank_deficient_design_is_described_and_not_refused(outcome):
    data = frame().assign(total=lambda d: d.x + d.z, dose=0.1)
    data.loc[data.site == "r", "sex"] = "f"
    found = rf.formula.diagnose(f"{outcome} ~ site * sex + x + z + total + dose + w", data)
    assert found.codes == ("empty_cell", "constant_column", "redundant_column")
    assert "site is 'r' and sex is 'm'" in text(found, "empty_cell")
    assert found.collinearity.redundant["total"] == ("x", "z")
    assert {term for term, vif in found.vif.items() if vif == math.inf} == {"x", "z", "total", "dose", "site:sex"}
    smaller = rf.formula.diagnose(f"{outcome} ~ site * sex + x + z + w", data)
    assert found.vif["w"] == pytest.approx(smaller.vif["w"])
    assert rf.diagnose(data[outcome], data[["dose", "x"]]).codes == ("constant_column",)


def test_zero_cells_of_interactions_and_the_users_row_positions():
    data = frame()
    cell = (data.site == "q") & (data.flag == 1)
    data.loc[cell, "y"] = 0
    data.loc[:9, "x"] = np.nan
    formula = "y ~ site * flag + x"
    for found in (
        rf.formula.diagnose(formula, data, missing="drop"),
        rf.formula.logistic(formula, data, missing="drop").diagnose(),
        rf.formula.logistic(formula, data, missing="drop", penalty="firth").diagnose(),
    ):
        assert [(c.term, c.level, c.outcome, c.total) for c in found.zero_cells] == [
            ("site:flag", ("q", 1), 1, cell[10:].sum())
        ]
        assert_array_equal(found.separation.rows, np.flatnonzero(cell & data.x.notna()))
        assert found.separation.terms == ("site:flag",)
        assert found.separation.infinite == {"site[T.q]:flag": -1}
        assert "fit.remedies('site:flag')" in text(found, "zero_cell")


def test_a_zero_cell_is_one_finding_however_many_interactions_repeat_it():
    data = frame()
    data.loc[data.site == "r", "y"] = 1
    found = rf.formula.diagnose("y ~ site * sex", data)
    assert [cell.level for cell in found.zero_cells] == [("r",), ("r", "f"), ("r", "m")]
    assert "site is 'r'" in text(found, "zero_cell")


def test_low_cells_follow_min_count():
    arguments = {"y": [3, 40], "X": {"treated": [0, 1]}, "trials": 100}
    assert [(c.level, c.outcome, c.count) for c in rf.diagnose(**arguments).low_cells] == [((0,), 1, 3)]
    assert rf.diagnose(**arguments).codes == ("low_cell",)
    assert rf.diagnose(**arguments, min_count=3).codes == ()


def test_bystanders_are_not_blamed_for_a_complete_separation():
    data = frame(n=60)
    found = rf.formula.diagnose("I(x + z > 0) ~ w + x + site + z + flag", data)
    assert (found.separation.kind, found.separation.terms) == ("complete", ("x", "z"))


def can_be_strict(rows, targets):
    """Whether some direction keeps every row at 0 or above and makes a target positive."""
    return linprog(-targets.sum(axis=0), A_ub=-rows, b_ub=np.zeros(len(rows)), bounds=(-1, 1)).fun < -1e-7


@pytest.mark.parametrize("family", ["binary", "cumulative", "adjacent", "continuation"])
@pytest.mark.parametrize("seed", range(6))
def test_separated_rows_match_linear_programs(seed, family):
    data = datasets.often_separated(seed)
    y, m = (data.y, 1) if family == "binary" else (data.y * (1 + (data.X[:, 2] > 0)), 2)
    y[:3] = 0, 1, m
    own = []
    for level, x in zip(y, data.X, strict=True):
        splits = np.c_[np.eye(m), np.tile(-x, (m, 1))]
        below, above = -splits[:level], splits[level:]
        if family == "adjacent":
            own.append(np.r_[below[::-1].cumsum(axis=0), above.cumsum(axis=0)])
        else:
            own.append(np.r_[below if family == "continuation" else below[-1:], above[:1]])
    expected = [i for i, targets in enumerate(own) if can_be_strict(np.concatenate(own), targets)]
    assert rf.diagnose(y, data.X, family=None if m == 1 else family).separation.rows.tolist() == expected


def test_on_a_scale_only_a_subgroup_at_one_end_is_a_finding():
    data = frame()
    data.loc[(data.site == "r") & (data.grade == 1), "grade"] = 2
    found = rf.formula.ordinal("grade ~ site", data).diagnose()
    assert [(cell.level, cell.outcome) for cell in found.zero_cells] == [(("r",), 1)]
    assert not found.findings
    data.loc[data.site == "r", "grade"] = 3
    assert rf.formula.ordinal("grade ~ site", data).diagnose().codes == ("separation", "zero_cell")


def test_empty_and_rare_levels_are_not_a_separation():
    data = frame()
    data.loc[:1, "grade"] = 4
    found = rf.diagnose(data.grade, data.x, levels=range(6))
    assert found.codes == ("empty_level", "rare_level")
    assert (found.separation.kind, found.separation.infinite) == ("none", {"4|5": 1})


def test_events_by_cluster_and_their_concentration():
    found = datasets.sparse_trial().fit().diagnose(influence=False)
    assert (found.events.n_events, found.events.n_clusters_with_events) == (8, 5)
    assert found.by_cluster.counts[12].tolist() == [1, 3]
    assert found.by_predictor["x0"].counts.tolist() == [[46, 2], [42, 6]]
    assert found.concentration.effective_clusters == pytest.approx(8**2 / (1 + 1 + 9 + 4 + 1))
    assert (found.concentration.largest, found.concentration.largest_share) == (12, 3 / 8)
    assert {"few_events", "concentrated_events", "not_quadratic"} <= set(found.codes)


def test_boundaries_of_tau():
    assert "tau_zero" in datasets.homogeneous_trial().fit().diagnose().codes
    assert "tau_infinite" in datasets.all_or_none_trial().fit().diagnose().codes


@pytest.mark.parametrize("data", [datasets.regression(0, 30), datasets.birthwt(), datasets.sparse_trial()])
def test_the_parabola_gap_is_that_of_the_true_profile(data):
    fit = data.fit()
    limits = fit.params[1] + 1.959964 * fit.se[1] * np.array([-1, 1])
    roots = np.sqrt([fit.lr_test(f"x0 = {limit}").statistic for limit in limits])
    gap = fit.diagnose(influence=False).numerics.parabola_gap["x0"]
    assert gap == pytest.approx(np.abs(roots / 1.959964 - 1).max(), abs=2e-3)


def test_a_faulty_maximum_is_noticed():
    data = datasets.cbpp()
    fit = data.fit()
    numerics = fit.diagnose(influence=False).numerics
    assert max(numerics.newton_step, numerics.quadrature_error, numerics.restart_gain) < 1e-6
    assert abs(fit.loglik - oracles.loglik(data, fit.params, fit.tau)) < 1e-6
    good = fit._estimate
    faulty = rf.Fit(replace(good, theta=good.theta + 0.05, value=good.value - 1))
    assert {"loose_maximum", "quadrature_error", "start_sensitive"} <= set(faulty.diagnose(influence=False).codes)


def test_outcomes_that_barely_overlap_are_ill_conditioned():
    found = rf.logistic([0, 0, 1, 0, 1, 1], {"dose": [-1, -0.5, -1e-9, 1e-9, 0.5, 1]}).diagnose()
    assert found.separation.kind == "none"
    assert "'dose'" in text(found, "ill_conditioned")


def test_a_second_maximum_in_tau_is_reported():
    data = datasets.cluster_trial([50, 50, 0, 0, 0, 3, 3, 3], [], np.array([100, 100, 3, 3, 3, 3, 3, 3]))
    fit = rf.logistic(data.y, groups=data.groups, trials=data.trials)
    found = fit.diagnose(influence=False)
    assert "several_maxima" in found.codes
    assert found.numerics.other_maxima == pytest.approx([fit.lr_test("tau").statistic / 2], abs=1e-5)


def test_influence_runs_when_cheap_or_asked_for():
    fit = datasets.cluster_trial([1, 1] + [0] * 10, [4] + [0] * 11, 4).fit()
    found = fit.diagnose()
    assert found.influence.findings
    assert set(found.influence.findings) <= set(found.findings)
    assert fit.diagnose(influence=False).influence is None
    data = frame(n=4000)
    large = rf.logistic(data.y, data.x, groups=data.index // 4).diagnose()
    assert large.influence is None
    assert "not run" in repr(large)


def test_memory_does_not_grow_with_clusters_times_rows():
    data = frame(n=20_000)
    y, X, groups = data.y.to_numpy(), data[["x", "flag"]].to_numpy(), data.index.to_numpy() // 2
    tracemalloc.start()
    rf.diagnose(y, X, groups=groups)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * len(y)


def test_labels_stay_text_and_the_result_pickles():
    data = frame().replace({"site": {"p": "<b>", "q": "R "}, "sex": {"f": "a:b"}}).rename(columns={"flag": "u:v"})
    with pytest.warns(rf.DataWarning):
        found = rf.formula.diagnose("y ~ site + sex * `u:v`", data)
    assert found.codes == ("similar_labels",)
    assert found.by_predictor["sex:u:v"].labels[0] == ("a:b", 0)
    assert "&lt;b&gt;" in found._repr_html_()
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 3, "levels": [0, 1]}, "trials= is for a binary outcome and levels="),
        ({"min_count": 0}, "min_count must be"),
        ({"family": "binary"}, "family must be one of"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        rf.diagnose([0, 1, 1, 0], **options)
