"""Leaving out a cluster gives what a fresh fit to the other rows gives."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import datasets
import rarefit as rf
from rarefit.diagnostics.deletion import DeletionJob


def assert_equals_fresh_fits(fit_rows, groups, h):
    """`fit_rows` fits the rows of a mask."""
    full = fit_rows(np.ones(len(groups), bool))
    result = full.influence(h)
    for i, label in enumerate(result.labels):
        fresh = fit_rows(groups != label)
        assert_allclose(result.params[i], fresh.params, rtol=1e-4, atol=1e-5)
        assert_allclose(result.tau[i], fresh.tau, rtol=1e-4, atol=0 if fresh.tau == 0 else 1e-5)
        assert_allclose(result.pvalues[i], fresh.lr_test(h).pvalue, rtol=1e-4)
        with np.errstate(invalid="ignore"):
            assert_allclose(result.shifts[i], (fresh.params - full.params) / full.se, atol=1e-4)
    return result


def check(data, h="x0", **options):
    return assert_equals_fresh_fits(lambda rows: data.take(rows).fit(**options), data.groups, h)


def ordinary(seed, n_clusters=40, size=12):
    rng = np.random.default_rng(seed)
    groups = np.arange(n_clusters).repeat(size)
    X = np.c_[rng.integers(2, size=len(groups)), rng.normal(size=len(groups))]
    return X @ [0.5, 0.3] + rng.normal(0, 1.2, n_clusters)[groups] + rng.logistic(size=len(groups)), X, groups


@pytest.mark.parametrize("penalty", [None, "soft"])
@pytest.mark.parametrize(
    "make",
    [
        datasets.sparse_trial,
        datasets.homogeneous_trial,
        datasets.all_or_none_trial,
        datasets.event_free_arm,
        partial(datasets.few_events, 1),
        partial(datasets.unequal_clusters, 0),
        partial(datasets.large_tau, 0),
        partial(datasets.many_trials, 0),
    ],
)
def test_hard_data(make, penalty):
    check(make(), penalty=penalty)


@pytest.mark.parametrize("h", ["x0", "tau", ["x0", "x1"], "x0 - x1 = 0.3"])
def test_many_clusters_with_weights_and_offsets_in_any_order(h):
    latent, X, groups = ordinary(0)
    rng = np.random.default_rng(0)
    data = datasets.Data(latent > 1, X, groups, weights=rng.integers(3, size=len(X)), offset=rng.random(len(X)))
    check(data.take(rng.permutation(len(X))), h)


@pytest.mark.parametrize("family", ["cumulative", "adjacent", "continuation"])
@pytest.mark.parametrize("rare", [2, 4])
def test_ordinal_fits_keep_a_level_that_one_cluster_holds(family, rare):
    latent, X, groups = ordinary(1, 32, 8)
    y = np.delete(np.arange(5), rare)[np.digitize(latent, [-1, 0.5, 2])]
    y[0] = rare

    def fit_rows(rows):
        return rf.ordinal(y[rows], X[rows], levels=range(5), groups=groups[rows], family=family)

    result = assert_equals_fresh_fits(fit_rows, groups, "x0")
    assert result.status == ("empty_level", *["ok"] * 31)


@pytest.mark.parametrize(
    ("control", "treated", "status"),
    [
        ([2, 0, 3, 1, 0], [0, 0, 0, 0, 2], "separation"),
        ([1, 1, 1, 1, 1], [2, 2, 1, 1, 5], "tau_zero"),
        ([5, 0, 0, 0, 5], [5, 5, 0, 5, 2], "tau_infinite"),
    ],
)
def test_a_change_in_the_kind_of_estimate_is_said(control, treated, status):
    result = check(datasets.cluster_trial(control, treated, 5))
    assert result.status[-1] == status
    assert (9 in result.influential) == (status != "tau_zero")


def test_a_redundant_column_costs_only_the_parameters_that_take_part():
    latent, X, groups = ordinary(2, 10)
    extra = np.where(groups == 3, np.arange(len(X)) % 2, 0) + 2 * X[:, 1]
    fit = rf.logistic(latent > 0, np.c_[X, extra], groups=groups)
    result, rest = fit.influence("x0"), groups != 3
    fresh = rf.logistic(latent[rest] > 0, X[rest], groups=groups[rest])
    assert result.status[3] == "redundant"
    assert_allclose(result.params[3], [*fresh.params[:2], np.nan, np.nan])
    assert_allclose([result.tau[3], result.pvalues[3]], [fresh.tau, fresh.lr_test("x0").pvalue])
    assert np.isnan(fit.influence("x1").pvalues[3])
    assert any("redundant" in each.evidence and "'x1', 'x2'" in each.evidence for each in result.findings)


def test_two_clusters_leave_nothing_to_compare():
    result = rf.logistic([3, 9], groups=["a", "b"], trials=12).influence()
    assert result.status == ("too_few_clusters",) * 2
    assert np.isnan(result.params).all()
    assert not result.findings


def very_many(kind, n_clusters=1500):
    """Cluster 0 is large and odd, and 1 has the only event of a rare exposure."""
    rng = np.random.default_rng(1)
    g = np.r_[np.zeros(150, int), np.arange(1, n_clusters).repeat(4)]
    x, effects = rng.normal(size=len(g)), rng.normal(size=(2, n_clusters))[:, g] * (kind != "no variation")
    latent = np.where(g == 0, -2, 0.2) * x + effects[0] + effects[1] * x * (kind == "slope") + rng.logistic(size=len(g))
    if kind == "no variation":
        latent -= 0.3 * (np.bincount(g, latent) / np.bincount(g))[g]
    rare = (g > 1) & (g < 8) & (latent < 0)
    latent[150], rare[150] = 5, kind != "separated"
    X, y = np.c_[x, rare], np.digitize(latent, [0, 1]) if kind == "ordinal" else latent > 1
    if kind == "matched":
        return lambda rows: rf.logistic(y[rows], X[rows], strata=g[rows]), g
    model = partial(rf.ordinal, levels=[0, 1, 2]) if kind == "ordinal" else rf.logistic
    options = {"slopes": ["x0"]} if kind == "slope" else {}
    return lambda rows: model(y[rows], X[rows], groups=g[rows], offset=x[rows] ** 2 / 9, **options), g


@pytest.mark.parametrize("kind", ["binary", "no variation", "separated", "ordinal", "matched", "slope"])
def test_among_very_many_clusters_few_need_a_climb(kind, monkeypatch):
    fit_rows, groups = very_many(kind)
    full, climbed, warm = fit_rows(groups >= 0), [], DeletionJob._warm
    monkeypatch.setattr(DeletionJob, "_warm", lambda job, *others: climbed.append(others[0].code) or warm(job, *others))
    result = full.influence("x0", clusters=[0, 1, *range(20, 34)])
    assert 0 in climbed
    assert len(climbed) < 8
    for i in range(5):
        fresh = fit_rows(groups != result.labels[i])
        assert_allclose(result.params[i], fresh.params, atol=1e-5)
        assert_allclose([each[i] for each in result.random.values()], [*fresh.sd.values(), *fresh.corr.values()], 1e-5)
        assert_allclose(result.statistics[i], fresh.lr_test("x0").statistic, atol=1e-5)


def test_equal_clusters_share_a_refit():
    result = datasets.sparse_trial().fit().influence()
    assert (result.n_refits, len(result.labels)) == (6, 24)


def one_clinic_carries_the_effect():
    events = [5, 6, 4, 3, 6, 6, 3, 4, 5, 4, 4, 5, 7, 6, 4, 4, 5, 5, 4, 5, 5, 4, 10, 50]
    clinic = np.repeat([*"abcdefghijk", "<St Mary>"], 2)
    data = {"events": events, "n": [20] * 22 + [80] * 2, "treated": [0, 1] * 12, "clinic": clinic}
    return rf.formula.logistic("events ~ treated + (1 | clinic)", data, trials="n")


@pytest.mark.parametrize("h", ["treated", None])
def test_a_cluster_that_carries_the_conclusion_is_named(h):
    result = one_clinic_carries_the_effect().influence(h)
    (finding,) = result.findings
    assert finding.code == "cluster_carries_conclusion"
    assert "'<St Mary>' of clinic" in finding.evidence
    assert result.influential == ("<St Mary>",)
    assert "<St Mary>" in repr(result)
    assert "<St Mary>" not in result._repr_html_()


def test_ordinary_data_seldom_have_findings():
    alarms = 0
    for seed in range(40):
        latent, X, groups = ordinary(seed, 16, 20)
        alarms += bool(rf.logistic(latent > 1, X, groups=groups).influence("x0").findings)
    assert alarms <= 3


def test_workers_and_a_choice_of_clusters_change_no_number():
    latent, X, groups = ordinary(3)
    fit = rf.logistic(latent > 1, X, groups=groups)
    result = pickle.loads(pickle.dumps(fit.influence("x0")))
    with ThreadPoolExecutor(2) as pool:
        for workers in 2, pool:
            assert_array_equal(fit.influence("x0", workers=workers).params, result.params)
    assert_array_equal(fit.influence("x0", clusters=[7, 2]).pvalues, result.pvalues[[7, 2]])
    assert_array_equal(fit.influence(clusters=7).params, result.params[[7]])


def test_the_frame_has_the_users_labels_and_no_empty_cluster():
    data = pd.DataFrame({"y": [1, 4, 2, 0, 6], "n": [8, 8, 8, 0, 8], "a": [*"xxyyz"], "b": [*"pqpqp"]})
    result = rf.formula.logistic("y ~ 1 + (1 | a:b)", data, trials="n").influence("tau")
    assert result.labels == (("x", "p"), ("x", "q"), ("y", "p"), ("z", "p"))
    frame = result.to_frame()
    assert list(frame.index) == [(label, "Intercept") for label in result.labels]
    assert_array_equal(frame["lr_pvalue"], result.pvalues)


def test_bad_requests_name_the_way_out():
    with pytest.raises(ValueError, match="groups="):
        datasets.regression(0).fit().influence()
    fit = datasets.sparse_trial().fit()
    for options, message in [({"clusters": [99]}, "names 99"), ({"alpha": 5}, "alpha"), ({"workers": 0}, "workers")]:
        with pytest.raises(ValueError, match=message):
            fit.influence(**options)
