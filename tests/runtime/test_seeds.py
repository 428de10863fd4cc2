"""``rng`` follows SPEC 7, and a result's seed repeats its run."""

import re

import numpy as np
import pytest
from numpy.random import MT19937, PCG64, Generator, SeedSequence, default_rng
from numpy.testing import assert_array_equal

import rarefit as rf
from every_model import ARM, LEVELS, MODELS

FIT = MODELS["mixed"]()
CALLS = {
    "simulate": lambda rng: FIT.simulate(3, rng=rng),
    "bootstrap": lambda rng: FIT.bootstrap_test("x0", n_resamples=99, rng=rng).null_distribution,
    "interval": lambda rng: FIT.confidence_interval(method="bootstrap", names="x0", n_resamples=99, rng=rng).low,
    "calibration": lambda rng: str(FIT.calibration("x0", n_simulations=10, n_resamples=39, rng=rng)),
    "tables": lambda rng: str(rf.fisher_exact([[3, 1, 4], [1, 5, 9], [2, 6, 5]], n_resamples=999, rng=rng)),
    "ordinal": lambda rng: str(rf.ordinal(LEVELS, ARM).bootstrap_test("x0", n_resamples=99, rng=rng)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("seed", [1, np.int64(7), 2**100 + 3])
def test_a_number_is_the_generator_that_it_seeds(call, seed):
    for same in default_rng(seed), PCG64(seed), SeedSequence(seed):
        assert_array_equal(call(same), call(seed))


def test_a_printed_seed_repeats_the_run_and_no_two_runs_share_one():
    used = default_rng(1)
    others = [None, None, default_rng(), Generator(MT19937(1)), *default_rng(1).spawn(2), default_rng([1, 2])]
    runs = [FIT.bootstrap_test("x0", n_resamples=99, rng=rng) for rng in (used, used, used, *others)]
    assert len({run.seed for run in runs}) == len(runs)
    for run in runs:
        printed = int(re.search(r"seed (\d+)", str(run))[1])
        assert printed == run.seed
        assert_array_equal(FIT.bootstrap_test("x0", n_resamples=99, rng=printed).second_level, run.second_level)
