"""Give each predictor column the one type that its values mean."""

import re
from collections.abc import Collection
from datetime import date, time, timedelta
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarefit._messages import show_some
from rarefit.formula.table import Column
from rarefit.models.columns import MAX_COUNT, is_number, is_numeral, read_numbers, tidy, truth_value
from rarefit.models.labels import refuse_missing_codes

_DIGITS = r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?"
_PLAIN_NUMBER = re.compile(_DIGITS)
_CENSORED_NUMBER = re.compile(rf"[<>≤≥=~\s]*{_DIGITS}")
_NUMBER_WITH_UNIT = re.compile(rf"[<>≤≥=~$€£(\s]*{_DIGITS}\D{{0,8}}")
_DAY = r"\d{4}-\d\d?-\d\d?|\d{4}/\d\d?/\d\d?|\d\d?/\d\d?/\d{2,4}|\d\d?[-.]\d\d?[-.]\d{4}"
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(rf"(?:{_DAY}|\d\d?[- ]?(?:{_MONTH})[a-z]*[- ]?\d{{2,4}})(?:[ T]\d\d?:.*)?", re.IGNORECASE)
_DECIMAL = re.compile(r"\d[.,]\d")
_MAX_DOSE_LEVELS = 12  # A few labels such as "10 mg" are a factor; many are measurements.


def yes_no_spellings(column: Column) -> dict[bool, str] | None:
    """For a yes/no column, the commonest spelling of each answer, in the order of the factor's levels."""
    if column.codes is None or truth_value(column.stored[column.codes[0]]) is None:
        return None
    counts = {label: n for label, n in zip(column.stored, np.bincount(column.codes), strict=False) if n}
    if not all(isinstance(label, str) and truth_value(label) is not None for label in counts):
        return None
    if column.categories is None and any(tidy(label).casefold() in ("true", "false") for label in counts):
        return None  # Read as booleans.
    spellings = {bool(truth_value(label)): tidy(label) for label in sorted(counts, key=lambda s: (counts[s], s))}
    # Categories that were merely sorted would put "Yes" before "no".
    declared = column.categories or []
    chosen = column.ordered or declared != sorted(declared, key=str)
    order = [truth_value(label) for label in declared] if chosen else [False, True]
    return dict(sorted(spellings.items(), key=lambda item: order.index(item[0])))


def clean_column(column: Column, name: str, spellings: dict[bool, str] | None, as_term: bool) -> Any:
    """An array, or a categorical without unused categories. ``column`` has no missing values.

    Text that is only a term, and not part of an expression, is checked and made categorical here.
    """
    values, categories = column.stored, column.categories
    if values.dtype.kind in "OUT" or categories is not None:
        coded = column.to_factor(name)
        labels: list[Any] = list(coded.labels)
        if spellings is not None:
            labels = [spellings.get(truth_value(label), label) for label in labels]  # type: ignore[arg-type]
            categories = [*spellings.values(), *labels]
        elif as_term and categories is None and all(isinstance(s, str) and truth_value(s) is None for s in labels):
            refuse_false_factor(labels, name)
            categories = labels
        elif as_term and not column.ordered and sum(map(_has_decimals, labels)) > _MAX_DOSE_LEVELS:
            refuse_numbers_as_text(labels, name)  # Frames are often made categorical wholesale, misread numbers too.
        if categories is not None:
            present = set(labels)
            used = [label for label in dict.fromkeys([*categories, *labels]) if label in present]
            rank = {label: k for k, label in enumerate(used)}
            codes = np.array([rank[label] for label in labels])[coded.codes]
            dtype = pd.CategoricalDtype(pd.Index(used, tupleize_cols=False), column.ordered)
            return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
        values = np.fromiter(labels, object, len(labels))[coded.codes]
        truths = [truth_value(label) for label in labels]
        if None not in truths:
            return np.array(truths)[coded.codes]
        if not all(map(is_number, labels)):
            return values
        if all(isinstance(label, int) for label in labels) and max(map(abs, labels)) < 2**63:
            values = values.astype(np.int64)
        else:
            values = read_numbers(values, repr(name))
    return _widen(values)


def _widen(values: NDArray[Any]) -> NDArray[Any]:
    """Doubles, since integers overflow silently in powers and products. 0/1 stay integers for ``a | b``."""
    if values.dtype.kind not in "iuf":
        return values
    low, high = values.min().item(), values.max().item()
    if values.dtype.kind != "f" and max(-low, high) >= MAX_COUNT:
        return values  # Identifiers that doubles would merge.
    return values.astype(np.int64 if ((values == 0) | (values == 1)).all() else np.float64)


def _has_decimals(label: Any) -> bool:
    return isinstance(label, str) and _DECIMAL.search(label) is not None


def refuse_false_factor(labels: Collection[Any], name: str) -> None:
    """Raise if labels that nobody declared a factor are numbers, dates or marks for missing values."""
    first = next(iter(labels))
    n_dates = sum(isinstance(label, str) and _DATE.fullmatch(label.strip()) is not None for label in labels)
    if isinstance(first, date | time | timedelta | pd.Period) or 2 * n_dates > len(labels):
        raise TypeError(
            f"{name!r} holds dates or times: {show_some(labels, 2)}. Convert it to numbers, such as days since the "
            f"start, or write C({_quoted(name)}) if it is a factor."
        )
    refuse_numbers_as_text(labels, name)
    refuse_missing_codes(labels, repr(name), f"write C({_quoted(name)})")


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def refuse_numbers_as_text(labels: Collection[Any], name: str) -> None:
    """Raise if the distinct values of a text column are mostly numbers."""
    texts = [str(label).strip() for label in labels]
    plain = [text for text in texts if _PLAIN_NUMBER.fullmatch(text)]
    pattern = _NUMBER_WITH_UNIT if len(texts) > _MAX_DOSE_LEVELS else _CENSORED_NUMBER
    n_numbers = sum(pattern.fullmatch(text) is not None for text in texts)
    if (plain or len(texts) > _MAX_DOSE_LEVELS) and 2 * n_numbers >= len(texts):
        # The values that stopped it from being read as numbers come first.
        texts.sort(key=is_numeral)
        raise ValueError(
            f"{name!r} looks numeric but is held as text: {show_some(texts, 4)}. Convert it to numbers (mind decimal "
            f"commas, units and codes for missing values), or write C({_quoted(name)}) if it is a factor."
        )
