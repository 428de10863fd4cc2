"""A test of each term, together with every term that contains it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from rarefit._messages import show, suggestion
from rarefit._types import Floats
from rarefit.common.report import DataFrame, Report, Reportable, Table, data_frame, number
from rarefit.inference.calibrated.digits import describe_calibration, pvalue_text
from rarefit.inference.calibrated.method import Method, Test
from rarefit.inference.hypothesis import Hypothesis, all_zero
from rarefit.inference.interactions import containing
from rarefit.models.estimation import Estimate


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Anova(Reportable, Mapping[str, Test]):
    """Maps each term to the likelihood-ratio test that it and every term that contains it are 0.

    Attributes
    ----------
    jointly_with : mapping
        For each term, those that contain it.
    outcome_name
    """

    outcome_name: str
    jointly_with: Mapping[str, tuple[str, ...]]
    _tests: Mapping[str, Test]

    def __getitem__(self, term: str) -> Test:
        if term not in self._tests:
            raise KeyError(f"The model has no term {show(term)}.{suggestion(str(term), self._tests)}")
        return self._tests[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tests)

    def __len__(self) -> int:
        return len(self._tests)

    @property
    def terms(self) -> tuple[str, ...]:
        """In the model's order."""
        return tuple(self)

    @property
    def pvalues(self) -> Floats:
        """One for each of ``terms``."""
        return np.array([test.pvalue for test in self.values()])

    def to_frame(self) -> DataFrame:
        """A row for each term."""
        names = "df", "statistic", "pvalue", "mc_error", "reference"
        columns = {name: [getattr(test, name) for test in self.values()] for name in names}
        return data_frame(columns, list(self)).rename_axis("term")

    def report(self) -> Report:
        rows = [
            (term, str(test.df), number(test.statistic), pvalue_text(test), test.reference)
            for term, test in self.items()
        ]
        notes = [
            f"{term} is tested jointly with {', '.join(rest)}." for term, rest in self.jointly_with.items() if rest
        ]
        table = Table(("", "df", "LR statistic", "p-value", "Reference"), rows)
        return Report(
            f"Tests of terms for {self.outcome_name}", describe_calibration(list(self.values())), [table], notes
        )


def anova(estimate: Estimate, method: Method) -> Anova:
    model = estimate.model
    outer = containing(model.data)
    if not (terms := {term: positions for term, positions in model.layout.terms.items() if positions}):
        raise ValueError("The model has no predictors, so there is no term to test.")

    def null(*joint: str) -> Hypothesis:
        positions = sorted(j for each in joint for j in model.layout.terms[each])
        return all_zero(", ".join(joint), positions, len(model.layout.names))

    with method.on(estimate) as inference:
        tasks = [partial(inference.test, null(term, *outer[term])) for term in terms]
        tests = dict(zip(terms, inference.calibrator.crew.run(tasks), strict=True))
    return Anova(model.family.outcome_label, {term: outer[term] for term in terms}, tests)
