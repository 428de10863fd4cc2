"""Whether the data can tell the variances and covariances of random effects apart.

The spread of a single trial is confounded with the link's scale, so only the covariances between distinct trials of
one cluster count. They are linear in the parameters, which are identified if that map has full rank.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from rarefit._types import Floats, Indices

_COLLINEAR = 1e-10  # A singular value of columns of unit length. Rounding leaves about 1e-16.
_SINGULAR = 1e-10  # An eigenvalue of the scaled Gram matrix. Sums over a million rows can leave 1e-11.
_INVOLVED = 1e-4  # A parameter's share of a unit vector that the data do not see.


def orthonormal(Z: Floats) -> Floats | None:
    """A basis of the columns; None if they are collinear."""
    largest = np.abs(Z).max(axis=0)
    if len(Z) < Z.shape[1] or not largest.all():
        return None
    scaled = Z / largest
    basis, sizes, _ = np.linalg.svd(scaled / np.linalg.norm(scaled, axis=0), full_matrices=False)
    return basis if sizes[-1] > _COLLINEAR else None


def find_unidentified(terms: Sequence[tuple[int, Indices, Floats]], sizes: Floats) -> list[int]:
    """The positions of the terms whose parameters are not identified. Each is a depth, cluster codes and ``Z``."""
    used = sizes > 0
    clusters = {depth: codes[used] for depth, codes, _ in terms}
    columns: list[Floats] = []
    parameters = []
    for position, (depth, _, Z) in enumerate(terms):
        if (basis := orthonormal(Z[used])) is None:  # In that basis, units and origins make no difference.
            return [position]
        own = range(len(columns), len(columns) + basis.shape[1])
        parameters += [(position, depth, a, b) for a, b in combinations_with_replacement(own, 2)]
        columns.extend(basis.T)
    # The rank depends only on which pairs exist, so two trials stand for many, and large clusters count no more.
    trials = np.minimum(sizes[used], 2)
    share = 1 / np.bincount(clusters[0], trials)[clusters[0]]
    products = {(a, b): columns[a] * columns[b] * share for a in range(len(columns)) for b in range(a + 1)}
    sums = {
        (depth, *pair): np.bincount(codes, trials * product)
        for depth, codes in clusters.items()
        for pair, product in products.items()
    }
    sums |= {(depth, b, a): total for (depth, a, b), total in sums.items()}
    # The map's Gram matrix: a sum over all pairs of trials in a cluster, less each trial with itself.
    pairs, selves = np.empty((2, len(parameters), len(parameters)))
    for p, (_, first, a, b) in enumerate(parameters):
        for q, (_, second, c, d) in enumerate(parameters):
            depth = max(first, second)
            pairs[p, q] = sums[depth, a, c] @ sums[depth, b, d] + sums[depth, a, d] @ sums[depth, b, c]
            selves[p, q] = 2 * (trials * products[b, a]) @ products[d, c]
    scale = np.sqrt(pairs.diagonal())
    values, vectors = np.linalg.eigh((pairs - selves) / np.outer(scale, scale))
    unseen = np.linalg.norm(vectors[:, values < _SINGULAR], axis=1) > _INVOLVED
    return sorted({parameters[p][0] for p in np.flatnonzero(unseen)})
