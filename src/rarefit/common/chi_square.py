"""Tests referred to the chi-square distribution. Only the standard library is used, since SciPy is slow to import."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count
from numbers import Real
from typing import Any, ClassVar

from rarefit._display import PlainText
from rarefit._messages import check_choice, show

SIDES = {"two-sided": 0, "less": -1, "greater": 1}
_EPSILON = 2.0**-52
_SERIES_LEVEL = 1e-3  # Below it, 1 - level has lost more digits than a two-term series does.


@dataclass(frozen=True, slots=True, repr=False)
class ChiSquareTest(PlainText):
    """A Wald, likelihood-ratio or score test with its large-sample p-value.

    Attributes
    ----------
    method : str
        The name of the test, such as "Wald".
    hypothesis : str
        The null hypothesis, such as "treated = 0".
    statistic : float
        On the chi-square scale; NaN where the test is undefined.
    df : int
        The number of restrictions.
    sign : float
        For one restriction, the sign of the estimate minus its null value.
    boundary : bool
        Whether the null sets a standard deviation to 0. The statistic is then referred to an equal mixture of
        chi-square on ``df`` - 1 and on ``df``, where ``df`` also counts the correlations that go with it.
    alternative : {"two-sided", "less", "greater"}
        For one side, the p-value refers ``z`` to the normal distribution.
    """

    reference: ClassVar[str] = "chi-square"
    mc_error: ClassVar[float] = 0.0

    method: str
    hypothesis: str
    statistic: float
    df: int
    sign: float = math.nan
    boundary: bool = False
    alternative: str = "two-sided"
    _null: Any = field(default=None, compare=False)  # The Hypothesis, if it came from a fit.

    def facing(self, alternative: str) -> "ChiSquareTest":
        """The same test against another alternative."""
        if read_side(alternative, self.df, self.boundary) and math.isnan(self.sign) and self.statistic > 0:
            raise ValueError(
                f"The test of {self.hypothesis} has no direction, so it cannot be one-sided. Name the coefficient or "
                "contrast, as in fit.lr_test('treated', alternative=...)."
            )
        return self if alternative == self.alternative else replace(self, alternative=alternative)

    @property
    def logpvalue(self) -> float:
        """The natural logarithm of the p-value, accurate where the p-value itself underflows."""
        if self.alternative == "two-sided" or self.boundary:
            return log_pvalue(self.statistic, self.df, self.boundary)
        return log_normal_tail(SIDES[self.alternative] * self.z)

    @property
    def pvalue(self) -> float:
        """The chance of a statistic at least as extreme."""
        return math.exp(self.logpvalue)

    @property
    def z(self) -> float:
        """The signed square root of the statistic; NaN unless there is one restriction."""
        if self.df != 1:
            return math.nan
        return 0.0 if self.statistic <= 0 else self.sign * math.sqrt(self.statistic)

    def __repr__(self) -> str:
        title = f"{self.method} test of {self.hypothesis}"
        if math.isnan(self.statistic):
            return f"{title}: undefined"
        reference = "boundary mixture" if self.boundary else f"{self.df} df"
        statistic = f"chi-square = {self.statistic:.4g} ({reference})"
        if self.alternative != "two-sided" and not self.boundary:
            title, statistic = f"{title} ({self.alternative})", f"z = {self.z:.4g}"
        return f"{title}: {statistic}, p = {format_pvalue(self.logpvalue)}"


def read_side(alternative: str, df: int, boundary: bool = False) -> int:
    """The sign of the departures that count, or 0 for all. On a boundary there is only one side anyway."""
    check_choice(alternative, "alternative", SIDES)
    if SIDES[alternative] and df > 1 and not boundary:
        raise ValueError(
            f"alternative={alternative!r} needs one restriction, but the hypothesis has {df}. "
            "Test one coefficient or contrast, or use alternative='two-sided'."
        )
    if boundary and alternative == "less":
        raise ValueError("A standard deviation cannot be less than 0. Use alternative='greater', or the default.")
    return 0 if boundary else SIDES[alternative]


def log_normal_tail(z: float) -> float:
    """log P(standard normal >= z)."""
    half = log_upper_tail(z * z, 1) - math.log(2)
    return math.log1p(-math.exp(half)) if z < 0 else half


def format_pvalue(logpvalue: float) -> str:
    """Three significant digits of a p-value, from its logarithm."""
    if not -math.inf < logpvalue < -700:
        return f"{math.exp(logpvalue):.3g}"
    if logpvalue < -1e9:  # The leading digits are lost to rounding.
        return f"10^({logpvalue / math.log(10):.4g})"
    exponent, fraction = divmod(logpvalue / math.log(10), 1)
    digits, carry = f"{10**fraction:.2e}".split("e")
    return f"{digits}e{int(exponent) + int(carry)}"


def log_pvalue(statistic: float, df: int, boundary: bool) -> float:
    """On the ``boundary``, the statistic is an equal mixture of chi-square on ``df`` - 1 and on ``df``."""
    tail = log_upper_tail(statistic, df)
    if not (boundary and 0 < statistic < math.inf):
        return tail
    return tail + math.log((1 + (math.exp(log_upper_tail(statistic, df - 1) - tail) if df > 1 else 0)) / 2)


def describe_law(df: int, boundary: bool) -> str:
    if not boundary:
        return f"chi-square on {df} df"
    return f"an equal mixture of {'0 and chi-square on 1' if df == 1 else f'chi-square on {df - 1} and {df}'} df"


def log_upper_tail(statistic: float, df: int) -> float:
    """log P(chi-square on ``df`` degrees of freedom >= ``statistic``)."""
    a, x = df / 2, statistic / 2
    if x <= 0:
        return 0.0
    if not math.isfinite(x):
        return -x
    if df == 1 and x < 700:
        root = math.sqrt(x)
        return math.log1p(-math.erf(root)) if x < 0.25 else math.log(math.erfc(root))
    log_leading = a * math.log(x) - x - math.lgamma(a + 1)
    term = total = 1.0
    if x < a:
        # The lower tail is the smaller one, and its power series has falling terms.
        for k in count(1):
            term *= x / (a + k)
            total += term
            if term < _EPSILON * total:
                return math.log1p(-math.exp(log_leading) * total)
    # Integrate by parts, which lowers a by 1 each time. Even df end at a = 1.
    log_leading += math.log(a / x)
    while a > 1 and term > _EPSILON * total:
        a -= 1
        term *= a / x
        total += term
    if a == 0.5:
        total += term * (_erfc_over_leading_term(x) - 1)
    return log_leading + math.log(total)


def _erfc_over_leading_term(x: float) -> float:
    """erfc(sqrt(x)) divided by exp(-x) / sqrt(pi x)."""
    if x < 700:
        return math.erfc(math.sqrt(x)) * math.exp(x) * math.sqrt(math.pi * x)
    ratio = 1.0
    for odd in (13, 11, 9, 7, 5, 3, 1):  # The asymptotic series; its next term is below 1e-18 here.
        ratio = 1 - odd / 2 / x * ratio
    return ratio


def read_fraction(value: object, name: str, example: float) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number such as {example}, not {show(value)}.")
    fraction = float(value)
    if not 0 < fraction < 1:
        raise ValueError(f"{name} must lie between 0 and 1 ({example} for {example:.0%}), but is {show(fraction)}.")
    return fraction


def read_level(confidence_level: float) -> float:
    return read_fraction(confidence_level, "confidence_level", 0.95)


def critical_value(confidence_level: float) -> float:
    """The quantile of chi-square on one degree of freedom: 3.84 for 0.95."""
    return _quantile(read_level(confidence_level))


@lru_cache
def _quantile(level: float) -> float:
    from statistics import NormalDist  # It imports decimal, fractions and random, which a fit does not need.

    if level < _SERIES_LEVEL:
        return math.pi / 2 * level**2 * (1 + math.pi / 6 * level**2)
    return NormalDist().inv_cdf((1 - level) / 2) ** 2
