"""Fits to awkward shapes, each beside the fastest peer that gets its answer."""

import time
import warnings
from functools import partial

import edi_kernels
import glmm
import numpy as np
import pandas as pd
import polars as pl
from firthmodels import FirthLogisticRegression

import rarefit as rf
from harness import Comparison, best_times, duration, speedup
from mixed import as_columns, formula_for
from shapes import SHAPES

GOAL = 2
STANDARD_ERROR_FRACTION = 0.05
LONG = 1.0  # Seconds; a peer that takes longer is timed once.


def codes(data):
    return np.unique(data.groups, return_inverse=True)[1].astype(np.int32) + 1


def glmm_peer(data, grouped, columns=None):
    columns = as_columns(data) if columns is None else columns
    formula = formula_for(data) if grouped else formula_for(data).removesuffix(" + (1 | g)")
    options = {"nagq": 15} if grouped else {}
    if data.trials is not None:
        columns["y"], options["weights"] = data.y / data.trials, data.trials.astype(float)
    return lambda: glmm.fit(columns, formula, "binomial", **options).beta[1:]


def binary_peers(data, model):
    X, y = np.asfortranarray(np.c_[np.ones(len(data.y)), data.X]), data.y.astype(float)
    weights = None if data.trials is None else data.trials.astype(float)
    if model == "Firth":
        if weights is not None:
            both, y, weights = np.r_[data.X, data.X], np.repeat([1, 0], len(y)), np.r_[y, weights - y]
        rows = data.X if weights is None else both
        FirthLogisticRegression(backend="numba").fit(np.eye(4)[:, :1], [0, 1, 0, 1])  # Compiles it.
        yield "firthmodels", lambda: FirthLogisticRegression(backend="numba").fit(rows, y, weights).coef_
        return
    yield "glmm", glmm_peer(data, model == "mixed")
    if model == "plain":
        shares = y if weights is None else y / weights
        yield "edi-kernels", lambda: edi_kernels.fast_logistic_regression(X, shares, weights)["b"][1:]
    elif weights is None:
        groups = codes(data)
        yield "edi-kernels", lambda: edi_kernels.fast_logistic_glmm(X, y, groups, 1)["b"][1 : X.shape[1]]


def ordinal_peers(data, model):
    X, y, k = np.asfortranarray(data.X), data.y + 1.0, data.X.shape[1]
    plain = {
        "cumulative": (edi_kernels.fast_ordinal_regression, 1),
        "adjacent": (edi_kernels.fast_adjacent_category_logit, 1),
        "continuation": (edi_kernels.fast_continuation_ratio_regression, 1),
    }
    if model == "plain":
        function, sign = plain[data.family]
        yield "edi-kernels", lambda: sign * function(X, y)["b"][-k:]
    elif model == "mixed" and data.family == "cumulative":
        arguments = X, y.astype(np.int32), codes(data), int(y.max()), 0
        yield "edi-kernels", lambda: edi_kernels.fast_ordinal_clmm(*arguments)["b"]


def beside_fastest(fit, peers):
    """A peer is right if it has every slope to a twentieth of its standard error, or infinite where we do."""

    def ours():
        result = fit()
        return result.params, result.se

    params, se = ours()
    tried = []
    for name, peer in peers:
        with warnings.catch_warnings(action="ignore"):
            start, slopes = time.perf_counter(), peer()
            seconds = time.perf_counter() - start
            seconds = seconds if seconds > LONG else best_times(peer, seconds=0.5)[0]
        ends = slice(len(params) - len(slopes), None)
        right = np.all((slopes == params[ends]) | (abs(slopes - params[ends]) < STANDARD_ERROR_FRACTION * se[ends]))
        tried.append((not right, seconds, name))
    (our_time,) = best_times(ours, seconds=0.5)
    if not tried:
        return Comparison(duration(our_time), "no peer", np.nan)
    wrong, seconds, name = min(tried)
    return speedup(our_time, seconds, name + " (wrong answer)" * wrong, None if wrong else GOAL)


def array_fit(shape, seed, model):
    data = shape(seed)
    fit = partial(data.fit, model == "mixed", penalty="firth" if model == "Firth" else None)
    return beside_fastest(fit, (ordinal_peers if data.family else binary_peers)(data, model))


def formula_fit(shape, seed, library):
    data = shape(seed)
    columns, formula = as_columns(data), formula_for(data)
    if data.X.shape[1] > 200:  # As users would hold it: one column of labels.
        site = np.array([f"s{level:03}" for level in range(200)], object)[data.X[:, 4:].astype(int) @ np.arange(1, 200)]
        columns = {name: columns[name] for name in ("y", "g", "x0", "x1", "x2", "x3")} | {"site": site}
        formula = "y ~ x0 + x1 + x2 + x3 + site + (1 | g)"
    frame = library.DataFrame({name: c.tolist() if c.dtype == object else c for name, c in columns.items()})
    peers = [("glmm", lambda: glmm.fit(frame, formula, "binomial", nagq=15).beta[1:])]
    return beside_fastest(partial(rf.formula.logistic, formula, frame), peers)


def cases(seed):
    for name, shape in SHAPES.items():
        for model in "mixed", "plain", "Firth":
            yield f"{name}: {model} fit", partial(array_fit, shape, seed, model)
    for name in "shuffled rows, text labels", "a factor of 200 levels", "50 covariates":
        for library in pd, pl:
            yield f"{name}: mixed formula, {library.__name__}", partial(formula_fit, SHAPES[name], seed, library)
