"""Relative odds: what a model predicts when it has conditioned its intercepts away."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np

from rarefit._types import Floats, frozen
from rarefit.models.estimation import Estimate
from rarefit.prediction.bounds import margins, profile_limits
from rarefit.prediction.results import Prediction
from rarefit.prediction.rows import Covariates

NO_RISKS = (
    "A conditional fit has no probabilities, since conditioning on the sets' totals removes their intercepts. "
    "predict() gives .relative_odds. If outcomes were not sampled by design, fit (1 | set) for risks."
)
_BASELINE = "Each is the odds of a row over those of a row in the same set with every predictor and any offset at 0."


@dataclass(frozen=True, eq=False, repr=False)
class RelativeOdds(Prediction):
    """Each row's ``relative_odds``, against a row of its set with every predictor at 0, and their confidence limits.

    ``numpy.asarray`` gives the relative odds. ``log_relative_odds`` stay finite where those leave a float's range.

    Attributes
    ----------
    title, confidence_level

    Notes
    -----
    New rows need no set. Limits are Wald's on the log scale, or profile limits under separation. To choose the
    baseline, centre a measurement; to compare any two rows, use `Fit.contrast`.
    """

    _column: ClassVar[str] = "relative_odds"

    log_relative_odds: Floats

    @property
    def relative_odds(self) -> Floats:
        """0 or infinite where separation forces that, and NaN where it leaves them open."""
        return self._values

    @property
    def probability(self) -> NoReturn:
        """An error: there is none."""
        raise AttributeError(NO_RISKS)

    def _notes(self) -> list[str]:
        lost = np.isfinite(self.log_relative_odds) & ((self._values == 0) | np.isinf(self._values))
        beyond = "Some are finite, but beyond a float's range: centre the predictors, or use .log_relative_odds."
        return [_BASELINE, *[beyond] * bool(lost.any()), *super()._notes()]


def relative_odds(
    estimate: Estimate, rows: Floats, offset: Floats, confidence_level: float, index: Any, covariates: Covariates
) -> RelativeOdds:
    of = estimate.model.family.mention_event(" of")
    logs = frozen(estimate.limits(rows) + offset)
    limits = partial(_limits, estimate, rows, offset, confidence_level)
    return RelativeOdds(
        f"Predicted relative odds{of}", frozen(_exp(logs)), confidence_level, limits, index, covariates, of, logs
    )


def _limits(estimate: Estimate, rows: Floats, offset: Floats, confidence_level: float) -> Floats:
    """Wald's where they exist, and otherwise the profile's."""
    limits = estimate.limits(rows) + np.outer([-1, 1], margins(estimate.covariance, rows.T, confidence_level))
    if estimate.converged and (lost := ~np.isfinite(limits[0])).any():
        limits[:, lost] = profile_limits(estimate, rows[lost], confidence_level)
    return _exp(limits + offset)[:, None]


@np.errstate(over="ignore", under="ignore")
def _exp(logs: Floats) -> Floats:
    return np.exp(logs)
