"""The exact conditional test of a hypothesis in a logistic model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rarefit._kernels.tables.nodes import TooLarge
from rarefit._lazy import cached_property
from rarefit._messages import counted, show_some, warn
from rarefit.common.chi_square import format_pvalue, read_level, read_side
from rarefit.common.report import Report, Reportable, number, ratio
from rarefit.exceptions import ConvergenceWarning, UndefinedTestWarning
from rarefit.inference.exact.cells import Cells, read_cells
from rarefit.inference.exact.distribution import USUAL_LEVEL, Distribution, enumerate_sums
from rarefit.inference.exact.pvalues import BY_PROBABILITY, PValue, exact_pvalue, sampled_pvalue
from rarefit.inference.exact.sampling import MAX_RESAMPLES, Chain
from rarefit.inference.hypothesis import Hypothesis
from rarefit.models.model import Model
from rarefit.runtime.seeds import Rng, read_count, read_seed
from rarefit.tables.confidence_limits import tail_probabilities
from rarefit.tables.stratified import StratifiedTest, stratified_exact

_FEW_EVENTS = 20  # Tables with fewer are enumerated, which also tells whether they could ever reject.
_FEW_EFFECTIVE = 100  # Draws. With fewer, a chain's batches are not independent, and understate its error.


@dataclass(frozen=True, repr=False, eq=False)
class ExactTest(Reportable):
    """A test given the sufficient statistics of the other coefficients, and any strata's totals.

    Attributes
    ----------
    hypothesis : str
    alternative : {"two-sided", "less", "greater"}
    midp : bool
    df : int
        The number of restrictions.
    logpvalue : float
        NaN if the conditional distribution is degenerate.
    convention : str
        Which outcomes the p-value counts, in words.
    conditions : str
        What is held fixed, in words.
    notes : tuple of str
        What limits this test on these data.
    n_resamples, seed, mc_error : int, int and float, or None
        For Monte Carlo; ``mc_error`` is the standard deviation of ``pvalue`` over seeds.

    Notes
    -----
    For one 0/1 predictor, this gives the p-value of `fisher_exact` and the interval of `odds_ratio` or, with strata,
    those of `stratified_exact`. A mid-p test is nearer the nominal level, but can exceed it.

    Values on a lattice, such as years or steps of 0.1, are compared exactly, even after centring and scaling. A
    covariate with more than 12 values on no lattice is conditioned on value by value. If only the observed outcome is
    left, an `UndefinedTestWarning` names the covariate. If over 5% of the probability ties as least probable, the
    two-sided test orders by distance from the conditional mean, where that could reject.

    **Enumeration** puts each column in whole steps of its lattice and merges equal rows. A covariate that only splits a
    stratum becomes strata. A network then takes one distinct row at a time, merges equal partial sums, and drops those
    that cannot reach the observed statistics. Log weights within 1e-10 are tied.

    **Monte Carlo** uses a Markov chain that proposes up to 12 swaps of events within strata, and keeps every sum. It
    runs both ways from the data, after Besag and Clifford, so its p-value is valid however slowly it mixes.
    ``mc_error`` comes from resampling 25 stretches of the chain, and includes half the mass of any value that the draws
    cannot tell from a tie; it cannot allow for outcomes that the chain never reaches. A chain that barely moves gets a
    `ConvergenceWarning`. With under 100 draws for each distinct value, the two-sided test orders by distance from the
    mean. The estimate and each limit reweight a further run, made within 0.7 standard errors of them.
    """

    hypothesis: str
    alternative: str
    midp: bool
    df: int
    logpvalue: float
    convention: str
    conditions: str
    notes: tuple[str, ...]
    _null: Hypothesis
    _source: Distribution | Chain | StratifiedTest | None  # None if the data say nothing of the coefficient.
    _unit: float
    _has_odds_ratio: bool
    n_resamples: int | None = None
    seed: int | None = None
    mc_error: float | None = None
    _intervals: dict[float, tuple[float, float]] = field(default_factory=dict)

    @property
    def pvalue(self) -> float:
        """The exact p-value, or its Monte Carlo estimate."""
        return math.exp(self.logpvalue)

    @cached_property
    def estimate(self) -> float:
        """The conditional maximum-likelihood log odds ratio: infinite at the edge, and NaN for several coefficients."""
        source = self._source
        if source is None or self.df > 1:
            return math.nan
        if isinstance(source, StratifiedTest):
            return self._logarithm(source.statistic)
        return source.solve(Distribution.estimate, 0.0) if isinstance(source, Chain) else source.estimate()

    def _logarithm(self, odds_ratio: float) -> float:
        return math.log(odds_ratio) / self._unit if odds_ratio else -math.inf

    def _limit(self, side: int, tail: float) -> float:
        source, share = self._source, 0.5 if self.midp else 1.0
        if isinstance(source, Distribution):
            return source.limit(side, tail, share)
        if not isinstance(source, Chain) or not tail or self.estimate == -side * math.inf:
            return -side * math.inf
        start = self.estimate if math.isfinite(self.estimate) else 0.0
        return source.solve(lambda draws: draws.limit(side, tail, share), start)

    def confidence_interval(self, confidence_level: float = 0.95) -> tuple[float, float]:
        """``(low, high)`` for the log odds ratio: central, or one-sided after a one-sided test."""
        if self.df > 1:
            raise ValueError(
                f"An interval is for one coefficient, but {self.hypothesis} has {self.df}. Test each by its name."
            )
        if (level := read_level(confidence_level)) not in self._intervals:
            if isinstance(self._source, StratifiedTest):
                low, high = (self._logarithm(float(each)) for each in self._source.confidence_interval(level))
            else:
                low, high = map(self._limit, (1, -1), tail_probabilities(level, self.alternative))
            self._intervals[level] = low, high
        return self._intervals[level]

    def disagrees(self, confidence_level: float = 0.95) -> bool:
        """Whether the p-value rejects a null value inside the interval, or does not reject one outside it."""
        low, high = self.confidence_interval(confidence_level)
        inside = low < self._null.r[0] < high
        return low <= high and (self.pvalue <= 1 - confidence_level) == bool(inside)

    def describe_disagreement(self, confidence_level: float = 0.95) -> list[str]:
        """A sentence if the p-value and the interval disagree, and otherwise none."""
        if self.df > 1 or not self.disagrees(confidence_level):
            return []
        causes = ["the interval inverts two one-sided tests, and the p-value is from one two-sided test"]
        causes = causes * (self.alternative == "two-sided") + ["each has simulation error"] * bool(self.n_resamples)
        return [
            f"The p-value and the interval disagree at the {100 * (1 - confidence_level):.3g}% level: "
            f"{'; '.join(causes) or 'the null value is at the limit'}."
        ]

    def describe_interval(self, confidence_level: float = 0.95) -> str:
        """Such as "95% central exact interval"."""
        kind = "central" if self.alternative == "two-sided" else "one-sided"
        return f"{100 * confidence_level:g}% {kind} {'mid-p' if self.midp else 'exact'} interval"

    def report(self) -> Report:
        defined = not math.isnan(self.logpvalue)
        facts = [
            ("Given", self.conditions),
            ("p-value", f"{format_pvalue(self.logpvalue)} ({self.convention})" if defined else "undefined"),
        ]
        if self.n_resamples and defined:
            run = f"{counted(self.n_resamples, 'draw')} of a Markov chain (seed {self.seed})"
            facts.append(("Monte Carlo", f"{run}; the p-value's simulation error is {self.mc_error:.2g}"))
        if self.df == 1 and self._source is not None:
            digits, limits = 3 if self.n_resamples else 4, self.confidence_interval()
            for label, text in (("Coefficient", number), ("Odds ratio", ratio))[: 1 + self._has_odds_ratio]:
                estimate, low, high = (text(value, digits) for value in (self.estimate, *limits))
                facts.append((label, f"{estimate} ({self.describe_interval()} {low} to {high})"))
            facts.append(("Estimator", "conditional maximum likelihood"))
        notes = [*self.notes, *self.describe_disagreement()]
        return Report(f"Exact conditional test of {self.hypothesis}", facts, notes=notes)


def _as_tables(cells: Cells) -> np.typing.NDArray[np.int64] | None:
    """The strata's 2 x 2 tables, if they are all that there is. Their own test takes any size."""
    if cells.others.size or cells.offsets.any() or cells.free >= 0 or cells.tested.shape[1] > 1:
        return None
    if cells.events.sum() < _FEW_EVENTS:
        return None
    if cells.tested.max() > 1:
        return None
    tables = np.zeros((cells.strata.max() + 1, 2, 2), np.int64)
    np.add.at(
        tables, (cells.strata, 1 - cells.tested[:, 0]), np.column_stack([cells.events, cells.sizes - cells.events])
    )
    return tables if tables.max() < 2**32 and tables.sum(axis=2).all(axis=1).any() else None


def _conditions(model: Model, cells: Cells, hypothesis: Hypothesis) -> str:
    if np.count_nonzero(hypothesis.R.any(axis=0)) > hypothesis.df:  # Then sums of columns are held, which have no name.
        return "the sufficient statistics of the null model"
    if model.data.strata is not None:
        parts = [f"the events in each set of {model.data.strata.name!r}"]
    else:
        parts = ["the number of events"] * (model.data.intercept and not hypothesis.R[:, 0].any())
    if names := [name for name in model.layout.names if name in cells.covariates]:
        parts.append(f"the sufficient statistic{'s' * (len(names) > 1)} of {show_some(names, 8)}")
    return " and ".join(parts) or "nothing, since no other coefficient is free"


def _advice(cells: Cells) -> str:
    rounding = (
        f"Round or group {(cells.by_value or cells.covariates)[0]!r}, or leave it out" if cells.covariates else ""
    )
    return f"{rounding}; or use fit.test, which takes any covariate." if rounding else "Use fit.test."


def _enumerated(cells: Cells, label: str) -> Distribution:
    try:
        return enumerate_sums(cells)
    except TooLarge:
        pass  # Raising outside the handler frees the network's memory.
    raise ValueError(
        f"The conditional distribution for {label} is too large to enumerate. Estimate the test by Monte Carlo, for "
        "example with n_resamples=20_000, rng=1."
    )


def _notes(cells: Cells, pvalue: PValue) -> Iterator[str]:
    if cells.by_value:
        yield (
            f"Only rows that tie on {show_some(cells.by_value)} can exchange events, since other values of a "
            f"continuous covariate do not add up alike. {_advice(cells)}"
        )
    if pvalue.log_least > math.log(USUAL_LEVEL):
        yield (
            f"The conditional distribution is so coarse that no outcome could give a p-value below "
            f"{format_pvalue(pvalue.log_least)}, so this test cannot show an effect."
        )


def exact_test(
    model: Model, hypothesis: Hypothesis, alternative: str, midp: bool, n_resamples: int | None, rng: Rng
) -> ExactTest:
    if model.data.scale is not None:
        raise ValueError(
            "exact_test is for binary outcomes, and this fit is ordinal. Use fit.test, which calibrates by simulation."
        )
    if model.random:
        raise ValueError(
            "exact_test is not defined with random effects. To condition on each cluster's total, refit with "
            "strata(cluster) or strata= in their place; or use fit.test, which calibrates by simulation."
        )
    side, share, label = read_side(alternative, hypothesis.df), 0.5 if midp else 1.0, hypothesis.label
    n = None if n_resamples is None else read_count(n_resamples, "n_resamples", MAX_RESAMPLES)
    cells, seed, notes = read_cells(model, hypothesis), read_seed(rng) if n else None, []
    source: Distribution | Chain | StratifiedTest | None
    problem = (
        f"The conditional distribution for {label} is degenerate: given {show_some(cells.covariates)}, the observed "
        "value of its sufficient statistic is the only possible one, so there is no exact test."
    )
    if n and seed is not None and len(cells.sizes):
        source = Chain(cells, n, seed)
        draws = source.draw(hypothesis.r, n)
        pvalue = sampled_pvalue(draws, side, share, seed) if draws.which.any() else None
        problem = (
            f"In {counted(n, 'draw')}, Monte Carlo found no other value of the sufficient statistic for {label}, so "
            "its conditional distribution is degenerate or nearly so, and there is no p-value."
        )
        if pvalue and (effective := draws.effective_size()) < min(_FEW_EFFECTIVE, n / 4):
            notes.append(
                f"The chain mixed slowly: its draws are worth at most {effective:.0f} independent ones. The p-value is "
                f"valid, but may be far from the exact one, and the interval is unreliable. Raise n_resamples."
            )
            warn(notes[-1], ConvergenceWarning)
    elif not (midp or hypothesis.r.any()) and (tables := _as_tables(cells)) is not None:
        source = stratified_exact(tables, alternative)
        pvalue = PValue(source.logpvalue, BY_PROBABILITY)
    else:
        source, n, seed = _enumerated(cells, label), None, None
        pvalue = exact_pvalue(source, hypothesis.r, side, share)
        if len(source.excess) == 1:  # With no covariates it is a table with an empty margin, whose p-value is 1.
            source, pvalue = None, None if cells.covariates else pvalue
    if pvalue is None:
        source, pvalue, notes = None, PValue(math.nan, BY_PROBABILITY), [f"{problem} {_advice(cells)}"]
        warn(notes[0], UndefinedTestWarning)
    else:
        notes += _notes(cells, pvalue)
    if side:
        pvalue = pvalue._replace(convention=f"one-sided, for a {'larger' if side > 0 else 'smaller'} odds ratio")
    return ExactTest(
        hypothesis=label,
        alternative=alternative,
        midp=bool(midp),
        df=hypothesis.df,
        logpvalue=pvalue.log,
        convention=pvalue.convention + ", mid-p" * bool(midp),
        conditions=_conditions(model, cells, hypothesis),
        notes=tuple(notes),
        _null=hypothesis,
        _source=source,
        _unit=float(cells.units[0]),
        _has_odds_ratio=hypothesis.only_slopes(model),
        n_resamples=n,
        seed=seed,
        mc_error=pvalue.mc_error,
    )
