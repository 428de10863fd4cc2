"""Models written as formulas. Needs the ``formula`` extra, which is imported at the first call."""

import sys
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from rarefit._lazy import load_kernels
from rarefit._optional import require

if TYPE_CHECKING:
    from rarefit.diagnostics.diagnosis import Diagnosis
    from rarefit.diagnostics.power import Power, PowerCurve
    from rarefit.fit import Fit
    from rarefit.runtime.parallel import Progress, Workers
    from rarefit.runtime.seeds import Rng

__all__ = ["diagnose", "logistic", "ordinal", "power", "power_curve", "scan"]


def _enter() -> Mapping[str, Any]:
    """Load what every formula needs, and return the variables of the entry point's caller."""
    require("formulaic", "formula")
    load_kernels()
    caller = sys._getframe(2)
    return ChainMap(caller.f_locals, caller.f_globals)


def logistic(
    formula: str,
    data: Any,
    *,
    missing: Literal["raise", "drop"] = "raise",
    trials: Any = None,
    weights: Any = None,
    offset: Any = None,
    event: Hashable | None = None,
    penalty: str | None = None,
) -> "Fit":
    """Fit a logistic model from a formula: plain, with random effects, or conditional on matched sets.

    Parameters
    ----------
    formula : str
        Such as ``"event ~ treated + age + (1 | clinic)"``: formulaic's syntax, and random terms such as
        ``(1 + x | g)``, ``(1 + x || g)`` or ``(1 | a/b)``, with at most three random effects in all. For conditional
        logistic regression, add ``strata(set)`` or ``strata(a, b)`` instead. Names that are not columns are looked up
        among the caller's variables. A formula is Python code, so never pass one from an untrusted source.
    data : pandas.DataFrame, polars.DataFrame, pyarrow.Table or dict of columns
        Rows that are wholly empty are ignored.
    missing : {"raise", "drop"}
        What to do about missing values in the columns used. Dropped rows are counted in the summary.
    trials, weights, offset : str or array_like, optional
        The name of a column, or one value for each row of ``data``. See `rarefit.logistic`.
    event : optional
        The outcome value that marks an event; needed unless it is coded 0/1, yes/no or true/false.
    penalty : str, optional
        See `rarefit.logistic`.

    Returns
    -------
    Fit

    Notes
    -----
    **Columns.** Names match whatever their padding, byte-order mark or encoding of accents, but case matters. Inside a
    function, a dotted name needs backticks. A categorical column loses its unused categories, and an Arrow dictionary
    or polars Categorical is sorted unless it is ordered. Spellings of yes and no count as one level each, and
    true/false is 0/1. Numbers or dates held as text, such as ``"<0.1"``, are an error: convert quantities, and write
    ``C(x)`` for labels.

    **Missing values**, if dropped, go before any transform. A term that is undefined on a complete row, such as
    ``log(0)``, is always an error. So are gaps that may be a declared level "None" or "NA" which pandas misread: read
    the file with ``keep_default_na=False, na_values=[""]``, or drop the rows first if they really are missing.

    **Expressions** are computed in double precision, so ``I(a + b)`` counts flags and integers never overflow. ``&``,
    ``|`` and ``~`` take conditions and 0/1 columns; put each comparison in parentheses. Your functions get pandas
    Series with the data's index. Your own columns, as in ``I(x / other.z)``, must have the rows and index of ``data``.

    **New data** are read in the fitted columns' types, reuse the fitted ``center``, ``scale``, ``poly`` and splines,
    and need a column for each of your own, here ``"other.z"``. A term such as ``I(x - x.mean())`` can be fitted but not
    predicted from.

    **Absent combinations** of an interaction's factors lose their columns, which the summary names and tests do not
    count. Predicting for one is an error, and its rows with no trials or weight are ignored. If it has a reference
    level, the last redundant column goes, and a main effect then refers to that column's level. To avoid that, choose
    reference levels that occur in every combination.

    **Random effects.** A slope may be any term, and has mean 0 unless it is also a fixed term. ``||`` makes every
    column independent, a factor's too. ``(1 | a) + (1 | b)`` is nested if each label of one occurs with a single label
    of the other, among the rows with trials and weight. Terms that the data cannot identify are an error that gives the
    cause:

    - two groupings make the same clusters, or every cluster of one has a single trial;
    - an effect is given twice, as in ``(1 | g) + (x | g)``, a slope is constant, or a grouping's effects are collinear;
    - different variances give the same covariances, as with ``(1 + treated | g)`` when whole clusters are treated, or
      when each has one trial in each arm.

    **Matched sets.** ``strata(a) + strata(b)`` means ``strata(a, b)``. Factors keep their reference level, with or
    without ``- 1``.
    """
    scope = _enter()
    from rarefit.api import fit_logistic
    from rarefit.formula.reading import read_binary_formula

    observations = read_binary_formula(
        formula, data, scope, missing=missing, trials=trials, weights=weights, offset=offset, event=event
    )
    return fit_logistic(observations, penalty=penalty)


def ordinal(
    formula: str,
    data: Any,
    *,
    missing: Literal["raise", "drop"] = "raise",
    levels: Iterable[Hashable] | None = None,
    family: str = "cumulative",
    link: str = "logit",
    weights: Any = None,
    offset: Any = None,
    penalty: str | None = None,
    not_offered: Mapping[Any, Any] | None = None,
) -> "Fit":
    """Fit an ordinal model, with or without random effects, from a formula.

    Parameters
    ----------
    formula, data, missing, weights, offset
        See `rarefit.formula.logistic`. The thresholds take the intercept's place, so it cannot be removed. Terms
        inside ``nominal()``, as in ``"y ~ x + nominal(z)"``, have a slope at each threshold in place of a common one.
    levels, family, link, penalty : optional
        See `rarefit.ordinal`.
    not_offered : mapping, optional
        For a level, the rows in which it was not on offer: ``{"column": value or values}``, where every column
        named must match; the name of a boolean column; or a mask over the rows of ``data``.

    Returns
    -------
    Fit

    Notes
    -----
    ``nominal()`` takes any sum of terms, and a term that is also written outside it is nominal. A nominal interaction
    with a factor needs its other parts in the model to be nominal too, or the fit would depend on the reference level.
    The columns named in ``not_offered`` count as used, so ``missing`` applies to them.
    """
    scope = _enter()
    from rarefit.api import fit_ordinal
    from rarefit.formula.reading import read_ordinal_formula

    observations = read_ordinal_formula(
        formula, data, scope, missing=missing, levels=levels, weights=weights, offset=offset, not_offered=not_offered
    )
    return fit_ordinal(observations, family=family, link=link, penalty=penalty)


def diagnose(
    formula: str,
    data: Any,
    *,
    missing: Literal["raise", "drop"] = "raise",
    trials: Any = None,
    weights: Any = None,
    offset: Any = None,
    event: Hashable | None = None,
    levels: Iterable[Hashable] | None = None,
    family: str | None = None,
    not_offered: Mapping[Any, Any] | None = None,
    min_count: int = 5,
) -> "Diagnosis":
    """Check the data of a binary or ordinal model before fitting it. The design may be rank-deficient.

    Parameters
    ----------
    formula, data, missing, trials, weights, offset, event
        See `rarefit.formula.logistic`.
    levels, family, not_offered, min_count : optional
        See `rarefit.diagnose` and `rarefit.formula.ordinal`.

    Returns
    -------
    Diagnosis
    """
    scope = _enter()
    from rarefit.api import read_and_diagnose
    from rarefit.formula.reading import read_binary_formula, read_ordinal_formula

    shared: dict[str, Any] = {"missing": missing, "weights": weights, "offset": offset, "estimable": False}
    return read_and_diagnose(
        partial(read_binary_formula, formula, data, scope, trials=trials, event=event, **shared),
        partial(read_ordinal_formula, formula, data, scope, levels=levels, not_offered=not_offered, **shared),
        {"trials": trials, "event": event},
        {"levels": levels, "family": family, "not_offered": not_offered},
        min_count,
    )


def power(
    formula: str,
    design: Any,
    h: object,
    *,
    params: Mapping[str, float] | None = None,
    sd: Mapping[str, float] | None = None,
    corr: Mapping[str, float] | None = None,
    alpha: float = 0.05,
    alternative: str = "two-sided",
    n_simulations: int = 2000,
    rng: "Rng" = None,
    workers: "Workers" = 1,
    progress: "Progress" = None,
    **model: Any,
) -> "Power":
    """The power and true size of the default, calibrated test, from a design and assumed values.

    Parameters
    ----------
    formula, design
        As for a fit, but ``design`` needs no outcome. Its predictors are the same in every simulated trial.
    h
        The null hypothesis, as for a `Fit`. For non-inferiority, give a margin such as ``"arm = 0.4"`` and one side.
    params, sd, corr : mapping
        The true value of every coefficient, standard deviation and correlation, under the names that a fit gives
        them. ``"clinic"`` serves for ``"sd(clinic)"``. An error lists any that are missing.
    alpha : float
    alternative : {"two-sided", "less", "greater"}
    n_simulations : int
        Trials simulated for the power, and as many for the size.
    rng, workers, progress
        See `Fit.bootstrap_test`. Progress counts the trials that are tested, whose total is not known.
    **model
        ``trials``, ``weights``, ``offset`` and ``penalty``, as in `rarefit.formula.logistic`. For an ordinal outcome,
        ``levels``, and perhaps ``family`` and ``link``. With ``strata()``, ``cases`` is each set's number of cases:
        one number, or a column.

    Returns
    -------
    Power

    Notes
    -----
    Coefficients are on the link's scale and, with random effects, within a cluster. Other names look like
    ``"time | site"`` and ``"site:ward"`` in ``sd``, ``"Intercept, time | site"`` in ``corr``, and ``"none|mild"`` or
    ``"z:none|mild"`` in ``params``. Random effects are drawn anew in each trial. In matched sets the design fixes the
    exposures and the simulation picks the cases, so include the sets whose members would all be alike.

    Every trial's likelihood ratio is found and ranked. One trial in 24 then gets the default test. So do those near a
    rank at which the verdict changes, or with a chi-square p-value of one to three times ``alpha``: all of them or, in
    large designs, as few as one in four. The rest take their neighbours' verdict, and ``mc_error`` includes the error
    of that. Each test stops once its p-value is two errors from ``alpha``, or its error is under a quarter of
    ``alpha``. One-sided tests, very sparse designs and several random effects take longer.
    """
    scope = _enter()
    from rarefit.diagnostics.power import Plan, find_power
    from rarefit.formula.planned import planned_model
    from rarefit.runtime.seeds import read_seed

    plan = Plan(h, params, sd, corr, alpha, alternative, n_simulations, read_seed(rng), workers)
    return find_power(planned_model(formula, design, scope, **model), plan, progress)


def power_curve(
    formula: str,
    design: Callable[[Any], Any],
    h: object,
    *,
    sizes: Iterable[float],
    target: float = 0.8,
    params: Mapping[str, float] | None = None,
    sd: Mapping[str, float] | None = None,
    corr: Mapping[str, float] | None = None,
    alpha: float = 0.05,
    alternative: str = "two-sided",
    n_simulations: int = 2000,
    rng: "Rng" = None,
    workers: "Workers" = 1,
    progress: "Progress" = None,
    **model: Any,
) -> "PowerCurve":
    """Power by the size of the design, and the smallest size that reaches a target.

    Parameters
    ----------
    design : callable
        From a size, such as a number of clusters, to a design.
    sizes : iterable of numbers
        Those to choose from, such as ``range(10, 101, 2)``. Only a few are simulated.
    target : float
        The power wanted.
    formula, h, params, sd, corr, alpha, alternative, n_simulations, rng, workers, progress, **model
        See `rarefit.formula.power`.

    Returns
    -------
    PowerCurve

    Notes
    -----
    Five sizes across the range are tried and the rest is bisected, with a quarter of the simulations unless the power
    is near the target.
    """
    scope = _enter()
    from rarefit.diagnostics.power import Plan, trace_power
    from rarefit.formula.planned import planned_model
    from rarefit.runtime.seeds import read_seed

    if not callable(design):
        raise TypeError("design must be a function from a size to a design. For one design, call formula.power.")
    plan = Plan(h, params, sd, corr, alpha, alternative, n_simulations, read_seed(rng), workers)
    return trace_power(lambda size: planned_model(formula, design(size), scope, **model), sizes, target, plan, progress)


def scan(
    formula: str,
    data: Any,
    genotypes: Any,
    *,
    id: str | Iterable[str] | None = "IID",
    event: Hashable | None = None,
    missing: Literal["raise", "drop"] = "raise",
    offset: Any = None,
    plink_codes: bool = True,
    **options: Any,
) -> Any:
    """Test each variant against a binary outcome, with people matched to their genotypes by ID.

    Parameters
    ----------
    formula : str
        The outcome and covariates, such as ``"Y ~ age + C(centre)"``. With ``"Y1 + Y2 ~ age"``, several outcomes are
        scanned in one pass, each among the people who have it.
    data
        See `rarefit.formula.logistic`. Its rows may be in any order. People who are only in ``data`` or only in
        ``genotypes`` are left out, and counted in the result.
    genotypes
        From `rarefit.read_plink` or `rarefit.collapse_variants`, or a pandas frame indexed by ID; or a list of those
        with the same people.
    id : str, pair of str, or None
        The column of IDs, or those of FID and IID. None pairs rows by position, and takes genotypes in any form.
    event : optional
        The outcome value that marks a case: 2 in PLINK's coding.
    missing : {"raise", "drop"}
        What to do about people with genotypes who lack a covariate, the offset or the only outcome.
    offset : str, array_like or mapping, optional
        The name of a column, or one value for each row of ``data``; or one of those for each chromosome.
    plink_codes : bool
        Whether -9 and "NONE" are missing values, as is 0 beside 1 and 2 in an outcome or a column named sex.
    **options
        The other keywords of `rarefit.scan`, such as ``min_count`` and ``workers``.

    Returns
    -------
    Scan, or dict of Scan
        For several outcomes, one under the name of each.

    Notes
    -----
    A repeated ID is an error. To scan a subset, pass only its rows. With several outcomes, each drops any covariate
    that is redundant among its people, such as sex for a disease of one sex. Under ``plink_codes``, a column with both
    -9 and other values below -7 is an error, and so is one of 0, 1 and 2 inside an outcome such as ``I(Y == 2)``.
    """
    scope = _enter()
    from rarefit.formula.scans import read_scan_formula
    from rarefit.scanning.genotypes import Labels
    from rarefit.scanning.scan import scan_outcomes

    outcomes, n_people = read_scan_formula(
        formula, data, scope, genotypes, id=id, event=event, missing=missing, offset=offset, plink_codes=plink_codes
    )
    labels = Labels("data", data.index) if id is None and hasattr(data, "iloc") else Labels()
    return scan_outcomes(outcomes, genotypes, n_people, labels, **options)
