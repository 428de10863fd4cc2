"""How often a gene with no effect is rejected, by its masks and by their combination with its single variants.

Genes have 20 variants, with frequencies from one copy to 1%, whose carriers are confounded with a covariate.
Exits with status 1 if a test is too liberal.
"""

import argparse
import sys

import numpy as np
from scipy import sparse, stats

import rarefit as rf
from harness import markdown_header, markdown_row
from scan_calibration import PEOPLE, STANDARD_ERRORS, mean_and_error, population
from workloads import draw_events

RATES = (0.002, 0.02, 0.5)
LEVELS = np.array([0.05, 0.01, 0.001])
SIZE = 20
TESTS = ("flag, to 0.1%", "sum", "weighted sum", "combination")


def null_genotypes(rng, X, n_variants):
    """The number of copies k has a chance in proportion to about k^-1.5."""
    copies = np.minimum(rng.pareto(0.5, n_variants) + 1, 0.02 * PEOPLE * rng.random(n_variants) + 1).astype(int)
    pull = np.exp(0.5 * X[:, 0])
    people = rng.choice(PEOPLE, copies.sum(), p=pull / pull.sum())
    counts = sparse.csc_array(
        (np.ones(len(people)), (people, np.arange(n_variants).repeat(copies))), (PEOPLE, n_variants)
    )
    counts.data = np.minimum(counts.data, 2)
    return counts


def cohort(rng, rate, n_genes):
    """Rejection rates by test and level."""
    X, log_odds = population(rng, rate)
    y, counts, genes = (
        draw_events(rng, log_odds),
        null_genotypes(rng, X, n_genes * SIZE),
        np.arange(n_genes).repeat(SIZE),
    )
    weights = stats.beta(1, 25).pdf(counts.mean(axis=0) / 2) * rng.uniform(0.05, 1, len(genes))  # Times an annotation.
    options = {"max_frequency": 0.001}, {"how": "sum"}, {"how": "sum", "weights": weights}
    masks = [rf.scan(y, rf.collapse_variants(counts, genes, **each), X) for each in options]
    results = [*masks, rf.combine_scans(masks, rf.scan(y, counts, X), genes)]
    assert not any(np.isnan(found.pvalue).any() for found in results), "a gene was not tested"
    return [np.mean(found.pvalue[:, None] <= LEVELS, axis=0) for found in results]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--outcomes", type=int, default=20, help="simulated cohorts for each share of cases")
    parser.add_argument("--genes", type=int, default=500, help="genes in each cohort")
    parser.add_argument("--rates", nargs="+", type=float, choices=RATES, default=RATES)
    args = parser.parse_args()
    print(f"{PEOPLE:,} people. Rejection rates as multiples of the level, with their standard errors.\n")
    print(markdown_header("cases", "test", *LEVELS, "met"))
    met = []
    for rate in args.rates:
        rng = np.random.default_rng([args.seed, RATES.index(rate)])
        rates = np.array([cohort(rng, rate, args.genes) for _ in range(args.outcomes)])
        for test, ratios, errors in zip(TESTS, *mean_and_error(rates / LEVELS), strict=True):
            met.append((ratios <= 1 + STANDARD_ERRORS * errors).all())
            cells = [f"{ratio:.2f} ± {error:.2f}" for ratio, error in zip(ratios, errors, strict=True)]
            print(markdown_row(f"{rate:.1%}", test, *cells, "yes" if met[-1] else "NO"), flush=True)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
