"""The design of an ordinal model, in which nominal columns have a slope at each threshold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rarefit._kernels.core import reduction
from rarefit._types import Floats
from rarefit.data.observations import Observations
from rarefit.models.design import Design, build_design


def ordinal_design(data: Observations, rank: Sequence[int]) -> tuple[Design, Floats]:
    """The design, and the basis that gives the user's coefficients. ``rank`` is each level's among those kept.

    The thresholds take the intercept's place, and absorb the centring. Nominal columns are whitened first, so that
    their slopes absorb what the other columns share with them.
    """
    q, m, kept = data.n_nominal, len(rank) - 1, rank[-1]
    p = len(data.names) - q
    if q:
        data = replace(data, X=data.X.take(range(-q, p), axis=1), names=data.names[p:] + data.names[:p])
    full = build_design(data, data.weights, True)
    design, own = full._replace(columns=full.columns[q + 1 :], extent=full.extent[q + 1 :]), full.basis
    basis = np.zeros((m + p + q * m, kept + p + q * kept))
    basis[range(m), rank[:m]] = 1
    basis[:m, kept : kept + p] = -own[0, q + 1 :]
    basis[m : m + p, kept : kept + p] = own[q + 1 :, q + 1 :]
    if not q:
        return design, basis
    each = basis[:m, :kept]
    blocks = (own[: q + 1, None, 1 : q + 1, None] * each[:, None]).reshape(-1, q * kept)  # Kronecker's product.
    basis[:m, kept + p :], basis[m + p :, kept + p :] = -blocks[:m], blocks[m:]
    basis[m + p :, kept : kept + p] = own[1 : q + 1, q + 1 :].repeat(m, axis=0)
    z = np.ascontiguousarray(full.columns[1 : q + 1, : full.n_rows].T)
    inverse, first, *_ = reduction.merge_rows(z, None, None, None, reduction.sort_keys(z, None, None).argsort())
    extent = np.concatenate((design.extent, full.extent[1 : q + 1].repeat(kept)))
    inverse = np.concatenate((inverse, np.zeros(full.columns.shape[1] - len(z), np.intp)))
    return design._replace(extent=extent, subgroups=z.take(first, axis=0), subgroup_of_row=inverse), basis


def name_slopes(data: Observations, thresholds: Sequence[str]) -> tuple[tuple[str, ...], dict[str, tuple[int, ...]]]:
    """The common slopes and then each nominal column's, and every term's positions among them."""
    p, m = len(data.names) - data.n_nominal, len(thresholds)
    names = (*data.names[:p], *(f"{name}:{threshold}" for name in data.names[p:] for threshold in thresholds))
    places = [[j] if j < p else range(p + (j - p) * m, p + (j - p + 1) * m) for j in range(len(data.names))]
    return names, {term: tuple(k for j in columns for k in places[j]) for term, columns in data.terms.items()}
