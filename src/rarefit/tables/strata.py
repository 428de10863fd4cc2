"""The distribution of the first cells' sum over 2 x 2 strata, given every stratum's margins.

It is only ever built under the odds ratio that puts the sums of interest in its bulk, so nothing underflows.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rarefit._kernels.tables import odds
from rarefit._types import Counts, Floats, Indices

MAX_TERMS = 10_000_000
_MAX_EXACT_BITS = 2_000_000  # Longer whole numbers are too slow to multiply.
_LONGEST_DIRECT = 600  # Terms; beyond them, a convolution goes by Fourier transform.
_ROUNDING = 8 * 2.0**-52  # Of a log probability, for each step that led to it.

# (n, e, f): the first cell is x = 0..n above its least value, with weight 1 / (x! (x + e)! (n - x)! (n - x + f)!).
Shape = tuple[int, int, int]


class _Window(NamedTuple):
    """The probabilities of the sums from ``first`` on, without the negligible ones."""

    first: int
    mass: Floats
    fourier: bool = False  # Then errors are relative to the peak, not to each term.

    def accurate(self) -> range:
        kept = np.flatnonzero(self.mass > self.mass.max() * (1e-3 if self.fourier else 1e-17))
        return range(self.first + int(kept[0]), self.first + int(kept[-1]) + 1)

    @np.errstate(under="ignore")
    def tail(self, total: int, side: int, tilt: float = 0.0) -> tuple[float, float]:
        """From ``total`` outwards, weighted by exp(tilt * (sum - total)): the log mass and the mean of sum - total."""
        mass = self.mass[total - self.first :: side]
        steps = side * np.arange(len(mass))
        mass = mass * np.exp(tilt * steps)
        return math.log(mass.sum()), float(mass @ steps / mass.sum())


def _trimmed(first: int, mass: Floats, fourier: bool = False) -> _Window:
    if len(mass) < 64:
        return _Window(first, mass, fourier)
    kept = (mass > mass.max() * (2e-15 if fourier else 1e-32)).nonzero()[0]
    return _Window(first + int(kept[0]), mass[kept[0] : kept[-1] + 1], fourier)


def _add(x: _Window, y: _Window) -> _Window:
    if min(len(x.mass), len(y.mass)) <= _LONGEST_DIRECT:
        return _trimmed(x.first + y.first, np.convolve(x.mass, y.mass), x.fourier or y.fourier)
    length = len(x.mass) + len(y.mass) - 1
    size = 1 << length.bit_length()
    mass = np.fft.irfft(np.fft.rfft(x.mass, size) * np.fft.rfft(y.mass, size), size)[:length]
    return _trimmed(x.first + y.first, np.maximum(mass, 0), True)


def _repeat(window: _Window, times: int) -> _Window:
    if times == 1:
        return window
    half = _repeat(window, times // 2)
    return _add(_add(half, half), window) if times % 2 else _add(half, half)


def _root(miss_and_slope: Callable[[float], tuple[float, float]], start: float, tolerance: float) -> float:
    """Newton's method for an increasing function, kept inside a bracket."""
    low, high, x = -math.inf, math.inf, start
    for _ in range(200):
        miss, slope = miss_and_slope(x)
        step = min(max(-miss / max(slope, 1e-300), -4.0), 4.0)
        if abs(miss) <= tolerance or abs(step) < 1e-12:
            return x + step
        low, high = (x, high) if miss < 0 else (low, x)
        x = x + step if low < x + step < high else (low + high) / 2
    return x


class _Layout:
    """The distinct shapes, and where their probabilities lie when put end to end."""

    def __init__(self, shapes: dict[Shape, int]) -> None:
        self.n, self.e, self.f = np.array([*shapes], np.float64).reshape(-1, 3).T
        self.times = np.array([*shapes.values()], np.float64)
        # Twelve standard deviations under any odds ratio, and room for a skewed tail.
        self.reach: Indices = np.minimum(self.n, 6 * np.floor(np.sqrt(self.n)) + 40).astype(np.intp)
        if (terms := int(2 * self.reach @ np.floor(np.sqrt(self.times)))) > MAX_TERMS:
            raise ValueError(
                f"tables is too large to test exactly: its strata need {terms:,} terms and the limit is "
                f"{MAX_TERMS:,}. With this much data, use the large-sample Cochran-Mantel-Haenszel test."
            )
        self.widths = 2 * self.reach + 1
        self.starts = self.widths.cumsum() - self.widths
        self.centres = self.starts + self.reach
        self.offsets = np.arange(float(self.widths.sum())) - self.centres.repeat(self.widths)


class _Tilted:
    """Each stratum's distribution under one log odds ratio, about its mode."""

    @np.errstate(under="ignore")
    def __init__(self, layout: _Layout, theta: float) -> None:
        self.layout, self.theta = layout, theta
        n, e, f, ratio = layout.n, layout.e, layout.f, math.exp(theta)
        b, c = n + 1, n + f + 1
        root = np.sqrt((ratio * f) ** 2 + e * e + ratio * (2 * e * (b + c) + 4 * b * c))
        self.mode = mode = np.minimum(np.floor(2 * ratio * b * c / (ratio * (b + c) + e + root)), n)
        tables = np.column_stack([mode, n - mode, n + f - mode, mode + e])
        self.mass, self._log_null = odds.weights(tables, layout.reach, ratio)
        self.mass /= np.add.reduceat(self.mass, layout.starts).repeat(layout.widths)
        moments = self.mass * layout.offsets
        shift = np.add.reduceat(moments, layout.starts)
        self.variance = float(layout.times @ (np.add.reduceat(moments * layout.offsets, layout.starts) - shift**2))
        self._modes, self._shift = int(layout.times @ mode), float(layout.times @ shift)

    def excess(self, total: float) -> float:
        """The mean sum less ``total``."""
        return (self._modes - total) + self._shift

    def _at(self, counts: Floats) -> Floats:
        return np.asarray(self.mass[self.layout.centres + (counts - self.mode).astype(np.intp)])

    def cumulant(self, total: int) -> float:
        """log E exp(theta * (sum - total)) under the null: log(null / tilted probability) at ``total``."""
        terms = self.layout.times * (self._log_null - np.log(self._at(self.mode)))
        return math.fsum([self.theta * (self._modes - total), *terms.tolist()])

    def cumulant_from(self, other: "_Tilted", total: int) -> float:
        """This cumulant less a nearby one, without the cancellation of two large numbers."""
        times, between = self.layout.times, (self.mode + other.mode) // 2
        change = float(times @ np.log(other._at(between) / self._at(between)))
        return change + (self.theta - other.theta) * (int(times @ between) - total)

    @np.errstate(under="ignore")
    def window(self) -> _Window:
        layout, windows = self.layout, []
        columns = np.array([layout.centres, layout.reach, self.mode, layout.n, layout.times], np.intp)
        for centre, reach, mode, n, times in columns.T.tolist():
            below, above = min(reach, mode), min(reach, n - mode)
            windows.append(_repeat(_trimmed(mode - below, self.mass[centre - below : centre + above + 1]), times))
        while len(windows) > 1:
            windows = [*map(_add, windows[::2], windows[1::2]), *windows[len(windows) // 2 * 2 :]]
        return windows[0]._replace(mass=windows[0].mass / windows[0].mass.sum())


class Strata:
    """The informative strata. Sums count from the least possible, so they run from 0 to ``largest``."""

    def __init__(self, counts: Counts) -> None:
        a, b, c, d = counts.reshape(-1, 4).T.astype(np.int64)
        above = np.minimum(a, d)
        shapes = np.array([above + np.minimum(b, c), abs(a - d), abs(b - c)])
        self.informative = shapes[0] > 0
        self.observed, self.largest = int(above.sum()), int(shapes[0].sum())
        self._shapes: Counter[Shape] = Counter(zip(*shapes[:, self.informative].tolist(), strict=True))
        self._layout = _Layout(dict(sorted(self._shapes.items())))
        diagonal, other = (a + 0.5) * (d + 0.5), (b + 0.5) * (c + 0.5)
        weights = self.informative / (a + b + c + d + 2)
        self._start = math.log((weights @ diagonal) / (weights @ other)) if self.largest else 0.0

    def _centred(self, total: float, tolerance: float = 0.05) -> float:
        """The log odds ratio under which the mean sum is ``total``."""

        def miss_and_slope(theta: float) -> tuple[float, float]:
            tilted = _Tilted(self._layout, theta)
            return tilted.excess(total), tilted.variance

        return _root(miss_and_slope, self._start, tolerance)

    def _around(self, total: float) -> tuple[_Tilted, _Window]:
        tilted = _Tilted(self._layout, self._centred(total))
        return tilted, tilted.window()

    def estimate(self) -> float:
        """The conditional maximum-likelihood odds ratio."""
        if self.observed == self.largest:
            return math.inf if self.largest else math.nan
        return math.exp(self._centred(self.observed, 0.0)) if self.observed else 0.0

    def limit(self, side: int, tail: float) -> float:
        """The odds ratio at which the observed sum and those above (side 1) or below (-1) have probability ``tail``."""
        total = self.observed
        if tail == 0 or total == (0 if side > 0 else self.largest):
            return 0.0 if side > 0 else math.inf
        if tail > 0.5:
            total, side, tail = total - side, -side, 1 - tail
        centre, window = self._around(total - side / 2)

        def miss_and_slope(theta: float) -> tuple[float, float]:
            tilted = _Tilted(self._layout, theta)
            log_mass, mean = window.tail(total, side, theta - centre.theta)
            miss = log_mass - tilted.cumulant_from(centre, total) - math.log(tail)
            return side * miss, side * (mean - tilted.excess(total))

        start = centre.theta - side * min(math.sqrt(-math.log(2 * tail) / centre.variance), 4.0)
        return math.exp(_root(miss_and_slope, start, 1e-7))

    def logpvalue(self, alternative: str) -> float:
        if not self.largest:
            return 0.0
        total, null = self.observed, _Tilted(self._layout, 0.0)
        outward = 1 if null.excess(total) < 0 else -1
        side = {"less": -1, "greater": 1}.get(alternative, outward)
        if total == (0 if side > 0 else self.largest):
            return 0.0
        tilted, window = null, null.window()
        if total not in window.accurate():
            tilted, window = self._around(total - outward / 2)
            if side != outward:
                beyond = total + outward
                if not 0 <= beyond - window.first < len(window.mass) or not window.mass[beyond - window.first]:
                    return 0.0
                return math.log1p(-math.exp(tilted.cumulant(beyond) + window.tail(beyond, outward, -tilted.theta)[0]))
        scale = tilted.cumulant(total) if tilted.theta else 0.0
        result = scale + window.tail(total, side, -tilted.theta)[0]
        if alternative == "two-sided":
            if all(self._shapes[n, f, e] == times for (n, e, f), times in self._shapes.items()):
                result += math.log(2)
            else:
                near = (tilted, window) if tilted is null else None
                level = scale + math.log(window.mass[total - window.first])
                result = float(np.logaddexp(result, self._opposite_tail(level, side, null.excess(0), near)))
        return min(result, 0.0)

    def _opposite_tail(self, level: float, side: int, mean: float, near: tuple[_Tilted, _Window] | None) -> float:
        """The log probability of the sums across the mode that are no more probable than the observed one."""
        end = 0 if side > 0 else self.largest
        # The first sum that counts lies past ``inner``, and no further out than ``outer``.
        inner, outer, guess = self.observed, end - side, 2 * mean - self.observed
        result = -math.inf
        while abs(inner - outer) > 1:
            low, high = sorted((inner, outer))
            centre = min(max(math.floor(guess), low, 0), high - 1, self.largest - 1)
            tilted, window = near or self._around(centre + 0.5)
            near, accurate = None, window.accurate()
            totals = np.arange(max(accurate.start, low + 1), min(accurate.stop, high))[::-side]
            if not len(totals):
                guess = (low + high) / 2
                continue
            first = int(totals[0])
            scale = tilted.cumulant(first) if tilted.theta else 0.0
            gaps = np.log(window.mass[totals - window.first]) - tilted.theta * (totals - first) + (scale - level)
            rounding = 64 + abs(totals - self.observed) + abs(level) + self._shapes.total() * bool(tilted.theta)
            counted = gaps < 0
            for i in np.flatnonzero(abs(gaps) <= _ROUNDING * rounding):
                counted[i] = self._no_more_probable(int(totals[i]))
            found = int(counted.argmax()) if counted.any() else len(totals)
            if found:
                inner = int(totals[found - 1])
            if found < len(totals):
                outer = int(totals[found])
                result = scale - tilted.theta * (outer - first) + window.tail(outer, -side, -tilted.theta)[0]
            last = min(found, len(totals) - 1)
            guess = totals[last] + gaps[last] / tilted.theta if tilted.theta else guess
        return result

    def _no_more_probable(self, total: int) -> bool:
        """Settle a tie to within rounding in whole numbers, unless they would be too long."""
        if self.largest**2 > _MAX_EXACT_BITS:
            return not self._surely_more_probable(total)
        weights = {
            (n, e, f): [math.comb(n, x) * math.comb(n + e + f, n - x + f) for x in range(n + 1)]
            if min(e, f) < 1000
            else [math.comb(n, x) * math.perm(n + e, n - x) * math.perm(n + f, x) for x in range(n + 1)]
            for n, e, f in self._shapes
        }
        bits = 2 + int(sum(times * math.log2(sum(weights[shape])) for shape, times in self._shapes.items()))
        if bits * self.largest > _MAX_EXACT_BITS:
            return not self._surely_more_probable(total)
        # The generating polynomial, evaluated at a power of two that keeps its coefficients apart.
        product = math.prod(
            sum(weight << bits * x for x, weight in enumerate(weights[shape])) ** times
            for shape, times in self._shapes.items()
        )
        other, observed = ((product >> bits * x) & ((1 << bits) - 1) for x in (total, self.observed))
        return bool(other <= observed)

    def _surely_more_probable(self, total: int) -> bool:
        """Compare with the observed sum by Edgeworth's series, if that stands well clear of its next terms.

        Nearly symmetric large strata have near ties far finer than rounding. Their difference lies in the mean's
        last digits and in the skewness, which are known exactly.
        """
        scaled_mean, variance, skew, skew_size = 0, 0.0, 0.0, 0.0
        for (n, e, f), times in self._shapes.items():
            size = 2 * n + e + f
            scaled_mean += (times * n * (n + f) << 256) // size
            own = times * n * (n + e) * (n + f) * (n + e + f) / (size * size * (size - 1))
            third = own * (e * e - f * f) / (size * max(size - 2, 1))
            variance, skew, skew_size = variance + own, skew + third, skew_size + abs(third)
        offset = (((total + self.observed) << 256) - 2 * scaled_mean) / 2**256
        z_squared = (total - self.observed) ** 2 / (4 * variance)
        gap = math.copysign(1, total - self.observed) * (skew * (z_squared / 3 - 1) / variance - offset)
        doubt = 10 * (1 + z_squared) / variance * (abs(offset) + skew_size * (1 + z_squared) / variance)
        return gap > doubt + 1e-60
