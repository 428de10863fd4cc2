"""The entry points that take arrays."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from rarefit._messages import check_choice, show_some
from rarefit.data.inputs import ManyValuedOutcomeError, read_binary, read_ordinal
from rarefit.data.observations import Observations
from rarefit.fit import Fit
from rarefit.models.estimation import estimate
from rarefit.models.families import ORDINAL_FAMILIES
from rarefit.models.families.base import Family
from rarefit.models.families.binomial import Binomial
from rarefit.models.families.conditional import Conditional
from rarefit.models.model import Model
from rarefit.models.penalties import PENALTIES

if TYPE_CHECKING:
    from rarefit.diagnostics.diagnosis import Diagnosis


def logistic(
    y: ArrayLike,
    X: Any = None,
    *,
    groups: Any = None,
    slopes: str | Iterable[str] | None = None,
    correlated: bool = True,
    strata: Any = None,
    trials: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    names: Iterable[str] | None = None,
    intercept: bool = True,
    event: Hashable | None = None,
    penalty: str | None = None,
) -> Fit:
    """Fit a logistic model: plain, with normal random effects, or conditional on matched sets.

    Parameters
    ----------
    y : array_like of shape (n,)
        A binary outcome; counts of events, with ``trials``; or proportions, with their totals as ``weights``.
    X : array_like or data frame of shape (n, k), optional
        Numeric predictors, without an intercept column.
    groups : array_like of shape (n,), dict or data frame, optional
        Cluster labels of any type, in any order; each cluster gets a random intercept. Several columns, such as
        ``{"site": a, "ward": b}``, are nested, outermost first, and inner labels may repeat across outer clusters.
    slopes : str or sequence of str, optional
        The names of the columns of ``X`` whose effects vary between the outermost clusters. A model has at most
        three random effects, intercepts included.
    correlated : bool
        Whether the slopes and their intercept may be correlated.
    strata : array_like of shape (n,), dict or data frame, optional
        Labels of matched sets or strata, for conditional logistic regression; with several columns, each combination
        is a set. The likelihood is conditional on each set's number of events, so there is no intercept.
    trials : array_like of shape (n,), optional
        The number of trials in each row.
    weights : array_like of shape (n,), optional
        Frequencies: how many times each row was observed in its cluster. For proportions, their totals.
    offset : array_like of shape (n,), optional
        A known part of the log odds.
    names : sequence of str, optional
        Names for the columns of ``X``.
    intercept : bool
        Whether to add an intercept.
    event : optional
        The value of ``y`` that marks an event; needed unless it is coded 0/1, yes/no or true/false.
    penalty : {None, "firth", "soft"}
        None is maximum likelihood. For finite estimates under separation, use Firth's penalty without groups
        and the soft penalty with them.

    Returns
    -------
    Fit

    Notes
    -----
    Arguments may be lists, NumPy arrays, or the columns and tables of pandas, polars and pyarrow, and are copied. Rows
    are paired by position, so pandas indexes must agree, also among the Series of a dict. Missing and infinite values
    are errors.

    - ``X`` holds numbers, booleans or yes/no. It may also be one column, a dict of columns, or a sparse matrix, which
      is made dense. Give a factor a 0/1 column for each level but one: numbering its levels would fit a trend.
    - ``groups`` needs two clusters, and one with more than one trial. Labels that differ only in case, spacing or
      Unicode encoding stay apart, with a `DataWarning`. One such as ``"."`` or ``"NA"`` is an error: make it missing,
      or rename it. The same holds for a formula's factors.
    - ``trials`` and ``weights`` are whole numbers, 0 or more, and may be one number for all rows. A count that is off
      only by rounding, even in single precision, is accepted.
    - A proportion must settle its count: 0.68 of 22 is 15, while 0.5 of 3 and 0.3 of 1,003 are errors. ``trials`` can
      hold the totals too, but a column of only 0 and 1 is then read as counts.
    - A penalized likelihood can have several maxima, and the highest is sought. The soft penalty is mild, so its
      intervals can be very wide. It rules out a tau of 0, so test that on the unpenalized fit.
    """
    data = read_binary(
        y,
        X,
        groups=groups,
        slopes=slopes,
        correlated=correlated,
        strata=strata,
        trials=trials,
        weights=weights,
        offset=offset,
        names=names,
        intercept=intercept,
        event=event,
    )
    return fit_logistic(data, penalty=penalty)


def ordinal(
    y: Any,
    X: Any = None,
    *,
    levels: Iterable[Hashable] | None = None,
    family: str = "cumulative",
    link: str = "logit",
    nominal: str | Iterable[str] | None = None,
    groups: Any = None,
    slopes: str | Iterable[str] | None = None,
    correlated: bool = True,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    names: Iterable[str] | None = None,
    penalty: str | None = None,
    not_offered: Mapping[Any, ArrayLike] | None = None,
) -> Fit:
    """Fit an ordinal model, with or without normal random effects. A positive slope means higher levels.

    Parameters
    ----------
    y : array_like of shape (n,)
        Labels, an ordered categorical or numeric codes.
    X : array_like or data frame of shape (n, k), optional
        Numeric predictors, without an intercept column.
    levels : sequence, optional
        The whole scale from lowest to highest; needed unless ``y`` is ordered or numeric. Empty levels are kept.
    family : {"cumulative", "adjacent", "continuation"}
        ``theta_k - eta`` is the link of P(Y <= k), log(P(Y = k) / P(Y = k + 1)), or the link of P(Y = k | Y >= k).
    link : {"logit", "probit", "cloglog"}
        The adjacent family has only the logit.
    nominal : str or sequence of str, optional
        The names of the columns of ``X`` that have a slope at each threshold: partial proportional odds. Those
        slopes are named as in ``"x1:none|mild"``, and follow the common ones.
    groups, slopes, correlated, weights, offset, names : optional
        See `rarefit.logistic`. The offset is a part of ``eta``.
    penalty : {None, "firth"}
        None is maximum likelihood. Firth's penalty is for models without groups or nominal columns.
    not_offered : mapping, optional
        For a level, a boolean mask of the rows in which it was not on offer. It informs the reports, and does not
        change the fit.

    Returns
    -------
    Fit

    Notes
    -----
    **The scale** comes from ``levels``; or else from every category of an ordered categorical, a polars Enum or the
    result of `merge_levels`; or else from the distinct numeric codes. A value outside it is an error, and the text
    ``"1"`` does not match the number 1. Codes with gaps, such as 1, 2, 4, get the finding ``skipped_codes``; the
    adjacent family asks for ``levels`` instead, because only its slopes depend on the answer. Evenly spaced codes have
    no gap, unless they are whole numbers 2 to 4 apart.

    **Parameters.** Thresholds come first, named like ``"none|mild"``. Reports give odds ratios only for slopes under
    the logit. With ``"cloglog"``, exp(-slope) is the hazard ratio for stopping at a level.

    **An empty level** gets the finding ``empty_level``. Under maximum likelihood, the threshold of an empty end level
    is infinite. Around an interior one, the cumulative family's thresholds coincide, the adjacent family's are +inf and
    -inf, so that it still counts as a step, and the continuation family's upper one is -inf.

    **Nominal slopes** work with every family, link and random effect. If a level is empty at one value of a nominal
    term, the slopes beside it are infinite or close a gap. Cumulative thresholds that would cross in a fitted row meet
    instead, and standard errors take that as known. Intervals and tests stay defined. Where a level is empty in all the
    data, slopes at thresholds that coincide count once in a test, and those at an infinite one have no estimate.
    """
    data = read_ordinal(
        y,
        X,
        levels=levels,
        nominal=nominal,
        groups=groups,
        slopes=slopes,
        correlated=correlated,
        weights=weights,
        offset=offset,
        names=names,
        not_offered=not_offered,
    )
    return fit_ordinal(data, family=family, link=link, penalty=penalty)


def checked_model(family: Family, penalty: object) -> Model:
    model = Model(family, penalty if isinstance(penalty, str) and penalty in PENALTIES else None)
    if model.penalty.name != penalty or not model.penalty.applies(family, model.random):
        other = model.applicable_penalty
        having = "with nominal terms" if family.data.n_nominal else "with groups" if model.random else "without groups"
        raise ValueError(
            f"penalty={penalty!r} does not apply to the {family.title} {having}. "
            f"Use {f'penalty={other!r}, or None' if other else 'penalty=None'} for maximum likelihood."
        )
    return model


def fit_family(family: Family, penalty: object) -> Fit:
    return Fit(estimate(checked_model(family, penalty)))


def binary_family(data: Observations) -> Family:
    return Binomial(data) if data.strata is None else Conditional(data)


def fit_logistic(data: Observations, *, penalty: str | None) -> Fit:
    return fit_family(binary_family(data), penalty)


def fit_ordinal(data: Observations, *, family: str, link: str, penalty: str | None) -> Fit:
    return fit_family(ordinal_family(data, family, link), penalty)


def ordinal_family(data: Observations, family: str, link: str) -> Family:
    check_choice(family, "family", ORDINAL_FAMILIES)
    assert data.scale is not None
    if data.scale.skips_codes and family == "adjacent":
        raise ValueError(
            f"The codes of {data.outcome_name!r} have gaps ({show_some(data.scale.levels, 12)}), and the adjacent "
            "family's slopes depend on whether the missing codes are levels. List the whole scale in levels=."
        )
    chosen = ORDINAL_FAMILIES[family](data, link)
    if len(set(names := chosen.leading + chosen.slopes[0])) < len(names):
        repeated = {name for name in names if names.count(name) > 1}
        raise ValueError(f"The name {show_some(repeated)} would mean two parameters. Rename the predictor or levels.")
    return chosen


def diagnose(
    y: Any,
    X: Any = None,
    *,
    groups: Any = None,
    slopes: str | Iterable[str] | None = None,
    correlated: bool = True,
    strata: Any = None,
    trials: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    names: Iterable[str] | None = None,
    intercept: bool = True,
    event: Hashable | None = None,
    levels: Iterable[Hashable] | None = None,
    family: str | None = None,
    nominal: str | Iterable[str] | None = None,
    not_offered: Mapping[Any, ArrayLike] | None = None,
    min_count: int = 5,
) -> "Diagnosis":
    """Check the data of a binary or ordinal model before fitting it. The design may be rank-deficient.

    Parameters
    ----------
    y, X, groups, slopes, correlated, strata, trials, weights, offset, names, intercept, event
        See `rarefit.logistic`.
    levels, family, nominal, not_offered : optional
        See `rarefit.ordinal`. The outcome is ordinal if one of these is given, or if it has more than two values.
        Separation is judged in the cumulative family unless ``family`` names another.
    min_count : int
        A cell with fewer observations is low.

    Returns
    -------
    Diagnosis

    Notes
    -----
    Constant columns, redundant ones and empty cells of an interaction are described, and separation is then judged
    without them. A factor with one level is still an error. With ``trials`` or ``event``, the outcome is binary.
    """
    shared: dict[str, Any] = {"groups": groups, "weights": weights, "offset": offset, "names": names}
    shared |= {"slopes": slopes, "correlated": correlated}
    binary: dict[str, Any] = {"trials": trials, "event": event, "strata": strata}
    return read_and_diagnose(
        partial(read_binary, y, X, intercept=intercept, estimable=False, **binary, **shared),
        partial(read_ordinal, y, X, levels=levels, nominal=nominal, not_offered=not_offered, estimable=False, **shared),
        binary | {"intercept": None if intercept else False},
        {"levels": levels, "family": family, "nominal": nominal, "not_offered": not_offered},
        min_count,
    )


def read_and_diagnose(
    as_binary: Callable[[], Observations],
    as_ordinal: Callable[[], Observations],
    binary_options: Mapping[str, Any],
    ordinal_options: Mapping[str, Any],
    min_count: int,
) -> "Diagnosis":
    """Choose a reader by the options that are not None or, without any, by the outcome's values."""
    from rarefit.diagnostics.diagnosis import diagnose_data

    binary = [name for name, value in binary_options.items() if value is not None]
    ordinal = [name for name, value in ordinal_options.items() if value is not None]
    if binary and ordinal:
        raise ValueError(f"{binary[0]}= is for a binary outcome and {ordinal[0]}= for an ordinal one. Omit one.")
    try:
        data = as_ordinal() if ordinal else as_binary()
    except ManyValuedOutcomeError:
        if binary:
            raise
        data = as_ordinal()
    family = "cumulative" if ordinal_options["family"] is None else ordinal_options["family"]
    check_choice(family, "family", ORDINAL_FAMILIES)
    return diagnose_data(data, binary_family if data.scale is None else ORDINAL_FAMILIES[family], min_count)
