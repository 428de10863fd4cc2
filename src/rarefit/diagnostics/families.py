"""The three ordinal families fitted to the same rows, side by side."""

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, cast

import numpy as np

from rarefit._messages import show_some
from rarefit._optional import require
from rarefit._types import Floats, frozen
from rarefit.common.chi_square import read_level
from rarefit.common.findings import Finding
from rarefit.common.report import Report, Reportable, Table, number
from rarefit.inference.asymptotic import hypothesis_of
from rarefit.inference.calibrated.digits import describe_calibration, limits_text, pvalue_text
from rarefit.inference.calibrated.method import Method, Test
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.families import ORDINAL_FAMILIES
from rarefit.models.families.ordinal import Ordinal
from rarefit.models.model import Model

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
        With their intervals, as in each family's summary.
    hypotheses : tuple of str
    outcome_name, confidence_level, seed

    Notes
    -----
    The families keep the fit's groups, weights, offset, penalty and link, except that the adjacent family has only the
    logit. Slopes have a different scale in each, so a hypothesis can say that slopes are 0 or equal, or that tau is 0,
    but cannot name a threshold or another value.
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
    confidence_level: float
    seed: int | None
    _hypothesis_of_name: tuple[int, ...]
    _tests: tuple[tuple[Test, ...], ...]
    _profile_limits: Floats

    @property
    def pvalues(self) -> Floats:
        """Of shape (3, len(hypotheses)): calibrated with ``seed`` or, if that is None, by chi-square."""
        return np.array([[test.pvalue for test in tests] for tests in self._tests])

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
        columns = {"estimate": self.estimates, "low": self.low, "high": self.high}
        references = np.array([[test.reference for test in tests] for tests in self._tests])
        columns |= {"pvalue": self.pvalues[:, self._hypothesis_of_name]}
        columns |= {"reference": references[:, self._hypothesis_of_name]}
        columns["profile_low"], columns["profile_high"] = self._profile_limits
        flat = {name: values.T.ravel() for name, values in columns.items()}
        flat |= {"loglik": np.tile(self.loglik, len(self.names)), "aic": np.tile(self.aic, len(self.names))}
        index = pandas.MultiIndex.from_product([self.names, self.families], names=["name", "family"])
        return cast("pd.DataFrame", pandas.DataFrame(flat, index=index))

    def report(self) -> Report:
        rows = [["Link", *self.links]]
        for i, (label, *tests) in enumerate(zip(self.hypotheses, *self._tests, strict=True)):
            for j in (j for j, owner in enumerate(self._hypothesis_of_name) if owner == i):
                rows.append([self.names[j], *map(number, self.estimates[:, j])])
                entries = zip(self.estimates[:, j], self.low[:, j], self.high[:, j], tests, strict=True)
                rows.append(["  interval", *(limits_text(*entry, False) for entry in entries)])
            rows.append([f"  p-value of {label}", *(pvalue_text(test, 1 - self.confidence_level) for test in tests)])
            rows.append(["  reference", *(test.reference for test in tests)])
        rows.append(["Log-likelihood", *(f"{value:.2f}" for value in self.loglik)])
        rows.append(["AIC", *(f"{value:.2f}" for value in self.aic)])
        notes = [*map(str, self.findings), "Slopes have a different scale in each family: compare signs and p-values."]
        facts = [
            ("Conclusion", "the same in all three" if self.agrees else "not the same in all three"),
            ("Intervals", f"{100 * self.confidence_level:g}% {'profile' if self.seed is None else 'calibrated'}"),
            *describe_calibration([test for tests in self._tests for test in tests]),
        ]
        return Report(f"Ordinal families for {self.outcome_name}", facts, [Table(["", *self.families], rows)], notes)


def _hypotheses(model: Model, h: object) -> list[Hypothesis]:
    layout = model.layout
    chosen = list(layout.terms) or [each.name for each in layout.random] if h is None else [h]
    found = [hypothesis_of(model, each) for each in chosen]
    for hypothesis in found:
        if not hypothesis.only_slopes(model) or hypothesis.r.any():
            raise ValueError(
                f"{hypothesis.label} means something different in each family, since their thresholds and scales "
                "differ. Compare a hypothesis that slopes are 0 or equal."
            )
    return found


def _infer(
    fit: Estimate, hypotheses: list[Hypothesis], shown: list[bool], confidence_level: float, method: Method
) -> tuple[tuple[Test, ...], Floats]:
    """The tests, and five rows for what they set to 0: the estimates, their limits, and their profile limits."""
    singles = [
        hypothesis_of(fit.model, each.random[k]) if each.random else Hypothesis(each.R[[k]], each.r[[k]], each.label)
        for each in hypotheses
        for k in range(len(each.random or each.R))
    ]
    singles = list(compress(singles, shown))
    chosen = [each.tested(fit.model)[0] for each in singles]
    with method.on(fit) as inference:
        tests = tuple(map(inference.test, hypotheses))
        limits = np.array([inference.limits(each, confidence_level)[:2] for each in singles])
    return tests, np.c_[list(map(fit.value_of, chosen)), limits, profile_intervals(fit, chosen, confidence_level)].T


def compare_families(own: Estimate, h: object, confidence_level: float, method: Method) -> FamilyComparison:
    model, level = own.model, read_level(confidence_level)
    if not isinstance(model.family, Ordinal):
        raise ValueError("compare_families is for ordinal outcomes, and this one is binary, where the families agree.")
    hypotheses = _hypotheses(model, h)
    if not hypotheses:
        raise ValueError("The model has no predictors or groups, so every family gives the same fit.")
    link = model.family.link.name
    links = {name: link if link in family.links else family.links[0] for name, family in ORDINAL_FAMILIES.items()}
    families = (family(model.data, links[name]) for name, family in ORDINAL_FAMILIES.items())
    fits = [own if type(each) is type(model.family) else estimate(model.with_family(each)) for each in families]
    # Two nominal slopes that an empty level ties have no difference to show.
    rows = [[each.row.any() for hypothesis in hypotheses for each in hypothesis.tested(fit.model)] for fit in fits]
    shown = list(map(all, zip(*rows, strict=True)))
    tests, numbers = zip(*(_infer(fit, hypotheses, shown, level, method) for fit in fits), strict=True)
    owned = [(i, each.name) for i, hypothesis in enumerate(hypotheses) for each in hypothesis.tested(model)]
    owners, names = zip(*compress(owned, shown), strict=True)
    table = frozen(np.stack(numbers, axis=1))
    return FamilyComparison(
        outcome_name=model.data.outcome_name,
        families=tuple(links),
        links=tuple(links.values()),
        loglik=frozen(np.array([fit.plain_loglik for fit in fits])),
        aic=frozen(np.array([fit.aic for fit in fits])),
        names=names,
        estimates=table[0],
        low=table[1],
        high=table[2],
        hypotheses=tuple(hypothesis.label for hypothesis in hypotheses),
        confidence_level=level,
        seed=method.seed if method.calibrated else None,
        _hypothesis_of_name=owners,
        _tests=tests,
        _profile_limits=table[3:],
    )
