"""Turn the docstrings of the public names into api.md. Run it with `python docs/make_api.py`."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rarefit
import rarefit.sklearn

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

<!-- Written by make_api.py: edit the docstrings, and not this page. -->

[Functions](#functions) · [Formulas](#formulas) · [The fit](#the-fit) · [Results](#results) · [Plots](#plots) ·
[scikit-learn](#scikit-learn) · [Warnings and exceptions](#warnings-and-exceptions)

Results print as text and display as HTML in a notebook. Bad input raises `ValueError` or `TypeError`.
[Embedding](embedding.md#cython) covers the Cython interface."""
SECTION = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*?)(?: : (.*))?$((?:\n {4}.*)*)", re.MULTILINE)
PROPERTIES = (property, functools.cached_property)
INTERNAL = {"report", "described", "facing"}  # Methods that the package calls across its modules.


def docstring(value: Any) -> str:
    if not value.__doc__:
        raise ValueError(f"{value!r} is public, so it needs a docstring.")
    return inspect.cleandoc(value.__doc__).replace("``", "`")


def signature(function: Any) -> str:
    """Without annotations, whose text varies with Python and NumPy."""
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


def item(names: str, kind: str, meaning: str) -> str:
    label = ", ".join(f"`{name}`" for name in names.split(", ")) + (f" ({kind})" if kind else "")
    return f"- {label}: {' '.join(meaning.split())}" if meaning else f"- {label}"


def paragraphs(value: Any) -> Iterator[str]:
    """A docstring in NumPy's style, as Markdown."""
    summary, *sections = SECTION.split(docstring(value))
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        elif title in ("Returns", "Raises"):
            for kind, _, meaning in ENTRY.findall(body):
                yield " ".join([title, f"{kind}.", *meaning.split()])
        else:
            yield f"{title}:"
            yield "\n".join(item(*entry) for entry in ENTRY.findall(body))


def describe_function(name: str, function: Any, level: str = "###") -> Iterator[str]:
    yield f"{level} {name}"
    yield f"`{name}{signature(function)}`"
    yield from paragraphs(function)


def describe_class(name: str, cls: type) -> Iterator[str]:
    yield f"### {name}"
    yield from paragraphs(cls)
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("rarefit")]
    members = {
        key: value for base in ours for key, value in vars(base).items() if key[0] != "_" and key not in INTERNAL
    }
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    described = [key for names, *_ in ENTRY.findall(docstring(cls)) for key in names.split(", ")]
    lines = [item(key, "", docstring(value)) for key, value in members.items() if isinstance(value, PROPERTIES)]
    if others := [field for field in fields if field[0] != "_" and field not in described]:
        lines.append(item(", ".join(others), "", ""))
    if lines:
        yield "Other attributes:" if "Attributes\n---" in docstring(cls) else "Attributes:"
        yield "\n".join(lines)
    for key, value in members.items():
        if inspect.isfunction(value):
            yield from describe_function(f"{cls.__name__}.{key}", value, "####")


def section_of(value: Any) -> str | None:
    if value is rarefit.Fit:
        return "The fit"
    if inspect.isclass(value):
        return "Warnings and exceptions" if issubclass(value, BaseException) else "Results"
    return None if inspect.ismodule(value) else "Functions"


def blocks() -> Iterator[str]:
    yield HEAD
    modules = {"Formulas": rarefit.formula, "Plots": rarefit.plot, "scikit-learn": rarefit.sklearn}
    for title in re.findall(r"\[([^]]+)\]\(#", HEAD):
        module = modules.get(title, rarefit)
        yield f"## {title}"
        if module is not rarefit:
            yield docstring(module)
        for name in module.__all__:
            value = getattr(module, name)
            if module is not rarefit or section_of(value) == title:
                describe = describe_class if inspect.isclass(value) else describe_function
                yield from describe(f"{module.__name__}.{name}", value)


def render() -> str:
    return "\n\n".join(blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
