"""Simulated numbers as text, with only the digits that their simulation error supports."""

import math
from collections.abc import Sequence

from rarefit.common.chi_square import format_pvalue
from rarefit.common.report import number, ratio
from rarefit.inference.calibrated.method import Test
from rarefit.inference.calibrated.testing import CalibratedTest
from rarefit.inference.resampling.bootstrap import BootstrapTest

_NOISY = 3  # A digit is left out once the error is this many of its units.
_LIMIT_ERROR = 0.05  # Roughly that of a calibrated limit, as a share of its distance from the estimate.
_LOG_TINY = -700  # Near where a float ends.


def _supported(value: float, error: float, threshold: float, least: int = 1) -> str:
    """But with enough digits to show on which side of ``threshold`` it lies."""
    if not (value and math.isfinite(value) and error > 0):
        return number(value)
    digits = min(max(math.floor(math.log10(abs(value))) - math.floor(math.log10(_NOISY * error)) + 1, least), 4)
    while digits < 6 and (float(f"{value:.{digits}g}") - threshold) * (value - threshold) <= 0:
        digits += 1
    rounded = float(f"{value:.{digits}g}")
    places = digits - 1 - math.floor(math.log10(abs(rounded)))
    return f"{rounded:.{max(places, 0)}f}" if 1e-4 <= abs(rounded) < 1e6 else f"{rounded:.{digits - 1}e}"


def pvalue_text(test: Test, alpha: float = 0.05) -> str:
    """Where a bound on the work stopped the simulation short, the error is shown too."""
    if not (isinstance(test, CalibratedTest) and test.n_resamples) or math.isnan(test.logpvalue):
        return format_pvalue(test.logpvalue)
    if test.at_floor:
        unit = 10 ** math.floor(math.log10(test.pvalue))
        return f"<{math.ceil(test.pvalue / unit) * unit:.1g}"
    if test.logpvalue < _LOG_TINY:
        return "<1e-300"
    text = _supported(test.pvalue, max(test.mc_error, test.pvalue / 300), round(alpha, 12))
    return f"{text} +/- {test.mc_error:.1g}" if test.stopped_short else text


def limits_text(
    estimate: float, low: float, high: float, test: Test | BootstrapTest, as_ratio: bool, null: float = 0.0
) -> str:
    """Such as "0.95 to 12". A limit counts as simulated if its test was."""

    def text(limit: float) -> str:
        if not getattr(test, "n_resamples", 0) or not abs(limit) < -_LOG_TINY or (as_ratio and abs(null) > -_LOG_TINY):
            return ratio(limit) if as_ratio else number(limit)
        error = _LIMIT_ERROR * abs(limit - estimate if math.isfinite(estimate) else max(abs(limit), 1))
        if as_ratio:
            return _supported(math.exp(limit), error * math.exp(limit), math.exp(null), 2)
        return _supported(limit, error, null)

    return f"{text(low)} to {text(high)}"


def describe_calibration(tests: Sequence[Test]) -> list[tuple[str, str]]:
    """A report's line on what was simulated; none if calibration was not asked for."""
    calibrated = [test for test in tests if isinstance(test, CalibratedTest) and not math.isnan(test.statistic)]
    if not (run := [test for test in calibrated if test.n_resamples]):
        return [("Calibration", "none is needed; chi-square is accurate for these data")] * bool(calibrated)
    text = f"{sum(test.n_resamples for test in run):,} replicates (seed {run[0].seed})"
    if failed := sum(test.n_failed for test in run):
        text += f", of which {failed:,} failed and count against the effect"
    nearest = min(run, key=lambda test: abs(test.logpvalue - math.log(0.05)))
    where = f" for {nearest.hypothesis}" if len(run) > 1 else ""
    text += f"; the p-value's simulation error is {nearest.mc_error:.1g}{where}"
    if any(test.stopped_short for test in run):
        text += "; +/- marks a run that reached its bound, which n_resamples= can raise"
    return [("Calibration", text)]
