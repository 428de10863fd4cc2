"""What to write in place of R's idioms."""

import ast
import re

import numpy as np

_FACTOR = "For a factor, write C(x) or C(x, levels=['a', 'b']). An outcome or grouping needs only its name."
_REFERENCE = "To choose the reference level, write C(x, contr.treatment('level'))."
_NUMBERS = "For measurements held as text, write I(x.astype(float)). Labels, such as batches, need C(x)."
_SPLINE = "For a natural spline, write cr(x, df=3, constraints='center')."
_RANDOM = "To allow for clusters, add a random intercept: write + (1 | group)."
_CONDITIONS = "Put each comparison in parentheses and join them with & or |, as in I((a > 1) & (b == 0))."
_FUNCTIONS = {
    **dict.fromkeys(("factor", "as.factor", "as_factor", "ordered", "as.ordered", "as.character"), _FACTOR),
    **dict.fromkeys(("relevel", "fct_relevel"), _REFERENCE),
    **dict.fromkeys(("as.numeric", "as.integer", "as.double"), _NUMBERS),
    **dict.fromkeys(("ns", "rcs", "s"), _SPLINE),
    **dict.fromkeys(("cluster", "frailty", "Error"), _RANDOM),
    "strata": "Matched sets are a term of their own: write + strata(set), or + strata(a, b).",
    "nominal": "For a slope at each threshold, add nominal(z) on its own, with any function inside it.",
    "c": "Write a list in brackets, as in [1, 2].",
    "cut": "Write pd.cut(x, [0, 10, 20]), after importing pandas as pd.",
    "ifelse": "Write np.where(condition, a, b).",
    "pmax": "Write np.maximum(a, b).",
    "pmin": "Write np.minimum(a, b).",
    "interaction": "Write a:b.",
    "is.na": 'Make that column in the data: rows with missing values are refused, or dropped by missing="drop".',
    "mean": "To centre a column, write center(x); to standardize it, scale(x).",
}
_CONSTANTS = {"TRUE": "True", "FALSE": "False", "NULL": "None"}
_SYNTAX = (
    (r"\$", "Name each column alone, without data$."),
    (r"\([^()]*%in%", "Inside a function, write x.isin(['a', 'b']) for %in%."),
    (r"!(?!=)", "For 'not', write I(x == 0)."),
    (r"&&|\|\|", _CONDITIONS),
    (r"\(\s*`?(?:class|lambda|yield|global|return|in|from)\b", "A Python keyword goes in Q(), as in C(Q('class'))."),
    (r"^[^~]*$", "Write it as 'outcome ~ predictors'."),
    (r"[<>=]|[*/]\s*\d|\d\s*\*", "Arithmetic and comparisons go inside I(), as in I(x / 10) or I(x > 3)."),
)


def function_advice(name: str) -> str:
    """What to do about a function that is not defined."""
    return _FUNCTIONS.get(name) or (f"Write np.{name}()." if name in np.__all__ else "Import or define it first.")


def constant_advice(name: str) -> str | None:
    """Python's spelling of one of R's constants."""
    return f"The formula uses R's {name}. Write {_CONSTANTS[name]}." if name in _CONSTANTS else None


def syntax_advice(formula: str) -> str:
    """The likely way out for a formula that does not parse."""
    for name in re.findall(r"([\w.]+)\(", formula):
        if "." in name and name in _FUNCTIONS:
            return f"{name}() belongs to R. {_FUNCTIONS[name]}"
    found = (advice for pattern, advice in _SYNTAX if re.search(pattern, formula))
    return next(found, "Names with spaces or symbols go in backticks.")


def refuse_misread_operators(code: str) -> None:
    """Raise if Python would run ``code`` as written for R, but compute something else."""
    for node in ast.walk(ast.parse(code.strip(), mode="eval")):
        match node:
            case ast.BinOp(op=ast.BitXor(), right=ast.Constant(value=int() | float()) | ast.UnaryOp(op=ast.USub())):
                raise ValueError("^ means 'exclusive or'. For a power, write ** in place of ^")
            case ast.Compare(left=left, comparators=right):
                for side in (left, *right):
                    joins = isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr)
                    bare = side.col_offset == node.col_offset or side.end_col_offset == node.end_col_offset
                    if len(right) > 1 or (joins and bare):
                        raise ValueError(f"Python would not read its conditions one by one. {_CONDITIONS}")
