"""Wald, likelihood-ratio and bootstrap tests of one hypothesis, side by side."""

import math
from dataclasses import dataclass

from rarefit.common.chi_square import ChiSquareTest, format_pvalue
from rarefit.common.findings import Finding
from rarefit.common.report import Report, Reportable, Table, number
from rarefit.diagnostics.checks.events import EventPattern, LevelPattern, event_pattern
from rarefit.diagnostics.checks.scale_findings import scale_findings
from rarefit.inference.asymptotic import lr_test, wald_obstacle, wald_test
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.resampling.bootstrap import BootstrapTest
from rarefit.models.estimation import Estimate

_ALPHA = 0.05  # The conventional level, for findings only.


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class TestComparison(Reportable):
    """The ``wald``, ``lr`` and ``bootstrap`` tests, the pattern of ``events``, and ``findings`` such as a conflict."""

    __test__ = False  # Not a pytest class, whatever its name.

    wald: ChiSquareTest
    lr: ChiSquareTest
    bootstrap: BootstrapTest
    events: EventPattern | LevelPattern
    findings: tuple[Finding, ...]

    @property
    def statistic(self) -> float:
        """The likelihood-ratio statistic or, for one side, its signed root."""
        return self.bootstrap.statistic

    @property
    def pvalue(self) -> float:
        """The bootstrap's p-value, which is the calibrated one."""
        return self.bootstrap.pvalue

    def report(self) -> Report:
        bootstrap = self.bootstrap
        rows = [_row(self.wald), _row(self.lr)]
        rows.append((bootstrap.method, number(bootstrap.statistic), "simulated", number(bootstrap.pvalue, 3)))
        facts = [
            ("Calibrated p-value", f"{self.pvalue:.3g} (simulation error {bootstrap.mc_error:.2g})"),
            (self.events.label, str(self.events)),
            ("Replicates", bootstrap.describe_replicates()),
        ]
        table = Table(("Test", "Statistic", "Reference", "p-value"), rows)
        side = "" if bootstrap.alternative == "two-sided" else f", one-sided ({bootstrap.alternative})"
        return Report(f"Test of {bootstrap.hypothesis}{side}", facts, [table], list(map(str, self.findings)))


def _row(test: ChiSquareTest) -> tuple[str, str, str, str]:
    if math.isnan(test.statistic):
        return test.method, "-", "-", "undefined"
    if test.alternative != "two-sided" and not test.boundary:
        return test.method, number(test.z), "normal", format_pvalue(test.logpvalue)
    reference = "boundary mixture" if test.boundary else f"chi-square, {test.df} df"
    return test.method, number(test.statistic), reference, format_pvalue(test.logpvalue)


def compare_tests(estimate: Estimate, hypothesis: Hypothesis, bootstrap: BootstrapTest) -> TestComparison:
    wald = wald_test(estimate, hypothesis, quiet=True).facing(bootstrap.alternative)
    lr = lr_test(estimate, hypothesis, bootstrap.lr_statistic).facing(bootstrap.alternative)
    findings = scale_findings(estimate.model) + _bootstrap_findings(bootstrap, [wald, lr])
    if obstacle := wald_obstacle(estimate, hypothesis):
        findings.append(Finding("wald_undefined", f"The Wald test is undefined: {obstacle}.", "Use the bootstrap."))
    if bootstrap.pvalue > _ALPHA:
        claim = "clusters are alike" if hypothesis.random == ("tau",) else "the hypothesis is true"
        evidence = f"A large p-value does not show that {claim}."
        call = f"confidence_interval({f'names={list(hypothesis.random)}' if hypothesis.random else ''})"
        findings.append(Finding("inconclusive", evidence, f"{call} gives the values that the data allow."))
    return TestComparison(wald, lr, bootstrap, event_pattern(estimate.model.data), tuple(findings))


def _disagrees(pvalue: float, bootstrap: BootstrapTest) -> bool:
    """Across the 5% level, or by a factor of two beyond the simulation's error and resolution."""
    calibrated = bootstrap.pvalue
    if math.isnan(pvalue):
        return False
    if (pvalue <= _ALPHA) != (calibrated <= _ALPHA):
        return True
    apart = abs(pvalue - calibrated) > 3 * bootstrap.mc_error
    return apart and min(pvalue, calibrated) < 0.2 and not 0.5 < pvalue / calibrated < 2


def _bootstrap_findings(bootstrap: BootstrapTest, others: list[ChiSquareTest]) -> list[Finding]:
    findings, p = [], bootstrap.pvalue
    dissenters = [
        f"{test.method if test.method == 'Wald' else test.method.lower()} p = {format_pvalue(test.logpvalue)}"
        for test in others
        if _disagrees(test.pvalue, bootstrap)
    ]
    if dissenters:
        evidence = f"The tests disagree: {' and '.join(dissenters)}, but bootstrap p = {p:.3g}."
        next_step = "Report the bootstrap, which does not rely on a large sample; do not pick the smallest."
        findings.append(Finding("tests_disagree", evidence, next_step))
    if bootstrap.n_extreme == 0:
        evidence = "No replicate was as extreme as the data, so the p-value may be far smaller than shown."
        findings.append(Finding("resolution", evidence, "Raise n_resamples to resolve it."))
    elif abs(p - _ALPHA) < 2 * bootstrap.mc_error:
        evidence = "The bootstrap p-value is within simulation error of 0.05."
        findings.append(Finding("resolution", evidence, "Raise n_resamples if that threshold matters."))
    if bootstrap.n_failed:
        evidence = f"{bootstrap.n_failed:,} replicates could not be refitted."
        findings.append(Finding("failed_replicates", evidence, "They count against the effect, so p errs upwards."))
    return findings
