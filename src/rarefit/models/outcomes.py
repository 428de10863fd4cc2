"""Binary and binomial outcomes, as counts of events."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show, show_some
from rarefit._types import Floats
from rarefit.models.columns import is_number, read_counts, refuse_rows, truth_value
from rarefit.models.labels import find_lookalikes, read_labels, refuse_missing_codes


def is_zero_one(array: NDArray[Any]) -> bool:
    """Whether an array is numeric and holds nothing but 0 and 1."""
    return array.dtype.kind in "biuf" and bool(np.count_nonzero(array) == np.count_nonzero(array == 1))


def read_events(y: NDArray[Any], trials: Floats, what: str) -> Floats:
    """The events out of ``trials`` in each row."""
    events = read_counts(y, what, "With trials=, give the number of events, not a proportion.")
    refuse_rows(
        events > trials,
        events,
        f"The number of events in {what} must be at most trials",
        "trials counts events and non-events together.",
    )
    return events


def read_indicator(y: NDArray[Any], event: Hashable | None, what: str) -> Floats:
    """1 for each event and 0 otherwise."""
    if event is None and is_zero_one(y):
        events = y.astype(np.float64)
    else:
        outcome = read_labels(y, what, what)
        events = np.array(_mark_events(list(outcome.labels), event, what), np.float64)[outcome.codes]
    events.setflags(write=False)
    return events


def event_label(y: NDArray[Any], events: Floats, event: Hashable | None) -> Hashable | None:
    """The value of ``y`` that marks an event, unless it is a plain 1 or True."""
    if event is None and y.dtype.kind in "OUT" and events.any():
        event = y[events.argmax()]
    if isinstance(event, np.generic):
        event = event.item()
    return None if event in (None, 1, "1", "1.0") else event


def _meaning(label: Any) -> bool | None:
    if is_number(label):
        return bool(label) if label in (0, 1) else None
    if isinstance(label, str) and label.strip() in ("0", "1", "0.0", "1.0"):
        return bool(float(label))
    return truth_value(label)


def _mark_events(labels: list[Any], event: Hashable | None, what: str) -> list[bool]:
    """Whether each distinct value of the outcome is the event."""
    if not isinstance(event, Hashable):
        raise TypeError(f"event must be the one value of {what} that marks an event, not {show(event)}.")
    meanings = [_meaning(label) for label in labels]
    if None not in meanings:
        wanted = True if event is None else _meaning(event)
        if wanted is not None:
            return [meaning == wanted for meaning in meanings]
    elif len(labels) > 2:
        refuse_missing_codes(labels, what, "recode the outcome to two values")
        # The unrecognized values come first, since they are the ones to fix.
        ordered = sorted(labels, key=lambda label: _meaning(label) is not None)
        if all(map(is_number, labels)):
            advice = "For counts of events, pass trials=; otherwise recode it to 0 and 1."
        else:
            lookalikes = find_lookalikes(labels)
            advice = f"Recode it to two values{': ' + lookalikes if lookalikes else ''}."
        raise ValueError(
            f"{what} must be binary, but has {len(labels):,} distinct values: {show_some(ordered)}. {advice}"
        )
    elif event is None:
        raise ValueError(
            f"{what} has {counted(len(labels), 'distinct value')} ({show_some(labels)}) and is not coded 0/1, yes/no "
            f"or true/false. Say which value is the event, as in event={show(labels[-1])}, or pass trials= if these "
            f"are counts."
        )
    else:
        marks = [bool(label == event) for label in labels]
        # An outcome with one value may have no events, unless `event` is that value mistyped.
        if any(marks) or (len(labels) == 1 and not find_lookalikes([labels[0], event])):
            return marks
    raise ValueError(f"event={show(event)} does not occur in {what}. Choose among its values: {show_some(labels)}.")
