"""The default interval: profile limits, at cutoffs that are calibrated as far as these data need."""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

from rarefit.common.chi_square import SIDES, critical_value
from rarefit.inference.calibrated.sparsity import Sparsity, assess
from rarefit.inference.calibrated.testing import CalibratedTest, Calibrator
from rarefit.inference.profiles import Profiles
from rarefit.inference.resampling.bootstrap import check_resolution
from rarefit.inference.resampling.inversion import LARGEST_ROOT, edge_of_data, only_penalty_bounds
from rarefit.models.parameters import Curved, Parameter

_TAIL_COUNT = 30  # Replicates expected beyond the cutoff at a trial limit, which then errs by 4 to 8% of its reach.
_ONE_SIDED_EFFORT = 12  # Such a limit is asked for alone, to set beside a margin, and has half the tail.
# These are on the scale of the root of the statistic.
_CLEARANCE = 1e-5  # Keeps a limit on its side of 0, despite the error of the profile.
_LEAST_STEP, _BRACKET = 0.1, 0.35  # One and two or three simulation errors.
_GROWTH = 1.4  # Takes the limit of a zero count from chi-square's to just past the exact one.


class Limits(NamedTuple):
    """``has_gap`` says that the null value lies between them, but in a gap of the profile where it is rejected."""

    low: float
    high: float
    has_gap: bool = False


class _Trial(NamedTuple):
    """The root of the statistic at some value, and the normal deviate of its two-sided calibrated p-value."""

    root: float
    deviate: float


def _trial(test: CalibratedTest) -> _Trial:
    root = math.sqrt(test.statistic)
    return _Trial(
        root, -NormalDist().inv_cdf(test.pvalue / 2) if test.reference == "bootstrap" else root / test.scale**0.5
    )


def _is_steady(sparsity: Sparsity) -> bool:
    return not (sparsity.lumpy or sparsity.needs_double)


def _folded(test: CalibratedTest) -> CalibratedTest:
    """A one-sided test as the half of a two-sided one. Its tails differ, so no one cutoff serves its limits."""
    if test.alternative == "two-sided":
        return test
    sparsity = test.sparsity._replace(lumpy=not test.sparsity.negligible)
    logpvalue = min(test.logpvalue + math.log(2), 0)
    return replace(test, statistic=test.statistic**2, logpvalue=logpvalue, sparsity=sparsity)


def interval_around(
    calibrator: Calibrator, parameter: Parameter, confidence_level: float, test: CalibratedTest
) -> Limits:
    """``test`` is that of the parameter at 0, and decides whether 0 is inside. If it is one-sided, so is this."""
    open_side = SIDES[test.alternative]
    level = 2 * confidence_level - 1 if open_side else confidence_level
    low, high = (
        side * math.inf if side == open_side else calibrated_limit(calibrator, parameter, level, _folded(test), side)
        for side in (-1, 1)
    )
    if test.pvalue > 1 - confidence_level:
        return Limits(min(low, 0.0), max(high, 0.0), False)
    return Limits(low, high, low <= 0 <= high)


def calibrated_limit(
    calibrator: Calibrator, parameter: Parameter, confidence_level: float, test: CalibratedTest, side: int
) -> float:
    estimate, target, alpha = calibrator.estimate, math.sqrt(critical_value(confidence_level)), 1 - confidence_level
    if math.isnan(test.statistic):
        return math.nan
    profiles, zero = Profiles(estimate), _trial(test)
    least, most = 0.0, math.inf
    if side * parameter.at(estimate.theta) < 0:
        least, most = (zero.root + _CLEARANCE, most) if test.pvalue > alpha else (least, zero.root - _CLEARANCE)

    def limit_at(root: float) -> float:
        return profiles.limits(parameter, min(max(root, least), most) ** 2 / 2, (side,))[0]

    if _is_steady(test.sparsity) and _is_steady(assess(estimate.model, parameter.row[None], estimate.theta)):
        return limit_at(target * math.sqrt(max(test.scale, 1) if target < most else test.scale))

    if most == math.inf and only_penalty_bounds(estimate, parameter, side):
        # No test rejects anything along a separation. Only the penalty gives a limit, which is measured from 0 if
        # that is on the way, and lies at least where simulated data stop changing.
        limit, edge = limit_at(math.hypot(target, least)), edge_of_data(estimate, parameter, side)
        return side * max(side * edge, side * limit) if math.isfinite(edge) else limit

    wanted = _TAIL_COUNT / min(alpha, 0.05) * (_ONE_SIDED_EFFORT if SIDES[test.alternative] else 1)
    rough = calibrator.n_resamples or min(2 * round(wanted / 2), calibrator.most_resamples)

    def test_at(root: float) -> CalibratedTest | None:
        if not math.isfinite(value := limit_at(root)) or (isinstance(parameter, Curved) and value in parameter.ends):
            return None
        result = _folded(calibrator.test_value(parameter, value, test.alternative, rough))
        if result.reference == "bootstrap":
            check_resolution(rough, alpha)
        return None if math.isnan(result.statistic) else result

    inside = zero if least else _Trial(0.0, 0.0)
    # Sparse p-values rise and fall along the profile, so none is trusted to make an interval narrower than
    # chi-square's, unless that is needed to leave out 0.
    start = max(target * math.sqrt(max(test.scale, 1)), least + _LEAST_STEP)
    if start >= most:
        start = most * target / zero.deviate
    root = _find_root(test_at, start, inside, zero if most < math.inf else None, target)
    return limit_at(max(root, target) if target < most else root)


def _find_root(
    test_at: Callable[[float], CalibratedTest | None],
    root: float,
    inside: _Trial,
    outside: _Trial | None,
    target: float,
) -> float:
    """Where the calibrated deviate reaches the target, by false position. There is no test past the last limit."""
    while root < LARGEST_ROOT and (test := test_at(root)) is not None:
        trial = _trial(test)._replace(root=root)
        if test.reference != "bootstrap" and inside.root <= target * math.sqrt(test.scale):
            return target * math.sqrt(test.scale)  # A scale changes slowly along the profile.
        inside, outside = (trial, outside) if trial.deviate < target else (inside, trial)
        if outside is None:
            root = max(root * target / max(trial.deviate, target / _GROWTH), root + _LEAST_STEP)
            if root - inside.root < _BRACKET / 2:
                return root
            continue
        width = outside.root - inside.root
        share = (target - inside.deviate) / (outside.deviate - inside.deviate)
        if width <= _BRACKET or (1 - share) * width <= _BRACKET / 2 or outside.root <= target + _LEAST_STEP:
            return inside.root + share * width
        root = inside.root + min(max(share, 1 / 3), 2 / 3) * width  # A p-value that falls in steps can stall it.
        root = max(root, target) if inside.root < target else root
    return min(root, LARGEST_ROOT)
