"""Cells of a categorical term by the outcome that hold few observations or none."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit.common.findings import Finding
from rarefit.data.observations import Observations
from rarefit.diagnostics.checks.counts import (
    CountTable,
    categorical_terms,
    subgroups,
    tabulate_compared,
    where_compared,
)
from rarefit.models.families.base import Family

_MAX_LISTED = 4  # Keeps a finding to a few lines.


@dataclass(frozen=True, slots=True)
class Cell:
    """Of the ``total`` observations at one ``level`` of a ``term``, ``count`` have the ``outcome``.

    ``level`` has a label for each variable in the term. ``outcome`` is 1 for events, 0 for non-events, or a
    level of an ordinal scale.
    """

    term: str
    level: tuple[Hashable, ...]
    outcome: Any
    count: int
    total: int


class Cells:
    """The tables of the terms that are made of categorical variables alone."""

    def __init__(self, family: Family, data: Observations, tables: Mapping[str, CountTable]) -> None:
        self.family, self.data, self.tables, self.terms = family, data, tables, categorical_terms(data)
        self.compared, self.among = tables, where_compared(data)
        if data.strata is not None:
            self.compared = {each.name: tabulate_compared(data, each) for each in subgroups(data)}

    def _level(self, term: str, label: Hashable) -> Any:
        return label if len(self.terms[term]) > 1 else (label,)

    def between(self, low: int, high: int) -> tuple[Cell, ...]:
        """The cells with at least ``low`` and under ``high`` observations, of outcomes that were on offer."""
        found = []
        for term in self.terms:
            table = self.compared[term]
            totals, chosen = table.totals.tolist(), (low <= table.counts) & (table.counts < high) & (table.offered > 0)
            found += [
                Cell(
                    term, self._level(term, table.labels[i]), self.family.levels[k], table.counts.item(i, k), totals[i]
                )
                for i, k in np.argwhere(chosen).tolist()
            ]
        return tuple(found)

    def _where(self, term: str, level: tuple[Hashable, ...]) -> str:
        return " and ".join(f"{name} is {show(label)}" for name, label in zip(self.terms[term], level, strict=True))

    def _thin(self, term: str, min_count: int) -> Iterator[tuple[int, int, str]]:
        """Subgroups with little outside one end of the scale. Only those threaten a slope common to all splits."""
        table, (bottom, top) = self.compared[term], self.family.ends
        above, below = table.other_than(bottom), table.other_than(top)
        kinds = self.family.name_others(bottom, "above"), self.family.name_others(top, "below")
        counts = np.minimum(above, below)
        for i in sorted(np.flatnonzero(counts < max(min_count, 1)).tolist(), key=counts.item):
            yield i, counts.item(i), kinds[int(above[i] > below[i])]

    def findings(self, min_count: int) -> list[Finding]:
        """At most one of each code for a term, without the cells that a simpler term's zero cell implies."""
        findings: list[Finding] = []
        if self.family.describe_constant_outcome():
            return findings
        zeros: dict[tuple[str, ...], set[tuple[Hashable, ...]]] = {}
        for term, parts in sorted(self.terms.items(), key=lambda item: len(item[1])):
            within = [(own, [parts.index(name) for name in own]) for own in zeros if set(own) < set(parts)]
            totals, zero, low, zeros[parts] = self.compared[term].totals, [], [], set()
            for i, count, kind in self._thin(term, min_count):
                level = self._level(term, self.compared[term].labels[i])
                if count:
                    low.append(f"{count:,} of {totals[i]:,} are {kind} where {self._where(term, level)}")
                elif not any(tuple(level[j] for j in places) in zeros[own] for own, places in within):
                    zeros[parts].add(level)
                    zero.append(f"0 of {totals[i]:,} are {kind} where {self._where(term, level)}")
            if zero:
                evidence = f"{term!r} has {counted(len(zero), 'zero cell')}{self.among}: {_listed(zero, len(zero))}."
                findings.append(Finding("zero_cell", evidence, self._remedy(term)))
            if low:
                evidence = f"{term!r} has {counted(len(low), 'low cell')}{self.among}: {_listed(low, len(low))}."
                advice = "Its estimate rests on those few; report the test and interval of summary(), not Wald's."
                findings.append(Finding("low_cell", evidence, advice))
        return findings

    def _remedy(self, term: str) -> str:
        numeric = [name for name in self.terms[term] if name not in self.data.factors]
        recode = [name for name in numeric if not set(self.tables[name].labels) <= {0, 1}]
        first = f"Recode {show_some(recode)} as 0/1" if recode else "Check the coding"
        return f"{first}; fit.remedies({term!r}) then shows the ways to handle that, side by side."

    def empty_findings(self, terms: Collection[str]) -> dict[str, Finding]:
        """For those of ``terms`` in which some level or combination has no observations."""
        findings = {}
        for term, parts in self.terms.items():
            if term not in terms:
                continue
            labels = [(self.data.factors.get(name) or self.tables[name]).labels for name in parts]
            present = {self._level(term, label) for label in self.tables[term].labels}
            if n_empty := math.prod(map(len, labels)) - len(present):
                absent = islice((level for level in product(*labels) if level not in present), _MAX_LISTED)
                listed = _listed([f"none where {self._where(term, level)}" for level in absent], n_empty)
                evidence = f"{term!r} has {counted(n_empty, 'cell')} without observations: {listed}."
                next_step = "Check the coding. A formula fit estimates the rest of the term, and names what it omits."
                findings[term] = Finding("empty_cell", evidence, next_step)
        return findings


def _listed(clauses: list[str], n: int) -> str:
    return "; ".join(clauses[:_MAX_LISTED]) + (f"; and {n - _MAX_LISTED:,} more" if n > _MAX_LISTED else "")
