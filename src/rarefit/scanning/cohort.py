"""Everyone in a scan, as seen from a fit to the covariates alone."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.families.binary import Binary
from rarefit._kernels.scan.expansion import Expansion
from rarefit._types import Floats, Indices
from rarefit.models.design import blank_design
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.model import Model
from rarefit.scanning.panels import Table, single_risks, table_of

_MOST_EXPANDED = 150  # Covariates; the expansion keeps their cube.
_CERTAIN = 100.0  # The log odds of an outcome that the covariates predict perfectly.
_INFLUENTIAL = 4.0  # Times the weighted mean of z'z. At most a third of the people count as such.
_SAMPLED, _SAMPLED_PER_COVARIATE = 256, 12  # People; they give a sum of fourth powers to about a fifth.
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fill the unit interval evenly, whatever pattern the people are in.


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """The people by whom an expansion's error is judged.

    Attributes
    ----------
    columns : ndarray
        Padded rows of z, then the risk, its variance w, z'z and the chance of being sampled.
    other_leverage : float
        The largest z'z of anyone else.
    """

    people: Indices
    columns: Floats
    other_leverage: float


@dataclass(frozen=True, eq=False)
class Cohort:
    """What ``_kernels/scan/expansion.pyx`` describes. Without ``moments``, every variant gets the full fit.

    Attributes
    ----------
    leverage_gram, hat_gram : ndarray
        The sums of w z'z zz' and of w^2 z'z zz'.
    origin : ndarray
        The shift that brings every risk nearest to a half.
    extent : ndarray
        Each column's largest size, the variant's last.
    max_leverage : float
        The largest z'z.
    influential : ndarray
        The people with a large z'z, such as those of a centre without cases.
    """

    people: Floats
    leverage_gram: Floats
    hat_gram: Floats
    origin: Floats
    extent: Floats
    max_leverage: float
    sample: Sample
    influential: Indices
    moments: Floats | None = None

    @cached_property
    def table(self) -> Table:
        """Made for the first common variant, and shared by threads."""
        return table_of(self.people, self.leverage_gram)

    @cached_property
    def single_risks(self) -> NDArray[np.float32]:
        """Likewise."""
        return single_risks(self.people)

    def expansion(self) -> Expansion:
        """A kernel with its own room for everyone, which stays untouched until a variant needs it."""
        return Expansion(Binary(blank_design(len(self.people), self.extent)), self)


def cohorts(firth: Model) -> tuple[Cohort, Cohort]:
    """Centred on Firth's fit, and on the maximum-likelihood fit."""
    return _centre(estimate(firth)), _centre(estimate(Model(firth.family)))


def _centre(fit: Estimate) -> Cohort:
    if not fit.converged:
        raise ArithmeticError("The fit to the covariates alone did not converge, so no variant can be tested.")
    design, cone = fit.model.design, fit.cone
    columns = design.columns[:, : design.n_rows]
    eta = design.predictors(fit.theta)
    if cone is not None:  # The limit model: separated people are certain, and say nothing of the rest.
        eta[cone.separated] = np.copysign(_CERTAIN, eta[cone.separated])
        columns = np.linalg.qr(cone.span, mode="complete")[0][:, cone.span.shape[1] :].T @ columns * ~cone.separated
    odds = np.exp(-np.abs(eta))
    variance = odds / (1 + odds) ** 2
    weight = design.trials[: design.n_rows] * variance
    z = np.linalg.inv(np.linalg.cholesky(columns * weight @ columns.T)) @ columns
    leverage = np.einsum("ij,ij->j", z, z)
    people = np.vstack([z, eta, eta, leverage]).T[design.cell_of_row].copy(order="C")
    people[:, -2] = fit.model.data.y
    weighted = z * (weight * leverage)
    extent = np.append(np.abs(z).max(axis=1), 2.0)
    grams, sample = (weighted @ z.T, weighted * variance @ z.T), _sample(people, variance[design.cell_of_row])
    least = max(_INFLUENTIAL * len(z) / weight.sum(), np.sort(people[:, -1])[2 * len(people) // 3])
    influential = np.flatnonzero(people[:, -1] > least)
    cohort = Cohort(people, *grams, -z @ (weight * eta), extent, float(leverage.max()), sample, influential)
    return cohort if len(z) > _MOST_EXPANDED else replace(cohort, moments=cohort.expansion().total_moments())


def _sample(people: Floats, variance: Floats) -> Sample:
    """Half by hat value, which covers every direction, and half by the most that a unit shift can leave out."""
    p, leverage = people.shape[1] - 3, people[:, -1].copy()
    hat = variance * leverage
    omitted = hat * leverage * np.exp(np.minimum(np.sqrt(leverage), _CERTAIN))
    size, chance = _SAMPLED + _SAMPLED_PER_COVARIATE * p, np.zeros(len(people))
    for share in hat, omitted, omitted:  # A few people can hold most of the last, and what they cannot use goes round.
        share = np.where(chance < 1, share, 0)
        chance = np.minimum(chance + share / (share.sum() or 1) * min(size / 2, size - chance.sum()), 1)
    chosen = np.arange(1, len(people) + 1) * _GOLDEN % 1 < chance
    rows = np.flatnonzero(chosen)
    columns = np.zeros((p + 4, len(rows) // 16 * 16 + 24))
    risk = np.exp(-np.logaddexp(0, -people[rows, p]))
    columns[:, : len(rows)] = np.vstack([people[rows, :p].T, risk, variance[rows], leverage[rows], chance[rows]])
    return Sample(rows, columns, float(leverage[~chosen].max(initial=0)))
