"""The table that a scan returns."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.scan.variants import COLUMNS, LEAST_CARRIED, STATUSES
from rarefit._kernels.tables import fisher
from rarefit._lazy import cached_property
from rarefit._messages import check_choice, counted
from rarefit._types import Floats, frozen
from rarefit.common.chi_square import format_pvalue, log_upper_tail
from rarefit.common.report import DataFrame, Report, Reportable, Table, data_frame, number, one_line, ratio
from rarefit.scanning import pvalues
from rarefit.scanning.calls import Calls
from rarefit.scanning.outcomes import Outcome

SHOWN = 10
_EVIDENCE = np.array(["fewer cases", "", "more cases"])
_SHARED = "chromosome position allele other_allele n allele_count allele_frequency score score_variance"
_FRAME = (
    f"{_SHARED} beta se low high firth_statistic firth_pvalue pvalue logpvalue case_carriers control_carriers "
    "expected_case_carriers evidence flipped n_missing fisher_pvalue status pvalue_method"
)
_WRITTEN = (
    f"{_SHARED} pvalue logpvalue case_carriers control_carriers expected_case_carriers flipped beta low high status"
)
_PENALIZED = {"beta": "firth_beta", "low": "firth_low", "high": "firth_high"}


class Rows(NamedTuple):
    """A block's rows from the kernel, the copies of the rarer allele and of both, and which were too rare to test."""

    table: Floats
    flipped: NDArray[np.bool]
    counts: Floats
    skipped: NDArray[np.bool]


def from_logarithm(logpvalue: Floats) -> Floats:
    """Never 0: a p-value too small for a double is the smallest normal one."""
    with np.errstate(under="ignore"):
        return frozen(np.maximum(np.exp(logpvalue), np.finfo(float).tiny))


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Reportable):
    """An array entry for each variant; NaN where ``status`` says that it could not be tested.

    Attributes
    ----------
    beta, se, low, high : ndarray
        Firth's log odds ratio for each copy of the allele that ``genotypes`` counts, its standard error, and its
        profile limits (None unless asked for). Pool studies by ``score``, since pooling these compounds the penalty.
    firth_statistic : ndarray
        The penalized likelihood-ratio statistic.
    logpvalue : ndarray
        The natural logarithm of the calibrated p-value, which never underflows.
    log_chance_as_far, log_chance_farther : ndarray
        The log chances, under the null, of a score at least as far from its mean and of one strictly farther, whatever
        ``two_sided`` and ``midp`` are. A point drawn evenly between the two chances is uniform under the null.
    least_logpvalue : ndarray
        The smallest ``log_chance_as_far`` that any outcomes of the variant's carriers could give.
    score, score_variance : ndarray
        The score for that allele under the fit without it, adjusted for the covariates, and its variance.
    direction : ndarray
        1 if that allele goes with more cases than expected, -1 if with fewer. Unlike ``beta``, no penalty moves it.
    case_carriers, control_carriers, expected_case_carriers : ndarray
        Of the rarer allele, which is the other one where ``flipped``.
    allele_count, allele_frequency : ndarray
        The copies of that allele among the people with a call, and their share. A male has one copy of X.
    n, n_missing : ndarray
        The people with a call, and those left out for want of one.
    chromosome, position, allele, other_allele : ndarray or None
        From `read_plink`. ``allele`` is the one that ``genotypes`` counts.
    status : ndarray of str
        "expansion", "full_fit" or "cases_only" with results; "monomorphic", "below_min_count", "one_outcome",
        "collinear" or "not_converged" without.
    pvalue_method : ndarray of str
        "convolution" or "saddlepoint".
    names : tuple or None
        The variants' names, if they were given or came with the genotypes.
    outcome : str
        The outcome's name.
    event : hashable or None
        Its value that marks a case; None for a plain 1 or True.
    left_out : dict
        How many people were left out of every variant, by reason.
    fisher_logpvalue, n_cases, n_controls, confidence_level

    Notes
    -----
    A carrier has a dose of 0.5 or more. ``pvalue`` is at least 2e-308. The reasons in ``left_out`` are "not in data",
    "no genotypes", "missing outcome" and "missing covariate or offset". The statuses mean:

    - "expansion": expanded about a nearby fit, within an error bound; "full_fit": exact for everyone;
    - "cases_only": either of those, where every carrier is a case, so that only the penalty keeps ``beta`` finite;
    - "monomorphic", "one_outcome": the people with a call all have one dose, or one outcome;
    - "below_min_count", "collinear", "not_converged": too few copies, a dose that the covariates determine, or a failed
      fit.

    One case and one control carrier with very different risks give two equal maxima; ``beta`` is then either one, and
    the profile limits span both. People whose outcome the covariates predict perfectly count in Firth's fit, but add
    nothing to ``pvalue``. Under complete separation it is 1, and each variant gets the slower search of `logistic`.

    ``inflation`` is the mean of the squared score over its variance V, weighted by V / (1 + 2 V), which is about each
    term's precision. A variant with p below 1e-6 counts as 23.9, the chi-square at that level. Being a mean, and not
    the usual median, it is raised by true associations in a small scan.
    """

    beta: Floats
    se: Floats
    low: Floats | None
    high: Floats | None
    firth_statistic: Floats
    logpvalue: Floats
    log_chance_as_far: Floats
    log_chance_farther: Floats
    least_logpvalue: Floats
    fisher_logpvalue: Floats
    score: Floats
    score_variance: Floats
    direction: NDArray[np.int8]
    case_carriers: NDArray[np.int64]
    control_carriers: NDArray[np.int64]
    expected_case_carriers: Floats
    flipped: NDArray[np.bool]
    allele_count: Floats
    allele_frequency: Floats
    n: NDArray[np.int64]
    n_missing: NDArray[np.int64]
    chromosome: NDArray[Any] | None
    position: NDArray[Any] | None
    allele: NDArray[Any] | None
    other_allele: NDArray[Any] | None
    status: NDArray[np.str_]
    pvalue_method: NDArray[np.str_]
    names: tuple[Any, ...] | None
    n_cases: int
    n_controls: int
    confidence_level: float | None
    outcome: str
    event: Hashable | None
    left_out: Mapping[str, int]

    def __len__(self) -> int:
        return len(self.beta)

    @cached_property
    def pvalue(self) -> Floats:
        """The calibrated p-value: by default, the chance of a score at least as far from its mean."""
        return from_logarithm(self.logpvalue)

    @cached_property
    def inflation(self) -> float:
        """The inflation factor: near 1 with no confounding, however discrete the p-values are."""
        return pvalues.inflation(self.score, self.score_variance, self.log_chance_as_far)

    @cached_property
    def firth_logpvalue(self) -> Floats:
        """The natural logarithm of ``firth_pvalue``."""
        return frozen(np.array([log_upper_tail(statistic, 1) for statistic in self.firth_statistic.tolist()]))

    @cached_property
    def firth_pvalue(self) -> Floats:
        """From chi-square, and so too small where carriers and cases are few."""
        return from_logarithm(self.firth_logpvalue)

    @cached_property
    def fisher_pvalue(self) -> Floats:
        """Fisher's two-sided exact test of carriers by outcome, with no covariates."""
        return from_logarithm(self.fisher_logpvalue)

    @property
    def evidence(self) -> NDArray[np.str_]:
        """Whether the carriers include "more cases" or "fewer cases" than expected."""
        return np.asarray(_EVIDENCE[1 + np.where(self.flipped, -self.direction, self.direction)])

    def adjusted_pvalues(self, method: str = "bh") -> Floats:
        """``pvalue`` adjusted for the false discovery rate among the variants tested, as by SciPy's "bh" or "by"."""
        from scipy.stats import false_discovery_control

        check_choice(method, "method", ("bh", "by"))
        adjusted, tested = self.pvalue.copy(), ~np.isnan(self.pvalue)
        adjusted[tested] = false_discovery_control(adjusted[tested], method="by" if method == "by" else "bh")
        return adjusted

    def to_frame(self) -> DataFrame:
        """A row for each variant."""
        columns = {name: values for name in _FRAME.split() if (values := getattr(self, name)) is not None}
        return data_frame(columns, self.names and list(self.names)).rename_axis("variant")

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a tab-separated file to share, compressed if its name ends in .gz.

        It has the scores, which can be pooled over studies, and no standard error of ``firth_beta``, which cannot.
        """
        columns = {"variant": np.array([one_line(str(name)) for name in self.names or range(len(self))], object)}
        for name in _WRITTEN.split():
            if (values := getattr(self, name)) is not None:
                columns[_PENALIZED.get(name, name)] = values
        formats = ["%.7g" if values.dtype.kind == "f" else "%s" for values in columns.values()]
        cells = np.array([values.astype(object) for values in columns.values()]).T
        np.savetxt(path, cells, formats, "\t", header="\t".join(columns), comments="", encoding="utf-8")

    def report(self) -> Report:
        statuses, counts = np.unique(self.status, return_counts=True)
        facts = [
            ("People", f"{counted(self.n_cases, 'case')} and {counted(self.n_controls, 'control')}"),
            *([] if self.event is None else [("Event", f"{self.outcome} = {self.event}")]),
            *([("Left out", ", ".join(f"{n:,} {why}" for why, n in self.left_out.items()))] if self.left_out else []),
            ("Status", ", ".join(f"{count:,} {status}" for status, count in zip(statuses, counts, strict=True))),
        ]
        header = ("Variant", "Case carriers", "Expected", "Control carriers", "Carriers have", "Firth OR", "p-value")
        shown, evidence = np.argsort(self.logpvalue, kind="stable")[:SHOWN], self.evidence
        rows = [
            (
                f"{self.names[j] if self.names else j}{' (flipped)' * bool(self.flipped[j])}",
                f"{self.case_carriers[j]:,}",
                number(self.expected_case_carriers[j], 3),
                f"{self.control_carriers[j]:,}",
                str(evidence[j]),
                ratio(self.beta[j]),
                self.status[j] if np.isnan(self.logpvalue[j]) else format_pvalue(self.logpvalue[j]),
            )
            for j in shown
        ]
        notes = [
            "Read the direction from observed against expected case carriers: when cases are rare, a Firth odds ratio "
            "(OR) can exceed 1 with no case carrier at all. The p-values are calibrated, and not adjusted for the "
            "number of variants."
        ]
        if self.flipped[shown].any():
            notes.append("A flipped variant's carriers have the rarer allele, and its OR is for the one counted.")
        caption = f"The {SHOWN} smallest p-values" if len(self) > SHOWN else ""
        return Report(f"Scan of {counted(len(self), 'variant')}", facts, [Table(header, rows, caption)], notes)


def tally_untested(table: Floats, calls: Calls, skipped: NDArray[np.bool], y: Floats) -> None:
    """Count the carriers and missing calls of variants that the kernel did not see."""
    variant, case = np.arange(len(table)).repeat(np.diff(calls.starts)), y[calls.people] == 1
    carried, missing = calls.doses >= LEAST_CARRIED, np.isnan(calls.doses)
    chosen = {
        "case_carriers": carried & case,
        "control_carriers": carried & ~case,
        "missing_cases": missing & case,
        "missing_controls": missing & ~case,
    }
    for name, entries in chosen.items():
        table[:, COLUMNS.index(name)] += np.bincount(variant[entries], minlength=len(table))
    table[skipped, COLUMNS.index("expected_case_carriers")] = np.nan


def gather(blocks: list[Rows], outcome: Outcome, rule: pvalues.Rule, **about: Any) -> Scan:
    """From the kernel's rows, which are about the rarer allele. ``about`` has the fields that all outcomes share."""
    none = Rows(np.empty((0, len(COLUMNS))), np.empty(0, bool), np.empty((0, 2)), np.empty(0, bool))
    table, flipped, counts, skipped = map(np.concatenate, zip(none, *blocks, strict=True))
    data = outcome.data
    row, n_cases = dict(zip(COLUMNS, table.T, strict=True)), int(data.y.sum())
    n_controls = len(data.y) - n_cases
    cases, controls = row["case_carriers"], row["control_carriers"]
    others = n_cases - row["missing_cases"] - cases, n_controls - row["missing_controls"] - controls
    cells = np.column_stack([cases, others[0], controls, others[1]]).astype(np.uint32)
    tested = row["status"] <= STATUSES.index("full_fit")
    status = np.array([*STATUSES[:-1], "not_converged", "below_min_count"])[
        np.where(skipped, -1, row["status"]).astype(np.intp)
    ]
    status[tested & (cases > 0) & (controls == 0)] = "cases_only"
    sign = np.where(flipped, -1.0, 1.0)
    arrays = {
        "beta": sign * row["beta"],
        "se": row["se"],
        "low": np.where(flipped, -row["high"], row["low"]),
        "high": np.where(flipped, -row["low"], row["high"]),
        "firth_statistic": row["statistic"],
        **rule.columns(row),
        "score": sign * row["score"],
        "score_variance": row["score_variance"],
    }
    columns: dict[str, Any] = {name: np.where(tested, values, np.nan) for name, values in arrays.items()}
    allele_count = np.where(flipped, counts[:, 1] - counts[:, 0], counts[:, 0])
    columns |= {
        "allele_count": allele_count,
        "allele_frequency": allele_count / np.where(counts[:, 1] > 0, counts[:, 1], np.nan),
        "n": (len(data.y) - row["missing_cases"] - row["missing_controls"]).astype(np.int64),
        "fisher_logpvalue": fisher.pvalues(cells, fisher.RULES["minlike"], 1)[1],
        "direction": np.where(tested, sign * np.sign(row["score"]), 0).astype(np.int8),
        "case_carriers": cases.astype(np.int64),
        "control_carriers": controls.astype(np.int64),
        "expected_case_carriers": row["expected_case_carriers"].copy(),
        "flipped": flipped,
        "n_missing": (row["missing_cases"] + row["missing_controls"]).astype(np.int64),
        "status": status,
        "pvalue_method": np.where(tested, np.where(row["saddlepoint"] > 0, "saddlepoint", "convolution"), ""),
    }
    columns = {name: frozen(values) for name, values in columns.items()}
    if about["confidence_level"] is None:
        columns |= {"low": None, "high": None}
    return Scan(
        **columns,
        **about,
        n_cases=n_cases,
        n_controls=n_controls,
        outcome=data.outcome_name,
        event=data.event,
        left_out=outcome.left_out,
    )
