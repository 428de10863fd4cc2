"""Findings about an estimate that lies on a boundary or at infinity."""

import math

import numpy as np

from rarefit._messages import show_some
from rarefit.diagnostics.findings import Finding
from rarefit.models.estimate import Estimate

_USE_THE_LIMIT = "Report profile intervals and likelihood-ratio or bootstrap tests, which remain defined."


def infinite_parameters(estimate: Estimate) -> dict[str, int]:
    """The parameters that separation sends to +inf (1), -inf (-1), or either (0)."""
    model, cone = estimate.model, estimate.separation
    if cone is None:
        return {}
    return {model.names[j]: cone.sign(model.basis[j]) for j in np.flatnonzero(~cone.estimable(model.basis))}


def _next_step(estimate: Estimate) -> str:
    penalty = estimate.model.applicable_penalty
    return _USE_THE_LIMIT + (f' For finite estimates, fit with penalty="{penalty}".' if penalty else "")


def limit_findings(estimate: Estimate) -> list[Finding]:
    findings = []
    if not estimate.converged:
        findings.append(Finding("not_converged", "The fit did not converge.", "Simplify the model."))
    if constant := estimate.model.describe_constant_outcome():
        evidence = (
            f"The outcome {estimate.model.data.outcome_name!r} {constant}, so the data say nothing of any effect."
        )
        findings.append(Finding("constant_outcome", evidence, "Check its coding, or report the counts alone."))
    elif estimate.cone is not None:
        kind = "completely" if estimate.cone.complete else "quasi-completely"
        findings.append(
            Finding(
                "separation",
                f"The data are {kind} separated: no finite estimate exists for "
                f"{show_some(infinite_parameters(estimate))}.",
                _next_step(estimate),
            )
        )
    elif estimate.separation is not None:
        evidence = f"The data are separated: only the penalty keeps {show_some(infinite_parameters(estimate))} finite."
        next_step = "Their size reflects the penalty, so report profile intervals, and say which penalty was used."
        findings.append(Finding("separation", evidence, next_step))
    if estimate.tau == math.inf:
        evidence = (
            "The estimate of tau is infinite, as when each cluster has only events or none, "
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
