"""What a model can add to its log-likelihood."""

from rarefit.models.penalties.base import Penalty
from rarefit.models.penalties.firth import Firth
from rarefit.models.penalties.soft import Soft

PENALTIES = {penalty.name: penalty for penalty in (Penalty(), Firth(), Soft())}
