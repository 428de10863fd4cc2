"""Findings about an estimate that lies on a boundary or at infinity."""

import math

import numpy as np

from rarefit._messages import show_some
from rarefit.common.findings import Finding
from rarefit.diagnostics.checks.nominal import nominal_findings
from rarefit.diagnostics.checks.scale_findings import scale_findings
from rarefit.models.estimation import Estimate

_USE_THE_LIMIT = "Intervals and likelihood-ratio or bootstrap tests remain defined: report those."


def infinite_parameters(estimate: Estimate) -> dict[str, int]:
    """The parameters that separation sends to +inf (1), -inf (-1), or either (0)."""
    layout, cone = estimate.model.layout, estimate.separation
    if cone is None:
        return {}
    return {layout.names[j]: cone.sign(layout.basis[j]) for j in np.flatnonzero(~cone.estimable(layout.basis))}


def limit_findings(estimate: Estimate) -> list[Finding]:
    model, findings, separated = estimate.model, scale_findings(estimate.model), []
    penalty = None if model.penalty else model.applicable_penalty
    way_out = _USE_THE_LIMIT + (f' For finite estimates, fit with penalty="{penalty}".' if penalty else "")
    if model.is_separated(estimate.separation):  # Empty levels have their own finding.
        explained = model.family.unbounded_thresholds() + model.family.unbounded_slopes()
        separated = [name for name in infinite_parameters(estimate) if name not in explained]
    if not estimate.converged:
        findings.append(Finding("not_converged", "The fit did not converge.", "Simplify the model."))
    if constant := model.family.describe_constant_outcome():
        evidence = f"The outcome {model.data.outcome_name!r} {constant}, so the data say nothing of any effect."
        findings.append(Finding("constant_outcome", evidence, "Check its coding, or report the counts alone."))
    elif separated and estimate.cone is not None:
        kind = "completely" if estimate.cone.complete else "quasi-completely"
        evidence = f"The data are {kind} separated: no finite estimate exists for {show_some(separated)}."
        findings.append(Finding("separation", evidence, way_out))
    elif separated:
        evidence = f"The data are separated: only the penalty keeps {show_some(separated)} finite."
        next_step = "The penalty sets such an estimate, so report its interval, and name the penalty."
        findings.append(Finding("separation", evidence, next_step))
    if estimate.diverged:
        findings.append(Finding("tau_infinite", _describe_divergence(estimate), way_out))
    if estimate.regular and np.isnan(estimate.covariance).any():
        evidence = "There are no standard errors: the unpenalized likelihood is not concave at the estimate."
        findings.append(Finding("no_standard_errors", evidence, _USE_THE_LIMIT))
    return findings + nominal_findings(estimate) + _boundary_findings(estimate)


def deviations_at(estimate: Estimate, value: float) -> list[str]:
    """The names of the standard deviations with this estimate."""
    named = estimate.model.named_random
    return [name for name, each in named.items() if each.kind == "sd" and estimate.value_of(each) == value]


def _estimates_are(names: list[str]) -> str:
    return f"The estimates of {' and '.join(names)} are" if names[1:] else f"The estimate of {names[0]} is"


def _describe_divergence(estimate: Estimate) -> str:
    names = deviations_at(estimate, math.inf) or ["the random effects' variance"]
    if names == ["tau"]:
        cause = f"each cluster has {estimate.model.family.wording.uniform}, so no coefficient has a finite estimate"
    else:
        cause = "the random effects can sort the outcomes perfectly, so no coefficient that they reach is finite"
    return f"{_estimates_are(names)} infinite, as when {cause}."


def _boundary_findings(estimate: Estimate) -> list[Finding]:
    model, findings = estimate.model, []
    if zero := deviations_at(estimate, 0):
        lacking = "groups" if model.random.vanishes(estimate.theta) else "those effects" if zero[1:] else "that effect"
        evidence = f"{_estimates_are(zero)} 0"
        evidence += "." if estimate.diverged else f", so the standard errors are those of a model without {lacking}."
        interval = "their intervals" if zero[1:] else f"{zero[0]}'s interval"
        findings.append(Finding("tau_zero", evidence, f"That does not show that clusters are alike: see {interval}."))
    correlations = {name: estimate.value_of(each) for name, each in model.named_random.items() if each.kind == "cor"}
    if perfect := [f"{name} = {value:g}" for name, value in correlations.items() if abs(value) == 1]:
        evidence = f"The estimate lies on a boundary, with {' and '.join(perfect)}, as is usual in sparse data."
        next_step = "That does not show that one effect fixes the other: see the correlation's interval."
        if not model.penalty and (penalty := model.applicable_penalty):
            next_step += f' For an estimate inside the boundary, fit with penalty="{penalty}".'
        findings.append(Finding("perfect_correlation", evidence, next_step))
    return findings
