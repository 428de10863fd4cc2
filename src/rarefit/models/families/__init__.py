"""The outcomes that a model can have, and how each depends on a linear predictor."""

from rarefit.models.families.adjacent import Adjacent
from rarefit.models.families.continuation import Continuation
from rarefit.models.families.cumulative import Cumulative

ORDINAL_FAMILIES = {family.name: family for family in (Cumulative, Adjacent, Continuation)}
