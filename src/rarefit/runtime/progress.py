"""Tell the user how far a long run has got."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any, TypeAlias

from rarefit._messages import show
from rarefit._optional import require

Progress: TypeAlias = bool | Callable[[int, int | None], object] | None

_LONG_RUN = 2.0  # Seconds.


def _can_write() -> bool:
    return sys.stderr is not None and not getattr(sys.stderr, "closed", False)


def _someone_watches() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    at_terminal = _can_write() and hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return (in_notebook or at_terminal) and find_spec("tqdm") is not None


@contextmanager
def tracking(progress: Progress, total: int | None) -> Iterator[Callable[[int], None]]:
    """Give a function to call with the number of tasks just finished."""
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise TypeError(f"progress must be True, False, None or a function of (done, total), not {show(progress)}.")
    done, deadline = 0, time.monotonic() + _LONG_RUN
    bar: Any = None

    def advance(count: int) -> None:
        nonlocal done, progress, bar
        done += count
        if progress is None and time.monotonic() > deadline:
            progress = _someone_watches()
        if callable(progress):
            progress(done, total)
        elif progress and _can_write():
            if bar is None:
                # tqdm's monitor thread would outlive the run.
                quiet: Any = type("Bar", (require("tqdm.auto", "progress").tqdm,), {"monitor_interval": 0})
                quiet.set_lock(threading.RLock())  # tqdm's own lock fixes multiprocessing's start method.
                bar = stack.enter_context(quiet(total=total, initial=done, leave=False, miniters=1))
            bar.update(done - bar.n)

    with ExitStack() as stack:
        if progress is True:
            advance(0)
        yield advance
