"""Extreme shapes and values give a sound answer or the package's own ValueError or TypeError.

Each seed is one case. Set RAREFIT_FUZZ to a range of seeds, such as 100:2000, for a longer run.
"""

import os
import pickle
import random
import traceback
import warnings
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import rarefit as rf

SEEDS = range(*map(int, os.environ.get("RAREFIT_FUZZ", "0:20").split(":")))
SCALES = [1e-320, 1e-300, 1e-160, 1e-99, 1e-20, 1e20, 1e99, 1e160, 1e300, 1e308]
JUNK = [None, True, -1, 0, 0.5, 2**63, 10**300, 1e-320, 1e308, np.nan, np.inf, 1j, "", "x0", "a" * 10_000, b"x"]
JUNK += [object(), (), [], [None], {}, {1: 2}, {"a"}, range(3), np.array(["2020"], "datetime64[Y]")]
ODD_CONTAINERS = [[[]], [[1], [1, 2]], np.array(1.0), np.zeros((0, 2)), np.ones((2, 2, 2)), np.zeros(2, "i4,f8")]
ODD_CONTAINERS += [pd.DataFrame(), pd.NA]

pytestmark = pytest.mark.filterwarnings("ignore::rarefit.exceptions.RarefitWarning")


def attempt(function, *args, **options):
    """The result, which must print, or None after a refusal that the package wrote itself."""
    try:
        result = function(*args, **options)
    except (ValueError, TypeError) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if "rarefit" not in Path(last.filename).parts[-4:-1] or not last.line.startswith("raise"):
            raise
        return None
    assert repr(result)
    return result


def is_probability(values):
    return not np.any((np.asarray(values) < 0) | (np.asarray(values) > 1))


def extreme_data(seed, n_levels):
    """Ordinary data with up to two things wrong or extreme."""
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    n = pick.choice([1, 2, 3, 4, 7, 8, 9, 17, 33, 65])
    p = pick.choice([0, 1, 1, 2, 3, min(n - 1, 8)])
    X = rng.normal(size=(n, p)) if pick.random() < 0.7 else rng.integers(0, 2, (n, p)).astype(float)
    data = {"y": rng.integers(0, n_levels, n), "X": X}
    if pick.random() < 0.35:
        data["groups"] = rng.integers(0, pick.choice([2, 3, n]), n)
    for twist in pick.choices(range(10), k=2):
        if twist == 0 and p:
            X[:, 0] = np.clip(X[:, 0], -1, 1) * pick.choice(SCALES)
        elif twist == 1 and p:
            X[:, -1] += pick.choice([1e6, 1e12, 1e17])
        elif twist == 2 and p:
            X[0, 0] = pick.choice([1e4, 1e8, *SCALES])
        elif twist == 3:
            data["offset"] = rng.uniform(pick.choice([-1, 1]), 1, n) * pick.choice([1e-320, 5, 40, 800, 1e4, 1e300])
        elif twist == 4:
            data["weights"] = rng.integers(0, 3, n) * pick.choice([1, 1, 10**4, 10**6, 2**45])
        elif twist == 5 and n_levels == 2:
            data["trials"] = np.full(n, pick.choice([3, 10**6, 10**12 // n, 2**52]))
            data["y"] = rng.binomial(data["trials"], pick.choice([1e-15, 0.3, rng.random(n)]))
        elif twist == 6:
            data["y"] = pick.choice([np.sort(data["y"]), 0 * data["y"], (np.arange(n) == 0) * 1])
            X.sort(axis=0)
    if pick.random() < 0.3:
        data["penalty"] = "soft" if "groups" in data else "firth"
    return data


def calls_on(fit):
    h, quick = fit.names[-1], {"n_resamples": 9, "rng": 0}
    return {
        "wald_test": {"h": h},
        "lr_test": {"h": h},
        "score_test": {"h": h},
        "bootstrap_test": {"h": h, **quick, "double": True, "stop_after": None, "workers": 1, "progress": None},
        "test": {"h": h, **quick},
        "exact_test": {"h": h, "alternative": "two-sided", "midp": False, **quick},
        "confidence_interval": {"confidence_level": 0.95, "method": "profile", "names": None},
        "calibration": {"h": h, "n_simulations": 2, "alpha": 0.05, "effect": None, **quick},
        "profile": {"name": h},
        "simulate": {"n_simulations": 2, "rng": 0, "null": None},
        "refit": {"outcomes": None, "h": h, "totals": None},
        "predict": dict.fromkeys(["new", "groups", "offset", "correction", "prevalence"]) | {"kind": "typical"},
        "random_effects": {"confidence_level": 0.95},
        "influence": {"h": h, "clusters": None, "alpha": 0.05},
        "diagnose": {"influence": False, "min_count": 5},
        "remedies": {"term": h, "collapse": None, "drop": None, "scores": None, "n_resamples": 40},
        "level_counts": {},
        "common_slope_test": quick,
        "compare_families": {"h": h, "confidence_level": 0.95, "n_resamples": 40},
        "summary": {"confidence_level": 0.95, "method": "calibrated", "n_resamples": 40, "rng": None, "workers": 1},
        "contrast": {"h": h, "alternative": "less", "n_resamples": 40},
        "anova": {"method": "calibrated", "n_resamples": 40},
        "methods": {"test": None, "interval": "profile"},
        "to_frame": {"confidence_level": 0.95, "n_resamples": 40},
    }


def exercise(fit, data, seed):
    pick = random.Random(seed)
    huge = np.max(data.get("trials", 1) * data.get("weights", 1)) >= 10**6  # Then rounding can defeat a search.
    huge |= np.max(np.abs(data.get("offset", 0))) > 1000
    if not fit.converged:
        assert huge
        assert np.isnan([*fit.params, fit.loglik, np.nan if fit.tau is None else fit.tau]).all()
        return
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).params, fit.params, equal_nan=True)
    assert not (fit.se <= 0).any()
    calls = calls_on(fit)
    calls["refit"]["outcomes"] = fit.simulate(2, rng=seed)
    calls["predict"]["kind"] = pick.choice(["typical", "cluster", "population"])
    for name in pick.sample(sorted(calls), 6):
        try:
            result = attempt(getattr(fit, name), **calls[name])
        except ArithmeticError as error:
            if not huge or "did not converge" not in str(error):
                raise
            continue
        assert is_probability(getattr(result, "pvalue", 0))
        assert is_probability(getattr(result, "probability", 0))
        if name == "confidence_interval":
            assert not ((result[0] > fit.params) | (result[1] < fit.params)).any()


def assert_same_infinities(fit, function, data):
    """Which estimates diverge does not depend on units, offsets or the size of a weight."""
    if fit.converged and not {"groups", "penalty"} & set(data):
        tame = {"X": data["X"] / abs(data["X"]).max(axis=0), "offset": None}
        tame["weights"] = np.minimum(data.get("weights", 1), 1)
        assert np.array_equal(np.isfinite(fit.params), np.isfinite(function(**data | tame).params))


@pytest.mark.parametrize("seed", SEEDS)
def test_logistic(seed):
    data = extreme_data(seed, 2)
    attempt(rf.diagnose, **{key: value for key, value in data.items() if key != "penalty"})
    if (fit := attempt(rf.logistic, **data)) is None:
        return
    exercise(fit, data, seed)
    assert_same_infinities(fit, rf.logistic, data)
    if not {"groups", "penalty"} & set(data) and np.isfinite(fit.params).all():
        X, trials, weights = np.c_[np.ones(len(data["y"])), data["X"]], data.get("trials", 1), data.get("weights", 1)
        eta = X @ fit.params + data.get("offset", 0)
        residuals = weights * (data["y"] * special.expit(-eta) - (trials - data["y"]) * special.expit(eta))
        rounding = 1e-15 * (abs(X) @ abs(fit.params)).max()
        score = residuals @ (X / abs(X).max(axis=0))
        assert abs(score).max() <= (1e-6 + rounding) * np.sum(weights * trials * X[:, 0])


@pytest.mark.parametrize("seed", SEEDS)
def test_matched_sets(seed):
    data = extreme_data(seed + 3 * 10**6, 2)
    data["strata"] = data.pop("groups", np.arange(len(data["y"])) // (2 + seed % 4))
    if (fit := attempt(rf.logistic, **data | {"penalty": data.get("penalty") and "firth"})) is not None:
        exercise(fit, data, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_ordinal(seed):
    pick = random.Random(-seed)
    n_levels = pick.choice([3, 3, 4, 9])
    family = pick.choice(["cumulative", "adjacent", "continuation"])
    link = "logit" if family == "adjacent" else pick.choice(["logit", "probit", "cloglog"])
    data = extreme_data(seed + 10**6, n_levels)
    data |= {"levels": range(n_levels), "family": family, "link": link}
    if (fit := attempt(rf.ordinal, **data)) is not None:
        exercise(fit, data, seed)
        assert_same_infinities(fit, rf.ordinal, data)
        assert "penalty" in data or not fit.loglik > 1e-9


def test_a_column_that_spans_all_doubles_does_not_split_clusters():
    with pytest.raises(ValueError, match="Change its units"):
        rf.logistic([0, 1] * 20, np.linspace(-1, 1, 40) * 1e308, groups=np.arange(40) % 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_tables(seed):
    pick = random.Random(seed)
    sizes = pick.sample([0, 0, 1, 2, 7, 1000, 10**6, 2**31, 2**32 - 1], 3)
    table = np.reshape(pick.choices(sizes, k=4), (2, 2))
    tails = [rf.fisher_exact(table, side, midp=True).pvalue for side in ("less", "greater")]
    assert sum(tails) == pytest.approx(1) or 0 in (*table.sum(0), *table.sum(1))
    test = rf.fisher_exact(table, two_sided=pick.choice(["minlike", "central", "blaker"]))
    assert 0 <= test.pvalue <= 1
    for result in (
        test,
        rf.odds_ratio(table),
        attempt(rf.stratified_exact, [np.minimum(table, 10**5), np.minimum(table, 9)]),
    ):
        if result is not None:
            low, high = result.confidence_interval(pick.choice([0.5, 0.95, 1 - 1e-16]))
            assert 0 <= low <= high
            assert (high == np.inf) == (table[0, 1] == 0 or table[1, 0] == 0)
    totals = np.minimum(table.sum(axis=1), 2**32 - 1)
    for compare in rf.risk_difference, rf.risk_ratio:
        risks = compare(table[0, 0], totals[0], table[1, 0], totals[1], labels=["rash"])
        low, high = risks.confidence_interval(pick.choice([0.5, 0.95, 1 - 1e-16]))
        assert low <= (high if np.isnan(risks.statistic) else risks.statistic) <= high
        assert 0 <= risks.pvalue <= risks.adjusted_pvalues() <= 1
        assert "rash" in repr(risks)
    wide = np.c_[table, pick.choices([0, 1, 2], k=2)]
    assert 0 < rf.fisher_exact(wide, n_resamples=20, rng=seed).pvalue <= 1
    assert 0 <= rf.fisher_exact(np.minimum(wide, [[9], [2**32]])).pvalue <= 1


@pytest.mark.parametrize("seed", SEEDS)
def test_scans(seed):
    pick, rng, data = random.Random(seed), np.random.default_rng(seed), extreme_data(seed + 2 * 10**6, 2)
    shape = len(data["y"]), pick.choice([0, 1, 9])
    genotypes = rng.choice(pick.choice([[0, 1], [0, 0, 0, 0, 2], [2, np.nan], [0, 1e-300], [0, 0.3, 1.7]]), shape)
    genotypes = pick.choice([np.asfortranarray, sparse.csc_array, sparse.csr_array])(genotypes)
    attempt(rf.collapse_variants, genotypes, rng.integers(0, 2, shape[1]))
    result = attempt(rf.scan, data["y"], genotypes, data["X"], confidence_level=pick.choice([None, 0.95]))
    if result is not None:
        assert is_probability([result.pvalue, result.firth_pvalue, result.fisher_pvalue])


@pytest.mark.parametrize("seed", SEEDS)
def test_published_numbers(seed):
    pick = random.Random(seed)
    estimates, variances = np.reshape(pick.choices([1.0, 3.0, *SCALES], k=4), (2, 2))
    k = pick.choice([1, 2])
    if (test := attempt(rf.wald_test, estimates[:k], np.diag(variances[:k]))) is not None:
        exact = sum(Fraction(b) ** 2 / Fraction(v) for b, v in zip(estimates[:k], variances[:k], strict=True))
        assert test.pvalue == pytest.approx(stats.chi2.sf(float(min(exact, 10**6)), k))
    if (test := attempt(rf.lr_test, *-estimates, pick.choice([1, 2, 10**6]))) is not None:
        assert 0 <= test.pvalue <= 1


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {"y": rng.integers(0, 2, 40), "grade": rng.integers(0, 3, 40), "a": rng.normal(size=40)}
    return pd.DataFrame(columns | {"b": rng.integers(0, 2, 40), "f": list("pqrs") * 10, "g": np.arange(40) // 8})


@pytest.mark.parametrize("seed", SEEDS)
def test_hypothesis_strings(seed, frame):
    pick, fit = random.Random(seed), rf.formula.logistic("y ~ a * b + f", frame)
    tokens = [*"ab+-*/()=,:`'[]^ \0\N{MINUS SIGN}f0", "f[T.q]", "tau", "1e308", "1e-320", "1e999", "1e20", "2"]
    for _ in range(30):
        attempt(fit.wald_test, "".join(pick.choices(tokens, k=pick.randrange(8))))
    factor, value = pick.choices([1, 50, 1e4, *SCALES], k=2)
    for method in fit.wald_test, fit.lr_test, fit.score_test:
        test = attempt(method, f"{factor}*a - {pick.choice([0, 1])}*b = {value}")
        assert is_probability(getattr(test, "pvalue", 0))


@pytest.mark.parametrize("piece", ["(", "-", "a+", "a,", "a=", "a:", "`", "9", "z", "(a)*"])
def test_long_strings(piece, frame):
    attempt(rf.formula.logistic("y ~ a", frame).lr_test, piece * 20_000 + "a")
    attempt(rf.formula.logistic, "y ~ " + piece * 2000 + "a" + ")" * 2000 * (piece == "("), frame)


@pytest.mark.parametrize("seed", SEEDS)
def test_formula_strings(seed, frame):
    pick = random.Random(seed)
    terms = [*"abfgy01.", "(1|g)", "(a|g)", "(1|)", "C(g)", "log(a)", "I(1/b)", "I(a*1e308)", "poly(a,50)", "offset(a)"]
    terms += ["bs(a,df=3)", "scale(b)", "{a}", "`", "()", "C()", "'a'", "np", "a[0]", "1e999", "(a+b)**99", "I(1)"]
    for _ in range(4):
        right = "".join(pick.choice(terms) + pick.choice("+++++-*:/^|~") for _ in range(pick.randrange(1, 4)))[:-1]
        function, left = pick.choice([(rf.formula.logistic, "y"), (rf.formula.ordinal, "grade")])
        if (fit := attempt(function, f"{left} ~ {right}", frame)) is not None:
            attempt(fit.predict, frame[: pick.choice([0, 1, 40])])
        attempt(rf.formula.diagnose, f"{left} ~ {right}", frame)


def valid_calls(frame):
    table, y, X = [[1, 2], [3, 4]], frame.y.to_numpy(), frame[["a", "b"]].to_numpy()
    shared = dict.fromkeys(["weights", "offset"])
    arrays = {"y": y, "X": X, "groups": None, "names": None, **shared}
    formula = {"formula": "y ~ a", "data": frame, "missing": "raise", **shared}
    binary = {"trials": None, "event": None}
    ordered = {"levels": None, "family": "cumulative", "link": "logit", "not_offered": None, "penalty": None}
    scanned = {"genotypes": X[:, 1:], "missing_code": None}
    yield rf.logistic, arrays | binary | {"intercept": True, "penalty": None}
    yield rf.ordinal, arrays | ordered | {"y": frame.grade}
    yield rf.diagnose, arrays | binary | {"levels": None, "family": None, "min_count": 5}
    yield rf.formula.logistic, formula | binary
    yield rf.formula.ordinal, formula | ordered | {"formula": "grade ~ a"}
    yield rf.fisher_exact, {"table": table, "alternative": "less", "two_sided": "minlike", "midp": False, "workers": 1}
    yield rf.fisher_exact, {"table": np.eye(3), "n_resamples": 9, "rng": 0}
    yield rf.odds_ratio, {"table": table, "kind": "sample"}
    yield rf.odds_ratio(table).confidence_interval, {"confidence_level": 0.9}
    yield rf.stratified_exact, {"tables": [table], "alternative": "less"}
    arms = {"events": [1, 0], "totals": 9, "reference_events": [0, 2], "reference_totals": 8, "labels": ["a", "b"]}
    yield rf.risk_difference, arms | {"alternative": "less", "null": 0.1, "workers": 1}
    yield rf.risk_ratio, arms | {"null": 2}
    yield rf.risk_ratio(**arms).summary, {"confidence_level": 0.9, "adjust": "bh", "sort": None, "max_rows": 1}
    yield rf.odds_ratio, {"table": [table], "labels": ["a"]}
    yield rf.logistic, {"y": y, "X": X, "strata": frame.g}
    yield rf.logistic(y, frame.b).exact_test, {"h": "b", "alternative": "less", "midp": True, "n_resamples": None}
    yield rf.merge_levels, {"y": frame.grade, "levels": [0, 1, 2], "merge": [0, 1]}
    yield rf.wald_test, {"params": [1, 2], "cov": np.eye(2), "R": None, "r": None}
    yield rf.lr_test, {"loglik_full": -1, "loglik_reduced": -2, "df": 1}
    yield rf.scan, scanned | {"y": y} | dict.fromkeys(["covariates", "names", "event", "confidence_level"])
    yield rf.collapse_variants, scanned | {"genes": ["A"], "how": "sum", "weights": [3], "max_frequency": 0.5}
    gene = rf.scan(y, scanned["genotypes"], names=["A"])
    yield rf.combine_scans, {"masks": gene, "variants": gene, "genes": ["A"]}
    for fit in rf.logistic(y, X, groups=frame.g), rf.ordinal(frame.grade, X):
        calls = calls_on(fit)
        calls["refit"]["outcomes"] = fit.simulate(2, rng=0)
        yield from ((getattr(fit, name), options) for name, options in calls.items())


@pytest.fixture(scope="module")
def slots(frame):
    with warnings.catch_warnings(action="ignore", category=rf.RarefitWarning):
        return [(function, options, name) for function, options in valid_calls(frame) for name in options]


@pytest.mark.parametrize("seed", SEEDS)
def test_wrong_types(seed, slots):
    pick = random.Random(seed)
    for function, options, name in pick.sample(slots, 20):
        attempt(function, **options | {name: pick.choice(JUNK)})
        with suppress(ValueError, TypeError):  # For these, Python's or NumPy's wording will do.
            function(**options | {name: pick.choice(ODD_CONTAINERS)})
