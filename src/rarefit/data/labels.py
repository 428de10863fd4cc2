"""Columns of labels: clusters, factor levels and outcome categories."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import show, show_some, warn
from rarefit._types import Indices, frozen
from rarefit.data.columns import as_column, is_missing, refuse_missing, refuse_nonfinite, tidy
from rarefit.data.observations import Factor
from rarefit.exceptions import DataWarning

# "Na" is sodium, and "none" and "unknown" are answers.
_MISSING_CODES = frozenset(
    (".", "..", "?", "-", "--", "NA", "na", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null")
) | {"#N/A", "#DIV/0!", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


def label_column(values: Any, what: str, n_rows: int | None = None) -> NDArray[Any]:
    """``values`` as a column in which each list entry, even a tuple, stays one label."""
    if isinstance(values, list | tuple):
        values = np.fromiter(values, object, len(values))
    return as_column(values, what, n_rows)


def read_labels(array: NDArray[Any], name: str, what: str) -> Factor:
    """Code a non-empty column by the sorted order of its labels, none of which may be missing."""
    kind = array.dtype.kind
    labels: tuple[Hashable, ...] | NDArray[Any]
    if kind in "OUT":
        labels, codes = _code_objects(array, what)
    else:
        if kind == "f":
            refuse_nonfinite(array, what)
        elif kind not in "iub":
            refuse_missing(array, what)
        labels, codes = _code_integers(array) if kind == "i" else np.unique(array, return_inverse=True)
        labels.setflags(write=False)
    return Factor(name, frozen(codes), labels)


def _code_integers(array: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """Counting beats sorting when the labels lie close together, as they mostly do."""
    low, high = array.item(array.argmin()), array.item(array.argmax())
    if high - low > 4 * len(array) + 1024:
        return np.unique(array, return_inverse=True)
    codes = array.astype(np.intp)
    if low:
        codes -= low
    present = np.bincount(codes).nonzero()[0]
    if len(present) <= high - low:
        rank = np.empty(high - low + 1, np.intp)
        rank[present] = np.arange(len(present))
        codes = rank[codes]
    return (present + low if low else present), codes


def _code_objects(array: NDArray[Any], what: str) -> tuple[tuple[Hashable, ...], Indices]:
    """Hash the rows and sort only the distinct labels."""
    rows = array.tolist()
    try:
        distinct = list(dict.fromkeys(rows))
    except TypeError as error:
        raise TypeError(f"{what} must hold labels such as numbers, text or tuples ({error}).") from None
    if any(map(is_missing, distinct)):
        refuse_missing(array, what)
    for label in distinct:
        if isinstance(label, tuple) and any(map(is_missing, label)):
            raise ValueError(f"{what} has the label {show(label)}, part of which is missing. Remove those rows.")
    try:
        distinct.sort()
    except TypeError:
        distinct.sort(key=lambda label: (type(label).__name__, repr(label)))
    rank = dict(zip(distinct, range(len(distinct)), strict=True))
    return tuple(distinct), np.fromiter(map(rank.__getitem__, rows), np.intp, len(rows))


def find_lookalikes(labels: Sequence[Hashable] | NDArray[Any]) -> str | None:
    """Describe two labels that differ only in case, spacing or type, if there are any."""
    if isinstance(labels, np.ndarray):
        return None
    seen: dict[str, Hashable] = {}
    for label in labels:
        twin = seen.setdefault(tidy(str(label)).casefold().replace(" ", ""), label)
        if twin is not label:
            if "".join(str(twin).casefold().split()) != "".join(str(label).casefold().split()):
                return f"{twin!a} and {label!a} differ only in how their characters are encoded"
            return f"{show(twin)} and {show(label)} differ only in case, spacing or type"
    return None


def refuse_missing_codes(labels: Collection[Hashable], what: str, advice: str = "rename it") -> None:
    """Raise if a label is another program's mark for a missing value, which would become a level of its own."""
    if isinstance(labels, np.ndarray):
        return
    texts = {label.strip() for label in labels if isinstance(label, str)}
    signs = {"-", "--"} if "+" in texts or "++" in texts else set()
    if codes := sorted(texts.intersection(_MISSING_CODES) - signs):
        raise ValueError(
            f"{what} holds {show_some(codes)}, which usually marks a missing value. If so, make it None or NaN "
            f"(pandas.read_csv takes na_values={codes}); if it is a real label, {advice}."
        )


def warn_of_lookalikes(labels: Sequence[Hashable] | NDArray[Any], what: str) -> None:
    """Point out labels that were probably meant to be one. They are never merged."""
    if lookalikes := find_lookalikes(labels):
        warn(f"In {what}, {lookalikes}, and are kept apart. If they mean the same, spell them alike.", DataWarning)
