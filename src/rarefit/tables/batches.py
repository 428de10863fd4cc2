"""Apply a kernel to every 2 x 2 table of a batch."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rarefit._types import Counts, Floats, frozen

if TYPE_CHECKING:
    from rarefit.runtime import parallel

Workers: TypeAlias = "parallel.Workers"  # One table's test need not import threads.

# A float for one table and an array for a batch, which only the caller's input decides.
PerTable: TypeAlias = Any

_BLOCK = 8192  # Stays in cache, and returns to Python often enough for Ctrl-C.


@dataclass(frozen=True, slots=True, eq=False)
class _BatchJob:
    kernel: Callable[..., Floats]
    counts: Counts
    arguments: tuple[object, ...]

    def start(self, signal: object) -> Callable[[int, int], Floats]:
        return self.run

    def run(self, first: int, count: int) -> Floats:
        return self.kernel(self.counts[first : first + count], *self.arguments)


def map_tables(kernel: Callable[..., Floats], counts: Counts, workers: Workers, *arguments: object) -> Floats:
    """The kernel's results, whose last axis becomes the batch's shape."""
    job = _BatchJob(kernel, counts.reshape(-1, 2, 2), arguments)
    n = len(job.counts)
    result = np.empty((*job.run(0, 0).shape[:-1], n))  # Joining the blocks afterwards takes a quarter longer.
    if workers == 1 and type(workers) is int:
        for first in range(0, n, _BLOCK):
            result[..., first : first + _BLOCK] = job.run(first, _BLOCK)
    else:
        from rarefit.runtime.parallel import run_blocks

        with closing(run_blocks(job, 0, n, workers)) as blocks:
            for first, count, block in blocks:
                result[..., first : first + count] = block
    return result.reshape(result.shape[:-1] + counts.shape[:-2])


def lasting(workers: Workers) -> int:
    """The threads for what a result computes later, by when an executor may have shut down."""
    return int(workers) if isinstance(workers, int | np.integer) else 1


def per_table(values: np.typing.NDArray[Any]) -> PerTable:
    return values.item() if values.ndim == 0 else frozen(values)
