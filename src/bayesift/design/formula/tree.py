"""A parsed formula, as plain data. Stored fits hold its kinds and operators as they are spelled."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from bayesift.errors import BayesiftError

DEEPEST = 100  # Python's stack must hold the parser, hash and pickle.


@dataclass(frozen=True)
class Node:
    """A "number", "string", "column" or other "name"; a "call" of `value`; or an "operation".

    Each child follows its keyword or its operator, or "". So `-a` has (("-", a),), and `a - b + c`
    has (("", a), ("-", b), ("+", c)): operators apply from the left, and a long sum is not deep.
    """

    kind: str
    value: str = ""
    children: tuple[tuple[str, "Node"], ...] = ()
    text: str = field(default="", compare=False)  # as the formula spells it

    def find(self, kind: str, depth: int = 0) -> Iterator[str]:
        """The values of all the nodes of a kind, in the order written."""
        check_depth(depth)
        if self.kind == kind:
            yield self.value
        for _, child in self.children:
            yield from child.find(kind, depth + 1)


class Expression(NamedTuple):
    name: str
    columns: tuple[str, ...]
    tree: Node | None = None  # None for a bare column

    @classmethod
    def column(cls, name: str) -> "Expression":
        return cls(name, (name,))

    @property
    def calls(self) -> list[str]:
        return list(self.tree.find("call")) if self.tree else []


def check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise BayesiftError(f"The formula nests more than {DEEPEST} deep, which is the limit.")
