"""The forms that results take: one layout, rendered as aligned text or as HTML; a pair; a data frame."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from rarefit._optional import require
from rarefit._version import Versioned

if TYPE_CHECKING:
    import pandas as pd

DataFrame: TypeAlias = "pd.DataFrame"
T = TypeVar("T")
_WIDTH = 100


@dataclass(frozen=True, slots=True)
class Table:
    """Cells of text; the first column is labels and the rest are right-aligned."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    def text(self) -> str:
        lines = [[one_line(cell) for cell in line] for line in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = (
            "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() for line in lines
        )
        return "\n".join([self.caption, *aligned] if self.caption else aligned)

    def html(self) -> str:
        caption = f"<caption>{escape(self.caption)}</caption>" if self.caption else ""
        body = "".join(_html_row(row, "td") for row in self.rows)
        return f"<table>{caption}<thead>{_html_row(self.header, 'th')}</thead><tbody>{body}</tbody></table>"


@dataclass(frozen=True, slots=True, repr=False)
class Report(Versioned):
    """A ``title``, ``facts``, ``tables`` and ``notes``, which print as text and display as HTML in a notebook."""

    title: str
    facts: Sequence[tuple[str, str]] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        width = max((len(label) for label, _ in self.facts), default=0) + 2
        facts = [_wrap(value, f"{label}:".ljust(width)) for label, value in self.facts]
        notes = "\n".join(_wrap(note, "* ") for note in self.notes)
        parts = ["\n".join([one_line(self.title), *facts]), *(table.text() for table in self.tables), notes]
        return "\n\n".join(filter(None, parts))

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def _repr_html_(self) -> str:
        facts = "".join(f"<br>{escape(label)}: {escape(value)}" for label, value in self.facts)
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        tables = "".join(table.html() for table in self.tables)
        # The classes keep notebooks from typesetting a label with dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(self.title)}</strong>{facts}</p>'
            f"{tables}{f'<ul>{notes}</ul>' if notes else ''}</div>"
        )


class Reportable(Versioned):
    """A result that shows itself through its report."""

    __slots__ = ()

    def report(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.report())

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


class Unpacks(Generic[T]):
    """A result with ``statistic`` and ``pvalue`` that also serves as that pair, or as another that it iterates."""

    __slots__ = ()

    def __iter__(self: Any) -> Iterator[T]:
        return iter((self.statistic, self.pvalue))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> T:
        return tuple(self)[index]


def data_frame(data: Any, index: Any = None, columns: Any = None) -> DataFrame:
    frame: DataFrame = require("pandas", "formula").DataFrame(data, index, columns)
    return frame


def one_line(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _wrap(text: str, lead: str) -> str:
    return textwrap.fill(
        one_line(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _html_row(cells: Iterable[str], tag: str) -> str:
    styled = (f'<{tag} style="text-align: {"right" if i else "left"}">{escape(c)}</{tag}>' for i, c in enumerate(cells))
    return f"<tr>{''.join(styled)}</tr>"


def number(value: float, digits: int = 4) -> str:
    """Significant digits, with a dash for what is undefined."""
    return "-" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def short_of_one(value: float, digits: int = 4) -> str:
    """With the digits that tell a correlation from 1 or -1, which would claim a boundary."""
    gap = 1 - abs(value)
    return number(value, max(digits, 1 - math.floor(math.log10(gap))) if 0 < gap < 1 else digits)


def ratio(logarithm: float, digits: int = 4) -> str:
    """exp of a number, even where a float could not hold it."""
    if math.isfinite(logarithm) and abs(logarithm) > 700:
        return f"exp({logarithm:.4g})"
    return number(math.exp(logarithm), digits)
