"""Notebook display for results that print as a line or two."""

from rarefit._version import Versioned


class PlainText(Versioned):
    __slots__ = ()

    def _repr_html_(self) -> str:
        from html import escape

        return f"<pre>{escape(repr(self))}</pre>"
