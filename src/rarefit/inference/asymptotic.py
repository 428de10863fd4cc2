"""Wald, likelihood-ratio and score tests of a fitted model."""

import math
from collections.abc import Sequence

import numpy as np

from rarefit._kernels.solve.search import Search
from rarefit._messages import warn
from rarefit._types import Floats
from rarefit.common.chi_square import ChiSquareTest
from rarefit.exceptions import UndefinedTestWarning
from rarefit.inference.hypothesis import Hypothesis, all_zero, parse_hypothesis
from rarefit.inference.interactions import place_of_test
from rarefit.inference.published import wald_statistic
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model, new_solver
from rarefit.models.parameters import Parameter

_NO_GAIN = 1e-9  # Within the error of two fits. Calling it 0 matters for the point mass on a boundary.


def hypothesis_of(model: Model, h: object) -> Hypothesis:
    found = parse_hypothesis(h, model.layout)
    return found if found.random or not model.data.formula else placed(model, found.R, found.r, found.label)


def placed(model: Model, R: Floats, r: Floats, label: str) -> Hypothesis:
    """A hypothesis whose label says at which levels of any interaction it tests."""
    by_column = np.abs(R[:, model.layout.slopes]) @ np.eye(len(model.data.names))[model.family.slope_places[0]]
    return Hypothesis(R, r, label + place_of_test(model.data, by_column))


def _result(
    method: str, estimate: Estimate, hypothesis: Hypothesis, statistic: float, theta: Floats | None = None
) -> ChiSquareTest:
    """The sign is that of ``theta``, by default the estimate."""
    sign = 1.0 if hypothesis.boundary else math.nan
    if len(hypothesis.random) == 1 and not hypothesis.boundary:
        sign = float(np.sign(hypothesis.tested(estimate.model)[0].row @ estimate.theta))
    elif len(hypothesis.random) > 1 and hypothesis.boundary and method != "Wald":
        method = f"Conservative {method.lower()}"  # The mixture's true weights are unknown, and these bound them.
    elif len(hypothesis.R) == 1:
        row = estimate.model.layout.rows(hypothesis.R)[0]
        sign = float(np.sign(row @ (estimate.theta if theta is None else theta) - hypothesis.r[0]))
    tied = estimate.model.layout.has_ties and len(hypothesis.R) > 1
    df = len(hypothesis.restriction(estimate.model).rows) if tied else hypothesis.df
    return ChiSquareTest(method, hypothesis.label, statistic, df, sign, hypothesis.boundary, _null=hypothesis)


def wald_obstacle(estimate: Estimate, hypothesis: Hypothesis) -> str | None:
    """Why the Wald test does not exist, if it does not."""
    if hypothesis.boundary:
        return f"{hypothesis.label} is on the boundary of the parameter space"
    if not estimate.converged:
        return "the fit did not converge"
    if estimate.diverged:
        return f"{estimate.model.layout.any_sd} is infinite, so the coefficients have no finite estimate"
    if hypothesis.random and not all(abs(estimate.value_of(each)) < 1 for each in hypothesis.tested(estimate.model)):
        return "the estimated correlation is -1, 1 or undefined"
    if not estimate.estimable(estimate.model.layout.rows(hypothesis.R)).all():
        return "the data are separated, so what is tested has no finite estimate"
    if np.isnan(estimate.covariance).any():
        return "the information matrix is singular"
    return None


def wald_test(estimate: Estimate, hypothesis: Hypothesis, *, quiet: bool = False) -> ChiSquareTest:
    obstacle = wald_obstacle(estimate, hypothesis)
    if obstacle is None:
        rows, values = hypothesis.restriction(estimate.model)
        statistic = wald_statistic(rows @ estimate.theta - values, rows @ estimate.covariance @ rows.T)
        return _result("Wald", estimate, hypothesis, statistic)
    if not quiet:
        advice = " Use lr_test or bootstrap_test." * estimate.converged
        warn(f"The Wald test of {hypothesis.label} is undefined: {obstacle}.{advice}", UndefinedTestWarning)
    return _result("Wald", estimate, hypothesis, math.nan)


def lr_statistic(estimate: Estimate, null_value: float) -> float:
    gain = estimate.value - null_value
    return 0.0 if gain < _NO_GAIN else 2 * gain


def _lr_name(model: Model) -> str:
    return f"{model.penalty.adjective}likelihood-ratio".capitalize()


def lr_test(estimate: Estimate, hypothesis: Hypothesis, statistic: float | None = None) -> ChiSquareTest:
    if statistic is None:
        statistic = lr_statistic(estimate, estimate.refit(hypothesis.restriction(estimate.model))[1])
    return _result(_lr_name(estimate.model), estimate, hypothesis, statistic)


def every_slope(model: Model) -> Hypothesis:
    n = len(model.layout.names)
    return all_zero("every slope", range(n)[model.layout.slopes], n)


def coefficient_tests(estimate: Estimate, parameters: Sequence[Parameter]) -> list[ChiSquareTest]:
    """The likelihood-ratio test of each coefficient against 0."""
    name, tests = _lr_name(estimate.model), []
    for each in parameters:
        statistic = lr_statistic(estimate, estimate.refit(each.held_at(0))[1])
        tests.append(ChiSquareTest(name, f"{each.name} = 0", statistic, 1, float(np.sign(each.at(estimate.theta)))))
    return tests


def score_test(estimate: Estimate, hypothesis: Hypothesis) -> ChiSquareTest:
    """Rao's test on the unpenalized likelihood, which needs only the null fit."""
    model = estimate.model
    if model.random:
        raise ValueError("Score tests are for models without groups. Use lr_test or bootstrap_test.")
    family = model.kernels().family
    theta, value = Search(new_solver(family, hypothesis.restriction(model))).run(model.family.start())
    _, score, information = family.derivatives(theta)
    # A null fit that is separated has neither score nor information along the separation.
    sizes, directions = np.linalg.eigh(information)
    informative = sizes > 1e-13 * max(sizes[-1], 1)
    step = directions[:, informative] @ (score @ directions[:, informative] / sizes[informative])
    return _result("Score", estimate, hypothesis, math.nan if math.isnan(value) else float(score @ step), theta + step)
