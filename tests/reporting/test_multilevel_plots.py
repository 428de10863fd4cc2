"""Plots of fits with random slopes and nested clusters."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import rarefit as rf
from multilevel_oracles import sparse_set

SLOPE = "_$x^$"


def new_axes():
    return Figure(layout="constrained").subplots()


def trials(n):
    rng, g, arm = np.random.default_rng(1), np.arange(n).repeat(2), np.tile([0, 1], n)
    y = rng.binomial(80, 1 / (1 + np.exp(2 - rng.normal(size=n)[g] - arm * rng.normal(size=n)[g])))
    return rf.logistic(y, {SLOPE: arm}, trials=np.full(2 * n, 80), groups=[f"$c{i}^$" for i in g], slopes=[SLOPE])


def test_each_cluster_has_a_row_above_the_mean_and_the_range():
    fit = trials(8)
    ax = rf.plot.cluster_effects(fit, ax=new_axes(), method="profile")
    ax.figure.savefig(io.BytesIO())
    own, labels = fit.cluster_effects(), [text.get_text().replace(r"\$", "$") for text in ax.get_yticklabels()]
    assert labels == [*own.labels, "Mean", "New cluster"]
    mean = np.ravel(fit.confidence_interval(method="profile", names=SLOPE))
    expected = [*zip(own.low, own.high, strict=True), mean, list(fit.new_cluster_range())]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], np.exp(expected))


def test_many_clusters_are_shown_at_evenly_spaced_ranks():
    fit = trials(110)
    ax, means = rf.plot.cluster_effects(fit, ax=new_axes(), method="wald"), fit.cluster_effects().mean
    assert_allclose(ax.lines[1].get_xdata()[[0, 97]], np.exp([means.min(), means.max()]))
    assert "98 of 110" in ax.get_title("left")


@pytest.mark.parametrize("seed", [0, 4, 5, 19])
def test_every_plot_of_a_fit(seed):
    fit = sparse_set(seed).fit()
    drawn = [
        rf.plot.forest(fit, ["treat", *fit.sd, *fit.corr], method="profile", ax=new_axes()),
        *(rf.plot.profile(fit, name, ax=new_axes()) for name in ["treat", *fit.sd, *fit.corr]),
        rf.plot.bootstrap(fit.bootstrap_test(list(fit.sd)[-1], n_resamples=19, double=False, rng=1), ax=new_axes()),
        rf.plot.events(fit, ax=new_axes()),
        rf.plot.proportions(fit, ax=new_axes()),
        *(rf.plot.proportions(fit, each.name, ax=new_axes()) for each in fit._estimate.model.data.groupings),
        rf.plot.probabilities(fit.predict({"treat": [0, 1], "x": 0, "time": 1}, kind="population"), ax=new_axes()),
    ]
    assert all(ax.has_data() and np.isfinite(ax.get_xlim()).all() for ax in drawn)
