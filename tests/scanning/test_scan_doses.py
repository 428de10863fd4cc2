"""A scan's p-value for fractional doses, against enumeration and an exact convolution."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import rarefit as rf

PEOPLE = 20_000
GRID = 20_000  # Every dose is a multiple of 1 / GRID, so that the oracle rounds nothing.
PATTERNS = {
    "tiny beside large": lambda rng: np.r_[1, 1, np.full(600, 0.03)],
    "tinier beside large": lambda rng: np.r_[2, 1, 1, rng.uniform(0.0005, 0.004, 500)],
    "imputed": lambda rng: np.r_[rng.uniform(0.7, 1, 12), rng.beta(0.4, 25, 500)],
    "weights": lambda rng: rng.choice(rng.beta(1, 3, 8), 150),
    "weights over three decades": lambda rng: np.geomspace(2, 0.002, 300),
    "halves and one other": lambda rng: np.r_[0.12345, rng.choice([0.5, 1, 2], 40)],
}


def exact_pvalue(doses, y, risk, two_sided):
    steps = np.rint(doses * GRID).astype(int)
    observed = steps @ y
    low, high = sorted([observed, 2 * risk * steps.sum() - observed if two_sided == "distance" else observed])
    observed = int(np.ceil(high - 1e-6))
    chances, beyond = np.r_[1.0, np.zeros(observed)], 0
    for step in steps[steps > 0]:
        moved, kept = risk * chances, max(observed + 1 - step, 0)
        chances -= moved
        chances[step:] += moved[:kept]
        beyond += moved[kept:].sum()
    tails = chances[np.arange(observed + 1) <= low + 1e-6].sum(), beyond + chances[-1]
    return min(1, sum(tails) if two_sided == "distance" else 2 * min(tails))


def both_pvalues(pattern, seed, two_sided, risk_of_large, risk_of_small):
    rng = np.random.default_rng(seed)
    doses = np.rint(PATTERNS[pattern](rng) * GRID) / GRID
    carried = rng.random(len(doses)) < np.where(doses > 0.4, risk_of_large, risk_of_small)
    y = np.r_[carried, np.arange(PEOPLE - len(doses)) < 400 - carried.sum()]
    found = rf.scan(y, np.r_[doses, np.zeros(PEOPLE - len(doses))], two_sided=two_sided)
    return found.pvalue[0], exact_pvalue(doses, carried, 400 / PEOPLE, two_sided)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("risks", [(0.02, 0.02), (0, 0.15), (0.3, 0.02), (0.3, 0.1), (0, 0)], ids=str)
@pytest.mark.parametrize("two_sided", ["distance", "central"])
def test_fractional_doses_have_the_exact_tail(pattern, risks, two_sided):
    for seed in range(2):
        found, exact = both_pvalues(pattern, seed, two_sided, *risks)
        assert found == pytest.approx(exact, rel=0.1, abs=0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("unit", [0.1, 1 / 7, 0.013, None])
def test_few_dosed_people_have_the_enumerated_pvalue(unit, dtype):
    rng = np.random.default_rng(0)
    z = rng.normal(size=3000)
    y = rng.random(3000) < special.expit(z - 2)
    risk, outcomes = rf.logistic(y, z).predict().probability, np.array(list(product([0, 1], repeat=12)))
    for n_cases in 0, 1, 3, 6, 12:
        held = np.r_[rng.choice(np.flatnonzero(y), n_cases, False), rng.choice(np.flatnonzero(~y), 12 - n_cases, False)]
        doses = np.zeros(3000)
        doses[held] = unit * rng.integers(2, 14, 12) if unit else np.exp(rng.uniform(-6, 0.6, 12))
        chances = np.where(outcomes, risk[held], 1 - risk[held]).prod(axis=1)
        gaps = outcomes @ doses[held] - y @ doses
        exact = min(1, 2 * chances[gaps >= -1e-9].sum(), 2 * chances[gaps <= 1e-9].sum())
        found = rf.scan(y, doses.astype(dtype), z, two_sided="central").pvalue[0]
        assert found == pytest.approx(exact, rel=1e-5 if unit else 0.05, abs=0)


@pytest.mark.parametrize(("large", "dosed_cases"), [([], 160), ([], 220), ([1, 1], 300)])
def test_the_saddlepoint_takes_small_doses_for_no_lattice(large, dosed_cases):
    """So many people have a dose that the intercept matters, and convolution is not used."""
    y, doses = np.zeros(PEOPLE, bool), np.zeros(PEOPLE)
    doses[:6000], doses[6000 : 6000 + len(large)] = np.resize([0.01, 0.02], 6000), large
    y[:dosed_cases] = y[dosed_cases - 400 :] = True
    found, weighted = (rf.scan(y, doses * weight, two_sided="central") for weight in (1, 0.7))
    # Given the number of cases, the cases of each dose are hypergeometric.
    low, high, whole = np.ogrid[:401, :401, : len(large) + 1]
    counts = np.stack(np.broadcast_arrays(low, high, whole, 400 - low - high - whole), axis=-1)
    extreme = (low + 2 * high + 100 * whole >= 1.5 * dosed_cases) & (counts[..., -1] >= 0)
    law = stats.multivariate_hypergeom([3000, 3000, len(large), 14_000 - len(large)], 400)
    assert found.pvalue_method[0] == "saddlepoint"
    assert np.r_[found.logpvalue, weighted.logpvalue] == pytest.approx(np.log(2 * law.pmf(counts[extreme]).sum()), 0.05)
