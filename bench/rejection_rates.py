"""Estimate how often each test rejects a true null at the 5% level, in trials with treatment by cluster.

A data set whose test is undefined, such as one with no events, counts as not rejecting.
"""

import argparse
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

import rarefit as rf
from harness import markdown_header, markdown_row
from rarefit.exceptions import UndefinedTestWarning
from workloads import draw_events

ALPHA = 0.05


class Design(NamedTuple):
    clusters: int
    size: int
    treated: int
    tau: float
    intercept: float


DESIGNS = (
    Design(24, 4, 12, 2.0, -3.7),
    Design(20, 5, 10, 1.5, -3.7),
    Design(10, 30, 5, 1.0, -3.3),
    Design(10, 30, 5, 0.5, -3.0),
    Design(16, 20, 4, 1.0, -3.7),
)


def run_trial(design, n_resamples, seed):
    """Return the events, the failed refits, and the Wald, LR, single and double p-values of one null trial."""
    rng = np.random.default_rng(seed)
    groups = np.arange(design.clusters).repeat(design.size)
    y = draw_events(rng, rng.normal(design.intercept, design.tau, design.clusters)[groups])
    if not y.any():
        return 0, 0, 1.0, 1.0, 1.0, 1.0
    treated = (groups < design.treated).astype(float)
    with warnings.catch_warnings(action="ignore", category=UndefinedTestWarning):
        result = rf.logistic(y, treated[:, None], groups=groups).test("x0", n_resamples=n_resamples, rng=rng)
    bootstrap = result.bootstrap
    return y.sum(), bootstrap.n_failed, result.wald.pvalue, result.lr.pvalue, bootstrap.pvalue_single, bootstrap.pvalue


def rejection_rate(pvalues):
    rate = np.mean(pvalues <= ALPHA)
    return f"{100 * rate:.1f} ± {100 * np.sqrt(rate * (1 - rate) / len(pvalues)):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=8000, help="simulated trials a row")
    parser.add_argument("--resamples", type=int, default=999, help="bootstrap replicates a trial")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    print(f"Percent rejected ± standard error; {args.datasets} data sets a row, {args.resamples} resamples each\n")
    tests = ("Wald", "chi-square LR", "single bootstrap", "double bootstrap")
    print(markdown_header(*Design._fields, "mean events", *tests, "failed refits"))
    with ProcessPoolExecutor(args.processes) as pool:
        for row, design in enumerate(DESIGNS):
            seeds = [(args.seed, row, i) for i in range(args.datasets)]
            trials = pool.map(partial(run_trial, design, args.resamples), seeds, chunksize=20)
            events, failed, *pvalues = np.array(list(trials)).T
            rates = map(rejection_rate, pvalues)
            print(markdown_row(*design, f"{events.mean():.1f}", *rates, int(failed.sum())), flush=True)


if __name__ == "__main__":
    main()
