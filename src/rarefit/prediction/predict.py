"""Predicted probabilities of each kind, with their intervals."""

from functools import partial
from typing import Any

from rarefit._messages import counted, show, warn
from rarefit._types import frozen
from rarefit.common.chi_square import critical_value
from rarefit.data.columns import check_aligned
from rarefit.exceptions import UndefinedTestWarning
from rarefit.models.estimation import Estimate
from rarefit.prediction.corrections import corrected, prevalence_shift
from rarefit.prediction.predictor import Predictor
from rarefit.prediction.relative import NO_RISKS, relative_odds
from rarefit.prediction.results import LevelPrediction, Prediction
from rarefit.prediction.rows import read_new

_KINDS = {
    "typical": "at a random intercept of 0",
    "cluster": "in each row's own cluster",
    "population": "averaged over clusters",
}


def predict(
    estimate: Estimate,
    new: Any,
    groups: Any,
    offset: Any,
    kind: str,
    confidence_level: float,
    correction: str | None,
    prevalence: float | None,
) -> Prediction:
    model, scale = estimate.model, estimate.model.data.scale
    critical_value(confidence_level)
    if not (isinstance(kind, str) and kind in _KINDS):
        raise ValueError(f"kind must be 'typical', 'cluster' or 'population', not {show(kind)}.")
    if not model.family.has_risks and (
        kind == "cluster" or any(v is not None for v in (groups, correction, prevalence))
    ):
        raise ValueError(f"{NO_RISKS} Leave out kind, groups, correction and prevalence.")
    if kind == "cluster" and not model.random:
        raise ValueError('kind="cluster" needs a model with groups, and this one has none. Leave kind out.')
    for option, value in (("correction", correction), ("prevalence", prevalence)):
        if value is not None and scale is not None:
            raise ValueError(f"{option}={show(value)} is for binary outcomes, and this one is ordinal. Leave it out.")
    rows, covariates = read_new(model, new, groups, offset, kind == "cluster", kind != "typical")
    index = model.data.index if new is None else None
    if not (new is None or isinstance(new, list | tuple)):  # A list holds rows, whose labels are the columns.
        index = check_aligned({"new": new}, bare_index=False)
    index = index if index is not None and len(index) == len(rows.x) else None
    if not model.family.has_risks:
        return relative_odds(estimate, rows.x, rows.offset, confidence_level, index, covariates)
    of = model.family.mention_event(" of")
    where = _KINDS[kind].replace("intercept", "effect") if model.data.random_terms else _KINDS[kind]
    title = [f"Predicted probabilities{of}" + f" {where}" * bool(model.random)]
    if correction is not None:
        estimate = corrected(estimate, correction)
        title.append(f"with {correction.upper()}")
    if prevalence is not None:
        rows = rows._replace(offset=rows.offset + prevalence_shift(model, prevalence))
        title.append(f"at a prevalence of {float(prevalence):g}")
    predictor = Predictor(estimate, kind, confidence_level, slice(1, 2) if scale is None else slice(None))
    probabilities = frozen(predictor.probabilities(rows))
    if (crossed := predictor.contrasts.crossed(rows.x)).any():
        warn(
            f"The nominal slopes make the thresholds cross in {counted(int(crossed.sum()), 'new row')}, first at "
            f"position {crossed.argmax()}. The model has no probabilities there, so they are NaN. Keep the nominal "
            'predictors among the fitted values, or fit family="adjacent" or "continuation", which cannot cross.',
            UndefinedTestWarning,
        )
    limits = partial(predictor.limits, rows, probabilities)  # These wait until asked, since profiles can be slow.
    if scale is None:
        return Prediction(", ".join(title), probabilities[0], confidence_level, limits, index, covariates, of)
    return LevelPrediction(title[0], probabilities.T, confidence_level, limits, index, covariates, of, scale.levels)
