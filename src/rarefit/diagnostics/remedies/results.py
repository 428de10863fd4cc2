"""Remedies, as users receive them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats
from rarefit.common.report import DataFrame, Report, Reportable, Table, data_frame, number
from rarefit.inference.calibrated.digits import describe_calibration, limits_text, pvalue_text
from rarefit.inference.calibrated.method import Test

# Fit lies in the layer above, which passes its constructor in.
F = TypeVar("F")


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Remedy(Reportable, Generic[F]):
    """One way to fit the term.

    Attributes
    ----------
    change : str
        What it changes, in plain words.
    n_rows : int
        The rows used, each counted as often as its weight.
    names : tuple of str
        The coefficients that involve the term.
    estimates, low, high, pvalues : ndarray of shape (len(names),)
        As in the summary of ``fit``.
    test : CalibratedTest, ChiSquareTest or None
        That the whole term has no effect; None if nothing is left of it.
    check : CalibratedTest, ChiSquareTest or None
        That merged levels are alike, or that the trend is linear, against the original model.
    name
    """

    name: str
    fit: F
    change: str
    n_rows: int
    names: tuple[str, ...]
    estimates: Floats
    low: Floats
    high: Floats
    pvalues: Floats
    test: Test | None
    check: Test | None
    _tests: tuple[Test, ...]
    _plain: Floats  # For each name: the profile limits, and the p-value by chi-square.
    _alpha: float
    _outcome: str
    _places: str
    _others: Mapping[str, float]

    @property
    def _note(self) -> str:
        return f"{self.change} {self._places}".rstrip()

    def _rows(self) -> Iterator[tuple[str, ...]]:
        lead, whole = (self.name, f"{self.n_rows:,}"), pvalue_text(self.test, self._alpha) if self.test else "-"
        if not self.names:
            yield *lead, "none left", "-", "-", "-", "-", whole
        for name, value, low, high, test in zip(
            self.names, self.estimates, self.low, self.high, self._tests, strict=True
        ):
            limits = limits_text(value, low, high, test, False)
            yield *lead, name, number(value), limits, pvalue_text(test, self._alpha), test.reference, whole
            lead, whole = ("", ""), ""

    def report(self) -> Report:
        return Report(f"Remedy: {self.name}", [("Outcome", self._outcome)], [_table([self])], [self._note])


def _table(remedies: list[Remedy[F]]) -> Table:
    header = ("", "Rows", "Coefficient", "Estimate", "Interval", "p-value", "Reference", "Whole term")
    return Table(header, [row for remedy in remedies for row in remedy._rows()])


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Remedies(Reportable, Mapping[str, Remedy[F]]):
    """Maps "original", and those of "collapse", "drop", "score" and "penalty" that apply, to a `Remedy`.

    Attributes
    ----------
    zero_cells : tuple of str
    not_applicable : mapping
        For each of the others, the reason.
    term, confidence_level

    Notes
    -----
    A factor is recoded in every term that holds it, and searched for zero cells in its interactions. The fit of a
    formula's remedy predicts from the original columns. If the reference is dropped, the first level left replaces it.
    The remedies of a penalized fit keep its penalty.

    For an interaction, ``collapse`` and ``scores`` act on the factor whose levels they name, which must not have sum,
    Helmert or polynomial contrasts. A two-valued column can only be dropped or penalized. The levels of a list of 0/1
    columns are ``"reference"`` and their names, and their products are not recoded. A factor with a random slope must
    be recoded in the data. Ordinal models with groups have no penalty.
    """

    term: str
    zero_cells: tuple[str, ...]
    not_applicable: Mapping[str, str]
    confidence_level: float
    _remedies: Mapping[str, Remedy[F]]

    def __getitem__(self, name: str) -> Remedy[F]:
        if name not in self._remedies:
            others = f"Those here are {show_some(self._remedies)}.{suggestion(str(name), self._remedies)}"
            raise KeyError(f"There is no remedy {show(name)}. {self.not_applicable.get(name, others)}")
        return self._remedies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._remedies)

    def __len__(self) -> int:
        return len(self._remedies)

    def to_frame(self) -> DataFrame:
        """A row for each remedy and coefficient; one without a name for a remedy that leaves nothing of the term."""
        columns = ["remedy", "name", "estimate", "low", "high", "pvalue", "reference", "profile_low", "profile_high"]
        columns += ["lr_pvalue", "rows", "term_pvalue", "check_pvalue", "change"]
        rows = []
        for each in self.values():
            tests = [test.pvalue if test else math.nan for test in (each.test, each.check)]
            references = [test.reference for test in each._tests]
            parts = each.names, each.estimates, each.low, each.high, each.pvalues, references, *each._plain.T
            for entry in list(zip(*parts, strict=True)) or [("", *[math.nan] * 4, "", *[math.nan] * 3)]:
                rows.append((each.name, *entry, each.n_rows, *tests, each.change))
        return data_frame(rows, columns=columns).set_index(columns[:2])

    def report(self) -> Report:
        remedies = list(self.values())
        facts = [
            ("Outcome", remedies[0]._outcome),
            ("Zero cells", "; ".join(self.zero_cells[:8]) + "; ..." * (len(self.zero_cells) > 8) or "none"),
            ("Estimates", f"on the link's scale, with {100 * self.confidence_level:g}% intervals"),
            *describe_calibration([test for each in remedies for test in each._tests]),
        ]
        others = [
            (name, *(number(each._others.get(name, math.nan)) for each in remedies)) for name in remedies[0]._others
        ]
        tables = [_table(remedies), *[Table(("Other estimates", *self), others)] * bool(others)]
        notes = [f"{each.name}: {each._note}" for each in remedies]
        notes += [f"{name}: Not fitted. {reason}" for name, reason in self.not_applicable.items()]
        notes.append("Choose by what the levels mean and not by p-value, and report the choice.")
        return Report(f"Remedies for {self.term}", facts, tables, notes)
