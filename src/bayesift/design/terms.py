"""Choose how each term of a formula is coded."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from bayesift.design.encoding import BY_LEVEL, Term, Variable
from bayesift.design.formula import Expression, Factor, Formula
from bayesift.errors import BayesiftError, NeedsRows, unknown

MOST_LEVELS = 2_000  # of a factor that has columns
LEAST_SHRUNK_LEVELS = 10
LEAST_ABSORBED_LEVELS = 20
MOST_STREAMED_COLUMNS = 5_000
MOST_CROSSED_COLUMNS = 100_000


class Centring(NamedTuple):
    """What to centre, so that no answer depends on a reference level or on a column's zero."""

    factors: bool = False  # where the intercept has a prior, and so cannot absorb the reference
    factors_without_intercept: bool = False
    crossed_factors: bool = False
    crossed_numbers: bool = False
    every_level: bool = False  # a column for each, from which any coding can be had later
    absorbs: bool = False  # large factors in `always`, which needs a flat prior on the base
    shrinks: bool = False  # the other large factors
    reads_codes: bool = False  # such as 999, as missing


class Roles(NamedTuple):
    """The terms that the options name."""

    always: Collection[str] = ()
    grouped: Collection[str] = ()


def coding_by_level(
    expression: Expression, factor: Factor, formula: Formula, centring: Centring, roles: Roles
) -> str | None:
    """None for a factor that has columns, as one does whose contrasts are named."""
    if expression in formula.groupings:
        return "random"
    if factor.sum_to_zero or factor.reference is not None or not formula.intercept:
        return None
    if expression in formula.crossed or is_named(expression.name, roles.grouped):
        return None
    size = len(factor.values.remove_unused_categories().categories)
    if is_named(expression.name, roles.always):
        return "absorbed" if centring.absorbs and size >= LEAST_ABSORBED_LEVELS else None
    return "shrunk" if centring.shrinks and size >= LEAST_SHRUNK_LEVELS else None


def factor_variable(
    expression: Expression, factor: Factor, all_rows: bool, by_level: str | None = None
) -> Variable:
    if by_level is not None:
        if len(levels := tuple(factor.levels)) < 2:
            raise BayesiftError(f"(1 | {expression.name}) needs two groups or more, but has one.")
        return Variable(expression, levels, coding=by_level)
    if all_rows:  # Otherwise later rows may yet bring the reference level.
        factor.check(expression.name)
    if len(levels := tuple(factor.levels)) > MOST_LEVELS:
        error = BayesiftError if all_rows else NeedsRows  # All rows may show an identifier.
        raise error(
            f"The factor {expression.name!r} has {len(levels):,} levels, and the limit is "
            f"{MOST_LEVELS:,}. Drop it, or merge its rare levels."
        )
    coding = "sum" if factor.sum_to_zero else "treatment"
    return Variable(expression, levels, coding=coding)


def code_terms(
    formula: Formula, variables: Mapping[Expression, Variable], centring: Centring
) -> tuple[Term, ...]:
    """As in R, a factor gets a column for every level unless the term without it is there too.

    Each of the `variables` has its mean as the centre. An empty column has no entry.
    """
    products, intercept = formula.terms, formula.intercept
    crossed = any(len(product) > 1 for product in products)
    present = {frozenset(product) for product in products} if crossed else set()
    centre_all = centring.factors if intercept else centring.factors_without_intercept
    terms = []
    for product in products:
        alone = variables.get(product[0]) if len(product) == 1 else None
        if alone is not None and alone.plain:
            alone = alone if alone.centre is None else alone._replace(centre=None)
            terms.append(Term(product[0].name, (alone,), True))
            continue
        name = ":".join(expression.name for expression in product)
        if alone is not None and alone.coding in BY_LEVEL:
            terms.append(Term(name, (alone,)))
            continue
        if not all(expression in variables for expression in product):
            terms.append(Term(name, ()))
            continue
        coded = []
        for expression in product:
            variable = variables[expression]
            rest_is_there = frozenset(product) - {expression} in present
            if variable.levels is None:
                if variable.centre is not None and not (centring.crossed_numbers and rest_is_there):
                    variable = variable._replace(centre=None)
            elif centring.every_level or not (rest_is_there if len(product) > 1 else intercept):
                variable = variable._replace(coding="full")
                if len(product) == 1:
                    intercept = True  # Its columns sum to one.
            elif variable.coding == "treatment" and (
                centre_all or (centring.crossed_factors and len(product) > 1)
            ):
                variable = variable._replace(coding="centred")
            coded.append(variable)
        terms.append(Term(name, tuple(coded)))
    terms += [Term(f"(1 | {e.name})", (variables[e],)) for e in formula.groupings]
    width = sum(term.width for term in terms if centring.every_level or len(term.variables) > 1)
    if centring.every_level and width > MOST_STREAMED_COLUMNS:
        raise NeedsRows(
            f"Moments hold at most {MOST_STREAMED_COLUMNS:,} columns, each level of a factor "
            f"counted, and these have {width:,}. Drop some, or fit the table itself."
        )
    if width > MOST_CROSSED_COLUMNS:
        raise BayesiftError(
            f"The interactions would have {width:,} columns, and the limit is "
            f"{MOST_CROSSED_COLUMNS:,}. Cross fewer factors, or merge their rare levels."
        )
    return tuple(terms)


def is_named(term: str, names: Iterable[str]) -> bool:
    def key(text: str) -> frozenset[str]:
        return frozenset(str(text).replace(" ", "").replace("`", "").split(":"))

    return key(term) in map(key, names)


def find_term(name: str, terms: Mapping[str, object], what: str = "term") -> str:
    """The term that `name` means, whatever its spaces, backticks and order of factors."""
    if name in terms:
        return name
    matches = [term for term in terms if is_named(term, [name])]
    if len(matches) != 1:
        raise unknown(name, terms, what)
    return matches[0]
