"""How a formula's expressions, and what they learned from the fitted rows, are stored."""

from typing import Any

from bayesift.archive import PLAIN, mapping, record, sequence
from bayesift.design.data import ModelData
from bayesift.design.encoding import Evaluator
from bayesift.design.expression import Expression

EXPRESSION = record(Expression, {"name": PLAIN, "columns": sequence(), "code": PLAIN})
EVALUATOR = record(Evaluator, {"states": mapping(mapping(mapping())), "borrowed": mapping()})


def foreign_calls(data: ModelData) -> list[str]:
    expressions = [part.expression for term in data.encoding.terms for part in term.parts]
    expressions += [e for own in data.outcome.sources.values() for e in own]
    calls = [name for expression in expressions for name in expression.foreign_calls]
    calls += [name for name, value in data.encoding.evaluator.borrowed.items() if callable(value)]
    return list(dict.fromkeys(calls))


def migrate_expressions(data: Any) -> None:
    """Bring format 1's expressions up to format 2, in place.

    `data` is the content of `schema._DATA`: records are dicts, and mappings are lists of pairs.
    Format 2 still has format 1's form here.
    """
