"""Findings about an estimate that lies on a boundary or at infinity."""

import math

import numpy as np

from rarefit._messages import show_some
from rarefit.common.findings import Finding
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
    penalty = model.applicable_penalty
    way_out = _USE_THE_LIMIT + (f' For finite estimates, fit with penalty="{penalty}".' if penalty else "")
    if model.is_separated(estimate.separation):  # Empty levels have their own finding.
        explained = model.family.unbounded_thresholds()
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
    if estimate.tau == math.inf:
        cause = f"as when each cluster has {model.family.wording.uniform}"
        evidence = f"The estimate of tau is infinite, {cause}, so no coefficient has a finite estimate."
        findings.append(Finding("tau_infinite", evidence, way_out))
    if estimate.regular and np.isnan(estimate.covariance).any():
        evidence = "There are no standard errors: the unpenalized likelihood is not concave at the estimate."
        findings.append(Finding("no_standard_errors", evidence, _USE_THE_LIMIT))
    if estimate.tau == 0:
        evidence = "The estimate of tau is 0, so the standard errors are those of a model without groups."
        next_step = "That does not show that clusters are alike: see tau's interval."
        findings.append(Finding("tau_zero", evidence, next_step))
    return findings
