"""Check the bootstrap's replicate loop against `lr_test` on the same simulated data.

Exits with status 1 unless at least 99.9% of the statistics agree to 1e-4 and no refit fails.
"""

import argparse
import sys

import numpy as np

import rarefit as rf
from harness import markdown_header, markdown_row
from workloads import BOOTSTRAP_WORKLOADS

TOLERANCE = 1e-4
REQUIRED_SHARE = 0.999


def both_statistics(data, n_datasets, seed):
    """Return the bootstrap result, and the statistic of a separate fit to each of its data sets."""
    fit = rf.logistic(data.y, data.X, groups=data.groups)
    bootstrap = fit.bootstrap_test("x0", n_resamples=n_datasets, double=False, rng=seed)
    # With no events both suprema are 0, and so is the statistic.
    direct = [
        rf.logistic(y, data.X, groups=data.groups).lr_test("x0").statistic if y.any() else 0.0
        for y in fit.simulate(n_datasets, rng=seed, null="x0")
    ]
    return bootstrap, np.array(direct)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=2000, help="simulated data sets a workload")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    print(markdown_header("workload", "data sets", f"within {TOLERANCE:g}", "largest gap", "failed refits"))
    passed, misses = True, []
    for workload in BOOTSTRAP_WORKLOADS:
        name = workload.__name__
        bootstrap, direct = both_statistics(workload(args.seed), args.datasets, args.seed)
        loop = bootstrap.null_distribution
        gaps = np.abs(loop - direct)
        agree = gaps <= TOLERANCE
        print(markdown_row(name, len(gaps), f"{agree.mean():.2%}", f"{gaps.max():.1e}", bootstrap.n_failed), flush=True)
        misses += [f"- {name} replicate {i}: loop {loop[i]:.6f}, lr_test {direct[i]:.6f}" for i in np.where(~agree)[0]]
        passed &= agree.mean() >= REQUIRED_SHARE and bootstrap.n_failed == 0
    print("", *misses, sep="\n")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
