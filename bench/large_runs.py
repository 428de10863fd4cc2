"""A million replicates, and Dask workers on a run of a minute. This takes about seven minutes on two cores."""

import argparse
import resource
import time
from concurrent.futures import Executor

import harness

harness.pin_blas()

import numpy as np  # noqa: E402
from distributed import Client  # noqa: E402

import rarefit as rf  # noqa: E402
import workloads  # noqa: E402


class Counting(Executor):
    """Counts the tasks."""

    def __init__(self, executor):
        self.executor, self.n_tasks = executor, 0

    def submit(self, *arguments):
        self.n_tasks += 1
        return self.executor.submit(*arguments)


def million(fit, n):
    peaks = []

    def note_memory(done, total):
        peaks.append((done, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))

    start = time.perf_counter()
    result = fit.bootstrap_test("x0", n_resamples=n, double=False, rng=0, workers=-1, progress=note_memory)
    early = next(peak for done, peak in peaks if done > n / 10)
    print(f"{n:,} replicates in {time.perf_counter() - start:.0f} s on every core; {result.n_failed} failed.")
    print(f"Peak memory: {early:.1f} MB after a tenth, {peaks[-1][1]:.1f} MB at the end.")
    print(f"The statistics take {9 * n / 2**20:.1f} MB.")


def dask(fit, seconds):
    def run(n, workers):
        start, cpu = time.perf_counter(), time.process_time()
        result = fit.bootstrap_test("x0", n_resamples=n, double=False, rng=0, workers=workers, progress=False)
        return result.null_distribution, time.perf_counter() - start, time.process_time() - cpu

    n, runs = round(seconds / run(2000, 1)[1] * 2000), []
    for n_workers in 1, 2:
        with Client(n_workers=n_workers, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
            run(500, client.get_executor())  # Imports on the workers.
            executor = Counting(client.get_executor())
            runs.append(run(n, executor))
            print(f"{n:,} replicates on {n_workers} Dask workers: {runs[-1][1]:.1f} s in {executor.n_tasks} tasks.")
            if n_workers == 2:
                tiny = [run(1, client.get_executor()) for _ in range(40)]
    np.testing.assert_array_equal(runs[0][0], runs[1][0])
    alone = np.median([run(1, 1)[1:] for _ in range(40)], axis=0)
    wall, cpu = np.median([times for _, *times in tiny], axis=0) - alone
    print(f"Two workers are {runs[0][1] / runs[1][1]:.2f} times as fast as one.")
    print(f"A task adds {harness.duration(wall)}, with {harness.duration(cpu)} of CPU in the client and scheduler.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1_000_000, help="of the long run; 0 skips it")
    parser.add_argument("--seconds", type=float, default=60, help="of the run on one Dask worker; 0 skips it")
    args = parser.parse_args()
    data = workloads.multicentre()
    fit = rf.logistic(data.y, data.X, groups=data.groups)
    if args.replicates:
        million(fit, args.replicates)
    if args.seconds:
        dask(fit, args.seconds)


if __name__ == "__main__":
    main()
