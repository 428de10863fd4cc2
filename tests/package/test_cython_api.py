"""A downstream meson package, built against the installed rarefit, gets the Python API's answers from threads."""

import ctypes
import importlib
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import datasets
import oracles
import rarefit as rf
from rarefit import cython_api

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLE = DOCS / "examples" / "downstream"
OK, BAD_INPUT, REDUNDANT_COLUMN, OUT_OF_MEMORY, NOT_CONVERGED, INTERRUPTED, INTERNAL_ERROR = range(7)
ALTERNATIVES = [
    {},
    {"alternative": "less"},
    {"alternative": "greater"},
    {"two_sided": "central"},
    {"two_sided": "blaker"},
]

pytestmark = pytest.mark.filterwarnings("error")
both_forms = pytest.mark.parametrize("prepared", [True, False], ids=["prepared", "one-shot"])


@pytest.fixture(scope="module")
def downstream(tmp_path_factory):
    """Built by the manual's last command, but into a folder of its own."""
    build = tmp_path_factory.mktemp("downstream")
    command = re.search(r"^pip .*downstream$", (DOCS / "embedding.md").read_text("utf-8"), re.M)[0].split()
    variables = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    apart = ["--no-index", "--no-deps", "--target", build, "-Csetup-args=-Dbuildtype=plain"]
    subprocess.run([sys.executable, "-m", *command, *apart], cwd=DOCS.parent, env=os.environ | variables, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(build)
        return importlib.import_module("downstream")


def floats(values):
    return None if values is None else np.ascontiguousarray(values, float)


def design_of(downstream, data, intercept=True):
    groups = None if data.groups is None else data.groups.astype(np.int64)
    return downstream.Design(floats(data.X), groups, floats(data.trials), floats(data.offset), intercept)


def python_fit(data, **options):
    return data.fit(penalty="firth" if data.groups is None else None, **options)


def outcomes_like(data, count):
    """The observed outcome, the two constant ones, and draws from very rare to common."""
    rng, trials = np.random.default_rng(0), data.row_trials.astype(int)
    draws = [rng.binomial(trials, risk) for risk in np.geomspace(0.01, 0.6, count)]
    return floats([data.y, 0 * trials, trials, *draws])


def with_offset_and_empty_rows(data):
    rng = np.random.default_rng(0)
    trials = rng.integers(0, 4, len(data.y))
    return data.replace(y=data.y * trials, trials=trials, offset=rng.normal(size=len(trials)))


CASES = {
    "firth": datasets.regression(0),
    "firth, separated": datasets.often_separated(1),
    "firth, many rows": datasets.regression(1, 2000),
    "firth, offset": with_offset_and_empty_rows(datasets.regression(2)),
    "firth, no predictors": datasets.Data(np.array([0, 1, 0, 0]), np.empty((4, 0))),
    "sparse": datasets.sparse_trial(),
    "tau 0": datasets.homogeneous_trial(),
    "tau infinite": datasets.all_or_none_trial(),
    "effect infinite": datasets.event_free_arm(),
    "large tau": datasets.large_tau(0),
    "many trials": datasets.many_trials(0),
    "offset": with_offset_and_empty_rows(datasets.unequal_clusters(2)),
    "bad units": datasets.in_bad_units(datasets.unequal_clusters(2))[0],
}


@pytest.mark.parametrize("batch", [True, False])
@pytest.mark.parametrize("midp", [True, False])
@pytest.mark.parametrize("alternative", range(5))
def test_fisher_tests_equal_pythons(downstream, alternative, midp, batch):
    tables = np.r_[np.random.default_rng(0).integers(40, size=(1100, 4)), [[0] * 4, [9000, 1, 2, 2**32 - 1]]]
    want = rf.fisher_exact(tables.reshape(-1, 2, 2), midp=midp, **ALTERNATIVES[alternative])
    status, *got = downstream.fisher_tests(tables, alternative, midp, batch)
    assert status == OK
    assert_allclose(got, [want.pvalue, want.logpvalue], rtol=0 if batch else 1e-13, atol=0 if batch else 1e-15)


def test_fisher_test_refuses_bad_counts_and_alternatives(downstream):
    assert downstream.pvalue(3, 1, 1, 3) == pytest.approx(34 / 70)
    for count in -1, 2**32:
        with pytest.raises(ValueError, match="invalid"):
            downstream.pvalue(3, 1, 1, count)
        status, *results = downstream.fisher_tests(np.array([[3, 1, 1, 3], [3, count, 1, 3]]))
        assert status == BAD_INPUT
        assert np.isnan(results).all()
    assert downstream.fisher_tests(np.array([[3, 1, 1, 3]]), 5)[0] == BAD_INPUT
    assert downstream.fisher_tests(np.empty((0, 4), np.int64))[0] == OK


@both_forms
@pytest.mark.parametrize("name", CASES)
def test_fits_equal_pythons(downstream, name, prepared):
    data = CASES[name]
    outcomes = outcomes_like(data, 10 if prepared else 0)
    for y, *got in zip(outcomes, *design_of(downstream, data).fits(outcomes, prepared), strict=True):
        fit = python_fit(data.replace(y=y))
        want = OK, fit.params, fit.cov, np.nan if fit.tau is None else fit.tau, fit.penalized_loglik
        for ours, theirs in zip(got, want, strict=True):
            assert_allclose(ours, theirs, rtol=1e-8, atol=1e-12)


def test_limits_are_reported_as_limits(downstream):
    def fit(data):
        return [column[0] for column in design_of(downstream, data).fits(floats([data.y]))]

    assert fit(CASES["tau 0"])[3] == 0
    assert fit(CASES["tau infinite"])[3] == np.inf
    assert fit(CASES["effect infinite"])[1][1] == -np.inf


@pytest.mark.parametrize("name", ["firth", "offset"])
def test_fit_without_an_intercept(downstream, name):
    data = CASES[name]
    params = design_of(downstream, data, intercept=False).fits(floats([data.y]))[1]
    assert_allclose(params[0], python_fit(data, intercept=False).params, rtol=1e-8)


@both_forms
@pytest.mark.parametrize("name", ["sparse", "offset", "many trials"])
def test_mixed_loglik_matches_the_oracle_across_long_jumps(downstream, name, prepared):
    data, rng = CASES[name], np.random.default_rng(0)
    fit = data.fit()
    tau = np.array([fit.tau, 0, 30, 0.01, 3, 1e-5, 1])
    params = fit.params + np.r_[0, np.ones(6)][:, None] * rng.normal(size=(7, len(fit.params)))
    statuses, got, _ = design_of(downstream, data).logliks(floats(data.y), params, tau, prepared)
    assert not statuses.any()
    assert_allclose(
        got, [oracles.loglik(data, *point) for point in zip(params, tau, strict=True)], rtol=1e-9, atol=1e-7
    )
    assert got[0] == pytest.approx(fit.loglik, abs=1e-7)


def test_mixed_loglik_is_right_far_from_the_maximum(downstream):
    data, rng = CASES["many trials"], np.random.default_rng(0)
    design, y = design_of(downstream, data), floats(data.y)
    tau = np.array([0, 1e-5, 1e-4])
    got = design.logliks(y, np.zeros((3, 2)), tau)[1]
    assert_allclose(got, [oracles.loglik(data, [0, 0], value) for value in tau], rtol=1e-9)
    params, tau = rng.normal(size=(600, 2)) * 10 ** rng.uniform(-1, 3, (600, 1)), 10 ** rng.uniform(-6, 4.8, 600)
    warm, cold = design.logliks(y, params, tau), design.logliks(y, params, tau, prepared=False)
    assert not warm[0].any()
    assert_allclose(warm[1], cold[1], rtol=1e-10)


@pytest.mark.parametrize("name", ["firth, offset", "offset"])
def test_gradient_is_the_slope_of_the_loglik(downstream, name):
    data = CASES[name]
    fit, mixed = python_fit(data), data.groups is not None
    design, p = design_of(downstream, data), len(fit.params)

    def evaluate(points):
        return design.logliks(floats(data.y), floats(points[:, :p]), floats(points[:, p] * mixed))

    best = np.r_[fit.params, fit.tau or 0][None]
    assert evaluate(best)[1][0] == pytest.approx(fit.penalized_loglik, abs=1e-8)
    point, steps = best + 0.3, 1e-3 * np.eye(p + 1)[: p + mixed]
    slopes = (evaluate(point + steps)[1] - evaluate(point - steps)[1]) / 2e-3
    assert_allclose(evaluate(point)[2][0], slopes, rtol=1e-4, atol=1e-5)


@both_forms
@pytest.mark.parametrize("name", ["firth", "sparse"])
def test_threads_and_order_change_no_bit(downstream, name, prepared):
    design, outcomes = design_of(downstream, CASES[name]), outcomes_like(CASES[name], 60)
    want = design.fits(outcomes)
    orders = [np.random.default_rng(seed).permutation(len(outcomes)) for seed in range(8)]
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(lambda order: design.fits(outcomes[order], prepared), orders)
        for order, got in zip(orders, results, strict=True):
            for ours, theirs in zip(got, want, strict=True):
                assert_array_equal(ours, theirs[order])


@pytest.mark.parametrize("name", ["firth, separated", "sparse", "tau 0"])
def test_prepared_loops_run_no_python(downstream, name):
    data = CASES[name]
    design, params = design_of(downstream, data), python_fit(data).params

    def python_calls(repeats):
        events = []
        outcomes, points = floats([data.y] * repeats), floats([params] * repeats)
        sys.setprofile(lambda *event: events.append(event[1]))
        try:
            design.fits(outcomes)
            design.logliks(outcomes[0], points, np.zeros(repeats))
        finally:
            sys.setprofile(None)
        return len(events)

    assert python_calls(1) >= python_calls(50)


@both_forms
@pytest.mark.parametrize("name", ["firth", "sparse"])
def test_bad_data_get_a_status(downstream, name, prepared, capfd):
    data = CASES[name]
    n = len(data.y)

    def status(**changes):
        changed = data.replace(**changes)
        statuses, *results = design_of(downstream, changed).fits(floats([changed.y]), prepared)
        assert all(np.isnan(result).all() for result in results)
        return statuses[0]

    for value in np.nan, np.inf, -1, 0.5:
        assert status(y=np.r_[data.y[1:], value]) == BAD_INPUT
        assert status(trials=np.r_[np.ones(n - 1), value]) == BAD_INPUT
    assert status(y=2 * data.y) == status(trials=np.zeros(n)) == BAD_INPUT
    assert status(X=data.X + np.inf) == status(offset=np.full(n, np.nan)) == BAD_INPUT
    assert status(groups=np.zeros(n)) == status(groups=np.arange(n)) == BAD_INPUT
    assert status(X=np.ones((n, 1001))) == status(y=np.empty(0), X=np.empty((0, 1)), groups=None) == BAD_INPUT
    for column in data.X[:, 0] * 3, np.full(n, 0.1), np.zeros(n):
        assert status(X=np.c_[data.X, column]) == REDUNDANT_COLUMN
    assert capfd.readouterr() == ("", "")


def test_a_bad_outcome_or_point_does_not_spoil_the_model(downstream):
    data = CASES["sparse"]
    design = design_of(downstream, data)
    statuses, params, *_ = design.fits(floats([data.y, 2 * data.y, data.y]))
    assert statuses.tolist() == [OK, BAD_INPUT, OK]
    assert_array_equal(params[0], params[2])
    points = floats([[0, 0, 1], [np.nan, 0, 1], [0, 0, -1], [0, 0, np.inf], [1e300, 0, 1], [0, 0, 1]])
    statuses, loglik, _ = design.logliks(floats(data.y), floats(points[:, :2]), floats(points[:, 2]))
    assert statuses.tolist() == [OK, BAD_INPUT, BAD_INPUT, BAD_INPUT, NOT_CONVERGED, OK]
    assert loglik[-1] == pytest.approx(loglik[0], abs=1e-8)


@both_forms
def test_a_failed_search_gives_a_status_and_no_warning(downstream, prepared, monkeypatch):
    monkeypatch.setattr("rarefit.data.inputs.MAX_OFFSET", np.inf)  # To let in data on which a search must fail.
    data = CASES["firth"].replace(offset=np.resize([1e300, -1e300], 80))
    with pytest.warns(rf.ConvergenceWarning), np.errstate(all="ignore"):
        python_fit(data)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        statuses, params, *_ = design_of(downstream, data).fits(floats([data.y]), prepared)
    assert statuses[0] == NOT_CONVERGED
    assert np.isnan(params).all()
    assert not caught


def c_function(name):
    """For calls that the example, being correct, cannot make."""
    capsule, api = cython_api.__pyx_capi__[name], ctypes.pythonapi
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    return ctypes.CFUNCTYPE(ctypes.c_int)(pointer(capsule, signature))


def test_null_pointers_and_impossible_sizes_get_a_status():
    size, model, x = ctypes.c_ssize_t, ctypes.c_void_p(1), (ctypes.c_double * 4)(0, 1, 1, 0)
    prepare, fit, set_outcome = map(c_function, ["prepare_firth", "prepared_fit", "set_outcome"])
    for n_rows, n_columns, X, want in [
        (4, 1, None, BAD_INPUT),
        (-1, 1, x, BAD_INPUT),
        (4, -1, x, BAD_INPUT),
        (2**55, 0, None, OUT_OF_MEMORY),
    ]:
        assert prepare(size(n_rows), size(n_columns), X, None, None, 1, ctypes.byref(model)) == want
        assert model.value is None
    assert prepare(size(4), size(1), x, None, None, 1, None) == BAD_INPUT
    assert c_function("prepare_mixed")(size(4), size(1), x, None, None, None, 1, ctypes.byref(model)) == BAD_INPUT
    assert c_function("fisher_exact_batch")(size(1), None, 0, 0, None, None) == BAD_INPUT
    assert set_outcome(None, x) == fit(None, None, None, None, None) == BAD_INPUT

    assert prepare(size(4), size(1), x, None, None, 1, ctypes.byref(model)) == OK
    for y, want in (None, BAD_INPUT), (x, OK), (None, BAD_INPUT):
        assert set_outcome(model, y) == fit(model, None, None, None, None) == want
    c_function("free_prepared")(model)


def test_errors_in_python_become_statuses_and_ctrl_c_survives(downstream, monkeypatch):
    data, interrupts = CASES["effect infinite"], []

    def status(error):
        def fail(*arguments, **options):
            raise error

        monkeypatch.setattr(cython_api, "estimate", fail)
        return design_of(downstream, data).fits(floats([data.y]))[0][0]

    assert status(MemoryError) == OUT_OF_MEMORY
    assert status(ArithmeticError) == INTERNAL_ERROR
    handler = signal.signal(signal.SIGINT, lambda *_: interrupts.append(True))
    try:
        assert status(KeyboardInterrupt) == INTERRUPTED
    finally:
        signal.signal(signal.SIGINT, handler)
    assert interrupts
    assert len({downstream.message(code) for code in range(7)}) == 7


def test_freed_models_leave_no_memory_behind(downstream):
    data = CASES["sparse"]
    design, outcomes = design_of(downstream, data), floats([data.y] * 200)
    design.fits(outcomes, False)
    tracemalloc.start()
    design.fits(outcomes, False)
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert left < 50_000  # Less than one model.


def test_the_manual_quotes_the_example_package(downstream):
    blocks = re.findall(r"^```(?:cython|meson)\n(.*?)^```", (DOCS / "embedding.md").read_text("utf-8"), re.M | re.S)
    source = (EXAMPLE / "downstream.pyx").read_text() + (EXAMPLE / "meson.build").read_text()
    assert blocks
    assert all(block in source for block in blocks)
    data = CASES["firth"]
    status, params = downstream.firth_scan(floats([data.y, 1 - data.y]), data.X)
    assert status == OK
    assert_allclose(params, np.outer([1, -1], python_fit(data).params), rtol=1e-7)


def test_public_header_cimports_only_c_types():
    header = (Path(rf.__file__).parent / "cython_api.pxd").read_text()
    assert re.findall(r"^.*cimport.*$", header, re.M) == ["from libc.stdint cimport int64_t"]
