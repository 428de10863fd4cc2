"""How often a scan rejects a variant that has no effect, by its default p-value, mid-p and Firth's chi-square.

The levels 0.05 and 0.001 are simulated. The level 1e-5 is enumerated: without covariates, the number of case carriers
is hypergeometric; with them, outcomes are drawn with a raised risk for carriers and weighted back to the null.
With covariates, 0.5% of calls are missing; at the simulated levels, twice as often among cases as among controls.
Exits with status 1 if the default p-value is too liberal, or needlessly conservative.
"""

import argparse
import sys

import numpy as np
from scipy import optimize, sparse, special, stats

import rarefit as rf
from harness import markdown_header, markdown_row
from workloads import draw_events

PEOPLE = 20_000
RATES = (0.002, 0.02, 0.5)
CARRIERS = (1, 3, 10, 30, 100, 1000)
KINDS = ("flags", "confounded", "dosages", "burdens")
LEVELS = (0.05, 1e-3)
FAR_LEVEL = 1e-5
MISSING = 0.005
STANDARD_ERRORS = 3.3  # Over a hundred rates are checked at once.


def population(rng, rate):
    """Covariates, and log odds with this mean risk."""
    X = rng.standard_normal((PEOPLE, 2))
    effect = X @ [0.7, 0.3]
    return X, effect + optimize.brentq(lambda a: special.expit(a + effect).mean() - rate, -20, 20)


def null_variants(rng, X, kind, size, count):
    """Confounded carriers are three times as likely for each unit of the first covariate.

    A burden weights variants of frequency up to 5% by the Beta(1, 25) density, rescaled to at most 1.
    """
    pull = np.exp(1.1 * X[:, 0]) if kind == "confounded" else np.ones(PEOPLE)
    people = rng.choice(PEOPLE, size=size * count, p=pull / pull.sum())
    genotypes = sparse.csc_array((np.ones(len(people)), (people, np.arange(count).repeat(size))), (PEOPLE, count))
    genotypes.data = rng.beta(2, 1, genotypes.nnz) if kind == "dosages" else np.minimum(genotypes.data, 2)
    if kind == "burdens":
        genotypes.data *= rng.choice((1 - np.geomspace(1e-4, 0.05, 20)) ** 24, genotypes.nnz)
    return genotypes


def with_missing_calls(rng, genotypes, y):
    count, size = genotypes.shape[1], round(MISSING * PEOPLE)
    people = rng.choice(PEOPLE, size=size * count, p=(1 + y) / (1 + y).sum())
    gaps = np.full(len(people), np.nan), (people, np.arange(count).repeat(size))
    return genotypes + sparse.csc_array(gaps, genotypes.shape)


def pvalues(found):
    """The default, mid-p and Firth's chi-square."""
    return found.pvalue, (found.pvalue + np.exp(found.log_chance_farther)) / 2, found.firth_pvalue


def simulated(rng, rate, kind, size, n_outcomes, count):
    """Each outcome's rejection rates, by test and level; and the mean inflation factor."""
    rates, inflations = [], []
    for _ in range(n_outcomes):
        X, log_odds = population(rng, rate)
        y = draw_events(rng, log_odds)
        found = rf.scan(y, with_missing_calls(rng, null_variants(rng, X, kind, size, count), y), X, min_count=0)
        tested = found.status != "monomorphic"  # Its only carrier has no call.
        assert not np.isnan(found.pvalue[tested]).any(), "a variant was not tested"
        inflations.append(found.inflation)
        rates.append([[np.mean(p[tested] <= level) for level in LEVELS] for p in pvalues(found)])
    return np.array(rates), np.mean(inflations)


def enumerated(rate, size):
    """Each test's exact rejection rate at the far level, with no covariates."""
    n_cases = round(rate * PEOPLE)
    counts = np.arange(min(size, n_cases) + 1)
    chances = stats.hypergeom.pmf(counts, PEOPLE, n_cases, size)
    counts, chances = counts[chances > 1e-16], chances[chances > 1e-16]
    genotypes = np.zeros((PEOPLE, len(counts)), np.int8)
    for j, k in enumerate(counts):
        genotypes[n_cases - k : n_cases - k + size, j] = 1
    found = rf.scan(np.arange(PEOPLE) < n_cases, genotypes)
    return [chances[p <= FAR_LEVEL].sum() for p in pvalues(found)]


def tilted(rng, rate, kind, size, n_draws):
    """Unbiased draws of one variant's rejection at the far level, by test, from a mixture of both tails."""
    X, log_odds = population(rng, rate)
    doses = null_variants(rng, X, kind, size, 1).toarray()[:, 0]
    weight, design = special.expit(log_odds) * special.expit(-log_odds), np.c_[np.ones(PEOPLE), X]
    residual = doses - design @ np.linalg.solve(design.T * weight @ design, design.T * weight @ doses)

    def log_mgf(t):
        return np.sum(np.logaddexp(0, log_odds + t * residual) - np.logaddexp(0, log_odds))

    def excess(t):  # The divergence of the tilted outcomes, past that of a typical rejection.
        return t * (residual @ special.expit(log_odds + t * residual)) - log_mgf(t) - 10

    tilts = [optimize.brentq(excess, 0, end) for end in (-15, 15) if excess(end) > 0] or [0]
    tilts, draws = np.array(tilts), []
    norms = np.array([log_mgf(t) for t in tilts])
    for t in rng.choice(tilts, n_draws):
        y = draw_events(rng, log_odds + t * residual)
        found = rf.scan(y, np.where(rng.random(PEOPLE) < MISSING, np.nan, doses), X, min_count=0)
        ratio = 1 / np.mean(np.exp(tilts * (residual @ y) - norms))
        draws.append([ratio * (p[0] <= FAR_LEVEL) for p in pvalues(found)])
    return np.array(draws)


def mean_and_error(draws):
    return draws.mean(axis=0), draws.std(axis=0, ddof=1) / np.sqrt(len(draws))


def row(rng, rate, kind, size, args):
    """Print the rates as multiples of their levels, and return whether they are acceptable."""
    rates, inflation = simulated(rng, rate, kind, size, args.outcomes, args.variants)
    near, near_error = mean_and_error(rates)
    if kind == "flags":
        far, far_error = enumerated(rate, size), [0, 0, 0]
    else:
        far, far_error = mean_and_error(tilted(rng, rate, kind, size, args.draws))
    levels = np.append(LEVELS, FAR_LEVEL)
    ratios, errors = np.c_[near, far] / levels, np.c_[near_error, far_error][0] / levels
    good = (ratios[0] <= 1 + STANDARD_ERRORS * errors).all() and (size < 1000 or rate < 0.5 or near[0, 0] >= 0.04)
    cells = [f"{ratio:.2f} ± {error:.2f}" for ratio, error in zip(ratios[0], errors, strict=True)]
    others = [", ".join(f"{ratio:.2f}" for ratio in test) for test in ratios[1:]]
    print(
        markdown_row(f"{rate:.1%}", kind, size, *cells, *others, f"{inflation:.2f}", "yes" if good else "NO"),
        flush=True,
    )
    return good


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--outcomes", type=int, default=20, help="simulated cohorts in each row")
    parser.add_argument("--variants", type=int, default=1000, help="variants in each cohort")
    parser.add_argument("--draws", type=int, default=200, help="weighted outcomes for the level 1e-5")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rates", nargs="+", type=float, choices=RATES, default=RATES)
    parser.add_argument("--carriers", nargs="+", type=int, default=CARRIERS)
    args = parser.parse_args()
    print(f"{PEOPLE:,} people. Rejection rates as multiples of the level, with their standard errors.\n")
    print(
        markdown_header(
            "cases", "variant", "carriers", *LEVELS, FAR_LEVEL, "mid-p", "Firth's chi-square", "inflation", "met"
        )
    )
    rows = [(rate, kind, size) for kind in args.kinds for rate in args.rates for size in args.carriers]
    seeds = [[args.seed, RATES.index(rate), KINDS.index(kind), size] for rate, kind, size in rows]
    met = [row(np.random.default_rng(seed), *setting, args) for seed, setting in zip(seeds, rows, strict=True)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
