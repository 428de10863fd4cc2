"""Every check of the data and the fit, as one result."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit.common.findings import Finding
from rarefit.common.report import Report, Reportable, Table, number
from rarefit.data.labels import find_lookalikes
from rarefit.data.observations import Observations
from rarefit.diagnostics.checks.causes import Separation, explain_separation, plain_data
from rarefit.diagnostics.checks.cells import Cell, Cells
from rarefit.diagnostics.checks.collinearity import Collinearity, measure_collinearity
from rarefit.diagnostics.checks.counts import CountTable, label_text, tabulate, tabulate_predictors
from rarefit.diagnostics.checks.events import EventPattern, LevelPattern, event_pattern
from rarefit.diagnostics.checks.limits import limit_findings
from rarefit.diagnostics.checks.matching import matched_findings
from rarefit.diagnostics.checks.numerics import Numerics, check_numerics
from rarefit.diagnostics.checks.sparsity import Concentration, cluster_findings, concentration, count_findings
from rarefit.diagnostics.checks.variation import variation_findings
from rarefit.diagnostics.influence import ClusterInfluence, cluster_influence
from rarefit.models.design import RedundantColumnError, describe_redundancy
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.families.base import Family
from rarefit.models.model import Model

MIN_COUNT = 5  # The textbook least count for a cell.
_MAX_SHOWN = 12  # Predictors, and rows of each, to keep the report readable.
_CHEAP_INFLUENCE = 5e6  # Clusters times distinct rows times parameters: a fraction of a second.


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Diagnosis(Reportable):
    """What the data, and the fit if there is one, can support. A healthy fit has no ``findings``.

    Attributes
    ----------
    events : EventPattern or LevelPattern
        The overall counts.
    by_predictor : mapping of CountTable
        By factor, by interaction of categorical variables, and by the values or quartiles of each other column.
    by_cluster, concentration
        None without groups.
    zero_cells, low_cells : tuple of Cell
        For the terms made of factors and two-valued columns: cells with no observation, and with under ``min_count``.
    numerics : Numerics or None
        None before a fit.
    influence : ClusterInfluence or None
        The result of ``fit.influence()``; None if it was not run.
    outcome_name, separation, collinearity

    Notes
    -----
    Rows count as often as their trials and weights. Influence is run by default if clusters times distinct rows times
    parameters is at most 5 million. On an ordinal scale ``zero_cells`` lists every sampling zero, but a subgroup is a
    finding only if it lies wholly or nearly at one end, since common slopes cope with the rest.

    **Matched sets** are sought among a binary outcome's groupings, and any factor or run of 0/1 columns with at least
    10 levels. They are reported if at least 70% share one number of events, of non-events or one ratio, and a bound on
    the chance of that is below 0.001; or if a factor's levels with both outcomes average at most 10 observations. The
    model that is written out omits the terms that are constant or redundant within sets. With strata, the checks count
    only what varies within sets that have both outcomes, such as discordant pairs.

    **Omitted random effects** get score tests, in a fit with one random intercept or of counts without groups. They are
    a slope for each of the first ten main effects that vary within clusters; an intercept for subgroups, by up to four
    factors, sets of indicators or numbers with 3 to 30 values; and one for each row of several trials, without weights.
    The tests use the unpenalized fit, and are skipped if it predicts every outcome or has an infinite tau. The largest
    standardized score is compared with up to 199 replicates seeded by the data, at 2.5% for all the tests together.
    With at least 200 clusters and 20,000 distinct rows, Bonferroni's bound is used instead. Sparse data give little
    power, so silence does not show that an effect is the same everywhere.
    """

    outcome_name: str
    events: EventPattern | LevelPattern
    by_predictor: Mapping[str, CountTable]
    by_cluster: CountTable | None
    concentration: Concentration | None
    zero_cells: tuple[Cell, ...]
    low_cells: tuple[Cell, ...]
    separation: Separation
    collinearity: Collinearity
    findings: tuple[Finding, ...]
    numerics: Numerics | None = None
    influence: ClusterInfluence | None = None
    _sets: str = ""

    @property
    def vif(self) -> Mapping[str, float]:
        """Each term's variance inflation factor, generalized if it has several columns."""
        return self.collinearity.vif

    @property
    def codes(self) -> tuple[str, ...]:
        """The distinct codes of the findings."""
        return tuple(dict.fromkeys(finding.code for finding in self.findings))

    def report(self) -> Report:
        facts = [(self.events.label, str(self.events))]
        if spread := self.concentration:
            most = f"the most, {spread.largest_share:.1%}, in cluster {show(spread.largest)}"
            facts.append(("Spread", f"{spread.outcome} as if in {spread.effective_clusters:,.1f} clusters; {most}"))
        if self._sets:
            facts.append(("Strata", self._sets))
        facts.append(("Separation", self.separation.kind))
        if self.numerics is not None:
            facts += self._fit_facts(self.numerics)
        facts.append(("Findings", f"{len(self.findings)}, listed below" if self.findings else "none"))
        tables = [table for table in (self._count_table(), self._vif_table()) if table.rows]
        notes = [f"[{finding.code}] {finding}" for finding in self.findings]
        title = f"Diagnosis of the {'data' if self.numerics is None else 'fit'} for {self.outcome_name}"
        return Report(title, facts, tables, notes)

    def _fit_facts(self, numerics: Numerics) -> list[tuple[str, str]]:
        measures = {"condition number": numerics.condition_number, "gain from other starts": numerics.restart_gain}
        if self.by_cluster is not None:
            measures["quadrature error"] = numerics.quadrature_error
        known = [f"{name} {value:.2g}" for name, value in measures.items() if not math.isnan(value)]
        facts = [("Fit", "; ".join(["converged" if numerics.converged else "did not converge", *known]))]
        if gaps := {name: gap for name, gap in numerics.parabola_gap.items() if not math.isnan(gap)}:
            worst = max(gaps, key=gaps.__getitem__)
            facts.append(("Profiles", f"{len(gaps)} checked; at most {gaps[worst]:.0%} off the parabola ({worst})"))
        if (refits := self.influence) is not None:
            facts.append(
                ("Influence", f"each of {len(refits.labels):,} {refits._noun}s left out in turn; see .influence")
            )
        elif self.by_cluster is not None or self._sets:
            facts.append(("Influence", "not run; pass influence=True"))
        return facts

    def _count_table(self) -> Table:
        ordinal = isinstance(self.events, LevelPattern)
        header = map(str, self.events.counts) if isinstance(self.events, LevelPattern) else ("Non-events", "Events")
        rows = []
        for table in list(self.by_predictor.values())[:_MAX_SHOWN]:
            for label, counts in zip(table.labels[:_MAX_SHOWN], table.counts, strict=False):
                rate = [] if ordinal else [f"{counts[1] / counts.sum():.1%}"]
                rows.append((f"{table.name}: {label_text(label)}", *(f"{count:,}" for count in counts), *rate))
        hidden = sum(len(table.labels) for table in self.by_predictor.values()) - len(rows)
        caption = f"By predictor ({counted(hidden, 'more row')} in .by_predictor)" if hidden else "By predictor"
        return Table(("", *header, *["Rate"] * (not ordinal)), rows, caption)

    def _vif_table(self) -> Table:
        scaled, df = self.collinearity.scaled_vif, self.collinearity.df
        shown = set(sorted(scaled, key=scaled.__getitem__, reverse=True)[:_MAX_SHOWN] if len(scaled) > 1 else ())
        rows = [(term, number(self.vif[term]), str(df[term]), number(scaled[term])) for term in df if term in shown]
        caption = "Variance inflation" + f" (the largest {len(rows)} of {len(df):,} in .vif)" * (len(rows) < len(df))
        if all(n == 1 for n in df.values()):
            return Table(("", "VIF"), [row[:2] for row in rows], caption)
        return Table(("", "GVIF", "df", "GVIF^(1/df)"), rows, caption)


def diagnose_fit(fitted: Estimate, influence: bool | None, min_count: int) -> Diagnosis:
    _check_min_count(min_count)
    if influence is None:
        design = fitted.model.design
        work = design.n_clusters * design.n_rows * len(fitted.theta)
        influence = bool(fitted.model.data.clusters) and fitted.converged and work <= _CHEAP_INFLUENCE
    elif not isinstance(influence, bool | np.bool):
        raise TypeError(f"influence must be True, False or None, not {show(influence)}.")
    refits = cluster_influence(fitted) if influence else None
    found, numerics = _diagnose(fitted.model.data, fitted, {}, min_count), check_numerics(fitted)
    varying = () if "matched_sets" in found.codes else variation_findings(fitted)
    findings = found.findings + varying + numerics.findings + (refits.findings if refits else ())
    return replace(found, numerics=numerics, influence=refits, findings=findings)


def diagnose_data(data: Observations, family: Callable[[Observations], Family], min_count: int) -> Diagnosis:
    """Separation and inflation are judged without the redundant columns, which add nothing to the design's span."""
    _check_min_count(min_count)
    redundant: dict[str, tuple[str, ...]] = {}
    while True:
        try:
            model = Model(family(plain_data(data, redundant)))
        except RedundantColumnError as error:
            if len(error.partners) + len(redundant) == len(data.names) and not data.intercept:
                raise
            redundant |= error.partners
        else:
            return _diagnose(data, estimate(model), redundant, min_count)


def _check_min_count(min_count: object) -> None:
    if isinstance(min_count, bool) or not isinstance(min_count, int | np.integer) or min_count < 1:
        raise ValueError(f"min_count must be a whole number, 1 or more, not {show(min_count)}.")


def _diagnose(
    data: Observations, fitted: Estimate, redundant: Mapping[str, tuple[str, ...]], min_count: int
) -> Diagnosis:
    family, by_predictor = fitted.model.family, tabulate_predictors(data)
    by_cluster = None if data.groups is None else tabulate(data, data.groups)
    spread = None if by_cluster is None else concentration(family, by_cluster)
    cells, separation = Cells(family, data, by_predictor), explain_separation(fitted)
    collinearity = measure_collinearity(data, family, redundant)

    findings = [*matched_findings(data, fitted.model)]
    findings += [*_label_findings(data), *_rank_findings(data, cells, redundant)]
    for finding in limit_findings(fitted):
        cause = f" {separation.describe()}" if finding.code == "separation" else ""
        findings.append(replace(finding, evidence=finding.evidence + cause))
    findings += cells.findings(min_count) + count_findings(family, data, min_count)
    if by_cluster is not None:
        findings += cluster_findings(by_cluster, spread)
    return Diagnosis(
        outcome_name=data.outcome_name,
        events=event_pattern(data),
        by_predictor=by_predictor,
        by_cluster=by_cluster,
        concentration=spread,
        zero_cells=cells.between(0, 1),
        low_cells=cells.between(1, min_count),
        separation=separation,
        collinearity=collinearity,
        findings=(*findings, *collinearity.findings),
        _sets=family.describe_sets(),
    )


def sparse_findings(fitted: Estimate) -> list[Finding]:
    """Those that say how little data the estimates rest on."""
    family, data = fitted.model.family, fitted.model.data
    findings = Cells(family, data, tabulate_predictors(data)).findings(MIN_COUNT) + count_findings(
        family, data, MIN_COUNT
    )
    if data.groups is not None:
        by_cluster = tabulate(data, data.groups)
        findings += cluster_findings(by_cluster, concentration(family, by_cluster))
    return findings


def _label_findings(data: Observations) -> list[Finding]:
    return [
        Finding("similar_labels", f"In {factor.name!r}, {twins}.", "If they mean the same, spell them alike.")
        for factor in filter(None, [*data.factors.values(), data.groups, data.strata])
        if (twins := find_lookalikes(factor.labels))
    ]


def _rank_findings(data: Observations, cells: Cells, redundant: Mapping[str, tuple[str, ...]]) -> list[Finding]:
    owner = {data.names[j]: term for term, own in data.terms.items() for j in own}
    empty = cells.empty_findings(data.terms if data.omitted else {owner[name] for name in redundant})
    findings = list(empty.values())
    rest = {name: partners for name, partners in redundant.items() if owner[name] not in empty}
    if constant := [name for name, partners in rest.items() if partners in ((), ("Intercept",))]:
        where = "in every row" if data.strata is None else "throughout each set with both outcomes"
        evidence = f"No effect can be estimated for a column that is the same {where}: {show_some(constant)}."
        findings.append(Finding("constant_column", evidence, f"Drop {show_some(constant)}."))
    if rest := {name: partners for name, partners in rest.items() if name not in constant}:
        evidence = f"The design is rank-deficient: {describe_redundancy(rest)}."
        next_step = f"Drop {show_some(rest)}. The fit loses nothing, but the effects left then include what is dropped."
        findings.append(Finding("redundant_column", evidence, next_step))
    return findings
