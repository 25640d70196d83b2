"""`Surv(time, event)` and `strata(g)`, taken apart into the roles of their arguments."""

from collections.abc import Sequence

from bayesift.design.formula.tree import Expression, Node
from bayesift.errors import BayesiftError

_ORDER = "time", "time2", "event"
_USAGE = "Write Surv(time, event), or Surv(start, stop, event) for late entry."


def survival_roles(call: Expression) -> dict[str, Expression]:
    """By role: "y" is the event, "exit" its time or that of censoring, and "entry" the start."""
    assert call.tree is not None
    named = {keyword: node for keyword, node in call.tree.children if keyword}
    free = [name for name in _ORDER if name not in named]
    bare = [node for keyword, node in call.tree.children if not keyword]
    if not named.keys() <= {*_ORDER} or len(bare) > len(free):
        raise BayesiftError(f"{call.name!r} is not understood: times are right-censored. {_USAGE}")
    named |= dict(zip(free, bare, strict=False))
    nodes = [named[name] for name in _ORDER if name in named]
    if "time" not in named or not all(any(node.find("column")) for node in nodes):
        raise BayesiftError(f"Each argument of {call.name!r} must use a column. {_USAGE}")
    if len(nodes) == 1:  # Every time is an event.
        nodes.append(Node("operation", "", (("", nodes[0]), ("==", nodes[0]))))
    roles = dict(zip(["entry", "exit", "y"][-len(nodes) :], map(_expression, nodes), strict=True))
    return roles | {"y": roles["y"]._replace(name=call.name)}


def check_terms(roles: dict[str, Expression], terms: Sequence[Sequence[Expression]]) -> None:
    known_late = {*roles["exit"].columns, *roles["y"].columns}
    known_late -= {*roles["entry"].columns} if "entry" in roles else set()
    for name in known_late.intersection(n for term in terms for e in term for n in e.columns):
        raise BayesiftError(f"{name!r} is part of the outcome, so it cannot be in a term too.")


def _expression(node: Node) -> Expression:
    return Expression(node.text, tuple(dict.fromkeys(node.find("column"))), node)
