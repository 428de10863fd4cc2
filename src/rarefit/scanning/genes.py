"""Collapse variants into a carrier flag, or a weighted sum, for each gene."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from rarefit._kernels.scan.variants import LEAST_CARRIED
from rarefit._messages import check_choice, counted, show
from rarefit._types import Floats, Indices
from rarefit.data.columns import as_column, is_number, read_numbers
from rarefit.models.design import MAX_UNIT
from rarefit.scanning.calls import Calls
from rarefit.scanning.collapsed import Genes
from rarefit.scanning.genotypes import Labels, Piece, is_stream, split
from rarefit.scanning.membership import read_genes
from rarefit.scanning.plink import Plink

# In a sum, missing calls of a commoner variant take its mean. A rarer one's mean is near 0, and would fill the matrix.
_LEAST_IMPUTED = 0.01

Weigh = Callable[[Indices, Floats], Floats]


def collapse_variants(
    genotypes: Any,
    genes: Any,
    *,
    how: str = "carrier",
    weights: ArrayLike | Callable[[Floats], ArrayLike] | None = None,
    max_frequency: float | None = None,
    missing_code: float | None = None,
) -> Genes:
    """Flag each gene's carriers of a rarer allele, or sum their copies, ready for `rarefit.scan`.

    A missing call counts as not carried; in a sum, it takes the variant's mean if its frequency is over 1%. The result
    is NaN where all of a person's calls in the gene are missing.

    Parameters
    ----------
    genotypes : Plink, array_like, sparse matrix or iterator of those, of shape (people, variants)
        As for `rarefit.scan`. A dosage of 0.5 or more is carried.
    genes : sequence or mapping
        For each variant its gene, a list of genes, or None. Or a mapping from each gene to its variants: their names
        if ``genotypes`` has any, and otherwise their positions.
    how : {"carrier", "sum"}
    weights : array_like of shape (variants,) or callable, optional
        For a sum, what each copy of a variant adds: 0 or more. Or a function from an array of frequencies to weights.
    max_frequency : float, optional
        Leaves out the variants whose rarer allele has a higher frequency among the people with a call.
    missing_code : float, optional
        Another mark of a missing call, such as -1 or 9.

    Returns
    -------
    scipy.sparse.csc_array of shape (people, genes)
        Its ``columns`` are the genes, in order of first appearance, and its ``index`` is that of ``genotypes``.

    Notes
    -----
    Leaving out every non-carrier with a missing call would bias the test wherever cases and controls differ in call
    rate. In an array, a variant with no dose above 1 is read as haploid, so its rarer allele may be the 0. A Series of
    genes or weights that is indexed by variant must be in the genotypes' order. With an offset for each chromosome,
    list the genes in that order, since each change refits the covariates.

    Scan sums as they are returned, or sliced: a plain array of them would be read as doses. Their ``beta`` and
    ``score`` are per unit of the sum, ``allele_count`` is its total, and ``min_count`` counts carriers, who have at
    least half the gene's smallest weight. Flags and sums are never flipped.
    """
    check_choice(how, "how", ("carrier", "sum"))
    if weights is not None and how != "sum":
        raise ValueError('A carrier flag has no weights. Pass how="sum" for a weighted sum.')
    if max_frequency is not None and not (is_number(max_frequency) and 0 < max_frequency <= 0.5):
        raise ValueError(f"max_frequency must be over 0 and at most 0.5, as 0.01 is for 1%, not {show(max_frequency)}.")
    labels = Labels()
    pieces = _pieces(genotypes, missing_code, labels)
    n_people, n_variants = pieces[0][0].block.shape[0], sum(piece.stop - piece.start for piece, _ in pieces)
    names, members = read_genes(genes, n_variants, labels.names)
    labels.check_variants("weights", weights)
    weigh, by_variant = _read_weights(weights, n_variants), members.tocsr()
    totals, gaps = _Totals(n_people, len(names)), _Totals(n_people, len(names))
    sizes, lightest = np.zeros(len(names)), np.full(len(names), np.inf)
    for piece, haploid in pieces:
        listed = by_variant[piece.first : piece.first + piece.stop - piece.start]
        if not listed.nnz and isinstance(genotypes, Plink):
            continue
        calls, counts = piece.read(haploid=haploid)
        frequency = counts[:, 0] / np.maximum(counts[:, 1], 1)
        kept = np.flatnonzero(frequency <= float(max_frequency or np.inf))
        weight = np.zeros(len(frequency))
        weight[kept] = weigh(piece.first + kept, frequency[kept])
        part = sparse.csc_array(listed * weight[:, None])
        part.eliminate_zeros()
        met = np.flatnonzero(np.diff(part.indptr))
        part, missing = part[:, met], np.isnan(calls.doses)
        if how == "sum":
            mean = np.where(frequency > _LEAST_IMPUTED, 2 * frequency, 0).repeat(np.diff(calls.starts))
            doses = np.where(missing, mean, calls.doses)
        else:
            doses = calls.doses >= LEAST_CARRIED
        totals.add(_matrix(calls, doses, n_people) @ part, met)
        # Only someone who lacks all of a gene's calls here can lack them all in the end.
        lacking, size = _matrix(calls, missing, n_people) @ part.sign(), np.diff(part.indptr)
        lacking.data *= lacking.data == size.repeat(np.diff(lacking.indptr))
        gaps.add(lacking, met)
        sizes[met] += size
        np.minimum.at(lightest, met.repeat(size), part.data)
    summed, lacking = totals.matrix(), gaps.matrix()
    lacking.data = np.where(lacking.data == sizes.repeat(np.diff(lacking.indptr)), np.nan, 0)
    result = Genes((summed if how == "sum" else summed.sign()) + lacking)
    result.sort_indices()
    result.columns, result.index = names, labels.index
    result.least_carried = LEAST_CARRIED * lightest if how == "sum" else None
    if (described := labels.descriptions(n_variants))["chromosome"] is not None:
        first = np.where(np.diff(members.indptr) > 0, np.append(members.indices, 0)[members.indptr[:-1]], -1)
        result.chromosome = np.append(described["chromosome"], "")[first]
        result.position = np.append(described["position"], 0)[first]
        result.spell = getattr(genotypes, "spell", str)
    return result


def _pieces(genotypes: Any, missing_code: float | None, labels: Labels) -> list[tuple[Piece, bool]]:
    """Each with whether it may be haploid. An iterator is read now, since only its end tells its variants."""
    pieces = []
    for piece in split(genotypes, None, missing_code, labels):
        if piece.least_carried is not None:
            raise ValueError("genotypes are sums already. Collapse the variants, mapping each larger set to its own.")
        pieces.append((piece.loaded() if is_stream(genotypes) else piece, not isinstance(piece.block, Genes)))
    if not pieces:
        raise ValueError("genotypes has no variants, so there is nothing to collapse.")
    return pieces


def _read_weights(weights: Any, n_variants: int) -> Weigh:
    """A function from some variants' places and frequencies to their weights."""

    def checked(values: Any, n: int) -> Floats:
        numbers = read_numbers(as_column(values, "weights"), "weights")
        if len(numbers) != n:
            raise ValueError(f"weights gives {counted(len(numbers), 'number')} for {counted(n, 'variant')}.")
        if (numbers < 0).any():
            raise ValueError(f"weights must be 0 or more, but one is {show(numbers.min())}.")
        if len(odd := numbers[(numbers > MAX_UNIT) | ((numbers > 0) & (numbers < 1 / MAX_UNIT))]):
            raise ValueError(
                f"weights must be 0, or from {1 / MAX_UNIT:g} to {MAX_UNIT:g}, but one is {show(odd[0])}. Rescale them."
            )
        return numbers

    def by_frequency(_: Indices, frequency: Floats) -> Floats:
        weight, varies = np.zeros(len(frequency)), frequency > 0  # A weight such as 1 / sqrt(f) has no value at 0.
        if varies.any():
            weight[varies] = checked(weights(frequency[varies]), int(varies.sum()))
        return weight

    if callable(weights):
        return by_frequency
    given = np.ones(n_variants) if weights is None else checked(weights, n_variants)
    return lambda variants, _: given[variants]


def _matrix(calls: Calls, values: NDArray[Any], n_people: int) -> sparse.csc_array:
    kept = np.flatnonzero(values)
    parts = values[kept].astype(float), calls.people[kept], kept.searchsorted(calls.starts)
    return sparse.csc_array(parts, (n_people, len(calls.flipped)))


class _Totals:
    """A sum of sparse matrices of people by a few of the genes."""

    def __init__(self, n_people: int, n_genes: int) -> None:
        self.n_genes = n_genes
        self.parts = [sparse.csc_array((n_people, 0))]
        self.genes = [np.empty(0, np.intp)]

    def add(self, part: sparse.csc_array, genes: Indices) -> None:
        part.eliminate_zeros()
        self.parts.append(part.copy())  # Frees the room of the zeros.
        self.genes.append(genes)

    def matrix(self) -> sparse.csc_array:
        genes, parts = np.concatenate(self.genes), sparse.hstack(self.parts, format="csc")
        self.parts.clear()
        n = len(genes)
        return parts @ sparse.csc_array((np.ones(n), (np.arange(n), genes)), (n, self.n_genes))
