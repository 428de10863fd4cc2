"""Time rarefit and its peers side by side, and print the ratios as a Markdown table.

Exits with status 1 if the two sides disagree on an answer or a goal is missed.
"""

import argparse
import importlib
import sys

import harness

# Each area is a module whose cases(seed) yields (name, function returning a harness.Comparison).
AREAS = (
    "mixed",
    "multilevel",
    "summaries",
    "power",
    "awkward",
    "firth",
    "conditional",
    "scan",
    "tables",
    "ordinal",
    "diagnostics",
    "influence",
    "reports",
    "calls",
    "embedding",
    "system",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the workloads")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the rows whose name contains this text")
    args = parser.parse_args()
    if unknown := set(args.areas) - set(AREAS):
        parser.error(f"unknown areas {sorted(unknown)}; choose from {', '.join(AREAS)}")

    harness.pin_blas()
    import rarefit as rf

    areas = [importlib.import_module(area) for area in args.areas or AREAS]
    cases = [(name, measure) for area in areas for name, measure in area.cases(args.seed) if args.only in name]
    if not cases:
        parser.error(f"no row's name contains {args.only!r}")

    print(f"{harness.hardware()}; kernels: {rf.simd_level()}; seed {args.seed}\n")
    print(harness.markdown_header("work", "rarefit", "against", "ratio", "goal", "met"))
    failed = False
    for name, measure in cases:
        try:
            result = measure()
        except AssertionError as disagreement:
            print(f"{name}: {disagreement}", file=sys.stderr)
            print(harness.markdown_row(name, "answers differ", "", "", "", "NO"), flush=True)
            failed = True
        else:
            print(harness.markdown_row(name, *result.cells()), flush=True)
            failed |= result.falls_short
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
