"""How often the default tests reject true nulls, and the default intervals cover, on random sparse designs.

    OPENBLAS_NUM_THREADS=1 python bench/default_calibration.py [--first-seed 1000] [--designs 40] [--data-sets 1000]

Each finished round of 100 data sets is a line of --results, and is not run again. All designs take a round before any
takes the next, so a run that is cut short is still balanced, and --report prints it. Every fourth design also gets
one-sided tests, at 0 and at a margin, a joint test, and its power beside the double bootstrap's with 499 replicates.

Only data sets near a cutoff are simulated in full. The shortcuts are these.

- A statistic below 1 does not reject.
- A test runs on the default's own first replicates, and ends once its p-value is three errors from every cutoff,
  or once no replicate is as extreme as the data where the lowest cutoff expects three.
  With --most every simulation ends there. That is noisier than the default, so each data set then has its own seed.
- An interval holds 0 if its test does not reject; a flagged gap counts as a miss.
- An interval holds the profile interval unless it must leave out 0, so other truths need a limit only if they lie
  outside that. Only the limit on the truth's side is found.

A data set whose outcome is constant cannot be fitted, and is drawn again.
"""

import argparse
import json
import math
import time
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import rarefit as rf
from rarefit.inference.asymptotic import hypothesis_of
from rarefit.inference.calibrated.intervals import calibrated_limit
from rarefit.inference.calibrated.method import read_method
from rarefit.inference.calibrated.testing import DEFAULT_SEED, calibrating

EFFECT, MARGIN, CUTOFF = 1.5, 0.7, 3.8414588
STAGES, ROUND = (60, 200, 600, 2000), 100
# Each rate's bound, and whether that is a ceiling.
GOALS = {
    "size 5%": (0.06, True),
    "size 1%": (0.015, True),
    "covers 0": (0.94, False),
    "covers 1.5": (0.94, False),
    "less": (0.0325, True),
    "greater": (0.0325, True),
    "less, margin": (0.0325, True),
    "greater, margin": (0.0325, True),
    "joint": (0.06, True),
    "power lost": (0.03, True),
}


@dataclass
class Design:
    label: str
    X: np.ndarray
    groups: np.ndarray | None
    tau: float
    slopes: np.ndarray
    rates: np.ndarray  # Of each level above the lowest, or higher.
    options: dict

    def fits(self, rng, count, *leading):
        """Fits of data sets whose first slopes are ``leading``. The latent noise is logistic."""
        eta = self.X @ np.r_[leading, self.slopes[len(leading) :]]
        clusters = np.zeros(len(eta), int) if self.groups is None else self.groups
        latent = eta + np.random.default_rng(0).logistic(size=(200, len(eta)))
        cuts = np.quantile(latent + self.tau * np.random.default_rng(1).normal(size=latent.shape), 1 - self.rates)
        model = rf.ordinal if len(cuts) > 1 else rf.logistic
        while count:
            y = np.searchsorted(
                cuts, eta + self.tau * rng.normal(size=len(eta))[clusters] + rng.logistic(size=len(eta))
            )
            if np.ptp(y):
                count -= 1
                yield model(y, self.X, groups=self.groups, **self.options)


def draw_design(seed):
    rng = np.random.default_rng(seed)

    def between(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    events, n_clusters = round(between(3, 200)), round(between(6, 100)) * (rng.random() < 0.6)
    n = int(np.clip(events / between(0.03, 0.4), max(24, 3 * n_clusters), 600))
    groups, tau = None, 0.0
    if n_clusters:
        shares = rng.dirichlet(np.full(n_clusters, rng.choice([2, 1000])))
        groups = np.repeat(np.arange(n_clusters), 1 + rng.multinomial(n - n_clusters, shares))
        tau = rng.uniform(0.2, 1.5)
    kind = rng.choice(["half", "a fifth", "few", "continuous"], p=[0.35, 0.25, 0.3, 0.1])
    by_cluster = bool(n_clusters) and kind != "few" and rng.random() < 0.7
    units = n_clusters if by_cluster else n
    exposed = {"half": units // 2, "a fifth": max(2, units // 5)}.get(kind, round(between(1.6, 12)))
    x = rng.normal(size=units) if kind == "continuous" else rng.permutation(units) < exposed
    k = min(round(between(0.6, 10.4)), max(2, events // 2), n // 6)
    k = max(k, 2) if seed % 4 == 0 else k
    others = [rng.normal(size=n) if rng.random() < 0.6 else rng.permutation(n) < 0.3 * n for _ in range(k - 1)]
    X = np.column_stack([x[groups] if by_cluster else x, *others]).astype(float)
    n_levels = rng.integers(3, 6) if rng.random() < 0.35 else 2
    penalties = ["firth"] if not n_clusters else ["soft"] if n_levels == 2 else [None]
    options = {"penalty": penalties[0] if rng.random() < 0.45 else None}
    if n_levels > 2:
        options["levels"] = range(n_levels)
    exposure = f"{exposed} exposed" if kind == "few" else f"{kind}{' by cluster' * by_cluster}"
    label = f"{n} rows, {events} events, {n_levels} levels, {n_clusters} clusters, {k} x, {exposure}"
    rates = events / n * rng.uniform(0.35, 0.6) ** np.arange(n_levels - 1)
    return Design(f"{label}, {options['penalty'] or 'ML'}", X, groups, tau, rng.normal(0, 0.4, k), rates, options)


def count_is_clear(p, n, double, cutoffs):
    """Whether more replicates are unlikely to carry it across a cutoff. A second level adds four variances."""
    if p * (n + 1) < 1.5 and n * min(cutoffs) >= 3:
        return True
    return all(abs(p - cutoff) > 3 * math.sqrt((1 + 4 * double) * cutoff / n) for cutoff in cutoffs)


def clear(test, cutoffs):
    if test.reference == "bootstrap":
        return count_is_clear(test.pvalue, test.n_resamples, test.double, cutoffs)
    return all(abs(math.log(cutoff) - test.logpvalue) * test.pvalue >= 3 * test.mc_error for cutoff in cutoffs)


def calibrated_test(estimate, hypothesis, alternative="two-sided", **options):
    with read_method(**options).on(estimate) as inference:
        return inference.test(hypothesis, alternative)


def settled(fit, h, cutoffs, most, alternative="two-sided"):
    """The default test, or a start of it that lies on the same side of each cutoff."""
    estimate = fit._estimate
    hypothesis = hypothesis_of(estimate.model, h)
    seed = DEFAULT_SEED if most > STAGES[-1] else zlib.crc32(estimate.model.family.outcome.tobytes())
    for n in STAGES:
        test = calibrated_test(estimate, hypothesis, alternative=alternative, n_resamples=n, rng=seed)
        if test.reference == "chi-square":
            return test
        if test.reference != "bootstrap" and not test.double:
            break  # The default is as quick.
        if n >= most or clear(test, cutoffs):
            return test
    return calibrated_test(estimate, hypothesis, alternative=alternative)


def pvalue(fit, h, cutoffs, most, alternative="two-sided"):
    lr = fit.lr_test(h)
    if lr.statistic < 1 and alternative == "two-sided":
        return 1.0
    if alternative != "two-sided" and lr.z * (1 if alternative == "greater" else -1) < 0.5:
        return 1.0
    return settled(fit, h, cutoffs, most, alternative).pvalue


def covers(fit, truth, most):
    estimate = fit._estimate
    parameter = estimate.model.layout.select("x0")[0]
    value = parameter.at(estimate.theta)
    side, inside = 1 if truth > value else -1, fit.lr_test(f"x0 = {truth}").statistic < CUTOFF
    if inside and (side * value > 0 or not 1 < fit.lr_test("x0").statistic < CUTOFF):
        return True
    test = settled(fit, "x0", [0.05], most)
    if inside and test.pvalue > 0.05:
        return True
    if test.reference != "bootstrap" and most > STAGES[-1]:
        test = calibrated_test(estimate, hypothesis_of(estimate.model, "x0"))
    with calibrating(estimate, most if most < 600 else None, test.seed, 1, False) as calibrator:
        return side * calibrated_limit(calibrator, parameter, 0.95, test, side) >= side * truth


def bootstrap_rejects(fit, seed):
    if fit.lr_test("x0").statistic < 1:
        return False
    test = fit.bootstrap_test("x0", n_resamples=60, rng=seed, progress=False)
    for n in 200, 499:
        if not count_is_clear(test.pvalue, test.n_resamples, True, [0.05]):
            test = test.extend(n - test.n_resamples, progress=False)
    return test.pvalue <= 0.05


def null_job(design, rng, count, most):
    for fit in design.fits(rng, count, 0):
        p, plain = pvalue(fit, "x0", [0.01, 0.05], most), fit.lr_test("x0").pvalue
        yield {"size 5%": p <= 0.05, "size 1%": p <= 0.01, "covers 0": p > 0.05, "chi-square": plain <= 0.05}


def coverage_job(design, rng, count, most):
    for fit in design.fits(rng, count, EFFECT):
        yield {"covers 1.5": covers(fit, EFFECT, most), "profile": fit.lr_test(f"x0 = {EFFECT}").statistic < CUTOFF}


def sides_job(design, rng, count, most):
    for fits in zip(design.fits(rng, count, 0), design.fits(rng, count, MARGIN), strict=True):
        yield {
            side + name: pvalue(fit, f"x0 = {null}", [0.025], most, side) <= 0.025
            for fit, null, name in zip(fits, (0, MARGIN), ("", ", margin"), strict=True)
            for side in ("less", "greater")
        }


def joint_job(design, rng, count, most):
    names = [f"x{j}" for j in range(min(3, len(design.slopes)))]
    for fit in design.fits(rng, count, *[0] * len(names)):
        yield {"joint": pvalue(fit, names, [0.05], most) <= 0.05}


def power_job(design, rng, count, most):
    for fit in design.fits(rng, count, EFFECT):
        ours, theirs = pvalue(fit, "x0", [0.05], most) <= 0.05, bootstrap_rejects(fit, rng.integers(2**32))
        yield {"power": ours, "power lost": int(theirs) - int(ours)}


JOBS = {"null": null_job, "coverage": coverage_job, "sides": sides_job, "joint": joint_job, "power": power_job}


def run(seed, job, turn, most):
    began, rng = time.process_time(), np.random.default_rng([seed, list(JOBS).index(job), turn])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = list(JOBS[job](draw_design(seed), rng, ROUND, most))
    rates = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    unconverged = sum(issubclass(each.category, rf.ConvergenceWarning) for each in caught)
    return {
        "key": [seed, job, turn, most],
        "rates": rates,
        "warnings": unconverged,
        "seconds": time.process_time() - began,
    }


def falls_short(name, rate, allowance):
    if name not in GOALS:
        return False
    goal, ceiling = GOALS[name]
    return bool((rate - goal) * (1 if ceiling else -1) > allowance * math.sqrt(goal * (1 - goal)) + 1e-12)


def report(results):
    pooled = {}
    for seed in sorted({result["key"][0] for result in results}):
        own, rounds, cells = [result for result in results if result["key"][0] == seed], {}, []
        for name, rate in (pair for result in own for pair in result["rates"].items()):
            rounds.setdefault(name, []).append(rate)
        for name, rates in rounds.items():
            pooled.setdefault(name, []).append(rate := np.mean(rates))
            cells.append(f"{name} {100 * rate:.1f}{'!' * falls_short(name, rate, 3 / math.sqrt(ROUND * len(rates)))}")
        run = f"{ROUND * min(map(len, rounds.values()))} data sets, {sum(each['seconds'] for each in own):.0f} s"
        print(f"{seed}: {draw_design(seed).label} ({run})\n    {'; '.join(cells)}")
    print("\nPercentages. ! marks a miss: by three standard errors for one design, and by any amount when pooled.")
    for name, rates in pooled.items():
        mean, span = np.mean(rates), f"{100 * min(rates):.1f} to {100 * max(rates):.1f}"
        print(f"{name:>16}: {100 * mean:.2f}{'!' * falls_short(name, mean, 0)} over {len(rates)} designs ({span})")
    seconds, unconverged = (sum(result[name] for result in results) for name in ("seconds", "warnings"))
    print(f"{seconds / 60:.1f} CPU-minutes; {unconverged} warnings of a failed fit.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in ("first-seed", 1000), ("designs", 40), ("data-sets", 1000), ("processes", 1):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--most", type=int, choices=STAGES, default=10**9, help="end every count of a p-value here")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--results", type=Path, default=Path("build/default_calibration.jsonl"))
    parser.add_argument("--report", action="store_true", help="run nothing more")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.designs)
    keys = [
        [seed, job, turn, options.most]
        for turn in range(math.ceil(options.data_sets / ROUND))
        for job in options.jobs
        for seed in seeds
        if job in ("null", "coverage") or seed % 4 == 0
    ]
    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a+") as file, ProcessPoolExecutor(options.processes) as pool:
        file.seek(0)
        results = [result for result in map(json.loads, file) if result["key"] in keys]
        done = [result["key"] for result in results]
        for future in as_completed([pool.submit(run, *key) for key in keys if key not in done and not options.report]):
            results.append(future.result())
            print(json.dumps(results[-1]), file=file, flush=True)
    report(results)


if __name__ == "__main__":
    main()
