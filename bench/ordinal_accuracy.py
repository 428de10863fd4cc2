"""Check ordinal fits against a dense-grid oracle on sparse data sets: empty levels, separation, tau from 0 to 5.

Exits with status 1 if anything raises, a log-likelihood is off, or the oracle climbs higher from our estimate.
"""

import argparse
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import harness

harness.pin_blas()
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

import numpy as np  # noqa: E402

import ordinal_oracles as oracles  # noqa: E402
from rarefit._kernels.random.intercept import LARGEST_TAU  # noqa: E402

TOLERANCE = 1e-6
CLIMBING_STEPS = 8  # A point that is not a maximum shows it in the first few.


def finite_point(fit):
    """Return the parameters and tau or, where the estimate is a limit, the far point that stands for it."""
    estimate = fit._estimate
    basis = estimate.model.layout.basis
    params = fit.params if estimate.regular else basis @ estimate.theta[: basis.shape[1]]
    return params, np.nan_to_num(fit.tau or 0.0, posinf=LARGEST_TAU)


def oracle_value(data, fit, params, tau):
    """Return the oracle's log-likelihood. It nears its limit as 1 / tau, so the slope outwards gives what is left."""
    value = oracles.loglik(data, params, tau)
    if fit.tau != np.inf:
        return value
    near, far = (oracles.loglik(data, scale * params, scale * tau) for scale in (0.999, 1.001))
    return value + (far - near) / 0.002


def features(data, fit):
    present = {
        "an empty level": not data.counts.all(),
        "a separated slope": fit.tau != np.inf and not np.isfinite(fit.params[data.n_levels - 1 :]).all(),
        "tau = 0": fit.tau == 0,
        "infinite tau": fit.tau == np.inf,
    }
    return [name for name, holds in present.items() if holds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0, help="seed of the first data set")
    parser.add_argument("--sets", type=int, default=1000, help="number of data sets")
    args = parser.parse_args()
    warnings.simplefilter("error")

    counts, measured, n_wrong = Counter(), [(0.0, 0.0, 0.0, 0.0)], 0
    for seed in range(args.first_seed, args.first_seed + args.sets):
        data = oracles.sparse_set(seed)
        label = f"seed {seed} ({data.family} {data.link}, counts {data.counts.astype(int).tolist()})"
        start = time.perf_counter()
        try:
            fit = data.fit()
            seconds, point = time.perf_counter() - start, finite_point(fit)
        except Exception as error:
            print(f"{label}: raised {error!r}", flush=True)
            n_wrong += 1
            continue
        error, infinite = fit.loglik - oracle_value(data, fit, *point), fit.tau == np.inf
        gain = oracles.climb(data, *point, steps=CLIMBING_STEPS).loglik - fit.loglik
        if not (abs(error) <= TOLERANCE and gain <= TOLERANCE):
            print(f"{label}: tau {fit.tau}, error {error:.2g}, the oracle gains {gain:.2g}", flush=True)
            n_wrong += 1
        counts.update(features(data, fit))
        measured.append((abs(error) * (not infinite), abs(error) * infinite, gain, seconds))

    error, limit_error, gain, seconds = np.max(measured, axis=0)
    print(f"{args.sets - n_wrong} of {args.sets} sets are within {TOLERANCE:g} of the oracle.")
    print(f"Largest error {error:.2g}, or {limit_error:.2g} at infinite tau; largest gain {gain:.2g}.")
    print(f"Slowest fit {harness.duration(seconds)}.")
    print("Sets with " + "; ".join(f"{name}: {count}" for name, count in sorted(counts.items())))
    return int(n_wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
