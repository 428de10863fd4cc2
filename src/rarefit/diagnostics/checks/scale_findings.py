"""Findings about an ordinal outcome's scale: levels that are empty, were not on offer, or were skipped."""

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show, show_some
from rarefit.common.findings import Finding
from rarefit.data.observations import Scale
from rarefit.models.model import Model


def scale_findings(model: Model) -> list[Finding]:
    if (scale := model.data.scale) is None:
        return []
    findings = [*_absence_findings(model, scale), *_empty_findings(model, scale)]
    if scale.skips_codes:
        evidence = f"The codes of {model.data.outcome_name!r} have gaps: the levels are {show_some(scale.levels, 12)}."
        next_step = "List the whole scale in levels=, and check that no code stands for a missing value."
        findings.append(Finding("skipped_codes", evidence, next_step))
    return findings


def contradicting_rows(model: Model, position: int, absent: NDArray[np.bool]) -> NDArray[np.intp]:
    """The rows that have a level although it was not on offer, as positions in the user's data."""
    return model.data.source_of(np.flatnonzero(absent & (model.data.y == position) & (model.family.row_sizes > 0)))


def _absence_findings(model: Model, scale: Scale) -> list[Finding]:
    findings = []
    for k, absent in scale.not_offered.items():
        level, n_absent = show(scale.levels[k]), int(model.family.row_sizes[absent].sum())
        if len(rows := contradicting_rows(model, k, absent)):
            evidence = (
                f"{level} is recorded in {counted(len(rows), 'row')} where it was declared not on offer, at "
                f"position{'s' * (len(rows) > 1)} {show_some(rows)}."
            )
            next_step = "The fit uses them as recorded; correct the data or not_offered."
            findings.append(Finding("contradicts_not_offered", evidence, next_step))
        if n_absent == model.family.n_trials:
            evidence = f"{level} was not on offer in any row, so its absence is structural and not a sampling zero."
            findings.append(Finding("structural_absence", evidence, "Leave it out of levels."))
        elif n_absent:
            evidence = (
                f"{level} was not on offer for {n_absent:,} of {model.family.n_trials:,} observations, so its "
                "absence there is structural and not a sampling zero. One pooled model does not fit that design: "
                "it gives the level a chance in every row, and mistakes its absence for an effect."
            )
            next_step = "Fit each subgroup on its own scale, or merge levels to a scale that all were offered."
            findings.append(Finding("structural_absence", evidence, next_step))
    return findings


def _empty_findings(model: Model, scale: Scale) -> list[Finding]:
    counts = model.family.level_counts
    empty = [k for k, count in enumerate(counts) if not count]
    if not empty:
        return []
    n_offered = {k: int(model.family.row_sizes[~absent].sum()) for k, absent in scale.not_offered.items()}
    sentences = [f"No observation has the level{'s' * (len(empty) > 1)} {show_some([scale.levels[k] for k in empty])}."]
    sentences += [
        f"Among the {n_offered[k]:,} who were offered {show(scale.levels[k])}, that is a sampling zero."
        for k in empty
        if n_offered.get(k)
    ]
    if unbounded := model.family.unbounded_thresholds():
        cause = "Only the penalty gives a finite estimate" if model.penalty else "So there is no finite estimate"
        sentences.append(f"{cause} for the threshold{'s' * (len(unbounded) > 1)} {show_some(unbounded)}.")
    if lost := model.family.unbounded_slopes():
        sentences.append(f"Nor can {show_some(lost)} be estimated.")
    (bottom, top), gap = model.family.ends, model.family.wording.gap
    if gap and (inner := [scale.levels[k] for k in empty if bottom < k < top]):
        sentences.append(gap.format(show_some(inner)))
    next_step = "The scale is kept as declared; check the coding, and whether every level was on offer (not_offered=)."
    if all(k in n_offered for k in empty):
        next_step = "The scale is kept as declared."
    return [Finding("empty_level", " ".join(sentences), next_step)]
