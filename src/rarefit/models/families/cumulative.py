"""The cumulative model: a threshold less the linear predictor is the link of P(Y <= k)."""

from rarefit._kernels.families.cumulative import Intervals
from rarefit.models.families.ordinal import Ordinal


class Cumulative(Ordinal):
    name = long_name = "cumulative"
    odds_of = "lying above any split of the scale"
    wording = Ordinal.wording._replace(gap="The thresholds on either side of {} coincide.")
    closes_gaps = True

    def kernel(self) -> Intervals:
        return Intervals(self.design, len(self.kept_levels), self.link.code, False)

    def compared(self, k: int) -> tuple[slice, slice]:
        return slice(k + 1), slice(k + 1, None)
