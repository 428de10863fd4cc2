"""Split a formula into its outcome, its fixed terms and its grouping.

This is the one module that reaches past formulaic's public interface, for its tokens and operators.
"""

# mypy: disable-error-code="import-untyped"

import math
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Operator, OrderedSet, Term, Token

from rarefit._messages import show
from rarefit.data.columns import tidy
from rarefit.data.predictors import MAX_COLUMNS
from rarefit.formula.expressions import Expression, quote, quote_backticks, spell
from rarefit.formula.habits import refuse_misread_operators, syntax_advice
from rarefit.formula.table import Table

_MAX_PRODUCTS = 50_000  # Parsing forms every product of terms before it merges the equal ones.
_ONE_OUTCOME = "it needs one outcome before '~'; for counts, put the events there and pass trials="
_ONE_INTERCEPT = "only one random intercept is supported, added as + (1 | group) or + (1 | a:b)"


class ParsedFormula(NamedTuple):
    """The parts of a formula. ``terms`` computes nothing: it looks up each of the ``predictors`` by its text."""

    outcome: Expression
    predictors: tuple[Expression, ...]
    grouping: tuple[Expression, ...]
    terms: SimpleFormula


def parse_formula(formula: str, table: Table, reserved: Collection[str]) -> ParsedFormula:
    """Parse ``formula``, in which "." stands for the columns that are not the outcome, grouping or ``reserved``."""
    try:
        quoted, names = formula, []
        for token in tokenize(formula):
            if token.kind is Token.Kind.NAME or token.token == ".":
                names.append(token.token)
            elif token.kind is Token.Kind.PYTHON:
                code = quote_backticks(token.token)  # formulaic confuses names in backticks that are alike.
                refuse_misread_operators(code)
                quoted = quoted.replace(token.token, code)
        parsed, dot = _parse(quoted, ("_a", "_b")), []  # Stand-ins, until the outcome and grouping are known.
        if "." in names:
            taken = {tidy(name) for each in (parsed.outcome, *parsed.grouping) for name in each.names}
            taken |= set(map(tidy, reserved))
            spelling = {tidy(name): name for name in names if name not in table.names}
            dot = [spelling.get(tidy(name), name) for name in table.names if tidy(name) not in taken]
            parsed = _parse(quoted, tuple(dot))
        if "1" in (*names, *dot):
            raise ValueError("the column '1' would be taken for the intercept; rename it")
    except (FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        cause = spell(str(error)).partition("\n")[0].partition(" (tip:")[0].partition(" (<unknown>")[0].rstrip(".")
        if cause.startswith("Operator `|`"):
            cause = _ONE_OUTCOME if "|" in formula.partition("~")[0] else _ONE_INTERCEPT
        elif isinstance(error, FormulaicError | SyntaxError):
            cause += f". {syntax_advice(formula).removesuffix('.')}"
        raise ValueError(f"Cannot use the formula {show(formula)}: {cause}.") from None
    # A misspelt name after a minus sign would remove nothing, and nothing else would notice.
    kept = {each.text for each in (parsed.outcome, *parsed.predictors, *parsed.grouping)}
    for name in names:
        if name not in (".", *kept) and name not in table:
            raise table.unknown(name)
    return parsed


@lru_cache(maxsize=128)  # Parsing costs several small fits.
def _parse(formula: str, columns: tuple[str, ...]) -> ParsedFormula:
    parser = DefaultFormulaParser(operator_resolver=_Resolver())
    sides: Any = parser.get_terms(formula, context={"__formulaic_variables_available__": list(columns)})
    if not hasattr(sides, "lhs"):
        raise ValueError("it has no outcome; write it as 'outcome ~ predictors'")
    outcome = [factor for term in sides.lhs for factor in term.factors]
    if len(outcome) != 1 or _is_random(outcome[0]) or _is_literal(outcome[0]):
        raise ValueError(_ONE_OUTCOME)
    if outcome[0].expr.startswith("cbind("):
        raise ValueError("for cbind(events, others), write 'events ~ ...' and pass their sum as trials=")
    if any(outcome[0] in term.factors for term in sides.rhs):
        raise ValueError(f"the outcome {outcome[0].expr!r} is also a predictor; remove it after '~'")
    random = [term for term in sides.rhs if any(map(_is_random, term.factors))]
    if len(random) > 1 or any(len(term.factors) > 1 for term in random):
        raise ValueError(_ONE_INTERCEPT)
    terms = [term.factors for term in sides.rhs if term not in random]
    predictors = _expressions(factor for term in terms for factor in term if not _is_literal(factor))
    for text, _ in predictors:
        if offset := re.fullmatch(r"offset\((?:(?:np\.)?log\((\w+)\)|(\w+)|.*)\)", text):
            values = f"np.log(data[{offset[1]!r}])" if offset[1] else repr(offset[2]) if offset[2] else "its values"
            raise ValueError(f"an offset is not a term; remove {text} and pass offset={values}")
    grouping = _expressions(random[0].factors[0].metadata["grouping"]) if random else ()
    lookups = [Term(each if _is_literal(each) else Factor(spell(each.expr)) for each in term) for term in terms]
    return ParsedFormula(_expressions(outcome)[0], predictors, grouping, SimpleFormula(lookups))


def _expressions(factors: Iterable[Factor]) -> tuple[Expression, ...]:
    return tuple(
        Expression(spell(each.expr), each.expr if each.eval_method is Factor.EvalMethod.PYTHON else quote(each.expr))
        for each in dict.fromkeys(factors)
    )


def _is_literal(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL


def _is_random(factor: Factor) -> bool:
    return "grouping" in factor.metadata


def _random_intercept(effects: Collection[Term], groups: Collection[Term]) -> OrderedSet[Term]:
    """One placeholder term that carries the grouping."""
    groups = [term for term in groups if str(term) != "1"]  # The parser puts a 1 after every bar.
    text = f"({' + '.join(map(str, effects)) or 0} | {' + '.join(map(str, groups)) or 1})"
    if [str(term) for term in effects] != ["1"]:
        raise ValueError(f"{text} is not a random intercept, and random slopes are not supported; use (1 | group)")
    if len(groups) != 1 or any(_is_random(factor) or _is_literal(factor) for factor in groups[0].factors):
        raise ValueError(f"{text} is not one grouping (nested and crossed effects are several); {_ONE_INTERCEPT}")
    return OrderedSet([Term([Factor(text, metadata={"grouping": groups[0].factors})])])


def _bounded(operator: Operator) -> Operator:
    """The operator, refusing a product of terms too large to expand."""

    def to_terms(left: Collection[Term], right: Collection[Term]) -> Any:
        if operator.symbol in ("**", "^"):
            if not right:
                raise ValueError(f"'{operator.symbol}' needs a whole number after it")
            power = next((int(str(term)) for term in right if str(term).isdecimal()), 1)
            if len(left) == 1 and power > 1:
                raise ValueError(
                    f"'{operator.symbol}' crosses terms, and leaves a single one as it is; for a power, write "
                    f"I({next(iter(left))} ** {power})"
                )
            too_many = power * math.log(max(len(left), 2)) > math.log(_MAX_PRODUCTS)
        else:
            too_many = len(left) * len(right) > 2 * MAX_COLUMNS
        if too_many:
            raise ValueError(f"'{operator.symbol}' expands to too many interactions; list the ones you need")
        return operator.to_terms(left, right)

    order = {"precedence": operator.precedence, "associativity": operator.associativity}
    return Operator(operator.symbol, arity=2, to_terms=to_terms, **order)


class _Resolver(DefaultOperatorResolver):  # type: ignore[misc]
    """formulaic's operators, with the bar meaning a random effect."""

    @property
    def operators(self) -> list[Operator]:
        def in_parentheses(context: list[Any]) -> bool:
            return bool(context) and context[-1] == "("

        bar = Operator("|", arity=2, precedence=-50, to_terms=_random_intercept, accepts_context=in_parentheses)
        others = (each for each in super().operators if each.symbol != "|")
        return [bar, *(_bounded(each) if each.symbol in ("*", ":", "**", "^") else each for each in others)]
