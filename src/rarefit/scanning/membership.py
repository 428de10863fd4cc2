"""Which variants belong to which genes."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from rarefit._messages import counted, show
from rarefit.data.columns import as_array, as_list, is_missing
from rarefit.scanning.genotypes import Labels


def read_genes(genes: Any, n_variants: int, names: list[Any]) -> tuple[tuple[Hashable, ...], sparse.csc_array]:
    """The genes, and a matrix of variants by genes that holds 1 for a member. ``names`` are the variants', if any."""
    Labels(names=names).check_variants("genes", genes)
    members = _by_gene(genes, n_variants, names) if isinstance(genes, Mapping) else _by_variant(genes, n_variants)
    starts = np.cumsum([0, *map(len, members.values())])
    positions = np.array([j for variants in members.values() for j in sorted(variants)], np.intp)
    return tuple(members), sparse.csc_array((np.ones(len(positions)), positions, starts), (n_variants, len(members)))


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
