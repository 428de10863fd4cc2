"""How often each test rejects on the user's own design, under the null and under a given effect."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.resampling.replicates import Replicator
from rarefit._kernels.resampling.samplers import Simulated
from rarefit._messages import counted
from rarefit._types import Floats
from rarefit.common.chi_square import read_fraction
from rarefit.common.findings import Finding
from rarefit.common.report import Report, Reportable, Table, number
from rarefit.diagnostics.trials import MAX_SIMULATIONS, STREAMS_APART, Trials, rate_error
from rarefit.inference.curved import CurvedProfile
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.resampling.bootstrap import MAX_RESAMPLES, check_resolution, count_extreme, double_pvalue
from rarefit.inference.resampling.refits import batch_size, refit
from rarefit.inference.resampling.replicates import Comparison, ReplicateJob
from rarefit.inference.restrictions import describe, read_finite
from rarefit.models.estimation import Estimate
from rarefit.models.parameters import Curved
from rarefit.runtime.parallel import Progress, Workers, run_blocks
from rarefit.runtime.seeds import Rng, read_count, read_seed

_TESTS = {"wald": "Wald", "lr": "Likelihood-ratio", "bootstrap": "Bootstrap"}
# A bootstrap is given up once its extreme replicates exceed twice alpha by this count and share, far beyond chance.
_SPARE_COUNT, _SPARE_SHARE = 9, 0.1


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Calibration(Reportable):
    """Rejection rates, by ``"wald"``, ``"lr"`` and ``"bootstrap"``. An undefined test counts as not rejecting.

    Attributes
    ----------
    size : mapping
        The rates when the null is true.
    power : mapping or None
        The same when ``effect`` is true.
    n_undefined : mapping
        The null simulations in which each test did not exist, as Wald's does not under separation.
    null_tau : float or None
        The tau of the null fit, which the simulations take as true.
    null_random : mapping
        All its standard deviations and correlations, by name.
    hypothesis, alpha, n_simulations, n_resamples, double, seed

    Notes
    -----
    For power, the other parameters are those of the fit with the tested value held at ``effect``. Each data set's
    bootstrap stops once its p-value is clearly far above ``alpha``, which leaves about 150 refits. The rates assume the
    fitted model, so a null fit with a tau of 0 says nothing of stronger clustering.
    """

    hypothesis: str
    effect: str | None
    alpha: float
    n_simulations: int
    n_resamples: int
    double: bool
    seed: int
    null_tau: float | None
    null_random: Mapping[str, float]
    size: Mapping[str, float]
    power: Mapping[str, float] | None
    n_undefined: Mapping[str, int]

    def _errors(self, rates: Mapping[str, float]) -> dict[str, float]:
        return {test: rate_error(rate, self.n_simulations) for test, rate in rates.items()}

    @property
    def size_error(self) -> Mapping[str, float]:
        """The standard errors of ``size``."""
        return self._errors(self.size)

    @property
    def power_error(self) -> Mapping[str, float] | None:
        """The standard errors of ``power``."""
        return None if self.power is None else self._errors(self.power)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The tests whose size is clearly above or below ``alpha``."""
        found, margin = [], 3 * rate_error(self.alpha, self.n_simulations)
        for test, size in self.size.items():
            name = _TESTS[test] if test == "wald" else _TESTS[test].lower()
            evidence = f"The {name} test rejects {size:.1%} of true nulls at a nominal {self.alpha:.3g}."
            if size > self.alpha + margin:
                found.append(Finding("liberal_test", evidence, "Its p-values are too small on this design."))
            elif size < self.alpha - margin and self.n_undefined[test] < self.n_simulations:
                found.append(Finding("conservative_test", evidence, "It loses power on this design."))
        return tuple(found)

    def report(self) -> Report:
        header = ["Test", "Size", "Undefined", *["Power"] * (self.power is not None)]
        rows = []
        for test in self.size:
            size, *power = (
                f"{rates[test]:.1%} ± {100 * self._errors(rates)[test]:.1f}"
                for rates in (self.size, self.power)
                if rates
            )
            rows.append((_TESTS[test], size, f"{self.n_undefined[test]:,}", *power))
        known = [f"{name} = {number(value)}" for name, value in self.null_random.items() if not math.isnan(value)]
        truth = "the null fit" + f", with {', '.join(known)}" * bool(known)
        facts = [("Simulations", f"{self.n_simulations:,} from {truth} (seed {self.seed})")]
        if self.n_resamples:
            facts.append(("Bootstrap", f"{'double' if self.double else 'single'}, {self.n_resamples:,} replicates"))
        if self.effect:
            facts.append(("Power at", self.effect))
        notes = [*map(str, self.findings), "Rates are given ± one standard error, and assume the fitted model."]
        title = f"Rejection rates for {self.hypothesis}, at a nominal {self.alpha:.3g}"
        return Report(title, facts, [Table(header, rows)], notes)


@dataclass(frozen=True, eq=False)
class _Simulations(Trials):
    """Task i gives the three p-values of data set i."""

    n_resamples: int

    def start(self, signal: Signal) -> Callable[[int, int], Floats]:
        job, hypothesis = self.replicates, self.hypothesis
        model, statistic = self.comparison.model, self.comparison.refit(signal)
        replicator, batch = job.replicator(signal), batch_size(model)

        def run(first: int, count: int) -> Floats:
            rows: list[list[float]] = []
            while len(rows) < count and not signal.stop:
                counts = self.counts(first + len(rows), min(batch, count - len(rows)))
                fits = refit(self.comparison, statistic, hypothesis, counts, signal)
                pairs = np.column_stack([fits.wald, fits.lr]).tolist()
                rows += [[math.exp(hypothesis.logpvalue(each)) for each in pair] for pair in pairs]
            return np.array([(*row, self._bootstrap(replicator, first + i)) for i, row in enumerate(rows)])

        return run

    def _bootstrap(self, replicator: Replicator, index: int) -> float:
        """The p-value, or 1 as soon as it is clearly far above alpha."""
        n, double = self.n_resamples, self.replicates.double
        observed = float(self.statistics(replicator, index, 1)[0]) if n else math.nan
        if math.isnan(observed):
            return math.nan
        null_fit, stream = Simulated(replicator.null_fit()), (index + 1) * STREAMS_APART
        first, second, done = np.empty(n), np.empty(n), 0
        while done < n:
            part = slice(done, min(n, max(20, done * 3 // 2)))
            block = replicator.run(null_fit, stream + done, part.stop - done, double)
            first[part], second[part] = block[:, 0, 0], block[:, -1, 0]
            done = part.stop
            if count_extreme(first[:done], observed) > _SPARE_COUNT + (_SPARE_SHARE + 2 * self.alpha) * done:
                return 1.0
        return double_pvalue(observed, first, second) if double else (1 + count_extreme(first, observed)) / (1 + n)


def calibrate(
    estimate: Estimate,
    hypothesis: Hypothesis,
    alpha: float,
    n_simulations: int,
    effect: ArrayLike | None,
    n_resamples: int,
    double: bool,
    rng: Rng,
    workers: Workers,
    progress: Progress,
) -> Calibration:
    alpha = read_fraction(alpha, "alpha", 0.05)
    n, seed = read_count(n_simulations, "n_simulations", MAX_SIMULATIONS), read_seed(rng)
    if n_resamples != 0:
        n_resamples = read_count(n_resamples, "n_resamples", MAX_RESAMPLES)
        check_resolution(n_resamples, alpha)
    null = hypothesis.restriction(estimate.model)
    alternative, label = (None, None) if effect is None else _read_effect(estimate, hypothesis, effect)
    theta = _truth(*estimate.refit(null))
    comparison = Comparison(estimate.model, null, theta, estimate.cone is not None)
    double = bool(double) and comparison.has_nuisance
    job = ReplicateJob(comparison.likelihood_ratio, theta, seed, n * (1 + n_resamples), double)
    tests = list(enumerate(_TESTS))[: 3 if n_resamples else 2]

    def simulate(truth: Floats) -> tuple[dict[str, float], dict[str, int]]:
        rejected, undefined = np.zeros(3, int), np.zeros(3, int)
        simulations = _Simulations(comparison, job, hypothesis, truth, alpha, n_resamples)
        with closing(run_blocks(simulations, 0, n, workers, progress)) as blocks:
            for _, _, pvalues in blocks:
                rejected += simulations.rejects(pvalues).sum(axis=0)
                undefined += np.isnan(pvalues).sum(axis=0)
        return {test: int(rejected[j]) / n for j, test in tests}, {test: int(undefined[j]) for j, test in tests}

    size, n_undefined = simulate(theta)
    power = None if alternative is None else simulate(alternative)[0]
    layout = estimate.model.layout
    random = {each.name: each.at(theta) for each in layout.random}
    tau = random[layout.tau.name] if layout.tau else None
    return Calibration(
        hypothesis.label, label, alpha, n, n_resamples, job.double, seed, tau, random, size, power, n_undefined
    )


def _truth(theta: Floats, value: float) -> Floats:
    if math.isnan(value):
        raise ArithmeticError("The simulations need a restricted fit, which did not converge.")
    return theta


def _read_effect(estimate: Estimate, hypothesis: Hypothesis, effect: ArrayLike) -> tuple[Floats, str]:
    """The fit in which the effect is true, and its label."""
    values, model = read_finite(effect, "effect").ravel(), estimate.model
    if len(hypothesis.random) > 1:
        raise ValueError(f"effect cannot set several of {', '.join(hypothesis.random)}. Find the power for each alone.")
    if len(values) != (size := len(hypothesis.R) or 1):
        raise ValueError(f"effect needs {counted(size, 'value')} for {hypothesis.label}, but has {len(values)}.")
    if not hypothesis.random:
        restriction = model.layout.restriction(hypothesis.R, values)
        return _truth(*estimate.refit(restriction)), describe(hypothesis.R, values, model.layout.names)
    parameter, value = hypothesis.tested(model)[0], float(values[0])
    low, high = parameter.edges if isinstance(parameter, Curved) else (0, model.largest_sd)
    if not low <= value < high:
        raise ValueError(f"effect is the true {parameter.name}, which must be from {low:g} to {high:g}, not {value:g}.")
    if isinstance(parameter, Curved):
        theta = _truth(*CurvedProfile(estimate, parameter).refit(value))
    else:
        theta = _truth(*estimate.refit(parameter.held_at(value)))
    if math.isnan(parameter.at(theta)):
        raise ValueError(
            f"With {parameter.name} = {value:g}, the best fit has a standard deviation of 0, so there is no "
            "correlation to detect. Leave out effect."
        )
    return theta, f"{parameter.name} = {value:g}"
