"""Check fits with random slopes or nesting against a dense-grid oracle, on fresh small sparse sets.

Exits with status 1 if over 1% miss the maximum, if anything raises, if a refit fails, or if a log-likelihood is off by
over 1e-6. The oracle's maxima are kept in --results; delete that after changing the oracle or its data.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path

import harness

harness.pin_blas()
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

import numpy as np  # noqa: E402

import multilevel_oracles as oracles  # noqa: E402
import rarefit as rf  # noqa: E402

SHORTFALL, ACCURACY, MOST_MISSED, N_RESAMPLES = 1e-4, 1e-6, 0.01, 100


def oracle_maxima(seeds, path):
    """Yield the oracle's maximum for each seed, adding to the file those that it lacks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        file.seek(0)
        known = {result["seed"]: result for result in map(json.loads, file)}
        for seed in seeds:
            if seed not in known:
                known[seed] = {"seed": seed, **oracles.maximum(oracles.sparse_set(seed))._asdict()}
                print(json.dumps(known[seed], default=np.ndarray.tolist), file=file, flush=True)
            yield known[seed]["loglik"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=10_000, help="seed of the first data set")
    parser.add_argument("--count", type=int, default=300, help="number of data sets")
    parser.add_argument("--results", type=Path, default=Path("build/multilevel_maxima.jsonl"))
    parser.add_argument("--oracle-only", action="store_true", help="fill --results and fit nothing")
    args = parser.parse_args()
    warnings.simplefilter("ignore", rf.ConvergenceWarning)
    seeds = range(args.first_seed, args.first_seed + args.count)
    missed, raised, failed, gaps = {}, {}, {}, {}
    for seed, best in zip(seeds, oracle_maxima(seeds, args.results), strict=True):
        if args.oracle_only:
            continue
        data = oracles.sparse_set(seed)
        try:
            fit = data.fit()
            if not best - fit.loglik <= SHORTFALL:
                missed[seed] = float(f"{best - fit.loglik:.2g}")
            if not np.isnan(at_fit := data.loglik_at(fit)):
                gaps[seed] = abs(at_fit - fit.loglik)
            if n_failed := fit.bootstrap_test("treat", n_resamples=N_RESAMPLES, double=False, rng=seed).n_failed:
                failed[seed] = n_failed
        except Exception as error:
            raised[seed] = repr(error)
    if args.oracle_only:
        return 0

    inaccurate = {seed: float(f"{gap:.2g}") for seed, gap in gaps.items() if not gap <= ACCURACY}
    for wrong, claim in (
        (missed, f"fall over {SHORTFALL:g} short of the oracle's maximum"),
        (raised, "raise"),
        (failed, f"have a failed refit among {N_RESAMPLES}"),
        (inaccurate, f"differ by over {ACCURACY:g} from the oracle at the fit"),
    ):
        print(f"{len(wrong)} of {args.count} {claim}. {wrong or ''}")
    print(
        f"The largest gap is {max(gaps.values(), default=np.nan):.2g}, in the {len(gaps)} fits that the grid reaches."
    )
    return int(len(missed) > MOST_MISSED * args.count or bool(raised or failed or inaccurate))


if __name__ == "__main__":
    sys.exit(main())
