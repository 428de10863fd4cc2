"""How often the default 95% intervals of a risk difference and a risk ratio cover the truth, on ten sparse designs.

    OPENBLAS_NUM_THREADS=1 python bench/effect_coverage.py [--seed 1] [--data-sets 1000]

Each finished round of 100 data sets is a line of --results, and is not run again. All designs take a round before any
takes the next, so a run that is cut short is still balanced, and --report prints it.

Only data sets whose truth is near a limit are simulated in full. The shortcuts are these.

- An interval holds the profile interval unless it must leave out no effect. That is tested as in
  default_calibration.py, and only if it could matter.
- Only the limit on the truth's side is found. One that cannot be found is a miss.
- A truth whose statistic is above 12 is counted as a miss.

A data set whose outcome is constant, or never reaches the level of interest, is drawn again.
"""

import argparse
import json
import math
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

import rarefit as rf
from default_calibration import CUTOFF, ROUND, settled
from rarefit.inference.calibrated.intervals import calibrated_limit
from rarefit.inference.calibrated.testing import DEFAULT_SEED, calibrating
from rarefit.inference.curved import ImplicitProfile

GOAL, HOPELESS, SCALES = 0.94, 12, ("difference", "ratio")
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


class Design(NamedTuple):
    """The first slope is the treatment's. The risk is that of any level above the lowest."""

    label: str
    n: int
    intercepts: tuple
    slopes: tuple
    treated: float = 0.5
    n_clusters: int = 0
    tau: float = 0.0
    by_cluster: bool = False
    penalty: str | None = None


DESIGNS = [
    Design("2 arms of 50, risks of 10 and 3%", 100, (-2.2,), (-1.3,)),
    Design("10 exposed of 200", 200, (-2.9,), (1.5,), treated=0.05),
    Design("60 rows, 3 covariates", 60, (-1.5,), (1.0, 0.6, -0.4, 0.3)),
    Design("80 rows, 1 covariate, Firth", 80, (-2.0,), (-1.0, 0.5), penalty="firth"),
    Design("40 rows, 3 levels", 40, (-1.0, -2.2), (1.0,)),
    Design("8 clusters of 20, treated whole", 160, (-1.8,), (-0.8,), 0.5, 8, 0.7, True),
    Design("12 clusters of 10, treated whole", 120, (-2.2,), (1.0,), 0.5, 12, 1.0, True),
    Design("10 centres of 12", 120, (-2.0,), (-1.0,), 0.5, 10, 0.8),
    Design("20 clusters of 4", 80, (-2.0,), (1.0,), 0.5, 20, 1.2),
    Design("6 centres of 30, soft penalty", 180, (-2.6,), (0.8,), 0.5, 6, 0.5, penalty="soft"),
]


def layout(design):
    rows = np.arange(design.n)
    groups = rows * design.n_clusters // design.n
    arm = (groups if design.by_cluster else rows) % round(1 / design.treated) == 0
    return np.column_stack([arm, np.random.default_rng(0).normal(size=(design.n, len(design.slopes) - 1))]), groups


def truths(design):
    """The difference and the ratio's logarithm, by Gauss-Hermite quadrature."""
    eta = design.intercepts[0] + layout(design)[0][:, 1:] @ design.slopes[1:]
    risks = [
        np.average(expit(eta[:, None] + shift + design.tau * NODES).mean(axis=0), weights=WEIGHTS)
        for shift in (0, design.slopes[0])
    ]
    return risks[1] - risks[0], math.log(risks[1] / risks[0])


def fits(design, rng, count):
    (X, groups), cuts = layout(design), -np.array(design.intercepts)
    options = {"groups": groups if design.n_clusters else None, "penalty": design.penalty}
    while count:
        effects = design.tau * rng.normal(size=design.n)[groups]
        y = np.searchsorted(cuts, X @ design.slopes + effects + rng.logistic(size=design.n))
        if np.ptp(np.sign(y)):
            count -= 1
            yield (
                rf.ordinal(y, X, levels=range(len(cuts) + 1), **options)
                if cuts[1:].size
                else rf.logistic(y, X, **options)
            )


def covers(fit, effect, truth):
    """Whether the default interval does, and whether the profile interval does."""
    estimate, parameter = fit._estimate, effect._parameter
    value = parameter.at(estimate.theta)
    statistic = 2 * (estimate.value - ImplicitProfile(estimate, parameter).refit(truth)[1])
    side, inside = 1 if truth > value else -1, statistic < CUTOFF
    if statistic > HOPELESS or (inside and (side * value > 0 or not 1 < fit.lr_test("x0").statistic < CUTOFF)):
        return inside, inside
    if inside and settled(fit, "x0", [0.05], math.inf).pvalue > 0.05:
        return True, True
    with calibrating(estimate, None, DEFAULT_SEED, 1, False) as calibrator:
        return side * calibrated_limit(calibrator, parameter, 0.95, effect.test, side) >= side * truth, inside


def run(seed, number, turn):
    began, design, rows = time.process_time(), DESIGNS[number], []
    wanted, options = truths(design), {"above": 0} if design.intercepts[1:] else {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for fit in fits(design, np.random.default_rng([seed, number, turn]), ROUND):
            effects = (fit.effect("x0", scale=scale, **options) for scale in SCALES)
            rows.append([covers(fit, effect, truth) for effect, truth in zip(effects, wanted, strict=True)])
    return {
        "key": [seed, number, turn],
        "rates": np.mean(rows, axis=0).T.ravel().tolist(),
        "warnings": sum(issubclass(each.category, rf.ConvergenceWarning) for each in caught),
        "seconds": time.process_time() - began,
    }


def report(results):
    print(f"{'':36}{'':10}{'default':>20}{'chi-square':>20}\n{'':36}{'data sets':>10}" + "   differ.     ratio" * 2)
    parts = [(each.label, [r for r in results if r["key"][1] == k]) for k, each in enumerate(DESIGNS)]
    for label, own in [*parts, ("all", results)]:
        if n := ROUND * len(own):
            rates, error = np.mean([each["rates"] for each in own], axis=0), math.sqrt(GOAL * (1 - GOAL) / n)
            cells = "".join(f"{100 * rate:9.1f}{'!' if rate < GOAL - 2 * error else ' '}" for rate in rates)
            print(f"{label:36}{n:9,} {cells}{sum(each['seconds'] for each in own):6.0f} s")
    print(f"\nPercentages. ! marks one that is two standard errors below {GOAL:.0%}.")
    print(f"{sum(each['warnings'] for each in results)} warnings of a failed fit.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--data-sets", type=int, default=1000)
    parser.add_argument("--results", type=Path, default=Path("build/effect_coverage.jsonl"))
    parser.add_argument("--report", action="store_true", help="run nothing more")
    options = parser.parse_args()
    turns = range(math.ceil(options.data_sets / ROUND))
    keys = [[options.seed, number, turn] for turn in turns for number in range(len(DESIGNS))]
    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a+") as file:
        file.seek(0)
        results = [result for result in map(json.loads, file) if result["key"] in keys]
        done = [result["key"] for result in results]
        for key in () if options.report else (key for key in keys if key not in done):
            results.append(run(*key))
            print(json.dumps(results[-1]), file=file, flush=True)
    report(results)


if __name__ == "__main__":
    main()
