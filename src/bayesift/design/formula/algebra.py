"""Expand a formula's tree into terms."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from bayesift.design.formula.functions import CONSTANTS, FUNCTIONS
from bayesift.design.formula.grammar import parse_tree
from bayesift.design.formula.survival import check_terms, survival_roles
from bayesift.design.formula.tree import DEEPEST, Expression, Node
from bayesift.errors import BayesiftError, unknown
from bayesift.io.table import find_column, matching_columns

MOST_INTERACTIONS = 50_000

Product = tuple[Expression, ...]
"""A term as a product of variables."""
_Terms = dict[frozenset[Expression], Product]


@dataclass(frozen=True)
class Formula:
    outcome: Expression | None
    terms: list[Product]
    intercept: bool = True
    offsets: tuple[Expression, ...] = ()
    named: frozenset[str] = frozenset()  # columns that were asked for, not swept in by "."
    roles: dict[str, Expression] = field(default_factory=dict)  # from cbind, Surv and strata
    groupings: tuple[Expression, ...] = ()  # the factors that have random intercepts

    @cached_property
    def columns(self) -> list[str]:
        """Those that the terms are made from."""
        products = [*self.terms, self.groupings]
        return list(dict.fromkeys(n for product in products for e in product for n in e.columns))

    @cached_property
    def crossed(self) -> frozenset[Expression]:
        """The variables of the interactions."""
        return frozenset(e for term in self.terms if len(term) > 1 for e in term)

    @property
    def products(self) -> dict[str, Product]:
        """The terms by their names."""
        return {":".join(expression.name for expression in term): term for term in self.terms}

    def without(self, columns: Iterable[str]) -> "Formula":
        """Without the terms that use any of these columns."""
        if not (gone := set(columns)):
            return self
        kept = [term for term in self.terms if all(gone.isdisjoint(e.columns) for e in term)]
        groupings = tuple(e for e in self.groupings if gone.isdisjoint(e.columns))
        return replace(self, terms=kept, groupings=groupings)

    @classmethod
    def of_columns(cls, outcome: str | None, columns: Iterable[str]) -> "Formula":
        terms: list[Product] = [(Expression.column(name),) for name in columns if name != outcome]
        return cls(None if outcome is None else Expression.column(outcome), terms)


def parse(text: str, columns: Sequence[str], spare: Collection[str] = ()) -> Formula:
    """`.` stands for every column but the outcome's and the `spare` ones."""
    known = dict.fromkeys(columns)
    match parse_tree(text, known):
        case Node("operation", _, (("", left), ("~", right))):
            algebra = _Algebra(known)
        case _:
            raise BayesiftError(f"The formula {text[:200]!r} needs the form 'outcome ~ terms'.")
    if left.kind in ("operation", "."):
        algebra.expand(left)  # A comparison has a message of its own.
        raise BayesiftError("A formula takes one outcome. To compute it, write I(a + b) ~ ...")
    outcome = algebra.variable(left)
    right, groupings = _split_groupings(right, algebra)
    used = {*spare, *outcome.columns, *(name for e in groupings for name in e.columns)}
    used |= {
        name for _, node in _summands(right) if _is_strata(node) for name in node.find("column")
    }
    algebra.rest = [name for name in columns if name not in used]
    terms = algebra.expand(right).values()
    if any(outcome in product for product in terms) or outcome.name in (e.name for e in groupings):
        raise BayesiftError(f"The outcome {outcome.name!r} stands on both sides of the formula.")
    offsets = [product for product in terms if any(_arguments(e, "offset") for e in product)]
    if any(len(product) > 1 for product in offsets):
        raise BayesiftError("An offset cannot be part of an interaction.")
    strata = [product for product in terms if any(_arguments(e, "strata") for e in product)]
    rest = [product for product in terms if product not in offsets + strata]
    roles = _roles(outcome, strata, rest)
    return Formula(
        roles.pop("y"),
        rest,
        algebra.intercept,
        tuple(e._replace(tree=Node("call", "I", _arguments(e, "offset"))) for (e,) in offsets),
        frozenset(name for e in algebra.variables.values() for name in e.columns),
        roles,
        groupings,
    )


def parse_variable(text: str, columns: Sequence[str]) -> Expression:
    """A column's name, or a call such as `log(t)`."""
    if "(" in text and not matching_columns(text, columns):
        return _Algebra(columns).variable(parse_tree(text, columns))
    return Expression.column(find_column(text, columns))


def _roles(
    outcome: Expression, strata: list[Product], terms: list[Product]
) -> dict[str, Expression]:
    """The outcome is "y"."""
    roles = _counts(outcome) if _arguments(outcome, "cbind") else {"y": outcome}
    if _arguments(outcome, "Surv"):
        check_terms(roles := survival_roles(outcome), terms)
    if not strata:
        return roles
    if "exit" not in roles:
        raise BayesiftError("strata() is for an outcome of the form Surv(time, event).")
    if any(len(product) > 1 for product in strata):
        raise BayesiftError("strata() cannot be part of an interaction. Cross the factor itself.")
    nodes = [node for (e,) in strata for _, node in _arguments(e, "strata")]
    factors = tuple(Expression(n.text, tuple(n.find("column")), n) for n in nodes)
    return roles | {"stratum": _grouping(factors)}


def _summands(node: Node) -> Sequence[tuple[str, Node]]:
    is_sum = node.kind == "operation" and node.children[-1][0] in ("+", "-")
    return node.children if is_sum else [("", node)]


def _is_strata(node: Node) -> bool:
    return node.kind == "call" and node.value == "strata"


def _split_groupings(node: Node, algebra: "_Algebra") -> tuple[Node, tuple[Expression, ...]]:
    """The sum without its summands of the form (1 | g), and the factors of those."""
    others = []
    products: list[Product] = []
    for operator, summand in _summands(node):
        match summand:
            case Node("operation", _, (("", Node("number", "1.0")), ("|", group))) if (
                operator != "-"
            ):
                if not (own := algebra.expand(group).values()):
                    raise BayesiftError(f"({summand.text}) names no group.")
                products += own
            case _:
                others.append((operator, summand))
    if not products:
        return node, ()
    rest = Node("operation", "", (("", Node("number", "1")), *((o or "+", s) for o, s in others)))
    return rest, tuple(map(_grouping, _ordered(products).values()))


def _grouping(product: Product) -> Expression:
    """Whatever the columns hold, their values are labels."""
    parts = tuple(("", e.tree or Node("column", e.columns[0])) for e in product)
    tree = Node("call", "interaction" if len(parts) > 1 else "factor", parts)
    columns = tuple(dict.fromkeys(name for e in product for name in e.columns))
    return Expression(":".join(e.name for e in product), columns, tree)


def _arguments(expression: Expression, function: str) -> tuple[tuple[str, Node], ...]:
    """Empty unless it is a call of that function."""
    tree = expression.tree
    return tree.children if tree and tree.value == function else ()


def _counts(both: Expression) -> dict[str, Expression]:
    """The successes and the trials of cbind(successes, failures)."""
    match _arguments(both, "cbind"):
        case (_, successes), (_, failures):
            trials = Node("operation", "", (("", successes), ("+", failures)))
            y = both._replace(name=successes.text, tree=successes)
            return {"y": y, "trials": both._replace(tree=trials)}
    raise BayesiftError("cbind takes two columns: the successes and the failures.")


class _Algebra:
    """R's operators on ordered sets of terms. The last 1 or 0, at any depth, sets the intercept."""

    def __init__(self, columns: Collection[str]) -> None:
        self.columns, self.intercept = columns, True
        self.rest: list[str] = []  # what "." stands for
        self.variables: dict[Node, Expression] = {}  # The first spelling names each.

    def expand(self, node: Node, adding: bool = True) -> _Terms:
        if node.kind == "number" and float(node.value) in (0, 1):
            self.intercept = adding == (float(node.value) == 1)
            return {}
        if node.kind == ".":
            return _ordered((Expression.column(name),) for name in self.rest)
        if node.kind != "operation":
            return _ordered([(self.variable(node),)])
        if len(node.children) > DEEPEST and node.children[-1][0] not in ("+", "-"):
            raise BayesiftError(f"The formula crosses more than {DEEPEST} terms in a row.")
        terms: _Terms = {}
        for operator, operand in node.children:
            if operator == "^":
                terms = _power(terms, operand)
            elif operator in ("", "+", "-", ":", "*", "/", "%in%"):
                right = self.expand(operand, adding == (operator != "-"))
                terms = _combine(terms, operator, right)
            elif operator in ("|", "||"):
                raise BayesiftError(
                    "The only random effects are intercepts, each added in brackets: y ~ x + "
                    "(1 | g). For fixed effects, add the factor and name it in always."
                )
            else:
                raise BayesiftError("Put comparisons and arithmetic inside I(), as in I(x > 0).")
        return terms

    def variable(self, node: Node) -> Expression:
        if node.kind == "number":
            raise BayesiftError(
                f"The number {node.text} is no term. Put arithmetic inside I(), and a column's "
                "name in backticks."
            )
        if node.kind != "call":
            name = find_column(node.value if node.kind == "column" else node.text, self.columns)
            return self.variables.setdefault(node, Expression.column(name))
        used = tuple(dict.fromkeys(node.find("column")))
        for name in node.find("call"):
            if "." in name and name not in FUNCTIONS:
                raise BayesiftError(
                    f"A formula cannot call {name!r}. It may call the listed functions, NumPy's "
                    "ufuncs, and your own functions by their bare names."
                )
        for name in node.find("name"):
            if name.startswith("contr.") and name not in CONSTANTS:
                raise unknown(name, ["contr.sum", "contr.treatment"], "coding")
            if ("." in name or not used) and name not in CONSTANTS:
                raise unknown(name, self.columns, "column")
        if not used:
            raise BayesiftError(f"{node.text!r} uses no column.")
        return self.variables.setdefault(node, Expression(node.text, used, node))


def _combine(left: _Terms, operator: str, right: _Terms) -> _Terms:
    """This may change `left`, so that a long sum takes linear time."""
    if operator in ("", "+"):
        return _ordered(right.values(), left)
    if operator == "-":
        for key in right:
            left.pop(key, None)
        return left
    if operator in (":", "%in%"):
        return _cross(left, right if operator == ":" else _merged(right))
    if not left:  # R would drop the right side without a word.
        raise BayesiftError(f"No term stands before the {operator}. Put arithmetic inside I().")
    if operator == "/":
        return _ordered(_cross(_merged(left), right).values(), left)
    return _ordered([*left.values(), *right.values(), *_cross(left, right).values()])


def _ordered(products: Iterable[Product], terms: _Terms | None = None) -> _Terms:
    """Add to `terms` those products that are new."""
    terms = {} if terms is None else terms
    for product in products:
        terms.setdefault(frozenset(product), product)
    return terms


def _merged(terms: _Terms) -> _Terms:
    return _ordered([tuple(dict.fromkeys(e for product in terms.values() for e in product))])


def _cross(left: _Terms, right: _Terms) -> _Terms:
    _check_size(len(left) * len(right) // 20)  # Many pairs may give one term, but they take time.
    terms: _Terms = {}
    for a in left.values():
        terms = _ordered((tuple(dict.fromkeys(a + b)) for b in right.values()), terms)
        _check_size(len(terms))
    return terms


def _check_size(interactions: int) -> None:
    if interactions > MOST_INTERACTIONS:
        raise BayesiftError(
            f"The formula expands to more than {MOST_INTERACTIONS:,} interactions, which is the "
            "limit. Cross fewer terms, or lower the power."
        )


def _power(terms: _Terms, power: Node) -> _Terms:
    exponent = float(power.value) if power.kind == "number" else 0
    if exponent < 1 or exponent % 1 != 0:
        raise BayesiftError("The ^ of a formula takes a whole number. For a power, write I(x^0.5).")
    if len(terms) == 1 and exponent > 1:
        name = ":".join(e.name for e in next(iter(terms.values())))
        raise BayesiftError(
            f"In a formula, {name}^{power.text} is just {name}. For the power, write "
            f"I({name}^{power.text})."
        )
    result, newest = dict(terms), terms
    for _ in range(min(int(exponent), len(terms)) - 1):
        newest = {
            key: product for key, product in _cross(newest, terms).items() if key not in result
        }
        result |= newest
        _check_size(len(result) - len(terms))
    return result
