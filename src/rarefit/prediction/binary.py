"""What prediction needs to know about a binary outcome and its link."""

import numpy as np

from rarefit._types import Floats, Indices
from rarefit.models.model import Model


def inverse_link(eta: Floats) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(1 / (1 + np.exp(-eta)))


def unit_of_cluster(model: Model, cluster_of_cell: Indices) -> Indices:
    """The kernel's unit for each stored cluster: units are sorted by pattern, then by event count."""
    copies = model.design.copies
    counts, rank = np.unique(np.bincount(cluster_of_cell, model.family.outcome), return_inverse=True)
    return np.unique(np.repeat(np.arange(len(copies)), copies) * len(counts) + rank, return_inverse=True)[1]


def latent_bounds(model: Model, cluster_of_cell: Indices, slopes: Floats) -> tuple[Floats, Floats]:
    """At infinite tau, the range of b / tau that each stored cluster's outcomes allow."""
    design = model.design
    cliffs = -(slopes @ design.columns)[design.row_of_cell()]
    low, high = np.full(design.n_clusters, -np.inf), np.full(design.n_clusters, np.inf)
    events = model.family.outcome > 0
    np.maximum.at(low, cluster_of_cell[events], cliffs[events])
    np.minimum.at(high, cluster_of_cell[~events], cliffs[~events])
    return low, high
