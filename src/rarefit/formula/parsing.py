"""Split a formula into its outcome, its fixed terms, its random terms and its strata.

This is the one module that reaches past formulaic's public interface, for its tokens and operators.
"""

# mypy: disable-error-code="import-untyped"

import ast
import math
import re
from collections.abc import Collection, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Operator, OrderedSet, Term, Token

from rarefit._messages import show
from rarefit.data.columns import tidy
from rarefit.data.observations import MAX_COLUMNS
from rarefit.formula.expressions import Expression, quote, quote_backticks, spell, unquote
from rarefit.formula.habits import refuse_misread_operators, syntax_advice
from rarefit.formula.table import Table

_MAX_PRODUCTS = 50_000  # Parsing forms every product of terms before it merges the equal ones.
_ONE_OUTCOME = "it needs one outcome before '~'; for counts, put the events there and pass trials="
_RANDOM_TERM = "a random term is added on its own, in parentheses, as in + (1 | group) or + (1 + x | group)"
_DOUBLE_BAR = "\N{DOUBLE VERTICAL LINE}"  # Stands for ||, which formulaic would split.
_NOMINAL = "nominal()"  # A factor that marks the terms inside nominal().
_NOMINAL_TERM = "nominal() is added on its own, with any interaction inside it, as in + nominal(z) or + nominal(x * z)"


class Effects(NamedTuple):
    """A sum of terms. ``terms`` computes nothing: it looks up each of the ``predictors`` by its text."""

    predictors: tuple[Expression, ...]
    terms: SimpleFormula

    @property
    def intercept(self) -> bool:
        return "1" in map(str, self.terms)


class Bar(NamedTuple):
    """``(effects | grouping)``, where the grouping is one expression or a combination of several."""

    effects: Effects
    grouping: tuple[Expression, ...]
    correlated: bool


class ParsedFormula(NamedTuple):
    """The parts of a formula. ``(1 | a/b)`` is two bars. ``nominal`` names some of the ``fixed`` terms."""

    outcome: Expression
    fixed: Effects
    bars: tuple[Bar, ...]
    strata: tuple[Expression, ...]
    nominal: tuple[str, ...]

    @property
    def predictors(self) -> tuple[Expression, ...]:
        """Those of the fixed terms and of the slopes, each once."""
        slopes = (each for bar in self.bars for each in bar.effects.predictors)
        return tuple(dict.fromkeys((*self.fixed.predictors, *slopes)))

    @property
    def grouping(self) -> tuple[Expression, ...]:
        """The columns that label clusters or sets."""
        return tuple(dict.fromkeys((*(each for bar in self.bars for each in bar.grouping), *self.strata)))


def parse_formula(formula: str, table: Table, reserved: Collection[str]) -> ParsedFormula:
    """Parse ``formula``, in which "." stands for the columns that are not the outcome, grouping or ``reserved``."""
    try:
        quoted, names = _mark_nominal(formula), []
        for token in tokenize(quoted):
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
        cause = (
            spell(str(error))
            .replace(_DOUBLE_BAR, "|")
            .partition("\n")[0]
            .partition(" (tip:")[0]
            .partition(" (<unknown>")[0]
            .rstrip(".")
        )
        if cause.startswith("Operator `|`"):
            cause = _ONE_OUTCOME if "|" in formula.partition("~")[0] else _RANDOM_TERM
        elif isinstance(error, FormulaicError | SyntaxError):
            cause += f". {syntax_advice(formula).removesuffix('.')}"
        raise ValueError(f"Cannot use the formula {show(formula)}: {cause}.") from None
    # A misspelt name after a minus sign would remove nothing, and nothing else would notice.
    kept = {each.text for each in (parsed.outcome, *parsed.predictors, *parsed.grouping)}
    for name in names:
        if name not in (".", _NOMINAL, *kept) and name not in table:
            raise table.unknown(name)
    return parsed


@lru_cache(maxsize=128)  # Parsing costs several small fits.
def _parse(formula: str, columns: tuple[str, ...]) -> ParsedFormula:
    parser = DefaultFormulaParser(operator_resolver=_Resolver())
    sides: Any = parser.get_terms(
        _spell_out_bars(formula), context={"__formulaic_variables_available__": list(columns)}
    )
    if not hasattr(sides, "lhs"):
        raise ValueError("it has no outcome; write it as 'outcome ~ predictors'")
    outcome = [factor for term in sides.lhs for factor in term.factors]
    if len(outcome) != 1 or _is_random(outcome[0]) or _is_literal(outcome[0]):
        raise ValueError(_ONE_OUTCOME)
    if outcome[0].expr.startswith("cbind("):
        raise ValueError("for cbind(events, others), write 'events ~ ...' and pass their sum as trials=")
    random = [term for term in sides.rhs if any(map(_is_random, term.factors))]
    if any(len(term.factors) > 1 for term in random):
        raise ValueError(_RANDOM_TERM)
    bars = tuple(bar for term in random for bar in term.factors[0].metadata["bars"])
    matched = [term for term in sides.rhs if any(each.expr.startswith("strata(") for each in term.factors)]
    strata = tuple(dict.fromkeys(each for term in matched for each in _strata(term)))
    fixed = [term for term in sides.rhs if term not in random and term not in matched]
    if strata:  # The sets' own intercepts stand for the reference levels.
        fixed = list(dict.fromkeys([Term([Factor("1", eval_method="literal")]), *fixed]))
    if any(_is_marked(term) for term in (*random, *matched)):
        raise ValueError("nominal() takes predictors; write random terms and strata outside it")
    # Slopes at each threshold include a common one, so a term that is written both ways is nominal.
    plain = {term: Term(each for each in term.factors if each.expr != _NOMINAL) for term in fixed}
    marked = {own for term, own in plain.items() if _is_marked(term)}
    if any(all(map(_is_literal, term.factors)) for term in marked):
        raise ValueError("nominal() takes predictors alone; the thresholds already differ")
    fixed = list(dict.fromkeys(plain.values()))
    nominal = tuple(":".join(spell(each.expr) for each in term.factors) for term in fixed if term in marked)
    parsed = ParsedFormula(_expressions(outcome)[0], _effects(fixed), bars, strata, nominal)
    if parsed.outcome in strata:
        raise ValueError(f"the outcome {outcome[0].expr!r} cannot label the sets; remove it from strata()")
    if parsed.outcome in parsed.predictors:
        raise ValueError(f"the outcome {outcome[0].expr!r} is also a predictor; remove it after '~'")
    for text, _ in parsed.predictors:
        if offset := re.fullmatch(r"offset\((?:(?:np\.)?log\((\w+)\)|(\w+)|.*)\)", text):
            values = f"np.log(data[{offset[1]!r}])" if offset[1] else repr(offset[2]) if offset[2] else "its values"
            raise ValueError(f"an offset is not a term; remove {text} and pass offset={values}")
    return parsed


def _mark_nominal(formula: str) -> str:
    """``formula`` with each ``nominal(terms)`` as a product, since what it holds is not Python."""
    tokens, depth, marked = list(tokenize(formula)), 0, formula
    texts = ["", *(token.token for token in tokens), "+"]
    for before, token, after in reversed(list(zip(texts, tokens, texts[2:], strict=False))):
        depth += (token.token in ")]") - (token.token in "([") if token.kind is Token.Kind.CONTEXT else 0
        if token.kind is Token.Kind.PYTHON and token.token.startswith("nominal("):
            if not (inside := token.token.removeprefix("nominal"))[1:-1].strip() or "," in map(str, tokenize(inside)):
                raise ValueError("nominal() takes a sum of terms, as in nominal(z) or nominal(a + b)")
            if depth or before not in ("~", "+", "~+") or after not in ("+", "-"):
                raise ValueError(_NOMINAL_TERM)
            start = token.source_start
            marked = f"{marked[:start]}{inside}:`{_NOMINAL}`{marked[start + len(token.token) :]}"
    return marked


def _is_marked(term: Term) -> bool:
    return any(each.expr == _NOMINAL for each in term.factors)


def _strata(term: Term) -> list[Expression]:
    """The arguments of ``strata(a, b)``."""
    if len(term.factors) > 1:
        raise ValueError(
            "strata() is added on its own, as in + strata(set), and cannot be part of an interaction; for an effect "
            "that differs by a matching variable z, write x + x:z + strata(set)"
        )
    call = _expressions(term.factors)[0].tree
    if not isinstance(call, ast.Call) or call.keywords or not call.args:
        raise ValueError("strata() takes the columns that label the sets, as in strata(set) or strata(a, b)")
    return [
        Expression(unquote(each.id), quote(unquote(each.id)))
        if isinstance(each, ast.Name)
        else Expression(spell(ast.unparse(each)), ast.unparse(each))
        for each in call.args
    ]


def _spell_out_bars(formula: str) -> str:
    """``formula`` with the intercept that ``(x | g)`` implies, so that ``0 +`` and ``- 1`` have one to remove."""
    characters = list(formula)
    opened: list[int] = []
    for token in tokenize(formula):
        if token.kind is Token.Kind.CONTEXT:
            opened = [*opened, token.source_start] if token.token in "([" else opened[:-1]
        elif token.kind is Token.Kind.OPERATOR and token.token.startswith("|") and opened:
            characters[opened[-1]] += "1 + "
            if formula.startswith("||", start := token.source_start):
                characters[start : start + 2] = _DOUBLE_BAR, ""
    return "".join(characters)


def _effects(terms: Iterable[Term]) -> Effects:
    products = [term.factors for term in terms]
    predictors = _expressions(factor for term in products for factor in term if not _is_literal(factor))
    lookups = [Term(each if _is_literal(each) else Factor(spell(each.expr)) for each in term) for term in products]
    return Effects(predictors, SimpleFormula(lookups))


def _expressions(factors: Iterable[Factor]) -> tuple[Expression, ...]:
    return tuple(
        Expression(spell(each.expr), each.expr if each.eval_method is Factor.EvalMethod.PYTHON else quote(each.expr))
        for each in dict.fromkeys(factors)
    )


def _is_literal(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL


def _is_random(factor: Factor) -> bool:
    return "bars" in factor.metadata


def _random_term(symbol: str, effects: Collection[Term], groups: Collection[Term]) -> OrderedSet[Term]:
    """One placeholder term that carries a `Bar` for each grouping."""
    groups = [term for term in groups if str(term) != "1"]  # The parser puts a 1 after every bar.
    text = f"({' + '.join(map(str, effects)) or 0} {symbol} {' + '.join(map(str, groups)) or 1})"
    if any(_is_random(factor) for term in (*effects, *groups) for factor in term.factors):
        raise ValueError(f"{_RANDOM_TERM}; for nested groupings, write (1 | a/b)")
    if not groups or any(_is_literal(factor) for term in groups for factor in term.factors):
        raise ValueError(f"{text} needs a grouping column after the bar")
    if not effects or any(all(map(_is_literal, term.factors)) and str(term) != "1" for term in effects):
        raise ValueError(f"{text} needs 1 or variables before the bar; for an intercept, write (1 | group)")
    bars = [Bar(_effects(effects), _expressions(term.factors), symbol == "|") for term in groups]
    return OrderedSet([Term([Factor(text, metadata={"bars": bars})])])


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
    """formulaic's operators, with the bars meaning random effects."""

    @property
    def operators(self) -> list[Operator]:
        def in_parentheses(context: list[Any]) -> bool:
            return bool(context) and context[-1] == "("

        bars = [
            Operator(
                symbol, arity=2, precedence=-50, to_terms=partial(_random_term, text), accepts_context=in_parentheses
            )
            for symbol, text in (("|", "|"), (_DOUBLE_BAR, "||"))
        ]
        others = (each for each in super().operators if each.symbol != "|")
        return [*bars, *(_bounded(each) if each.symbol in ("*", ":", "**", "^") else each for each in others)]
