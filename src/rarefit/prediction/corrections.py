"""Corrections to the level of predicted probabilities: FLIC, FLAC and a known prevalence."""

import math
from dataclasses import replace

import numpy as np

from rarefit._messages import show
from rarefit._types import Floats
from rarefit.common.chi_square import read_fraction
from rarefit.data.observations import Observations
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.families.binomial import Binomial
from rarefit.models.model import Model
from rarefit.prediction.rows import internal_predictors


def _event_rate(model: Model, option: str) -> float:
    rate = float(model.family.outcome.sum() / model.family.row_sizes.sum())
    if not model.data.intercept:
        raise ValueError(f"{option} corrects the intercept, but the model has none. Fit it with one.")
    if not 0 < rate < 1:
        raise ValueError(f"{option} needs both events and non-events, but the data have one kind. Leave it out.")
    return rate


def prevalence_shift(model: Model, prevalence: object) -> float:
    """What turns the log odds in a case-control sample into those in its population."""
    target = read_fraction(prevalence, "prevalence", 0.01)
    rate = _event_rate(model, "prevalence")
    return math.log(target / (1 - target)) - math.log(rate / (1 - rate))


def corrected(firth: Estimate, correction: object) -> Estimate:
    """The estimate with FLIC's or FLAC's parameters and their information, to predict from."""
    model = firth.model
    if not (isinstance(correction, str) and correction in ("flic", "flac")):
        raise ValueError(f"correction must be None, 'flic' or 'flac', not {show(correction)}.")
    if model.penalty.name != "firth":
        advice = "A model with groups has none, so leave it out." if model.random else "Refit, or leave it out."
        raise ValueError(f'correction={correction!r} needs a fit with penalty="firth". {advice}')
    _event_rate(model, f"correction={correction!r}")
    if not firth.converged:
        return firth
    x, data = internal_predictors(model, model.data.X), model.data
    offset = np.zeros(len(x)) if data.offset is None else data.offset
    events = data.y if data.weights is None else data.y * data.weights
    refit, theta, covariance = (_flic if correction == "flic" else _flac)(firth, x, offset, events)
    if not refit.regular:
        raise ArithmeticError(f"The fit for correction={correction!r} has no finite maximum.")
    return replace(firth, theta=theta, information=np.asarray(np.linalg.inv(covariance), np.float64))


def _maximum_likelihood(events: Floats, trials: Floats, X: Floats, offset: Floats) -> Estimate:
    names = tuple(map(str, range(X.shape[1])))
    data = Observations(y=events, X=X, names=names, terms={}, trials=trials, offset=offset)
    return estimate(Model(Binomial(data)))


def _flic(firth: Estimate, x: Floats, offset: Floats, events: Floats) -> tuple[Estimate, Floats, Floats]:
    sizes, eta = firth.model.family.row_sizes, x @ firth.theta + offset
    refit = _maximum_likelihood(events, sizes, np.empty((len(x), 0)), eta)
    shift = float(refit.model.layout.basis[0] @ refit.theta)
    variance = sizes * firth.model.family.probabilities(eta[None] + shift).prod(axis=0)
    identity = np.eye(x.shape[1])
    intercept = identity[0] / x[0, 0]
    # The refit fixes the log odds at the weighted mean row, which is uncorrelated with the slopes.
    centring = identity - np.outer(intercept, variance @ x / variance.sum())
    covariance = centring @ firth.covariance @ centring.T + np.outer(intercept, intercept) / variance.sum()
    return refit, firth.theta + shift * intercept, covariance


def _flac(firth: Estimate, x: Floats, offset: Floats, events: Floats) -> tuple[Estimate, Floats, Floats]:
    sizes, eta = firth.model.family.row_sizes, x @ firth.theta + offset
    root = np.sqrt(sizes * firth.model.family.probabilities(eta[None]).prod(axis=0))
    hat = np.square(np.linalg.qr(x * root[:, None])[0]).sum(axis=1)
    X = np.column_stack([np.tile(x[:, 1:], (2, 1)), np.repeat([0.0, 1.0], len(x))])
    refit = _maximum_likelihood(np.r_[events, hat / 2], np.r_[sizes, hat], X, np.tile(offset, 2))
    rows = refit.model.layout.basis[:-1].copy()
    rows[0] /= x[0, 0]
    return refit, rows @ refit.theta, refit.covariance_of(rows)
