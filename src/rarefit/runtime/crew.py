"""Share one call's workers among its few unequal tasks, such as the rows of a table."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from rarefit._kernels.core.workspace import Signal
from rarefit.runtime.parallel import Pool, Workers


class Crew:
    """Tasks start on a thread each, and spread over the threads that fall idle. Progress is told in the caller's."""

    def __init__(self, workers: Workers, advance: Callable[[int], None]) -> None:
        self._workers, self._advance = workers, advance
        self._unfinished = 0
        self._signal: Signal | None = None
        self._untold: deque[int] = deque()

    @property
    def workers(self) -> Workers:
        """Those that a task may use now."""
        return max(self._workers // max(self._unfinished, 1), 1) if isinstance(self._workers, int) else self._workers

    def advance(self, count: int) -> None:
        """Count finished replicates. This is also where a task ends if the run was given up."""
        if self._signal is None:
            self._advance(count)
        elif self._signal.stop:
            raise InterruptedError
        else:
            self._untold.append(count)

    def run(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """The tasks' results, in order. An executor gets only their replicates, since tasks cannot be pickled."""
        if not isinstance(self._workers, int) or min(self._workers, len(tasks)) < 2:
            return [task() for task in tasks]
        pool, results = Pool(self, self._workers), {}
        self._signal, self._unfinished = pool.signal, len(tasks)
        try:
            with closing(pool.run(zip(tasks), self._tell)) as finished:
                for position, _, result, _ in finished:
                    results[position] = result
                    self._unfinished -= 1
        finally:
            self._signal, self._unfinished = None, 0
        return [results[position] for position in range(len(tasks))]

    def start(self, signal: Signal) -> Callable[[Callable[[], Any]], Any]:
        return lambda task: task()

    def _tell(self) -> None:
        while self._untold:
            self._advance(self._untold.popleft())
