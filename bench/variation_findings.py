"""How often a fit is said to be too simple: on data drawn from the model, and with a random effect that it lacks."""

import argparse

import harness

harness.pin_blas()

import numpy as np  # noqa: E402

import rarefit as rf  # noqa: E402
from rarefit.diagnostics.checks.variation import variation_findings  # noqa: E402


def normal_by(rng, labels):
    return rng.normal(size=labels.max() + 1)[labels]


def counts(rng, eta, X, trials, groups=None):
    return rf.logistic(rng.binomial(trials, 1 / (1 + np.exp(-eta))), X, trials=trials, groups=groups)


def meta_analysis(rng, sd):
    """12 trials of 40 to 4,000, counts."""
    trial, arm = np.arange(12).repeat(2), np.tile([0, 1], 12)
    eta = -3 + 0.6 * normal_by(rng, trial) + (arm - 0.5) * (2 * sd * normal_by(rng, trial) - 0.4)
    return counts(rng, eta, arm, np.geomspace(20, 2000, 12).astype(int)[trial], trial)


def litters(rng, sd):
    """30 litters of 4 to 15, no groups."""
    dose = np.arange(30) % 3
    return counts(rng, -2 + 0.5 * dose + rng.normal(0, 2 * sd, 30), dose, rng.integers(4, 16, 30))


def stepped_wedge(rng, sd):
    """12 sites, 5 periods of 40, 5% events."""
    site, period = np.arange(12).repeat(5), np.tile(np.arange(5), 12)
    X = np.c_[period > site % 4, period[:, None] == np.arange(1, 5)]
    eta = -3 - 0.5 * X[:, 0] + 0.1 * period + 0.6 * normal_by(rng, site) + rng.normal(0, 1.5 * sd, 60)
    return counts(rng, eta, X, np.full(60, 40), site)


def clinics(rng, sd, n=20, size=30, intercept=-3.5, ordinal=False):
    """20 clinics of 30, 3 predictors, 5% events."""
    clinic = np.arange(n).repeat(size)
    X = np.c_[rng.integers(2, size=n * size), rng.normal(size=(n * size, 2))]
    latent = intercept + X @ [0.5, 0.4, 0] + 0.8 * normal_by(rng, clinic) + rng.logistic(size=n * size)
    latent += 4 * sd * (X[:, 0] - 0.5) * normal_by(rng, clinic)
    if ordinal:
        return rf.ordinal(np.digitize(latent, [-1, 0, 3]), X, levels=range(4), groups=clinic)
    return rf.logistic(latent > 0, X, groups=clinic)


def tiny(rng, sd):
    """10 clinics of 8, about 8 events."""
    return clinics(rng, sd, 10, 8, -2.8)


def ratings(rng, sd):
    """15 clinics of 10, 4 ordered levels."""
    return clinics(rng, sd, 15, 10, -1, ordinal=True)


def visits(rng, sd):
    """100 people, 6 visits, tau = 3."""
    person, time = np.arange(100).repeat(6), np.tile(np.arange(6) - 2.5, 100)
    latent = -2 + 3 * normal_by(rng, person) + time * (2 * sd * normal_by(rng, person) - 0.3) + rng.logistic(size=600)
    return rf.logistic(latent > 0, np.c_[person % 2, time], groups=person)


def registry(rng, sd):
    """400 clinics of 50, 1% events; not simulated."""
    return clinics(rng, sd, 400, 50, -5.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    print(harness.markdown_header("design", "right model", "an effect left out"))
    for design in meta_analysis, litters, stepped_wedge, clinics, tiny, ratings, visits, registry:
        rates = (
            np.mean([bool(variation_findings(design(rng, sd)._estimate)) for _ in range(n)])
            for sd, n in [(0, args.simulations), (0.4, args.simulations // 10)]
        )
        print(harness.markdown_row(design.__doc__.rstrip("."), *(f"{rate:.1%}" for rate in rates)), flush=True)


if __name__ == "__main__":
    main()
