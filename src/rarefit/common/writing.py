"""Variables as a formula must spell them, for advice that can be run as it stands."""

import re


def written(name: str, formula: str) -> str:
    """A variable's name has lost the backticks around a column, or the braces around code."""
    if f"`{name}`" not in formula:
        call = re.fullmatch(r"([\w.]+\().*\)", name)
        if name.isidentifier() or (call and call[1] in formula):
            return name
        if "{" in formula:
            return f"{{{name}}}"
    return f"`{name}`"


def as_labels(variable: str) -> str:
    """A written factor without its C(), which labels of clusters or sets do not need."""
    return re.sub(r"^C\((\w+|`[^`]*`)(,.*)?\)$", r"\1", variable)


def unused_name(name: str, formula: str) -> str:
    while re.search(rf"\b{name}\b", formula):
        name += "_"
    return name


def labels_from_columns(columns: list[int]) -> str:
    """Code that labels each row by its values in these columns of X."""
    first, stop = columns[0], columns[-1] + 1
    chosen = f"{first}:{stop}" if len(columns) > 3 and columns == list(range(first, stop)) else columns
    return f"np.unique(np.asarray(X, float)[:, {chosen}], axis=0, return_inverse=True)[1]"
