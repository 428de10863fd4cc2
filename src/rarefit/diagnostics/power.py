"""The default test's power and size before there are data, and the smallest design that is large enough."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rarefit._messages import counted, show
from rarefit._types import Floats, frozen
from rarefit._version import __version__
from rarefit.common.chi_square import read_fraction, read_side
from rarefit.common.report import Report, Reportable, Table, number
from rarefit.diagnostics.assumptions import read_assumed, theta_of, under_null
from rarefit.diagnostics.trials import MAX_SIMULATIONS, Rate, Trials, default_rate, rate_error
from rarefit.inference.asymptotic import hypothesis_of
from rarefit.inference.resampling.replicates import Comparison, ReplicateJob, draw_counts
from rarefit.inference.restrictions import read_finite
from rarefit.models.model import Model
from rarefit.runtime.parallel import Progress, Workers
from rarefit.runtime.progress import tracking
from rarefit.runtime.seeds import read_count

_CLEAR = 2  # Standard errors between a power and the target.
_CURVE_POINTS, _QUICK_SHARE, _FEWEST = 5, 4, 100  # A size is first tried on a quarter of the simulations.
_SIDES = {"two-sided": "two-sided", "less": "one-sided (less)", "greater": "one-sided (greater)"}


def _percent(rate: float, error: float) -> str:
    return f"{rate:.1%} ± {100 * error:.1f}"


def _listed(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {number(value)}" for name, value in values.items())


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Power(Reportable):
    """How often the default, calibrated test rejects on a planned design. An undefined test does not reject.

    Attributes
    ----------
    power, size : float
        The rates at ``assumed`` and at ``null``.
    mc_error, size_error : float
        Their standard errors from simulation.
    assumed, null : mapping
        Every parameter's assumed value, and the nearest values at which the hypothesis is true.
    undefined : float
        About what share of the trials at ``assumed`` had no test.
    model, design : str
        Descriptions, as in `methods`.
    alternative, alpha, n_simulations, seed
    """

    power: float
    size: float
    mc_error: float
    size_error: float
    undefined: float
    hypothesis: str
    alternative: str
    alpha: float
    n_simulations: int
    seed: int
    assumed: Mapping[str, float]
    null: Mapping[str, float]
    model: str
    design: str

    def methods(self) -> str:
        """A paragraph for a protocol."""
        return (
            f"Power was estimated from {self.n_simulations:,} simulated trials of {self.design} (rarefit "
            f"{__version__}, seed {self.seed}), under the {self.model}, assuming {_listed(self.assumed)}. The "
            f"{_SIDES[self.alternative]} likelihood-ratio test of {self.hypothesis} at the {100 * self.alpha:g}% "
            f"level, calibrated by simulation where the data need it, has a power of {self.power:.1%} (Monte Carlo "
            f"standard error {self.mc_error:.1%}) and a type I error rate of {self.size:.1%} ({self.size_error:.1%})."
        )

    def report(self) -> Report:
        changed = {name: value for name, value in self.null.items() if value != self.assumed[name]}
        facts = [
            ("Power", _percent(self.power, self.mc_error)),
            ("Size", _percent(self.size, self.size_error) + f", with {_listed(changed)}" * bool(changed)),
            ("Model", self.model),
            ("Design", self.design),
            ("Assumed", _listed(self.assumed)),
            ("Simulations", f"{self.n_simulations:,} for each rate (seed {self.seed})"),
        ]
        notes = ["Rates are given ± one standard error of simulation. Doubt about the assumed values is not included."]
        if not changed:
            notes.append("The hypothesis is true at the assumed values, so the power is the size.")
        if self.undefined:
            notes.append(f"The test did not exist in about {self.undefined:.1%} of trials, counted as not rejecting.")
        test = f"{_SIDES[self.alternative]} calibrated test of {self.hypothesis}"
        return Report(f"Power of the {test}, at {self.alpha:.3g}", facts, notes=notes)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class PowerCurve(Reportable):
    """Power by the size of the design. `rarefit.plot.power` draws it.

    Attributes
    ----------
    sizes, power, mc_error, n_simulations : ndarray
        For each size that was tried, in order.
    smallest : number or None
        The smallest size whose estimated power reaches ``target``, if power rises with size. None if none does.
    bounds : tuple
        The smallest size that is not clearly too small, and the first that is clearly enough, by two standard
        errors. Either is None if no size is.
    result : Power
        At ``smallest`` or, without one, at the largest size.
    """

    sizes: Floats
    power: Floats
    mc_error: Floats
    n_simulations: Floats
    target: float
    smallest: Any
    bounds: tuple[Any, Any]
    result: Power

    def _conclusion(self) -> str:
        target, (low, high) = f"{100 * self.target:g}% power", self.bounds
        if self.smallest is None:
            return f"No size up to {self.sizes[-1]:g} reached {target}."
        span = f"{low:g} or more" if high is None else f"from {low:g} to {high:g}"
        doubt = f"; within simulation error, it is {span}" * (low != high)
        return f"Of the sizes considered, the smallest with {target} is {self.smallest:g}{doubt}."

    def methods(self) -> str:
        """A paragraph for a protocol."""
        return f"{self._conclusion()} {self.result.methods()}"

    def report(self) -> Report:
        columns = zip(self.sizes, self.power, self.mc_error, self.n_simulations, strict=True)
        rows = [(f"{size:g}", _percent(power, error), f"{n:,}") for size, power, error, n in columns]
        own, at = self.result.report(), self.sizes[-1] if self.smallest is None else self.smallest
        facts = dict(own.facts)
        shown = [(f"At {at:g}", f"{facts['Design']}; true nulls rejected: {facts['Size']}")]
        shown += [("Model", facts["Model"]), ("Assumed", facts["Assumed"]), ("Seed", str(self.result.seed))]
        table = Table(["Size of design", "Power", "Simulations"], rows)
        return Report(own.title, shown, [table], [self._conclusion(), *own.notes])


@dataclass(frozen=True)
class Plan:
    """What is assumed and tested, whatever the design."""

    h: object
    params: Any
    sd: Any
    corr: Any
    alpha: float
    alternative: str
    n_simulations: int
    seed: int
    workers: Workers

    def __post_init__(self) -> None:
        vars(self)["alpha"] = read_fraction(self.alpha, "alpha", 0.05)
        vars(self)["n_simulations"] = read_count(self.n_simulations, "n_simulations", MAX_SIMULATIONS)


@dataclass(eq=False)
class _Study:
    """A plan on one design. The model's own outcome is a stand-in."""

    model: Model
    plan: Plan
    advance: Callable[[int], None]
    _rates: dict[tuple[object, ...], Rate] = field(default_factory=dict)

    def __post_init__(self) -> None:
        plan, model = self.plan, self.model.with_family(self.model.family.for_any_outcome())
        self.assumed, self.hypothesis = (
            read_assumed(model, plan.params, plan.sd, plan.corr),
            hypothesis_of(model, plan.h),
        )
        self.side = read_side(plan.alternative, self.hypothesis.df, self.hypothesis.boundary)
        self.null = under_null(model, self.assumed, self.hypothesis)
        # Kernels tune their integrals to a model's outcome, so give it a typical one.
        family = model.family.with_counts(draw_counts(model, theta_of(model, self.assumed), 0, 0, 1)[0])
        self.typical = model.with_family(family.for_any_outcome())
        try:
            start = theta_of(self.typical, self.null)
        except ValueError as error:
            raise ValueError(f"The other assumed values do not allow {self.hypothesis.label}. {error}") from None
        self.comparison = Comparison(self.typical, self.hypothesis.restriction(self.typical), start)

    def rate(self, values: Mapping[str, float], n: int) -> Rate:
        if (key := (n, *values.values())) in self._rates:
            return self._rates[key]
        plan, comparison = self.plan, self.comparison
        job = ReplicateJob(comparison.likelihood_ratio, comparison.start, plan.seed, n)
        trials = Trials(comparison, job, self.hypothesis, theta_of(self.typical, values), plan.alpha)
        self._rates[key] = default_rate(trials, plan.alternative, self.side, n, plan.workers, self.advance)
        return self._rates[key]

    def result(self) -> Power:
        plan, model, data = self.plan, self.model, self.model.data
        power, size = (self.rate(values, plan.n_simulations) for values in (self.assumed, self.null))
        title = model.family.title + f" with {model.random.description}" * bool(model.random)
        title += f" ({data.formula}" + f", penalty={model.penalty.name!r}" * bool(model.penalty) + ")"
        parts = [f"{counted(len(each.labels), 'cluster')} ({each.name})" for each in data.groupings]
        parts += [counted(len(data.strata.labels), "matched set")] if data.strata else []
        design = " in ".join([counted(model.family.n_trials, "observation"), *parts[::-1]])
        rates = power.value, size.value, power.error, size.error, power.undefined
        test = self.hypothesis.label, plan.alternative, plan.alpha, plan.n_simulations, plan.seed
        return Power(*rates, *test, self.assumed, self.null, title, design)


def find_power(model: Model, plan: Plan, progress: Progress) -> Power:
    with tracking(progress, None) as advance:
        return _Study(model, plan, advance).result()


def trace_power(
    model_of: Callable[[Any], Model], sizes: Any, target: float, plan: Plan, progress: Progress
) -> PowerCurve:
    """Spread a few sizes over the range, then bisect. Only those near the target get all the simulations."""
    target, allowed, n = read_fraction(target, "target", 0.8), _read_sizes(sizes), plan.n_simulations
    studies: dict[int, _Study] = {}
    found: dict[int, tuple[Rate, int]] = {}

    def is_clear(k: int) -> bool:
        rate, count = found[k]
        return abs(rate.value - target) > _CLEAR * max(rate.error, rate_error(target, count))

    def reaches(k: int) -> bool:
        if k not in studies:
            study = studies[k] = _Study(model_of(allowed[k]), plan, advance)
            for count in min(max(n // _QUICK_SHARE, _FEWEST), n), n:
                found[k] = study.rate(study.assumed, count), count
                if is_clear(k):
                    break
        return found[k][0].value >= target

    with tracking(progress, None) as advance:
        for k in np.linspace(0, len(allowed) - 1, _CURVE_POINTS).round().astype(int).tolist():
            reaches(k)
        while True:
            low = max((k for k in found if not reaches(k)), default=-1)
            high = min((k for k in found if k > low), default=low)
            if high - low > 1:
                reaches((low + high) // 2)
            elif found[high][1] < n:  # The size that is reported gets them all, which may send the search on.
                found[high] = studies[high].rate(studies[high].assumed, n), n
            else:
                break
        result = studies[high].result()
    first = max((k for k in found if is_clear(k) and not reaches(k)), default=-1) + 1
    enough = min((k for k in found if k > low and is_clear(k)), default=None)
    bounds = allowed[first] if first < len(allowed) else None, None if enough is None else allowed[enough]
    rows = [(allowed[k], rate.value, rate.error, count) for k, (rate, count) in sorted(found.items())]
    tried, power, error, counts = (frozen(np.array(column)) for column in zip(*rows, strict=True))
    return PowerCurve(tried, power, error, counts, target, allowed[high] if high > low else None, bounds, result)


def _read_sizes(sizes: Any) -> Sequence[Any]:
    """In order, and of the user's own type."""
    if not isinstance(sizes, Iterable) or not len(read_finite(values := list(sizes), "sizes")):
        raise ValueError(f"sizes must list the sizes to choose from, such as range(10, 101, 2), not {show(sizes)}.")
    return sorted(set(values))
