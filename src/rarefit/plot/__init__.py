"""Plots of fits, tests and predictions. They need the ``plot`` extra.

Each function draws on ``ax``, or on a new figure, and returns the axes. None shows a figure or changes a setting.
"""

from rarefit._kernels import simd_level  # noqa: F401  First, so as to wait for a thread that is loading them.
from rarefit.plot.batches import tables
from rarefit.plot.coefficients import cluster_effects, forest
from rarefit.plot.genome import manhattan
from rarefit.plot.likelihood import bootstrap, profile
from rarefit.plot.observed import events, proportions
from rarefit.plot.planning import power
from rarefit.plot.predicted import probabilities, risks
from rarefit.plot.quantiles import qq

__all__ = [
    "bootstrap",
    "cluster_effects",
    "events",
    "forest",
    "manhattan",
    "power",
    "probabilities",
    "profile",
    "proportions",
    "qq",
    "risks",
    "tables",
]
