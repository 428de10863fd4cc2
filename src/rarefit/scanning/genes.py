"""Collapse variants into a carrier flag for each gene."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from rarefit._kernels.scan.variants import LEAST_CARRIED
from rarefit._messages import counted, show
from rarefit._version import Versioned
from rarefit.data.columns import as_array, as_list, is_missing
from rarefit.scanning.genotypes import Labels, split


class GeneFlags(Versioned, sparse.csc_array):
    """A sparse matrix of people by genes. ``columns`` names the genes, and ``index`` is the people's pandas index.

    A slice keeps its part of ``index``, and has no names.
    """

    columns: tuple[Hashable, ...] = ()
    index: Any = None

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if self.index is not None and isinstance(part, GeneFlags):
            rows = np.arange(len(self.index))[key[0] if isinstance(key, tuple) else key]
            part.index = self.index[rows.ravel()]
        return part


def collapse_variants(genotypes: Any, genes: Any, *, missing_code: float | None = None) -> GeneFlags:
    """Flag the people who carry the rarer allele of any variant in each gene, ready for `rarefit.scan`.

    A missing call counts as not carried, unless all of a person's calls in the gene are missing: that flag is NaN.

    Parameters
    ----------
    genotypes : array_like, sparse matrix or iterator of those, of shape (people, variants)
        As for `rarefit.scan`. A dosage of 0.5 or more is carried.
    genes : sequence or mapping
        For each variant its gene, a list of genes, or None. Or a mapping from each gene to its variants: their names
        if ``genotypes`` is a data frame, and otherwise their positions.
    missing_code : float, optional
        Another mark of a missing call, such as -1 or 9.

    Returns
    -------
    scipy.sparse.csc_array of shape (people, genes)
        Its ``columns`` are the genes, in order of first appearance, and its ``index`` is that of a pandas frame.
    """
    labels = Labels()
    carried: list[Any] = []
    uncalled: list[Any] = []
    for piece in split(genotypes, None, missing_code, labels):
        calls = piece.read(haploid=not isinstance(piece.block, GeneFlags))
        shape = piece.block.shape[0], piece.stop - piece.start
        for blocks, chosen in (carried, calls.doses >= LEAST_CARRIED), (uncalled, np.isnan(calls.doses)):
            kept = np.flatnonzero(chosen)
            blocks.append(sparse.csc_array((chosen[kept], calls.people[kept], kept.searchsorted(calls.starts)), shape))
    if not carried:
        raise ValueError("genotypes has no variants, so there is nothing to collapse.")
    n_variants = sum(block.shape[1] for block in carried)
    labels.check_variants("genes", genes)
    by_gene = isinstance(genes, Mapping)
    members = _by_gene(genes, n_variants, labels.names) if by_gene else _by_variant(genes, n_variants)
    sizes = np.array([len(variants) for variants in members.values()], np.intp)
    positions = np.array([j for variants in members.values() for j in variants], np.intp)
    membership = sparse.csc_array(
        (np.ones(len(positions), bool), positions, np.append(0, sizes.cumsum())), (n_variants, len(members))
    )
    gaps = sparse.hstack(uncalled, format="csc") @ membership.astype(np.float64)
    gaps.data = np.where(gaps.data == np.repeat(sizes, np.diff(gaps.indptr)), np.nan, 0)
    flags = GeneFlags(sparse.hstack(carried, format="csc") @ membership + gaps)
    flags.sort_indices()
    flags.columns, flags.index = tuple(members), labels.index
    return flags


def _listed(value: Any) -> list[Any]:
    return as_list(value.tolist() if hasattr(value, "tolist") else value)


def _by_variant(genes: Any, n_variants: int) -> dict[Hashable, set[int]]:
    labels = genes if isinstance(genes, list | tuple) else as_array(genes, "genes").tolist()
    if not isinstance(labels, list | tuple):
        raise TypeError(f"genes must give each variant's gene, or map each gene to its variants, not {show(genes)}.")
    if len(labels) != n_variants:
        raise ValueError(
            f"genes has {counted(len(labels), 'label')}, but genotypes has {counted(n_variants, 'variant')}. Give one "
            "for each variant, or a mapping from each gene to its variants."
        )
    members: dict[Hashable, set[int]] = {}
    for j, label in enumerate(labels):
        for gene in _listed(label):
            if not is_missing(gene):
                members.setdefault(gene, set()).add(j)
    return members


def _by_gene(genes: Mapping[Hashable, Any], n_variants: int, names: list[Any]) -> dict[Hashable, set[int]]:
    named: dict[Hashable, list[int]] = {}
    for j, name in enumerate(names if len(names) == n_variants else ()):
        named.setdefault(name, []).append(j)

    def find(gene: Hashable, variant: Any) -> list[int]:
        if variant in named:
            return named[variant]
        if not named and isinstance(variant, Integral) and not isinstance(variant, bool) and variant in places:
            return [int(variant)]
        known = "column names" if named else f"positions, from 0 to {n_variants - 1:,}"
        raise ValueError(f"genes[{show(gene)}] lists {show(variant)}, which is not in genotypes. List its {known}.")

    places = range(n_variants)
    return {gene: {j for variant in _listed(listed) for j in find(gene, variant)} for gene, listed in genes.items()}
