"""Timing and reporting shared by every benchmark area. Imports no NumPy, so BLAS can be set up first."""

import math
import os
import platform
import time
from dataclasses import dataclass
from pathlib import Path

SHORTEST_BATCH = 0.02  # Seconds; long enough for the clock, short enough to fall between interruptions.


def pin_blas():
    """Give BLAS one thread and its own choice of kernels. Call this before NumPy is imported."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)


def _time_batch(call, size):
    start = time.perf_counter()
    for _ in range(size):
        call()
    return (time.perf_counter() - start) / size


def best_times(*calls, seconds=3.0, min_rounds=3):
    """Return each call's time in seconds.

    The calls take turns, so a slow spell of the machine hits them all. Noise only adds time, so the best batch counts.
    """
    rounds = [[_time_batch(call, 1) for call in calls]]  # This one is cold, so `min_rounds` more follow.
    sizes = [math.ceil(SHORTEST_BATCH / first) for first in rounds[0]]
    deadline = time.perf_counter() + seconds
    while len(rounds) <= min_rounds or time.perf_counter() + sum(rounds[-1]) < deadline:
        rounds.append([_time_batch(call, size) for call, size in zip(calls, sizes, strict=True)])
    return [min(times) for times in zip(*rounds, strict=True)]


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def megabytes(n_bytes):
    return f"{n_bytes / 1e6:.3g} MB" if n_bytes < 999e6 else f"{n_bytes / 1e9:.3g} GB"


@dataclass(frozen=True)
class Comparison:
    """Our measurement beside another, with the goal for their ratio, if there is one."""

    ours: str
    other: str
    ratio: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def falls_short(self):
        return self.ratio < (self.at_least or 0) or self.ratio > (self.at_most or math.inf)

    def cells(self):
        goal = f"≥ {self.at_least:g}" if self.at_least else f"≤ {self.at_most:g}" if self.at_most else ""
        verdict = "NO" if self.falls_short else "yes" if goal else ""
        ratio = "" if math.isnan(self.ratio) else f"{self.ratio:.{2 if self.ratio < 100 else 0}f}"
        return self.ours, self.other, ratio, goal, verdict


def speedup(ours, theirs, peer, goal=None):
    """Compare two times, where ours should be at least `goal` times shorter."""
    return Comparison(duration(ours), f"{duration(theirs)}, {peer}", theirs / ours, at_least=goal)


def cost(ours, base, label, limit, unit=duration):
    """Compare two costs, where ours should be at most `limit` times the base."""
    return Comparison(unit(ours), f"{unit(base)}, {label}", ours / base, at_most=limit)


def markdown_row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def markdown_header(*titles):
    return markdown_row(*titles) + "\n" + markdown_row(*["---"] * len(titles))


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{model}, {os.cpu_count()} logical cores, {platform.system()}, Python {platform.python_version()}"
