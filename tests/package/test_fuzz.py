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
        "effect": {"variable": h.partition(":")[0], "scale": "ratio", "values": (0, 1), "at": None, "margin": 1}
        | {"above": None, "alternative": "two-sided", "n_resamples": 40},
        "cluster_effects": {"name": h, "confidence_level": 0.95},
        "new_cluster_range": {"name": h, "confidence_level": 0.95},
        "anova": {"method": "calibrated", "n_resamples": 40},
        "methods": {"test": None, "interval": "profile"},
        "to_frame": {"confidence_level": 0.95, "n_resamples": 40},
    }


def exercise(fit, data, seed, n_calls=6, too_slow=()):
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
    calls["effect"] |= {"scale": pick.choice(["ratio", "odds_ratio"]), "above": 0 if "levels" in data else None}
    for name in pick.sample(sorted(calls.keys() - too_slow), n_calls):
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


@pytest.mark.parametrize("seed", SEEDS)
def test_slopes_and_nested_groups(seed):
    pick, n_levels = random.Random(seed), 2 + (seed % 3 == 0)
    data = extreme_data(seed + 4 * 10**6, n_levels)
    rows, names = np.arange(len(data["y"])), [f"x{j}" for j in range(data["X"].shape[1])]
    data["groups"] = data.get("groups", rows % 4)
    data["penalty"] = "soft" if "penalty" in data and n_levels == 2 else None
    if nested := not names or pick.random() < 0.4:
        data["groups"] = {"outer": data["groups"], "inner": rows // pick.choice([1, 3, 8])}
    if names and (not nested or pick.random() < 0.2):
        data |= {"slopes": names[: pick.choice([1, 1, 1, 2])], "correlated": pick.random() < 0.7}
    if n_levels > 2:
        data |= {"levels": range(n_levels), "family": pick.choice(["cumulative", "adjacent", "continuation"])}
    if (fit := attempt(rf.ordinal if n_levels > 2 else rf.logistic, **data)) is not None:
        assert not fit.loglik > 1e-9
        if np.max(np.abs(data.get("offset", 0))) < 100:  # Larger ones call for integrals that take minutes.
            exercise(fit, data, seed, n_calls=2, too_slow={"effect", "predict"})


@pytest.mark.parametrize("seed", SEEDS)
def test_nominal_columns(seed):
    pick = random.Random(seed)
    n_levels = pick.choice([2, 3, 3, 4, 5])
    data = extreme_data(seed + 5 * 10**6, n_levels) | {"penalty": None, "levels": range(n_levels)}
    data.pop("trials", None)
    data["X"] = np.c_[np.arange(len(data["y"])) % 2, data["X"]]
    data["nominal"] = pick.choice(["x0", "x0", "x1", ["x0", "x1"]])
    data["family"] = pick.choice(["cumulative", "adjacent", "continuation"])
    if (fit := attempt(rf.ordinal, **data)) is not None:
        assert not fit.loglik > 1e-9
        exercise(fit, data, seed, n_calls=3, too_slow={"effect"})


@pytest.mark.parametrize("seed", SEEDS)
def test_exact_regression(seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    n, p = pick.choice([2, 3, 8, 9, 17]), pick.choice([1, 2, 3])
    lattices = [[0, 1], [0, 1], [0, 1, 2], [-3, 0.5, 7], [0, 1e-99], [0, 1e99], [0, 1, 999_999], [1e15, 1e15 + 1]]
    X = np.column_stack([rng.choice(pick.choice(lattices), n) for _ in range(p)])
    trials = pick.choice([1, 1, 3, 12])
    data = {"y": rng.binomial(trials, pick.choice([0.05, 0.5, 0.99]), n), "X": X, "trials": trials}
    data |= pick.choice([{}, {"strata": np.arange(n) // 4}, {"weights": rng.integers(0, 3, n)}])
    data |= pick.choice([{}, {}, {"offset": rng.normal(size=n) * pick.choice([1, 800])}])
    if (fit := attempt(rf.logistic, **data)) is None:
        return
    options = pick.choice([{}, {}, {"n_resamples": 500, "rng": 0}])
    for side in "less", "greater", "two-sided":
        if (test := attempt(fit.exact_test, "x0", side, midp=seed % 2 == 1, **options)) is not None:
            assert is_probability(test.pvalue)
            low, high = attempt(test.confidence_interval, pick.choice([0.6, 0.95, 1 - 1e-16])) or (0, 0)
            assert not low > high
    assert is_probability(getattr(attempt(fit.exact_test, list(fit.names[-2:]), **options), "pvalue", 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_power(seed):
    pick = random.Random(seed)
    rows, usual = np.arange(pick.choice([2, 4, 16, 33])), [0, 0.5, -3] * 3
    design = {"arm": rows % 2 * pick.choice([1, 1, 1, 1e-99, 1e99]), "g": rows // pick.choice([1, 4])}
    values = dict(zip(["Intercept", "arm"], pick.choices([*usual, 40, -800, 1e9, 1e-320, 1e308], k=2), strict=True))
    term, options = pick.choice(
        [
            ("", {"params": values, "trials": pick.choice([1, 10**9]), "penalty": pick.choice([None, "firth"])}),
            ("+ (1 | g)", {"params": values, "sd": {"g": pick.choice([0, 1, 1, 30, *SCALES])}}),
            ("+ strata(g)", {"params": {"arm": values["arm"]}, "cases": pick.choice([0, 1, 1, 4, 10**18])}),
            ("", {"params": {"1|2": values["Intercept"], "2|3": 1, "arm": values["arm"]}, "levels": [1, 2, 3]}),
        ]
    )
    if (
        found := attempt(rf.formula.power, f"y ~ arm {term}", design, "arm", n_simulations=4, rng=0, **options)
    ) is not None:
        assert is_probability([found.power, found.size])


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


def extreme_doses(seed, n_people):
    """Variants that take each of a scan's routes: rare or common, whole or imputed, with gaps or without."""
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    columns = []
    for _ in range(pick.choice([1, 7, 17])):
        doses = rng.binomial(2, pick.choice([0, 0.002, 0.03, 0.3, 0.5, 0.99, 1]), n_people).astype(float)
        doses = np.abs(doses - pick.choice([0, 0, 1e-300, 1e-8, 0.01, 0.9]) * rng.random(n_people))
        doses[rng.random(n_people) < pick.choice([0, 0, 0.02, 0.9, 1])] = np.nan
        columns.append(doses)
    return np.column_stack(columns)


@pytest.mark.parametrize("seed", SEEDS)
def test_scans_of_dosages_with_offsets_and_several_outcomes(seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    n, p = pick.choice([15, 191, 256, 257, 1023, 2500]), pick.choice([0, 1, 7, 8, 17])
    X, doses = rng.normal(size=(n, p)), extreme_doses(seed, n)
    X[:1] *= pick.choice([1, 1, 1e3, 1e30])
    y = (rng.random((n, 2)) < pick.choices([0.01, 0.1, 0.5, 0.99], k=2)) * 1.0
    y[rng.random(n) < pick.choice([0, 0.3]), 1], y[:2] = np.nan, [[0], [1]]
    doses[:, 0] = pick.choice([doses[:, 0], y[:, 0], 2 * (X.sum(axis=1) > 0)])
    options = {
        "offset": rng.normal(size=n) * pick.choice([0, 1, 1, 10, 100 if p < 2 else 3]),
        "min_count": pick.choice([1, 5]),
    }
    options |= {"two_sided": pick.choice(["distance", "central"]), "midp": seed % 2 == 1}
    options["confidence_level"] = 0.95 if p < 8 and seed % 3 == 0 else None
    held = doses.astype(pick.choice([float, np.float32]), order=pick.choice("CF"))
    for result in (attempt(rf.scan, y, held, X, **options) or {}).values():
        assert is_probability([result.pvalue, result.firth_pvalue, result.fisher_pvalue])
        assert not (result.se <= 0).any()


@pytest.mark.parametrize("seed", SEEDS)
def test_genes(seed):
    pick = random.Random(seed)
    n = pick.choice([2, 9, 300])
    y, doses = np.arange(n) % pick.choice([2, 30]) == 1, extreme_doses(seed, n)
    genes = pick.choices(["A", "B", ["A", "C"], [], None], k=doses.shape[1])
    weights = pick.choices([0, 1, 1, 25, *SCALES], k=len(genes))
    options = pick.choice([{}, {"how": "sum"}, {"how": "sum", "weights": weights}])
    frequency = pick.choice([None, None, 1e-300, 0.01, 0.5])
    if (sets := attempt(rf.collapse_variants, doses, genes, max_frequency=frequency, **options)) is None:
        return
    assert not (sets.data < 0).any()
    if (masks := attempt(rf.scan, y, sets)) is not None:
        combined = attempt(rf.combine_scans, [masks] * pick.choice([1, 3]), rf.scan(y, doses), genes)
        assert is_probability(getattr(combined, "pvalue", 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_plink_files(seed, tmp_path):
    pgenlib = pytest.importorskip("pgenlib")
    pick, n = random.Random(seed), 61
    doses, kind = extreme_doses(seed, n), pick.choice(["bed", "pgen"])
    if kind == "bed":
        (tmp_path / "a.bed").write_bytes(b"l\x1b\x01" + pick.randbytes((n + 3) // 4 * doses.shape[1]))
    else:
        with pgenlib.PgenWriter(bytes(tmp_path / "a.pgen"), n, doses.shape[1], dosage_present=True) as file:
            file.append_dosages_batch(np.nan_to_num(doses.T, nan=-9).copy())
    places = sorted(pick.choices(["1", "X", "Y", "MT", "chr2", "0"], k=doses.shape[1]))
    (tmp_path / "a.bim").write_text("".join(f"{place} v{j} 0 {j + 1} T C\n" for j, place in enumerate(places)))
    (tmp_path / "a.fam").write_text("".join(f"0 s{i} 0 0 {i % 3} -9\n" for i in range(n)))
    victim = tmp_path / f"a.{pick.choice([kind, kind, 'bim', 'fam'])}"
    whole = victim.read_bytes()
    at, junk = pick.randrange(len(whole)), pick.randbytes(pick.choice([1, 4]))
    victim.write_bytes(pick.choice([b"", whole[:at], whole * 2, *[whole[:at] + junk + whole[at + len(junk) :]] * 3]))
    if (genotypes := attempt(rf.read_plink, tmp_path / "a")) is not None:
        result = attempt(rf.scan, np.arange(genotypes.shape[0]) % 4 == 0, genotypes)
        assert is_probability(getattr(result, "pvalue", 0))
        attempt(rf.collapse_variants, genotypes, ["A"] * genotypes.shape[1])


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
    terms += ["(0+b|g)", "(b||g)", "(1|g/f)", "(1|g:b)", "strata(g)", "strata()", "nominal(b)", "nominal(f)"]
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
    yield rf.logistic, {"y": y, "X": X, "groups": frame.g, "slopes": "x1", "correlated": False}
    yield rf.ordinal, {"y": frame.grade, "X": X, "nominal": "x1"}
    plan = {"formula": "y ~ b + (1 | g)", "design": frame, "h": "b", "params": {"Intercept": 0, "b": 1}, "sd": {"g": 1}}
    yield rf.formula.power, plan | {"corr": None, "alpha": 0.05, "n_simulations": 2, "trials": None, "cases": None}
    yield rf.logistic(y, frame.b).exact_test, {"h": "b", "alternative": "less", "midp": True, "n_resamples": None}
    yield rf.merge_levels, {"y": frame.grade, "levels": [0, 1, 2], "merge": [0, 1]}
    yield rf.wald_test, {"params": [1, 2], "cov": np.eye(2), "R": None, "r": None}
    yield rf.lr_test, {"loglik_full": -1, "loglik_reduced": -2, "df": 1}
    yield rf.scan, scanned | {"y": y} | dict.fromkeys(["covariates", "names", "event", "confidence_level"])
    yield (
        rf.scan,
        scanned | {"y": np.c_[y, 1 - y], "offset": None, "min_count": 1, "two_sided": "central", "midp": True},
    )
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
