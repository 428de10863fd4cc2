import ast
import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_kernel_has_the_coefficients_that_the_script_prints():
    source = (ROOT / "src/rarefit/_kernels/families/links.pxd").read_text(encoding="utf-8")
    listed = ast.literal_eval(re.search(r"\[24\] c = (\[.*?\])", source, re.DOTALL)[1])
    assert listed == runpy.run_path(str(ROOT / "bench/mills_coefficients.py"))["coefficients"]()
