"""`formula.power` beside a direct simulation of the default test, on data sets drawn without rarefit.

    OPENBLAS_NUM_THREADS=1 python bench/power.py [--data-sets 1000] [--only TEXT]

The direct test has the shortcuts of default_calibration.py, and ends a count at 600 replicates.
"""

import argparse
import math
import time
from functools import partial

import numpy as np

import rarefit as rf
from default_calibration import pvalue
from harness import Comparison, duration

GOAL = 15  # Seconds for 2,000 trials of 20 clusters of 50.


def clustered(n_clusters, size):
    site = np.repeat(np.arange(n_clusters), size)
    return {"site": site, "arm": site % 2, "x": np.random.default_rng(0).normal(size=len(site))}


RARE = {"arm": np.arange(200) < 10, "x": np.arange(200) % 2}
# The formula, design, parameters, tau and other options of `power`.
DESIGNS = {
    "8 clusters of 30": ("y ~ arm + (1 | site)", clustered(8, 30), {"Intercept": -2, "arm": 1.5}, 0.7, {}),
    "10 exposed of 200": ("y ~ arm + x", RARE, {"Intercept": -3, "arm": 2, "x": 0.3}, None, {}),
    "40 rows, Firth, one side": (
        "y ~ arm + x",
        clustered(40, 1),
        {"Intercept": -2, "arm": 1.5, "x": 0.5},
        None,
        {"penalty": "firth", "alternative": "greater"},
    ),
    "ordinal, 40 rows": ("y ~ arm", clustered(40, 1), {"0|1": 2, "1|2": 3, "arm": 1.5}, None, {"levels": [0, 1, 2]}),
}


def direct(design, params, tau, options, n, rng):
    options, rejected = dict(options), 0
    alternative, names = options.pop("alternative", "two-sided"), [name for name in params if name in design]
    X = np.column_stack([design[name] for name in names]).astype(float)
    eta = params.get("Intercept", 0) + X @ [params[name] for name in names]
    cuts = [value for name, value in params.items() if "|" in name] or [0]
    model, groups = rf.ordinal if "levels" in options else rf.logistic, design["site"] if tau else None
    for _ in range(n):
        effects = tau * rng.normal(size=len(eta))[groups] if tau else 0
        y = np.searchsorted(cuts, eta + effects + rng.logistic(size=len(eta)))
        rejected += pvalue(model(y, X, names=names, groups=groups, **options), "arm", [0.05], 600, alternative) <= 0.05
    return rejected / n


def timed(covariate, seed):
    params = {"Intercept": -2, "arm": -0.7} | ({"x": 0.3} if covariate else {})
    formula, start = f"y ~ arm{' + x' * covariate} + (1 | site)", time.perf_counter()
    rf.formula.power(formula, clustered(20, 50), "arm", params=params, sd={"site": 0.5}, rng=seed, progress=False)
    seconds = time.perf_counter() - start
    return Comparison(duration(seconds), duration(GOAL), seconds / GOAL, at_most=1)


def cases(seed):
    for covariate in False, True:
        name = f"power and size, 2,000 trials of 20 clusters of 50{', with a covariate' * covariate}"
        yield name, partial(timed, covariate, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-sets", type=int, default=1000)
    parser.add_argument("--only", default="", metavar="TEXT", help="run the designs whose name contains this text")
    args = parser.parse_args()
    for name, (formula, design, params, tau, options) in DESIGNS.items():
        if args.only not in name:
            continue
        start, sd, rng = time.process_time(), tau and {"site": tau}, np.random.default_rng(0)
        ours = rf.formula.power(formula, design, "arm", params=params, sd=sd, rng=0, progress=False, **options)
        print(f"{name} ({time.process_time() - start:.0f} s)", flush=True)
        rates = ("power", ours.power, ours.mc_error, params), ("size", ours.size, ours.size_error, params | {"arm": 0})
        for label, rate, error, truth in rates:
            theirs = direct(design, truth, tau, options, args.data_sets, rng)
            their_error = math.sqrt(theirs * (1 - theirs) / args.data_sets)
            gap = (rate - theirs) / math.hypot(error, their_error)
            both = f"{rate:.1%} ± {100 * error:.1f}, direct {theirs:.1%} ± {100 * their_error:.1f}"
            print(f"  {label} {both}; z = {gap:.1f}", flush=True)


if __name__ == "__main__":
    main()
