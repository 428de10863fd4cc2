"""Run a numbered range of independent tasks in blocks, on threads or on the caller's executor."""

import os
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from functools import partial
from numbers import Integral
from typing import Protocol, TypeVar

from rarefit._kernels.newton import Signal

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")
Workers = int | Executor

MAX_THREADS = 1024
_MOST_IN_FLIGHT = 256


class Job(Protocol[T_co]):
    """Picklable work whose task i gives the same result wherever and whenever it runs."""

    def start(self, signal: Signal) -> Callable[[int, int], T_co]:
        """One worker's private function from the first task and a count to their results."""


def run_blocks(job: Job[T], first: int, end: int, workers: Workers) -> Generator[tuple[int, int, T], None, None]:
    """Yield each block's first task, count and result, as it finishes.

    The calling thread only waits, so Ctrl-C reaches it at once. Closing the iterator stops the workers.
    """
    if isinstance(workers, Executor):
        yield from _schedule(workers, partial(_run_remotely, job), first, end, None, seconds=0.5)
        return
    threads, signal, local = count_threads(workers), Signal(), threading.local()

    def run_locally(first: int, count: int) -> tuple[T, float]:
        if not hasattr(local, "run"):
            local.run = job.start(signal)
        return _timed(local.run, first, count)

    with ThreadPoolExecutor(threads, "rarefit") as pool:
        try:
            yield from _schedule(pool, run_locally, first, end, threads, seconds=0.05)
        finally:
            signal.stop = True


def count_threads(workers: object) -> int:
    if isinstance(workers, bool) or not isinstance(workers, Integral):
        raise TypeError(f"workers must be a thread count or a concurrent.futures.Executor, not {workers!r}.")
    count = int(workers)
    if not (count == -1 or 1 <= count <= MAX_THREADS):
        raise ValueError(f"workers must be from 1 to {MAX_THREADS}, or -1 for every core, not {count}.")
    return (os.cpu_count() or 1) if count == -1 else count


def _timed(run: Callable[[int, int], T], first: int, count: int) -> tuple[T, float]:
    began = time.perf_counter()
    return run(first, count), time.perf_counter() - began


def _run_remotely(job: Job[T], first: int, count: int) -> tuple[T, float]:
    return _timed(job.start(Signal()), first, count)


def _schedule(
    executor: Executor,
    run: Callable[[int, int], tuple[T, float]],
    first: int,
    end: int,
    threads: int | None,
    seconds: float,
) -> Generator[tuple[int, int, T], None, None]:
    """Size blocks to last about ``seconds``, and shorter near the end so that workers finish together."""
    pending: dict[Future[tuple[T, float]], tuple[int, int]] = {}
    size, window = 8, 2 * (threads or 2)
    try:
        while first < end or pending:
            while first < end and len(pending) < window:
                count = min(size, max((end - first) // window, size // 32, 1), end - first)
                pending[executor.submit(run, first, count)] = first, count
                first += count
            for future in wait(pending, timeout=0.2, return_when=FIRST_COMPLETED).done:
                start, count = pending.pop(future)
                result, elapsed = future.result()
                size = max(1, min(int(count * seconds / max(elapsed, 1e-7)), 16 * max(size, count)))
                if threads is None:  # An executor does not say how many workers it has.
                    window = min(window + 1, _MOST_IN_FLIGHT)
                yield start, count, result
    finally:
        for future in pending:
            future.cancel()
