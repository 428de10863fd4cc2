"""A fit can be pickled and shared between threads; the package is light to import and alike on every processor."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import datasets
import rarefit as rf

SIMD_LEVELS = ["baseline", "avx2", "avx512"]


def answers(fit):
    bootstrap = fit.bootstrap_test("x0", n_resamples=99, rng=0)
    return np.r_[fit.params, fit.se, fit.tau, fit.loglik, *fit.confidence_interval(), bootstrap.null_distribution]


def run_python(code, **variables):
    """Run code in a new interpreter that can import the test modules, and return the JSON it prints."""
    prelude = f"import json, sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    return json.loads(subprocess.check_output([sys.executable, "-c", prelude + code], env=os.environ | variables))


@pytest.mark.parametrize("load", [datasets.sparse_trial, datasets.event_free_arm])
def test_pickled_fit_gives_the_same_answers(load):
    fit = load().fit()
    want = answers(fit)
    assert_array_equal(answers(pickle.loads(pickle.dumps(fit))), want)


def test_one_fit_serves_several_threads():
    data = datasets.unequal_clusters(2)
    want = answers(data.fit())
    with ThreadPoolExecutor(4) as executor:
        for got in executor.map(answers, [data.fit()] * 8):
            assert_array_equal(got, want)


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
