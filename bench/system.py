"""Import time, threads, instruction sets, scaling and memory. The memory rows need Linux."""

import multiprocessing
import os
import re
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import rarefit as rf
import workloads
from harness import best_times, cost, megabytes, speedup
from power import clustered

SIMD_LEVELS = ("baseline", "avx2", "avx512")


def fit(data):
    result = rf.logistic(data.y, data.X, groups=data.groups)
    return result.params, result.se


def bootstrap(data, n_resamples=9999, workers=1):
    model = rf.logistic(data.y, data.X, groups=data.groups)
    return model.bootstrap_test("x0", n_resamples=n_resamples, double=False, rng=0, workers=workers).null_distribution


def fresh_process(**variables):
    """Return an executor whose one process started with these environment variables."""
    with mock.patch.dict(os.environ, variables):
        executor = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))
        executor.submit(int).result()
    return executor


def import_time():
    def seconds_to_import(module):
        code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    times = [[seconds_to_import(module) for module in ("rarefit", "numpy")] for _ in range(20)]
    return cost(*np.min(times, axis=0), "import numpy", 1.3)


def summary(data, workers):
    return str(rf.logistic(data.y, data.X, groups=data.groups).summary(workers=workers, progress=False))


def power(seed, workers):
    model = {"params": {"Intercept": -2, "arm": -0.7}, "sd": {"site": 0.5}, "n_simulations": 500}
    design = clustered(20, 50)
    return str(rf.formula.power("y ~ arm + (1 | site)", design, "arm", **model, rng=seed, workers=workers))


def two_threads(call):
    two, one = (partial(call, workers=workers) for workers in (2, 1))
    np.testing.assert_array_equal(two(), one())
    return speedup(*best_times(two, one, min_rounds=5), "one thread", 1.8)


def bootstrap_at_level(level, data):
    assert rf.simd_level() == level, f"asked for {level} kernels, got {rf.simd_level()}"
    return bootstrap(data)


def instruction_set(data, level, best, limit):
    with fresh_process(RAREFIT_SIMD=level) as lower, fresh_process(RAREFIT_SIMD=best) as upper:
        calls = [
            lambda: lower.submit(bootstrap_at_level, level, data).result(),
            lambda: upper.submit(bootstrap_at_level, best, data).result(),
        ]
        # Rounding can change the step at which Newton stops, so statistics agree to the solver's tolerance.
        np.testing.assert_allclose(*(call() for call in calls), rtol=1e-6, atol=1e-6)
        return cost(*best_times(*calls), best, limit)


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure_peak(call):
    call()  # Lazy imports and code pages are no part of the call's cost.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident_bytes("VmRSS")
    call()
    resident = resident_bytes("VmHWM") - before
    tracemalloc.start()
    call()
    # Tracing misses C allocations, and the resident size misses small ones.
    return max(resident, tracemalloc.get_traced_memory()[1])


def peak_memory(call):
    # A fixed threshold makes glibc return large blocks at once, so that earlier use cannot hide them.
    with fresh_process(MALLOC_MMAP_THRESHOLD_="65536") as process:
        return process.submit(measure_peak, call).result()


def tenfold_time(large, small):
    return cost(*best_times(large, small), "a tenth the size", 12)


def tenfold_memory(large, small):
    return cost(peak_memory(large), peak_memory(small), "a tenth the size", 12, megabytes)


def fit_memory(data):
    n_rows, n_predictors = data.X.shape
    bound = 4 * 8 * n_rows * (n_predictors + 1) + 64 * n_rows + 1e6
    return cost(peak_memory(partial(fit, data)), bound, "4 designs + 64 B a row + 1 MB", 1, megabytes)


def cases(seed):
    yield "import", import_time

    best = rf.simd_level()
    inputs = {workload.__name__: workload(seed) for workload in workloads.BOOTSTRAP_WORKLOADS}
    for name, data in inputs.items():
        yield f"bootstrap on two threads, {name}", partial(two_threads, partial(bootstrap, data))
        yield f"fit and default summary on two threads, {name}", partial(two_threads, partial(summary, data))
    yield "power on two threads, 20 clusters of 50", partial(two_threads, partial(power, seed))
    for level in SIMD_LEVELS[: SIMD_LEVELS.index(best)]:
        limit = 2 if level == "avx2" else None
        for name, data in inputs.items():
            yield f"bootstrap with {level} kernels, {name}", partial(instruction_set, data, level, best, limit)

    registry, small_registry = workloads.registry(seed), workloads.registry(seed, rows=20_000)
    tenfold = {
        "rows": [partial(fit, data) for data in (registry._replace(groups=registry.groups // 10), small_registry)],
        "clusters": [partial(fit, data) for data in (registry, small_registry)],
        "replicates": [partial(bootstrap, inputs["multicentre"], size) for size in (10_000, 1_000)],
    }
    for name, calls in tenfold.items():
        yield f"time for ten times the {name}", partial(tenfold_time, *calls)
        yield f"memory for ten times the {name}", partial(tenfold_memory, *calls)
    for name, data in {**inputs, "registry": registry}.items():
        yield f"peak memory of a fit, {name}", partial(fit_memory, data)
