"""How far a fit's numbers can be trusted: its maximum, its curvature and its integrals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rarefit._kernels.core.likelihood import Likelihood
from rarefit._messages import show_some
from rarefit._types import Floats
from rarefit.common.chi_square import critical_value
from rarefit.common.findings import Finding
from rarefit.models.estimation import Estimate
from rarefit.models.parameters import Restriction

_DROP = critical_value(0.95) / 2
_Z = math.sqrt(2 * _DROP)
_MAX_PROFILES = 20  # Each can cost two fits; those likeliest to bend are chosen.
_FAR_FROM_PARABOLA = 0.2  # About what a log rate shows with three events.
_ILL_CONDITIONED = 1e8  # Half of a float's digits.
_LOOSE_STEP = 0.01  # In standard errors: enough to show in the printed digits.
_NEAR_PROFILE = 0.05  # Below this Newton decrement, its own error is small beside _FAR_FROM_PARABOLA.
_NEGLIGIBLE = 1e-4  # In the log-likelihood.
_FINE = 1e-12  # A thousandth of the error that a fit allows in each integral.


@dataclass(frozen=True, slots=True, eq=False)
class Numerics:
    """A measure that does not exist for this fit is NaN.

    Attributes
    ----------
    newton_step : float
        The length of one more Newton step, in standard errors.
    condition_number : float
        Of the estimable coefficients' covariance once the design is orthonormal, so free of units and collinearity.
    quadrature_error : float
        The change in the log-likelihood under a far finer rule; 0 without integrals.
    restart_gain : float
        The most that searches from other starts add to the log-likelihood.
    other_maxima : tuple of float
        How far below the maximum each other local one lies, for those in the 95% confidence region.
    parabola_gap : mapping
        For each slope checked, the larger relative difference between 1.96 and the root of the likelihood-ratio
        statistic at its two 95% Wald limits. It is 0 where the profile is the Wald parabola.
    converged, findings

    Notes
    -----
    The other starts are no effects with each sd at 3, and doubled effects with each at 0.1. Of more than 20 slopes,
    ``parabola_gap`` checks the 20 whose limits move a linear predictor furthest.
    """

    converged: bool
    newton_step: float
    condition_number: float
    quadrature_error: float
    restart_gain: float
    other_maxima: tuple[float, ...]
    parabola_gap: Mapping[str, float]
    findings: tuple[Finding, ...]


def check_numerics(estimate: Estimate) -> Numerics:
    model = estimate.model
    if not estimate.converged or estimate.certain:
        return Numerics(estimate.converged, math.nan, math.nan, math.nan, math.nan, (), {}, ())
    likelihood = model.kernels().objective
    value, gradient, _ = likelihood.derivatives(estimate.theta, _FINE)
    step = math.sqrt(abs(gradient @ estimate.covariance @ gradient))
    error = 0.0 if model.random.vanishes(estimate.theta) else abs(value - estimate.value)
    error = math.nan if estimate.diverged else error
    gain, rivals = _restart(estimate)
    condition, weakest = _conditioning(estimate)
    roots = _roots_at_wald_limits(estimate, likelihood)
    gaps = {name: float(np.abs(pair / _Z - 1).max()) for name, pair in roots.items()}

    findings = []
    if step > _LOOSE_STEP:
        evidence = f"The fit stopped {step:.2g} standard errors short of its maximum."
        findings.append(Finding("loose_maximum", evidence, "Do not rely on its last digits; simplify the model."))
    if condition > _ILL_CONDITIONED:
        evidence = (
            f"The information is nearly singular (condition number {condition:.2g}, beyond any collinearity): the "
            f"outcomes say almost nothing of {show_some(weakest)}, as when they are nearly separated."
        )
        findings.append(Finding("ill_conditioned", evidence, "Report intervals, not standard errors."))
    if error > max(_NEGLIGIBLE, 1e-12 * abs(value)):
        evidence = f"A finer quadrature changes the log-likelihood by {error:.2g}."
        findings.append(Finding("quadrature_error", evidence, "Treat smaller differences in log-likelihood as ties."))
    if gain > max(_NEGLIGIBLE, 1e-12 * abs(value)):
        evidence = f"A search from another start reached a log-likelihood higher by {gain:.3g}."
        findings.append(Finding("start_sensitive", evidence, "This is not the maximum; simplify the model."))
    if len(rivals):
        evidence = (
            f"The {model.penalty.adjective}likelihood has another maximum only "
            f"{estimate.value - rivals[0, -1]:.3g} lower, with {_difference(estimate, rivals[0, :-1])}."
        )
        next_step = "The highest is reported; other software may stop at either. Profile intervals cover both."
        findings.append(Finding("several_maxima", evidence, next_step))
    if far := sorted((name for name in gaps if gaps[name] > _FAR_FROM_PARABOLA), key=gaps.__getitem__, reverse=True):
        low, high = roots[far[0]]
        evidence = (
            f"The profile is far from its Wald parabola for {show_some(far)}: at the 95% Wald limits of {far[0]!r} "
            f"the likelihood-ratio z is {low:.2f} and {high:.2f}, not 1.96."
        )
        next_step = f"Use summary()'s intervals and tests, not Wald's; fit.profile({far[0]!r}) shows the shape."
        findings.append(Finding("not_quadratic", evidence, next_step))
    others = tuple((estimate.value - rivals[:, -1]).tolist())
    return Numerics(True, step, condition, error, gain, others, gaps, tuple(findings))


def _restart(estimate: Estimate) -> tuple[float, Floats]:
    """Search from no effects and large sds, and from doubled effects and small ones. Rivals come highest first."""
    model, modes = estimate.model, [estimate.modes]
    for start, sd in (model.start(), 3.0), (2 * estimate.restart(), 0.1):
        start[model.layout.coefficients.stop :] = model.random.of_size(sd)
        search = model.search()
        search.margin = _DROP
        search.run(start)
        modes.append(search.local_maxima())
    found = np.concatenate(modes)
    # Along a separation or at infinite tau, points far apart are one maximum, so only values can tell maxima apart.
    distinct = [np.append(estimate.theta, estimate.value)]
    for mode in found[np.argsort(-found[:, -1])]:
        if -_NEGLIGIBLE < estimate.value - mode[-1] < _DROP and all(
            abs(mode[-1] - other[-1]) > _NEGLIGIBLE or (model.penalty and np.abs(mode - other).max() > 0.1)
            for other in distinct
        ):
            distinct.append(mode)
    return max(float(found[:, -1].max()) - estimate.value, 0.0), np.array(distinct)[1:]


def _difference(estimate: Estimate, theta: Floats) -> str:
    """The parameter that most sets another maximum apart."""
    layout, own = estimate.model.layout, estimate.theta
    for each in layout.random:
        there, here = each.at(theta), each.at(own)
        if abs(there - here) > 0 and not math.isclose(each.row @ theta, each.row @ own, rel_tol=0.1):
            return f"{each.name} {there:.3g} in place of {here:.3g}"
    moved = layout.fixed[np.abs(estimate.model.unit_rows @ (theta - own)).argmax()]
    return f"{moved.name!r} at {moved.at(theta):.3g} in place of {moved.at(own):.3g}"


def _conditioning(estimate: Estimate) -> tuple[float, list[str]]:
    """The condition number, and the parameters whose variance comes mostly from the weakest direction."""
    layout = estimate.model.layout
    covariance = estimate.covariance[layout.coefficients, layout.coefficients]
    lost = 0 if estimate.cone is None else estimate.cone.span.shape[1]
    if np.isnan(covariance).any() or lost == len(covariance):
        return math.nan, []
    variances, directions = (part[..., lost:] for part in np.linalg.eigh(covariance))
    rows = estimate.model.unit_rows[:, layout.coefficients]
    shares = np.square(rows @ directions) * variances
    weakest = np.flatnonzero((shares[:, -1] > shares.sum(axis=1) / 2) & estimate.estimable(rows))
    condition = float(variances[-1] / variances[0]) if variances[0] > 0 else math.inf
    return condition, [layout.names[j] for j in weakest]


def _roots_at_wald_limits(estimate: Estimate, likelihood: Likelihood) -> dict[str, Floats]:
    """The root of the likelihood-ratio statistic at each slope's two Wald limits; without slopes, the intercept's."""
    model, covariance = estimate.model, estimate.covariance
    if np.isnan(covariance).any():
        return {}
    rows = model.unit_rows
    chosen = model.effects[estimate.estimable(rows[model.effects])]
    paths = rows[chosen] @ covariance
    paths /= np.sqrt(np.vecdot(paths, rows[chosen]))[:, None]  # Each moves its parameter by one standard error.
    kept = np.sort(np.argsort(-_reach(estimate, paths))[:_MAX_PROFILES]) if len(chosen) > _MAX_PROFILES else slice(None)
    roots = {}
    for j, path in zip(chosen[kept], paths[kept], strict=True):
        values = np.array([_profile_at(estimate, likelihood, rows[j], path, z) for z in (-_Z, _Z)])
        roots[model.layout.names[j]] = np.sqrt(2 * np.maximum(estimate.value - values, 0))
    return roots


def _reach(estimate: Estimate, paths: Floats) -> Floats:
    """The most that each path moves a row's linear predictor, which is what bends a profile."""
    design, layout = estimate.model.design, estimate.model.layout
    columns, slopes = design.columns, paths[:, layout.columns]
    blocks = (np.abs(slopes @ columns[:, i : i + 4096]).max(axis=1) for i in range(0, columns.shape[1], 4096))
    return np.asarray(np.max(list(blocks), axis=0) + np.abs(paths[:, layout.nominal]) @ design.extent[len(columns) :])


def _profile_at(estimate: Estimate, likelihood: Likelihood, row: Floats, path: Floats, z: float) -> float:
    """Where the parabola's own path is nearly the profile's, one evaluation and its Newton correction suffice."""
    model, point = estimate.model, estimate.theta + z * path
    if model.random.admits(point):
        value, gradient, _ = likelihood.derivatives(point, 1e-7)
        leaves_boundary = any(each.at(estimate.theta) == 0 < each.row @ gradient for each in model.layout.random)
        if math.isfinite(value) and not leaves_boundary:
            decrement = gradient @ estimate.covariance @ gradient - (gradient @ path) ** 2
            if decrement < _NEAR_PROFILE:
                return float(value + decrement / 2)
    restriction = Restriction(row[None].copy(), np.array([row @ point]))
    return model.search(restriction, thorough=False).run(estimate.restart())[1]
