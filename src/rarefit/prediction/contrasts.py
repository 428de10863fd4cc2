"""The contrasts that decide each level's probability, at new rows. Arrays end in an axis of rows."""

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats
from rarefit.models.estimation import Estimate
from rarefit.models.random.base import FAR_CUT

_TOUCHING = 1e-7  # Cuts this close, in either order, differ only by the solver's error.


class Contrasts:
    """A family's contrasts at an estimate. Each falls by its entry of ``steps`` per unit of the linear predictor."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, layout = estimate, estimate.model.layout
        self.patterns, self.raises, self.lowers = estimate.model.family.contrasts
        self.steps = self.patterns.sum(axis=1)
        self.n_cuts, self.n_free = self.patterns.shape[1], layout.kept_thresholds.stop
        self.thresholds = estimate.theta[layout.kept_thresholds, None] if self.n_free else np.zeros((1, 1))
        self.slopes = estimate.theta[layout.columns]
        self.nominal = estimate.theta[layout.nominal].reshape(-1, self.n_cuts)
        self.may_cross = bool(self.nominal.size) and estimate.model.family.closes_gaps

    def rows(self, c: int, x: Floats) -> Floats:
        """One contrast at each row of predictors, as a function of the coefficients."""
        layout, p = self.estimate.model.layout, len(self.slopes)
        rows = np.empty((len(x), layout.coefficients.stop), order="F")
        rows[:, : self.n_free] = self.patterns[c, : self.n_free]
        np.multiply(x[:, :p], -self.steps[c], out=rows[:, layout.columns])
        rows[:, layout.nominal] = np.kron(x[:, p:], -self.patterns[c : c + 1])
        return rows

    def _at_theta(self, x: Floats, offset: Floats | float = 0.0) -> Floats:
        p = len(self.slopes)
        cuts: Floats = self.thresholds - (x[:, :p] @ self.slopes + offset)
        return cuts - self.nominal.T @ x[:, p:].T if self.nominal.size else cuts

    @np.errstate(invalid="ignore")
    def crossed(self, x: Floats) -> NDArray[np.bool_]:
        """The rows at which nominal slopes put cuts out of order, so that the model gives no probabilities."""
        if not (self.may_cross and self.estimate.converged):
            return np.zeros(len(x), bool)
        values = self.values(x, at_theta=True)
        return np.asarray((np.fmax.accumulate(values) - values > _TOUCHING).any(axis=0))

    def ordered(self, cuts: Floats, apart: bool = False) -> Floats:
        """Cuts that touch or cross are made equal or, for derivatives, kept just ``apart``."""
        for k in range(1, len(cuts) if self.may_cross else 0):
            np.copyto(cuts[k], cuts[k - 1] + apart * _TOUCHING, where=cuts[k] < cuts[k - 1] + _TOUCHING)
        return cuts

    def values(self, x: Floats, *, at_theta: bool = False) -> Floats:
        """Without the offset: infinite where they diverge, and NaN where the fit leaves them open.

        With ``at_theta``, those that grow only with the random effects keep their size beside them.
        """
        fit = self.estimate
        if fit.regular or at_theta:
            values = np.asarray(self.patterns.dot(self._at_theta(x)))
            if fit.cone is None:
                return values
            return np.array([fit.cone.limits(self.rows(c, x), each) for c, each in enumerate(values)])
        return np.array([fit.limits(self.rows(c, x)) for c in range(len(self.steps))])

    def scaled(self, x: Floats, *, strict: bool = True) -> Floats:
        """The same in units of infinite random effects. Unless ``strict``, any one maximizer serves."""
        return np.array([self.estimate.scaled(self.rows(c, x), strict) for c in range(len(self.steps))])

    def cuts(self, x: Floats, offset: Floats, *, at_theta: bool = False) -> tuple[Floats, Floats | None]:
        """Finite cuts that give the probabilities; in a limit, also 1 for a sure level and NaN for an open one."""
        cuts = self._at_theta(x, offset)
        if self.estimate.regular:
            return self.ordered(cuts), None
        values = self.values(x, at_theta=at_theta)
        up, down = values == np.inf, values == -np.inf
        possible = ~(self.raises @ down | self.lowers @ up)
        forced = np.where(possible & (self.raises | self.lowers) @ np.isnan(values), np.nan, possible.sum(axis=0) == 1)
        # Least squares turns the contrasts' signs into a direction for the cuts that leaves the finite ones alone.
        direction = np.rint(len(possible) * np.linalg.pinv(self.patterns)) @ (1.0 * up - down)
        if self.may_cross:  # An open cut must not push a known one.
            direction[np.isnan(values)] = -1
        return self.ordered(cuts + FAR_CUT * direction), forced * possible
