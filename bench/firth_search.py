"""Check Firth's global search against a slow many-start oracle on hard small data sets.

Exits with status 1 if anything raises or under 99% of the sets are right.
"""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path

import harness

harness.pin_blas()
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

import numpy as np  # noqa: E402
from scipy import stats  # noqa: E402

from datasets import Data  # noqa: E402
from penalty_oracles import HARD_KINDS, FirthSearch, hard_set  # noqa: E402

GOAL = 0.99
TOLERANCE = 1e-4  # In the penalized log-likelihood.
DROP = stats.chi2.ppf(0.95, 1) / 2
BEYOND = np.array([0.0, 0.15, 0.8])  # Past each limit, in units of its distance from the estimate.

# These are printed but are no fault by themselves: our value may be right and the oracle's search have failed.
ABOVE_ORACLE = "above the oracle"


def disagreements(data, oracle, modes):
    """Yield (kind, detail) wherever the fit, a restricted fit or a profile limit differs from the oracle's."""

    def compare(kind, where, ours, theirs):
        if not abs(theirs - ours) <= TOLERANCE:
            yield ABOVE_ORACLE if ours > theirs else kind, f"{where}: ours {ours:.6f}, the oracle's {theirs:.6f}"

    fit = data.fit(penalty="firth")
    low, high = fit.confidence_interval(method="profile")
    if not (fit.converged and np.isfinite([fit.params, fit.se, low, high]).all()):
        yield "not finite or not converged", f"{fit.params}, {low}, {high}"
        return
    yield from compare("better maximum", "fit", fit.penalized_loglik, modes[0].loglik)

    cutoff = fit.penalized_loglik - DROP
    for j, name in enumerate(fit.names):
        limits = np.array([[low[j]], [high[j]]])
        points = limits + BEYOND * (limits - fit.params[j])
        heights = oracle.profile(j, np.r_[0, points.ravel()])
        restricted = fit.penalized_loglik - fit.lr_test([name]).statistic / 2
        yield from compare("better restricted maximum", f"{name} = 0", restricted, heights[0])
        for side, profile in zip(points, heights[1:].reshape(points.shape), strict=True):
            yield from compare("wider limit", f"limit {name} = {side[0]:.6g}", cutoff, profile[0])
            if profile[1:].max() > cutoff + TOLERANCE:
                yield "wider limit", f"{name} = {side[1 + profile[1:].argmax()]:.6g} is in the confidence set"
        # Every piece of a disconnected confidence set holds a local maximum.
        for mode in modes:
            if mode.loglik > cutoff + TOLERANCE and not low[j] <= mode.params[j] <= high[j]:
                yield "wider limit", f"a maximum at {name} = {mode.params[j]:.6g} is in the confidence set"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0, help="seed of the first data set")
    parser.add_argument("--sets", type=int, default=500, help="number of data sets")
    parser.add_argument("--starts", type=int, default=60, help="the oracle's starts at each profile point")
    args = parser.parse_args()
    warnings.simplefilter("error")

    counts, n_wrong = Counter(), 0
    for seed in range(args.first_seed, args.first_seed + args.sets):
        data = Data(*hard_set(seed))
        modes = FirthSearch(data, 5 * args.starts, seed).modes()
        try:
            found = list(disagreements(data, FirthSearch(data, args.starts, seed), modes))
        except Exception as error:
            found = [("raised", repr(error))]
        for kind, detail in found:
            print(f"seed {seed} ({HARD_KINDS[seed % 4]}, {data.X.shape}): {kind}; {detail}", flush=True)
        kinds = {kind for kind, _ in found}
        counts.update(kinds)
        counts["several maxima"] += len(modes) > 1
        n_wrong += bool(kinds - {ABOVE_ORACLE})

    print(f"The oracle finds nothing better on {args.sets - n_wrong} of {args.sets} sets.")
    print("; ".join(f"{kind}: {count}" for kind, count in sorted(counts.items())))
    return int(counts["raised"] > 0 or args.sets - n_wrong < GOAL * args.sets)


if __name__ == "__main__":
    sys.exit(main())
