"""An ordinal outcome: its scale, and each row's place on it."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import total_ordering
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show, show_some, suggestion
from rarefit._types import Indices
from rarefit.data.columns import MAX_COUNT, category_codes, declared_categories, is_missing, is_number, tidy
from rarefit.data.labels import read_labels, warn_of_lookalikes
from rarefit.data.observations import Scale

MAX_LEVELS = 200
_SCORE_STEP = 5  # Evenly spaced codes this far apart, such as 0, 25, 50, are scores and skip nothing.
# Such as "bad [moderate+severe]", but not the interval "[0,1e+03]".
_NAMES_PARTS = re.compile(r"(?!.*\de\+\d)(?:[^\[]* )?\[(.+\+.+)\]", re.DOTALL)
_NUMBER = re.compile(r"\s*[-+]?\d+(\.\d*)?\s*")


class Joined(str):
    """The label of a merged level, which remembers its ``parts``."""

    parts: tuple[Hashable, ...]


@total_ordering
@dataclass(frozen=True, slots=True, eq=False)
class Level:
    """A value that equals its label and carries its whole scale into any container.

    It is not a str, since frames would copy only the text.
    """

    label: Hashable
    levels: tuple[Hashable, ...] = field(repr=False)

    def __eq__(self, other: object) -> bool:
        return bool(self.label == (other.label if isinstance(other, Level) else other))

    def __lt__(self, other: Hashable) -> bool:
        if other not in self.levels:
            return NotImplemented
        return self.levels.index(self.label) < self.levels.index(other)

    def __hash__(self) -> int:
        return hash(self.label)

    def __str__(self) -> str:
        return str(self.label)

    def __repr__(self) -> str:
        return repr(self.label)


def parts_of(level: Hashable) -> tuple[Hashable, ...]:
    """The levels that were merged into this one; itself alone if there were none."""
    if isinstance(level, Joined):
        return level.parts
    named = _NAMES_PARTS.fullmatch(level) if isinstance(level, str) else None
    return tuple(re.split(r"\+(?=[^+])", named[1])) if named else (level,)


def read_ordered(y: Any, what: str) -> tuple[Indices, Scale] | None:
    """A short cut for a complete ordered categorical, whose own codes are the positions; None for anything else."""
    codes, (categories, ordered) = category_codes(y), declared_categories(y)
    if codes is None or not (ordered and len(codes) and codes.min() >= 0) or any(map(is_missing, categories or ())):
        return None
    return codes, _scale_of(_read_levels(categories, f"The categories of {what}"))


def read_scale(
    column: NDArray[Any], levels: Any, categories: list[Any] | None, ordered: bool, what: str
) -> tuple[Indices, Scale]:
    """Each row's position, and the scale: ``levels``, else ordered ``categories``, else the numeric codes."""
    if column.dtype == np.float64 and np.abs(column).max() < MAX_COUNT and (column == column.round()).all():
        column = column.astype(np.int64)  # Counted, where floats would be sorted.
    found = read_labels(column, what, what)
    if categories is not None:
        categories = [category for category in categories if not is_missing(category)]
    labels = _plain(found.labels)
    skips_codes = False
    carrier = next((label for label in labels if isinstance(label, Level)), None)
    if levels is not None:
        known = carrier.levels if carrier else categories or labels
        joined: dict[Hashable, Joined] = {label: label for label in known if isinstance(label, Joined)}
        scale = tuple([joined.get(level, level) for level in _read_levels(levels, "levels")])
    elif ordered:
        scale = _read_levels(categories, f"The categories of {what}")
    elif carrier:
        scale = carrier.levels
    else:
        scale = _numeric_levels(labels if categories is None else _plain(categories), what)
        skips_codes = _skips_codes(scale)
    rank = {level: k for k, level in enumerate(scale)}
    positions = [rank.get(label, -1) for label in labels]
    if 0 < positions.count(-1) <= MAX_LEVELS:
        positions = [_tidy_position(label, scale) if k < 0 else k for label, k in zip(labels, positions, strict=True)]
    if -1 in positions:
        counts = np.bincount(found.codes).tolist()
        strays = {label: count for label, count, k in zip(labels, counts, positions, strict=True) if k < 0}
        raise _outside_error(strays, scale, what)
    codes = found.codes if positions == list(range(len(labels))) else np.array(positions)[found.codes]
    return codes, _scale_of(scale, skips_codes)


def _tidy_position(label: Any, scale: Sequence[Hashable]) -> int:
    """The one level that reads as ``label`` does, stray spaces and encodings aside; -1 if there is none."""
    text = tidy(label) if isinstance(label, str) else None
    matches = [k for k, level in enumerate(scale) if isinstance(level, str) and tidy(level) == text]
    return matches[0] if len(matches) == 1 else -1


def _scale_of(levels: tuple[Hashable, ...], skips_codes: bool = False) -> Scale:
    parts = ((level, parts_of(level)) for level in levels if isinstance(level, str))
    return Scale(levels, {level: own for level, own in parts if len(own) > 1}, skips_codes=skips_codes)


def _plain(labels: Any) -> list[Any]:
    """Labels as Python's own values, with 2.0 as 2."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "iub":
        return list(labels.tolist())
    plain: list[Any] = []
    for label in labels:
        if isinstance(label, float | np.floating):
            value = float(str(label))  # Through text, so that a single-precision 0.1 is 0.1.
            plain.append(int(value) if value.is_integer() and abs(value) < MAX_COUNT else value)
        else:
            plain.append(label.item() if isinstance(label, np.integer | np.bool | np.str_) else label)
    return plain


def _read_levels(levels: Any, what: str) -> tuple[Hashable, ...]:
    if isinstance(levels, str | bytes | Mapping | set | frozenset) or not isinstance(levels, Iterable):
        raise TypeError(f"{what} must be a list of the outcome's values from lowest to highest, not {show(levels)}.")
    levels = levels.to_pylist() if hasattr(levels, "to_pylist") else levels
    listed: Any = levels if isinstance(levels, Sequence | np.ndarray) else list(levels)
    _check_size(len(listed), what)
    if set(map(type, listed)) == {int} and len(set(listed)) == len(listed) > 1:
        return tuple(listed)
    scale = tuple([level.label if isinstance(level, Level) else level for level in _plain(listed)])
    for level in scale:
        if not isinstance(level, Hashable) or is_missing(level):
            raise ValueError(f"{what} must be labels such as numbers or text, none missing, but one is {show(level)}.")
    if len(set(scale)) < len(scale) or len(set(map(str, scale))) < len(scale):
        values, texts = Counter(scale), Counter(map(str, scale))
        repeated = dict.fromkeys(level for level in scale if values[level] > 1 or texts[str(level)] > 1)
        raise ValueError(f"{what} must name each level once, but repeats {show_some(repeated)}.")
    if len(scale) < 2:
        raise ValueError(f"{what} must name at least two levels, not {list(scale)}. List the whole scale in levels=.")
    warn_of_lookalikes([level for level in scale if isinstance(level, str)], "the outcome's levels")
    return scale


def _check_size(n_levels: int, what: str) -> None:
    if n_levels > MAX_LEVELS:
        raise ValueError(
            f"{what} would give {n_levels:,} levels, and at most {MAX_LEVELS} are supported. An ordinal outcome has "
            "a few ordered categories: cut a continuous one into bands, or use a model for continuous data."
        )


def _numeric_levels(labels: list[Any], what: str) -> tuple[Hashable, ...]:
    if not all(type(label) is int or is_number(label) for label in labels):
        texts = [label for label in labels if not is_number(label)]
        others = [label for label in texts if not _NUMBER.fullmatch(str(label))]
        if 2 * len(others) < len(labels):
            raise ValueError(
                f"{what} looks numeric but holds text: {show_some(others or texts, 4)}. Remove any rows where that "
                "means unknown. Then store the codes as numbers, or list the values from lowest to highest in levels=."
            )
        raise ValueError(
            f"{what} has values with no order: {show_some(labels)}. List them from lowest to highest in levels=, or "
            "pass an ordered categorical; the order is never guessed from the alphabet."
        )
    _check_size(len(labels), f"The distinct values of {what}")
    if len(labels) == 1:
        raise ValueError(f"{what} is {show(labels[0])} in every row. To fit it anyway, list the scale in levels=.")
    if np.inf in map(abs, labels):
        raise ValueError(f"{what} must be finite. Correct or remove the infinite values.")
    return tuple(sorted(labels))


def _skips_codes(codes: Sequence[Any]) -> bool:
    """Whether the codes seen leave room for levels that no row has."""
    steps = [float(high) - float(low) for low, high in pairwise(codes)]
    uneven = max(steps) > min(steps) * (1 + 1e-6)
    return uneven or (1 < steps[0] < _SCORE_STEP and all(code % 1 == 0 for code in codes))


def _nearest(value: Any, levels: Sequence[Any]) -> str:
    """A sentence offering the level nearest to ``value``, if any is near."""
    for level in levels:
        if str(level) == str(value).strip() and isinstance(level, str) != isinstance(value, str):
            return f" Did you mean {show(level)}? Text does not match a number, so give both the same type."
    if is_number(value) and all(map(is_number, levels)):
        return f" The nearest level is {show(min(levels, key=lambda level: abs(float(level) - float(value))))}."
    return suggestion(str(value).strip(), map(str, levels))


def _outside_error(strays: Mapping[Any, int], levels: Sequence[Hashable], what: str) -> ValueError:
    value, *others = sorted(strays, key=lambda label: -strays[label])
    n_others = sum(strays.values()) - strays[value]
    rest = f" Also outside them, in {counted(n_others, 'row')}: {show_some(others, 5)}." if others else ""
    return ValueError(
        f"{what} has {counted(strays[value], 'row')} with the value {show(value)}, which is not among the declared "
        f"levels [{show_some(levels, 12)}].{_nearest(value, levels)}{rest} Remove any rows whose value means "
        "unknown; otherwise correct the data or the levels."
    )


def position_of(level: Any, levels: Sequence[Hashable], what: str) -> int:
    """Where a level named in the argument ``what`` lies on the scale."""
    if not isinstance(level, Hashable) or is_missing(level) or level not in levels:
        raise ValueError(
            f"{what} names {show(level)}, which is not among the levels [{show_some(levels, 12)}]."
            f"{_nearest(level, levels)}"
        )
    return levels.index(level)
