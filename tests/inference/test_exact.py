"""Exact logistic regression, against every outcome counted in whole numbers."""

import _thread
import math
import pickle
import signal
import threading
import warnings
from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest

import rarefit as rf
from rarefit.inference.exact import distribution

approx = pytest.approx
SIDES = ["two-sided", "less", "greater"]


def counted(y, trials, tested, others, odds=None):
    """The weight of each value of the tested sums, less the observed ones."""
    outcomes = np.array(list(product(*(range(m + 1) for m in trials))))
    weights = Counter()
    for outcome in outcomes[((outcomes - y) @ others == 0).all(axis=1)]:
        weight = math.prod(map(math.comb, trials.tolist(), outcome.tolist()))
        weight *= 1 if odds is None else math.prod(map(pow, odds.tolist(), outcome.tolist()))
        weights[tuple(((outcome - y) @ tested).tolist())] += weight
    return weights


def pvalue_of(weights, side, share=1):
    zero = (0,) * len(next(iter(weights)))
    rank = {"two-sided": lambda t: -weights[t], "less": lambda t: -t[0], "greater": lambda t: t[0]}[side]
    tail = sum(w * (share if rank(t) == rank(zero) else rank(t) > rank(zero)) for t, w in weights.items())
    return float(Fraction(tail) / weights.total())


def small_study(seed):
    """Of any kind: with strata, an intercept or neither; with offsets or without; one or two tested columns."""
    rng = np.random.default_rng(seed)
    trials = rng.permutation([1, 1, 1, 2, 2, 3, 3, 4])
    y, X = rng.binomial(trials, 0.45), rng.integers(-1, 2, (8, 3))
    X[:, 2] = X[:, 2] > 0
    q, sets = 1 + (seed % 4 == 3), np.arange(8) % 2
    options, totals = [({}, np.ones((8, 1))), ({"strata": sets}, np.eye(2)[sets]), ({"intercept": False}, X[:, :0])][
        seed % 3
    ]
    odds = rng.integers(1, 4, 8) if seed % 2 else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            scaled = X * [0.1, 2.5, 1 / 3] + 7.3 * bool(totals.size)
            fit = rf.logistic(y, scaled, trials=trials, offset=None if odds is None else np.log(odds), **options)
        except ValueError:
            pytest.skip("The columns are dependent.")
    return fit, ["x0", "x1"][:q], counted(y, trials, X[:, :q], np.column_stack([totals, X[:, q:]]), odds)


@pytest.mark.parametrize("seed", range(48))
def test_agrees_with_counting_in_whole_numbers(seed):
    fit, names, weights = small_study(seed)
    if len(weights) == 1:
        with pytest.warns(rf.UndefinedTestWarning, match="degenerate"):
            assert math.isnan(fit.exact_test(names).pvalue)
        return
    for side, midp in product(SIDES if len(names) == 1 else SIDES[:1], [False, True]):
        result = fit.exact_test(names, side, midp=midp)
        if "distance" not in result.convention:
            assert result.pvalue == approx(pvalue_of(weights, side, Fraction(1, 2) if midp else 1), rel=1e-10)
    if len(names) > 1:
        return

    def tilted(coefficient):
        return Counter({t: w * Fraction(math.exp(coefficient * 0.1)) ** t[0] for t, w in weights.items()})

    assert fit.exact_test("x0 = 4", "less").pvalue == approx(pvalue_of(tilted(4), "less"), rel=1e-9)
    for midp in False, True:
        result = fit.exact_test("x0", midp=midp)
        for limit, side, edge in zip(result.confidence_interval(0.9), ["greater", "less"], [min, max], strict=True):
            if edge(weights) == (0,):
                assert limit == result.estimate == edge(-math.inf, math.inf)
            else:
                assert pvalue_of(tilted(limit), side, Fraction(1, 2) if midp else 1) == approx(0.05, rel=1e-8)
    if math.isfinite(result.estimate):
        at = tilted(result.estimate)
        assert float(sum(t[0] * w for t, w in at.items()) / at.total()) == approx(0, abs=1e-9)


@pytest.mark.parametrize("seed", range(18))
def test_monte_carlo_finds_the_counted_pvalue(seed):
    fit, names, weights = small_study(seed)
    if len(weights) > 1:
        for side in SIDES[: 1 + (len(names) == 1)]:
            result = fit.exact_test(names, side, n_resamples=10_000, rng=seed)
            assert result.pvalue == approx(pvalue_of(weights, side), abs=4 * result.mc_error + 1e-3)
            own = weights[(0,) * len(names)]
            may_tie = sum(w for w in weights.values() if 0.8 * own < w < 1.25 * own) - own
            assert result.mc_error < 0.02 + (side == "two-sided") * may_tie / weights.total()


def table_fit(tables, **options):
    counts = np.reshape(tables, (-1, 2))
    sets = {"strata": np.arange(len(counts)) // 2} if len(counts) > 2 else {}
    return rf.logistic(counts[:, 0], np.arange(1, len(counts) + 1) % 2, trials=counts.sum(axis=1), **sets, **options)


@pytest.mark.parametrize("table", [[[7, 1993], [43, 49957]], [[0, 9], [6, 4]], [[4, 1], [1, 4]], [[900, 5], [7, 800]]])
@pytest.mark.parametrize(("side", "midp"), list(product(SIDES, [False, True])))
def test_one_indicator_is_fishers_test(table, side, midp):
    result = table_fit(table, penalty="firth").exact_test("x0", side, midp=midp)
    assert result.logpvalue == approx(rf.fisher_exact(table, side, midp=midp).logpvalue, rel=1e-9, abs=1e-12)
    central = rf.fisher_exact(table, side, midp=midp, **{"two_sided": "central"} if side == "two-sided" else {})
    assert np.exp(result.confidence_interval()) == approx(tuple(central.confidence_interval()), rel=1e-7)
    assert math.exp(result.estimate) == approx(rf.odds_ratio(table).statistic, rel=1e-7)


def test_one_indicator_in_strata_is_the_stratified_test_at_any_size():
    tables = np.random.default_rng(1).integers(10_000, 11_000, (30, 2, 2))
    result, want = table_fit(tables).exact_test("x0"), rf.stratified_exact(tables)
    assert result.pvalue == want.pvalue
    assert np.exp(result.confidence_interval()) == approx(tuple(want.confidence_interval()))


def test_says_when_pvalue_and_interval_disagree():
    fit = table_fit([[4, 362], [1, 700]])
    result = fit.exact_test("x0")
    assert result.pvalue < 0.05
    assert result.confidence_interval()[0] < 0
    assert result.disagrees()
    assert "disagree at the 5% level" in repr(result)
    assert "disagree at the 5% level" in fit.methods(result)
    assert not fit.exact_test("x0", "greater").disagrees()
    assert "disagree" not in repr(table_fit([[9, 1], [1, 9]]).exact_test("x0"))


def cohort(n, events, n_flags, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(0, 2, (n, n_flags + 1)), columns=["x", *(f"z{j}" for j in range(n_flags))])
    frame["age"], frame["noise"], frame["site"] = rng.integers(20, 80, n), rng.normal(size=n), rng.integers(0, 3, n)
    return frame.assign(y=((0.6 * frame.x + rng.logistic(size=n)).rank() > n - events).astype(int))


def test_weights_contrasts_and_units_change_nothing():
    frame = cohort(80, 14, 2).assign(dose=lambda d: d.age // 10)
    want = rf.formula.logistic("y ~ x + z0 + dose", frame).exact_test("x").pvalue
    merged = frame.groupby(["y", "x", "z0", "dose"]).size().reset_index(name="n")
    assert rf.formula.logistic("y ~ x + z0 + dose", merged, weights="n").exact_test("x").pvalue == approx(want)
    for dose in (
        frame.dose * 0.1,
        (frame.dose * 0.1).astype("float32"),
        (frame.dose - 4.4) / 1.7,
        np.log(2.0**frame.dose),
    ):
        assert rf.formula.logistic("y ~ x + z0 + dose", frame.assign(dose=dose)).exact_test("x").pvalue == approx(want)
    both = rf.formula.logistic("y ~ x + I(x + z0)", frame).exact_test("x")
    assert rf.formula.logistic("y ~ x + z0", frame).exact_test("x - z0").pvalue == approx(both.pvalue)


def test_log_doses_keep_the_sums_that_they_share():
    doses, trials, y = np.tile([1, 2, 5, 10], 2), np.full(8, 3), np.array([0, 1, 0, 1, 1, 2, 2, 3])
    x, powers = np.repeat([0, 1], 4), np.column_stack([np.ones(8), doses % 2 == 0, doses % 5 == 0])
    fit = rf.logistic(y, np.column_stack([x, np.log(doses)]), trials=trials)
    assert fit.exact_test("x0").pvalue == approx(pvalue_of(counted(y, trials, x[:, None], powers), "two-sided"))
    joint = counted(y, trials, powers[:, 1:], np.column_stack([np.ones(8), x]))
    above = sum(w for (a, b), w in joint.items() if a * math.log(2) + b * math.log(5) >= 0) / joint.total()
    assert fit.exact_test("x1", "greater").pvalue == approx(above)


@pytest.mark.parametrize("options", [{}, {"n_resamples": 1000}])
def test_a_continuous_covariate_is_named_as_degenerate(options):
    fit = rf.formula.logistic("y ~ x + z0 + noise", cohort(300, 60, 1))
    with pytest.warns(rf.UndefinedTestWarning, match="degenerate.*Round or group 'noise'"):
        result = fit.exact_test("x", **options)
    assert math.isnan(result.pvalue)
    assert math.isnan(result.estimate)
    assert result.confidence_interval() == (-math.inf, math.inf)
    assert "undefined" in repr(result)
    assert "degenerate" in fit.methods(result)


def test_a_continuous_predictor_is_ordered_by_distance():
    x = np.sort(np.random.default_rng(0).exponential(size=14))
    result = rf.logistic(np.arange(14) > 10, x).exact_test("x0")  # All 364 outcomes are equally probable.
    assert result.pvalue == approx(1 / 364)
    assert "distance" in result.convention
    assert result.estimate == math.inf


def test_monte_carlo_gives_the_estimate_and_interval():
    fit = rf.formula.logistic("y ~ x + z0 + z1 + z2 + z3", cohort(200, 20, 4))
    exact, sampled = fit.exact_test("x"), fit.exact_test("x", n_resamples=10_000, rng=3)
    assert sampled.pvalue == approx(exact.pvalue, abs=4 * sampled.mc_error)
    assert (sampled.estimate, *sampled.confidence_interval()) == approx(
        (exact.estimate, *exact.confidence_interval()), abs=0.06
    )
    assert repr(pickle.loads(pickle.dumps(sampled))) == repr(sampled)
    assert "seed 3" in fit.methods(sampled)
    assert fit.exact_test("x", n_resamples=10_000, rng=3).pvalue == sampled.pvalue
    edge = table_fit([[0, 9], [6, 4]])
    exact, sampled = edge.exact_test("x0"), edge.exact_test("x0", n_resamples=10_000, rng=1)
    assert sampled.estimate == -math.inf
    assert sampled.confidence_interval() == approx(exact.confidence_interval(), abs=0.1)


def test_monte_carlo_is_valid_however_short():
    """Over the null distribution, with a chain far too short to mix."""
    weights = np.array([math.comb(6, k) * math.comb(9, 7 - k) for k in range(7)]) / math.comb(15, 7)
    fits = [table_fit([[k, 6 - k], [7 - k, 2 + k]]) for k in range(7)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        draws = enumerate(np.random.default_rng(0).choice(7, 200, p=weights))
        pvalues = np.array([fits[k].exact_test("x0", n_resamples=9, rng=seed).pvalue for seed, k in draws])
    assert np.nanmin(pvalues) == approx(0.1)
    assert np.mean(pvalues <= 0.2001) < 0.2


def test_too_large_is_refused_and_its_advice_works(monkeypatch):
    fit = rf.formula.logistic("y ~ x + z0 + z1 + z2 + z3 + z4 + z5 + age", cohort(1500, 150, 6))
    for limit in "MAX_STEPS", "MAX_BYTES":
        with monkeypatch.context() as patch:
            patch.setattr(distribution, limit, 10**7)
            with pytest.raises(ValueError, match=r"too large.*n_resamples=20_000"):
                fit.exact_test("x")
    result = fit.exact_test(f"x = {fit.params[1] - 1.5 * fit.se[1]}", "greater", n_resamples=5000, rng=1)
    assert result.pvalue == approx(0.08, abs=3 * result.mc_error)  # The normal tail at 1.5, less half a step.
    assert result.mc_error < 0.02
    assert not result.notes


def test_scouts_refuse_early_and_only_what_is_hopeless(monkeypatch):
    made, kernel = [], distribution.Sums
    monkeypatch.setattr(distribution, "Sums", lambda *arguments: made.append(kernel(*arguments)) or made[-1])
    with pytest.raises(ValueError, match="too large"):
        rf.formula.logistic("y ~ x + z0 + z1 + z2 + z3 + age", cohort(200, 20, 4)).exact_test("x")
    assert made[0].steps < distribution.MAX_STEPS / 10
    fit = rf.formula.logistic("y ~ x + z0 + z1", cohort(1000, 100, 2))
    pvalue = fit.exact_test("x").pvalue
    monkeypatch.setattr(distribution, "MAX_STEPS", made[1].steps + 1)
    assert fit.exact_test("x").pvalue == pvalue


@pytest.mark.parametrize("options", [{}, {"n_resamples": 10**7}])
def test_can_be_interrupted(options, monkeypatch):
    monkeypatch.setattr(distribution, "MAX_STEPS", 10**13)
    fit = rf.formula.logistic("y ~ x + z0 + z1 + z2 + z3 + z4 + z5 + age", cohort(1500, 150, 6))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
    threading.Timer(0.3, _thread.interrupt_main).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            fit.exact_test("x", **options)
    finally:
        signal.signal(signal.SIGINT, handler)


def test_refuses_what_has_no_exact_test():
    frame = cohort(90, 30, 1)
    with pytest.raises(ValueError, match="binary outcomes"):
        rf.formula.ordinal("site ~ x", frame).exact_test("x")
    with pytest.raises(ValueError, match=r"random effects.*strata\("):
        rf.formula.logistic("y ~ x + (1 | site)", frame).exact_test("x")
    fit = rf.formula.logistic("y ~ x + C(site)", frame)
    with pytest.raises(ValueError, match="needs one restriction"):
        fit.exact_test("C(site)", "less")
    with pytest.raises(ValueError, match="for one coefficient"):
        fit.exact_test("C(site)").confidence_interval()
    assert "Odds ratio" not in repr(joint := fit.exact_test("C(site)"))
    assert "exact logistic" in fit.methods(joint)


def test_monte_carlo_mixes_in_matched_sets_with_a_fine_covariate():
    frame = cohort(120, 40, 1, seed=2).assign(set=lambda d: d.groupby("y").cumcount() % 40)
    fit = rf.formula.logistic("y ~ x + z0 + age + strata(set)", frame)
    exact, sampled = (fit.exact_test("x = 1.2", "greater", n_resamples=n, rng=1) for n in (None, 10_000))
    assert sampled.pvalue == approx(exact.pvalue, abs=4 * sampled.mc_error)
    assert sampled.mc_error < 3 * math.sqrt(exact.pvalue * (1 - exact.pvalue) / 10_000)


def test_a_slow_chain_and_a_coarse_distribution_are_pointed_out():
    fit = rf.formula.logistic("y ~ x + np.round(noise, 5)", cohort(60, 20, 0))
    with pytest.warns(rf.ConvergenceWarning, match="mixed slowly"):
        fit.exact_test("x", n_resamples=2000, rng=1)
    coarse = rf.logistic([1, 0, 0, 1], [[1, 0], [0, 0], [1, 1], [0, 1]], trials=[2, 2, 2, 2]).exact_test("x0")
    assert "no outcome could give a p-value below 0.5," in coarse.notes[0]


def test_the_report_says_truly_what_is_held():
    X, y = np.array(list(product((0, 1), repeat=2)) * 2), [1, 2, 0, 3, 2, 1, 1, 2]
    fit = rf.logistic(y, X, trials=4, strata=np.arange(8) // 4)
    assert fit.exact_test("x0").conditions == "the events in each set of 'strata' and the sufficient statistic of 'x1'"
    assert fit.exact_test("x0 = x1").conditions == "the sufficient statistics of the null model"
