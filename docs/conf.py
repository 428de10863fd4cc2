"""Sphinx's settings. The README's development table has the command that builds the manual."""

import re

from docutils import nodes
from sphinx.addnodes import pending_xref

import rarefit

project = "rarefit"
release = rarefit.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx-mathjax-offline",
]
exclude_patterns = ["examples"]
templates_path = ["_templates"]
default_role = "py:obj"
smartquotes_action = "D"  # Dashes only: quoted option values are there to be copied.

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"  # In effect, return types alone.
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"rarefit {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = html_copy_source = False

PREFIXES = {"rf": "rarefit", "fit": "rarefit.Fit"}
NAME = re.compile(r"(rf|fit)((?:\.\w+)+)(\(.*\))?")


def link_names(app, doctree):
    """Link `rf.scan` and `fit.effect` to the reference, so that the pages stay plain Markdown for a code host."""
    for literal in list(doctree.findall(nodes.literal)):
        name = NAME.fullmatch(literal.astext())
        if name and not isinstance(literal.parent, pending_xref | nodes.reference):
            target = PREFIXES[name[1]] + name[2]
            literal.replace_self(pending_xref("", literal.deepcopy(), refdomain="py", reftype="obj", reftarget=target))


def keep_first_line(app, what, name, value, options, lines):
    """Napoleon would take a property's words before a colon for its type, so start with an empty comment."""
    if what in ("property", "attribute") and lines:
        lines[:0] = ["..", ""]


def setup(app):
    app.connect("autodoc-process-docstring", keep_first_line, priority=0)
    app.connect("doctree-read", link_names)
