"""Findings about an estimate that lies on a boundary or at infinity."""

import math

import numpy as np

from rarefit._messages import show_some
from rarefit.common.findings import Finding
from rarefit.diagnostics.checks.scale_findings import scale_findings, thresholds_of_empty_levels
from rarefit.models.estimation import Estimate

_USE_THE_LIMIT = "Report profile intervals and likelihood-ratio or bootstrap tests, which remain defined."


def infinite_parameters(estimate: Estimate) -> dict[str, int]:
    """The parameters that separation sends to +inf (1), -inf (-1), or either (0)."""
    model, cone = estimate.model, estimate.separation
    if cone is None:
        return {}
    return {
        model.layout.names[j]: cone.sign(model.layout.basis[j])
        for j in np.flatnonzero(~cone.estimable(model.layout.basis))
    }


def _separated_parameters(estimate: Estimate) -> list[str]:
    """The parameters that the predictors' separation sends to infinity; empty ordinal levels are reported apart."""
    model, cone = estimate.model, estimate.separation
    if cone is None or cone.only_thresholds(model.layout.kept_thresholds.stop):
        return []
    explained = thresholds_of_empty_levels(model)
    return [name for name in infinite_parameters(estimate) if name not in explained]


def _next_step(estimate: Estimate) -> str:
    penalty = estimate.model.applicable_penalty
    return _USE_THE_LIMIT + (f' For finite estimates, fit with penalty="{penalty}".' if penalty else "")


def limit_findings(estimate: Estimate) -> list[Finding]:
    findings = scale_findings(estimate.model)
    if not estimate.converged:
        findings.append(Finding("not_converged", "The fit did not converge.", "Simplify the model."))
    if constant := estimate.model.family.describe_constant_outcome():
        evidence = (
            f"The outcome {estimate.model.data.outcome_name!r} {constant}, so the data say nothing of any effect."
        )
        findings.append(Finding("constant_outcome", evidence, "Check its coding, or report the counts alone."))
    elif (separated := _separated_parameters(estimate)) and estimate.cone is not None:
        kind = "completely" if estimate.cone.complete else "quasi-completely"
        findings.append(
            Finding(
                "separation",
                f"The data are {kind} separated: no finite estimate exists for {show_some(separated)}.",
                _next_step(estimate),
            )
        )
    elif separated:
        evidence = f"The data are separated: only the penalty keeps {show_some(separated)} finite."
        next_step = "The penalty sets such an estimate, so report profile intervals, and name the penalty."
        findings.append(Finding("separation", evidence, next_step))
    if estimate.tau == math.inf:
        uniform = "a single level" if estimate.model.family.n_thresholds else "only events or none"
        evidence = (
            f"The estimate of tau is infinite, as when each cluster has {uniform}, "
            "so no coefficient has a finite estimate."
        )
        findings.append(Finding("tau_infinite", evidence, _next_step(estimate)))
    if estimate.regular and np.isnan(estimate.covariance).any():
        evidence = "There are no standard errors: the unpenalized likelihood is not concave at the estimate."
        findings.append(Finding("no_standard_errors", evidence, _USE_THE_LIMIT))
    if estimate.tau == 0:
        findings.append(
            Finding(
                "tau_zero",
                "The estimate of tau is 0, so the standard errors are those of a model without groups.",
                "That does not show that clusters are alike: see tau's interval, and prefer profile intervals.",
            )
        )
    return findings
