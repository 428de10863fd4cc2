"""Compare scans with a Firth fit to each variant, and with a scan of only the people who have a call.

Prints the largest errors in each kind of cohort, and exits with status 1 if one is past its limit.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import linalg, special

import rarefit as rf
from harness import markdown_header, markdown_row
from workloads import draw_events

LIMITS = {"beta": 1e-3, "statistic": 1e-3, "se": 1e-3, "limits": 1e-3, "log p": 0.02}
# Each gives people, the intercept, the number of normal covariates, and the spread that they give the log odds.
COHORTS = {
    "500 people": (500, -2, 3, 0.6),
    "500 people, few cases": (500, -4.2, 3, 0.6),
    "5,000 people, half cases": (5_000, 0, 5, 0.6),
    "3,000 people, 20 covariates": (3_000, -2, 20, 0.6),
    "50,000 people": (50_000, -4.1, 10, 0.6),
    "200,000 people, few cases": (200_000, -6.4, 4, 0.6),
    "no covariates": (5_000, -4, 0, 0),
    "strong covariates, 500 people": (500, -3, 2, 4),
    "strong covariates, 20,000 people": (20_000, -6, 3, 4),
    "small centres": (3_000, -3, 2, 0.6),
    "quasi-complete separation": (3_000, -3, 2, 0.6),
    "complete separation": (500, -2, 2, 0.6),
    "100 cases, a skewed covariate": (10_000, -4.8, 8, 0.6),
    "a large centre without cases": (6_000, -3, 3, 0.6),
}


def cohort(name, rng):
    people, intercept, n_normals, spread = COHORTS[name]
    X = rng.standard_normal((people, n_normals))
    y = draw_events(rng, intercept + X.sum(axis=1) * spread / np.sqrt(max(n_normals, 1)))
    if name == "complete separation":
        y = (X[:, 0] > 1).astype(int)
    elif name in ("small centres", "quasi-complete separation"):
        centres = np.eye(4)[np.digitize(np.arange(people), [12, 50, 300]), :3]
        y[:12] = np.arange(12) < (2 if name == "small centres" else 0)
        y[12:14] = 1
        X = np.c_[X, centres]
    elif name == "100 cases, a skewed covariate":
        X = np.c_[X, X[:, 0] ** 2]
    elif name == "a large centre without cases":
        centre = 8 * np.arange(people) // people
        y[centre == 0] = 0
        X = np.c_[X, np.eye(8)[centre, 1:]]
    return y, X


def variants(y, X, rng):
    """Yield each variant's description and doses."""
    n, leading = len(y), X[:, 0] if X.shape[1] else rng.standard_normal(len(y))
    pulls = {
        "null": np.zeros(n),
        "associated": 1.5 * y,
        "protective": -3.0 * y,
        "confounded": 2 * leading,
        "outlying": 3 * np.abs(leading),
        "clustered": 6.0 * (np.arange(n) < 50),
    }
    for kind, pull in pulls.items():
        for size in 1, 2, 3, 8, 30, n // 40, n // 5:
            doses = np.zeros(n)
            doses[np.argsort(pull + rng.gumbel(size=n))[-size:]] = rng.choice([1, 1, 1, 2], size)
            yield f"{kind}, {size} carriers", doses
            if size in (3, 30):
                yield f"{kind}, {size} dosages", doses * rng.uniform(0.02, 1, n)
        counts = rng.binomial(2, 1 / (1 + np.exp(1 - pull / 4)))
        yield f"{kind}, common", counts.astype(float)
        yield f"{kind}, imputed", np.abs(doses * (rng.random(n) < 0.1) - rng.beta(0.1, 20, n))
    yield "cases only", y * (np.cumsum(y) <= 4.0)
    if len(y) <= 500:  # This separates everyone, and the search for maxima then takes long.
        yield "every case", y * 1.0


def common_variants(y, X, rng):
    """Yield counts and unrounded dosages whose frequency depends on the outcome, a covariate or its square."""
    leading = X[:, 0] if X.shape[1] else rng.standard_normal(len(y))
    pulls = {"associated": 0.7 * y, "structured": leading + 0.4 * y, "in one population": 4 * (leading > 1) - 3.0}
    for kind, pull in pulls.items():
        for frequency in 0.01, 0.1:
            counts = rng.binomial(2, special.expit(special.logit(frequency) + pull))
            yield f"{kind}, frequency {frequency}", counts.astype(float)
        yield f"{kind}, common dosages", np.abs(counts - rng.beta(0.3, 4, len(y)))


def with_gaps(doses, y, rng):
    """Drop calls at random, or mostly among cases, or in a run of people that may hold whole centres."""
    n = len(y)
    chances = [0.001, 0.01, 0.03, 0.05, 0.1, 0.6, 0.01 + 0.5 * y]
    chances += [np.arange(n) < 2, np.arange(n) < 12, np.arange(n) < 50]
    return np.where(rng.random(n) < chances[rng.integers(len(chances))], np.nan, doses)


def errors(found, j, y, X, doses):
    """Those of row j. The standard error's is relative, and a limit's is relative if it is past 1."""
    called = ~np.isnan(doses)
    y, X, doses = y[called], X[called], doses[called]
    X = X[:, X.any(axis=0)]
    if np.ptp(y) == 0 or linalg.null_space(np.linalg.qr(np.c_[np.ones(len(y)), X, doses], mode="r"), 1e-9).size:
        return {"beta": 0 if found.status[j] in ("monomorphic", "one_outcome", "collinear") else np.inf}
    fit = rf.logistic(y, np.c_[doses, X], penalty="firth")
    statistic, limits = fit.lr_test("x0").statistic, np.ravel(fit.confidence_interval(names=["x0"], method="profile"))

    def deviance(value):
        return fit.lr_test(f"x0 = {value:.12f}").statistic if np.isfinite(value) else np.nan

    for k, (side, limit) in enumerate([(-1, found.low[j]), (1, found.high[j])]):
        # A limit further out, where the fit's own test is at its cutoff, ends a part of the set that the fit missed.
        if side * (limit - limits[k]) > 0.1 and abs(deviance(limit) - special.chdtri(1, 0.05)) < 1e-3:
            limits[k] = limit
    result = {
        "beta": abs(found.beta[j] - fit.params[1]),
        "statistic": abs(found.firth_statistic[j] - statistic) / max(1, statistic),
        "se": abs(found.se[j] / fit.se[1] - 1),
        "limits": np.max(np.abs([found.low[j], found.high[j]] - limits) / np.maximum(1, np.abs(limits))),
    }
    if result["beta"] > LIMITS["beta"] and deviance(found.beta[j]) < 1e-6:
        # The scan's maximum is as high as the fit's: one case and one control whose risks are far apart make a tie.
        result = {"statistic": max(statistic - found.firth_statistic[j], 0)}
        print(f"variant {j}: another maximum, {found.firth_statistic[j] - statistic:.2g} higher", file=sys.stderr)
    if not called.all():
        logpvalue = rf.scan(y, doses, X, min_count=0).logpvalue[0]
        result["log p"] = abs(found.logpvalue[j] - logpvalue) / max(1, -logpvalue)
    return result


def check(name, rng):
    """Print a row, and any variant past a limit; return how many those are."""
    y, X = cohort(name, rng)
    labels, columns = zip(*variants(y, X, rng), *common_variants(y, X, rng), strict=True)
    columns = [2 - doses if rng.random() < 0.2 else doses for doses in columns]
    genotypes = np.column_stack(columns + [with_gaps(doses, y, rng) for doses in columns])
    worst, n_wrong = dict.fromkeys(LIMITS, 0.0), 0
    # Asking for limits sends more variants to the full fit, so the estimates are checked without them.
    found, limits = (rf.scan(y, genotypes, X, min_count=0, confidence_level=level) for level in (None, 0.95))
    found = replace(found, low=limits.low, high=limits.high)
    for j, doses in enumerate(genotypes.T):
        misses = errors(found, j, y, X, doses)
        worst |= {key: np.maximum(worst[key], miss) for key, miss in misses.items()}
        if past := {key: f"{miss:.2g}" for key, miss in misses.items() if not miss <= LIMITS[key]}:
            n_wrong += 1
            label = f"{labels[j % len(labels)]}, {found.n_missing[j]} missing"
            print(f"{name}: variant {j} ({label}; {found.status[j]}): {past}", file=sys.stderr)
    statuses = Counter(found.status)
    cells = len(found), statuses["expansion"], *(f"{miss:.0e}" for miss in worst.values())
    print(markdown_row(name, *cells), flush=True)
    return n_wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cohorts whose name contains this text")
    args = parser.parse_args()
    print(markdown_header("cohort", "variants", "by expansion", *LIMITS))
    names = [(k, name) for k, name in enumerate(COHORTS) if args.only in name]
    return int(sum(check(name, np.random.default_rng([args.seed, k])) for k, name in names) > 0)


if __name__ == "__main__":
    sys.exit(main())
