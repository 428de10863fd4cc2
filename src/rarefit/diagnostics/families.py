"""The three ordinal families fitted to the same rows, side by side."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from rarefit._messages import show_some
from rarefit._optional import require
from rarefit._types import Floats, frozen
from rarefit.common.chi_square import read_level
from rarefit.common.findings import Finding
from rarefit.common.report import Report, Reportable, Table, number
from rarefit.inference.asymptotic import hypothesis_of, lr_test
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.profiles import profile_intervals
from rarefit.inference.resampling.bootstrap import bootstrap_test
from rarefit.inference.restrictions import describe
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.families import ORDINAL_FAMILIES
from rarefit.models.families.ordinal import Ordinal
from rarefit.models.model import Model
from rarefit.models.parameters import Parameter
from rarefit.runtime.parallel import Workers
from rarefit.runtime.seeds import Rng, read_seed

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class FamilyComparison(Reportable):
    """The three ordinal families, fitted to the same rows. Every array has a row for each of ``families``.

    Attributes
    ----------
    links : tuple of str
    loglik, aic : ndarray of shape (3,)
        At the estimates, without any penalty.
    names : tuple of str
        The coefficients or contrasts that the hypotheses concern.
    estimates, low, high : ndarray of shape (3, len(names))
        With their profile intervals.
    hypotheses : tuple of str
    pvalues : ndarray of shape (3, len(hypotheses))
        Likelihood-ratio tests: by the double bootstrap with this ``seed`` or, if that is None, by chi-square.
    """

    outcome_name: str
    families: tuple[str, ...]
    links: tuple[str, ...]
    loglik: Floats
    aic: Floats
    names: tuple[str, ...]
    estimates: Floats
    low: Floats
    high: Floats
    hypotheses: tuple[str, ...]
    pvalues: Floats
    confidence_level: float
    seed: int | None
    _hypothesis_of_name: tuple[int, ...]

    @property
    def agrees(self) -> bool:
        """Whether all families reject the same hypotheses, with effects in the same direction."""
        return not self.findings

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Where the families disagree, or a fit failed."""
        findings, alpha = [], 1 - self.confidence_level
        families, advice = np.array(self.families), "Choose by how the outcome arises, not by p-value, and report all."
        if (failed := np.isnan(self.pvalues).any(axis=1)).any():
            evidence = f"A fit did not converge in {show_some(families[failed])}."
            findings.append(Finding("not_converged", evidence, "Simplify the model."))
        for label, pvalues in zip(self.hypotheses, self.pvalues.T, strict=True):
            rejects, keeps = pvalues <= alpha + 1e-12, pvalues > alpha + 1e-12
            if rejects.any() and keeps.any():
                evidence = (
                    f"The conclusion depends on the family: {label} is rejected at the {100 * alpha:g}% level by "
                    f"{show_some(families[rejects])} but not by {show_some(families[keeps])} (p-values from "
                    f"{np.nanmin(pvalues):.3g} to {np.nanmax(pvalues):.3g})."
                )
                findings.append(Finding("families_disagree", evidence, advice))
        for name, low, high in zip(self.names, self.low.T, self.high.T, strict=True):
            if (low > 0).any() and (high < 0).any():
                evidence = (
                    f"The direction depends on the family: the interval of {name} is above 0 in "
                    f"{show_some(families[low > 0])} and below 0 in {show_some(families[high < 0])}."
                )
                findings.append(Finding("families_disagree", evidence, advice))
        return tuple(findings)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each name and family. The p-value is that of the hypothesis that the name belongs to."""
        pandas = require("pandas", "formula")
        columns = {"estimate": self.estimates, "profile_low": self.low, "profile_high": self.high}
        columns["pvalue"] = self.pvalues[:, self._hypothesis_of_name]
        flat = {name: values.T.ravel() for name, values in columns.items()}
        flat |= {"loglik": np.tile(self.loglik, len(self.names)), "aic": np.tile(self.aic, len(self.names))}
        index = pandas.MultiIndex.from_product([self.names, self.families], names=["name", "family"])
        return cast("pd.DataFrame", pandas.DataFrame(flat, index=index))

    def report(self) -> Report:
        rows = [["Link", *self.links]]
        for i, label in enumerate(self.hypotheses):
            for j in (j for j, owner in enumerate(self._hypothesis_of_name) if owner == i):
                rows.append([self.names[j], *map(number, self.estimates[:, j])])
                limits = zip(self.low[:, j], self.high[:, j], strict=True)
                rows.append(["  interval", *(f"{number(low)} to {number(high)}" for low, high in limits)])
            rows.append([f"  p-value of {label}", *(number(p, 3) for p in self.pvalues[:, i])])
        rows.append(["Log-likelihood", *(f"{value:.2f}" for value in self.loglik)])
        rows.append(["AIC", *(f"{value:.2f}" for value in self.aic)])
        notes = [*map(str, self.findings), "Slopes have a different scale in each family: compare signs and p-values."]
        tests = "chi-square; with sparse data, pass n_resamples= to calibrate them"
        facts = [
            ("Conclusion", "the same in all three" if self.agrees else "not the same in all three"),
            ("Intervals", f"{100 * self.confidence_level:g}% profile"),
            ("Tests", f"likelihood ratio, by {tests if self.seed is None else f'double bootstrap (seed {self.seed})'}"),
        ]
        return Report(f"Ordinal families for {self.outcome_name}", facts, [Table(["", *self.families], rows)], notes)


def _hypotheses(model: Model, h: object) -> list[Hypothesis]:
    layout = model.layout
    chosen = list(layout.terms) or [each.name for each in layout.random] if h is None else [h]
    found = [hypothesis_of(model, each) for each in chosen]
    for hypothesis in found:
        if np.delete(hypothesis.R, layout.slopes, axis=1).any() or hypothesis.r.any():
            raise ValueError(
                f"{hypothesis.label} means something different in each family, since their thresholds and scales "
                "differ. Compare a hypothesis that slopes are 0 or equal."
            )
    return found


def _tested(model: Model, hypothesis: Hypothesis) -> list[Parameter]:
    if hypothesis.random is not None:
        return [model.layout.random_names[hypothesis.random]]
    names = [describe(row[None], np.zeros(1), model.layout.names).removesuffix(" = 0") for row in hypothesis.R]
    return list(map(Parameter, model.layout.rows(hypothesis.R), names))


def _estimates(fit: Estimate, hypotheses: list[Hypothesis], confidence_level: float) -> Floats:
    """Three rows: the estimates of what the hypotheses set to 0, and their low and high limits."""
    chosen = [each for hypothesis in hypotheses for each in _tested(fit.model, hypothesis)]
    return np.vstack([[fit.value_of(each) for each in chosen], profile_intervals(fit, chosen, confidence_level).T])


def compare_families(
    own: Estimate, h: object, confidence_level: float, n_resamples: int | None, rng: Rng, workers: Workers
) -> FamilyComparison:
    model, level = own.model, read_level(confidence_level)
    if not isinstance(model.family, Ordinal):
        raise ValueError("compare_families is for ordinal outcomes, and this one is binary, where the families agree.")
    if n_resamples is None and rng is not None:
        raise ValueError("rng is used only by the bootstrap. Pass n_resamples= too, or leave rng out.")
    hypotheses = _hypotheses(model, h)
    if not hypotheses:
        raise ValueError("The model has no predictors or groups, so every family gives the same fit.")
    link = model.family.link.name
    links = {name: link if link in family.links else family.links[0] for name, family in ORDINAL_FAMILIES.items()}
    families = (family(model.data, links[name]) for name, family in ORDINAL_FAMILIES.items())
    fits = [own if type(each) is type(model.family) else estimate(model.with_family(each)) for each in families]
    seed = None if n_resamples is None else read_seed(rng)

    def pvalue(fit: Estimate, hypothesis: Hypothesis) -> float:
        if not fit.converged:
            return math.nan
        if n_resamples is None:
            return lr_test(fit, hypothesis).pvalue
        null = hypothesis.restriction(fit.model)
        return bootstrap_test(fit, null, "", n_resamples=n_resamples, double=True, rng=seed, workers=workers).pvalue

    pvalues = np.array([[pvalue(fit, hypothesis) for hypothesis in hypotheses] for fit in fits])
    owned = [(i, each.name) for i, hypothesis in enumerate(hypotheses) for each in _tested(model, hypothesis)]
    owners, names = zip(*owned, strict=True)
    estimates, low, high = frozen(np.stack([_estimates(fit, hypotheses, level) for fit in fits], axis=1))
    return FamilyComparison(
        outcome_name=model.data.outcome_name,
        families=tuple(links),
        links=tuple(links.values()),
        loglik=frozen(np.array([fit.plain_loglik for fit in fits])),
        aic=frozen(np.array([fit.aic for fit in fits])),
        names=names,
        estimates=estimates,
        low=low,
        high=high,
        hypotheses=tuple(hypothesis.label for hypothesis in hypotheses),
        pvalues=frozen(pvalues),
        confidence_level=level,
        seed=seed,
        _hypothesis_of_name=owners,
    )
