"""The package is a good guest: light, quiet, safe for threads and forks, and alike on every processor."""

import json
import os
import pickle
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import datasets
import rarefit as rf
import tour

SIMD_LEVELS = ["baseline", "avx2", "avx512"]


def answers(fit):
    bootstrap = fit.bootstrap_test("x0", n_resamples=99, rng=0)
    return np.r_[fit.params, fit.se, fit.tau, fit.loglik, *fit.confidence_interval(), bootstrap.null_distribution]


HERE = Path(__file__).parent


def run_python(code, **variables):
    """Run code in a new interpreter that can import the test modules, and return the JSON it prints."""
    prelude = f"import json, sys; sys.path[:0] = {[str(HERE), str(HERE.parent / 'support')]!r}\n"
    command = [sys.executable, "-c", prelude + code]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)  # Anything else that was printed makes this fail.


@pytest.mark.parametrize("load", [datasets.sparse_trial, datasets.event_free_arm])
def test_pickled_fit_gives_the_same_answers(load):
    fit = load().fit()
    want = answers(fit)
    assert_array_equal(answers(pickle.loads(pickle.dumps(fit))), want)


def test_fit_is_immutable():
    fit = datasets.sparse_trial().fit()
    with pytest.raises(AttributeError):
        fit.tau = 0.0
    with pytest.raises(ValueError, match="read-only"):
        fit.params[0] = 0.0


def test_fit_is_detached_from_the_callers_arrays():
    data = datasets.sparse_trial()
    fit, want = data.fit(), answers(data.fit())
    data.y[:], data.X[:], data.groups[:] = 1, 0, 0
    assert_array_equal(answers(fit), want)


@pytest.mark.parametrize("level", SIMD_LEVELS)
def test_every_instruction_set_gives_the_same_answers(level):
    if SIMD_LEVELS.index(level) > SIMD_LEVELS.index(rf.simd_level()):
        pytest.skip(f"this processor lacks {level}")
    code = """
import datasets, rarefit, test_embedding
print(json.dumps([rarefit.simd_level(), test_embedding.answers(datasets.unequal_clusters(2).fit()).tolist()]))
"""
    chosen, got = run_python(code, RAREFIT_SIMD=level)
    assert chosen == level
    assert_allclose(got, answers(datasets.unequal_clusters(2).fit()), rtol=1e-6, atol=1e-6)


def test_import_and_a_regular_fit_load_no_heavy_library():
    code = """
import datasets
for data in (datasets.regression(0), datasets.sparse_trial()):
    data.fit().se
print(json.dumps([name.partition(".")[0] for name in sys.modules]))
"""
    assert not {"scipy", "pandas", "polars", "formulaic", "matplotlib", "sklearn", "tqdm"} & set(run_python(code))


ONLY_NUMPY_AND_SCIPY = """
class Absent:
    def find_spec(self, name, path, target=None):
        known = name.partition(".")[0] in {*sys.stdlib_module_names, "numpy", "scipy", "rarefit", "datasets", "tour"}
        if not known and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
"""


@pytest.fixture(scope="module")
def toured():
    return [tour.visit(stop) for stop in tour.STOPS]


def test_array_interface_needs_only_numpy_and_scipy_and_leaves_no_trace(toured):
    code = """
import pickle, random, signal, threading, warnings
import numpy as np
import scipy.linalg, scipy.optimize, scipy.sparse, scipy.special  # SciPy adds warning filters of its own.

def state(one=1.0, tiny=5e-324):
    rounding = one + 2**-53, one + 1.5 * 2**-53, -one - 2**-53, tiny * one * 2 > 0
    generators = random.getstate(), pickle.dumps(np.random.get_state())
    settings = np.geterr(), np.get_printoptions(), scipy.special.geterr(), signal.getsignal(signal.SIGINT)
    return rounding, generators, settings, list(warnings.filters), threading.enumerate()

warnings.simplefilter("error")
np.seterr(all="raise")
before = state()
import tour
seen = [tour.visit(stop, workers=2) for stop in tour.STOPS]
assert state() == before
print(json.dumps(seen))
"""
    assert run_python(ONLY_NUMPY_AND_SCIPY + code) == toured


def test_a_missing_extra_is_named():
    code = """
import rarefit as rf
fit, messages = rf.logistic([0, 1, 1, 0], [1, 2, 3, 4]), []
for use in (lambda: rf.sklearn, lambda: rf.formula.logistic("y ~ 1", {}), fit.to_frame, lambda: rf.plot.forest(fit)):
    try:
        use()
    except ImportError as error:
        messages.append(str(error).rpartition(": ")[2])
print(json.dumps(messages))
"""
    extras = ("sklearn", "formula", "formula", "plot")
    assert run_python(ONLY_NUMPY_AND_SCIPY + code) == [f"pip install 'rarefit[{extra}]'" for extra in extras]


HALF_LOADED = """
import pickle, threading, time
from concurrent.futures import ThreadPoolExecutor

loading = threading.Event()
def pause(event, arguments):
    if event == "import" and arguments[0] == "rarefit._kernels.core.cpu" and not loading.is_set():
        loading.set()
        time.sleep(0.5)  # The other threads arrive while the kernels are half loaded.
sys.addaudithook(pause)
"""


def test_threads_can_make_their_first_calls_at_once(toured):
    code = """
import tour
with ThreadPoolExecutor(len(tour.STOPS)) as executor:
    first = executor.submit(tour.visit, tour.STOPS[0])
    assert loading.wait(60)
    rest = list(executor.map(tour.visit, tour.STOPS[1:]))
print(json.dumps([first.result(), *rest]))
"""
    assert run_python(HALF_LOADED + code) == toured


@pytest.mark.parametrize("entry", ["pickle.loads(saved)", "import rarefit.sklearn", "import rarefit.plot"])
def test_other_ways_in_wait_for_a_thread_that_is_loading_the_kernels(entry):
    saved = pickle.dumps(datasets.sparse_trial().fit())
    code = f"""
import numpy, rarefit
saved = {saved!r}
with ThreadPoolExecutor(1) as executor:
    first = executor.submit(getattr, rarefit, "simd_level")
    assert loading.wait(60)
    {entry}
print(json.dumps(first.result()()))
"""
    assert run_python(HALF_LOADED + code) == rf.simd_level()


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")
def test_no_kernel_turns_the_gil_on():
    code = """
import importlib, pkgutil, rarefit._kernels as kernels, rarefit.cython_api
names = [module.name for module in pkgutil.walk_packages(kernels.__path__, "rarefit._kernels.")]
for name in names:
    if not name.endswith(("_baseline", "_avx2", "_avx512")):  # The set in use is loaded already.
        importlib.import_module(name)
print(json.dumps(["rarefit._kernels.tables.risks" in sys.modules, sys._is_gil_enabled()]))
"""
    assert run_python(code) == [True, False]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_child_forked_during_or_after_threaded_work_gets_the_same_answers():
    code = """
import multiprocessing, threading, warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
import datasets
from rarefit.inference import asymptotic
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)  # Python's general advice against this.

data = datasets.unequal_clusters(2)
fit = data.fit()
def work():
    return [*data.fit().pvalues, *fit.bootstrap_test("x0", n_resamples=99, rng=0, workers=2).null_distribution]

def work_in_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(work).get(30)

want, after = work(), work_in_child()
busy, forked = threading.Barrier(3, timeout=30), threading.Event()
def hold(*_):
    if not forked.is_set():
        busy.wait()
        forked.wait()
    return [fit.lr_test("Intercept")]

with ThreadPoolExecutor(2) as executor:
    # One thread is inside a lazy attribute, and the other inside a run whose workers are refitting.
    with mock.patch.object(asymptotic, "coefficient_tests", hold):
        lazy = executor.submit(getattr, data.fit(), "pvalues")
        options = {"n_resamples": 999, "rng": 0, "workers": 2}
        run = executor.submit(fit.bootstrap_test, "x0", progress=hold, **options)
        busy.wait()
    try:
        during = work_in_child()
    finally:
        forked.set()
lazy.result()
assert run.result().pvalue == fit.bootstrap_test("x0", **options).pvalue
print(json.dumps([want, after, during]))
"""
    want, after, during = run_python(code)
    assert want == after == during
