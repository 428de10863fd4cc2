"""Every way of stating a null hypothesis, reduced to R beta = r or random parameters at 0."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rarefit._messages import show, show_some
from rarefit._types import Floats
from rarefit.common.chi_square import log_pvalue
from rarefit.inference.constraints import ConstraintReader
from rarefit.inference.labelled import ordered_restrictions
from rarefit.inference.restrictions import check_independent, describe
from rarefit.models.design import MAX_UNIT
from rarefit.models.model import Model
from rarefit.models.parameters import Layout, Parameter, Restriction

SAME_ROW = 1e-12  # A unit row this near to the span of others is in it.


@dataclass(frozen=True, slots=True, eq=False)
class Hypothesis:
    """A null hypothesis.

    Attributes
    ----------
    R : ndarray of shape (q, n_params)
        Independent restrictions on the parameters; it has no rows if ``random`` is tested.
    r : ndarray of shape (q,)
        Their values under the null.
    label : str
        The hypothesis for people to read, such as "treated = 0".
    random : tuple of str
        The standard deviations and correlations that are 0 under the null, if that is what is tested.
    n_random : int
        The restrictions that those make: a standard deviation takes its correlations with it.
    boundary : bool
        Whether any is a standard deviation.
    """

    R: Floats
    r: Floats
    label: str
    random: tuple[str, ...] = ()
    n_random: int = 0
    boundary: bool = False

    def __post_init__(self) -> None:
        self.R.setflags(write=False)
        self.r.setflags(write=False)

    @property
    def df(self) -> int:
        return max(len(self.R), self.n_random, 1)

    def restriction(self, model: Model) -> Restriction:
        if not self.random:
            return model.layout.restriction(self.R, self.r)
        if model.penalty and self.boundary:
            raise ValueError(
                f"The {model.penalty.name} penalty rules out {self.label}, so it cannot test that. Test "
                f"{', '.join(self.random)} on the fit with penalty=None."
            )
        return _vanishing(self.tested(model))

    def only_slopes(self, model: Model) -> bool:
        return not np.delete(self.R, model.layout.slopes, axis=1).any()

    def tested(self, model: Model) -> list[Parameter]:
        """What each restriction sets, under a name such as "a - b"."""
        if self.random:
            return [model.layout.random_names[name] for name in self.random]
        names = [describe(row[None], np.zeros(1), model.layout.names).removesuffix(" = 0") for row in self.R]
        return list(map(Parameter, model.layout.rows(self.R), names))

    def logpvalue(self, statistic: float) -> float:
        """Of a statistic's large-sample p-value."""
        return log_pvalue(statistic, self.df, self.boundary)


def _vanishing(parameters: Sequence[Parameter]) -> Restriction:
    """Two standard deviations both take their covariance with them, and it counts once."""
    if len(parameters) == 1:
        return parameters[0].held_at(0)
    _, sizes, axes = np.linalg.svd(np.vstack([each.held_at(0).rows for each in parameters]), full_matrices=False)
    rows = np.ascontiguousarray(axes[sizes > SAME_ROW])
    return Restriction(rows, np.zeros(len(rows)))


def random_at_zero(parameters: Sequence[Parameter], n_params: int) -> Hypothesis:
    names, boundary = tuple(each.name for each in parameters), any(each.kind == "sd" for each in parameters)
    label, df = ", ".join(f"{name} = 0" for name in names), len(_vanishing(parameters).rows)
    return Hypothesis(np.zeros((0, n_params)), np.zeros(0), label, names, df, boundary)


def parse_hypothesis(h: object, layout: Layout) -> Hypothesis:
    """Read a name, a constraint, ``equal(term)``, a list of those, or ``(R, r)``."""
    names, terms = layout.names, layout.terms
    if isinstance(h, str):
        if h in terms or h in names:
            return all_zero(h, terms[h] if h in terms else (names.index(h),), len(names))
        return _parse_texts([h], layout)
    if (isinstance(h, np.ndarray) and h.dtype.kind in "biuf") or hasattr(h, "columns"):
        return _from_matrix(h, None, names)
    if isinstance(h, tuple) and len(h) == 2 and not isinstance(h[0], str):
        return _from_matrix(h[0], h[1], names)
    if isinstance(h, Iterable) and not isinstance(h, Mapping):
        texts = sorted(h, key=str) if isinstance(h, set | frozenset) else list(h)
        if not texts:
            raise ValueError("The hypothesis is empty. Name at least one term or coefficient.")
        if all(isinstance(text, str) for text in texts):
            return _parse_texts(texts, layout)
    raise TypeError(
        f"A hypothesis is a name, a constraint such as 'a - b = 1', a list of those, or a tuple (R, r), not {show(h)}."
    )


def all_zero(name: str, indices: Sequence[int], n_params: int) -> Hypothesis:
    R = np.zeros((len(indices), n_params))
    for row, index in enumerate(indices):
        R[row, index] = 1
    return Hypothesis(R, np.zeros(len(indices)), f"{name} = 0")


def all_equal(name: str, indices: Sequence[int], layout: Layout) -> Hypothesis:
    """That each nominal column among these has one slope at every threshold."""
    n = len(layout.names)
    R = np.diff(np.eye(n)[np.reshape(indices, (-1, layout.slopes.start))], axis=1).reshape(-1, n)
    return Hypothesis(R, np.zeros(len(R)), f"equal slopes for {name}")


def _read_equality(call: str, text: str, layout: Layout) -> Hypothesis:
    """``equal(z)``, for nominal terms or columns."""
    if call == "nominal":
        raise ValueError(
            f"'nominal({text})' could mean two hypotheses. For the same slope at every threshold, test "
            f"{f'equal({text})'!r}; for no effect at any, test {text!r}."
        )
    columns, n = {**{name: (j,) for j, name in enumerate(layout.names)}, **layout.nominal_columns}, len(layout.names)
    columns |= layout.terms
    R = all_zero(text, columns[text], n).R if text in columns else ConstraintReader(text, columns, n).read()[0]
    named = np.flatnonzero(R.any(axis=0)).tolist()
    if not named or named != [j for own in layout.nominal_columns.values() if set(own) <= set(named) for j in own]:
        known = show_some(layout.nominal_columns) or "none"
        raise ValueError(
            f"equal() takes terms or columns with a slope at each threshold, not {show(text)}; this model has {known}. "
            "In an ordinal model, make the term nominal and fit again. To compare two coefficients, write 'a = b'."
        )
    if layout.kept_thresholds.stop < 2:
        raise ValueError(f"Only 2 levels occur, which give one threshold, so {show(text)} has no slopes to compare.")
    return all_equal(text, named, layout)


def _check(R: Floats, r: Floats, names: tuple[str, ...]) -> None:
    check_independent(R, r, names)
    sizes = np.abs(R).max(axis=1).tolist()
    if min(sizes) < 1 / MAX_UNIT or max(*sizes, *np.abs(r).tolist()) > MAX_UNIT:
        raise ValueError(
            f"The hypothesis {show(describe(R, r, names))} holds a number above {MAX_UNIT:g} or a multiplier below "
            f"{1 / MAX_UNIT:g}. Rescale it."
        )


def _from_matrix(R: object, r: object, names: tuple[str, ...]) -> Hypothesis:
    matrix, values = ordered_restrictions(R, r, len(names), list(names))
    _check(matrix, values, names)
    return Hypothesis(matrix, values, describe(matrix, values, names))


def _parse_texts(texts: list[str], layout: Layout) -> Hypothesis:
    # The random parameters are read after the others. Without any, tau is still recognized, to be refused.
    p, random = len(layout.names), [each.name for each in layout.random] or ["tau"]
    others = {name: random.index(each.name) for name, each in layout.random_names.items()} or {
        "tau": 0,
        "sd(groups)": 0,
    }
    columns = {**{name: (j,) for j, name in enumerate(layout.names)}, **layout.terms}
    unlisted = {"sd(groups)"} if layout.random else others.keys() - columns.keys()
    columns |= {name: (p + j,) for name, j in others.items() if name not in columns}
    names, parts = (*layout.names, *random), []
    for text in texts[: len(names) + 1]:  # That many are already sure to be refused as dependent.
        if text in columns:
            parts.append(all_zero(text, columns[text], len(names)))
        elif (call := re.fullmatch(r"\s*(equal|nominal)\(\s*(.*?)\s*\)\s*", text)) and text.strip() not in columns:
            found = _read_equality(call[1], call[2], layout)
            parts.append(replace(found, R=np.pad(found.R, [(0, 0), (0, len(random))])))
        else:
            R, r = ConstraintReader(text, columns, len(names), unlisted).read()
            parts.append(Hypothesis(R, r, describe(R, r, names)))
    R, r = np.concatenate([part.R for part in parts]), np.concatenate([part.r for part in parts])
    label = ", ".join(part.label for part in parts)
    if not R[:, p:].any():
        _check(R, r, names)
        return Hypothesis(R[:, :p].copy(), r, label)
    if not layout.random:
        raise ValueError(f"Cannot test {label}: the model has no random intercept. Fit it with groups= or (1 | group).")
    if R[:, :p].any() or np.count_nonzero(R) > len(R) or r.any():
        raise ValueError(
            f"Cannot test {label}: {random[R[:, p:].any(axis=0).argmax()]} can be tested only against 0, and on its own"
            f"{' or with other standard deviations and correlations' * (len(random) > 1)}. For other values, see its "
            "confidence interval."
        )
    _check(R, r, names)
    return random_at_zero([layout.random[j] for j in np.nonzero(R[:, p:])[1]], p)
