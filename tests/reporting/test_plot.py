"""Plots show the fit's own numbers, survive awkward fits and labels, and leave matplotlib as they found it."""

import subprocess
import sys

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import chi2

import datasets
import rarefit as rf

LEVELS = ["_none", "$5 to $10", r"a\$b $\frac{$", "unseen", "worst"]
SLOPE = "_$x^$"


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture(scope="module")
def trial():
    return datasets.sparse_trial().fit(names=["treated"])


def ratings(n_clusters=6, **options):
    rng = np.random.default_rng(3)
    groups, arm = np.arange(n_clusters).repeat(10), np.tile([0, 1], 5 * n_clusters)
    codes = np.digitize(arm + rng.normal(size=n_clusters)[groups] + rng.logistic(size=len(arm)), [-1, 1, 2, 2])
    labels = [f"$c{group}^$" for group in groups]
    return rf.ordinal(np.array(LEVELS)[codes], {SLOPE: arm}, levels=LEVELS, groups=labels, **options), codes, arm


def shown(texts):
    """As matplotlib draws text that is not mathematics."""
    return [text.get_text().replace(r"\$", "$") for text in texts]


def arrows(ax):
    return [text for text in ax.texts if text.arrow_patch is not None]


def test_matplotlib_waits_until_a_plot_is_drawn_and_its_absence_names_the_extra():
    script = (
        "import sys, rarefit as rf; draw = rf.plot.forest; assert 'matplotlib' not in sys.modules;"
        "sys.modules['matplotlib'] = None; draw(rf.logistic([0, 1]))"
    )
    assert (
        "pip install 'rarefit[plot]'"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_new_figure_leaves_the_settings_alone(trial):
    plt.switch_backend("agg")
    before = dict(matplotlib.rcParams)
    figure = rf.plot.forest(trial).figure
    assert plt.fignum_exists(figure.number)
    plt.close(figure)
    assert dict(matplotlib.rcParams) == before


def test_forest_shows_odds_ratios_and_their_profile_limits(ax):
    fit = datasets.birthwt().fit()
    assert rf.plot.forest(fit, confidence_level=0.9, ax=ax) is ax
    assert ax.get_xscale() == "log"
    assert_allclose(ax.lines[-1].get_xdata(), np.exp(fit.params[1:]))
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0].T, np.exp(fit.confidence_interval(0.9))[:, 1:])
    assert not arrows(ax)


def test_forest_draws_an_arrow_and_no_point_for_an_infinite_estimate(ax):
    fit = datasets.event_free_arm().fit()
    (arrow,) = arrows(rf.plot.forest(fit, ax=ax))
    assert (arrow.xyann[0], arrow.anncoords[0]) == (0, "axes fraction")
    assert_allclose(arrow.xy[0], np.exp(fit.confidence_interval().high[1]))
    assert not len(ax.lines[-1].get_xdata())


def test_forest_leaves_the_ratio_scale_where_it_would_mislead_or_overflow(trial):
    data = datasets.birthwt()
    for fit, names in (
        (trial, ["treated", "tau"]),
        (ratings(link="probit")[0], None),
        (data.replace(X=data.X / 1e4).fit(), None),
    ):
        ax = rf.plot.forest(fit, names, ax=Figure().subplots())
        assert (ax.get_xscale(), ax.get_xlabel().split(",")[0]) == ("linear", "Estimate")


def test_profile_crosses_the_cut_off_at_the_interval_and_the_parabola_at_walds(trial, ax):
    profile, parabola, cut_off = rf.plot.profile(trial, "treated", ax=ax).lines[:3]
    for line, method in (profile, "profile"), (parabola, "wald"):
        limits = np.ravel(trial.confidence_interval(method=method, names="treated"))
        assert_allclose(np.interp(limits, *line.get_data()), cut_off.get_ydata(), atol=0.01)


@pytest.mark.parametrize(("h", "share"), [("treated", 1), ("tau", 0.5)])
@pytest.mark.parametrize("run", ["test", "bootstrap_test"])
def test_bootstrap_curves_pass_through_the_pvalues(trial, h, share, run, ax):
    test = getattr(trial, run)(h, n_resamples=199, double=False, rng=1)
    simulated, reference = rf.plot.bootstrap(test, ax=ax).lines[:2]
    assert_allclose(np.interp(test.statistic, *simulated.get_data()), test.pvalue)
    assert_allclose(np.interp(test.statistic, *reference.get_data()), share * chi2.sf(test.statistic, 1))


def test_a_predictor_called_tau_is_referred_to_plain_chi_square(ax):
    test = datasets.sparse_trial().fit(names=["tau"]).bootstrap_test("tau", n_resamples=199, rng=1)
    assert "Chi-square, 1 df" in shown(rf.plot.bootstrap(test, ax=ax).get_legend().get_texts())


def test_events_count_trials_and_weights_and_skip_empty_clusters(ax):
    fit = rf.logistic([1, 2, 0, 3, 1], groups=list("aabcd"), trials=4, weights=[2, 1, 1, 2, 0])
    rf.plot.events(fit, ax=ax)
    assert shown(ax.get_yticklabels()) == ["c (6/8)", "a (4/12)", "b (0/4)"]
    assert [bar.get_width() for bar in ax.patches] == [6, 4, 0]
    assert_allclose(ax.lines[0].get_xdata(), np.array([8, 12, 4]) * fit.predict(kind="population").probability[0])


def test_many_clusters_are_one_shape_with_every_event(ax):
    data = datasets.cluster_trial([0] * 90 + [1] * 7 + [4] * 3, [0] * 80 + [2] * 20, 5)
    (shape,) = rf.plot.events(data.fit(), ax=ax).collections
    x, y = shape.get_paths()[0].vertices.T
    assert abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2 == data.y.sum()


def test_proportions_average_the_predictions_of_the_same_rows(ax):
    frame = datasets.published("MASS", "birthwt")
    fit = rf.formula.logistic("low ~ age + C(race)", frame, penalty="firth")
    rf.plot.proportions(fit, "C(race)", ax=ax)
    means = frame.assign(predicted=fit.predict().probability).groupby("race")[["low", "predicted"]].mean()
    assert_allclose([bar.get_width() for bar in ax.patches], means["low"])
    assert_allclose(ax.lines[0].get_xdata(), means["predicted"])


def test_ordinal_proportions_have_a_bar_for_every_declared_level(ax):
    fit, codes, arm = ratings()
    rf.plot.proportions(fit, SLOPE, ax=ax)
    want = [np.mean(codes[arm == value] == level) for level in range(5) for value in (0, 1)]
    assert_allclose([bar.get_width() for bar in ax.patches], want)


def test_probabilities_are_points_for_labels_and_sorted_curves_for_numbers(ax):
    prediction = ratings()[0].predict([1, 0, 0.5])
    rf.plot.probabilities(prediction, pd.Series([1, 0, 0.5], name="dose"), ax=ax)
    assert_allclose([line.get_ydata() for line in ax.lines], prediction.probability[[1, 2, 0]].T)
    assert ax.get_xlabel() == "dose"
    ax = rf.plot.probabilities(prediction, list("abc"), ax=Figure().subplots())
    limits = np.array([lines.get_segments() for lines in ax.collections])[..., 0]
    assert_allclose(limits.T, [prediction.low, prediction.high])


@pytest.mark.parametrize("parse_math", [True, False])
def test_labels_stay_text(parse_math):
    fit = ratings()[0]
    with matplotlib.rc_context({"text.parse_math": parse_math}):
        figure = Figure(figsize=(12, 6))
        axes = figure.subplots(2, 3).ravel()
        rf.plot.events(fit, ax=axes[0])
        rf.plot.proportions(fit, SLOPE, ax=axes[1])
        rf.plot.probabilities(fit.predict([0, 1]), ["$^$", "_"], ax=axes[2])
        rf.plot.forest(fit, ax=axes[3])
        rf.plot.profile(fit, SLOPE, ax=axes[4])
        rf.plot.bootstrap(fit.test(SLOPE, n_resamples=19, rng=1), ax=axes[5])
        figure.draw_without_rendering()  # None of the labels would parse as mathematics.
    for ax in axes[:3]:
        texts = ax.get_legend().get_texts()[:5]
        assert (shown(texts) if parse_math else [text.get_text() for text in texts]) == LEVELS


@pytest.mark.parametrize(
    "data",
    [
        datasets.event_free_arm(),
        datasets.homogeneous_trial(),
        datasets.all_or_none_trial(),
        datasets.cluster_trial([0, 0], [0, 0], 3),
        datasets.cluster_trial([0, 0], [3, 3], 3),
    ],
    ids=["separated", "tau 0", "tau infinite", "no events", "completely separated"],
)
def test_awkward_fits_draw_on_finite_axes(data):
    fit, figure = data.fit(names=["a name that goes on and on " * 9]), Figure(figsize=(12, 8))
    axes = figure.subplots(4, 2).ravel()
    rf.plot.forest(fit, ax=axes[0])
    rf.plot.forest(fit, [*fit.names, "tau"], ax=axes[1])
    rf.plot.profile(fit, fit.names[1], ax=axes[2])
    rf.plot.profile(fit, "tau", ax=axes[3])
    rf.plot.bootstrap(fit.bootstrap_test(fit.names[1], n_resamples=19, rng=1), ax=axes[4])
    rf.plot.events(fit, ax=axes[5])
    rf.plot.proportions(fit, ax=axes[6])
    rf.plot.probabilities(fit.predict([0, 1]), ax=axes[7])
    figure.draw_without_rendering()
    assert np.isfinite([ax.axis() for ax in axes]).all()
    assert len(shown(axes[0].get_yticklabels())[0]) < 70


def test_mistakes_are_named_before_a_figure_opens(trial):
    plain, figures = datasets.birthwt().fit(), plt.get_fignums()
    for error, message, draw in [
        (TypeError, "fit.test", lambda: rf.plot.bootstrap(trial)),
        (TypeError, "fit.predict", lambda: rf.plot.probabilities(trial)),
        (TypeError, "ax must be one", lambda: rf.plot.forest(trial, ax=Figure().subplots(2))),
        (ValueError, "names is empty", lambda: rf.plot.forest(trial, [])),
        (ValueError, "Did you mean 'treated'", lambda: rf.plot.proportions(trial, "treatd")),
        (ValueError, "no groups", lambda: rf.plot.events(plain)),
        (ValueError, "at most 100", lambda: rf.plot.probabilities(plain.predict())),
        (ValueError, "x has 1 value", lambda: rf.plot.probabilities(plain.predict(), [1])),
        (ValueError, "not one curve", lambda: rf.plot.probabilities(plain.predict(), datasets.birthwt().X[:, 0])),
    ]:
        with pytest.raises(error, match=message):
            draw()
    assert plt.get_fignums() == figures
