"""Give each predictor column the one type that its values mean."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarefit._messages import show_some
from rarefit.formula.table import Column
from rarefit.models.columns import MAX_COUNT, is_number, read_numbers, truth_value
from rarefit.models.labels import read_labels

_DIGITS = r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?"
_PLAIN_NUMBER = re.compile(_DIGITS)
_CENSORED_NUMBER = re.compile(rf"[<>≤≥=~\s]*{_DIGITS}")
_NUMBER_WITH_UNIT = re.compile(rf"[<>≤≥=~$€£(\s]*{_DIGITS}\D{{0,8}}")
_MAX_DOSE_LEVELS = 12  # A few labels such as "10 mg" are a factor; many are measurements.


def yes_no_spellings(column: Column) -> dict[bool, str] | None:
    """For a yes/no column, the commonest spelling of each answer, in the order of the factor's levels."""
    values = column.values
    if values.dtype.kind not in "OUT" or truth_value(values[0]) is None:
        return None
    counts = Counter(values.tolist())
    if not all(isinstance(label, str) and label.strip().casefold() in ("yes", "no") for label in counts):
        return None
    spellings = {bool(truth_value(label)): label.strip() for label in sorted(counts, key=lambda s: (counts[s], s))}
    order = [truth_value(label) for label in column.categories or ("no", "yes")]
    return dict(sorted(spellings.items(), key=lambda item: order.index(item[0])))


def clean_column(column: Column, name: str, spellings: dict[bool, str] | None) -> Any:
    """An array, or a categorical without unused categories. ``column`` has no missing values."""
    values, categories = column.values, column.categories
    if values.dtype.kind in "OUT" or categories is not None:
        coded = read_labels(values, name, repr(name))
        labels: list[Any] = list(coded.labels)
        if spellings is not None:
            labels = [spellings.get(truth_value(label), label) for label in labels]  # type: ignore[arg-type]
            categories = [*spellings.values(), *labels]
        values = np.fromiter(labels, object, len(labels))[coded.codes]
        if categories is not None:
            present = set(labels)
            used = [label for label in dict.fromkeys(categories) if label in present]
            return pd.Categorical(values, used, ordered=column.ordered)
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


def refuse_numbers_as_text(labels: Collection[Any], name: str) -> None:
    """Raise if the distinct values of a text column are mostly numbers."""
    texts = [str(label).strip() for label in labels]
    plain = [text for text in texts if _PLAIN_NUMBER.fullmatch(text)]
    pattern = _NUMBER_WITH_UNIT if len(texts) > _MAX_DOSE_LEVELS else _CENSORED_NUMBER
    n_numbers = sum(pattern.fullmatch(text) is not None for text in texts)
    if (plain or len(texts) > _MAX_DOSE_LEVELS) and 2 * n_numbers >= len(texts):
        # The values that stopped it from being read as numbers come first.
        texts.sort(key=lambda text: re.fullmatch(r"-?\d+(\.\d*)?", text) is not None)
        quoted = name if name.isidentifier() else f"`{name}`"
        raise ValueError(
            f"{name!r} looks numeric but is held as text: {show_some(texts, 4)}. Convert it to numbers (mind decimal "
            f"commas, units and codes for missing values), or write C({quoted}) if it is a factor."
        )
