"""Conditional logistic regression, against sums over every outcome with the same totals."""

import math
import pickle
from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import rarefit as rf
from derivatives import assert_derivatives_match
from rarefit.inference.calibrated.sparsity import assess
from rarefit.models import design


def small_sets(seed, n_sets=11):
    """Whole-number predictors, with ties, trials, empty rows and any totals."""
    rng = np.random.default_rng(seed)
    sets = rng.permutation(np.repeat(np.arange(n_sets), rng.integers(1, 5, n_sets)))
    trials = rng.integers(0, 4, len(sets))
    return rng.binomial(trials, 0.45), rng.integers(-1, 3, (len(sets), 2)), sets, trials


def outcomes_of_set(trials, cases, odds):
    """Each outcome with this total, and its exact probability."""
    ways = {
        y: math.prod(math.comb(n, k) * each**k for n, k, each in zip(trials, y, odds, strict=True))
        for y in product(*(range(n + 1) for n in trials))
        if sum(y) == cases
    }
    whole = sum(ways.values())
    return {y: weight / whole for y, weight in ways.items()}


def enumerated(y, X, sets, trials, odds, dtype=float):
    """The log-likelihood, score and information, in fractions until the end."""
    chance, score, information = Fraction(1), 0, 0
    for rows in (np.flatnonzero(sets == each) for each in np.unique(sets)):
        law = outcomes_of_set(trials[rows].tolist(), y[rows].sum(), [odds[i] for i in rows])
        sums = {each: (each @ X[rows]).astype(object) for each in law}
        mean = sum(law[each] * sums[each] for each in law)
        chance, score = chance * law[tuple(y[rows])], score + sums[tuple(y[rows])] - mean
        information = information + sum(law[each] * np.outer(sums[each] - mean, sums[each] - mean) for each in law)
    return math.log(chance.numerator) - math.log(chance.denominator), score.astype(dtype), information.astype(dtype)


def derivatives_at(fit, beta):
    model = fit._estimate.model
    inverse = np.linalg.inv(model.family.basis)
    value, gradient, information = model.kernels().objective.derivatives(inverse @ beta)
    return value + model.constant, gradient @ inverse, inverse.T @ information @ inverse


def pairs(case_only, control_only, both=0):
    x = [1, 0] * case_only + [0, 1] * control_only + [1, 1] * both
    return np.tile([1, 0], len(x) // 2), np.array(x, float), np.arange(len(x)) // 2


@pytest.mark.parametrize("seed", range(12))
def test_the_likelihood_is_the_sum_over_outcomes(seed):
    y, X, sets, trials = small_sets(seed)
    ratios, shifts = (Fraction(3 + seed**3, 2), Fraction(1, 1 + seed)), np.arange(len(y)) % 3 * (seed % 2) + 1
    odds = [shift * ratios[0] ** a * ratios[1] ** b for shift, (a, b) in zip(shifts.tolist(), X.tolist(), strict=True)]
    expected, beta = enumerated(y, X, sets, trials, odds), np.log(np.array(ratios, float))
    options = {"strata": sets, "trials": trials, "offset": np.log(shifts)}
    for ours, theirs in zip(derivatives_at(rf.logistic(y, X, **options), beta), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)
    penalized = derivatives_at(rf.logistic(y, X, penalty="firth", **options), beta)[0]
    assert_allclose(penalized, expected[0] + np.linalg.slogdet(expected[2])[1] / 2, rtol=1e-10)


@pytest.mark.parametrize("powers", [(60, 0), (-70, 70), (1, 150), (200, 201), (-900, 3)])
@pytest.mark.parametrize("seed", range(4))
def test_firths_penalty_stays_exact_far_out(seed, powers):
    y, X, sets, trials = small_sets(seed, 7)

    def exact(*ratios):
        odds = [ratios[0] ** a * ratios[1] ** b for a, b in X.tolist()]
        loglik, _, ((a, b), (_, c)) = enumerated(y, X, sets, trials, odds, object)
        return loglik + (math.log((a * c - b * b).numerator) - math.log((a * c - b * b).denominator)) / 2

    fit, step = rf.logistic(y, X, strata=sets, trials=trials, penalty="firth"), Fraction(1001, 1000)
    value, gradient, _ = derivatives_at(fit, np.log(2) * np.array(powers))
    first, second = (Fraction(2) ** power for power in powers)
    slope = (exact(first * step, second) - exact(first / step, second)) / (2 * math.log(step))
    assert_allclose(value, exact(first, second), rtol=1e-10)
    assert_allclose(gradient[0], slope, atol=1e-5)


@pytest.mark.parametrize("penalty", [None, "firth"])
@pytest.mark.parametrize(("n_sets", "size"), [(20, 3), (9, 7), (2, 300)])
def test_derivatives(penalty, n_sets, size):
    rng = np.random.default_rng(size)
    n = n_sets * size
    fit = rf.logistic(rng.random(n) < 0.4, rng.normal(size=(n, 3)), strata=np.arange(n) // size, penalty=penalty)
    assert_derivatives_match(fit._estimate.model.kernels().objective, np.array([0.5, -0.3, 0.2]), np.full(3, 1e-3))


@pytest.mark.parametrize("beta", [0.0, 0.7, -6.0, 40.0])
def test_a_set_of_thousands_matches_the_recursion(beta):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=3000), rng.random(3000) < 0.4
    logs, means = np.r_[0, np.full(y.sum(), -1e30)], np.zeros(y.sum() + 1)
    for each in x:
        share = special.expit(logs[:-1] + beta * each - logs[1:])
        means[1:] += share * (means[:-1] + each - means[1:])
        logs[1:] = np.logaddexp(logs[1:], logs[:-1] + beta * each)
    value, score, _ = derivatives_at(rf.logistic(y, x, strata=np.zeros(3000)), [beta])
    assert_allclose([value, score[0]], [beta * x @ y - logs[-1], x @ y - means[-1]], rtol=1e-10)


@pytest.mark.parametrize(
    ("events", "trials"), [([7, 2], [12, 15]), ([40, 9], [10**8, 10**8]), ([5000, 4000], [9000, 9500])]
)
def test_one_table_gives_the_conditional_odds_ratio(events, trials):
    fit = rf.logistic(events, [1, 0], trials=trials, strata=[0, 0])
    table = np.c_[events, np.subtract(trials, events)]
    assert_allclose(np.exp(fit.params[0]), rf.odds_ratio(table).statistic, rtol=1e-7)


def test_weights_repeat_rows_within_their_set():
    y, X, sets, weights = small_sets(3, 30)
    y = np.minimum(y, 1)
    repeated = rf.logistic(y.repeat(weights), X.repeat(weights, axis=0), strata=sets.repeat(weights))
    weighted = rf.logistic(y, X, strata=sets, weights=weights)
    assert_allclose(
        [*weighted.params, *weighted.se, weighted.loglik], [*repeated.params, *repeated.se, repeated.loglik]
    )


def test_sets_without_information_are_counted_and_change_nothing():
    y, x, sets = pairs(9, 3, both=4)
    fit = rf.logistic(np.r_[y, 1, 1, 0, 0, 0], np.r_[x, 0, 50, 7, 1, 2], strata=np.r_[sets, 90, 90, 91, 91, 92])
    assert_allclose([fit.params[0], fit.se[0]], [np.log(3), np.sqrt(1 / 9 + 1 / 3)], rtol=1e-6)
    assert fit._estimate.model.family.set_counts == (12, 2, 1, 4)


def test_what_sets_cannot_estimate_is_named():
    y, x, sets = pairs(9, 3)
    with pytest.raises(ValueError, match=r"'age' is constant.*Drop"):
        rf.logistic(y, np.c_[x, 0.1 * sets + 40], names=["x", "age"], strata=sets)
    with pytest.raises(ValueError, match="'z' is a linear combination of 'x'"):
        rf.logistic(y, np.c_[x, 0.3 * x + 1e5 * np.sqrt(sets)], names=["x", "z"], strata=sets)
    with pytest.raises(ValueError, match="both a case and a control"):
        rf.logistic(y, x, strata=y)


def test_too_large_a_set_is_refused(monkeypatch):
    monkeypatch.setattr(design, "MAX_SET_ROWS", 10)
    with pytest.raises(ValueError, match="11 distinct rows"):
        rf.logistic(np.arange(11) % 2, np.arange(11.0), strata=np.zeros(11))


@pytest.mark.parametrize(("case_only", "control_only"), [(1, 0), (6, 0), (0, 40), (5, 2)])
def test_firth_adds_a_half_to_each_kind_of_discordant_pair(case_only, control_only):
    y, x, sets = pairs(case_only, control_only, both=3)
    fit = rf.logistic(y, x, strata=sets, penalty="firth")
    assert_allclose(fit.params, np.log((case_only + 0.5) / (control_only + 0.5)), rtol=1e-6)


def test_separation_gives_the_limit_model():
    y, x, sets = pairs(6, 0, both=12)
    z = np.r_[np.arange(12), pairs(9, 3)[1]]
    fit = rf.logistic(y, np.c_[x, z], strata=sets)
    assert_allclose(fit.params, [np.inf, np.log(3)], rtol=1e-6)
    assert_array_equal(fit._estimate.model.family.settled_splits(fit._estimate.cone), sets < 6)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).params, fit.params)


def test_one_control_among_a_million_can_be_separated():
    assert rf.logistic([1, 0], [1, 0], trials=[10**6, 1], strata=[0, 0]).params[0] == np.inf


@pytest.mark.parametrize("seed", range(40))
def test_infinite_estimates_have_the_signs_that_all_pairs_force(seed):
    rng = np.random.default_rng(seed)
    X, sets = rng.integers(-3, 4, (24, 3)), np.arange(24) // (12 if seed % 2 else 24)
    y = X @ rng.integers(1, 4, 3) ** [2, 1, 0] + rng.normal(0, 0.1, 24) > 0
    gaps = np.array([X[i] - X[j] for i in np.flatnonzero(y) for j in np.flatnonzero(~y) if sets[i] == sets[j]])
    for estimate, unit in zip(rf.logistic(y, X, strata=sets).params, np.eye(3), strict=True):
        falls, rises = (optimize.linprog(c, -gaps, 0 * gaps[:, 0], bounds=(-1, 1)).fun < -1e-9 for c in (unit, -unit))
        if falls or rises:
            assert_array_equal(estimate, np.nan if falls and rises else np.inf if rises else -np.inf)
        else:
            assert np.isfinite(estimate)


def test_a_large_separated_set_needs_few_inequalities():
    x = np.random.default_rng(0).normal(size=4000)
    fit = rf.logistic(x > 0.1, x, strata=np.zeros(4000))
    assert (fit.params[0], fit.loglik) == (np.inf, 0)
    assert len(fit._estimate.cone.separated) < 8000


@pytest.mark.parametrize("events", [[1, 0, 0, 0], [1, 1, 2, 0], [1, 2, 9, 1], [1, 2, 8, 0], [0, 1, 8, 0]])
def test_simulated_sets_follow_the_conditional_law(events):
    trials, x = [1, 2, 10, 1], [0, 1, 2, 4]
    others = pairs(4, 3)
    fit = rf.logistic(
        np.r_[events, 2, 0, others[0]],
        np.r_[x, 0, 1, others[1]],
        trials=np.r_[trials, 2, 3, np.ones(14)],
        strata=np.r_[[-1] * 4, -2, -3, others[2]],
    )
    draws = fit.simulate(20_000, rng=1, null="x0 = 0.4")
    assert (draws[:, 4:6] == [2, 0]).all()
    law, seen = outcomes_of_set(trials, sum(events), np.exp(0.4 * np.array(x))), Counter(map(tuple, draws[:, :4]))
    assert stats.chisquare([seen[each] for each in law], 20_000 * np.array(list(law.values()))).pvalue > 1e-3


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_refits_match_single_fits_whatever_their_totals(penalty):
    y, X, sets, trials = small_sets(5, 16)
    fit = rf.logistic(y, X, strata=sets, trials=trials, penalty=penalty)
    outcomes = np.r_[fit.simulate(6, rng=0), np.random.default_rng(0).binomial(trials, 0.5, (3, len(y)))]
    refits = fit.refit(outcomes, "x0")
    for i, outcome in enumerate(outcomes):
        single = rf.logistic(outcome, X, strata=sets, trials=trials, penalty=penalty)
        expected = [*single.params, *single.se, single.loglik, single.lr_test("x0").statistic]
        assert_allclose([*refits.params[i], *refits.se[i], refits.loglik[i], refits.statistic[i]], expected, 1e-4, 1e-5)


def test_the_bootstrap_of_pairs_is_mcnemars_exact_test():
    y, x, sets = pairs(9, 2, both=5)
    test = rf.logistic(y, x, strata=sets).bootstrap_test("x0", double=False, n_resamples=39_999, rng=1)
    assert test.pvalue == pytest.approx(stats.binomtest(9, 11).pvalue, abs=0.005)


def test_pairs_are_as_sparse_as_their_discordant_ones():
    def sparsity(fit):
        return assess(fit._estimate.model, np.eye(1), np.zeros(1))

    y, x, sets = pairs(9, 6, both=500)
    matched, plain = (
        sparsity(rf.logistic(y, x, strata=sets)),
        sparsity(rf.logistic([9], [1], trials=[15], intercept=False)),
    )
    assert matched.contrast == pytest.approx(plain.contrast)
    assert not matched.negligible
    y, x, sets = pairs(300, 280)
    assert sparsity(rf.logistic(y, x, strata=sets)).negligible


@pytest.mark.parametrize("seed", range(30))
def test_firth_on_pairs_is_firth_on_their_differences(seed):
    """Heavy tails give some of these several maxima."""
    rng = np.random.default_rng(seed)
    X = rng.standard_cauchy((8, 2, 2))
    X[:, 0] += np.abs(X[:, 0] - X[:, 1]) * [1.1, 0.5]
    matched = rf.logistic(np.tile([1, 0], 8), X.reshape(16, 2), strata=np.arange(16) // 2, penalty="firth")
    plain = rf.logistic(np.ones(8), X[:, 0] - X[:, 1], intercept=False, penalty="firth")
    assert_allclose(matched.penalized_loglik, plain.penalized_loglik, atol=1e-7)
    assert_allclose(matched.lr_test("x0").statistic, plain.lr_test("x0").statistic, atol=1e-6)
