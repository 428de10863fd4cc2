"""How often the default p-value rejects a true null at 0.05, with a varying effect or nested clusters.

    OPENBLAS_NUM_THREADS=1 python bench/multilevel_calibration.py [--data-sets 1000] [--report]

Each finished round is a line of --results, and is not run again. The shortcuts are those of default_calibration.py.
Exits with status 1 if a rate is over 6.5% by two standard errors.
"""

import argparse
import json
import math
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

import rarefit as rf
import workloads
from default_calibration import STAGES, pvalue

LEVEL, GOAL, ROUND = 0.05, 0.065, 50


def meta_analysis(n_trials, rng):
    """Fit trials of 30 to 300 an arm with about 2% events, whose log odds ratios have mean 0 and SD 0.6."""
    trial, treat = np.divmod(np.arange(2 * n_trials), 2)
    while True:
        patients = np.geomspace(30, 300, n_trials).round().astype(int)[trial]
        baseline, effect = rng.normal([-4, 0], [0.7, 0.6], (n_trials, 2))[trial].T
        data = {"y": rng.binomial(patients, expit(baseline + effect * treat)), "treat": treat, "trial": trial}
        if data["y"].any():
            return rf.formula.logistic("y ~ treat + (1 + treat | trial)", data, trials=patients), "treat"


def stepped_wedge(rng):
    y, X, groups, periods = workloads.stepped_wedge(rng, effect=0)
    return rf.logistic(y, X, groups={"cluster": groups, "period": periods}), "x0"


DESIGNS = {"meta8": partial(meta_analysis, 8), "meta15": partial(meta_analysis, 15), "stepped_wedge": stepped_wedge}


def run(design, seed, turn, most):
    began, rng = time.process_time(), np.random.default_rng([seed, list(DESIGNS).index(design), turn])
    default = plain = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(ROUND):
            fit, name = DESIGNS[design](rng)
            default += bool(pvalue(fit, name, [LEVEL], most) <= LEVEL)
            plain += bool(fit.lr_test(name).pvalue <= LEVEL)
    return {
        "key": [design, seed, turn, most],
        "default": default,
        "chi-square": plain,
        "warnings": sum(issubclass(each.category, rf.ConvergenceWarning) for each in caught),
        "seconds": time.process_time() - began,
    }


def report(design, results):
    """Print a design's rates, and return whether it misses the goal."""
    n = ROUND * len(results)
    default, plain, unconverged, seconds = (
        sum(result[name] for result in results) for name in ("default", "chi-square", "warnings", "seconds")
    )
    misses = default / n > GOAL + 2 * math.sqrt(GOAL * (1 - GOAL) / n)
    print(
        f"{design}: the default rejects {default / n:.1%}{'!' * misses} of {n:,}, and chi-square {plain / n:.1%} "
        f"({seconds:.0f} s; {unconverged} warnings of a failed fit)"
    )
    return misses


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--data-sets", type=int, default=1000)
    parser.add_argument("--most", type=int, choices=STAGES, default=10**9, help="end every count of a p-value here")
    parser.add_argument("--results", type=Path, default=Path("build/multilevel_calibration.jsonl"))
    parser.add_argument("--report", action="store_true", help="run nothing more")
    options = parser.parse_args()
    turns = range(math.ceil(options.data_sets / ROUND))
    keys = [[design, options.seed, turn, options.most] for turn in turns for design in options.designs]
    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a+") as file:
        file.seek(0)
        results = [result for result in map(json.loads, file) if result["key"] in keys]
        done = [result["key"] for result in results]
        for key in keys:
            if key not in done and not options.report:
                results.append(run(*key))
                print(json.dumps(results[-1]), file=file, flush=True)
    by_design = {design: [result for result in results if result["key"][0] == design] for design in options.designs}
    misses = [report(design, own) for design, own in by_design.items() if own]
    return int(any(misses))


if __name__ == "__main__":
    sys.exit(main())
