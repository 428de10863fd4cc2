"""Run independent tasks on threads or on the caller's executor, with a bounded number in flight."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from itertools import islice
from numbers import Integral
from operator import itemgetter
from typing import Any, Protocol, TypeVar

from rarefit._kernels.core.workspace import Signal
from rarefit._version import Versioned
from rarefit.runtime.progress import Progress, tracking

__all__ = ["Job", "Pool", "Progress", "Workers", "count_threads", "gather_blocks", "run_blocks", "run_each"]

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")
Task = TypeVar("Task")
Workers = int | Executor

MAX_THREADS = 1024
_MOST_IN_FLIGHT = 512
_LOCAL_SECONDS, _REMOTE_SECONDS = 0.05, 1.0  # How long a block should last.
_PROTOCOL = 4  # Its arrays are aligned and writable when loaded.


class Job(Protocol[T_co]):
    """Picklable work whose tasks give the same results wherever and whenever they run."""

    def start(self, signal: Signal) -> Callable[..., T_co]:
        """One worker's private function from a task to its result."""


def count_threads(workers: object) -> int:
    if isinstance(workers, bool) or not isinstance(workers, Integral):
        raise TypeError(f"workers must be a thread count or a concurrent.futures.Executor, not {workers!r}.")
    count = int(workers)
    if not (count == -1 or 1 <= count <= MAX_THREADS):
        raise ValueError(f"workers must be from 1 to {MAX_THREADS}, or -1 for every core, not {count}.")
    if count != -1:
        return count
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_blocks(
    job: Job[T], first: int, end: int, workers: Workers, progress: Progress = None
) -> Generator[tuple[int, int, T], None, None]:
    """Run numbered tasks in blocks. Yield each block's first number, count and result, as it finishes."""
    pool, size = Pool(job, workers), 8
    seconds = _REMOTE_SECONDS if pool.remote else _LOCAL_SECONDS

    def blocks(start: int) -> Iterator[tuple[int, int]]:
        while start < end:  # They shorten near the end, so that workers finish together.
            count = min(size, max((end - start) // pool.window, size // 16, 1), end - start)
            yield start, count
            start += count

    with tracking(progress, end - first) as advance, closing(pool.run(blocks(first))) as finished:
        for _, (start, count), result, elapsed in finished:
            size = max(1, min(int(count * seconds / max(elapsed, 1e-7)), 16 * max(size, count)))
            yield start, count, result
            advance(count)


def gather_blocks(job: Job[T], count: int, workers: Workers) -> list[T]:
    """The blocks' results, in order."""
    return [result for _, _, result in sorted(run_blocks(job, 0, count, workers), key=itemgetter(0))]


def run_each(
    job: Job[T],
    tasks: Iterable[Task],
    size_of: Callable[[Task], int],
    total: int | None,
    workers: Workers,
    progress: Progress = None,
) -> list[T]:
    """The tasks' results, in order. Tasks are taken only as there is room for them."""
    results: dict[int, T] = {}
    with tracking(progress, total) as advance, closing(Pool(job, workers).run(zip(tasks))) as finished:
        for position, (task,), result, _ in finished:
            results[position] = result
            advance(size_of(task))
    return [results[position] for position in range(len(results))]


class Pool:
    """The calling thread only waits, so Ctrl-C reaches it at once. Closing ``run`` stops the workers."""

    def __init__(self, job: Job[Any], workers: Workers) -> None:
        self.job, self.workers, self.remote = job, workers, isinstance(workers, Executor)
        self.threads = 2 if self.remote else count_threads(workers)
        self.window = 2 * self.threads
        self.signal, self.local = Signal(), threading.local()
        self.pickled = _dumps(job) if self.remote else b""

    def _run_locally(self, *arguments: Any) -> tuple[Any, float]:
        if not hasattr(self.local, "run"):
            self.local.run = self.job.start(self.signal)
        return _timed(self.local.run, arguments)

    def run(
        self, tasks: Iterator[tuple[Any, ...]], meanwhile: Callable[[], None] = lambda: None
    ) -> Generator[tuple[int, Any, Any, float], None, None]:
        """Yield each task's position, arguments, result and seconds. ``meanwhile`` is called after each wait."""
        pending: dict[Future[tuple[Any, float]], tuple[int, tuple[Any, ...]]] = {}
        numbered, began, worked = enumerate(tasks), time.perf_counter(), 0.0
        with ExitStack() as stack:
            executor = self.workers
            if not isinstance(executor, Executor):
                executor = stack.enter_context(ThreadPoolExecutor(self.threads, "rarefit"))
            stack.callback(self._stop, pending)
            while True:
                for position, arguments in islice(numbered, max(self.window - len(pending), 0)):
                    pending[self._submit(executor, arguments)] = position, arguments
                if not pending:
                    return
                wait(pending, timeout=0.2, return_when=FIRST_COMPLETED)  # It overlooks cancelled futures.
                done = [future for future in pending if future.done()]
                meanwhile()
                for future in done:
                    result, elapsed = future.result()
                    if self.remote:
                        # An executor does not say how many workers it has, but the work done shows how many are busy.
                        worked += elapsed
                        busy = worked / (time.perf_counter() - began)
                        self.window = min(max(self.window, int(4 + 6 * busy)), _MOST_IN_FLIGHT)
                    yield *pending.pop(future), result, elapsed

    def _submit(self, executor: Executor, arguments: tuple[Any, ...]) -> Future[tuple[Any, float]]:
        if self.remote:  # Loaded inside the task, so that a refusal reaches the caller and kills no worker.
            return executor.submit(pickle.loads, _dumps(_RemoteTask(self.pickled, arguments)))
        try:
            return executor.submit(self._run_locally, *arguments)
        except RuntimeError as error:
            if "can't start new thread" not in str(error):
                raise
            raise MemoryError(f"The system has no room for a thread, with workers={self.workers}.") from error

    def _stop(self, pending: Iterable[Future[Any]]) -> None:
        self.signal.stop = True
        for future in pending:
            future.cancel()


def _dumps(value: object) -> bytes:
    """With cloudpickle if Dask or the like has loaded it, since labels may be of a class defined in a notebook."""
    return bytes(sys.modules.get("cloudpickle", pickle).dumps(value, _PROTOCOL))


def _timed(run: Callable[..., T], arguments: tuple[Any, ...]) -> tuple[T, float]:
    began = time.perf_counter()
    return run(*arguments), time.perf_counter() - began


class _RemoteTask(Versioned):
    """Loading its pickle runs it."""

    def __init__(self, job: bytes, arguments: tuple[Any, ...]) -> None:
        self.job, self.arguments = job, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask names a task by its content, so without the salt a repeat could share the fate of a cancelled one.
        return _run_remotely, (self.job, self.arguments, os.urandom(16))


def _run_remotely(job: bytes, arguments: tuple[Any, ...], _salt: bytes) -> tuple[Any, float]:
    return _timed(pickle.loads(job).start(Signal()), arguments)
