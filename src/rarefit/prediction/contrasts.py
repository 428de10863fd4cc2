"""The contrasts that decide each level's probability, at new rows. Arrays end in an axis of rows."""

import numpy as np

from rarefit._types import Floats
from rarefit.models.estimation import Estimate
from rarefit.models.random.base import FAR_CUT


class Contrasts:
    """A family's contrasts at an estimate. Each falls by its entry of ``steps`` per unit of the linear predictor."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, layout = estimate, estimate.model.layout
        self.patterns, self.raises, self.lowers = estimate.model.family.contrasts
        self.steps = self.patterns.sum(axis=1)
        self.n_cuts, self.n_free = self.patterns.shape[1], layout.kept_thresholds.stop
        self.thresholds = estimate.theta[layout.kept_thresholds, None] if self.n_free else np.zeros((1, 1))
        self.slopes = estimate.theta[layout.columns]

    def rows(self, c: int, x: Floats) -> Floats:
        """One contrast at each row of predictors, as a function of the coefficients."""
        rows = np.empty((len(x), self.n_free + x.shape[1]), order="F")
        rows[:, : self.n_free] = self.patterns[c, : self.n_free]
        np.multiply(x, -self.steps[c], out=rows[:, self.n_free :])
        return rows

    def values(self, x: Floats, *, at_theta: bool = False) -> Floats:
        """Without the offset: infinite where they diverge, and NaN where the fit leaves them open.

        With ``at_theta``, those that grow only with the random effects keep their size beside them.
        """
        fit = self.estimate
        if fit.regular or at_theta:
            values = np.asarray(self.patterns.dot(self.thresholds - x @ self.slopes))
            if fit.cone is None:
                return values
            return np.array([fit.cone.limits(self.rows(c, x), each) for c, each in enumerate(values)])
        return np.array([fit.limits(self.rows(c, x)) for c in range(len(self.steps))])

    def scaled(self, x: Floats, *, strict: bool = True) -> Floats:
        """The same in units of infinite random effects. Unless ``strict``, any one maximizer serves."""
        return np.array([self.estimate.scaled(self.rows(c, x), strict) for c in range(len(self.steps))])

    def cuts(self, x: Floats, offset: Floats, *, at_theta: bool = False) -> tuple[Floats, Floats | None]:
        """Finite cuts that give the probabilities; in a limit, also 1 for a sure level and NaN for an open one."""
        cuts = self.thresholds - (x @ self.slopes + offset)
        if self.estimate.regular:
            return cuts, None
        values = self.values(x, at_theta=at_theta)
        up, down = values == np.inf, values == -np.inf
        possible = ~(self.raises @ down | self.lowers @ up)
        forced = np.where(possible & (self.raises | self.lowers) @ np.isnan(values), np.nan, possible.sum(axis=0) == 1)
        # Least squares turns the contrasts' signs into a direction for the cuts that leaves the finite ones alone.
        direction = np.rint(len(possible) * np.linalg.pinv(self.patterns)) @ (1.0 * up - down)
        return cuts + FAR_CUT * direction, forced * possible
