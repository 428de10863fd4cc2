"""The limits of docs/limits.md: what is just inside works, and what is outside is refused before it takes memory."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import rarefit as rf

RNG = np.random.default_rng(0)
Y, X = RNG.integers(0, 2, 200), RNG.normal(size=(200, 2))
FACTORS = {"y": np.arange(2000) % 2, "f": np.arange(2000) % 900, "g": np.arange(2000) // 3}
WIDE, WIDE_NAMES = RNG.normal(size=(200, 6)), [f"x{j}" for j in range(6)]
GRADES = {"y": np.arange(2000) % 200, "f": np.arange(2000) % 7}
PLAN = {"formula": "y ~ arm", "design": {"arm": Y}, "h": "arm", "params": {"Intercept": 0, "arm": 1}}

REFUSALS = {
    "columns": (lambda _: rf.logistic(Y, sparse.csr_array((200, 10**7))), "at most 1,000"),
    "formula columns": (lambda _: rf.formula.logistic("y ~ C(f):C(g)", FACTORS), "at most 1,000"),
    "covariates": (lambda _: rf.scan(Y, Y[:, None], sparse.csr_array((200, 10**7))), "at most 1,000"),
    "levels": (lambda _: rf.ordinal(Y, levels=range(10**12)), "at most 200"),
    "one more level": (lambda _: rf.ordinal(np.arange(201)), "at most 200"),
    "total count": (lambda _: rf.logistic([1, 1], trials=10**12), r"at most 1e\+12"),
    "large units": (lambda _: rf.logistic(Y, X * [1, 1e101]), "'x1'.*Change its units"),
    "small units": (lambda _: rf.logistic(Y, X * [1e-101, 1]), "'x0'.*Change its units"),
    "offset": (lambda _: rf.logistic(Y, X, offset=10_001), "at most 10,000"),
    "new row": (lambda fit: fit.predict([[1e308, 0]]), "Check its units"),
    "null value": (lambda fit: fit.lr_test("x0 = 1e12"), "too far"),
    "multiplier": (lambda fit: fit.wald_test("1e200*x0 = 1"), "Rescale"),
    "restrictions": (lambda fit: fit.wald_test("x0," * 10**4 + "x0"), "more restrictions"),
    "nesting": (lambda fit: fit.wald_test("(" * 51 + "x0" + ")" * 51), "more than 50"),
    "replicates": (lambda fit: fit.bootstrap_test("x0", n_resamples=10**8 + 1), "100,000,000"),
    "calibration": (lambda fit: fit.calibration("x0", n_simulations=10**7 + 1), "10,000,000"),
    "simulated values": (lambda fit: fit.simulate(5 * 10**6 + 1), "1,000,000,000"),
    "threads": (lambda fit: fit.bootstrap_test("x0", workers=1025), "1024"),
    "cell": (lambda _: rf.fisher_exact([[2**32, 1], [1, 1]]), "4,294,967,295"),
    "table cells": (lambda _: rf.fisher_exact(np.ones((150, 150))), "n_resamples"),
    "table values": (lambda _: rf.fisher_exact(np.full((3, 3), 10**9)), "n_resamples"),
    "nominal slopes": (lambda _: rf.ordinal(np.arange(200), WIDE, nominal=WIDE_NAMES), "1,194 slopes.*at most 1,000"),
    "nominal terms": (lambda _: rf.formula.ordinal("y ~ nominal(C(f))", GRADES), "1,194 slopes.*at most 1,000"),
    "random slopes": (lambda _: rf.logistic(Y, WIDE, groups=np.arange(200) % 9, slopes=WIDE_NAMES[:3]), "at most 3"),
    "nested groups": (lambda _: rf.logistic(Y, groups={n: np.arange(200) // n for n in (16, 8, 4, 2)}), "at most 3"),
    "exact draws": (lambda _: rf.logistic(Y, X > 0).exact_test("x0", n_resamples=10**7 + 1), "10,000,000"),
    "exact values": (lambda _: rf.logistic([10**10] * 2, [0, 1], trials=10**11).exact_test("x0"), "n_resamples"),
    "effect": (lambda fit: fit.effect("x0", values=(0, 1), n_resamples=10**8 + 1).pvalue, "100,000,000"),
    "contrast": (lambda fit: fit.contrast("x0", n_resamples=10**8 + 1).pvalue, "100,000,000"),
    "anova": (lambda fit: fit.anova(n_resamples=10**8 + 1), "100,000,000"),
    "planned trials": (lambda _: rf.formula.power(**PLAN, n_simulations=10**7 + 1), "10,000,000"),
    "planned levels": (lambda _: rf.formula.power(**PLAN, levels=range(10**12)), "at most 200"),
    "arm": (lambda _: rf.risk_difference(1, 2**32, 1, 5), "4,294,967,295"),
    "null ratio": (lambda _: rf.risk_ratio(1, 5, 1, 5, null=1e101), "1e100"),
    "scan offset": (lambda _: rf.scan(Y, Y[:, None], offset=np.full(200, 10_001)), "at most 10,000"),
    "large weight": (lambda _: rf.collapse_variants(Y[:, None], ["A"], how="sum", weights=[1e101]), "Rescale"),
    "small weight": (lambda _: rf.collapse_variants(Y[:, None], ["A"], how="sum", weights=[1e-101]), "Rescale"),
    "random tables": (lambda _: rf.fisher_exact(np.eye(3), n_resamples=10**10 + 1), "10,000,000,000"),
}

# Caps the address space a little above what is in use, runs the call, and shows that the library still works.
CAPPED = """
import resource, threading
import numpy as np, rarefit as rf

rng = np.random.default_rng(0)
y, X = rng.integers(0, 2, 500_000), rng.normal(size=(500_000, 3))
fit, small = rf.logistic(y, X), rf.logistic(y[:50], X[:50])
threading.stack_size(2**20)
small.bootstrap_test("x0", n_resamples=9, workers=2)
calls = [
    lambda: rf.logistic(y, X),
    lambda: small.simulate(10**7),
    lambda: fit.bootstrap_test("x0", n_resamples=99),
    lambda: fit.refit([y, y], workers=2),
    lambda: (threading.stack_size(2**30), small.bootstrap_test("x0", workers=2)),
]
with open("/proc/self/statm") as status:
    used = int(status.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 16 * 2**20, resource.getrlimit(resource.RLIMIT_AS)[1]))
for call in calls:
    try:
        call()
    except MemoryError:
        print("MemoryError")
print(rf.logistic(y[:50], X[:50]).loglik == small.loglik)
"""


@pytest.mark.parametrize("name", REFUSALS)
def test_refusal_names_the_limit_and_takes_little_memory(name):
    (call, message), fit = REFUSALS[name], rf.logistic(Y, X)
    with pytest.raises(ValueError, match=message):
        call(fit)  # Also makes the lazy imports, which are not to be counted.
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            call(fit)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_most_levels():
    fit = rf.ordinal(np.arange(200))
    assert_allclose(fit.params, special.logit(np.arange(1, 200) / 200), atol=1e-8)


def test_largest_counts():
    fit = rf.logistic([10**11, 10**11 + 10**6], [0, 1], trials=5 * 10**11)
    assert_allclose(fit.params[0], -np.log(4))
    # Pearson's statistic, which the likelihood ratio equals at this size.
    assert_allclose(fit.lr_test("x0").statistic, 6.25, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-99, 1e99])
def test_extreme_units_only_rescale_the_answer(unit):
    plain, fit = rf.logistic(Y, X), rf.logistic(Y, X * unit)
    assert_allclose(fit.se[1:] * unit, plain.se[1:])
    assert_allclose(
        fit.confidence_interval(method="profile")[1][1:] * unit,
        plain.confidence_interval(method="profile")[1][1:],
        rtol=1e-6,
    )
    assert_allclose(fit.wald_test(["x0", "x1"]).pvalue, plain.wald_test(["x0", "x1"]).pvalue)


def test_largest_offset_only_shifts_the_intercept():
    assert_allclose(rf.logistic(Y, X, offset=10_000).params + np.array([10_000, 0, 0]), rf.logistic(Y, X).params)


@pytest.mark.skipif(
    sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""), reason="needs a cap on the address space"
)
def test_running_out_of_memory_raises_memory_error():
    # One arena and no kept blocks, so that memory freed before the cap cannot serve after it.
    allocator = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "65536"}
    command = [sys.executable, "-c", CAPPED]
    done = subprocess.run(command, env=os.environ | allocator, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["MemoryError"] * 5 + ["True"], done.stderr
