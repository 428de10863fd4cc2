"""Threads that share a fit or a result, and race to fill its lazy parts, get what one thread gets."""

import io
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rarefit as rf
import tour
from every_model import ARM, EVENTS, GROUPS, LEVELS, MODELS

THREADS = 4
FITS = MODELS | {
    "nested": lambda: rf.logistic(EVENTS, ARM, groups={"site": GROUPS // 2, "ward": GROUPS}),
    "matched": lambda: rf.logistic(EVENTS, ARM, strata=GROUPS // 2),
    "nominal": lambda: rf.ordinal(LEVELS, ARM, nominal="x0"),
}

pytestmark = pytest.mark.filterwarnings("ignore::rarefit.exceptions.RarefitWarning")


def at_once(function, *arguments):
    start, interval = threading.Barrier(THREADS, timeout=60), sys.getswitchinterval()

    def run(_):
        start.wait()
        return function(*arguments)

    sys.setswitchinterval(1e-5)  # Where there is a GIL, it then changes hands within most functions.
    try:
        with ThreadPoolExecutor(THREADS) as executor:
            return list(executor.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def reports(fit):
    results = fit.summary(n_resamples=40), fit.profile(fit.names[-1]), fit.predict(), fit.diagnose()
    drawn = fit.bootstrap_test("x0", n_resamples=19, rng=0, workers=2).null_distribution
    return [*map(str, results), fit.cov.tobytes(), drawn.tobytes(), pickle.loads(pickle.dumps(fit)).params.tobytes()]


@pytest.mark.parametrize("name", FITS)
def test_a_shared_fit(name):
    assert at_once(reports, FITS[name]()) == [reports(FITS[name]())] * THREADS


@pytest.mark.parametrize("stop", [tour.independent_rows, tour.matched_sets, tour.tables, tour.scans])
def test_shared_results(stop):
    for shared, alone in zip(stop(2), stop(1), strict=True):
        assert at_once(tour.read, shared) == [tour.read(alone)] * THREADS


def test_a_formula_that_no_thread_has_parsed():
    columns = {"sick": EVENTS, "arm": np.where(ARM[:, 0], "new", "old"), "visit": np.arange(48) % 4, "clinic": GROUPS}

    def fitted():
        fit = rf.formula.logistic("sick ~ arm + center(visit) + (1 | clinic)", columns)
        return fit.params.tobytes(), fit.predict(columns).probability.tobytes()

    assert at_once(fitted) == [fitted()] * THREADS


def test_a_result_pickles_while_another_thread_adds_to_what_it_remembers():
    effect = MODELS["plain"]().effect("x0", method="profile")
    want = [effect.confidence_interval(level) for level in (0.8, 0.9)]

    class Interrupted(pickle.Pickler):
        def reducer_override(self, value):
            if any(value is limits for limits in effect._found.values()):
                effect.confidence_interval(0.99)
            return NotImplemented

    Interrupted(file := io.BytesIO()).dump(effect)
    assert [pickle.loads(file.getvalue()).confidence_interval(level) for level in (0.8, 0.9)] == want
