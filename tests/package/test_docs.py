"""The manual's examples run and its links resolve. REDRAW=1 also replaces its printed output and images."""

import dataclasses
import doctest
import os
import pkgutil
import re
import runpy
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from PIL import Image

import rarefit as rf

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
IMAGES = ROOT / "docs" / "images"
REDRAW = bool(os.environ.get("REDRAW"))
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
IMAGE = re.compile(r"!\[[^]]*\]\((?:docs/)?images/(.+?)\)")
SCRIPT = re.compile(r"\]\((examples/\w+\.py)\)")
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
DECIMAL = re.compile(r"(?<![\w.])-?\d+\.\d+(?:e-?\d+)?")
OUTPUT_BLOCK = re.compile(r"^```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?")


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    for target in re.findall(r"\]\((?!https?:)(\S+?)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def unsupported_figures(prose, output):
    """The decimals in the prose that are not a rounding of any printed number."""
    printed = [float(figure) for figure in DECIMAL.findall(output)]
    return [
        figure
        for figure in DECIMAL.findall(prose)
        if not any(abs(value - float(figure)) <= 0.501 * 10 ** -len(figure.partition(".")[2]) for value in printed)
    ]


def shows(shown, printed):
    """The same words, and numbers that differ by no more than they may between instruction sets."""
    if NUMBER.sub("#", shown).split() != NUMBER.sub("#", printed).split():
        return False
    for ours, theirs in zip(NUMBER.finditer(shown), NUMBER.findall(printed), strict=True):
        value, other = (Decimal(text.replace(",", "")) for text in (ours[0], theirs))
        if shown.startswith(" replicates", ours.end()):  # A run's length follows its estimated error.
            allowed = value / 10
        elif {".", "e"} & set(ours[0]) or shown.endswith(" to ", 0, ours.start()):  # The last digit is simulated.
            allowed = Decimal(1).scaleb(value.as_tuple().exponent)
        else:
            allowed = 0
        if abs(value - other) > allowed:
            return False
    return True


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("0.94 to 27", "0.95  to 26", True),
        ("1,694", "1,720", True),
        ("0.94", "0.97", False),
        ("1,694", "400", False),
        ("20", "21", False),
        ("scaled", "plain", False),
    ],
)
def test_shown_output_may_differ_only_in_simulated_digits(old, new, same):
    shown = "20 rows; 1,694 replicates; 0.94 to 27, scaled"
    assert shows(shown, shown.replace(old, new)) == same


def test_a_figure_in_prose_must_round_a_printed_one():
    assert unsupported_figures("0.38, 1.1 and 0.4, but not 0.39", "0.3807 and 1.065") == ["0.39"]


@pytest.fixture(autouse=True)
def _draw_in_a_scratch_folder(tmp_path, monkeypatch):
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_litters_script_prints_the_readme_summary_and_calibration_matters_there(capsys):
    text = PAGES[0].read_text(encoding="utf-8")
    fit = runpy.run_path(str(ROOT / "docs" / "examples" / "litters.py"))["fit"]
    assert shows(OUTPUT_BLOCK.search(text)[1], capsys.readouterr().out)
    assert max(fit.wald_test("treated").pvalue, fit.lr_test("treated").pvalue) < 0.05 < fit.pvalues[1]
    assert f"would have p = {fit.lr_test('treated').pvalue:.3f} and an interval that excludes 1" in text
    assert fit.confidence_interval(method="profile").low[1] > 0


def run_examples(page, text, capsys):
    """Yields each block of shown output, with what the code above it prints."""
    for script in SCRIPT.findall(text):  # The reader is told to run these first.
        runpy.run_path(str(page.parent / script))
    blocks, namespace = list(PYTHON_BLOCK.finditer(text)), {"__name__": "__main__"}
    assert len(blocks) == text.count("```python"), "a Python block is indented or unclosed, so it would not be run"
    for block in blocks:
        capsys.readouterr()
        padding = "\n" * text.count("\n", 0, block.start(1))  # Tracebacks then give the page's line numbers.
        exec(compile(padding + block[1], str(page), "exec"), namespace)
        if shown := OUTPUT_BLOCK.match(text, block.end() + 2):
            yield shown, capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_on_a_page_run_in_order(page, capsys):
    text = redrawn = page.read_text(encoding="utf-8")
    for shown, printed in reversed(list(run_examples(page, text, capsys))):
        redrawn = redrawn[: shown.start(1)] + printed + redrawn[shown.end(1) :]
        assert REDRAW or shows(shown[1], printed), printed
        comment = text[shown.end() :].lstrip().partition("\n\n")[0]
        assert REDRAW or unsupported_figures(comment, shown[1]) == []
    if REDRAW:
        page.write_text(redrawn, encoding="utf-8")
    for name in IMAGE.findall(text):
        with Image.open(name) as drawn:  # Every image shown comes from the page's own code.
            if REDRAW:
                drawn.convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(IMAGES / name, optimize=True)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    for path, anchor in relative_links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_readme_links_to_every_page():
    linked = {path for path, _ in relative_links(PAGES[0])}
    assert {page.name for page in PAGES[1:] if page not in linked} == {"index.md", "changelog.md"}  # For Sphinx alone.


def test_every_image_is_shown():
    shown = {name for page in PAGES for name in IMAGE.findall(page.read_text(encoding="utf-8"))}
    assert {path.name for path in IMAGES.iterdir()} == shown


def reference():
    """The full names that api.md asks Sphinx to document."""
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    tables = re.findall(r"autosummary::.*?\n\n(.*?)```", text, re.DOTALL)
    return [f"rarefit.{name.lstrip('~')}" for table in tables for name in table.split()]


def test_reference_lists_every_public_name():
    modules = rf, rf.formula, rf.plot, rf.sklearn
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert public - set(reference()) == {"rarefit.formula", "rarefit.plot"}


def test_reference_lists_every_part_of_a_diagnosis():
    fit = rf.logistic([0, 5, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1], groups=range(6), trials=20)
    found = fit.diagnose()
    parts = [getattr(found, field.name) for field in dataclasses.fields(found)] + list(found.zero_cells)
    classes = {type(part) for part in parts if type(part).__module__.startswith("rarefit")}
    assert len(classes) > 5
    assert classes <= set(map(pkgutil.resolve_name, reference()))


@pytest.mark.parametrize("name", reference())
def test_docstring_names_every_field_and_its_examples_run(name):
    value = pkgutil.resolve_name(name)
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    words = set(re.findall(r"\w+", " ".join(each.__doc__ or "" for each in getattr(value, "__mro__", [value]))))
    assert [field for field in fields if field[0] != "_" and field not in words] == []
    for example in doctest.DocTestFinder().find(value, name):
        assert doctest.DocTestRunner().run(example).failed == 0
