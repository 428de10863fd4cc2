"""The declared scale of an ordinal outcome: reading it, merging it, counting it and reporting on it."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rarefit as rf
from checks import text_of

LEVELS = ["none", "mild", "moderate", "severe"]
RNG = np.random.default_rng(5)
X = RNG.normal(size=120)
CODES = np.digitize(X + RNG.logistic(size=120), [-1, 0, 1.5])
TEXT = np.array(LEVELS, object)[CODES]
SITE = np.tile(["north", "south", "west"], 40)
DATA = pd.DataFrame({"y": TEXT, "x": X, "site": SITE, "ward": np.arange(120) // 20})
CAPPED = np.where((SITE == "north") & (CODES == 3), "moderate", TEXT)


def codes_of(result):
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize(
    ("y", "levels"),
    [
        (TEXT, LEVELS),
        (TEXT.tolist(), np.array(LEVELS)),
        (pd.Series(TEXT, dtype="category"), iter(LEVELS)),
        (pd.Categorical(TEXT, LEVELS, ordered=True), None),
        (pd.Series(TEXT, dtype=pd.CategoricalDtype(LEVELS, ordered=True)), None),
        (pd.DataFrame({"y": pd.Categorical(TEXT, LEVELS, ordered=True)}), None),
        (pd.Categorical(TEXT, LEVELS[::-1], ordered=True), LEVELS),
        (pl.Series(TEXT.tolist(), dtype=pl.Enum(LEVELS)), None),
    ],
)
def test_levels_match_by_label(y, levels):
    fit = rf.ordinal(y, X, levels=levels)
    assert fit.names == ("none|mild", "mild|moderate", "moderate|severe", "x0")
    assert_allclose(fit.params, rf.ordinal(CODES, X).params)


@pytest.mark.parametrize("y", [CODES + 8, CODES + 8.0, pd.array(CODES + 8, "Int64"), pd.Categorical(CODES + 8)])
def test_numeric_codes_are_in_numeric_order(y):
    assert rf.ordinal(y).names == rf.formula.ordinal("y ~ 1", {"y": y}).names == ("8|9", "9|10", "10|11")


def test_single_precision_codes_match_their_levels():
    assert rf.ordinal(np.float32(CODES / 10), levels=[0, 0.1, 0.2, 0.3]).names[1] == "0.1|0.2"


@pytest.mark.parametrize("formula", ["y ~ x", "Q('y') ~ x"])
def test_unused_categories_are_kept(formula):
    scale = [*LEVELS, "fatal"]
    for y in pd.Categorical(TEXT, scale, ordered=True), pl.Series(TEXT.tolist(), dtype=pl.Enum(scale)):
        for fit in rf.ordinal(y, X), rf.formula.ordinal(formula, {"y": y, "x": X}):
            assert (fit.names[3], fit.params[3]) == ("severe|fatal", np.inf)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (TEXT, {}, "no order.*levels="),
        (pd.Categorical(TEXT), {}, "no order"),
        (pl.Series(TEXT.tolist(), dtype=pl.Categorical), {}, "no order"),
        (CODES.astype(str), {}, "looks numeric but holds text"),
        (CODES.astype(str), {"levels": range(4)}, "Text does not match a number"),
        (np.r_[["modrate"] * 2, TEXT[2:]], {"levels": LEVELS}, "2 rows with the value 'modrate'.*mean 'moderate'"),
        (np.r_[9, CODES[1:]], {"levels": range(4)}, "1 row with the value 9.*nearest level is 3"),
        (TEXT, {"levels": [*LEVELS, "mild"]}, "repeats 'mild'"),
        (CODES, {"levels": [0, 1, "1", 2, 3]}, "repeats 1, '1'"),
        (TEXT, {"levels": set(LEVELS)}, "lowest to highest"),
        (TEXT, {"levels": [*LEVELS, None]}, "none missing"),
        (np.ones(120), {}, "is 1 in every row"),
        (np.ones(120), {"levels": [1]}, "at least two"),
        (np.r_[np.nan, CODES[1:]], {}, "1 missing value"),
        (pd.Categorical([None, *TEXT[1:]], LEVELS, ordered=True), {}, "1 missing value"),
        (pl.Series([None, *TEXT[1:]], dtype=pl.Enum(LEVELS)), {}, "1 missing value"),
        (CODES, {"levels": range(10**9)}, "at most 200"),
        (CODES, {"penalty": "soft"}, "Use penalty='firth'"),
        (CODES, {"penalty": "firth", "groups": SITE}, "Use penalty=None"),
        (CODES, {"penalty": "soft", "groups": SITE}, "does not apply.*Use penalty="),
        (CODES, {"names": ["0|1"]}, "two parameters"),
        (CODES, {"not_offered": [3]}, "must map each level"),
        (CODES, {"not_offered": {4: X > 0}}, "names 4"),
        (CODES, {"not_offered": {3: np.arange(120)}}, "True or False"),
        (CODES, {"not_offered": {3: [True]}}, "has 1 row"),
    ],
)
def test_bad_input_is_refused_by_both_entry_points(y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rf.ordinal(y, X, **options)
    if "groups" not in options and "names" not in options:
        with pytest.raises((ValueError, TypeError), match=message.replace("1 missing value", "missing values in 1")):
            rf.formula.ordinal("y ~ x", {"y": y, "x": X}, **options)


def test_a_continuous_outcome_is_refused():
    with pytest.raises(ValueError, match=r"1,000 levels.*at most 200"):
        rf.ordinal(np.linspace(0, 1, 1000))


def test_thresholds_take_the_place_of_the_intercept():
    with pytest.raises(ValueError, match="cannot be removed"):
        rf.formula.ordinal("y ~ 0 + site", DATA, levels=LEVELS)
    with pytest.raises(ValueError, match=r"constant .* Remove it: the thresholds"):
        rf.ordinal(CODES, np.c_[np.ones(120), X])


@pytest.mark.parametrize("codes", [[1, 2, 4, 5], [1, 3, 5, 7]])
def test_a_gap_in_codes_never_silently_sets_the_spacing(codes):
    y = np.array(codes)[CODES]
    assert codes_of(rf.ordinal(y).level_counts()) == ["skipped_codes"]
    with pytest.raises(ValueError, match=r"gaps.*levels="):
        rf.ordinal(y, X, family="adjacent")
    plain = rf.ordinal(CODES, X, family="adjacent").params
    assert_allclose(rf.ordinal(y, X, family="adjacent", levels=codes).params, plain)
    assert_allclose(rf.ordinal(25 * CODES, X, family="adjacent").params, plain)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("rows", [{"site": "north"}, {"site": ["north"], "ward": range(6)}, "short", SITE == "north"])
def test_structural_absence_loses_the_same_rows(frame, rows):
    y, x = CAPPED.tolist(), X.copy()
    y[9], y[0], x[[0, 1]] = "severe", "severe", np.nan
    data = frame({"y": y, "x": x, "site": SITE, "short": SITE == "north", "ward": DATA.ward.to_numpy()})
    fit = rf.formula.ordinal("y ~ x + site", data, levels=LEVELS, missing="drop", not_offered={"severe": rows})
    found = fit.level_counts()
    assert found.contradicting_rows["severe"].tolist() == [9]
    assert found.by_predictor["site"].offered[:, 3].tolist() == [0, 39, 40]
    assert codes_of(found)[:2] == ["contradicts_not_offered", "structural_absence"]
    assert "at position 9" in text_of(fit.summary())


def test_structural_zeros_are_told_from_sampling_zeros():
    north = SITE == "north"
    plain = rf.ordinal(CAPPED, north, levels=LEVELS)
    declared = rf.ordinal(CAPPED, north, levels=LEVELS, not_offered={"severe": north})
    assert_array_equal(plain.params, declared.params)
    assert codes_of(plain.level_counts()) == ["sampling_zeros"]
    assert codes_of(declared.level_counts()) == ["structural_absence"]
    table = declared.level_counts().by_predictor["x0"]
    assert np.argwhere(table.structural_zeros).tolist() == [[1, 3]]
    assert not table.sampling_zeros.any()
    assert "One pooled model does not fit" in text_of(declared.summary())
    assert "structural_absence" in codes_of(declared.test("x0", n_resamples=19, rng=0))


def test_a_misspelled_subgroup_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'north'"):
        rf.formula.ordinal("y ~ x", DATA, levels=LEVELS, not_offered={"severe": {"site": "nroth"}})


@pytest.mark.parametrize("merge", [["severe", "moderate"], [LEVELS[2:]], {"bad": LEVELS[2:]}])
@pytest.mark.parametrize(
    ("column", "frame"),
    [(pd.Series, pd.DataFrame), (pl.Series, pl.DataFrame), *((list, f) for f in (dict, pd.DataFrame, pl.DataFrame))],
)
def test_a_merged_outcome_keeps_its_order_and_its_history(column, frame, merge):
    merged = rf.merge_levels(column(TEXT.tolist()), LEVELS, merge)
    gappy = rf.merge_levels(column([*TEXT, None]), LEVELS, merge)
    stored = rf.formula.ordinal("y ~ x", frame({"y": gappy, "x": np.r_[X, 0]}), missing="drop")
    for fit in rf.ordinal(merged, X), pickle.loads(pickle.dumps(stored)):
        assert_allclose(fit.params, rf.ordinal(np.minimum(CODES, 2), X).params)
        assert "Merged: 'moderate', 'severe' into" in text_of(fit.summary())


def test_merging_again_remembers_every_part_and_keeps_empty_levels():
    once = rf.merge_levels(CODES, range(5), [0, 1])
    assert_array_equal(once == 3, CODES == 3)
    fit = rf.ordinal(rf.merge_levels(once, None, ["[0+1]", 2]))
    assert fit.names == ("[0+1+2]|3", "3|4")
    assert "0, 1, 2 into" in text_of(fit.summary())
    assert "Merged" not in rf.ordinal(["[0,1e+03]", "more"], levels=["[0,1e+03]", "more"]).summary()


@pytest.mark.parametrize(
    ("merge", "message"),
    [
        (["none", "moderate"], "not adjacent: between them lies 'mild'"),
        (["none", "mld"], "Did you mean 'mild'"),
        ([LEVELS[:2], LEVELS[1:3]], "'mild' twice"),
        (["mild"], "at least two different"),
        (LEVELS, "every level"),
        ({"none": LEVELS[2:]}, "same name"),
        ({"severe": "moderate"}, "merge must be"),
    ],
)
def test_bad_merges_are_refused(merge, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rf.merge_levels(TEXT, LEVELS, merge)


def test_merging_and_counting_need_no_pandas():
    script = (
        "import sys; sys.modules['pandas'] = None; import rarefit as rf\n"
        "fit = rf.ordinal(rf.merge_levels(list('abcdab'), list('dcba'), ['b', 'c']))\n"
        "assert fit.level_counts().counts.tolist() == [1, 3, 2] and 'Merged' in fit.summary()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_level_counts_match_weighted_cross_tabulations():
    data = DATA.assign(w=np.arange(120) % 4)
    scale = [*LEVELS, "fatal"]
    found = rf.formula.ordinal("y ~ x + site + (1 | ward)", data, levels=scale, weights="w").level_counts()
    long = data.loc[data.index.repeat(data.w)].reset_index()
    quarters = np.searchsorted(np.quantile(long.x, [0.25, 0.5, 0.75], method="inverted_cdf"), long.x)
    tables = found.by_predictor["site"], found.by_predictor["x"], found.by_cluster
    for table, by in zip(tables, [long.site, quarters, long.ward], strict=True):
        assert_array_equal(table.counts, pd.crosstab(by, long.y).reindex(columns=scale, fill_value=0))
    shares = np.array([long.y.isin(scale[: k + 1]).mean() for k in range(4)])
    assert_allclose(found.information, len(long) * shares * (1 - shares))
    assert "site: north" in found.report()
    with pytest.raises(ValueError, match="for ordinal fits"):
        rf.logistic(CODES > 1).level_counts()


@pytest.mark.parametrize("family", ["cumulative", "adjacent", "continuation"])
@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize("penalty", [None, "firth"])
def test_an_empty_level_is_not_a_separation(family, place, penalty):
    scale = [*LEVELS[:place], "unused", *LEVELS[place:]]
    fit = rf.ordinal(TEXT, X, levels=scale, family=family, penalty=penalty)
    text = text_of(fit.summary())
    assert "No observation has the level 'unused'" in text
    assert "unused (0)" in text
    assert "separated" not in text
    if penalty is None:
        note = text.partition("No observation")[2]
        assert [repr(name) in note for name in fit.names] == (~np.isfinite(fit.params)).tolist()


@pytest.mark.parametrize("groups", [None, SITE])
def test_a_separated_summary_names_only_a_penalty_that_applies(groups):
    fit = rf.ordinal(TEXT, (CODES == 3) & (X > 1), levels=["unused", *LEVELS], groups=groups)
    text = text_of(fit.summary())
    assert "separated: no finite estimate exists for 'x0'." in text
    assert "No observation has the level 'unused'" in text
    assert ('penalty="firth"' in text, "soft" in text) == (groups is None, False)


def test_odds_ratios_are_only_for_slopes_under_the_logit():
    fit = rf.ordinal(CODES, X)
    assert_allclose(fit.to_frame().odds_ratio, [np.nan] * 3 + [np.exp(fit.params[3])])
    for link in "probit", "cloglog":
        fit = rf.ordinal(CODES, X, link=link)
        assert "odds" not in str(fit.summary()).lower()
        assert "odds_ratio" not in fit.to_frame()


@pytest.mark.parametrize(
    ("family", "link", "phrase", "ratio"),
    [
        ("cumulative", "logit", "above any split", lambda p: (p[1] + p[2]) / p[0]),
        ("adjacent", "logit", "against the one below", lambda p: p[2] / p[1]),
        ("continuation", "logit", "going beyond", lambda p: p[2] / p[1]),
        ("cumulative", "cloglog", "exp(-slope) is the hazard", lambda p: -1 / np.log1p(-p[0])),
        ("continuation", "cloglog", "exp(-slope) is the hazard", lambda p: -1 / np.log1p(-p[0])),
    ],
)
def test_the_summary_gives_the_direction_of_a_slope(family, link, phrase, ratio):
    fit = rf.ordinal([0, 1, 2] * 2, [0, 0, 0, 1, 1, 1], weights=[9, 5, 3, 3, 5, 9], family=family, link=link)
    assert phrase in text_of(fit.summary())
    draws = fit.simulate(2000, rng=0).sum(axis=0)
    low, high = (counts / counts.sum() for counts in (draws[:3].sum(axis=0), draws[3:].sum(axis=0)))
    assert_allclose(ratio(high) / ratio(low), np.exp(fit.params[2]), rtol=0.08)


@pytest.mark.parametrize("column", [list, pd.Series])
def test_restating_the_levels_keeps_the_record_of_a_merge(column):
    merged = rf.merge_levels(column(TEXT), LEVELS, {"bad": LEVELS[2:]})
    assert "'severe' into 'bad'" in text_of(rf.ordinal(merged, levels=["bad", "mild", "none"]).summary())
