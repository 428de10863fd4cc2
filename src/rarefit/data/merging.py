"""Join adjacent levels of an ordinal outcome, on request only."""

from collections.abc import Hashable, Iterable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from rarefit._messages import show, show_some
from rarefit.data.columns import declared_categories, find_missing, only_column
from rarefit.data.labels import label_column
from rarefit.data.scales import Joined, Level, parts_of, position_of, read_scale

_FORMS = "merge must be a list of adjacent levels, a list of such lists, or a dict from new names to such lists"


def merge_levels(y: Any, levels: Iterable[Hashable] | None, merge: Any) -> Any:
    """Join adjacent levels. The result keeps its order, and the summary of a fit to it says what was merged.

    Parameters
    ----------
    y : array_like of shape (n,)
        The outcome. Missing values stay missing.
    levels : sequence or None
        The whole scale from lowest to highest; None takes it from an ordered categorical or numeric codes.
    merge : list, list of lists, or dict
        ``["moderate", "severe"]`` makes the level ``"[moderate+severe]"``, and ``{"bad": ["moderate", "severe"]}``
        names it ``"bad"``. A polars Enum holds only text, so there the name is ``"bad [moderate+severe]"``.

    Returns
    -------
    pandas.Series, polars.Series or ndarray
        An ordered categorical for pandas, an Enum for polars, and otherwise an array of objects that equal their
        labels and carry the scale. Each can be passed as ``y`` or stored as a column.

    Notes
    -----
    A label written like ``[a+b]`` is read as a merge, so that record survives a text file. The order, and the parts of
    a level that you named, do not.
    """
    y = only_column(y)
    library = type(y).__module__.partition(".")[0]
    column = label_column(y, "y")
    present = ~find_missing(column)
    if not present.any():
        raise ValueError("y has no values, so there is nothing to merge.")
    positions, scale = read_scale(column[present], levels, *declared_categories(y), "y")
    if scale.skips_codes:
        raise ValueError(
            f"The codes of y have gaps ({show_some(scale.levels, 12)}), so it is unclear which are adjacent. List the "
            "whole scale in levels."
        )
    joined = _join(scale.levels, merge, text_only=library == "polars")
    starts = [k for k in range(len(joined)) if k == 0 or joined[k] is not joined[k - 1]]
    labels = tuple(joined[k] for k in starts)
    if len(labels) < 2:
        raise ValueError("merge joins every level, which leaves nothing to model. Keep at least two.")
    if len(set(map(str, labels))) < len(labels):
        raise ValueError(f"merge would give two levels the same name: {show_some(labels, 12)}. Choose another name.")
    codes = np.full(len(column), -1)
    codes[present] = np.searchsorted(starts, positions, "right") - 1

    if library == "pandas":
        pandas = import_module("pandas")
        merged = pandas.Categorical.from_codes(codes, pandas.Index(labels, dtype=object), ordered=True)
        return pandas.Series(merged, index=y.index, name=y.name) if hasattr(y, "iloc") else merged
    if library == "polars":
        polars, texts = import_module("polars"), list(map(str, labels))
        return polars.Series(y.name, [*texts, None], polars.Enum(texts)).gather(codes)
    return np.array([*(Level(label, labels) for label in labels), None], object)[codes]


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _read_merge(merge: Any) -> list[tuple[str | None, list[Any]]]:
    """Each set of levels to join, with its name if it has one."""
    groups: list[tuple[str | None, Any]] = []
    if isinstance(merge, Mapping):
        groups = [(str(name), members) for name, members in merge.items()]
    elif _is_list(merge):
        items = list(merge)
        groups = [(None, members) for members in (items if any(map(_is_list, items)) else [items])]
    if not groups or not all(_is_list(members) and name != "" for name, members in groups):
        raise TypeError(f"{_FORMS}, not {show(merge)}.")
    return [(name, list(members)) for name, members in groups]


def _join(levels: tuple[Hashable, ...], merge: Any, *, text_only: bool) -> list[Hashable]:
    """The new label of each level."""
    joined = list(levels)
    for name, members in _read_merge(merge):
        positions = sorted({position_of(member, levels, "merge") for member in members})
        if len(positions) < 2:
            raise ValueError(f"merge needs at least two different levels to join, not {show(members)}.")
        span = range(positions[0], positions[-1] + 1)
        if between := [levels[k] for k in span if k not in positions]:
            raise ValueError(
                f"merge joins {show_some(members)}, which are not adjacent: between them lies {show_some(between)}. "
                "Merge the whole run, or keep them apart."
            )
        if taken := [levels[k] for k in span if joined[k] is not levels[k]]:
            raise ValueError(f"merge uses {show_some(taken)} twice. Put the levels that belong together in one list.")
        parts = tuple(part for k in span for part in parts_of(levels[k]))
        spelled = f"[{'+'.join(map(str, parts))}]"
        label = Joined(spelled if name is None else f"{name} {spelled}" if text_only else name)
        label.parts = parts
        joined[span.start : span.stop] = [label] * len(span)
    return joined
