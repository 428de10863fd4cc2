"""Findings about nominal terms, whose subgroups have thresholds of their own and so need every level."""

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit.common.findings import Finding
from rarefit.diagnostics.checks.counts import categorical_terms, label_text, subgroups, tabulate
from rarefit.models.estimation import CLOSED, Estimate
from rarefit.models.families.base import Family

_MOST_CELLS = 6  # To keep the finding to a few lines.


def nominal_findings(estimate: Estimate) -> list[Finding]:
    if not (estimate.model.data.n_nominal and estimate.converged) or estimate.model.family.describe_constant_outcome():
        return []
    return _empty_cells(estimate.model.family) + _closed_gaps(estimate)


def _empty_cells(family: Family) -> list[Finding]:
    data, cells = family.data, []
    terms = categorical_terms(data).keys() & set(data.nominal_terms)
    for table in (tabulate(data, factor) for factor in subgroups(data) if factor.name in terms):
        for label, counts in zip(table.labels, table.counts, strict=True):
            if lacking := [family.levels[k] for k in np.flatnonzero(family.level_counts) if not counts[k]]:
                cells.append(f"where {table.name} = {label_text(label)}, no observation is {show_some(lacking)}")
    if not cells:
        return []
    more = f"; and so on in {counted(len(cells) - _MOST_CELLS, 'more subgroup')}" * (len(cells) > _MOST_CELLS)
    evidence = (
        f"A nominal term lacks a level: {'; '.join(cells[:_MOST_CELLS])}{more}. The fit takes that level's chance "
        "there to its limit, so the slopes beside it are infinite or on a boundary."
    )
    next_step = "Report their intervals. A common slope, or merged levels, would borrow from the other thresholds."
    return [Finding("empty_subgroup_level", evidence, next_step)]


def _closed_gaps(estimate: Estimate) -> list[Finding]:
    if not len(estimate.closed_gaps):
        return []
    model, family = estimate.model, estimate.model.family
    gaps = np.diff(family.cuts(model.design, estimate.theta[model.layout.coefficients]), axis=0)
    closed = (gaps[:, model.design.row_of_data()] < CLOSED) & (family.row_sizes > 0)
    places = []
    for level, rows in zip(family.kept_levels[1:], map(np.flatnonzero, closed), strict=False):
        if len(rows):
            positions = f"position{'s' * (len(rows) > 1)} {show_some(model.data.source_of(rows))}"
            places.append(f"{show(family.levels[level])} in {counted(len(rows), 'row')}, at {positions}")
    evidence = (
        f"The thresholds on either side of a level meet, which gives no chance to {', or to '.join(places)}. Any "
        "further, and a chance would be negative, so the estimate lies on a boundary."
    )
    next_step = "Standard errors take that as known, so report the intervals and tests of summary()."
    return [Finding("closed_gap", evidence, next_step)]
