"""A scan's two-sided rules and its discrete null, against enumeration."""

from itertools import product

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import rarefit as rf


def enumerated(sums, chances, observed):
    """The chances of a sum as far from the mean as each one observed, and of one farther."""
    mean = chances @ sums
    gaps = abs(sums - mean) - abs(np.reshape(observed, (-1, 1)) - mean)
    return (gaps >= -1e-7) @ chances, (gaps > 1e-7) @ chances


@pytest.mark.parametrize("missing", [0, 0.02])
@pytest.mark.parametrize("intercept", [-3, 0, 2])
@pytest.mark.parametrize("choices", [[1], [1, 2], [0.3, 0.5, 1.9]], ids=str)
def test_every_rule_has_the_enumerated_pvalue(choices, intercept, missing):
    rng = np.random.default_rng(0)
    z = rng.normal(size=3000)
    y, called = rng.random(3000) < special.expit(z + intercept), rng.random(3000) >= missing
    fit = rf.logistic(y[called], z[called])
    risk = special.expit(fit.params[0] + fit.params[1] * z)
    for size, n_cases in (1, 0), (1, 1), (3, 0), (10, 0), (10, 1), (10, 4), (10, 8), (10, 10):
        cases, controls = np.flatnonzero(y & called), np.flatnonzero(~y & called)
        held = np.r_[rng.choice(cases, n_cases, False), rng.choice(controls, size - n_cases, False)]
        doses, outcomes = np.where(called, 0, np.nan), np.array(list(product([0, 1], repeat=size)))
        doses[held] = rng.choice(choices, size)
        sums, chances = outcomes @ doses[held], np.where(outcomes, risk[held], 1 - risk[held]).prod(axis=1)
        observed = y[held] @ doses[held]
        as_far, farther = enumerated(sums, chances, observed)
        found = rf.scan(y, doses, z, min_count=0)
        assert_allclose([found.pvalue, np.exp(found.log_chance_farther)], [as_far, farther], 1e-3)
        assert_allclose(np.exp(found.least_logpvalue), enumerated(sums, chances, sums)[0].min(), 1e-3)
        assert_allclose(rf.scan(y, doses, z, min_count=0, midp=True).pvalue, (as_far + farther) / 2, 1e-3)
        upper = chances @ (0.5 + 0.5 * np.sign(np.round(sums - observed, 7)))
        central = rf.scan(y, doses, z, min_count=0, two_sided="central", midp=True)
        assert_allclose(central.pvalue, 2 * min(upper, 1 - upper), 1e-3)
        assert central.log_chance_as_far == found.logpvalue


def flags(n_cases, size, counts, people=20_000):
    rows = np.arange(people)[:, None]
    return rows[:, 0] < n_cases, (rows >= n_cases - counts) & (rows < n_cases - counts + size)


@pytest.mark.parametrize(("n_cases", "size"), [(10_000, 1), (10_000, 7), (400, 100), (400, 125)])
def test_a_tie_in_the_other_tail_counts(n_cases, size):
    counts = np.arange(size + 1)
    found = rf.scan(*flags(n_cases, size, counts[:8]))
    chances = stats.binom.pmf(counts, size, n_cases / 20_000)
    assert_allclose([found.pvalue, np.exp(found.log_chance_farther)], enumerated(counts, chances, counts[:8]), 1e-6)
    assert_allclose(np.exp(found.least_logpvalue), enumerated(counts, chances, counts)[0].min(), 1e-6)


@pytest.mark.parametrize("weight", [1, 0.37, 2])
@pytest.mark.parametrize(("n_cases", "size"), [(40, 1000), (40, 1130), (400, 2000), (400, 2030), (10_000, 1001)])
def test_the_saddlepoint_finds_the_lattice_on_both_sides(n_cases, size, weight):
    law, every = stats.hypergeom(20_000, n_cases, size), np.arange(min(size, n_cases) + 1)
    counts = np.unique(np.maximum(np.round(law.mean() + law.std() * np.arange(-5, 7, 0.5)), 0))
    y, genotypes = flags(n_cases, size, counts)
    found = rf.scan(y, weight * genotypes)
    assert set(found.pvalue_method) == {"saddlepoint"}
    exact = np.log(enumerated(every, law.pmf(every), counts))
    assert_allclose([found.logpvalue, found.log_chance_farther], exact, 0.06, 0.02)


def test_nearly_equal_weights_keep_their_steps():
    counts, every = np.arange(9), np.arange(41)
    y, genotypes = flags(40, 1130, counts)
    found = rf.scan(y, genotypes * np.random.default_rng(0).uniform(1.49, 1.51, (20_000, 1)))
    assert_allclose(
        found.logpvalue, np.log(enumerated(every, stats.hypergeom.pmf(every, 20_000, 40, 1130), counts)[0]), 0.06, 0.03
    )


@pytest.mark.parametrize(("n_cases", "size"), [(400, 12), (400, 300), (10_000, 40), (10_000, 400)])
@pytest.mark.parametrize("excess", [-2, 1, 3])
def test_weighted_burdens_above_2(n_cases, size, excess):
    rate, steps = n_cases / 20_000, np.resize([3, 5, 14], size)
    y, carried = flags(n_cases, size, max(round(size * rate + excess * np.sqrt(size * rate * (1 - rate))), 0))
    genotypes, chances = np.zeros((20_000, 3)), [1]
    genotypes[carried[:, 0]] = steps[:, None] == [3, 5, 14]
    for step in steps:
        chances = np.convolve(chances, np.r_[1 - rate, np.zeros(step - 1), rate])
    found = rf.scan(y, rf.collapse_variants(genotypes, ["G"] * 3, how="sum", weights=[7.5, 12.5, 35]))
    exact = enumerated(np.arange(len(chances)), chances, steps @ y[carried[:, 0]])[0]
    # The saddlepoint also allows for the intercept, which takes 2% of the variance at most.
    assert_allclose(found.logpvalue, np.log(exact), 1e-6 if found.pvalue_method[0] == "convolution" else 0.03, 1e-9)


def test_an_unknown_rule_is_refused():
    with pytest.raises(ValueError, match=r"two_sided must be one of .*distance"):
        rf.scan([0, 1], [0, 1], two_sided="minlike")


@pytest.fixture(scope="module")
def stratified():
    """Rare variants, each of which belongs to one of two populations that differ in risk."""
    rng = np.random.default_rng(0)
    population = np.arange(6000) >= 3000
    y = rng.random(6000) < np.where(population, 0.05, 0.01)
    variant = np.arange(8000).repeat(rng.geometric(0.1, 8000))
    people = rng.integers(3000, size=len(variant)) + 3000 * (variant % 2)
    genotypes = sparse.csc_array((np.ones(len(people)), (people, variant)), (6000, 8000)).minimum(1)
    return rf.scan(y, genotypes, population), rf.scan(y, genotypes)


def test_inflation_shows_confounding_though_most_pvalues_are_1(stratified):
    adjusted, confounded = stratified
    assert np.median(adjusted.pvalue) == np.median(confounded.pvalue) == 1
    assert adjusted.inflation == pytest.approx(1, abs=0.06)
    assert confounded.inflation > 1.15


def test_a_true_association_is_not_inflation():
    y, genotypes = flags(400, 100, np.r_[100, np.random.default_rng(0).binomial(100, 0.02, 500)], 20_000)
    assert rf.scan(y, genotypes).inflation == pytest.approx(1, abs=0.15)


def test_qq_plot_follows_the_diagonal_only_under_the_null(stratified):
    gaps = []
    for found in stratified:
        ax = rf.plot.qq(found, ax=Figure().subplots())
        expected, observed = ax.lines[-1].get_data()
        gaps.append(abs(observed - expected)[50:].max())
        assert f"inflation {found.inflation:.2f}" in ax.get_legend().get_texts()[0].get_text()
    assert gaps[0] < 0.1 < gaps[1]
