"""Predictions say which rows they are for, and one call draws them along a variable."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import rarefit as rf

ARMS = ["<b>new</b>", "_$old^$"]


@pytest.fixture(scope="module")
def data():
    rng, patient = np.random.default_rng(1), np.arange(60).repeat(5)
    frame = pd.DataFrame({"patient": patient, "month": np.tile([0, 1, 3, 6, 12], 60), "low": patient % 7 + 40.5})
    latent = 2 * rng.normal(size=60)[patient] - 0.2 * frame.month + rng.logistic(size=300)
    return frame.assign(arm=np.array(ARMS)[patient % 2], y=1 * (latent > 0), score=np.digitize(latent, [-1, 1]))


@pytest.fixture(scope="module")
def fit(data):
    return rf.formula.logistic("y ~ arm * np.log1p(month) + low + (1 | patient)", data)


def test_the_default_is_the_populations_risk(fit, data):
    assert_array_equal(fit.predict(), fit.predict(kind="population"))
    late = data[data.month == 12]
    assert (fit.predict(late).probability > fit.predict(late, kind="typical").probability).all()


def test_a_formula_shows_its_variables_as_they_were_given(fit, data):
    new = pd.DataFrame({"arm": ARMS, "month": 12, "low": 41.25, "unused": 0})
    found = fit.predict(new)
    new.loc[0, "month"] = 1
    assert str(found).splitlines()[4].split()[:4] == ["0", ARMS[0], "12", "41.25"]
    assert "&lt;b&gt;new" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
    assert list(found.to_frame()) == ["probability", "low", "high", "arm", "month", "low_"]
    assert_array_equal(found.to_frame().low, found.low)
    columns = ["arm", "month", "patient"]
    assert_array_equal(fit.predict(kind="cluster").to_frame()[columns], data[columns])


def test_covariates_follow_dropped_rows_and_levels(data):
    gaps = data.assign(month=data.month.where(data.index % 7 > 0))
    found = rf.formula.ordinal("score ~ month", gaps, missing="drop").predict()
    assert_array_equal(found.to_frame().month, gaps.month.dropna().repeat(3))
    assert str(found).splitlines()[3].split()[:3] == ["row", "month", "level"]


def test_of_many_columns_those_that_vary_are_printed(data):
    X, new = np.random.default_rng(2).normal(size=(300, 9)), np.zeros((2, 9))
    new[1, 8] = 2
    found = rf.logistic(data.y, X).predict(new)
    assert str(found).splitlines()[3].split()[1:7] == ["x0", "x1", "x2", "x3", "x4", "x8"]
    assert_array_equal(found.to_frame().iloc[:, 3:], new)


def test_curves_bands_and_shares_of_each_arm(fit, data):
    ax = rf.plot.risks(fit, "month", "arm", observed=True, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    for arm, curve, dots, band in zip(ARMS, ax.lines[::2], ax.lines[1::2], ax.collections, strict=True):
        expected = fit.predict({"arm": arm, "month": curve.get_xdata(), "low": 43.5})
        assert_allclose(curve.get_ydata(), expected.probability)
        assert_allclose(np.unique(band.get_paths()[0].vertices[:, 1]), np.unique([expected.low, expected.high]))
        assert_allclose(dots.get_xydata(), data[data.arm == arm].groupby("month").y.mean().reset_index())
    assert "low = 43.5" in ax.get_title("left")


def test_curves_of_ordinal_levels_factors_offsets_and_arrays(data):
    graded = rf.formula.ordinal("score ~ C(month) + nominal(arm)", data, offset=data.low / 50)
    ax = rf.plot.risks(graded, "month", "arm", level=2, at={"offset": 1}, ax=Figure().subplots())
    expected = graded.predict({"month": [0, 1, 3, 6, 12], "arm": ARMS[1]}, offset=1)
    assert_allclose(ax.lines[1].get_ydata(), expected.probability[:, 2])
    assert len(rf.plot.risks(graded, "month", ax=Figure().subplots()).lines) == 3
    with pytest.raises(ValueError, match="level="):
        rf.plot.risks(graded, "month", "arm")
    plain = rf.logistic(data.y, np.arange(300))
    dots = rf.plot.risks(plain, "x0", observed=True, ax=Figure().subplots()).lines[1]
    assert_allclose(dots.get_xydata().T, np.reshape([np.arange(300), data.y], (2, 10, 30)).mean(axis=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "mnth"}, "'month'"),
        ({"x": "arm"}, "must be numeric"),
        ({"x": "month", "at": {"month": 1}}, "only one of"),
        ({"x": "month", "level": 1}, "ordinal"),
        ({"x": "month", "kind": "cluster"}, "'population' or"),
    ],
)
def test_mistakes_are_named(fit, options, message):
    with pytest.raises(ValueError, match=message):
        rf.plot.risks(fit, **options)


def test_an_infinite_slope_leaves_limits_in_the_rows_that_it_does_not_reach():
    rng, g, x = np.random.default_rng(1), np.arange(12).repeat(40), np.tile([0, 1], 240)
    y = np.where(x, g % 2, rng.random(480) < expit(-1))
    found = rf.formula.logistic("y ~ x + (1 + x || g)", {"y": y, "x": x, "g": g}).predict(kind="cluster")
    assert_array_equal([found.low[1], found.high[1]], [0, 1])
    assert 0.05 < found.low[0] < found.probability[0] < found.high[0] < 0.6
