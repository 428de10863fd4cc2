"""Count the searches that fail or stop short on fresh hard data. Exits with status 1 if there are any."""

import argparse
import sys
import warnings
from pathlib import Path

import harness

harness.pin_blas()
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

import numpy as np  # noqa: E402

import hard_searches  # noqa: E402
import rarefit as rf  # noqa: E402


def failed_refits(seed):
    fit = rf.ordinal(**hard_searches.small_ordinal_trial(seed))
    return fit.bootstrap_test("t", n_resamples=200, double=False, rng=seed).n_failed


def missed_maxima(seed):
    data = hard_searches.few_carriers(seed)
    return hard_searches.missed_by_firth(data, rf.logistic(**data))


def failed_with_heavy_rows(seed):
    data = hard_searches.heavy_rows(seed)
    fit = (rf.ordinal if "levels" in data else rf.logistic)(**data)
    limits = fit.confidence_interval(method="profile", names=["t", "x"])
    return bool(np.isnan([fit.lr_test("t").statistic, *np.ravel(limits)]).any())


CHECKS = {
    "refits": (failed_refits, 300, "small ordinal mixed trials have a failed refit among 200"),
    "carriers": (missed_maxima, 4000, "few-carrier Firth fits miss a maximum or limit of a grid over the profile"),
    "heavy": (failed_with_heavy_rows, 600, "nearly separated fits with weights up to 1e7 have a NaN test or limit"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=list(CHECKS), help=f"any of {', '.join(CHECKS)}")
    parser.add_argument("--first-seed", type=int, default=10_000, help="seed of the first data set")
    args = parser.parse_args()
    warnings.simplefilter("ignore", rf.ConvergenceWarning)
    n_wrong = 0
    for check, n_sets, claim in map(CHECKS.get, args.checks):
        seeds = range(args.first_seed, args.first_seed + n_sets)
        wrong = {seed: found for seed in seeds if (found := check(seed))}
        print(f"{len(wrong)} of {n_sets:,} {claim}. {wrong or ''}", flush=True)
        n_wrong += len(wrong)
    return int(n_wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
