"""The contrasts that decide each level's probability, at new rows. Arrays end in an axis of rows."""

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats
from rarefit.models.estimation import Estimate
from rarefit.models.random.base import FAR_CUT
from rarefit.models.separation import Cone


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

    def values(self, x: Floats, *, scaled: bool = False, strict: bool = True) -> Floats:
        """Without the offset: infinite where they diverge, and NaN where the fit leaves them open.

        ``scaled`` is in units of infinite random effects; unless ``strict``, any one maximizer then serves.
        """
        fit, found = self.estimate, np.empty((len(self.steps), len(x)))
        if fit.regular:
            return np.asarray(self.patterns.dot(self.thresholds - x @ self.slopes))
        theta = fit.model.random.direction(fit.theta) if scaled else fit.theta
        for c, values in enumerate(found):
            rows = self.rows(c, x)
            if fit.diverged and strict:
                values[:] = fit.scaled(rows) if scaled else fit.divergence(rows, theta)
            else:
                values[:] = rows @ theta[: rows.shape[1]]
            if fit.cone is not None and (lost := ~fit.cone.estimable(rows)).any():
                values[lost] = np.array([-np.inf, np.nan, np.inf])[_signs(fit.cone, rows[lost]) + 1]
        return found

    def cuts(self, x: Floats, offset: Floats) -> tuple[Floats, Floats | None]:
        """Finite cuts that give the probabilities; in a limit, also 1 for a sure level and NaN for an open one."""
        cuts = self.thresholds - (x @ self.slopes + offset)
        if self.estimate.regular:
            return cuts, None
        values = self.values(x)
        up, down = values == np.inf, values == -np.inf
        possible = ~(self.raises @ down | self.lowers @ up)
        forced = np.where(possible & (self.raises | self.lowers) @ np.isnan(values), np.nan, possible.sum(axis=0) == 1)
        # Least squares turns the contrasts' signs into a direction for the cuts that leaves the finite ones alone.
        direction = np.rint(len(possible) * np.linalg.pinv(self.patterns)) @ (1.0 * up - down)
        return cuts + FAR_CUT * direction, forced * possible


def _signs(cone: Cone, x: Floats) -> NDArray[np.int64]:
    """Rows share a sign if they share a direction in the cone's span, and a fitted row's is that of a face."""
    directions = x @ cone.span
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    keys = np.concatenate([cone.faces, -cone.faces, directions]).round(10) + 0.0
    _, first, inverse = np.unique(keys.view(f"V{keys[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    m = len(cone.faces)
    signs = np.where(first < m, 1, -1)
    signs[first >= 2 * m] = [cone.sign(x[j - 2 * m]) for j in first[first >= 2 * m]]
    return signs[inverse[2 * m :]]
