"""Tests and intervals for 2 x 2 tables, beside exact-tests and statsmodels (called once a table) and SciPy."""

from functools import partial
from importlib.metadata import version

import exact_tests
import numpy as np
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

import rarefit as rf
import workloads
from harness import best_times, cost, speedup

PEER = f"exact-tests {version('exact-tests')}"
N_PEER_TABLES = 20_000
N_STATSMODELS_TABLES = 100


def per_table(ours, theirs, tables, goal, tolerance):
    """The peer's tables are turned into lists beforehand, free of charge."""
    lists = tables[:N_PEER_TABLES].tolist()
    got = np.transpose(ours(tables))[:N_PEER_TABLES]
    defined = tables[:N_PEER_TABLES, :, 0].any(axis=1)  # Without carriers, the peer gives an odds ratio of 1.
    np.testing.assert_allclose(got[defined], np.array(theirs(lists))[defined], rtol=tolerance)
    our_time, their_time = best_times(partial(ours, tables), partial(theirs, lists))
    return speedup(our_time / len(tables), their_time / len(lists), PEER, goal)


def pvalues(tables):
    return per_table(
        lambda batch: rf.fisher_exact(batch).pvalue,
        lambda lists: list(map(exact_tests.fisher_exact, lists)),
        tables,
        goal=2,
        tolerance=1e-10,
    )


def odds_ratios(tables):
    def ours(batch):
        result = rf.odds_ratio(batch)
        return result.statistic, *result.confidence_interval()

    def theirs(lists):
        estimate, interval = exact_tests.cond_odds_ratio, exact_tests.cond_odds_ratio_ci
        return [(estimate(a, b, c, d), *interval(a, b, c, d)) for (a, b), (c, d) in lists]

    return per_table(ours, theirs, tables, goal=2, tolerance=1e-7)


def score_intervals(tables, ours, compare, tolerance):
    """The tolerance is a share of the interval's width. statsmodels is timed on the tables that it can solve."""
    arms = np.stack([tables[..., 0], tables.sum(axis=-1)], axis=-1).reshape(-1, 4)
    theirs, solved = partial(confint_proportions_2indep, method="score", compare=compare), []
    for row in arms[:N_STATSMODELS_TABLES].tolist():
        try:
            expected = theirs(*row)
        except ValueError:  # Its bracket can miss a limit near 0.
            continue
        low, high = ours(*row).confidence_interval()
        np.testing.assert_allclose((low, high), expected, rtol=0, atol=tolerance * (high - low))
        solved.append(row)
    times = best_times(lambda: ours(*arms.T).confidence_interval(), lambda: [theirs(*row) for row in solved])
    return speedup(times[0] / len(arms), times[1] / len(solved), f"statsmodels {version('statsmodels')}")


def one_call():
    calls = [lambda module=module: module.fisher_exact([[7, 1993], [43, 49957]]).pvalue for module in (rf, stats)]
    np.testing.assert_allclose(*(call() for call in calls), rtol=1e-9)
    return speedup(*best_times(*calls), f"SciPy {version('scipy')}", 50)


def two_threads(tables):
    calls = [lambda workers=workers: rf.odds_ratio(tables, workers=workers).confidence_interval() for workers in (2, 1)]
    return speedup(*best_times(*calls), "one thread")


def tenfold(seed):
    batches = (workloads.tables(seed, count) for count in (2_000_000, 200_000))
    return cost(*best_times(*(partial(rf.fisher_exact, batch) for batch in batches)), "a tenth the size", 12)


def exact_regression(seed):
    """The test, estimate and interval, against the goal of one second."""
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 2, (200, 5)), rng.permutation(200) < 20
    fit = rf.logistic(y, X)
    return cost(*best_times(lambda: repr(fit.exact_test("x0"))), 1.0, "one second", 1)


def refusal(seed):
    table = np.random.default_rng(seed).poisson(12, (5, 5))
    call = partial(np.testing.assert_raises, ValueError, rf.fisher_exact, table)
    return cost(*best_times(call), 1.0, "one second", 0.3)


def cases(seed):
    for kind, rare in (("rare", True), ("common", False)):
        tables = workloads.tables(seed, rare=rare)
        yield f"Fisher p-value per table, {kind}", partial(pvalues, tables)
        yield f"conditional odds ratio and interval per table, {kind}", partial(odds_ratios, tables)
    # statsmodels' restricted risks for a difference are not quite the most likely ones.
    yield "risk difference and interval per table", partial(score_intervals, tables, rf.risk_difference, "diff", 0.05)
    yield "risk ratio and interval per table", partial(score_intervals, tables, rf.risk_ratio, "ratio", 1e-8)
    yield "one fisher_exact call", one_call
    yield "odds ratios and intervals on two threads, common", partial(two_threads, tables)
    yield "time for ten times the tables", partial(tenfold, seed)
    yield "refusal of a 5 x 5 table of about 300", partial(refusal, seed)
    yield "exact regression, 200 rows, 20 events, four 0/1 covariates", partial(exact_regression, seed)
