"""Calls through the Cython API, from the example package, beside the Python calls and on two threads."""

import importlib
import os
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

import rarefit as rf
import workloads
from harness import best_times, cost, speedup

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "downstream"
N_OUTCOMES = 200
N_SINGLE_TABLES = 2000


@cache
def downstream():
    path = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as build:
        for arguments in ["setup", "--buildtype=release", build, EXAMPLE], ["compile", "-C", build]:
            command = [sys.executable, "-m", "mesonbuild.mesonmain", *arguments]
            subprocess.run(command, env=os.environ | path, check=True, capture_output=True)
        sys.path.append(build)
        return importlib.import_module("downstream")


def fisher_calls(seed, batch):
    """Like the other ``_calls``: a Cython loop, the Python loop with the same answers, and their length."""
    tables = workloads.tables(seed) if batch else workloads.tables(seed, N_SINGLE_TABLES)

    def ours():
        return downstream().fisher_tests(tables.reshape(-1, 4), batch=batch)[1]

    def python():
        return rf.fisher_exact(tables).pvalue if batch else [rf.fisher_exact(table).pvalue for table in tables]

    return ours, python, len(tables)


def model_of(workload, seed):
    y, X, groups = (*workload(seed), None)[:3]
    fit = partial(rf.logistic, X=X, groups=groups, penalty="firth" if groups is None else None)
    return downstream().Design(np.ascontiguousarray(X), groups), y, fit


def fit_calls(seed, workload, prepared):
    """The outcomes are simulated from the fit, so some estimates are limits."""
    design, y, fit = model_of(workload, seed)
    outcomes = fit(y).simulate(N_OUTCOMES, rng=seed).astype(float)

    def ours():
        _, params, cov, _, _ = design.fits(outcomes, prepared)
        return np.c_[params, cov.reshape(N_OUTCOMES, -1)]

    def python():
        return [(*result.params.tolist(), *result.cov.ravel().tolist()) for result in map(fit, outcomes)]

    return ours, python, N_OUTCOMES


def loglik_loop(seed, prepared):
    """At points within about a standard error of the estimate, as an optimizer or a sampler would ask."""
    design, y, fit = model_of(workloads.multicentre, seed)
    best, rng = fit(y), np.random.default_rng(seed)
    params = rng.multivariate_normal(best.params, best.cov, N_OUTCOMES)
    tau = best.tau * rng.lognormal(0, 0.2, N_OUTCOMES)
    params[0], tau[0] = best.params, best.tau
    loop = partial(design.logliks, y.astype(float), params, tau, prepared)
    np.testing.assert_allclose(loop()[1][0], best.loglik, rtol=1e-9)
    return loop, lambda: fit(y).loglik


def beside_python(calls):
    ours, python, count = calls()
    np.testing.assert_allclose(ours(), python(), rtol=1e-6, atol=1e-9)
    return speedup(*(time / count for time in best_times(ours, python, seconds=1.5)), "Python API")


def loglik_beside_a_fit(loops):
    loop, fit = loops()
    loop_time, fit_time = best_times(loop, fit, seconds=1.5)
    return cost(loop_time / N_OUTCOMES, fit_time, "a Python fit", None)


def two_threads(calls, goal):
    loop = calls()[0]
    with ThreadPoolExecutor(2) as two, ThreadPoolExecutor(1) as one:
        runs = [
            lambda pool=pool: [task.result() for task in [pool.submit(loop) for _ in range(8)]] for pool in (two, one)
        ]
        np.testing.assert_equal(runs[0](), runs[1]())
        return speedup(*best_times(*runs, seconds=2, min_rounds=5), "one thread", goal)


def cases(seed):
    for batch, form in (False, "one table"), (True, "batch"):
        calls = partial(fisher_calls, seed, batch)
        yield f"Cython Fisher test, {form}", partial(beside_python, calls)
        yield f"Cython Fisher test on two threads, {form}", partial(two_threads, calls, 1.7)
    for prepared, form in (False, "one-shot"), (True, "prepared"):
        goal = 1.7 if prepared else None
        for kind, workload in ("Firth", workloads.case_control), ("mixed", workloads.multicentre):
            calls = partial(fit_calls, seed, workload, prepared)
            yield f"Cython {form} {kind} fit, {workload.__name__}", partial(beside_python, calls)
            yield f"Cython {form} {kind} fit on two threads", partial(two_threads, calls, goal)
        loops = partial(loglik_loop, seed, prepared)
        yield f"Cython {form} mixed log-likelihood, multicentre", partial(loglik_beside_a_fit, loops)
        yield f"Cython {form} mixed log-likelihood on two threads", partial(two_threads, loops, goal)
    calls = partial(fit_calls, seed, workloads.tiny_trial, True)
    yield "Cython prepared mixed fit with frequent limits, tiny_trial", partial(beside_python, calls)
    yield "Cython prepared mixed fit with frequent limits on two threads", partial(two_threads, calls, None)
