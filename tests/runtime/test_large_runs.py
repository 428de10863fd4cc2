"""Executors, progress, interruption, extension, sequential stopping, and refits to many outcomes."""

import io
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import warnings
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import rarefit as rf
from every_model import ARM, EVENTS, GROUPS, LEVELS, MODELS
from rarefit.runtime.parallel import count_threads

FIT = MODELS["mixed"]()


def assert_same_run(result, other):
    assert_array_equal(result.null_distribution, other.null_distribution)
    assert_array_equal(result.second_level, other.second_level)
    assert repr(result) == repr(other)


def everything(workers):
    rng = np.random.default_rng(0)
    scan = rf.scan(rng.random(400) < 0.2, rng.random((400, 300)) < 0.02, rng.normal(size=(400, 2)), workers=workers)
    return [
        FIT.bootstrap_test("x0", n_resamples=999, rng=1, workers=workers).second_level,
        list(FIT.calibration("x0", n_simulations=50, n_resamples=39, rng=1, workers=workers).size.values()),
        FIT.refit(FIT.simulate(300, rng=1), "x0", workers=workers).params,
        scan.beta,
        scan.logpvalue,
    ]


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def test_processes_and_dask_give_the_bits_of_one_thread(processes, client):
    expected = everything(1)
    for workers in processes, client.get_executor():
        for got, want in zip(everything(workers), expected, strict=True):
            assert_array_equal(got, want)


def test_a_killed_dask_worker_changes_nothing(client):
    alive = list(client.run(os.getpid).values())

    def kill_one(done, total):
        if len(alive) == 2 and done < total / 2:
            os.kill(alive.pop(), 9)

    options = {"n_resamples": 40_000, "rng": 2}
    result = FIT.bootstrap_test("x0", workers=client.get_executor(), progress=kill_one, **options)
    assert len(alive) == 1
    assert_same_run(result, FIT.bootstrap_test("x0", **options))


def test_an_error_in_a_task_reaches_the_caller(processes, client):
    outcomes = FIT.simulate(20, rng=0)
    outcomes[13, 5] = 7
    for workers in 1, processes, client.get_executor():
        with pytest.raises(ValueError, match="In outcome 13"):
            FIT.refit(outcomes, workers=workers)


def test_tasks_in_flight_are_bounded():
    class Counting(ThreadPoolExecutor):
        futures, most = (), 0

        def submit(self, *arguments):
            self.futures += (super().submit(*arguments),)
            self.most = max(self.most, sum(not future.done() for future in self.futures))
            return self.futures[-1]

    blocks = (np.zeros((48, 4096)) for _ in range(30))
    with Counting(1) as executor:
        rf.scan(EVENTS, blocks, workers=executor)
    assert len(executor.futures) == 30
    assert executor.most <= 10


def test_cancelled_tasks_end_the_run():
    class Cancelling(Executor):
        def submit(self, *arguments):
            future = Future()
            future.cancel()
            return future

    with pytest.raises(CancelledError):
        FIT.bootstrap_test("x0", workers=Cancelling())


def test_dask_repeats_a_stopped_run_under_new_keys(client):
    executor, keys = client.get_executor(), []
    submit = client.submit

    def recording(*arguments, **options):
        future = submit(*arguments, **options)
        keys.append(future.key)
        return future

    options = {"double": False, "stop_after": 5, "rng": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "submit", recording)
        for _ in range(5):
            assert_same_run(FIT.bootstrap_test("x0", workers=executor, **options), FIT.bootstrap_test("x0", **options))
    assert len(set(keys)) == len(keys) >= 5


def test_a_worker_of_another_version_is_refused_and_survives(processes, client, monkeypatch):
    for workers in processes, client.get_executor():
        with monkeypatch.context() as patch:
            patch.setattr("rarefit._version.__version__", "99.0")
            with pytest.raises(pickle.UnpicklingError, match=f"rarefit 99.0, but .* version {rf.__version__}"):
                FIT.bootstrap_test("x0", n_resamples=99, workers=workers)
        assert FIT.bootstrap_test("x0", n_resamples=99, workers=workers).n_resamples == 99


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="The system has no CPU affinity.")
def test_every_core_means_those_allowed():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert count_threads(-1) == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("progress", [None, True])
def test_progress_needs_no_working_stream(progress, monkeypatch):
    class Log:
        def write(self, text):
            return len(text)

    closed = io.TextIOWrapper(io.BytesIO())
    closed.close()
    monkeypatch.setattr("rarefit.runtime.progress._LONG_RUN", -1)
    for stream in Log(), closed, None:
        monkeypatch.setattr(sys, "stderr", stream)
        assert FIT.bootstrap_test("x0", n_resamples=99, progress=progress).n_resamples == 99


def test_a_bar_leaves_the_start_method_open():
    program = (
        "import multiprocessing, rarefit; rarefit.scan([0, 1, 0, 1], [0, 1, 1, 0], progress=True); "
        "multiprocessing.set_start_method('spawn')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_progress_counts_up_to_the_total(capsys):
    calls = []
    FIT.bootstrap_test("x0", n_resamples=999, progress=lambda *counts: calls.append(counts))
    assert calls == sorted(set(calls))
    assert calls[-1] == (999, 999)
    assert capsys.readouterr() == ("", "")
    threads = set(threading.enumerate())
    FIT.bootstrap_test("x0", n_resamples=999, progress=True)
    assert "/999" in capsys.readouterr().err
    assert not [thread for thread in set(threading.enumerate()) - threads if "tqdm" in type(thread).__module__]


@pytest.mark.parametrize("double", [False, True])
def test_an_extended_run_equals_the_longer_one(double):
    short = pickle.loads(pickle.dumps(FIT.bootstrap_test("x0", n_resamples=199, double=double, rng=4)))
    assert_same_run(short.extend(300, workers=2), FIT.bootstrap_test("x0", n_resamples=499, double=double, rng=4))
    assert short.n_resamples == 199


@pytest.mark.parametrize("workers", [1, 3])
def test_an_interrupted_run_can_be_finished(workers):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        FIT.bootstrap_test("x0", n_resamples=5000, rng=4, workers=workers, progress=interrupt)
    partial = caught.value.result
    assert isinstance(caught.value, rf.Interrupted)
    assert 0 < partial.n_resamples < 5000
    assert_same_run(partial.extend(5000 - partial.n_resamples), FIT.bootstrap_test("x0", n_resamples=5000, rng=4))


@pytest.mark.parametrize("workers", [1, 3])
def test_sequential_stopping_counts_in_replicate_order(workers):
    options = {"double": False, "rng": 6, "workers": workers}
    whole = FIT.bootstrap_test("x0", n_resamples=999, **options)
    draws = np.flatnonzero(whole.null_distribution >= whole.statistic - 1e-5)[19] + 1
    result = FIT.bootstrap_test("x0", n_resamples=10**7, stop_after=20, **options)
    assert (result.stopped, result.n_resamples, result.pvalue) == (True, draws, 20 / draws)
    assert result.extend(100) is result
    unfinished = FIT.bootstrap_test("x0", n_resamples=draws - 1, stop_after=20, **options)
    assert (unfinished.stopped, unfinished.pvalue) == (False, (1 + 19) / (1 + draws - 1))
    assert_same_run(unfinished.extend(500), result)
    with pytest.raises(ValueError, match="double=False"):
        FIT.bootstrap_test("x0", stop_after=20)


def assert_are_separate_fits(refits, fits, h):
    with warnings.catch_warnings(action="ignore", category=rf.UndefinedTestWarning):
        assert_allclose(refits.wald_statistic, [fit.wald_test(h).statistic for fit in fits], rtol=1e-3, atol=1e-6)
    assert_allclose(refits.params, [fit.params for fit in fits], rtol=1e-4, atol=1e-4)
    assert_allclose(refits.se, [fit.se for fit in fits], rtol=1e-3)
    assert_allclose(refits.loglik, [fit.loglik for fit in fits], atol=1e-6)
    assert_allclose(refits.statistic, [fit.lr_test(h).statistic for fit in fits], atol=1e-4)
    if refits.tau is not None:
        assert_allclose(refits.tau, [fit.tau for fit in fits], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_refits_equal_separate_fits(model):
    outcomes = np.r_[model().simulate(40, rng=0), np.zeros((1, 48), int), ARM.T]
    refits = model().refit(outcomes, "x0")
    assert_are_separate_fits(refits, [model(y) for y in outcomes], "x0")
    assert refits.separated[-1]
    assert_allclose(model().refit(outcomes).params, refits.params, rtol=1e-4, atol=1e-4)


def test_refits_with_tau_at_zero_have_a_pvalue_of_one():
    rng, clinic = np.random.default_rng(0), np.arange(200) // 10
    outcomes = rng.random((40, 200)) < 0.08
    fits = [rf.logistic(y, clinic % 2, groups=clinic) for y in outcomes]
    expected = [fit.lr_test("tau").pvalue for fit in fits]
    assert expected.count(1) > 10
    assert_allclose(fits[0].refit(outcomes, "tau").lr_pvalue, expected, atol=1e-3)


def test_refits_of_weighted_counts():
    design = {"X": ARM, "groups": GROUPS, "trials": 3}
    weights = 1 + np.arange(48) % 3
    fit = rf.logistic(LEVELS, weights=weights, **design)
    permuted = np.random.default_rng(0).permuted(np.tile(LEVELS, (5, 1)), axis=1)
    fits = [rf.logistic(y, weights=weights, **design) for y in permuted]
    assert_are_separate_fits(fit.refit(permuted, "tau", totals=False), fits, "tau")
    drawn = fit.simulate(5, rng=0)
    fits = [rf.logistic(y, **design | {"trials": 3 * weights}) for y in drawn]
    assert_are_separate_fits(fit.refit(drawn, "x0", totals=True), fits, "x0")
    with pytest.raises(ValueError, match="totals=True"):
        fit.refit(drawn)


def test_refits_take_labels_and_levels_that_the_fit_lacked():
    levels = np.array(["none", "mild", "severe"], object)
    fit = rf.ordinal(levels[2 * EVENTS], ARM, levels=levels)
    assert set(fit.simulate(5, rng=0).ravel()) == {"none", "severe"}
    frame = pd.DataFrame({"pain": levels[LEVELS], "itch": levels[2 * EVENTS[::-1]]})
    refits = fit.refit(frame, "x0")
    assert_are_separate_fits(refits, [rf.ordinal(frame[name], ARM, levels=levels) for name in frame], "x0")
    assert refits.to_frame().loc["itch", "x0"] == refits.params[1, 2]
    with pytest.raises(ValueError, match="Transpose"):
        fit.refit(frame.to_numpy())


def test_refits_flag_a_separated_slope_beside_an_empty_level():
    fit = rf.ordinal([0, 1, 2, 3] * 3, np.repeat([0, 1], 6))
    refits = fit.refit([[0, 2, 3, 0, 2, 2, 3, 3, 3, 3, 3, 3], [0, 2, 3, 0, 2, 2, 0, 2, 3, 3, 3, 3]])
    assert_array_equal(np.isinf(refits.params[:, -1]), [True, False])
    assert_array_equal(refits.separated, [True, False])


def test_refits_take_simulated_ordinal_counts():
    fit = rf.ordinal(LEVELS, ARM, weights=np.full(48, 2))
    expected = fit.bootstrap_test("x0", n_resamples=20, double=False, rng=0).null_distribution
    assert_allclose(fit.refit(fit.simulate(20, rng=0, null="x0"), "x0").statistic, expected, atol=1e-4)
