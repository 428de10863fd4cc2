"""The result of fitting a model. It only delegates, and imports each feature when first used."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from rarefit._lazy import cached_property
from rarefit._types import Floats, frozen
from rarefit._version import Versioned
from rarefit.common.chi_square import ChiSquareTest
from rarefit.inference import asymptotic, intervals, profiles, published
from rarefit.inference.hypothesis import Hypothesis
from rarefit.models.estimation import Estimate

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    import pandas as pd
    from numpy.typing import ArrayLike, NDArray

    from rarefit.common.report import Report
    from rarefit.diagnostics.calibration import Calibration
    from rarefit.diagnostics.comparison import TestComparison
    from rarefit.diagnostics.diagnosis import Diagnosis
    from rarefit.diagnostics.families import FamilyComparison
    from rarefit.diagnostics.influence import ClusterInfluence
    from rarefit.diagnostics.levels import LevelCounts
    from rarefit.diagnostics.remedies.results import Remedies
    from rarefit.inference.anova import Anova
    from rarefit.inference.calibrated.method import Method, Test
    from rarefit.inference.contrasts import Contrast
    from rarefit.inference.exact.testing import ExactTest
    from rarefit.inference.resampling.bootstrap import BootstrapTest
    from rarefit.inference.resampling.common_slopes import CommonSlopeTest
    from rarefit.inference.resampling.outcomes import Refits
    from rarefit.prediction.effect import Effect
    from rarefit.prediction.results import Prediction, RandomEffects, RandomEffectsByTerm
    from rarefit.prediction.varying import NewClusterRange
    from rarefit.reporting.results import Reported
    from rarefit.runtime.parallel import Progress, Workers
    from rarefit.runtime.seeds import Rng


def _method(*arguments: Any, **options: Any) -> Method:
    from rarefit.inference.calibrated.method import read_method

    return read_method(*arguments, **options)


class Fit(Versioned):
    """A fitted model: immutable, picklable, and safe to use from several threads.

    A hypothesis ``h`` is a term or coefficient name, a list of them, a constraint such as ``"a - b = 1"``,
    or a tuple ``(R, r)`` over ``params``. ``"tau"`` or ``"sd(groups)"`` tests for no cluster variation. A test of
    one restriction takes ``alternative="less"`` or ``"greater"``.

    `summary`, ``pvalues``, `confidence_interval` and the other reports are calibrated by simulation where the data
    need it, and show the same numbers. They take the options of `summary`.

    A pandas ``R`` is matched by its labels. In a constraint, a name needs backticks only if it reads as a number or as
    arithmetic. Restrictions that repeat or contradict each other are an error. If a predictor is called tau,
    ``"sd(groups)"`` names the standard deviation.

    Under an interaction, a factor with sum, Helmert or polynomial contrasts is averaged equally over its levels. With a
    spline, a polynomial, or a reference level that lacks a combination, a test applies at no level that can be named,
    and its label lists the interactions kept.

    A list of k restrictions that holds a standard deviation is referred to an equal mixture of chi-square on k - 1 and
    k df, which is labelled conservative. A correlation has the usual 1 df, and its test may be one-sided.
    """

    _estimate: Estimate

    def __init__(self, estimate: Estimate) -> None:
        vars(self)["_estimate"] = estimate

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A Fit is immutable, so {name!r} cannot be set.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A Fit is immutable, so {name!r} cannot be deleted.")

    def __reduce__(self) -> tuple[type[Fit], tuple[Estimate]]:
        return Fit, (self._estimate,)

    def __repr__(self) -> str:
        pairs = *zip(self.names, self.params, strict=True), *self._estimate.random.items()
        values = [f"{name}={value:.4g}" for name, value in pairs]
        family = self._estimate.model.family
        return f"<Fit of a {family.title}{family.mention_event(' for')}: {', '.join(values)}>"

    @property
    def names(self) -> tuple[str, ...]:
        """The names of ``params``."""
        return self._estimate.model.layout.names

    @cached_property
    def params(self) -> Floats:
        """The estimates: infinite where they diverge, and NaN where either sign reaches the supremum."""
        return frozen(self._estimate.limits(self._estimate.model.layout.basis))

    @cached_property
    def cov(self) -> Floats:
        """The covariance of ``params``; NaN for those that are not finite."""
        return frozen(self._estimate.covariance_of(self._estimate.model.layout.basis))

    @cached_property
    def se(self) -> Floats:
        """The standard errors of ``params``."""
        return frozen(np.sqrt(self.cov.diagonal()))

    @property
    def tau(self) -> float | None:
        """The outermost random intercept's standard deviation: None without one, NaN if every row is predicted."""
        return self._estimate.tau

    def _random(self, kind: str) -> dict[str, float]:
        estimate, model = self._estimate, self._estimate.model
        pairs = zip(model.random.parameters, model.layout.random, strict=True)
        return {own.key: estimate.value_of(each) for own, each in pairs if each.kind == kind}

    @property
    def sd(self) -> dict[str, float]:
        """Each random effect's standard deviation, under a name such as ``"sd(site)"`` or ``"sd(time | site)"``."""
        return self._random("sd")

    @property
    def corr(self) -> dict[str, float]:
        """Each correlation, under a name such as ``"cor(Intercept, time | site)"``; NaN where an sd is 0."""
        return self._random("cor")

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, or its supremum, with binomial coefficients and without any penalty."""
        return self._estimate.plain_loglik

    @property
    def penalized_loglik(self) -> float:
        """What the estimate maximizes: ``loglik`` plus any penalty."""
        return self._estimate.loglik

    @property
    def converged(self) -> bool:
        """Whether the maximum, or the supremum, was reached."""
        return self._estimate.converged

    @property
    def nobs(self) -> int:
        """The number of rows, each counted as often as its weight."""
        return self._estimate.model.data.n_weighted_rows

    @property
    def aic(self) -> float:
        """-2 loglik + 2 k, where k counts ``params``, ``sd`` and ``corr``."""
        return self._estimate.aic

    @property
    def bic(self) -> float:
        """-2 loglik + k log(nobs)."""
        return self._estimate.bic

    @cached_property
    def _tests(self) -> list[Test]:
        from rarefit.inference.coefficients import Coefficients

        with _method().on(self._estimate) as inference:
            return Coefficients(inference, self._estimate.model.layout.fixed).tests

    @cached_property
    def pvalues(self) -> Floats:
        """Each coefficient's p-value in the default `summary`, simulated when first asked for."""
        return frozen(np.array([test.pvalue for test in self._tests]))

    @property
    def references(self) -> tuple[str, ...]:
        """What each of ``pvalues`` is referred to: "bootstrap", "scaled chi-square" or "chi-square"."""
        return tuple(test.reference for test in self._tests)

    def _hypothesis(self, h: object) -> Hypothesis:
        return asymptotic.hypothesis_of(self._estimate.model, h)

    def wald_test(self, h: object, *, alternative: str = "two-sided") -> ChiSquareTest:
        """The Wald test; NaN, with a warning that names the cause, where it is undefined."""
        return asymptotic.wald_test(self._estimate, self._hypothesis(h)).facing(alternative)

    def lr_test(self, h: object, *, alternative: str = "two-sided") -> ChiSquareTest:
        """The likelihood-ratio test, referred to chi-square or, for tau, to the boundary mixture."""
        return asymptotic.lr_test(self._estimate, self._hypothesis(h)).facing(alternative)

    def score_test(self, h: object, *, alternative: str = "two-sided") -> ChiSquareTest:
        """Rao's score test, for models without groups. It does not depend on any penalty."""
        return asymptotic.score_test(self._estimate, self._hypothesis(h)).facing(alternative)

    def bootstrap_test(
        self,
        h: object,
        *,
        alternative: str = "two-sided",
        n_resamples: int = 9999,
        double: bool = True,
        stop_after: int | None = None,
        rng: Rng = None,
        workers: Workers = 1,
        progress: Progress = None,
    ) -> BootstrapTest:
        """The likelihood-ratio test, calibrated by simulating from the null fit and refitting both models.

        Parameters
        ----------
        alternative : {"two-sided", "less", "greater"}
            One side counts the statistic's signed root. For non-inferiority, give the margin in ``h``.
        n_resamples : int
            The number of replicates.
        double : bool
            Whether to add the fast double bootstrap, which takes twice the time and is better calibrated.
        stop_after : int, optional
            With ``double=False``, stop as soon as this many replicates are as extreme as the data.
        rng : int or numpy.random.Generator, optional
            One seed gives the same numbers whatever ``workers`` is.
        workers : int or concurrent.futures.Executor
            A number of threads, with -1 for every core.
        progress : bool or callable, optional
            A progress bar, or a function of the replicates done and their total. By default a long run at a
            terminal or in a notebook gets a bar, if tqdm is installed.

        Raises
        ------
        Interrupted
            On Ctrl-C. It is a KeyboardInterrupt whose ``result`` holds the replicates finished.

        Notes
        -----
        An executor's task is a block of replicates that lasts about a second and carries the data with it. At most 512
        are in flight. An error in one is raised in the caller and cancels the others, and a task cancelled from outside
        raises ``CancelledError``. Dask reruns the tasks of a worker that dies, with the same result. For the calibrated
        results, which stop by their simulation error, a progress function gets a total of None.
        """
        from rarefit.inference.resampling.bootstrap import bootstrap_test

        hypothesis = self._hypothesis(h)
        result = bootstrap_test(
            self._estimate,
            hypothesis.restriction(self._estimate.model),
            hypothesis.label,
            n_resamples=n_resamples,
            double=double,
            stop_after=stop_after,
            rng=rng,
            workers=workers,
            progress=progress,
            alternative=alternative,
        )
        return replace(result, _null=hypothesis)

    def exact_test(
        self,
        h: object,
        alternative: str = "two-sided",
        *,
        midp: bool = False,
        n_resamples: int | None = None,
        rng: Rng = None,
    ) -> ExactTest:
        """Exact logistic regression: a test given the other coefficients' sufficient statistics.

        For one coefficient the result also has its conditional estimate and exact interval. No penalty affects them.

        Parameters
        ----------
        alternative : {"two-sided", "less", "greater"}
            Two-sided counts the values of the sufficient statistic that are no more probable than the observed one.
        midp : bool
            Whether values as extreme as the observed one count half, in the p-value and the interval.
        n_resamples : int, optional
            The number of Monte Carlo draws, for a distribution that is too large to enumerate.
        rng : int or numpy.random.Generator, optional
            Their seed.
        """
        from rarefit.inference.exact.testing import exact_test

        return exact_test(self._estimate.model, self._hypothesis(h), alternative, midp, n_resamples, rng)

    def refit(
        self,
        outcomes: Any,
        h: object = None,
        *,
        totals: bool | None = None,
        workers: Workers = 1,
        progress: Progress = None,
    ) -> Refits:
        """Fit the same model to many outcomes, at the speed of bootstrap replicates.

        Parameters
        ----------
        outcomes : array_like of shape (n_outcomes, rows), or data frame with a column for each outcome
            Coded as ``y`` was, or as `simulate` returns them. A pandas index must be that of the fitted rows.
        h : optional
            A hypothesis, to test on each outcome.
        totals : bool, optional
            Needed for a logistic fit with weights: whether each count is out of trials times weight, as from
            `simulate`, and not out of trials, as in ``y``. Likewise with ``event=0``: whether 1 marks an event.
        """
        from rarefit.inference.resampling.outcomes import refit_outcomes

        hypothesis = None if h is None else self._hypothesis(h)
        return refit_outcomes(self._estimate, outcomes, hypothesis, totals, workers, progress)

    def test(self, h: object, **bootstrap_options: Any) -> TestComparison:
        """Wald, likelihood-ratio and bootstrap tests side by side. The options are those of `bootstrap_test`."""
        from rarefit.diagnostics.comparison import compare_tests

        return compare_tests(self._estimate, self._hypothesis(h), self.bootstrap_test(h, **bootstrap_options))

    def confidence_interval(
        self,
        confidence_level: float = 0.95,
        *,
        method: str = "calibrated",
        names: str | Iterable[str] | None = None,
        **options: Any,
    ) -> profiles.Interval:
        """Arrays ``(low, high)`` for ``params``, or for ``names``, which may include ``"tau"``.

        ``method`` is ``"calibrated"``, as in `summary` and with its options, or ``"profile"``, ``"wald"`` or
        ``"bootstrap"``. A set with gaps is reported by its hull. The bootstrap interval holds the values that
        `bootstrap_test` does not reject. It takes that test's ``n_resamples`` (here 1,999), ``double``, ``rng`` and
        ``workers``.
        """
        return intervals.confidence_interval(self._estimate, confidence_level, method, names, **options)

    def contrast(self, h: object, *, alternative: str = "two-sided", **options: Any) -> Contrast:
        """The estimate, calibrated test and interval of one weighted sum of coefficients, such as ``"a + 12*b"``.

        ``h`` may also list a weight for each of ``names``. It is tested against 0, or against a margin as in
        ``"treated = 0.4"``. The options are those of `summary`.
        """
        from rarefit.inference.contrasts import Contrast

        h = np.array(h) if isinstance(h, list) and all(isinstance(weight, Real) for weight in h) else h
        return Contrast(alternative, self._estimate, self._hypothesis(h), _method(**options))

    def effect(
        self,
        variable: str,
        *,
        scale: str = "difference",
        values: Any = None,
        at: Mapping[str, Any] | None = None,
        level: Any = None,
        above: Any = None,
        margin: float | None = None,
        alternative: str = "two-sided",
        **options: Any,
    ) -> Effect:
        """Compare the risks with a variable set to each of two values, averaged over the rows and random effects.

        Parameters
        ----------
        variable : str
            A column of the data, or of ``X``. Every term that a formula computes from it follows it.
        scale : {"difference", "ratio", "odds_ratio"}
        values : pair, optional
            ``(reference, other)``. Needed unless the variable has just two values.
        at : mapping, optional
            Other variables to fix in every row, such as ``{"month": 12}``.
        level, above : optional
            For an ordinal outcome, the risk is of this level, or of any level above this one.
        margin : float, optional
            The value to test on ``scale``, as for non-inferiority. The default is no effect.
        alternative : {"two-sided", "less", "greater"}
        **options
            Those of `summary`.
        """
        from rarefit.prediction.effect import effect

        method = _method(**options)
        return effect(self._estimate, variable, scale, values, at, level, above, margin, alternative, method)

    def anova(self, **options: Any) -> Anova:
        """A calibrated test of each term, jointly with every term that contains it. It takes `summary`'s options."""
        from rarefit.inference.anova import anova

        return anova(self._estimate, _method(**options))

    def calibration(
        self,
        h: object,
        *,
        alpha: float = 0.05,
        n_simulations: int = 2000,
        effect: ArrayLike | None = None,
        n_resamples: int = 199,
        double: bool = True,
        rng: Rng = None,
        workers: Workers = 1,
        progress: Progress = None,
    ) -> Calibration:
        """How often the Wald, likelihood-ratio and bootstrap tests reject on this design, by simulation.

        Parameters
        ----------
        alpha : float
            The nominal level.
        n_simulations : int
            Data sets drawn from the null fit, for ``.size``, and as many again for ``.power``.
        effect : float or array_like, optional
            The true value of what is tested, such as a log odds ratio or tau; one for each restriction.
        n_resamples, double
            Of the bootstrap that each data set gets. With ``n_resamples=0`` it is left out, which is far quicker.
        """
        from rarefit.diagnostics.calibration import calibrate

        fit, null = self._estimate, self._hypothesis(h)
        return calibrate(fit, null, alpha, n_simulations, effect, n_resamples, double, rng, workers, progress)

    def profile(self, name: str) -> profiles.Profile:
        """The profile log-likelihood of one coefficient, or of ``"tau"``, beside its Wald parabola."""
        return profiles.Profiles(self._estimate).trace(intervals.select_one(self._estimate.model, name))

    def simulate(self, n_simulations: int = 1, *, rng: Rng = None, null: object = None) -> NDArray[Any]:
        """New outcomes, of shape ``(n_simulations, rows)``, with new random intercepts.

        A binary row gets its events out of trials times weight. An ordinal row gets its level or,
        with weights, its count at each level on a third axis. With a hypothesis as ``null``, they come from its
        restricted fit, and are the data of `bootstrap_test`'s replicates for the same ``rng``.
        """
        from rarefit.inference.resampling.replicates import simulate

        return simulate(self._estimate, None if null is None else self._hypothesis(null), n_simulations, rng)

    def predict(
        self,
        new: Any = None,
        *,
        groups: Any = None,
        offset: ArrayLike | None = None,
        kind: str = "population",
        confidence_level: float = 0.95,
        correction: str | None = None,
        prevalence: float | None = None,
    ) -> Prediction:
        """Event probabilities with intervals: 0 or 1 where separation forces that, NaN where it leaves them open.

        For an ordinal outcome the result's arrays have a column for each declared level. A fit with strata has no
        probabilities, and gives `RelativeOdds`.

        Parameters
        ----------
        new : array_like, data frame or dict, optional
            Predictors as the fit took them; named columns are matched by name. The default is the fitted rows.
        groups, offset : array_like, optional
            Each row's cluster, for ``kind="cluster"``, and its offset. A formula finds its own columns in ``new``.
            Nested clusters take a column for each level, and an inner label may be new.
        kind : {"population", "cluster", "typical"}
            Averaged over all clusters, averaged over the cluster's posterior, or at random effects of 0.
        correction : {None, "flic", "flac"}
            For a binary fit with ``penalty="firth"``: makes the mean prediction equal the observed event rate.
        prevalence : float, optional
            For a binary case-control sample, the event rate in the population.

        Notes
        -----
        A single value in a dict stands for every row. A factor level that the fit has not seen is an error. ``"flic"``
        refits the intercept by maximum likelihood, and ``"flac"`` refits everything with Firth's pseudo-observations
        marked by a covariate (Puhr and others, 2017). Both need an intercept, events and non-events, and give Wald
        intervals. ``prevalence`` shifts the log odds by logit(prevalence) - logit(sample rate), which is taken as
        known. `Prediction` says how the other intervals are made.
        """
        from rarefit.prediction.predict import predict

        return predict(self._estimate, new, groups, offset, kind, confidence_level, correction, prevalence)

    def random_effects(self, confidence_level: float = 0.95) -> RandomEffects | RandomEffectsByTerm:
        """Each cluster's random effect: its posterior mean, standard deviation and interval at the estimates.

        A model with several gives a mapping of them, with keys such as ``"site"`` and ``"time | site"``.
        """
        from rarefit.prediction.clusters import random_effects

        return random_effects(self._estimate, confidence_level)

    def cluster_effects(self, name: str | None = None, *, confidence_level: float = 0.95) -> RandomEffects:
        """Each cluster's own value of a coefficient with a random slope. Intervals include the estimates' error."""
        from rarefit.prediction.clusters import cluster_effects

        return cluster_effects(self._estimate, name, confidence_level)

    def new_cluster_range(self, name: str | None = None, *, confidence_level: float = 0.95) -> NewClusterRange:
        """The prediction interval, as in a meta-analysis, of a coefficient with a random slope in a new cluster."""
        from rarefit.prediction.varying import new_cluster_range

        return new_cluster_range(self._estimate, name, confidence_level)

    def influence(
        self, h: object = None, *, clusters: Any = None, alpha: float = 0.05, workers: Workers = 1
    ) -> ClusterInfluence:
        """Refit without each outermost cluster or set: the estimates and, given ``h``, its likelihood-ratio test.

        Parameters
        ----------
        clusters : label or list of labels, optional
            The clusters to leave out, one at a time. The default is all of them.
        alpha : float
            The level at which a conclusion counts as changed.
        workers : int or concurrent.futures.Executor
            A number of threads, with -1 for every core.
        """
        from rarefit.diagnostics.influence import cluster_influence

        hypothesis = None if h is None else self._hypothesis(h)
        return cluster_influence(self._estimate, hypothesis, clusters=clusters, alpha=alpha, workers=workers)

    def diagnose(self, *, influence: bool | None = None, min_count: int = 5) -> Diagnosis:
        """Check the events, cells, separation, collinearity and the fit itself. A healthy fit has no findings.

        Parameters
        ----------
        influence : bool, optional
            Whether to refit without each cluster in turn. By default that is done if the data are small.
        min_count : int
            A cell with fewer observations is low.
        """
        from rarefit.diagnostics.diagnosis import diagnose_fit

        return diagnose_fit(self._estimate, influence, min_count)

    def remedies(
        self,
        term: str | Iterable[str],
        *,
        collapse: Any = None,
        drop: Any = None,
        scores: Any = None,
        confidence_level: float = 0.95,
        **options: Any,
    ) -> Remedies[Fit]:
        """The ways round a zero cell, side by side, each with its own `Fit`. This fit stays as it is.

        Parameters
        ----------
        term : str or list of str
            A factor, a 0/1 column, an interaction of those, or a list of the 0/1 columns that code one factor.
        collapse : list or mapping, optional
            The levels to merge, or for each new label its levels.
        drop : level or list of levels, optional
            For an interaction, tuples of levels. The default is the zero cells.
        scores : list or mapping, optional
            Every level from lowest to highest, scored 1, 2, ..., or each level's score. Numeric levels are their
            own default; no other order is assumed.
        **options
            Those of `summary`.
        """
        from rarefit.diagnostics.remedies.compare import compare_remedies

        return compare_remedies(self._estimate, Fit, term, collapse, drop, scores, confidence_level, _method(**options))

    def level_counts(self) -> LevelCounts:
        """For an ordinal fit, each declared level's count and each split's information, also by subgroup."""
        from rarefit.diagnostics.levels import level_counts

        return level_counts(self._estimate.model)

    def common_slope_test(self, *, n_resamples: int = 999, rng: Rng = None, workers: Workers = 1) -> CommonSlopeTest:
        """Test that an ordinal model's slopes are the same at every threshold, overall and by term.

        The score statistic is calibrated by simulating from the maximum-likelihood fit, whatever the penalty.
        The options are those of `bootstrap_test`. For a nominal term ``z``, use ``test("equal(z)")`` instead.
        """
        from rarefit.inference.resampling.common_slopes import common_slope_test

        return common_slope_test(self._estimate, n_resamples, rng, workers)

    def compare_families(self, h: object = None, *, confidence_level: float = 0.95, **options: Any) -> FamilyComparison:
        """Fit the three ordinal families to the same rows, and show whether they agree on ``h``, or on each term.

        The options are those of `summary`.
        """
        from rarefit.diagnostics.families import compare_families

        return compare_families(self._estimate, h, confidence_level, _method(**options))

    def summary(
        self,
        confidence_level: float = 0.95,
        *,
        method: str = "calibrated",
        n_resamples: int | None = None,
        rng: Rng = None,
        workers: Workers = 1,
        progress: Progress = None,
    ) -> Report:
        """Estimates, odds ratios, intervals, p-values and what is sparse in these data, as text or HTML.

        Parameters
        ----------
        method : {"calibrated", "profile"}
            Likelihood-ratio tests and profile intervals, calibrated by simulation where chi-square may mislead, or
            by chi-square throughout. Intercepts, thresholds and tau always go by chi-square.
        n_resamples : int, optional
            The replicates of each test that needs any. By default a test runs until its simulation error is small.
        rng : int or numpy.random.Generator, optional
            The default is one fixed seed, so the same data always give the same table.
        workers, progress
            As for `bootstrap_test`. They do not change the numbers.

        Notes
        -----
        With several slopes, the summary also tests them all together. It notes up to five findings, names any columns
        that could not be estimated, and says where a term under an interaction applies. ``method="profile"`` runs no
        check for omitted random effects.
        """
        from rarefit.reporting.summary import summarize

        with _method(method, n_resamples, rng, workers, progress).on(self._estimate) as inference:
            return summarize(inference, confidence_level)

    def _repr_html_(self) -> str:
        from rarefit.reporting.summary import overview

        return overview(self._estimate, self.params, self.se)._repr_html_()

    def methods(
        self,
        test: Reported | Anova | list[Reported] | None = None,
        *,
        confidence_level: float = 0.95,
        interval: str | profiles.Interval = "calibrated",
        **options: Any,
    ) -> str:
        """A paragraph for a paper: the model, estimator and counts, and the estimates, intervals and tests.

        It reports the slopes of `summary`, whose options it takes, or else each ``test``: a result of this fit's
        tests, `contrast`, `effect` or `anova`, or a list. ``interval`` is ``"calibrated"``, ``"profile"`` or
        ``"wald"``, as you report them, or the result of ``confidence_interval(method="bootstrap")``.

        Tests that you pass are not rerun; without any, the first eight slopes are reported. Where the interval would
        contradict the p-value beside it, the paragraph gives the one that goes with the test, and names it. It also
        states any rows left out, levels merged, separation and estimates on a boundary.
        """
        from rarefit.reporting.methods import methods

        return methods(self._estimate, test, confidence_level, interval, options)

    def to_frame(self, confidence_level: float = 0.95, **options: Any) -> pd.DataFrame:
        """A pandas frame with a row for each of ``names``, ``sd`` and ``corr``. It takes `summary`'s options.

        The columns are:

        - ``term``, and ``kind``, such as "intercept", "threshold", "slope" or "sd";
        - ``estimate``, ``se``, ``low`` and ``high``, on the link's scale, and ``has_gap`` as in `Interval`;
        - ``pvalue``, ``reference`` and ``mc_error``, which a random effect lacks;
        - ``odds_ratio``, ``odds_ratio_low`` and ``odds_ratio_high``, under the logit; NaN for thresholds and random
          effects;
        - the uncalibrated ``profile_low``, ``profile_high``, ``lr_statistic``, ``lr_pvalue``, ``wald_z`` and
          ``wald_pvalue``, which are NaN where that test is undefined.
        """
        from rarefit.reporting.frame import tidy_frame

        with _method(**options).on(self._estimate) as inference:
            return tidy_frame(inference, confidence_level)


def lr_test(
    loglik_full: Fit | float, loglik_reduced: Fit | float, df: int | None = None, *, alternative: str = "two-sided"
) -> ChiSquareTest:
    """Likelihood-ratio test of two nested models, from their fits or from their maximized log-likelihoods.

    Parameters
    ----------
    loglik_full, loglik_reduced : Fit or float
        Two fits, in either order, of the same rows and outcome with one family, link and penalty. The test is then
        the larger fit's `Fit.lr_test` of what the smaller leaves out, which may be the random intercept.
        Or the log-likelihoods (not deviances) of two unpenalized fits.
    df : int, optional
        For log-likelihoods, how many more parameters the full model has.
    alternative : {"two-sided", "less", "greater"}
        For fits that differ by one coefficient.

    Returns
    -------
    ChiSquareTest
        From log-likelihoods its ``z`` is NaN, since they do not give the direction of an effect.

    Notes
    -----
    For two fits, names and coding do not matter: the larger one's columns must reproduce the smaller one's, and any
    difference between their offsets. Both models then have the larger one's penalty, so a penalized statistic is not a
    difference of the fits' log-likelihoods. Test random effects and predictors separately.

    Examples
    --------
    >>> round(lr_test(-37.89, -38.62, 1).pvalue, 3)
    0.227
    """
    if isinstance(loglik_full, Fit) and isinstance(loglik_reduced, Fit) and df is None:
        from rarefit.inference.nested import compare_fits

        return compare_fits(loglik_full._estimate, loglik_reduced._estimate).facing(alternative)
    if isinstance(loglik_full, Fit) or isinstance(loglik_reduced, Fit) or df is None:
        raise TypeError("lr_test takes two fits and no df, or two log-likelihoods and their df.")
    return published.compare_logliks(loglik_full, loglik_reduced, df).facing(alternative)
