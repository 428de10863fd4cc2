"""One p-value for each gene, from its masks and its single variants."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._lazy import cached_property
from rarefit._messages import counted, show
from rarefit._types import Floats, Indices, frozen
from rarefit.common.chi_square import format_pvalue
from rarefit.common.report import DataFrame, Report, Reportable, Table, data_frame
from rarefit.scanning.membership import read_genes
from rarefit.scanning.result import SHOWN, Scan, from_logarithm

# A variant that cannot reach this p-value would only take weight from those that can. It still counts in the masks.
_WITHIN_REACH = 1e-3
_FAR_TAIL = math.log(1e-15)  # Below it the combination is the harmonic mean, to double precision.


@dataclass(frozen=True, eq=False, repr=False)
class CombinedScan(Reportable):
    """An array entry for each gene; NaN where it has no test with a result.

    Attributes
    ----------
    names : tuple
        The genes, in order of first appearance.
    logpvalue : ndarray
        The natural logarithm of the combined p-value.
    n_masks, n_variants : ndarray
        How many of each were combined.
    best, best_logpvalue, evidence : ndarray
        The mask or variant with the smallest p-value, that p-value's logarithm, and whether its carriers have
        "more cases" or "fewer cases" than expected.
    chromosome, position : ndarray or None
        Of the gene's first mask or variant, if the scans have them.
    """

    names: tuple[Hashable, ...]
    logpvalue: Floats
    n_masks: Indices
    n_variants: Indices
    best: NDArray[Any]
    best_logpvalue: Floats
    evidence: NDArray[np.str_]
    chromosome: NDArray[Any] | None
    position: NDArray[Any] | None

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def pvalue(self) -> Floats:
        """Allows for the tests within the gene, but not for the number of genes."""
        return from_logarithm(self.logpvalue)

    @cached_property
    def best_pvalue(self) -> Floats:
        """The smallest p-value combined, with no allowance for the others."""
        return from_logarithm(self.best_logpvalue)

    def to_frame(self) -> DataFrame:
        """A row for each gene."""
        shown = "chromosome position pvalue logpvalue n_masks n_variants best best_pvalue evidence"
        columns = {name: values for name in shown.split() if (values := getattr(self, name)) is not None}
        return data_frame(columns, list(self.names)).rename_axis("gene")

    def report(self) -> Report:
        header = ("Gene", "Masks", "Variants", "Best test", "Its carriers have", "Its p-value", "Combined p-value")
        rows = [
            (
                str(self.names[j]),
                f"{self.n_masks[j]:,}",
                f"{self.n_variants[j]:,}",
                str(self.best[j]),
                str(self.evidence[j]),
                format_pvalue(self.best_logpvalue[j]),
                format_pvalue(self.logpvalue[j]),
            )
            for j in np.argsort(self.logpvalue, kind="stable")[:SHOWN]
            if not np.isnan(self.logpvalue[j])
        ]
        table = Table(header, rows, f"The {SHOWN} smallest p-values" if len(self) > SHOWN else "")
        facts = [("Tested", counted(np.count_nonzero(~np.isnan(self.logpvalue)), "gene"))]
        note = "A combined p-value allows for the tests within its gene, but not for the number of genes."
        return Report(f"Cauchy combination for {counted(len(self), 'gene')}", facts, [table], [note])


class _Tests(NamedTuple):
    """Rows of one scan, with the number of each row's gene, and its label."""

    scan: Scan
    rows: Indices
    genes: Indices
    labels: NDArray[Any]


def combine_scans(masks: Any, variants: Scan | None = None, genes: Any = None) -> CombinedScan:
    """Combine each gene's masks and single variants into one p-value, by a Cauchy rule for discrete tests.

    The masks share half of a gene's weight. The other half goes to its variants that have enough carriers to reach a
    p-value of 0.001. The tests may be correlated, and must all be of the same outcome.

    Parameters
    ----------
    masks : Scan, or a mapping or list of them
        Scans of `collapse_variants`, which are matched by the genes' names. A mapping names the masks.
    variants : Scan, optional
        A scan of single variants.
    genes : sequence or mapping, optional
        The genes of ``variants``, as for `collapse_variants`.

    Returns
    -------
    CombinedScan

    Notes
    -----
    The usual Cauchy term cot(pi p) is minus infinity at p = 1, which discrete tests often give. So this sums absolute
    Cauchy terms, T = sum w cot(pi p / 2), with weights w that sum to 1. Positive terms do not cancel, so it subtracts
    what independent tests would add to the largest: the result is (2 / pi) arccot max(0, T - sum (1 - w) E min(w
    abs(C), T)), where C is standard Cauchy.

    One test keeps its own p-value, and a small result is the weighted harmonic mean. The rule is an approximation,
    checked by simulation for independent and correlated tests. It never falls as a p-value rises, so discreteness only
    makes it conservative. A gene with no mask and no variant that could reach 0.001 uses all its variants.
    """
    if (variants is None) != (genes is None):
        raise TypeError("variants and genes go together: give the scan of single variants, and each variant's gene.")
    numbers: dict[Hashable, int] = {}

    def number(names: Any) -> Indices:
        return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.intp)

    parts = [
        _Tests(scan, np.arange(len(scan)), number(scan.names or ()), np.full(len(scan), label, object))
        for label, scan in _read_masks(masks).items()
    ]
    n_of_masks = sum(len(part.rows) for part in parts)
    if variants is not None:
        if not isinstance(variants, Scan):
            raise TypeError(f"variants must be the result of rarefit.scan, not a {type(variants).__name__}.")
        names, members = read_genes(genes, len(variants), list(variants.names or ()))
        rows = members.indices.astype(np.intp)
        labels = [str(variants.names[j]) if variants.names else f"variant {j}" for j in rows.tolist()]
        parts.append(_Tests(variants, rows, number(names).repeat(np.diff(members.indptr)), np.array(labels, object)))
    if not numbers:
        raise ValueError("There are no genes to combine. Give masks, or variants and their genes.")
    # One outcome may go by two names, or lose cases to a covariate, but hardly both.
    one = parts[0].scan
    if others := [p.scan.outcome for p in parts if p.scan.outcome != one.outcome and p.scan.n_cases != one.n_cases]:
        raise ValueError(
            f"These are scans of different outcomes, {show(one.outcome)} and {show(others[0])}. Combine each "
            "outcome's scans on their own."
        )

    def column(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(part.scan, name)[part.rows] for part in parts])

    gene, logpvalue, n = np.concatenate([part.genes for part in parts]), column("logpvalue"), len(numbers)
    single, tested = np.arange(len(gene)) >= n_of_masks, ~np.isnan(logpvalue)
    used = tested & (~single | (column("least_logpvalue") <= math.log(_WITHIN_REACH)))
    used |= tested & (np.bincount(gene[used], minlength=n) == 0)[gene]  # The gene has nothing better.
    counts = np.bincount(2 * gene[used] + single[used], minlength=2 * n).reshape(n, 2)
    weights = 1 / (counts[gene, single.astype(np.intp)] * np.count_nonzero(counts, axis=1)[gene])[used]
    best = _first(gene, np.flatnonzero(used)[np.argsort(logpvalue[used], kind="stable")], n)
    place: dict[str, Any] = dict.fromkeys(("chromosome", "position"))
    if all(getattr(part.scan, name) is not None for part in parts for name in place):
        first = _first(gene, np.arange(len(gene)), n)
        place = {name: _pick(column(name), first, none) for name, none in (("chromosome", ""), ("position", 0))}
    return CombinedScan(
        tuple(numbers),
        frozen(half_cauchy(logpvalue[used], weights, gene[used], n)),
        frozen(counts[:, 0].copy()),
        frozen(counts[:, 1].copy()),
        _pick(np.concatenate([part.labels for part in parts]), best, ""),
        _pick(logpvalue, best, np.nan),
        _pick(column("evidence"), best, ""),
        **place,
    )


def _read_masks(masks: Any) -> dict[str, Scan]:
    if isinstance(masks, list | tuple):
        masks = {f"mask {k}": scan for k, scan in enumerate(masks)}
    named = masks if isinstance(masks, Mapping) else {"mask": masks}
    for label, scan in named.items():
        if not isinstance(scan, Scan):
            raise TypeError(f"masks must be results of rarefit.scan, but {show(label)} is a {type(scan).__name__}.")
        if len(set(scan.names or ())) != len(scan):
            raise ValueError(
                f"Masks are matched by gene, so {show(label)} needs a different name for each. Scan the result of "
                "collapse_variants, or pass names= to the scan."
            )
    return {str(label): scan for label, scan in named.items()}


def _first(gene: Indices, order: Indices, n_genes: int) -> Indices:
    """Each gene's first test in this order; -1 if it has none."""
    first, (found, at) = np.full(n_genes, -1), np.unique(gene[order], return_index=True)
    first[found] = order[at]
    return first


def _pick(values: NDArray[Any], at: Indices, none: object) -> NDArray[Any]:
    return frozen(np.append(values, np.array([none]))[at])


@np.errstate(under="ignore")
def half_cauchy(logpvalue: Floats, weights: Floats, group: Indices, n_groups: int) -> Floats:
    """The log p-value of each group, whose weights sum to 1.

    The usual term cot(pi p) is minus infinity at p = 1. Its absolute Cauchy counterpart cot(pi p / 2) is 0 there, and
    only falls as p rises, so discrete tests cannot raise the level. Positive terms do not cancel, so the sum is first
    reduced by what the others are expected to add to the one that is large, which is most when they are independent.
    """
    log_inverse = np.full(n_groups, -np.inf)
    np.logaddexp.at(log_inverse, group, np.log(weights) - logpvalue)
    terms = weights / np.tan(np.pi / 2 * np.exp(np.maximum(logpvalue, 2 * _FAR_TAIL)))
    total = np.bincount(group, terms, n_groups)
    cap = total[group] / weights
    capped_mean = (cap * np.arctan2(1, cap) + np.log1p(cap**2) / 2) * 2 / np.pi
    excess = total - np.bincount(group, (1 - weights) * weights * capped_mean, n_groups)
    near = np.log(np.arctan2(1, np.maximum(excess, 0)) / (np.pi / 2))
    return np.where(np.isinf(log_inverse), np.nan, np.where(-log_inverse < _FAR_TAIL, -log_inverse, near))
