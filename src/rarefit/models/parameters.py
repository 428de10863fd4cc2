"""The one layout of parameters, on the user's scale and on the solver's.

Kernels work on ``theta``: any thresholds, the coefficients of the design's orthonormal columns, and then the random
structure's parameters. Each of the user's parameters is a monotone function of one linear function of theta, or else
is `Curved`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rarefit._lazy import cached_property
from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats

MAX_NULL_PREDICTOR = 1e9


class Restriction(NamedTuple):
    """``rows @ theta == values``, with orthonormal rows. The first points the way that it was stated."""

    rows: Floats
    values: Floats


class Transform:
    """From a linear function of theta to the user's scale, where it runs up from ``lowest``. This is the identity."""

    lowest = -math.inf

    def to_user(self, t: float) -> float:
        return t

    def from_user(self, value: float) -> float:
        return value

    def slope(self, t: float) -> float:
        return 1.0


IDENTITY = Transform()


@dataclass(frozen=True)
class _Excess(Transform):
    origin: float

    def to_user(self, t: float) -> float:
        return t - self.origin

    def from_user(self, value: float) -> float:
        return value + self.origin


@dataclass(frozen=True, eq=False)
class Parameter:
    """``transform`` of ``row @ theta``. A ``kind`` is "threshold", "intercept", "slope", "sd" or "cor"."""

    row: Floats
    name: str = ""
    term: str = ""
    kind: str = "slope"
    transform: Transform = IDENTITY

    @property
    def bounded(self) -> bool:
        return self.transform.lowest > -math.inf

    def at(self, theta: Floats) -> float:
        return self.transform.to_user(float(self.row @ theta))

    def gradient(self, theta: Floats) -> Floats:
        return self.row * self.transform.slope(float(self.row @ theta))

    def after(self, n_coefficients: int, name: str) -> "Parameter":
        """From a function of the random structure's part of theta to one of the whole."""
        arrays = {key: value for key, value in vars(self).items() if isinstance(value, np.ndarray)}
        padded = {key: np.concatenate([np.zeros((*a.shape[:-1], n_coefficients)), a], -1) for key, a in arrays.items()}
        fields: dict[str, Any] = vars(self) | padded | {"name": name}
        return type(self)(**fields)

    def less(self, origin: float) -> "Parameter":
        """A linear function, measured from another origin."""
        return replace(self, transform=_Excess(origin))

    def held_at(self, value: float) -> Restriction:
        length = math.hypot(*self.row)
        return Restriction(self.row[None] / length, np.array([self.transform.from_user(value) / length]))


@dataclass(frozen=True, eq=False)
class Curved(Parameter):
    """A smooth function of theta, given by ``at`` and ``gradient``, which is profiled under its tangent planes."""

    @property
    def ends(self) -> tuple[float, float]:
        """Of its range."""
        return self.transform.lowest, math.inf

    @property
    def edges(self) -> tuple[float, float]:
        """The furthest values at which it can be held. They stand for ``ends``."""
        return self.ends

    def stride(self, value: float) -> float:
        """A moderate change from this value."""
        return 1.0

    def anchor(self, theta: Floats) -> Floats:
        """What the tangent plane at theta depends on."""
        return theta

    def tangent(self, anchor: Floats, value: float) -> Restriction:
        gradient = self.gradient(anchor)
        return Parameter(gradient).held_at(value - self.at(anchor) + float(gradient @ anchor))

    def undefined(self) -> list[Restriction]:
        """Restrictions under which it has no value, and near which it has every value."""
        return []


class RandomParameter(NamedTuple):
    """How a random structure names one of its parameters. The first of ``names`` that is not taken is its own."""

    names: tuple[str, ...]
    parameter: Parameter  # Of the structure's own part of theta.

    @property
    def key(self) -> str:
        """The name that says which groups it is of."""
        return next(name for name in self.names if name != "tau")


class Layout:
    """``names`` are thresholds or an intercept, then ``slopes``. Their values are ``basis @ theta[coefficients]``.

    ``kept_thresholds``, ``columns`` and ``nominal`` divide ``coefficients``; thresholds that coincide are kept as one.
    The last has each nominal column's slope at each kept threshold.
    """

    def __init__(
        self,
        leading: tuple[str, ...],
        slopes: tuple[str, ...],
        terms: Mapping[str, tuple[int, ...]],
        basis: Floats,
        n_columns: int,
        n_nominal: int,
        random: tuple[RandomParameter, ...],
    ) -> None:
        self.names, self.basis, self._terms, self._random = leading + slopes, basis, terms, random
        p, self._n_nominal = basis.shape[1], n_nominal
        self.size, self.slopes = p + len(random), slice(len(leading), len(self.names))
        m = (p - n_columns) // (1 + n_nominal)
        self.coefficients, self.kept_thresholds = slice(p), slice(m)
        self.columns, self.nominal = slice(m, m + n_columns), slice(m + n_columns, p)

    @cached_property
    def terms(self) -> Mapping[str, tuple[int, ...]]:
        """Each term's positions in ``names``."""
        return {term: tuple([j + self.slopes.start for j in columns]) for term, columns in self._terms.items()}

    @cached_property
    def nominal_columns(self) -> dict[str, tuple[int, ...]]:
        """The positions in ``names`` of each nominal column's slopes."""
        m, n = self.slopes.start, len(self.names)
        firsts = [n - m * k for k in range(self._n_nominal, 0, -1)]
        return {self.names[j].removesuffix(f":{self.names[0]}"): tuple(range(j, j + m)) for j in firsts}

    @property
    def has_ties(self) -> bool:
        """Whether an empty level makes two thresholds one, and likewise any nominal slopes there."""
        return bool(len(self.names) > self.coefficients.stop)

    @cached_property
    def fixed(self) -> list[Parameter]:
        """One for each of ``names``."""
        term_of = {j: term for term, positions in self.terms.items() for j in positions}
        leading = "threshold" if self.kept_thresholds.stop else "intercept"
        return [
            Parameter(row, name, term_of.get(j, name), "slope" if j >= self.slopes.start else leading)
            for j, (name, row) in enumerate(zip(self.names, self.rows(np.eye(len(self.names))), strict=True))
        ]

    @cached_property
    def random_names(self) -> dict[str, Parameter]:
        """The random structure's parameters, under each name that no coefficient or term has taken."""
        found: dict[str, Parameter] = {}
        for names, parameter in self._random:
            free = [name for name in names if name not in self.names and name not in self._terms] or [names[-1]]
            found |= dict.fromkeys(free, parameter.after(self.coefficients.stop, free[0]))
        return found

    @cached_property
    def random(self) -> list[Parameter]:
        return list(dict.fromkeys(self.random_names.values()))

    @cached_property
    def tau(self) -> Parameter | None:
        """The standard deviation of the outermost random intercept."""
        return next((each for own, each in zip(self._random, self.random, strict=True) if "tau" in own.names), None)

    @property
    def any_sd(self) -> str:
        """The name of the standard deviation, if there is only one."""
        return self.random[0].name if len(self._random) == 1 else "a standard deviation"

    def select(self, names: str | Iterable[str] | None) -> list[Parameter]:
        """The named parameters, by default the coefficients. A term stands for its coefficients."""
        if names is None:
            return self.fixed
        positions = {**self.terms, **{name: (j,) for j, name in enumerate(self.names)}}
        chosen: list[Parameter] = []
        for name in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
            if not isinstance(name, str):
                raise TypeError(f"Give each parameter by its name, such as {self.names[-1]!r}, not as {show(name)}.")
            if name in positions:
                chosen += [self.fixed[j] for j in positions[name]]
            elif name in self.random_names:
                chosen.append(self.random_names[name])
            elif name in ("tau", "sd(groups)") and not self._random:
                raise ValueError(f"{name!r} is the spread of a random intercept, but this model has no groups.")
            else:
                keys = [own.key for own in self._random]
                listed = f" Its random effects have {show_some(keys, 12)}." * bool(keys)
                hint = suggestion(name, [*self.names, *keys])
                raise ValueError(f"The model has no parameter {show(name)}.{hint}{listed}")
        return list(dict.fromkeys(chosen))

    def rows(self, R: Floats) -> Floats:
        """Linear functions of the user's coefficients, as functions of theta."""
        rows = np.zeros((len(R), self.size))
        rows[:, self.coefficients] = R @ self.basis
        return rows

    def restriction(self, R: Floats, r: Floats) -> Restriction:
        rows = self.rows(R)
        if self.has_ties and (rank := np.linalg.matrix_rank(rows)) < len(rows):
            if not rank or r.any() or R[:, : self.slopes.start].any():
                raise ValueError(
                    "The hypothesis separates two thresholds that coincide around an empty level. Name one."
                )
            ranks = [np.linalg.matrix_rank(rows[: j + 1]) for j in range(len(rows))]
            rows, r = rows[np.diff(ranks, prepend=0) > 0], r[:rank]  # Tied slopes count once.
        scale = np.abs(rows).max(axis=1, initial=0)
        if (np.abs(r) / MAX_NULL_PREDICTOR > scale).any():
            raise ValueError(
                f"The hypothesis sets a value of {np.abs(r).max():.3g}, which moves the log odds by more than "
                f"{MAX_NULL_PREDICTOR:g}, too far for the null model to be fitted. Check the value and its units."
            )
        if len(rows) == 1:  # A QR would take as long as a small refit.
            return Parameter(rows[0]).held_at(r[0])
        orthonormal, triangle = np.linalg.qr(rows.T / scale)
        signs = np.copysign(1, triangle.diagonal())
        orthonormal, triangle = orthonormal * signs, triangle * signs[:, None]
        orthonormal[~rows.any(axis=0)] = 0  # Rounding would make a test of slopes look like one of thresholds.
        return Restriction(np.ascontiguousarray(orthonormal.T), np.linalg.solve(triangle.T, r / scale))
