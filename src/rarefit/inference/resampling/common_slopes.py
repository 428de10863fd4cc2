"""The test that an ordinal model's slopes are the same at every threshold, calibrated by simulation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.resampling.slope_scores import SlopeScores
from rarefit._messages import show_some, warn
from rarefit._types import Floats
from rarefit.common.chi_square import log_upper_tail
from rarefit.common.findings import Finding
from rarefit.common.report import DataFrame, Report, Reportable, Table, data_frame, number
from rarefit.common.writing import written
from rarefit.exceptions import ConvergenceWarning
from rarefit.inference.interactions import containing, split_term
from rarefit.inference.resampling.bootstrap import count_extreme
from rarefit.inference.resampling.replicates import ReplicateJob, of_outcomes
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.families.ordinal import Ordinal
from rarefit.models.model import Model
from rarefit.runtime.parallel import Workers, gather_blocks
from rarefit.runtime.seeds import Rng, read_count, read_seed

MAX_RESAMPLES = 1_000_000
MOST_COEFFICIENTS = 500  # Thresholds times slopes; each replicate decomposes a matrix of this order.
_ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class SlopeTest:
    """One score test, with a ``statistic`` on ``df``, which counts only what the data can tell apart.

    ``pvalue`` is the bootstrap's, with its ``mc_error``, and ``pvalue_chi_square`` is the large-sample one.
    """

    statistic: float
    df: int
    pvalue: float
    mc_error: float
    pvalue_chi_square: float


@dataclass(frozen=True, eq=False, repr=False)
class CommonSlopeTest(Reportable, SlopeTest):
    """The score test that every slope is the same at each threshold.

    Attributes
    ----------
    pvalue, mc_error : float
        The bootstrap p-value for all terms together, and its simulation error.
    statistic, df, pvalue_chi_square
        The large-sample test. ``df`` counts only what the data can tell apart.
    terms : mapping
        Those five for each term, with the other slopes kept common; not adjusted for multiple tests.
    n_failed, n_empty_level : int
        Replicates that could not be refitted, and that lack a level which the data have. None is dropped.
    seed : int
        Pass it as ``rng`` to repeat the run.
    title, n_resamples

    Notes
    -----
    The model needs three or more levels and no nominal terms. With fewer than three observed levels, p is 1. If the
    test rejects, its finding writes out the formula with nominal terms.

    The statistic is Rao's, with the expected information. With groups, the score is the integrated likelihood's, and
    the information is approximated by its posterior mean given the random intercepts, less what estimating them takes;
    a tau above 10 is held at 10. Empty levels and separation lower the degrees of freedom, so replicates are ranked by
    their chi-square p-values. A failed refit counts as extreme.
    """

    title: str
    terms: Mapping[str, SlopeTest]
    n_resamples: int
    n_failed: int
    n_empty_level: int
    seed: int
    _relaxed: str

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What the result does and does not show."""
        if not self.df:
            evidence = "The data cannot tell the slopes apart: too few levels occur, or they are separated."
            return (Finding("slopes_untestable", evidence, "The assumption must rest on what you know of the scale."),)
        if self.pvalue > _ALPHA:
            evidence = "A large p-value does not show that the slopes are common: sparse levels give little power."
            return (Finding("inconclusive", evidence, "compare_families() shows whether the model's form matters."),)
        suspects = [name for name, test in self.terms.items() if test.pvalue <= _ALPHA]
        evidence = f"The slopes differ between thresholds{f', notably for {show_some(suspects)}' if suspects else ''}."
        next_step = (
            f"Read a common slope as an average. For a slope at each threshold, {self._relaxed}. Or try another "
            "family or link."
        )
        return (Finding("slopes_differ", evidence, next_step),)

    def _rows(self) -> list[tuple[str, SlopeTest]]:
        return [("(all terms)", self), *self.terms.items()]

    def to_frame(self) -> DataFrame:
        """A row for all terms together, and then one for each."""
        names, tests = zip(*self._rows(), strict=True)
        columns = {field: [getattr(test, field) for test in tests] for field in SlopeTest.__annotations__}
        return data_frame(columns, list(names)).rename_axis("term")

    def report(self) -> Report:
        replicates = f"{self.n_resamples:,} (seed {self.seed}), {self.n_failed:,} failed"
        if self.n_empty_level:
            replicates += f"; all were kept, including {self.n_empty_level:,} that lost a level"
        facts = [
            ("Calibrated p-value", f"{self.pvalue:.3g} (simulation error {self.mc_error:.2g})"),
            ("Replicates", replicates),
        ]
        rows = [
            (name, number(test.statistic), str(test.df), number(test.pvalue, 3), number(test.pvalue_chi_square, 3))
            for name, test in self._rows()
        ]
        table = Table(("", "Score statistic", "df", "Bootstrap p-value", "Chi-square p-value"), rows)
        notes = [*map(str, self.findings), "Report the bootstrap: chi-square is unreliable with sparse levels."]
        return Report(self.title, facts, [table], notes)


def _how_to_relax(model: Model, terms: list[str]) -> str:
    """The formula or the argument that makes these terms nominal, with any that they contain."""
    data, outer = model.data, containing(model.data)
    chosen = [term for term in data.terms if not {term, *outer[term]}.isdisjoint(terms)]
    if (formula := data.formula) is None:
        call = f"again with nominal={[*chosen, *data.nominal_terms]}"
    else:
        new = [split_term(term, formula) for term in chosen if term not in data.nominal_terms]
        inside = " + ".join(":".join(written(name, formula) for name in parts) for parts in new)
        call = repr(f"{formula} + nominal({inside})")
    return f"fit {call}{' and penalty=None' * bool(model.penalty)}"


def _surprise(statistics: Floats) -> list[float]:
    """Minus the log of each chi-square p-value, so that replicates with fewer degrees of freedom compare fairly."""
    return [-log_upper_tail(value, int(df)) if df > 0 else value for value, df in statistics.tolist()]


def _slope_scores(model: Model, start: Floats, signal: Signal) -> SlopeScores:
    """For all the slopes, and then for each term."""
    layout, kernels = model.layout, model.kernels()
    columns = np.linalg.inv(layout.basis[layout.slopes, layout.columns])
    tested = [np.eye(len(columns)), *(np.linalg.qr(columns[:, list(term)])[0] for term in model.data.terms.values())]
    edges = np.cumsum([0, *(each.shape[1] for each in tested)])
    search = model.search(kernels=kernels, thorough=not model.random, moderate=True, signal=signal)
    return SlopeScores(search, kernels.family, start, np.hstack(tested).T.copy(), edges)


def common_slope_test(null: Estimate, n_resamples: int, rng: Rng, workers: Workers) -> CommonSlopeTest:
    model = given = null.model
    if not isinstance(model.family, Ordinal):
        raise ValueError("common_slope_test is for ordinal outcomes, and this one is binary. Fit it with ordinal().")
    if model.family.n_thresholds < 2:
        raise ValueError("The outcome has 2 levels and so one threshold; common slopes are an assumption from 3 on.")
    if not model.data.names:
        raise ValueError("The model has no predictors, so it has no slopes to test.")
    if nominal := model.data.nominal_terms:
        advice = f"To test whether a nominal term's slopes are equal, call test({f'equal({nominal[0]})'!r})."
        if common := [term for term in model.data.terms if term not in nominal]:
            advice += f" For another term, {_how_to_relax(model, common[:1])}, and test {f'equal({common[0]})'!r}."
        raise ValueError(f"common_slope_test is for a fit whose slopes are all common. {advice}")
    if (size := (len(model.family.kept_levels) - 1) * len(model.data.names)) > MOST_COEFFICIENTS:
        raise ValueError(
            f"Separate slopes would number {size:,}, and at most {MOST_COEFFICIENTS} can be tested. Fit fewer "
            "predictors, or join levels with merge_levels."
        )
    n, seed = read_count(n_resamples, "n_resamples", MAX_RESAMPLES), read_seed(rng)
    if model.penalty:
        model = Model(model.family)
        null = estimate(model)
    statistic, cells = partial(_slope_scores, model, null.restart()), np.arange(model.design.n_cells)
    own = of_outcomes(statistic(Signal()), model.family.outcome.reshape(1, len(cells), -1), cells, Signal())[0]
    if not null.converged or np.isnan(own).any():
        raise ArithmeticError("The test needs the maximum-likelihood fit, which did not converge.")
    blocks = gather_blocks(ReplicateJob(statistic, null.theta, seed, n), n, workers)
    replicates, tests = np.concatenate(blocks)[:, 0], []
    for j in range(0, len(own) - 1, 2):
        surprise, *simulated = _surprise(np.vstack([own[j : j + 2], replicates[:, j : j + 2]]))
        p = (1 + count_extreme(np.array(simulated), surprise)) / (1 + n)
        tests.append(SlopeTest(float(own[j]), int(own[j + 1]), p, math.sqrt(p * (1 - p) / n), math.exp(-surprise)))
    if n_failed := int(np.isnan(replicates[:, 0]).sum()):
        warn(f"{n_failed:,} of {n:,} replicates could not be refitted; they raise the p-value.", ConvergenceWarning)
    terms = dict(zip(model.layout.terms, tests[1:], strict=True))
    cutoff = max(_ALPHA, min(test.pvalue for test in terms.values()))
    return CommonSlopeTest(
        **vars(tests[0]),
        title=f"Test of common slopes in the {model.family.title} of {model.data.outcome_name}",
        terms=terms,
        n_resamples=n,
        n_failed=n_failed,
        n_empty_level=int((replicates[:, -1] < own[-1]).sum()),
        seed=seed,
        _relaxed=_how_to_relax(given, [term for term, test in terms.items() if test.pvalue <= cutoff]),
    )
