"""Tasks that share one call's threads."""

import itertools
import threading
import time

import pytest

from rarefit.runtime.crew import Crew

PATIENCE = 30  # Seconds, after which a task that would wait for ever fails.


def polls():
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        yield time.sleep(0.001)
    raise TimeoutError


def test_tasks_run_side_by_side_and_the_last_inherits_the_threads():
    crew, together = Crew(2, print), threading.Barrier(2, timeout=PATIENCE)

    def short():
        share = crew.workers
        together.wait()
        return share

    def long():
        return short(), next(crew.workers for _ in polls() if crew.workers > 1)

    assert crew.run([long, short]) == [(1, 2), 1]
    assert crew.workers == 2


def test_progress_is_told_whole_and_in_the_calling_thread():
    told = []
    crew = Crew(2, lambda count: told.append((count, threading.get_ident())))
    crew.run([lambda: [crew.advance(count) for count in range(100)]] * 3)
    assert sorted(told) == sorted(itertools.product([*range(100)] * 3, [threading.get_ident()]))


def test_an_interrupt_ends_every_task():
    def interrupt(_):
        raise KeyboardInterrupt

    def endless():
        try:
            for _ in polls():
                crew.advance(1)
        except OSError as error:
            ends.append(type(error))

    crew, ends = Crew(2, interrupt), []
    with pytest.raises(KeyboardInterrupt):
        crew.run([endless] * 2)
    assert ends == [InterruptedError] * 2
