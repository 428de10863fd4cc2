"""The default summary, fit included, in fits of the peer; and the replicates of the sparsest data."""

import sys
import time
from functools import partial
from pathlib import Path

import rarefit as rf
import workloads
from harness import Comparison, best_times, cost, duration
from mixed import PEER, as_columns, formula_for, peer_fit

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

import hard_searches

SUMMARY_GOALS = {workloads.tiny_trial: 100, workloads.multicentre: 15, workloads.visits: 4, workloads.registry: 1}
N_RESAMPLES = 9999
N_TRIALS, LONGEST_TEST = 100, 20  # Seconds.


def summary(workload, seed, goal):
    data = workload(seed)
    theirs = partial(peer_fit, as_columns(data), formula_for(data))
    times = best_times(
        lambda: str(rf.logistic(data.y, data.X, groups=data.groups).summary()), theirs, seconds=1.0, min_rounds=1
    )
    return cost(*times, f"one fit by {PEER}", goal)


def few_events(events, seed):
    fits = [rf.logistic(y, X, groups=g) for y, X, g in (workloads.few_events(seed, n) for n in (events, 15))]
    calls = [partial(fit.bootstrap_test, "x0", n_resamples=N_RESAMPLES, double=False, rng=seed) for fit in fits]
    return cost(*(each / N_RESAMPLES for each in best_times(*calls, seconds=0, min_rounds=1)), "with 15 events", 4)


def slowest_ordinal_test(seed):
    """A short run of every trial picks the three whose default test is then timed."""

    def seconds(fit, **options):
        start = time.perf_counter()
        fit.test("t", rng=seed, **options)
        return time.perf_counter() - start

    fits = [rf.ordinal(**hard_searches.small_ordinal_trial(1000 * (seed + 1) + k)) for k in range(N_TRIALS)]
    longest = max(map(seconds, sorted(fits, key=partial(seconds, n_resamples=50))[-3:]))
    return Comparison(duration(longest), duration(LONGEST_TEST), longest / LONGEST_TEST, at_most=1)


def cases(seed):
    for workload, goal in SUMMARY_GOALS.items():
        yield f"fit and default summary, {workload.__name__}", partial(summary, workload, seed, goal)
    for events in 1, 2, 3:
        yield f"bootstrap replicate, few_events with {events}", partial(few_events, events, seed)
    yield f"default test, the slowest of {N_TRIALS} small ordinal mixed trials", partial(slowest_ordinal_test, seed)
