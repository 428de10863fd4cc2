"""Whether the model is too simple: score tests of the random effects that it lacks, calibrated together."""

import zlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.resampling.replicates import Replicator
from rarefit._kernels.resampling.samplers import Given, Simulated
from rarefit._kernels.resampling.variance_scores import VarianceScores
from rarefit._messages import show_some
from rarefit._types import Floats
from rarefit.common.chi_square import log_upper_tail
from rarefit.common.findings import Finding
from rarefit.diagnostics.checks.omitted_effects import (
    OmittedEffect,
    can_be_fitted,
    has_counted_rows,
    how_to_fit,
    omitted_effects,
    with_rows_apart,
)
from rarefit.models.design import Design
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.model import Kernels, Model
from rarefit.runtime.seeds import stream_key

_LEVEL = 0.025  # For all the tests together. With a handful of events, the true rate is up to half again.
_REPLICATES = 199
_HEAD_START = 2  # A test is given up once this many more replicates than the level allows have beaten it.
_NO_VARIANCE = 1e-6  # Separation leaves less.
_TIE = 1e-3  # The error of a standardized score, from a quick refit.
# With this many clusters the scores are nearly normal, and with this many cells a replicate is slow.
_MANY_CLUSTERS, _MANY_CELLS = 200, 20_000


def variation_findings(fitted: Estimate) -> tuple[Finding, ...]:
    """At most one of each code, the stronger first. The tests use the unpenalized fit."""
    family, data = fitted.model.family, fitted.model.data
    if data.random_terms or data.strata or not (data.groups or has_counted_rows(data)):
        return ()
    design, outcome = with_rows_apart(family)
    if not (effects := omitted_effects(family, design)):
        return ()
    null = estimate(Model(family), quiet=True) if fitted.model.penalty else fitted
    if null.certain or null.diverged or not null.converged:
        return ()
    scores, shown = run_tests(null, design, outcome, effects)
    kinds: dict[bool, list[OmittedEffect]] = {}
    for t in np.argsort(-scores, kind="stable"):
        if shown[t] and can_be_fitted(family, effects[t]):
            kinds.setdefault(effects[t].is_slope, []).append(effects[t])
    findings = [_finding(fitted.model, *each) for each in kinds.values()]
    if len(findings) == 2:
        advice = "But first try the model advised before this one, which may explain both."
        findings[1] = replace(findings[1], next_step=f"{findings[1].next_step} {advice}")
    return tuple(findings)


def score_statistic(null: Estimate, design: Design, effects: list[OmittedEffect]) -> VarianceScores:
    model, kernel = null.model, null.model.family.kernel(design)
    integrated = model.random.integrate(kernel)
    search = model.search(kernels=Kernels(kernel, integrated, integrated), thorough=False, moderate=True)
    cells = np.column_stack([each.cell for each in effects])
    widths = cells.max(axis=0) + 1
    z = np.column_stack([each.z for each in effects])
    return VarianceScores(search, kernel, null.restart(), z, cells + widths.cumsum() - widths)


def run_tests(
    null: Estimate, design: Design, outcome: Floats, effects: list[OmittedEffect]
) -> tuple[Floats, NDArray[np.bool]]:
    """The standardized scores, and which are beyond what the largest of them reaches by chance."""
    # One fixed seed would give all data of a design much the same replicates, and so a level of their own.
    seed = stream_key(zlib.crc32(outcome.astype("<i8").tobytes()))
    # No cache: outcomes with one likelihood can differ in these scores.
    replicator = Replicator(score_statistic(null, design, effects), None, seed, Signal())
    observed = Given(outcome.reshape(1, design.n_cells, -1), np.arange(design.n_cells))
    score, variance, squares = replicator.run(observed, 0, 1).reshape(3, -1)
    if design.n_clusters >= _MANY_CLUSTERS and design.n_cells >= _MANY_CELLS:
        own = score / np.sqrt(np.maximum(variance, squares) + _NO_VARIANCE)
        bound = np.log(2 * _LEVEL / len(effects))  # Bonferroni's, on one side.
        return own, np.array([z > 0 and log_upper_tail(z * z, 1) < bound for z in own.tolist()])
    own, sampler = _standardized(score, variance), Simulated(null.theta)
    beaten, allowed = np.zeros(len(own)), round(_LEVEL * (_REPLICATES + 1))
    for i in range(_REPLICATES):
        largest = _standardized(*replicator.run(sampler, i, 1).reshape(3, -1)[:2]).max()
        beaten += ~(own > largest + _TIE)  # A failed refit beats every test.
        if beaten.min() >= min(_HEAD_START + _LEVEL * i, allowed):
            return own, np.zeros(len(own), bool)
    return own, beaten < allowed


def _standardized(score: Floats, variance: Floats) -> Floats:
    return np.asarray(score / np.sqrt(np.abs(variance) + _NO_VARIANCE))


def _finding(model: Model, effect: OmittedEffect, *weaker: OmittedEffect) -> Finding:
    data = model.data
    clusters = f"cluster of {data.groups.name!r}" if data.groups else ""
    if effect.is_slope:
        code, evidence = (
            "varying_effect",
            f"The effect of {effect.variables[0]!r} differs from one {clusters} to another",
        )
        evidence += f", as may that of {show_some([each.variables[0] for each in weaker])}" * bool(weaker)
    else:
        cells = f"subgroups by {show_some(effect.variables)}" if effect.variables else "rows"
        code = "overdispersion"
        evidence = f"The outcome varies more between {cells}{f' within a {clusters}' * bool(clusters)} than it should"
    evidence += ". This model leaves that out, so its estimates may mislead and its intervals be too narrow."
    changed = "penalty='soft' and " * bool(model.penalty and not model.random)
    return Finding(code, evidence, f"{how_to_fit(data, effect)}, with {changed}the other arguments as they are.")
