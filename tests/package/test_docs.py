"""The manual's examples run and its links resolve. REDRAW=1 also replaces its images and the API reference."""

import os
import re
import runpy
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
IMAGE = re.compile(r"!\[[^]]*\]\(images/(.+?)\)")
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
        elif "." in ours[0] or shown.endswith(" to ", 0, ours.start()):  # The last digit is near the simulation error.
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


def test_readme_shows_what_its_first_example_prints(capsys):
    text = PAGES[0].read_text(encoding="utf-8")
    exec(PYTHON_BLOCK.search(text)[1], {})
    printed = capsys.readouterr().out
    assert shows(OUTPUT_BLOCK.search(text)[1], printed), printed


def test_litters_script_prints_the_readme_summary_and_calibration_matters_there(capsys):
    text = PAGES[0].read_text(encoding="utf-8")
    fit = runpy.run_path(str(ROOT / "docs" / "examples" / "litters.py"))["fit"]
    assert shows(OUTPUT_BLOCK.search(text)[1], capsys.readouterr().out)
    assert max(fit.wald_test("treated").pvalue, fit.lr_test("treated").pvalue) < 0.05 < fit.pvalues[1]
    assert f"would have p = {fit.lr_test('treated').pvalue:.3f} and an interval that excludes 1" in text
    assert fit.confidence_interval(method="profile").low[1] > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_on_a_page_run_in_order(page, tmp_path, monkeypatch, capsys):
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks, printed = list(PYTHON_BLOCK.finditer(text)), []
    assert len(blocks) == text.count("```python"), "a Python block is indented or unclosed, so it would not be run"
    for block in blocks:
        padding = "\n" * text.count("\n", 0, block.start(1))  # Tracebacks then give the page's line numbers.
        exec(compile(padding + block[1], str(page), "exec"), namespace)
        printed.append(capsys.readouterr().out)
        if shown := OUTPUT_BLOCK.match(text, block.end() + 2):
            assert shows(shown[1], printed[-1]), printed[-1]
    plt.close("all")
    for name in IMAGE.findall(text):
        kept = ROOT / "docs" / "images" / name
        with Image.open(tmp_path / name) as drawn:  # Every image shown comes from the page's own code.
            if os.environ.get("REDRAW"):
                drawn.convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(kept, optimize=True)
        assert kept.exists()
    if page.name.startswith("analysis-"):
        assert unsupported_figures(PYTHON_BLOCK.sub("", text), "".join(printed)) == []


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda script: script.name)
def test_example_script_prints_a_report(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    for path, anchor in relative_links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in relative_links(PAGES[0])}


def test_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    page, text = script["PAGE"], script["render"]()
    if os.environ.get("REDRAW"):
        page.write_text(text, encoding="utf-8")
    assert page.read_text(encoding="utf-8") == text, "run python docs/make_api.py"
